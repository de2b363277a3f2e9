//! Where tasks run: one trait in the engine's own terms, and the clusters that stand behind it.

pub mod local;
pub mod mesos;
pub mod metered;
pub mod model;

use async_trait::async_trait;

use crate::engine::{Attempt, Call, Event, Survey};
use crate::workload::Task;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ClusterError {
    /// The user's settings are wrong, or are not enough.
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    Unusable(String),
}

/// Who we are to a cluster that outlives us.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Identity {
    /// Ours from before we first subscribe, so that we know our framework even if we die before storing its id.
    pub tag: String,
    pub framework: Option<String>,
    /// The cluster was reached by another address before, and must show that it is the same one.
    pub must_be_known: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Parting {
    /// Tasks that can outlive us go on.
    Leave,
    TearDown,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stream {
    #[default]
    Stdout,
    Stderr,
}

impl Stream {
    pub const BOTH: [Self; 2] = [Self::Stdout, Self::Stderr];

    pub fn name(self) -> &'static str {
        match self {
            Self::Stdout => "stdout",
            Self::Stderr => "stderr",
        }
    }
}

/// A piece of an attempt's output.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Chunk {
    pub data: Vec<u8>,
    /// Of the whole stream so far.
    pub size: u64,
}

#[async_trait]
pub trait Cluster: Send + Sync {
    /// Why this cluster cannot run a task as it is written, if it cannot.
    fn objection(&self, task: &Task) -> Option<String>;

    /// Lists the hosts, without joining the cluster.
    async fn survey(&mut self) -> Result<Survey, ClusterError>;

    /// Joins the cluster. The first event is then `Connected`.
    async fn open(&mut self, identity: Identity) -> Result<(), ClusterError>;

    /// Queues a call. If it may not have arrived, `Disconnected` follows.
    fn send(&mut self, call: Call);

    /// Waits for events, and gives all that are ready. Dropping the future loses none.
    async fn events(&mut self) -> Result<Vec<Event>, ClusterError>;

    /// Sends what is queued, and parts.
    async fn close(&mut self, parting: Parting) -> Result<(), ClusterError>;

    /// Some of an attempt's output from `offset` on, or `None` if the cluster has no such file. Needs no `open`.
    async fn output(&self, attempt: &Attempt, stream: Stream, offset: u64) -> Result<Option<Chunk>, ClusterError>;
}
