//! The commands, and their help.

use std::path::PathBuf;

use clap::{Arg, CommandFactory, Parser, Subcommand};

use super::failure::{Exit, Failure};
use super::options::keys::{CLIENT, MESOS, METERS, POWER, SCHEDULING, SECURITY, SERVICE, SWITCHING};
use super::options::{Context, Shared};
use super::{init, inspect, logs, meter, plan, profile, report, run, serve, show, simulate, steer, submit};
use crate::placement::RunId;
use crate::units::Span;

/// Runs a batch of tasks on Apache Mesos, or on this machine, as fast as a power limit allows.
#[derive(Parser)]
#[command(name = "wattpack", version, after_help = EXIT_HELP)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

const EXIT_HELP: &str = "Elektron's command line works too: wattpack -master host:5050 -workload FILE\n\n\
Exit status: 0 every task finished; 1 some did not; 2 bad usage or input, and nothing was \
started; 3 the cluster or the state could not be used; 130 interrupted.";

#[derive(Subcommand)]
pub enum Command {
    /// Write a workload to start from
    Init {
        /// The file to write
        #[arg(default_value = "quickstart.json")]
        file: PathBuf,
    },
    /// Run a workload to its end, or resume the unfinished run in the state folder
    #[command(mut_args = showing(&[SCHEDULING, SWITCHING, POWER, METERS, MESOS, SECURITY]))]
    Run {
        /// The workload, in JSON
        file: PathBuf,
        /// Run only the instances that the last run did not finish
        #[arg(long)]
        retry_failed: bool,
        /// Resume with the workload as it was when the run started, though FILE has changed
        #[arg(long, conflicts_with = "retry_failed")]
        as_started: bool,
        #[command(flatten)]
        shared: Shared,
    },
    /// Show what one round of offers would start where, and why the rest would wait
    #[command(mut_args = showing(&[SCHEDULING, SWITCHING, MESOS, SECURITY]))]
    Plan {
        /// The workload, in JSON
        file: PathBuf,
        /// With --cluster, use the runtimes and watts that earlier runs have learned
        #[arg(long)]
        learned: bool,
        #[command(flatten)]
        shared: Shared,
    },
    /// Play a whole run in virtual time, on the hosts of --cluster
    #[command(mut_args = showing(&[SCHEDULING, SWITCHING, POWER]))]
    Simulate {
        #[command(flatten)]
        trial: simulate::Arguments,
        #[command(flatten)]
        form: report::Form,
    },
    /// Simulate a run under every policy, side by side
    #[command(mut_args = showing(&[SCHEDULING, SWITCHING, POWER]))]
    Compare {
        #[command(flatten)]
        trial: simulate::Arguments,
    },
    /// Schedule many runs under one budget, with an API and a live page
    #[command(mut_args = showing(&[SERVICE, SCHEDULING, SWITCHING, POWER, METERS, MESOS, SECURITY]))]
    Serve {
        #[command(flatten)]
        shared: Shared,
    },
    /// Hand a workload to the service
    #[command(mut_args = showing(&[CLIENT]))]
    Submit {
        /// The workload, in JSON
        file: PathBuf,
        /// Wait for its end, and print what `run` would
        #[arg(long)]
        wait: bool,
        /// The same key and workload give the same run, however often they are sent
        #[arg(long)]
        key: Option<String>,
        #[command(flatten)]
        shared: Shared,
    },
    /// List runs, the latest first
    #[command(mut_args = showing(&[CLIENT]))]
    Runs {
        /// Only those before this one
        #[arg(long, value_name = "N")]
        before: Option<RunId>,
        #[command(flatten)]
        shared: Shared,
    },
    /// Write one self-contained HTML page, or CSV, for a run
    #[command(mut_args = showing(&[CLIENT]))]
    Report {
        /// Where to write it [default: stdout, or wattpack-run-N.html if that is a terminal]
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
        #[command(flatten)]
        form: report::Form,
        #[command(flatten)]
        chosen: ChosenRun,
    },
    /// Show where a run stands
    #[command(mut_args = showing(&[CLIENT]))]
    Status {
        #[command(flatten)]
        chosen: ChosenRun,
    },
    /// Explain why a task waits, failed or was not run, or how the projects stand
    #[command(mut_args = showing(&[CLIENT]))]
    Why {
        /// The task's name [default: tell of the projects and their work fetch]
        task: Option<String>,
        #[command(flatten)]
        chosen: ChosenRun,
    },
    /// Print a task's output
    #[command(mut_args = showing(&[CLIENT]))]
    Logs {
        #[command(flatten)]
        selection: logs::Selection,
        #[command(flatten)]
        chosen: ChosenRun,
    },
    /// Stop a run for good, or one task of it
    #[command(mut_args = showing(&[CLIENT]))]
    Cancel {
        /// The task's name. Tasks that come after it are not run
        task: Option<String>,
        /// The run's number [default: the one that is unfinished]
        #[arg(long, value_name = "N")]
        run: Option<RunId>,
        #[command(flatten)]
        shared: Shared,
    },
    /// Show the power budget, or change it during a run
    #[command(mut_args = showing(&[CLIENT]))]
    Budget {
        /// Such as 1.5kW, or none
        watts: Option<steer::NewBudget>,
        #[command(flatten)]
        shared: Shared,
    },
    /// Declare that an unreachable host is off, so that its watts are no longer counted
    #[command(mut_args = showing(&[CLIENT]))]
    Forget {
        /// The agent's host name
        host: String,
        #[command(flatten)]
        shared: Shared,
    },
    /// Delete old runs, with their output on the scheduler's machine
    #[command(mut_args = showing(&[CLIENT]))]
    Prune {
        /// Those that ended longer ago than this, such as 30d
        #[arg(long, value_name = "TIME")]
        older_than: Span,
        #[command(flatten)]
        shared: Shared,
    },
    /// Show the watts and runtimes that have been learned, or write them into a workload
    #[command(mut_args = showing(&[]))]
    Profile(profile::Arguments),
    /// Serve this host's power readings, and cap it when asked
    Meter(meter::Arguments),
    /// Print the JSON Schema of a workload file
    Schema {
        /// Print the service's OpenAPI document instead
        #[arg(long)]
        api: bool,
    },
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
}

#[derive(clap::Args)]
pub struct ChosenRun {
    /// The number of an earlier run [default: the latest]
    #[arg(long, value_name = "N")]
    run: Option<RunId>,
    #[command(flatten)]
    shared: Shared,
}

/// Every command takes every setting, since they may come from one file. Its help lists those that bear on it.
fn showing(headings: &'static [&str]) -> impl FnMut(Arg) -> Arg {
    move |arg| {
        let is_beside_the_point = arg.get_help_heading().is_some_and(|heading| !headings.contains(&heading));
        arg.hide(is_beside_the_point)
    }
}

impl Command {
    pub async fn execute(self) -> Result<Exit, Failure> {
        let print = |text: String| show::print(|out| writeln!(out, "{text}")).map(|()| Exit::Success);
        match self {
            Self::Init { file } => init::init(&file),
            Self::Run { file, retry_failed, as_started, shared } => {
                run::run(&Context::new(shared)?, &file, run::Mode { retry_failed, as_started }).await
            }
            Self::Plan { file, learned, shared } => plan::plan(&Context::new(shared)?, &file, learned).await,
            Self::Simulate { trial, form } => simulate::simulate(trial, form).await,
            Self::Compare { trial } => simulate::compare(trial),
            Self::Serve { shared } => serve::serve(&Context::new(shared)?).await,
            Self::Submit { file, wait, key, shared } => submit::submit(&Context::new(shared)?, &file, key, wait).await,
            Self::Runs { before, shared } => inspect::runs(&Context::new(shared)?, before).await,
            Self::Report { output, form, chosen } => {
                report::report(&Context::new(chosen.shared)?, chosen.run, form, output).await
            }
            Self::Status { chosen } => inspect::status(&Context::new(chosen.shared)?, chosen.run).await,
            Self::Why { task, chosen } => inspect::why(&Context::new(chosen.shared)?, chosen.run, task).await,
            Self::Logs { selection, chosen } => logs::logs(&Context::new(chosen.shared)?, chosen.run, selection).await,
            Self::Cancel { task, run, shared } => steer::cancel(&Context::new(shared)?, run, task).await,
            Self::Budget { watts, shared } => steer::budget(&Context::new(shared)?, watts).await,
            Self::Forget { host, shared } => steer::forget(&Context::new(shared)?, host).await,
            Self::Prune { older_than, shared } => steer::prune(&Context::new(shared)?, older_than).await,
            Self::Profile(arguments) => profile::profile(arguments),
            Self::Meter(arguments) => meter::meter(arguments).await,
            Self::Schema { api: false } => print(format!("{:#}", crate::workload::schema())),
            Self::Schema { api: true } => print(format!("{:#}", crate::service::openapi())),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "wattpack", &mut script);
                print(String::from_utf8_lossy(&script).into())
            }
        }
    }
}
