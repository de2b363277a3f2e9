//! The pools in which a search has found room for no gang, so that it is not repeated until something changes.

use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::fast::FixedState;

use crate::placement::gang_index::GangIndex;
use crate::placement::{Admission, Site, SiteIndex};
use crate::resources::Resources;
use crate::units::{Span, Time};

/// A pool is searched again after this even if it seems unchanged, since what a later limit leaves may have grown.
const MAX_REST: Span = Span::whole(60);

/// By pool: its digest when the search failed, and until when that counts.
#[derive(Debug, Default)]
pub(crate) struct FailedSearches(Vec<Option<(u64, Time)>>);

/// A pool that is worth a search, as it is now.
pub(crate) struct OpenPool {
    pub sites: Vec<SiteIndex>,
    pub room: Resources,
    /// Of its gangs, and of the room on each site.
    digest: u64,
}

impl FailedSearches {
    /// By pool, with `None` for one that has no sites, or is as it was when a search last failed.
    pub(crate) fn changed_pools(
        &mut self,
        index: &GangIndex,
        all: &[Site<'_>],
        admission: Admission<'_>,
        now: Time,
    ) -> Vec<Option<OpenPool>> {
        let allowance = admission.allowance(Span::ZERO);
        let pools = index.sites_by_pool(all.iter().map(|site| site.host));
        self.0.resize(pools.len(), None);
        let open = |(id, (sites, failure)): (usize, (Vec<SiteIndex>, &mut Option<_>))| {
            let mut hasher = FixedState::default().build_hasher();
            let rooms = sites.iter().map(|&at| admission.room_within(&all[at], Span::ZERO, &allowance));
            let room = rooms.inspect(|room| room.hash(&mut hasher)).reduce(|a, b| a + b);
            let room = room.map(|room| room.with_watts(room.watts.min(allowance.total())));
            (room, index.version_of(id)).hash(&mut hasher);
            let digest = hasher.finish();
            *failure = failure.filter(|&(then, until)| then == digest && now < until);
            room.filter(|_| failure.is_none()).map(|room| OpenPool { sites, room, digest })
        };
        pools.into_iter().zip(&mut self.0).enumerate().map(open).collect()
    }

    /// No gang fits in any of these.
    pub(crate) fn note(&mut self, pools: &[Option<OpenPool>], now: Time) {
        for (failure, pool) in self.0.iter_mut().zip(pools) {
            *failure = pool.as_ref().map(|pool| (pool.digest, now + MAX_REST)).or(*failure);
        }
    }

    /// When a pool is next worth a search though nothing has changed.
    pub(crate) fn next_retry(&self, now: Time) -> Option<Time> {
        self.0.iter().flatten().map(|&(_, until)| until).filter(|&until| until > now).min()
    }

    /// Something has changed that no digest shows.
    pub(crate) fn forget(&mut self) {
        self.0.clear();
    }
}
