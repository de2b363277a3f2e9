//! What the API answers, which is also what `--json` prints.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::engine::{Attempt, AttemptId, Counts, PowerStatus, ProjectStatus, RunStatus, State, TaskStatus};
use crate::history::{Ledger, Totals};
use crate::placement::RunId;
use crate::store::RunInfo;
use crate::units::{Span, Time, Watts};
use crate::workload::{Basis, Project};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Live,
    /// Unfinished, with no scheduler.
    Detached,
    Ended,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RunView {
    pub run: RunId,
    pub state: Phase,
    pub file: String,
    /// Empty for the scheduler's own machine.
    pub cluster: String,
    pub served: bool,
    pub fetched_from: Option<Project>,
    /// In milliseconds since 1970.
    pub started_ms: Time,
    pub ended_ms: Option<Time>,
    #[serde(flatten)]
    pub counts: Counts,
    /// Of the whole cluster. This and what follows are left out of a list, and for a run that has ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub power: Option<PowerStatus>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held_back_by: Option<String>,
    #[serde(default)]
    pub unreachable_hosts: BTreeSet<Arc<str>>,
}

impl RunView {
    pub(super) fn new(info: RunInfo, state: Phase, counts: Counts) -> Self {
        let RunInfo {
            id: run, file, cluster, served, origin: fetched_from, started: started_ms, ended: ended_ms, ..
        } = info;
        let (power, held_back_by, unreachable_hosts) = Default::default();
        Self {
            run,
            state,
            file,
            cluster,
            served,
            fetched_from,
            started_ms,
            ended_ms,
            counts,
            power,
            held_back_by,
            unreachable_hosts,
        }
    }

    pub(super) fn with(info: RunInfo, state: Phase, status: RunStatus) -> Self {
        let RunStatus { counts, power, held_back_by, unreachable_hosts, .. } = status;
        Self {
            power: (state != Phase::Ended).then_some(power),
            held_back_by,
            unreachable_hosts,
            ..Self::new(info, state, counts)
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RunList {
    /// The latest first.
    pub runs: Vec<RunView>,
    /// `before` for the next page, if there may be one.
    pub next_before: Option<RunId>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Status {
    #[serde(flatten)]
    pub run: RunView,
    #[serde(flatten)]
    pub totals: Totals,
    #[serde(flatten)]
    pub ledger: Ledger,
    pub projects: Vec<ProjectStatus>,
    pub tasks: Vec<TaskView>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TaskView {
    #[serde(flatten)]
    pub status: TaskStatus,
    pub energy_j: f64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TaskList {
    pub tasks: Vec<TaskStatus>,
    /// `from` for the next page, if there is one.
    pub next_from: Option<u32>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Why {
    pub run: RunId,
    pub state: Phase,
    #[serde(flatten)]
    pub status: TaskStatus,
    /// Its project's share and use, while the run is live.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project_status: Option<ProjectStatus>,
    pub attempts: Vec<AttemptView<String>>,
}

/// `Text` is borrowed where millions are written.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct AttemptView<Text> {
    pub id: AttemptId,
    pub task: Text,
    pub instance: u32,
    pub attempt: u32,
    pub host: Text,
    pub state: State,
    pub start_s: Span,
    pub end_s: Option<Span>,
    /// What it was counted as.
    pub watts: Watts,
    pub watts_basis: Basis,
    pub energy_j: f64,
    /// For how much of its time meters saw it. The rest of its energy is by `watts`.
    pub metered_s: Span,
    pub message: Text,
}

impl<'a, Text: From<&'a str>> AttemptView<Text> {
    pub fn new(attempt: &'a Attempt, task: &'a str, (started, until): (Time, Time)) -> Self {
        Self {
            id: attempt.id,
            task: task.into(),
            instance: attempt.instance,
            attempt: attempt.number,
            host: (*attempt.host_name).into(),
            state: attempt.state,
            start_s: attempt.launched - started,
            end_s: attempt.ended.map(|ended| ended - started),
            watts: attempt.need.watts,
            watts_basis: attempt.basis,
            energy_j: attempt.joules(until),
            metered_s: attempt.metered.covered,
            message: attempt.message.as_str().into(),
        }
    }
}

/// The end of an attempt's output.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Tail {
    #[serde(flatten)]
    pub attempt: AttemptView<String>,
    pub stdout: String,
    pub stderr: String,
}
