//! The command line. Results go to stdout; progress and logs go to stderr.

mod attach;
mod elektron;
mod failure;
mod inspect;
mod logs;
mod options;
mod plan;
mod progress;
mod report;
mod retry;
mod run;
mod show;
mod simulate;
mod steer;
mod summary;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Arg, Parser, Subcommand};

use self::elektron::Translation;
use self::failure::{Exit, Failure};
use self::options::{Context, Shared};
use crate::placement::RunId;

/// Runs a batch of tasks on Apache Mesos, or on this machine, as fast as a power limit allows.
#[derive(Parser)]
#[command(name = "wattpack", version, after_help = EXIT_HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

const EXIT_HELP: &str = "Exit status: 0 every task finished; 1 some did not; 2 bad usage or input, and nothing was \
started; 3 the cluster or the state could not be used; 130 interrupted.";

#[derive(Subcommand)]
enum Command {
    /// Run a workload to its end, or resume the unfinished run in the state folder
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
    Plan {
        /// The workload, in JSON
        file: PathBuf,
        /// With --cluster, use the runtimes that earlier runs have learned
        #[arg(long)]
        learned: bool,
        #[command(flatten)]
        shared: Shared,
    },
    /// Play a whole run in virtual time, on the hosts of --cluster
    #[command(mut_args = hide_mesos)]
    Simulate {
        #[command(flatten)]
        trial: simulate::Arguments,
        #[command(flatten)]
        form: report::Form,
    },
    /// Simulate a run under every policy, side by side
    #[command(mut_args = hide_mesos)]
    Compare {
        #[command(flatten)]
        trial: simulate::Arguments,
    },
    /// Write one self-contained HTML page, or CSV, for a run
    #[command(mut_args = hide_settings)]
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
    #[command(mut_args = hide_settings)]
    Status {
        #[command(flatten)]
        chosen: ChosenRun,
    },
    /// Explain why a task waits, failed or was not run
    #[command(mut_args = hide_settings)]
    Why {
        /// The task's name
        task: String,
        #[command(flatten)]
        chosen: ChosenRun,
    },
    /// Print a task's output
    #[command(mut_args = hide_settings)]
    Logs {
        #[command(flatten)]
        selection: logs::Selection,
        #[command(flatten)]
        chosen: ChosenRun,
    },
    /// Stop the unfinished run for good, or one task of it
    #[command(mut_args = hide_settings)]
    Cancel {
        /// The task's name. Tasks that come after it are not run
        task: Option<String>,
        #[command(flatten)]
        shared: Shared,
    },
    /// Declare that an unreachable host is off, so that its watts are no longer counted
    #[command(mut_args = hide_settings)]
    Forget {
        /// The agent's host name
        host: String,
        #[command(flatten)]
        shared: Shared,
    },
    /// Print the JSON Schema of a workload file
    Schema,
}

#[derive(clap::Args)]
struct ChosenRun {
    /// The number of an earlier run [default: the latest]
    #[arg(long, value_name = "N")]
    run: Option<RunId>,
    #[command(flatten)]
    shared: Shared,
}

/// These commands take the settings that the run was started with, so their help need not list them.
fn hide_settings(arg: Arg) -> Arg {
    let is_setting = arg.get_help_heading().is_some();
    arg.hide(is_setting)
}

fn hide_mesos(arg: Arg) -> Arg {
    let is_for_mesos = arg.get_help_heading().is_some_and(|heading| heading.contains("Mesos"));
    arg.hide(is_for_mesos)
}

/// The `wattpack` program.
pub fn main() -> ExitCode {
    ExitCode::from(start().unwrap_or_else(Failure::report) as u8)
}

fn start() -> Result<Exit, Failure> {
    let mut arguments: Vec<_> = std::env::args_os().skip(1).collect();
    if elektron::is_spoken_in(&arguments) {
        match elektron::translate(&arguments)? {
            Translation::Print(text) => return show::print(|out| writeln!(out, "{text}")).map(|()| Exit::Success),
            Translation::Run(ours, notes) => {
                notes.into_iter().for_each(progress::say);
                arguments = ours.into_iter().map(Into::into).collect();
            }
        }
    }
    let Cli { command } = Cli::parse_from(std::iter::once("wattpack".into()).chain(arguments));
    progress::start_logging();
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
    let runtime = runtime.map_err(Failure::unusable)?;
    let ended = runtime.block_on(execute(command));
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    ended
}

async fn execute(command: Command) -> Result<Exit, Failure> {
    match command {
        Command::Run { file, retry_failed, as_started, shared } => {
            run::run(&Context::new(shared)?, &file, run::Mode { retry_failed, as_started }).await
        }
        Command::Plan { file, learned, shared } => plan::plan(&Context::new(shared)?, &file, learned).await,
        Command::Simulate { trial, form } => simulate::simulate(trial, form).await,
        Command::Compare { trial } => simulate::compare(trial),
        Command::Report { output, form, chosen } => {
            report::report(&Context::new(chosen.shared)?, chosen.run, form, output)
        }
        Command::Status { chosen } => inspect::status(&Context::new(chosen.shared)?, chosen.run).await,
        Command::Why { task, chosen } => inspect::why(&Context::new(chosen.shared)?, chosen.run, task).await,
        Command::Logs { selection, chosen } => logs::logs(&Context::new(chosen.shared)?, chosen.run, selection).await,
        Command::Cancel { task, shared } => steer::cancel(&Context::new(shared)?, task).await,
        Command::Forget { host, shared } => steer::forget(&Context::new(shared)?, host).await,
        Command::Schema => show::print(|out| writeln!(out, "{:#}", crate::workload::schema())).map(|()| Exit::Success),
    }
}
