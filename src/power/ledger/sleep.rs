//! What the limits could leave for work, where hosts may be switched off to pay for it.

use super::Ledger;
use crate::host::{Host, HostKey};
use crate::power::Load;
use crate::units::{Span, Time, Watts};

impl Ledger {
    /// The load as it would be with every host on.
    pub(crate) fn load_when_on(&self) -> Load {
        Load { idle: self.budget().charges.idle_when_on, ..self.load() }
    }

    pub(crate) fn may_sleep(&self, host: HostKey) -> bool {
        self.hosts.get(host).is_some_and(|account| account.sleep.off.is_some())
    }

    pub(crate) fn is_switchable(&self, host: HostKey) -> bool {
        self.hosts.get(host).is_some_and(|account| account.sleep.is_switchable)
    }

    /// What a host draws for being on, if it may be off.
    pub(crate) fn upkeep_of(&self, host: HostKey) -> Watts {
        let account = &self.hosts[host];
        account.sleep.off.map_or(Watts::ZERO, |off| account.charges().idle_when_on.saturating_sub(off))
    }

    /// The same for all hosts.
    pub(crate) fn upkeep(&self) -> Watts {
        self.hosts.keys().map(|host| self.upkeep_of(host)).sum()
    }

    /// What the limits must have room for before a host is woken.
    pub(crate) fn cost_of_waking(&self, key: HostKey, host: &Host) -> Watts {
        host.waking_watts().max(self.upkeep_of(key))
    }

    /// Whether they ever have.
    pub(crate) fn can_pay_for_waking(&self, key: HostKey, host: &Host) -> bool {
        self.cost_of_waking(key, host) <= self.most_for(key)
    }

    /// The most that the shared limits could ever leave for a host's tasks, once they have paid for its being on.
    pub(crate) fn most_for_tasks_on(&self, host: HostKey) -> Watts {
        self.most_for(host).saturating_sub(self.upkeep_of(host))
    }

    /// The most that the shared limits could ever leave for a host and its tasks, beyond its least draw.
    fn most_for(&self, host: HostKey) -> Watts {
        self.hosts[host].shared.iter().map(|id| self.most_under(id.index())).fold(Watts::UNLIMITED, Watts::min)
    }

    fn most_under(&self, place: usize) -> Watts {
        let shared = &self.shared[place];
        shared
            .limit
            .best_for(Span::ZERO)
            .map_or(Watts::UNLIMITED, |limit| limit.saturating_sub(shared.charges.least_idle))
    }

    /// The same for all hosts together, where each has an equal part of its groups' limits.
    pub(crate) fn most_for_work(&self) -> Watts {
        let mut members = vec![0u32; self.shared.len()];
        for id in self.hosts.values().flat_map(|account| &account.shared) {
            members[id.index()] += 1;
        }
        let parts = self.hosts.values().map(|account| {
            let groups = account.shared[1..].iter().map(|id| id.index());
            groups
                .map(|place| self.most_under(place).scaled(1.0 / f64::from(members[place])))
                .fold(Watts::UNLIMITED, Watts::min)
        });
        parts.sum::<Watts>().min(self.most_under(0))
    }

    /// What the budget will leave at a time, beyond the hosts' least draw and other frameworks' tasks.
    pub(crate) fn budget_for_work(&self, at: Time) -> Watts {
        let charges = &self.budget().charges;
        let taken = charges.least_idle + charges.load.others;
        self.budget().limit.at(at).map_or(Watts::UNLIMITED, |budget| budget.saturating_sub(taken))
    }

    /// Whether the hosts exceed a shared limit just by being on, at any time and as the settings give it.
    pub(crate) fn is_exceeded_when_on(&self) -> bool {
        let is_as_configured = self.shared.iter().all(|shared| shared.limit.changes().is_empty());
        let mut limits =
            self.shared.iter().map(|shared| (shared.limit.best_for(Span::ZERO), shared.charges.idle_when_on));
        is_as_configured && limits.any(|(limit, idle)| limit.is_some_and(|limit| idle > limit))
    }
}
