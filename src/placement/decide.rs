//! Whose turn it is in a round.
//!
//! Tiers go in order. Within one, a starving task goes first, then the tasks that are about to miss a deadline, and
//! then the projects, each time the one that has had least for its share. A project's gangs go before its other tasks.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::ops::Range;

use super::entry::{Lane, least_need_of_gang};
use super::gang::GangCandidates;
use super::{
    FairShareUsage, Placement, Policy, Position, ProjectUsage, Purpose, Queue, Reservation, Reservations, Round, Site,
    SiteIndex, Tier, Usage,
};
use crate::power::Headroom;

/// A turn starts one instance, or `1 / TURN_PART` of what the round has started, so a large round has few turns.
const TURN_PART: usize = 16;

/// Decides one round, and takes what it places out of `queue`. A gang's placements are all there, or none is.
pub(crate) fn decide<'a>(
    policy: &mut dyn Policy,
    queue: &mut Queue,
    sites: &[Site<'a>],
    headroom: Headroom,
    reservations: &'a Reservations,
    usage: &FairShareUsage,
) -> Vec<Placement> {
    let round = Round::new(queue, sites, headroom);
    let mut turns = Turns { round, policy, reservations, usage, served: None, gangs: None };
    let mut start = 0;
    while let Some(lanes) = turns.next_tier(start) {
        start = lanes[lanes.len() - 1].positions.end;
        turns.serve_starving(lanes[0].tier);
        turns.share_out(lanes);
    }
    turns.round.into_placements()
}

struct Turns<'r, 'a> {
    round: Round<'r, 'a>,
    policy: &'r mut dyn Policy,
    reservations: &'a Reservations,
    usage: &'r FairShareUsage,
    /// The reservation of a starving task that has started an instance. It keeps nothing for the others.
    served: Option<&'a Reservation>,
    /// Once a gang has had its turn.
    gangs: Option<GangCandidates>,
}

/// A project in one tier, or the urgent tasks of all projects.
struct TurnTaker {
    /// Those that may still have something that fits: gangs, then the rest.
    lanes: VecDeque<Lane>,
    /// `None` for the urgent tasks.
    usage: Option<ProjectUsage>,
}

impl<'a> Turns<'_, 'a> {
    fn unserved(&self, mut reservations: Vec<&'a Reservation>) -> Vec<&'a Reservation> {
        reservations.retain(|&reservation| !self.served.is_some_and(|served| std::ptr::eq(served, reservation)));
        reservations
    }

    fn holding_back(&self, position: Position) -> Vec<&'a Reservation> {
        self.unserved(self.reservations.holding_back(self.round.entry(position), self.round.queue()))
    }

    /// The lanes of the first tier from `start` on in which a task may fit or a gang waits.
    fn next_tier(&mut self, start: Position) -> Option<Vec<Lane>> {
        let queue = self.round.queue();
        let nearest = queue.first_waiting(start..queue.all().end).filter(|_| !self.round.awaits_margins())?;
        let nearest_tier_ends = queue.tier_of(nearest).last()?.positions.end;
        let first_gang = queue.first_gang_member(start);
        let before_gangs = start..first_gang.unwrap_or(queue.all().end);
        let reservations = self.unserved(self.reservations.holding_back_tier(queue[nearest].tier(), queue));

        self.round.open_turn(before_gangs, usize::MAX, reservations);
        let first = self.round.first_fit_anywhere(|found| found < nearest_tier_ends).or(first_gang)?;
        Some(self.round.queue().tier_of(first).to_vec())
    }

    fn serve_starving(&mut self, tier: Tier) {
        let Some(reservation) = self.reservations.get(Purpose::Starvation).filter(|found| found.tier == tier) else {
            return;
        };
        let Some(position) = self.round.queue().position(reservation.owner) else { return };
        let ahead = self.holding_back(position);
        let has_started = if self.round.entry(position).task.gang.is_some() {
            self.round.place_gang(position, ahead)
        } else {
            self.round.open_turn(position..position + 1, 1, ahead);
            self.round.sites().any(|site| self.round.place(position, site))
        };
        if has_started {
            self.served = Some(reservation);
        }
    }

    fn share_out(&mut self, lanes: Vec<Lane>) {
        let FairShareUsage { capacity, half_life, .. } = *self.usage;
        let taker = |lanes: &[Lane]| TurnTaker {
            usage: lanes[0].project.as_ref().map(|project| self.usage.of(project)),
            lanes: lanes.iter().cloned().collect(),
        };
        let mut takers: Vec<_> = lanes.chunk_by(|a, b| a.project == b.project).map(taker).collect();
        // Urgent tasks go first. The bits of a float that is not negative sort as the float does.
        let rank = |taker: &TurnTaker| taker.usage.map(|usage| usage.per_share(capacity).to_bits());
        let mut in_turn: BinaryHeap<_> = takers.iter().map(rank).zip(0..).map(Reverse).collect();
        let whole_tier = lanes[0].positions.start..lanes[lanes.len() - 1].positions.end;
        let has_gangs = lanes.iter().any(|lane| lane.gangs);
        // They are found once a turn has come to nothing, and hold until the next placement.
        let mut useful: Option<Vec<SiteIndex>> = None;

        while let Some(Reverse((_, next))) = in_turn.pop().filter(|_| !self.round.awaits_margins()) {
            let before = self.round.placements().len();
            let is_alone = in_turn.is_empty();
            let TurnTaker { lanes, usage } = &mut takers[next];
            let count = if is_alone && usage.is_some() { usize::MAX } else { (before / TURN_PART).max(1) };
            let may_have_more = self.take_turn(&mut lanes[0], count, useful.as_deref());
            if !may_have_more {
                lanes.pop_front();
            }
            if let Some(usage) = usage.as_mut().filter(|_| !is_alone) {
                for placed in &self.round.placements()[before..] {
                    usage.used += Usage::to_come(placed.need, self.round.entry(placed.position).runtime, half_life);
                }
            }
            if !lanes.is_empty() {
                in_turn.push(Reverse((rank(&takers[next]), next)));
            }
            useful.take_if(|_| self.round.placements().len() > before);
            if !may_have_more
                && !has_gangs
                && in_turn.len() > 1
                && useful.get_or_insert_with(|| self.useful_sites(whole_tier.clone())).is_empty()
            {
                return;
            }
        }
    }

    /// Starts up to `count` instances, or one gang. Says whether the lane may have more that fits. Only the `useful` sites
    /// can have room, if those are known.
    fn take_turn(&mut self, lane: &mut Lane, count: usize, useful: Option<&[SiteIndex]>) -> bool {
        let Some(front) = self.round.queue().first_waiting(lane.positions.clone()) else { return false };
        if lane.gangs {
            return self.start_a_gang(&mut lane.positions);
        }
        let ahead = self.unserved(self.reservations.holding_back_lane(lane, self.round.queue()));
        let has_fit = |&site: &SiteIndex| self.round.has_fit(lane.positions.clone(), &ahead, site);
        if !self.round.may_afford_any(lane.positions.clone(), &ahead)
            || useful.is_some_and(|sites| !sites.iter().any(has_fit))
        {
            return false;
        }
        if lane.project.is_some() {
            self.round.open_turn(lane.positions.clone(), count, ahead);
            self.policy.place(&mut self.round);
            return self.round.is_over();
        }
        // A policy may take from the back, so of the urgent tasks it is shown only the earliest deadlines.
        self.round.open_turn(lane.positions.clone(), usize::MAX, ahead.clone());
        let Some(first) = self.round.first_fit_anywhere(|found| found == front) else { return false };
        lane.positions.start = lane.positions.end.min(first + count);
        self.round.open_turn(first..lane.positions.start, usize::MAX, ahead);
        self.policy.place(&mut self.round);
        true
    }

    /// Starts the first gang in `stretch` that fits, and narrows `stretch` to the entries after it.
    fn start_a_gang(&mut self, stretch: &mut Range<Position>) -> bool {
        let room = self.round.total_room();
        let mut gangs = self.gangs.take().unwrap_or_else(|| self.round.gang_candidates());
        gangs.go_to(stretch.clone());
        let mut next = gangs.next(self.round.queue().gangs(), room);
        // The owner of a reservation is worth a search however many have failed.
        let queue = self.round.queue();
        let owners = self.reservations.iter().filter_map(|reservation| queue.position(reservation.owner));
        let may_fit = |&at: &Position| least_need_of_gang(&queue.gang_entries(queue[at].key)).fits_in(&room);
        let owners: Vec<_> = owners.filter(|at| stretch.contains(at)).filter(may_fit).collect();
        let mut has_started = false;
        while !has_started && !self.round.awaits_margins() {
            let untried = owners.iter().copied().filter(|at| stretch.contains(at));
            let Some(position) = untried.chain(next).min() else { break };
            stretch.start = position + 1;
            has_started = self.round.place_gang(position, self.holding_back(position));
            if !has_started && next == Some(position) {
                gangs.note_failure(self.round.queue().gangs().pool_of(position));
                next = gangs.next(self.round.queue().gangs(), room);
            }
        }
        self.gangs = Some(gangs);
        has_started
    }

    /// Those that some task in `positions` fits, gangs aside, under the reservations that hold it back.
    fn useful_sites(&self, mut positions: Range<Position>) -> Vec<SiteIndex> {
        let (mut useful, mut untried) = (Vec::new(), Vec::from_iter(self.round.sites()));
        while let Some(first) = self.round.queue().first_waiting(positions.clone()) {
            let queue = self.round.queue();
            positions.start = self.reservations.end_of_lanes_held_alike(first, queue).min(positions.end);
            let ahead = self.unserved(self.reservations.holding_back_lane(queue.lane_of(first), queue));
            useful.extend(untried.extract_if(.., |&mut site| self.round.has_fit(first..positions.start, &ahead, site)));
        }
        useful
    }
}
