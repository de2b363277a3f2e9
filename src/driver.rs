//! The one loop that joins a scheduler to a cluster, a clock and its user's commands.

use std::time::{SystemTime, UNIX_EPOCH};

use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use crate::cluster::{Cluster, ClusterError};
use crate::control::{self, Errand};
use crate::engine::{Engine, Event, Notice};
use crate::power::UnknownIdle;
use crate::scheduler::Scheduler;
use crate::store::StoreError;
use crate::units::{Span, Time};

/// The longest time between two looks by whoever watches.
const TICK: Span = Span::from_thousandths(250);

#[derive(Debug, thiserror::Error)]
pub enum DriveError {
    #[error(transparent)]
    Cluster(#[from] ClusterError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Power(#[from] UnknownIdle),
}

/// The time of day, read once and then counted on, so that it never jumps.
#[derive(Debug, Clone, Copy)]
pub struct Clock {
    began: Instant,
    origin: Time,
}

impl Clock {
    pub fn start() -> Self {
        let since_1970 = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Self { began: Instant::now(), origin: Time::default() + since_1970.into() }
    }

    pub fn now(&self) -> Time {
        self.origin + self.began.elapsed().into()
    }
}

pub struct Driver {
    pub scheduler: Scheduler,
    pub cluster: Box<dyn Cluster>,
    pub clock: Clock,
    errands: mpsc::Receiver<Errand>,
    /// Each is answered once what it changed is stored.
    unanswered: Vec<Errand>,
}

impl Driver {
    pub fn new(scheduler: Scheduler, cluster: Box<dyn Cluster>, clock: Clock, errands: mpsc::Receiver<Errand>) -> Self {
        Self { scheduler, cluster, clock, errands, unanswered: Vec::new() }
    }

    /// Whoever still waits for an answer is told that there is none.
    pub fn into_parts(self) -> (Scheduler, Box<dyn Cluster>) {
        (self.scheduler, self.cluster)
    }

    pub fn handle(&mut self, event: Event) {
        self.scheduler.engine.handle(event, self.clock.now());
    }

    /// Runs until `done` holds and all is stored. The future may be dropped, and the call made again.
    pub async fn run_until(
        &mut self,
        done: impl Fn(&Engine) -> bool,
        mut watch: impl FnMut(&Engine, &[Notice]),
    ) -> Result<(), DriveError> {
        loop {
            let now = self.clock.now();
            let step = self.scheduler.step(now)?;
            step.calls.into_iter().for_each(|call| self.cluster.send(call));
            let (engine, saved) = (&self.scheduler.engine, self.scheduler.is_saved());
            watch(engine, &step.notices);
            for errand in self.unanswered.extract_if(.., |errand| saved || !errand.request.is_command()) {
                // Whoever asked may have gone.
                let _ = errand.reply.send(control::answer(engine, &errand.request));
            }
            if let Some(fault) = engine.fault() {
                return Err(fault.clone().into());
            }
            if saved && done(engine) {
                return Ok(());
            }
            let nap = self.scheduler.deadline().map_or(TICK, |deadline| TICK.min(deadline - now));
            tokio::select! {
                events = self.cluster.events() => self.scheduler.engine.handle_all(events?, self.clock.now()),
                Some(errand) = self.errands.recv() => self.take(errand),
                () = sleep(nap.into()) => {}
            }
        }
    }

    fn take(&mut self, errand: Errand) {
        match control::event(&self.scheduler.engine, &errand.request) {
            Ok(event) => {
                event.into_iter().for_each(|event| self.handle(event));
                self.unanswered.push(errand);
            }
            Err(refusal) => drop(errand.reply.send(Err(refusal))),
        }
    }
}
