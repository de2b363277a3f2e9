//! Steering a run that has no scheduler, by standing in for one.

use super::attach::{self, Attached, Ended, Endpoint};
use crate::clock::Clock;
use crate::cluster::Identity;
use crate::config::{Config, Layers};
use crate::engine::{Engine, Event, Message, PowerStatus, Status};
use crate::error::{Error, Result, unusable};
use crate::scheduler::Scheduler;
use crate::service::Steering;
use crate::store::{RunInfo, Store, StoreError};
use crate::workload::RunId;

/// The state folder's writer, with an engine that starts nothing.
struct StandIn {
    scheduler: Scheduler,
    run: RunInfo,
    layers: Layers,
    clock: Clock,
}

impl StandIn {
    /// Stores what `steering` does to a run or, given none, to the latest.
    fn apply(config: &Config, run: Option<RunId>, steering: Option<Steering>) -> Result<Self> {
        let mut store = Store::open_existing(&config.state)?;
        store.release_reserve();
        let clock = store.start_clock()?;
        let run = store.run(run)?.ok_or_else(|| StoreError::Missing(config.state.clone()))?;
        let layers = config.layers.resuming(&run)?;
        let saved = store.load_alone(run.id, &store.workload(run.id)?)?;
        let settings = layers.settings()?;
        let policy = layers.policy(&settings)?;
        let mut engine = Engine::new(settings, policy, saved, clock.now());
        if let Some(steering) = steering {
            engine.handle(steering.event(engine.status())?, clock.now());
        }
        engine.handle(Event::StopLaunching, clock.now());
        let mut scheduler = Scheduler::new(engine, store);
        scheduler.step(clock.now())?;
        if !scheduler.is_saved() {
            return Err(unusable!("the state cannot be written"));
        }
        Ok(Self { scheduler, run, layers, clock })
    }
}

/// Stores a change, if there is one to make, and gives the power that results.
pub(crate) fn apply_detached(config: &Config, steering: Option<Steering>) -> Result<PowerStatus> {
    Ok(StandIn::apply(config, steering.as_ref().and_then(Steering::run), steering)?.scheduler.engine.status().power())
}

/// Stores the cancellation of a run or a part of it, and joins the cluster to stop what runs.
pub(crate) async fn cancel_detached(
    config: &Config,
    id: RunId,
    cancellation: Steering,
    mut interrupt: impl AsyncFnMut(),
    mut watch: impl FnMut(Status<'_>, &[Message]),
) -> Result<Ended> {
    let StandIn { mut scheduler, run, layers, clock } = StandIn::apply(config, Some(id), Some(cancellation))?;
    // Joining the cluster for one run of the service would disown the tasks of the others.
    if run.ended.is_some() || run.served {
        return Ok(Ended::Done);
    }
    let unconfirmed = |error: Error| {
        error.with_advice(
            "The cancellation is stored, but its tasks may still run: repeat this when the master is back. \
             If the cluster is gone for good, remove the state folder.",
        )
    };
    let mut cluster = layers.cluster(&config.state)?;
    let must_be_known = layers.cluster_name()? != run.cluster;
    let identity = Identity { must_be_known, ..attach::identity(&mut scheduler.store)? };
    tokio::select! {
        opened = cluster.open(identity) => opened.map_err(|error| unconfirmed(error.into()))?,
        () = interrupt() => return Ok(Ended::Interrupted),
    }

    let mut attached = Attached::new(Endpoint::open(config, None)?, scheduler, cluster, &layers, clock)?;
    let is_done = |status: Status<'_>| status.is_connected() && !status.is_stopping() && status.can_store();
    let ended = attached.wait_until(is_done, &mut interrupt, &mut watch).await;
    if matches!(ended, Ok(Ended::Done)) && attached.driver.status().is_complete(id) {
        attached.wake_hosts(&mut interrupt, &mut watch).await?;
        attached.finish(watch).await?;
    } else {
        attached.leave().await;
    }
    attached.into_parts().await;
    ended.map_err(unconfirmed)
}
