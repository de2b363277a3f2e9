//! Noticing that a simulated run makes no progress, so that it ends with an error and does not spin.

use crate::engine::{Settings, Status};
use crate::history::Stall;
use crate::host::Host;
use crate::units::{Span, Time};

/// An idle cluster may leave tasks waiting this long, beyond the waits that its settings ask for.
const MAX_IDLE: Span = Span::whole(3600);
/// A task may wait for the best time of a weekly schedule.
const MAX_IDLE_UNDER_SCHEDULE: Span = Span::whole(8 * 24 * 3600);
/// More steps than this at one moment, in which no attempt starts or ends, are a busy loop.
const MAX_STEPS_AT_ONCE: u32 = 10_000;

pub(super) struct Watchdog {
    max_idle: Span,
    /// Tasks may wait for a host until then.
    maintenance_ends: Time,
    /// When an attempt was last live.
    last_busy: Time,
    /// Whether at the last step nothing waited, or something did on purpose.
    rests: bool,
    /// The time and the number of attempts ever started at the last step, and for how many steps both have stayed.
    last_step: (Time, u64),
    steps_at_once: u32,
    /// Polls and events so far, and the most that there may be.
    pub steps: usize,
    max_steps: usize,
}

impl Watchdog {
    pub(super) fn new(settings: &Settings, hosts: &[Host], max_steps: usize) -> Self {
        let max_idle = if settings.schedule.is_some() { MAX_IDLE_UNDER_SCHEDULE } else { MAX_IDLE };
        Self {
            max_idle: max_idle + settings.unfit_grace + hosts.iter().map(Host::boot_time).max().unwrap_or_default(),
            maintenance_ends: hosts.iter().filter_map(|host| host.maintenance?.end).max().unwrap_or_default(),
            last_busy: Time::default(),
            rests: false,
            last_step: (Time::default(), 0),
            steps_at_once: 0,
            steps: 0,
            max_steps,
        }
    }

    pub(super) fn sees_progress(&mut self, status: Status<'_>, now: Time) -> bool {
        let live = status.live_attempts() as u64;
        let step = (now, live + status.attempts_ended().map(|(_, count)| count).sum::<u64>());
        self.steps_at_once = if step == self.last_step { self.steps_at_once + 1 } else { 0 };
        self.last_step = step;
        // The step after a wait for an arrival or a planned start comes at its end.
        if live > 0 || self.rests {
            self.last_busy = now;
        }
        self.rests = status.next_planned_start().is_some() || status.runs().all(|(_, counts)| counts.waiting == 0);
        self.steps < self.max_steps
            && self.steps_at_once < MAX_STEPS_AT_ONCE
            && now - self.last_busy.max(self.maintenance_ends) <= self.max_idle
    }

    pub(super) fn stall(&self, status: Status<'_>) -> Stall {
        let first = status.runs().find_map(|(run, _)| status.tasks(run, |_, counts| counts.waiting > 0).next());
        Stall {
            after: self.last_busy - Time::default(),
            waiting: status.runs().map(|(_, counts)| counts.waiting).sum(),
            first: first.and_then(|task| Some((task.task, task.reasons.into_iter().next()?))),
        }
    }
}
