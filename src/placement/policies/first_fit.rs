use super::Sort;
use crate::placement::{Policy, Round};
use crate::workload::Task;

/// Starts one task per offer: the first that fits, in file order unless a sort is given.
pub struct FirstFit(pub Option<Sort>);

impl Policy for FirstFit {
    fn rank(&self, task: &Task) -> i64 {
        self.0.map_or(0, |sort| sort.weight(task))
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
