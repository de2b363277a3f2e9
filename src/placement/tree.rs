//! A tree over the queue's positions, by which a search skips whole ranges that cannot fit.

use std::ops::Range;

use super::bound::Bound;

/// A place in the queue. It holds until the queue is reordered.
pub type Position = usize;

/// Entries under one leaf of the tree.
const BLOCK: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    Forward,
    Backward,
}

impl Direction {
    /// The part of a range that a search reaches before it comes to `found`.
    pub(super) fn nearer_than(self, found: Position, within: &Range<Position>) -> Range<Position> {
        if self == Self::Forward { within.start..found } else { found + 1..within.end }
    }
}

/// The queue says which positions wait, since all its trees share that.
#[derive(Debug, Default)]
pub(super) struct BoundTree {
    /// By position, whether or not the entry has instances waiting.
    pub bounds: Vec<Bound>,
    /// A binary tree over blocks of positions: node 1 is the root, and node `n` has children `2n` and `2n + 1`.
    nodes: Vec<Bound>,
}

impl BoundTree {
    pub(super) fn new(bounds: Vec<Bound>, waits: &[bool]) -> Self {
        let leaves = bounds.len().div_ceil(BLOCK).next_power_of_two();
        let mut tree = Self { bounds, nodes: vec![Bound::EMPTY; 2 * leaves] };
        for node in (1..2 * leaves).rev() {
            tree.nodes[node] = tree.summarize(waits, node);
        }
        tree
    }

    /// After a position has begun or ceased to wait.
    pub(super) fn update(&mut self, waits: &[bool], position: Position) {
        let mut node = self.nodes.len() / 2 + position / BLOCK;
        while node > 0 {
            let bound = self.summarize(waits, node);
            if std::mem::replace(&mut self.nodes[node], bound) == bound {
                break;
            }
            node /= 2;
        }
    }

    pub(super) fn may_have_any(&self, room: &Bound) -> bool {
        self.nodes.get(1).is_some_and(|root| root.may_fit(room))
    }

    /// The position nearest one end of a range that `waits`, may fit `room`, and `suits`.
    pub(super) fn search(
        &self,
        waits: &[bool],
        within: Range<Position>,
        direction: Direction,
        room: &Bound,
        suits: impl Fn(Position) -> bool,
    ) -> Option<Position> {
        let from_back = direction == Direction::Backward;
        let within = within.start..within.end.min(self.bounds.len());
        if within.is_empty() {
            return None;
        }
        let fits = |&position: &Position| waits[position] && self.bounds[position].may_fit(room) && suits(position);
        let leaves = self.nodes.len() / 2;
        // What fits is often near where the last search stopped, so start at that leaf and not at the root.
        let mut node = leaves + if from_back { within.end - 1 } else { within.start } / BLOCK;
        loop {
            let height = leaves.ilog2() - node.ilog2();
            let start = ((node << height) - leaves) * BLOCK;
            let mut stretch = start.max(within.start)..(start + (BLOCK << height)).min(within.end);
            if stretch.is_empty() {
                return None;
            }
            if self.nodes[node].may_fit(room) {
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

    fn summarize(&self, waits: &[bool], node: usize) -> Bound {
        match node.checked_sub(self.nodes.len() / 2) {
            Some(block) => self.join_entries(waits, block * BLOCK..((block + 1) * BLOCK).min(self.bounds.len())),
            None => self.nodes[2 * node].join(self.nodes[2 * node + 1]),
        }
    }

    fn join_entries(&self, waits: &[bool], positions: Range<Position>) -> Bound {
        let waiting = positions.filter(|&position| waits[position]);
        waiting.fold(Bound::EMPTY, |bound, position| bound.join(self.bounds[position]))
    }
}
