//! What wattpack and a supervisor send each other, as lines of JSON.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::engine::Ending;
use crate::units::Span;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Job {
    pub argv: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub directory: PathBuf,
    /// For stdout and stderr.
    pub output: [PathBuf; 2],
    pub kill_grace: Span,
    pub container: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Instruction {
    Start(Job),
    Stop,
    Pause,
    Resume,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum JobEvent {
    Started {
        group: i32,
    },
    PauseFailed,
    /// None of its processes is left.
    Ended(Ending, String),
}
