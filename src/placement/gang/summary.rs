//! Ruling out a gang without a search over the hosts. On a busy cluster, most waiting gangs can be.

use std::cmp::Reverse;
use std::hash::Hash;

use foldhash::HashSet;

use super::problem::allowance_for;
use crate::placement::{Admission, Entry, Site};
use crate::resources::{Resource, Resources};
use crate::units::{Span, Watts};

const RESOURCES: [Resource; 4] = [Resource::Cpu, Resource::Ram, Resource::Gpus, Resource::Watts];

/// What some sites have to give, whatever the gang.
pub(crate) struct SiteSummary<'a> {
    /// Enough of them to show all that a task could count against the limits. Most clusters have few kinds of host.
    kinds: Vec<Site<'a>>,
    /// No margin must shrink below this to fit a host's own limit.
    lowest_ceiling: Watts,
    /// For each of [`RESOURCES`], the room of each site, the most first.
    rooms: [Vec<i64>; RESOURCES.len()],
    /// The same for the watts that the shared limits leave to the sites of each set of groups.
    group_watts: Vec<i64>,
}

impl<'a> SiteSummary<'a> {
    /// Reservations count if a gang of this `duration` would run into them.
    pub(crate) fn new(sites: &[Site<'a>], admission: Admission<'_>, duration: Span) -> Self {
        let allowance = admission.allowance_for(Span::ZERO, duration);
        let rooms: Vec<_> = sites.iter().map(|site| admission.room_within(site, duration, &allowance)).collect();
        let kinds = one_of_each(sites, |site| (site.power, site.host.total.watts, site.host.class()));
        let groups = one_of_each(&kinds, |site| site.power.groups());
        Self {
            lowest_ceiling: sites.iter().map(|site| site.margins.ceiling).min().unwrap_or_default(),
            rooms: RESOURCES.map(|resource| most_first(rooms.iter().map(|room| room.thousandths(resource)).collect())),
            group_watts: most_first(groups.iter().map(|site| allowance.on(site.power).thousandths()).collect()),
            kinds,
        }
    }

    /// False only if no arrangement exists.
    pub(crate) fn may_hold(&self, members: &[&Entry], admission: Admission<'_>) -> bool {
        let mut charged = Watts::ZERO;
        let mut needs = Vec::with_capacity(members.len());
        for member in members {
            let Some(charge) = self.kinds.iter().map(|site| admission.charge(member, site)).min() else { return false };
            charged += charge.times(member.task.instances.into());
            let need = member.task.least_need();
            needs.push((need.with_watts(charge.min(self.lowest_ceiling).max(need.watts)), member.task.instances));
        }
        charged <= allowance_for(members, admission).total()
            && RESOURCES.into_iter().zip(&self.rooms).all(|(resource, rooms)| has_places(&mut needs, resource, rooms))
            && has_places(&mut needs, Resource::Watts, &self.group_watts)
    }
}

fn one_of_each<'a, K: Hash + Eq + Copy>(sites: &[Site<'a>], key: impl Fn(&Site<'a>) -> K) -> Vec<Site<'a>> {
    let (mut seen, mut last) = (HashSet::default(), None);
    // Neighbours are mostly alike, which spares the hashing.
    let mut is_new = |key: K| last.replace(key) != Some(key) && seen.insert(key);
    sites.iter().filter(|site| is_new(key(site))).copied().collect()
}

fn most_first(mut amounts: Vec<i64>) -> Vec<i64> {
    amounts.sort_unstable_by_key(|&amount| Reverse(amount));
    amounts
}

/// Whether, for each size, the rooms have a place for all instances that need at least that much of one resource.
fn has_places(needs: &mut [(Resources, u32)], resource: Resource, rooms: &[i64]) -> bool {
    needs.sort_unstable_by_key(|(need, _)| Reverse(need.thousandths(resource)));
    let mut instances = 0;
    needs.iter().all(|(need, count)| {
        let size = need.thousandths(resource);
        instances += i64::from(*count);
        let mut places = 0;
        size == 0
            || rooms.iter().take_while(|&&room| room >= size).any(|room| {
                places += room / size;
                places >= instances
            })
    })
}
