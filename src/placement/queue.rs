//! Waiting tasks in policy order, indexed so that a search skips whole stretches that cannot fit.

use std::collections::{BTreeMap, HashMap};
use std::ops::{Index, Range};
use std::sync::Arc;

use super::{Outlook, Policy, RunId, Site, TaskKey};
use crate::host::{Host, HostId};
use crate::resources::{Resource, Resources};
use crate::units::{Span, Time, Watts};
use crate::workload::{Selector, Task};

/// A place in the queue. It holds until the queue is reordered.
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
    /// Instances that have yet to start, ready or not.
    pub unstarted: u32,
    /// What instances have taken or, failing that, what the task declares.
    pub runtime: Option<Span>,
}

impl Entry {
    /// A task with all its instances waiting.
    pub fn new(key: TaskKey, task: Arc<Task>, since: Time) -> Self {
        Self {
            key,
            waiting: task.instances,
            unstarted: task.instances,
            runtime: task.runtime,
            shunned: Vec::new(),
            since,
            task,
        }
    }

    /// How long a host must stay up for an instance. One quick instance does not overrule a longer declared runtime,
    /// and a task with no figure is allowed a day.
    pub fn time_needed(&self) -> Span {
        self.runtime.max(self.task.runtime).into_iter().chain(self.task.timeout).min().unwrap_or(Span::whole(24 * 3600))
    }
}

/// The least that any waiting entry of a stretch needs, or the most that a site has.
///
/// Floats keep it to half a cache line. Rounding keeps order, so nothing that fits is ruled out, and what is not ruled
/// out is then checked exactly.
#[derive(Debug, Clone, Copy, PartialEq)]
struct Bound {
    /// Each of [`Resource::ALL`], then time.
    amounts: [f32; 7],
    /// A bit for each selector in the stretch. Selectors share the bits, so a match is only a maybe.
    selectors: u32,
}

impl Bound {
    const EMPTY: Self = Self { amounts: [f32::INFINITY; 7], selectors: 0 };
    const ANY_ROOM: Self = Self { selectors: u32::MAX, ..Self::EMPTY };

    fn new(resources: Resources, time: Span, selectors: u32) -> Self {
        let [cpu, ram, gpus, disk, ports, watts] = Resource::ALL.map(|resource| resources.thousandths(resource) as f32);
        Self { amounts: [cpu, ram, gpus, disk, ports, watts, time.thousandths() as f32], selectors }
    }

    fn join(self, other: Self) -> Self {
        let least = |lane: usize| {
            if other.amounts[lane] < self.amounts[lane] { other.amounts[lane] } else { self.amounts[lane] }
        };
        Self { amounts: std::array::from_fn(least), selectors: self.selectors | other.selectors }
    }

    fn may_fit(&self, room: &Self) -> bool {
        (0..7)
            .fold(self.selectors & room.selectors != 0, |fits, lane| fits & (self.amounts[lane] <= room.amounts[lane]))
    }
}

/// Positions run by falling priority, then rising rank, then file order.
#[derive(Debug, Default)]
pub struct Queue {
    /// In file order, run after run.
    entries: Vec<Entry>,
    /// Where each run starts in `entries`.
    runs: BTreeMap<RunId, Range<usize>>,
    /// From position to entry, and back.
    order: Vec<u32>,
    positions: Vec<u32>,
    /// By position, whether or not the entry has instances waiting.
    bounds: Vec<Bound>,
    waits: Vec<bool>,
    /// A binary tree over blocks of positions: node 1 is the root, and node `n` has children `2n` and `2n + 1`.
    /// It is empty until the queue is ordered.
    tree: Vec<Bound>,
    selectors: Vec<Arc<Selector>>,
}

impl Queue {
    /// Takes every task of a run, in file order. No search finds any task until the next `reorder`.
    pub fn add_run(&mut self, run: RunId, entries: impl IntoIterator<Item = Entry>) {
        let start = self.entries.len();
        self.entries.extend(entries);
        self.runs.insert(run, start..self.entries.len());
        self.order.extend(start as u32..self.entries.len() as u32);
        self.positions.extend(start as u32..self.entries.len() as u32);
        self.tree.clear();
    }

    /// Sets each entry's `runtime`. It takes effect at the next `reorder`.
    pub fn estimate(&mut self, runtime: impl Fn(&Entry) -> Option<Span>) {
        self.entries.iter_mut().for_each(|entry| entry.runtime = runtime(entry));
    }

    /// Sorts and indexes the queue.
    pub fn reorder(&mut self, policy: &dyn Policy, hosts: &[&Host], power: Watts) {
        let ranks = policy.rank(&Outlook { entries: &self.entries, hosts, power });
        assert_eq!(ranks.len(), self.entries.len(), "a policy must rank every entry");
        // One integer sorts faster than a tuple. Flipping bits makes a float's order that of its bits.
        let sort_key = |((entry, rank), number): ((&Entry, f64), u128)| {
            let rank = if rank.is_sign_negative() { !rank.to_bits() } else { rank.to_bits() | 1 << 63 };
            u128::from(i32::MAX.abs_diff(entry.task.priority)) << 96 | u128::from(rank) << 32 | number
        };
        let mut sorted: Vec<_> = self.entries.iter().zip(ranks).zip(0..).map(sort_key).collect();
        sorted.sort_unstable();
        self.order = sorted.into_iter().map(|key| key as u32).collect();
        for (position, &number) in (0..).zip(&self.order) {
            self.positions[number as usize] = position;
        }
        self.index();
    }

    fn index(&mut self) {
        self.bounds = vec![Bound::EMPTY; self.entries.len()];
        self.waits = vec![false; self.entries.len()];
        self.selectors.clear();
        let (mut numbers, mut latest) = (HashMap::new(), (std::ptr::null(), 0));
        for (entry, &position) in self.entries.iter().zip(&self.positions) {
            let address = Arc::as_ptr(&entry.task.selector);
            if address != latest.0 {
                let number = *numbers.entry(address).or_insert_with(|| {
                    self.selectors.push(entry.task.selector.clone());
                    self.selectors.len() - 1
                });
                latest = (address, number);
            }
            let (need, time) = (entry.task.least_need(), entry.time_needed());
            self.bounds[position as usize] = Bound::new(need, time, 1 << (latest.1 % 32));
            self.waits[position as usize] = entry.waiting > 0;
        }
        let leaves = self.entries.len().div_ceil(BLOCK).next_power_of_two();
        self.tree = vec![Bound::EMPTY; 2 * leaves];
        for node in (1..2 * leaves).rev() {
            self.tree[node] = self.summarize(node);
        }
    }

    /// In file order, run after run.
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    pub fn all(&self) -> Range<Position> {
        0..self.entries.len()
    }

    pub fn position(&self, key: TaskKey) -> Option<Position> {
        let number = self.runs.get(&key.run)?.clone().nth(key.index as usize)?;
        Some(self.positions[number] as usize)
    }

    /// The entry of a task, if it has instances waiting.
    pub fn waiting(&self, key: TaskKey) -> Option<&Entry> {
        self.position(key).map(|position| &self[position]).filter(|entry| entry.waiting > 0)
    }

    /// In queue order, once there is one.
    pub fn iter_waiting(&self) -> impl Iterator<Item = &Entry> {
        let from = |start| self.first_waiting(start..self.entries.len());
        std::iter::successors(from(0), move |&position| from(position + 1)).map(|position| &self[position])
    }

    /// The stretch that has the priority of the entry at `position`.
    pub fn priority_of(&self, position: Position) -> Range<Position> {
        let priority_at = |number: &u32| self.entries[*number as usize].task.priority;
        let priority = self[position].task.priority;
        if [self.order.first(), self.order.last()].into_iter().flatten().all(|end| priority_at(end) == priority) {
            return self.all();
        }
        let start = self.order.partition_point(|number| priority_at(number) > priority);
        start..self.order.partition_point(|number| priority_at(number) >= priority)
    }

    /// Changes an entry's `waiting`, `unstarted`, `shunned` or `since`.
    pub fn update(&mut self, position: Position, change: impl FnOnce(&mut Entry)) {
        let entry = &mut self.entries[self.order[position] as usize];
        change(entry);
        if self.tree.is_empty()
            || std::mem::replace(&mut self.waits[position], entry.waiting > 0) == (entry.waiting > 0)
        {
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

    /// The first entry of a stretch that has instances waiting.
    pub fn first_waiting(&self, within: Range<Position>) -> Option<Position> {
        self.search(within, false, &Bound::ANY_ROOM, |_| true)
    }

    pub fn first_fit(&self, within: Range<Position>, site: &Site<'_>, headroom: Watts) -> Option<Position> {
        self.fit(within, false, site, headroom)
    }

    pub fn last_fit(&self, within: Range<Position>, site: &Site<'_>, headroom: Watts) -> Option<Position> {
        self.fit(within, true, site, headroom)
    }

    /// Whether an entry that waits in a stretch draws at most `watts` on some class of host.
    pub fn has_any_within(&self, within: Range<Position>, watts: Watts) -> bool {
        let room = Bound::new(Resources::UNLIMITED.with_watts(watts), Span::UNLIMITED, u32::MAX);
        self.search(within, false, &room, |entry| entry.task.least_need().watts <= watts).is_some()
    }

    fn fit(&self, within: Range<Position>, from_back: bool, site: &Site<'_>, headroom: Watts) -> Option<Position> {
        let need = site.room.with_watts(site.room.watts.min(headroom));
        let mut room = Bound::new(need, site.time_left, u32::MAX);
        if !self.tree.get(1)?.may_fit(&room) {
            return None;
        }
        room.selectors = self.selectors_of(site.host);
        self.search(within, from_back, &room, |entry| site.admits(entry, headroom).is_some())
    }

    fn search(
        &self,
        within: Range<Position>,
        from_back: bool,
        room: &Bound,
        suits: impl Fn(&Entry) -> bool,
    ) -> Option<Position> {
        if within.is_empty() || self.tree.is_empty() {
            return None;
        }
        let fits = |&position: &Position| {
            self.waits[position] && self.bounds[position].may_fit(room) && suits(&self[position])
        };
        let leaves = self.tree.len() / 2;
        // What fits is often near where the last search stopped, so start at that leaf and not at the root.
        let mut node = leaves + if from_back { within.end - 1 } else { within.start } / BLOCK;
        loop {
            let height = leaves.ilog2() - node.ilog2();
            let start = ((node << height) - leaves) * BLOCK;
            let mut stretch = start.max(within.start)..(start + (BLOCK << height)).min(within.end);
            if stretch.is_empty() {
                return None;
            }
            if self.tree[node].may_fit(room) {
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

    fn selectors_of(&self, host: &Host) -> u32 {
        // With very many selectors, trying each would cost more than the pruning saves.
        if self.selectors.len() > 4096 {
            return u32::MAX;
        }
        let admitting = self.selectors.iter().enumerate().filter(|(_, selector)| selector.admits(host));
        admitting.fold(0, |bits, (number, _)| bits | 1 << (number % 32))
    }

    fn summarize(&self, node: usize) -> Bound {
        match node.checked_sub(self.tree.len() / 2) {
            Some(block) => self.join_entries(block * BLOCK..((block + 1) * BLOCK).min(self.entries.len())),
            None => self.tree[2 * node].join(self.tree[2 * node + 1]),
        }
    }

    fn join_entries(&self, positions: Range<Position>) -> Bound {
        let waiting = positions.filter(|&position| self.waits[position]);
        waiting.fold(Bound::EMPTY, |bound, position| bound.join(self.bounds[position]))
    }
}

impl Index<Position> for Queue {
    type Output = Entry;
    fn index(&self, position: Position) -> &Entry {
        &self.entries[self.order[position] as usize]
    }
}
