//! The waiting gangs by pool: the hosts that their constraints leave.
//!
//! Searches are bounded by how often they fail. Counted over the whole queue, the gangs for one full rack would use up that
//! count, and keep every other rack idle.

use std::ops::Range;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::bound::Bound;
use super::tree::{BoundTree, Direction};
use super::{Entry, Position, Site, SiteIndex, SiteLookup, least_need_of_gang};
use crate::host::{Host, HostId};
use crate::power::HostPower;
use crate::resources::Resources;
use crate::workload::Selector;

/// A pool's place in the index. It holds until the queue is reordered.
pub(crate) type PoolId = usize;

/// The pool of all hosts. It also has the gangs whose members differ in their constraints.
const ANYWHERE: PoolId = 0;
/// Once the other pools list each host this often on average, further gangs go there too.
const MAX_POOLS_PER_HOST: usize = 8;

#[derive(Debug, Default)]
struct GangPool {
    /// The first task of each gang, rising.
    leaders: Vec<Position>,
    waits: Vec<bool>,
    /// By what each gang needs in all.
    tree: BoundTree,
    version: u64,
}

#[derive(Debug, Default)]
pub(crate) struct GangIndex {
    pools: Vec<GangPool>,
    /// By leader: its pool, and its place there.
    places: HashMap<Position, (PoolId, usize)>,
    pools_of_host: HashMap<HostId, SmallVec<[PoolId; 2]>>,
    version: u64,
}

impl GangIndex {
    /// Takes each gang's members, with the position of the first.
    pub(super) fn rebuild(&mut self, mut gangs: Vec<(Position, Vec<&Entry>)>, hosts: &[&Host]) {
        *self = Self { version: self.version + 1, ..Self::default() };
        if gangs.is_empty() {
            return;
        }
        gangs.sort_unstable_by_key(|&(leader, _)| leader);
        let pools = self.assign_pools(gangs.iter().map(|(_, members)| common_selector(members)), hosts);
        let mut bounds = vec![Vec::new(); self.pools.len()];
        for ((leader, members), id) in gangs.into_iter().zip(pools) {
            let pool = &mut self.pools[id];
            self.places.insert(leader, (id, pool.leaders.len()));
            pool.leaders.push(leader);
            pool.waits.push(members[0].waiting > 0);
            bounds[id].push(Bound::of_gang(least_need_of_gang(&members)));
        }
        for (pool, bounds) in self.pools.iter_mut().zip(bounds) {
            (pool.tree, pool.version) = (BoundTree::new(bounds, &pool.waits), self.version);
        }
    }

    /// Makes the pools, still empty, and gives that of each selector.
    fn assign_pools<'s>(
        &mut self,
        selectors: impl Iterator<Item = Option<&'s Selector>>,
        hosts: &[&Host],
    ) -> Vec<PoolId> {
        let lookup = SiteLookup::new(hosts.iter().map(|host| Site::empty(host, HostPower::UNGROUPED)).collect());
        self.pools.push(GangPool::default());
        self.pools_of_host.extend(hosts.iter().map(|host| (host.id.clone(), SmallVec::new())));
        let mut listed = 0;
        let mut add_pool = |selector: &Selector| {
            let places = (listed < MAX_POOLS_PER_HOST * hosts.len()).then(|| lookup.required_by(selector))??;
            listed += places.len().max(1);
            for host in places.into_iter().map(|at| hosts[at]).filter(|host| selector.admits(host)) {
                self.pools_of_host.get_mut(&host.id)?.push(self.pools.len());
            }
            self.pools.push(GangPool::default());
            Some(self.pools.len() - 1)
        };
        let mut known = HashMap::default();
        let pool_of = |selector: Option<_>| *known.entry(selector?).or_insert_with_key(|&selector| add_pool(selector));
        selectors.map(pool_of).map(|pool| pool.unwrap_or(ANYWHERE)).collect()
    }

    pub(super) fn set_waits(&mut self, leader: Position, waits: bool) {
        let Some(&(id, place)) = self.places.get(&leader) else { return };
        let pool = &mut self.pools[id];
        pool.waits[place] = waits;
        pool.tree.update(&pool.waits, place);
    }

    /// After any change to a member of a gang.
    pub(super) fn note_change(&mut self, leader: Position) {
        let Some(&(id, _)) = self.places.get(&leader) else { return };
        self.version += 1;
        self.pools[id].version = self.version;
    }

    /// It rises with each change to any gang.
    pub(crate) fn version(&self) -> u64 {
        self.version
    }

    /// The same for the gangs of one pool.
    pub(crate) fn version_of(&self, pool: PoolId) -> u64 {
        self.pools[pool].version
    }

    pub(crate) fn pool_of(&self, leader: Position) -> PoolId {
        self.places.get(&leader).map_or(ANYWHERE, |&(pool, _)| pool)
    }

    /// False only if no waiting gang needs at most `room` in all.
    pub(crate) fn may_have_any(&self, room: Resources) -> bool {
        self.pools.iter().any(|pool| pool.tree.may_have_any(&Bound::of_gang(room)))
    }

    /// The first waiting gang of a pool, in a range, that needs at most `room` in all.
    pub(super) fn first_within(&self, pool: PoolId, within: Range<Position>, room: Resources) -> Option<Position> {
        let GangPool { leaders, waits, tree, .. } = &self.pools[pool];
        let [start, end] = [within.start, within.end].map(|end| leaders.partition_point(|&leader| leader < end));
        tree.search(waits, start..end, Direction::Forward, &Bound::of_gang(room), |_| true).map(|place| leaders[place])
    }

    /// The first few waiting gangs of each pool: `count` in all, or else two for each.
    pub(crate) fn fronts(&self, count: usize) -> impl Iterator<Item = Position> {
        (0..self.pools.len()).flat_map(move |pool| {
            let from = move |start| self.first_within(pool, start..Position::MAX, Resources::UNLIMITED);
            std::iter::successors(from(0), move |&leader| from(leader + 1))
                .take(part_for_each(count, self.used_pools()))
        })
    }

    fn used_pools(&self) -> usize {
        self.pools.len() - usize::from(self.pools[ANYWHERE].leaders.is_empty())
    }

    /// For each pool, the places of its hosts among these. One that has joined since the last sort may be in any.
    pub(crate) fn sites_by_pool<'h>(&self, hosts: impl Iterator<Item = &'h Host>) -> Vec<Vec<SiteIndex>> {
        let mut sites = vec![Vec::new(); self.pools.len()];
        let Some((anywhere, others)) = sites.split_first_mut() else { return sites };
        let is_anywhere_used = !self.pools[ANYWHERE].leaders.is_empty();
        for (at, host) in hosts.enumerate() {
            anywhere.extend(is_anywhere_used.then_some(at));
            match (!others.is_empty()).then(|| self.pools_of_host.get(&host.id)).flatten() {
                Some(pools) => pools.iter().for_each(|pool| others[pool - 1].push(at)),
                None => others.iter_mut().for_each(|sites| sites.push(at)),
            }
        }
        sites
    }
}

/// What each of some pools gets of a `count`.
pub(super) fn part_for_each(count: usize, pools: usize) -> usize {
    (count / pools.max(1)).max(2)
}

fn common_selector<'e>(members: &[&'e Entry]) -> Option<&'e Selector> {
    let first = &members[0].task.selector;
    members.iter().all(|member| member.task.selector == *first).then_some(first)
}
