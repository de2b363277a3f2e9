//! A task as the queue holds it, and the stretches that the queue falls into.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;

use super::{Position, TaskKey};
use crate::host::HostId;
use crate::units::{Span, Time};
use crate::workload::{Project, Task};

/// A task, and how many of its instances may start now.
#[derive(Debug, Clone)]
pub struct Entry {
    pub key: TaskKey,
    pub task: Arc<Task>,
    pub waiting: u32,
    /// Hosts on which these instances have failed to launch.
    pub shunned: Vec<HostId>,
    /// When the task became ready, or last started an instance.
    pub since: Time,
    /// Instances that have yet to start, ready or not.
    pub unstarted: u32,
    /// What instances have taken or, failing that, what the task declares.
    pub runtime: Option<Span>,
    /// Its deadline, once it must go ahead of the rest to meet it.
    pub urgent: Option<Time>,
    /// Whether its project gets only what others leave idle.
    pub backup: bool,
    /// Whether there is more than one instance of what it runs.
    pub repeats: bool,
}

/// A lower tier gets only what the higher ones cannot use now. The highest is the least.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tier {
    pub backup: bool,
    priority: Reverse<i32>,
}

/// A stretch of the queue whose entries take their turns together.
#[derive(Debug, Clone)]
pub struct Lane {
    pub tier: Tier,
    /// `None` for the urgent entries of all projects.
    pub project: Option<Project>,
    pub gangs: bool,
    pub positions: Range<Position>,
}

impl Entry {
    /// A task with all its instances waiting.
    pub fn new(key: TaskKey, task: Arc<Task>, since: Time) -> Self {
        Self {
            key,
            waiting: task.instances,
            unstarted: task.instances,
            runtime: task.runtime,
            shunned: Vec::new(),
            urgent: None,
            backup: false,
            repeats: task.instances > 1,
            since,
            task,
        }
    }

    pub fn tier(&self) -> Tier {
        Tier { backup: self.backup && self.urgent.is_none(), priority: Reverse(self.task.priority) }
    }

    /// Lanes are in the order of this.
    pub(super) fn lane(&self) -> (Tier, Option<&Project>, Reverse<bool>) {
        (self.tier(), self.urgent.is_none().then_some(&self.task.project), Reverse(self.task.gang.is_some()))
    }

    pub fn is_in_gang_with(&self, other: &Self) -> bool {
        let gangs = self.task.gang.as_ref().zip(other.task.gang.as_ref());
        self.key.run == other.key.run && gangs.is_some_and(|(ours, theirs)| Arc::ptr_eq(ours, theirs))
    }

    /// How long a host must stay up for an instance. One quick instance does not overrule a longer declared runtime,
    /// and a task with no figure is allowed a day.
    pub fn time_needed(&self) -> Span {
        self.runtime.max(self.task.runtime).into_iter().chain(self.task.timeout).min().unwrap_or(Span::whole(24 * 3600))
    }
}

/// Visits each task that another waits for, and that other, once all that wait for the other have been visited.
/// Both are given by their places in `entries`, which must hold whole runs in file order.
pub fn each_dependency(entries: &[Entry], mut visit: impl FnMut(usize, usize)) {
    let needed_by = |at: usize| {
        entries[at].task.after.iter().map(move |&index| at - entries[at].key.index as usize + index as usize)
    };
    let mut dependents = vec![0u32; entries.len()];
    (0..entries.len()).flat_map(needed_by).for_each(|earlier| dependents[earlier] += 1);
    let mut settled: Vec<_> = (0..entries.len()).filter(|&at| dependents[at] == 0).collect();
    while let Some(later) = settled.pop() {
        for earlier in needed_by(later) {
            visit(earlier, later);
            dependents[earlier] -= 1;
            settled.extend((dependents[earlier] == 0).then_some(earlier));
        }
    }
}
