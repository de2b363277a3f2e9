//! Finding the sites that a constraint asks for, without a look at the others.

use std::borrow::Cow;
use std::cell::RefCell;

use foldhash::HashMap;

use super::{Entry, Site};
use crate::workload::Selector;

pub(crate) struct SiteLookup<'a> {
    all: Vec<Site<'a>>,
    /// By attribute, once it is asked for: the sites that have each of [`Selector::keys`].
    by_key: RefCell<HashMap<String, HashMap<u64, Vec<usize>>>>,
}

impl<'a> SiteLookup<'a> {
    pub(crate) fn new(all: Vec<Site<'a>>) -> Self {
        Self { all, by_key: RefCell::default() }
    }

    pub(crate) fn all(&self) -> &[Site<'a>] {
        &self.all
    }

    /// Those that some member may run on, and perhaps more.
    pub(crate) fn for_gang(&self, members: &[&Entry]) -> Cow<'_, [Site<'a>]> {
        let mut places = Vec::new();
        for alike in members.chunk_by(|a, b| a.task.selector == b.task.selector) {
            let Some(required) = self.required_by(&alike[0].task.selector) else { return self.all().into() };
            places.extend(required);
        }
        places.sort_unstable();
        places.dedup();
        places.into_iter().map(|at| self.all[at]).collect()
    }

    /// The places of the sites that may meet what a selector requires. `None` if it only avoids.
    pub(crate) fn required_by(&self, selector: &Selector) -> Option<Vec<usize>> {
        let Some((attribute, keys)) = selector.keys() else {
            return (!selector.host_prefix.is_empty()).then(|| (0..self.all.len()).collect());
        };
        let mut by_key = self.by_key.borrow_mut();
        if !by_key.contains_key(attribute) {
            let index = by_key.entry(attribute.into()).or_default();
            for (at, site) in self.all.iter().enumerate() {
                Selector::keys_of(site.host, attribute).for_each(|key| index.entry(key).or_default().push(at));
            }
        }
        let mut sites: Vec<_> = keys.filter_map(|key| by_key[attribute].get(&key)).flatten().copied().collect();
        sites.sort_unstable();
        sites.dedup();
        Some(sites)
    }
}
