//! Why a task fits none of some sites: which limit or resource is in the way, and by how much.

use std::sync::Arc;

use foldhash::HashMap;

use super::reason::{Reason, Shortage, TaskWatts};
use crate::placement::{Admission, Entry, Site};
use crate::power::{Headroom, Ledger};
use crate::units::{Span, Time};
use crate::workload::{Selector, Task};

/// Explains many tasks against one set of sites.
pub(super) struct Diagnosis<'a> {
    sites: Vec<Site<'a>>,
    ledger: &'a Ledger,
    /// By the address of a selector: the sites that it admits, without those that another site dominates.
    best: HashMap<usize, Vec<Site<'a>>>,
}

fn is_as_good(a: &Site<'_>, b: &Site<'_>) -> bool {
    b.room.fits_in(&a.room)
        && b.time_left <= a.time_left
        && a.host.class() == b.host.class()
        && a.power.is_as_good_as(b.power)
        && a.margins.held <= b.margins.held
        && a.margins.ceiling <= b.margins.ceiling.max(a.room.watts)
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
        Self { sites, ledger, best: HashMap::default() }
    }

    pub(super) fn sites(&self) -> &[Site<'a>] {
        &self.sites
    }

    fn best_for(&mut self, selector: &Arc<Selector>) -> &[Site<'a>] {
        self.best.entry(Arc::as_ptr(selector).addr()).or_insert_with(|| {
            let mut best = Vec::new();
            for site in self.sites.iter().filter(|site| selector.admits(site.host)) {
                if !best.iter().any(|other| is_as_good(other, site)) {
                    best.retain(|other| !is_as_good(site, other));
                    best.push(*site);
                }
            }
            best
        })
    }

    /// Why `entry` could never start, where the sites are those of an empty cluster.
    pub(super) fn why_never(&mut self, entry: &Entry, now: Time) -> Option<Reason> {
        if self.sites.is_empty() {
            return Some(Reason::NoHosts);
        }
        let ledger = self.ledger;
        let task = &*entry.task;
        let sites = self.best_for(&task.selector);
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
        let not_excluded: Vec<_>;
        let sites = if entry.excluded_hosts.is_empty() {
            self.best_for(&task.selector)
        } else {
            let is_usable =
                |site: &Site<'_>| task.selector.admits(site.host) && !entry.excluded_hosts.contains(&site.host.id);
            not_excluded = self.sites.iter().copied().filter(is_usable).collect();
            &not_excluded
        };
        if let Some(site) = sites.iter().find(|site| admission.admit(entry, site).is_some()) {
            return Reason::NextOffer { host: site.host.name.clone() };
        }

        let needed = entry.time_under_limits();
        let charge = |site: &Site<'_>| draw_on(task, site).watts + admission.margin(entry, site);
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
