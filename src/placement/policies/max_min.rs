use super::Sort;
use crate::placement::{Outlook, Policy, Round};

/// Fills each offer with the heaviest and the lightest task that fit, in turn.
pub struct MaxMin(pub Sort);

impl Policy for MaxMin {
    fn rank(&self, outlook: &Outlook<'_>) -> Vec<f64> {
        self.0.rank(outlook)
    }

    fn place(&mut self, round: &mut Round<'_, '_>) {
        for site in round.sites() {
            while let Some(heaviest) = round.last_fit(site) {
                round.place(heaviest, site);
                if let Some(lightest) = round.first_fit(site) {
                    round.place(lightest, site);
                }
            }
        }
    }
}
