//! Telling which of many gangs fit the same sites. Most are ruled out by a summary, or fit the first few sites.

use std::borrow::Cow;
use std::cmp::Reverse;

use super::{SiteSummary, fits};
use crate::placement::{Admission, Entry, Site, SiteLookup};
use crate::resources::{Resource, Resources};
use crate::units::Span;

pub(crate) struct GangSites<'a> {
    /// The roomiest come first.
    lookup: SiteLookup<'a>,
    summary: SiteSummary<'a>,
}

impl<'a> GangSites<'a> {
    pub(crate) fn new(mut sites: Vec<Site<'a>>, admission: Admission<'_>) -> Self {
        let allowance = admission.allowance(Span::ZERO);
        let room = |site: &Site<'_>| admission.room_within(site, Span::ZERO, &allowance);
        let most = sites.iter().map(room).fold(Resources::default(), Resources::each_max);
        sites.sort_by_cached_key(|site| Reverse(roominess(&room(site), &most)));
        Self { summary: SiteSummary::new(&sites, admission, Span::ZERO), lookup: SiteLookup::new(sites) }
    }

    /// Those that some member may run on, and perhaps more.
    pub(crate) fn for_gang(&self, members: &[&Entry]) -> Cow<'_, [Site<'a>]> {
        self.lookup.for_gang(members)
    }

    /// `admission` may leave less than the one that [`Self::new`] had, but not more.
    pub(crate) fn fit(&self, members: &[&Entry], admission: Admission<'_>) -> bool {
        self.summary.may_hold(members, admission) && fits(members, &self.for_gang(members), admission)
    }
}

/// In thousandths of the `most` that any site has, by the scarcest of the resources that every task needs.
fn roominess(room: &Resources, most: &Resources) -> u32 {
    let share = |resource| room.thousandths(resource) as f64 / most.thousandths(resource).max(1) as f64;
    (1000.0 * share(Resource::Cpu).min(share(Resource::Ram)).min(share(Resource::Watts))) as u32
}
