//! One task of a workload.

use std::collections::BTreeMap;
use std::mem::offset_of;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Program, Selector, Sweep};
use crate::host::Host;
use crate::prefetch::{prefetch_front, with_lookahead};
use crate::resources::Resources;
use crate::units::{ClockOffset, Cores, Span, Time, Watts};

/// A project's name.
pub type Project = Arc<str>;

/// The number of a run in its state folder, from 1.
pub type RunId = u32;

/// A task of a run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TaskKey {
    /// The run that it belongs to.
    pub run: RunId,
    /// Its position in the workload, from 0.
    pub index: u32,
}

/// Work that a workload lists. Each of its instances runs the same program.
// Sorting a large queue is bound by the memory that it reads, so the fields that it needs stay together, at the front.
#[derive(Debug, Clone, PartialEq)]
#[repr(C)]
pub struct Task {
    /// A higher one goes first.
    pub priority: i32,
    /// How many copies run.
    pub instances: u32,
    /// Whose share it uses.
    pub project: Project,
    /// The tasks that it starts with.
    pub gang: Option<Arc<Gang>>,
    /// Where it may run.
    pub selector: Arc<Selector>,
    /// Watts on hosts of each class.
    pub class_watts: Arc<BTreeMap<String, Watts>>,
    /// Of one instance. Its watts hold on a host whose class is not in `class_watts`.
    pub need: Resources,
    /// How long an instance is expected to take.
    pub runtime: Option<Span>,
    /// After this an attempt is stopped, and has failed.
    pub timeout: Option<Span>,
    /// Whether an attempt may be stopped, and run again, to keep a power limit.
    pub preemptible: bool,
    /// Whether an attempt that may still be running is never replaced.
    pub at_most_once: bool,
    /// Whether the watts of `need` are declared or assumed.
    pub basis: Basis,
    /// In its gang.
    pub role: Role,
    /// Unique in the workload.
    pub name: String,
    /// The classes whose watts have been measured, with "" for hosts that have none. A file gives no such thing.
    pub measured: Arc<[Arc<str>]>,
    /// What it runs.
    pub program: Program,
    /// The parameters of its instances.
    pub sweep: Option<Arc<Sweep>>,
    /// How often an instance that has failed runs again.
    pub retries: u32,
    /// No instance starts before this.
    pub not_before: Option<Moment>,
    /// By when all its instances should have finished.
    pub deadline: Option<Moment>,
    /// Positions in the workload of the tasks that must finish first.
    pub after: Vec<u32>,
    /// Other runs that must finish first, rising.
    pub after_runs: Arc<[RunId]>,
}

/// A time in a run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(untagged)]
pub enum Moment {
    /// From the run's start.
    After(Span),
    /// By the wall clock.
    At(Time),
}

impl Moment {
    /// By the scheduler's clock, in a run that `started` then.
    pub fn time(self, started: Time, offset: ClockOffset) -> Time {
        match self {
            Self::After(span) => started + span,
            Self::At(wall) => offset.from_wall(wall),
        }
    }

    pub(crate) fn is_date(self) -> bool {
        matches!(self, Self::At(_))
    }
}

/// What a task really does, where that is not what it declares.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Actual {
    /// When it is submitted, from the simulation's start.
    pub arrival: Span,
    pub runtime: Option<Span>,
    /// In order, and never empty.
    pub watts: Option<Arc<[DrawPhase]>>,
}

impl Actual {
    /// Of an attempt that has run for this long.
    pub(crate) fn mean_watts(&self, duration: Span) -> Option<Watts> {
        let (last, earlier) = self.watts.as_deref()?.split_last()?;
        let mut left = duration.max(Span::from_thousandths(1));
        let whole = left.as_f64();
        let mut mean = Watts::ZERO;
        for phase in earlier {
            mean += phase.watts.scaled(phase.length.min(left).as_f64() / whole);
            left = left.saturating_sub(phase.length);
        }
        Some(mean + last.watts.scaled(left.as_f64() / whole))
    }
}

/// A part of a simulated task's life. The last one lasts to its end.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct DrawPhase {
    /// What it draws above idle.
    pub watts: Watts,

    pub length: Span,
}

/// Where a figure for watts comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Basis {
    /// The workload gives it.
    Declared,
    /// At 10 W a core.
    Assumed,
    /// Meters have shown it.
    Measured,
    /// In a simulation, the truth.
    Actual,
}

impl Task {
    /// What an instance draws on a host of a class.
    pub fn watts_on(&self, class: Option<&str>) -> (Watts, Basis) {
        let (watts, basis) = match class.and_then(|class| Host::look_up(&self.class_watts, class)) {
            Some(&watts) => (watts, Basis::Declared),
            None => (self.need.watts, self.basis),
        };
        let is_measured = self.measured.iter().any(|measured| **measured == *class.unwrap_or_default());
        (watts, if is_measured { Basis::Measured } else { basis })
    }

    /// What an instance needs on a host.
    pub fn need_on(&self, host: &Host) -> Resources {
        if self.class_watts.is_empty() { self.need } else { self.need.with_watts(self.watts_on(host.class()).0) }
    }

    /// The most that an instance needs on any host.
    pub fn greatest_need(&self) -> Resources {
        self.need.with_watts(self.class_watts.values().copied().fold(self.need.watts, Watts::max))
    }

    /// The least that an instance needs on any host.
    pub fn least_need(&self) -> Resources {
        self.need.with_watts(self.class_watts.values().copied().fold(self.need.watts, Watts::min))
    }
}

/// Gives the `items` in order, and prefetches the fields that the queue reads of the `task` of each.
pub(crate) fn prefetching_tasks<T>(
    items: &[T],
    task: impl Fn(&T) -> &Task + Clone,
) -> impl Iterator<Item = &T> + Clone {
    with_lookahead(items).map(move |(item, ahead)| {
        prefetch_front(task(ahead), offset_of!(Task, name));
        item
    })
}

/// The draw taken for work that declares none.
pub(crate) fn assumed_watts(cpu: Cores) -> Watts {
    Watts::from_thousandths(cpu.thousandths()).times(10)
}

/// Tasks that start together or not at all.
#[derive(Debug, PartialEq, Eq)]
pub struct Gang {
    /// As the workload gives it.
    pub name: String,
    /// Positions in the workload, rising.
    pub tasks: Vec<u32>,
    /// The instances of them all, each of which is a member.
    pub size: u32,
}

/// What a member does in its gang.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Role {
    /// A parameter server.
    Server,
    /// Any other member.
    #[default]
    Worker,
}

impl Role {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Server => "ps",
            Self::Worker => "worker",
        }
    }
}
