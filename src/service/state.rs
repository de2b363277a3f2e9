//! What the API's handlers share: the scheduler's handle, and connections to the store.

use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, oneshot};

use super::{ApiError, ApiResult};
use crate::cluster::Cluster;
use crate::driver::SchedulerHandle;
use crate::engine::Status;
use crate::power::Load;
use crate::scheduler::Scheduler;
use crate::store::{RunInfo, Store};
use crate::units::{Span, Time, Watts};
use crate::workload::RunId;

/// A request that reads a whole run can take much memory, so few are answered at a time.
const HEAVY_REQUESTS: usize = 2;
const IDLE_CONNECTIONS: usize = 8;
const POWER_HISTORY_SECONDS: usize = 3600;

type ClusterSource = Box<dyn Fn(&RunInfo) -> crate::error::Result<Arc<dyn Cluster>> + Send + Sync>;

/// What the API needs of the settings that are stored with a run.
pub(crate) struct StoredSettings {
    /// Gives the cluster that has its output.
    pub cluster_of: ClusterSource,
    /// Gives them in words, for a report.
    pub describe: fn(&RunInfo) -> Vec<String>,
}

/// What the API has only under `wattpack serve`.
pub(crate) struct ServiceState {
    /// Says whether it could run a submitted task. It is never opened.
    pub(super) cluster: Arc<dyn Cluster>,
    /// As the store names the cluster.
    pub cluster_name: String,
    /// To be stored with each new run.
    pub settings: String,
    pub(super) latest: Mutex<LatestStatus>,
    /// For the page: the joules of the runs that it has shown, each with the time until which that holds.
    pub(super) run_energy: Mutex<HashMap<RunId, (f64, Option<Instant>)>>,
}

/// The scheduler's latest status.
#[derive(Debug, Default)]
pub(super) struct LatestStatus {
    pub is_ready: bool,
    /// For each second of the last hour.
    pub power: VecDeque<PowerMoment>,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct PowerMoment {
    pub at: Time,
    pub load: Load,
    pub measured: Option<Watts>,
    pub sleeping_hosts: u32,
}

impl ServiceState {
    pub(crate) fn new(cluster: Arc<dyn Cluster>, cluster_name: String, settings: String) -> Arc<Self> {
        Arc::new(Self { cluster, cluster_name, settings, latest: Mutex::default(), run_energy: Mutex::default() })
    }

    pub(crate) fn watch(&self, status: Status<'_>, now: Time) {
        let mut latest = self.latest.lock();
        latest.is_ready = status.is_ready();
        if latest.power.back().is_none_or(|last| now - last.at >= Span::whole(1)) {
            if latest.power.len() == POWER_HISTORY_SECONDS {
                latest.power.pop_front();
            }
            let measured = status.sample().map(|sample| sample.measured);
            latest.power.push_back(PowerMoment {
                at: now,
                load: status.load(),
                measured,
                sleeping_hosts: status.sleeping_hosts(),
            });
        }
    }
}

pub(crate) struct ApiState {
    pub(super) folder: PathBuf,
    /// `None` if the state folder has no scheduler.
    pub(super) scheduler: Option<SchedulerHandle>,
    pub(super) service: Option<Arc<ServiceState>>,
    /// A permit for each request that reads a whole run.
    pub(super) heavy: Semaphore,
    pub(super) settings: StoredSettings,
    /// The cluster of the run whose output was last read.
    last_output: Mutex<Option<(RunId, Arc<dyn Cluster>)>>,
    idle_connections: Mutex<Vec<Store>>,
}

fn stopping() -> ApiError {
    ApiError::unavailable("the scheduler is stopping")
}

impl ApiState {
    pub(crate) fn new(
        folder: PathBuf,
        scheduler: Option<SchedulerHandle>,
        service: Option<Arc<ServiceState>>,
        settings: StoredSettings,
    ) -> Arc<Self> {
        Arc::new(Self {
            folder,
            scheduler,
            service,
            heavy: Semaphore::new(HEAVY_REQUESTS),
            settings,
            last_output: Mutex::default(),
            idle_connections: Mutex::default(),
        })
    }

    /// Reads the store, on a thread that may block.
    pub(super) async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Store) -> ApiResult<T> + Send + 'static,
    ) -> ApiResult<T> {
        let (sender, answer) = oneshot::channel();
        self.with_connection(Box::new(move |store| drop(sender.send(read(store))))).await?;
        answer.await.map_err(ApiError::unavailable)?
    }

    /// It is not generic, so that it is compiled only once.
    async fn with_connection(&self, read: Box<dyn FnOnce(&Store) + Send>) -> ApiResult<()> {
        let idle = self.idle_connections.lock().pop();
        let folder = self.folder.clone();
        let reading = tokio::task::spawn_blocking(move || idle.map_or_else(|| Store::read(&folder), Ok).inspect(read));
        let store = reading.await.map_err(ApiError::unavailable)??;
        let mut idle = self.idle_connections.lock();
        idle.push(store);
        idle.truncate(IDLE_CONNECTIONS);
        Ok(())
    }

    /// Puts a question to the live scheduler.
    pub(super) async fn inspect<T: Send + 'static>(
        &self,
        inspect: impl FnOnce(Status<'_>) -> T + Send + 'static,
    ) -> ApiResult<T> {
        self.handle()?.inspect(inspect).await.ok_or_else(stopping)
    }

    /// Has the live scheduler make a change, and waits until it is stored.
    pub(super) async fn change<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Scheduler, Time) -> ApiResult<T> + Send + 'static,
    ) -> ApiResult<T> {
        self.handle()?.change(change).await.ok_or_else(stopping)?
    }

    /// Changes the store alone: through the scheduler or, if there is none, as its writer.
    pub(super) async fn write<T: Send + 'static>(
        &self,
        write: impl FnOnce(&mut Store) -> ApiResult<T> + Send + 'static,
    ) -> ApiResult<T> {
        match self.scheduler {
            Some(_) => self.change(|scheduler, _| write(&mut scheduler.store)).await,
            None => write(&mut Store::open(&self.folder)?),
        }
    }

    fn handle(&self) -> ApiResult<&SchedulerHandle> {
        let missing = || ApiError::unavailable(format!("no scheduler is running on {}", self.folder.display()));
        self.scheduler.as_ref().ok_or_else(missing)
    }

    /// The run with this id or, given none, the latest.
    pub(super) async fn info(&self, id: Option<RunId>) -> ApiResult<RunInfo> {
        match (self.read(move |store| Ok(store.run(id)?)).await?, id) {
            (Some(info), _) => Ok(info),
            (None, Some(id)) => Err(ApiError::not_found(format!("there is no run {id}"))),
            (None, None) => Err(ApiError::not_found("there is no run yet")),
        }
    }

    /// The cluster that has a run's output.
    pub(super) fn cluster_of(&self, run: &RunInfo) -> ApiResult<Arc<dyn Cluster>> {
        let mut last = self.last_output.lock();
        if let Some((_, cluster)) = last.as_ref().filter(|(id, _)| *id == run.id) {
            return Ok(cluster.clone());
        }
        let cluster = (self.settings.cluster_of)(run).map_err(ApiError::unavailable)?;
        *last = Some((run.id, cluster.clone()));
        Ok(cluster)
    }
}
