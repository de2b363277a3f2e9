//! A gang and the hosts that could take any of it, and the score that both searches lower.
//!
//! The cost is 40 for every pair, less 36 for each in one domain, 3 more in one rack and 1 more on one host. So it
//! follows from the count of each role in each of those groups.

use std::sync::Arc;

use foldhash::HashMap;

use super::Arrangement;
use crate::placement::{Entry, Site, SiteIndex};
use crate::resources::{Resource, Resources};
use crate::units::Watts;
use crate::workload::Role;

/// What a pair saves by sharing a host, a rack and a domain.
pub(super) const SAVINGS: [i64; 3] = [1, 3, 36];
/// Tie-breaks are in millionths, and all of them together weigh less than one unit of network cost.
pub(super) const HOST_USED: i64 = 1_000_000;
const NETWORK_UNIT: i64 = 1 << 33;

/// An instance of a kind, on a spot.
pub(super) type Seat = (usize, usize);
/// Servers, and workers.
pub(super) type Roles = [i64; 2];

/// Members that placement cannot tell apart.
pub(super) struct Kind<'a> {
    pub entry: &'a Entry,
    /// An index of [`Roles`].
    pub role: usize,
    /// For each instance, its task's place among the members.
    pub members: Vec<usize>,
}

pub(super) struct Spot<'a> {
    pub site: Site<'a>,
    number: SiteIndex,
    /// The numbers of its host, its rack and its domain, each counted from 0.
    pub groups: [usize; 3],
}

pub(super) struct Problem<'a> {
    pub kinds: Vec<Kind<'a>>,
    pub spots: Vec<Spot<'a>>,
    /// Less the members' margins.
    pub headroom: Watts,
    has_both_roles: bool,
}

impl<'a> Problem<'a> {
    /// `None` if it is plain that the gang does not fit.
    pub fn new(members: &[&'a Entry], sites: &[Site<'a>], headroom: Watts) -> Option<Self> {
        let kinds = kinds(members);
        let (mut racks, mut domains, mut spots) = (HashMap::default(), HashMap::default(), Vec::new());
        let mut margins = vec![Watts::ZERO; kinds.len()];
        for (number, site) in sites.iter().enumerate() {
            let plain = Site { margin: None, ..*site };
            if kinds.iter().any(|kind| plain.admits(kind.entry, headroom).is_some()) {
                // One rack's name may be used in two domains.
                let (domain, next) = (site.host.attribute("domain"), (racks.len(), domains.len()));
                let rack = *racks.entry((domain, site.host.attribute("rack"))).or_insert(next.0);
                spots.push(Spot {
                    site: plain,
                    number,
                    groups: [spots.len(), rack, *domains.entry(domain).or_insert(next.1)],
                });
                for (margin, kind) in margins.iter_mut().zip(&kinds).filter(|_| site.margin.is_some()) {
                    *margin = site.margin_for(kind.entry).times(kind.members.len() as i64).max(*margin);
                }
            }
        }
        // A gang that has all of the budget to itself needs no margin, as a task does not.
        let has_it_all = sites.iter().filter_map(|site| site.margin).all(|margin| headroom >= margin.ceiling);
        let headroom = if has_it_all { headroom } else { headroom - margins.into_iter().sum() };
        let has_both_roles = kinds.iter().any(|kind| kind.role != kinds[0].role);
        let problem = Self { kinds, spots, headroom, has_both_roles };

        let least: Watts =
            problem.kinds.iter().map(|kind| kind.entry.task.least_need().watts.times(kind.members.len() as i64)).sum();
        let has_room = |(kind, Kind { members, .. }): (usize, &Kind<'_>)| {
            let left = |left: usize, spot| left.checked_sub(problem.capacity(kind, spot)).filter(|&left| left > 0);
            (0..problem.spots.len()).try_fold(members.len(), left).is_none()
        };
        (least <= headroom && problem.kinds.iter().enumerate().all(has_room)).then_some(problem)
    }

    /// What a member takes there, if it may run there at all.
    pub fn need(&self, (kind, spot): Seat) -> Option<Resources> {
        let (entry, site) = (self.kinds[kind].entry, &self.spots[spot].site);
        site.suits(entry).then(|| entry.task.need_on(site.host))
    }

    /// How many of a kind a spot could take, if it took no other.
    pub fn capacity(&self, kind: usize, spot: usize) -> usize {
        let count = self.need((kind, spot)).map_or(0, |need| need.count_in(&self.spots[spot].site.room));
        self.kinds[kind].members.len().min(count as usize)
    }

    pub fn draw(&self, seats: &[Seat]) -> Watts {
        seats.iter().filter_map(|&seat| self.need(seat)).map(|need| need.watts).sum()
    }

    fn pairs(&self, [servers, workers]: Roles) -> i64 {
        if self.has_both_roles { servers * workers } else { (servers + workers) * (servers + workers - 1) / 2 }
    }

    /// What the members in one host, rack or domain (`level` 0, 1 or 2) add to the score.
    pub fn score_of_group(&self, level: usize, roles: Roles) -> i64 {
        let used = if level == 0 && roles != [0, 0] { HOST_USED } else { 0 };
        used - NETWORK_UNIT * SAVINGS[level] * self.pairs(roles)
    }

    /// Fuller hosts score lower: by their GPUs for a member that asks for any, and otherwise by their cores.
    pub fn score_of_seat(&self, (kind, spot): Seat) -> i64 {
        let (need, Site { host, room, .. }) = (self.kinds[kind].entry.task.need, self.spots[spot].site);
        let resource = if need.gpus > 0 { Resource::Gpus } else { Resource::Cpu };
        let total = host.total.thousandths(resource).max(1);
        let taken = (total - room.thousandths(resource) + need.thousandths(resource)).clamp(0, total);
        -((HOST_USED as f64 * taken as f64 / total as f64) as i64)
    }

    pub fn arrangement(&self, mut seats: Vec<Seat>) -> Arrangement {
        seats.sort_unstable();
        let (mut groups, mut all) = (HashMap::<_, Roles>::default(), Roles::default());
        for &(kind, spot) in &seats {
            let role = self.kinds[kind].role;
            all[role] += 1;
            self.spots[spot]
                .groups
                .into_iter()
                .enumerate()
                .for_each(|group| groups.entry(group).or_default()[role] += 1);
        }
        let saved: i64 = groups.iter().map(|(&(level, _), &roles)| SAVINGS[level] * self.pairs(roles)).sum();
        let hosts = groups.keys().filter(|(level, _)| *level == 0).count() as i64;
        let crowding = hosts * HOST_USED + seats.iter().map(|&seat| self.score_of_seat(seat)).sum::<i64>();
        let members = self.kinds.iter().flat_map(|kind| &kind.members);
        let mut placed: Vec<_> =
            members.zip(&seats).map(|(&member, &(_, spot))| (member, self.spots[spot].number)).collect();
        placed.sort_unstable();
        Arrangement {
            network_cost: SAVINGS.iter().sum::<i64>() * self.pairs(all) - saved,
            crowding: crowding as f64 / HOST_USED as f64 / seats.len() as f64,
            seats: placed,
        }
    }
}

fn kinds<'a>(members: &[&'a Entry]) -> Vec<Kind<'a>> {
    let (mut kinds, mut numbers) = (Vec::new(), HashMap::default());
    for (member, &entry) in members.iter().enumerate() {
        let (task, role) = (&entry.task, usize::from(entry.task.role == Role::Worker));
        let likeness =
            (role, task.need, &task.class_watts, Arc::as_ptr(&task.selector), entry.time_needed(), &entry.shunned);
        let number = *numbers.entry(likeness).or_insert_with(|| {
            kinds.push(Kind { entry, role, members: Vec::new() });
            kinds.len() - 1
        });
        kinds[number].members.extend(std::iter::repeat_n(member, task.instances as usize));
    }
    kinds
}
