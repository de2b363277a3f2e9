//! Waiting tasks in policy order, indexed so that a search skips whole stretches that cannot fit.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::ops::{Index, Range};
use std::sync::Arc;

use super::{Policy, RunId, Site, TaskKey};
use crate::host::{Host, HostId};
use crate::resources::Resources;
use crate::units::{Span, Time, Watts};
use crate::workload::{Selector, Task};

/// A place in the queue. It holds until tasks are added or removed.
pub type Position = usize;

/// Entries under one leaf of the tree.
const BLOCK: usize = 8;

/// A task, and how many of its instances may start now.
#[derive(Debug, Clone)]
pub struct Entry {
    pub key: TaskKey,
    pub task: Arc<Task>,
    pub waiting: u32,
    /// Hosts on which these instances have failed to launch.
    pub shunned: Vec<HostId>,
    /// When the task became ready, or last started an instance.
    pub since: Time,
}

/// The least that any waiting entry of a stretch needs.
#[derive(Debug, Clone, Copy, PartialEq)]
struct Bound {
    need: Resources,
    time: Span,
    /// A bit for each selector in the stretch. Selectors share the 64 bits, so a match is only a maybe.
    selectors: u64,
}

impl Bound {
    const EMPTY: Self = Self { need: Resources::UNLIMITED, time: Span::UNLIMITED, selectors: 0 };

    fn join(self, other: Self) -> Self {
        let (need, time) = (self.need.each_min(other.need), self.time.min(other.time));
        Self { need, time, selectors: self.selectors | other.selectors }
    }

    fn may_fit(&self, room: &Self) -> bool {
        self.selectors & room.selectors != 0 && self.need.fits_in(&room.need) && self.time < room.time
    }
}

/// Entries by falling priority, then rising rank, then file order.
#[derive(Debug, Default)]
pub struct Queue {
    entries: Vec<Entry>,
    /// Of each entry, whether or not it has instances waiting.
    bounds: Vec<Bound>,
    /// A binary tree over blocks of entries: node 1 is the root, and node `n` has children `2n` and `2n + 1`.
    tree: Vec<Bound>,
    positions: BTreeMap<RunId, Vec<u32>>,
    selectors: Vec<Arc<Selector>>,
}

impl Queue {
    /// Within a run, `entries` must have every task.
    pub fn new(entries: Vec<Entry>, policy: &dyn Policy) -> Self {
        let sort_key = |entry: &Entry| (Reverse(entry.task.priority), policy.rank(&entry.task), entry.key);
        let mut order: Vec<_> = entries.iter().zip(0u32..).map(|(entry, given)| (sort_key(entry), given)).collect();
        order.sort_unstable();

        let mut queue = Self::default();
        let mut numbers = HashMap::new();
        let mut latest = (std::ptr::null(), 0);
        let mut unsorted = Vec::with_capacity(entries.len());
        for entry in entries {
            let address = Arc::as_ptr(&entry.task.selector);
            if address != latest.0 {
                let number = *numbers.entry(address).or_insert_with(|| {
                    queue.selectors.push(entry.task.selector.clone());
                    queue.selectors.len() - 1
                });
                latest = (address, number);
            }
            queue.positions.entry(entry.key.run).or_default().push(0);
            let (need, time) = (entry.task.least_need(), entry.task.time_needed());
            unsorted.push(Some((entry, Bound { need, time, selectors: 1 << (latest.1 % 64) })));
        }
        (queue.entries, queue.bounds) = order.iter().filter_map(|&(_, given)| unsorted[given as usize].take()).unzip();
        for (position, entry) in queue.entries.iter().enumerate() {
            queue.positions.entry(entry.key.run).or_default()[entry.key.index as usize] = position as u32;
        }

        let leaves = queue.entries.len().div_ceil(BLOCK).next_power_of_two();
        queue.tree = vec![Bound::EMPTY; 2 * leaves];
        for node in (1..2 * leaves).rev() {
            queue.tree[node] = queue.summarize(node);
        }
        queue
    }

    pub fn into_entries(self) -> Vec<Entry> {
        self.entries
    }

    pub fn all(&self) -> Range<Position> {
        0..self.entries.len()
    }

    pub fn position(&self, key: TaskKey) -> Option<Position> {
        self.positions.get(&key.run)?.get(key.index as usize).map(|&position| position as usize)
    }

    /// The entry of a task, if it has instances waiting.
    pub fn waiting(&self, key: TaskKey) -> Option<&Entry> {
        self.position(key).map(|position| &self[position]).filter(|entry| entry.waiting > 0)
    }

    pub fn iter_waiting(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| entry.waiting > 0)
    }

    /// The stretch that has the priority of the entry at `position`.
    pub fn priority_of(&self, position: Position) -> Range<Position> {
        let priority = self[position].task.priority;
        let start = self.entries.partition_point(|entry| entry.task.priority > priority);
        start..self.entries.partition_point(|entry| entry.task.priority >= priority)
    }

    /// Changes an entry's `waiting`, `shunned` or `since`.
    pub fn update(&mut self, position: Position, change: impl FnOnce(&mut Entry)) {
        let was_waiting = self.entries[position].waiting > 0;
        change(&mut self.entries[position]);
        if was_waiting == (self.entries[position].waiting > 0) {
            return;
        }
        let mut node = self.tree.len() / 2 + position / BLOCK;
        while node > 0 {
            let bound = self.summarize(node);
            if std::mem::replace(&mut self.tree[node], bound) == bound {
                break;
            }
            node /= 2;
        }
    }

    pub fn first_fit(&self, within: Range<Position>, site: &Site<'_>, headroom: Watts) -> Option<Position> {
        self.fit(within, false, site, headroom)
    }

    pub fn last_fit(&self, within: Range<Position>, site: &Site<'_>, headroom: Watts) -> Option<Position> {
        self.fit(within, true, site, headroom)
    }

    /// The least draw, on any host, of the entries that wait in a stretch.
    pub fn least_watts(&self, within: Range<Position>) -> Option<Watts> {
        let whole_blocks = within.start.div_ceil(BLOCK)..within.end / BLOCK;
        let mut least = if whole_blocks.is_empty() {
            self.join_entries(within)
        } else {
            let head = self.join_entries(within.start..whole_blocks.start * BLOCK);
            head.join(self.join_entries(whole_blocks.end * BLOCK..within.end))
        };
        let leaves = self.tree.len() / 2;
        let (mut left, mut right) = (leaves + whole_blocks.start, leaves + whole_blocks.end);
        while left < right {
            least = least.join(self.tree[left]).join(self.tree[right - 1]);
            (left, right) = (left.div_ceil(2), right / 2);
        }
        (least.selectors != 0).then_some(least.need.watts)
    }

    fn fit(&self, within: Range<Position>, from_back: bool, site: &Site<'_>, headroom: Watts) -> Option<Position> {
        let need = site.room.with_watts(site.room.watts.min(headroom));
        let mut room = Bound { need, time: site.time_left, selectors: u64::MAX };
        if !self.tree.get(1)?.may_fit(&room) {
            return None;
        }
        room.selectors = self.selectors_of(site.host);
        let fits = |&position: &Position| {
            let entry = &self.entries[position];
            self.bounds[position].may_fit(&room) && entry.waiting > 0 && site.admits(entry, headroom).is_some()
        };
        let leaves = self.tree.len() / 2;
        let mut node: usize = 1;
        loop {
            let height = leaves.ilog2() - node.ilog2();
            let start = ((node << height) - leaves) * BLOCK;
            let mut stretch = start.max(within.start)..(start + (BLOCK << height)).min(within.end);
            if !stretch.is_empty() && self.tree[node].may_fit(&room) {
                if height > 0 {
                    node = 2 * node + usize::from(from_back);
                    continue;
                }
                if let found @ Some(_) = if from_back { stretch.rfind(fits) } else { stretch.find(fits) } {
                    return found;
                }
            }
            // Climb while this is the second child visited, then cross to the sibling.
            while node > 1 && node.is_multiple_of(2) == from_back {
                node /= 2;
            }
            if node == 1 {
                return None;
            }
            node ^= 1;
        }
    }

    fn selectors_of(&self, host: &Host) -> u64 {
        // With very many selectors, trying each would cost more than the pruning saves.
        if self.selectors.len() > 4096 {
            return u64::MAX;
        }
        let admitting = self.selectors.iter().enumerate().filter(|(_, selector)| selector.admits(host));
        admitting.fold(0, |bits, (number, _)| bits | 1 << (number % 64))
    }

    fn summarize(&self, node: usize) -> Bound {
        match node.checked_sub(self.tree.len() / 2) {
            Some(block) => self.join_entries(block * BLOCK..((block + 1) * BLOCK).min(self.entries.len())),
            None => self.tree[2 * node].join(self.tree[2 * node + 1]),
        }
    }

    fn join_entries(&self, positions: Range<Position>) -> Bound {
        let waiting = positions.filter(|&position| self.entries[position].waiting > 0);
        waiting.fold(Bound::EMPTY, |bound, position| bound.join(self.bounds[position]))
    }
}

impl Index<Position> for Queue {
    type Output = Entry;
    fn index(&self, position: Position) -> &Entry {
        &self.entries[position]
    }
}
