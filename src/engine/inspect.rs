//! Questions about a run, which change nothing.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::run::Progress;
use super::why::Explanations;
use super::{Attempt, Closure, Counts, Engine, Run, Standing, State};
use crate::placement::{Reason, RunId, TaskKey};
use crate::power::Load;
use crate::text::quoted;
use crate::units::Watts;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RunStatus {
    pub run: RunId,
    #[serde(flatten)]
    pub counts: Counts,
    pub power: Load,
    /// In a few words, what the task at the front of the queue waits for.
    pub held_back_by: Option<String>,
    pub unreachable_hosts: BTreeSet<Arc<str>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TaskStatus {
    pub task: String,
    /// In the workload, from 0.
    pub position: u32,
    #[serde(flatten)]
    pub counts: Counts,
    /// Why instances wait, or were not run.
    pub reasons: Vec<Waiting>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Waiting {
    pub count: u32,
    pub reason: String,
}

impl Engine {
    /// Whether every instance of a run has its outcome, and nothing of it that we can reach still runs.
    pub fn is_complete(&self, run: RunId) -> bool {
        self.runs.get(&run).is_some_and(|run| run.counts.open() == 0) && !self.reachable().any(|a| a.task.run == run)
    }

    /// Whether an attempt that we want stopped may still be running where we can reach it.
    pub fn is_stopping(&self) -> bool {
        self.reachable().any(|attempt| attempt.stop.is_some())
    }

    fn reachable(&self) -> impl Iterator<Item = &Attempt> {
        self.live.values().filter(|attempt| attempt.state != State::Unreachable)
    }

    pub fn is_connected(&self) -> bool {
        self.link.connected
    }

    pub fn task_names(&self, run: RunId) -> impl Iterator<Item = &str> + Clone {
        self.runs.get(&run).into_iter().flat_map(|run| &run.tasks).map(|progress| progress.task.name.as_str())
    }

    pub fn status(&self, run: RunId) -> Option<RunStatus> {
        let counts = self.runs.get(&run)?.counts;
        let first = self.queue.iter_waiting().find(|entry| entry.key.run == run);
        let unreachable = self.live.values().filter(|attempt| attempt.state == State::Unreachable);
        let missing =
            self.fleet.missing().filter(|host| host.idle.unwrap_or_default() + host.others_draw > Watts::ZERO);
        Some(RunStatus {
            run,
            counts,
            power: self.load(),
            held_back_by: first.map(|entry| Explanations::new(self).why_not_now(entry).headline().to_owned()),
            unreachable_hosts: unreachable
                .map(|attempt| &attempt.host_name)
                .chain(missing.map(|host| &host.name))
                .cloned()
                .collect(),
        })
    }

    /// The tasks of a run that are `chosen` by position and counts, in file order.
    pub fn tasks(&self, run: RunId, chosen: impl Fn(u32, Counts) -> bool) -> impl Iterator<Item = TaskStatus> {
        let mut explainer = Explanations::new(self);
        let tasks = self.runs.get(&run).into_iter().flat_map(|run| (0..).zip(&run.tasks).map(move |task| (run, task)));
        tasks.filter(move |(_, (index, progress))| chosen(*index, progress.counts)).map(
            move |(run, (index, progress))| {
                let reasons = self.reasons(run, TaskKey { run: run.id, index }, progress, &mut explainer);
                let reasons = reasons.into_iter().filter(|(count, _)| *count > 0);
                let reasons = reasons.map(|(count, reason)| Waiting { count, reason }).collect();
                TaskStatus { task: progress.task.name.clone(), position: index, counts: progress.counts, reasons }
            },
        )
    }

    fn reasons(
        &self,
        run: &Run,
        key: TaskKey,
        progress: &Progress,
        explainer: &mut Explanations<'_>,
    ) -> Vec<(u32, String)> {
        let name = |index: u32| run.tasks[index as usize].task.name.as_str();
        let Counts { waiting, not_run, .. } = progress.counts;
        if let Some(closure) = &progress.closure {
            let reason = match closure {
                Closure::Cancelled => "cancelled".into(),
                Closure::Unfit(reason) => reason.clone(),
                Closure::Blocked(by) => format!("it comes after {}, which did not finish", quoted(name(*by))),
            };
            return vec![(not_run, reason)];
        }
        if let Some(reason) = self.unfit.get(&key) {
            return vec![(waiting, reason.to_string())];
        }
        if let Some(&unmet) = progress.task.after.iter().find(|&&index| !run.tasks[index as usize].is_finished()) {
            let reason = Reason::After { task: name(unmet).into(), others: progress.unmet as usize - 1 };
            return vec![(waiting, reason.to_string())];
        }
        let backoffs = progress.open.values().filter_map(|instance| match instance.standing {
            Standing::Waiting { until } => Some(until - self.now),
            _ => None,
        });
        let backoff = backoffs.max().map(|left| (waiting - progress.ready(), Reason::Backoff { left }));
        let queued = self.queue.waiting(key).map(|entry| (progress.ready(), explainer.why_not_now(entry)));
        queued.into_iter().chain(backoff).map(|(count, reason)| (count, reason.to_string())).collect()
    }
}
