//! The queue of tasks, kept in step with the runs, and when it is worth sorting again.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::Arc;

use super::ShedMode;
use super::context::Context;
use super::layout::PolicyInForce;
use super::meters::Meters;
use super::runs::{Run, Runs, TaskProgress};
use crate::host::Host;
use crate::placement::{
    self, Batch, Entry, FairShareUsage, GangMargin, Outlook, Placement, Policy, Queue, Reservations, ReserveFor, Site,
    mark_urgent, waking,
};
use crate::power::{Headroom, Ledger};
use crate::units::{Span, Time};
use crate::workload::{RunId, TaskKey, prefetching_tasks};

/// Entries that may be sorted anew for each attempt that finishes.
const SORTING_PER_ATTEMPT: usize = 32;
/// Entries for each millisecond between two sorts. It keeps sorting to a few hundredths of the time.
const ENTRIES_PER_MILLISECOND: usize = 200;
/// The same where each sort also plans when they start.
const PLANNED_PER_MILLISECOND: usize = 10;

/// A task that can be shed needs the limits for its `kill_grace` and this much, which is more than shedding's lead.
const TIME_TO_SHED: Span = Span::whole(4);

/// A preempted task needs this much more time than it had. More could rule out a period that would hold it.
const TIME_AFTER_PREEMPTION: Span = Span::whole(60);

/// The queue with its policy. It reads as the [`Queue`] that it holds.
pub(super) struct TaskQueue {
    queue: Queue,
    policy: PolicyInForce,
    is_sorted: bool,
    /// Since the last sort: how many attempts have finished or begun a sweep, and whether any bears on the order.
    events: usize,
    has_new_ranks: bool,
    has_new_priorities: bool,
    earliest_sort: Time,
    /// When a task next becomes urgent, or its deadline passes.
    next_urgency_change: Option<Time>,
}

impl Deref for TaskQueue {
    type Target = Queue;

    fn deref(&self) -> &Queue {
        &self.queue
    }
}

impl TaskQueue {
    pub(super) fn new(policy: Box<dyn Policy>) -> Self {
        Self {
            queue: Queue::default(),
            policy: PolicyInForce::new(policy),
            is_sorted: false,
            events: 0,
            has_new_ranks: false,
            has_new_priorities: false,
            earliest_sort: Time::default(),
            next_urgency_change: None,
        }
    }

    pub(super) fn has_waiting(&self) -> bool {
        self.first_waiting(self.all()).is_some()
    }

    pub(super) fn reserves_for(&self) -> ReserveFor {
        self.policy.reserves_for()
    }

    pub(super) fn add_run(&mut self, run: &Run, shedding: ShedMode, now: Time) {
        let may_be_shed = |index: &u32| shedding.allows(&run.tasks[*index as usize].task);
        let mut gangs = HashMap::new();
        let entries = (0..).zip(prefetching_tasks(&run.tasks, |progress| &progress.task)).map(|(index, progress)| {
            let mut entry = Entry::new(TaskKey { run: run.id, index }, progress.task.clone(), now);
            entry.waiting = progress.next_batch().0;
            entry.unstarted = progress.counts.waiting;
            let can_be_shed = match &progress.task.gang {
                Some(gang) => *gangs.entry(gang.tasks[0]).or_insert_with(|| gang.tasks.iter().all(may_be_shed)),
                None => shedding.allows(&progress.task),
            };
            if can_be_shed {
                entry.unknown_runtime = progress.task.program.kill_grace + TIME_TO_SHED;
            }
            entry
        });
        self.queue.add_run(run.id, entries);
        self.invalidate();
    }

    pub(super) fn remove_run(&mut self, run: RunId) {
        self.queue.remove_run(run);
        if self.queue.is_mostly_removed() {
            self.invalidate();
        }
    }

    /// Makes a task's entry agree with its instances. With no `progress`, the task is kept out of the queue.
    /// Says whether it now waits for something that it did not before.
    pub(super) fn sync(&mut self, key: TaskKey, progress: Option<&TaskProgress>, now: Time) -> bool {
        let Some(position) = self.position(key) else { return false };
        let (waiting, excluded_hosts) = progress.map_or((0, &[][..]), TaskProgress::next_batch);
        let before = &self.queue[position];
        let is_news = waiting > 0 && (before.waiting == 0 || *before.excluded_hosts != *excluded_hosts);
        self.queue.update(position, |entry| {
            if entry.waiting == 0 {
                entry.since = now;
            }
            entry.waiting = waiting;
            entry.unstarted = progress.map_or(0, |progress| progress.counts.waiting);
            entry.excluded_hosts = excluded_hosts.into();
        });
        is_news
    }

    /// A task's time towards starvation counts from `now` again.
    pub(super) fn restart_wait(&mut self, key: TaskKey, now: Time) {
        if let Some(position) = self.position(key) {
            self.queue.update(position, |entry| entry.since = now);
        }
    }

    /// Sets the margin that each member of a gang needs, and says whether that is a change.
    pub(super) fn set_gang_margin(&mut self, leader: TaskKey, margin: GangMargin) -> bool {
        let members: Vec<_> = self.position(leader).into_iter().flat_map(|at| self.gang_of(at)).collect();
        let has_changed = members.iter().any(|&member| self.queue[member].gang_margin() != margin);
        for member in members.into_iter().filter(|_| has_changed) {
            self.queue.update(member, |entry| entry.set_gang_margin(margin));
        }
        has_changed
    }

    /// A task that was stopped after it `ran` this long needs longer, or the same fall would stop it every day.
    pub(super) fn note_preempted(&mut self, key: TaskKey, ran: Span) {
        if let Some(position) = self.position(key) {
            self.queue.update(position, |entry| {
                entry.unknown_runtime = entry.unknown_runtime.max(ran) + TIME_AFTER_PREEMPTION
            });
        }
        self.invalidate();
    }

    /// Has the queue sorted again.
    pub(super) fn invalidate(&mut self) {
        self.is_sorted = false;
    }

    /// An entry keeps its priority until the next sort, since that decides its lane.
    pub(super) fn note_new_priorities(&mut self) {
        self.has_new_priorities = true;
        self.invalidate();
    }

    /// After a `surprise` runtime, the queue is sorted again once enough attempts have finished to justify the cost.
    pub(super) fn note_finish(&mut self, surprise: bool) {
        // Where starts are planned, the room that it leaves may be worth using before the next slot.
        self.has_new_ranks |= surprise || self.policy.own().follows().is_some();
        self.events += 1;
    }

    /// The same after a canary has started or ended.
    pub(super) fn note_canary(&mut self) {
        self.note_finish(true);
    }

    pub(super) fn is_due_for_sorting(&mut self, cx: &mut Context) -> bool {
        if self.next_urgency_change.is_some_and(|at| cx.has_reached(at)) {
            self.invalidate();
        }
        let is_worth_it = self.has_new_ranks && self.events * SORTING_PER_ATTEMPT >= self.all().len();
        (!self.is_sorted || is_worth_it) && cx.has_reached(self.earliest_sort)
    }

    /// The entries in file order, for new estimates. [`sort`](Self::sort) must follow.
    pub(super) fn entries_mut(&mut self) -> &mut [Entry] {
        self.queue.entries_mut()
    }

    pub(super) fn sort(&mut self, runs: &Runs, hosts: &[&Host], ledger: &Ledger, meters: &Meters, cx: &mut Context) {
        let power = ledger.task_budget();
        if std::mem::take(&mut self.has_new_priorities) {
            for entry in self.queue.entries_mut() {
                if let Some(task) = runs.task(entry.key).filter(|task| task.priority != entry.task.priority) {
                    Arc::make_mut(&mut entry.task).priority = task.priority;
                }
            }
        }
        self.next_urgency_change = None;
        if runs.iter().any(|run| run.has_deadlines) {
            let deadline = |entry: &Entry| runs.time_of(entry.key.run, entry.task.deadline?);
            let capacity = placement::capacity(hosts.iter().copied(), power);
            self.next_urgency_change = mark_urgent(self.queue.entries_mut(), deadline, capacity, cx.now);
        }
        self.queue.reorder(hosts, meters.gives_margins(), |entries| {
            let outlook = Outlook { entries, hosts, power };
            let only_run = runs.iter().next().filter(|run| run.tasks.len() == entries.len());
            let batch = only_run.map(|run| Batch {
                outlook,
                shares: &run.shares,
                budget: ledger.budget_as_set(),
                starts_at: runs.clock_offset().to_wall(cx.now),
                has_meters: meters.is_expected(),
            });
            self.policy.review(batch.as_ref());
            self.policy.current().rank(&outlook)
        });
        tracing::debug!(tasks = self.all().len(), "sorted the queue");
        self.is_sorted = true;
        self.events = 0;
        self.has_new_ranks = false;
        let pace =
            if self.policy.own().follows().is_some() { PLANNED_PER_MILLISECOND } else { ENTRIES_PER_MILLISECOND };
        self.earliest_sort = cx.now + Span::from_thousandths((self.all().len() / pace) as i64);
        cx.wake_at(self.next_urgency_change);
    }

    /// See [`waking::mark_needed`].
    pub(super) fn mark_needed(
        &mut self,
        candidates: &mut [waking::WakeCandidate<'_>],
        headroom: &mut Headroom,
        reservations: &Reservations,
        boot: Span,
    ) -> usize {
        waking::mark_needed(&mut self.queue, candidates, headroom, reservations, boot)
    }

    /// Runs one round of the policy.
    pub(super) fn decide<'a>(
        &mut self,
        sites: &[Site<'a>],
        headroom: Headroom,
        reservations: &'a Reservations,
        usage: &FairShareUsage,
    ) -> Vec<Placement> {
        placement::decide(self.policy.current(), &mut self.queue, sites, headroom, reservations, usage)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::engine::fixtures::Fixture;

    #[test]
    fn one_surprising_runtime_does_not_have_a_long_queue_sorted() {
        let Fixture { mut state, mut cx, .. } =
            Fixture::new((0..100).map(|_| json!({})).collect(), json!([{"cpu": 1}]));
        let mut is_due = Vec::new();
        for _ in 0..4 {
            state.queue.note_finish(true);
            is_due.push(state.queue.is_due_for_sorting(&mut cx));
        }
        assert_eq!(is_due, [false, false, false, true]);
    }

    #[test]
    fn a_deadline_has_the_queue_sorted_when_its_task_becomes_urgent() {
        let Fixture { mut state, mut cx, .. } =
            Fixture::new(json!([{"runtime": 10, "deadline": 1000}]), json!([{"cpu": 1}]));
        assert!(!state.queue.is_due_for_sorting(&mut cx));
        cx.now = cx.wake.unwrap();
        assert_eq!((cx.now, state.queue.is_due_for_sorting(&mut cx)), (Time(960_000), true));
    }
}
