//! Keeping the queue's order in step with the runs, the hosts, the estimates and the deadlines.

use foldhash::HashSet;

use super::timers::Timer;
use super::{Engine, Run};
use crate::host::Host;
use crate::placement::{self, mark_urgent};
use crate::units::{Span, Time};

/// Entries that may be sorted anew for each attempt that finishes.
const SORTING_PER_ATTEMPT: usize = 32;
/// Entries for each millisecond between two sorts. It keeps sorting to a few hundredths of the time.
const ENTRIES_PER_MILLISECOND: usize = 200;

#[derive(Debug, Default)]
pub(super) struct Order {
    is_valid: bool,
    /// Since the queue was ordered.
    surprised: bool,
    dismissed: bool,
    finished: usize,
    next_sort: Time,
}

impl Order {
    pub fn invalidate(&mut self) {
        self.is_valid = false;
    }

    pub fn note_dismissal(&mut self, is_worth_sorting: bool) {
        (self.dismissed, self.is_valid) = (true, self.is_valid && !is_worth_sorting);
    }

    /// A runtime that is a `surprise` waits until enough attempts have finished to pay for the sorting.
    pub fn note_finish(&mut self, surprise: bool) {
        (self.surprised, self.finished) = (self.surprised || surprise, self.finished + 1);
    }
}

impl Engine {
    pub(super) fn review_order(&mut self) {
        let Order { is_valid, surprised, finished, next_sort, .. } = self.order;
        let worth_sorting = surprised && finished * SORTING_PER_ATTEMPT >= self.queue.all().len();
        if !self.fleet.is_surveyed() || is_valid && !worth_sorting {
            return;
        }
        if self.now < next_sort {
            return self.timers.set(Timer::Order, next_sort);
        }
        if self.order.dismissed {
            self.forget_unused_lessons();
        }
        let has_new_watts = self.revise_draws();
        self.revise_entries();
        let (hosts, power): (Vec<&Host>, _) = (self.fleet.expected().collect(), self.load().for_tasks());
        self.queue.reorder(&**self.policy.get_mut(), &hosts, power);
        let pause = Span::from_thousandths((self.queue.all().len() / ENTRIES_PER_MILLISECOND) as i64);
        self.order = Order { is_valid: true, next_sort: self.now + pause, ..Order::default() };
        if has_new_watts {
            self.review_fit_of(..);
        }
        self.shares.note_new_order(&self.queue);
        self.hurry_earmark();
        // A shorter estimate may fit before a host's maintenance.
        self.offers.reconsider();
    }

    /// The store has them for any run that wants them again.
    fn forget_unused_lessons(&mut self) {
        let kinds: HashSet<_> = self.runs.values().flat_map(Run::fingerprints).collect();
        self.estimates.retain(|kind| kinds.contains(kind));
        self.draws.retain(|kind| kinds.contains(kind));
    }

    fn revise_entries(&mut self) {
        let capacity = placement::capacity(self.fleet.expected(), self.load().for_tasks());
        let entries = self.queue.revise();
        if !self.estimates.is_empty() {
            let classes = self.fleet.expected().map(|host| host.class().unwrap_or_default()).collect();
            for entry in &mut *entries {
                let fingerprint = self.runs[&entry.key.run].fingerprint(entry.key.index);
                entry.runtime = self.estimates.expect(fingerprint, &classes).or(entry.task.runtime);
            }
        }
        if self.shares.has_had_backups {
            entries.iter_mut().for_each(|entry| entry.backup = self.shares.share_of(&entry.task.project).is_backup());
        }
        if self.runs.values().any(|run| run.has_deadlines) {
            let next = mark_urgent(entries, |run| self.runs[&run].started, capacity, self.now);
            next.into_iter().for_each(|at| self.timers.set(Timer::Deadline, at));
        }
    }
}
