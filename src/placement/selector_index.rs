//! Which entries of the queue a host could take, by their selectors.
//!
//! Each entry and each host has some bits, which overlap wherever the one admits the other, so that a search skips
//! whole ranges. Where there are many selectors, an entry that only a few hosts suit is listed for those instead.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use xxhash_rust::xxh3::xxh3_64;

use super::Entry;
use crate::host::Host;
use crate::workload::Selector;

/// The bit that no host has: of the entries that are in lists, and of gangs.
pub(super) const NO_HOST: u32 = 1 << BITS;
const BITS: u32 = 31;
/// A longer list would take longer to go through than the bits do.
const MAX_LISTED: usize = 2048;

#[derive(Debug)]
pub(super) enum SelectorIndex {
    /// Each has a bit of its own.
    Few(Vec<Arc<Selector>>),
    /// Bits and lists go by what selectors require: values of attributes, and prefixes of names.
    Many { attributes: BTreeSet<String>, prefix_lengths: BTreeSet<usize>, lists: HashMap<u64, Vec<u32>> },
}

impl Default for SelectorIndex {
    fn default() -> Self {
        Self::Few(Vec::new())
    }
}

fn bit(key: u64) -> u32 {
    1 << (key % u64::from(BITS))
}

/// A host that the selector admits has one of them. There are none if it requires nothing.
fn required_keys(selector: &Selector) -> impl Iterator<Item = u64> {
    let keys = selector.keys().map(|(_, keys)| keys);
    let prefix = Some(selector.host_prefix.as_bytes()).filter(|prefix| keys.is_none() && !prefix.is_empty());
    keys.into_iter().flatten().chain(prefix.map(xxh3_64))
}

impl SelectorIndex {
    /// Takes each entry with its position, and gives it to `set_bits` with its bits. Selectors are told apart by address.
    pub(super) fn new<'s>(
        entries: impl Iterator<Item = (u32, &'s Entry)> + Clone,
        mut set_bits: impl FnMut(usize, &Entry, u32),
    ) -> Self {
        let mut few: Vec<Arc<Selector>> = Vec::new();
        for (position, entry) in entries.clone() {
            let selector = &entry.task.selector;
            let place = few.iter().position(|other| Arc::ptr_eq(other, selector)).unwrap_or_else(|| {
                few.push(selector.clone());
                few.len() - 1
            });
            if few.len() > BITS as usize {
                return Self::by_required_keys(entries, set_bits);
            }
            set_bits(position as usize, entry, 1 << place);
        }
        Self::Few(few)
    }

    fn by_required_keys<'s>(
        entries: impl Iterator<Item = (u32, &'s Entry)> + Clone,
        mut set_bits: impl FnMut(usize, &Entry, u32),
    ) -> Self {
        let (mut attributes, mut prefix_lengths) = (BTreeSet::new(), BTreeSet::new());
        let mut lists = HashMap::<_, Vec<_>>::default();
        for (position, entry) in entries.clone() {
            let selector = &entry.task.selector;
            match selector.keys() {
                Some((attribute, _)) => attributes.insert(attribute),
                None => prefix_lengths.insert(selector.host_prefix.len()),
            };
            required_keys(selector).for_each(|key| lists.entry(key).or_default().push(position));
        }
        lists.retain(|_, list| list.len() <= MAX_LISTED);
        lists.values_mut().for_each(|list| list.sort_unstable());
        for (position, entry) in entries {
            let selector = &entry.task.selector;
            let bits = required_keys(selector).map(|key| if lists.contains_key(&key) { NO_HOST } else { bit(key) });
            set_bits(position as usize, entry, bits.reduce(|all, bits| all | bits).unwrap_or(u32::MAX));
        }
        Self::Many { attributes: attributes.into_iter().map(String::from).collect(), prefix_lengths, lists }
    }

    /// Gives a host's bits. `visit` gets each list that is for it, in rising order of position.
    pub(super) fn of_host(&self, host: &Host, mut visit: impl FnMut(&[u32])) -> u32 {
        match self {
            Self::Few(selectors) => {
                let admitting = selectors.iter().enumerate().filter(|(_, selector)| selector.admits(host));
                admitting.fold(0, |bits, (place, _)| bits | 1 << place)
            }
            Self::Many { attributes, prefix_lengths, lists } => {
                let values = attributes.iter().flat_map(|attribute| Selector::keys_of(host, attribute));
                let prefixes = prefix_lengths.iter().filter_map(|&length| host.name.as_bytes().get(..length));
                let mut bits = 0;
                for key in values.chain(prefixes.map(xxh3_64)) {
                    match lists.get(&key) {
                        Some(list) => visit(list),
                        None => bits |= bit(key),
                    }
                }
                // Any bit matches a selector that requires nothing.
                bits.max(1)
            }
        }
    }
}
