//! Why a task does not start, with the figures that decide it.

use std::fmt;
use std::sync::Arc;

use foldhash::HashMap;

use super::{Cut, Entry, Limits, Site};
use crate::power::Load;
use crate::resources::{Resource, Resources};
use crate::text::{printable, quoted};
use crate::units::{Span, Watts};
use crate::workload::{Basis, Gang, Project, Selector, Task};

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
    /// The schedule has a budget that it would fit, but never for this long.
    OutlastsBudget {
        needed: Span,
        reason: Box<Reason>,
    },
    NoRoom(Shortage),
    Budget {
        need: Watts,
        basis: Basis,
        margin: Watts,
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
        hosts: String,
    },
    /// It would run into a lower budget.
    Cut {
        need: Watts,
        basis: Basis,
        cut: Cut,
        starts_in: Span,
        needed: Span,
    },
    /// With the reason that holds for one of its tasks, if that is why.
    GangNeverFits {
        gang: Arc<Gang>,
        need: Resources,
        member: Option<(String, Box<Reason>)>,
    },
    /// `free` is the sum over the hosts, with no more watts than the budget leaves.
    GangHasNoRoom {
        gang: Arc<Gang>,
        need: Resources,
        free: Resources,
    },
    GangGathers(Arc<Gang>),
    /// Its parts of the recent use and of the shares of the projects that wait, and the project that goes first.
    OverShare {
        project: Project,
        used: f64,
        share: f64,
        ahead: Project,
    },
    Backup {
        project: Project,
        ahead: Project,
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
            Self::NoMatchingHost(_) | Self::LargerThanAnyHost(_) | Self::GangNeverFits { .. } => "no host fits",
            Self::LargerThanBudget { .. } | Self::OutlastsBudget { .. } | Self::Budget { .. } => "power budget",
            Self::NoRoom(Shortage { resource: Resource::Watts, .. }) => "host power limit",
            Self::NoRoom(_) => "hosts are full",
            Self::Maintenance { .. } => "maintenance",
            Self::HostsUnavailable => "hosts are unavailable",
            Self::Earmarked { .. } => "room is kept for a large task",
            Self::NextOffer { .. } | Self::GangGathers(_) => "next offer",
            Self::Cut { .. } => "a lower budget to come",
            Self::GangHasNoRoom { .. } => "no room for a whole gang",
            Self::OverShare { .. } | Self::Backup { .. } => "fair shares",
            Self::After { .. } => "dependencies",
            Self::Backoff { .. } => "retry",
            Self::Paused(cause) => cause,
        }
    }
}

fn watts_text(watts: Watts, basis: Basis) -> String {
    match basis {
        Basis::Declared => format!("{watts} (declared)"),
        Basis::Measured => format!("{watts} (measured)"),
        Basis::Actual => watts.to_string(),
        Basis::Assumed => format!("{watts} (assumed, at 10 W a core)"),
    }
}

fn members(gang: &Gang) -> String {
    format!("the {} members of gang {}", gang.size, quoted(&gang.name))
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
                let demand = |relation: &str, (name, values): (&String, &Arc<[String]>)| {
                    let values: Vec<_> = values.iter().take(10).map(|value| quoted(value)).collect();
                    format!("{} {relation}{}", printable(name), values.join(" or "))
                };
                let constraints = selector.constraints.iter().map(|constraint| demand("", constraint));
                let avoided = selector.avoid.iter().map(|avoided| demand("other than ", avoided));
                let demands: Vec<_> = prefix.into_iter().chain(constraints).chain(avoided).collect();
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
            Self::OutlastsBudget { needed, reason } => write!(
                f,
                "{reason}; no higher budget of the schedule lasts the {needed} that it is taken to run: give it a `runtime` or a `timeout`, or a shorter one"
            ),
            Self::NoRoom(shortage) => {
                let (need, host, room) = shortage.texts();
                write!(f, "no host has room: needs {need}, and the nearest, {host}, has {room} free")
            }
            Self::Budget { need, basis, margin, load } => {
                write!(f, "power budget: needs {}", watts_text(*need, *basis))?;
                if *margin > Watts::ZERO {
                    write!(f, " and a margin of {margin} until it is measured")?;
                }
                write!(f, ", and {} of {} is left ({})", load.headroom(), load.budget.unwrap_or_default(), load.parts())
            }
            Self::Maintenance { host, starts_in: Span::ZERO, .. } => write!(f, "{} is in maintenance", printable(host)),
            Self::Maintenance { host, starts_in, needed } => write!(
                f,
                "{} goes into maintenance in {starts_in}, and the task is allowed {needed} (set by `runtime`)",
                printable(host)
            ),
            Self::HostsUnavailable => write!(f, "the hosts that could take it are offline, or have failed launches"),
            Self::Earmarked { for_task, watts, hosts } => {
                write!(
                    f,
                    "{watts} and room on {hosts} are kept for {}, which has waited long or is due",
                    quoted(for_task)
                )
            }
            Self::Cut { need, basis, cut, starts_in, needed } => write!(
                f,
                "the budget falls to {} in {starts_in}, which leaves {}: it needs {}, and is allowed {needed} (set by `runtime`)",
                cut.budget,
                cut.headroom,
                watts_text(*need, *basis)
            ),
            Self::GangNeverFits { gang, member: Some((task, reason)), .. } => {
                write!(f, "is in gang {} with {}, which {reason}", quoted(&gang.name), quoted(task))
            }
            Self::GangNeverFits { gang, need, .. } => {
                let need = [Resource::Cpu, Resource::Ram, Resource::Gpus, Resource::Watts]
                    .map(|resource| resource.describe(need));
                write!(
                    f,
                    "can never start: no way was found for the hosts and the budget to take {} at once, with {}",
                    members(gang),
                    need.join(", ")
                )
            }
            Self::GangHasNoRoom { gang, need, free } => match need.scarcest_in(free) {
                Some((resource, _)) => write!(
                    f,
                    "{} start together and need {}, and the hosts and the budget leave {}",
                    members(gang),
                    resource.describe(need),
                    resource.describe(free)
                ),
                None => write!(f, "{} start together, and what is free is in the wrong places for them", members(gang)),
            },
            Self::GangGathers(gang) => write!(f, "{} fit, and wait for the offers of their hosts", members(gang)),
            Self::OverShare { project, used, share, ahead } => write!(
                f,
                "project {} is over its share, with {:.0}% of the recent use for {:.0}% of the shares: {} goes first",
                quoted(project),
                100.0 * used,
                100.0 * share,
                quoted(ahead)
            ),
            Self::Backup { project, ahead } => {
                write!(f, "project {} is a backup, and gets only what {} cannot use", quoted(project), quoted(ahead))
            }
            Self::NextOffer { host } => write!(f, "fits {}, and waits for the next offer", printable(host)),
            Self::After { task, others: 0 } => write!(f, "waits for {} to finish", quoted(task)),
            Self::After { task, others } => write!(f, "waits for {} and {others} more to finish", quoted(task)),
            Self::Backoff { left: Span::ZERO } => f.write_str("is ready to be tried again"),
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
            b.room.fits_in(&a.room)
                && b.time_left <= a.time_left
                && a.host.class() == b.host.class()
                && a.margin.is_some() <= b.margin.is_some()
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
    pub fn now(&mut self, entry: &Entry, load: Load, limits: Limits<'_>) -> Reason {
        let task = &*entry.task;
        let unshunned: Vec<_>;
        let sites = if entry.shunned.is_empty() {
            self.best_for(&task.selector)
        } else {
            let usable = |site: &Site<'_>| task.selector.admits(site.host) && !entry.shunned.contains(&site.host.id);
            unshunned = self.sites.iter().copied().filter(usable).collect();
            &unshunned
        };
        if let Some(site) = sites.iter().find(|site| limits.admit(entry, site).is_some()) {
            return Reason::NextOffer { host: site.host.name.clone() };
        }
        let suitable = sites.iter().filter(|site| site.suits(entry) && task.need_on(site.host).fits_in(&site.room));
        if let Some(site) = suitable.min_by_key(|site| task.need_on(site.host).watts + site.margin_for(entry)) {
            let ((need, basis), margin) = (task.watts_on(site.host.class()), site.margin_for(entry));
            return match limits
                .cuts
                .iter()
                .find(|cut| cut.headroom < need + margin)
                .filter(|_| need + margin <= limits.headroom)
            {
                Some(&cut) => {
                    Reason::Cut { need, basis, cut, starts_in: cut.at - limits.now, needed: entry.time_needed() }
                }
                None => Reason::Budget { need, basis, margin, load },
            };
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
