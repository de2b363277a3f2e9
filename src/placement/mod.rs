//! Which waiting instance starts on which host. Nothing here does I/O or reads a clock.
//!
//! A [`Policy`] chooses, and a [`Round`] refuses whatever would break a limit, a constraint or a priority.

mod explain;
pub mod policies;
mod queue;
mod round;

use serde::{Deserialize, Serialize};

pub use explain::{Explainer, Reason};
pub use queue::{Entry, Position, Queue};
pub use round::{Round, SiteIndex};

use crate::host::{Host, HostId};
use crate::resources::Resources;
use crate::units::{Span, Time, Watts};

pub type RunId = u32;

/// A task of a run, by its position in the workload.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TaskKey {
    pub run: RunId,
    pub index: u32,
}

/// A rule for choosing among the placements that are allowed.
pub trait Policy: Send {
    /// A rank for each entry. Within one priority, lower ranks come first, and equal ranks keep their file order.
    /// It is asked again when the tasks, the hosts or the estimates change.
    fn rank(&self, outlook: &Outlook<'_>) -> Vec<f64>;

    /// Places tasks of one priority. A round calls this for each priority that has a task that fits, highest first.
    fn place(&mut self, round: &mut Round<'_, '_>);
}

/// All the work, and all that it can run on.
#[derive(Debug, Clone, Copy)]
pub struct Outlook<'a> {
    /// Every task in file order, run after run.
    pub entries: &'a [Entry],
    pub hosts: &'a [&'a Host],
    /// The budget, less idle draw.
    pub power: Watts,
}

/// A host with all that is on offer there.
#[derive(Debug, Clone, Copy)]
pub struct Site<'a> {
    pub host: &'a Host,
    pub room: Resources,
    /// Until the host goes down for maintenance.
    pub time_left: Span,
    /// Whether it ran any task before this round.
    pub busy: bool,
}

/// Budget and room that are kept for a task that has waited too long. They bind no task of higher priority.
#[derive(Debug, Clone, PartialEq)]
pub struct Earmark {
    pub task: TaskKey,
    pub host: HostId,
    pub need: Resources,
    /// The part of the budget that is kept: what it needs, less what the last attempt in its way will free.
    pub watts: Watts,
    /// When the room and the budget are expected to be free. A task that will have ended by then is not bound.
    pub due: Time,
}

impl Earmark {
    /// The two ways for another task to use a site and the budget: beside what is kept, or in time.
    fn leaves<'a>(&self, site: Site<'a>, limits: Limits<'_>) -> [(Site<'a>, Watts); 2] {
        let room = if site.host.id == self.host { site.room - self.need } else { site.room };
        let time_left = site.time_left.min(self.due - limits.now);
        [(Site { room, ..site }, limits.headroom - self.watts), (Site { time_left, ..site }, limits.headroom)]
    }
}

/// What binds all hosts together.
#[derive(Debug, Clone, Copy)]
pub struct Limits<'a> {
    pub now: Time,
    /// What is left of the power budget.
    pub headroom: Watts,
    pub earmark: Option<&'a Earmark>,
}

/// One instance to start.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Placement {
    pub task: TaskKey,
    pub position: Position,
    pub site: SiteIndex,
    pub need: Resources,
}

/// Decides one round, and takes what it places out of `queue`.
pub fn decide(policy: &mut dyn Policy, queue: &mut Queue, sites: &[Site<'_>], limits: Limits<'_>) -> Vec<Placement> {
    let mut round = Round::new(queue, sites, limits);
    while round.open_next_priority() {
        policy.place(&mut round);
    }
    round.into_placements()
}

impl<'a> Site<'a> {
    /// A host on which nothing runs and no maintenance is due.
    pub fn empty(host: &'a Host) -> Self {
        Self { host, room: host.total, time_left: Span::UNLIMITED, busy: false }
    }

    /// What an instance of `entry` would take here, if it may start.
    pub fn admits(&self, entry: &Entry, headroom: Watts) -> Option<Resources> {
        let need = entry.task.need_on(self.host);
        (need.fits_in(&self.room) && need.watts <= headroom && self.suits(entry)).then_some(need)
    }

    /// Whether `entry` could start here, given room and budget.
    pub fn suits(&self, entry: &Entry) -> bool {
        entry.time_needed() < self.time_left
            && entry.task.selector.admits(self.host)
            && !entry.shunned.contains(&self.host.id)
    }
}

impl Limits<'_> {
    /// No budget and no earmark.
    pub fn none(now: Time) -> Self {
        Self { now, headroom: Watts::UNLIMITED, earmark: None }
    }

    /// Whether a round would find any waiting task that fits `site`.
    pub fn allow_any_on(&self, queue: &Queue, site: &Site<'_>) -> bool {
        let Some(first) = queue.first_fit(queue.all(), site, self.headroom) else { return false };
        let Some((earmark, starved)) = self.earmark.and_then(|earmark| Some((earmark, queue.waiting(earmark.task)?)))
        else {
            return true;
        };
        let takes_any = |(left, headroom)| queue.first_fit(queue.all(), &left, headroom).is_some();
        queue[first].task.priority > starved.task.priority
            || site.admits(starved, self.headroom).is_some()
            || earmark.leaves(*site, *self).into_iter().any(takes_any)
    }

    /// False only if the budget leaves nothing for any waiting task, wherever it might run.
    pub fn may_afford_any(&self, queue: &Queue) -> bool {
        let affords = |positions, watts| queue.has_any_within(positions, watts);
        match self
            .earmark
            .filter(|earmark| earmark.due <= self.now)
            .and_then(|earmark| Some((earmark, queue.position(earmark.task)?)))
        {
            None => affords(queue.all(), self.headroom),
            Some((earmark, starved)) => {
                affords(starved..starved + 1, self.headroom)
                    || affords(0..queue.priority_of(starved).start, self.headroom)
                    || affords(queue.all(), self.headroom - earmark.watts)
            }
        }
    }
}
