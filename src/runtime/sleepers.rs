//! The hosts that a scheduler has left off, as after a crash.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;

use crate::clock::Clock;
use crate::cluster::switched::HostControl;
use crate::config::{Config, Layers};
use crate::engine::StoredHost;
use crate::error::{Result, unusable, usage};
use crate::host::{PowerState, SHUTDOWN_TIME, SHUTDOWN_TIMEOUT};
use crate::store::{Store, StoreError};
use crate::text::{counted, printable};

/// Between two hosts, so that their inrush currents do not add up.
const STAGGER: Duration = Duration::from_millis(200);
const POLL_INTERVAL: Duration = Duration::from_secs(2);

fn sleepers(store: &Store) -> Result<Vec<StoredHost>> {
    let mut hosts = store.hosts()?;
    hosts.retain(|stored| stored.power.state != PowerState::On);
    Ok(hosts)
}

/// Refuses a scheduler that could not wake them.
pub(super) fn check(config: &Config, store: &Store, layers: &Layers) -> Result<()> {
    let cluster = layers.cluster_name()?;
    let may_sleep = layers.settings()?.sleep.is_some();
    let earlier = store.sleep_settings()?.map(|(cluster, _)| cluster).unwrap_or_default();
    // With work unfinished, joining will show whether a master under another address is the same.
    let is_same_cluster = earlier == cluster || !store.unfinished_runs()?.is_empty();
    let count = sleepers(store)?.len();
    if count > 0 && !(may_sleep && is_same_cluster) {
        return Err(usage!(
            "an earlier wattpack has left {} of {earlier} off: pass --sleep and that --master again, or first run `wattpack wake{}`",
            counted(count, "host"),
            config.state_flag()
        ));
    }
    Ok(())
}

/// Stores how this scheduler wakes them. It must have joined, so that its master is known to be the right one.
pub(super) fn take_over(store: &mut Store, layers: &Layers) -> Result<()> {
    if layers.settings()?.sleep.is_some() {
        store.set_sleep_settings(&layers.cluster_name()?, &layers.to_stored()?)?;
    }
    Ok(())
}

/// Switched on while it still shuts down, a host would end up off.
async fn is_going_off(control: &HostControl, stored: &StoredHost, clock: Clock) -> bool {
    let waited = clock.now() - stored.power.since;
    match stored.power.state {
        _ if waited >= SHUTDOWN_TIMEOUT => false,
        PowerState::ShuttingDown => {
            waited < SHUTDOWN_TIME
                || control.activation.is_listed(&stored.host).await.unwrap_or(true)
                || control.power.is_known_to_be_on(&stored.host).await
        }
        PowerState::Off => control.power.is_known_to_be_on(&stored.host).await,
        _ => false,
    }
}

async fn wake(control: &HostControl, stored: &StoredHost, clock: Clock) -> anyhow::Result<()> {
    while is_going_off(control, stored, clock).await {
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    let is_running = matches!(stored.power.state, PowerState::Closing | PowerState::Reopening);
    let powered = if is_running { Ok(()) } else { control.power.on(&stored.host).await };
    powered.and(control.activation.open(&stored.host).await)
}

/// Switches them all on, whatever the power limits, and gives their names. It does not wait for their boots.
pub(crate) async fn wake_detached(config: &Config) -> Result<Vec<Arc<str>>> {
    let mut store = Store::open_existing(&config.state).map_err(|error| match error {
        StoreError::InUse(_) => {
            usage!("a scheduler is running here. It wakes hosts for work, and all of them when it is stopped")
        }
        other => other.into(),
    })?;
    let hosts = sleepers(&store)?;
    let Some((_, settings)) = store.sleep_settings()?.filter(|_| !hosts.is_empty()) else { return Ok(Vec::new()) };
    let mut options = config.layers.over(Layers::from_stored(&settings)?).merged();
    options.sleep = Some(true);
    let control = Arc::new(options.host_control()?.ok_or_else(|| usage!("`wake` needs --master"))?);
    let clock = store.start_clock()?;

    let mut waking = JoinSet::new();
    for stored in hosts {
        let control = control.clone();
        waking.spawn(async move { (wake(&control, &stored, clock).await, stored) });
        tokio::time::sleep(STAGGER).await;
    }
    let (mut woken, mut failures) = (Vec::new(), 0);
    for (outcome, mut stored) in waking.join_all().await {
        if let Err(error) = outcome {
            tracing::warn!("{} cannot be woken: {error:#}", printable(&stored.host.name));
            failures += 1;
            continue;
        }
        // The next scheduler waits for it, as for any agent that has just gone away.
        stored.missing_since = Some(clock.now());
        store.commit(&stored.switch(PowerState::On, clock.now()))?;
        woken.push(stored.host.name);
    }
    woken.sort();
    match failures {
        0 => Ok(woken),
        _ => Err(unusable!("{} could not be woken: `wattpack wake` tries those again", counted(failures, "host"))),
    }
}
