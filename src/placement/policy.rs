//! What a scheduling policy is.

use std::collections::BTreeMap;

use super::{Entry, Round};
use crate::host::Host;
use crate::power::SignalKind;
use crate::resources::Resources;
use crate::units::{Time, Watts};
use crate::workload::{Project, Share};

/// A rule for choosing among the placements that are allowed. `examples/own_policy.rs` has one.
pub trait Policy: Send {
    /// A rank for each entry. Within one priority and project, lower ranks come first, and equal ranks keep their
    /// file order. It is asked again when the tasks, the hosts or the estimates change.
    fn rank(&self, outlook: &Outlook<'_>) -> Vec<f64>;

    /// Takes a turn: places tasks of one priority and project, until none fits. A round may have several turns.
    fn place(&mut self, round: &mut Round<'_, '_>);

    /// Is asked before a run starts, if it is the only one and every task has a runtime. The layout is then followed in
    /// this policy's place, for as long as those runtimes prove true.
    fn lay_out(&self, _batch: &Batch<'_>) -> Option<Layout> {
        None
    }

    /// With a signal, tasks are held back until the time at which it is lowest, as far as their deadlines allow.
    fn follows(&self) -> Option<SignalKind> {
        None
    }
}

/// A run of which nothing has started, and which has the cluster to itself.
#[derive(Debug, Clone, Copy)]
pub struct Batch<'a> {
    /// Its tasks and the hosts.
    pub outlook: Outlook<'a>,
    /// As its file gives them.
    pub shares: &'a BTreeMap<Project, Share>,
    /// Before its schedule.
    pub budget: Option<Watts>,
    /// What the wall clock shows.
    pub starts_at: Time,
    /// Whether the hosts have meters.
    pub has_meters: bool,
}

/// How one batch is to be run.
pub struct Layout {
    /// It ranks and places the batch's tasks.
    pub policy: Box<dyn Policy>,
    /// Which task gets a reservation meanwhile.
    pub reserves_for: ReserveFor,
}

/// Which waiting task has room kept for it, so that smaller ones cannot take that.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum ReserveFor {
    /// One that has waited long or is about to miss its deadline, as without a layout.
    #[default]
    Starving,
    /// The first in the queue, at once. Others may only backfill.
    First,
    /// None.
    Nobody,
}

/// All the work, and all that it can run on.
#[derive(Debug, Clone, Copy)]
pub struct Outlook<'a> {
    /// Every task in file order, run after run.
    pub entries: &'a [Entry],
    /// The hosts that are there, or may come back.
    pub hosts: &'a [&'a Host],
    /// The budget, less idle draw.
    pub power: Watts,
}

impl Outlook<'_> {
    /// The sum of the hosts' resources, with no more watts than the budget leaves.
    pub fn capacity(&self) -> Resources {
        capacity(self.hosts.iter().copied(), self.power)
    }
}

/// All that `hosts` have, with no more watts than `power`.
pub(crate) fn capacity<'a>(hosts: impl Iterator<Item = &'a Host>, power: Watts) -> Resources {
    let total: Resources = hosts.map(|host| host.total).sum();
    total.with_watts(total.watts.min(power))
}
