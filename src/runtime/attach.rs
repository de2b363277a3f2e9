//! Being a state folder's scheduler: joining its cluster, taking commands, and leaving again.

use std::sync::Arc;

use tokio::task::JoinSet;

use super::feeds::Feeds;
use crate::clock::Clock;
use crate::cluster::{CloseMode, Cluster, Identity};
use crate::config::{Config, Layers};
use crate::driver::{CommandQueue, Driver, SchedulerHandle};
use crate::engine::{Event, Message, Notice, Record, Status};
use crate::error::{Error, Result};
use crate::host::PowerState;
use crate::notify::Notifier;
use crate::scheduler::Scheduler;
use crate::service::{ApiState, ServiceState, Socket, TOKEN_FILE, api_router};
use crate::store::{Durability, Store};
use crate::text::{abridged, printable, shell_word};
use crate::web::Token;
use crate::workload::is_commands;

/// The API on the state folder's socket. Commands wait there until a scheduler is attached.
pub(super) struct Endpoint {
    pub api: Arc<ApiState>,
    pub token: Token,
    handle: SchedulerHandle,
    commands: CommandQueue,
    socket: Socket,
}

impl Endpoint {
    /// The caller must be the folder's one writer.
    pub(super) fn open(config: &Config, service: Option<Arc<ServiceState>>) -> Result<Self> {
        let unusable = |error: std::io::Error| {
            Error::unusable(error)
                .context(format_args!("no socket and token can be made in {}", config.state.display()))
        };
        let token_file = config.state.join(TOKEN_FILE);
        Token::make(&token_file).map_err(unusable)?;
        let token = Token::read(&token_file).map_err(Error::unusable)?;
        let (handle, commands) = SchedulerHandle::new();
        let api = ApiState::new(config.state.clone(), Some(handle.clone()), service, config.stored_settings());
        let socket = Socket::bind(&config.state, api_router(api.clone(), token.clone())).map_err(unusable)?;
        Ok(Self { api, token, handle, commands, socket })
    }
}

/// Why the driver loop stopped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ended {
    Done,
    Interrupted,
}

/// The store's identity, with a random tag if it has none.
pub(super) fn identity(store: &mut Store) -> Result<Identity> {
    Ok(store.identity(&format!("{:016x}", fastrand::u64(..)))?)
}

/// Checks that the limits can be kept, and joins the cluster. With work `unfinished`, a host of unknown idle draw is
/// no reason to leave it: the engine counts that host on the safe side.
pub(super) async fn join(
    cluster: &mut dyn Cluster,
    layers: &Layers,
    identity: Identity,
    unfinished: bool,
) -> Result<()> {
    let settings = layers.settings()?;
    for mut host in cluster.snapshot().await?.hosts.into_iter().filter(|_| !unfinished) {
        settings.complete(&mut host)?;
    }
    Ok(cluster.open(identity).await?)
}

/// For a start with no unfinished run. Of the earlier hosts, only those matter on which an attempt may still run,
/// and those that are asleep.
pub(super) fn forget_idle_hosts(store: &Store, cluster: &str) -> Result<Vec<Record>> {
    let in_use: foldhash::HashSet<_> = store.live_attempts(cluster)?.into_iter().map(|attempt| attempt.host).collect();
    let idle = store
        .hosts()?
        .into_iter()
        .filter(|stored| stored.power.state == PowerState::On)
        .map(|stored| stored.host.id)
        .filter(|id| !in_use.contains(id));
    Ok(idle.map(|id| Record::Host(id, None)).collect())
}

/// Such as "within 400 W", with any hosts that are drained.
pub(super) fn describe_budget(status: Status<'_>, layers: &Layers) -> String {
    let power = status.power();
    let words = power.load.budget.map_or_else(|| "with no power budget".into(), |budget| format!("within {budget}"));
    let words = if power.load.budget != power.budget_set {
        words + ", by the schedule"
    } else if power.budget_set != layers.merged().power_budget {
        words + ", as `wattpack budget` has set it"
    } else {
        words
    };
    match status.drained_hosts().iter().map(|name| printable(name)).collect::<Vec<_>>() {
        drained if drained.is_empty() => words,
        drained => format!("{words}. Drained: {}", abridged(&drained.join(", "), 200)),
    }
}

/// What to tell the user of an unfinished run that has no scheduler.
pub(crate) fn how_to_go_on(config: &Config, file: &str, on_mesos: bool) -> String {
    let state = config.state_flag();
    let tasks = if on_mesos { "Tasks that have started run on." } else { "What has finished is kept." };
    let work = if is_commands(file) { "--as-started".into() } else { shell_word(file) };
    format!("{tasks}\n  To resume: wattpack run {work}{state}\n  To cancel: wattpack cancel{state}")
}

/// A scheduler that has joined its cluster, and takes commands.
pub(super) struct Attached {
    pub driver: Driver,
    pub handle: SchedulerHandle,
    socket: Socket,
    feed_readers: JoinSet<()>,
    pub on_mesos: bool,
}

impl Attached {
    /// `cluster` must be open.
    pub(super) fn new(
        endpoint: Endpoint,
        mut scheduler: Scheduler,
        cluster: Box<dyn Cluster>,
        layers: &Layers,
        clock: Clock,
    ) -> Result<Self> {
        let on_mesos = !layers.is_local()?;
        scheduler.notifier = Notifier::start(layers.merged().recipients()?, &scheduler.store)?;
        scheduler.store.set_durability(if on_mesos { Durability::PowerLoss } else { Durability::KilledProcess })?;
        Ok(Self {
            driver: Driver::new(scheduler, cluster, clock, endpoint.commands)?,
            handle: endpoint.handle,
            socket: endpoint.socket,
            feed_readers: JoinSet::new(),
            on_mesos,
        })
    }

    pub(super) fn follow(&mut self, feeds: Feeds) {
        self.feed_readers = feeds.follow(&self.handle);
    }

    pub(super) async fn wait_until(
        &mut self,
        is_done: impl Fn(Status<'_>) -> bool,
        interrupt: &mut impl AsyncFnMut(),
        watch: impl FnMut(Status<'_>, &[Message]),
    ) -> Result<Ended> {
        tokio::select! {
            biased;
            () = interrupt() => Ok(Ended::Interrupted),
            driven = self.driver.run_until(is_done, watch) => driven.map(|()| Ended::Done),
        }
    }

    /// Starts nothing more. Tasks on this machine cannot outlive us, so they are given their grace period first.
    pub(super) async fn wind_down(
        &mut self,
        interrupt: &mut impl AsyncFnMut(),
        mut watch: impl FnMut(Status<'_>, &[Message]),
    ) -> Result<()> {
        self.driver.scheduler.release_reserve(self.driver.clock.now());
        self.driver.handle(Event::StopLaunching);
        if !self.on_mesos {
            self.driver.handle(Event::Interrupt);
            if self.driver.status().is_stopping() {
                watch(self.driver.status(), &[Message(Notice::Stopping)]);
            }
            self.wait_until(|status| !status.is_stopping(), interrupt, &mut watch).await?;
        }
        self.wake_hosts(interrupt, watch).await?;
        // What was decided and measured last is stored before the end.
        self.driver.scheduler.step(self.driver.clock.now())?;
        Ok(())
    }

    /// Brings back the hosts that have been switched off, unless it is interrupted.
    pub(super) async fn wake_hosts(
        &mut self,
        interrupt: &mut impl AsyncFnMut(),
        watch: impl FnMut(Status<'_>, &[Message]),
    ) -> Result<()> {
        self.driver.handle(Event::WakeAll);
        if self.driver.status().is_waking_all {
            self.wait_until(|status| !status.is_waking_all, interrupt, watch).await?;
        }
        Ok(())
    }

    /// Leaves the cluster with runs unfinished.
    pub(super) async fn leave(&mut self) {
        // What is lost in leaving is sent again on resuming.
        let _ = self.driver.cluster.close(CloseMode::Leave).await;
    }

    /// Leaves the cluster for good. Complete runs count as ended only now, so that a crash before this repeats no work.
    pub(super) async fn finish(&mut self, mut watch: impl FnMut(Status<'_>, &[Message])) -> Result<()> {
        let torn_down = self.driver.cluster.close(CloseMode::TearDown).await;
        let is_torn_down = torn_down.is_ok();
        if let Err(error) = torn_down {
            watch(self.driver.status(), &[Message(Notice::NotTornDown(Arc::new(error)))]);
        }
        let at = self.driver.clock.now();
        let mut ended: Vec<_> =
            self.driver.status().runs().map(|(run, counts)| Record::Ended { run, at, counts }).collect();
        let Scheduler { store, notifier, .. } = &mut self.driver.scheduler;
        notifier.review(&mut ended, &[], store, at);
        store.release_reserve();
        store.commit(&ended)?;
        notifier.send_stored();
        if self.on_mesos && is_torn_down {
            store.drop_identity()?;
        }
        Ok(())
    }

    /// Stops taking commands.
    pub(super) async fn into_parts(self) -> (Scheduler, Box<dyn Cluster>) {
        let (mut scheduler, cluster) = self.driver.into_parts();
        self.socket.close().await;
        std::mem::take(&mut scheduler.notifier).close(&mut scheduler.store).await;
        (scheduler, cluster)
    }
}
