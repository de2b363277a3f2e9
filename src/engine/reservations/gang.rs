//! The reservation for a gang that fits now, which lasts while the offers of its hosts come in.
//!
//! Offers are held only for that one gang, and only briefly. A gang that does not fit waits until it starves.

use crate::engine::context::Context;
use crate::engine::offers::Offers;
use crate::engine::state::State;
use crate::placement::{Admission, Purpose, Reservation, Reservations, SiteLookup, gang};
use crate::resources::Resources;
use crate::units::{Span, Time};

const MAX_HOLD: Span = Span::whole(1);
/// The pause after a reservation that did not start its gang.
const COOLDOWN: Span = Span::whole(2);
/// Gangs that are searched for at one time.
const MAX_CANDIDATES: usize = 16;

#[derive(Debug, Default)]
pub(super) struct GangPlanner {
    hold_until: Time,
    next_try: Time,
}

impl GangPlanner {
    /// Makes a reservation if a gang could start, and its offers are held or can be asked for.
    pub(super) fn plan(
        &mut self,
        others: &Reservations,
        state: &State,
        offers: &mut Offers,
        cx: &mut Context,
    ) -> Option<Reservation> {
        state.queue.waiting_gangs(0).next().filter(|_| cx.has_reached(self.next_try))?;
        let mut searches = 0;
        let found = first_that_fits(others, state, &mut searches, cx.now);
        self.next_try = cx.now + gang::pause_after(searches, state.hosts.len());
        let reservation = found?;
        self.hold_until = cx.now + MAX_HOLD;
        (offers.cover(&reservation.room, state) || offers.ask_for_all(&state.hosts, cx)).then_some(reservation)
    }

    pub(super) fn has_waited_enough(&self, cx: &mut Context) -> bool {
        cx.has_reached(self.hold_until)
    }

    pub(super) fn end(&mut self, still_waits: bool, cx: &mut Context) {
        self.next_try = cx.now + if still_waits { COOLDOWN } else { Span::ZERO };
        cx.wake_at(self.next_try);
    }
}

/// The owners of other reservations are tried first, in their order, and then the gangs in the queue's. `searches` counts
/// the passes over the hosts.
fn first_that_fits(others: &Reservations, state: &State, searches: &mut usize, now: Time) -> Option<Reservation> {
    let queue = &state.queue;
    let headroom = state.headroom(now);
    let admission = Admission::new(&headroom);
    let watts = admission.allowance(Span::ZERO).total();
    // Most polls end here, without a look at the hosts.
    queue.gangs_within(0, Resources::UNLIMITED.with_watts(watts)).next()?;
    *searches += 1;
    let sites = SiteLookup::new(state.free_sites(now));
    let free = sites.all().iter().map(|site| site.room).sum::<Resources>().with_watts(watts);
    let summary = gang::SiteSummary::new(sites.all(), admission, Span::ZERO);

    let owners = others.iter().filter_map(|reservation| queue.position(reservation.owner));
    let owners = owners.filter(|&owner| queue[owner].task.gang.is_some());
    owners.chain(queue.gangs_within(0, free).take(MAX_CANDIDATES)).find_map(|position| {
        let leader = &queue[position];
        let members = queue.ready_gang(position).map(|_| queue.gang_entries(leader.key))?;
        let ahead = others.holding_back(leader, queue);
        let admission = admission.leaving(&ahead);
        let may_fit = gang::least_need(&members).fits_in(&free) && summary.may_hold(&members, admission);
        *searches += usize::from(may_fit);
        let room = may_fit.then(|| gang::room_for(&members, &sites.for_gang(&members), admission))??;
        Some(Reservation::new(Purpose::Gang, leader, room, now))
    })
}
