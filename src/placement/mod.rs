//! Which waiting instance starts on which host. Nothing here does I/O or reads a clock.
//!
//! A [`Policy`] chooses, and a [`Round`] refuses whatever would break a limit or a constraint. [`decide`] gives the
//! policy its turns by priority and fair share, and places gangs itself.

mod bound;
mod deadlines;
mod entry;
mod explain;
pub mod gang;
mod limits;
pub mod policies;
mod queue;
mod round;
mod shares;
mod turns;

use serde::{Deserialize, Serialize};

pub use deadlines::mark_urgent;
pub use entry::{Entry, Lane, Tier, each_dependency};
pub use explain::{Explainer, Reason};
pub use limits::{Arrears, Cut, Earmark, Keep, Limits, Margin};
pub use queue::{Position, Queue};
pub use round::{Round, SiteIndex};
pub use shares::{Account, Parts, Standings, Usage};
pub use turns::decide;

use crate::host::Host;
use crate::resources::Resources;
use crate::units::{Span, Watts};

pub type RunId = u32;

/// A task of a run, by its position in the workload.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TaskKey {
    pub run: RunId,
    pub index: u32,
}

/// A rule for choosing among the placements that are allowed. `examples/own_policy.rs` has one.
pub trait Policy: Send {
    /// A rank for each entry. Within one priority and project, lower ranks come first, and equal ranks keep their
    /// file order. It is asked again when the tasks, the hosts or the estimates change.
    fn rank(&self, outlook: &Outlook<'_>) -> Vec<f64>;

    /// Takes a turn: places tasks of one priority and project, until none fits. A round may have several turns.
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

impl Outlook<'_> {
    pub fn capacity(&self) -> Resources {
        capacity(self.hosts.iter().copied(), self.power)
    }
}

/// All that `hosts` have, with no more watts than `power`.
pub fn capacity<'a>(hosts: impl Iterator<Item = &'a Host>, power: Watts) -> Resources {
    let total: Resources = hosts.map(|host| host.total).sum();
    total.with_watts(total.watts.min(power))
}

/// A host with all that is on offer there.
#[derive(Debug, Clone, Copy)]
pub struct Site<'a> {
    pub host: &'a Host,
    pub room: Resources,
    /// Until the host goes down for maintenance.
    pub time_left: Span,
    /// Whether it ran any task before this turn.
    pub busy: bool,
    /// Only a host with a working meter has one.
    pub margin: Option<&'a Margin>,
}

/// One instance to start.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Placement {
    pub task: TaskKey,
    pub position: Position,
    pub site: SiteIndex,
    pub need: Resources,
    /// What the budget keeps free for it beyond its need, until it is measured.
    pub margin: Watts,
}

impl<'a> Site<'a> {
    /// A host on which nothing runs and no maintenance is due.
    pub fn empty(host: &'a Host) -> Self {
        Self { host, room: host.total, time_left: Span::UNLIMITED, busy: false, margin: None }
    }

    /// What an instance of `entry` would take here, if it may start.
    pub fn admits(&self, entry: &Entry, headroom: Watts) -> Option<Resources> {
        let need = entry.task.need_on(self.host);
        (need.fits_in(&self.room) && need.watts + self.margin_for(entry) <= headroom && self.suits(entry))
            .then_some(need)
    }

    pub fn margin_for(&self, entry: &Entry) -> Watts {
        self.margin.map_or(Watts::ZERO, |margin| margin.of(entry, self.host))
    }

    /// Whether `entry` could start here, given room and budget.
    pub fn suits(&self, entry: &Entry) -> bool {
        entry.time_needed() < self.time_left
            && entry.task.selector.admits(self.host)
            && !entry.shunned.contains(&self.host.id)
    }
}
