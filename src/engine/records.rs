//! What the engine has stored.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Attempt, AttemptId, Counts, Instance, SkipReason};
use crate::fetch::TaskResult;
use crate::host::{Host, HostId};
use crate::placement::Usage;
use crate::power::{AttemptEnergy, BudgetChange, HostEnergy, LearnedWatts, LimitRecord, PowerLevel, Sample, Scope};
use crate::units::{ClockOffset, Span, Time};
use crate::workload::{Fingerprint, Project, RunId, TaskKey};

/// A fact to store. Each replaces any earlier record of the same thing, except that energy adds up.
#[derive(Debug, Clone, PartialEq)]
pub enum Record {
    /// Our framework's id, or that we have none.
    Framework(Option<String>),
    /// An attempt that is new or has changed.
    Attempt(Attempt),
    /// An instance that has been tried.
    Instance {
        /// Its task.
        task: TaskKey,
        /// Its number in that task.
        index: u32,
        /// Where it stands.
        instance: Instance,
    },
    /// Why no more instances of a task will start or, with `None`, that they may again.
    Skipped(TaskKey, Option<SkipReason>),
    /// A host or, with `None`, that it is forgotten.
    Host(HostId, Option<StoredHost>),
    /// What a run has to work within from now on.
    PowerLevel(RunId, PowerLevel),
    /// What a kind of task takes.
    Runtime(LearnedRuntime),
    /// What a kind of task draws.
    Watts(LearnedWatts),
    /// What a project has used lately.
    Use(RecentUse),
    /// The changes that the user has made to a limit, and that still hold.
    Budget(Scope, Vec<BudgetChange>),
    /// No such change holds any more.
    BudgetsReset,
    /// How a limit was kept, from its last record up to this moment.
    Limit(Time, LimitRecord),
    /// How far the wall clock is now ahead.
    Clock(ClockOffset),
    /// What the meters show.
    Sample(Sample),
    /// The result of a fetched task.
    Result(Project, TaskResult),
    /// The tasks whose results the project's server has taken.
    Confirmed(Project, Vec<String>),
    /// More energy of an attempt.
    Energy(AttemptId, AttemptEnergy),
    /// More energy of the host of this name.
    HostEnergy(Arc<str>, HostEnergy),
    /// The end of a run.
    Ended {
        /// The run.
        run: RunId,
        /// When it ended.
        at: Time,
        /// The outcomes of its instances.
        counts: Counts,
    },
}

/// A host, as the store keeps it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StoredHost {
    pub(crate) host: Host,
    /// Since when the master has not listed it.
    pub(crate) missing_since: Option<Time>,
}

/// What instances have taken, by what they ran and on which class of host.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LearnedRuntime {
    pub(crate) fingerprint: Fingerprint,
    /// Empty for hosts that have none.
    pub(crate) class: Arc<str>,
    /// Of the latest instances.
    pub mean: Span,
    pub(crate) count: u32,
}

/// A project's use, as of some moment.
#[derive(Debug, Clone, PartialEq)]
pub struct RecentUse {
    pub(crate) project: Project,
    pub(crate) used: Usage,
    pub(crate) at: Time,
}

/// What earlier attempts have shown of their runtimes and watts.
#[derive(Debug, Clone, Default)]
pub struct Learned {
    pub(crate) runtimes: Vec<LearnedRuntime>,
    pub(crate) watts: Vec<LearnedWatts>,
}
