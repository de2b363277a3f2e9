//! What is posted to a project's server.

use std::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};

use crate::resources::Resources;

/// A resource that work is asked for by.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ResourceKind {
    Cpu,
    Gpu,
}

impl ResourceKind {
    pub(crate) const BOTH: [Self; 2] = [Self::Cpu, Self::Gpu];

    /// The resource that a task counts as work for.
    pub(crate) fn of(need: &Resources) -> Self {
        if need.gpus > 0 { Self::Gpu } else { Self::Cpu }
    }

    /// Cores or GPUs.
    pub(crate) fn instances(self, amount: &Resources) -> f64 {
        match self {
            Self::Cpu => amount.cpu.as_f64(),
            Self::Gpu => amount.gpus.into(),
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Gpu => "gpu",
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct ByKind<T>(pub [T; 2]);

impl<T> ByKind<T> {
    pub(crate) fn new(of: impl FnMut(ResourceKind) -> T) -> Self {
        Self(ResourceKind::BOTH.map(of))
    }
}

impl<T> Index<ResourceKind> for ByKind<T> {
    type Output = T;
    fn index(&self, kind: ResourceKind) -> &T {
        &self.0[kind as usize]
    }
}

impl<T> IndexMut<ResourceKind> for ByKind<T> {
    fn index_mut(&mut self, kind: ResourceKind) -> &mut T {
        &mut self.0[kind as usize]
    }
}

impl<T: Serialize> Serialize for ByKind<Option<T>> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer
            .collect_map(ResourceKind::BOTH.into_iter().filter_map(|kind| Some((kind.name(), self[kind].as_ref()?))))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub(crate) struct Amount {
    /// Core-seconds or GPU-seconds.
    pub(crate) seconds: f64,
    /// Cores or GPUs to fill at once.
    pub(crate) instances: u32,
}

/// What to post to a project's server, as JSON.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Request {
    pub(crate) want: ByKind<Option<Amount>>,
    pub(crate) results: Vec<TaskResult>,
}

/// How a fetched task has ended, for its server.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskResult {
    pub(crate) name: String,
    pub(crate) state: ResultState,
    /// Why it was not run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) message: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ResultState {
    /// Every instance did.
    Finished,
    /// At least one instance did.
    Failed,
    NotRun,
}
