//! Where each instance of one run stands. Only instances that have been tried, and have no outcome yet, take memory.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use foldhash::fast::FixedState;

use super::{Adjustment, Counts, Instance, InstanceState, SkipReason};
use crate::engine::Learned;
use crate::host::HostId;
use crate::resources::Resources;
use crate::units::Time;
use crate::workload::{self, Declared, Fingerprint, Project, RunId, Share, Task, TaskKey};

/// One workload's execution.
#[derive(Debug, Clone)]
pub struct Run {
    pub(crate) id: RunId,
    /// What the store knows of its tasks. The engine takes it out.
    pub(crate) learned: Learned,
    pub(crate) started: Time,
    /// When it was submitted, if that was after its start, as in a simulation of arrivals.
    pub(crate) submitted: Option<Time>,
    /// The project whose server sent it, and gets its results.
    pub(crate) origin: Option<Project>,
    /// As its file gives them.
    pub(crate) shares: BTreeMap<Project, Share>,
    pub(in crate::engine) has_deadlines: bool,
    pub(in crate::engine) has_earliest_starts: bool,
    pub(in crate::engine) has_had_holds: bool,
    has_tried_any: bool,
    pub(in crate::engine) tasks: Vec<TaskProgress>,
    pub(in crate::engine) counts: Counts,
    /// Room for any one of its tasks, if none is constrained or in a gang. If a host has this much, the tasks need not
    /// be checked one by one.
    pub(in crate::engine) largest: Option<Resources>,
    /// The other runs that have yet to end, each with the tasks that come after it.
    pub(in crate::engine) awaited: BTreeMap<RunId, Vec<u32>>,
    /// Those of them that had already ended, with some instance not finished, when this run was loaded.
    pub(in crate::engine) never_finished: Vec<RunId>,
    /// What the user has added to the priority of all its tasks.
    priority: i32,
    /// By task, once any is needed.
    fingerprints: OnceLock<Vec<Fingerprint>>,
}

/// The instances of one task.
#[derive(Debug, Clone)]
pub(in crate::engine) struct TaskProgress {
    pub task: Arc<Task>,
    pub dependents: Vec<u32>,
    /// Tasks and runs in `after` that have not finished.
    pub unmet: u32,
    /// When the last of those finished, if this engine saw it.
    pub unblocked: Option<Time>,
    /// Whether its `not_before` is still to come.
    pub is_early: bool,
    /// By the user.
    pub is_held: bool,
    /// The instances that wait for a cheaper or cleaner time.
    pub delayed: u32,
    pub counts: Counts,
    pub skipped: Option<SkipReason>,
    /// Instances that have been tried, and have no outcome yet.
    pub open: HashMap<u32, Instance, FixedState>,
    untried: VecDeque<Range<u32>>,
    /// Open instances whose backoff is over, by the hosts that they must avoid.
    retries: BTreeMap<Vec<HostId>, BTreeSet<u32>>,
}

impl Run {
    /// A run of which nothing has started.
    pub fn new(id: RunId, workload: Declared<'_>, started: Time) -> Self {
        let progress = |(task, dependents): (&Arc<Task>, _)| TaskProgress {
            task: task.clone(),
            dependents,
            unmet: task.after.len() as u32,
            unblocked: None,
            is_early: false,
            is_held: false,
            delayed: 0,
            counts: Counts { waiting: task.instances, ..Counts::default() },
            skipped: None,
            open: HashMap::default(),
            untried: std::iter::once(0..task.instances).collect(),
            retries: BTreeMap::new(),
        };
        let largest = workload.tasks.iter().try_fold(Resources::default(), |largest, task| {
            (task.selector.admits_all() && task.gang.is_none()).then(|| largest.each_max(task.greatest_need()))
        });
        Self {
            id,
            learned: Learned::default(),
            started,
            submitted: None,
            origin: None,
            shares: workload.shares.clone(),
            has_deadlines: workload.tasks.iter().any(|task| task.deadline.is_some()),
            has_earliest_starts: workload.tasks.iter().any(|task| task.not_before.is_some()),
            tasks: workload.tasks.iter().zip(workload::dependents(workload.tasks)).map(progress).collect(),
            counts: Counts { waiting: workload.tasks.iter().map(|task| task.instances).sum(), ..Counts::default() },
            largest,
            awaited: BTreeMap::new(),
            never_finished: Vec::new(),
            priority: 0,
            has_had_holds: false,
            has_tried_any: false,
            fingerprints: OnceLock::new(),
        }
    }

    pub(crate) fn instances(&self) -> u32 {
        self.counts.total()
    }

    pub(crate) fn has_holds(&self) -> bool {
        self.tasks.iter().any(|progress| progress.is_held && progress.counts.open() > 0)
    }

    /// What each task's runtimes and watts are learned under.
    pub(crate) fn fingerprints(&self) -> &[Fingerprint] {
        self.fingerprints.get_or_init(|| Fingerprint::of_each(self.tasks.iter().map(|progress| &*progress.task)))
    }

    /// Those that have been tried, and have no outcome yet, each with its task and index.
    pub(super) fn open_instances(&self) -> impl Iterator<Item = (TaskKey, u32, &Instance)> {
        let tasks = (0..).zip(if self.has_tried_any { &self.tasks[..] } else { &[] });
        tasks.flat_map(|(index, progress)| {
            let task = TaskKey { run: self.id, index };
            progress.open.iter().map(move |(&index, instance)| (task, index, instance))
        })
    }

    /// Of one task with its gang or, given none, of all. They rise.
    pub(in crate::engine) fn positions(&self, task: Option<u32>) -> Vec<u32> {
        let Some(index) = task else { return (0..self.tasks.len() as u32).collect() };
        let with_gang =
            |progress: &TaskProgress| progress.task.gang.as_ref().map_or(vec![index], |gang| gang.tasks.clone());
        self.tasks.get(index as usize).map(with_gang).unwrap_or_default()
    }

    pub(crate) fn adjust(&mut self, task: Option<u32>, adjustment: Adjustment) {
        let before = self.priority;
        self.has_had_holds |= adjustment == Adjustment::Hold;
        if let (None, Adjustment::Priority(priority)) = (task, adjustment) {
            self.priority = priority;
        }
        for index in self.positions(task) {
            let progress = &mut self.tasks[index as usize];
            let Adjustment::Priority(given) = adjustment else {
                progress.is_held = adjustment == Adjustment::Hold;
                continue;
            };
            let own = if task.is_some() { given } else { progress.task.priority.saturating_sub(before) };
            Arc::make_mut(&mut progress.task).priority = own.saturating_add(self.priority);
        }
    }

    /// The other runs that its open tasks come after, each with those tasks.
    pub(crate) fn earlier_runs(&self) -> BTreeMap<RunId, Vec<u32>> {
        let mut runs = BTreeMap::<_, Vec<_>>::new();
        for (index, progress) in (0..).zip(&self.tasks).filter(|(_, progress)| progress.counts.waiting > 0) {
            for &earlier in progress.task.after_runs.iter() {
                runs.entry(earlier).or_default().push(index);
            }
        }
        runs
    }

    /// Has tasks wait for a run that has not finished, and never will if it `has_ended`.
    pub(crate) fn await_run(&mut self, earlier: RunId, has_ended: bool, tasks: Vec<u32>) {
        for &index in &tasks {
            self.tasks[index as usize].unmet += 1;
        }
        let waiting = self.awaited.entry(earlier).or_default();
        waiting.extend(tasks);
        waiting.sort_unstable();
        self.never_finished.extend(has_ended.then_some(earlier));
    }

    /// Takes in a stored instance. Those of one task must come in rising order; says whether this one did.
    pub(crate) fn restore_instance(&mut self, task: u32, index: u32, instance: Instance) -> bool {
        let Some(progress) = self.tasks.get_mut(task as usize) else { return false };
        let Some(rest) = progress.untried.pop_back_if(|rest| rest.contains(&index)) else { return false };
        progress.untried.extend([rest.start..index, index + 1..rest.end].into_iter().filter(|part| !part.is_empty()));
        self.set(task, index, instance);
        true
    }

    /// For a retry. They must be untried, and rise.
    pub(crate) fn count_as_finished(&mut self, task: u32, indexes: impl Iterator<Item = u32>) {
        for index in indexes {
            self.restore_instance(task, index, Instance { state: InstanceState::Finished, ..Instance::default() });
        }
    }

    /// Gives up a task's untried instances. Says whether the run has such a task.
    pub(crate) fn skip(&mut self, task: u32, reason: SkipReason) -> bool {
        let Some(progress) = self.tasks.get_mut(task as usize) else { return false };
        let untried = progress.untried_count();
        progress.untried.clear();
        progress.skipped = Some(reason);
        for counts in [&mut progress.counts, &mut self.counts] {
            counts.shift(untried, InstanceState::default(), InstanceState::NotRun);
        }
        true
    }

    /// Moves an instance that is open, or was just taken from the untried ones.
    pub(super) fn set(&mut self, task: u32, index: u32, instance: Instance) {
        self.has_tried_any = true;
        let progress = &mut self.tasks[task as usize];
        let state = instance.state;
        let before = if state.is_open() { progress.open.insert(index, instance) } else { progress.open.remove(&index) };
        let before = before.map(|before| before.state).unwrap_or_default();
        progress.retries.retain(|_, indexes| {
            indexes.remove(&index);
            !indexes.is_empty()
        });
        for counts in [&mut progress.counts, &mut self.counts] {
            counts.shift(1, before, state);
        }
        if state == InstanceState::Finished && progress.is_finished() {
            for dependent in progress.dependents.clone() {
                self.tasks[dependent as usize].unmet -= 1;
            }
        }
    }

    pub(super) fn check_invariants(&self) {
        for (index, progress) in (0..).zip(&self.tasks) {
            let runs = self.awaited.values().flatten().filter(|&&task| task == index).count();
            let untried: usize = progress.untried.iter().map(ExactSizeIterator::len).sum();
            let waiting = progress.open.values().filter(|instance| instance.state.is_waiting()).count();
            let unmet = progress.task.after.iter().filter(|&&earlier| !self.tasks[earlier as usize].is_finished());
            assert_eq!(progress.counts.total(), progress.task.instances, "every instance is counted once");
            assert_eq!(progress.counts.waiting as usize, untried + waiting);
            assert_eq!(progress.counts.running as usize, progress.open.len() - waiting);
            assert_eq!(progress.unmet as usize, unmet.count() + runs);
            assert!(progress.skipped.is_none() || progress.counts.waiting == 0, "a skipped task has nothing waiting");
        }
        assert_eq!(self.counts.open(), self.tasks.iter().map(|progress| progress.counts.open()).sum::<u32>());
    }
}

impl TaskProgress {
    pub(in crate::engine) fn is_finished(&self) -> bool {
        self.counts.finished == self.task.instances
    }

    fn untried_count(&self) -> u32 {
        if self.skipped.is_some() { 0 } else { self.counts.open() - self.open.len() as u32 }
    }

    /// All instances that are not in a backoff.
    pub(in crate::engine) fn ready_count(&self) -> u32 {
        self.untried_count() + self.retries.values().map(|indexes| indexes.len() as u32).sum::<u32>()
    }

    /// The instances that go next: how many, and the hosts that they must avoid.
    pub(in crate::engine) fn next_batch(&self) -> (u32, &[HostId]) {
        let released = self.counts.waiting.saturating_sub(self.delayed);
        match self.retries.last_key_value() {
            _ if self.unmet > 0 || self.is_early || self.is_held => (0, &[]),
            Some((excluded, indexes)) if !excluded.is_empty() => (released.min(indexes.len() as u32), excluded),
            _ => (released.min(self.ready_count()), &[]),
        }
    }

    /// The first instance of the next batch, which the caller must then `set`.
    pub(super) fn take_next(&mut self) -> Option<(u32, Instance)> {
        if let Some(&index) = self.retries.last_key_value().and_then(|(_, indexes)| indexes.first()) {
            return Some((index, self.open[&index].clone()));
        }
        let index = self.untried.front_mut()?.next()?;
        self.untried.pop_front_if(|range| range.start == range.end);
        Some((index, Instance::default()))
    }

    /// An instance that has no outcome yet. One that is untried is taken from those, and the caller must then `set` it.
    pub(super) fn take(&mut self, index: u32) -> Option<Instance> {
        let Some(at) = self.untried.iter().position(|range| range.contains(&index)) else {
            return self.open.get(&index).cloned();
        };
        let end = std::mem::replace(&mut self.untried[at].end, index);
        self.untried.insert(at + 1, index + 1..end);
        self.untried.retain(|range| !range.is_empty());
        Some(Instance::default())
    }

    pub(super) fn make_ready(&mut self, index: u32, excluded_hosts: Vec<HostId>) {
        self.retries.entry(excluded_hosts).or_default().insert(index);
    }

    /// Takes the instances that avoid some host out of the ready ones.
    pub(super) fn take_excluding(&mut self) -> Vec<u32> {
        self.retries.extract_if(.., |excluded, _| !excluded.is_empty()).flat_map(|(_, indexes)| indexes).collect()
    }
}
