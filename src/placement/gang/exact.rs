//! The best arrangement, by dynamic programming up the tree of hosts, racks and domains.
//!
//! A state is a count of each kind of member, as one number in mixed radix. For each part of the tree, a table has the
//! least score with which that part can take each state.

use std::collections::BTreeMap;

use super::problem::{Assignment, Problem, Roles};
use crate::resources::Resources;

const MAX_STATES: usize = 4096;
/// The limit on states times hosts, which is the size of the tables.
const MAX_CELLS: usize = 200_000;
const MAX_STEPS: usize = 4_000_000;

pub(super) enum ExactResult {
    Best(Vec<Assignment>),
    Impossible,
    TooLarge,
}

struct ScoreTable {
    /// Of the states that can be assigned.
    scores: Vec<(usize, i64)>,
    origin: Origin,
}

enum Origin {
    Host(usize),
    /// Each part, with a table from the combined state of it and the earlier parts to its own share of that state.
    Parts(Vec<(Origin, Vec<u16>)>),
}

struct Solver<'p> {
    problem: &'p Problem<'p>,
    /// By state: its counts as bit fields, each under a spare bit, so that one subtraction compares them all.
    packed: Vec<u64>,
    spare_bits: u64,
    roles: Vec<Roles>,
    steps: usize,
}

pub(super) fn solve(problem: &Problem<'_>) -> ExactResult {
    let states = problem.kinds.iter().try_fold(1usize, |states, kind| states.checked_mul(kind.members.len() + 1));
    if states.is_none_or(|states| states > MAX_STATES || states * problem.hosts.len() > MAX_CELLS) {
        return ExactResult::TooLarge;
    }
    let mut solver = Solver::new(problem);
    let Some(ScoreTable { scores, origin }) = solver.table(3, (0..problem.hosts.len()).collect()) else {
        return ExactResult::TooLarge;
    };
    let whole = solver.packed.len() - 1;
    let mut assignments = Vec::new();
    if scores.iter().all(|(state, _)| *state != whole) {
        return ExactResult::Impossible;
    }
    solver.trace(&origin, whole, &mut assignments);
    ExactResult::Best(assignments)
}

impl<'p> Solver<'p> {
    fn new(problem: &'p Problem<'p>) -> Self {
        let mut packed = vec![0u64];
        let mut roles = vec![Roles::default()];
        let mut spare_bits = 0;
        let mut shift = 0;
        for kind in &problem.kinds {
            let most = kind.members.len() as u64;
            let earlier = packed.len();
            for (count, state) in (1..=most).flat_map(|count| (0..earlier).map(move |state| (count, state))) {
                packed.push(packed[state] | count << shift);
                roles.push(std::array::from_fn(|role| {
                    roles[state][role] + if role == kind.role { count as i64 } else { 0 }
                }));
            }
            shift += most.ilog2() + 2;
            spare_bits |= 1 << (shift - 1);
        }
        Self { problem, packed, spare_bits, roles, steps: 0 }
    }

    /// For one host, rack, domain or cluster (`level` 0 to 3). `None` once the steps have run out.
    fn table(&mut self, level: usize, hosts: Vec<usize>) -> Option<ScoreTable> {
        let mut table = if level == 0 { self.of_host(hosts[0]) } else { self.of_parts(level, hosts)? };
        for (state, score) in table.scores.iter_mut().filter(|_| level < 3) {
            *score += self.problem.score_of_group(level, self.roles[*state]);
        }
        Some(table)
    }

    fn of_host(&self, host: usize) -> ScoreTable {
        let mut assigned: Vec<(usize, i64, Resources)> = vec![(0, 0, self.problem.hosts[host].site.room)];
        let mut stride = 1;
        for (kind, members) in self.problem.kinds.iter().map(|kind| kind.members.len()).enumerate() {
            if let Some(need) = self.problem.need((kind, host)) {
                let each = self.problem.score_of_assignment((kind, host));
                for (state, score, room) in assigned.clone() {
                    let counts = 1..=need.count_in(&room).min(members as u32);
                    assigned.extend(
                        counts
                            .map(|n| (state + stride * n as usize, score + each * i64::from(n), room - need.times(n))),
                    );
                }
            }
            stride *= members + 1;
        }
        ScoreTable {
            scores: assigned.into_iter().map(|(state, score, _)| (state, score)).collect(),
            origin: Origin::Host(host),
        }
    }

    fn of_parts(&mut self, level: usize, hosts: Vec<usize>) -> Option<ScoreTable> {
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for host in hosts {
            groups.entry(self.problem.hosts[host].groups[level - 1]).or_default().push(host);
        }
        let mut scores = vec![(0, 0)];
        let mut parts = Vec::new();
        let whole = self.packed.len() - 1;
        for hosts in groups.into_values() {
            let part = self.table(level - 1, hosts)?;
            self.steps += scores.len() * part.scores.len();
            if self.steps > MAX_STEPS {
                return None;
            }
            let mut best = vec![i64::MAX; whole + 1];
            let mut taken = vec![0; whole + 1];
            for &(added, score) in &part.scores {
                let rest = self.packed[whole - added] | self.spare_bits;
                for &(state, before) in &scores {
                    if (rest - self.packed[state]) & self.spare_bits == self.spare_bits
                        && before + score < best[state + added]
                    {
                        best[state + added] = before + score;
                        taken[state + added] = added as u16;
                    }
                }
            }
            scores = best.into_iter().enumerate().filter(|(_, score)| *score < i64::MAX).collect();
            parts.push((part.origin, taken));
        }
        Some(ScoreTable { scores, origin: Origin::Parts(parts) })
    }

    fn trace(&self, origin: &Origin, mut state: usize, assignments: &mut Vec<Assignment>) {
        match origin {
            Origin::Host(host) => {
                for (kind, radix) in self.problem.kinds.iter().map(|kind| kind.members.len() + 1).enumerate() {
                    assignments.extend(std::iter::repeat_n((kind, *host), state % radix));
                    state /= radix;
                }
            }
            Origin::Parts(parts) => {
                for (part, taken) in parts.iter().rev() {
                    let taken = usize::from(taken[state]);
                    self.trace(part, taken, assignments);
                    state -= taken;
                }
            }
        }
    }
}
