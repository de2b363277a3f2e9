//! The live page. Its HTML shell has no data: a script polls for the body, with the token.

mod cluster;
mod runs;
mod selection;
mod widgets;

use std::sync::Arc;
use std::time::Instant;

use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{Html, IntoResponse};
use maud::{DOCTYPE, Markup, PreEscaped, html};

use self::cluster::Overview;
use self::runs::RunRow;
use self::selection::Selection;
use super::caller::Caller;
use super::{ApiResult, ApiState};
use crate::engine::Counts;
use crate::report::STYLE;
use crate::store::{RunInfo, Store};
use crate::workload::RunId;

const RUNS_PER_PAGE: u32 = 12;
const TASKS_PER_PAGE: usize = 40;
const MAX_RUNS_SUMMED: usize = 1000;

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
                    p { "Paste the token that an admin has given you. An admin's is in the file " code { "token" } " in the scheduler's state folder." }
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

pub(super) async fn body(
    State(api): State<Arc<ApiState>>,
    caller: Caller,
    Query(mut view): Query<Selection>,
) -> ApiResult<Html<String>> {
    let overview = api.inspect(move |status| Overview::of(status, view.hosts_from.unwrap_or(0))).await?;
    let infos = api.infos(None, view.runs_before, RUNS_PER_PAGE, false).await?;
    let list = api.runs(infos.clone(), RUNS_PER_PAGE).await?;
    let mut rows = Vec::new();
    for (run, info) in list.runs.into_iter().zip(infos) {
        rows.push(RunRow { run, may_steer: caller.may_steer(&info), joules: energy_of(&api, info).await? });
    }
    // A run that has ended must be read whole, so it is shown only when asked for.
    view.run = view.run.or(overview.oldest_run);
    let opened = match view.run {
        Some(run) => opened_run(&api, &caller, run, view)
            .await
            .unwrap_or_else(|error| html! { h2 { "Run " (run) } p.note { (error) } }),
        None => html! {},
    };
    let chart = api.service.as_ref().map(|service| cluster::power(&service.latest.lock().power, &overview));
    let body = html! {
        (cluster::figures(&overview))
        @if let Some(chart) = chart { (chart) }
        (cluster::limits(&overview.power))
        (cluster::projects(&overview.projects))
        (runs::list(&rows, list.next_before, view))
        (opened)
        (cluster::hosts(&overview, view, caller.0.admin))
    };
    Ok(Html(body.into_string()))
}

/// It takes a pass over the run's attempts, so a large run's is not summed at every refresh.
async fn energy_of(api: &ApiState, run: RunInfo) -> ApiResult<f64> {
    let Some(known) = api.service.as_ref().map(|service| &service.run_energy) else { return Ok(0.0) };
    let (id, began, has_ended) = (run.id, Instant::now(), run.ended.is_some());
    if let Some(&(joules, _)) = known.lock().get(&id).filter(|(_, until)| until.is_none_or(|until| began < until)) {
        return Ok(joules);
    }
    let sum = move |store: &Store| {
        let (until, mut joules) = (run.ended.unwrap_or(store.clock()?.now()), 0.0);
        store.each_attempt(id, |attempt| joules += attempt.joules(until))?;
        Ok(joules)
    };
    let joules = api.read(sum).await?;
    let mut known = known.lock();
    if known.len() > MAX_RUNS_SUMMED {
        known.clear();
    }
    known.insert(id, (joules, (!has_ended).then(|| began + 20 * began.elapsed())));
    Ok(joules)
}

async fn opened_run(api: &ApiState, caller: &Caller, run: RunId, view: Selection) -> ApiResult<Markup> {
    let info = api.info(Some(run)).await?;
    let shows_all = view.all == Some(true) || info.ended.is_some();
    let is_shown: fn(Counts) -> bool = if shows_all { |_| true } else { |counts| !counts.are_all_finished() };
    let tasks = api.tasks(Some(run), view.tasks_from.unwrap_or(0), TASKS_PER_PAGE, is_shown).await?;
    let mut log = html! {};
    if let Some(position) = view.task
        && let Some(task) = api.tasks(Some(run), position, 1, |_| true).await?.tasks.pop()
    {
        let why = api.why(Some(run), task.task, Some(100)).await?;
        log = runs::log(&why, api.tails(caller, &why).await, view);
    }
    Ok(html! { (runs::queue(run, &tasks, shows_all, caller.may_steer(&info), view)) (log) })
}
