//! Where there will soonest be room for a waiting task or gang, as our attempts end.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::{Attempt, Engine, State};
use crate::host::HostId;
use crate::placement::{Cut, Entry, Keep, Limits, Site, gang};
use crate::resources::Resources;
use crate::units::{Span, Watts};

/// The cluster as it will be, if nothing new starts.
pub(super) struct Prospect<'e> {
    engine: &'e Engine,
    /// With what is free now.
    sites: Vec<Site<'e>>,
    /// With the time that each has left, the soonest first.
    ending: Vec<(Span, &'e Attempt)>,
    on_host: HashMap<&'e HostId, Vec<(Span, &'e Attempt)>>,
    /// Once they have all ended.
    headroom: Watts,
    cuts: Vec<Cut>,
}

pub(super) struct Opening {
    pub keep: Keep,
    pub wait: Span,
    /// What the last attempt in the way will free of the budget.
    pub freed_last: Watts,
}

impl Engine {
    /// With all that is free by our books, whether or not it is on offer.
    pub(super) fn free_sites(&self) -> Vec<Site<'_>> {
        let usable = self.fleet.members.values().filter(|member| member.is_usable());
        usable.map(|member| self.site(member, member.free())).collect()
    }

    /// Only what our own reachable attempts will free is worth waiting for, and of those only the `chosen`.
    pub(super) fn prospect(&self, chosen: impl Fn(&Attempt) -> bool) -> Prospect<'_> {
        let ending = self.live.values().filter(|attempt| attempt.state != State::Unreachable && chosen(attempt));
        let mut ending: Vec<_> = ending.map(|attempt| (self.time_to_go(attempt), attempt)).collect();
        ending.sort_by_key(|(left, _)| *left);
        let mut on_host: HashMap<_, Vec<_>> = HashMap::default();
        ending.iter().for_each(|ending| on_host.entry(&ending.1.host).or_default().push(*ending));
        let (mut load, freed) = (self.load(), ending.iter().map(|(_, attempt)| self.draw_of(attempt)).sum());
        (load.ours, load.margin) = (load.ours - freed, Watts::ZERO);
        let cuts = self.limits().cuts.iter().map(|cut| Cut { headroom: cut.budget - load.total(), ..*cut }).collect();
        Prospect { engine: self, sites: self.free_sites(), ending, on_host, headroom: load.headroom(), cuts }
    }

    /// The room that an arrangement takes on each host, and its watts.
    pub(super) fn rooms_of_gang(members: &[&Entry], sites: &[Site<'_>], limits: Limits<'_>) -> Option<Keep> {
        let mut keep = Keep::default();
        for (member, site) in gang::arrange(members, sites, limits)?.seats {
            let (entry, site) = (members[member], &sites[site]);
            let need = entry.task.need_on(site.host);
            *keep.rooms.entry(site.host.id.clone()).or_default() += need;
            keep.watts += need.watts + site.margin_for(entry);
        }
        Some(keep)
    }
}

impl<'e> Prospect<'e> {
    fn limits(&self) -> Limits<'_> {
        Limits { headroom: self.headroom, cuts: &self.cuts, ..Limits::none(self.engine.now) }
    }

    fn ending_on(&self, site: &Site<'_>) -> &[(Span, &'e Attempt)] {
        self.on_host.get(&site.host.id).map_or(&[], Vec::as_slice)
    }

    fn site_after(&self, site: Site<'e>, wait: Span) -> Site<'e> {
        let ended = self.ending_on(&site).iter().take_while(|(left, _)| *left <= wait);
        Site { room: ended.fold(site.room, |room, (_, attempt)| room + self.freed_by(attempt)), ..site }
    }

    fn freed_by(&self, attempt: &Attempt) -> Resources {
        attempt.need.with_watts(self.engine.draw_of(attempt))
    }

    /// For the entry's whole gang, or else for one instance on each of up to `hosts` hosts.
    pub fn opening(&self, entry: &Entry, hosts: usize) -> Option<Opening> {
        let mut opening = if entry.task.gang.is_some() { self.for_gang(entry) } else { self.for_task(entry, hosts) }?;
        let (need, budget) = (
            Resources::default().with_watts(opening.keep.watts),
            Resources::UNLIMITED.with_watts(self.engine.load().headroom()),
        );
        opening.wait = opening.wait.max(self.time_to_fit(need, budget, &self.ending).0);
        Some(opening)
    }

    fn for_task(&self, entry: &Entry, hosts: usize) -> Option<Opening> {
        let candidates = self.sites.iter().filter_map(|site| {
            let need = self.limits().admit(entry, &self.site_after(*site, Span::UNLIMITED))?;
            Some((self.time_to_fit(need, site.room, self.ending_on(site)), site, need))
        });
        let mut candidates: Vec<_> = candidates.collect();
        candidates.sort_by_key(|((wait, _), ..)| *wait);
        let &((wait, freed_last), site, need) = candidates.first()?;
        let rooms: BTreeMap<_, _> =
            candidates.iter().take(hosts).map(|(_, site, need)| (site.host.id.clone(), *need)).collect();
        Some(Opening { keep: Keep { rooms, watts: need.watts + site.margin_for(entry) }, wait, freed_last })
    }

    fn for_gang(&self, entry: &Entry) -> Option<Opening> {
        let queue = &self.engine.queue;
        let members: Vec<_> =
            queue.ready_gang(queue.position(entry.key)?)?.into_iter().map(|member| &queue[member]).collect();
        let sites_after = |wait| self.sites.iter().map(|&site| self.site_after(site, wait)).collect::<Vec<_>>();
        let waits: Vec<_> = std::iter::once(Span::ZERO).chain(self.ending.iter().map(|(left, _)| *left)).collect();
        let wait =
            *waits.get(waits.partition_point(|&wait| !gang::fits(&members, &sites_after(wait), self.limits())))?;
        let keep = Engine::rooms_of_gang(&members, &sites_after(wait), self.limits())?;
        Some(Opening { keep, wait, freed_last: Watts::ZERO })
    }

    /// How long until `need` fits, as attempts end in the order given, and the watts of the last that it waits for.
    fn time_to_fit(&self, need: Resources, mut room: Resources, attempts: &[(Span, &Attempt)]) -> (Span, Watts) {
        let mut last = (Span::ZERO, Watts::ZERO);
        for &(left, attempt) in attempts {
            if need.fits_in(&room) {
                break;
            }
            (last, room) = ((left, attempt.need.watts), room + self.freed_by(attempt));
        }
        last
    }
}
