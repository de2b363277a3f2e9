//! `cancel` and `forget`, which go to a live run's scheduler or stand in for one.

use std::time::{Duration, Instant};

use serde_json::json;

use super::attach::{self, Attached, Waited};
use super::failure::{Exit, Failure};
use super::inspect::{Phase, ask_live, look, open_run};
use super::options::{Context, Layers};
use super::show;
use crate::cluster::Identity;
use crate::control::{self, Action, Request};
use crate::driver::Clock;
use crate::engine::Event;
use crate::scheduler::Scheduler;
use crate::store::{RunInfo, Store};
use crate::text::quoted;

/// How long `cancel` waits for a live run to stop its tasks. The run goes on trying after that.
const PATIENCE: Duration = Duration::from_secs(60);

pub async fn cancel(context: &Context, task: Option<String>) -> Result<Exit, Failure> {
    let (store, run) = open_run(context, None)?;
    let request = Request { run: run.id, task: task.clone(), action: Action::Cancel };
    if run.ended.is_none()
        && ask_live(context, &request).await?.is_none()
        && cancel_detached(context, &request).await? == Waited::Interrupted
    {
        return Ok(Exit::Interrupted);
    }
    let began = Instant::now();
    let (state, counts, unreachable) = loop {
        let (state, answer) = look(context, &store, &run, task.clone()).await?;
        let counts = answer.tasks.first().filter(|_| task.is_some()).map_or(answer.status.counts, |task| task.counts);
        // The next `run` can start only once this one has let go of the state.
        let settled = counts.running == 0 && answer.status.counts.open() > 0;
        if state != Phase::Live || settled || began.elapsed() > PATIENCE {
            break (state, counts, answer.status.unreachable_hosts);
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    };
    for host in unreachable {
        super::progress::say(format_args!(
            "{} is unreachable: what ran there may still run, until it returns",
            quoted(&host)
        ));
    }
    let subject = task.as_deref().map_or_else(|| format!("Run {}", run.id), quoted);
    let news = if run.ended.is_some() { "had already ended" } else { "is cancelled" };
    match context.json {
        true => show::json(&Cancelled { run: run.id, task, state, counts }),
        false => show::print(|out| writeln!(out, "{subject} {news}: {}", counts)),
    }?;
    Ok(Exit::Success)
}

#[derive(serde::Serialize)]
struct Cancelled {
    run: u32,
    task: Option<String>,
    state: Phase,
    #[serde(flatten)]
    counts: crate::engine::Counts,
}

/// Becomes the store's writer, and stores what a command does to its run.
fn apply(context: &Context, request: &Request, clock: Clock) -> Result<(Scheduler, RunInfo, Layers), Failure> {
    let store = Store::open(&context.state)?;
    let run = store.run(Some(request.run))?.ok_or_else(|| Failure::unusable("the run has just been replaced"))?;
    let layers = context.layers.resuming(&run)?;
    let mut engine = attach::restore(&store, &run, &store.workload(run.id)?, &layers, clock)?;
    for event in control::event(&engine, request).map_err(Failure::usage)?.into_iter().chain([Event::Hold]) {
        engine.handle(event, clock.now());
    }
    let mut scheduler = Scheduler::new(engine, store);
    scheduler.step(clock.now())?;
    if scheduler.is_saved() {
        Ok((scheduler, run, layers))
    } else {
        Err(Failure::unusable("the state cannot be written"))
    }
}

async fn cancel_detached(context: &Context, request: &Request) -> Result<Waited, Failure> {
    let clock = Clock::start();
    let (mut scheduler, run, layers) = apply(context, request, clock)?;
    if run.ended.is_some() {
        return Ok(Waited::Done);
    }
    let moved = layers.place()? != run.cluster;
    let mut cluster = layers.cluster(&context.state)?;
    let unconfirmed = |failure: Failure| {
        failure.with_advice(
            "The cancellation is stored, but its tasks may still run: repeat this when the master is back. \
             If the cluster is gone for good, remove the state folder.",
        )
    };
    let identity = Identity { must_be_known: moved, ..attach::identity(&mut scheduler.store)? };
    cluster.open(identity).await.map_err(|error| unconfirmed(error.into()))?;
    let mut attached = Attached::new(context, scheduler, cluster, run, clock).await?;
    let waited = attached.wait_until(|engine| engine.is_connected() && !engine.is_stopping()).await;
    if matches!(waited, Ok(Waited::Done)) && attached.engine().is_complete(request.run) {
        attached.finish().await?;
    } else {
        attached.leave().await;
    }
    attached.into_parts().await;
    waited.map_err(|error| unconfirmed(error.into()))
}

pub async fn forget(context: &Context, host: String) -> Result<Exit, Failure> {
    let (_, run) = open_run(context, None)?;
    let request = Request { run: run.id, task: None, action: Action::Forget { host: host.clone() } };
    let power = match ask_live(context, &request).await? {
        Some(answer) => answer.status.power,
        None => apply(context, &request, Clock::start())?.0.engine.load(),
    };
    match context.json {
        true => show::json(&json!({"forgotten": host, "power": power})),
        false => show::print(|out| writeln!(out, "{} is forgotten. Power: {}", quoted(&host), show::load(power))),
    }?;
    Ok(Exit::Success)
}
