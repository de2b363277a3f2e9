//! Using, declining and asking for offers, so that none is held or asked for without need.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::timers::Timer;
use super::{Call, Engine, Offer, OfferId};
use crate::host::{HostId, Window};
use crate::placement::{self, Limits, Placement};
use crate::resources::Resources;
use crate::units::{Span, Time};

/// For what no waiting task can use. A REVIVE ends it as soon as one can.
const LONG_REFUSAL: Span = Span::whole(600);
const SHORT_REFUSAL: Span = Span::whole(1);
/// A REVIVE makes the master allocate the whole cluster.
const REVIVE_GAP: Span = Span::from_thousandths(200);

#[derive(Debug, Default)]
pub(super) struct Offers {
    held: BTreeMap<HostId, Held>,
    arrivals: u64,
    /// `None` after subscribing, when filters of an earlier subscription may still be in force.
    suppressed: Option<bool>,
    /// By host, the most that our filters may be hiding.
    refused: BTreeMap<HostId, Resources>,
    /// Something has changed that could make a refused offer useful.
    doubtful: bool,
    next_revive: Time,
}

/// The offers of one host.
#[derive(Debug)]
struct Held {
    arrival: u64,
    parts: Vec<(OfferId, Resources)>,
    locator: Arc<str>,
    maintenance: Option<Window>,
}

impl Held {
    fn resources(&self) -> Resources {
        self.parts.iter().map(|(_, resources)| *resources).sum()
    }

    fn into_ids(self) -> Vec<OfferId> {
        self.parts.into_iter().map(|(id, _)| id).collect()
    }
}

impl Offers {
    pub fn reconsider(&mut self) {
        self.doubtful = true;
    }

    pub fn rescind(&mut self, offer: &OfferId) {
        self.held.retain(|_, held| {
            held.parts.retain(|(id, _)| id != offer);
            !held.parts.is_empty()
        });
    }
}

impl Engine {
    pub(super) fn on_offers(&mut self, offers: Vec<Offer>) {
        if !self.link.connected {
            return;
        }
        for Offer { id, host, resources, maintenance, locator } in offers {
            match self.fleet.members.get_mut(&host).filter(|member| member.is_listed()) {
                Some(member) => (member.host.maintenance, member.host.online) = (maintenance, true),
                None => self.request_survey(),
            }
            self.offers.arrivals += 1;
            let fresh = Held { arrival: self.offers.arrivals, parts: Vec::new(), locator, maintenance };
            let held = self.offers.held.entry(host).or_insert(fresh);
            held.parts.push((id, resources));
            held.maintenance = maintenance;
        }
    }

    /// After a survey: turns down the offers of hosts that it did not list.
    pub(super) fn decline_strangers(&mut self) {
        let mut offers = Vec::new();
        self.offers.held.retain(|host, held| {
            let member = self.fleet.members.get_mut(host).filter(|member| member.is_listed());
            if member.is_none() {
                offers.extend(held.parts.drain(..).map(|(id, _)| id));
            }
            member.map(|member| member.host.maintenance = held.maintenance).is_some()
        });
        if !offers.is_empty() {
            self.out.calls.push(Call::Decline { offers, refuse: SHORT_REFUSAL });
        }
    }

    fn limits(&self) -> Limits<'_> {
        Limits { headroom: self.load().headroom(), earmark: self.earmarks.current.as_ref() }
    }

    fn could_use(&self, host: &HostId, offered: Resources) -> bool {
        let member = self.fleet.members.get(host).filter(|member| member.is_usable() && self.pause().is_none());
        member.is_some_and(|member| self.limits().allow_any_on(&self.queue, &member.site(offered, self.now)))
    }

    pub(super) fn answer_offers(&mut self) {
        // An unknown host adds idle draw and others' tasks, so nothing starts anywhere until a survey has it.
        let listed = |host| self.fleet.members.get(host).is_some_and(|member| member.is_listed());
        if self.offers.held.is_empty() || !self.fleet.is_surveyed() || !self.offers.held.keys().all(listed) {
            return;
        }
        if !self.survey_is_fresh() && self.offers.held.iter().any(|(host, held)| self.could_use(host, held.resources()))
        {
            return self.request_survey();
        }
        let mut held: Vec<_> = std::mem::take(&mut self.offers.held).into_iter().collect();
        held.sort_by_key(|(_, held)| held.arrival);
        let placements = self.place_on(&held);
        let mut launches = vec![Vec::new(); held.len()];
        for placement in &placements {
            let (host, offers) = &held[placement.site];
            let host = self.fleet.members[host].host.clone();
            launches[placement.site].extend(self.launch(placement, &host, &offers.locator));
        }
        for placement in &placements {
            self.note_start(placement.task);
        }

        let mut declined: BTreeMap<Span, Vec<OfferId>> = BTreeMap::new();
        for ((host, offers), launches) in held.into_iter().zip(launches) {
            let left = offers.resources() - launches.iter().map(|launch| launch.claim).sum();
            if !launches.is_empty() {
                // A policy may leave room that it wants again at once, as first-fit does.
                let refuse = if self.could_use(&host, left) { Span::ZERO } else { self.refuse(&host, left) };
                self.out.calls.push(Call::Accept { host, offers: offers.into_ids(), launches, refuse });
            } else if self.pause().is_none() && self.gathers_for_earmark(&host, left) {
                self.offers.held.insert(host, offers);
            } else {
                let refuse = if self.could_use(&host, left) { SHORT_REFUSAL } else { self.refuse(&host, left) };
                declined.entry(refuse).or_default().extend(offers.into_ids());
            }
        }
        self.out.calls.extend(declined.into_iter().map(|(refuse, offers)| Call::Decline { offers, refuse }));
    }

    /// Runs the policy. Each placement's `site` is a position in `held`.
    fn place_on(&mut self, held: &[(HostId, Held)]) -> Vec<Placement> {
        if self.pause().is_some() {
            return Vec::new();
        }
        let limits = Limits { headroom: self.load().headroom(), earmark: self.earmarks.current.as_ref() };
        let (positions, sites): (Vec<_>, Vec<_>) = (held.iter().enumerate())
            .map(|(position, (host, held))| (position, &self.fleet.members[host], held.resources()))
            .filter(|(_, member, _)| member.is_usable())
            .map(|(position, member, offered)| (position, member.site(offered, self.now)))
            .unzip();
        let mut placements = placement::decide(&mut *self.policy, &mut self.queue, &sites, limits);
        placements.iter_mut().for_each(|placement| placement.site = positions[placement.site]);
        placements
    }

    /// Notes that we turn down `left`, and says for how long.
    fn refuse(&mut self, host: &HostId, left: Resources) -> Span {
        let refused = self.offers.refused.entry(host.clone()).or_default();
        *refused = refused.each_max(left);
        let back_up = self.fleet.members[host].host.maintenance.and_then(|window| window.end);
        back_up.filter(|&end| end > self.now).map_or(LONG_REFUSAL, |end| LONG_REFUSAL.min(end - self.now))
    }

    /// Filters know nothing of our reasons, so only a REVIVE brings back what has become useful.
    pub(super) fn ask_for_offers(&mut self) {
        if !self.fleet.is_surveyed() {
            return;
        }
        if self.pause().is_some() || !self.limits().may_afford_any(&self.queue) {
            if self.offers.suppressed.replace(true) != Some(true) {
                self.out.calls.push(Call::Suppress);
            }
            return;
        }
        let regretted = || self.offers.refused.iter().any(|(host, &refused)| self.could_use(host, refused));
        if self.offers.suppressed == Some(false) && !self.offers.doubtful {
            return;
        }
        if self.now < self.offers.next_revive {
            return self.timers.set(Timer::Revive, self.offers.next_revive);
        }
        if self.offers.suppressed != Some(false) || regretted() {
            self.out.calls.push(Call::Revive);
            self.offers.suppressed = Some(false);
            self.offers.refused.clear();
            self.offers.next_revive = self.now + if self.settings.shared { REVIVE_GAP } else { Span::ZERO };
        }
        self.offers.doubtful = false;
    }
}
