//! The one test of whether an instance may start on a site: its room, the power limits, and the reservations.

use std::ops::Range;

use super::queue::Fit;
use super::tree::Direction;
use super::{Entry, Position, Queue, Reservation, Reservations, Site};
use crate::power::{Allowance, Claim, Headroom, HostPower, Margins};
use crate::resources::Resources;
use crate::units::{Span, Watts};

/// The limits as they hold for one task, or for the tasks of one lane.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Admission<'a> {
    pub headroom: &'a Headroom,
    /// Those that hold it back.
    pub reservations: &'a [&'a Reservation],
    pub margins: Margins,
}

impl<'a> Admission<'a> {
    /// With margins counted, and nothing reserved.
    pub(crate) fn new(headroom: &'a Headroom) -> Self {
        Self { headroom, reservations: &[], margins: Margins::Counted }
    }

    pub(crate) fn leaving(self, reservations: &'a [&'a Reservation]) -> Self {
        Self { reservations, ..self }
    }

    /// What an instance of `entry` would take on `site`, if it may start there.
    pub(crate) fn admit(self, entry: &Entry, site: &Site<'_>) -> Option<Resources> {
        // Most that are refused have no room, and the margin takes longest to work out.
        let need = Some(entry.task.need_on(site.host)).filter(|need| need.fits_in(&site.room) && site.suits(entry))?;
        let margin = self.margin(entry, site);
        let is_allowed = site.with_margin(need, margin).fits_in(&self.room_on(site, entry.time_needed()))
            && need.watts + margin <= self.watts_on(site.power, entry);
        is_allowed.then_some(need)
    }

    /// What must be free beyond an instance's watts for it to start.
    pub(crate) fn margin(self, entry: &Entry, site: &Site<'_>) -> Watts {
        self.headroom.margin(site.power, || entry.demand_on(site.host))
    }

    /// What an instance counts against the shared limits when it starts.
    pub(crate) fn charge(self, entry: &Entry, site: &Site<'_>) -> Watts {
        entry.task.need_on(site.host).watts + self.margin(entry, site)
    }

    /// The reservations that work of this duration would run into.
    pub(crate) fn in_the_way(self, duration: Span) -> impl Iterator<Item = &'a Reservation> + Clone {
        let end = self.headroom.now() + duration;
        self.reservations.iter().copied().filter(move |reservation| reservation.start <= end)
    }

    fn reserved_watts(self, duration: Span) -> impl Iterator<Item = &'a Claim> + Clone {
        self.in_the_way(duration).map(|reservation| &reservation.room.watts)
    }

    /// A site's room, less margins and what is reserved there. A reservation may be for more than is free yet.
    fn room_on(self, site: &Site<'_>, duration: Span) -> Resources {
        let reserved = self.in_the_way(duration).filter_map(|reservation| reservation.room.hosts.get(&site.host.id));
        let held = if self.margins == Margins::Counted { site.margins.held } else { site.margins.lasting };
        reserved.fold(site.room.with_watts(site.room.watts.saturating_sub(held)), |room, reserved| {
            room.saturating_sub(*reserved)
        })
    }

    /// The same, with no more watts than the shared limits leave there.
    pub(crate) fn room_within(self, site: &Site<'_>, duration: Span, allowance: &Allowance) -> Resources {
        let room = self.room_on(site, duration);
        room.with_watts(room.watts.min(allowance.on(site.power)))
    }

    /// A task that can be shed gives way to a lower limit, but not to a reservation.
    fn watts_on(self, host: HostPower<'_>, entry: &Entry) -> Watts {
        self.headroom.available(host, entry.time_under_limits(), self.reserved_watts(entry.time_needed()), self.margins)
    }

    fn watts_for(self, host: HostPower<'_>, duration: Span) -> Watts {
        self.headroom.available(host, duration, self.reserved_watts(duration), self.margins)
    }

    /// The most that any task could have of the budget.
    pub(crate) fn left_of_budget(self) -> Watts {
        self.watts_for(HostPower::UNGROUPED, Span::ZERO)
    }

    /// What the shared limits leave for work of this duration.
    pub(crate) fn allowance(self, duration: Span) -> Allowance {
        self.allowance_for(duration, duration)
    }

    /// The same for work that needs the limits for a shorter time, since it can be shed.
    pub(super) fn allowance_for(self, under_limits: Span, duration: Span) -> Allowance {
        self.headroom.allowance(under_limits, self.reserved_watts(duration), self.margins)
    }

    /// The waiting entry nearest one end of a range that may start on `site`.
    pub(super) fn find(
        self,
        queue: &Queue,
        mut within: Range<Position>,
        direction: Direction,
        site: &Site<'_>,
    ) -> Option<Position> {
        // A shorter task may have more room, so the index is searched once for each moment at which the room shrinks.
        let now = self.headroom.now();
        let starts = self.reservations.iter().map(|reservation| reservation.start).filter(|&start| start > now);
        let horizons = self.headroom.falls(site.power).chain(starts).map(|moment| moment - now);
        let mut nearest = None;
        for horizon in horizons.chain([Span::UNLIMITED]) {
            let longest = horizon - Span::from_thousandths(1);
            let room = self.room_on(site, longest);
            let shared = self.watts_for(site.power, longest);
            let with_margin = self.most_with_margin(site, room.watts, shared, longest);
            let fit = Fit {
                host: site.host,
                room: room.with_watts(room.watts.min(shared)),
                with_margin,
                time: horizon.min(site.time_left),
            };
            if let Some(found) = queue.find(within.clone(), direction, fit, |entry| self.admit(entry, site).is_some()) {
                nearest = Some(found);
                within = direction.nearer_than(found, &within);
            }
        }
        nearest
    }

    /// The most that a task's watts and whole margin may be, where the host leaves `own` and the other limits `shared`.
    fn most_with_margin(self, site: &Site<'_>, own: Watts, shared: Watts, duration: Span) -> Watts {
        let ceiling = self.margin_ceiling(site, duration);
        bar_to_margins(own, ceiling.min(site.margins.ceiling)).min(bar_to_margins(shared, ceiling))
    }

    /// What a task's watts and margin shrink to under a site's shared limits. It is zero where no margins are kept.
    pub(super) fn margin_ceiling(self, site: &Site<'_>, duration: Span) -> Watts {
        if self.headroom.keeps_margins_on(site.power) {
            self.headroom.ceiling(site.power, duration)
        } else {
            Watts::ZERO
        }
    }

    /// False only if the budget leaves nothing for any task in a range, on sites with no lower [`Self::margin_ceiling`].
    pub(super) fn may_afford_any_in(self, queue: &Queue, within: Range<Position>, ceiling: Watts) -> bool {
        let left = self.left_of_budget();
        queue.first_within(within, left, bar_to_margins(left, ceiling)).is_some()
    }

    /// Whether any waiting task, gangs aside, may start on `site` under the reservations that hold it back.
    pub(crate) fn admits_any_on(self, site: &Site<'_>, queue: &Queue, reservations: &Reservations) -> bool {
        let find = |within, ahead: &[&Reservation]| self.leaving(ahead).find(queue, within, Direction::Forward, site);
        is_any_found(queue, reservations, find)
    }

    /// False only if the budget leaves nothing for any waiting task, wherever it might run.
    pub(crate) fn may_afford_any(self, queue: &Queue, reservations: &Reservations) -> bool {
        let find = |within, ahead: &[&Reservation]| {
            queue.first_within(within, self.leaving(ahead).left_of_budget(), Watts::UNLIMITED)
        };
        is_any_found(queue, reservations, find)
    }
}

/// A limit under which nothing runs is no bar to any margin, since that shrinks to fit.
fn bar_to_margins(left: Watts, ceiling: Watts) -> Watts {
    if left < ceiling { left } else { Watts::UNLIMITED }
}

/// Whether `find` finds any entry, when each is tried with the reservations that hold it back.
fn is_any_found(
    queue: &Queue,
    reservations: &Reservations,
    find: impl Fn(Range<Position>, &[&Reservation]) -> Option<Position>,
) -> bool {
    let mut rest = queue.all();
    while let Some(position) = find(rest.clone(), &[]) {
        if reservations.is_empty() {
            return true;
        }
        rest.start = reservations.end_of_lanes_held_alike(position, queue);
        if find(position..rest.start, &reservations.holding_back_lane(queue.lane_of(position), queue)).is_some() {
            return true;
        }
    }
    let mut owners = reservations.iter().filter_map(|reservation| queue.position(reservation.owner));
    owners.any(|owner| find(owner..owner + 1, &reservations.holding_back(&queue[owner], queue)).is_some())
}
