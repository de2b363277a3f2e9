//! Shrinking the margins of a gang that could never start with them whole.
//!
//! A single task's margin shrinks to what its limits could leave. What they could leave for a gang depends on where its
//! members go, so it is found by a search. Where hosts sleep, those that it does not need count as off.

use std::cell::LazyCell;

use foldhash::HashSet;

use super::context::Context;
use super::state::{State, empty_sites_to_come};
use crate::placement::{Admission, Entry, GangMargin, SiteLookup, gang};
use crate::units::{Span, Time, Watts};
use crate::workload::TaskKey;

/// The parts of its margins that a gang is tried with: first with no less than the promise needs, and then without.
const PERCENTS: [u8; 6] = [100, 75, 50, 25, 10, 0];
/// Only so many gangs are looked at. The rest have their turn as those start.
const MAX_GANGS: usize = 32;
/// The least time between two searches for one gang.
const REVIEW_INTERVAL: Span = Span::whole(10);

#[derive(Debug, Default)]
pub(super) struct GangMargins {
    /// By each gang's first task.
    fitted: HashSet<TaskKey>,
    /// That of the waiting gangs, when the first of them were last seen to be fitted.
    version: Option<u64>,
    is_stale: bool,
    next_review: Time,
    /// The load that meters showed beyond all listed tasks, at the last review.
    unlisted: Watts,
}

impl GangMargins {
    /// The limits, the hosts or the tasks' figures have changed.
    pub(super) fn invalidate(&mut self) {
        self.is_stale = true;
    }

    /// Says whether any gang's margins have changed.
    pub(super) fn review(&mut self, state: &mut State, cx: &mut Context) -> bool {
        if !state.meters.will_give_margins() || state.queue.first_gang_member(0).is_none() {
            return false;
        }
        let unlisted = state.ledger.load().unlisted;
        if (self.is_stale || unlisted != self.unlisted) && cx.has_reached(self.next_review) {
            *self = Self { next_review: cx.now + REVIEW_INTERVAL, unlisted, ..Self::default() };
        }
        let gangs = state.queue.gangs();
        if self.version.replace(gangs.version()) == Some(gangs.version()) {
            return false;
        }
        let leaders = gangs.fronts(MAX_GANGS).map(|leader| state.queue[leader].key);
        let leaders: Vec<_> = leaders.filter(|&leader| self.fitted.insert(leader)).collect();
        let sites =
            LazyCell::new(|| SiteLookup::new(empty_sites_to_come(&state.hosts, &state.ledger, &state.meters, cx.now)));
        let margins: Vec<_> = leaders.iter().map(|&leader| largest_that_fits(leader, &sites, state, cx.now)).collect();
        drop(sites);
        let mut has_changed = false;
        for (leader, margin) in leaders.into_iter().zip(margins) {
            has_changed |= state.queue.set_gang_margin(leader, margin);
        }
        has_changed
    }
}

/// A gang that fits in no way now keeps its whole margins for when it does.
fn largest_that_fits(leader: TaskKey, sites: &SiteLookup<'_>, state: &State, now: Time) -> GangMargin {
    let members = state.queue.gang_entries(leader);
    let sites = sites.for_gang(&members);
    let mut members: Vec<Entry> = members.into_iter().cloned().collect();
    let headroom = state.ledger.headroom_beside(now, &[]).with_hosts_off();
    let fits = |margin: &GangMargin| {
        members.iter_mut().for_each(|member| member.set_gang_margin(*margin));
        gang::fits_with_upkeep(&Vec::from_iter(&members), &sites, Admission::new(&headroom))
    };
    let margins = [true, false].map(|keeps_promise| PERCENTS.map(|percent| GangMargin { percent, keeps_promise }));
    margins.into_iter().flatten().find(fits).unwrap_or(margins[0][0])
}
