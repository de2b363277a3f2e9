//! What is posted to a project's server.

use std::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};

use crate::resources::Resources;

/// A resource that work is asked for by.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Cpu,
    Gpu,
}

impl Kind {
    pub const BOTH: [Self; 2] = [Self::Cpu, Self::Gpu];

    /// The resource that a task counts as work for.
    pub fn of(need: &Resources) -> Self {
        if need.gpus > 0 { Self::Gpu } else { Self::Cpu }
    }

    /// Cores or GPUs.
    pub fn instances(self, amount: &Resources) -> f64 {
        match self {
            Self::Cpu => amount.cpu.as_f64(),
            Self::Gpu => amount.gpus.into(),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Gpu => "gpu",
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct ByKind<T>(pub [T; 2]);

impl<T> ByKind<T> {
    pub fn new(of: impl FnMut(Kind) -> T) -> Self {
        Self(Kind::BOTH.map(of))
    }
}

impl<T> Index<Kind> for ByKind<T> {
    type Output = T;
    fn index(&self, kind: Kind) -> &T {
        &self.0[kind as usize]
    }
}

impl<T> IndexMut<Kind> for ByKind<T> {
    fn index_mut(&mut self, kind: Kind) -> &mut T {
        &mut self.0[kind as usize]
    }
}

impl<T: Serialize> Serialize for ByKind<Option<T>> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(Kind::BOTH.into_iter().filter_map(|kind| Some((kind.name(), self[kind].as_ref()?))))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Amount {
    /// Core-seconds or GPU-seconds.
    pub seconds: f64,
    /// Cores or GPUs to fill at once.
    pub instances: u32,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Request {
    pub want: ByKind<Option<Amount>>,
    pub results: Vec<TaskResult>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskResult {
    pub name: String,
    pub state: Outcome,
    /// Why it was not run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// Every instance did.
    Finished,
    /// At least one instance did.
    Failed,
    NotRun,
}
