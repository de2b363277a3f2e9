//! `compare`: one workload under every policy and goal, and with sleep.

use std::io::{self, Write};

use serde::Serialize;
use strum::VariantArray;

use super::exit::Exit;
use super::report::{is_named_csv, save};
use super::show;
use super::simulate::{Setup, TrialFlags};
use super::table::table;
use crate::engine::Counts;
use crate::error::Result;
use crate::history::Totals;
use crate::layout;
use crate::placement::policies::{Goal, PolicyName, Tuning};
use crate::power::SignalKind;
use crate::report::{self, Digest, Heading};
use crate::units::energy_column;

#[derive(Serialize)]
struct PolicyResult {
    policy: PolicyName,
    goal: Option<Goal>,
    sleep: bool,
    #[serde(flatten)]
    counts: Counts,
    #[serde(flatten)]
    totals: Totals,
    missed_deadlines: u32,
}

impl PolicyResult {
    fn label(&self) -> String {
        let goal = self.goal.map(|goal| format!(", {goal}")).unwrap_or_default();
        format!("{}{goal}{}", self.policy, if self.sleep { ", sleep" } else { "" })
    }
}

#[derive(Serialize)]
struct Comparison<'a> {
    policies: &'a [PolicyResult],
    /// What `--sleep` would change, if it is not given.
    with_sleep: &'a [PolicyResult],
}

/// With `as_csv`, that is printed in place of the tables. So it is written to a `--report` whose name ends in `.csv`.
pub(super) async fn compare(trial: TrialFlags, as_csv: bool) -> Result<Exit> {
    let mut setup = Setup::new(trial).await?;
    let options = setup.invocation.config.layers.merged();
    let tuning = options.tuning()?;
    let has_signal = |goal: &Goal| goal.signal().is_none_or(|kind| setup.trial.signals[kind].start().is_some());
    let goals: Vec<_> = Goal::VARIANTS.iter().copied().filter(has_signal).collect();
    let mut variants = Vec::new();
    for &policy in PolicyName::VARIANTS {
        let goals = if policy == PolicyName::Optimize { goals.iter().copied().map(Some).collect() } else { vec![None] };
        variants.extend(goals.into_iter().map(|goal| (policy, goal, options.sleep_settings())));
    }
    let policies = variants.len();
    let could_save = setup.trial.hosts.iter().any(|host| host.idle > Some(host.off_watts()));
    if options.sleep_settings().is_none() && could_save {
        let goals = goals.into_iter().filter(|&goal| goal == Goal::Makespan || goal.signal().is_some());
        variants.extend(goals.map(|goal| (PolicyName::Optimize, Some(goal), Some(options.sleep_rules()))));
    }

    let mut results = Vec::new();
    let mut digests = Vec::new();
    for (policy, goal, sleep) in variants {
        setup.trial.settings.sleep = sleep;
        let tuning = Tuning { goal: goal.unwrap_or_default(), ..tuning.clone() };
        let simulation = setup.run(layout::policy(policy, tuning, &setup.trial.settings), results.is_empty());
        let history = simulation.history();
        let digest = setup.report.as_ref().map(|_| Digest::of(&history)).transpose()?;
        let totals = digest.as_ref().map_or_else(|| history.totals(), |digest| Ok(digest.totals))?;
        let missed_deadlines = history.late_tasks()?.iter().map(|late| late.count).sum();
        let sleep = setup.trial.settings.sleep.is_some();
        let result = PolicyResult { policy, goal, sleep, counts: history.counts(), totals, missed_deadlines };
        digests.extend(digest.map(|digest| (result.label(), digest)));
        results.push(result);
    }
    if let Some(path) = &setup.report {
        let settings = [options.describe(), setup.own_settings.clone()].concat();
        let heading = Heading { title: format!("Policies compared: {}", setup.subject), settings };
        save(Some(path), |out| match is_named_csv(path) {
            true => write_csv(out, &results),
            false => out.write_all(report::comparison_page(&heading, &digests).as_bytes()),
        })?;
    }
    let (policies, with_sleep) = results.split_at(policies);
    show::result(&setup.invocation, &Comparison { policies, with_sleep }, |out| {
        if as_csv {
            return write_csv(out, &results);
        }
        write_policies(out, policies)?;
        write_savings(out, &results)
    })?;
    Ok(policies.iter().map(|result| Exit::of(result.counts)).max().unwrap_or(Exit::Success))
}

fn write_csv(out: &mut dyn Write, results: &[PolicyResult]) -> io::Result<()> {
    const HEADER: &str = "policy goal sleep finished failed not_run missed_deadlines \
        makespan_s mean_completion_s mean_wait_s energy_j idle_energy_j peak_watts cost carbon_g";
    let mut writer = csv::WriterBuilder::new().has_headers(false).from_writer(out);
    writer.write_record(HEADER.split(' '))?;
    for PolicyResult { policy, goal, sleep, counts, totals, missed_deadlines } in results {
        writer.serialize((
            (policy, goal, sleep, counts.finished, counts.failed, counts.not_run, missed_deadlines),
            (totals.makespan, totals.mean_completion, totals.mean_wait),
            (totals.energy_j, totals.idle_energy_j, totals.peak_watts, totals.cost, totals.carbon_g),
        ))?;
    }
    writer.flush()
}

/// Those that aim at time or energy.
fn write_policies(out: &mut dyn Write, results: &[PolicyResult]) -> io::Result<()> {
    let shown = || results.iter().filter(|result| result.goal.and_then(Goal::signal).is_none());
    let against_best = |of: &PolicyResult, measure: fn(&Totals) -> f64| {
        report::over_best(measure(&of.totals), shown().map(|result| measure(&result.totals)))
    };
    let energy = energy_column(shown().map(|result| result.totals.energy_j));
    let rows = shown().map(|result @ PolicyResult { counts, totals, .. }| {
        [
            result.label(),
            format!("{} ({})", totals.makespan, against_best(result, |totals| totals.makespan.as_f64())),
            format!("{} ({})", totals.mean_completion, against_best(result, |totals| totals.mean_completion.as_f64())),
            format!("{} ({})", energy(totals.energy_j), against_best(result, |totals| totals.energy_j)),
            totals.peak_watts.to_string(),
            format!("{}/{}", counts.finished, counts.total()),
        ]
    });
    writeln!(out, "{}", table(["POLICY", "MAKESPAN", "MEAN COMPLETION", "ENERGY", "PEAK", "FINISHED"], rows))?;
    if results.iter().any(|result| Exit::of(result.counts) != Exit::Success) {
        writeln!(out, "\nNot every task finished: `wattpack simulate` says why")?;
    }
    Ok(())
}

/// Sleep and the goals that follow a signal, against the default.
fn write_savings(out: &mut dyn Write, results: &[PolicyResult]) -> io::Result<()> {
    let is_shown =
        |result: &&PolicyResult| result.goal.is_some_and(|goal| goal == Goal::Makespan || goal.signal().is_some());
    let shown: Vec<_> = results.iter().filter(is_shown).collect();
    let [default, _, ..] = shown[..] else { return Ok(()) };
    let energy = energy_column(shown.iter().map(|result| result.totals.energy_j));
    let rows = shown.iter().map(|result @ PolicyResult { totals, .. }| {
        let with_change = |text: String, own: f64, before: f64| match std::ptr::eq(*result, default) || before <= 0.0 {
            true => text,
            false => format!("{text} ({:+.0}%)", 100.0 * (own / before - 1.0)),
        };
        let [cost, carbon] = SignalKind::BOTH.map(|kind| {
            let before = default.totals.footprint().of(kind).unwrap_or_default();
            totals.footprint().of(kind).map_or("-".into(), |own| with_change(kind.describe(own), own, before))
        });
        let goal = result.goal.filter(|goal| goal.signal().is_some()).map(|goal| format!("--goal {goal}"));
        let flags: Vec<_> = result.sleep.then(|| "--sleep".to_owned()).into_iter().chain(goal).collect();
        [
            if flags.is_empty() { "none".into() } else { flags.join(" ") },
            with_change(energy(totals.energy_j), totals.energy_j, default.totals.energy_j),
            cost,
            carbon,
            totals.mean_wait.to_string(),
            (result.missed_deadlines + result.counts.not_run).to_string(),
        ]
    });
    writeln!(out, "\n{}", table(["FLAGS", "ENERGY", "COST", "CARBON", "MEAN WAIT", "LATE"], rows))
}
