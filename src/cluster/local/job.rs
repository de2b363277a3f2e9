//! What wattpack and a supervisor send each other, as lines of JSON.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::account::UnixAccount;
use crate::engine::{AttemptStats, Ending, PartDone};
use crate::units::Span;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Job {
    pub argv: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub directory: PathBuf,
    /// For stdout and stderr.
    pub output: [PathBuf; 2],
    pub progress_file: PathBuf,
    /// If it is not to run as ourselves.
    pub account: Option<UnixAccount>,
    pub kill_grace: Span,
    /// No other attempt on this machine has the same.
    pub mark: String,
    pub is_container: bool,
}

impl Job {
    /// The name of its container.
    pub(super) fn container(&self) -> Option<&str> {
        self.is_container.then_some(&self.mark)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Instruction {
    Start(Box<Job>),
    Stop,
    Pause,
    Resume,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum JobEvent {
    Started,
    /// Something keeps any task from starting, as this says.
    CannotStart(String),
    PauseFailed,
    /// Its output has waited this much longer for space on the disk.
    Stalled(Span),
    /// Some of its output cannot be kept, as this says.
    OutputLost(String),
    Used(AttemptStats),
    Progressed(PartDone),
    /// None of its processes is left.
    Ended(Ending, String, AttemptStats),
}

impl JobEvent {
    /// Of an attempt that has used nothing, or of which that is not known.
    pub(super) fn ended(ending: Ending, message: impl Into<String>) -> Self {
        Self::Ended(ending, message.into(), AttemptStats::default())
    }

    /// From a supervisor to wattpack.
    pub(super) fn send(self) {
        Self::send_together([self]);
    }

    /// They wake wattpack once, and are stored in one commit.
    pub(super) fn send_together(events: impl IntoIterator<Item = Self>) {
        let lines: Result<String, _> =
            events.into_iter().map(|event| Ok::<_, serde_json::Error>(serde_json::to_string(&event)? + "\n")).collect();
        // If wattpack has exited, we find out when the instruction pipe closes.
        let _ = lines.map(|lines| io::stdout().write_all(lines.as_bytes()));
    }
}
