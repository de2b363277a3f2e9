//! Using, declining and asking for offers, so that none is held or asked for without need.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::fleet::Member;
use super::timers::Timer;
use super::{ByHost, Call, Engine, Offer, OfferId};
use crate::host::{HostId, Limit, Window};
use crate::placement::{self, Limits, Placement};
use crate::resources::Resources;
use crate::units::{Span, Time, Watts};

/// For what no waiting task can use. A REVIVE ends it as soon as one can.
const LONG_REFUSAL: Span = Span::whole(600);
const SHORT_REFUSAL: Span = Span::whole(1);
/// A REVIVE makes the master allocate the whole cluster. Past this many hosts, they are sent less often.
const SMALL_CLUSTER: usize = 100;
const REVIVE_GAP: Span = Span::from_thousandths(200);
const REVIVE_GAP_PER_HOST: Span = Span::from_thousandths(10);

#[derive(Debug, Default)]
pub(super) struct Offers {
    /// In the order that they came.
    held: ByHost<Held>,
    /// `None` after subscribing, when filters of an earlier subscription may still be in force.
    suppressed: Option<bool>,
    /// Whether any offer since the last REVIVE was refused only for want of budget.
    refused_for_budget: bool,
    /// Something has changed that could make a refused offer useful.
    doubtful: bool,
    next_revive: Time,
}

/// The offers of one host.
#[derive(Debug)]
struct Held {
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
            let fresh = Held { parts: Vec::new(), locator, maintenance };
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
        Limits { now: self.now, headroom: self.load().headroom(), earmark: self.earmarks.current.as_ref() }
    }

    fn could_use(&self, host: &HostId, offered: Resources) -> bool {
        self.could_use_within(self.limits(), host, offered)
    }

    fn could_use_within(&self, limits: Limits<'_>, host: &HostId, offered: Resources) -> bool {
        let member = self.fleet.members.get(host).filter(|member| member.is_usable() && self.pause().is_none());
        member.is_some_and(|member| limits.allow_any_on(&self.queue, &member.site(offered, self.now)))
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
        let held: Vec<_> = std::mem::take(&mut self.offers.held).into_iter().collect();
        let placements = self.place_on(&held);
        let mut launches = vec![Vec::new(); held.len()];
        self.out.records.reserve(2 * placements.len());
        for placement in &placements {
            let (host, offers) = &held[placement.site];
            launches[placement.site].extend(self.launch(placement, host, &offers.locator));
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
                self.out.calls.push(Call::Accept { offers: offers.into_ids(), launches, refuse });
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
        let limits =
            Limits { now: self.now, headroom: self.load().headroom(), earmark: self.earmarks.current.as_ref() };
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
        if self.settings.budget.is_some() && !self.offers.refused_for_budget {
            let unbound = Limits::none(self.now);
            self.offers.refused_for_budget = self.could_use_within(unbound, host, left);
        }
        let member = &mut self.fleet.members[host];
        member.refused = Some(member.refused.unwrap_or_default().each_max(left));
        let back_up = member.host.maintenance.and_then(|window| window.end);
        back_up.filter(|&end| end > self.now).map_or(LONG_REFUSAL, |end| LONG_REFUSAL.min(end - self.now))
    }

    /// The end of an attempt brings an offer of its host by itself, unless that offer came first and was refused.
    pub(super) fn note_freed_watts(&mut self, host: &HostId) {
        let member = self.fleet.members.get(host).filter(|member| member.host.limit == Limit::Configured);
        let is_hidden = |member: &Member| {
            member.refused.is_some_and(|refused| member.free().with_watts(Watts::ZERO).fits_in(&refused))
        };
        self.offers.doubtful |= self.offers.refused_for_budget || member.is_some_and(is_hidden);
    }

    /// Filters know nothing of our reasons, so only a REVIVE brings back what has become useful.
    pub(super) fn ask_for_offers(&mut self) {
        if !self.fleet.is_surveyed() {
            return;
        }
        // To a large cluster, suppressing and reviving for each bit of budget would cost more than it saves.
        let hosts_past_small = self.fleet.members.len().saturating_sub(SMALL_CLUSTER);
        let limits = if hosts_past_small == 0 { self.limits() } else { Limits::none(self.now) };
        if self.pause().is_some() || !limits.may_afford_any(&self.queue) {
            if self.offers.suppressed.replace(true) != Some(true) {
                self.out.calls.push(Call::Suppress);
            }
            return;
        }
        let regretted = || {
            self.fleet
                .members
                .iter()
                .any(|(host, member)| member.refused.is_some_and(|refused| self.could_use(host, refused)))
        };
        if self.offers.suppressed == Some(false) && !self.offers.doubtful {
            return;
        }
        if self.now < self.offers.next_revive {
            return self.timers.set(Timer::Revive, self.offers.next_revive);
        }
        let gap = REVIVE_GAP_PER_HOST.times(hosts_past_small as i64);
        if self.offers.suppressed == Some(false) && !regretted() {
            self.offers.next_revive = self.now + gap;
        } else {
            self.out.calls.push(Call::Revive);
            self.offers.suppressed = Some(false);
            self.fleet.members.values_mut().for_each(|member| member.refused = None);
            self.offers.refused_for_budget = false;
            self.offers.next_revive = self.now + gap + if self.settings.shared { REVIVE_GAP } else { Span::ZERO };
        }
        self.offers.doubtful = false;
    }
}
