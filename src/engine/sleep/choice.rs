//! Which hosts are to go off, and which are to come up.

use std::cmp::Reverse;

use super::switching::{Switches, TIME_TO_GO_OFF};
use crate::engine::SleepSettings;
use crate::engine::context::Context;
use crate::engine::hosts::{HostState, KnownHost};
use crate::engine::state::{State, site};
use crate::host::{HostKey, PowerState};
use crate::placement::waking::WakeCandidate;
use crate::placement::{Reservations, ResourceProfile};
use crate::units::{Span, Time, Watts};

/// By default a host is idle for this many times its break-even time. At 1 it would save most, and tasks would wait more.
const IDLE_PER_BREAK_EVEN: f64 = 2.0;

#[derive(Default)]
pub(super) struct Choice {
    pub to_sleep: Vec<HostKey>,
    /// The most wanted first. The limits have yet to admit their boots.
    pub to_wake: Vec<HostKey>,
    pub searched_for_gangs: usize,
}

/// The order in which hosts are given work.
fn readiness(known: &KnownHost) -> u8 {
    match known.power.state {
        PowerState::On => u8::from(!known.is_busy()),
        PowerState::Reopening | PowerState::Booting => 2,
        PowerState::Off => 3,
        PowerState::Closing | PowerState::ShuttingDown => 4,
    }
}

/// Brings up to date until when each host is needed. For one that is idle, that is when it was last seen busy.
fn note_use(state: &mut State, switches: &Switches, now: Time) {
    let in_use = state.hosts.iter().map(|(key, known)| {
        let live = known.attempts().filter_map(|id| state.attempts.get(id));
        let left = live.map(|live| state.expected_time_left(&live.attempt, now)).max().unwrap_or_default();
        let is_idle = known.is_on() && !switches.is_used(known) && known.needed_until != Time::default();
        (key, if is_idle { known.needed_until.min(now) } else { now + left.max(Span::whole(1)) })
    });
    for (key, until) in in_use.collect::<Vec<_>>() {
        state.hosts.set_needed_until(key, until);
    }
}

impl Choice {
    pub(super) fn all_asleep(state: &State) -> Self {
        let off = state.hosts.iter().filter(|(_, known)| known.power.state == PowerState::Off);
        Self { to_wake: off.map(|(key, _)| key).collect(), ..Self::default() }
    }

    pub(super) fn new(
        settings: &SleepSettings,
        switches: &Switches,
        state: &mut State,
        reservations: &Reservations,
        cx: &mut Context,
    ) -> Self {
        let now = cx.now;
        note_use(state, switches, now);
        if state.hosts.iter().all(|(_, known)| known.is_on() && switches.is_used(known)) {
            return Self::default();
        }
        let is_candidate = |&(key, known): &(HostKey, &KnownHost)| switches.is_usable(key, known);
        let mut keys: Vec<_> = state.hosts.iter().filter(is_candidate).map(|(key, _)| key).collect();
        keys.sort_by_cached_key(|&key| {
            let known = &state.hosts[key];
            (readiness(known), Reverse(known.is_on().then_some(known.needed_until)), known.host.idle)
        });

        let boot = state.longest_boot();
        let mut headroom = state.headroom(now).with_none_held();
        let profile_of = |&key: &HostKey| state.profile_of(key, |live| state.runtime_left(&live.attempt, now));
        let profiles: Vec<_> = keys.iter().map(profile_of).collect();
        // A task that overruns frees no room, so another host may be needed after all.
        let soonest_end =
            profiles.iter().filter_map(ResourceProfile::next_release).min().map(|left| now + left + Span::whole(2));
        cx.wake_at(soonest_end.filter(|_| state.queue.has_waiting()));

        let State { hosts, ledger, queue, meters, .. } = state;
        let candidate = |(&key, profile): (&HostKey, _)| {
            let known = &hosts[key];
            let may_go = ledger.may_sleep(key) && !switches.is_used(known) && switches.may_close(key, known, cx);
            let upkeep = if may_go { ledger.upkeep_of(key) } else { Watts::ZERO };
            let power = ledger.host_power(key);
            if may_go {
                // It counts as off until the trial finds work for it.
                let above_off = ledger.host_load(key).idle.saturating_sub(known.host.off_watts());
                headroom.refund(power, Span::UNLIMITED, above_off, Watts::ZERO);
            }
            let mut site = site(hosts, ledger, key, known.free(), now);
            site.margins = site.margins.with_none_held();
            site.power.is_metered |= meters.will_give_margins_on(key);
            if known.state == HostState::Avoided {
                site.time_left = Span::ZERO;
            }
            let surplus = known.host.boot_watts().saturating_sub(known.host.idle.unwrap_or_default());
            let (boot_surplus, ready_in) = match known.power.state {
                PowerState::On | PowerState::Reopening => (None, Span::ZERO),
                PowerState::Booting => (None, known.power.since + known.boot_time() - now),
                _ => (Some(surplus), known.boot_time()),
            };
            site.time_left = site.time_left.saturating_sub(ready_in);
            WakeCandidate { site, upkeep, boot_surplus, ready_in, profile, is_needed: !may_go }
        };
        let mut candidates: Vec<_> = keys.iter().zip(profiles).map(candidate).collect();
        let searched_for_gangs = queue.mark_needed(&mut candidates, &mut headroom, reservations, boot);

        let mut choice = Self { searched_for_gangs, ..Self::default() };
        let mut spare = settings.keep_idle;
        for (&key, WakeCandidate { site, upkeep, is_needed, .. }) in keys.iter().zip(candidates) {
            let known = &hosts[key];
            let is_off = known.power.state == PowerState::Off;
            if is_needed {
                choice.to_wake.extend(is_off.then_some(key));
                continue;
            }
            let idle_time =
                settings.after.unwrap_or(known.host.break_even(known.boot_time()).scaled(IDLE_PER_BREAK_EVEN));
            let could_boot = ledger.can_pay_for_waking(key, &known.host);
            let may_stay =
                spare > 0 || known.is_on() && !(could_boot && cx.has_reached(known.needed_until + idle_time));
            let stays = may_stay && headroom.take(site.power, TIME_TO_GO_OFF, upkeep);
            cx.wake_at(headroom.falls(site.power).map(|fall| fall - TIME_TO_GO_OFF).find(|&at| stays && at > now));
            spare = spare.saturating_sub(stays.into());
            choice.to_wake.extend((stays && is_off).then_some(key));
            choice.to_sleep.extend((!stays && known.is_on()).then_some(key));
        }
        choice
    }
}
