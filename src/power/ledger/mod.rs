//! The ledger: every power limit, and every charge against it.
//!
//! A charge is entered on a host. It counts against that host's own limit, and against each shared limit that covers
//! the host: the budget, and the limit of every group that the host is in.

mod account;
mod sleep;
mod standing;

use std::collections::BTreeSet;

use foldhash::HashMap;
use slotmap::SecondaryMap;
use smallvec::{SmallVec, smallvec};

pub(crate) use self::account::SleepCharge;
use self::account::{Charges, HostAccount};
pub(crate) use self::standing::{LimitKey, Standing};
use super::headroom::{Balance, Headroom, HostMargins, HostPower, LimitHeadroom, LimitId, LimitStep};
use super::{BudgetChange, BudgetRequest, GroupLimits, Limit, Load, MeteredCharge, Scope};
use crate::host::{Host, HostKey, LimitSource};
use crate::resources::Resources;
use crate::units::{ClockOffset, Span, Time, Watts};
use crate::workload::assumed_watts;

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
    /// The sum over its hosts.
    charges: Charges,
}

impl SharedLimit {
    fn new(scope: Scope, limit: Limit) -> Self {
        Self { scope, limit, charges: Charges::default() }
    }

    /// Margins may ask for more than the limit has, and then just keep the rest of it.
    fn load(&self) -> Load {
        let load = self.charges.load;
        let budget = self.limit.current();
        let left = budget.map_or(Watts::UNLIMITED, |budget| budget.saturating_sub(load.drawn()));
        Load { budget, margin: load.margin.min(left), ..load }
    }

    /// A step of this limit, with none of our attempts charged.
    fn step(&self, from: Time, limit: Watts) -> LimitStep {
        let left = Balance::of(limit).minus(self.charges.load.not_ours());
        LimitStep { from, limit, ceiling: left.plus(self.charges.avoidable_idle).available(), left }
    }
}

/// Holds every limit and charge. Nothing else adds charges up, or works out what a limit leaves.
#[derive(Debug)]
pub(crate) struct Ledger {
    /// By [`LimitId`]. The first is the budget.
    shared: Vec<SharedLimit>,
    group_limits: GroupLimits,
    groups: HashMap<Scope, LimitId>,
    /// The groups that the user has given a limit and the settings have not.
    added_groups: Vec<LimitId>,
    hosts: SecondaryMap<HostKey, HostAccount>,
    /// Those that may be over their own limits.
    hosts_over: BTreeSet<HostKey>,
    /// Of any host so far.
    highest_idle: Watts,
    /// How many hosts have a limit that the cluster knows nothing of.
    configured_hosts: usize,
    /// Other frameworks' draw that cannot be traced to a host.
    untraced: Watts,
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
            added_groups: Vec::new(),
            hosts_over: BTreeSet::new(),
            highest_idle: Watts::ZERO,
        }
    }

    fn budget(&self) -> &SharedLimit {
        &self.shared[LimitId::CLUSTER.index()]
    }

    fn budget_mut(&mut self) -> &mut SharedLimit {
        &mut self.shared[LimitId::CLUSTER.index()]
    }

    // Limits

    /// Gives the group as the ledger spells it, and its changes as they are to be stored. Every host must then be
    /// [entered](Self::set_host) again, since the group may be new.
    pub(crate) fn change_limit(&mut self, request: &BudgetRequest, now: Time) -> (Scope, Vec<BudgetChange>) {
        let shared = self.find_or_add(&request.scope, now);
        shared.limit.change(request, now);
        (shared.scope.clone(), shared.limit.changes().to_vec())
    }

    /// Takes in stored changes, before any host. Says whether they still hold.
    pub(crate) fn restore_changes(&mut self, scope: &Scope, changes: Vec<BudgetChange>, now: Time) -> bool {
        self.find_or_add(scope, now).limit.restore(changes, now)
    }

    fn find_or_add(&mut self, scope: &Scope, now: Time) -> &mut SharedLimit {
        let configured = match scope {
            Scope::Cluster => None,
            Scope::Group { attribute, value } => self.group_limits.find(attribute, value),
        };
        let before = self.shared.len();
        let id = self.id_of(scope.clone(), configured.as_ref().map(|(_, watts)| *watts), now);
        if configured.is_none() && self.shared.len() > before {
            self.added_groups.push(id);
        }
        &mut self.shared[id.index()]
    }

    /// A group that is new enters the ledger with this `setting`.
    fn id_of(&mut self, scope: Scope, setting: Option<Watts>, now: Time) -> LimitId {
        *self.groups.entry(scope.clone()).or_insert_with(|| {
            let known = self.shared.iter().position(|shared| shared.scope.is_same(&scope));
            LimitId(known.unwrap_or_else(|| {
                self.shared.push(SharedLimit::new(scope, Limit::new(setting, None, now)));
                self.shared.len() - 1
            }) as u32)
        })
    }

    /// Only the budget has a schedule, which follows the wall clock.
    pub(crate) fn set_clock(&mut self, offset: ClockOffset, now: Time) {
        self.budget_mut().limit.set_clock(offset, now);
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

    /// Whether there is a budget or a group limit, now or to come.
    pub(crate) fn has_shared_limit(&self) -> bool {
        !self.group_limits.0.is_empty() || self.shared.iter().any(|shared| shared.limit.exists())
    }

    /// Whether any host is in a group that has, or has had, a limit.
    pub(crate) fn has_group_limit(&self) -> bool {
        self.shared.len() > 1
    }

    /// Whether there is any limit that the cluster knows nothing of, so that its offers do not reflect it.
    pub(crate) fn has_own_limit(&self) -> bool {
        self.has_shared_limit() || self.configured_hosts > 0
    }

    // Charges

    /// Enters a host that is new, or whose groups, limit, idle draw or other frameworks' draw may have changed.
    pub(crate) fn set_host(&mut self, key: HostKey, host: &Host, now: Time) {
        let earlier = self.take_account(key);
        let (claimed, metered, sleep) =
            earlier.map(|account| (account.claimed, account.metered, account.sleep)).unwrap_or_default();
        let idle = host.idle.unwrap_or_default();
        self.highest_idle = self.highest_idle.max(idle);
        let is_guessed = host.idle.is_none() && self.has_shared_limit();
        let unclaimed = host.others_draw.saturating_sub(host.others.watts);
        let account = HostAccount {
            shared: self.limits_for(host, now),
            source: host.limit,
            limit: host.total.watts,
            exempt: if host.advertises_watts() { idle + unclaimed } else { idle },
            idle,
            guessed_idle: if is_guessed { self.highest_idle.max(assumed_watts(host.total.cpu)) } else { Watts::ZERO },
            others: host.others_draw,
            claimed,
            metered,
            sleep,
        };
        let charges = account.charges();
        for id in &account.shared {
            self.shared[id.index()].charges += charges;
        }
        self.hosts_over.extend(account.may_exceed_limit(&charges).then_some(key));
        self.configured_hosts += usize::from(account.source == LimitSource::Configured);
        self.hosts.insert(key, account);
    }

    pub(crate) fn remove_host(&mut self, key: HostKey) {
        self.take_account(key);
    }

    fn take_account(&mut self, key: HostKey) -> Option<HostAccount> {
        let account = self.hosts.remove(key)?;
        self.hosts_over.remove(&key);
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
            let id = self.id_of(scope, Some(watts), now);
            if !ids.contains(&id) {
                ids.push(id);
            }
        }
        ids.extend(self.added_groups.iter().copied().filter(|id| self.shared[id.index()].scope.covers(host)));
        ids
    }

    pub(crate) fn set_untraced(&mut self, watts: Watts) {
        let before = std::mem::replace(&mut self.untraced, watts);
        let charges = &mut self.budget_mut().charges;
        *charges -= Charges::of_others(before);
        *charges += Charges::of_others(watts);
    }

    /// Enters an attempt that may be running.
    pub(crate) fn charge(&mut self, host: HostKey, watts: Watts) {
        self.change(host, |account| account.claimed += watts);
    }

    pub(crate) fn release(&mut self, host: HostKey, watts: Watts) {
        self.change(host, |account| account.claimed -= watts);
    }

    pub(crate) fn set_sleep(&mut self, host: HostKey, sleep: SleepCharge) {
        self.change(host, |account| account.sleep = sleep);
    }

    /// Says whether this may let a task start.
    pub(crate) fn set_metered(&mut self, host: HostKey, mut metered: MeteredCharge) -> bool {
        let account = &self.hosts[host];
        if account.source == LimitSource::None
            && !account.shared.iter().any(|id| self.shared[id.index()].limit.exists())
        {
            metered = metered.without_margins();
        }
        let stops_margins = account.metered.keeps_margins && !metered.keeps_margins;
        let ends_a_wait = metered.lasting_margin > account.metered.lasting_margin;

        let total_before = account.charges().load.total();
        self.change(host, |account| account.metered = metered);
        self.hosts[host].charges().load.total() < total_before || stops_margins || ends_a_wait
    }

    fn change(&mut self, host: HostKey, change: impl FnOnce(&mut HostAccount)) {
        let account = &mut self.hosts[host];
        let before = account.charges();
        let was_over = account.may_exceed_limit(&before);
        change(account);
        let after = account.charges();
        for id in &account.shared {
            let charges = &mut self.shared[id.index()].charges;
            *charges -= before;
            *charges += after;
        }
        match (was_over, account.may_exceed_limit(&after)) {
            (false, true) => _ = self.hosts_over.insert(host),
            (true, false) => _ = self.hosts_over.remove(&host),
            _ => {}
        }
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
        self.hosts[host].charges().load
    }

    /// What a host is counted as in place of its idle draw, if that is unknown.
    pub(crate) fn guessed_idle(&self, host: HostKey) -> Watts {
        self.hosts.get(host).map_or(Watts::ZERO, |account| account.guessed_idle)
    }

    /// A host's idle draw and the figures of the tasks on it, with nothing that its meter has added.
    pub(crate) fn unmetered_draw(&self, host: HostKey) -> Watts {
        let account = &self.hosts[host];
        account.sleep.instead_of_idle.unwrap_or(account.idle) + account.others + account.claimed
    }

    pub(crate) fn host_power(&self, host: HostKey) -> HostPower<'_> {
        let account = &self.hosts[host];
        HostPower {
            limits: &account.shared,
            is_metered: account.metered.keeps_margins,
            upkeep: account.avoidable_upkeep(),
        }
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

    /// What the host's own limit means for margins, where it leaves this `room`.
    pub(crate) fn host_margins(&self, host: HostKey, room: Watts) -> HostMargins {
        let HostAccount { claimed, metered, limit, .. } = self.hosts[host];
        let power = self.host_power(host);
        let shared = power.limits.iter().filter_map(|id| {
            let SharedLimit { limit, charges, .. } = &self.shared[id.index()];
            Some(limit.current()?.saturating_sub(charges.load.idle - charges.avoidable_idle + power.upkeep))
        });
        let widest = shared.fold(limit, Watts::min);
        HostMargins {
            ceiling: limit.min(room + claimed + metered.surplus),
            held: metered.margin,
            lasting: metered.lasting_margin,
            widest,
        }
    }

    /// What the budget in force leaves once idle draw is paid for, with all hosts off that may be.
    pub(crate) fn task_budget(&self) -> Watts {
        let SharedLimit { limit, charges, .. } = self.budget();
        limit
            .current()
            .map_or(Watts::UNLIMITED, |budget| budget.saturating_sub(charges.least_idle + charges.guessed_idle))
    }

    /// What the limits leave now. If a lower limit is to come, `lasting_until` is asked for the attempts that may run until then.
    pub(crate) fn headroom(&self, now: Time, lasting_until: impl FnOnce(Time) -> Vec<ExpectedCharge>) -> Headroom {
        let first_fall = self.shared.iter().flat_map(|shared| shared.limit.falls()).map(|&(from, _)| from).min();
        let mut headroom = self.headroom_beside(now, &first_fall.map(lasting_until).unwrap_or_default());
        for (limit, shared) in headroom.limits.iter_mut().zip(&self.shared) {
            limit.margins = shared.charges.load.margin;
            limit.lasting_margins = shared.charges.lasting_margin;
            if let (Some(watts), Some(step)) = (shared.limit.current(), limit.steps.first_mut()) {
                step.left = Balance::of(watts).minus(shared.charges.load.drawn());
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

    /// The most that work of this `duration` could ever have: the best time of each schedule, and only the least idle draw.
    pub(crate) fn best_headroom(&self, now: Time, duration: Span) -> Headroom {
        let headroom = self.headroom_of(now, |shared| {
            let step = shared.limit.best_for(duration).map(|limit| {
                let left = Balance::of(limit).minus(shared.charges.least_idle);
                LimitStep { from: now, limit, ceiling: left.available(), left }
            });
            step.into_iter().collect()
        });
        Headroom { has_margins: false, ..headroom }
    }

    fn headroom_of(&self, now: Time, steps: impl Fn(&SharedLimit) -> SmallVec<[LimitStep; 2]>) -> Headroom {
        let limits = self.shared.iter().map(|shared| LimitHeadroom {
            steps: steps(shared),
            avoidable_idle: shared.charges.avoidable_idle,
            ..LimitHeadroom::default()
        });
        Headroom { now, limits: limits.collect(), has_margins: true }
    }

    /// `claimed` gives the watts of the live attempts on a host.
    pub(crate) fn check_invariants(&self, claimed: impl Fn(HostKey) -> Watts) {
        let mut sums = vec![Charges::default(); self.shared.len()];
        sums[LimitId::CLUSTER.index()] = Charges::of_others(self.untraced);
        for (key, account) in &self.hosts {
            assert_eq!(account.claimed, claimed(key), "a host is charged for its live attempts");
            assert_eq!(self.hosts_over.contains(&key), account.may_exceed_limit(&account.charges()));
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
