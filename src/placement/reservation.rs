//! Reservations: room on hosts, and watts, that are kept for somebody.
//!
//! All reservations stand in one order: by tier, and then by purpose. An owner must leave free only what the
//! reservations ahead of its own keep. So the first owner is held back by nobody, and no two can wait for each other.

use std::collections::BTreeMap;

use super::entry::Lane;
use super::{Entry, Position, Queue, Site, Tier};
use crate::host::HostId;
use crate::power::Claim;
use crate::resources::Resources;
use crate::units::{Time, Watts};
use crate::workload::{Project, TaskKey};

/// Why room is kept. Within one tier, reservations stand in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Purpose {
    /// For a task or gang that has waited too long, or is about to miss its deadline. It starts ahead of its turn.
    Starvation,
    /// For a project that is behind its share, so that other projects' smaller tasks cannot take each freed core.
    FairShare,
    /// For a gang that fits now, while the offers of its hosts come in.
    Gang,
}

/// What a task or gang needs of each of its hosts, and of the shared limits.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Room {
    pub hosts: BTreeMap<HostId, Resources>,
    /// With margins.
    pub watts: Claim,
}

impl Room {
    pub(crate) fn add(&mut self, site: &Site<'_>, need: Resources, margin: Watts) {
        *self.hosts.entry(site.host.id.clone()).or_default() += site.with_margin(need, margin);
        self.watts.add(site.power, need.watts + margin);
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Reservation {
    pub purpose: Purpose,
    /// The task that is to start, or the first task of the gang. The reservation holds only while that waits.
    pub owner: TaskKey,
    pub tier: Tier,
    pub project: Project,
    pub room: Room,
    /// When the owner is expected to start. A task that will have ended by then may use the room meanwhile.
    pub start: Time,
}

impl Reservation {
    pub(crate) fn new(purpose: Purpose, owner: &Entry, room: Room, start: Time) -> Self {
        Self { purpose, owner: owner.leader(), tier: owner.tier(), project: owner.task.project.clone(), room, start }
    }

    fn is_owned_by(&self, task: Contender<'_>) -> bool {
        let is_its_project = self.purpose == Purpose::FairShare && task.turn == Some(&self.project);
        task.leader == Some(self.owner) || (is_its_project && task.tier == self.tier)
    }

    /// No reservation holds back a higher tier.
    fn holds_back(&self, task: Contender<'_>) -> bool {
        match self.purpose {
            Purpose::Starvation => task.tier >= self.tier,
            // Its own project may use it, but only in its own tier.
            Purpose::FairShare => {
                task.turn.is_some_and(|project| (task.tier, *project != self.project) > (self.tier, false))
            }
            // Within its tier, a gang waits for its turn as any task does.
            Purpose::Gang => task.tier > self.tier,
        }
    }
}

/// A task, or any task of a lane, as reservations see it.
#[derive(Clone, Copy)]
struct Contender<'a> {
    tier: Tier,
    turn: Option<&'a Project>,
    leader: Option<TaskKey>,
}

/// Every reservation, in order.
#[derive(Debug, Clone, Default)]
pub(crate) struct Reservations(Vec<Reservation>);

impl Reservations {
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Reservation> {
        self.0.iter()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn get(&self, purpose: Purpose) -> Option<&Reservation> {
        self.0.iter().find(|reservation| reservation.purpose == purpose)
    }

    pub(crate) fn insert(&mut self, reservation: Reservation) {
        let rank = |reservation: &Reservation| (reservation.tier, reservation.purpose);
        let place = self.0.partition_point(|other| rank(other) <= rank(&reservation));
        self.0.insert(place, reservation);
    }

    pub(crate) fn remove(&mut self, purpose: Purpose) -> Option<Reservation> {
        let place = self.0.iter().position(|reservation| reservation.purpose == purpose)?;
        Some(self.0.remove(place))
    }

    /// Those that `entry` must leave free.
    pub(crate) fn holding_back(&self, entry: &Entry, queue: &Queue) -> Vec<&Reservation> {
        self.ahead_of(Contender { tier: entry.tier(), turn: entry.turn(), leader: Some(entry.leader()) }, queue)
    }

    /// Those that the tasks of a lane must leave free. An owner among them may be allowed more.
    pub(super) fn holding_back_lane(&self, lane: &Lane, queue: &Queue) -> Vec<&Reservation> {
        self.ahead_of(Contender { tier: lane.tier, turn: lane.project.as_ref(), leader: None }, queue)
    }

    /// From the lane of `position` on, the end of those that must all leave the same reservations free. One search does
    /// for them all, however many projects there are.
    pub(super) fn end_of_lanes_held_alike(&self, position: Position, queue: &Queue) -> Position {
        let tier = queue.lane_of(position).tier;
        if !queue.has_urgent() && self.0.iter().all(|reservation| reservation.tier < tier) {
            return queue.all().end;
        }
        let favoured = self.get(Purpose::FairShare).map(|reservation| &reservation.project);
        // Within a tier, urgent tasks come first and then the projects by name.
        let side = |lane: &Lane| favoured.and_then(|favoured| Some(lane.project.as_ref()?.cmp(favoured)));
        let (lanes, own) = (queue.tier_of(position), side(queue.lane_of(position)));
        lanes[lanes.partition_point(|lane| side(lane) <= own) - 1].positions.end
    }

    /// Those that every task must leave free, from `tier` down to the next reservation's.
    pub(super) fn holding_back_tier(&self, tier: Tier, queue: &Queue) -> Vec<&Reservation> {
        let mut ahead = self.ahead_of(Contender { tier, turn: None, leader: None }, queue);
        ahead.retain(|reservation| reservation.tier < tier);
        ahead
    }

    fn ahead_of(&self, task: Contender<'_>, queue: &Queue) -> Vec<&Reservation> {
        let in_force = self.0.iter().filter(|reservation| queue.waiting(reservation.owner).is_some());
        let ahead = in_force.take_while(|reservation| !reservation.is_owned_by(task));
        ahead.filter(|reservation| reservation.holds_back(task)).collect()
    }

    pub(crate) fn check_invariants(&self, queue: &Queue) {
        assert!(self.0.is_sorted_by_key(|reservation| (reservation.tier, reservation.purpose)));
        let mut owners = self.0.iter().filter_map(|reservation| queue.waiting(reservation.owner));
        if let Some(first) = owners.next() {
            assert_eq!(self.holding_back(first, queue), Vec::<&Reservation>::new(), "the first owner is held back");
        }
    }
}
