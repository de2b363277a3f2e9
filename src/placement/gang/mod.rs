//! Placing a gang at the least network cost, which is YAO's: each pair of a parameter server and a worker costs 0 on
//! one host, 1 within a rack, 4 within a domain and 40 beyond. In a gang of one role, every pair counts.

mod exact;
mod problem;
mod search;
#[cfg(test)]
mod tests;

use self::exact::ExactResult;
use self::problem::{Arrangement, Assignment, Problem};
use super::{Admission, Entry, Room, Site};
use crate::resources::Resources;

/// Whether [`arrange`] would find a way. It is quicker where there is one.
pub(crate) fn fits(members: &[&Entry], sites: &[Site<'_>], admission: Admission<'_>) -> bool {
    let problem = Problem::new(members, sites, admission);
    problem.is_some_and(|problem| search::any(&problem).or_else(|| best(&problem)).is_some())
}

/// Finds a site for every instance of `members`, or for none. A small gang gets the best arrangement that there is.
pub(super) fn arrange(members: &[&Entry], sites: &[Site<'_>], admission: Admission<'_>) -> Option<Arrangement> {
    let problem = Problem::new(members, sites, admission)?;
    best(&problem).map(|assignments| problem.arrangement(assignments))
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

/// The least that all members need together.
pub(crate) fn least_need(members: &[&Entry]) -> Resources {
    members.iter().map(|member| member.task.least_need().times(member.task.instances)).sum()
}

fn best(problem: &Problem<'_>) -> Option<Vec<Assignment>> {
    // The exact search knows nothing of the shared limits, so what it finds is checked against them.
    match exact::solve(problem) {
        ExactResult::Best(assignments) if problem.is_affordable(&assignments) => Some(assignments),
        ExactResult::Impossible => None,
        _ => search::solve(problem),
    }
}
