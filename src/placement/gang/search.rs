//! A good arrangement of a large gang: a greedy fill outward from each rack, then moves and swaps on the best few.

use std::cmp::Reverse;

use super::problem::{Problem, Roles, Seat};
use crate::power::Allowance;
use crate::resources::Resources;

/// Tries at seating one member, for all the fills and for improving each of the best.
const FILL_STEPS: usize = 150_000;
const IMPROVING_STEPS: usize = 150_000;
const IMPROVED: usize = 3;

pub(super) fn solve(problem: &Problem<'_>) -> Option<Vec<Seat>> {
    let (map, mut layout, mut starts) = (Topology::new(problem), Layout::new(problem), Vec::new());
    for &rack in &map.racks_by_room {
        starts.extend([true, false].into_iter().filter_map(|mixed| layout.fill(map.outward_from(rack), mixed)));
        if layout.steps > FILL_STEPS {
            break;
        }
    }
    if starts.is_empty() {
        starts.extend(layout.fill_frugally());
    }
    starts.sort_by_key(|(score, _)| *score);
    starts.dedup_by_key(|(score, _)| *score);
    let improved = starts.into_iter().take(IMPROVED).map(|(_, seats)| layout.improve(seats, &map));
    improved.min_by_key(|(score, _)| *score).map(|(_, seats)| seats)
}

/// Some arrangement, if a plain fill finds one.
pub(super) fn any(problem: &Problem<'_>) -> Option<Vec<Seat>> {
    Layout::new(problem).fill_frugally().map(|(_, seats)| seats)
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
        let count = |level: usize| problem.spots.iter().map(|spot| spot.groups[level] + 1).max().unwrap_or(0);
        let mut rooms = [0, 1, 2].map(|level| vec![0; count(level)]);
        let mut domain_of_rack = vec![0; count(1)];
        for (spot, groups) in problem.spots.iter().map(|spot| spot.groups).enumerate() {
            let capacity = problem.capacity(commonest, spot);
            (0..3).for_each(|level| rooms[level][groups[level]] += capacity);
            domain_of_rack[groups[1]] = groups[2];
        }
        let [mut spots, mut racks_by_room, domains_by_room] = [0, 1, 2].map(|level| {
            let mut order: Vec<_> = (0..count(level)).collect();
            order.sort_by_key(|&group| Reverse(rooms[level][group]));
            order
        });
        spots.sort_by_cached_key(|&spot| (Reverse(rooms[0][spot]), problem.score_of_seat((commonest, spot))));
        let (mut spots_of_rack, mut racks_of_domain) = (vec![Vec::new(); count(1)], vec![Vec::new(); count(2)]);
        spots.into_iter().for_each(|spot| spots_of_rack[problem.spots[spot].groups[1]].push(spot));
        racks_by_room.iter().for_each(|&rack| racks_of_domain[domain_of_rack[rack]].push(rack));
        // Each domain's best racks are tried before any domain's worst.
        let place = |&rack: &usize| {
            racks_of_domain[domain_of_rack[rack]].iter().take(64).take_while(|&&other| other != rack).count()
        };

        racks_by_room.sort_by_cached_key(place);
        Self { spots_of_rack, racks_by_room, racks_of_domain, domains_by_room, domain_of_rack }
    }

    /// The spots of a rack, then of its domain, then of the rest.
    fn outward_from(&self, rack: usize) -> impl Iterator<Item = usize> {
        let home = self.domain_of_rack[rack];
        let domains =
            std::iter::once(home).chain(self.domains_by_room.iter().copied().filter(move |&domain| domain != home));
        let others =
            domains.flat_map(|domain| &self.racks_of_domain[domain]).copied().filter(move |&other| other != rack);
        std::iter::once(rack).chain(others).flat_map(|rack| &self.spots_of_rack[rack]).copied()
    }
}

/// Members that are seated for a trial. It is empty again after each.
struct Layout<'p> {
    problem: &'p Problem<'p>,
    rooms: Vec<Resources>,
    allowance: Allowance,
    /// By level and group.
    roles: [Vec<Roles>; 3],
    score: i64,
    steps: usize,
}

impl<'p> Layout<'p> {
    fn new(problem: &'p Problem<'p>) -> Self {
        let rooms: Vec<_> = problem.spots.iter().map(|spot| spot.site.room).collect();
        let roles = std::array::from_fn(|_| vec![Roles::default(); rooms.len()]);
        Self { problem, rooms, allowance: problem.allowance.clone(), roles, score: 0, steps: 0 }
    }

    fn count(&mut self, (kind, spot): Seat, change: i64) {
        for (level, group) in self.problem.spots[spot].groups.into_iter().enumerate() {
            let roles = &mut self.roles[level][group];
            self.score -= self.problem.score_of_group(level, *roles);
            roles[self.problem.kinds[kind].role] += change;
            self.score += self.problem.score_of_group(level, *roles);
        }
        self.score += change * self.problem.score_of_seat((kind, spot));
    }

    /// Says whether the member fits.
    fn add(&mut self, seat: Seat) -> bool {
        self.steps += 1;
        let (_, spot) = seat;
        let Some(need) = self.problem.need(seat).filter(|need| need.fits_in(&self.rooms[spot])) else { return false };
        if !self.allowance.take(self.problem.spots[spot].site.power, self.problem.charge(seat, &need)) {
            return false;
        }
        self.rooms[spot] -= need;
        self.count(seat, 1);
        true
    }

    fn remove(&mut self, seat: Seat) {
        let need = self.problem.need(seat).unwrap_or_default();
        self.rooms[seat.1] += need;
        self.allowance.give_back(self.problem.spots[seat.1].site.power, self.problem.charge(seat, &need));
        self.count(seat, -1);
    }

    /// Ends a trial, and gives its score if it seated everyone.
    fn conclude(&mut self, seats: Vec<Seat>) -> Option<(i64, Vec<Seat>)> {
        let (score, size) = (self.score, self.problem.kinds.iter().map(|kind| kind.members.len()).sum::<usize>());
        seats.iter().for_each(|&seat| self.remove(seat));
        (seats.len() == size).then_some((score, seats))
    }

    /// Fills each spot in turn: with the kinds `mixed` in proportion, or else servers first.
    fn fill(&mut self, spots: impl Iterator<Item = usize>, mixed: bool) -> Option<(i64, Vec<Seat>)> {
        let kinds = &self.problem.kinds;
        let turn = |kind: usize, nth: usize| {
            if mixed { (2 * nth + 1) * 4096 / kinds[kind].members.len() } else { kinds[kind].role }
        };
        let instances =
            (0..kinds.len()).flat_map(|kind| (0..kinds[kind].members.len()).map(move |nth| (turn(kind, nth), kind)));
        let mut unseated: Vec<_> = instances.collect();
        unseated.sort_unstable();
        let (mut seats, mut misfit_on) = (Vec::new(), vec![usize::MAX; kinds.len()]);
        for spot in spots {
            unseated.retain(|&(_, kind)| {
                let fits = misfit_on[kind] != spot && self.add((kind, spot));
                if fits {
                    seats.push((kind, spot))
                } else {
                    misfit_on[kind] = spot
                }
                !fits
            });
            if unseated.is_empty() {
                break;
            }
        }
        self.conclude(seats)
    }

    /// For a tight fit, whatever the network costs: the kind with least room goes first, where it draws least.
    fn fill_frugally(&mut self) -> Option<(i64, Vec<Seat>)> {
        let (problem, mut seats) = (self.problem, Vec::new());
        let (mut kinds, mut spots): (Vec<_>, Vec<_>) =
            ((0..problem.kinds.len()).collect(), (0..self.rooms.len()).collect());
        let room_for = |kind: usize| {
            let count = |&spot: &usize| problem.need((kind, spot)).map_or(0, |need| need.count_in(&self.rooms[spot]));
            spots.iter().map(count).fold(0, u32::saturating_add)
        };
        kinds.sort_by_cached_key(|&kind| room_for(kind));
        for kind in kinds {
            spots
                .sort_by_cached_key(|&spot| problem.need((kind, spot)).map(|need| (need.watts, self.rooms[spot].gpus)));
            let wanted = seats.len() + problem.kinds[kind].members.len();
            for &spot in &spots {
                while seats.len() < wanted && self.add((kind, spot)) {
                    seats.push((kind, spot));
                }
            }
        }
        self.conclude(seats)
    }

    fn improve(&mut self, mut seats: Vec<Seat>, map: &Topology) -> (i64, Vec<Seat>) {
        seats.iter().for_each(|&seat| _ = self.add(seat));
        let limit = self.steps + IMPROVING_STEPS;
        loop {
            let before = self.score;
            seats.sort_unstable_by_key(|&(kind, spot)| (spot, kind));
            self.swap_roles(&mut seats, limit);
            let racks = (0..map.spots_of_rack.len()).filter(|&rack| self.roles[1][rack] != [0, 0]);
            let nearby: Vec<_> = racks.flat_map(|rack| &map.spots_of_rack[rack]).copied().collect();
            seats.sort_unstable_by_key(|&(kind, spot)| (spot, kind));
            for together in seats.chunk_by_mut(|a, b| a.1 == b.1) {
                self.relocate(together, &nearby, limit);
                for alike in together.chunk_by_mut(|a, b| a == b) {
                    self.relocate(&mut alike[..1], &nearby, limit);
                }
            }
            if self.score == before {
                return self.conclude(seats).unwrap_or_default();
            }
        }
    }

    /// Moves members to other spots if that fits and lowers the score, and says whether it did.
    fn try_moving(&mut self, from: &[Seat], to: &[Seat]) -> bool {
        let before = self.score;
        from.iter().for_each(|&seat| self.remove(seat));
        let added = to.iter().take_while(|&&seat| self.add(seat)).count();
        let is_better = added == to.len() && self.score < before;
        if !is_better {
            to[..added].iter().for_each(|&seat| self.remove(seat));
            from.iter().for_each(|&seat| _ = self.add(seat));
        }
        is_better
    }

    fn relocate(&mut self, seats: &mut [Seat], nearby: &[usize], limit: usize) {
        let need: Resources = seats.iter().map(|&(kind, _)| self.problem.kinds[kind].entry.task.least_need()).sum();
        for &spot in nearby {
            if self.steps < limit && need.fits_in(&self.rooms[spot]) {
                let moved: Vec<_> = seats.iter().map(|&(kind, _)| (kind, spot)).collect();
                if self.try_moving(seats, &moved) {
                    seats.copy_from_slice(&moved);
                }
            }
        }
    }

    fn swap_roles(&mut self, seats: &mut [Seat], limit: usize) {
        let is_server = |&at: &usize| self.problem.kinds[seats[at].0].role == 0;
        let (servers, mut workers): (Vec<_>, Vec<_>) = (0..seats.len()).partition(is_server);
        workers.dedup_by_key(|at| seats[*at]);
        for (server, &worker) in
            servers.into_iter().flat_map(|server| workers.iter().map(move |worker| (server, worker)))
        {
            let (one, other) = (seats[server], seats[worker]);
            let swapped = [(one.0, other.1), (other.0, one.1)];
            if self.steps < limit && one.1 != other.1 && self.try_moving(&[one, other], &swapped) {
                [seats[server], seats[worker]] = swapped;
            }
        }
    }
}
