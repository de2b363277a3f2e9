//! A good arrangement of a large gang: a greedy fill outward from each rack, then moves and swaps on the best few.

use std::cmp::Reverse;

use super::problem::{Assignment, Problem, Roles};
use crate::power::Allowance;
use crate::resources::Resources;

/// Tries at placing one member, for all the fills and for improving each of the best.
const FILL_STEPS: usize = 150_000;
const IMPROVING_STEPS: usize = 150_000;
const IMPROVED: usize = 3;
/// A small gang needs fewer: this many for each pair of its members.
const STEPS_PER_PAIR: usize = 64;

pub(super) fn solve(problem: &Problem<'_>) -> Option<Vec<Assignment>> {
    let map = Topology::new(problem);
    let mut trial = GangTrial::new(problem);
    let mut starts = Vec::new();
    for &rack in &map.racks_by_room {
        starts.extend([true, false].into_iter().filter_map(|mixed| trial.fill(map.outward_from(rack), mixed)));
        if trial.steps > FILL_STEPS.min(STEPS_PER_PAIR * problem.size().pow(2)) {
            break;
        }
    }
    if starts.is_empty() {
        starts.extend(trial.fill_frugally());
    }
    starts.sort_by_key(|(score, _)| *score);
    starts.dedup_by_key(|(score, _)| *score);
    let improved = starts.into_iter().take(IMPROVED).map(|(_, assignments)| trial.improve(assignments, &map));
    improved.min_by_key(|(score, _)| *score).map(|(_, assignments)| assignments)
}

/// Some arrangement, if a plain fill finds one.
pub(super) fn any(problem: &Problem<'_>) -> Option<Vec<Assignment>> {
    GangTrial::new(problem).fill_frugally().map(|(_, assignments)| assignments)
}

/// Hosts, racks and domains, each with the roomiest first.
struct Topology {
    spots_of_rack: Vec<Vec<usize>>,
    racks_by_room: Vec<usize>,
    racks_of_domain: Vec<Vec<usize>>,
    domains_by_room: Vec<usize>,
    domain_of_rack: Vec<usize>,
}

impl Topology {
    fn new(problem: &Problem<'_>) -> Self {
        let commonest = (0..problem.kinds.len()).max_by_key(|&kind| problem.kinds[kind].members.len()).unwrap_or(0);
        let count = |level: usize| problem.hosts.iter().map(|host| host.groups[level] + 1).max().unwrap_or(0);
        let mut rooms = [0, 1, 2].map(|level| vec![0; count(level)]);
        let mut domain_of_rack = vec![0; count(1)];
        for (host, groups) in problem.hosts.iter().map(|host| host.groups).enumerate() {
            let capacity = problem.capacity(commonest, host);
            for level in 0..3 {
                rooms[level][groups[level]] += capacity;
            }
            domain_of_rack[groups[1]] = groups[2];
        }
        let [mut hosts, mut racks_by_room, domains_by_room] = [0, 1, 2].map(|level| {
            let mut order: Vec<_> = (0..count(level)).collect();
            order.sort_by_key(|&group| Reverse(rooms[level][group]));
            order
        });
        hosts.sort_by_cached_key(|&host| (Reverse(rooms[0][host]), problem.score_of_assignment((commonest, host))));
        let mut spots_of_rack = vec![Vec::new(); count(1)];
        let mut racks_of_domain = vec![Vec::new(); count(2)];
        for host in hosts {
            spots_of_rack[problem.hosts[host].groups[1]].push(host);
        }
        for &rack in racks_by_room.iter() {
            racks_of_domain[domain_of_rack[rack]].push(rack);
        }
        // Each domain's best racks are tried before any domain's worst.
        let place = |&rack: &usize| {
            racks_of_domain[domain_of_rack[rack]].iter().take(64).take_while(|&&other| other != rack).count()
        };

        racks_by_room.sort_by_cached_key(place);
        Self { spots_of_rack, racks_by_room, racks_of_domain, domains_by_room, domain_of_rack }
    }

    /// The hosts of a rack, then of its domain, then of the rest.
    fn outward_from(&self, rack: usize) -> impl Iterator<Item = usize> {
        let home = self.domain_of_rack[rack];
        let domains =
            std::iter::once(home).chain(self.domains_by_room.iter().copied().filter(move |&domain| domain != home));
        let others =
            domains.flat_map(|domain| &self.racks_of_domain[domain]).copied().filter(move |&other| other != rack);
        std::iter::once(rack).chain(others).flat_map(|rack| &self.spots_of_rack[rack]).copied()
    }
}

/// Members that are assigned for a trial. It is empty again after each.
struct GangTrial<'p> {
    problem: &'p Problem<'p>,
    rooms: Vec<Resources>,
    allowance: Allowance,
    /// By level and group.
    roles: [Vec<Roles>; 3],
    score: i64,
    steps: usize,
}

impl<'p> GangTrial<'p> {
    fn new(problem: &'p Problem<'p>) -> Self {
        let rooms: Vec<_> = problem.hosts.iter().map(|host| host.site.room).collect();
        let roles = std::array::from_fn(|_| vec![Roles::default(); rooms.len()]);
        Self { problem, rooms, allowance: problem.allowance.clone(), roles, score: 0, steps: 0 }
    }

    fn count(&mut self, (kind, host): Assignment, change: i64) {
        for (level, group) in self.problem.hosts[host].groups.into_iter().enumerate() {
            let roles = &mut self.roles[level][group];
            self.score -= self.problem.score_of_group(level, *roles);
            roles[self.problem.kinds[kind].role] += change;
            self.score += self.problem.score_of_group(level, *roles);
        }
        self.score += change * self.problem.score_of_assignment((kind, host));
    }

    /// Says whether the member fits.
    fn add(&mut self, assignment: Assignment) -> bool {
        self.steps += 1;
        let (_, host) = assignment;
        let Some(need) = self.problem.need(assignment).filter(|need| need.fits_in(&self.rooms[host])) else {
            return false;
        };
        if !self.allowance.take(self.problem.hosts[host].site.power, self.problem.charge(assignment)) {
            return false;
        }
        self.rooms[host] -= need;
        self.count(assignment, 1);
        true
    }

    fn remove(&mut self, assignment: Assignment) {
        let need = self.problem.need(assignment).unwrap_or_default();
        self.rooms[assignment.1] += need;
        self.allowance.give_back(self.problem.hosts[assignment.1].site.power, self.problem.charge(assignment));
        self.count(assignment, -1);
    }

    /// Ends a trial, and gives its score if it assigned everyone.
    fn conclude(&mut self, assignments: Vec<Assignment>) -> Option<(i64, Vec<Assignment>)> {
        let score = self.score;

        for &assignment in assignments.iter() {
            self.remove(assignment);
        }
        (assignments.len() == self.problem.size()).then_some((score, assignments))
    }

    /// Fills each host in turn: with the kinds `mixed` in proportion, or else servers first.
    fn fill(&mut self, hosts: impl Iterator<Item = usize>, mixed: bool) -> Option<(i64, Vec<Assignment>)> {
        let kinds = &self.problem.kinds;
        let turn = |kind: usize, nth: usize| {
            if mixed { (2 * nth + 1) * 4096 / kinds[kind].members.len() } else { kinds[kind].role }
        };
        let instances =
            (0..kinds.len()).flat_map(|kind| (0..kinds[kind].members.len()).map(move |nth| (turn(kind, nth), kind)));
        let mut unseated: Vec<_> = instances.collect();
        unseated.sort_unstable();
        let mut assignments = Vec::new();
        let mut misfit_on = vec![usize::MAX; kinds.len()];
        for host in hosts {
            unseated.retain(|&(_, kind)| {
                let fits = misfit_on[kind] != host && self.add((kind, host));
                if fits {
                    assignments.push((kind, host))
                } else {
                    misfit_on[kind] = host
                }
                !fits
            });
            if unseated.is_empty() {
                break;
            }
        }
        self.conclude(assignments)
    }

    /// For a tight fit, whatever the network costs: the kind with least room goes first, where it draws least.
    fn fill_frugally(&mut self) -> Option<(i64, Vec<Assignment>)> {
        let problem = self.problem;
        let mut assignments = Vec::new();
        let mut kinds: Vec<_> = (0..problem.kinds.len()).collect();
        let mut hosts: Vec<_> = (0..self.rooms.len()).collect();
        let room_for = |kind: usize| {
            let count = |&host: &usize| problem.need((kind, host)).map_or(0, |need| need.count_in(&self.rooms[host]));
            hosts.iter().map(count).fold(0, u32::saturating_add)
        };
        kinds.sort_by_cached_key(|&kind| room_for(kind));
        for kind in kinds {
            hosts
                .sort_by_cached_key(|&host| problem.need((kind, host)).map(|need| (need.watts, self.rooms[host].gpus)));
            let wanted = assignments.len() + problem.kinds[kind].members.len();
            for &host in &hosts {
                while assignments.len() < wanted && self.add((kind, host)) {
                    assignments.push((kind, host));
                }
            }
        }
        self.conclude(assignments)
    }

    fn improve(&mut self, mut assignments: Vec<Assignment>, map: &Topology) -> (i64, Vec<Assignment>) {
        for &assignment in assignments.iter() {
            self.add(assignment);
        }
        let limit = self.steps + IMPROVING_STEPS;
        loop {
            let before = self.score;
            assignments.sort_unstable_by_key(|&(kind, host)| (host, kind));
            self.swap_roles(&mut assignments, limit);
            let racks = (0..map.spots_of_rack.len()).filter(|&rack| self.roles[1][rack] != [0, 0]);
            let nearby: Vec<_> = racks.flat_map(|rack| &map.spots_of_rack[rack]).copied().collect();
            assignments.sort_unstable_by_key(|&(kind, host)| (host, kind));
            for together in assignments.chunk_by_mut(|a, b| a.1 == b.1) {
                self.relocate(together, &nearby, limit);
                for alike in together.chunk_by_mut(|a, b| a == b) {
                    self.relocate(&mut alike[..1], &nearby, limit);
                }
            }
            if self.score == before {
                return self.conclude(assignments).unwrap_or_default();
            }
        }
    }

    /// Moves members to other hosts if that fits and lowers the score, and says whether it did.
    fn try_moving(&mut self, from: &[Assignment], to: &[Assignment]) -> bool {
        let before = self.score;
        for &assignment in from.iter() {
            self.remove(assignment);
        }
        let added = to.iter().take_while(|&&assignment| self.add(assignment)).count();
        let is_better = added == to.len() && self.score < before;
        if !is_better {
            for &assignment in to[..added].iter() {
                self.remove(assignment);
            }
            for &assignment in from.iter() {
                self.add(assignment);
            }
        }
        is_better
    }

    fn relocate(&mut self, assignments: &mut [Assignment], nearby: &[usize], limit: usize) {
        let need: Resources =
            assignments.iter().map(|&(kind, _)| self.problem.kinds[kind].entry.task.least_need()).sum();
        for &host in nearby {
            if self.steps < limit && need.fits_in(&self.rooms[host]) {
                let moved: Vec<_> = assignments.iter().map(|&(kind, _)| (kind, host)).collect();
                if self.try_moving(assignments, &moved) {
                    assignments.copy_from_slice(&moved);
                }
            }
        }
    }

    fn swap_roles(&mut self, assignments: &mut [Assignment], limit: usize) {
        let is_server = |&at: &usize| self.problem.kinds[assignments[at].0].role == 0;
        let (servers, mut workers): (Vec<_>, Vec<_>) = (0..assignments.len()).partition(is_server);
        workers.dedup_by_key(|at| assignments[*at]);
        for (server, &worker) in
            servers.into_iter().flat_map(|server| workers.iter().map(move |worker| (server, worker)))
        {
            let one = assignments[server];
            let other = assignments[worker];
            let swapped = [(one.0, other.1), (other.0, one.1)];
            if self.steps < limit && one.1 != other.1 && self.try_moving(&[one, other], &swapped) {
                [assignments[server], assignments[worker]] = swapped;
            }
        }
    }
}
