//! A task as the queue holds it, and the lanes that the queue falls into.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;

use crate::host::{Host, HostId};
use crate::power::{Certainty, Demand};
use crate::units::{Span, Time, Watts};
use crate::workload::{Basis, Project, Task, TaskKey};

/// A task with no `runtime` and no `timeout` is allowed this long.
const UNKNOWN_RUNTIME: Span = Span::whole(24 * 3600);

/// A task in the queue, and how many of its instances may start now.
// Keep it small: sorting a large queue is bound by the memory that it reads.
#[derive(Debug, Clone)]
pub struct Entry {
    /// Its run, and its place there.
    pub key: TaskKey,
    /// The task, with its measured watts where it has them.
    pub task: Arc<Task>,
    /// Instances that may start now.
    pub waiting: u32,
    /// Instances that have yet to start, ready or not.
    pub unstarted: u32,
    /// What instances have taken or, failing that, what the task declares.
    pub runtime: Option<Span>,
    /// When the task became ready, or last started an instance.
    pub since: Time,
    /// Hosts on which the waiting instances have failed to launch.
    pub(crate) excluded_hosts: Box<[HostId]>,
    /// Its deadline, once it must go ahead of the rest to meet it.
    pub(crate) urgent: Option<Time>,
    /// Whether its project gets only what others leave idle.
    pub(crate) backup: bool,
    /// Whether there is more than one instance of what it runs.
    pub(crate) repeats: bool,
    /// For a member of a gang, once the queue has been sorted.
    pub(super) gang_totals: Option<Arc<GangTotals>>,
}

/// The most that all members of a gang may draw, and the longest that any is allowed.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct GangTotals {
    pub watts: Watts,
    pub duration: Span,
}

/// A priority, with backup projects below all others. A tier gets only what those before it cannot use now.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Tier {
    backup: bool,
    priority: Reverse<i32>,
}

/// A range of the queue whose entries take their turns together.
#[derive(Debug, Clone)]
pub(crate) struct Lane {
    pub tier: Tier,
    /// `None` for the urgent entries of all projects.
    pub project: Option<Project>,
    pub gangs: bool,
    pub positions: Range<usize>,
}

impl Entry {
    /// A task with all its instances waiting.
    pub(crate) fn new(key: TaskKey, task: Arc<Task>, since: Time) -> Self {
        Self {
            key,
            waiting: task.instances,
            unstarted: task.instances,
            runtime: task.runtime,
            excluded_hosts: Box::default(),
            urgent: None,
            backup: false,
            repeats: task.instances > 1,
            gang_totals: None,
            since,
            task,
        }
    }

    pub(crate) fn tier(&self) -> Tier {
        Tier { backup: self.backup && self.urgent.is_none(), priority: Reverse(self.task.priority) }
    }

    /// The project in whose turn it starts. An urgent task waits for no project's turn.
    pub(super) fn turn(&self) -> Option<&Project> {
        self.urgent.is_none().then_some(&self.task.project)
    }

    /// Lanes are in the order of this.
    pub(super) fn lane(&self) -> (Tier, Option<&Project>, Reverse<bool>) {
        (self.tier(), self.turn(), Reverse(self.task.gang.is_some()))
    }

    /// The first task of its gang, which stands for the gang. Without a gang, the task itself.
    pub(crate) fn leader(&self) -> TaskKey {
        self.task.gang.as_ref().map_or(self.key, |gang| TaskKey { index: gang.tasks[0], ..self.key })
    }

    /// How long a host must stay up for an instance, and a limit must hold.
    ///
    /// One quick instance does not overrule a longer declared runtime. A task with no figure is allowed a day.
    pub fn time_needed(&self) -> Span {
        let runtime = self.runtime.max(self.task.runtime);
        runtime.into_iter().chain(self.task.timeout).min().unwrap_or(UNKNOWN_RUNTIME)
    }

    /// What its next instance asks of the power limits on a host.
    pub(super) fn demand_on(&self, host: &Host) -> Demand {
        let (watts, basis) = self.task.watts_on(host.class());
        let is_first = self.task.instances > 1 && self.waiting == self.task.instances && self.task.gang.is_none();
        let certainty = match basis {
            Basis::Measured => Certainty::Measured,
            _ if self.repeats && !is_first => Certainty::LaterInstance,
            _ => Certainty::FirstInstance,
        };
        let totals = self.gang_totals.as_deref().copied().unwrap_or(GangTotals { watts, duration: self.time_needed() });
        Demand { watts, certainty, together: totals.watts, duration: totals.duration }
    }
}

/// Visits each dependency as `(earlier, later)`, where `later` waits for `earlier`, from the last tasks to the first.
///
/// Both are places in `entries`, which must hold whole runs in file order.
pub(crate) fn each_dependency(entries: &[Entry], mut visit: impl FnMut(usize, usize)) {
    let needed_by = |at: usize| {
        let run_start = at - entries[at].key.index as usize;
        entries[at].task.after.iter().map(move |&index| run_start + index as usize)
    };
    let mut dependents = vec![0u32; entries.len()];
    for earlier in (0..entries.len()).flat_map(needed_by) {
        dependents[earlier] += 1;
    }
    let mut unblocked: Vec<_> = (0..entries.len()).filter(|&at| dependents[at] == 0).collect();
    while let Some(later) = unblocked.pop() {
        for earlier in needed_by(later) {
            visit(earlier, later);
            dependents[earlier] -= 1;
            if dependents[earlier] == 0 {
                unblocked.push(earlier);
            }
        }
    }
}

/// The places in `entries` of the tasks of each gang. `entries` must hold whole runs in file order.
pub(super) fn gangs_in(entries: &[Entry]) -> Vec<Vec<usize>> {
    let leaders = entries.iter().enumerate().filter(|(_, entry)| entry.leader() == entry.key);
    let members = leaders.filter_map(|(at, entry)| {
        let run_start = at - entry.key.index as usize;
        Some(entry.task.gang.as_ref()?.tasks.iter().map(|&index| run_start + index as usize).collect())
    });
    members.collect()
}
