//! Where there will soonest be room for a waiting task or gang, as our attempts end.

use crate::engine::attempts::LiveAttempt;
use crate::engine::state::State;
use crate::placement::{Admission, Entry, ResourceProfile, Room, Site, gang};
use crate::power::{Claim, Headroom, HostPower};
use crate::resources::Resources;
use crate::units::{Span, Time, Watts};

/// A host with what is free now, and what our attempts there will give back.
struct HostForecast<'s> {
    site: Site<'s>,
    profile: ResourceProfile,
    /// With those that are not expected to end.
    attempts: usize,
}

/// The cluster as it will be, if nothing new starts.
pub(super) struct AvailabilityForecast<'s> {
    state: &'s State,
    hosts: Vec<HostForecast<'s>>,
    /// Under the shared limits, on any host.
    watts: ResourceProfile<(HostPower<'s>, Watts)>,
    headroom_now: Headroom,
    /// After all the releases, and with all hosts off that can be.
    headroom_then: Headroom,
}

impl<'s> HostForecast<'s> {
    fn site_after(&self, wait: Span) -> Site<'s> {
        let (site, freed) = (self.site, self.profile.freed_by(wait));
        let mut room = (site.room + freed.clone().copied().sum()).each_min(site.host.total);
        // What a meter adds for caution belongs to no one attempt, and goes with the last.
        if freed.count() == self.attempts {
            room.watts = site.margins.ceiling;
        }
        Site { room, margins: site.margins.with_none_held(), ..site }
    }

    /// The last release that `need` must wait for, if it does not fit now.
    fn last_in_the_way(&self, need: Resources) -> Option<(Span, Resources)> {
        self.profile.last_awaited(self.site.room, |room| need.fits_in(room), |room, &freed| *room += freed).copied()
    }
}

/// The room that a task or gang could have, and when.
pub(super) struct Opening {
    pub room: Room,
    pub wait: Span,
    /// The room's watts, less those that the last attempt in the way will release.
    pub watts_meanwhile: Claim,
}

impl<'s> AvailabilityForecast<'s> {
    /// Only our own reachable attempts can be expected to end. `is_awaited` selects which of those to wait for.
    pub(super) fn new(state: &'s State, is_awaited: impl Fn(&LiveAttempt) -> bool, now: Time) -> Self {
        let time_left = |live: &LiveAttempt| {
            (live.is_reachable() && is_awaited(live)).then(|| state.expected_time_left(&live.attempt, now))
        };
        let mut hosts = Vec::new();
        let mut ending = Vec::new();
        let mut staying = Vec::new();
        for (key, known) in state.hosts.iter() {
            let profile = state.profile_of(key, |live| {
                let left = time_left(live);
                staying.extend(left.is_none().then(|| state.expected_charge(live, now)));
                left
            });
            let power = state.ledger.host_power(key);
            ending.extend(profile.releases().map(|(after, freed)| (*after, (power, freed.watts))));
            if state.takes_tasks(key) {
                let (site, attempts) = (state.site(key, known.free(), now), known.attempts().count());
                hosts.push(HostForecast { site, profile, attempts });
            }
        }
        Self {
            state,
            hosts,
            watts: ending.into_iter().collect(),
            headroom_now: state.headroom(now),
            headroom_then: state.ledger.headroom_beside(now, &staying).with_hosts_off(),
        }
    }

    /// For the entry's whole gang, or else for one instance on each of up to `hosts` hosts.
    pub(super) fn opening(&self, entry: &Entry, hosts: usize) -> Option<Opening> {
        let mut opening = if entry.task.gang.is_some() { self.for_gang(entry) } else { self.for_task(entry, hosts) }?;
        opening.wait = opening.wait.max(self.wait_for_watts(&opening.room.watts));
        Some(opening)
    }

    fn admission(&self) -> Admission<'_> {
        Admission::new(&self.headroom_then)
    }

    fn for_task(&self, entry: &Entry, hosts: usize) -> Option<Opening> {
        let mut candidates = Vec::new();
        let mut headroom = self.headroom_then.clone();
        for host @ HostForecast { site, .. } in &self.hosts {
            headroom.charge(site.power, Span::UNLIMITED, site.power.upkeep, Watts::ZERO);
            let admitted = Admission::new(&headroom).admit(entry, &host.site_after(Span::UNLIMITED));
            headroom.refund(site.power, Span::UNLIMITED, site.power.upkeep, Watts::ZERO);
            if let Some(need) = admitted {
                let with_margin = site.with_margin(need, self.admission().margin(entry, site));
                candidates.push((site, need, host.last_in_the_way(with_margin)));
            }
        }
        let wait = |last: Option<(Span, Resources)>| last.map_or(Span::ZERO, |(after, _)| after);
        candidates.sort_by_key(|&(_, _, last)| wait(last));
        let &(site, need, last) = candidates.first()?;

        // Watts are kept for the first instance only.
        let mut room = Room::default();
        room.add(site, need, self.admission().margin(entry, site));
        room.hosts.extend(candidates[1..].iter().take(hosts - 1).map(|(site, need, _)| (site.host.id.clone(), *need)));
        let released_last = last.map_or(Watts::ZERO, |(_, freed)| freed.watts);
        let mut watts_meanwhile = Claim::default();
        watts_meanwhile.add(site.power, room.watts.total().saturating_sub(released_last));
        Some(Opening { room, wait: wait(last), watts_meanwhile })
    }

    fn for_gang(&self, entry: &Entry) -> Option<Opening> {
        let queue = &self.state.queue;
        let members = queue.ready_gang(queue.position(entry.key)?).map(|_| queue.gang_entries(entry.key))?;
        let sites_after = |wait| self.hosts.iter().map(|host| host.site_after(wait)).collect::<Vec<_>>();
        let waits: Vec<_> = [Span::ZERO].into_iter().chain(self.watts.times()).collect();
        let too_soon = waits.partition_point(|&wait| !gang::fits(&members, &sites_after(wait), self.admission()));
        let wait = *waits.get(too_soon)?;
        let room = gang::room_for(&members, &sites_after(wait), self.admission())?;
        let mut with_hosts_on = self.headroom_then.clone();
        for HostForecast { site, .. } in self.hosts.iter().filter(|host| room.hosts.contains_key(&host.site.host.id)) {
            with_hosts_on.charge(site.power, Span::UNLIMITED, site.power.upkeep, Watts::ZERO);
        }
        let is_affordable = Admission::new(&with_hosts_on).allowance(Span::ZERO).covers(&room.watts);
        is_affordable.then(|| Opening { watts_meanwhile: room.watts.clone(), room, wait })
    }

    fn wait_for_watts(&self, claim: &Claim) -> Span {
        let allowance = Admission::new(&self.headroom_now).allowance(Span::ZERO);
        let last = self.watts.last_awaited(
            allowance,
            |left| left.covers(claim),
            |left, &(host, watts)| left.give_back(host, watts),
        );
        last.map_or(Span::ZERO, |&(after, _)| after)
    }
}
