//! Writing results to stdout.

use std::io::{self, BufWriter, Write};

use serde::Serialize;

use super::exit::Exit;
use super::invocation::Invocation;
use crate::engine::{LimitStatus, PowerStatus};
use crate::error::{Error, Result};
use crate::power::{Load, Scope};
use crate::units::Watts;

pub(super) const MAX_LIMITS: usize = 20;

/// It is no error if the reader stops early, as `head` does.
pub(super) fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::unusable(error).context("the result cannot be written"))
        }
        _ => Ok(()),
    }
}

pub(super) fn json(result: &impl Serialize) -> Result<()> {
    print(|out| {
        serde_json::to_writer(&mut *out, result)?;
        writeln!(out)
    })
}

/// Ends a command that has succeeded, with its result as JSON or in words.
pub(super) fn result(
    invocation: &Invocation,
    result: &impl Serialize,
    words: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<Exit> {
    if invocation.json { json(result) } else { print(words) }.map(|()| Exit::Success)
}

/// Such as "90 W of 100 W".
pub(super) fn draw(watts: Watts, budget: Option<Watts>) -> String {
    budget.map_or_else(|| watts.to_string(), |budget| format!("{watts} of {budget}"))
}

/// With what the meters say, if there are any.
pub(super) fn power(power: &PowerStatus) -> String {
    let notes = [
        power.measured.map(|watts| format!("; {} measured", watts.in_whole_watts())),
        (power.hosts_without_reading > 0)
            .then(|| format!("; hosts with no reading, counted by declared figures: {}", power.hosts_without_reading)),
        (power.capped_hosts > 0).then(|| format!("; capped hosts: {}", power.capped_hosts)),
        (power.sleeping_hosts > 0).then(|| format!("; hosts asleep: {}", power.sleeping_hosts)),
        (power.paused > 0).then(|| format!("; paused tasks: {}", power.paused)),
        (power.load.budget != power.budget_set).then(|| {
            let set = power.budget_set.map(|set| format!(", under the {set} that is set")).unwrap_or_default();
            format!("; the schedule gives this budget{set}")
        }),
    ];
    load(power.load) + &notes.into_iter().flatten().collect::<String>()
}

/// A line for each limit of which [`power`] does not say enough. Those that are exceeded come first.
pub(super) fn write_limits(out: &mut dyn Write, power: &PowerStatus, indent: &str) -> io::Result<()> {
    let is_news =
        |limit: &&LimitStatus| limit.exceeded || limit.ends_in_s.is_some() || limit.name != Scope::Cluster.limit_name();
    let mut limits: Vec<_> = power.limits.iter().filter(is_news).collect();
    limits.sort_by_key(|limit| !limit.exceeded);
    for limit in limits.iter().take(MAX_LIMITS) {
        writeln!(out, "{indent}{limit}")?;
    }
    if limits.len() > MAX_LIMITS {
        writeln!(out, "{indent}and {} more limits, which --json lists", limits.len() - MAX_LIMITS)?;
    }
    Ok(())
}

pub(super) fn load(load: Load) -> String {
    format!("{} ({})", draw(load.total(), load.budget), load.parts())
}
