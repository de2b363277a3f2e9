//! The closing summary of a run, in words.

use std::collections::HashSet;
use std::fmt::Display;
use std::io::{self, Write};

use indexmap::IndexMap;

use super::invocation::Invocation;
use super::show;
use crate::cluster::Cluster;
use crate::error::Result;
use crate::history::{Bases, EnergyBreakdown, History, Totals};
use crate::host::PowerState;
use crate::power::{LimitRecord, SignalKind};
use crate::service::{Deadlines, FailureView, MAX_LISTED, Summary};
use crate::text::{abridged, counted, printable, quoted};
use crate::units::{Span, energy};

/// Of the tasks that have one cause in common: how many are named, and how many have their output shown.
const MAX_NAMED: usize = 3;
const MAX_OUTPUTS: usize = 5;

/// Without a `cluster` to fetch failures' output from, the run is a simulated one.
pub(super) async fn print(invocation: &Invocation, history: &History<'_>, cluster: Option<&dyn Cluster>) -> Result<()> {
    let summary = Summary::of(history, cluster).await?;
    if invocation.json {
        show::json(&summary.with_attempts(history))
    } else {
        show::print(|out| write_summary(out, &summary))
    }
}

pub(super) fn write_totals(
    out: &mut dyn Write,
    totals: &Totals,
    limits: &[LimitRecord],
    breakdown: &EnergyBreakdown,
    deadlines: &Deadlines,
    is_live: bool,
) -> io::Result<()> {
    let metered = 100.0 * totals.metered_energy_j / breakdown.projects.values().sum::<f64>().max(1e-9);
    let (basis, by_meter) = match totals.measured_peak_watts {
        Some(peak) => (
            format!("; the meters' highest was {}", peak.in_whole_watts()),
            format!("; meters counted {metered:.0}% of the tasks' part"),
        ),
        None => (totals.bases.describe(), String::new()),
    };

    if let Some(earlier) = breakdown.earlier {
        writeln!(out, "        {earlier}")?;
    }
    match (totals.bases == Bases::default(), is_live) {
        (true, true) => writeln!(out, "Time:   {} in the queue", totals.elapsed),
        (true, false) => writeln!(out, "Time:   {}, in which nothing started", totals.elapsed),
        (false, true) => writeln!(out, "Time:   {} so far", totals.elapsed),
        (false, false) => writeln!(out, "Time:   {}", totals.makespan),
    }?;
    write_some(out, "Late:   ", deadlines.late_tasks.iter(), "tasks")?;
    writeln!(out, "Peak:   {}{basis}", show::draw(totals.peak_watts, totals.budget_at_peak))?;
    write_some(out, "Over:   ", limits.iter().filter(|record| record.was_exceeded()), "limits")?;
    writeln!(out, "Energy: {}, of which {} idle{by_meter}", energy(totals.energy_j), energy(totals.idle_energy_j))?;
    if breakdown.projects.len() > 1 {
        for (project, &joules) in breakdown.projects.iter().take(MAX_LISTED) {
            let footprint = breakdown.project_footprints.get(project).copied().unwrap_or_default();
            writeln!(out, "        {} for {}{}", energy(joules), abridged(project, 60), footprint.describe())?;
        }
    }
    let footprint = [("Cost:  ", totals.without_price_s), ("Carbon:", totals.without_carbon_s)];
    for ((label, unknown), kind) in footprint.into_iter().zip(SignalKind::BOTH) {
        if let Some(amount) = totals.footprint().of(kind) {
            let gap = unknown
                .filter(|&span| span > Span::ZERO)
                .map(|span| format!(", without {span} for which no figure is known"));
            writeln!(out, "{label} {}{}", kind.describe(amount), gap.unwrap_or_default())?;
        }
    }
    Ok(())
}

fn write_some(out: &mut dyn Write, label: &str, mut items: impl Iterator<Item: Display>, kind: &str) -> io::Result<()> {
    for item in items.by_ref().take(show::MAX_LIMITS) {
        writeln!(out, "{label}{item}")?;
    }
    match items.count() {
        0 => Ok(()),
        more => writeln!(out, "        and {more} more {kind}, which --json lists"),
    }
}

pub(super) fn write_summary(out: &mut dyn Write, summary: &Summary) -> io::Result<()> {
    writeln!(out, "Tasks:  {}{}", summary.counts, if summary.run.is_none() { ", in simulation" } else { "" })?;
    write_totals(out, &summary.totals, &summary.limits, &summary.energy, &summary.deadlines, false)?;
    let off = summary.host_states.iter().filter(|span| span.state == PowerState::Off);
    if let host_time @ 1.0.. = off.map(|span| span.end_s.saturating_sub(span.start_s).as_f64()).sum::<f64>() {
        let boots = summary.host_states.iter().filter(|span| span.state == PowerState::Booting).count();
        let mean = host_time / summary.totals.elapsed.as_f64();
        writeln!(out, "Sleep:  {mean:.1} hosts were off on average, with {}", counted(boots, "boot"))?;
    }
    write_some(out, "Size:   ", summary.misdeclared.iter(), "figures")?;
    let failures = grouped(&summary.failures, |failure| &failure.message);
    for alike in failures.iter().take(MAX_LISTED) {
        write_failures(out, alike)?;
    }
    let not_run = grouped(&summary.not_run_tasks, |task| &task.reason);
    for (position, alike) in not_run.iter().take(MAX_LISTED).enumerate() {
        let count: u32 = alike.iter().map(|task| task.count).sum();
        let tasks = names(alike.iter().map(|task| &*task.task));
        writeln!(out, "{}Not run: {count} × {tasks}: {}", if position == 0 { "\n" } else { "" }, alike[0].reason)?;
    }
    if failures.len().max(not_run.len()) > MAX_LISTED {
        writeln!(out, "\nThere are more, which --json lists")?;
    }
    Ok(())
}

/// In the order in which each cause first appears.
fn grouped<'a, T>(items: &'a [T], cause: impl Fn(&'a T) -> &'a String) -> Vec<Vec<&'a T>> {
    let mut groups = IndexMap::<_, Vec<_>>::new();
    for item in items {
        groups.entry(cause(item)).or_default().push(item);
    }
    groups.into_values().collect()
}

/// Such as `"a", "b", "c" and 7 more tasks`.
fn names<'a>(mut tasks: impl Iterator<Item = &'a str>) -> String {
    let named = tasks.by_ref().take(MAX_NAMED).map(quoted).collect::<Vec<_>>().join(", ");
    match tasks.count() {
        0 => named,
        more => format!("{named} and {}", counted(more, "more task")),
    }
}

/// Those of one message. The output of a few is shown, where it differs.
fn write_failures(out: &mut dyn Write, alike: &[&FailureView]) -> io::Result<()> {
    let count: u32 = alike.iter().map(|failure| failure.count).sum();
    let example = |failure: &FailureView| {
        format!(
            "{} instance {}{} on {}",
            quoted(&failure.task),
            failure.instance,
            failure.params.in_brackets(),
            printable(&failure.host)
        )
    };
    let subject = match alike {
        [only] if count == 1 => example(only),
        [only] => format!("{} (and {} more like it)", example(only), count - 1),
        _ => format!("{count} × {}", names(alike.iter().map(|failure| &*failure.task))),
    };
    writeln!(out, "\nFailed: {subject}: {}", printable(&alike[0].message))?;
    let mut seen = HashSet::new();
    let differing = alike.iter().filter(|failure| !failure.last_lines.is_empty() && seen.insert(&failure.last_lines));
    for failure in differing.take(MAX_OUTPUTS) {
        if alike.len() > 1 {
            writeln!(out, "  {}:", example(failure))?;
        }
        for line in &failure.last_lines {
            writeln!(out, "  | {line}")?;
        }
    }
    alike
        .iter()
        .find_map(|failure| failure.advice.as_ref())
        .map_or(Ok(()), |advice| writeln!(out, "  {}", printable(advice)))
}
