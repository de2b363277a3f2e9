//! `status` and `why`, which ask a live run and read any other from the store.

use std::io::{self, Write};

use serde::Serialize;

use super::attach::{self, how_to_go_on};
use super::failure::{Exit, Failure};
use super::options::Context;
use super::show;
use super::summary::{self, AttemptView};
use crate::control::{self, Action, Answer, Request};
use crate::driver::Clock;
use crate::engine::{RunStatus, TaskStatus};
use crate::history::{Outcomes, Totals};
use crate::placement::RunId;
use crate::store::{RunInfo, Store};
use crate::text::{abridged, printable, quoted};
use crate::workload::Workload;

const MOST_TASKS: usize = 50;
const MOST_ATTEMPTS: usize = 20;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Live,
    /// Unfinished, with no scheduler.
    Detached,
    Ended,
}

/// The store, and the run with this number or else the latest.
pub fn open_run(context: &Context, number: Option<RunId>) -> Result<(Store, RunInfo), Failure> {
    let store = Store::read(&context.state)?;
    match (store.run(number)?, number) {
        (Some(run), _) => Ok((store, run)),
        (None, Some(number)) => Err(Failure::usage(format!("there is no run {number} in {}", context.state.display()))),
        (None, None) => Err(crate::store::StoreError::Missing(context.state.clone()).into()),
    }
}

/// `None` if the run has no scheduler.
pub async fn ask_live(context: &Context, request: &Request) -> Result<Option<Answer>, Failure> {
    let reply = control::ask(&context.state, request).await;
    reply.map_err(|error| Failure::unusable(format!("the live run: {error}")))?.transpose().map_err(Failure::usage)
}

pub async fn look(
    context: &Context,
    store: &Store,
    run: &RunInfo,
    task: Option<String>,
) -> Result<(Phase, Answer), Failure> {
    let request = Request { run: run.id, task, action: Action::Look };
    if run.ended.is_none()
        && let Some(answer) = ask_live(context, &request).await?
    {
        return Ok((Phase::Live, answer));
    }
    let engine =
        attach::restore(store, run, &store.workload(run.id)?, &super::options::Layers::of(run)?, Clock::start())?;
    let ended = store.run(Some(run.id))?.is_some_and(|run| run.ended.is_some());
    Ok((
        if ended { Phase::Ended } else { Phase::Detached },
        control::answer(&engine, &request).map_err(Failure::usage)?,
    ))
}

#[derive(Serialize)]
struct Status<'a> {
    state: Phase,
    file: &'a str,
    cluster: &'a str,
    #[serde(flatten)]
    status: RunStatus,
    #[serde(flatten)]
    totals: Totals,
    tasks: Vec<TaskStatus>,
}

pub async fn status(context: &Context, number: Option<RunId>) -> Result<Exit, Failure> {
    let (store, run) = open_run(context, number)?;
    let (state, Answer { status, tasks }) = look(context, &store, &run, None).await?;
    // Totals need neither the tasks' names nor their outcomes.
    let totals = summary::stored_history(&store, &run, &Workload::default(), Outcomes::default())?.totals()?;
    let status = Status { state, file: &run.file, cluster: show::place(&run.cluster), status, totals, tasks };
    if context.json { show::json(&status) } else { show::print(|out| write_status(out, status, context, &run)) }?;
    Ok(Exit::Success)
}

fn write_status(out: &mut dyn Write, mut status: Status<'_>, context: &Context, run: &RunInfo) -> io::Result<()> {
    let phase = match status.state {
        Phase::Live => "is live",
        Phase::Detached => "is unfinished and has no scheduler, so these figures are the last that were stored",
        Phase::Ended => "has ended",
    };
    writeln!(out, "Run {} of {} on {} {phase}", run.id, printable(status.file), status.cluster)?;
    writeln!(out, "Tasks:  {}", status.status.counts)?;
    if status.state != Phase::Ended {
        writeln!(out, "Power:  {}", show::load(status.status.power))?;
    }
    summary::write_totals(out, &status.totals)?;
    for host in &status.status.unreachable_hosts {
        let host = show::shell_word(host);
        writeln!(
            out,
            "{host} is unreachable, and its watts are counted. If it is off for good: wattpack forget {host}{}",
            attach::state_flag(context)
        )?;
    }
    if status.tasks.len() > MOST_TASKS {
        // What has failed or runs is of more interest than what waits or is done.
        status.tasks.sort_by_key(|task| (task.counts.failed == 0, task.counts.running == 0, task.reasons.is_empty()));
    }
    let rows = status.tasks.iter().take(MOST_TASKS).map(|TaskStatus { task, counts, reasons, .. }| {
        let [a, b, c, d, e] =
            [counts.finished, counts.running, counts.waiting, counts.failed, counts.not_run].map(|n| n.to_string());
        [abridged(task, 40), a, b, c, d, e, reasons.first().map(|why| why.reason.clone()).unwrap_or_default()]
    });
    writeln!(out, "\n{}", show::table(["TASK", "FINISHED", "RUNNING", "WAITING", "FAILED", "NOT RUN", "WHY"], rows))?;
    if status.tasks.len() > MOST_TASKS {
        writeln!(out, "and {} more, which --json lists", status.tasks.len() - MOST_TASKS)?;
    }
    if status.state == Phase::Detached {
        writeln!(out, "\n{}", how_to_go_on(context, run))?;
    }
    Ok(())
}

#[derive(Serialize)]
struct Why<'a> {
    state: Phase,
    #[serde(flatten)]
    status: &'a TaskStatus,
    attempts: Vec<AttemptView<'a>>,
}

pub async fn why(context: &Context, number: Option<RunId>, task: String) -> Result<Exit, Failure> {
    let (store, run) = open_run(context, number)?;
    let (state, answer) = look(context, &store, &run, Some(task)).await?;
    for status in &answer.tasks {
        let attempts = store.attempts_of(run.id, status.position)?;
        let attempts = attempts.iter().map(|attempt| AttemptView::new(attempt, &status.task, run.started)).collect();
        let why = Why { state, status, attempts };
        if context.json { show::json(&why) } else { show::print(|out| write_why(out, why)) }?;
    }
    Ok(Exit::Success)
}

fn write_why(out: &mut dyn Write, Why { status, mut attempts, .. }: Why<'_>) -> io::Result<()> {
    writeln!(out, "{}: {}", quoted(&status.task), status.counts)?;
    let fate = if status.counts.waiting > 0 { "waiting" } else { "not run" };
    status.reasons.iter().try_for_each(|why| writeln!(out, "  {} {fate}: {}", why.count, why.reason))?;
    let count = attempts.len();
    if count > MOST_ATTEMPTS {
        attempts.reverse();
        attempts.sort_by_key(|attempt| attempt.state == crate::engine::State::Finished);
    }
    let rows = attempts.iter().take(MOST_ATTEMPTS).map(|attempt| {
        let took = attempt.end_s.map(|end| (end - attempt.start_s).to_string()).unwrap_or_default();
        let (instance, number) = (attempt.instance.to_string(), attempt.attempt.to_string());
        [instance, number, printable(attempt.host), attempt.state.name().into(), took, abridged(attempt.message, 200)]
    });
    if count > 0 {
        writeln!(out, "\n{}", show::table(["INSTANCE", "ATTEMPT", "HOST", "STATE", "TOOK", "MESSAGE"], rows))?;
    }
    if count > MOST_ATTEMPTS {
        writeln!(out, "and {} more, which --json lists", count - MOST_ATTEMPTS)?;
    }
    Ok(())
}
