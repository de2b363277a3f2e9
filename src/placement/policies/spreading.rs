//! Policies that give each task, in queue order, to the least loaded site that has room for it.

use std::collections::BTreeSet;

use crate::placement::{Outlook, Policy, Round, Site};
use crate::resources::{Resource, Resources};

/// Lotus's: tasks in file order, and load as the dominant share of a host's cores, RAM, GPUs and watts.
pub struct LowestUtilization;

impl Policy for LowestUtilization {
    fn rank(&self, outlook: &Outlook<'_>) -> Vec<f64> {
        vec![0.0; outlook.entries.len()]
    }

    fn place(&mut self, round: &mut Round<'_, '_>) {
        spread(round, |site| {
            let used = Resources { disk: Default::default(), ports: 0, ..site.host.total.saturating_sub(site.room) };
            (used.dominant_share_of(&site.host.total), &*site.host.name)
        });
    }
}

/// SALOME YACS's: tasks with most cores first, and load as the share of a host's cores. Ties go to the earliest offer.
pub struct MostCores;

impl Policy for MostCores {
    fn rank(&self, outlook: &Outlook<'_>) -> Vec<f64> {
        outlook.entries.iter().map(|entry| -entry.task.need.cpu.as_f64()).collect()
    }

    fn place(&mut self, round: &mut Round<'_, '_>) {
        spread(round, |site| {
            (site.host.total.saturating_sub(site.room).shares_of(&site.host.total)[Resource::Cpu as usize], "")
        });
    }
}

/// `load` gives a site's load, and a name that breaks ties.
fn spread<'a>(round: &mut Round<'_, 'a>, load: impl Fn(&Site<'a>) -> (f64, &'a str)) {
    // The bits of a float that is not negative sort as the float does.
    let key = |round: &Round<'_, 'a>, site| {
        let (load, name) = load(round.site(site));
        (load.to_bits(), name, site)
    };
    let mut by_load: BTreeSet<_> = round.sites().map(|site| key(round, site)).collect();
    let mut next = round.waiting().next();
    while let Some(position) = next {
        if let Some(&chosen @ (.., site)) = by_load.iter().find(|(.., site)| round.fit(position, *site).is_some()) {
            round.place(position, site);
            by_load.remove(&chosen);
            by_load.insert(key(round, site));
            next = round.waiting_from(position).next();
        } else {
            // The index skips all the tasks that fit nowhere, and full sites drop out.
            next = None;
            by_load.retain(|&(.., site)| {
                let first = round.first_fit(site);
                next = next.into_iter().chain(first).min();
                first.is_some()
            });
        }
    }
}
