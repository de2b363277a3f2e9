//! Answers about runs: from the live scheduler where it has the run, and otherwise from the store.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::http::StatusCode;
use tokio::sync::Semaphore;

use super::summary::tail;
use super::views::{Tail, TaskList};
use super::{AttemptView, Phase, Refusal, RunList, RunView, Status, TaskView, Why};
use crate::clock::Clock;
use crate::cluster::{Chunk, Cluster, Stream};
use crate::driver::Line;
use crate::engine::{Attempt, AttemptId, BudgetChange, Counts, Engine, PowerStatus, Saved, Settings, State};
use crate::history::{History, Outcomes};
use crate::placement::RunId;
use crate::placement::policies::PolicyName;
use crate::store::{RunInfo, Store, StoreError};
use crate::text::{quoted, suggestion};
use crate::units::{Span, Time};
use crate::workload::Workload;

/// Requests that read a whole run, at one time. Each can take much memory.
const HEAVY_AT_ONCE: usize = 2;
const PULSE_SECONDS: usize = 3600;
const TAIL_BYTES: u64 = 16 << 10;
const MOST_TAILS: usize = 8;

/// Gives the cluster that has a run's output.
pub type Outputs = Box<dyn Fn(&RunInfo) -> Result<Arc<dyn Cluster>, String> + Send + Sync>;

/// What only a service has.
pub struct Intake {
    /// For its objections to tasks. It is never opened.
    pub cluster: Arc<dyn Cluster>,
    /// As the store names the cluster.
    pub place: String,
    pub settings: String,
    pub pulse: Mutex<Pulse>,
}

/// What the scheduler last showed of itself.
#[derive(Debug, Default)]
pub struct Pulse {
    pub is_ready: bool,
    /// One for each second of the last hour.
    pub power: VecDeque<(Time, PowerStatus)>,
}

impl Intake {
    pub fn pulse(&self) -> MutexGuard<'_, Pulse> {
        self.pulse.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn watch(&self, engine: &Engine, now: Time) {
        let mut pulse = self.pulse();
        pulse.is_ready = engine.is_ready();
        if pulse.power.back().is_none_or(|(last, _)| now - *last >= Span::whole(1)) {
            pulse.power.push_back((now, engine.power()));
            let surplus = pulse.power.len().saturating_sub(PULSE_SECONDS);
            pulse.power.drain(..surplus);
        }
    }
}

pub struct Desk {
    pub(super) state: PathBuf,
    pub(super) line: Option<Line>,
    pub(super) intake: Option<Arc<Intake>>,
    outputs: Outputs,
    /// That of the run whose output was last read.
    last_output: Mutex<Option<(RunId, Arc<dyn Cluster>)>>,
    /// Connections for reading that are not in use.
    stores: Mutex<Vec<Store>>,
    pub(super) heavy: Semaphore,
}

pub(super) type Answer<T> = Result<T, Refusal>;

/// The position of the task called `name`.
pub(super) fn find_task(engine: &Engine, run: RunId, name: &str) -> Answer<u32> {
    let position = engine.task_names(run).position(|task| task == name).map(|position| position as u32);
    let advice = || suggestion(name, engine.task_names(run).take(10_000));
    position.ok_or_else(|| Refusal::not_found(format!("run {run} has no task named {}{}", quoted(name), advice())))
}

pub fn stored_history<'a>(
    store: &'a Store,
    run: &RunInfo,
    workload: &'a Workload,
    outcomes: Outcomes,
) -> Result<History<'a>, StoreError> {
    let (started, until) = (run.started, run.ended.unwrap_or_else(|| Clock::start().now()));
    let (levels, samples, meters) = (store.levels(run.id)?, store.samples(started, until)?, store.meters(run.id)?);
    Ok(History {
        run: run.id,
        workload,
        outcomes,
        started,
        until,
        levels,
        samples,
        truth: None,
        meters,
        attempts: store,
    })
}

/// An engine that has a stored run, to be looked at. It is never polled.
fn exhibit(store: &Store, run: RunId, workload: &Workload) -> Result<Engine, StoreError> {
    let (saved, level) = (store.load(run, workload)?, store.levels(run)?.pop());
    let budget = level.and_then(|level| level.load.budget);
    let saved = Saved {
        budget: saved
            .budget
            .filter(|change| Some(change.at) > level.map(|level| level.at))
            .map(|change| BudgetChange { from: budget, ..change }),
        ..saved
    };
    Ok(Engine::new(
        Settings { budget, ..Settings::default() },
        PolicyName::default().build(Default::default()),
        saved,
        Clock::start().now(),
    ))
}

impl Desk {
    /// Without a `line`, the state folder has no scheduler.
    pub fn new(state: PathBuf, line: Option<Line>, intake: Option<Arc<Intake>>, outputs: Outputs) -> Arc<Self> {
        let (last_output, stores, heavy) = (Mutex::default(), Mutex::default(), Semaphore::new(HEAVY_AT_ONCE));
        Arc::new(Self { state, line, intake, outputs, last_output, stores, heavy })
    }

    /// Reads the store, on a thread that may block.
    pub(super) async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Store) -> Answer<T> + Send + 'static,
    ) -> Answer<T> {
        let stores = || self.stores.lock().unwrap_or_else(PoisonError::into_inner);
        let (store, state) = (stores().pop(), self.state.clone());
        let reading = tokio::task::spawn_blocking(move || {
            store.map_or_else(|| Store::read(&state), Ok).map(|store| (read(&store), store))
        });
        let (answer, store) = reading.await.map_err(Refusal::unavailable)??;
        let mut stores = stores();
        stores.push(store);
        stores.truncate(8);
        answer
    }

    pub(super) async fn look<T: Send + 'static>(&self, look: impl FnOnce(&Engine) -> T + Send + 'static) -> Answer<T> {
        self.line()?.look(look).await.ok_or_else(|| Refusal::unavailable("the scheduler is stopping"))
    }

    pub(super) fn line(&self) -> Answer<&Line> {
        self.line
            .as_ref()
            .ok_or_else(|| Refusal::unavailable(format!("no scheduler is running on {}", self.state.display())))
    }

    /// The run with this id or, given none, the latest.
    pub(super) async fn info(&self, id: Option<RunId>) -> Answer<RunInfo> {
        let missing =
            || Refusal::not_found(id.map_or("there is no run yet".into(), |id| format!("there is no run {id}")));
        self.read(move |store| Ok(store.run(id)?)).await?.ok_or_else(missing)
    }

    /// Puts a question to an engine that has the run. The run's `info` is brought up to date if it has just ended.
    async fn ask<T: Send + 'static>(
        &self,
        info: &mut RunInfo,
        question: impl Fn(&Engine) -> Answer<T> + Clone + Send + 'static,
    ) -> Answer<(Phase, T)> {
        let (id, live) = (info.id, question.clone());
        if info.ended.is_none()
            && let Ok(Some(answer)) = self.look(move |engine| engine.counts(id).map(|_| live(engine))).await
        {
            return Ok((Phase::Live, answer?));
        }
        let _turn = self.heavy.acquire().await;
        *info = self.info(Some(id)).await?;
        let answer = self.read(move |store| question(&exhibit(store, id, &store.workload(id)?)?)).await?;
        Ok((if info.ended.is_some() { Phase::Ended } else { Phase::Detached }, answer))
    }

    pub(super) async fn run(&self, id: Option<RunId>) -> Answer<RunView> {
        let mut info = self.info(id).await?;
        let id = info.id;
        if let Some(counts) = info.counts {
            // Only an unreachable attempt outlasts its run.
            let unreachable_hosts = self.read(move |store| Ok(store.hosts_in_use(id)?)).await?;
            return Ok(RunView { unreachable_hosts, ..RunView::new(info, Phase::Ended, counts) });
        }
        let (phase, status) = self
            .ask(&mut info, move |engine| engine.status(id).ok_or_else(|| Refusal::not_found("the run is gone")))
            .await?;
        Ok(RunView::with(info, phase, status))
    }

    pub(super) async fn runs(&self, before: Option<RunId>, limit: u32, unfinished: bool) -> Answer<RunList> {
        let infos = self.read(move |store| Ok(store.runs(before, limit, unfinished)?)).await?;
        let (ids, next_before): (Vec<_>, _) =
            (infos.iter().map(|info| info.id).collect(), infos.get(limit as usize - 1).map(|last| last.id));
        let live: Vec<_> =
            self.look(move |engine| ids.into_iter().map(|id| engine.counts(id)).collect()).await.unwrap_or_default();
        let mut runs = Vec::new();
        for (at, info) in infos.into_iter().enumerate() {
            runs.push(match (info.counts, live.get(at).copied().flatten()) {
                (Some(counts), _) => RunView::new(info, Phase::Ended, counts),
                (_, Some(counts)) => RunView::new(info, Phase::Live, counts),
                _ => self.run(Some(info.id)).await?,
            });
        }
        Ok(RunList { runs, next_before })
    }

    /// Up to `limit` of the tasks that are `chosen`, from a position in the workload on.
    pub(super) async fn tasks(
        &self,
        id: Option<RunId>,
        from: u32,
        limit: usize,
        chosen: fn(Counts) -> bool,
    ) -> Answer<TaskList> {
        let mut info = self.info(id).await?;
        let id = info.id;
        let page = move |engine: &Engine| {
            Ok(engine.tasks(id, |at, counts| at >= from && chosen(counts)).take(limit + 1).collect::<Vec<_>>())
        };
        let (_, mut tasks) = self.ask(&mut info, page).await?;
        let next_from = (tasks.len() > limit).then(|| tasks.pop()).flatten().map(|next| next.position);
        Ok(TaskList { tasks, next_from })
    }

    pub(super) async fn status(&self, id: Option<RunId>) -> Answer<Status> {
        let mut info = self.info(id).await?;
        let id = info.id;
        let everything = move |engine: &Engine| {
            let status = engine.status(id).ok_or_else(|| Refusal::not_found("the run is gone"))?;
            Ok((status, engine.tasks(id, |_, _| true).collect::<Vec<_>>(), engine.projects()))
        };
        let (phase, (status, tasks, projects)) = self.ask(&mut info, everything).await?;
        let (run, _turn) = (info.clone(), self.heavy.acquire().await);
        let sums = move |store: &Store| {
            let workload = store.workload(id)?;
            let history = stored_history(store, &run, &workload, Outcomes::default())?;
            Ok((history.totals()?, history.ledger()?))
        };
        let (totals, ledger) = self.read(sums).await?;
        let tasks =
            tasks.into_iter().zip(&ledger.tasks).map(|(status, &energy_j)| TaskView { status, energy_j }).collect();
        Ok(Status { run: RunView::with(info, phase, status), totals, ledger, projects, tasks })
    }

    /// With the attempts that are stored of it, or only the `latest` few.
    pub(super) async fn why(&self, id: Option<RunId>, task: String, latest: Option<u32>) -> Answer<Why> {
        let mut info = self.info(id).await?;
        let run = info.id;
        let one = move |engine: &Engine| {
            let position = find_task(engine, run, &task)?;
            let status = engine
                .tasks(run, |at, _| at == position)
                .next()
                .ok_or_else(|| Refusal::not_found("the task is gone"))?;
            Ok((engine.projects().into_iter().find(|project| project.project == status.project), status))
        };
        let (state, (project_status, status)) = self.ask(&mut info, one).await?;
        let (position, times) = (status.position, (info.started, info.ended.unwrap_or_else(|| Clock::start().now())));
        let attempts =
            self.read(move |store| Ok(store.latest_attempts_of(run, position, latest.unwrap_or(u32::MAX))?)).await?;
        let attempts = attempts.iter().map(|attempt| AttemptView::new(attempt, &status.task, times)).collect();
        Ok(Why { run, state, status, project_status, attempts })
    }

    /// Reads a whole run on a thread that may block. `read` is also given the cluster that has its output.
    pub(super) async fn with_history<T: Send + 'static>(
        &self,
        id: Option<RunId>,
        read: impl FnOnce(&RunInfo, &History<'_>, Option<&dyn Cluster>) -> Answer<T> + Send + 'static,
    ) -> Answer<T> {
        let (info, _turn) = (self.info(id).await?, self.heavy.acquire().await);
        let cluster = self.cluster_of(&info).ok();
        self.read(move |store| {
            let workload = store.workload(info.id)?;
            let outcomes = Outcomes::of(&exhibit(store, info.id, &workload)?, info.id);
            read(&info, &stored_history(store, &info, &workload, outcomes)?, cluster.as_deref())
        })
        .await
    }

    fn cluster_of(&self, run: &RunInfo) -> Answer<Arc<dyn Cluster>> {
        let mut last = self.last_output.lock().unwrap_or_else(PoisonError::into_inner);
        match last.as_ref().filter(|(id, _)| *id == run.id) {
            Some((_, cluster)) => Ok(cluster.clone()),
            None => Ok(last.insert((run.id, (self.outputs)(run).map_err(Refusal::unavailable)?)).1.clone()),
        }
    }

    async fn source_of(&self, id: AttemptId) -> Answer<(Attempt, Arc<dyn Cluster>)> {
        let attempt = self.read(move |store| Ok(store.attempt(id)?)).await?;
        let attempt = attempt.ok_or_else(|| Refusal::not_found(format!("there is no attempt {id}")))?;
        let cluster = self.cluster_of(&self.info(Some(attempt.task.run)).await?)?;
        Ok((attempt, cluster))
    }

    pub(super) async fn output(&self, id: AttemptId, stream: Stream, offset: u64) -> Answer<Chunk> {
        let (attempt, cluster) = self.source_of(id).await?;
        match cluster.output(&attempt, stream, offset).await? {
            None if attempt.started.is_some() && attempt.ended.is_some() => {
                Err(Refusal::new(StatusCode::GONE, "the agent no longer has its output"))
            }
            chunk => Ok(chunk.unwrap_or_default()),
        }
    }

    /// The end of the output of a task's latest attempts.
    pub(super) async fn tails(&self, why: &Why) -> Answer<Vec<Tail>> {
        let mut tails = Vec::new();
        for view in why.attempts.iter().rev().filter(|attempt| attempt.state != State::Dropped).take(MOST_TAILS) {
            let (attempt, cluster) = self.source_of(view.id).await?;
            let [stdout, stderr] = Stream::BOTH.map(|stream| tail(&*cluster, &attempt, stream, TAIL_BYTES));
            let (stdout, stderr) = tokio::try_join!(stdout, stderr)?;
            tails.push(Tail { attempt: view.clone(), stdout, stderr });
        }
        Ok(tails)
    }
}
