//! Runtimes that finished attempts have shown.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::{Attempt, Engine, Record};
use crate::power::Draw;
use crate::units::Span;
use crate::workload::Fingerprint;

/// A new runtime weighs at least this part of the mean, so that the mean follows a program that changes.
const MEMORY: u32 = 10;

/// What instances have taken, by what they ran and on which class of host.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Runtime {
    pub fingerprint: Fingerprint,
    /// Empty for hosts that have none.
    pub class: Arc<str>,
    pub mean: Span,
    pub count: u32,
}

/// What earlier attempts have shown.
#[derive(Debug, Clone, Default)]
pub struct Learned {
    pub runtimes: Vec<Runtime>,
    pub draws: Vec<Draw>,
}

#[derive(Debug, Default)]
pub(super) struct Estimates {
    learned: HashMap<Fingerprint, Vec<Runtime>>,
}

impl Estimates {
    /// What is known already is the newer.
    pub fn restore(&mut self, runtimes: Vec<Runtime>) {
        for runtime in runtimes {
            let by_class = self.learned.entry(runtime.fingerprint).or_default();
            if by_class.iter().all(|known| known.class != runtime.class) {
                by_class.push(runtime);
            }
        }
    }

    pub fn retain(&mut self, is_wanted: impl Fn(&Fingerprint) -> bool) {
        self.learned.retain(|kind, _| is_wanted(kind));
    }

    pub fn is_empty(&self) -> bool {
        self.learned.is_empty()
    }

    fn observe(&mut self, fingerprint: Fingerprint, class: &str, took: Span) -> Runtime {
        let by_class = self.learned.entry(fingerprint).or_default();
        // By bytes, because `==` on two empty strings is slow on some processors, and most hosts have no class.
        let position =
            by_class.iter().position(|runtime| runtime.class.bytes().eq(class.bytes())).unwrap_or_else(|| {
                by_class.push(Runtime { fingerprint, class: class.into(), mean: took, count: 0 });
                by_class.len() - 1
            });
        let runtime = &mut by_class[position];
        runtime.count = runtime.count.saturating_add(1);
        let step = (took.thousandths() - runtime.mean.thousandths()) / i64::from(runtime.count.min(MEMORY));
        runtime.mean = Span::from_thousandths(runtime.mean.thousandths() + step);
        runtime.clone()
    }

    /// On the slowest of `classes` that it has run on, since an instance may be placed there.
    pub fn expect(&self, fingerprint: Fingerprint, classes: &HashSet<&str>) -> Option<Span> {
        let here = self.learned.get(&fingerprint)?.iter().filter(|runtime| classes.contains(&*runtime.class));
        here.map(|runtime| runtime.mean).max()
    }
}

impl Engine {
    pub(super) fn learn_from(&mut self, attempt: &Attempt) {
        let (Some(run), Some(started), Some(ended)) =
            (self.runs.get(&attempt.task.run), attempt.started, attempt.ended)
        else {
            return;
        };
        let task = &run.tasks[attempt.task.index as usize].task;
        if let Some(feed) = self.feeds.by_project.get_mut(&task.project) {
            feed.corrections.observe(task, ended - started);
        }
        let class = self.fleet.members.get(&attempt.host).and_then(|member| member.host.class()).unwrap_or_default();
        let learned = self.estimates.observe(run.fingerprint(attempt.task.index), class, ended - started);
        let expected = self.queue.position(attempt.task).and_then(|position| self.queue[position].runtime);
        let is_near = |expected: Span| (expected - learned.mean).max(learned.mean - expected).times(10) <= expected;
        self.order.note_finish(!expected.is_some_and(is_near));
        self.out.records.push(Record::Runtime(learned));
    }

    /// What an attempt is expected to have left, if anything is known of it and it has not overrun that.
    pub(super) fn runtime_left(&self, attempt: &Attempt) -> Option<Span> {
        let runtime = self.queue[self.queue.position(attempt.task)?].runtime?;
        Some(runtime - (self.now - attempt.launched)).filter(|&left| left > Span::ZERO)
    }

    /// With no better figure, an attempt is expected to run as long again as it has.
    pub(super) fn time_to_go(&self, attempt: &Attempt) -> Span {
        self.runtime_left(attempt).unwrap_or(self.now - attempt.launched)
    }
}
