//! BOINC's work fetch: when to ask which project's server for how much. Like placement, it is pure.

mod backoff;
mod choice;
mod correction;
mod feed;
mod forecast;
mod protocol;
mod reply;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use backoff::{Backoff, Bounds};
pub use choice::{Candidate, Choice, Verdict, choose, priorities};
pub use correction::Corrections;
pub use feed::{Ending, Feed, FetchStatus};
pub use forecast::{Forecast, Job, Outlook, Pool};
pub use protocol::{Amount, ByKind, Kind, Outcome, Request, TaskResult};
pub use reply::{MAX_REPLY_BYTES, Reply, Seen};

use crate::units::Span;
use crate::workload::{Project, Selector};

#[derive(Debug, Clone, PartialEq)]
pub struct Plan {
    /// Fetching begins when less work than this is queued, and fills to `max_buffer`.
    pub min_buffer: Span,
    pub max_buffer: Span,
    /// For a server that has no work.
    pub backoff: Bounds,
    /// For a server that gives no usable answer.
    pub retry: Bounds,
    /// The projects that have a server.
    pub projects: BTreeMap<Project, Terms>,
    /// Of the jitter.
    pub seed: u64,
}

impl Default for Plan {
    fn default() -> Self {
        Self {
            min_buffer: Span::whole(600),
            max_buffer: Span::whole(1800),
            backoff: Bounds { first: Span::whole(10), most: Span::whole(600) },
            retry: Bounds { first: Span::whole(2), most: Span::whole(60) },
            projects: BTreeMap::new(),
            seed: 0,
        }
    }
}

impl Plan {
    /// How long one server keeps the others from being asked to fill the same buffer.
    fn patience(&self) -> Span {
        Span::whole(2).min(self.min_buffer.scaled(0.5))
    }
}

/// Host attributes, each with the values that bar a host.
pub type Barred = BTreeMap<String, Arc<[String]>>;

/// What a project's fetched tasks may do.
#[derive(Debug, Clone, PartialEq)]
pub struct Terms {
    /// Without it, the server only gets results.
    pub new_work: bool,
    pub gpus: bool,
    pub avoid: Barred,
    /// Hosts whose GPUs it may not use.
    pub avoid_gpus: Barred,
    pub host_paths: bool,
    /// Each task must run in a container, off the host's network.
    pub images_only: bool,
    /// A higher priority is lowered to this. Above 0, deadlines count too.
    pub max_priority: i32,
}

impl Default for Terms {
    fn default() -> Self {
        let (avoid, avoid_gpus) = Default::default();
        Self { new_work: true, gpus: true, avoid, avoid_gpus, host_paths: false, images_only: false, max_priority: 0 }
    }
}

impl Terms {
    /// The hosts of `selector` that the project may use for work of a kind.
    pub fn narrow(&self, mut selector: Selector, kind: Kind) -> Selector {
        for (attribute, values) in self.avoid.iter().chain(self.avoid_gpus.iter().filter(|_| kind == Kind::Gpu)) {
            let barred = selector.avoid.entry(attribute.clone()).or_default();
            *barred = barred.iter().chain(values.iter()).cloned().collect();
        }
        selector
    }
}
