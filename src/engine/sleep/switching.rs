//! Taking a host from one power state to the next. Each state is stored before the call that goes with it is sent.
//!
//! ```text
//!   On ──▶ Closing ──▶ ShuttingDown ──▶ Off ──▶ Booting ──▶ On
//!             ╰────────────┴──▶ Reopening ──▶ On
//! ```

use std::sync::Arc;

use slotmap::SecondaryMap;

use crate::backoff::Backoff;
use crate::engine::context::Context;
use crate::engine::hosts::{HostState, KnownHost};
use crate::engine::state::State;
use crate::engine::{Call, Notice, Offer, OfferId, Switch, SwitchAction, SwitchOutcome};
use crate::host::{HostKey, PowerState, SHUTDOWN_TIME, SHUTDOWN_TIMEOUT};
use crate::resources::Resources;
use crate::units::{Span, Time};

/// Until a host is known to be off. By default a master takes 75 s to give up on an agent.
pub(super) const TIME_TO_GO_OFF: Span = Span::whole(120);
const CLOSE_TIMEOUT: Span = Span::whole(60);
/// A boot has failed after three times its usual length, and no sooner than this.
const LEAST_BOOT_TIMEOUT: Span = Span::whole(300);
const OPEN_INTERVAL: Span = Span::whole(2);
const RETRY: Backoff = Backoff { first: Span::whole(60), max: Span::whole(3600) };

/// What is known of one host's switching, beyond what is stored.
#[derive(Debug, Clone, Default)]
struct SwitchProgress {
    failures: u32,
    /// When it may next be closed or, if it is stuck in a boot, switched on.
    retry_at: Time,
    is_protected: bool,
    /// It has failed to go off, and may yet do so.
    may_go_off: bool,
    step: StepProgress,
    /// Held so that no other framework can launch there.
    offers: Vec<Offer>,
}

/// Within one power state.
#[derive(Debug, Clone, Copy, Default)]
struct StepProgress {
    /// Whether this engine has sent the call that begins it.
    is_begun: bool,
    needs_offer: bool,
    was_unlisted: bool,
    is_open: bool,
    next_open: Time,
    is_stuck: bool,
}

#[derive(Debug)]
pub(super) struct Switches {
    is_shared: bool,
    hosts: SecondaryMap<HostKey, SwitchProgress>,
    pub awaits_offers: bool,
    pub awaits_snapshot: bool,
}

fn call(action: SwitchAction, known: &KnownHost, cx: &mut Context) {
    cx.call(Call::Switch(Switch { host: Arc::new(known.host.clone()), action, since: known.power.since }));
}

fn tell(known: &KnownHost, problem: String, cx: &mut Context) {
    cx.notify(Notice::Sleep { host: known.host.name.clone(), problem });
}

impl Switches {
    pub(super) fn new(is_shared: bool) -> Self {
        Self { is_shared, hosts: SecondaryMap::new(), awaits_offers: false, awaits_snapshot: false }
    }

    fn progress(&mut self, key: HostKey) -> &mut SwitchProgress {
        if !self.hosts.contains_key(key) {
            self.hosts.insert(key, SwitchProgress::default());
        }
        &mut self.hosts[key]
    }

    pub(super) fn is_protected(&self, key: HostKey) -> bool {
        self.hosts.get(key).is_some_and(|progress| progress.is_protected)
    }

    /// Whether it has failed to come up.
    fn is_stuck(&self, key: HostKey) -> bool {
        self.hosts.get(key).is_some_and(|progress| progress.step.is_stuck)
    }

    /// Whether it can be given work, once it is on.
    pub(super) fn is_usable(&self, key: HostKey, known: &KnownHost) -> bool {
        match known.power.state {
            // Somebody may be working on it.
            _ if known.is_drained => false,
            PowerState::On => matches!(known.state, HostState::Up | HostState::Avoided),
            _ => !self.is_stuck(key),
        }
    }

    /// By any framework, in any role.
    pub(super) fn is_used(&self, known: &KnownHost) -> bool {
        known.is_busy() || known.has_others()
    }

    /// A host that has just failed to go off stays on for a while.
    pub(super) fn may_close(&self, key: HostKey, known: &KnownHost, cx: &mut Context) -> bool {
        !known.is_on() || self.hosts.get(key).is_none_or(|progress| cx.has_reached(progress.retry_at))
    }

    pub(super) fn is_any_on_its_way(&self, state: &State) -> bool {
        let mut moving =
            state.hosts.iter().filter(|(_, known)| !matches!(known.power.state, PowerState::On | PowerState::Off));
        moving.any(|(key, _)| !self.is_stuck(key))
    }

    pub(super) fn keep(&mut self, offer: Offer, state: &State) -> Option<Offer> {
        let is_leaving = |&key: &HostKey| {
            matches!(state.hosts[key].power.state, PowerState::Closing | PowerState::ShuttingDown | PowerState::Off)
        };
        let Some(key) = state.hosts.key_of(&offer.host).filter(is_leaving) else { return Some(offer) };
        self.progress(key).offers.push(offer);
        None
    }

    pub(super) fn rescind(&mut self, rescinded: Option<&OfferId>) {
        for progress in self.hosts.values_mut() {
            progress.offers.retain(|offer| rescinded.is_some_and(|id| *id != offer.id));
        }
    }

    fn enter(
        &mut self,
        key: HostKey,
        power: PowerState,
        action: Option<SwitchAction>,
        state: &mut State,
        cx: &mut Context,
    ) {
        state.hosts.switch(key, power, cx);
        let progress = self.progress(key);
        progress.step = StepProgress { is_begun: true, ..StepProgress::default() };
        if matches!(power, PowerState::On | PowerState::Booting | PowerState::Reopening) && !progress.offers.is_empty()
        {
            cx.call(Call::Decline {
                offers: progress.offers.drain(..).map(|offer| offer.id).collect(),
                refuse: Span::ZERO,
            });
        }
        if let Some(action) = action {
            call(action, &state.hosts[key], cx);
        }
        // The next review sets its timers.
        cx.wake_at(cx.now + Span::whole(1));
    }

    pub(super) fn close(&mut self, key: HostKey, state: &mut State, cx: &mut Context) {
        self.enter(key, PowerState::Closing, Some(SwitchAction::Close), state, cx);
    }

    pub(super) fn wake(&mut self, key: HostKey, state: &mut State, cx: &mut Context) {
        self.enter(key, PowerState::Booting, Some(SwitchAction::PowerOn), state, cx);
    }

    /// Gives the time until the next try.
    fn back_off(&mut self, key: HostKey, now: Time) -> Span {
        let progress = self.progress(key);
        progress.failures += 1;
        progress.retry_at = now + RETRY.delay(progress.failures);
        progress.retry_at - now
    }

    fn reopen(&mut self, key: HostKey, problem: Option<String>, state: &mut State, cx: &mut Context) {
        let wait = self.back_off(key, cx.now);
        if let Some(problem) = problem {
            tell(&state.hosts[key], format!("{problem}. It stays on, and is tried again in {wait}"), cx);
        }
        self.enter(key, PowerState::Reopening, None, state, cx);
    }

    fn fail_shutdown(&mut self, key: HostKey, state: &mut State, cx: &mut Context) {
        self.progress(key).may_go_off = true;
        self.reopen(key, Some(format!("has not gone off in {SHUTDOWN_TIMEOUT}")), state, cx);
    }

    fn fail_boot(&mut self, key: HostKey, problem: &str, state: &State, cx: &mut Context) {
        let wait = self.back_off(key, cx.now);
        self.progress(key).step.is_stuck = true;
        let problem = format!("{problem}. It counts as booting, and is tried again in {wait}");
        cx.notify(Notice::NotWoken { host: state.hosts[key].host.name.clone(), problem });
    }

    pub(super) fn on_answer(&mut self, switch: &Switch, outcome: SwitchOutcome, state: &mut State, cx: &mut Context) {
        use PowerState::{Booting, Closing, Off, On, Reopening, ShuttingDown};
        use SwitchAction::{Close, Open, PowerOff, PowerOn};
        let is_current = |&key: &HostKey| state.hosts[key].power.since == switch.since;
        let Some(key) = state.hosts.key_of(&switch.host.id).filter(is_current) else { return };
        match (state.hosts[key].power.state, switch.action, outcome) {
            (Closing, Close, SwitchOutcome::Done) => self.enter(key, ShuttingDown, Some(PowerOff), state, cx),
            (Closing, Close, SwitchOutcome::NeedsOffer) => self.progress(key).step.needs_offer = true,
            (Closing, Close, SwitchOutcome::InUse) => self.reopen(key, None, state, cx),
            (Closing, Close, SwitchOutcome::Protected(reason)) => {
                self.progress(key).is_protected = true;
                tell(&state.hosts[key], format!("is never switched off, since {reason}"), cx);
                // It was never closed, and a master that refuses that may also refuse to open it.
                self.enter(key, On, None, state, cx);
            }
            (Closing, Close, SwitchOutcome::Failed(cause)) => {
                self.reopen(key, Some(format!("cannot be closed: {cause}")), state, cx)
            }
            (ShuttingDown, PowerOff, SwitchOutcome::IsOff) => self.enter(key, Off, None, state, cx),
            // A command such as `ssh poweroff` fails even as it works, so the host is watched all the same.
            (ShuttingDown, PowerOff, SwitchOutcome::Failed(cause)) => {
                tell(&state.hosts[key], format!("may not go off: {cause}"), cx)
            }
            (Booting, PowerOn, SwitchOutcome::Failed(cause)) => {
                self.fail_boot(key, &format!("cannot be woken: {cause}"), state, cx)
            }
            (Booting, Open, SwitchOutcome::Done) => self.progress(key).step.is_open = true,
            (Reopening, Open, SwitchOutcome::Done) => self.enter(key, On, None, state, cx),
            (Booting | Reopening, Open, SwitchOutcome::Failed(cause)) => {
                let wait = self.back_off(key, cx.now);
                self.progress(key).step.next_open = cx.now + wait.scaled(0.1);
                tell(&state.hosts[key], format!("cannot be reactivated yet: {cause}"), cx);
            }
            _ => {}
        }
    }

    /// Follows what the master says of each host, and the time.
    pub(super) fn advance(&mut self, state: &mut State, cx: &mut Context) {
        (self.awaits_offers, self.awaits_snapshot) = (false, false);
        let is_watched = |&(key, known): &(HostKey, &KnownHost)| {
            !known.is_on() || self.hosts.get(key).is_some_and(|progress| progress.may_go_off)
        };
        for key in state.hosts.iter().filter(is_watched).map(|(key, _)| key).collect::<Vec<_>>() {
            let known = &state.hosts[key];
            let (is_listed, since) = (known.state.is_listed(), known.power.since);
            self.progress(key).step.was_unlisted |= !is_listed;
            match known.power.state {
                PowerState::On if self.is_used(known) => self.progress(key).may_go_off = false,
                PowerState::On if !is_listed => self.enter(key, PowerState::Off, None, state, cx),
                PowerState::Closing => self.advance_closing(key, state, cx),
                PowerState::ShuttingDown if !is_listed && cx.has_reached(since + SHUTDOWN_TIME) => {
                    self.enter(key, PowerState::Off, None, state, cx);
                }
                PowerState::ShuttingDown if cx.has_reached(since + SHUTDOWN_TIMEOUT) => {
                    self.fail_shutdown(key, state, cx)
                }
                PowerState::ShuttingDown => self.awaits_snapshot |= self.is_shared,
                // Somebody else has switched it on.
                PowerState::Off if is_listed && self.progress(key).step.was_unlisted => {
                    self.enter(key, PowerState::Reopening, None, state, cx);
                }
                // Its controller says that it is off, but its agent is still there.
                PowerState::Off
                    if is_listed && self.progress(key).step.is_begun && cx.has_reached(since + SHUTDOWN_TIMEOUT) =>
                {
                    self.fail_shutdown(key, state, cx);
                }
                PowerState::Booting => self.advance_boot(key, state, cx),
                PowerState::Reopening => {
                    self.progress(key).step.is_stuck = cx.has_reached(since + CLOSE_TIMEOUT);
                    self.open(key, known, cx);
                }
                PowerState::On | PowerState::Off => {}
            }
        }
    }

    fn advance_closing(&mut self, key: HostKey, state: &mut State, cx: &mut Context) {
        let known = &state.hosts[key];
        let SwitchProgress { step, offers, .. } = self.progress(key);
        let offered: Resources = offers.iter().map(|offer| offer.resources).sum();
        let is_whole = offered.cpu >= known.host.total.cpu && offered.ram >= known.host.total.ram;
        let StepProgress { is_begun, needs_offer, .. } = *step;
        if needs_offer && is_whole {
            self.enter(key, PowerState::ShuttingDown, Some(SwitchAction::PowerOff), state, cx);
        } else if !is_begun || self.is_used(known) || cx.has_reached(known.power.since + CLOSE_TIMEOUT) {
            self.reopen(key, None, state, cx);
        } else {
            self.awaits_offers |= needs_offer;
        }
    }

    fn advance_boot(&mut self, key: HostKey, state: &mut State, cx: &mut Context) {
        let known = &state.hosts[key];
        let since = known.power.since;
        let progress = self.progress(key);
        let StepProgress { is_begun, is_open, is_stuck, .. } = progress.step;
        if is_open && known.state.is_listed() && known.host.online {
            (progress.failures, progress.retry_at, progress.may_go_off) = (0, cx.now, false);
            if !is_stuck && is_begun {
                state.hosts.note_boot(key, cx.now - since);
            }
            return self.enter(key, PowerState::On, None, state, cx);
        }
        // After a restart, the call may never have been sent.
        if !is_begun && progress.retry_at == Time::default() || is_stuck && cx.has_reached(progress.retry_at) {
            call(SwitchAction::PowerOn, known, cx);
            progress.retry_at = cx.now + RETRY.delay(progress.failures + 1).max(LEAST_BOOT_TIMEOUT);
        }
        if !is_open || known.state.is_listed() {
            self.open(key, known, cx);
        }
        let timeout = known.boot_time().max(known.host.boot_time()).times(3).max(LEAST_BOOT_TIMEOUT);
        if !is_stuck && cx.has_reached(since + timeout) {
            self.fail_boot(key, &format!("has not come up in {timeout}"), state, cx);
        }
        self.awaits_snapshot |= !is_stuck && (self.is_shared || cx.has_reached(since + known.host.boot_time()));
    }

    /// It is repeated, since the call can be lost and the agent can come back closed.
    fn open(&mut self, key: HostKey, known: &KnownHost, cx: &mut Context) {
        let step = &mut self.progress(key).step;
        if cx.has_reached(step.next_open) {
            step.next_open = cx.now + OPEN_INTERVAL;
            call(SwitchAction::Open, known, cx);
        }
    }
}
