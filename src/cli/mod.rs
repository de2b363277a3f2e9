//! The command line. Results go to stdout; progress and logs go to stderr.

mod attach;
mod command;
mod elektron;
mod failure;
mod init;
mod inspect;
mod logs;
mod meter;
mod options;
mod plan;
mod profile;
mod progress;
mod report;
mod retry;
mod run;
mod serve;
mod show;
mod signals;
mod simulate;
mod steer;
mod submit;
mod summary;

use std::process::ExitCode;

use clap::Parser;

use self::command::Cli;
use self::elektron::Translation;
use self::failure::{Exit, Failure};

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
    let ended = runtime.block_on(command.execute());
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    ended
}
