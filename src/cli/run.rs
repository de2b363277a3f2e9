//! `run`: starting a run or resuming one, and seeing it to its end.

use super::exit::Exit;
use super::invocation::{CommonFlags, Invocation};
use super::progress::Progress;
use super::signals::Interrupts;
use super::stderr::say;
use super::work::WorkFlags;
use super::{summary, suspend, wait};
use crate::error::Result;
use crate::runtime::{ActiveRun, RunMode, earlier_defaults, finished_run_of, how_to_go_on};
use crate::text::shell_word;
use crate::workload::is_commands;

#[derive(clap::Args)]
pub(super) struct RunFlags {
    /// Do whatever of the workload is left, whether or not it has run before, with any tasks and files that were added
    #[arg(long, conflicts_with_all = ["retry_failed", "as_started"])]
    remaining: bool,
    /// Run only the instances that the last run did not finish
    #[arg(long)]
    retry_failed: bool,
    /// Resume with the workload as it was when the run started, though FILE has changed
    #[arg(long, conflicts_with = "retry_failed")]
    as_started: bool,
    #[command(flatten)]
    work: WorkFlags,
    #[command(flatten)]
    common: CommonFlags,
}

pub(super) async fn run(RunFlags { remaining, retry_failed, as_started, work, common }: RunFlags) -> Result<Exit> {
    let invocation = Invocation::new(common)?;
    let earlier =
        |name: &str| (remaining || retry_failed).then(|| earlier_defaults(&invocation.config, name)).flatten();
    let read = || work.read(invocation.config.layers.is_local().unwrap_or(false), earlier);
    let mode = if as_started {
        RunMode::AsStarted
    } else if remaining {
        RunMode::Remaining(read()?)
    } else if retry_failed {
        RunMode::RetryFailed(read()?)
    } else {
        RunMode::StartOrResume(read()?)
    };
    if let RunMode::Remaining(source) = &mode
        && let Some(finished) = finished_run_of(&invocation.config, source)?
    {
        say(format_args!("Nothing is left: run {finished} has finished it all"));
        return wait::until_ended(&invocation, invocation.config.folder_client(None)?, finished, None).await;
    }
    see_through(&invocation, mode, work.label.as_deref()).await
}

pub(super) async fn see_through(invocation: &Invocation, mode: RunMode, label: Option<&str>) -> Result<Exit> {
    let run = loop {
        let mut run = ActiveRun::start(&invocation.config, mode.clone(), None).await?;
        label.map(|label| run.set_label(label)).transpose()?;
        let mut signals = Interrupts::listen()?;
        let _ctrl_z = suspend::on_ctrl_z(run.handle())?;
        let (id, is_outdated) = (run.info().id, run.is_outdated());
        match is_outdated {
            true => say(format_args!("The workload has changed since run {id}, which ends once nothing of it runs")),
            false => say(run.description()),
        }
        let mut progress = Progress::new(run.info().wall_started);
        let run = run
            .wait(async || signals.next().await, move |status, messages| progress.watch(status, id, messages))
            .await?;
        if !is_outdated || run.info().ended.is_none() {
            break run;
        }
    };

    let history = run.history()?;
    summary::print(invocation, &history, Some(run.cluster())).await?;
    let info = run.info();
    if info.ended.is_none() {
        say(format_args!("Interrupted. {}", how_to_go_on(&invocation.config, &info.file, info.is_on_mesos())));
        return Ok(Exit::Interrupted);
    }
    let exit = Exit::of(history.counts());
    if exit == Exit::Incomplete && !matches!(mode, RunMode::Remaining(_)) {
        let command = if is_commands(&info.file) {
            "retry".into()
        } else {
            format!("run {} --retry-failed", shell_word(&info.file))
        };
        say(format_args!("\nTo run only what did not finish: wattpack {command}{}", invocation.config.state_flag()));
    }
    Ok(exit)
}
