//! Being a state folder's scheduler: joining its cluster, taking commands and signals, and parting.

use std::sync::Arc;

use super::failure::Failure;
use super::options::{Context, Layers, STATE_FOLDER};
use super::progress::say;
use super::show::shell_word;
use super::signals::Signals;
use crate::clock::Clock;
use crate::cluster::{Cluster, Identity, Parting};
use crate::driver::{DriveError, Driver, Errands, Line};
use crate::engine::{Engine, Event, Notice, Saved};
use crate::scheduler::Scheduler;
use crate::service::{Desk, Intake, Socket, TOKEN_FILE, api_router};
use crate::store::{Durability, Store};
use crate::web::Token;

/// Where commands come in. They wait there until a scheduler is attached.
pub struct Door {
    pub desk: Arc<Desk>,
    pub token: Token,
    pub line: Line,
    errands: Errands,
    socket: Socket,
}

impl Door {
    /// The caller must be the folder's one writer.
    pub fn open(context: &Context, intake: Option<Arc<Intake>>) -> Result<Self, Failure> {
        let unusable = |error| {
            Failure::unusable(format!("no socket and token can be made in {}: {error}", context.state.display()))
        };
        let (token_file, (line, errands)) = (context.state.join(TOKEN_FILE), Line::new());
        Token::make(&token_file).map_err(unusable)?;
        let token = Token::read(&token_file).map_err(Failure::unusable)?;
        let desk = Desk::new(context.state.clone(), Some(line.clone()), intake, context.outputs());
        let socket = Socket::bind(&context.state, api_router(desk.clone(), token.clone())).map_err(unusable)?;
        Ok(Self { desk, token, line, errands, socket })
    }
}

pub struct Attached {
    pub driver: Driver,
    socket: Socket,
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

pub fn engine(layers: &Layers, saved: Saved, clock: Clock) -> Result<Engine, Failure> {
    Ok(Engine::new(layers.merged()?.settings(!layers.place()?.is_empty())?, layers.policy()?, saved, clock.now()))
}

/// Checks that the budget can be kept, and joins the cluster.
pub async fn join(cluster: &mut dyn Cluster, layers: &Layers, identity: Identity) -> Result<(), Failure> {
    let settings = layers.merged()?.settings(!layers.place()?.is_empty())?;
    for mut host in cluster.survey().await?.hosts {
        settings.figures.complete(&mut host, settings.any_budget())?;
    }
    Ok(cluster.open(identity).await?)
}

/// Such as "within 400 W".
pub fn budget_words(engine: &Engine, layers: &Layers) -> Result<String, Failure> {
    let power = engine.power();
    let words = power.load.budget.map_or_else(|| "with no power budget".into(), |budget| format!("within {budget}"));
    Ok(match () {
        () if power.load.budget != power.budget_set => words + ", by the daily schedule",
        () if power.budget_set != layers.merged()?.power_budget => words + ", as `wattpack budget` has set it",
        () => words,
    })
}

impl Attached {
    /// `cluster` must be open.
    pub fn new(
        door: Door,
        scheduler: Scheduler,
        cluster: Box<dyn Cluster>,
        on_mesos: bool,
        clock: Clock,
    ) -> Result<Self, Failure> {
        scheduler.store.set_durability(if on_mesos { Durability::PowerLoss } else { Durability::KilledProcess })?;
        let signals = Signals::listen().map_err(Failure::unusable)?;
        Ok(Self {
            driver: Driver::new(scheduler, cluster, clock, door.errands),
            socket: door.socket,
            signals,
            on_mesos,
        })
    }

    pub fn engine(&self) -> &Engine {
        &self.driver.scheduler.engine
    }

    pub async fn wait_until(
        &mut self,
        done: impl Fn(&Engine) -> bool,
        watch: impl FnMut(&Engine, &[Notice]),
    ) -> Result<Waited, DriveError> {
        tokio::select! {
            biased;
            () = self.signals.next() => Ok(Waited::Interrupted),
            driven = self.driver.run_until(done, watch) => driven.map(|()| Waited::Done),
        }
    }

    /// Starts nothing more. Tasks on this machine cannot outlive us, so they are given their grace period first.
    pub async fn wind_down(&mut self, watch: impl FnMut(&Engine, &[Notice])) -> Result<(), DriveError> {
        self.driver.handle(Event::Hold);
        if !self.on_mesos {
            self.driver.handle(Event::Interrupt);
            if self.engine().is_stopping() {
                say("Stopping the running tasks; Ctrl-C again kills them at once");
            }
            self.wait_until(|engine| !engine.is_stopping(), watch).await?;
        }
        // What was decided and measured last is stored before the end.
        Ok(self.driver.scheduler.step(self.driver.clock.now()).map(drop)?)
    }

    /// Parts from the cluster with runs unfinished.
    pub async fn leave(&mut self) {
        // What is lost in leaving is sent again on resuming.
        let _ = self.driver.cluster.close(Parting::Leave).await;
    }

    /// Parts from the cluster for good. Complete runs count as ended only now, so that a crash before this repeats no work.
    pub async fn finish(&mut self) -> Result<(), Failure> {
        let torn_down = self.driver.cluster.close(Parting::TearDown).await;
        if let Err(error) = &torn_down {
            say(format_args!("The framework could not be torn down ({error}); the next run here takes it over"));
        }
        let Scheduler { engine, store, .. } = &mut self.driver.scheduler;
        engine.runs().try_for_each(|(run, counts)| store.end_run(run, self.driver.clock.now(), counts))?;
        if self.on_mesos && torn_down.is_ok() {
            store.drop_identity()?;
        }
        Ok(())
    }

    /// Stops taking commands.
    pub async fn into_parts(self) -> (Scheduler, Box<dyn Cluster>) {
        let parts = self.driver.into_parts();
        self.socket.close().await;
        parts
    }
}

/// `--state` as it must be typed, if it must.
pub fn state_flag(context: &Context) -> String {
    match context.state_as_typed().to_string_lossy() {
        usual if usual == STATE_FOLDER => String::new(),
        other => format!(" --state {}", shell_word(if other.is_empty() { "." } else { &other })),
    }
}

pub fn how_to_go_on(context: &Context, file: &str, on_mesos: bool) -> String {
    let (file, state) = (shell_word(file), state_flag(context));
    let fate = if on_mesos { "Tasks that have started run on." } else { "What has finished is kept." };
    format!("{fate}\n  To resume: wattpack run {file}{state}\n  To cancel: wattpack cancel{state}")
}
