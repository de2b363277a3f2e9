//! The live page. Its shell holds nothing: a script asks for the body, with the token, again and again.

mod sections;

use std::sync::Arc;

use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{Html, IntoResponse};
use maud::{DOCTYPE, PreEscaped, html};
use serde::Deserialize;

use super::Desk;
use super::desk::Answer;
use crate::engine::{Counts, Engine};
use crate::placement::RunId;
use crate::report::STYLE;

const RUNS: u32 = 12;
const TASKS: usize = 40;
const HOSTS: usize = 40;

/// What the user has opened. It is the fragment of the page's address.
#[derive(Debug, Clone, Default, Deserialize)]
pub(super) struct View {
    run: Option<RunId>,
    /// A position in the workload.
    task: Option<u32>,
    runs_before: Option<RunId>,
    tasks_from: Option<u32>,
    hosts_from: Option<usize>,
    /// List tasks that are done, too.
    all: Option<bool>,
}

impl View {
    fn link(&self) -> String {
        let word = |name, value: Option<String>| value.map(|value| format!("{name}={value}"));
        let number = |name, value: Option<u32>| word(name, value.map(|value| value.to_string()));
        let words = [
            number("run", self.run),
            number("task", self.task),
            number("runs_before", self.runs_before),
            number("tasks_from", self.tasks_from),
            word("hosts_from", self.hosts_from.map(|from| from.to_string())),
            word("all", self.all.map(|all| all.to_string())),
        ];
        format!("#{}", words.into_iter().flatten().collect::<Vec<_>>().join("&"))
    }
}

pub(super) fn shell(has_token: bool) -> impl IntoResponse {
    let shell = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "wattpack" }
                style { (PreEscaped(STYLE)) (PreEscaped(include_str!("page.css"))) }
                script type="module" src="page.js" {}
            }
            body {
                h1 { "wattpack " small #trouble role="status" {} }
                form #login hidden {
                    p { "Paste the token. It is in the file " code { "token" } " in the scheduler's state folder." }
                    input #token type="password" aria-label="Token" autocomplete="off" required;
                    button { "Open" }
                }
                main #body {}
            }
        }
    };
    (if has_token { StatusCode::OK } else { StatusCode::UNAUTHORIZED }, Html(shell.into_string()))
}

pub(super) async fn script() -> impl IntoResponse {
    ([(CONTENT_TYPE, "text/javascript")], include_str!("page.js"))
}

pub(super) async fn body(State(desk): State<Arc<Desk>>, Query(view): Query<View>) -> Answer<Html<String>> {
    let hosts_from = view.hosts_from.unwrap_or(0);
    let overview = move |engine: &Engine| sections::Overview {
        power: engine.power(),
        is_ready: engine.is_ready(),
        runs: engine.runs().map(|(_, counts)| counts).collect(),
        oldest_run: engine.runs().next().map(|(run, _)| run),
        projects: engine.projects(),
        hosts: engine.hosts().skip(hosts_from).take(HOSTS).collect(),
        host_count: engine.hosts().len(),
    };
    let (overview, runs) = (desk.look(overview).await?, desk.runs(view.runs_before, RUNS, false).await?);
    // A run that has ended must be read whole, so it is shown only when asked for.
    let view = View { run: view.run.or(overview.oldest_run), ..view };
    let mut opened = html! {};
    if let Some(run) = view.run {
        opened = opened_run(&desk, run, &view)
            .await
            .unwrap_or_else(|refusal| html! { h2 { "Run " (run) } p.note { (refusal) } });
    }
    let chart = desk.intake.as_ref().map(|intake| sections::power(&intake.pulse().power));
    let body = html! {
        (sections::figures(&overview))
        @if let Some(chart) = chart { (chart) }
        (sections::projects(&overview.projects))
        (sections::runs(&runs, &view))
        (opened)
        (sections::hosts(&overview, &view))
    };
    Ok(Html(body.into_string()))
}

async fn opened_run(desk: &Desk, run: RunId, view: &View) -> Answer<maud::Markup> {
    let shows_all = view.all == Some(true) || desk.info(Some(run)).await?.ended.is_some();
    let chosen: fn(Counts) -> bool = if shows_all { |_| true } else { |counts| counts.finished < counts.total() };
    let tasks = desk.tasks(Some(run), view.tasks_from.unwrap_or(0), TASKS, chosen).await?;
    let mut log = html! {};
    if let Some(task) = match view.task {
        Some(at) => desk.tasks(Some(run), at, 1, |_| true).await?.tasks.pop(),
        None => None,
    } {
        let why = desk.why(Some(run), task.task, Some(100)).await?;
        log = sections::log(&why, desk.tails(&why).await, view);
    }
    Ok(html! { (sections::queue(run, &tasks, shows_all, view)) (log) })
}
