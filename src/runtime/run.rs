//! Seeing one run to its end.

use super::attach::{self, Attached, Ended, Endpoint, how_to_go_on};
use super::prepare::{self, Opened, Prepared, RunMode};
use crate::clock::Clock;
use crate::cluster::Cluster;
use crate::config::Config;
use crate::driver::SchedulerHandle;
use crate::engine::{Engine, Event, Message, Status};
use crate::error::Result;
use crate::history::{History, Outcomes};
use crate::placement::Policy;
use crate::scheduler::Scheduler;
use crate::store::RunInfo;
use crate::text::printable;
use crate::workload::Workload;

/// A run that is stored, and whose scheduler has joined the cluster. Nothing starts until it is waited for.
pub struct ActiveRun {
    attached: Attached,
    info: RunInfo,
    workload: Workload,
    description: String,
    advice: String,
    is_outdated: bool,
}

/// A run whose scheduler has left the cluster.
pub struct EndedRun {
    scheduler: Scheduler,
    cluster: Box<dyn Cluster>,
    info: RunInfo,
    workload: Workload,
    clock: Clock,
}

impl ActiveRun {
    /// Becomes the state folder's scheduler, for one run. Without a `policy`, the settings choose one.
    pub async fn start(config: &Config, mode: RunMode, policy: Option<Box<dyn Policy>>) -> Result<Self> {
        let Opened { store, clock, info, prepared, resumed_from, is_outdated } = prepare::open(config, &mode).await?;
        let Prepared { layers, cluster, workload, feeds, .. } = prepared;
        let settings = layers.settings()?;
        let policy = policy.map_or_else(|| layers.policy(&settings), Ok)?;
        let mut engine = Engine::new(settings, policy, store.load_alone(info.id, &workload)?, clock.now());
        feeds.give_to(&mut engine, clock.now());
        if is_outdated {
            engine.handle(Event::CancelWaiting(info.id), clock.now());
        }
        let has_moved = resumed_from.as_ref().is_some_and(|old| *old != layers.directory);
        let mut place = info.place().to_owned();
        if !info.is_on_mesos() && (layers.directory != config.layers.directory || has_moved) {
            place += &format!(", in {}", printable(&layers.directory.to_string_lossy()));
        }
        let description = format!(
            "{} run {} of {} on {}, {}",
            if resumed_from.is_some() { "Resuming" } else { "Starting" },
            info.id,
            printable(&info.file),
            place,
            attach::describe_budget(engine.status(), &layers)
        );
        let endpoint = Endpoint::open(config, None)?;
        let mut attached = Attached::new(endpoint, Scheduler::new(engine, store), cluster, &layers, clock)?;
        attached.follow(feeds);
        let advice = how_to_go_on(config, &info.file, info.is_on_mesos());
        Ok(Self { attached, info, workload, description, advice, is_outdated })
    }

    /// The run, as it is stored.
    pub fn info(&self) -> &RunInfo {
        &self.info
    }

    /// Such as "Starting run 1 of jobs.json on this machine, within 100 W".
    pub fn description(&self) -> &str {
        &self.description
    }

    /// Whether [`RunMode::Remaining`] has found an unfinished run of an earlier version of the file. That starts nothing
    /// more, and once it has ended the same mode starts the rest.
    pub fn is_outdated(&self) -> bool {
        self.is_outdated
    }

    /// Gives the run a few words of the user's own.
    pub fn set_label(&mut self, label: &str) -> Result<()> {
        Ok(self.attached.driver.scheduler.store.set_label(self.info.id, label)?)
    }

    /// With whether its tasks are on Mesos.
    pub(crate) fn handle(&self) -> (SchedulerHandle, bool) {
        (self.attached.handle.clone(), self.attached.on_mesos)
    }

    /// Schedules the run until it is complete, or until `interrupt` returns. On this machine, tasks are then given
    /// their grace period, unless it returns a second time. `watch` is called at least four times a second.
    pub async fn wait(
        self,
        mut interrupt: impl AsyncFnMut(),
        mut watch: impl FnMut(Status<'_>, &[Message]),
    ) -> Result<EndedRun> {
        let Self { mut attached, info, workload, advice, .. } = self;
        let clock = attached.driver.clock;
        let is_done = |status: Status<'_>| status.is_complete(info.id) && status.can_store();
        let mut ended = attached.wait_until(is_done, &mut interrupt, &mut watch).await;
        if matches!(ended, Ok(Ended::Interrupted)) {
            ended = attached.wind_down(&mut interrupt, &mut watch).await.and(ended);
        }
        if matches!(ended, Ok(Ended::Done)) {
            attached.wake_hosts(&mut interrupt, &mut watch).await?;
            attached.finish(watch).await?;
        } else {
            attached.leave().await;
        }
        let (scheduler, cluster) = attached.into_parts().await;
        ended.map_err(|error| error.with_advice(advice))?;
        let info = scheduler.store.run(Some(info.id))?.unwrap_or(info);
        Ok(EndedRun { scheduler, cluster, info, workload, clock })
    }
}

impl EndedRun {
    /// The run, as it is stored. It has no end if it was interrupted.
    pub fn info(&self) -> &RunInfo {
        &self.info
    }

    /// What has happened in it.
    pub fn history(&self) -> Result<History<'_>> {
        let outcomes = Outcomes::of(self.scheduler.engine.status(), self.info.id);
        Ok(History::stored(&self.scheduler.store, &self.info, &self.workload, outcomes, self.clock.now())?)
    }

    /// Where its tasks' output is.
    pub(crate) fn cluster(&self) -> &dyn Cluster {
        &*self.cluster
    }
}
