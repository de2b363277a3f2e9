//! One round of placement. Every limit is enforced here, so no policy can break one.

use std::ops::Range;

use super::{Earmark, Entry, Limits, Placement, Position, Queue, Site};
use crate::resources::Resources;
use crate::units::{Time, Watts};

pub type SiteIndex = usize;

/// What a policy sees: the sites on offer, and the waiting tasks of one priority.
pub struct Round<'q, 'a> {
    queue: &'q mut Queue,
    sites: Vec<OpenSite<'a>>,
    now: Time,
    headroom: Watts,
    /// Until the round reaches its priority.
    earmark: Option<&'a Earmark>,
    /// From then on, if its task could not start.
    binding: Option<&'a Earmark>,
    priority: Range<Position>,
    placements: Vec<Placement>,
    /// How many of them belong to higher priorities, or to the earmark.
    settled: usize,
}

struct OpenSite<'a> {
    site: Site<'a>,
    /// Room only shrinks as tasks are placed, so entries outside this stretch need no second look.
    may_fit: Range<Position>,
}

impl<'q, 'a> Round<'q, 'a> {
    pub(super) fn new(queue: &'q mut Queue, sites: &[Site<'a>], limits: Limits<'a>) -> Self {
        let sites = sites.iter().map(|&site| OpenSite { site, may_fit: queue.all() }).collect();
        let Limits { now, headroom, earmark } = limits;
        Self { queue, sites, now, headroom, earmark, binding: None, priority: 0..0, placements: Vec::new(), settled: 0 }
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
        self.now
    }

    pub fn headroom(&self) -> Watts {
        self.headroom
    }

    /// The entries of this priority that have instances waiting, in queue order.
    pub fn waiting(&self) -> impl Iterator<Item = Position> {
        let from = |start| self.queue.first_waiting(start..self.priority.end);
        std::iter::successors(from(self.priority.start), move |&position| from(position + 1))
    }

    pub fn entry(&self, position: Position) -> &Entry {
        &self.queue[position]
    }

    /// The entry nearest the front of the queue that fits `site`.
    pub fn first_fit(&mut self, site: SiteIndex) -> Option<Position> {
        let stretch = self.stretch(site);
        let found =
            self.ways(site).filter_map(|(way, headroom)| self.queue.first_fit(stretch.clone(), &way, headroom)).min();
        let open = &mut self.sites[site];
        open.may_fit.start = found.unwrap_or(stretch.end).max(open.may_fit.start);
        found
    }

    /// The entry nearest the back of the queue that fits `site`.
    pub fn last_fit(&self, site: SiteIndex) -> Option<Position> {
        self.ways(site).filter_map(|(way, headroom)| self.queue.last_fit(self.stretch(site), &way, headroom)).max()
    }

    /// What an instance of the entry would take on `site`, if it may start there.
    pub fn fit(&self, position: Position, site: SiteIndex) -> Option<Resources> {
        let allowed = self.stretch(site).contains(&position) && self.queue[position].waiting > 0;
        self.ways(site).filter(|_| allowed).find_map(|(way, headroom)| way.admits(&self.queue[position], headroom))
    }

    /// Starts one instance of an entry on a site, and says whether that was allowed.
    pub fn place(&mut self, position: Position, site: SiteIndex) -> bool {
        self.fit(position, site).map(|need| self.take(position, site, need)).is_some()
    }

    /// Starts all of a group or, if any of it is not allowed, none.
    pub fn place_together(&mut self, group: &[(Position, SiteIndex)]) -> bool {
        let placed = group.iter().take_while(|&&(position, site)| self.place(position, site)).count();
        if placed < group.len() {
            self.take_back(placed);
        }
        placed == group.len()
    }

    /// What has been placed at this priority.
    pub fn placed(&self) -> &[Placement] {
        &self.placements[self.settled..]
    }

    /// Undoes the latest of this priority's placements.
    pub fn take_back(&mut self, count: usize) {
        for placement in self.placements.split_off(self.placements.len() - count.min(self.placed().len())) {
            self.queue.update(placement.position, |entry| entry.waiting += 1);
            self.sites[placement.site].site.room += placement.need;
            self.headroom += placement.need.watts;
        }
        for open in &mut self.sites {
            open.may_fit.start = open.may_fit.start.min(self.priority.start);
        }
    }

    /// Keeps any further task off `site` in this round, at every priority.
    pub fn close(&mut self, site: SiteIndex) {
        self.sites[site].may_fit = 0..0;
    }

    /// The ways in which a task may use a site and the budget.
    fn ways(&self, site: SiteIndex) -> impl Iterator<Item = (Site<'a>, Watts)> + use<'a> {
        let (site, limits) = (self.sites[site].site, Limits { now: self.now, headroom: self.headroom, earmark: None });
        let ways =
            self.binding.map_or([Some((site, self.headroom)), None], |earmark| earmark.leaves(site, limits).map(Some));
        ways.into_iter().flatten()
    }

    fn stretch(&self, site: SiteIndex) -> Range<Position> {
        let may_fit = &self.sites[site].may_fit;
        may_fit.start.max(self.priority.start)..may_fit.end.min(self.priority.end)
    }

    fn take(&mut self, position: Position, site: SiteIndex, need: Resources) {
        self.queue.update(position, |entry| entry.waiting -= 1);
        self.sites[site].site.room -= need;
        self.headroom -= need.watts;
        self.placements.push(Placement { task: self.queue[position].key, position, site, need });
    }

    /// Moves on to the highest remaining priority at which a task fits, if there is one.
    pub(super) fn open_next_priority(&mut self) -> bool {
        let rest = self.priority.end..self.queue.all().end;
        let mut next = None;
        self.priority = rest.clone();
        for site in self.sites() {
            if let Some(position) = self.first_fit(site) {
                let priority = self.queue.priority_of(position);
                // Only a higher priority is still of interest.
                self.priority.end = priority.start;
                next = Some(priority);
            }
        }
        let Some(next) = next else { return false };
        let starved = self.earmark.and_then(|earmark| Some((earmark, self.queue.position(earmark.task)?)));
        if let Some((earmark, position)) = starved.filter(|&(_, position)| position < next.end) {
            self.earmark = None;
            self.honour(earmark, position);
        }
        (self.priority, self.settled) = (next, self.placements.len());
        true
    }

    /// Starts the earmarked task if it can start, and otherwise sets aside what it will need.
    fn honour(&mut self, earmark: &'a Earmark, position: Position) {
        let entry = &self.queue[position];
        if entry.waiting == 0 {
            return;
        }
        let fit = self.sites().find_map(|site| Some((site, self.sites[site].site.admits(entry, self.headroom)?)));
        if let Some((site, need)) = fit {
            return self.take(position, site, need);
        }
        self.binding = Some(earmark);
    }

    pub(super) fn into_placements(self) -> Vec<Placement> {
        self.placements
    }
}
