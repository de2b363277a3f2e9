//! Once nothing goes wrong any more, whatever could start must start within a bounded time.

use wattpack::engine::Engine;
use wattpack::units::{Span, Time};

use crate::judge::{Verdict, ensure};

/// The longest wait that the scheduler may choose on an idle cluster: it avoids a host for two minutes, and may
/// first have to repeat a question to the master for a minute.
const MAX_IDLE: Span = Span::whole(200);
/// An attempt that an agent has lost without a word is found only by the full reconciliation, every ten minutes.
const MAX_IDLE_WITH_LOST_ATTEMPT: Span = Span::whole(800);
/// Long enough for a reconnection that began before the faults stopped.
const MAX_WAIT_FOR_OFFER: Span = Span::whole(90);
const CHECK_INTERVAL: Span = Span::whole(5);

#[derive(Default)]
pub struct ProgressJudge {
    idle_since: Option<Time>,
    all_waiting_since: Option<Time>,
    startable_since: Option<Time>,
    next_check: Time,
}

impl ProgressJudge {
    pub fn on_launch(&mut self) {
        self.idle_since = None;
        self.all_waiting_since = None;
        self.startable_since = None;
    }

    /// `is_idle` is the truth: no task's process is running.
    pub fn check(&mut self, engine: &Engine, is_idle: bool, now: Time) -> Verdict {
        if now < self.next_check {
            return Ok(());
        }
        self.next_check = now + CHECK_INTERVAL;
        let tasks =
            engine.status().runs().flat_map(|(run, _)| engine.status().tasks(run, |_, counts| counts.open() > 0));
        let open: Vec<_> = tasks.collect();

        let idle_for = elapsed(&mut self.idle_since, is_idle && !open.is_empty(), now);
        ensure!(idle_for <= MAX_IDLE_WITH_LOST_ATTEMPT, "the cluster is idle, and the run never ends: {open:?}");

        let all_wait = !open.is_empty() && open.iter().all(|task| task.counts.running == 0);
        let waiting_for = elapsed(&mut self.all_waiting_since, all_wait && is_idle, now);
        ensure!(waiting_for <= MAX_IDLE, "every task waits, and the run never ends: {open:?}");

        let mut reasons = open.iter().flat_map(|task| &task.reasons);
        let any_could_start = reasons.any(|waiting| waiting.to_string().contains("offer"));
        let startable_for = elapsed(&mut self.startable_since, any_could_start, now);
        ensure!(startable_for <= MAX_WAIT_FOR_OFFER, "a task could start, and none does: {open:?}");
        Ok(())
    }
}

/// For how long a condition has held without a break.
fn elapsed(since: &mut Option<Time>, holds: bool, now: Time) -> Span {
    *since = if holds { since.or(Some(now)) } else { None };
    since.map_or(Span::ZERO, |since| now - since)
}
