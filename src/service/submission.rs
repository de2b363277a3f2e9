//! New runs of the service: submissions, and retries of its earlier runs.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use axum::http::StatusCode;
use bytes::Bytes;

use super::caller::Caller;
use super::{ApiError, ApiResult, ApiState, ServiceState, Submitted};
use crate::cluster::local::UnixAccount;
use crate::engine::{Event, Run, Status};
use crate::history::retry;
use crate::hostname;
use crate::input::Source;
use crate::scheduler::Scheduler;
use crate::store::{FinishedInstances, NewRun, RunInfo, Served, Store};
use crate::text::{counted, quoted, shell_word};
use crate::units::Time;
use crate::workload::{Confinement, MAX_TASKS, RunId, Workload};

/// A larger workload counts as a heavy request.
const LIGHT_BYTES: usize = 1 << 20;
/// For a moment at which the store has all that the engine has decided.
const MAX_TRIES: usize = 100;

pub(super) struct Submission {
    pub name: String,
    pub label: Option<String>,
    /// One that comes again gives the run that it made before.
    pub key: Option<String>,
    pub body: Bytes,
}

/// A workload that may run, and is yet to be stored.
struct AcceptedRun {
    source: Source,
    run: Box<Run>,
    owner: Option<String>,
    confinement: Option<Confinement>,
    label: Option<String>,
    key: Option<String>,
    retry_of: Option<(RunId, Vec<FinishedInstances>)>,
}

impl ServiceState {
    /// For a user who is no admin.
    fn confinement(&self, unix_user: Option<Arc<str>>, folder: &Path) -> ApiResult<Confinement> {
        if unix_user.is_some() && folder.metadata().is_ok_and(|folder| folder.permissions().mode() & 0o077 != 0) {
            return Err(ApiError::forbidden(
                "other Unix users can enter the service's state folder: an admin must `chmod 700` it",
            ));
        }
        let is_on_mesos = !self.cluster_name.is_empty();
        if let Some(name) = unix_user.as_ref().filter(|_| !is_on_mesos) {
            UnixAccount::find(name).map_err(ApiError::forbidden)?;
        }
        let own_names = if is_on_mesos { hostname::own_names() } else { Vec::new() };
        Ok(Confinement { unix_user, own_names })
    }

    fn workload_of(&self, source: &Source, confinement: Option<&Confinement>) -> ApiResult<Workload> {
        let mut workload = Workload::parse_for(source, |task| self.cluster.objection(task))?;
        let Some(confinement) = confinement else { return Ok(workload) };
        // On Mesos such a task is only kept off our own machine.
        let mut tasks = workload.tasks.iter().filter(|_| self.cluster_name.is_empty());
        if let Some((task, cause)) = tasks.find_map(|task| Some((task, confinement.objection(task)?))) {
            return Err(ApiError::forbidden(format_args!("task {}: {cause}", quoted(&task.name))));
        }
        confinement.apply_to(&mut workload);
        Ok(workload)
    }

    /// Stores a run, and hands it to the engine.
    fn add(
        &self,
        scheduler: &mut Scheduler,
        accepted: AcceptedRun,
        caller: &Caller,
        now: Time,
    ) -> ApiResult<Submitted> {
        let Scheduler { engine, store, .. } = scheduler;
        let AcceptedRun { source, mut run, owner, confinement, label, key, retry_of } = accepted;
        if engine.status().task_count() + run.fingerprints().len() > MAX_TASKS {
            let message = format!("the unfinished runs would have more than the limit of {MAX_TASKS} tasks");
            return Err(ApiError::new(StatusCode::TOO_MANY_REQUESTS, message));
        }
        let (retry_of, finished) = retry_of.unzip();
        let finished = finished.unwrap_or_default();
        for FinishedInstances { task, instances, .. } in &finished {
            run.count_as_finished(*task, instances.values().copied());
        }
        store.link_to_earlier_runs(&mut run)?;
        run.started = now;
        run.id = store.create_run(NewRun {
            served: Some(Served { key: key.as_deref(), origin: None }),
            owner: owner.as_deref(),
            confinement: confinement.as_ref(),
            label: label.as_deref(),
            retry_of,
            finished: &finished,
            ..NewRun::of(&source, &self.cluster_name, &self.settings, now)
        })?;
        let (id, instances) = (run.id, counted(run.instances(), "instance"));
        match retry_of {
            None => tracing::info!("run {id} is submitted: {}, with {instances}, by {caller}", quoted(&source.name)),
            Some(earlier) => tracing::info!("run {earlier} is retried as run {id}, by {caller}"),
        }
        engine.handle(Event::Submit(run), now);
        Ok(Submitted { run: id, created: true })
    }
}

impl ApiState {
    fn service(&self) -> ApiResult<Arc<ServiceState>> {
        let message = "this state folder is in use by `wattpack run`, and only `wattpack serve` takes new runs";
        self.service.clone().ok_or_else(|| ApiError::conflict(message))
    }

    pub(super) async fn submit(
        &self,
        caller: Caller,
        Submission { name, label, key, body }: Submission,
    ) -> ApiResult<Submitted> {
        let service = self.service()?;
        let _permit = if body.len() > LIGHT_BYTES { self.heavy.acquire().await.ok() } else { None };
        let user = caller.0.clone();
        let confinement = (!user.admin)
            .then(|| service.confinement(user.unix_user.as_deref().map(Arc::from), &self.folder))
            .transpose()?;
        // No key has a line break, so no user can take another's.
        let key = key.map(|key| if user.admin { key } else { format!("{}\n{key}", user.name) });
        let checker = service.clone();
        let prepare = move |store: &Store| {
            let source = Source::decode(name, &body)?;
            let workload = checker.workload_of(&source, confinement.as_ref())?;
            check_after(store, &workload, None)?;
            let run = unnumbered_run(store, &workload)?;
            Ok(AcceptedRun { source, run, owner: Some(user.name.clone()), confinement, label, key, retry_of: None })
        };
        let accepted = self.read(prepare).await?;

        self.change(move |scheduler, now| {
            if let Some(key) = &accepted.key
                && let Some(earlier) = scheduler.store.run_with_key(key)?
            {
                if scheduler.store.source(earlier)?.text != accepted.source.text {
                    let message = format!("this key was used for another workload, in run {earlier}");
                    return Err(ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, message));
                }
                return Ok(Submitted { run: earlier, created: false });
            }
            check_shares(&accepted, scheduler.engine.status())?;
            service.add(scheduler, accepted, &caller, now)
        })
        .await
    }

    /// Runs again what a run has not finished: within it while it is live, and otherwise as a new run.
    pub(super) async fn retry(&self, caller: Caller, id: RunId) -> ApiResult<Submitted> {
        let _permit = self.heavy.acquire().await;
        for _ in 0..MAX_TRIES {
            let last = self.read(move |store| Ok(store.last_retry_of(id)?)).await?;
            let last = self.own_run(&caller, Some(last.map_or(id, |last| last.id))).await?;
            if last.origin.is_some() {
                return Err(ApiError::bad_request(format!(
                    "run {id} was fetched, so its server decides what runs again"
                )));
            }
            let run = last.clone();
            if let Some(host) = self.read(move |store| Ok(retry::host_in_doubt(store, &run)?)).await? {
                return Err(ApiError::conflict(format_args!(
                    "a cancelled task may still be running on {0}, which was unreachable. Once it is not: wattpack forget {0}",
                    shell_word(&host)
                )));
            }
            let retried = match last.counts {
                Some(counts) if counts.are_all_finished() => Some(Submitted { run: last.id, created: false }),
                Some(_) => self.retry_ended(caller.clone(), last).await?,
                None => self.reopen(caller.clone(), last).await?,
            };
            if let Some(retried) = retried {
                return Ok(retried);
            }
        }
        Err(ApiError::unavailable("the scheduler cannot write its state"))
    }

    /// `None` if another retry has come first.
    async fn retry_ended(&self, caller: Caller, last: RunInfo) -> ApiResult<Option<Submitted>> {
        let service = self.service()?;
        let id = last.id;
        let folder = |settings: &str| {
            serde_json::from_str::<serde_json::Value>(settings).ok().map(|settings| settings["directory"].clone())
        };
        if last.is_on_mesos() == service.cluster_name.is_empty()
            || !last.is_on_mesos() && folder(&last.settings) != folder(&service.settings)
        {
            return Err(ApiError::bad_request(format!(
                "run {id} ran in another place than the service's tasks do: submit its file"
            )));
        }
        let confinement = last.confinement.clone().map(|earlier| {
            let unix_user =
                if caller.0.admin { earlier.unix_user } else { caller.0.unix_user.as_deref().map(Arc::from) };
            service.confinement(unix_user, &self.folder)
        });
        let (confinement, checker) = (confinement.transpose()?, service.clone());
        let prepare = move |store: &Store| {
            let source = store.source(id)?;
            let workload = checker.workload_of(&source, confinement.as_ref())?;
            check_after(store, &workload, Some(id))?;
            let retry_of = Some((id, retry::finished_before(store, &last, &workload, false)?));
            let run = unnumbered_run(store, &workload)?;
            Ok(AcceptedRun { source, run, owner: last.owner, confinement, label: last.label, key: None, retry_of })
        };
        let accepted = self.read(prepare).await?;
        self.change(move |scheduler, now| {
            let is_still_last = scheduler.store.last_retry_of(id)?.is_some_and(|last| last.id == id);
            check_shares(&accepted, scheduler.engine.status())?;
            is_still_last.then(|| service.add(scheduler, accepted, &caller, now)).transpose()
        })
        .await
    }

    /// `None` if the run has just ended, or the store lags behind the engine.
    async fn reopen(&self, caller: Caller, run: RunInfo) -> ApiResult<Option<Submitted>> {
        let id = run.id;
        let read = move |store: &Store| {
            let workload = store.workload(id)?;
            check_after(store, &workload, Some(id)).map(|()| workload)
        };
        let workload = self.read(read).await?;
        self.change(move |scheduler, now| {
            if !scheduler.is_saved() || scheduler.engine.has_records() || scheduler.engine.status().counts(id).is_none()
            {
                return Ok(None);
            }
            if retry::has_tasks_stopping(&scheduler.store, &run)? {
                return Err(ApiError::conflict(format_args!(
                    "cancelled tasks of run {id} are still stopping: retry once they have"
                )));
            }
            retry::reopen(&mut scheduler.store, id)?;
            scheduler.engine.handle(Event::Reopen(Box::new(scheduler.store.load_run(id, &workload)?)), now);
            tracing::info!("run {id} is retried, by {caller}");
            Ok(Some(Submitted { run: id, created: false }))
        })
        .await
    }
}

fn check_after(store: &Store, workload: &Workload, retried: Option<RunId>) -> ApiResult<()> {
    retry::problem_with_after(store, workload, retried)?.map_or(Ok(()), |problem| Err(ApiError::bad_request(problem)))
}

/// A file's `projects` would set the shares for everybody.
fn check_shares(accepted: &AcceptedRun, status: Status<'_>) -> ApiResult<()> {
    let mut shares = accepted.run.shares.iter().filter(|_| accepted.confinement.is_some());
    match shares.find(|(project, share)| status.share_of(project) != **share) {
        Some((project, _)) => Err(ApiError::forbidden(format_args!(
            "only an admin can change the share of {}: leave `projects` out",
            quoted(project)
        ))),
        None => Ok(()),
    }
}

/// A run is made off the scheduler's thread, since that is slow. It gets its id and its start once it is stored.
pub(super) fn unnumbered_run(store: &Store, workload: &Workload) -> ApiResult<Box<Run>> {
    let mut run = Run::new(0, workload.declared(), Time::default());
    run.learned = store.learned(run.fingerprints())?;
    Ok(Box::new(run))
}
