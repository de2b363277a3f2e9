//! Holding, using, declining and asking for offers, so that none is held or asked for without need.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use foldhash::fast::FixedState;
use indexmap::IndexMap;
use slotmap::SecondaryMap;

use super::calls::assign_memberships;
use super::context::Context;
use super::hosts::{Hosts, KnownHost};
use super::state::State;
use super::{Call, Launch, Offer, OfferId};
use crate::backoff::Backoff;
use crate::host::{HostId, HostKey, LimitSource};
use crate::placement::{Admission, Reservations, Room};
use crate::power::Headroom;
use crate::resources::Resources;
use crate::units::{Span, Time, Watts};

/// How long to refuse resources that no waiting task can use. A REVIVE clears the filter as soon as one can.
const LONG_REFUSAL: Span = Span::whole(600);
const SHORT_REFUSAL: Span = Span::whole(1);
/// A REVIVE makes the master allocate the whole cluster. Past this many hosts, they are sent less often.
const SMALL_CLUSTER: usize = 100;
const REVIVE_GAP: Span = Span::from_thousandths(200);
/// The master sets the filter of an ACCEPT only once it has authorized the launches, so a REVIVE can overtake it.
const ACCEPT_DELAY: Span = Span::from_thousandths(100);
/// A REVIVE gets no answer of its own. It is repeated if the offers that it should bring have not come by then.
const REVIVE_RETRY: Backoff = Backoff { first: Span::whole(5), max: Span::whole(60) };
const REVIVE_GAP_PER_HOST: Span = Span::from_thousandths(10);

/// The waiting tasks, under the limits of the moment.
pub(super) struct WaitingWork<'a> {
    state: &'a State,
    now: Time,
    /// Under a schedule it takes a look at every attempt, and is often not needed.
    headroom: OnceCell<Headroom>,
    reservations: &'a Reservations,
    /// Nothing may start.
    is_paused: bool,
}

impl<'a> WaitingWork<'a> {
    pub(super) fn new(state: &'a State, reservations: &'a Reservations, is_paused: bool, now: Time) -> Self {
        Self { state, now, headroom: OnceCell::new(), reservations, is_paused }
    }

    fn headroom(&self) -> &Headroom {
        self.headroom.get_or_init(|| self.state.headroom(self.now))
    }

    /// Whether any task, gangs aside, could start on these resources of a host.
    fn could_use(&self, host: HostKey, offered: Resources) -> bool {
        self.could_use_within(self.headroom(), self.reservations, host, offered)
    }

    /// The same, if there were no shared limit and nothing were reserved.
    fn could_use_given_watts(&self, host: HostKey, offered: Resources) -> bool {
        self.could_use_within(&Headroom::unlimited(self.now), &Reservations::default(), host, offered)
    }

    fn could_use_within(
        &self,
        headroom: &Headroom,
        reservations: &Reservations,
        host: HostKey,
        offered: Resources,
    ) -> bool {
        if self.is_paused || !self.state.takes_tasks(host) {
            return false;
        }
        let site = self.state.site(host, offered, headroom.now());
        Admission::new(headroom).admits_any_on(&site, &self.state.queue, reservations)
    }
}

/// All offers of one host. There is at least one.
#[derive(Debug)]
pub(super) struct HostOffers {
    pub host: HostKey,
    pub offers: Vec<Offer>,
    /// What a round has placed on them.
    pub launches: Vec<Launch>,
}

impl HostOffers {
    pub(super) fn resources(&self) -> Resources {
        sum_of(&self.offers)
    }
}

fn sum_of(offers: &[Offer]) -> Resources {
    offers.iter().map(|offer| offer.resources).sum()
}

fn ids_of(offers: Vec<Offer>) -> Vec<OfferId> {
    offers.into_iter().map(|offer| offer.id).collect()
}

/// Whether the master is sending offers.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Flow {
    /// Filters that we know nothing of may be in force: of an earlier subscription, or set after the last REVIVE.
    #[default]
    Unknown,
    Suppressed,
    Revived,
}

#[derive(Debug, Default)]
pub(super) struct Offers {
    /// Whether other frameworks use the master, so that we should limit the load that we put on it.
    is_shared: bool,
    /// In the order that they came.
    held: IndexMap<HostId, Vec<Offer>, FixedState>,
    flow: Flow,
    /// By host, the most that our filters may be hiding.
    refused: SecondaryMap<HostKey, Resources>,
    /// Whether any offer since the last REVIVE was refused only for want of watts.
    refused_for_watts: bool,
    /// Something has changed that could make a refused offer useful.
    is_worth_another_look: bool,
    next_revive: Time,
    /// The hosts that have been offered since the last REVIVE.
    offered: SecondaryMap<HostKey, ()>,
    /// How often that has been repeated for want of offers, and when to look again.
    repeats: u32,
    next_repeat: Time,
    /// Until then, the filter of an ACCEPT may still be on its way.
    filters_set_by: Time,
}

impl Offers {
    pub(super) fn new(is_shared: bool) -> Self {
        Self { is_shared, ..Self::default() }
    }

    /// The subscription is over, and its offers with it.
    pub(super) fn clear(&mut self) {
        *self = Self::new(self.is_shared);
    }

    pub(super) fn hold(&mut self, offer: Offer) {
        self.held.entry(offer.host.clone()).or_default().push(offer);
    }

    pub(super) fn rescind(&mut self, id: &OfferId) {
        self.held.retain(|_, offers| {
            offers.retain(|offer| offer.id != *id);
            !offers.is_empty()
        });
    }

    pub(super) fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    /// The latest of each host.
    pub(super) fn latest(&self) -> impl Iterator<Item = &Offer> {
        self.held.values().filter_map(|offers| offers.last())
    }

    pub(super) fn has_any_of_unlisted_hosts(&self, hosts: &Hosts) -> bool {
        self.held.keys().any(|host| hosts.listed_key_of(host).is_none())
    }

    /// After a snapshot: turns down the offers of hosts that it did not list.
    pub(super) fn decline_unlisted(&mut self, hosts: &Hosts, cx: &mut Context) {
        let unlisted = self.held.extract_if(.., |host, _| hosts.listed_key_of(host).is_none());
        let offers: Vec<_> = unlisted.flat_map(|(_, offers)| ids_of(offers)).collect();
        if !offers.is_empty() {
            cx.call(Call::Decline { offers, refuse: SHORT_REFUSAL });
        }
    }

    /// Whether the held offers have all this room.
    pub(super) fn cover(&self, room: &Room, state: &State) -> bool {
        room.hosts.iter().all(|(host, need)| {
            let (Some(offers), Some(key)) = (self.held.get(host), state.hosts.key_of(host)) else { return false };
            need.fits_in(&state.ledger.room_on(key, sum_of(offers)))
        })
    }

    /// Whether a round could start anything.
    pub(super) fn may_be_used(&self, work: &WaitingWork<'_>) -> bool {
        let is_usable = |(host, offers): (&HostId, &Vec<Offer>)| {
            work.state.hosts.key_of(host).is_some_and(|key| work.could_use(key, sum_of(offers)))
        };
        work.state.queue.first_gang_member(0).is_some() || self.held.iter().any(is_usable)
    }

    /// Takes out all offers for a round. Their hosts must be known, and they must then be [answered](Self::answer).
    pub(super) fn take(&mut self, hosts: &Hosts) -> Vec<HostOffers> {
        let of_host = |(host, offers)| Some(HostOffers { host: hosts.key_of(&host)?, offers, launches: Vec::new() });
        self.held.drain(..).filter_map(of_host).collect()
    }

    /// Accepts the offers that have launches. The rest are declined, unless they are to be `kept` for a reservation.
    pub(super) fn answer(
        &mut self,
        mut batch: Vec<HostOffers>,
        work: &WaitingWork<'_>,
        is_kept: impl Fn(HostKey, Resources) -> bool,
        cx: &mut Context,
    ) {
        assign_ports(&mut batch);
        let mut declined: BTreeMap<Span, Vec<OfferId>> = BTreeMap::new();
        for HostOffers { host, offers, launches } in batch {
            self.offered.insert(host, ());
            let left = sum_of(&offers) - launches.iter().map(|launch| launch.claim).sum();
            if !launches.is_empty() {
                // A policy may leave room that it wants again at once, as first-fit does.
                let refuse = if work.could_use(host, left) { Span::ZERO } else { self.refuse(host, left, work) };
                if self.is_shared && refuse > Span::ZERO {
                    self.filters_set_by = cx.now + ACCEPT_DELAY;
                }
                cx.call(Call::Accept { offers: ids_of(offers), launches, refuse });
            } else if !work.is_paused && is_kept(host, left) {
                self.held.insert(offers[0].host.clone(), offers);
            } else {
                let refuse = if work.could_use(host, left) { SHORT_REFUSAL } else { self.refuse(host, left, work) };
                declined.entry(refuse).or_default().extend(ids_of(offers));
            }
        }
        for (refuse, offers) in declined {
            tracing::debug!(offers = offers.len(), %refuse, "declined offers");
            cx.call(Call::Decline { offers, refuse });
        }
    }

    /// Notes that we turn down `left`, and says for how long.
    fn refuse(&mut self, host: HostKey, left: Resources, work: &WaitingWork<'_>) -> Span {
        if !self.refused_for_watts && work.state.ledger.has_shared_limit() {
            self.refused_for_watts = work.could_use_given_watts(host, left);
        }
        let earlier = self.refused.get(host).copied().unwrap_or_default();
        self.refused.insert(host, earlier.each_max(left));

        let now = work.now;
        let maintenance_ends = work.state.hosts[host].host.maintenance.and_then(|window| window.end);
        maintenance_ends.filter(|&end| end > now).map_or(LONG_REFUSAL, |end| LONG_REFUSAL.min(end - now))
    }

    /// Has the next poll look whether a refused offer has become useful.
    pub(super) fn reconsider(&mut self) {
        self.is_worth_another_look = true;
    }

    /// When an attempt ends, the master offers its host again, unless that offer came first and we refused it because
    /// of a power limit that the master does not know of.
    pub(super) fn note_attempt_ended(&mut self, key: HostKey, hosts: &Hosts) {
        let known = &hosts[key];
        let is_hidden = |refused: &Resources| known.free().with_watts(Watts::ZERO).fits_in(refused);
        self.is_worth_another_look |= self.refused_for_watts
            || (known.host.limit == LimitSource::Configured && self.refused.get(key).is_some_and(is_hidden));
    }

    /// The master sends no new offer when a reading falls, so a refused one may need to be revived.
    pub(super) fn note_lower_reading(&mut self, key: HostKey, hosts: &Hosts) {
        let has_limit = hosts.get(key).is_some_and(|known| known.host.limit != LimitSource::None);
        self.is_worth_another_look |= self.refused_for_watts || (has_limit && self.refused.contains_key(key));
    }

    /// Asks at once for all that is free, and says whether it could. If not, the engine is polled when it can.
    pub(super) fn ask_for_all(&mut self, hosts: &Hosts, cx: &mut Context) -> bool {
        let may_revive = cx.has_reached(self.next_revive);
        if may_revive {
            self.revive(hosts, cx);
        }
        may_revive
    }

    fn revive(&mut self, hosts: &Hosts, cx: &mut Context) {
        tracing::debug!("reviving offers");
        cx.call(Call::Revive);
        self.refused.clear();
        self.offered.clear();
        self.repeats = 0;
        self.next_repeat = cx.now + gap_for(hosts) + REVIVE_RETRY.first;
        cx.wake_at(self.is_shared.then_some(self.next_repeat));
        self.flow = if cx.now < self.filters_set_by { Flow::Unknown } else { Flow::Revived };
        self.refused_for_watts = false;
        self.is_worth_another_look = false;
        self.next_revive = cx.now + gap_for(hosts) + if self.is_shared { REVIVE_GAP } else { Span::ZERO };
        if self.flow == Flow::Unknown {
            cx.wake_at(self.next_revive);
        }
    }

    /// Another framework may hold the offers just as well, so the repeats become rare.
    fn repeat_revive_if_lost(&mut self, work: &WaitingWork<'_>, cx: &mut Context) {
        let hosts = &work.state.hosts;
        let is_missed = |(key, known): (HostKey, &KnownHost)| {
            !self.offered.contains_key(key)
                && !self.held.contains_key(&known.host.id)
                && work.could_use(key, known.free())
        };
        let mut repeats = 0;
        if hosts.up().any(is_missed) {
            repeats = self.repeats + 1;
            self.revive(hosts, cx);
        }
        self.repeats = repeats;
        self.next_repeat = cx.now + gap_for(hosts) + REVIVE_RETRY.delay(repeats + 1);
        cx.wake_at(self.next_repeat);
    }

    /// Suppresses offers while nothing could start. Filters know nothing of our reasons, so only a REVIVE brings back
    /// what has become useful.
    pub(super) fn adjust_flow(&mut self, work: &WaitingWork<'_>, cx: &mut Context) {
        let State { hosts, queue, .. } = work.state;
        // To a large cluster, suppressing and reviving for each bit of budget would cost more than it saves.
        let is_affordable =
            || hosts.len() > SMALL_CLUSTER || Admission::new(work.headroom()).may_afford_any(queue, work.reservations);
        if work.is_paused || !queue.has_waiting() || !is_affordable() {
            if std::mem::replace(&mut self.flow, Flow::Suppressed) != Flow::Suppressed {
                tracing::debug!("suppressing offers");
                cx.call(Call::Suppress);
            }
            return;
        }
        if self.is_shared && self.flow == Flow::Revived && cx.has_reached(self.next_repeat) {
            self.repeat_revive_if_lost(work, cx);
        }
        if (self.flow == Flow::Revived && !self.is_worth_another_look) || !cx.has_reached(self.next_revive) {
            return;
        }
        let is_useful = |(host, &refused)| hosts.get(host).is_some() && work.could_use(host, refused);
        if self.flow != Flow::Revived || self.refused.iter().any(is_useful) {
            self.revive(hosts, cx);
        } else {
            // A task that has become ready since the refusal may lack only watts.
            let lacks_only_watts =
                |(host, &refused)| hosts.get(host).is_some() && work.could_use_given_watts(host, refused);
            self.refused_for_watts = self.refused_for_watts
                || (work.state.ledger.has_shared_limit() && self.refused.iter().any(lacks_only_watts));
            self.is_worth_another_look = false;
            self.next_revive = cx.now + gap_for(hosts);
        }
    }
}

fn gap_for(hosts: &Hosts) -> Span {
    REVIVE_GAP_PER_HOST.times(hosts.len().saturating_sub(SMALL_CLUSTER) as i64)
}

/// Gives each launch its ports, and each member of a gang the addresses of the rest.
fn assign_ports(batch: &mut [HostOffers]) {
    // Every member of a gang has a port, so most rounds end here.
    if batch.iter().flat_map(|host| &host.launches).all(|launch| launch.claim.ports == 0) {
        return;
    }
    for HostOffers { offers, launches, .. } in &mut *batch {
        let mut ports = offers.iter().flat_map(|offer| &offer.access.ports).cloned().flatten();
        for launch in launches {
            launch.ports.extend(ports.by_ref().take(launch.claim.ports as usize));
        }
    }
    assign_memberships(batch.iter_mut().flat_map(|HostOffers { offers, launches, .. }| {
        launches.iter_mut().map(|launch| (launch, offers[0].access.address.as_str()))
    }));
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::engine::fixtures::Fixture;
    use crate::power::BudgetRequest;

    /// The calls when one core of the host is offered, and again when its watts allow a task.
    fn calls(task: serde_json::Value, watts: i64) -> Vec<Call> {
        let Fixture { mut state, mut cx } = Fixture::new(json!([{"watts": 0, "cpu": 9}, task]), json!([{"cpu": 9}]));
        state.ledger.change_limit(&BudgetRequest { watts: Some(Watts::whole(999)), ..Default::default() }, Time(0));
        let reservations = Reservations::default();
        let work = |watts| WaitingWork {
            state: &state,
            now: Time::default(),
            headroom: Headroom::of_budget(Watts::whole(watts)).into(),
            reservations: &reservations,
            is_paused: false,
        };
        let mut offers = Offers::new(false);
        offers.adjust_flow(&work(watts), &mut cx);
        cx.output.calls.clear();

        let (key, known) = state.hosts.iter().next().unwrap();
        let mut offer = Offer::of_all_that_is_free(&known.host);
        offer.resources.cpu = crate::units::Cores::whole(1);
        offers.hold(offer);
        let batch = offers.take(&state.hosts);
        offers.answer(batch, &work(watts), |_, _| false, &mut cx);
        offers.note_attempt_ended(key, &state.hosts);
        offers.adjust_flow(&work(999), &mut cx);
        cx.output.calls
    }

    fn declined(refuse: Span) -> Call {
        Call::Decline { offers: vec!["n1".into()], refuse }
    }

    #[test]
    fn an_offer_that_was_refused_for_want_of_watts_is_revived_when_they_come_free() {
        assert_eq!(calls(json!({"watts": 50}), 49), [declined(LONG_REFUSAL), Call::Revive]);
    }

    #[test]
    fn an_offer_that_is_too_small_stays_refused() {
        assert_eq!(calls(json!({"cpu": 2}), 49), [declined(LONG_REFUSAL)]);
    }

    #[test]
    fn an_offer_that_a_policy_has_left_unused_is_refused_only_briefly() {
        assert_eq!(calls(json!({"watts": 50}), 50), [declined(SHORT_REFUSAL)]);
    }
}
