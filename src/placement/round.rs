//! One round of placement. Every limit is enforced here, so no policy can break one.

use std::ops::Range;

use super::limits::Way;
use super::{Cut, Entry, Limits, Placement, Position, Queue, Site, gang};
use crate::resources::Resources;
use crate::units::{Time, Watts};

pub type SiteIndex = usize;

/// What a policy sees: the sites on offer, and the waiting tasks whose turn it is.
pub struct Round<'q, 'a> {
    pub(super) queue: &'q mut Queue,
    sites: Vec<OpenSite<'a>>,
    /// As they bind this turn, but for the cuts. Their headroom is what there will be once the margins have gone.
    pub(super) limits: Limits<'a>,
    /// What the budget leaves now.
    spare: Watts,
    /// A task lacks only what margins hold. It keeps its place, so nothing else starts until they have gone.
    pub(super) halted: bool,
    cuts: Vec<Cut>,
    turn: Range<Position>,
    /// The number of placements at which this turn is over.
    turn_ends: usize,
    pub(super) placements: Vec<Placement>,
    /// How many of them belong to earlier turns.
    settled: usize,
}

struct OpenSite<'a> {
    site: Site<'a>,
    /// Room only shrinks as tasks are placed, so in this turn no entry before this needs a second look.
    next: Position,
    closed: bool,
}

impl<'q, 'a> Round<'q, 'a> {
    pub(super) fn new(queue: &'q mut Queue, sites: &[Site<'a>], limits: Limits<'a>) -> Self {
        let sites = sites.iter().map(|&site| OpenSite { site, next: 0, closed: false }).collect();
        let (cuts, spare) = (limits.cuts.to_vec(), limits.headroom);
        let limits = Limits { headroom: spare + limits.margins, ..limits.unkept() };
        Self {
            queue,
            sites,
            limits,
            spare,
            halted: false,
            cuts,
            turn: 0..0,
            turn_ends: 0,
            placements: Vec::new(),
            settled: 0,
        }
    }

    /// In the order that their offers came.
    pub fn sites(&self) -> Range<SiteIndex> {
        0..self.sites.len()
    }

    /// A site, with the room that is left after this round's placements so far.
    pub fn site(&self, site: SiteIndex) -> &Site<'a> {
        &self.sites[site].site
    }

    pub fn now(&self) -> Time {
        self.limits.now
    }

    pub fn headroom(&self) -> Watts {
        self.spare
    }

    /// Whether this turn may start no more. Nothing fits from then on.
    pub fn is_over(&self) -> bool {
        self.halted || self.placements.len() >= self.turn_ends
    }

    /// The entries of this turn that have instances waiting, in queue order.
    pub fn waiting(&self) -> impl Iterator<Item = Position> {
        self.waiting_from(self.turn.start)
    }

    /// Those of them that are at `start` or behind it.
    pub fn waiting_from(&self, start: Position) -> impl Iterator<Item = Position> {
        let from = |start: Position| self.queue.first_waiting(start.max(self.turn.start)..self.turn.end);
        std::iter::successors(from(start).filter(|_| !self.is_over()), move |&position| from(position + 1))
    }

    pub fn entry(&self, position: Position) -> &Entry {
        &self.queue[position]
    }

    /// The entry nearest the front of the queue that fits `site`.
    pub fn first_fit(&mut self, site: SiteIndex) -> Option<Position> {
        let (stretch, whole) = (self.stretch(site), self.sites[site].site);
        if stretch.is_empty() {
            return None;
        }
        let found = self.ways().filter_map(|way| self.queue.first_fit(stretch.clone(), &way.view(whole), way.headroom));
        let found = found.min();
        self.sites[site].next = found.unwrap_or(stretch.end);
        found
    }

    /// The entry nearest the back of the queue that fits `site`.
    pub fn last_fit(&self, site: SiteIndex) -> Option<Position> {
        let whole = self.sites[site].site;
        self.ways().filter_map(|way| self.queue.last_fit(self.stretch(site), &way.view(whole), way.headroom)).max()
    }

    /// What an instance of the entry would take on `site`, if it may start there.
    pub fn fit(&self, position: Position, site: SiteIndex) -> Option<Resources> {
        let entry = self.stretch(site).contains(&position).then(|| &self.queue[position])?;
        self.limits().admit(entry, self.site(site)).filter(|_| entry.waiting > 0)
    }

    /// Starts one instance of an entry on a site, and says whether that was allowed.
    pub fn place(&mut self, position: Position, site: SiteIndex) -> bool {
        let Some(need) = self.fit(position, site) else { return false };
        self.halted = need.watts + self.site(site).margin_for(&self.queue[position]) > self.spare;
        if !self.halted {
            self.take(position, site, need);
        }
        !self.halted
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
        &self.placements[self.settled..]
    }

    /// Undoes the latest of this turn's placements.
    pub fn take_back(&mut self, count: usize) {
        for placement in self.placements.split_off(self.placements.len() - count.min(self.placed().len())) {
            self.queue.update(placement.position, |entry| entry.waiting += 1);
            self.sites[placement.site].site.room += placement.need;
            self.budgets_for(placement.position).for_each(|left| *left += placement.need.watts + placement.margin);
            self.limits.headroom += placement.need.watts;
        }
        self.halted = false;
        self.sites.iter_mut().for_each(|open| open.next = self.turn.start);
    }

    /// Keeps any further task off `site` in this round, in every turn.
    pub fn close(&mut self, site: SiteIndex) {
        self.sites[site].closed = true;
    }

    fn limits(&self) -> Limits<'_> {
        Limits { cuts: &self.cuts, ..self.limits }
    }

    fn ways(&self) -> impl Iterator<Item = Way<'_>> {
        self.limits().ways()
    }

    fn stretch(&self, site: SiteIndex) -> Range<Position> {
        let OpenSite { next, closed, .. } = self.sites[site];
        if closed || self.is_over() { 0..0 } else { next..self.turn.end }
    }

    /// The headroom now, and at each cut that an instance would run into.
    fn budgets_for(&mut self, position: Position) -> impl Iterator<Item = &mut Watts> {
        let ends = self.limits.now + self.queue[position].time_needed();
        let crossed = self.cuts.iter_mut().take_while(move |cut| cut.at <= ends);
        crossed.map(|cut| &mut cut.headroom).chain([&mut self.spare])
    }

    fn take(&mut self, position: Position, site: SiteIndex, need: Resources) {
        let margin = self.site(site).margin_for(&self.queue[position]);
        self.queue.update(position, |entry| entry.waiting -= 1);
        self.sites[site].site.room -= need;
        self.limits.headroom -= need.watts;
        self.budgets_for(position).for_each(|left| *left -= need.watts + margin);
        self.placements.push(Placement { task: self.queue[position].key, position, site, need, margin });
    }

    /// Opens a turn in which up to `allowance` instances of a stretch may start.
    pub(super) fn open_turn(&mut self, stretch: Range<Position>, allowance: usize) {
        for placement in &self.placements[self.settled..] {
            self.sites[placement.site].site.busy = true;
        }
        self.sites.iter_mut().for_each(|open| open.next = stretch.start);
        (self.turn, self.settled) = (stretch, self.placements.len());
        self.turn_ends = self.settled.saturating_add(allowance);
    }

    /// The entry nearest the front of a stretch that fits any site. It ends the turn.
    pub(super) fn first_fit_anywhere(
        &mut self,
        stretch: Range<Position>,
        is_good_enough: impl Fn(Position) -> bool,
    ) -> Option<Position> {
        self.open_turn(stretch, usize::MAX);
        let mut first = None;
        for site in self.sites() {
            first = self.first_fit(site).or(first);
            self.turn.end = first.unwrap_or(self.turn.end);
            if first.is_some_and(&is_good_enough) {
                break;
            }
        }
        first
    }

    /// What is on offer in all.
    pub(super) fn room(&self) -> Resources {
        let room: Resources = self.sites.iter().filter(|open| !open.closed).map(|open| open.site.room).sum();
        room.with_watts(room.watts.min(self.headroom()))
    }

    /// Starts the whole gang of the entry at `position`, and says whether it could.
    pub(super) fn place_gang(&mut self, position: Position) -> bool {
        let Some(members) = self.queue.ready_gang(position) else { return false };
        let open: Vec<_> = self.sites().filter(|&site| !self.sites[site].closed).collect();
        let sites: Vec<_> = open.iter().map(|&site| self.sites[site].site).collect();
        let entries: Vec<_> = members.iter().map(|&member| &self.queue[member]).collect();
        let Some(arrangement) = gang::arrange(&entries, &sites, Limits { headroom: self.spare, ..self.limits() })
        else {
            return false;
        };
        for (member, site) in arrangement.seats {
            let need = self.queue[members[member]].task.need_on(sites[site].host);
            self.take(members[member], open[site], need);
        }
        true
    }
}
