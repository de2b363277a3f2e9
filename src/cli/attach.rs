//! Being a run's scheduler: joining its cluster, taking commands and signals, and parting.

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc;

use super::failure::Failure;
use super::options::{Context, Layers, STATE_FOLDER};
use super::progress::{Progress, say};
use super::show::shell_word;
use crate::cluster::{Cluster, Identity, Parting};
use crate::control::Listener;
use crate::driver::{Clock, DriveError, Driver};
use crate::engine::{Engine, Event};
use crate::scheduler::Scheduler;
use crate::store::{Durability, RunInfo, Store};
use crate::workload::Workload;

pub struct Attached {
    pub driver: Driver,
    pub run: RunInfo,
    listener: Listener,
    signals: Signals,
    on_mesos: bool,
}

/// Whether a wait came to its end.
#[derive(PartialEq, Eq)]
pub enum Waited {
    Done,
    Interrupted,
}

/// The store's identity, with a random tag if it has none.
pub fn identity(store: &mut Store) -> Result<Identity, Failure> {
    Ok(store.identity(&format!("{:016x}", fastrand::u64(..)))?)
}

/// An engine with all that the store has of a run.
pub fn restore(
    store: &Store,
    run: &RunInfo,
    workload: &Workload,
    layers: &Layers,
    clock: Clock,
) -> Result<Engine, Failure> {
    let options = layers.merged()?;
    Ok(Engine::new(
        options.settings(!run.cluster.is_empty()),
        layers.policy()?,
        store.load(run.id, workload)?,
        clock.now(),
    ))
}

impl Attached {
    /// `cluster` must be open.
    pub async fn new(
        context: &Context,
        scheduler: Scheduler,
        cluster: Box<dyn Cluster>,
        run: RunInfo,
        clock: Clock,
    ) -> Result<Self, Failure> {
        let on_mesos = !run.cluster.is_empty();
        scheduler.store.set_durability(if on_mesos { Durability::PowerLoss } else { Durability::KilledProcess })?;
        let (errands, inbox) = mpsc::channel(16);
        let listener = Listener::bind(&context.state, errands).await.map_err(|error| {
            Failure::unusable(format!("no socket can be made in {}: {error}", context.state.display()))
        })?;
        let signals = Signals::listen().map_err(Failure::unusable)?;
        Ok(Self { driver: Driver::new(scheduler, cluster, clock, inbox), run, listener, signals, on_mesos })
    }

    pub fn engine(&self) -> &Engine {
        &self.driver.scheduler.engine
    }

    pub async fn wait_until(&mut self, done: impl Fn(&Engine) -> bool) -> Result<Waited, DriveError> {
        let mut progress = Progress::new(self.run.id, self.driver.clock, self.run.started);
        tokio::select! {
            driven = self.driver.run_until(done, |engine, notices| progress.watch(engine, notices)) => driven.map(|()| Waited::Done),
            () = self.signals.next() => Ok(Waited::Interrupted),
        }
    }

    /// Tasks on this machine cannot outlive us, so they are given their grace period first.
    pub async fn stop_local_tasks(&mut self) -> Result<(), DriveError> {
        if !self.on_mesos {
            say("Stopping the running tasks; Ctrl-C again kills them at once");
            self.driver.handle(Event::Interrupt);
            self.wait_until(|engine| !engine.is_stopping()).await?;
        }
        Ok(())
    }

    /// Parts from an unfinished run.
    pub async fn leave(&mut self) {
        // What is lost in leaving is sent again on resuming.
        let _ = self.driver.cluster.close(Parting::Leave).await;
    }

    /// Parts from a complete run. It counts as ended only now, so that a crash before this repeats no work.
    pub async fn finish(&mut self) -> Result<(), Failure> {
        let torn_down = self.driver.cluster.close(Parting::TearDown).await;
        if let Err(error) = &torn_down {
            say(format_args!("The framework could not be torn down ({error}); the next run here takes it over"));
        }
        let now = self.driver.clock.now();
        self.run.ended = Some(now);
        Ok(self.driver.scheduler.store.end_run(self.run.id, now, self.on_mesos && torn_down.is_ok())?)
    }

    /// Stops taking commands.
    pub async fn into_parts(self) -> (Scheduler, Box<dyn Cluster>, RunInfo) {
        let (scheduler, cluster) = self.driver.into_parts();
        self.listener.close().await;
        (scheduler, cluster, self.run)
    }
}

/// `--state` as it must be typed, if it must.
pub fn state_flag(context: &Context) -> String {
    match context.state_as_typed().to_string_lossy() {
        usual if usual == STATE_FOLDER => String::new(),
        other => format!(" --state {}", shell_word(if other.is_empty() { "." } else { &other })),
    }
}

pub fn how_to_go_on(context: &Context, run: &RunInfo) -> String {
    let (file, state) = (shell_word(&run.file), state_flag(context));
    let fate = if run.cluster.is_empty() { "What has finished is kept." } else { "Tasks that have started run on." };
    format!("{fate}\n  To resume: wattpack run {file}{state}\n  To cancel: wattpack cancel{state}")
}

struct Signals {
    interrupt: Signal,
    terminate: Signal,
    /// `None` under `nohup`, which asks us to go on.
    hang_up: Option<Signal>,
}

impl Signals {
    fn listen() -> std::io::Result<Self> {
        let status = std::fs::read_to_string("/proc/self/status")?;
        let ignored =
            status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
        let hang_up =
            ignored.is_none_or(|signals| signals & 1 == 0).then(|| signal(SignalKind::hangup())).transpose()?;
        Ok(Self { interrupt: signal(SignalKind::interrupt())?, terminate: signal(SignalKind::terminate())?, hang_up })
    }

    async fn next(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
            Some(()) = async { self.hang_up.as_mut()?.recv().await } => {}
        }
    }
}
