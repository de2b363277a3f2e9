//! The closing summary of a run, in words.

use std::io::{self, Write};

use super::invocation::Invocation;
use super::show;
use crate::cluster::Cluster;
use crate::error::Result;
use crate::history::{EnergyBreakdown, History, NotRun, Totals};
use crate::power::LimitRecord;
use crate::service::{FailureView, MAX_LISTED, Summary};
use crate::text::{abridged, printable, quoted};
use crate::units::energy;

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
) -> io::Result<()> {
    let metered = 100.0 * totals.metered_energy_j / breakdown.projects.values().sum::<f64>().max(1e-9);
    let (basis, by_meter) = match totals.measured_peak_watts {
        Some(peak) => (
            format!("; the meters' highest was {:.0} W", peak.as_f64()),
            format!("; meters counted {metered:.0}% of the tasks' part"),
        ),
        None => (totals.bases.describe(), String::new()),
    };

    writeln!(out, "Time:   {}", totals.makespan)?;
    writeln!(out, "Peak:   {}{basis}", show::draw(totals.peak_watts, totals.budget_at_peak))?;
    let exceeded: Vec<_> = limits.iter().filter(|record| record.was_exceeded()).collect();
    for record in exceeded.iter().take(show::MAX_LIMITS) {
        writeln!(out, "Over:   {record}")?;
    }
    if exceeded.len() > show::MAX_LIMITS {
        writeln!(out, "        and {} more limits, which --json lists", exceeded.len() - show::MAX_LIMITS)?;
    }
    writeln!(out, "Energy: {}, of which {} idle{by_meter}", energy(totals.energy_j), energy(totals.idle_energy_j))?;
    if breakdown.projects.len() > 1 {
        for (project, &joules) in breakdown.projects.iter().take(MAX_LISTED) {
            writeln!(out, "        {} for {}", energy(joules), abridged(project, 60))?;
        }
    }
    Ok(())
}

pub(super) fn write_summary(out: &mut dyn Write, summary: &Summary) -> io::Result<()> {
    writeln!(out, "Tasks:  {}{}", summary.counts, if summary.run.is_none() { ", in simulation" } else { "" })?;
    write_totals(out, &summary.totals, &summary.limits, &summary.energy)?;
    for FailureView { task, count, instance, host, message, last_lines, .. } in summary.failures.iter().take(MAX_LISTED)
    {
        let more = if *count > 1 { format!(" (and {} more like it)", count - 1) } else { String::new() };
        writeln!(
            out,
            "\nFailed: {} instance {instance} on {}{more}: {}",
            quoted(task),
            printable(host),
            printable(message)
        )?;
        for line in last_lines {
            writeln!(out, "  | {line}")?;
        }
    }
    for (position, NotRun { task, count, reason }) in summary.not_run_tasks.iter().take(MAX_LISTED).enumerate() {
        writeln!(out, "{}Not run: {count} × {}: {reason}", if position == 0 { "\n" } else { "" }, quoted(task))?;
    }
    if summary.failures.len().max(summary.not_run_tasks.len()) > MAX_LISTED {
        writeln!(out, "\nThere are more, which --json lists")?;
    }
    Ok(())
}
