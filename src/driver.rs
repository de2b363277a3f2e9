//! The one loop that joins a scheduler to a cluster, a clock and its user's commands.

use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};

use crate::clock::Clock;
use crate::cluster::{Cluster, ClusterError};
use crate::engine::{Engine, Event, Notice};
use crate::fetch::Request;
use crate::power::UnknownIdle;
use crate::scheduler::Scheduler;
use crate::store::StoreError;
use crate::units::{Span, Time};
use crate::workload::Project;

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

/// Tells whoever asked for a change that it is stored.
type Receipt = Box<dyn FnOnce() + Send>;
type Errand = Box<dyn FnOnce(&mut Scheduler, Time) -> Option<Receipt> + Send>;

/// A way to the scheduler from other tasks. Each method gives `None` if the scheduler has gone.
#[derive(Clone)]
pub struct Line(mpsc::Sender<Errand>);

/// The driver's end of a [`Line`].
pub struct Errands(mpsc::Receiver<Errand>);

impl Line {
    pub fn new() -> (Self, Errands) {
        let (line, errands) = mpsc::channel(256);
        (Self(line), Errands(errands))
    }

    pub async fn look<T: Send + 'static>(&self, look: impl FnOnce(&Engine) -> T + Send + 'static) -> Option<T> {
        let (answer, answered) = oneshot::channel();
        let errand = |scheduler: &mut Scheduler, _| {
            // Whoever asked may have gone.
            let _ = answer.send(look(&scheduler.engine));
            None
        };
        self.0.send(Box::new(errand)).await.ok()?;
        answered.await.ok()
    }

    /// A success is answered once all that it changed is stored.
    pub async fn change<T: Send + 'static, E: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Scheduler, Time) -> Result<T, E> + Send + 'static,
    ) -> Option<Result<T, E>> {
        let (answer, answered) = oneshot::channel();
        let errand = |scheduler: &mut Scheduler, now| -> Option<Receipt> {
            match change(scheduler, now) {
                Ok(outcome) => Some(Box::new(|| drop(answer.send(Ok(outcome))))),
                refusal => answer.send(refusal).ok().and(None),
            }
        };
        self.0.send(Box::new(errand)).await.ok()?;
        answered.await.ok()
    }
}

pub struct Driver {
    pub scheduler: Scheduler,
    pub cluster: Box<dyn Cluster>,
    pub clock: Clock,
    /// Carries a request to a project's server. The reply comes back over a [`Line`].
    pub post: Box<dyn FnMut(Project, Request) + Send>,
    errands: Errands,
    unanswered: Vec<Receipt>,
}

impl Driver {
    pub fn new(scheduler: Scheduler, cluster: Box<dyn Cluster>, clock: Clock, errands: Errands) -> Self {
        Self { scheduler, cluster, clock, post: Box::new(|_, _| ()), errands, unanswered: Vec::new() }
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
            step.requests.into_iter().for_each(|(project, request)| (self.post)(project, request));
            let (engine, saved) = (&self.scheduler.engine, self.scheduler.is_saved());
            watch(engine, &step.notices);
            self.unanswered.extract_if(.., |_| saved).for_each(|receipt| receipt());
            if let Some(fault) = engine.fault() {
                return Err(fault.clone().into());
            }
            if saved && done(engine) {
                return Ok(());
            }
            let nap = self.scheduler.deadline().map_or(TICK, |deadline| TICK.min(deadline - now));
            self.wait(Instant::now() + nap.into()).await?;
        }
    }

    /// Until there is something to step for. A mere look at the engine is not.
    async fn wait(&mut self, until: Instant) -> Result<(), ClusterError> {
        loop {
            let mut errands = Vec::new();
            tokio::select! {
                events = self.cluster.events() => return events.map(|events| self.scheduler.engine.handle_all(events, self.clock.now())),
                1.. = self.errands.0.recv_many(&mut errands, 16) => {}
                () = sleep_until(until) => return Ok(()),
            }
            let before = self.unanswered.len();
            self.unanswered
                .extend(errands.into_iter().filter_map(|errand| errand(&mut self.scheduler, self.clock.now())));
            if self.unanswered.len() > before {
                return Ok(());
            }
        }
    }
}
