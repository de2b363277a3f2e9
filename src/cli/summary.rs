//! The closing summary of a run.

use std::io::{self, Write};
use std::time::Duration;

use serde::ser::{Error, SerializeSeq};
use serde::{Serialize, Serializer};

use super::failure::{Exit, Failure};
use super::options::Context;
use super::show;
use crate::cluster::{Cluster, ClusterError, Stream};
use crate::driver::Clock;
use crate::engine::{Attempt, Counts, State};
use crate::history::{FailureGroup, History, NotRun, Outcomes, Totals};
use crate::store::{RunInfo, Store};
use crate::text::{abridged, printable, quoted};
use crate::units::{Span, Time, Watts, energy};
use crate::workload::{Basis, Workload};

/// Kinds of failure, and tasks that were not run, that the text lists.
const MOST_LISTED: usize = 50;
const TAIL_BYTES: u64 = 4096;
const TAIL_LINES: usize = 5;
/// For fetching all output: agents may be out of reach from here.
const OUTPUT_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Serialize)]
struct Summary<'a> {
    run: Option<u32>,
    #[serde(flatten)]
    counts: Counts,
    #[serde(flatten)]
    totals: Totals,
    failures: Vec<Failed<'a>>,
    not_run_tasks: &'a [NotRun],
    attempts: AttemptList<'a>,
}

/// The instances of one task that failed with one message, and the first of them.
#[derive(Serialize)]
struct Failed<'a> {
    task: &'a str,
    count: u32,
    instance: u32,
    host: String,
    message: String,
    last_lines: Vec<String>,
}

/// An attempt as `--json` has it.
#[derive(Serialize)]
pub struct AttemptView<'a> {
    pub task: &'a str,
    pub instance: u32,
    pub attempt: u32,
    pub host: &'a str,
    pub state: State,
    pub start_s: Span,
    pub end_s: Option<Span>,
    pub watts: Watts,
    pub watts_basis: Basis,
    pub message: &'a str,
}

impl<'a> AttemptView<'a> {
    pub fn new(attempt: &'a Attempt, task: &'a str, run_start: Time) -> Self {
        Self {
            task,
            instance: attempt.instance,
            attempt: attempt.number,
            host: &attempt.host_name,
            state: attempt.state,
            start_s: attempt.launched - run_start,
            end_s: attempt.ended.map(|ended| ended - run_start),
            watts: attempt.need.watts,
            watts_basis: attempt.basis,
            message: &attempt.message,
        }
    }
}

/// Written one at a time, since there may be millions.
struct AttemptList<'a>(&'a History<'a>);

impl Serialize for AttemptList<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (mut list, mut written) = (serializer.serialize_seq(None)?, Ok(()));
        let read = self.0.each_attempt(|attempt| {
            if written.is_ok() {
                written = list.serialize_element(&AttemptView::new(attempt, self.0.task_of(attempt), self.0.started));
            }
        });
        read.map_err(S::Error::custom).and(written).and_then(|()| list.end())
    }
}

pub fn stored_history<'a>(
    store: &'a Store,
    run: &RunInfo,
    workload: &'a Workload,
    outcomes: Outcomes,
) -> Result<History<'a>, Failure> {
    let (until, levels) = (run.ended.unwrap_or_else(|| Clock::start().now()), store.levels(run.id)?);
    Ok(History { run: run.id, workload, outcomes, started: run.started, until, levels, attempts: store })
}

pub fn exit_for(counts: Counts) -> Exit {
    if counts.finished == counts.total() { Exit::Success } else { Exit::Incomplete }
}

/// Without a `cluster` to fetch failures' output from, the run is a simulated one.
pub async fn print(context: &Context, history: &History<'_>, cluster: Option<&dyn Cluster>) -> Result<(), Failure> {
    let (mut failures, deadline) = (Vec::new(), tokio::time::Instant::now() + OUTPUT_PATIENCE);
    for FailureGroup { first, count } in history.failures()? {
        let last_lines = match cluster.filter(|_| failures.len() < MOST_LISTED) {
            None => Vec::new(),
            Some(cluster) => match tokio::time::timeout_at(deadline, last_lines(cluster, &first)).await {
                Ok(Ok(lines)) => lines,
                Ok(Err(error)) => vec![format!("(its output cannot be read: {error})")],
                Err(_) => vec!["(its output did not come in time)".into()],
            },
        };
        let (task, host) = (history.task_of(&first), first.host_name.to_string());
        failures.push(Failed { task, count, instance: first.instance, host, message: first.message, last_lines });
    }
    let summary = Summary {
        run: cluster.map(|_| history.run),
        counts: history.outcomes.counts,
        totals: history.totals()?,
        failures,
        not_run_tasks: &history.outcomes.not_run,
        attempts: AttemptList(history),
    };
    if context.json { show::json(&summary) } else { show::print(|out| write_summary(out, &summary)) }
}

async fn last_lines(cluster: &dyn Cluster, attempt: &Attempt) -> Result<Vec<String>, ClusterError> {
    let mut lines = Vec::new();
    for stream in Stream::BOTH {
        let Some(mut chunk) = cluster.output(attempt, stream, 0).await? else { continue };
        if chunk.size > chunk.data.len() as u64 {
            chunk = cluster.output(attempt, stream, chunk.size.saturating_sub(TAIL_BYTES)).await?.unwrap_or(chunk);
        }
        let text = String::from_utf8_lossy(&chunk.data);
        let all: Vec<_> = text.split(['\n', '\r']).filter(|line| !line.trim().is_empty()).collect();
        lines.extend(all[all.len().saturating_sub(TAIL_LINES)..].iter().map(|line| abridged(line, 300)));
    }
    Ok(lines)
}

pub fn write_totals(out: &mut dyn Write, totals: &Totals) -> io::Result<()> {
    let basis = totals.bases.describe();
    writeln!(out, "Time:   {}", totals.makespan)?;
    writeln!(out, "Peak:   {}{basis}", show::draw(totals.peak_watts, totals.budget))?;
    writeln!(out, "Energy: {}, of which {} idle", energy(totals.energy_j), energy(totals.idle_energy_j))
}

fn write_summary(out: &mut dyn Write, summary: &Summary<'_>) -> io::Result<()> {
    writeln!(out, "Tasks:  {}{}", summary.counts, if summary.run.is_none() { ", in simulation" } else { "" })?;
    write_totals(out, &summary.totals)?;
    for Failed { task, count, instance, host, message, last_lines, .. } in summary.failures.iter().take(MOST_LISTED) {
        let more = if *count > 1 { format!(" (and {} more like it)", count - 1) } else { String::new() };
        writeln!(
            out,
            "\nFailed: {} instance {instance} on {}{more}: {}",
            quoted(task),
            printable(host),
            printable(message)
        )?;
        last_lines.iter().try_for_each(|line| writeln!(out, "  | {line}"))?;
    }
    for (position, NotRun { task, count, reason }) in summary.not_run_tasks.iter().take(MOST_LISTED).enumerate() {
        writeln!(out, "{}Not run: {count} × {}: {reason}", if position == 0 { "\n" } else { "" }, quoted(task))?;
    }
    if summary.failures.len().max(summary.not_run_tasks.len()) > MOST_LISTED {
        writeln!(out, "\nThere are more, which --json lists")?;
    }
    Ok(())
}
