//! One round of placement. Every limit is enforced here, so no policy can break one.

use std::cell::{Cell, OnceCell};
use std::ops::Range;

use super::gang::GangCandidates;
use super::tree::Direction;
use super::{Admission, Entry, Position, Queue, Reservation, Site, SiteIndex, SweepRole, gang};
use crate::power::{Allowance, Headroom, HostPower, LimitId, Margins};
use crate::resources::Resources;
use crate::units::{Span, Time, Watts};
use crate::workload::TaskKey;

/// One instance to start.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Placement {
    /// Its task.
    pub task: TaskKey,
    /// That task's place in the queue.
    pub position: Position,
    /// Where it starts.
    pub site: SiteIndex,
    /// What it takes there.
    pub need: Resources,
    /// What the limits keep free for it beyond its need, until it is measured.
    pub margin: Watts,
}

/// What a policy sees: the sites on offer, and the waiting tasks whose turn it is.
pub struct Round<'q, 'a> {
    queue: &'q mut Queue,
    sites: Vec<OpenSite<'a>>,
    headroom: Headroom,
    placements: Vec<Placement>,
    turn: Turn<'a>,
    /// A task would fit the budget but for the margins. It keeps its place, so nothing else starts until they have ended.
    awaits_margins: bool,
    /// Where the budget leaves less than this, every task needs its whole margin of that, on any site.
    lowest_ceiling: Watts,
    /// What the policy's searches have taken.
    search_steps: Cell<usize>,
    /// For each pool of gangs, once one has its turn.
    sites_by_pool: OnceCell<Vec<Vec<SiteIndex>>>,
}

#[derive(Default)]
struct Turn<'a> {
    positions: Range<Position>,
    /// Those that hold its tasks back.
    reservations: Vec<&'a Reservation>,
    /// Its first placement among the round's, and the number of placements at which it is over.
    first_placement: usize,
    last_placement: usize,
    /// While only the canary of each sweep may start: the instances that have been taken out of the queue for that.
    followers: Option<Vec<(Position, u32)>>,
}

struct OpenSite<'a> {
    site: Site<'a>,
    /// The entries of this turn that may still fit. Room only shrinks, so one that did not needs no second look.
    untried: Range<Position>,
    closed: bool,
    /// The same as for the round, where the limit is the host's own or a group's.
    awaits_margins: bool,
}

impl<'a> Round<'_, 'a> {
    /// Every site, in the order that their offers came.
    pub fn sites(&self) -> Range<SiteIndex> {
        0..self.sites.len()
    }

    /// A site, with the room that is left after this round's placements so far.
    pub fn site(&self, site: SiteIndex) -> &Site<'a> {
        &self.sites[site].site
    }

    /// The time of the round.
    pub fn now(&self) -> Time {
        self.headroom.now()
    }

    /// What the budget leaves, after this round's placements so far.
    pub fn headroom(&self) -> Watts {
        self.allowance().total()
    }

    /// Whether this turn may start no more. Nothing fits from then on.
    pub fn is_over(&self) -> bool {
        self.awaits_margins || self.placements.len() >= self.turn.last_placement
    }

    /// The entries of this turn that have instances waiting, in queue order.
    pub fn waiting(&self) -> impl Iterator<Item = Position> {
        self.waiting_from(self.turn.positions.start)
    }

    /// Those of them that are at `start` or behind it.
    pub fn waiting_from(&self, start: Position) -> impl Iterator<Item = Position> {
        let Range { start: first, end } = self.turn.positions;
        self.queue.each_waiting(if self.is_over() { 0..0 } else { start.max(first)..end })
    }

    /// The entry at a place in the queue.
    pub fn entry(&self, position: Position) -> &Entry {
        &self.queue[position]
    }

    /// The entry nearest the front of the queue that fits `site`.
    pub fn first_fit(&mut self, site: SiteIndex) -> Option<Position> {
        let untried = self.untried(site)?;
        let found = self.admission().find(self.queue, untried.clone(), Direction::Forward, self.site(site));
        self.sites[site].untried.start = found.unwrap_or(untried.end);
        found
    }

    /// The entry nearest the back of the queue that fits `site`.
    pub fn last_fit(&mut self, site: SiteIndex) -> Option<Position> {
        let untried = self.untried(site)?;
        let found = self.admission().find(self.queue, untried.clone(), Direction::Backward, self.site(site));
        self.sites[site].untried.end = found.map_or(untried.start, |found| found + 1);
        found
    }

    /// What an instance of the entry would take on `site`, if it may start there.
    pub fn fit(&self, position: Position, site: SiteIndex) -> Option<Resources> {
        self.untried(site).filter(|untried| untried.contains(&position))?;
        self.admit(position, site)
    }

    /// Starts one instance of an entry on a site, and says whether that was allowed.
    pub fn place(&mut self, position: Position, site: SiteIndex) -> bool {
        let is_placed = self.fit(position, site).is_some_and(|need| self.take(position, site, need));
        if is_placed {
            self.widen_margins_from(self.placements.len() - 1);
            if let (Some(followers), SweepRole::Canary) = (&mut self.turn.followers, self.queue[position].sweep_role) {
                self.queue.update(position, |entry| followers.push((position, std::mem::take(&mut entry.waiting))));
            }
        }
        is_placed
    }

    /// Starts all of a group or, if any of it is not allowed, none.
    pub fn place_together(&mut self, group: &[(Position, SiteIndex)]) -> bool {
        let placed = group.iter().take_while(|&&(position, site)| self.place(position, site)).count();
        if placed < group.len() {
            self.take_back(placed);
        }
        placed == group.len()
    }

    /// What has been placed in this turn.
    pub fn placed(&self) -> &[Placement] {
        &self.placements[self.turn.first_placement..]
    }

    /// Undoes the latest of this turn's placements.
    pub fn take_back(&mut self, count: usize) {
        self.undo_from(self.placements.len() - count.min(self.placed().len()));
        self.awaits_margins = false;
        for open in &mut self.sites {
            open.untried = self.turn.positions.clone();
            open.awaits_margins = false;
        }
    }

    /// Keeps any further task off `site` in this round, in every turn.
    pub fn close(&mut self, site: SiteIndex) {
        self.sites[site].closed = true;
    }

    /// Once an entry's canary is placed, its other instances fit nowhere until [`Self::allow_followers`].
    pub(super) fn start_only_canaries_of_sweeps(&mut self) {
        self.turn.followers = Some(Vec::new());
    }

    /// Says whether any instance was held back.
    pub(super) fn allow_followers(&mut self) -> bool {
        let followers = self.turn.followers.take().unwrap_or_default();
        for &(position, waiting) in &followers {
            self.queue.update(position, |entry| entry.waiting = waiting);
        }
        let Some(&(first, _)) = followers.iter().filter(|(_, waiting)| *waiting > 0).min() else { return false };
        for open in &mut self.sites {
            open.untried = first..self.turn.positions.end;
        }
        true
    }

    /// What the shared limits leave now, for a policy's own search to try placements against.
    pub(super) fn allowance(&self) -> Allowance {
        Admission::new(&self.headroom).allowance(Span::ZERO)
    }

    pub(super) fn note_search(&self, steps: usize) {
        self.search_steps.update(|before| before + steps);
    }

    /// Since this was last asked.
    pub(crate) fn take_search_steps(&self) -> usize {
        self.search_steps.take()
    }

    /// What a group's limit leaves now.
    pub(super) fn left_under(&self, group: LimitId) -> Watts {
        self.headroom.left_under(group)
    }

    /// A task fits if it would once the margins have ended, so that it is not passed over for a smaller one meanwhile.
    fn admission(&self) -> Admission<'_> {
        Admission { headroom: &self.headroom, reservations: &self.turn.reservations, margins: Margins::Released }
    }

    fn untried(&self, site: SiteIndex) -> Option<Range<Position>> {
        let OpenSite { untried, closed, awaits_margins, .. } = &self.sites[site];
        let untried = untried.start..untried.end.min(self.turn.positions.end);
        (!closed && !awaits_margins && !self.is_over() && !untried.is_empty()).then_some(untried)
    }

    fn admit(&self, position: Position, site: SiteIndex) -> Option<Resources> {
        let entry = &self.queue[position];
        self.admission().admit(entry, self.site(site)).filter(|_| entry.waiting > 0)
    }

    /// Places an instance that has been admitted, unless it must wait for margins to end.
    fn take(&mut self, position: Position, site: SiteIndex, need: Resources) -> bool {
        let entry = &self.queue[position];
        let OpenSite { site: open, awaits_margins, .. } = &mut self.sites[site];
        let duration = entry.time_under_limits();
        let margin = Admission::new(&self.headroom).margin(entry, open);
        let fits = |host| self.headroom.shortfall(host, duration, need.watts + margin).is_none();
        if open.with_margin(need, margin).watts + open.margins.held > open.room.watts || !fits(open.power) {
            *awaits_margins = true;
            self.awaits_margins = !fits(HostPower::UNGROUPED);
            return false;
        }
        open.room -= need;
        open.margins.held += margin;
        self.headroom.charge(open.power, duration, need.watts, margin);
        self.placements.push(Placement { task: entry.key, position, site, need, margin });
        self.queue.update(position, |entry| entry.waiting -= 1);
        true
    }

    /// Once placed, an instance keeps more free than it needed to start. So unmeasured work starts in steps, and the
    /// first task or gang of a step waits for no more than its own margin.
    fn widen_margins_from(&mut self, first: usize) {
        for Placement { position, site, need, margin, .. } in &mut self.placements[first..] {
            let open = &mut self.sites[*site].site;
            if self.headroom.keeps_margins_on(open.power) {
                let more = self.queue[*position].bounds_on(open.host).in_warm_up.saturating_sub(need.watts + *margin);
                *margin += more;
                open.margins.held += more;
                self.headroom.charge(open.power, Span::ZERO, Watts::ZERO, more);
            }
        }
    }

    fn undo_from(&mut self, first: usize) {
        for Placement { position, site, need, margin, .. } in self.placements.split_off(first) {
            let open = &mut self.sites[site].site;
            open.room += need;
            open.margins.held -= margin;
            self.headroom.refund(open.power, self.queue[position].time_under_limits(), need.watts, margin);
            self.queue.update(position, |entry| entry.waiting += 1);
        }
    }
}

/// Methods for the code that assigns turns, not for policies.
impl<'q, 'a> Round<'q, 'a> {
    pub(super) fn new(queue: &'q mut Queue, sites: &[Site<'a>], headroom: Headroom) -> Self {
        let ceiling = |site| Admission::new(&headroom).margin_ceiling(site, Span::UNLIMITED);
        let lowest_ceiling = sites.iter().map(ceiling).min().unwrap_or_default();
        let sites =
            sites.iter().map(|&site| OpenSite { site, untried: 0..0, closed: false, awaits_margins: false }).collect();
        Self {
            queue,
            sites,
            headroom,
            placements: Vec::new(),
            turn: Turn::default(),
            awaits_margins: false,
            lowest_ceiling,
            search_steps: Cell::default(),
            sites_by_pool: OnceCell::new(),
        }
    }

    pub(super) fn queue(&self) -> &Queue {
        self.queue
    }

    pub(super) fn awaits_margins(&self) -> bool {
        self.awaits_margins
    }

    /// Those of all turns.
    pub(super) fn placements(&self) -> &[Placement] {
        &self.placements
    }

    pub(super) fn into_placements(self) -> Vec<Placement> {
        self.placements
    }

    /// Opens a turn in which up to `count` instances from `positions` may start, if they leave `reservations` free.
    pub(super) fn open_turn(&mut self, positions: Range<Position>, count: usize, reservations: Vec<&'a Reservation>) {
        for placement in &self.placements[self.turn.first_placement..] {
            self.sites[placement.site].site.busy = true;
        }
        for open in &mut self.sites {
            open.untried = positions.clone();
        }
        let first_placement = self.placements.len();
        let last_placement = first_placement.saturating_add(count);
        self.turn = Turn { positions, reservations, first_placement, last_placement, followers: None };
    }

    /// The entry nearest the front of this turn that fits any site. The search stops at one that `is_near_enough`.
    pub(super) fn first_fit_anywhere(&mut self, is_near_enough: impl Fn(Position) -> bool) -> Option<Position> {
        let mut first = None;
        for site in self.sites() {
            if let Some(found) = self.first_fit(site) {
                first = Some(found);
                self.turn.positions.end = found;
                if is_near_enough(found) {
                    break;
                }
            }
        }
        first
    }

    /// False only if the budget leaves nothing for any task in `positions`. It takes one search, however many sites there are.
    pub(super) fn may_afford_any(&self, positions: Range<Position>, reservations: &[&Reservation]) -> bool {
        self.admission().leaving(reservations).may_afford_any_in(self.queue, positions, self.lowest_ceiling)
    }

    /// Whether any task in `positions` fits a site, in whatever turn.
    pub(super) fn has_fit(&self, positions: Range<Position>, reservations: &[&Reservation], site: SiteIndex) -> bool {
        let OpenSite { site, closed, awaits_margins, .. } = &self.sites[site];
        let admission = self.admission().leaving(reservations);
        !closed && !awaits_margins && admission.find(self.queue, positions, Direction::Forward, site).is_some()
    }

    /// What is on offer in all, with no more watts than the budget will leave once the margins have ended.
    pub(super) fn total_room(&self) -> Resources {
        let room: Resources = self.sites.iter().filter(|open| !open.closed).map(|open| open.site.room).sum();
        room.with_watts(room.watts.min(self.admission().leaving(&[]).left_of_budget()))
    }

    fn sites_by_pool(&self) -> &[Vec<SiteIndex>] {
        self.sites_by_pool
            .get_or_init(|| self.queue.gangs().sites_by_pool(self.sites.iter().map(|open| open.site.host)))
    }

    /// Of the pools that have any site here.
    pub(super) fn gang_candidates(&self) -> GangCandidates {
        GangCandidates::of_pools(self.sites_by_pool(), |site| self.site(site).room)
    }

    /// Starts the whole gang of the entry at `position`, and says whether it could. Each member is admitted as any
    /// task is, whatever the search has found.
    pub(super) fn place_gang(&mut self, position: Position, reservations: Vec<&'a Reservation>) -> bool {
        self.turn.reservations = reservations;
        let Some(members) = self.queue.ready_gang(position) else { return false };
        let entries: Vec<_> = members.iter().map(|&member| &self.queue[member]).collect();
        let in_pool = self.sites_by_pool()[self.queue.gangs().pool_of(members[0])].iter().copied();
        let open: Vec<_> =
            in_pool.filter(|&site| !self.sites[site].closed && !self.sites[site].awaits_margins).collect();
        let sites: Vec<_> = open.iter().map(|&site| self.sites[site].site).collect();
        // The best arrangement may lie where margins are in the way, while another could start now.
        let counted = Admission { margins: Margins::Counted, ..self.admission() };
        let has_margins = sites.iter().any(|site| site.margins.held > Watts::ZERO);
        let at_once = has_margins.then(|| gang::arrange(&entries, &sites, counted)).flatten();
        let Some(arrangement) = at_once.or_else(|| gang::arrange(&entries, &sites, self.admission())) else {
            return false;
        };

        tracing::debug!(task = ?entries[0].key, arrangement.network_cost, arrangement.crowding, "arranged a gang");

        let before = self.placements.len();
        let is_whole = arrangement.assignments.into_iter().all(|(member, site)| {
            let need = self.admit(members[member], open[site]);
            need.is_some_and(|need| self.take(members[member], open[site], need))
        });
        if is_whole {
            self.widen_margins_from(before);
        } else {
            self.undo_from(before);
        }
        is_whole
    }
}
