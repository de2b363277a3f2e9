//! The ledger: every power limit, and every charge against it.
//!
//! A charge is entered on a host. It counts against that host's own limit, and against each shared limit that covers
//! the host: the budget, and the limit of every group that the host is in.

use foldhash::HashMap;
use slotmap::SecondaryMap;
use smallvec::{SmallVec, smallvec};

use super::headroom::{Balance, Headroom, HostPower, LimitHeadroom, LimitId, LimitStep};
use super::margins::{DeclarationCheck, TrackRecord};
use super::{GroupLimits, Limit, Load, MeteredCharge, Scope};
use crate::host::{Host, HostKey, LimitSource};
use crate::resources::Resources;
use crate::units::{Span, Time, Watts};

/// A limit that was exceeded counts as kept again only below this part of it, or readings near it would have the
/// excess reported again and again.
const KEPT_AGAIN: f64 = 0.95;

/// An attempt's charge, and until when it is expected to last.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ExpectedCharge {
    pub host: HostKey,
    pub watts: Watts,
    pub until: Time,
}

#[derive(Debug)]
struct SharedLimit {
    scope: Scope,
    limit: Limit,
    /// The sum over its hosts. The `budget` field in it is not updated.
    charges: Load,
    is_exceeded: bool,
}

impl SharedLimit {
    fn new(scope: Scope, limit: Limit) -> Self {
        Self { scope, limit, charges: Load::default(), is_exceeded: false }
    }

    fn load(&self) -> Load {
        Load { budget: self.limit.current(), ..self.charges }
    }

    /// A step of this limit, with none of our attempts charged.
    fn step(&self, from: Time, limit: Watts) -> LimitStep {
        let left = Balance::of(limit).minus(self.charges.not_ours());
        LimitStep { from, limit, ceiling: left.available(), left }
    }
}

#[derive(Debug)]
struct HostAccount {
    shared: SmallVec<[LimitId; 4]>,
    source: LimitSource,
    /// The most that its tasks may draw above idle.
    limit: Watts,
    idle: Watts,
    others: Watts,
    /// The watts that our attempts were launched with.
    claimed: Watts,
    metered: MeteredCharge,
}

impl HostAccount {
    fn charges(&self) -> Load {
        let MeteredCharge { surplus, margin, unlisted, .. } = self.metered;
        Load { budget: None, idle: self.idle, others: self.others, ours: self.claimed + surplus, unlisted, margin }
    }
}

/// Holds every limit and charge. Nothing else adds charges up, or works out what a limit leaves.
#[derive(Debug)]
pub(crate) struct Ledger {
    /// By [`LimitId`]. The first is the budget.
    shared: Vec<SharedLimit>,
    group_limits: GroupLimits,
    groups: HashMap<Scope, LimitId>,
    hosts: SecondaryMap<HostKey, HostAccount>,
    /// How many hosts have a limit that the cluster knows nothing of.
    configured_hosts: usize,
    /// Other frameworks' draw that cannot be traced to a host.
    untraced: Watts,
    track_record: TrackRecord,
}

impl Ledger {
    pub(crate) fn new(budget: Limit, group_limits: GroupLimits) -> Self {
        Self {
            shared: vec![SharedLimit::new(Scope::Cluster, budget)],
            group_limits,
            groups: HashMap::default(),
            hosts: SecondaryMap::new(),
            configured_hosts: 0,
            untraced: Watts::ZERO,
            track_record: TrackRecord::default(),
        }
    }

    fn budget(&self) -> &SharedLimit {
        &self.shared[LimitId::CLUSTER.index()]
    }

    fn budget_mut(&mut self) -> &mut SharedLimit {
        &mut self.shared[LimitId::CLUSTER.index()]
    }

    // Limits

    pub(crate) fn set_budget(&mut self, watts: Option<Watts>, now: Time) {
        self.budget_mut().limit.set(watts, now);
    }

    /// The budget before its schedule.
    pub(crate) fn budget_as_set(&self) -> Option<Watts> {
        self.budget().limit.as_set()
    }

    /// Follows the schedules, and says whether any has moved on.
    pub(crate) fn advance(&mut self, now: Time) -> bool {
        let mut has_moved = false;
        for shared in &mut self.shared {
            has_moved |= shared.limit.advance(now);
        }
        has_moved
    }

    pub(crate) fn next_step(&self) -> Option<Time> {
        self.shared.iter().filter_map(|shared| shared.limit.next_step()).min()
    }

    /// Whether a budget or a group limit is in force.
    pub(crate) fn has_shared_limit(&self) -> bool {
        self.budget().limit.current().is_some() || !self.group_limits.0.is_empty()
    }

    /// Whether there is any limit that the cluster knows nothing of, so that its offers do not reflect it.
    pub(crate) fn has_own_limit(&self) -> bool {
        self.has_shared_limit() || self.configured_hosts > 0
    }

    // Charges

    /// Enters a host that is new, or whose groups, limit, idle draw or other frameworks' draw may have changed.
    pub(crate) fn set_host(&mut self, key: HostKey, host: &Host, now: Time) {
        let earlier = self.take_account(key);
        let (claimed, metered) = earlier.map(|account| (account.claimed, account.metered)).unwrap_or_default();
        let account = HostAccount {
            shared: self.limits_for(host, now),
            source: host.limit,
            limit: host.total.watts,
            idle: host.idle.unwrap_or_default(),
            others: host.others_draw,
            claimed,
            metered,
        };
        for id in &account.shared {
            self.shared[id.index()].charges += account.charges();
        }
        self.configured_hosts += usize::from(account.source == LimitSource::Configured);
        self.hosts.insert(key, account);
    }

    pub(crate) fn remove_host(&mut self, key: HostKey) {
        self.take_account(key);
    }

    fn take_account(&mut self, key: HostKey) -> Option<HostAccount> {
        let account = self.hosts.remove(key)?;
        for id in &account.shared {
            self.shared[id.index()].charges -= account.charges();
        }
        self.configured_hosts -= usize::from(account.source == LimitSource::Configured);
        Some(account)
    }

    /// A group enters the ledger with its first host.
    fn limits_for(&mut self, host: &Host, now: Time) -> SmallVec<[LimitId; 4]> {
        let mut ids: SmallVec<_> = smallvec![LimitId::CLUSTER];
        for (scope, watts) in self.group_limits.of(host) {
            let id = *self.groups.entry(scope.clone()).or_insert_with(|| {
                self.shared.push(SharedLimit::new(scope, Limit::new(Some(watts), None, now)));
                LimitId(self.shared.len() as u32 - 1)
            });
            if !ids.contains(&id) {
                ids.push(id);
            }
        }
        ids
    }

    pub(crate) fn set_untraced(&mut self, watts: Watts) {
        let before = std::mem::replace(&mut self.untraced, watts);
        let others = &mut self.budget_mut().charges.others;
        *others = *others - before + watts;
    }

    /// Enters an attempt that may be running.
    pub(crate) fn charge(&mut self, host: HostKey, watts: Watts) {
        self.change(host, |account| account.claimed += watts);
    }

    pub(crate) fn release(&mut self, host: HostKey, watts: Watts) {
        self.change(host, |account| account.claimed -= watts);
    }

    /// Says whether this frees any watts.
    pub(crate) fn set_metered(&mut self, host: HostKey, metered: MeteredCharge) -> bool {
        let before = self.hosts[host].metered;
        let total_before = self.hosts[host].charges().total();
        self.change(host, |account| account.metered = metered);
        // New tasks need no margin on a host whose meter is lost.
        self.hosts[host].charges().total() < total_before || (before.has_reading && !metered.has_reading)
    }

    fn change(&mut self, host: HostKey, change: impl FnOnce(&mut HostAccount)) {
        let account = &mut self.hosts[host];
        let before = account.charges();
        change(account);
        for id in &account.shared {
            let charges = &mut self.shared[id.index()].charges;
            *charges -= before;
            *charges += account.charges();
        }
    }

    // Margins

    /// Says whether this changes the margins of new tasks.
    pub(crate) fn record_check(&mut self, check: DeclarationCheck) -> bool {
        let before = self.track_record.rule(self.task_budget());
        self.track_record.record(check);
        self.track_record.rule(self.task_budget()) != before
    }

    /// Resets the trust in declarations, since a new run's have not been confirmed by readings.
    pub(crate) fn distrust_declarations(&mut self) {
        self.track_record.start_afresh();
    }

    // Questions

    /// The budget in force, and all charges.
    pub(crate) fn load(&self) -> Load {
        self.budget().load()
    }

    pub(crate) fn load_under(&self, id: LimitId) -> (Scope, Load) {
        let shared = &self.shared[id.index()];
        (shared.scope.clone(), shared.load())
    }

    pub(crate) fn host_load(&self, host: HostKey) -> Load {
        self.hosts[host].charges()
    }

    /// A host's idle draw and the figures of the tasks on it, with nothing that its meter has added.
    pub(crate) fn unmetered_draw(&self, host: HostKey) -> Watts {
        let account = &self.hosts[host];
        account.idle + account.others + account.claimed
    }

    pub(crate) fn host_power(&self, host: HostKey) -> HostPower<'_> {
        let account = &self.hosts[host];
        HostPower { limits: &account.shared, is_metered: account.metered.has_reading }
    }

    /// `offered`, with the watts that the host's own limit leaves.
    pub(crate) fn room_on(&self, host: HostKey, offered: Resources) -> Resources {
        let account = &self.hosts[host];
        let beyond_claims = account.metered.surplus + account.metered.unlisted;
        offered.with_watts(match account.source {
            LimitSource::None => Watts::UNLIMITED,
            // The cluster has already taken out what tasks have claimed.
            LimitSource::Advertised => offered.watts.saturating_sub(beyond_claims),
            LimitSource::Configured => account.limit.saturating_sub(account.others + account.claimed + beyond_claims),
        })
    }

    /// What the budget in force leaves once idle draw is paid for.
    pub(crate) fn task_budget(&self) -> Watts {
        let load = self.load();
        load.budget.map_or(Watts::UNLIMITED, |budget| budget.saturating_sub(load.idle))
    }

    /// What the limits leave now. `attempts` is asked only if a lower limit is to come.
    pub(crate) fn headroom(&self, now: Time, attempts: impl FnOnce() -> Vec<ExpectedCharge>) -> Headroom {
        let has_falls = self.shared.iter().any(|shared| !shared.limit.falls().is_empty());
        let mut headroom = self.headroom_beside(now, &if has_falls { attempts() } else { Vec::new() });
        for (limit, shared) in headroom.limits.iter_mut().zip(&self.shared) {
            limit.margins = shared.charges.margin;
            if let (Some(watts), Some(step)) = (shared.limit.current(), limit.steps.first_mut()) {
                step.left = Balance::of(watts).minus(shared.charges.drawn());
            }
        }
        headroom
    }

    /// What the limits would leave if, of our attempts, only these ran.
    pub(crate) fn headroom_beside(&self, now: Time, attempts: &[ExpectedCharge]) -> Headroom {
        let mut headroom = self.headroom_of(now, |shared| {
            let current = shared.limit.current().map(|watts| (now, watts));
            let steps = current.into_iter().chain(shared.limit.falls().iter().copied());
            steps.map(|(from, watts)| shared.step(from, watts)).collect()
        });
        for attempt in attempts {
            headroom.charge(self.host_power(attempt.host), attempt.until - now, attempt.watts, Watts::ZERO);
        }
        headroom
    }

    /// The most that work of this `duration` could ever have: the best time of each schedule, and only idle draw.
    pub(crate) fn best_headroom(&self, now: Time, duration: Span) -> Headroom {
        self.headroom_of(now, |shared| {
            let step = shared.limit.best_for(duration).map(|limit| {
                let left = Balance::of(limit).minus(shared.charges.idle);
                LimitStep { from: now, limit, ceiling: left.available(), left }
            });
            step.into_iter().collect()
        })
    }

    fn headroom_of(&self, now: Time, steps: impl Fn(&SharedLimit) -> SmallVec<[LimitStep; 2]>) -> Headroom {
        let limits = self.shared.iter().map(|shared| LimitHeadroom { steps: steps(shared), margins: Watts::ZERO });
        Headroom { now, limits: limits.collect(), margin_rule: self.track_record.rule(self.task_budget()) }
    }

    /// The limits that have come to be exceeded since this was last asked. One that idle draw alone exceeds is left
    /// out, since its tasks are reported as unable to fit.
    pub(crate) fn newly_exceeded(&mut self) -> Vec<(Scope, Load)> {
        let mut exceeded = Vec::new();
        for shared in &mut self.shared {
            let load = shared.load();
            let threshold = load.budget.map(|limit| if shared.is_exceeded { limit.scaled(KEPT_AGAIN) } else { limit });
            let is_exceeded = threshold.is_some_and(|limit| load.drawn() > limit && load.idle <= limit);
            if is_exceeded && !shared.is_exceeded {
                exceeded.push((shared.scope.clone(), load));
            }
            shared.is_exceeded = is_exceeded;
        }
        exceeded
    }

    /// `claimed` gives the watts of the live attempts on a host.
    pub(crate) fn check_invariants(&self, claimed: impl Fn(HostKey) -> Watts) {
        let mut sums = vec![Load::default(); self.shared.len()];
        sums[LimitId::CLUSTER.index()].others = self.untraced;
        for (key, account) in &self.hosts {
            assert_eq!(account.claimed, claimed(key), "a host is charged for its live attempts");
            for id in &account.shared {
                sums[id.index()] += account.charges();
            }
        }
        for (shared, sum) in self.shared.iter().zip(sums) {
            assert_eq!(shared.charges, sum, "{} is charged the sum over its hosts", shared.scope);
        }
    }
}

#[cfg(test)]
mod tests;
