//! The hosts that the engine knows, each as a state machine.
//!
//! ```text
//!   Avoided ◀──▶ Up ◀──▶ Offline
//!                 ▲
//!                 │ the master stops listing a host in any state, or lists it again
//!                 ▼
//!            Unreachable ──▶ Lost ──▶ forgotten, once nothing can be running or drawing there
//! ```
//!
//! Apart from what the master says of it, each has a [`PowerState`]. One that we have switched off is never lost.
//! And the user may drain one, by its name.

mod avoidance;
mod listing;

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use slotmap::SlotMap;

pub(super) use self::avoidance::AVOID_FOR;
use super::context::Context;
use super::records::HostPowerState;
use super::timers::Timers;
use super::{Attempt, AttemptId, Offer, Record, StoredHost};
use crate::host::{Host, HostId, HostKey, PowerState};
use crate::resources::Resources;
use crate::units::{Span, Time, Watts};
use crate::workload::TaskKey;

/// Only a host that is up gets new tasks. In every state its draw counts, until it is known to be off.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum HostState {
    Up,
    /// Launches or tasks keep failing there.
    Avoided,
    /// The master lists it, and has no connection to it.
    Offline,
    /// The master no longer lists it. Tasks that only it can take wait for its return.
    Unreachable {
        since: Time,
    },
    /// It has been unreachable past the grace period, or is back under a new id. No task waits for it.
    Lost {
        since: Time,
    },
}

impl HostState {
    fn listed(host: &Host) -> Self {
        if host.online { Self::Up } else { Self::Offline }
    }

    fn missing_since(self) -> Option<Time> {
        match self {
            Self::Unreachable { since } | Self::Lost { since } => Some(since),
            Self::Up | Self::Avoided | Self::Offline => None,
        }
    }

    pub(super) fn is_listed(self) -> bool {
        self.missing_since().is_none()
    }

    fn is_lost(self) -> bool {
        matches!(self, Self::Lost { .. })
    }
}

/// What other components must hear of.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum HostChange {
    /// Its figures or its maintenance have changed, or what other frameworks hold there.
    Updated(HostKey),
    /// It is new or lost, or has changed in what it could ever take.
    Resized(HostKey),
    /// It takes tasks again, or no longer does.
    Availability,
    /// The master has a connection to it again.
    Reconnected(HostKey),
    Unlisted(HostKey),
    /// Its power state has changed.
    Switched(HostKey),
    Forgotten(HostKey),
}

#[derive(Debug)]
pub(super) struct KnownHost {
    pub host: Host,
    pub state: HostState,
    pub power: HostPowerState,
    /// Whether the user keeps new tasks off it.
    pub is_drained: bool,
    /// When our attempts there are expected to have ended, or the last one did.
    pub needed_until: Time,
    /// What our live attempts hold.
    pub used: Resources,
    /// Those attempts, in order of task and slot.
    attempts: Vec<(TaskKey, u32, AttemptId)>,
    consecutive_failures: u32,
    /// Whether the user has been told that attempts there are unreachable.
    is_reported: bool,
}

impl KnownHost {
    fn to_store(&self) -> StoredHost {
        StoredHost { host: self.host.clone(), missing_since: self.state.missing_since(), power: self.power }
    }

    fn stored(&self) -> Record {
        Record::Host(self.host.id.clone(), Some(self.to_store()))
    }

    pub(super) fn is_on(&self) -> bool {
        self.power.state == PowerState::On
    }

    /// Whether it takes new tasks.
    pub(super) fn is_up(&self) -> bool {
        self.state == HostState::Up && self.is_on() && !self.is_drained
    }

    pub(super) fn boot_time(&self) -> Span {
        self.power.measured_boot.unwrap_or(self.host.boot_time())
    }

    /// What is free by our own count, whether or not it is on offer. An agent may have shrunk under its tasks.
    pub(super) fn free(&self) -> Resources {
        self.host.unused_by_others().saturating_sub(self.used)
    }

    pub(super) fn is_busy(&self) -> bool {
        self.used + self.host.others != Resources::default()
    }

    /// Whether another framework holds or draws anything there.
    pub(super) fn has_others(&self) -> bool {
        self.host.others != Resources::default() || self.host.others_draw > Watts::ZERO
    }

    /// Whether it is not known to be off.
    pub(super) fn may_draw(&self) -> bool {
        self.host.idle.is_some_and(|idle| idle > Watts::ZERO) || self.host.others_draw > Watts::ZERO
    }

    pub(super) fn attempts(&self) -> impl Iterator<Item = AttemptId> {
        self.attempts.iter().map(|&(_, _, id)| id)
    }

    /// The lowest slot number that no live attempt of `task` has here.
    pub(super) fn free_slot(&self, task: TaskKey) -> u32 {
        let from_task = &self.attempts[self.attempts.partition_point(|(of, ..)| *of < task)..];
        (0..).zip(from_task).take_while(|&(slot, &(of, taken, _))| of == task && taken == slot).count() as u32
    }

    fn count_as_off(&mut self) {
        self.host.idle = Some(Watts::ZERO);
        self.host.others_draw = Watts::ZERO;
    }
}

#[derive(Debug, Default)]
pub(super) struct Hosts {
    hosts: SlotMap<HostKey, KnownHost>,
    keys: HashMap<HostId, HostKey>,
    /// By name, which outlasts an agent's id.
    drained: BTreeSet<Arc<str>>,
    avoidances: Timers<HostKey>,
    changes: Vec<HostChange>,
}

impl std::ops::Index<HostKey> for Hosts {
    type Output = KnownHost;

    fn index(&self, key: HostKey) -> &KnownHost {
        &self.hosts[key]
    }
}

impl Hosts {
    pub(super) fn len(&self) -> usize {
        self.hosts.len()
    }

    pub(super) fn get(&self, key: HostKey) -> Option<&KnownHost> {
        self.hosts.get(key)
    }

    pub(super) fn key_of(&self, id: &HostId) -> Option<HostKey> {
        self.keys.get(id).copied()
    }

    /// The same, if the master lists the host.
    pub(super) fn listed_key_of(&self, id: &HostId) -> Option<HostKey> {
        self.key_of(id).filter(|&key| self.hosts[key].state.is_listed())
    }

    pub(super) fn iter(&self) -> impl ExactSizeIterator<Item = (HostKey, &KnownHost)> + Clone {
        self.hosts.iter()
    }

    /// Those that take new tasks.
    pub(super) fn up(&self) -> impl Iterator<Item = (HostKey, &KnownHost)> {
        self.iter().filter(|(_, known)| known.is_up())
    }

    /// Those that are there, or may yet come back.
    pub(super) fn expected(&self) -> impl Iterator<Item = (HostKey, &Host)> {
        self.iter().filter(|(_, known)| !known.state.is_lost()).map(|(key, known)| (key, &known.host))
    }

    pub(super) fn unlisted(&self) -> impl Iterator<Item = &KnownHost> {
        self.hosts.values().filter(|known| !known.state.is_listed() && known.is_on())
    }

    pub(super) fn has_changes(&self) -> bool {
        !self.changes.is_empty()
    }

    pub(super) fn take_changes(&mut self) -> Vec<HostChange> {
        std::mem::take(&mut self.changes)
    }

    fn insert(&mut self, host: Host, state: HostState) -> HostKey {
        let id = host.id.clone();
        let used = Resources::default();
        let known = KnownHost {
            is_drained: self.is_drained(&host.name),
            host,
            state,
            power: HostPowerState::default(),
            needed_until: Time::default(),
            used,
            attempts: Vec::new(),
            consecutive_failures: 0,
            is_reported: false,
        };
        let key = self.hosts.insert(known);
        self.keys.insert(id, key);
        self.changes.push(HostChange::Resized(key));
        key
    }

    pub(super) fn restore(&mut self, StoredHost { host, missing_since, power }: StoredHost) {
        let state = missing_since.map_or(HostState::listed(&host), |since| HostState::Unreachable { since });
        let key = self.insert(host, state);
        self.hosts[key].power = power;
    }

    pub(super) fn switch(&mut self, key: HostKey, state: PowerState, cx: &mut Context) {
        let known = &mut self.hosts[key];
        if known.power.state != state {
            tracing::debug!(host = &*known.host.name, from = %known.power.state, to = %state, "switched a host");
            let mut stored = known.to_store();
            cx.output.records.extend(stored.switch(state, cx.now));
            known.power = stored.power;
            self.changes.extend([HostChange::Switched(key), HostChange::Availability]);
        }
    }

    pub(super) fn is_drained(&self, name: &str) -> bool {
        self.drained.contains(name)
    }

    pub(super) fn drained(&self) -> &BTreeSet<Arc<str>> {
        &self.drained
    }

    pub(super) fn set_drained(&mut self, name: Arc<str>, is_drained: bool) {
        for (key, known) in self.hosts.iter_mut().filter(|(_, known)| known.host.name == name) {
            known.is_drained = is_drained;
            self.changes.extend([HostChange::Resized(key), HostChange::Availability]);
        }
        match is_drained {
            true => self.drained.insert(name),
            false => self.drained.remove(&name),
        };
    }

    pub(super) fn note_boot(&mut self, key: HostKey, took: Span) {
        self.hosts[key].power.measured_boot = Some(took);
    }

    pub(super) fn set_needed_until(&mut self, key: HostKey, until: Time) {
        self.hosts[key].needed_until = until;
    }

    /// The host of a restored attempt. If the store has not kept it, it is taken as lost until the master lists it.
    pub(super) fn restore_for(&mut self, attempt: &Attempt, now: Time) -> HostKey {
        self.key_of(&attempt.host).unwrap_or_else(|| {
            let host = Host { id: attempt.host.clone(), online: false, ..Host::new(&attempt.host_name, attempt.need) };
            self.insert(host, HostState::Lost { since: now })
        })
    }

    /// Every change of state goes through here.
    fn transition(&mut self, key: HostKey, state: HostState) {
        let known = &mut self.hosts[key];
        let before = std::mem::replace(&mut known.state, state);
        if before == state {
            return;
        }
        tracing::debug!(host = &*known.host.name, from = ?before, to = ?state, "a host changed state");
        let was_online = matches!(before, HostState::Up | HostState::Avoided);
        known.host.online = matches!(state, HostState::Up | HostState::Avoided);
        let consequences = [
            ((before == HostState::Up) != (state == HostState::Up), HostChange::Availability),
            (known.host.online && !was_online, HostChange::Reconnected(key)),
            (before.is_listed() && !state.is_listed(), HostChange::Unlisted(key)),
            (before.is_lost() != state.is_lost(), HostChange::Resized(key)),
        ];
        self.changes.extend(consequences.into_iter().filter_map(|(holds, change)| holds.then_some(change)));
    }

    /// No attempt may be left there.
    pub(super) fn forget(&mut self, key: HostKey, cx: &mut Context) {
        if self.hosts.contains_key(key) {
            self.switch(key, PowerState::On, cx);
        }
        let Some(KnownHost { host, .. }) = self.hosts.remove(key) else { return };
        tracing::debug!(host = &*host.name, "forgot a host");
        self.keys.remove(&host.id);
        self.avoidances.clear(key);
        self.changes.push(HostChange::Forgotten(key));
        cx.record(Record::Host(host.id, None));
    }

    /// An offer shows that a host is online, and has its latest maintenance window. Returns whether the host
    /// is listed.
    pub(super) fn note_offer(&mut self, offer: &Offer) -> bool {
        let Some(key) = self.listed_key_of(&offer.host) else { return false };
        self.hosts[key].host.maintenance = offer.maintenance;
        if self.hosts[key].state == HostState::Offline {
            self.transition(key, HostState::Up);
        }
        true
    }

    pub(super) fn add_attempt(&mut self, key: HostKey, attempt: &Attempt) {
        let known = &mut self.hosts[key];
        let entry = (attempt.task, attempt.slot, attempt.id);
        known.used += attempt.need;
        known.attempts.insert(known.attempts.partition_point(|other| *other < entry), entry);
    }

    pub(super) fn remove_attempt(&mut self, key: HostKey, attempt: &Attempt) {
        let known = &mut self.hosts[key];
        known.used -= attempt.need;
        known.attempts.retain(|&(_, _, id)| id != attempt.id);
    }

    /// Sets whether the user has been told that attempts there are unreachable, and returns the previous value.
    pub(super) fn set_reported(&mut self, key: HostKey, is_reported: bool) -> bool {
        std::mem::replace(&mut self.hosts[key].is_reported, is_reported)
    }
}

#[cfg(test)]
mod tests;
