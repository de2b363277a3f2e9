use super::Sort;
use crate::placement::{Policy, Round, SiteIndex};
use crate::workload::Task;

/// Fills each offer in turn, lightest tasks first.
pub struct BinPacking(pub Sort);

impl Policy for BinPacking {
    fn rank(&self, task: &Task) -> i64 {
        self.0.weight(task)
    }

    fn place(&mut self, round: &mut Round<'_, '_>) {
        for site in round.sites() {
            fill_from_lightest(round, site);
        }
    }
}

pub(super) fn fill_from_lightest(round: &mut Round<'_, '_>, site: SiteIndex) {
    while let Some(lightest) = round.first_fit(site) {
        round.place(lightest, site);
    }
}
