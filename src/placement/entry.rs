//! A task as the queue holds it, and the lanes that the queue falls into.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use crate::host::{Host, HostId};
use crate::power::{Demand, DrawBounds};
use crate::resources::Resources;
use crate::units::{Span, Time, Watts};
use crate::workload::{Project, Task, TaskKey};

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
    /// Where starts are planned, the last time at which its next instance may start, and its place by when it is due.
    pub(crate) planned_turn: (Time, u32),
    /// Whether its project gets only what others leave idle.
    pub(crate) backup: bool,
    /// By class, with "" for hosts that have none, where meters have narrowed what an instance may draw.
    pub(crate) measured_bounds: Option<Arc<BTreeMap<Arc<str>, DrawBounds>>>,
    /// The part of its margin that it needs to start. It is less for a gang that could never have it all.
    margin_percent: u8,
    /// Whether some host could hold its whole margin, so that it need not shrink on a smaller one. For a gang, whether
    /// that goes for all members at once.
    pub(super) has_whole_margin_somewhere: bool,
    /// For how long the limits must hold if it has no `runtime` and no `timeout`. That is short if it can be shed.
    pub(crate) unknown_runtime: Span,
    pub(crate) sweep_role: SweepRole,
}

/// A sweep's instances keep their margins until one has been measured to its end. That costs least if one, the canary,
/// starts early, and other work goes before the rest.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum SweepRole {
    None,
    /// The entry's next instance is the canary.
    Canary,
    Follower,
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

/// The least that all members need together.
pub(crate) fn least_need_of_gang(members: &[&Entry]) -> Resources {
    members.iter().map(|member| member.least_need_of_all()).sum()
}

/// How far a gang's margins have to shrink for it to start at all.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct GangMargin {
    pub percent: u8,
    /// Whether each member still has what the promise needs, on a host whose limits can hold that.
    pub keeps_promise: bool,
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
            planned_turn: Default::default(),
            backup: false,
            measured_bounds: None,
            margin_percent: 100,
            has_whole_margin_somewhere: task.gang.is_some(),
            unknown_runtime: UNKNOWN_RUNTIME,
            sweep_role: SweepRole::None,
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

    /// The least that all its instances need together.
    pub(super) fn least_need_of_all(&self) -> Resources {
        self.task.least_need().times(self.task.instances)
    }

    /// One quick instance does not overrule a longer declared runtime.
    pub(crate) fn known_runtime(&self) -> Option<Span> {
        self.runtime.max(self.task.runtime).into_iter().chain(self.task.timeout).min()
    }

    /// How long a host must stay up for an instance. A task with no figure is allowed a day.
    pub fn time_needed(&self) -> Span {
        self.known_runtime().unwrap_or(UNKNOWN_RUNTIME)
    }

    /// How long the power limits must have room for an instance.
    pub(crate) fn time_under_limits(&self) -> Span {
        self.known_runtime().unwrap_or(self.unknown_runtime)
    }

    /// The most that its next instance is taken to draw on a host.
    pub(crate) fn bounds_on(&self, host: &Host) -> DrawBounds {
        let has_classes = self.measured_bounds.is_some() || !self.task.class_watts.is_empty();
        self.bounds_on_class(has_classes.then(|| host.class()).flatten())
    }

    pub(super) fn bounds_on_class(&self, class: Option<&str>) -> DrawBounds {
        let measured = self.measured_bounds.as_ref().and_then(|bounds| bounds.get(class.unwrap_or_default()));
        measured.copied().unwrap_or_else(|| DrawBounds::unmeasured(self.task.watts_on(class).0, self.task.need.cpu))
    }

    /// The least that must be free for an instance, margin included, on any host whose limit is at most `host_limit`.
    pub(super) fn least_to_start(&self, host_limit: Watts) -> Watts {
        let Task { need, class_watts, .. } = &*self.task;
        let to_start = |watts| DrawBounds::unmeasured(watts, need.cpu).to_start_under(host_limit);
        let unmeasured = class_watts.values().copied().map(to_start).fold(to_start(need.watts), Watts::min);
        let measured = self.measured_bounds.iter().flat_map(|bounds| bounds.values());
        measured.map(|bounds| bounds.to_start).fold(unmeasured, Watts::min)
    }

    /// Whether a cluster full of its instances, with their margins, would run out of watts first.
    pub(crate) fn is_bound_by_watts(&self, capacity: &Resources) -> bool {
        let largest_share = |need: Resources| need.shares_of(capacity).into_iter().fold(0.0, f64::max);
        let need = self.task.greatest_need();
        let with_margin = need.with_watts(DrawBounds::unmeasured(need.watts, need.cpu).to_start);
        largest_share(with_margin) > largest_share(need.with_watts(Watts::ZERO))
    }

    pub(crate) fn gang_margin(&self) -> GangMargin {
        GangMargin { percent: self.margin_percent, keeps_promise: self.has_whole_margin_somewhere }
    }

    pub(crate) fn set_gang_margin(&mut self, margin: GangMargin) {
        (self.margin_percent, self.has_whole_margin_somewhere) = (margin.percent, margin.keeps_promise);
    }

    /// What its next instance asks of the power limits on a host.
    pub(super) fn demand_on(&self, host: &Host) -> Demand {
        Demand {
            watts: self.task.need_on(host).watts,
            bounds: self.bounds_on(host),
            margin_part: f64::from(self.margin_percent) / 100.0,
            keeps_promise: self.has_whole_margin_somewhere,
            gang_size: self.task.gang.as_ref().map_or(1, |gang| gang.size),
            host_limit: host.total.watts,
            duration: self.time_under_limits(),
        }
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
