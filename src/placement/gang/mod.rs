//! Seating a gang at the least network cost, which is YAO's: each pair of a parameter server and a worker costs 0 on
//! one host, 1 within a rack, 4 within a domain and 40 beyond. In a gang of one role, every pair counts.

mod exact;
mod problem;
mod search;

use self::problem::{Problem, Seat};
use super::{Entry, Limits, Site, SiteIndex};

#[derive(Debug, Clone, PartialEq)]
pub struct Arrangement {
    /// One for each instance: its task's place among the members, and its site.
    pub seats: Vec<(usize, SiteIndex)>,
    pub network_cost: i64,
    /// Breaks ties: the hosts used, less how full each member's host is, over the number of members.
    pub crowding: f64,
}

/// Whether [`arrange`] would find a way. It is quicker where there is one.
pub fn fits(members: &[&Entry], sites: &[Site<'_>], limits: Limits<'_>) -> bool {
    by_any_way(members, sites, limits, |problem| search::any(problem).or_else(|| best(problem))).is_some()
}

/// Seats every instance of `members`, or none. A small gang gets the best arrangement that there is.
pub fn arrange(members: &[&Entry], sites: &[Site<'_>], limits: Limits<'_>) -> Option<Arrangement> {
    by_any_way(members, sites, limits, |problem| best(problem).map(|seats| problem.arrangement(seats)))
}

fn by_any_way<T>(
    members: &[&Entry],
    sites: &[Site<'_>],
    limits: Limits<'_>,
    solve: impl Fn(&Problem<'_>) -> Option<T>,
) -> Option<T> {
    limits.ways().find_map(|way| {
        let sites: Vec<_> = sites.iter().map(|&site| way.view(site)).collect();
        solve(&Problem::new(members, &sites, way.headroom)?)
    })
}

fn best(problem: &Problem<'_>) -> Option<Vec<Seat>> {
    // The exact search knows nothing of the budget, which matters only where hosts differ in draw.
    match exact::solve(problem) {
        exact::Outcome::Best(seats) if problem.draw(&seats) <= problem.headroom => Some(seats),
        exact::Outcome::Impossible => None,
        _ => search::solve(problem),
    }
}
