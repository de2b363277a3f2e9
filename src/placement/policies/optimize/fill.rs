//! Giving tasks, in queue order, to the sites where they draw least.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};

use super::Goal;
use super::groups::{GroupRooms, split_by_groups};
use crate::placement::{Position, Round, SiteIndex};
use crate::resources::Resources;
use crate::units::Watts;

/// Sites of one class that compete for each task. With all of them, a round would cost sites times placements.
const MAX_CANDIDATES: usize = 32;

/// Pools that compete for each task. A pool is the sites of one class that are in the same groups.
const MAX_POOLS: usize = 32;

/// Within a class, the sites to fill first come first.
pub(super) fn sites_by_class(round: &Round<'_, '_>, goal: Goal) -> Vec<Vec<SiteIndex>> {
    let mut classes: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for site in round.sites() {
        classes.entry(round.site(site).host.class()).or_default().push(site);
    }
    let preference = |&site: &SiteIndex| {
        let site = round.site(site);
        // Small gaps go first, which keeps large ones and GPUs for the tasks that need them. To use few hosts,
        // though, an idle one that must be woken should be large.
        let wakes = goal.saves_energy() && !site.busy;
        let cpu = site.room.cpu.thousandths();
        (Reverse(site.needed_until), wakes, site.room.gpus, if wakes { -cpu } else { cpu }, site.host.idle)
    };
    for sites in classes.values_mut() {
        sites.sort_by_cached_key(preference);
    }
    classes.into_values().collect()
}

pub(super) fn fill(round: &mut Round<'_, '_>, classes: &[Vec<SiteIndex>]) {
    // Where sites share no budget and differ in no draw, filling one after another comes to the same.
    let mut allowance = round.allowance();
    let mut sites = round.sites().map(|site| round.site(site));
    if classes.len() == 1 && sites.all(|site| allowance.take(site.power, site.room.watts)) {
        for &site in &classes[0] {
            fill_site(round, site);
        }
        return;
    }
    let mut groups = GroupRooms::new(round);
    let pools: Vec<_> = classes.iter().flat_map(|sites| split_by_groups(round, sites.iter().copied())).collect();
    // Each batch takes pools from all classes. Without groups, all classes compete, however many they are.
    let batches = if pools.len() == classes.len() { pools.len().min(1) } else { pools.len().div_ceil(MAX_POOLS) };
    for batch in 0..batches {
        let candidates = pools.iter().skip(batch).step_by(batches).map(|sites| CandidateSites::new(sites)).collect();
        let mut filler = Filler { round, groups: &mut groups, bids: BinaryHeap::new(), candidates };
        let at_first = (MAX_CANDIDATES / 2 * classes.len() / pools.len()).max(1);
        for pool in 0..filler.candidates.len() {
            for _ in 0..at_first {
                filler.admit(pool);
            }
        }
        while let Some(Reverse(bid)) = filler.bids.pop() {
            filler.settle(bid);
        }
    }
}

pub(super) fn fill_site(round: &mut Round<'_, '_>, site: SiteIndex) {
    while let Some(first) = round.first_fit(site) {
        round.place(first, site);
    }
}

/// A site's claim on the first task that fits it. The least wins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Bid {
    position: Position,
    watts: Watts,
    /// To its groups. The bits of a float that is not negative sort as the float does.
    cost: u64,
    /// A task that needs none leaves the cores beside them to one that does.
    has_spare_gpus: bool,
    /// The site's place in its pool.
    turn: usize,
    pool: usize,
    untouched: bool,
}

struct CandidateSites<'s> {
    sites: &'s [SiteIndex],
    admitted: usize,
    /// Sites that have taken a task, oldest first.
    touched: VecDeque<SiteIndex>,
}

impl<'s> CandidateSites<'s> {
    fn new(sites: &'s [SiteIndex]) -> Self {
        Self { sites, admitted: 0, touched: VecDeque::new() }
    }
}

struct Filler<'r, 'q, 'a, 's> {
    round: &'r mut Round<'q, 'a>,
    groups: &'r mut GroupRooms,
    bids: BinaryHeap<Reverse<Bid>>,
    candidates: Vec<CandidateSites<'s>>,
}

impl Filler<'_, '_, '_, '_> {
    fn need(&self, position: Position, site: SiteIndex) -> Resources {
        self.round.entry(position).task.need_on(self.round.site(site).host)
    }

    /// Says whether any task fits the site.
    fn bid(&mut self, pool: usize, turn: usize, untouched: bool) -> bool {
        let site = self.candidates[pool].sites[turn];
        let Some(position) = self.round.first_fit(site) else { return false };
        let need = self.need(position, site);
        let cost = self.groups.cost(self.round, site, need).to_bits();
        let has_spare_gpus = need.gpus == 0 && self.round.site(site).room.gpus > 0;
        self.bids.push(Reverse(Bid { position, watts: need.watts, cost, has_spare_gpus, turn, pool, untouched }));
        true
    }

    /// Brings in the next site of a pool that any task fits.
    fn admit(&mut self, pool: usize) {
        while self.candidates[pool].admitted < self.candidates[pool].sites.len() {
            self.candidates[pool].admitted += 1;
            if self.bid(pool, self.candidates[pool].admitted - 1, true) {
                return;
            }
        }
    }

    /// A bid is stale if another site has taken its task, or the budget for it, or has drawn on its groups.
    fn settle(&mut self, Bid { position, cost, turn, pool, untouched, .. }: Bid) {
        let site = self.candidates[pool].sites[turn];
        let is_current = cost == 0 || cost == self.groups.cost(self.round, site, self.need(position, site)).to_bits();
        let won = is_current && self.round.place(position, site);
        if let Some(placed) = self.round.placed().last().filter(|_| won) {
            self.groups.note_placed(self.round, site, placed.need);
        }
        let goes_on = self.bid(pool, turn, untouched && !won);
        if untouched && (won || !goes_on) {
            self.admit(pool);
        }
        let touched = &mut self.candidates[pool].touched;
        touched.extend((untouched && won).then_some(site));
        if let Some(oldest) = (touched.len() > MAX_CANDIDATES).then(|| touched.pop_front()).flatten() {
            fill_site(self.round, oldest);
        }
    }
}
