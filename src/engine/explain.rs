//! Why a task that is ready does not start: the limits, the reservations and the shares together.

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::diagnosis::Diagnosis;
use super::hosts::KnownHost;
use super::reason::{Pause, Reason};
use super::state::State;
use crate::host::PowerState;
use crate::placement::{Admission, Entry, Parts, Purpose, Reservation, Reservations, Site, gang, least_need_of_gang};
use crate::power::{Headroom, Scope};
use crate::resources::Resources;
use crate::units::{Span, Time};
use crate::workload::{Gang, Project, TaskKey};

/// Explains many tasks against one moment.
pub(super) struct Explainer<'s> {
    state: &'s State,
    reservations: &'s Reservations,
    pause: Option<Pause>,
    headroom: Headroom,
    diagnosis: Diagnosis<'s>,
    /// Those that are booting come first.
    asleep: Vec<&'s KnownHost>,
    /// By each gang's first task.
    gangs: HashMap<TaskKey, Reason>,
    /// The next task of the project that goes first.
    next_in_turn: OnceCell<Option<&'s Entry>>,
    total_room: OnceCell<Resources>,
    gang_sites: OnceCell<gang::GangSites<'s>>,
    /// Of the projects that wait.
    parts: OnceCell<BTreeMap<Project, Parts>>,
}

impl<'s> Explainer<'s> {
    pub(super) fn new(state: &'s State, reservations: &'s Reservations, pause: Option<Pause>, now: Time) -> Self {
        let mut asleep: Vec<_> =
            state.hosts.iter().map(|(_, known)| known).filter(|known| !known.is_on() && !known.is_drained).collect();
        asleep.sort_by_key(|known| known.power.state != PowerState::Booting);
        Self {
            asleep,
            state,
            reservations,
            pause,
            headroom: state.headroom(now),
            diagnosis: Diagnosis::new(state.free_sites(now), &state.ledger),
            gangs: HashMap::new(),
            next_in_turn: OnceCell::new(),
            total_room: OnceCell::new(),
            gang_sites: OnceCell::new(),
            parts: OnceCell::new(),
        }
    }

    pub(super) fn why_not_now(&mut self, entry: &Entry) -> Reason {
        if let Some(pause) = self.pause {
            return Reason::Paused(pause);
        }
        let reason = match &entry.task.gang {
            Some(gang) => self.of_gang(entry, gang),
            None => self.of_task(entry),
        };
        let reason = self.by_sleep(entry, &reason).unwrap_or(reason);
        // Where it is another project's turn, that is the more useful answer.
        let may_be_outranked = matches!(
            reason,
            Reason::NextOffer { .. }
                | Reason::GangAwaitsOffers(_)
                | Reason::NoRoom(_)
                | Reason::Limit { .. }
                | Reason::GangHasNoRoom { .. }
                | Reason::Reserved { purpose: Purpose::FairShare, .. }
        );
        may_be_outranked.then(|| self.by_shares(entry)).flatten().unwrap_or(reason)
    }

    /// Where no host that is on has room, one that is not may.
    fn by_sleep(&self, entry: &Entry, reason: &Reason) -> Option<Reason> {
        if !matches!(reason, Reason::NoRoom(_) | Reason::HostsUnavailable | Reason::GangHasNoRoom { .. }) {
            return None;
        }
        let task = &entry.task;
        let suits = |known: &&&KnownHost| {
            task.selector.admits(&known.host) && task.need_on(&known.host).fits_in(&known.host.total)
        };
        let known = self.asleep.iter().find(suits)?;
        let is_booting = known.power.state == PowerState::Booting;
        Some(if is_booting { Reason::Booting { host: known.host.name.clone() } } else { Reason::HostsAsleep })
    }

    fn of_task(&mut self, entry: &Entry) -> Reason {
        let reason = self.diagnosis.why_not_now(entry, &self.headroom);
        if !matches!(reason, Reason::NextOffer { .. }) {
            return reason;
        }
        let fits =
            |admission: Admission<'_>| self.diagnosis.sites().iter().any(|site| admission.admit(entry, site).is_some());
        self.reserved(entry, fits).unwrap_or(reason)
    }

    fn of_gang(&mut self, entry: &Entry, gang: &Arc<Gang>) -> Reason {
        if let Some(reason) = self.gangs.get(&entry.leader()) {
            return reason.clone();
        }
        let members = self.state.queue.gang_entries(entry.key);
        let may_fit = members.iter().all(|member| self.diagnosis.has_room_for(&member.task));
        let (all, admission) = (self.diagnosis.sites(), Admission::new(&self.headroom));
        let sites = self.gang_sites.get_or_init(|| gang::GangSites::new(all.to_vec(), admission));
        let fits = |admission: Admission<'_>| sites.fit(&members, admission);
        let reason = if may_fit && fits(admission) {
            self.reserved(entry, fits).unwrap_or_else(|| Reason::GangAwaitsOffers(gang.clone()))
        } else if may_fit
            && self.state.ledger.has_group_limit()
            && let Some(reason) = self.group_in_the_way(&members, &sites.for_gang(&members), gang)
        {
            reason
        } else {
            let room = *self.total_room.get_or_init(|| all.iter().map(|site| site.room).sum());
            let free = room.with_watts(room.watts.min(admission.left_of_budget()));
            Reason::GangHasNoRoom { gang: gang.clone(), need: least_need_of_gang(&members), free }
        };
        self.gangs.insert(entry.leader(), reason.clone());
        reason
    }

    /// If the gang would fit but for the shared limits, and a group's is the one that binds.
    fn group_in_the_way(&self, members: &[&Entry], sites: &[Site<'_>], gang: &Arc<Gang>) -> Option<Reason> {
        let allowance = Admission::new(&self.headroom).allowance(Span::ZERO);
        if least_need_of_gang(members).watts > allowance.total() {
            return None;
        }
        let unlimited = Headroom::unlimited(self.headroom.now());
        let room = gang::room_for(members, sites, Admission::new(&unlimited))?;
        let (id, needed, left) = allowance.first_broken_by(&room.watts)?;
        let (scope, _) = self.state.ledger.load_under(id);
        (scope != Scope::Cluster).then(|| Reason::GangOverLimit { gang: gang.clone(), scope, needed, left })
    }

    /// The first reservation with which `entry` no longer `fits`, if there is one.
    fn reserved(&self, entry: &Entry, fits: impl Fn(Admission<'_>) -> bool) -> Option<Reason> {
        let ahead = self.reservations.holding_back(entry, &self.state.queue);
        let blocking = (0..ahead.len()).find(|&last| !fits(Admission::new(&self.headroom).leaving(&ahead[..=last])))?;
        let Reservation { purpose, owner, room, .. } = ahead[blocking];
        let first_host = self.state.hosts.key_of(room.hosts.keys().next()?)?;
        Some(Reason::Reserved {
            purpose: *purpose,
            owner: self.state.runs.task(*owner)?.name.clone(),
            watts: room.watts.total(),
            first_host: self.state.hosts[first_host].host.name.clone(),
            hosts: room.hosts.len(),
        })
    }

    fn by_shares(&self, entry: &Entry) -> Option<Reason> {
        let State { fair_share, queue, .. } = self.state;
        let project = entry.task.project.clone();
        let first = self.next_in_turn.get_or_init(|| fair_share.next_in_turn(queue));
        let first = first.filter(|first| first.task.project != project && entry.urgent.is_none())?;
        let ahead = first.task.project.clone();
        let waiting = self.parts.get_or_init(|| fair_share.usage().parts(queue.heads().map(|head| &head.task.project)));
        let parts = *waiting.get(&project)?;
        if entry.backup {
            return (!first.backup).then_some(Reason::Backup { project, ahead });
        }
        let is_over = entry.tier() == first.tier() && parts.used > parts.share + 0.01;
        is_over.then_some(Reason::OverShare { project, parts, ahead })
    }
}
