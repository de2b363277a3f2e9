//! Where an instance stands, and what the end of an attempt means for it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::backoff::Backoff;
use crate::engine::AttemptId;
use crate::host::HostId;
use crate::units::{Span, Time};
use crate::workload::RunId;

/// The wait before an instance is tried again.
pub(in crate::engine) const RETRY: Backoff = Backoff { first: Span::whole(1), max: Span::whole(300) };

/// One of a task's `inst` copies.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Instance {
    /// Where it stands.
    pub state: InstanceState,
    /// How often it has been launched.
    pub attempts: u32,
    /// Attempts that failed by their own fault.
    pub failures: u32,
    /// Attempts that went down with their host.
    pub losses: u32,
    /// The host of each attempt that failed to launch, or failed by that host's fault.
    pub launch_failures: Vec<HostId>,
}

/// Where an instance stands. The last three are its outcome.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum InstanceState {
    /// It has yet to start, or to start again.
    Waiting {
        /// It does not start before then.
        until: Time,
    },
    /// This attempt runs it.
    Running(AttemptId),
    /// A member of a gang whose attempt is over. Once all are, they share one outcome.
    #[serde(rename = "parked")]
    AwaitingGang(AttemptId, AttemptOutcome),
    /// This attempt has failed at once, which may be its host's fault.
    AwaitingVerdict(AttemptId),
    /// An attempt succeeded.
    Finished,
    /// With the attempt that decided it.
    Failed(AttemptId),
    /// It was cancelled, could never fit, or came after a task that did not finish.
    NotRun,
}

impl Default for InstanceState {
    fn default() -> Self {
        Self::Waiting { until: Time::default() }
    }
}

impl InstanceState {
    /// Whether it has no outcome yet.
    pub fn is_open(self) -> bool {
        matches!(self, Self::Waiting { .. } | Self::Running(_) | Self::AwaitingGang(..) | Self::AwaitingVerdict(_))
    }

    pub(super) fn is_waiting(self) -> bool {
        matches!(self, Self::Waiting { .. })
    }
}

/// What the end of an attempt means for its instance. In a gang, the members' worst outcome (the last in this order)
/// applies to all.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AttemptOutcome {
    /// It succeeded.
    Finished,
    /// It was stopped because another member of its gang failed or was lost.
    Stopped,
    /// By its own fault or, in a gang, perhaps because it lost a peer. It costs a retry.
    Failed,
    /// By the cluster's fault. It may start again at this time, at no cost.
    #[serde(rename = "setback")]
    Requeued(Time),
    /// It may not start again.
    Fatal,
    /// The user has given it up.
    Cancelled,
}

impl AttemptOutcome {
    /// The next state of an instance whose `failures` count this outcome too. `attempt` is the one that decided it.
    pub(super) fn next_state(self, attempt: AttemptId, failures: u32, retries: u32, now: Time) -> InstanceState {
        match self {
            Self::Finished => InstanceState::Finished,
            Self::Stopped => InstanceState::Waiting { until: now },
            Self::Failed if failures <= retries => InstanceState::Waiting { until: now + RETRY.delay(failures) },
            Self::Requeued(until) => InstanceState::Waiting { until },
            Self::Failed | Self::Fatal => InstanceState::Failed(attempt),
            Self::Cancelled => InstanceState::NotRun,
        }
    }
}

/// Why no more instances of a task will start.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SkipReason {
    /// By the user.
    Cancelled,
    /// It could never fit. The reason is kept as text, since it outlasts the hosts that it speaks of.
    #[serde(rename = "unfit")]
    Unschedulable(String),
    /// It comes after the task at this position, which did not finish.
    Blocked(u32),
    /// It comes after this run, which did not finish.
    BlockedByRun(RunId),
}

/// Instances by where they stand.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Counts {
    /// Those that have yet to start, or to start again.
    pub waiting: u32,
    /// Those that have a live attempt, or whose last attempt has yet to be judged.
    pub running: u32,
    /// Those that succeeded.
    pub finished: u32,
    /// Those that have no try left.
    pub failed: u32,
    /// Those that were cancelled, could never fit, or came after a task that did not finish.
    pub not_run: u32,
}

impl Counts {
    fn of(&mut self, state: InstanceState) -> &mut u32 {
        match state {
            InstanceState::Waiting { .. } => &mut self.waiting,
            InstanceState::Running(_) | InstanceState::AwaitingGang(..) | InstanceState::AwaitingVerdict(_) => {
                &mut self.running
            }
            InstanceState::Finished => &mut self.finished,
            InstanceState::Failed(_) => &mut self.failed,
            InstanceState::NotRun => &mut self.not_run,
        }
    }

    pub(super) fn shift(&mut self, count: u32, from: InstanceState, to: InstanceState) {
        *self.of(from) -= count;
        *self.of(to) += count;
    }

    /// Those that have no outcome yet.
    pub fn open(&self) -> u32 {
        self.waiting + self.running
    }

    /// All of them.
    pub fn total(&self) -> u32 {
        self.open() + self.finished + self.failed + self.not_run
    }

    /// Whether every one has finished.
    pub fn are_all_finished(&self) -> bool {
        self.finished == self.total()
    }
}

/// Such as "3 of 4 finished, 1 running".
impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} finished", self.finished, self.total())?;
        let rest =
            [(self.running, "running"), (self.waiting, "waiting"), (self.failed, "failed"), (self.not_run, "not run")];
        for (count, word) in rest.into_iter().filter(|(count, _)| *count > 0) {
            write!(f, ", {count} {word}")?;
        }
        Ok(())
    }
}
