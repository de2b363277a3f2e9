//! How much work to keep queued, and what each project's tasks may do.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::ResourceKind;
use crate::backoff::Backoff;
use crate::units::Span;
use crate::workload::{Project, Selector};

/// The projects that have a server, and how much work to fetch. The config file sets it.
#[derive(Debug, Clone, PartialEq)]
pub struct FetchSettings {
    /// Fetching begins when less work than this is queued, and fills to `max_buffer`.
    pub(crate) min_buffer: Span,
    pub(crate) max_buffer: Span,
    /// For a server that has no work.
    pub(crate) backoff: Backoff,
    /// For a server that gives no usable answer.
    pub(crate) retry: Backoff,
    /// The projects that have a server.
    pub(crate) projects: BTreeMap<Project, ProjectPolicy>,
    /// Of the jitter.
    pub(crate) seed: u64,
}

impl Default for FetchSettings {
    fn default() -> Self {
        Self {
            min_buffer: Span::whole(600),
            max_buffer: Span::whole(1800),
            backoff: Backoff { first: Span::whole(10), max: Span::whole(600) },
            retry: Backoff { first: Span::whole(2), max: Span::whole(60) },
            projects: BTreeMap::new(),
            seed: 0,
        }
    }
}

impl FetchSettings {
    /// How long one server keeps the others from being asked to fill the same buffer.
    pub(super) fn turn_length(&self) -> Span {
        Span::whole(2).min(self.min_buffer.scaled(0.5))
    }
}

/// Host attributes, each with the values that bar a host.
pub(crate) type Barred = BTreeMap<String, Arc<[String]>>;

/// What a project's fetched tasks may do.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct ProjectPolicy {
    /// Without it, the server only gets results.
    pub(crate) new_work: bool,
    pub(crate) gpus: bool,
    pub(crate) avoid: Barred,
    /// Hosts whose GPUs it may not use.
    pub(crate) avoid_gpus: Barred,
    pub(crate) host_paths: bool,
    /// Each task must run in a container, off the host's network.
    pub(crate) images_only: bool,
    /// A higher priority is lowered to this. Above 0, deadlines count too.
    pub(crate) max_priority: i32,
}

impl Default for ProjectPolicy {
    fn default() -> Self {
        Self {
            new_work: true,
            gpus: true,
            avoid: Barred::new(),
            avoid_gpus: Barred::new(),
            host_paths: false,
            images_only: false,
            max_priority: 0,
        }
    }
}

impl ProjectPolicy {
    /// The hosts of `selector` that the project may use for work of a kind.
    pub(crate) fn narrow(&self, mut selector: Selector, kind: ResourceKind) -> Selector {
        for (attribute, values) in self.avoid.iter().chain(self.avoid_gpus.iter().filter(|_| kind == ResourceKind::Gpu))
        {
            let barred = selector.avoid.entry(attribute.clone()).or_default();
            *barred = barred.iter().chain(values.iter()).cloned().collect();
        }
        selector
    }
}
