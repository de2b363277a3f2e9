//! The command line. Results go to stdout; progress and logs go to stderr.

mod command;
mod compare;
mod elektron;
mod exit;
mod files;
mod flags;
mod init;
mod inspect;
mod invocation;
mod logs;
mod meter;
mod operate;
mod output;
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
mod stderr;
mod steer;
mod submit;
mod summary;
mod suspend;
mod table;
mod usage;
mod user;
mod wait;
mod work;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches};

use self::command::Cli;
use self::elektron::Translation;
use self::exit::Exit;
use crate::error::{Error, Result};

/// The `wattpack` program.
pub fn main() -> ExitCode {
    ExitCode::from(start().unwrap_or_else(Exit::after) as u8)
}

fn start() -> Result<Exit> {
    let mut arguments: Vec<_> = std::env::args_os().skip(1).collect();
    if elektron::is_used_in(&arguments) {
        match elektron::translate(&arguments)? {
            Translation::Print(text) => return show::print(|out| writeln!(out, "{text}")).map(|()| Exit::Success),
            Translation::Run(ours, notes) => {
                for note in notes {
                    stderr::say(note);
                }
                arguments = ours.into_iter().map(Into::into).collect();
            }
        }
    }
    let mut program = Cli::command();
    let matches = program.try_get_matches_from_mut(std::iter::once("wattpack".into()).chain(arguments));
    let matches = matches.unwrap_or_else(|error| error.exit());
    flags::refuse_unused(&program, &matches)?;
    let Cli { command } = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    stderr::start_logging();
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
    let runtime = runtime.map_err(Error::unusable)?;
    let ended = runtime.block_on(command.execute());
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    ended
}
