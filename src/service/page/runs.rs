//! The parts of the live page that show runs, their tasks and their output.

use maud::{Markup, html};

use super::selection::Selection;
use super::widgets::{Prompt, button, stacked_bar};
use crate::engine::Counts;
use crate::service::views::{Tail, TaskList};
use crate::service::{ApiResult, Phase, RunView, TaskView, Why};
use crate::text::{abridged, quoted};
use crate::units::{energy, energy_column};
use crate::workload::RunId;

pub(super) struct RunRow {
    pub run: RunView,
    pub may_steer: bool,
    /// Above idle.
    pub joules: f64,
}

fn progress(counts: Counts) -> Markup {
    let part = |count| f64::from(count) / f64::from(counts.total());
    stacked_bar([(part(counts.finished), "ours"), (part(counts.failed), "bad"), (part(counts.not_run), "others")])
}

/// For a run that is live, or one task of it.
fn steering(run: RunId, task: Option<&str>, counts: Counts, is_held: bool) -> Markup {
    let subject = task.map_or_else(|| format!("run {run}"), |task| format!("{} of run {run}", quoted(task)));
    let query = Vec::from_iter(task.map(|task| ("task", task)));
    let button = |name: &str, prompt| button(name, &format!("runs/{run}/{}", name.to_lowercase()), &query, prompt);
    html! {
        @if counts.waiting > 0 {
            (button(if is_held { "Release" } else { "Hold" }, Prompt::None))
            (button("Priority", Prompt::Priority(format!("The priority of {subject}. A higher one goes first."))))
        }
        @if counts.open() > 0 { (button("Cancel", Prompt::Confirm(format!("Cancel {subject}?")))) }
    }
}

fn outlook(run: &RunView) -> String {
    match (run.state, run.time_left_s) {
        (Phase::Ended, _) if run.counts.are_all_finished() => "done".into(),
        (Phase::Ended, _) => "incomplete".into(),
        _ if run.held => "held".into(),
        (_, left) => left.map(|left| format!("ends in {}", left.roughly())).unwrap_or_default(),
    }
}

pub(super) fn list(rows: &[RunRow], next_before: Option<RunId>, view: Selection) -> Markup {
    let opening = |run| Selection { run: Some(run), runs_before: view.runs_before, ..Selection::default() }.link();
    let energy = energy_column(rows.iter().map(|row| row.joules));
    html! {
        h2 { "Runs" }
        @if rows.is_empty() { p.note { "None yet: " code { "wattpack submit FILE" } " sends one." } } @else {
            p.legend { span { i.ours {} "finished" } span { i.bad {} "failed" } span { i.others {} "cancelled or not run" } }
            .scroll { table.cards #runs {
                tr { th { "Run" } th { "Owner" } th { "Instances" } th.number { "Energy above idle" } th {} th {} }
                @for RunRow { run, may_steer, joules } in rows {
                    @let (id, counts) = (run.run, run.counts);
                    tr.opened[view.run == Some(id)] {
                        td.title { a href=(opening(id)) { (id) ". " (abridged(run.label.as_ref().unwrap_or(&run.file), 60)) } @if let Some(earlier) = run.retry_of { " " small { "retry of " (earlier) } } }
                        td { @if let Some(owner) = &run.owner { (abridged(owner, 30)) } }
                        td { (progress(counts)) (counts) }
                        td.number data-label="Energy" { (energy(*joules)) }
                        td.part { (outlook(run)) }
                        td.actions {
                            @if *may_steer && run.state != Phase::Ended { (steering(id, None, counts, run.held)) }
                            @if *may_steer && counts.failed + counts.not_run > 0 && run.fetched_from.is_none() {
                                (button("Retry", &format!("runs/{id}/retry"), &[], Prompt::Confirm(format!("Run again what run {id} has not finished?"))))
                            }
                            a href=(view.link()) data-report=(id) { "Report" }
                        }
                    }
                }
            } }
            p.links {
                @if view.runs_before.is_some() { a href=(Selection { runs_before: None, ..view }.link()) { "Latest runs" } }
                @if next_before.is_some() { a href=(Selection { runs_before: next_before, ..view }.link()) { "Earlier runs" } }
            }
        }
    }
}

pub(super) fn queue(run: RunId, list: &TaskList, shows_all: bool, may_steer: bool, view: Selection) -> Markup {
    let from = |tasks_from, all| Selection { tasks_from, all, ..view }.link();
    html! {
        h2 { "Tasks of run " (run) @if !shows_all { small { " that have not finished" } } }
        .scroll { table.cards #queue {
            tr { th { "Task" } th { "Project" } th { "Instances" } th.number { "Priority" } th { "Why" } th {} }
            @for task @ TaskView { counts, .. } in &list.tasks {
                tr.opened[view.task == Some(task.position)] {
                    td.title { a href=(Selection { task: Some(task.position), ..view }.link()) { (abridged(&task.task, 80)) } }
                    td { (abridged(&task.project, 40)) }
                    td { (progress(*counts)) (counts) }
                    td.number data-label="Priority" { (task.priority) }
                    td.wide { @for note in task.notes() { div { (note) } } }
                    td.actions { @if may_steer { (steering(run, Some(&task.task), *counts, task.held)) } }
                }
            }
        } }
        p.links {
            @if view.tasks_from.is_some() { a href=(from(None, view.all)) { "First tasks" } }
            @if list.next_from.is_some() { a href=(from(list.next_from, view.all)) { "Next tasks" } }
            @if !shows_all { a href=(from(None, Some(true))) { "Finished ones too" } }
        }
    }
}

pub(super) fn log(why: &Why, tails: ApiResult<Vec<Tail>>, view: Selection) -> Markup {
    html! {
        h2 #log { "Output of " (abridged(&why.task.task, 80)) " " small { a href=(Selection { task: None, ..view }.link()) { "close" } } }
        @match tails {
            Err(error) => p.note { (error) },
            Ok(tails) => {
                @if tails.is_empty() { p.note { "It has not started." } }
                @for Tail { attempt, stdout, stderr } in tails {
                    h3 {
                        "Instance " (attempt.instance) (attempt.params.in_brackets()) ", attempt " (attempt.attempt) " "
                        small { (attempt.state_name()) " on " (abridged(&attempt.host, 60)) ", " (energy(attempt.energy_j)) ". " (abridged(&attempt.message, 300)) }
                        @if attempt.end_s.is_none() && why.task.counts.total() > 1 {
                            @let index = attempt.instance.to_string();
                            " " (button("Cancel", &format!("runs/{}/cancel", why.run), &[("task", &why.task.task), ("instance", &index)], Prompt::Confirm(format!("Cancel instance {index}?"))))
                        }
                    }
                    @for file in &attempt.output_files { p.note { "Its output goes to " (abridged(file, 200)) } }
                    @if !stdout.is_empty() { pre { (stdout) } }
                    @if !stderr.is_empty() { pre.stderr { (stderr) } }
                }
            }
        }
    }
}
