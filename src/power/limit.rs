//! A power limit over time, and the hosts that it covers.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Schedule;
use crate::host::Host;
use crate::text::printable;
use crate::units::{Span, Time, Watts};

/// The hosts that share a limit.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Scope {
    /// All of them. This limit is the budget.
    Cluster,
    /// Those that have one value of an attribute, such as a rack.
    Group {
        /// Such as `rack`.
        attribute: Arc<str>,
        /// Such as `r1`.
        value: Arc<str>,
    },
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cluster => f.write_str("the cluster"),
            Self::Group { attribute, value } => write!(f, "{}={}", printable(attribute), printable(value)),
        }
    }
}

/// Limits for groups of hosts, by attribute and then by value. The value `*` stands for each value that is not listed.
///
/// A group's limit covers what the budget does, idle draw included. Groups may overlap.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct GroupLimits(pub BTreeMap<String, BTreeMap<String, Watts>>);

impl GroupLimits {
    /// Each group that `host` is in, with its limit.
    pub(super) fn of(&self, host: &Host) -> Vec<(Scope, Watts)> {
        let mut groups = Vec::new();
        for (attribute, limits) in &self.0 {
            for value in host.attributes.get(attribute).into_iter().flatten() {
                let listed = limits.iter().find(|(listed, _)| Host::is_same_value(value, listed));
                if let Some((value, &watts)) = listed.or_else(|| Some((value, limits.get("*")?))) {
                    let scope = Scope::Group { attribute: attribute.as_str().into(), value: value.as_str().into() };
                    groups.push((scope, watts));
                }
            }
        }
        groups
    }
}

/// A budget that was given during a run. It outlasts a restart, unless a new setting replaces it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct BudgetChange {
    /// The setting that the scheduler was started with.
    pub from: Option<Watts>,
    /// The new budget.
    pub to: Option<Watts>,
    /// When it was given.
    pub at: Time,
}

impl BudgetChange {
    /// The budget that holds for a scheduler that is started with `setting`.
    pub(crate) fn apply(change: Option<Self>, setting: Option<Watts>) -> Option<Watts> {
        match change {
            Some(change) if change.from == setting || setting.is_none() => change.to,
            _ => setting,
        }
    }
}

/// One limit: the figure that the user has set, and no more than its schedule allows.
#[derive(Debug, Clone)]
pub(crate) struct Limit {
    /// The figure in the settings.
    initial: Option<Watts>,
    /// The same, or the user's later change.
    set: Option<Watts>,
    schedule: Option<Schedule>,
    current: Option<Watts>,
    /// The steps of the schedule that are lower than all before them, in order of time.
    falls: Vec<(Time, Watts)>,
    next_step: Option<Time>,
}

impl Limit {
    pub(crate) fn new(watts: Option<Watts>, schedule: Option<Schedule>, now: Time) -> Self {
        let mut limit =
            Self { initial: watts, set: watts, schedule, current: None, falls: Vec::new(), next_step: None };
        limit.follow_schedule(now);
        limit
    }

    pub(crate) fn set(&mut self, watts: Option<Watts>, now: Time) {
        self.set = watts;
        self.follow_schedule(now);
    }

    /// Says whether a step of the schedule has come.
    pub(super) fn advance(&mut self, now: Time) -> bool {
        let is_due = self.next_step.is_some_and(|at| at <= now);
        if is_due {
            self.follow_schedule(now);
        }
        is_due
    }

    fn follow_schedule(&mut self, now: Time) {
        let (scheduled, ahead) = self.schedule.as_ref().map(|schedule| schedule.steps_from(now)).unzip();
        let ahead = ahead.unwrap_or_default();
        self.current = lower(self.set, scheduled);
        self.next_step = ahead.first().map(|(at, _)| *at);
        self.falls.clear();
        let mut lowest = self.current;
        for (at, watts) in ahead {
            if lowest.is_none_or(|lowest| watts < lowest) {
                lowest = Some(watts);
                self.falls.push((at, watts));
            }
        }
    }

    pub(super) fn as_set(&self) -> Option<Watts> {
        self.set
    }

    pub(super) fn current(&self) -> Option<Watts> {
        self.current
    }

    pub(super) fn falls(&self) -> &[(Time, Watts)] {
        &self.falls
    }

    pub(super) fn next_step(&self) -> Option<Time> {
        self.next_step
    }

    /// The highest limit that a task of this duration can hope for. A limit that the user has lowered may be raised
    /// again, so no task is given up for it.
    pub(super) fn best_for(&self, duration: Span) -> Option<Watts> {
        let set = self.initial.zip(self.set).map(|(initial, set)| initial.max(set));
        lower(set, self.schedule.as_ref().map(|schedule| schedule.highest_for(duration)))
    }
}

/// `None` is no limit.
fn lower(a: Option<Watts>, b: Option<Watts>) -> Option<Watts> {
    a.into_iter().chain(b).min()
}
