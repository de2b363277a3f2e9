//! A workload that has been read and checked.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Actual, Fingerprint, Project, Share, Task};
use crate::units::Span;

/// A checked set of tasks, in file order.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Workload {
    /// In file order.
    pub tasks: Vec<Arc<Task>>,
    /// Of the projects that the file lists.
    pub shares: BTreeMap<Project, Share>,
    /// By task. Only the simulator reads it.
    pub(super) actual: Vec<Actual>,
}

/// What the scheduler may know of a workload: all but the `actual` figures, which it must find out.
#[derive(Debug, Clone, Copy)]
pub struct Declared<'a> {
    pub(crate) tasks: &'a [Arc<Task>],
    pub(crate) shares: &'a BTreeMap<Project, Share>,
}

impl Workload {
    /// Of tasks that have been checked. They do as they declare, but for any `true_runtimes`.
    pub(crate) fn of(
        tasks: Vec<Arc<Task>>,
        shares: BTreeMap<Project, Share>,
        true_runtimes: Vec<Option<Span>>,
    ) -> Self {
        let actual = true_runtimes.into_iter().map(|runtime| Actual { runtime, ..Actual::default() }).collect();
        Self { tasks, shares, actual }
    }

    /// The part of it that an engine is given.
    pub fn declared(&self) -> Declared<'_> {
        Declared { tasks: &self.tasks, shares: &self.shares }
    }

    pub(crate) fn actual(&self) -> &[Actual] {
        &self.actual
    }

    /// What each task's runtimes and watts are learned under.
    pub fn fingerprints(&self) -> Vec<Fingerprint> {
        Fingerprint::of_each(self.tasks.iter().map(|task| &**task))
    }

    /// Of all its tasks.
    pub fn instances(&self) -> u64 {
        self.tasks.iter().map(|task| u64::from(task.instances)).sum()
    }
}
