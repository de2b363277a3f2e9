use super::Sort;
use super::bin_packing::fill_from_lightest;
use crate::placement::{Outlook, Policy, Round};

/// Starts one instance of the heaviest task that fits an offer, then fills the rest lightest first.
pub struct MaxGreedyMins(pub Sort);

impl Policy for MaxGreedyMins {
    fn rank(&self, outlook: &Outlook<'_>) -> Vec<f64> {
        self.0.rank(outlook)
    }

    fn place(&mut self, round: &mut Round<'_, '_>) {
        for site in round.sites() {
            if let Some(heaviest) = round.last_fit(site) {
                round.place(heaviest, site);
                fill_from_lightest(round, site);
            }
        }
    }
}
