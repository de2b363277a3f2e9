//! The reservation for a gang that fits now, which lasts while the offers of its hosts come in.
//!
//! Offers are held only for that one gang, and only briefly. A gang that does not fit waits until it starves.

use std::cell::OnceCell;

use crate::engine::context::Context;
use crate::engine::offers::Offers;
use crate::engine::state::State;
use crate::placement::gang::{self, FailedSearches, GangCandidates, SiteSummary};
use crate::placement::{Admission, Purpose, Reservation, Reservations, SiteLookup, least_need_of_gang};
use crate::resources::Resources;
use crate::units::{Span, Time};

const MAX_HOLD: Span = Span::whole(1);
/// The pause after a reservation that did not start its gang.
const COOLDOWN: Span = Span::whole(2);

#[derive(Debug, Default)]
pub(super) struct GangPlanner {
    hold_until: Time,
    next_try: Time,
    /// To be forgotten when the limits, the hosts or the other reservations change.
    pub failures: FailedSearches,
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
        state.queue.first_gang_member(0).filter(|_| cx.has_reached(self.next_try))?;
        let reservation = self.first_that_fits(others, state, cx)?;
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

    /// The owners of other reservations are tried first, in their order, and then the gangs in the queue's.
    fn first_that_fits(&mut self, others: &Reservations, state: &State, cx: &mut Context) -> Option<Reservation> {
        let (queue, index, now) = (&state.queue, state.queue.gangs(), cx.now);
        let headroom = state.headroom(now);
        let admission = Admission::new(&headroom);
        // Most polls end here, without a look at the hosts.
        if !index.may_have_any(Resources::UNLIMITED.with_watts(admission.left_of_budget())) {
            return None;
        }
        let all = state.free_sites(now);
        let pools = self.failures.changed_pools(index, &all, admission, now);
        let mut candidates = GangCandidates::new(pools.iter().map(|pool| Some(pool.as_ref()?.room)).collect());
        let summaries: Vec<_> = pools.iter().map(|_| OnceCell::new()).collect();
        let owners = others.iter().filter_map(|reservation| queue.position(reservation.owner));
        let mut owners = owners.filter(|&owner| queue[owner].task.gang.is_some());

        // One machine alone needs no pause.
        let mut searched = all.len().saturating_sub(1);
        let mut try_gang = |position| {
            let (leader, id) = (&queue[position], index.pool_of(position));
            let pool = pools.get(id)?.as_ref()?;
            let members = queue.ready_gang(position).map(|_| queue.gang_entries(leader.key))?;
            let (lookup, summary) = summaries[id].get_or_init(|| {
                let sites: Vec<_> = pool.sites.iter().map(|&at| all[at]).collect();
                let summary = SiteSummary::new(&sites, admission, Span::ZERO);
                (SiteLookup::new(sites), summary)
            });
            let ahead = others.holding_back(leader, queue);
            let admission = admission.leaving(&ahead);
            if !least_need_of_gang(&members).fits_in(&pool.room) || !summary.may_hold(&members, admission) {
                return None;
            }
            searched += pool.sites.len() - 1;
            let room = gang::room_for(&members, &lookup.for_gang(&members), admission)?;
            Some(Reservation::new(Purpose::Gang, leader, room, now))
        };
        let mut found = owners.find_map(&mut try_gang);
        while found.is_none()
            && let Some(position) = candidates.next(index, Resources::UNLIMITED)
        {
            found = try_gang(position);
            candidates.note_failure(index.pool_of(position));
        }
        self.next_try = now + gang::pause_after(searched);
        if found.is_none() {
            self.failures.note(&pools, now);
        }
        cx.wake_at(self.failures.next_retry(now));
        found
    }
}
