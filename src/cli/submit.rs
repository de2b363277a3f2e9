//! `submit`: handing a workload to the service.

use std::path::Path;
use std::time::{Duration, Instant};

use reqwest::Method;
use serde::{Deserialize, Serialize};

use super::attach::state_flag;
use super::failure::{Exit, Failure};
use super::options::Context;
use super::progress::{Progress, say};
use super::signals::Signals;
use super::{show, summary};
use crate::clock::Clock;
use crate::input::Source;
use crate::placement::RunId;
use crate::service::{Client, Phase, RunView, Summary};

/// How long a submission is repeated while the service cannot be reached.
const PATIENCE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(250);

#[derive(Serialize, Deserialize)]
struct Submitted {
    run: RunId,
    created: bool,
}

pub async fn submit(context: &Context, file: &Path, key: Option<String>, wait: bool) -> Result<Exit, Failure> {
    let (Source { name, text }, client) = (Source::read(file)?, context.client()?);
    if !client.has_scheduler() {
        return Err(Failure::unusable(format!(
            "no service is running on {}: start `wattpack serve`, or pass --server",
            context.state_as_typed().display()
        )));
    }
    let (key, began) = (key.unwrap_or_else(|| format!("{:032x}", fastrand::u128(..))), Instant::now());
    if !key.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic()) {
        return Err(Failure::usage("--key must be in ASCII"));
    }
    let body = bytes::Bytes::from(text);
    // The key makes it safe to send again what may have arrived.
    let submitted: Submitted = loop {
        let request = client.request(Method::POST, "runs").query(&[("name", &name)]).header("Idempotency-Key", &key);
        match client.json(request.header("Content-Type", "application/json").body(body.clone())).await {
            Err(refusal) if refusal.status == 503 && began.elapsed() < PATIENCE => tokio::time::sleep(POLL).await,
            Err(refusal) if refusal.status == 503 => {
                return Err(Failure::from(refusal).with_advice(format!(
                    "In case it did arrive, add --key {} when you try again",
                    show::shell_word(&key)
                )));
            }
            answer => break answer?,
        }
    };
    let (run, news) = (submitted.run, if submitted.created { "Submitted as" } else { "Already submitted as" });
    if !wait {
        return show::result(context, &submitted, |out| writeln!(out, "{news} run {run}"));
    }
    say(format_args!("{news} run {run}"));
    let mut signals = Signals::listen().map_err(Failure::unusable)?;
    tokio::select! {
        ended = await_end(&client, run) => ended?,
        () = signals.next() => {
            say(format_args!("Run {run} goes on. To stop it: wattpack cancel --run {run}{}", state_flag(context)));
            return Ok(Exit::Interrupted);
        }
    }
    let (_, json) = client
        .send(client.request(Method::GET, &format!("runs/{run}/summary")).query(&[("attempts", context.json)]))
        .await?;
    let summary: Summary = serde_json::from_slice(&json).map_err(Failure::unusable)?;
    show::print(|out| {
        if context.json {
            out.write_all(&json).and_then(|()| writeln!(out))
        } else {
            summary::write_summary(out, &summary)
        }
    })?;
    Ok(summary::exit_for(summary.counts))
}

/// It outwaits a restart of the service.
async fn await_end(client: &Client, run: RunId) -> Result<(), Failure> {
    let clock = Clock::start();
    let (mut progress, mut is_away, began) = (Progress::new(clock, clock.now()), false, Instant::now());
    loop {
        match client.get::<RunView>(&format!("runs/{run}"), &()).await {
            Ok(RunView { state: Phase::Ended, .. }) => return Ok(()),
            Ok(RunView { state: Phase::Live, counts, power: Some(power), held_back_by, .. }) => {
                progress.show(counts, &power, held_back_by.as_deref());
                is_away = false;
            }
            Err(refusal) if !refusal.status.is_server_error() => return Err(refusal.into()),
            _ if !std::mem::replace(&mut is_away, true) => say("The service is away; waiting for it to come back"),
            _ => {}
        }
        tokio::time::sleep((began.elapsed() / 20).clamp(POLL / 5, POLL * 4)).await;
    }
}
