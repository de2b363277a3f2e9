//! Making and ending reservations. [`Reservations`] holds them in their one order, and a round honours them.
//!
//! Each purpose has a planner, which says who gets a reservation and for how long. None knows of another.

mod fair_share;
mod forecast;
mod gang;
mod starvation;
#[cfg(test)]
mod tests;

use self::fair_share::FairSharePlanner;
use self::gang::GangPlanner;
use self::starvation::StarvationPlanner;
use super::context::Context;
use super::offers::Offers;
use super::state::State;
use crate::host::HostKey;
use crate::placement::{Entry, Purpose, Reservation, Reservations};
use crate::resources::Resources;
use crate::units::{Span, Time};
use crate::workload::TaskKey;

#[derive(Debug)]
pub(super) struct ReservationPlanner {
    reservations: Reservations,
    starvation: StarvationPlanner,
    fair_share: FairSharePlanner,
    gang: GangPlanner,
    /// Whether any has ended or moved since this was last asked.
    has_changed: bool,
}

impl ReservationPlanner {
    /// A task starves once it has waited for `starvation`. Offers are held for it only if the cluster `is_shared`.
    pub(super) fn new(starvation: Span, is_shared: bool) -> Self {
        Self {
            reservations: Reservations::default(),
            starvation: StarvationPlanner::new(starvation, is_shared),
            fair_share: FairSharePlanner::default(),
            gang: GangPlanner::default(),
            has_changed: false,
        }
    }

    pub(super) fn reservations(&self) -> &Reservations {
        &self.reservations
    }

    /// Whether room that was reserved may have come free for others.
    pub(super) fn take_has_changed(&mut self) -> bool {
        std::mem::take(&mut self.has_changed)
    }

    /// Takes out the reservation of one purpose, and puts in what `plan` makes of it.
    fn replace(&mut self, purpose: Purpose, plan: impl FnOnce(&mut Self, Option<Reservation>) -> Option<Reservation>) {
        let before = self.reservations.remove(purpose);
        let after = plan(self, before.clone());
        // A later start lets longer tasks use the room meanwhile. Only a starving task's start lies ahead.
        let kept = |reservation: &Reservation| {
            let start = (purpose == Purpose::Starvation).then_some(reservation.start);
            (reservation.owner, reservation.tier, reservation.room.clone(), start)
        };
        if before.as_ref().map(kept) != after.as_ref().map(kept) {
            tracing::debug!(?purpose, reservation = ?after, "a reservation changed");
            self.has_changed = true;
            if purpose != Purpose::Gang {
                self.gang.failures.forget();
            }
        }
        if let Some(reservation) = after {
            self.reservations.insert(reservation);
        }
    }

    /// Called before a round. Returns the starving tasks for which no room can be expected, whose wait must start over.
    pub(super) fn review(&mut self, state: &State, cx: &mut Context) -> Vec<TaskKey> {
        let mut hopeless = Vec::new();
        self.replace(Purpose::Starvation, |planner, current| {
            planner.starvation.review(current, state, &mut hopeless, cx)
        });
        self.replace(Purpose::FairShare, |planner, current| planner.fair_share.review(current, state, cx));
        hopeless
    }

    /// Reserves the room of a gang that could start now, and asks for its offers. Says whether the round is to wait
    /// for them.
    pub(super) fn gather_for_gang(&mut self, state: &State, offers: &mut Offers, cx: &mut Context) -> bool {
        self.replace(Purpose::Gang, |planner, current| {
            current.or_else(|| planner.gang.plan(&planner.reservations, state, offers, cx))
        });
        let Some(reservation) = self.reservations.get(Purpose::Gang) else { return false };
        !offers.cover(&reservation.room, state) && !self.gang.has_waited_enough(cx)
    }

    /// A gang's reservation lasts for one round.
    pub(super) fn end_round(&mut self, state: &State, cx: &mut Context) {
        self.replace(Purpose::Gang, |planner, current| {
            planner.gang.end(state.queue.waiting(current?.owner).is_some(), cx);
            None
        });
    }

    /// An instance of `entry` has been launched.
    pub(super) fn note_start(&mut self, entry: &Entry, state: &State, cx: &mut Context) {
        if self.reservations.get(Purpose::Starvation).is_some_and(|reservation| reservation.owner == entry.leader()) {
            self.starvation.note_served(entry, state, cx);
            self.replace(Purpose::Starvation, |_, _| None);
        }
    }

    pub(super) fn note_attempt_ended(&mut self, host: HostKey, state: &State) {
        let known = &state.hosts[host];
        let reserved =
            self.reservations.get(Purpose::Starvation).and_then(|found| found.room.hosts.get(&known.host.id));
        if reserved.is_some_and(|need| need.fits_in(&known.free())) {
            self.replace(Purpose::Starvation, |planner, current| Some(planner.starvation.with_all_watts(current?)));
        }
    }

    /// The queue has been sorted, so a task may have become urgent.
    pub(super) fn note_sorted(&mut self, state: &State, now: Time) {
        self.starvation.hurry_for_deadlines(self.reservations.get(Purpose::Starvation), state, now);
    }

    /// The hosts or the limits have changed, so the reserved room may never come.
    pub(super) fn invalidate(&mut self, now: Time) {
        self.gang.failures.forget();
        if self.reservations.get(Purpose::Starvation).is_some() {
            self.starvation.review_at(now);
        }
    }

    /// Whether to hold offers that are not yet enough for a starving task, so that no other framework takes them.
    pub(super) fn keeps_offers(&self, host: HostKey, offered: Resources, state: &State, now: Time) -> bool {
        let Some(reservation) =
            self.reservations.get(Purpose::Starvation).filter(|_| self.starvation.holds_offers(now))
        else {
            return false;
        };
        let hosts = &reservation.room.hosts;
        let known = &state.hosts[host].host;
        // Watts that only we count are safe from other frameworks.
        let offered = if known.advertises_watts() { offered } else { offered.with_watts(known.total.watts) };
        hosts.get(&known.id).is_some_and(|need| hosts.len() > 1 || !need.fits_in(&offered))
    }
}
