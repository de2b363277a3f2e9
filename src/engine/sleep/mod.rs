//! Switching idle hosts off, and waking them for work. `choice` says which, and `switching` takes each through the steps.

mod choice;
mod switching;

use self::choice::Choice;
use self::switching::{Switches, TIME_TO_GO_OFF};
use super::context::Context;
use super::state::State;
use super::{Notice, Offer, OfferId, SleepSettings, Switch, SwitchOutcome};
use crate::host::{HostKey, PowerState};
use crate::placement::{Reservations, gang};
use crate::power::SleepCharge;
use crate::units::{Span, Time};

/// Longer by a millisecond for each host.
const REVIEW_INTERVAL: Span = Span::whole(1);
/// A choice plays the waiting work through on every host, so one that changes nothing is not repeated at once.
const PAUSE_PER_HOST: Span = Span::from_thousandths(10);
/// Staggered, so that the hosts' inrush currents do not add up.
const WAKES_PER_SECOND: usize = 5;

#[derive(Debug)]
pub(super) struct Sleep {
    settings: Option<SleepSettings>,
    switches: Switches,
    next_review: Time,
    next_choice: Time,
    leaving: Leaving,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Leaving {
    No,
    Waking,
    /// All that can be woken are up.
    Done,
}

impl Sleep {
    pub(super) fn new(settings: Option<SleepSettings>, is_shared: bool) -> Self {
        let switches = Switches::new(is_shared);
        Self { settings, switches, next_review: Time::default(), next_choice: Time::default(), leaving: Leaving::No }
    }

    /// What the ledger is to count for a host.
    pub(super) fn charge_of(&self, key: HostKey, state: &State, cx: &mut Context) -> SleepCharge {
        let known = &state.hosts[key];
        let host = &known.host;
        let is_kept = |settings: &SleepSettings| settings.keep_hosts.iter().any(|name| host.has("hostname", name));
        let may_sleep = self.settings.as_ref().is_some_and(|settings| !is_kept(settings))
            && !self.switches.is_protected(key)
            && !known.is_drained;
        let instead_of_idle = match known.power.state {
            PowerState::Off => Some(host.off_watts()),
            PowerState::Booting => Some(host.boot_watts().max(host.idle.unwrap_or_default())),
            _ => None,
        };
        let off = (may_sleep || !known.is_on()).then(|| host.off_watts());
        SleepCharge { off, instead_of_idle, is_switchable: off.is_some() && self.is_free_to_switch(key, state, cx) }
    }

    fn is_free_to_switch(&self, key: HostKey, state: &State, cx: &mut Context) -> bool {
        let known = &state.hosts[key];
        !known.has_others() && self.switches.is_usable(key, known) && self.switches.may_close(key, known, cx)
    }

    /// The hosts whose charge is out of date, as after a failed switch or once that may be tried again.
    pub(super) fn outdated_charges(&self, state: &State, cx: &mut Context) -> Vec<HostKey> {
        let sleepers = state.hosts.iter().map(|(key, _)| key).filter(|&key| state.ledger.may_sleep(key));
        sleepers.filter(|&key| state.ledger.is_switchable(key) != self.is_free_to_switch(key, state, cx)).collect()
    }

    /// Keeps an offer of a host that is on its way off, and gives any other back.
    pub(super) fn keep(&mut self, offer: Offer, state: &State) -> Option<Offer> {
        self.switches.keep(offer, state)
    }

    /// Given none, all offers are void.
    pub(super) fn rescind(&mut self, offer: Option<&OfferId>) {
        self.switches.rescind(offer);
    }

    /// Whether a host can be closed only once its offer has come.
    pub(super) fn awaits_offers(&self) -> bool {
        self.switches.awaits_offers
    }

    /// Whether a host will go on only once the master's list shows a change.
    pub(super) fn awaits_snapshot(&self) -> bool {
        self.switches.awaits_snapshot
    }

    pub(super) fn on_answer(&mut self, switch: &Switch, outcome: SwitchOutcome, state: &mut State, cx: &mut Context) {
        self.switches.on_answer(switch, outcome, state, cx);
    }

    pub(super) fn wake_all(&mut self, state: &State, cx: &mut Context) {
        let asleep = state.hosts.iter().filter(|(_, known)| !known.is_on()).count();
        if asleep > 0 && self.leaving == Leaving::No {
            cx.notify(Notice::WakingAll(asleep));
            self.leaving = Leaving::Waking;
        }
    }

    /// A lower limit may need hosts to go off at once.
    pub(super) fn note_limit_change(&mut self, now: Time) {
        self.next_choice = now;
    }

    pub(super) fn is_waking_all(&self) -> bool {
        self.leaving == Leaving::Waking
    }

    /// Moves on the hosts that are on their way, if it is time to look, and says whether it was.
    pub(super) fn advance(&mut self, state: &mut State, cx: &mut Context) -> bool {
        let is_due = self.settings.is_some() && cx.has_reached(self.next_review);
        if is_due {
            self.next_review = cx.now + REVIEW_INTERVAL + Span::from_thousandths(state.hosts.len() as i64);
            self.switches.advance(state, cx);
        }
        is_due
    }

    /// Sets further hosts on their way, once the ledger has what [`advance`](Self::advance) has changed.
    pub(super) fn choose(
        &mut self,
        state: &mut State,
        reservations: &Reservations,
        may_choose: bool,
        cx: &mut Context,
    ) {
        let Some(settings) = &self.settings else { return };
        let Choice { to_sleep, to_wake, searched_for_gangs } = match self.leaving {
            Leaving::Waking => Choice::all_asleep(state),
            Leaving::No if may_choose && cx.has_reached(self.next_choice) => {
                Choice::new(settings, &self.switches, state, reservations, cx)
            }
            _ => return,
        };
        if to_sleep.is_empty() && to_wake.is_empty() {
            let hosts = state.hosts.len();
            let pause = PAUSE_PER_HOST.times(hosts as i64) + gang::pause_after(searched_for_gangs);
            // Hosts must be off by the time that a limit falls.
            let latest = state.ledger.next_step().map(|step| step - TIME_TO_GO_OFF);
            self.next_choice = latest.into_iter().fold(self.next_review + pause, Time::min);
        }
        for key in to_sleep {
            self.switches.close(key, state, cx);
        }
        let most = WAKES_PER_SECOND * ((self.next_review - cx.now).thousandths() / 1000) as usize;
        let woken = self.wake(&to_wake, most, state, cx);
        cx.wake_at((woken == most).then_some(self.next_review));
        if self.leaving == Leaving::Waking && !self.switches.is_any_on_its_way(state) {
            self.leaving = Leaving::Done;
            for (_, known) in state.hosts.iter().filter(|(_, known)| known.power.state == PowerState::Off) {
                let problem =
                    "stays off, since the power limits have no room for it: `wattpack wake` wakes it all the same";
                cx.notify(Notice::Sleep { host: known.host.name.clone(), problem: problem.into() });
            }
        }
    }

    /// Wakes up to `most` of these hosts, as the limits allow, and says how many.
    fn wake(&mut self, hosts: &[HostKey], most: usize, state: &mut State, cx: &mut Context) -> usize {
        if hosts.is_empty() {
            return 0;
        }
        // Such a limit did not hold before wattpack came, and is not meant to once it has gone.
        let restores =
            self.leaving == Leaving::Waking && state.ledger.is_exceeded_when_on() && state.attempts.len() == 0;
        let mut headroom = state.headroom(cx.now);
        let is_admitted = |&key: &HostKey| {
            let known = &state.hosts[key];
            let watts = state.ledger.cost_of_waking(key, &known.host);
            restores || headroom.take(state.ledger.host_power(key), known.boot_time() + TIME_TO_GO_OFF, watts)
        };
        let admitted: Vec<_> = hosts.iter().copied().filter(is_admitted).take(most).collect();
        for &key in &admitted {
            self.switches.wake(key, state, cx);
        }
        admitted.len()
    }
}
