//! Using, declining and asking for offers, so that none is held or asked for without need.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::fleet::Member;
use super::timers::Timer;
use super::{Access, ByHost, Call, Engine, Launch, Offer, OfferId, gangs};
use crate::host::{HostId, Limit, Window};
use crate::placement::{self, Keep, Limits, Placement};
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
    parts: Vec<(OfferId, Resources, Arc<Access>)>,
    maintenance: Option<Window>,
}

impl Held {
    fn resources(&self) -> Resources {
        self.parts.iter().map(|(_, resources, _)| *resources).sum()
    }

    fn access(&self) -> &Access {
        &self.parts[0].2
    }

    fn assign_ports(&self, launches: &mut [Launch]) {
        let mut ports = self.parts.iter().flat_map(|(.., access)| &access.ports).cloned().flatten();
        launches.iter_mut().for_each(|launch| launch.ports.extend(ports.by_ref().take(launch.claim.ports as usize)));
    }

    fn into_ids(self) -> Vec<OfferId> {
        self.parts.into_iter().map(|(id, ..)| id).collect()
    }
}

impl Offers {
    pub fn reconsider(&mut self) {
        self.doubtful = true;
    }

    pub fn rescind(&mut self, offer: &OfferId) {
        self.held.retain(|_, held| {
            held.parts.retain(|(id, ..)| id != offer);
            !held.parts.is_empty()
        });
    }
}

impl Engine {
    pub(super) fn on_offers(&mut self, offers: Vec<Offer>) {
        if !self.link.connected {
            return;
        }
        for Offer { id, host, resources, maintenance, access } in offers {
            match self.fleet.members.get_mut(&host).filter(|member| member.is_listed()) {
                Some(member) => (member.host.maintenance, member.host.online) = (maintenance, true),
                None => self.request_survey(),
            }
            let fresh = Held { parts: Vec::new(), maintenance };
            let held = self.offers.held.entry(host).or_insert(fresh);
            held.parts.push((id, resources, access));
            held.maintenance = maintenance;
        }
    }

    /// After a survey: turns down the offers of hosts that it did not list.
    pub(super) fn decline_strangers(&mut self) {
        let mut offers = Vec::new();
        self.offers.held.retain(|host, held| {
            let member = self.fleet.members.get_mut(host).filter(|member| member.is_listed());
            if member.is_none() {
                offers.extend(held.parts.drain(..).map(|(id, ..)| id));
            }
            member.map(|member| member.host.maintenance = held.maintenance).is_some()
        });
        if !offers.is_empty() {
            self.out.calls.push(Call::Decline { offers, refuse: SHORT_REFUSAL });
        }
    }

    /// Whether the offers that we hold have all this room.
    pub(super) fn is_on_offer(&self, keep: &Keep) -> bool {
        keep.rooms.iter().all(|(host, need)| {
            let offered = self.offers.held.get(host).zip(self.fleet.members.get(host));
            offered.is_some_and(|(held, member)| need.fits_in(&self.site(member, held.resources()).room))
        })
    }

    fn could_use(&self, host: &HostId, offered: Resources) -> bool {
        self.could_use_within(self.limits(), host, offered)
    }

    fn could_use_within(&self, limits: Limits<'_>, host: &HostId, offered: Resources) -> bool {
        let member = self.fleet.members.get(host).filter(|member| member.is_usable() && self.pause().is_none());
        member.is_some_and(|member| limits.allow_any_on(&self.queue, &self.site(member, offered)))
    }

    pub(super) fn answer_offers(&mut self) {
        // An unknown host adds idle draw and others' tasks, so nothing starts anywhere until a survey has it.
        let listed = |host| self.fleet.members.get(host).is_some_and(|member| member.is_listed());
        if !self.fleet.is_surveyed() || !self.offers.held.keys().all(listed) || self.is_mustering() {
            return;
        }
        if self.offers.held.is_empty() {
            return self.end_muster();
        }
        let may_launch = || {
            self.queue.waiting_gangs(0).next().is_some()
                || self.offers.held.iter().any(|(host, held)| self.could_use(host, held.resources()))
        };
        if !self.survey_is_fresh() && may_launch() {
            return self.request_survey();
        }
        let held: Vec<_> = std::mem::take(&mut self.offers.held).into_iter().collect();
        let launches = self.launch_on(&held);
        self.end_muster();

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

    /// The launches for each of `held`.
    fn launch_on(&mut self, held: &[(HostId, Held)]) -> Vec<Vec<Launch>> {
        let (placements, mut launches) = (self.place_on(held), vec![Vec::new(); held.len()]);
        self.out.records.reserve(2 * placements.len());
        for placement in &placements {
            let (host, offers) = &held[placement.site];
            launches[placement.site].extend(self.launch(placement, host, &offers.access().locator));
        }
        placements.iter().for_each(|placement| self.note_start(placement.task));
        // A gang's members have ports, so most rounds end here.
        if placements.iter().any(|placement| placement.need.ports > 0) {
            launches.iter_mut().zip(held).for_each(|(launches, (_, offers))| offers.assign_ports(launches));
            gangs::introduce(launches.iter_mut().zip(held).flat_map(|(launches, (_, offers))| {
                launches.iter_mut().map(|launch| (launch, offers.access().address.as_str()))
            }));
        }
        launches
    }

    /// Runs the policy. Each placement's `site` is a position in `held`.
    fn place_on(&mut self, held: &[(HostId, Held)]) -> Vec<Placement> {
        if self.pause().is_some() {
            return Vec::new();
        }
        // Out of the engine for the round, so that the rest of it can be read meanwhile.
        let mut queue = std::mem::take(&mut self.queue);
        let (positions, sites): (Vec<_>, Vec<_>) = (held.iter().enumerate())
            .map(|(position, (host, held))| (position, &self.fleet.members[host], held.resources()))
            .filter(|(_, member, _)| member.is_usable())
            .map(|(position, member, offered)| (position, self.site(member, offered)))
            .unzip();
        let mut placements = placement::decide(&mut **self.policy.borrow_mut(), &mut queue, &sites, self.limits());
        self.queue = queue;
        placements.iter_mut().for_each(|placement| placement.site = positions[placement.site]);
        placements
    }

    /// Notes that we turn down `left`, and says for how long.
    fn refuse(&mut self, host: &HostId, left: Resources) -> Span {
        if self.budget.current.is_some() && !self.offers.refused_for_budget {
            let unbound = Limits::none(self.now);
            self.offers.refused_for_budget = self.could_use_within(unbound, host, left);
        }
        let member = &mut self.fleet.members[host];
        member.refused = Some(member.refused.unwrap_or_default().each_max(left));
        let back_up = member.host.maintenance.and_then(|window| window.end);
        back_up.filter(|&end| end > self.now).map_or(LONG_REFUSAL, |end| LONG_REFUSAL.min(end - self.now))
    }

    /// The end of an attempt brings an offer of its host by itself, unless that offer came first and was refused.
    /// A lower reading brings none.
    pub(super) fn note_freed_watts(&mut self, host: &HostId, by_reading: bool) {
        let is_hidden = |member: &Member| {
            member.refused.is_some_and(|refused| by_reading || member.free().with_watts(Watts::ZERO).fits_in(&refused))
        };
        let is_ours_to_keep =
            |member: &&Member| member.host.limit == Limit::Configured || by_reading && member.host.limit != Limit::None;
        self.offers.doubtful |= self.offers.refused_for_budget
            || self.fleet.members.get(host).filter(is_ours_to_keep).is_some_and(is_hidden);
    }

    /// Asks at once for all that is free, and says whether it could. If not, the engine wakes when it can.
    pub(super) fn demand_offers(&mut self) -> bool {
        let may_revive = self.now >= self.offers.next_revive;
        if may_revive {
            self.revive()
        } else {
            self.timers.set(Timer::Revive, self.offers.next_revive)
        }
        may_revive
    }

    fn revive_gap(&self) -> Span {
        REVIVE_GAP_PER_HOST.times(self.fleet.members.len().saturating_sub(SMALL_CLUSTER) as i64)
    }

    fn revive(&mut self) {
        self.out.calls.push(Call::Revive);
        self.fleet.members.values_mut().for_each(|member| member.refused = None);
        (self.offers.suppressed, self.offers.refused_for_budget, self.offers.doubtful) = (Some(false), false, false);
        self.offers.next_revive =
            self.now + self.revive_gap() + if self.settings.shared { REVIVE_GAP } else { Span::ZERO };
    }

    /// Filters know nothing of our reasons, so only a REVIVE brings back what has become useful.
    pub(super) fn ask_for_offers(&mut self) {
        if !self.fleet.is_surveyed() {
            return;
        }
        // To a large cluster, suppressing and reviving for each bit of budget would cost more than it saves.
        let limits = if self.fleet.members.len() <= SMALL_CLUSTER && self.muster.is_none() {
            self.limits()
        } else {
            Limits::none(self.now)
        };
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
        if self.offers.suppressed == Some(false) && !regretted() {
            (self.offers.next_revive, self.offers.doubtful) = (self.now + self.revive_gap(), false);
        } else {
            self.revive();
        }
    }
}
