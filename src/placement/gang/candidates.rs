//! The gangs that are worth a search, in queue order.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::{Add, Range};

use crate::placement::gang_index::{GangIndex, PoolId, part_for_each};
use crate::placement::{Position, SiteIndex};
use crate::resources::Resources;

/// The searches that may fail, of which each pool has its own part.
const MAX_FAILURES: usize = 16;

pub(crate) struct GangCandidates {
    /// By pool: its room in all, and the failures that it has left.
    pools: Vec<(Resources, usize)>,
    /// For each pool, a position before which it has no further candidate.
    next: BinaryHeap<Reverse<(Position, PoolId)>>,
    end: Position,
}

impl GangCandidates {
    /// Takes the room of each pool, or `None` for one that is to be left out.
    pub(crate) fn new(rooms: Vec<Option<Resources>>) -> Self {
        let failures = part_for_each(MAX_FAILURES, rooms.iter().flatten().count());
        let pools = rooms.into_iter().map(|room| room.map(|room| (room, failures)).unwrap_or_default()).collect();
        let mut candidates = Self { pools, next: BinaryHeap::new(), end: 0 };
        candidates.go_to(0..Position::MAX);
        candidates
    }

    /// Takes the sites of each pool. One that has none is left out.
    pub(crate) fn of_pools(pools: &[Vec<SiteIndex>], room: impl Fn(SiteIndex) -> Resources) -> Self {
        Self::new(pools.iter().map(|sites| sites.iter().map(|&site| room(site)).reduce(Add::add)).collect())
    }

    /// Begins again in a range of the queue. Failures still count.
    pub(crate) fn go_to(&mut self, within: Range<Position>) {
        let pools = (0..self.pools.len()).filter(|&pool| self.pools[pool].1 > 0);
        (self.next, self.end) = (pools.map(|pool| Reverse((within.start, pool))).collect(), within.end);
    }

    /// The next gang that needs no more than its pool has, and no more than `room`.
    pub(crate) fn next(&mut self, index: &GangIndex, room: Resources) -> Option<Position> {
        loop {
            let Reverse((start, pool)) = self.next.pop()?;
            let (own, failures_left) = self.pools[pool];
            let found = (failures_left > 0).then(|| index.first_within(pool, start..self.end, own.each_min(room)));
            let Some(leader) = found.flatten() else { continue };
            // Another pool may have one that comes before it.
            let is_next = self.next.peek().is_none_or(|&Reverse((other, _))| leader <= other);
            self.next.push(Reverse((leader + usize::from(is_next), pool)));
            if is_next {
                return Some(leader);
            }
        }
    }

    pub(crate) fn note_failure(&mut self, pool: PoolId) {
        self.pools[pool].1 = self.pools[pool].1.saturating_sub(1);
    }
}
