//! Whose turn it is in a round: by priority, then those about to miss a deadline, then projects by fair share.

use std::ops::Range;

use super::{Account, Earmark, Lane, Limits, Placement, Policy, Position, Queue, Round, Site, Standings, Usage};
use crate::resources::Resources;
use crate::units::Span;

/// A turn starts one instance, or this part of what the round has started. So a large round has few turns.
const TURN_PART: usize = 16;
/// Gangs that a round may search for in vain, though there is room for them in sum.
const VAIN_SEARCHES: u32 = 16;

/// Decides one round, and takes what it places out of `queue`. A gang's placements are all there, or none is.
pub fn decide(policy: &mut dyn Policy, queue: &mut Queue, sites: &[Site<'_>], limits: Limits<'_>) -> Vec<Placement> {
    let equal =
        Standings { capacity: Usage([1.0, 0.0, 0.0, 0.0]), half_life: Span::whole(3600), ..Standings::default() };
    let standings = limits.standings.unwrap_or(&equal);
    let mut turns = Turns { round: Round::new(queue, sites, limits), policy, limits, standings, vain_searches: 0 };
    let mut start = 0;
    while let Some(lanes) = turns.next_tier(start).filter(|_| !turns.round.halted) {
        start = lanes[lanes.len() - 1].positions.end;
        turns.honour_earmark(start);
        turns.share_out(lanes);
    }
    turns.round.placements
}

struct Turns<'r, 'a> {
    round: Round<'r, 'a>,
    policy: &'r mut dyn Policy,
    /// Its earmark is taken out once the round has reached that task's priority.
    limits: Limits<'a>,
    standings: &'r Standings,
    vain_searches: u32,
}

/// A project in one tier, or the urgent tasks of all projects.
struct Contender<'l> {
    /// Those that may still have something that fits: gangs, then the rest.
    lanes: &'l mut [Lane],
    account: Option<Account>,
}

impl Turns<'_, '_> {
    /// The lanes of the first tier from `start` on in which a task fits or a gang waits.
    fn next_tier(&mut self, start: Position) -> Option<Vec<Lane>> {
        let queue = &*self.round.queue;
        let gang = queue.waiting_gangs(start).next();
        let end = gang.unwrap_or(queue.all().end);
        let first_tier_ends =
            queue.first_waiting(start..queue.all().end).map(|first| queue.tier_of(first))?.last()?.positions.end;
        self.round.limits.arrears = None;
        let first = self.round.first_fit_anywhere(start..end, |found| found < first_tier_ends).or(gang)?;
        Some(self.round.queue.tier_of(first).to_vec())
    }

    /// On reaching its tier, starts the earmarked task if it can start, and otherwise sets aside what it will need.
    fn honour_earmark(&mut self, tier_ends: Position) {
        let position = |earmark: &Earmark| self.round.queue.position(earmark.task);
        let Some(position) = self.limits.earmark.and_then(position).filter(|&at| at < tier_ends) else { return };
        let earmark = self.limits.earmark.take();
        let entry = self.round.entry(position);
        // Having waited long counts for more than a share, but gives a backup no claim.
        self.round.limits.arrears = self.limits.for_entry(entry, self.round.queue).arrears.filter(|_| entry.backup);
        self.round.open_turn(position..position + 1, 1);
        let started = match self.round.entry(position).task.gang {
            Some(_) => self.round.place_gang(position),
            None => self.round.sites().any(|site| self.round.place(position, site)),
        };
        self.round.limits.earmark = earmark.filter(|_| !started && self.round.entry(position).waiting > 0);
    }

    fn share_out(&mut self, mut lanes: Vec<Lane>) {
        let (capacity, half_life) = (self.standings.capacity, self.standings.half_life);
        let mut contenders: Vec<_> = (lanes.chunk_by_mut(|a, b| a.project == b.project))
            .map(|lanes| Contender {
                account: lanes[0].project.as_ref().map(|name| self.standings.account(name)),
                lanes,
            })
            .collect();
        let standing = |contender: &Contender<'_>| contender.account.map_or(-1.0, |account| account.standing(capacity));
        while let Some(next) =
            (0..contenders.len()).min_by(|&a, &b| standing(&contenders[a]).total_cmp(&standing(&contenders[b])))
        {
            let (before, is_alone) = (self.round.placements.len(), contenders.len() == 1);
            let Contender { lanes, account } = &mut contenders[next];
            let allowance = if is_alone && account.is_some() { usize::MAX } else { (before / TURN_PART).max(1) };
            if !self.take_turn(&mut lanes[0], allowance) {
                *lanes = &mut std::mem::take(lanes)[1..];
            }
            if let Some(account) = account.as_mut().filter(|_| !is_alone) {
                for placed in &self.round.placements[before..] {
                    account.used += Usage::to_come(placed.need, self.round.entry(placed.position).runtime, half_life);
                }
            }
            if lanes.is_empty() || self.round.halted {
                contenders.remove(next);
            }
        }
    }

    /// Says whether the lane may have more that fits.
    fn take_turn(&mut self, lane: &mut Lane, allowance: usize) -> bool {
        let Some(first) = self.round.queue.first_waiting(lane.positions.clone()) else { return false };
        self.round.limits.arrears = self.limits.for_entry(self.round.entry(first), self.round.queue).arrears;
        if lane.gangs {
            return self.start_a_gang(&mut lane.positions);
        }
        if lane.project.is_some() {
            self.round.open_turn(lane.positions.clone(), allowance);
            self.policy.place(&mut self.round);
            return self.round.is_over();
        }
        // A policy may take from the back, so it is shown only the earliest deadlines.
        let Some(first) = self.round.first_fit_anywhere(lane.positions.clone(), |found| found == first) else {
            return false;
        };
        lane.positions.start = lane.positions.end.min(first + allowance);
        self.round.open_turn(first..lane.positions.start, usize::MAX);
        self.policy.place(&mut self.round);
        true
    }

    /// Starts the first gang of a stretch that fits, and leaves the stretch to those behind it.
    fn start_a_gang(&mut self, stretch: &mut Range<Position>) -> bool {
        let room = self.round.room();
        while let Some(position) = self.round.queue.first_waiting(stretch.clone()) {
            stretch.start = position + 1;
            let has_a_chance = |need: Resources| need.fits_in(&room) && self.vain_searches < VAIN_SEARCHES;
            if self.round.queue.gang_led_by(position).is_some_and(has_a_chance) {
                if self.round.place_gang(position) {
                    return true;
                }
                self.vain_searches += 1;
            }
        }
        false
    }
}
