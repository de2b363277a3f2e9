//! Which hosts the waiting work needs, found by placing it on trial: first on hosts that are on, then in the room that
//! will come free before another could boot, and only then on hosts that are off.
//!
//! The largest margin of that work is kept free, so that no host stays on with watts that a start needs.

use super::gang::GangCandidates;
use super::tree::Direction;
use super::{Admission, Position, Queue, Reservation, Reservations, ResourceProfile, Site, gang};
use crate::power::{Claim, Headroom, Margins};
use crate::resources::Resources;
use crate::units::{Span, Watts};

/// For each host, so many ends of tasks are played through.
const MAX_ENDS: usize = 256;

/// A host that is on, or could be.
pub(crate) struct WakeCandidate<'a> {
    pub site: Site<'a>,
    /// What it draws for being on, if no task of anybody's keeps it so.
    pub upkeep: Watts,
    /// What it would draw beyond that in a boot, if it is not on its way up already.
    pub boot_surplus: Option<Watts>,
    /// Until it can take a task.
    pub ready_in: Span,
    /// Of the tasks there whose end can be foreseen.
    pub profile: ResourceProfile,
    pub is_needed: bool,
}

impl WakeCandidate<'_> {
    fn unpaid_upkeep(&self) -> Watts {
        if self.is_needed { Watts::ZERO } else { self.upkeep }
    }
}

struct WakeTrial<'t> {
    queue: &'t mut Queue,
    headroom: &'t mut Headroom,
    placed: Vec<Position>,
}

/// Marks the `candidates` that are needed, and charges them with their tasks to `headroom`, which must have no
/// candidate's upkeep in it. Those that are preferred come first. The queue is left as it was.
///
/// `boot` is how long it takes to wake one. No host is woken with the watts of the `reservations`. Gives the hosts
/// that were searched for gangs, each as often as it was.
pub(crate) fn mark_needed(
    queue: &mut Queue,
    candidates: &mut [WakeCandidate<'_>],
    headroom: &mut Headroom,
    reservations: &Reservations,
    boot: Span,
) -> usize {
    let mut trial = WakeTrial { queue, headroom, placed: Vec::new() };
    for candidate in candidates.iter().filter(|candidate| candidate.is_needed) {
        trial.headroom.charge(candidate.site.power, Span::UNLIMITED, candidate.upkeep, Watts::ZERO);
    }
    for reservation in reservations.iter() {
        trial.keep_hosts_of(reservation, candidates);
    }
    let searched = trial.place_gangs(candidates, reservations);
    let reservations: &[_] = &Vec::from_iter(reservations.iter());
    let awake = candidates.partition_point(|candidate| candidate.boot_surplus.is_none());
    let (awake, asleep) = candidates.split_at_mut(awake);
    for candidate in awake.iter_mut() {
        trial.try_host(candidate, &[]);
    }
    // Room that comes free matters only if some host would otherwise be woken.
    if asleep.iter().any(|candidate| candidate.is_needed || trial.could_use(candidate, reservations)) {
        for candidate in awake.iter_mut().filter(|candidate| candidate.is_needed) {
            trial.reuse(candidate, boot);
        }
        for candidate in asleep {
            trial.try_host(candidate, reservations);
            // A short task may as well wait for another on the same host.
            trial.reuse(candidate, candidate.ready_in + boot);
        }
    }
    for position in trial.placed {
        trial.queue.update_on_trial(position, |entry| entry.waiting += 1);
    }
    searched
}

impl WakeTrial<'_> {
    /// Tasks start in turn, so none waits for the margin of another.
    fn admission<'s>(&'s self, reservations: &'s [&Reservation]) -> Admission<'s> {
        Admission { headroom: self.headroom, reservations, margins: Margins::Released }
    }

    /// As far as the limits allow. Its owner is placed before any other, since those may not start before it does.
    fn keep_hosts_of(&mut self, reservation: &Reservation, candidates: &mut [WakeCandidate<'_>]) {
        let is_reserved = |candidate: &&mut WakeCandidate<'_>| {
            candidate.boot_surplus.is_none() && reservation.room.hosts.contains_key(&candidate.site.host.id)
        };
        let mut reserved: Vec<_> = candidates.iter_mut().filter(is_reserved).collect();
        if let Some(owner) = self.queue.position(reservation.owner).filter(|&at| self.queue[at].waiting > 0) {
            self.place_owner(owner, &mut reserved);
        }
        for candidate in reserved.into_iter().filter(|candidate| !candidate.is_needed) {
            candidate.is_needed = self.headroom.take(candidate.site.power, Span::ZERO, candidate.upkeep);
        }
    }

    fn place_owner(&mut self, owner: Position, reserved: &mut [&mut WakeCandidate<'_>]) {
        if self.queue[owner].task.gang.is_some() {
            if let Some(members) = self.queue.ready_gang(owner) {
                self.place_gang(&members, reserved, &[]);
            }
            return;
        }
        for candidate in reserved {
            let (power, upkeep) = (candidate.site.power, candidate.unpaid_upkeep());
            self.headroom.charge(power, Span::UNLIMITED, upkeep, Watts::ZERO);
            if Admission::new(self.headroom).admit(&self.queue[owner], &candidate.site).is_some() {
                candidate.is_needed = true;
                self.place_single(owner, candidate, candidate.ready_in);
                return;
            }
            self.headroom.refund(power, Span::UNLIMITED, upkeep, Watts::ZERO);
        }
    }

    /// Whether the limits have room for a host that is not needed yet, and for some task on it.
    fn could_use(&mut self, candidate: &WakeCandidate<'_>, reservations: &[&Reservation]) -> bool {
        let WakeCandidate { ref site, upkeep, .. } = *candidate;
        if !self.can_pay_for(candidate) {
            return false;
        }
        self.headroom.charge(site.power, Span::UNLIMITED, upkeep, Watts::ZERO);
        let found = self.admission(reservations).find(self.queue, self.queue.all(), Direction::Forward, site);
        self.headroom.refund(site.power, Span::UNLIMITED, upkeep, Watts::ZERO);
        found.is_some()
    }

    fn can_pay_for(&self, candidate: &WakeCandidate<'_>) -> bool {
        let watts = candidate.upkeep + candidate.boot_surplus.unwrap_or_default();
        self.headroom.shortfall(candidate.site.power, Span::ZERO, watts).is_none()
    }

    fn try_host(&mut self, candidate: &mut WakeCandidate<'_>, reservations: &[&Reservation]) {
        let power = candidate.site.power;
        if candidate.is_needed {
            self.fill(candidate, candidate.ready_in, reservations);
            return;
        }
        let surplus = candidate.boot_surplus.unwrap_or_default();
        if self.can_pay_for(candidate) {
            self.headroom.charge(power, Span::UNLIMITED, candidate.upkeep, Watts::ZERO);
            let before = self.placed.len();
            let watts = self.fill(candidate, candidate.ready_in, reservations);
            candidate.is_needed = self.placed.len() > before;
            match candidate.is_needed {
                true => self.headroom.charge(power, Span::ZERO, surplus.saturating_sub(watts), Watts::ZERO),
                false => self.headroom.refund(power, Span::UNLIMITED, candidate.upkeep, Watts::ZERO),
            }
        }
    }

    /// Places all that fits, as of a time `at`, and gives its watts.
    fn fill(&mut self, candidate: &mut WakeCandidate<'_>, at: Span, reservations: &[&Reservation]) -> Watts {
        let mut untried = self.queue.all();
        let mut watts = Watts::ZERO;
        while let Some(position) =
            self.admission(reservations).find(self.queue, untried.clone(), Direction::Forward, &candidate.site)
        {
            untried.start = position;
            watts += self.place_single(position, candidate, at);
        }
        watts
    }

    fn place_single(&mut self, position: Position, candidate: &mut WakeCandidate<'_>, at: Span) -> Watts {
        let mut margin = Claim::default();
        margin.add(candidate.site.power, self.admission(&[]).margin(&self.queue[position], &candidate.site));
        self.headroom.hold_at_least(&margin);
        self.place(position, candidate, at)
    }

    fn place(&mut self, position: Position, candidate: &mut WakeCandidate<'_>, at: Span) -> Watts {
        let entry = &self.queue[position];
        let need = entry.task.need_on(candidate.site.host);
        candidate.site.room -= need;
        if let Some(runtime) = entry.runtime {
            candidate.profile.book(at + runtime, need);
        }
        self.headroom.charge(candidate.site.power, entry.time_under_limits(), need.watts, Watts::ZERO);
        self.queue.update_on_trial(position, |entry| entry.waiting -= 1);
        self.placed.push(position);
        need.watts
    }

    /// Fills the room of each task that ends by `until`. Its watts go to no other host, since they are not free yet.
    fn reuse(&mut self, candidate: &mut WakeCandidate<'_>, until: Span) {
        let (mut freed, mut taken) = (Watts::ZERO, Watts::ZERO);
        for _ in 0..MAX_ENDS {
            if self.queue.first_waiting(self.queue.all()).is_none() {
                break;
            }
            let Some((at, need)) = candidate.profile.release_by(until) else { break };
            candidate.site.room += need;
            self.headroom.refund(candidate.site.power, Span::ZERO, need.watts, Watts::ZERO);
            freed += need.watts;
            taken += self.fill(candidate, at, &[]);
        }
        self.headroom.charge(candidate.site.power, Span::ZERO, freed.saturating_sub(taken), Watts::ZERO);
    }

    fn place_gangs(&mut self, candidates: &mut [WakeCandidate<'_>], reservations: &Reservations) -> usize {
        let pools = self.queue.gangs().sites_by_pool(candidates.iter().map(|candidate| candidate.site.host));
        let mut gangs = GangCandidates::of_pools(&pools, |at| candidates[at].site.room);
        let mut searched = 0;
        loop {
            let affordable = Resources::UNLIMITED.with_watts(Admission::new(self.headroom).left_of_budget());
            let Some(leader) = gangs.next(self.queue.gangs(), affordable) else { return searched };
            let Some(members) = self.queue.ready_gang(leader) else { continue };
            let pool = self.queue.gangs().pool_of(leader);
            let mut in_pool = pools[pool].iter().copied().peekable();
            let own = candidates.iter_mut().enumerate().filter(|(at, _)| in_pool.next_if_eq(at).is_some());
            searched += pools[pool].len();
            let ahead = reservations.holding_back(&self.queue[leader], self.queue);
            if !self.place_gang(&members, &mut Vec::from_iter(own.map(|(_, candidate)| candidate)), &ahead) {
                gangs.note_failure(pool);
            }
        }
    }

    fn place_gang(
        &mut self,
        members: &[Position],
        candidates: &mut [&mut WakeCandidate<'_>],
        ahead: &[&Reservation],
    ) -> bool {
        let entries: Vec<_> = members.iter().map(|&member| &self.queue[member]).collect();
        let (sites, upkeep): (Vec<_>, Vec<_>) =
            candidates.iter().map(|candidate| (candidate.site, candidate.unpaid_upkeep())).unzip();
        // It may take further hosts, so the margin that is kept for earlier work counts.
        let admission = Admission::new(self.headroom).leaving(ahead);
        let Some(assignments) = gang::arrange_with_upkeep(&entries, &sites, &upkeep, admission) else { return false };
        let mut margins = Claim::default();
        for &(member, site) in &assignments {
            margins.add(sites[site].power, admission.margin(entries[member], &sites[site]));
        }
        self.headroom.hold_at_least(&margins);
        for (member, site) in assignments {
            let candidate = &mut *candidates[site];
            self.headroom.charge(candidate.site.power, Span::UNLIMITED, candidate.unpaid_upkeep(), Watts::ZERO);
            candidate.is_needed = true;
            self.place(members[member], candidate, candidate.ready_in);
        }
        true
    }
}
