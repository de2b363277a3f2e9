//! The command line. Results go to stdout; progress and logs go to stderr.

mod command;
mod elektron;
mod exit;
mod flags;
mod init;
mod inspect;
mod invocation;
mod logs;
mod meter;

mod plan;
mod profile;
mod progress;
mod report;
mod run;
mod serve;
mod show;
mod signals;
mod simulate;
mod stderr;
mod steer;
mod submit;
mod summary;

use std::process::ExitCode;

use clap::Parser;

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
    let Cli { command } = Cli::parse_from(std::iter::once("wattpack".into()).chain(arguments));
    stderr::start_logging();
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
    let runtime = runtime.map_err(Error::unusable)?;
    let ended = runtime.block_on(command.execute());
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    ended
}
