//! Where each instance of a run stands. Only instances that have been tried, and are not done, take memory.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use foldhash::fast::FixedState;
use serde::{Deserialize, Serialize};

use super::{AttemptId, Learned};
use crate::host::HostId;
use crate::placement::RunId;
use crate::resources::Resources;
use crate::units::{Time, Watts};
use crate::workload::{Fingerprint, Project, Share, Task, Workload};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Instance {
    pub standing: Standing,
    pub attempts: u32,
    /// Attempts that failed by their own fault.
    pub failures: u32,
    /// The host of each attempt that failed to launch.
    pub launch_failures: Vec<HostId>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    Waiting {
        until: Time,
    },
    Running(AttemptId),
    /// A member of a gang whose attempt is over. It stands or falls with the rest, once theirs are.
    Parked(AttemptId, Exit),
    Finished,
    /// With the attempt that decided it.
    Failed(AttemptId),
    NotRun,
}

/// What the end of an attempt means for its instance. In a gang, the greatest decides for all.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Exit {
    Finished,
    /// Because another member of its gang did not make it.
    Stopped,
    /// By its own fault or, in a gang, perhaps because it lost a peer.
    Failed,
    /// By the cluster's fault. It may start again then.
    Setback(Time),
    /// It may not start again.
    Fatal,
    Cancelled,
}

impl Default for Standing {
    fn default() -> Self {
        Self::Waiting { until: Time::default() }
    }
}

/// Why no more instances of a task will start.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Closure {
    Cancelled,
    Unfit(String),
    /// By the task at this position.
    Blocked(u32),
}

/// Instances by where they stand.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub waiting: u32,
    pub running: u32,
    pub finished: u32,
    pub failed: u32,
    pub not_run: u32,
}

impl Counts {
    fn of(&mut self, standing: Standing) -> &mut u32 {
        match standing {
            Standing::Waiting { .. } => &mut self.waiting,
            Standing::Running(_) | Standing::Parked(..) => &mut self.running,
            Standing::Finished => &mut self.finished,
            Standing::Failed(_) => &mut self.failed,
            Standing::NotRun => &mut self.not_run,
        }
    }

    fn shift(&mut self, count: u32, from: Standing, to: Standing) {
        *self.of(from) -= count;
        *self.of(to) += count;
    }

    pub fn open(&self) -> u32 {
        self.waiting + self.running
    }

    pub fn total(&self) -> u32 {
        self.open() + self.finished + self.failed + self.not_run
    }
}

/// Such as "3 of 4 finished, 1 running".
impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} finished", self.finished, self.total())?;
        let rest =
            [(self.running, "running"), (self.waiting, "waiting"), (self.failed, "failed"), (self.not_run, "not run")];
        rest.into_iter().filter(|(count, _)| *count > 0).try_for_each(|(count, word)| write!(f, ", {count} {word}"))
    }
}

#[derive(Debug, Clone)]
pub struct Run {
    pub id: RunId,
    /// What the store knows of its tasks. The engine takes it out.
    pub learned: Learned,
    pub started: Time,
    /// The project whose server sent it, and gets its results.
    pub origin: Option<Project>,
    /// As its file gives them.
    pub(super) shares: BTreeMap<Project, Share>,
    pub(super) has_deadlines: bool,
    pub(super) tasks: Vec<Progress>,
    pub(super) counts: Counts,
    /// Room for any one of its tasks, if none is constrained or in a gang. A host that has this spares a look at each.
    pub(super) largest: Option<Resources>,
    /// By task, once any is needed.
    fingerprints: OnceLock<Vec<Fingerprint>>,
}

/// The instances of one task.
#[derive(Debug, Clone)]
pub(super) struct Progress {
    pub task: Arc<Task>,
    pub dependents: Vec<u32>,
    /// Tasks in `after` that have not finished.
    pub unmet: u32,
    pub counts: Counts,
    pub closure: Option<Closure>,
    /// Instances that have never been tried.
    fresh: VecDeque<Range<u32>>,
    pub open: HashMap<u32, Instance, FixedState>,
    /// Open instances that may start, by the hosts that they must avoid.
    again: BTreeMap<Vec<HostId>, BTreeSet<u32>>,
}

impl Run {
    pub fn new(id: RunId, workload: &Workload, started: Time) -> Self {
        let progress = |(task, dependents): (&Arc<Task>, _)| Progress {
            task: task.clone(),
            dependents,
            unmet: task.after.len() as u32,
            counts: Counts { waiting: task.instances, ..Counts::default() },
            closure: None,
            fresh: std::iter::once(0..task.instances).collect(),
            open: HashMap::default(),
            again: BTreeMap::new(),
        };
        let tasks = workload.tasks.iter().zip(workload.dependents()).map(progress).collect();
        let most = |task: &Arc<Task>| {
            task.need.with_watts(task.class_watts.values().copied().fold(task.need.watts, Watts::max))
        };
        let largest = workload.tasks.iter().try_fold(Resources::default(), |all, task| {
            (task.selector.admits_all() && task.gang.is_none()).then(|| all.each_max(most(task)))
        });
        Self {
            id,
            learned: Learned::default(),
            started,
            origin: None,
            shares: workload.shares.clone(),
            has_deadlines: workload.tasks.iter().any(|task| task.deadline.is_some()),
            tasks,
            largest,
            fingerprints: OnceLock::new(),
            counts: Counts { waiting: workload.instances() as u32, ..Counts::default() },
        }
    }

    /// What each task's runtimes and watts are learned under.
    pub fn fingerprints(&self) -> &[Fingerprint] {
        self.fingerprints.get_or_init(|| Fingerprint::of_each(self.tasks.iter().map(|progress| &*progress.task)))
    }

    pub(super) fn fingerprint(&self, task: u32) -> Fingerprint {
        self.fingerprints()[task as usize]
    }

    /// Takes in a stored instance. Those of one task must come in rising order; says whether this one did.
    pub fn restore_instance(&mut self, task: u32, index: u32, instance: Instance) -> bool {
        let Some(progress) = self.tasks.get_mut(task as usize) else { return false };
        let Some(rest) = progress.fresh.pop_back_if(|rest| rest.contains(&index)) else { return false };
        progress.fresh.extend([rest.start..index, index + 1..rest.end].into_iter().filter(|part| !part.is_empty()));
        self.set(task, index, instance);
        true
    }

    /// Takes in a stored closure, after all instances. Says whether the run has such a task.
    pub fn restore_closure(&mut self, task: u32, closure: Closure) -> bool {
        let exists = (task as usize) < self.tasks.len();
        if exists {
            self.close(task, closure);
        }
        exists
    }

    pub(super) fn close(&mut self, task: u32, closure: Closure) {
        let progress = &mut self.tasks[task as usize];
        let untried = progress.untried();
        progress.fresh.clear();
        progress.closure = Some(closure);
        for counts in [&mut progress.counts, &mut self.counts] {
            counts.shift(untried, Standing::default(), Standing::NotRun);
        }
    }

    /// Moves an instance that is open, or was just taken from the fresh ones.
    pub(super) fn set(&mut self, task: u32, index: u32, instance: Instance) {
        let progress = &mut self.tasks[task as usize];
        let standing = instance.standing;
        let before = match standing {
            Standing::Waiting { .. } | Standing::Running(_) | Standing::Parked(..) => {
                progress.open.insert(index, instance)
            }
            _ => progress.open.remove(&index),
        };
        progress.again.retain(|_, indexes| {
            indexes.remove(&index);
            !indexes.is_empty()
        });
        for counts in [&mut progress.counts, &mut self.counts] {
            counts.shift(1, before.as_ref().map(|before| before.standing).unwrap_or_default(), standing);
        }
        if standing == Standing::Finished && progress.is_finished() {
            for dependent in progress.dependents.clone() {
                self.tasks[dependent as usize].unmet -= 1;
            }
        }
    }
}

impl Progress {
    pub fn is_finished(&self) -> bool {
        self.counts.finished == self.task.instances
    }

    fn untried(&self) -> u32 {
        if self.closure.is_some() { 0 } else { self.counts.open() - self.open.len() as u32 }
    }

    /// All instances that may start.
    pub fn ready(&self) -> u32 {
        self.untried() + self.again.values().map(|indexes| indexes.len() as u32).sum::<u32>()
    }

    /// The instances that go next: how many, and the hosts that they must avoid.
    pub fn next_batch(&self) -> (u32, &[HostId]) {
        match self.again.last_key_value() {
            _ if self.unmet > 0 => (0, &[]),
            Some((shunned, indexes)) if !shunned.is_empty() => (indexes.len() as u32, shunned),
            _ => (self.ready(), &[]),
        }
    }

    /// The first instance of the next batch, which the caller must then `set`.
    pub fn take_next(&mut self) -> Option<(u32, Instance)> {
        if let Some(&index) = self.again.last_key_value().and_then(|(_, indexes)| indexes.first()) {
            return Some((index, self.open[&index].clone()));
        }
        let index = self.fresh.front_mut()?.next()?;
        self.fresh.pop_front_if(|range| range.start == range.end);
        Some((index, Instance::default()))
    }

    pub fn make_ready(&mut self, index: u32, shunned: Vec<HostId>) {
        self.again.entry(shunned).or_default().insert(index);
    }

    /// Takes the instances that avoid some host out of the ready ones.
    pub fn take_shunning(&mut self) -> Vec<u32> {
        self.again.extract_if(.., |shunned, _| !shunned.is_empty()).flat_map(|(_, indexes)| indexes).collect()
    }
}
