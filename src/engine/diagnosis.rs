//! Why a task fits none of some sites: which limit or resource is in the way, and by how much.

use std::borrow::Cow;

use super::best_sites::BestSites;
use super::reason::{Reason, Shortage, TaskWatts};
use crate::placement::{Admission, Entry, Site};
use crate::power::{Headroom, Ledger};
use crate::units::{Span, Time};
use crate::workload::Task;

/// Explains many tasks against one set of sites.
pub(super) struct Diagnosis<'a> {
    sites: BestSites<'a>,
    ledger: &'a Ledger,
}

fn draw_on(task: &Task, site: &Site<'_>) -> TaskWatts {
    let (watts, basis) = task.watts_on(site.host.class());
    TaskWatts { watts, basis }
}

fn has_room(task: &Task, site: &Site<'_>) -> bool {
    task.need_on(site.host).fits_in(&site.room)
}

impl<'a> Diagnosis<'a> {
    pub(super) fn new(sites: Vec<Site<'a>>, ledger: &'a Ledger) -> Self {
        Self { sites: BestSites::new(sites), ledger }
    }

    pub(super) fn sites(&self) -> &[Site<'a>] {
        self.sites.all()
    }

    /// Those that some member may run on, and perhaps more.
    pub(super) fn sites_for_gang(&self, members: &[&Entry]) -> Cow<'_, [Site<'a>]> {
        self.sites.lookup.for_gang(members)
    }

    /// False only if no site has room for one instance of the task.
    pub(super) fn has_room_for(&mut self, task: &Task) -> bool {
        self.sites.for_selector(&task.selector).iter().any(|site| has_room(task, site))
    }

    /// Why `entry` could never start, where the sites are those of an empty cluster.
    pub(super) fn why_never(&mut self, entry: &Entry, now: Time) -> Option<Reason> {
        if self.sites().is_empty() {
            return Some(Reason::NoHosts);
        }
        let ledger = self.ledger;
        let task = &*entry.task;
        let sites = &*self.sites.for_selector(&task.selector);
        if !sites.iter().any(|site| has_room(task, site)) {
            let unmatched = || Reason::NoMatchingHost(task.selector.clone());
            return Some(nearest(task, sites).map_or_else(unmatched, Reason::LargerThanAnyHost));
        }
        if !ledger.has_shared_limit() {
            return None;
        }
        let needed = entry.time_under_limits();
        let reason = exceeds_limits(task, sites, ledger, &ledger.best_headroom(now, needed))?;
        let is_only_too_long = exceeds_limits(task, sites, ledger, &ledger.best_headroom(now, Span::ZERO)).is_none();
        Some(if is_only_too_long { Reason::OutlastsBudget { needed, reason: Box::new(reason) } } else { reason })
    }

    /// Why `entry` does not start now, leaving reservations aside, where each site's room is what is free.
    pub(super) fn why_not_now(&mut self, entry: &Entry, headroom: &Headroom) -> Reason {
        let ledger = self.ledger;
        let admission = Admission::new(headroom);
        let task = &*entry.task;
        let sites = &*if entry.excluded_hosts.is_empty() {
            self.sites.for_selector(&task.selector)
        } else {
            let is_usable =
                |site: &Site<'_>| task.selector.admits(site.host) && !entry.excluded_hosts.contains(&site.host.id);
            self.sites().iter().copied().filter(is_usable).collect()
        };
        if let Some(site) = sites.iter().find(|site| admission.admit(entry, site).is_some()) {
            return Reason::NextOffer { host: site.host.name.clone() };
        }

        let needed = entry.time_under_limits();
        let charge = |site: &Site<'_>| admission.charge(entry, site);
        let cheapest =
            sites.iter().filter(|site| site.suits(entry) && has_room(task, site)).min_by_key(|site| charge(site));
        if let Some(site) = cheapest
            && let Some(shortfall) = headroom.shortfall(site.power, needed, charge(site))
        {
            let need = draw_on(task, site);
            let (scope, load) = ledger.load_under(shortfall.id);
            if shortfall.from > headroom.now() {
                let starts_in = shortfall.from - headroom.now();
                return Reason::BudgetStep {
                    scope,
                    need,
                    limit: shortfall.limit,
                    left: shortfall.left,
                    starts_in,
                    needed,
                };
            }
            return Reason::Limit { need, margin: admission.margin(entry, site), scope, load, left: shortfall.left };
        }
        if let Some(site) = cheapest {
            let left = site.room.watts.saturating_sub(site.margins.held);
            let margin = admission.margin(entry, site);
            return Reason::HostMargin { need: draw_on(task, site), margin, host: site.host.name.clone(), left };
        }
        let needed = entry.time_needed();
        match sites.iter().find(|site| has_room(task, site)) {
            Some(site) => Reason::Maintenance { host: site.host.name.clone(), starts_in: site.time_left, needed },
            None => nearest(task, sites).map_or(Reason::HostsUnavailable, Reason::NoRoom),
        }
    }
}

/// If `task` would exceed a shared limit on every site that has room for it, returns the limit that it exceeds on the
/// site where it draws least.
fn exceeds_limits(task: &Task, sites: &[Site<'_>], ledger: &Ledger, headroom: &Headroom) -> Option<Reason> {
    let mut shortfalls = Vec::new();
    for site in sites.iter().filter(|site| has_room(task, site)) {
        let need = draw_on(task, site);
        shortfalls.push((need, headroom.shortfall(site.power, Span::ZERO, need.watts)?));
    }
    let (need, shortfall) = shortfalls.into_iter().min_by_key(|(need, _)| need.watts)?;
    let (scope, load) = ledger.load_under(shortfall.id);
    Some(Reason::LargerThanLimit { need, scope, limit: shortfall.limit, idle: load.idle, left: shortfall.left })
}

/// What the site that comes nearest lacks.
fn nearest(task: &Task, sites: &[Site<'_>]) -> Option<Shortage> {
    let shortages = sites.iter().rev().filter_map(|site| {
        let (resource, part_covered) = task.need_on(site.host).scarcest_in(&site.room)?;
        Some((site, resource, part_covered))
    });
    let (site, resource, _) = shortages.max_by(|(.., a), (.., b)| a.total_cmp(b))?;
    let basis = draw_on(task, site).basis;
    Some(Shortage { resource, need: task.need_on(site.host), basis, host: site.host.name.clone(), room: site.room })
}
