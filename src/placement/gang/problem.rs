//! A gang and the hosts that could take any of it, and the score that both searches lower.
//!
//! The cost is 40 for every pair, less 36 for each in one domain, 3 more in one rack and 1 more on one host. So it
//! follows from the count of each role in each of those groups.

use std::hash::Hash;
use std::sync::Arc;

use foldhash::HashMap;

use crate::placement::{Admission, Entry, Site, SiteIndex};
use crate::power::Allowance;
use crate::resources::{Resource, Resources};
use crate::units::{Span, Watts};
use crate::workload::Role;

/// What a pair saves by sharing a host, a rack and a domain.
pub(super) const SAVINGS: [i64; 3] = [1, 3, 36];
/// Tie-breaks are in millionths, and all of them together weigh less than one unit of network cost.
pub(super) const HOST_USED: i64 = 1_000_000;
const NETWORK_UNIT: i64 = 1 << 33;

/// An instance of a kind, on a host.
pub(super) type Assignment = (usize, usize);
/// Servers, and workers.
pub(super) type Roles = [i64; 2];

#[derive(Debug, Clone, PartialEq)]
pub(in crate::placement) struct Arrangement {
    /// One for each instance: its task's place among the members, and its site.
    pub assignments: Vec<(usize, SiteIndex)>,
    pub network_cost: i64,
    /// Breaks ties: the hosts used, less how full each member's host is, over the number of members.
    pub crowding: f64,
}

/// Members that placement cannot tell apart.
pub(super) struct MemberKind<'a> {
    pub entry: &'a Entry,
    /// An index of [`Roles`].
    pub role: usize,
    /// For each instance, its task's place among the members.
    pub members: Vec<usize>,
}

pub(super) struct CandidateHost<'a> {
    pub site: Site<'a>,
    number: SiteIndex,
    /// The numbers of its host, its rack and its domain, each counted from 0.
    pub groups: [usize; 3],
}

pub(super) struct Problem<'a> {
    pub kinds: Vec<MemberKind<'a>>,
    pub hosts: Vec<CandidateHost<'a>>,
    /// What the shared limits leave for as long as the gang may run.
    pub allowance: Allowance,
    admission: Admission<'a>,
    has_both_roles: bool,
}

impl<'a> Problem<'a> {
    /// `None` if it is plain that the gang does not fit.
    pub(super) fn new(members: &[&'a Entry], sites: &[Site<'a>], admission: Admission<'a>) -> Option<Self> {
        let (duration, allowance) = (longest(members, Entry::time_needed), allowance_for(members, admission));
        let kinds = kinds(members);
        let mut racks = HashMap::default();
        let mut domains = HashMap::default();
        let mut hosts = Vec::new();
        for (number, site) in sites.iter().enumerate() {
            if !kinds.iter().any(|kind| admission.admit(kind.entry, site).is_some()) {
                continue;
            }
            // One rack's name may be used in two domains.
            let domain = site.host.attribute("domain");
            let rack = number_of((domain, site.host.attribute("rack")), &mut racks);
            let groups = [hosts.len(), rack, number_of(domain, &mut domains)];
            let room = admission.room_within(site, duration, &allowance);
            hosts.push(CandidateHost { site: Site { room, ..*site }, number, groups });
        }
        let has_both_roles = kinds.iter().any(|kind| kind.role != kinds[0].role);
        let problem = Self { kinds, hosts, allowance, admission, has_both_roles };
        (0..problem.kinds.len()).all(|kind| problem.has_room_for(kind)).then_some(problem)
    }

    /// In instances.
    pub(super) fn size(&self) -> usize {
        self.kinds.iter().map(|kind| kind.members.len()).sum()
    }

    /// Whether all members of a kind would fit, if there were no others.
    fn has_room_for(&self, kind: usize) -> bool {
        let mut assignments = 0;
        (0..self.hosts.len()).any(|host| {
            assignments += self.capacity(kind, host);
            assignments >= self.kinds[kind].members.len()
        })
    }

    /// What a member takes there with its margin, if it may run there at all.
    pub(super) fn need(&self, (kind, host): Assignment) -> Option<Resources> {
        need_with_margin(self.kinds[kind].entry, &self.hosts[host].site, self.admission)
    }

    /// What a member counts there against the shared limits.
    pub(super) fn charge(&self, (kind, host): Assignment) -> Watts {
        self.admission.charge(self.kinds[kind].entry, &self.hosts[host].site)
    }

    /// How many of a kind a host could take, if it took no other.
    pub(super) fn capacity(&self, kind: usize, host: usize) -> usize {
        let count = self.need((kind, host)).map_or(0, |need| need.count_in(&self.hosts[host].site.room));
        self.kinds[kind].members.len().min(count as usize)
    }

    pub(super) fn is_affordable(&self, assignments: &[Assignment]) -> bool {
        let mut allowance = self.allowance.clone();
        assignments.iter().all(|&assignment| {
            self.need(assignment).is_some()
                && allowance.take(self.hosts[assignment.1].site.power, self.charge(assignment))
        })
    }

    fn pairs(&self, [servers, workers]: Roles) -> i64 {
        if self.has_both_roles { servers * workers } else { (servers + workers) * (servers + workers - 1) / 2 }
    }

    /// What the members in one host, rack or domain (`level` 0, 1 or 2) add to the score.
    pub(super) fn score_of_group(&self, level: usize, roles: Roles) -> i64 {
        let used = if level == 0 && roles != [0, 0] { HOST_USED } else { 0 };
        used - NETWORK_UNIT * SAVINGS[level] * self.pairs(roles)
    }

    pub(super) fn score_of_assignment(&self, (kind, host): Assignment) -> i64 {
        score_of_fullness(self.kinds[kind].entry.task.need, &self.hosts[host].site)
    }

    /// From members and sites, as an [`Arrangement`] has them, to kinds and hosts.
    pub(super) fn assignments_of(&self, placed: &[(usize, SiteIndex)]) -> Option<Vec<Assignment>> {
        let assignment = |(member, site): &(usize, SiteIndex)| {
            let kind = self.kinds.iter().position(|kind| kind.members.contains(member))?;
            Some((kind, self.hosts.binary_search_by_key(site, |host| host.number).ok()?))
        };
        placed.iter().map(assignment).collect()
    }

    pub(super) fn arrangement(&self, mut assignments: Vec<Assignment>) -> Arrangement {
        assignments.sort_unstable();
        let mut all = Roles::default();
        let mut groups = HashMap::<_, Roles>::default();
        for &(kind, host) in &assignments {
            let role = self.kinds[kind].role;
            all[role] += 1;
            for (level, group) in self.hosts[host].groups.into_iter().enumerate() {
                groups.entry((level, group)).or_default()[role] += 1;
            }
        }
        let saved: i64 = groups.iter().map(|(&(level, _), &roles)| SAVINGS[level] * self.pairs(roles)).sum();
        let hosts = groups.keys().filter(|(level, _)| *level == 0).count() as i64;
        let crowding =
            hosts * HOST_USED + assignments.iter().map(|&assignment| self.score_of_assignment(assignment)).sum::<i64>();

        let members = self.kinds.iter().flat_map(|kind| &kind.members);
        let mut placed: Vec<_> =
            members.zip(&assignments).map(|(&member, &(_, host))| (member, self.hosts[host].number)).collect();
        placed.sort_unstable();
        Arrangement {
            assignments: placed,
            network_cost: SAVINGS.iter().sum::<i64>() * self.pairs(all) - saved,
            crowding: crowding as f64 / HOST_USED as f64 / assignments.len() as f64,
        }
    }
}

/// Of one instance, if it may run there at all.
pub(super) fn need_with_margin(entry: &Entry, site: &Site<'_>, admission: Admission<'_>) -> Option<Resources> {
    site.suits(entry).then(|| site.with_margin(entry.task.need_on(site.host), admission.margin(entry, site)))
}

pub(super) fn longest(members: &[&Entry], time: fn(&Entry) -> Span) -> Span {
    members.iter().map(|member| time(member)).max().unwrap_or_default()
}

/// What the shared limits leave for as long as a gang may run.
pub(super) fn allowance_for(members: &[&Entry], admission: Admission<'_>) -> Allowance {
    admission.allowance_for(longest(members, Entry::time_under_limits), longest(members, Entry::time_needed))
}

/// Fuller hosts score lower: by their GPUs for a member that asks for any, and otherwise by their cores.
pub(super) fn score_of_fullness(need: Resources, Site { host, room, .. }: &Site<'_>) -> i64 {
    let resource = if need.gpus > 0 { Resource::Gpus } else { Resource::Cpu };
    let total = host.total.thousandths(resource).max(1);
    let taken = (total - room.thousandths(resource) + need.thousandths(resource)).clamp(0, total);
    -((HOST_USED as f64 * taken as f64 / total as f64) as i64)
}

/// Numbers things from 0, in the order that they are first seen.
fn number_of<T: Hash + Eq>(thing: T, numbers: &mut HashMap<T, usize>) -> usize {
    let next = numbers.len();
    *numbers.entry(thing).or_insert(next)
}

fn kinds<'a>(members: &[&'a Entry]) -> Vec<MemberKind<'a>> {
    let mut kinds = Vec::new();
    let mut numbers = HashMap::default();
    for (member, &entry) in members.iter().enumerate() {
        let task = &entry.task;
        let role = usize::from(task.role == Role::Worker);
        let power = (&task.class_watts, &entry.measured_bounds);
        let hosts = (Arc::as_ptr(&task.selector), &entry.excluded_hosts, entry.time_needed());
        let number = number_of((role, task.need, power, hosts), &mut numbers);
        if number == kinds.len() {
            kinds.push(MemberKind { entry, role, members: Vec::new() });
        }
        kinds[number].members.extend(std::iter::repeat_n(member, task.instances as usize));
    }
    kinds
}
