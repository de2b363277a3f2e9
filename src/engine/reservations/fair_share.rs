//! The reservation for a project that is behind its share.
//!
//! Going first is not enough for a project whose tasks are the larger. With 2-core tasks, it would see each single
//! core that comes free go to another project's 1-core task.

use super::forecast::AvailabilityForecast;
use crate::engine::attempts::LiveAttempt;
use crate::engine::context::Context;
use crate::engine::state::State;
use crate::placement::{Entry, FairShareUsage, Purpose, Reservation, Usage};
use crate::units::{Span, Time};
use crate::workload::Project;

/// How far a project may fall behind another before room is kept for it.
const TOLERANCE: f64 = 1.02;
/// The hosts are chosen anew this often, and less often where that costs more.
const REVIEW_INTERVAL: Span = Span::whole(5);
const REVIEW_INTERVAL_PER_ATTEMPT: Span = Span::from_thousandths(1);

#[derive(Debug, Default)]
pub(super) struct FairSharePlanner {
    next_review: Time,
}

impl FairSharePlanner {
    /// The reservation that is to hold now.
    pub(super) fn review(
        &mut self,
        current: Option<Reservation>,
        state: &State,
        cx: &mut Context,
    ) -> Option<Reservation> {
        let usage = state.fair_share.usage();
        let next = state.fair_share.is_contested().then(|| state.fair_share.next_in_turn(&state.queue))??;
        let is_ahead = is_ahead_of(next, usage);
        if !state.queue.heads().any(|other| is_ahead(&other.task.project)) {
            return None;
        }
        if !cx.has_reached(self.next_review) {
            let current = current.filter(|current| current.project == next.task.project)?;
            return Some(Reservation::new(Purpose::FairShare, next, current.room, current.start));
        }
        self.next_review = cx.now + REVIEW_INTERVAL + REVIEW_INTERVAL_PER_ATTEMPT.times(state.attempts.len() as i64);
        cx.wake_at(self.next_review);

        // Reserving room that the project's own attempts hold would gain it nothing.
        let is_rivals =
            |live: &LiveAttempt| state.runs.task(live.attempt.task).is_some_and(|task| is_ahead(&task.project));
        let opening = AvailabilityForecast::new(state, is_rivals, cx.now).opening(next, instances_owed(next, state))?;
        Some(Reservation::new(Purpose::FairShare, next, opening.room, cx.now))
    }
}

/// Whether a project has had more for its share than that of `entry`. A backup is ahead of any other.
fn is_ahead_of(entry: &Entry, usage: &FairShareUsage) -> impl Fn(&str) -> bool {
    let level = TOLERANCE * usage.per_share(&entry.task.project);
    move |project| match usage.of(project) {
        other if other.share.is_backup() != entry.backup => other.share.is_backup(),
        other => other.per_share(usage.capacity) > level,
    }
}

/// How many instances of `entry` would bring what its project runs up to its share, and at least one.
fn instances_owed(entry: &Entry, state: &State) -> usize {
    let usage = state.fair_share.usage();
    let project = &entry.task.project;
    let size = |resources| Usage::of(resources).dominant_share_of(usage.capacity);
    let running = |project: &Project| size(state.fair_share.running(project));
    let active = usage.parts(state.fair_share.contenders().filter(|other| *other == project || running(other) > 0.0));
    let due = active.get(project).map_or(0.0, |parts| parts.share) * active.keys().map(running).sum::<f64>();
    let owed = (due - running(project)) / size(entry.task.need);
    (owed as usize).min(entry.waiting as usize).max(1)
}
