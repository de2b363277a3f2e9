//! Runtimes that finished attempts have shown.

use foldhash::{HashMap, HashSet};

use super::LearnedRuntime;
use super::hosts::Hosts;
use super::runs::Runs;
use crate::placement::Entry;
use crate::units::Span;
use crate::workload::Fingerprint;

/// A new runtime has a weight of at least `1 / MEMORY`, so that the mean follows a program that changes.
const MEMORY: u32 = 10;

#[derive(Debug, Default)]
pub(super) struct RuntimeEstimates {
    /// For each kind of task, one for each class of host.
    learned: HashMap<Fingerprint, Vec<LearnedRuntime>>,
}

impl RuntimeEstimates {
    /// Keeps any figure that is already in memory, since it is newer than the stored one.
    pub(super) fn restore(&mut self, stored: Vec<LearnedRuntime>) {
        for runtime in stored {
            let by_class = self.learned.entry(runtime.fingerprint).or_default();
            if by_class.iter().all(|known| known.class != runtime.class) {
                by_class.push(runtime);
            }
        }
    }

    /// Drops the kinds that are not `in_use`. The store keeps them for later runs.
    pub(super) fn retain(&mut self, in_use: &HashSet<Fingerprint>) {
        self.learned.retain(|kind, _| in_use.contains(kind));
    }

    /// Gives the new estimate.
    pub(super) fn observe(&mut self, fingerprint: Fingerprint, class: &str, took: Span) -> LearnedRuntime {
        let by_class = self.learned.entry(fingerprint).or_default();
        // By bytes, because `==` on two empty strings is slow on some processors, and most hosts have no class.
        let known = by_class.iter().position(|runtime| runtime.class.bytes().eq(class.bytes()));
        let position = known.unwrap_or_else(|| {
            by_class.push(LearnedRuntime { fingerprint, class: class.into(), mean: took, count: 0 });
            by_class.len() - 1
        });
        let runtime = &mut by_class[position];
        runtime.count = runtime.count.saturating_add(1);
        let step = (took.thousandths() - runtime.mean.thousandths()) / i64::from(runtime.count.min(MEMORY));
        runtime.mean = Span::from_thousandths(runtime.mean.thousandths() + step);
        runtime.clone()
    }

    /// On the slowest of `classes` that it has run on, since an instance may be placed there.
    fn expect(&self, fingerprint: Fingerprint, classes: &HashSet<&str>) -> Option<Span> {
        let here = self.learned.get(&fingerprint)?.iter().filter(|runtime| classes.contains(&*runtime.class));
        here.map(|runtime| runtime.mean).max()
    }

    /// Gives each entry its estimate, where there is one.
    pub(super) fn revise(&self, entries: &mut [Entry], runs: &Runs, hosts: &Hosts) {
        if self.learned.is_empty() {
            return;
        }
        let classes = hosts.expected().map(|(_, host)| host.class().unwrap_or_default()).collect();
        for entry in entries {
            let learned = runs.fingerprint(entry.key).and_then(|kind| self.expect(kind, &classes));
            entry.runtime = learned.or(entry.task.runtime);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_estimate_is_the_mean_on_the_slowest_class_that_the_cluster_has() {
        let mut estimates = RuntimeEstimates::default();
        for (class, seconds) in [("fast", 10), ("fast", 20), ("slow", 60)] {
            estimates.observe(Fingerprint(1), class, Span::whole(seconds));
        }
        let on = |classes: &[&str]| estimates.expect(Fingerprint(1), &classes.iter().copied().collect());
        assert_eq!(
            [on(&["fast"]), on(&["fast", "slow"]), on(&["new"])],
            [Some(Span::whole(15)), Some(Span::whole(60)), None]
        );
    }
}
