//! Many deadlines of one kind, such as the timeouts of attempts.

use std::collections::BTreeSet;
use std::hash::Hash;

use foldhash::HashMap;

use crate::units::Time;

/// At most one deadline for each key.
#[derive(Debug)]
pub(super) struct Timers<K> {
    by_time: BTreeSet<(Time, K)>,
    by_key: HashMap<K, Time>,
}

impl<K> Default for Timers<K> {
    fn default() -> Self {
        Self { by_time: BTreeSet::new(), by_key: HashMap::default() }
    }
}

impl<K: Copy + Ord + Hash> Timers<K> {
    pub(super) fn set(&mut self, key: K, at: Time) {
        if let Some(earlier) = self.by_key.insert(key, at) {
            self.by_time.remove(&(earlier, key));
        }
        self.by_time.insert((at, key));
    }

    pub(super) fn clear(&mut self, key: K) {
        if let Some(at) = self.by_key.remove(&key) {
            self.by_time.remove(&(at, key));
        }
    }

    pub(super) fn has(&self, key: K) -> bool {
        self.by_key.contains_key(&key)
    }

    pub(super) fn earliest(&self) -> Option<Time> {
        self.by_time.first().map(|(at, _)| *at)
    }

    pub(super) fn pop_due(&mut self, now: Time) -> Option<K> {
        self.earliest().filter(|&at| at <= now)?;
        let (_, key) = self.by_time.pop_first()?;
        self.by_key.remove(&key);
        Some(key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_fires_once_at_the_time_that_it_was_last_given() {
        let mut timers = Timers::default();
        for (key, at) in [('a', 1), ('b', 2), ('c', 3), ('a', 4)] {
            timers.set(key, Time(at));
        }
        timers.clear('c');
        assert_eq!([timers.pop_due(Time(3)), timers.pop_due(Time(3))], [Some('b'), None]);
        assert_eq!(timers.earliest(), Some(Time(4)));
    }
}
