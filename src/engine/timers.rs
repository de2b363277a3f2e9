//! Every deadline that the engine keeps.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::AttemptId;
use crate::host::HostId;
use crate::placement::TaskKey;
use crate::units::{Span, Time};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Timer {
    Backoff(TaskKey, u32),
    Timeout(AttemptId),
    UnreachableGrace(AttemptId),
    KillAgain(AttemptId),
    UnfitGrace(TaskKey),
    Avoidance(HostId),
    Reconcile,
    Survey,
    Revive,
    Earmark,
    EarmarkHold,
    Arrears,
    /// The next step of the daily budget.
    Schedule,
    Fetch,
    Energy,
    Sample,
    Caps,
    /// Offers have been held for a gang for long enough.
    Muster,
    /// The next gathering of offers for a gang may begin.
    NextMuster,
    /// The queue may be sorted again.
    Order,
    /// A task must now go ahead to meet its deadline.
    Deadline,
    /// The tasks of a retired framework have had time to die.
    Quiet,
}

#[derive(Debug, Default)]
pub(super) struct Timers {
    by_time: BTreeSet<(Time, Timer)>,
    times: HashMap<Timer, Time>,
}

impl Timers {
    pub fn set(&mut self, timer: Timer, at: Time) {
        match self.times.insert(timer.clone(), at) {
            Some(earlier) if earlier == at => return,
            Some(earlier) => drop(self.by_time.remove(&(earlier, timer.clone()))),
            None => {}
        }
        self.by_time.insert((at, timer));
    }

    /// Sets a timer, unless it is set to go off sooner.
    pub fn bring_forward(&mut self, timer: Timer, at: Time) {
        if self.times.get(&timer).is_none_or(|&set| at < set) {
            self.set(timer, at);
        }
    }

    pub fn clear(&mut self, timer: Timer) {
        if let Some(at) = self.times.remove(&timer) {
            self.by_time.remove(&(at, timer));
        }
    }

    pub fn is_set(&self, timer: &Timer) -> bool {
        self.times.contains_key(timer)
    }

    pub fn earliest(&self) -> Option<Time> {
        self.by_time.first().map(|(at, _)| *at)
    }

    pub fn pop_due(&mut self, now: Time) -> Option<Timer> {
        self.earliest().filter(|&at| at <= now)?;
        let (_, timer) = self.by_time.pop_first()?;
        self.times.remove(&timer);
        Some(timer)
    }
}

/// `first`, doubled for each earlier try, up to `most`.
pub(super) fn backoff(first: Span, earlier_tries: u32, most: Span) -> Span {
    first.times(1 << earlier_tries.min(30)).min(most)
}
