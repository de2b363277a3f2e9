//! Waiting tasks in policy order, indexed so that a search skips whole ranges that cannot fit.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::{Index, Range};

use super::Entry;
use super::bound::Bound;
use super::entry::{Lane, gangs_in, least_need_of_gang};
use super::gang_index::GangIndex;
use super::selector_index::SelectorIndex;
use super::tree::{BoundTree, Direction, Position};
use crate::host::Host;
use crate::resources::Resources;
use crate::units::{Span, Watts};
use crate::workload::{RunId, TaskKey, prefetching_tasks};

/// Further classes of host are searched by what tasks need at least.
const MAX_CLASSES: usize = 8;

/// The most that an entry may need, for a search to look at it.
#[derive(Debug, Clone, Copy)]
pub(super) struct Fit<'a> {
    pub host: &'a Host,
    pub room: Resources,
    /// Its watts and its whole margin together.
    pub with_margin: Watts,
    pub time: Span,
}

/// Positions run by lane, then rising rank, then file order.
#[derive(Debug, Default)]
pub(crate) struct Queue {
    /// In file order, run after run.
    entries: Vec<Entry>,
    /// Where each run starts in `entries`.
    runs: BTreeMap<RunId, Range<usize>>,
    /// Entries of runs that have been removed.
    removed: usize,
    /// From position to entry, and back.
    order: Vec<u32>,
    positions: Vec<u32>,
    lanes: Vec<Lane>,
    gang_lanes: Vec<Range<Position>>,
    has_urgent: bool,
    /// By position, whether the entry has instances waiting.
    waits: Vec<bool>,
    /// By the least that each entry needs on any host.
    tree: BoundTree,
    /// By what it needs on each of `classes`. There are none where no task's watts depend on the class.
    class_trees: Vec<BoundTree>,
    classes: Vec<Option<String>>,
    selectors: SelectorIndex,
    gangs: GangIndex,
}

impl Queue {
    /// Takes every task of a run, in file order. No search finds them until the next `reorder`.
    pub(crate) fn add_run(&mut self, run: RunId, entries: impl IntoIterator<Item = Entry>) {
        let start = self.entries.len();
        self.entries.extend(entries);
        self.runs.insert(run, start..self.entries.len());
        self.order.extend(start as u32..self.entries.len() as u32);
        self.positions.extend(start as u32..self.entries.len() as u32);
    }

    /// Drops a run of which nothing waits. Its entries go at the next `entries_mut`.
    pub(crate) fn remove_run(&mut self, run: RunId) {
        self.removed += self.runs.remove(&run).map_or(0, |entries| entries.len());
    }

    /// In file order.
    pub(crate) fn entries_of(&self, run: RunId) -> &[Entry] {
        self.runs.get(&run).map_or(&[], |entries| &self.entries[entries.clone()])
    }

    pub(crate) fn has_removed_runs(&self) -> bool {
        self.removed > 0
    }

    /// Whether most entries are of runs that have been removed.
    pub(crate) fn is_mostly_removed(&self) -> bool {
        2 * self.removed > self.entries.len()
    }

    /// Gives the entries in file order, for any change. `reorder` must follow.
    pub(crate) fn entries_mut(&mut self) -> &mut [Entry] {
        if std::mem::take(&mut self.removed) > 0 {
            self.entries.retain(|entry| self.runs.contains_key(&entry.key.run));
            self.entries.shrink_to(2 * self.entries.len());
            let mut start = 0;
            for run in self.entries.chunk_by(|a, b| a.key.run == b.key.run) {
                self.runs.insert(run[0].key.run, start..start + run.len());
                start += run.len();
            }
        }
        &mut self.entries
    }

    fn set_classes(&mut self, hosts: &[&Host]) {
        self.classes.clear();
        for class in hosts.iter().map(|host| host.class()) {
            if self.classes.len() < MAX_CLASSES && self.place_of_class(class).is_none() {
                self.classes.push(class.map(String::from));
            }
        }
    }

    fn place_of_class(&self, class: Option<&str>) -> Option<usize> {
        self.classes.iter().position(|known| known.as_deref() == class)
    }

    /// Sorts the queue, and indexes it for `hosts`. `rank` gives a rank for each entry.
    pub(crate) fn reorder(&mut self, hosts: &[&Host], has_margins: bool, rank: impl FnOnce(&[Entry]) -> Vec<f64>) {
        self.entries_mut();
        let ranks = rank(&self.entries);
        assert_eq!(ranks.len(), self.entries.len(), "a policy must rank every entry");
        self.sort(ranks);
        self.set_classes(hosts);
        self.index(hosts, has_margins);
    }

    fn sort(&mut self, ranks: Vec<f64>) {
        // An entry's lane, rank and number as one integer, which sorts faster than a tuple. The lane is added below.
        let mut keys = Vec::with_capacity(ranks.len());
        // Neighbours are mostly of one lane, so there are few stretches to look up.
        let mut stretches: Vec<(_, Range<usize>)> = Vec::new();
        for (number, (entry, rank)) in prefetching_tasks(&self.entries, |entry| &entry.task).zip(ranks).enumerate() {
            let rank = entry.urgent.map_or(rank, |deadline| deadline.0 as f64);
            keys.push(u128::from(ordered_bits(rank)) << 32 | number as u128);
            match stretches.last_mut() {
                Some((lane, numbers)) if *lane == entry.lane() => numbers.end += 1,
                _ => stretches.push((entry.lane(), number..number + 1)),
            }
        }

        let mut by_lane = BTreeMap::<_, Vec<_>>::new();
        for (lane, numbers) in stretches {
            by_lane.entry(lane).or_default().push(numbers);
        }
        self.lanes.clear();
        let mut end = 0;
        for ((tier, project, Reverse(gangs)), stretches) in by_lane {
            let start = end;
            for number in stretches.into_iter().flatten() {
                keys[number] |= (self.lanes.len() as u128) << 96;
                end += 1;
            }
            self.lanes.push(Lane { tier, project: project.cloned(), gangs, positions: start..end });
        }
        self.has_urgent = self.lanes.iter().any(|lane| lane.project.is_none());
        self.gang_lanes = self.lanes.iter().filter(|lane| lane.gangs).map(|lane| lane.positions.clone()).collect();

        keys.sort_unstable();
        self.order.clear();
        self.order.extend(keys.into_iter().map(|key| key as u32));
        self.positions.truncate(self.order.len());
        for (position, &number) in (0..).zip(&self.order) {
            self.positions[number as usize] = position;
        }
    }

    fn index(&mut self, hosts: &[&Host], has_margins: bool) {
        // It bears on margins.
        let highest_host_limit = hosts.iter().map(|host| host.total.watts).max().filter(|_| has_margins);
        let mut bounds = vec![Bound::EMPTY; self.entries.len()];
        self.waits = vec![false; self.entries.len()];
        let mut by_class = Vec::new();
        // One pass does all, since reading the tasks is what takes the time.
        let entries = self.positions.iter().copied().zip(prefetching_tasks(&self.entries, |entry| &entry.task));
        let singles = entries.filter(|(_, entry)| entry.task.gang.is_none());
        self.selectors = SelectorIndex::new(singles, |position, entry, bits| {
            bounds[position] = Bound::of(entry, highest_host_limit, bits);
            self.waits[position] = entry.waiting > 0;
            by_class.extend((entry.unstarted > 0 && !entry.task.class_watts.is_empty()).then_some(position));
        });
        let mut gangs = Vec::new();
        for numbers in if self.gang_lanes.is_empty() { Vec::new() } else { gangs_in(&self.entries) } {
            let members: Vec<_> = numbers.iter().map(|&number| &self.entries[number]).collect();
            for (&number, member) in numbers.iter().zip(&members) {
                let position = self.positions[number] as usize;
                bounds[position] = Bound::OF_LATER_MEMBER;
                self.waits[position] = member.waiting > 0;
            }
            let leader = self.positions[numbers[0]] as usize;
            bounds[leader] = Bound::of_gang(least_need_of_gang(&members));
            gangs.push((leader, members));
        }
        self.gangs.rebuild(gangs, hosts);
        let tree_of = |class: &Option<String>| {
            let mut bounds = bounds.clone();
            for &position in &by_class {
                bounds[position].narrow_to_class(&self[position], class.as_deref(), highest_host_limit);
            }
            BoundTree::new(bounds, &self.waits)
        };
        self.class_trees = self.classes.iter().filter(|_| !by_class.is_empty()).map(tree_of).collect();
        self.tree = BoundTree::new(bounds, &self.waits);
    }

    /// In file order, run after run.
    pub(crate) fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// Those that the last `reorder` had.
    pub(crate) fn all(&self) -> Range<Position> {
        0..self.waits.len()
    }

    pub(crate) fn position(&self, key: TaskKey) -> Option<Position> {
        let number = self.runs.get(&key.run)?.clone().nth(key.index as usize)?;
        Some(self.positions[number] as usize)
    }

    pub(crate) fn get(&self, key: TaskKey) -> Option<&Entry> {
        Some(&self.entries[self.runs.get(&key.run)?.clone().nth(key.index as usize)?])
    }

    /// The entry of a task, if it has instances waiting.
    pub(crate) fn waiting(&self, key: TaskKey) -> Option<&Entry> {
        self.get(key).filter(|entry| entry.waiting > 0)
    }

    /// In queue order.
    pub(crate) fn iter_waiting(&self) -> impl Iterator<Item = &Entry> {
        self.each_waiting(self.all()).map(|position| &self[position])
    }

    pub(super) fn each_waiting(&self, within: Range<Position>) -> impl Iterator<Item = Position> {
        let Range { start, end } = within;
        let from = move |start| self.first_waiting(start..end);
        std::iter::successors(from(start), move |&position| from(position + 1))
    }

    /// The waiting entry of a run that is nearest the front.
    pub(crate) fn first_waiting_of(&self, run: RunId) -> Option<&Entry> {
        let numbers = self.runs.get(&run)?.clone();
        // Scanning the queue is faster if the run makes up most of it. Otherwise scanning the run is faster.
        let near = self.iter_waiting().take(64).find(|entry| entry.key.run == run);
        let waiting = numbers.filter(|&number| self.entries[number].waiting > 0);
        near.or_else(|| waiting.min_by_key(|&number| self.positions[number]).map(|number| &self.entries[number]))
    }

    pub(crate) fn lanes(&self) -> &[Lane] {
        &self.lanes
    }

    /// Whether any task is about to miss its deadline, waiting or not.
    pub(crate) fn has_urgent(&self) -> bool {
        self.has_urgent
    }

    /// Of the highest tier that waits, up to `count` urgent gangs and as many other urgent tasks, by deadline.
    pub(crate) fn most_urgent(&self, count: usize) -> impl Iterator<Item = &Entry> {
        let lanes = self.first_waiting(self.all()).into_iter().flat_map(|first| self.tier_of(first));
        let urgent = lanes.take_while(|lane| lane.project.is_none());
        urgent.flat_map(move |lane| self.each_waiting(lane.positions.clone()).take(count)).map(|at| &self[at])
    }

    /// The first waiting entry of each lane that is a project's.
    pub(crate) fn heads(&self) -> impl Iterator<Item = &Entry> {
        self.first_of_lanes().filter(|entry| entry.urgent.is_none())
    }

    /// The first waiting entry of each lane.
    pub(crate) fn first_of_lanes(&self) -> impl Iterator<Item = &Entry> {
        let from = |start| self.first_waiting(start..self.all().end);
        let positions = std::iter::successors(from(0), move |&position| from(self.lane_of(position).positions.end));
        positions.map(|position| &self[position])
    }

    pub(super) fn lane_of(&self, position: Position) -> &Lane {
        &self.lanes[self.lanes.partition_point(|lane| lane.positions.end <= position)]
    }

    /// The lanes that have the tier of the entry at `position`.
    pub(crate) fn tier_of(&self, position: Position) -> &[Lane] {
        let tier = self[position].tier();
        let rest = &self.lanes[self.lanes.partition_point(|lane| lane.tier < tier)..];
        &rest[..rest.partition_point(|lane| lane.tier == tier)]
    }

    /// The first waiting member of a gang, from `start` on.
    pub(crate) fn first_gang_member(&self, start: Position) -> Option<Position> {
        let lanes = &self.gang_lanes[self.gang_lanes.partition_point(|lane| lane.end <= start)..];
        lanes.iter().find_map(|lane| self.first_waiting(lane.start.max(start)..lane.end))
    }

    pub(crate) fn gangs(&self) -> &GangIndex {
        &self.gangs
    }

    /// The positions of the tasks of an entry's gang, in file order.
    pub(crate) fn gang_of(&self, position: Position) -> impl Iterator<Item = Position> {
        let Entry { key, task, .. } = &self[position];
        task.gang.iter().flat_map(|gang| &gang.tasks).filter_map(|&index| self.position(TaskKey { index, ..*key }))
    }

    /// The same, if every member may start.
    pub(crate) fn ready_gang(&self, position: Position) -> Option<Vec<Position>> {
        let is_ready = |member: Position| self[member].waiting == self[member].task.instances;
        self.gang_of(position).map(|member| is_ready(member).then_some(member)).collect()
    }

    /// The entries of a task's gang, in file order.
    pub(crate) fn gang_entries(&self, key: TaskKey) -> Vec<&Entry> {
        self.position(key).into_iter().flat_map(|at| self.gang_of(at)).map(|member| &self[member]).collect()
    }

    /// Changes what does not bear on an entry's place in the queue, and does not lower what it needs.
    pub(crate) fn update(&mut self, position: Position, change: impl FnOnce(&mut Entry)) {
        if let Some(leader) = self.update_on_trial(position, change) {
            self.gangs.note_change(leader);
        }
    }

    /// As [`update`](Self::update), for a change that will be undone, and so is no reason to search for gangs again.
    /// Gives the leader of the entry's gang.
    pub(super) fn update_on_trial(&mut self, position: Position, change: impl FnOnce(&mut Entry)) -> Option<Position> {
        let entry = &mut self.entries[self.order[position] as usize];
        change(entry);
        let is_waiting = entry.waiting > 0;
        let leader = entry.task.gang.is_some().then(|| entry.leader()).and_then(|leader| self.position(leader));
        if let Some(leader) = leader {
            self.gangs.set_waits(leader, self[leader].waiting > 0);
        }
        // An entry that has been added since the last `reorder` is not in the index.
        if let Some(waits) = self.waits.get_mut(position).filter(|waits| **waits != is_waiting) {
            *waits = is_waiting;
            for tree in self.class_trees.iter_mut().chain([&mut self.tree]) {
                tree.update(&self.waits, position);
            }
        }
        leader
    }

    /// The first entry in a range that has instances waiting.
    pub(crate) fn first_waiting(&self, within: Range<Position>) -> Option<Position> {
        self.tree.search(&self.waits, within, Direction::Forward, &Bound::ANY_ROOM, |_| true)
    }

    /// The first waiting entry in a range that may need no more than `watts` on some host, and `with_margin` to start. A
    /// gang counts as a whole.
    pub(super) fn first_within(&self, within: Range<Position>, watts: Watts, with_margin: Watts) -> Option<Position> {
        let room = Bound::new(Resources::UNLIMITED.with_watts(watts), with_margin, Span::UNLIMITED, u32::MAX);
        self.tree.search(&self.waits, within, Direction::Forward, &room, |at| self[at].task.least_need().watts <= watts)
    }

    /// The waiting entry nearest one end of a range that is within `fit` and `is_admitted`.
    pub(super) fn find(
        &self,
        mut within: Range<Position>,
        direction: Direction,
        fit: Fit<'_>,
        is_admitted: impl Fn(&Entry) -> bool,
    ) -> Option<Position> {
        let mut room = Bound::new(fit.room, fit.with_margin, fit.time, u32::MAX);
        let of_class = || self.class_trees.get(self.place_of_class(fit.host.class())?);
        let tree = if self.class_trees.is_empty() { &self.tree } else { of_class().unwrap_or(&self.tree) };
        if !tree.may_have_any(&room) {
            return None;
        }
        let mut nearest = None;
        let search_list = |list: &[u32]| {
            let place_of = |position| list.partition_point(|&other| (other as Position) < position);
            let listed = list.get(place_of(within.start)..place_of(within.end)).unwrap_or_default();
            let mut listed = listed.iter().map(|&position| position as Position);
            let fits = |&at: &Position| self.waits[at] && tree.bounds[at].may_fit(&room) && is_admitted(&self[at]);
            if let Some(found) = if direction == Direction::Forward { listed.find(fits) } else { listed.rfind(fits) } {
                nearest = Some(found);
                within = direction.nearer_than(found, &within);
            }
        };
        room.selectors = self.selectors.of_host(fit.host, search_list);
        tree.search(&self.waits, within, direction, &room, |at| is_admitted(&self[at])).or(nearest)
    }
}

/// Bits that sort as the float does.
fn ordered_bits(number: f64) -> u64 {
    if number.is_sign_negative() { !number.to_bits() } else { number.to_bits() | 1 << 63 }
}

impl Index<Position> for Queue {
    type Output = Entry;
    fn index(&self, position: Position) -> &Entry {
        &self.entries[self.order[position] as usize]
    }
}
