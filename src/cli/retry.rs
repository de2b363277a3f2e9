//! `retry`: running again what a run has not finished.

use reqwest::Method;

use super::exit::Exit;
use super::inspect::run_path;
use super::invocation::Invocation;
use super::stderr::say;
use super::wait::until_ended;
use super::{run, show};
use crate::error::Result;
use crate::runtime::RunMode;
use crate::service::{Phase, RunView, Submitted};
use crate::workload::RunId;

/// With no scheduler, it becomes one, as `run` does.
pub(super) async fn retry(invocation: &Invocation, number: Option<RunId>, wait: bool) -> Result<Exit> {
    let client = invocation.config.client()?;
    let RunView { run: asked, state, counts, .. } = client.get(&run_path(number), &()).await?;
    if state == Phase::Ended && counts.are_all_finished() && !client.has_scheduler() {
        say(format_args!("Nothing is left: run {asked} has finished"));
        return until_ended(invocation, client, asked, None).await;
    } else if !client.has_scheduler() {
        return run::see_through(invocation, RunMode::Retry(asked), None).await;
    }
    let retried @ Submitted { run, created } =
        client.json(client.request(Method::POST, &format!("runs/{asked}/retry"))).await?;
    let RunView { state, counts, .. } = client.get(&run_path(Some(run)), &()).await?;
    let outcome = match (created, state) {
        (true, _) => format!("What run {asked} did not finish runs as run {run}"),
        (false, Phase::Ended) if counts.are_all_finished() => {
            format!("Nothing is left: run {run} has finished")
        }
        (false, _) => format!("Run {run} tries again what it has not finished"),
    };
    if !wait {
        return show::result(invocation, &retried, |out| writeln!(out, "{outcome}"));
    }
    say(outcome);
    until_ended(invocation, client, run, None).await
}
