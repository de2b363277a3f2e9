//! Improving on the greedy fill. No change here leaves out a task that had a place.

use std::collections::HashMap;

use super::fill::fill_site;
use super::packer::Packer;
use crate::placement::{Position, Round, SiteIndex};
use crate::resources::Resources;

/// The effort of one round's search, which is about a tenth of a second, and of one pair of tasks in it.
const STEPS: i64 = 40_000_000;
const STEPS_PER_PAIR: i64 = 8_000;
/// Instances in one search. A larger round is searched in parts, which share the effort.
const PART: usize = 600;
/// With more instances left waiting than this, there is no use in trying to fit them all.
const LAST_FEW: usize = 32;

type Assignment = Vec<(Position, SiteIndex)>;

fn assignment(round: &Round<'_, '_>) -> Assignment {
    round.placed().iter().map(|placed| (placed.position, placed.site)).collect()
}

/// Replaces this turn's placements, if the round allows the new ones.
fn reassign(round: &mut Round<'_, '_>, new: &Assignment) {
    let old = assignment(round);
    if *new != old {
        round.take_back(old.len());
        if !round.place_together(new) {
            round.place_together(&old);
        }
    }
}

/// Some sites of one class, and what is placed on them.
struct Part {
    sites: Vec<SiteIndex>,
    /// With this turn's placements taken out.
    rooms: Vec<Resources>,
    positions: Vec<Position>,
    items: Vec<(Resources, Option<usize>)>,
    /// Where each item that has a place is in the round's placements.
    numbers: Vec<usize>,
}

impl Part {
    fn new(round: &Round<'_, '_>, sites: &[SiteIndex], on_site: &HashMap<SiteIndex, Vec<usize>>) -> Self {
        let rooms = sites.iter().map(|&site| round.site(site).room).collect();
        let mut part =
            Self { sites: sites.into(), rooms, positions: Vec::new(), items: Vec::new(), numbers: Vec::new() };
        for (bin, site) in sites.iter().enumerate() {
            for &number in on_site.get(site).into_iter().flatten() {
                let placed = round.placed()[number];
                part.rooms[bin] += placed.need;
                part.positions.push(placed.position);
                part.items.push((placed.need, Some(bin)));
                part.numbers.push(number);
            }
        }
        part
    }

    /// Runs a search, and writes the packing that it ends with into `assignment`.
    fn search(&self, round: &Round<'_, '_>, steps: i64, assignment: &mut Assignment, goal: Search) {
        let suits = |&position| self.sites.iter().map(move |&site| round.site(site).suits(round.entry(position)));
        let allowed: Vec<_> = self.positions.iter().flat_map(suits).collect();
        let all_allowed = !allowed.contains(&false);
        let bins = self.sites.len();
        let steps = steps.min(STEPS_PER_PAIR * (self.items.len() as i64).pow(2));
        let mut packer =
            Packer::new(&self.items, &self.rooms, |item, bin| all_allowed || allowed[item * bins + bin], steps);
        match goal {
            Search::PlaceAll => _ = packer.place_all(),
            Search::FreeHosts => while packer.close_a_bin(|bin| !round.site(self.sites[bin]).busy) {},
        }
        round.note_search((steps - packer.steps_left()) as usize);
        for (item, bin) in packer.into_best().into_iter().enumerate() {
            match (self.numbers.get(item), bin) {
                (Some(&number), Some(bin)) => assignment[number].1 = self.sites[bin],
                (None, Some(bin)) => assignment.push((self.positions[item], self.sites[bin])),
                (_, None) => {}
            }
        }
    }
}

#[derive(Clone, Copy)]
enum Search {
    PlaceAll,
    FreeHosts,
}

fn placements_by_site(round: &Round<'_, '_>) -> HashMap<SiteIndex, Vec<usize>> {
    let mut on_site: HashMap<_, Vec<_>> = HashMap::new();
    for (number, placed) in round.placed().iter().enumerate() {
        on_site.entry(placed.site).or_default().push(number);
    }
    on_site
}

/// If only a few instances are left waiting, tries to make room for them, which can save a whole wave.
pub(super) fn fit_in_the_rest(round: &mut Round<'_, '_>, sites: &[SiteIndex]) {
    let instances = round.waiting().flat_map(|position| (0..round.entry(position).waiting).map(move |_| position));
    let rest: Vec<_> = instances.take(LAST_FEW + 1).collect();
    if !(1..=LAST_FEW).contains(&rest.len())
        || !(2..=PART).contains(&sites.len())
        || !(1..=PART).contains(&round.placed().len())
    {
        return;
    }
    let mut part = Part::new(round, sites, &placements_by_site(round));
    let mut allowance = round.allowance();
    for position in rest {
        let entry = round.entry(position);
        let need = entry.task.need_on(round.site(sites[0]).host);
        let mut sites = sites.iter().map(|&site| round.site(site)).zip(&part.rooms);
        if sites.any(|(site, room)| need.fits_in(room) && site.suits(entry) && allowance.take(site.power, need.watts)) {
            part.positions.push(position);
            part.items.push((need, None));
        }
    }
    if part.items.len() > part.numbers.len() {
        let mut new = assignment(round);
        part.search(round, STEPS / 4, &mut new, Search::PlaceAll);
        reassign(round, &new);
        for &site in sites.iter() {
            fill_site(round, site);
        }
    }
}

/// Moves tasks off hosts that would otherwise stay idle. A task that this makes room for is better started than not.
pub(super) fn free_hosts(round: &mut Round<'_, '_>, sites: &[SiteIndex]) {
    let on_site = placements_by_site(round);
    let in_use: Vec<_> =
        sites.iter().copied().filter(|site| on_site.contains_key(site) || round.site(*site).busy).collect();
    if in_use.len() < 2 || in_use.iter().all(|&site| round.site(site).busy) {
        return;
    }
    // Sites go to the parts round-robin, since the fill leaves large tasks on the first sites and small on the last.
    let instances: usize = in_use.iter().filter_map(|site| on_site.get(site)).map(Vec::len).sum();
    let parts = instances.max(in_use.len()).div_ceil(PART);
    let mut new = assignment(round);
    for first in 0..parts.min(in_use.len()) {
        let sites: Vec<_> = in_use[first..].iter().copied().step_by(parts).collect();
        Part::new(round, &sites, &on_site).search(round, STEPS / parts as i64, &mut new, Search::FreeHosts);
    }
    reassign(round, &new);
    for &site in sites.iter() {
        fill_site(round, site);
    }
}

/// Swaps tasks between classes, so that a cheap class goes to the tasks that save most on it.
pub(super) fn trade_classes(round: &mut Round<'_, '_>) {
    let mut new = assignment(round);
    let mut rooms: Vec<_> = round.sites().map(|site| round.site(site).room).collect();
    let traders: Vec<_> =
        (0..new.len()).filter(|&number| !round.entry(new[number].0).task.class_watts.is_empty()).collect();
    let need = |position, site| round.entry(position).task.need_on(round.site(site).host);
    let energy = |position, site| {
        let seconds = round.entry(position).runtime.map_or(1.0, |runtime| runtime.as_f64());
        need(position, site).watts.as_f64() * seconds
    };
    let power = |site| round.site(site).power;
    let fits = |position, site, room: &Resources| {
        need(position, site).fits_in(room) && round.site(site).suits(round.entry(position))
    };
    let mut allowance = round.allowance();
    // In a large round each task is tried against a sample of the others.
    let stride = traders.len().pow(2).div_ceil(500_000).max(1);
    for (turn, &one) in traders.iter().enumerate() {
        for &other in traders.iter().skip(turn % stride).step_by(stride) {
            let (a, here) = new[one];
            let (b, there) = new[other];
            if here == there || energy(a, there) + energy(b, here) >= energy(a, here) + energy(b, there) {
                continue;
            }
            let room_here = rooms[here] + need(a, here);
            let room_there = rooms[there] + need(b, there);
            if !fits(b, here, &room_here) || !fits(a, there, &room_there) {
                continue;
            }
            let mut swapped = allowance.clone();
            swapped.give_back(power(here), need(a, here).watts);
            swapped.give_back(power(there), need(b, there).watts);
            if swapped.take(power(here), need(b, here).watts) && swapped.take(power(there), need(a, there).watts) {
                allowance = swapped;
                rooms[here] = room_here - need(b, here);
                rooms[there] = room_there - need(a, there);
                new[one].1 = there;
                new[other].1 = here;
            }
        }
    }
    reassign(round, &new);
    for site in round.sites() {
        fill_site(round, site);
    }
}
