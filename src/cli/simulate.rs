//! `simulate` and `compare`.

use std::io::{self, Write};
use std::path::PathBuf;

use clap::ValueEnum;
use serde::Serialize;

use super::failure::{Exit, Failure};
use super::options::{Context, Shared};
use super::progress::say;
use super::report::{Form, save};
use super::{show, summary};
use crate::cluster::model::MeterModel;
use crate::engine::{Counts, Learned, Notice};
use crate::history::Totals;
use crate::input::Source;
use crate::placement::Policy;
use crate::placement::policies::{Goal, PolicyName, Tuning};
use crate::power::Schedule;
use crate::report::{self, Digest, Format};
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
    /// Start from the runtimes and watts that earlier runs have learned
    #[arg(long)]
    learned: bool,
    /// The standard deviation of the meters' readings, such as 3%
    #[arg(long, value_name = "PERCENT", value_parser = percent, default_value = "0%")]
    meter_noise: f64,
    /// The time of day at which the run starts, for a daily budget
    #[arg(long, value_name = "HH:MM", value_parser = Schedule::time_of_day, default_value = "00:00")]
    start_at: jiff::civil::Time,
    #[command(flatten)]
    shared: Shared,
}

fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
    number
        .filter(|number| (0.0..=20.0).contains(number))
        .map(|number| number / 100.0)
        .ok_or("expected from 0% to 20%, with the sign")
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
    fn new(Arguments { file, report, learned, meter_noise, start_at, shared }: Arguments) -> Result<Self, Failure> {
        let context = Context::new(shared)?;
        let options = context.layers.merged()?;
        let hosts =
            options.listed_hosts()?.ok_or_else(|| Failure::usage("a simulation needs hosts: pass --cluster FILE"))?;
        let workload = Workload::parse_for(&Source::read(&file)?, simulation::objection)?;
        let learned = if learned { context.learned(&workload.fingerprints())? } else { Learned::default() };
        let mut settings = options.settings(false)?;
        settings.schedule = settings.schedule.map(|schedule| schedule.starting_at(start_at));
        let meters =
            MeterModel { lag: options.meter_lag.unwrap_or_default(), noise: meter_noise, ..MeterModel::default() };
        let cluster = options.cluster.as_ref().and_then(|path| path.file_name()).unwrap_or_default();
        let subject = format!("{} on {}", file.display(), cluster.display());
        Ok(Self { context, report, subject, workload, trial: Trial { hosts, settings, learned, meters } })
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
    let write = |format, path| save(path, |out| report::write(out, format, form.only, &title, &history));
    match (bench.report.as_deref(), form.format(bench.report.as_deref())) {
        (None, Some(format)) => write(format, None)?,
        (path, format) => {
            path.map(|path| write(format.unwrap_or(Format::Html), Some(path))).transpose()?;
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
            let digest = bench.report.as_ref().map(|_| Digest::of(&history)).transpose()?;
            let totals = digest.as_ref().map_or_else(|| history.totals(), |digest| Ok(digest.totals))?;
            let contender = Contender { policy, goal, counts: history.outcomes.counts, totals };
            digests.extend(digest.map(|digest| (contender.label(), digest)));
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
