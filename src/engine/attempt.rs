//! One try at running one instance.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::host::HostId;
use crate::placement::TaskKey;
use crate::power::Metered;
use crate::resources::Resources;
use crate::units::{Span, Time};
use crate::workload::Basis;

/// Unique in a store, and rising.
pub type AttemptId = u64;

/// Never launched. Asking after it on a host shows what the master knows of that host.
pub const NO_ATTEMPT: AttemptId = 0;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub id: AttemptId,
    pub task: TaskKey,
    pub instance: u32,
    /// From 1, within its instance.
    pub number: u32,
    pub host: HostId,
    pub host_name: Arc<str>,
    pub locator: Arc<str>,
    pub slot: u32,
    /// Its watts count against the budget from `launched` until `ended`.
    pub need: Resources,
    pub basis: Basis,
    pub state: State,
    pub stop: Option<Stop>,
    /// Its framework was removed: the master is killing it, and its updates are lost.
    pub orphaned: bool,
    pub message: String,
    pub launched: Time,
    pub started: Option<Time>,
    pub unreachable_since: Option<Time>,
    pub ended: Option<Time>,
    /// As the store has it. The engine does not keep it up.
    pub metered: Metered,
}

impl Attempt {
    /// How long it has drawn power, up to `until`.
    pub fn life(&self, until: Time) -> Span {
        if self.state == State::Dropped {
            Span::ZERO
        } else {
            self.ended.map_or(until, |ended| ended.min(until)) - self.launched
        }
    }

    /// Above idle: by the meters, and by its figure for any time that they did not cover.
    pub fn joules(&self, until: Time) -> f64 {
        let joules =
            self.metered.joules + self.need.watts.as_f64() * (self.life(until) - self.metered.covered).as_f64();
        (joules.max(0.0) * 1000.0).round() / 1000.0
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Staging,
    Running,
    Unreachable,
    Finished,
    /// By its own fault, a timeout included.
    Failed,
    LaunchFailed,
    Dropped,
    Killed,
    Lost,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Staging => "staging",
            Self::Running => "running",
            Self::Unreachable => "unreachable",
            Self::Finished => "finished",
            Self::Failed => "failed",
            Self::LaunchFailed => "failed to launch",
            Self::Dropped => "dropped",
            Self::Killed => "killed",
            Self::Lost => "lost",
        }
    }
}

/// Why we want an attempt stopped.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    TimedOut,
    Cancelled,
    Interrupted,
    /// Another attempt has taken over its instance.
    Superseded,
    /// Another member of its gang did not make it.
    GangDown,
}
