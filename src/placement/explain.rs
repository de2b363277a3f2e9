//! Why a task does not start, with the figures that decide it.

use std::fmt;
use std::sync::Arc;

use foldhash::HashMap;

use super::{Entry, Site};
use crate::power::Load;
use crate::resources::{Resource, Resources};
use crate::text::{printable, quoted};
use crate::units::{Span, Watts};
use crate::workload::{Basis, Selector, Task};

#[derive(Debug, Clone, PartialEq)]
pub enum Reason {
    NoHosts,
    NoMatchingHost(Arc<Selector>),
    LargerThanAnyHost(Shortage),
    LargerThanBudget {
        need: Watts,
        basis: Basis,
        budget: Watts,
        idle: Watts,
    },
    NoRoom(Shortage),
    Budget {
        need: Watts,
        basis: Basis,
        load: Load,
    },
    Maintenance {
        host: Arc<str>,
        starts_in: Span,
        needed: Span,
    },
    /// Every host that could take it is offline, or is being avoided.
    HostsUnavailable,
    Earmarked {
        for_task: String,
        watts: Watts,
        host: Arc<str>,
    },
    NextOffer {
        host: Arc<str>,
    },
    After {
        task: String,
        others: usize,
    },
    Backoff {
        left: Span,
    },
    Paused(&'static str),
}

/// What the nearest host lacks.
#[derive(Debug, Clone, PartialEq)]
pub struct Shortage {
    pub resource: Resource,
    pub need: Resources,
    pub basis: Basis,
    pub host: Arc<str>,
    pub room: Resources,
}

impl Reason {
    /// A few words, for a progress line.
    pub fn headline(&self) -> &'static str {
        match self {
            Self::NoHosts => "no agent has joined",
            Self::NoMatchingHost(_) | Self::LargerThanAnyHost(_) => "no host fits",
            Self::LargerThanBudget { .. } | Self::Budget { .. } => "power budget",
            Self::NoRoom(Shortage { resource: Resource::Watts, .. }) => "host power limit",
            Self::NoRoom(_) => "hosts are full",
            Self::Maintenance { .. } => "maintenance",
            Self::HostsUnavailable => "hosts are unavailable",
            Self::Earmarked { .. } => "room is kept for a large task",
            Self::NextOffer { .. } => "next offer",
            Self::After { .. } => "dependencies",
            Self::Backoff { .. } => "retry",
            Self::Paused(cause) => cause,
        }
    }
}

fn watts_text(watts: Watts, basis: Basis) -> String {
    match basis {
        Basis::Declared => format!("{watts} (declared)"),
        Basis::Actual => watts.to_string(),
        Basis::Assumed => format!("{watts} (assumed, at 10 W a core)"),
    }
}

impl Shortage {
    fn texts(&self) -> (String, String, String) {
        let need = match self.resource {
            Resource::Watts => watts_text(self.need.watts, self.basis),
            other => other.describe(&self.need),
        };
        (need, printable(&self.host), self.resource.describe(&self.room))
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoHosts => write!(f, "cannot start: the cluster has no agents"),
            Self::NoMatchingHost(selector) => {
                let prefix = Some(&selector.host_prefix).filter(|prefix| !prefix.is_empty());
                let prefix = prefix.map(|prefix| format!("a name that starts with {}", quoted(prefix)));
                let constraints = selector.constraints.iter().map(|(name, values)| {
                    let values: Vec<_> = values.iter().take(10).map(|value| quoted(value)).collect();
                    format!("{} {}", printable(name), values.join(" or "))
                });
                let demands: Vec<_> = prefix.into_iter().chain(constraints).collect();
                write!(f, "can never start: no host meets its constraints, which ask for {}", demands.join(" and "))
            }
            Self::LargerThanAnyHost(shortage) => {
                let (need, host, room) = shortage.texts();
                write!(f, "can never fit a host: needs {need}, and the nearest, {host}, has {room} in all")
            }
            Self::LargerThanBudget { need, basis, budget, idle } => {
                let (need, left) = (watts_text(*need, *basis), *budget - *idle);
                write!(f, "can never fit the power budget: needs {need}, and {budget} less {idle} idle leaves {left}")
            }
            Self::NoRoom(shortage) => {
                let (need, host, room) = shortage.texts();
                write!(f, "no host has room: needs {need}, and the nearest, {host}, has {room} free")
            }
            Self::Budget { need, basis, load } => {
                let (need, left, budget) =
                    (watts_text(*need, *basis), load.headroom(), load.budget.unwrap_or_default());
                write!(f, "power budget: needs {need}, and {left} of {budget} is left")?;
                write!(f, " ({} idle, {} our tasks", load.idle, load.ours)?;
                if load.others > Watts::ZERO {
                    write!(f, ", {} other frameworks", load.others)?;
                }
                write!(f, ")")
            }
            Self::Maintenance { host, starts_in: Span::ZERO, .. } => write!(f, "{} is in maintenance", printable(host)),
            Self::Maintenance { host, starts_in, needed } => write!(
                f,
                "{} goes into maintenance in {starts_in}, and the task is allowed {needed} (set by `runtime`)",
                printable(host)
            ),
            Self::HostsUnavailable => write!(f, "the hosts that could take it are offline, or have failed launches"),
            Self::Earmarked { for_task, watts, host } => {
                write!(
                    f,
                    "{watts} and room on {} are kept for {}, which has waited long",
                    printable(host),
                    quoted(for_task)
                )
            }
            Self::NextOffer { host } => write!(f, "fits {}, and waits for the next offer", printable(host)),
            Self::After { task, others: 0 } => write!(f, "waits for {} to finish", quoted(task)),
            Self::After { task, others } => write!(f, "waits for {} and {others} more to finish", quoted(task)),
            Self::Backoff { left } => write!(f, "will be tried again in {left}"),
            Self::Paused(cause) => write!(f, "nothing starts while {cause}"),
        }
    }
}

/// Explains many tasks against one set of sites.
pub struct Explainer<'a> {
    sites: Vec<Site<'a>>,
    /// By the address of a selector: the sites that it admits, less those that another is as good as in every way.
    best: HashMap<usize, Vec<Site<'a>>>,
}

impl<'a> Explainer<'a> {
    pub fn new(sites: Vec<Site<'a>>) -> Self {
        Self { sites, best: HashMap::default() }
    }

    fn best_for(&mut self, selector: &Arc<Selector>) -> &[Site<'a>] {
        let covers = |a: &Site<'_>, b: &Site<'_>| {
            b.room.fits_in(&a.room) && b.time_left <= a.time_left && a.host.class() == b.host.class()
        };
        self.best.entry(Arc::as_ptr(selector).addr()).or_insert_with(|| {
            let mut best = Vec::new();
            for site in self.sites.iter().filter(|site| selector.admits(site.host)) {
                if !best.iter().any(|other| covers(other, site)) {
                    best.retain(|other| !covers(site, other));
                    best.push(*site);
                }
            }
            best
        })
    }

    /// Why `task` could not start even on an empty cluster, where each site's room is its host's total.
    pub fn never(&mut self, task: &Task, load: Load) -> Option<Reason> {
        if self.sites.is_empty() {
            return Some(Reason::NoHosts);
        }
        let sites = self.best_for(&task.selector);
        let Some((need, basis)) = cheapest(task, sites.iter()) else {
            let unmatched = || Reason::NoMatchingHost(task.selector.clone());
            return Some(nearest(task, sites).map_or_else(unmatched, Reason::LargerThanAnyHost));
        };
        let budget = load.budget.filter(|&budget| load.idle + need > budget)?;
        Some(Reason::LargerThanBudget { need, basis, budget, idle: load.idle })
    }

    /// Why `entry` does not start now, where each site's room is what is free.
    pub fn now(&mut self, entry: &Entry, load: Load) -> Reason {
        let task = &*entry.task;
        let unshunned: Vec<_>;
        let sites = if entry.shunned.is_empty() {
            self.best_for(&task.selector)
        } else {
            let usable = |site: &Site<'_>| task.selector.admits(site.host) && !entry.shunned.contains(&site.host.id);
            unshunned = self.sites.iter().copied().filter(usable).collect();
            &unshunned
        };
        if let Some(site) = sites.iter().find(|site| site.admits(entry, load.headroom()).is_some()) {
            return Reason::NextOffer { host: site.host.name.clone() };
        }
        if let Some((need, basis)) = cheapest(task, sites.iter().filter(|site| site.suits(entry))) {
            return Reason::Budget { need, basis, load };
        }
        match sites.iter().find(|site| task.need_on(site.host).fits_in(&site.room)) {
            Some(site) => Reason::Maintenance {
                host: site.host.name.clone(),
                starts_in: site.time_left,
                needed: entry.time_needed(),
            },
            None => nearest(task, sites).map_or(Reason::HostsUnavailable, Reason::NoRoom),
        }
    }
}

/// The least draw of `task` on the sites that have room for it.
fn cheapest<'s>(task: &Task, sites: impl Iterator<Item = &'s Site<'s>>) -> Option<(Watts, Basis)> {
    let roomy = sites.filter(|site| task.need_on(site.host).fits_in(&site.room));
    roomy.map(|site| task.watts_on(site.host.class())).min_by_key(|(watts, _)| *watts)
}

fn nearest(task: &Task, sites: &[Site<'_>]) -> Option<Shortage> {
    let shortages =
        sites.iter().rev().filter_map(|site| Some((site, task.need_on(site.host).scarcest_in(&site.room)?)));
    let (site, (resource, _)) = shortages.max_by(|(_, a), (_, b)| a.1.total_cmp(&b.1))?;
    let (need, (_, basis)) = (task.need_on(site.host), task.watts_on(site.host.class()));
    Some(Shortage { resource, need, basis, host: site.host.name.clone(), room: site.room })
}
