//! `simulate`, and the setup that `compare` shares with it.

use std::path::PathBuf;
use std::str::FromStr;

use jiff::civil::{Date, date};

use super::exit::Exit;
use super::invocation::{CommonFlags, Invocation};
use super::report::{FormatFlags, save};
use super::stderr::say;
use super::summary;
use crate::calendar;
use crate::clock::wall_time;
use crate::cluster::model::MeterModel;
use crate::config::Options;
use crate::engine::{Learned, Message, Notice};
use crate::error::{Error, Result, usage};
use crate::feed::FeedSource;
use crate::input::Source;
use crate::placement::Policy;
use crate::power::{SignalKind, Signals, WeekTime};
use crate::report::{self, Format, Heading};
use crate::simulation::{Simulation, Trial};
use crate::units::{Span, Time};
use crate::workload::{Moment, Workload};

/// Where nothing gives a simulation a date, it starts in this week, which is far from any change of the clocks.
const DEFAULT_MONDAY: Date = date(2024, 1, 1);
const TARIFF_WEEKS: i64 = 520;

#[derive(Clone, Copy)]
enum StartAt {
    Date(Time),
    InWeek(WeekTime),
}

impl FromStr for StartAt {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        let date = calendar::parse(text).map_err(|error| error.to_string())?.map(Self::Date);
        let advice = || "expected a time such as 07:30, \"Sat 07:30\" or 2027-01-31T07:30Z".into();
        date.or_else(|| text.parse().ok().map(Self::InWeek)).ok_or_else(advice)
    }
}

#[derive(clap::Args)]
pub(super) struct TrialFlags {
    /// The workload, in JSON
    file: PathBuf,
    /// Also write an HTML page to this file
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "wattpack-report.html")]
    report: Option<PathBuf>,
    /// Start from the runtimes and watts that earlier runs have learned
    #[arg(long)]
    learned: bool,
    /// The runtime of each task that gives none, as Elektron's do not
    #[arg(long, value_name = "TIME")]
    default_runtime: Option<Span>,
    /// The standard deviation of the meters' readings, such as 3%
    #[arg(long, value_name = "PERCENT", value_parser = percent, default_value = "0%")]
    meter_noise: f64,
    /// Show each reading for this long, as a management controller does, without telling the scheduler
    #[arg(long, value_name = "TIME", default_value = "0s")]
    meter_refresh: Span,
    /// When the run starts: 2027-01-31T07:30Z, "Sat 07:30", or 07:30 on a Monday [default: where the prices start, or Monday 00:00]
    #[arg(long, value_name = "TIME")]
    start_at: Option<StartAt>,
    #[command(flatten)]
    common: CommonFlags,
}

fn percent(text: &str) -> std::result::Result<f64, &'static str> {
    let number = text.strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
    number
        .filter(|number| (0.0..=20.0).contains(number))
        .map(|number| number / 100.0)
        .ok_or("expected from 0% to 20%, with the sign")
}

/// When the simulation starts by the wall clock, and its signals. It has no such clock if nothing in it follows one.
async fn calendar_for(
    options: &Options,
    follows: Option<SignalKind>,
    workload: &Workload,
    start: Option<StartAt>,
) -> Result<(Time, Signals)> {
    let feeds = options.feeds(follows)?;
    let (tariffs, dated): (Vec<_>, Vec<_>) =
        feeds.iter().partition(|feed| matches!(feed.source, FeedSource::Tariff(_)));
    let given = if let Some(StartAt::Date(date)) = start { Some(date) } else { None };
    let mut signals = Signals::default();
    let mut earliest = None;
    for feed in &dated {
        signals[feed.kind] = feed.read(given.unwrap_or_else(wall_time)).await.map_err(Error::usage)?;
        earliest = earliest.max(if feed.is_remote() { Some(wall_time()) } else { signals[feed.kind].start() });
    }
    let has_dates =
        workload.tasks.iter().flat_map(|task| [task.not_before, task.deadline]).flatten().any(Moment::is_date);
    let earliest = earliest.or(has_dates.then(wall_time));
    if start.is_none() && earliest.is_none() && tariffs.is_empty() && options.budget_schedule.is_none() {
        return Ok((Time::default(), signals));
    }

    let zone = jiff::tz::TimeZone::system();
    let earliest = earliest.unwrap_or(calendar::first_showing(DEFAULT_MONDAY.at(0, 0, 0, 0), &zone));
    let starts_at = match start {
        Some(StartAt::Date(date)) => date,
        Some(StartAt::InWeek(time)) => time.next_from(earliest, &zone),
        None => earliest,
    };
    for feed in tariffs {
        signals[feed.kind] = feed.read_for(starts_at, TARIFF_WEEKS).await.map_err(Error::usage)?;
    }
    for problem in dated.iter().filter_map(|feed| feed.problem_with(&Ok(signals[feed.kind].clone()), starts_at)) {
        say(problem);
    }
    Ok((starts_at, signals))
}

pub(super) struct Setup {
    pub invocation: Invocation,
    pub report: Option<PathBuf>,
    /// The names of the two files.
    pub subject: String,
    /// In words, the flags that only a simulation has.
    pub own_settings: Vec<String>,
    workload: Workload,
    pub trial: Trial,
}

impl Setup {
    pub(super) async fn new(
        TrialFlags { file, report, learned, default_runtime, meter_noise, meter_refresh, start_at, common }: TrialFlags,
    ) -> Result<Self> {
        let invocation = Invocation::new(common)?;
        let options = invocation.config.layers.merged();
        let hosts = options.listed_hosts()?.ok_or_else(|| usage!("a simulation needs hosts: pass --cluster FILE"))?;
        let workload = Workload::parse_with_default_runtime(&Source::read(&file)?.with_lists()?, default_runtime)?;
        let learned = if learned { invocation.config.learned(&workload.fingerprints())? } else { Learned::default() };
        let settings = options.settings(false)?;
        let follows = invocation.config.layers.policy(&settings)?.follows();
        let (starts_at, signals) = calendar_for(&options, follows, &workload, start_at).await?;
        let meters = MeterModel {
            lag: options.meter_lag.unwrap_or_default(),
            noise: meter_noise,
            refresh: meter_refresh,
            ..MeterModel::default()
        };
        let cluster = options.cluster.as_ref().and_then(|path| path.file_name()).unwrap_or_default();
        let subject = format!("{} on {}", file.display(), cluster.display());
        let own_settings = [
            default_runtime.map(|runtime| format!("default runtime {runtime}")),
            (meter_noise > 0.0).then(|| format!("meter noise {:.1}%", 100.0 * meter_noise)),
            (meter_refresh > Span::ZERO).then(|| format!("meter refresh {meter_refresh}")),
        ];
        Ok(Self {
            own_settings: own_settings.into_iter().flatten().collect(),
            invocation,
            report,
            subject,
            workload,
            trial: Trial { hosts, settings, learned, meters, starts_at, signals },
        })
    }

    /// With `warn`, prints the figures in the input that match no host. The summary reports everything else.
    pub(super) fn run(&self, policy: Box<dyn Policy>, warn: bool) -> Simulation<'_> {
        let tell = |notice: Message| {
            if warn
                && matches!(notice.0, Notice::UnusedFigures(_) | Notice::Sleep { .. } | Notice::UnusedClasses { .. })
            {
                say(notice);
            }
        };
        Simulation::run(&self.workload, self.trial.clone(), policy, tell)
    }
}

pub(super) async fn simulate(trial: TrialFlags, form: FormatFlags) -> Result<Exit> {
    let setup = Setup::new(trial).await?;
    let simulation = setup.run(setup.invocation.config.layers.policy(&setup.trial.settings)?, true);
    let history = simulation.history();
    let settings = [setup.invocation.config.layers.describe(), setup.own_settings.clone()].concat();
    let heading = Heading { title: format!("Simulation of {}", setup.subject), settings };
    // A simulation that has stalled is an error, and leaves no file.
    history.failures()?;
    let write = |format, path| save(path, |out| report::write(out, format, form.only, &heading, &history));
    match (setup.report.as_deref(), form.format(setup.report.as_deref())) {
        (None, Some(format)) => write(format, None)?,
        (path, format) => {
            path.map(|path| write(format.unwrap_or(Format::Html), Some(path))).transpose()?;
            summary::print(&setup.invocation, &history, None).await?;
        }
    }
    Ok(Exit::of(history.counts()))
}
