//! Following the layout that the policy has made for a batch, for as long as that batch is as it was expected to be.

use crate::placement::{Batch, Entry, Layout, Policy, ReserveFor};
use crate::units::{Span, Watts};
use crate::workload::TaskKey;

/// A runtime that is off by more than this part makes a layout worthless.
const TOLERANCE: f64 = 0.3;

/// The policy, and what stands in for it during one batch.
pub(super) struct PolicyInForce {
    own: Box<dyn Policy>,
    batch: Option<LaidOutBatch>,
}

struct LaidOutBatch {
    /// In file order: each task, with the priority and runtime that it was laid out with.
    tasks: Vec<(TaskKey, i32, Span)>,
    /// The number of hosts, the budget, and whether there are meters.
    cluster: (usize, Option<Watts>, bool),
    /// `None` where the policy is to go on by itself.
    policy: Option<Box<dyn Policy>>,
    /// It holds to the batch's end, which also serves better where runtimes prove wrong.
    reserves_for: ReserveFor,
}

impl LaidOutBatch {
    fn is_of(&self, entries: &[Entry]) -> bool {
        let tasks = self.tasks.iter().map(|&(key, priority, _)| (key, priority));
        tasks.eq(entries.iter().map(|entry| (entry.key, entry.task.priority)))
    }

    fn has_true_runtimes(&self, entries: &[Entry]) -> bool {
        let is_true = |(&(.., expected), entry): (&(_, _, Span), &Entry)| {
            expected.abs_diff(entry.runtime.unwrap_or_default()) <= expected.scaled(TOLERANCE)
        };
        self.tasks.iter().zip(entries).all(is_true)
    }
}

impl PolicyInForce {
    pub(super) fn new(own: Box<dyn Policy>) -> Self {
        Self { own, batch: None }
    }

    pub(super) fn own(&self) -> &dyn Policy {
        &*self.own
    }

    pub(super) fn current(&mut self) -> &mut dyn Policy {
        self.batch.as_mut().and_then(|batch| batch.policy.as_deref_mut()).unwrap_or(&mut *self.own)
    }

    pub(super) fn reserves_for(&self) -> ReserveFor {
        self.batch.as_ref().map(|batch| batch.reserves_for).unwrap_or_default()
    }

    /// Called before each sort. `batch` is all the work, if that is one run.
    pub(super) fn review(&mut self, batch: Option<&Batch<'_>>) {
        let Some(batch) = batch else { return self.batch = None };
        let entries = batch.outlook.entries;
        let cluster = (batch.outlook.hosts.len(), batch.budget, batch.has_meters);
        let is_foreseeable =
            entries.iter().all(|entry| entry.unstarted == entry.task.instances && entry.runtime.is_some());
        self.batch.take_if(|laid_out| !laid_out.is_of(entries) || is_foreseeable && laid_out.cluster != cluster);
        match &mut self.batch {
            Some(laid_out) if laid_out.cluster != cluster || !laid_out.has_true_runtimes(entries) => {
                laid_out.policy = None
            }
            None if is_foreseeable => {
                self.batch = self.own.lay_out(batch).map(|Layout { policy, reserves_for }| {
                    let task = |entry: &Entry| (entry.key, entry.task.priority, entry.runtime.unwrap_or_default());
                    LaidOutBatch {
                        tasks: entries.iter().map(task).collect(),
                        cluster,
                        policy: Some(policy),
                        reserves_for,
                    }
                });
            }
            _ => {}
        }
    }
}
