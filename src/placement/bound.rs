//! What the queue's index stores for a range of entries.

use super::Entry;
use super::selector_index::NO_HOST;
use crate::resources::{Resource, Resources};
use crate::units::{Span, Watts};

const WATTS: usize = 4;
const WITH_MARGIN: usize = 5;

/// The least that any waiting entry in a range needs, or the most that a site has.
///
/// Floats keep it to half a cache line. Rounding keeps order, so nothing that fits is ruled out, and what is not ruled
/// out is then checked exactly.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Bound {
    /// Cores, RAM, GPUs, disk, watts, watts with their margin, and time. Ports seldom run out, and are left to the
    /// exact check.
    pub(super) amounts: [f32; 7],
    /// The bits of each selector in the range. A match may be a false positive.
    pub(super) selectors: u32,
}

impl Bound {
    pub(super) const EMPTY: Self = Self { amounts: [f32::INFINITY; 7], selectors: 0 };
    /// Of each member of a gang but the first, which stands for them all.
    pub(super) const OF_LATER_MEMBER: Self = Self { selectors: NO_HOST, ..Self::EMPTY };
    pub(super) const ANY_ROOM: Self = Self { selectors: u32::MAX, ..Self::EMPTY };

    pub(super) fn new(resources: Resources, with_margin: Watts, time: Span, selectors: u32) -> Self {
        let [cpu, ram, gpus, disk, _ports, watts] =
            Resource::ALL.map(|resource| resources.thousandths(resource) as f32);
        Self {
            amounts: [cpu, ram, gpus, disk, watts, with_margin.thousandths() as f32, time.thousandths() as f32],
            selectors,
        }
    }

    // Returned through memory, it would stall the loop that builds the index.
    #[inline(always)]
    pub(super) fn of(entry: &Entry, host_limit: Option<Watts>, selectors: u32) -> Self {
        let with_margin = host_limit.map_or(Watts::ZERO, |limit| entry.least_to_start(limit));
        Self::new(entry.task.least_need(), with_margin, entry.time_under_limits().min(entry.time_needed()), selectors)
    }

    /// Puts in what the entry needs on one class of host, in place of the least on any.
    pub(super) fn narrow_to_class(&mut self, entry: &Entry, class: Option<&str>, host_limit: Option<Watts>) {
        let with_margin = host_limit.map_or(Watts::ZERO, |limit| entry.bounds_on_class(class).to_start_under(limit));
        self.amounts[WATTS] = entry.task.watts_on(class).0.thousandths() as f32;
        self.amounts[WITH_MARGIN] = with_margin.thousandths() as f32;
    }

    /// What a whole gang needs, or has room for. A member starts only with the rest, so no search for one host finds it.
    pub(super) fn of_gang(resources: Resources) -> Self {
        Self::new(resources, Watts::ZERO, Span::ZERO, NO_HOST)
    }

    pub(super) fn join(self, other: Self) -> Self {
        let least = |lane: usize| {
            if other.amounts[lane] < self.amounts[lane] { other.amounts[lane] } else { self.amounts[lane] }
        };
        Self { amounts: std::array::from_fn(least), selectors: self.selectors | other.selectors }
    }

    pub(super) fn may_fit(&self, room: &Self) -> bool {
        (0..7)
            .fold(self.selectors & room.selectors != 0, |fits, lane| fits & (self.amounts[lane] <= room.amounts[lane]))
    }
}
