use super::Sort;
use crate::placement::{Outlook, Policy, Round};

/// Starts one task per offer: the first that fits, in file order unless a sort is given.
pub struct FirstFit(pub Option<Sort>);

impl Policy for FirstFit {
    fn rank(&self, outlook: &Outlook<'_>) -> Vec<f64> {
        self.0.map_or_else(|| vec![0.0; outlook.entries.len()], |sort| sort.rank(outlook))
    }

    fn place(&mut self, round: &mut Round<'_, '_>) {
        for site in round.sites() {
            if let Some(first) = round.first_fit(site) {
                round.place(first, site);
                round.close(site);
            }
        }
    }
}
