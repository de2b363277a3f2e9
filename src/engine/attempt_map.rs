//! A table of live attempts.

use std::collections::HashMap;

use foldhash::fast::FixedState;
use slab::Slab;

use super::AttemptId;

/// A new value reuses the most recently freed slot, which is still in cache. On a large cluster, that matters more than
/// the extra lookup. Iteration order is deterministic, so the same events give the same calls.
#[derive(Debug)]
pub(crate) struct AttemptMap<T> {
    places: HashMap<AttemptId, u32, FixedState>,
    values: Slab<(AttemptId, T)>,
}

impl<T> Default for AttemptMap<T> {
    fn default() -> Self {
        Self { places: HashMap::default(), values: Slab::new() }
    }
}

impl<T> AttemptMap<T> {
    pub(crate) fn insert(&mut self, id: AttemptId, value: T) {
        if let Some(replaced) = self.places.insert(id, self.values.insert((id, value)) as u32) {
            self.values.remove(replaced as usize);
        }
    }

    pub(crate) fn remove(&mut self, id: &AttemptId) -> Option<T> {
        Some(self.values.remove(self.places.remove(id)? as usize).1)
    }

    pub(crate) fn get(&self, id: &AttemptId) -> Option<&T> {
        Some(&self.values[*self.places.get(id)? as usize].1)
    }

    pub(crate) fn get_mut(&mut self, id: &AttemptId) -> Option<&mut T> {
        Some(&mut self.values[*self.places.get(id)? as usize].1)
    }

    pub(crate) fn len(&self) -> usize {
        self.values.len()
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &T> {
        self.values.iter().map(|(_, (_, value))| value)
    }

    /// In rising order.
    pub(crate) fn ids_where(&self, chosen: impl Fn(&T) -> bool) -> Vec<AttemptId> {
        let mut ids: Vec<_> =
            self.values.iter().filter(|(_, (_, value))| chosen(value)).map(|(_, (id, _))| *id).collect();
        ids.sort_unstable();
        ids
    }
}
