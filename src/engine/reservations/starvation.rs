//! The reservation for a task or gang that has waited too long, or is about to miss its deadline. A layout may give it to
//! the first in the queue instead.

use std::cmp::Reverse;

use super::forecast::AvailabilityForecast;
use crate::engine::context::Context;
use crate::engine::state::State;
use crate::placement::{Entry, Purpose, Reservation, ReserveFor, Tier};
use crate::power::Claim;
use crate::units::{Span, Time};
use crate::workload::TaskKey;

/// Starving tasks that are looked at in one search, before it is put off.
const MAX_CANDIDATES: usize = 32;
/// Draining a host and jumping the queue both cost throughput, and back to back they would serve a long queue by size
/// alone. So while tasks go on starving, each cooldown between two reservations is this many times the one before.
const COOLDOWN_GROWTH: i64 = 3;
/// No cooldown is longer than this many times the wait and runtime of the task that was last served.
const MAX_COOLDOWN_PER_COST: i64 = 50;
/// The time between two searches, while a task waits that is about to miss its deadline.
const URGENT_INTERVAL: Span = Span::whole(1);

/// A time in which there has been a reservation without a break.
#[derive(Debug, Clone, Copy)]
struct Streak {
    since: Time,
    /// The start that was first planned. It is never put off, or short tasks that overrun could fill in for ever.
    start: Time,
}

#[derive(Debug, Clone, Copy)]
struct Cooldown {
    length: Span,
    until: Time,
    /// A higher tier need not wait for it.
    tier: Tier,
}

#[derive(Debug)]
pub(super) struct StarvationPlanner {
    /// How long a task waits before it counts as starving.
    threshold: Span,
    /// Whether another framework could take an offer that we decline.
    is_shared: bool,
    /// When the reservation is next chosen. That is repeated, because its host may turn out to be a poor choice.
    next_review: Time,
    hold_offers_until: Time,
    streak: Option<Streak>,
    cooldown: Option<Cooldown>,
    /// All the watts that the owner needs.
    watts: Claim,
}

fn is_urgent_waiting(state: &State) -> bool {
    state.queue.has_urgent() && state.queue.first_of_lanes().any(|entry| entry.urgent.is_some())
}

impl StarvationPlanner {
    pub(super) fn new(threshold: Span, is_shared: bool) -> Self {
        Self {
            threshold,
            is_shared,
            next_review: Time::default(),
            hold_offers_until: Time::default(),
            streak: None,
            cooldown: None,
            watts: Claim::default(),
        }
    }

    fn part_of_threshold(&self, parts: i64) -> Span {
        Span::from_thousandths((self.threshold.thousandths() / parts).max(1))
    }

    fn has_waited_long(&self, entry: &Entry, now: Time) -> bool {
        now - entry.since >= self.threshold
    }

    /// The reservation that is to hold now. `hopeless` gets the starving tasks for which no room can be expected.
    pub(super) fn review(
        &mut self,
        current: Option<Reservation>,
        state: &State,
        hopeless: &mut Vec<TaskKey>,
        cx: &mut Context,
    ) -> Option<Reservation> {
        let owner = current.as_ref().and_then(|current| state.queue.waiting(current.owner));
        if current.is_some() && owner.is_none() {
            self.end_streak(state, cx);
            return None;
        }
        let first = state.queue.iter_waiting().next()?;
        if state.queue.reserves_for() == ReserveFor::First && owner.is_none_or(|owner| owner.key != first.key) {
            (self.streak, self.next_review) = (None, cx.now);
        }
        if cx.has_reached(self.next_review) {
            let chosen = self.choose(state, hopeless, cx);
            if chosen.is_none() {
                self.end_streak(state, cx);
            }
            return chosen;
        }
        if self.holds_offers(cx.now) {
            cx.wake_at(self.hold_offers_until);
        }
        // A backup project's task changes its tier when it becomes urgent.
        Some(Reservation { tier: owner?.tier(), ..current? })
    }

    fn choose(&mut self, state: &State, hopeless: &mut Vec<TaskKey>, cx: &mut Context) -> Option<Reservation> {
        let now = cx.now;
        let candidates = Some(self.candidates(state, now)).filter(|candidates| !candidates.is_empty())?;
        let forecast = AvailabilityForecast::new(state, |_| true, now);
        for entry in candidates {
            let Some(mut opening) = forecast.opening(entry, 1) else {
                hopeless.push(entry.key);
                continue;
            };
            let start = now + opening.wait;
            let start = start.min(self.streak.get_or_insert(Streak { since: now, start }).start);
            self.watts = std::mem::replace(&mut opening.room.watts, opening.watts_meanwhile);
            self.next_review = now + self.threshold.max(Span::whole(1));
            cx.wake_at(self.next_review);
            // Other frameworks are not kept waiting for a layout's sake.
            if entry.urgent.is_some() || self.has_waited_long(entry, now) {
                self.hold_offers_until = now + self.part_of_threshold(5);
                cx.wake_at(self.hold_offers_until);
            }
            return Some(Reservation::new(Purpose::Starvation, entry, opening.room, start));
        }
        None
    }

    /// Those that may have the reservation now.
    fn candidates<'s>(&self, state: &'s State, now: Time) -> Vec<&'s Entry> {
        match state.queue.reserves_for() {
            ReserveFor::Starving => self.starving(state, now),
            ReserveFor::First => state.queue.iter_waiting().take(1).collect(),
            ReserveFor::Nobody => Vec::new(),
        }
    }

    /// Of the highest tier, deadlines go first and then the largest.
    fn starving<'s>(&self, state: &'s State, now: Time) -> Vec<&'s Entry> {
        let cooling_tier = self.cooldown.filter(|cooldown| now < cooldown.until).map(|cooldown| cooldown.tier);
        let is_eligible = |entry: &Entry| cooling_tier.is_none_or(|tier| entry.tier() < tier);
        // The first to wait has the highest tier.
        if !state.queue.iter_waiting().next().is_some_and(is_eligible) && !is_urgent_waiting(state) {
            return Vec::new();
        }
        let is_starving = |entry: &Entry| self.has_waited_long(entry, now) && is_eligible(entry);
        // The queue has these in order already. If they are enough, no other need be looked at.
        let mut candidates: Vec<_> = state.queue.most_urgent(MAX_CANDIDATES).collect();
        if candidates.len() < MAX_CANDIDATES {
            let waiting = state.queue.entries().iter().filter(|entry| entry.waiting > 0);
            candidates = waiting.filter(|entry| entry.urgent.is_some() || is_starving(entry)).collect();
        }
        if candidates.is_empty() {
            return candidates;
        }

        let capacity = state.capacity();
        let order = |entry: &&Entry| {
            let members = entry.task.gang.as_ref().map_or(1, |gang| gang.size);
            // The bits of a float that is not negative sort as the float does.
            let size = entry.task.need.times(members).dominant_share_of(&capacity).to_bits();
            (entry.tier(), entry.urgent.is_none(), entry.urgent, Reverse(size), entry.since, entry.key)
        };
        let mut ranked: Vec<_> = candidates.into_iter().map(|entry| (order(&entry), entry)).collect();
        if ranked.len() > MAX_CANDIDATES {
            ranked.select_nth_unstable_by_key(MAX_CANDIDATES, |&(order, _)| order);
            ranked.truncate(MAX_CANDIDATES);
        }
        ranked.sort_by_key(|&(order, _)| order);
        ranked.into_iter().map(|(_, entry)| entry).collect()
    }

    fn end_streak(&mut self, state: &State, cx: &mut Context) {
        self.streak = None;
        self.next_review = cx.now + if is_urgent_waiting(state) { URGENT_INTERVAL } else { self.part_of_threshold(10) };
        cx.wake_at(self.next_review);
    }

    /// The owner has started an instance.
    pub(super) fn note_served(&mut self, owner: &Entry, state: &State, cx: &mut Context) {
        if let Some(Streak { since, .. }) = self.streak.filter(|_| owner.urgent.is_none()) {
            let shortest = self.part_of_threshold(10);
            let cost = (cx.now - since) + owner.runtime.unwrap_or_default();
            let recent = self.cooldown.filter(|last| since - last.until <= self.threshold.max(last.length));
            let grown = recent.map(|last| last.length.times(COOLDOWN_GROWTH).min(cost.times(MAX_COOLDOWN_PER_COST)));
            let length = grown.unwrap_or_default().max(shortest);
            self.cooldown = Some(Cooldown { length, until: cx.now + length, tier: owner.tier() });
        }
        self.end_streak(state, cx);
    }

    /// Reserves all of the owner's watts. Once its host has room, no attempt there is left to release any for it.
    pub(super) fn with_all_watts(&self, mut reservation: Reservation) -> Reservation {
        reservation.room.watts = self.watts.clone();
        reservation
    }

    /// A task that is about to miss its deadline does not wait for the next review.
    pub(super) fn hurry_for_deadlines(&mut self, current: Option<&Reservation>, state: &State, now: Time) {
        let owner = current.and_then(|current| state.queue.waiting(current.owner));
        if state.queue.has_urgent() && owner.is_none_or(|owner| owner.urgent.is_none()) {
            self.review_at(now + URGENT_INTERVAL);
        }
    }

    pub(super) fn review_at(&mut self, at: Time) {
        self.next_review = self.next_review.min(at);
    }

    /// Offers are held for a fifth of the time, so that other frameworks are not shut out.
    pub(super) fn holds_offers(&self, now: Time) -> bool {
        self.is_shared && now < self.hold_offers_until
    }
}
