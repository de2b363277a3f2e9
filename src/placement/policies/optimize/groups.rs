//! Which site a task should take under the limits of groups, so that no group's watts or cores are left unusable.

use std::collections::BTreeMap;

use crate::placement::{Round, SiteIndex};
use crate::power::LimitId;
use crate::resources::Resources;
use crate::units::{Cores, Watts};

#[derive(Default)]
struct GroupRoom {
    /// On its sites.
    cores: Cores,
    /// What they could draw, each within the limits of its other groups.
    usable_watts: Watts,
    /// Whether that is more than its limit leaves. If not, its watts are lost unless they are used.
    is_contested: bool,
}

/// What is free in each group.
pub(super) struct GroupRooms(BTreeMap<LimitId, GroupRoom>);

/// Sites that are in the same groups, each in the order given.
pub(super) fn split_by_groups(round: &Round<'_, '_>, sites: impl Iterator<Item = SiteIndex>) -> Vec<Vec<SiteIndex>> {
    let mut by_groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for site in sites {
        by_groups.entry(round.site(site).power.groups()).or_default().push(site);
    }
    by_groups.into_values().collect()
}

impl GroupRooms {
    pub(super) fn new(round: &Round<'_, '_>) -> Self {
        let mut rooms: BTreeMap<_, GroupRoom> = BTreeMap::new();
        let grouped = round.sites().filter(|&site| !round.site(site).power.groups().is_empty());
        for sites in split_by_groups(round, grouped) {
            let groups = round.site(sites[0]).power.groups();
            let free: Resources = sites.iter().map(|&site| round.site(site).room).sum();
            for &group in groups {
                let others = groups.iter().filter(|&&other| other != group);
                let room = rooms.entry(group).or_default();
                room.cores += free.cpu;
                room.usable_watts += others.map(|&other| round.left_under(other)).fold(free.watts, Watts::min);
                room.is_contested = room.usable_watts > round.left_under(group);
            }
        }
        Self(rooms)
    }

    /// The parts of its groups' contested watts, and of their cores, that `need` would take on a site. So hot tasks go
    /// where watts are plenty, and cool ones where cores are.
    pub(super) fn cost(&self, round: &Round<'_, '_>, site: SiteIndex, need: Resources) -> f64 {
        let mut of_watts = 0.0;
        let mut of_cores = 0.0_f64;
        for group in round.site(site).power.groups() {
            let room = &self.0[group];
            if room.is_contested {
                of_watts += need.watts.as_f64() / round.left_under(*group).as_f64().max(1e-3);
            }
            of_cores = of_cores.max(need.cpu.as_f64() / room.cores.as_f64().max(1e-3));
        }
        of_watts + of_cores
    }

    pub(super) fn note_placed(&mut self, round: &Round<'_, '_>, site: SiteIndex, need: Resources) {
        for &group in round.site(site).power.groups() {
            self.0.entry(group).and_modify(|room| room.cores -= need.cpu);
        }
    }
}
