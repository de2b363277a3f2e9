//! Where there will soonest be room for a waiting task or gang, as our attempts end.

use foldhash::HashMap;

use crate::engine::attempts::LiveAttempt;
use crate::engine::state::State;
use crate::host::HostId;
use crate::placement::{Admission, Entry, Room, Site, gang};
use crate::power::{Claim, Headroom, HostPower};
use crate::resources::Resources;
use crate::units::{Span, Time, Watts};

/// What an attempt will give back, and when.
#[derive(Clone, Copy)]
struct Release<'s> {
    after: Span,
    resources: Resources,
    power: HostPower<'s>,
}

/// The cluster as it will be, if nothing new starts.
pub(super) struct AvailabilityForecast<'s> {
    state: &'s State,
    /// With what is free now.
    sites: Vec<Site<'s>>,
    /// The soonest first.
    releases: Vec<Release<'s>>,
    releases_by_host: HashMap<&'s HostId, Vec<Release<'s>>>,
    headroom_now: Headroom,
    /// After all the releases.
    headroom_then: Headroom,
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
        let mut ending = Vec::new();
        let mut staying = Vec::new();
        for live in state.attempts.iter() {
            if live.is_reachable() && is_awaited(live) {
                let release = Release {
                    after: state.expected_time_left(&live.attempt, now),
                    resources: live.attempt.need.with_watts(state.watts_of(live)),
                    power: state.ledger.host_power(live.host),
                };
                ending.push((&live.attempt.host, release));
            } else {
                staying.push(state.expected_charge(live, now));
            }
        }
        ending.sort_by_key(|(_, release)| release.after);
        let mut releases_by_host: HashMap<_, Vec<_>> = HashMap::default();
        for &(host, release) in &ending {
            releases_by_host.entry(host).or_default().push(release);
        }
        Self {
            state,
            sites: state.free_sites(now),
            releases: ending.into_iter().map(|(_, release)| release).collect(),
            releases_by_host,
            headroom_now: state.headroom(now),
            headroom_then: state.ledger.headroom_beside(now, &staying),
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

    fn releases_on(&self, site: &Site<'_>) -> &[Release<'s>] {
        self.releases_by_host.get(&site.host.id).map_or(&[], Vec::as_slice)
    }

    fn site_after(&self, site: Site<'s>, wait: Span) -> Site<'s> {
        let released = self.releases_on(&site).iter().take_while(|release| release.after <= wait);
        let mut room = (site.room + released.clone().map(|release| release.resources).sum()).each_min(site.host.total);
        // What a meter adds for caution belongs to no one attempt, and goes with the last.
        let attempts = self.state.hosts.key_of(&site.host.id).map(|key| self.state.hosts[key].attempts().count());
        if attempts == Some(released.count()) {
            room.watts = site.margins.ceiling;
        }
        Site { room, margins: site.margins.with_none_held(), ..site }
    }

    fn for_task(&self, entry: &Entry, hosts: usize) -> Option<Opening> {
        let mut candidates = Vec::new();
        for site in &self.sites {
            if let Some(need) = self.admission().admit(entry, &self.site_after(*site, Span::UNLIMITED)) {
                let with_margin = site.with_margin(need, self.admission().margin(entry, site));
                candidates.push((site, need, self.last_in_the_way(site, with_margin)));
            }
        }
        let wait = |last: Option<Release<'_>>| last.map_or(Span::ZERO, |release| release.after);
        candidates.sort_by_key(|&(_, _, last)| wait(last));
        let &(site, need, last) = candidates.first()?;

        // Watts are kept for the first instance only.
        let mut room = Room::default();
        room.add(site, need, self.admission().margin(entry, site));
        room.hosts.extend(candidates[1..].iter().take(hosts - 1).map(|(site, need, _)| (site.host.id.clone(), *need)));
        let released_last = last.map_or(Watts::ZERO, |release| release.resources.watts);
        let mut watts_meanwhile = Claim::default();
        watts_meanwhile.add(site.power, room.watts.total().saturating_sub(released_last));
        Some(Opening { room, wait: wait(last), watts_meanwhile })
    }

    fn for_gang(&self, entry: &Entry) -> Option<Opening> {
        let queue = &self.state.queue;
        let members = queue.ready_gang(queue.position(entry.key)?).map(|_| queue.gang_entries(entry.key))?;
        let sites_after = |wait| self.sites.iter().map(|&site| self.site_after(site, wait)).collect::<Vec<_>>();
        let waits: Vec<_> = [Span::ZERO].into_iter().chain(self.releases.iter().map(|release| release.after)).collect();
        let too_soon = waits.partition_point(|&wait| !gang::fits(&members, &sites_after(wait), self.admission()));
        let wait = *waits.get(too_soon)?;
        let room = gang::room_for(&members, &sites_after(wait), self.admission())?;
        Some(Opening { watts_meanwhile: room.watts.clone(), room, wait })
    }

    /// The last release that `need` must wait for on a site, if it does not fit now.
    fn last_in_the_way(&self, site: &Site<'_>, need: Resources) -> Option<Release<'s>> {
        let mut room = site.room;
        let mut last = None;
        for release in self.releases_on(site) {
            if need.fits_in(&room) {
                break;
            }
            room += release.resources;
            last = Some(*release);
        }
        last
    }

    fn wait_for_watts(&self, watts: &Claim) -> Span {
        let mut allowance = Admission::new(&self.headroom_now).allowance(Span::ZERO);
        let mut wait = Span::ZERO;
        for release in &self.releases {
            if allowance.covers(watts) {
                break;
            }
            allowance.give_back(release.power, release.resources.watts);
            wait = release.after;
        }
        wait
    }
}
