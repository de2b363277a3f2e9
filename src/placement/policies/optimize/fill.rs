//! Giving tasks, in queue order, to the sites where they draw least.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};

use super::Goal;
use crate::placement::{Position, Round, SiteIndex};
use crate::units::Watts;

/// Sites of one class that compete for each task. With all of them, a round would cost sites times placements.
const MAX_CANDIDATES: usize = 32;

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
        let wakes = goal == Goal::Energy && !site.busy;
        let cpu = site.room.cpu.thousandths();
        (wakes, site.room.gpus, if wakes { -cpu } else { cpu }, site.host.idle)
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
    let mut filler = Filler {
        round,
        bids: BinaryHeap::new(),
        candidates: classes.iter().map(|sites| CandidateSites::new(sites)).collect(),
    };
    for class in 0..classes.len() {
        for _ in 0..MAX_CANDIDATES / 2 {
            filler.admit(class);
        }
    }
    while let Some(Reverse(bid)) = filler.bids.pop() {
        filler.settle(bid);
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
    /// The site's place in its class.
    turn: usize,
    class: usize,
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
    bids: BinaryHeap<Reverse<Bid>>,
    candidates: Vec<CandidateSites<'s>>,
}

impl Filler<'_, '_, '_, '_> {
    /// Says whether any task fits the site.
    fn bid(&mut self, class: usize, turn: usize, untouched: bool) -> bool {
        let site = self.candidates[class].sites[turn];
        let Some(position) = self.round.first_fit(site) else { return false };
        let watts = self.round.entry(position).task.need_on(self.round.site(site).host).watts;
        self.bids.push(Reverse(Bid { position, watts, turn, class, untouched }));
        true
    }

    /// Brings in the next site of a class that any task fits.
    fn admit(&mut self, class: usize) {
        while self.candidates[class].admitted < self.candidates[class].sites.len() {
            self.candidates[class].admitted += 1;
            if self.bid(class, self.candidates[class].admitted - 1, true) {
                return;
            }
        }
    }

    /// A bid is stale if another site has taken its task, or the budget for it.
    fn settle(&mut self, Bid { position, turn, class, untouched, .. }: Bid) {
        let site = self.candidates[class].sites[turn];
        let won = self.round.place(position, site);
        let goes_on = self.bid(class, turn, untouched && !won);
        if untouched && (won || !goes_on) {
            self.admit(class);
        }
        let touched = &mut self.candidates[class].touched;
        touched.extend((untouched && won).then_some(site));
        if let Some(oldest) = (touched.len() > MAX_CANDIDATES).then(|| touched.pop_front()).flatten() {
            fill_site(self.round, oldest);
        }
    }
}
