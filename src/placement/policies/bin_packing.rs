use super::Sort;
use crate::placement::{Outlook, Policy, Round, SiteIndex};

/// Fills each offer in turn, lightest tasks first.
pub struct BinPacking(pub Sort);

impl Policy for BinPacking {
    fn rank(&self, outlook: &Outlook<'_>) -> Vec<f64> {
        self.0.rank(outlook)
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
