//! The closing summary of a run.

use std::collections::HashMap;
use std::io::{self, Write};
use std::time::Duration;

use serde::ser::{Error, SerializeSeq};
use serde::{Serialize, Serializer};

use super::attach::state_flag;
use super::failure::Failure;
use super::options::Context;
use super::show;
use crate::accounting::{Ledger, Totals};
use crate::cluster::{Cluster, ClusterError, Stream};
use crate::driver::Clock;
use crate::engine::{Attempt, Counts, State};
use crate::scheduler::Scheduler;
use crate::store::{RunInfo, Store, StoreError};
use crate::text::{abridged, printable, quoted};
use crate::units::{Span, Time, Watts};
use crate::workload::{Basis, Workload};

/// Kinds of failure, and tasks that were not run, that the text lists.
const MOST_LISTED: usize = 50;
const TAIL_BYTES: u64 = 4096;
const TAIL_LINES: usize = 5;
/// For fetching all output: agents may be out of reach from here.
const OUTPUT_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Serialize)]
struct Summary<'a> {
    run: u32,
    #[serde(flatten)]
    counts: Counts,
    #[serde(flatten)]
    totals: Totals,
    failures: Vec<Failed<'a>>,
    not_run_tasks: Vec<NotRun>,
    attempts: Attempts<'a>,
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
    #[serde(skip)]
    attempt: Attempt,
}

#[derive(Serialize)]
struct NotRun {
    task: String,
    count: u32,
    reason: String,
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

/// Written straight from the store, since there may be millions.
struct Attempts<'a> {
    store: &'a Store,
    run: &'a RunInfo,
    workload: &'a Workload,
}

impl Serialize for Attempts<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (mut list, mut written) = (serializer.serialize_seq(None)?, Ok(()));
        let read = self.store.each_attempt(self.run.id, |attempt| {
            if written.is_ok() {
                written = list.serialize_element(&AttemptView::new(
                    &attempt,
                    name(self.workload, &attempt),
                    self.run.started,
                ));
            }
        });
        read.map_err(S::Error::custom).and(written).and_then(|()| list.end())
    }
}

fn name<'a>(workload: &'a Workload, attempt: &Attempt) -> &'a str {
    workload.tasks.get(attempt.task.index as usize).map_or("", |task| &task.name)
}

pub fn totals(store: &Store, run: &RunInfo) -> Result<Totals, StoreError> {
    let mut ledger = Ledger::new(run.started);
    store.each_attempt(run.id, |attempt| ledger.add(&attempt))?;
    let end = run.ended.map_or_else(|| Clock::start().now(), |ended| ended.min(ledger.last()));
    Ok(ledger.close(&store.loads(run.id)?, end))
}

/// Says whether every instance has finished.
pub async fn print(
    context: &Context,
    Scheduler { engine, store, .. }: &Scheduler,
    cluster: &dyn Cluster,
    run: &RunInfo,
    workload: &Workload,
) -> Result<bool, Failure> {
    let counts = engine.status(run.id).map(|status| status.counts).unwrap_or_default();
    let mut failures = failures(store, run, workload)?;
    let deadline = tokio::time::Instant::now() + OUTPUT_PATIENCE;
    for failed in failures.iter_mut().take(MOST_LISTED) {
        failed.last_lines = match tokio::time::timeout_at(deadline, last_lines(cluster, &failed.attempt)).await {
            Ok(Ok(lines)) => lines,
            Ok(Err(error)) => vec![format!("(its output cannot be read: {error})")],
            Err(_) => vec!["(its output did not come in time)".into()],
        };
    }
    let not_run = engine.tasks(run.id, |_, counts| counts.not_run > 0).flat_map(|status| {
        status.reasons.into_iter().map(move |why| NotRun {
            task: status.task.clone(),
            count: why.count,
            reason: why.reason,
        })
    });
    let (totals, attempts) = (totals(store, run)?, Attempts { store, run, workload });
    let summary = Summary { run: run.id, counts, totals, failures, not_run_tasks: not_run.collect(), attempts };
    if context.json { show::json(&summary) } else { show::print(|out| write_summary(out, &summary, context)) }?;
    Ok(counts.finished == counts.total())
}

fn failures<'a>(store: &Store, run: &RunInfo, workload: &'a Workload) -> Result<Vec<Failed<'a>>, StoreError> {
    let (mut failures, mut positions) = (Vec::new(), HashMap::new());
    store.each_failure(run.id, |attempt| {
        let position = *positions.entry((attempt.task, attempt.message.clone())).or_insert_with(|| {
            let (task, host, message) =
                (name(workload, &attempt), attempt.host_name.to_string(), attempt.message.clone());
            failures.push(Failed {
                task,
                count: 0,
                instance: attempt.instance,
                host,
                message,
                last_lines: Vec::new(),
                attempt,
            });
            failures.len() - 1
        });
        failures[position].count += 1;
    })?;
    Ok(failures)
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

/// Where tasks' watts come from, to follow a figure.
pub fn basis(declared: u64, assumed: u64) -> String {
    match (declared, assumed) {
        (0, 0) => String::new(),
        (_, 0) => ", by declared watts".into(),
        (0, _) => ", by an assumed 10 W a core".into(),
        _ => format!(", by declared watts, and an assumed 10 W a core for {assumed} of {}", declared + assumed),
    }
}

pub fn write_totals(out: &mut dyn Write, totals: &Totals) -> io::Result<()> {
    let basis = basis(totals.attempts_with_declared_watts, totals.attempts_with_assumed_watts);
    writeln!(out, "Time:   {}", totals.makespan)?;
    writeln!(out, "Peak:   {}{basis}", show::draw(totals.peak_watts, totals.budget))?;
    writeln!(out, "Energy: {}, of which {} idle", show::energy(totals.energy_j), show::energy(totals.idle_energy_j))
}

fn write_summary(out: &mut dyn Write, summary: &Summary<'_>, context: &Context) -> io::Result<()> {
    writeln!(out, "Run {}:  {}", summary.run, show::counts(summary.counts))?;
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
    let (run, state) = (summary.attempts.run, state_flag(context));
    if summary.failures.len().max(summary.not_run_tasks.len()) > MOST_LISTED {
        writeln!(out, "\nThere is more: see `wattpack status{state}`")?;
    }
    if run.ended.is_some() && summary.counts.finished < summary.counts.total() {
        writeln!(
            out,
            "\nTo run only what did not finish: wattpack run {} --retry-failed{state}",
            show::shell_word(&run.file)
        )?;
    }
    Ok(())
}
