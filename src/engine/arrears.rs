//! Keeping room for a project that is behind its share. Going first is not enough where its tasks are the larger:
//! each core that came free would go to another project, for want of a second.

use super::timers::Timer;
use super::{Attempt, Engine};
use crate::placement::{Arrears, Entry, Usage};
use crate::units::Span;
use crate::workload::Project;

/// How far a project may fall behind another before room is kept for it.
const TOLERANCE: f64 = 1.02;
/// The hosts are chosen anew this often, and less often where that costs more.
const REVIEW_EVERY: Span = Span::whole(5);

impl Engine {
    /// The next task of the project that goes first, leaving deadlines aside.
    pub(super) fn most_deserving(&self) -> Option<&Entry> {
        let (mut heads, standing) =
            (self.queue.heads().peekable(), |entry: &Entry| self.shares.standings.standing(&entry.task.project));
        let tier = heads.peek()?.tier();
        heads.take_while(|entry| entry.tier() == tier).min_by(|a, b| standing(a).total_cmp(&standing(b)))
    }

    /// Whether `project` has had more than its due, beside that of `entry`.
    fn is_ahead_of(&self, project: &str, entry: &Entry) -> bool {
        let standings = &self.shares.standings;
        match (standings.account(project).share.is_backup(), entry.backup) {
            (theirs, ours) if theirs != ours => theirs,
            _ => standings.standing(project) > TOLERANCE * standings.standing(&entry.task.project),
        }
    }

    pub(super) fn review_arrears(&mut self) {
        let is_passed_over =
            |entry: &&Entry| self.queue.heads().any(|other| self.is_ahead_of(&other.task.project, entry));
        let behind = (self.shares.contenders.len() > 1).then(|| self.most_deserving().filter(is_passed_over)).flatten();
        let Some(entry) = behind else { return self.arrears = None };
        let (project, task) = (entry.task.project.clone(), entry.key);
        if self.timers.is_set(&Timer::Arrears) {
            self.arrears =
                self.arrears.take().filter(|owed| owed.project == project).map(|owed| Arrears { task, ..owed });
            return;
        }
        let is_rivals =
            |attempt: &Attempt| self.task(attempt.task).is_some_and(|task| self.is_ahead_of(&task.project, entry));
        let opening = self.prospect(is_rivals).opening(entry, self.instances_owed(entry));
        self.arrears = opening.map(|opening| Arrears { project, task, keep: opening.keep });
        self.timers.set(Timer::Arrears, self.now + REVIEW_EVERY + Span::from_thousandths(self.live.len() as i64));
    }

    /// How many instances of `entry` would bring what its project runs up to its share, and at least one.
    fn instances_owed(&self, entry: &Entry) -> usize {
        let (shares, project) = (&self.shares, &entry.task.project);
        let is_active = |name: &&Project| *name == project || shares.running(name) > 0.0;
        let parts = shares.standings.parts(shares.contenders.iter().filter(is_active));
        let due = parts.get(project).map_or(0.0, |(_, share)| *share)
            * parts.keys().map(|name| shares.running(name)).sum::<f64>();
        let size = Usage::of(entry.task.need).dominant_share_of(shares.standings.capacity);
        (((due - shares.running(project)) / size) as usize).min(entry.waiting as usize).max(1)
    }
}
