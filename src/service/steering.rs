//! Requests that change something. Each is answered once the change is stored.

use std::path::Path;

use axum::http::StatusCode;
use bytes::Bytes;

use super::desk::{Answer, find_task};
use super::{Desk, Refusal};
use crate::cluster::local;
use crate::driver::Line;
use crate::engine::{Engine, Event, Run};
use crate::input::Source;
use crate::placement::RunId;
use crate::scheduler::Scheduler;
use crate::store::{NewRun, Served, Store, StoreError};
use crate::text::quoted;
use crate::units::{Time, Watts};
use crate::workload::{MAX_TASKS, Workload};

/// A larger workload waits its turn with the other heavy requests.
const LIGHT_BYTES: usize = 1 << 20;
/// The scheduler does nothing else while it deletes, so it deletes few at a time.
const PRUNED_AT_ONCE: u32 = 20;

#[derive(Debug, Clone, PartialEq)]
pub enum Command {
    /// Without a task, the whole run.
    Cancel {
        run: RunId,
        task: Option<String>,
    },
    Forget {
        host: String,
    },
    Budget(Option<Watts>),
}

impl Command {
    /// What it asks of an engine, or why that cannot be done.
    pub fn event(self, engine: &Engine) -> Answer<Event> {
        match self {
            Self::Cancel { run, task } => {
                let task = task.filter(|_| engine.counts(run).is_some()).map(|name| find_task(engine, run, &name));
                Ok(Event::Cancel { run, task: task.transpose()? })
            }
            Self::Forget { host } if engine.lost_hosts_named(&host).is_empty() => Err(Refusal::not_found(format!(
                "no lost host is named {}: only one that the master cannot reach can be forgotten",
                quoted(&host)
            ))),
            Self::Forget { host } => Ok(Event::Forget(host)),
            Self::Budget(budget) => budget
                .and(engine.unknown_idle())
                .map_or(Ok(Event::Budget(budget)), |unknown| Err(Refusal::bad(unknown))),
        }
    }
}

impl Desk {
    pub(super) async fn change<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Scheduler, Time) -> Answer<T> + Send + 'static,
    ) -> Answer<T> {
        self.line()?.change(change).await.unwrap_or_else(|| Err(Refusal::unavailable("the scheduler is stopping")))
    }

    pub(super) async fn obey(&self, command: Command) -> Answer<()> {
        self.change(|scheduler, now| command.event(&scheduler.engine).map(|event| scheduler.engine.handle(event, now)))
            .await
    }

    /// Gives the run, and whether it is new: a `key` that comes again gives the run that it made before.
    pub(super) async fn submit(&self, name: String, body: Bytes, key: Option<String>) -> Answer<(RunId, bool)> {
        let not_a_service = || {
            Refusal::new(
                StatusCode::CONFLICT,
                "this state folder is in use by `wattpack run`, and only `wattpack serve` takes submissions",
            )
        };
        let intake = self.intake.clone().ok_or_else(not_a_service)?;
        let _turn = if body.len() > LIGHT_BYTES { self.heavy.acquire().await.ok() } else { None };
        let cluster = intake.cluster.clone();
        let prepare = move |store: &Store| {
            let source = Source::decode(name, &body)?;
            let mut run = Run::new(0, &Workload::parse_for(&source, |task| cluster.objection(task))?, Time::default());
            run.learned = store.learned(run.fingerprints())?;
            Ok((source, run))
        };
        let (source, mut run) = self.read(prepare).await?;
        self.change(move |Scheduler { engine, store, .. }, now| {
            if let Some(earlier) = key.as_deref().map(|key| store.run_with_key(key)).transpose()?.flatten() {
                let reused = Refusal::new(
                    StatusCode::UNPROCESSABLE_ENTITY,
                    format!("this key was used for another workload, in run {earlier}"),
                );
                return if store.source(earlier)?.text == source.text { Ok((earlier, false)) } else { Err(reused) };
            }
            if engine.task_count() + run.fingerprints().len() > MAX_TASKS {
                return Err(Refusal::new(
                    StatusCode::TOO_MANY_REQUESTS,
                    format!("the unfinished runs would have more than the limit of {MAX_TASKS} tasks"),
                ));
            }
            let served = Some(Served { key: key.as_deref(), origin: None });
            (run.id, run.started) = (
                store.create_run(NewRun { served, ..NewRun::of(&source, &intake.place, &intake.settings, now) })?,
                now,
            );
            let id = run.id;
            engine.handle(Event::Submit(Box::new(run)), now);
            Ok((id, true))
        })
        .await
    }
}

/// Deletes the runs that had ended by `time`, with their output on this machine, and says how many they were.
/// Without a `line`, the state folder must have no scheduler.
pub async fn prune_until(state: &Path, line: Option<&Line>, time: Time) -> Result<usize, StoreError> {
    let (mut store, mut count) = (line.is_none().then(|| Store::open(state)).transpose()?, 0);
    loop {
        let pruned = match (line, &mut store) {
            (Some(line), _) => line
                .change(move |scheduler, _| scheduler.store.prune(time, PRUNED_AT_ONCE))
                .await
                .unwrap_or(Ok(Vec::new()))?,
            (_, store) => store.as_mut().map_or(Ok(Vec::new()), |store| store.prune(time, PRUNED_AT_ONCE))?,
        };
        if pruned.is_empty() {
            return Ok(count);
        }
        count += pruned.len();
        for run in pruned {
            // A run on Mesos, or one that printed nothing, has no such folder.
            let _ = tokio::fs::remove_dir_all(local::output_folder(state, run)).await;
        }
    }
}
