//! Arranging a gang where hosts sleep, so that each host which it takes must be paid for too.

use std::collections::BTreeSet;

use super::{arrange, arrange_somehow, fits};
use crate::placement::{Admission, Entry, Site, SiteIndex};
use crate::units::{Span, Watts};

/// As [`fits`], under limits that count all hosts as off that can be.
pub(crate) fn fits_with_upkeep(members: &[&Entry], sites: &[Site<'_>], admission: Admission<'_>) -> bool {
    let upkeep = || Vec::from_iter(sites.iter().map(|site| site.power.upkeep));
    arrange_somehow(members, sites, admission).is_some_and(|assignments| {
        is_affordable(&assignments, members, sites, |at| sites[at].power.upkeep, admission)
            || arrange_with_upkeep(members, sites, &upkeep(), admission).is_some()
    })
}

/// Takes the first sites that will do. If the limits cannot pay the `upkeep` of those, it tries the cheapest.
pub(crate) fn arrange_with_upkeep(
    members: &[&Entry],
    sites: &[Site<'_>],
    upkeep: &[Watts],
    admission: Admission<'_>,
) -> Option<Vec<(usize, SiteIndex)>> {
    let sorted_by = |cost: &dyn Fn(SiteIndex) -> f64| {
        let mut order = Vec::from_iter(0..sites.len());
        order.sort_by(|&a, &b| cost(a).total_cmp(&cost(b)));
        order
    };
    let free_first = |at: SiteIndex| f64::from(upkeep[at] > Watts::ZERO);
    let of_host = |at: SiteIndex| upkeep[at].as_f64();
    let of_core = |at: SiteIndex| of_host(at) / sites[at].host.total.cpu.as_f64().max(1.0);
    let mut tried = Vec::new();
    for cost in [&free_first as &dyn Fn(SiteIndex) -> f64, &of_host, &of_core] {
        let order = sorted_by(cost);
        if tried.contains(&order) {
            continue;
        }
        let ordered: Vec<_> = order.iter().map(|&at| sites[at]).collect();
        let free = order.partition_point(|&at| upkeep[at] == Watts::ZERO);
        let on_first = arrange_on_first(members, &ordered, free, admission)?;
        let assignments: Vec<_> = on_first.into_iter().map(|(member, at)| (member, order[at])).collect();
        if is_affordable(&assignments, members, sites, |at| upkeep[at], admission) {
            return Some(assignments);
        }
        tried.push(order);
    }
    None
}

/// On the first sites, which are `free`, and the fewest after them with which it fits.
fn arrange_on_first(
    members: &[&Entry],
    sites: &[Site<'_>],
    free: usize,
    admission: Admission<'_>,
) -> Option<Vec<(usize, SiteIndex)>> {
    let fits_first = |count: usize| fits(members, &sites[..count], admission);
    let with_more = || {
        let counts = Vec::from_iter(free + 1..sites.len());
        let fewest = free + 1 + counts.partition_point(|&count| !fits_first(count));
        Some(arrange(members, &sites[..fewest], admission)?.assignments)
    };
    arrange_somehow(members, &sites[..free], admission)
        .or_else(|| (free < sites.len() && fits_first(sites.len())).then(with_more)?)
}

fn is_affordable(
    assignments: &[(usize, SiteIndex)],
    members: &[&Entry],
    sites: &[Site<'_>],
    upkeep: impl Fn(SiteIndex) -> Watts,
    admission: Admission<'_>,
) -> bool {
    let mut allowance = admission.allowance(Span::ZERO);
    let mut paid = BTreeSet::new();
    assignments.iter().all(|&(member, at)| {
        let unpaid = if paid.insert(at) { upkeep(at) } else { Watts::ZERO };
        allowance.take(sites[at].power, unpaid + admission.charge(members[member], &sites[at]))
    })
}
