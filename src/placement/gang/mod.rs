//! Placing a gang at the least network cost, which is YAO's: each pair of a parameter server and a worker costs 0 on
//! one host, 1 within a rack, 4 within a domain and 40 beyond. In a gang of one role, every pair counts.

mod candidates;
mod exact;
mod failures;
mod first_fit;
mod problem;
mod search;
mod sites;
mod summary;
#[cfg(test)]
mod tests;
mod upkeep;

pub(crate) use self::candidates::GangCandidates;
use self::exact::ExactResult;
pub(crate) use self::failures::FailedSearches;
use self::first_fit::first_fit;
use self::problem::{Arrangement, Assignment, Problem, longest, score_of_fullness};
pub(crate) use self::sites::GangSites;
pub(crate) use self::summary::SiteSummary;
pub(crate) use self::upkeep::{arrange_with_upkeep, fits_with_upkeep};
use super::{Admission, Entry, Room, Site, SiteIndex, least_need_of_gang};
use crate::units::Span;

/// Sites that are tried alone, before the search over all.
const MAX_TRIED_ALONE: usize = 4;
const PAUSE_PER_HOST: Span = Span::from_thousandths(2);

/// How long to wait after searches that have gone over so many hosts in all, so that they take a small part of the time on
/// any cluster.
pub(crate) fn pause_after(searched: usize) -> Span {
    PAUSE_PER_HOST.times(searched as i64)
}

/// Whether [`arrange`] would find a way. It is quicker where there is one, above all among the first sites.
pub(crate) fn fits(members: &[&Entry], sites: &[Site<'_>], admission: Admission<'_>) -> bool {
    arrange_somehow(members, sites, admission).is_some()
}

/// The assignments of some [`Arrangement`], whatever the network costs.
fn arrange_somehow(
    members: &[&Entry],
    sites: &[Site<'_>],
    admission: Admission<'_>,
) -> Option<Vec<(usize, SiteIndex)>> {
    first_fit(members, sites, admission).or_else(|| {
        let problem = may_hold(members, sites, admission).then(|| Problem::new(members, sites, admission))??;
        let assignments = search::any(&problem).or_else(|| best(&problem))?;
        Some(problem.arrangement(assignments).assignments)
    })
}

/// Finds a site for every instance of `members`, or for none. A small gang gets the best arrangement that there is.
pub(super) fn arrange(members: &[&Entry], sites: &[Site<'_>], admission: Admission<'_>) -> Option<Arrangement> {
    let arrange_on = |sites| {
        let problem = Problem::new(members, sites, admission)?;
        // The search can miss a tight fit, and a gang that `fits` must not wait for ever.
        let assignments = best(&problem).or_else(|| problem.assignments_of(&first_fit(members, sites, admission)?))?;
        Some(problem.arrangement(assignments))
    };
    // Nothing beats one host for all, and of those the fullest.
    let need = least_need_of_gang(members);
    let score = |site: &Site<'_>| -> i64 {
        members.iter().map(|member| i64::from(member.task.instances) * score_of_fullness(member.task.need, site)).sum()
    };
    let mut roomy: Vec<_> =
        (0..sites.len()).filter(|&at| need.fits_in(&sites[at].room)).map(|at| (score(&sites[at]), at)).collect();
    for _ in 0..MAX_TRIED_ALONE.min(roomy.len()) {
        let fullest = (0..roomy.len()).min_by_key(|&place| roomy[place])?;
        let (_, at) = roomy.swap_remove(fullest);
        if let Some(mut arrangement) = arrange_on(&sites[at..=at]) {
            arrangement.assignments.iter_mut().for_each(|(_, site)| *site = at);
            return Some(arrangement);
        }
    }
    may_hold(members, sites, admission).then(|| arrange_on(sites))?
}

fn may_hold(members: &[&Entry], sites: &[Site<'_>], admission: Admission<'_>) -> bool {
    SiteSummary::new(sites, admission, longest(members, Entry::time_needed)).may_hold(members, admission)
}

/// What the best arrangement takes.
pub(crate) fn room_for(members: &[&Entry], sites: &[Site<'_>], admission: Admission<'_>) -> Option<Room> {
    let mut room = Room::default();
    for (member, site) in arrange(members, sites, admission)?.assignments {
        let entry = members[member];
        let site = &sites[site];
        room.add(site, entry.task.need_on(site.host), admission.margin(entry, site));
    }
    Some(room)
}

fn best(problem: &Problem<'_>) -> Option<Vec<Assignment>> {
    // The exact search knows nothing of the shared limits, so what it finds is checked against them.
    match exact::solve(problem) {
        ExactResult::Best(assignments) if problem.is_affordable(&assignments) => Some(assignments),
        ExactResult::Impossible => None,
        _ => search::solve(problem),
    }
}
