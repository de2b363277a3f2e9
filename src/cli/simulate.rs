//! `simulate` and `compare`.

use std::io::{self, Write};
use std::path::PathBuf;

use clap::ValueEnum;
use serde::Serialize;

use super::failure::{Exit, Failure};
use super::options::{Context, Shared};
use super::progress::say;
use super::report::{Form, Format, save};
use super::{show, summary};
use crate::engine::{Counts, Notice};
use crate::history::Totals;
use crate::input::Source;
use crate::placement::Policy;
use crate::placement::policies::{Goal, PolicyName, Tuning};
use crate::report::{self, Digest};
use crate::simulation::{self, Simulation, Trial};
use crate::units::energy;
use crate::workload::Workload;

#[derive(clap::Args)]
pub struct Arguments {
    /// The workload, in JSON
    file: PathBuf,
    /// Also write an HTML page to this file
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "wattpack-report.html")]
    report: Option<PathBuf>,
    /// Start from the runtimes that earlier runs have learned
    #[arg(long)]
    learned: bool,
    #[command(flatten)]
    shared: Shared,
}

struct Bench {
    context: Context,
    report: Option<PathBuf>,
    /// The names of the two files.
    subject: String,
    workload: Workload,
    trial: Trial,
}

impl Bench {
    fn new(Arguments { file, report, learned, shared }: Arguments) -> Result<Self, Failure> {
        let context = Context::new(shared)?;
        let options = context.layers.merged()?;
        let hosts =
            options.listed_hosts()?.ok_or_else(|| Failure::usage("a simulation needs hosts: pass --cluster FILE"))?;
        let workload = Workload::parse_for(&Source::read(&file)?, simulation::objection)?;
        let runtimes = if learned { context.runtimes()? } else { Vec::new() };
        let cluster = options.cluster.as_ref().and_then(|path| path.file_name()).unwrap_or_default();
        let subject = format!("{} on {}", file.display(), cluster.display());
        Ok(Self {
            context,
            report,
            subject,
            workload,
            trial: Trial { hosts, settings: options.settings(false), runtimes },
        })
    }

    /// What concerns a task is in the summary. Doubts about the input are said if `warn`.
    fn run(&self, policy: Box<dyn Policy>, warn: bool) -> Simulation<'_> {
        let tell = |notice| {
            if warn && matches!(notice, Notice::UnusedFigures(_) | Notice::UnusedClasses { .. }) {
                say(notice);
            }
        };
        Simulation::run(&self.workload, self.trial.clone(), policy, tell)
    }
}

pub async fn simulate(trial: Arguments, form: Form) -> Result<Exit, Failure> {
    let bench = Bench::new(trial)?;
    let simulation = bench.run(bench.context.layers.policy()?, true);
    let (history, title) = (simulation.history(), format!("Simulation of {}", bench.subject));
    match (bench.report.as_deref(), form.format(bench.report.as_deref())) {
        (None, Some(format)) => form.write(format, &title, &history, None)?,
        (path, format) => {
            path.map(|path| form.write(format.unwrap_or(Format::Html), &title, &history, Some(path))).transpose()?;
            summary::print(&bench.context, &history, None).await?;
        }
    }
    Ok(summary::exit_for(history.outcomes.counts))
}

#[derive(Serialize)]
struct Contender {
    policy: PolicyName,
    goal: Option<Goal>,
    #[serde(flatten)]
    counts: Counts,
    #[serde(flatten)]
    totals: Totals,
}

impl Contender {
    fn label(&self) -> String {
        let name = |value: Option<clap::builder::PossibleValue>| {
            value.map(|value| value.get_name().to_owned()).unwrap_or_default()
        };
        let goal = self.goal.map(|goal| format!(", {}", name(goal.to_possible_value()))).unwrap_or_default();
        name(self.policy.to_possible_value()) + &goal
    }
}

pub fn compare(trial: Arguments) -> Result<Exit, Failure> {
    let bench = Bench::new(trial)?;
    let tuning = bench.context.layers.merged()?.tuning()?;
    let (mut contenders, mut digests) = (Vec::new(), Vec::new());
    for &policy in PolicyName::value_variants() {
        let goals = if policy == PolicyName::Optimize {
            Goal::value_variants().iter().copied().map(Some).collect()
        } else {
            vec![None]
        };
        for goal in goals {
            let simulation = bench
                .run(policy.build(Tuning { goal: goal.unwrap_or_default(), ..tuning.clone() }), contenders.is_empty());
            let history = simulation.history();
            let contender = Contender { policy, goal, counts: history.outcomes.counts, totals: history.totals()? };
            if bench.report.is_some() {
                digests.push((contender.label(), Digest::of(&history)?));
            }
            contenders.push(contender);
        }
    }
    if let Some(path) = &bench.report {
        let page = report::comparison_page(&format!("Policies compared: {}", bench.subject), &digests);
        save(Some(path), |out| out.write_all(page.as_bytes()))?;
    }
    match bench.context.json {
        true => show::json(&Comparison { policies: &contenders }),
        false => show::print(|out| write_comparison(out, &contenders)),
    }?;
    let exits = contenders.iter().map(|contender| summary::exit_for(contender.counts));
    Ok(exits.max_by_key(|exit| *exit as u8).unwrap_or(Exit::Success))
}

#[derive(Serialize)]
struct Comparison<'a> {
    policies: &'a [Contender],
}

fn write_comparison(out: &mut dyn Write, contenders: &[Contender]) -> io::Result<()> {
    let against_best = |of: &Contender, measure: fn(&Totals) -> f64| {
        report::over_best(measure(&of.totals), contenders.iter().map(|contender| measure(&contender.totals)))
    };
    let rows = contenders.iter().map(|contender @ Contender { counts, totals, .. }| {
        [
            contender.label(),
            format!("{} ({})", totals.makespan, against_best(contender, |totals| totals.makespan.as_f64())),
            format!(
                "{} ({})",
                totals.mean_completion,
                against_best(contender, |totals| totals.mean_completion.as_f64())
            ),
            format!("{} ({})", energy(totals.energy_j), against_best(contender, |totals| totals.energy_j)),
            totals.peak_watts.to_string(),
            format!("{}/{}", counts.finished, counts.total()),
        ]
    });
    writeln!(out, "{}", show::table(["POLICY", "MAKESPAN", "MEAN COMPLETION", "ENERGY", "PEAK", "FINISHED"], rows))?;
    if contenders.iter().any(|contender| summary::exit_for(contender.counts) != Exit::Success) {
        writeln!(out, "\nNot every task finished: `wattpack simulate` says why")?;
    }
    Ok(())
}
