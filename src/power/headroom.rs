//! What the shared limits leave for new work, now and at each lower limit to come.
//!
//! The ledger hands out a [`Headroom`], and a round charges its placements to that copy.

use smallvec::SmallVec;

use super::DrawBounds;
use crate::units::{Span, Time, Watts};

/// A shared limit's place in the ledger.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct LimitId(pub(super) u32);

impl LimitId {
    pub(super) const CLUSTER: Self = Self(0);

    pub(super) fn index(self) -> usize {
        self.0 as usize
    }
}

/// What admission needs to know of a host.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct HostPower<'a> {
    /// The shared limits that cover it.
    pub(super) limits: &'a [LimitId],
    /// Margins are kept only where a meter will end them.
    pub is_metered: bool,
    /// What it draws for being on, if it could be off.
    pub upkeep: Watts,
}

impl<'a> HostPower<'a> {
    /// A host with no meter, under the budget alone.
    pub(crate) const UNGROUPED: Self = Self { limits: &[LimitId::CLUSTER], is_metered: false, upkeep: Watts::ZERO };

    /// The limits of the groups that it is in.
    pub(crate) fn groups(self) -> &'a [LimitId] {
        &self.limits[1..]
    }

    /// Whether whatever the limits allow on `other`, they also allow here.
    pub(crate) fn is_as_good_as(self, other: Self) -> bool {
        self.limits == other.limits && self.is_metered <= other.is_metered && self.upkeep == other.upkeep
    }
}

/// What a host's own limit means for margins.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct HostMargins {
    /// What the limit would leave if none of our attempts ran there.
    pub ceiling: Watts,
    /// For the attempts that do.
    pub held: Watts,
    /// The part of that which may last for minutes.
    pub lasting: Watts,
    /// The most that all its limits leave beside idle draw alone, with the other hosts off that can be.
    pub widest: Watts,
}

impl HostMargins {
    /// As they would be if none of our attempts ran there.
    pub(crate) fn with_none_held(self) -> Self {
        Self { held: Watts::ZERO, lasting: Watts::ZERO, ..self }
    }
}

/// What one instance asks of the limits.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Demand {
    pub watts: Watts,
    pub bounds: DrawBounds,
    /// The part of its margin that it needs.
    pub margin_part: f64,
    /// Whether it needs what the promise does, however small that part is.
    pub keeps_promise: bool,
    /// How many instances start with it, which share one step.
    pub gang_size: u32,
    /// That of the host itself.
    pub host_limit: Watts,
    pub duration: Span,
}

/// Whether the margins of running attempts count. Most end with a warm-up, and so are worth waiting for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Margins {
    Counted,
    /// Only those count that outlast the warm-up.
    Released,
}

/// Watts under each shared limit, such as those that a reservation keeps.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Claim(Vec<(LimitId, Watts)>);

impl Claim {
    pub(crate) fn add(&mut self, host: HostPower<'_>, watts: Watts) {
        for &limit in host.limits {
            match self.0.iter_mut().find(|(claimed, _)| *claimed == limit) {
                Some((_, sum)) => *sum += watts,
                None => self.0.push((limit, watts)),
            }
        }
    }

    /// On all hosts together.
    pub(crate) fn total(&self) -> Watts {
        self.under(LimitId::CLUSTER)
    }

    fn under(&self, limit: LimitId) -> Watts {
        self.0.iter().find(|(claimed, _)| *claimed == limit).map_or(Watts::ZERO, |(_, watts)| *watts)
    }
}

/// What a limit has left, in milliwatts. It is negative where the limit is exceeded, so that watts which come free
/// pay off the excess first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Balance(i64);

impl Balance {
    pub(super) fn of(limit: Watts) -> Self {
        Self(limit.thousandths())
    }

    pub(super) fn minus(self, watts: Watts) -> Self {
        Self(self.0 - watts.thousandths())
    }

    pub(super) fn plus(self, watts: Watts) -> Self {
        Self(self.0 + watts.thousandths())
    }

    pub(super) fn available(self) -> Watts {
        Watts::from_thousandths(self.0.max(0))
    }
}

/// One limit, from a moment on.
#[derive(Debug, Clone, Copy)]
pub(super) struct LimitStep {
    pub from: Time,
    pub limit: Watts,
    /// What it would leave if none of our attempts ran, and all hosts were off that can be.
    pub ceiling: Watts,
    /// What it leaves beside the attempts that are expected to run then, without their margins.
    pub left: Balance,
}

#[derive(Debug, Clone, Default)]
pub(super) struct LimitHeadroom {
    /// In order of time. There is none where there is no limit.
    pub steps: SmallVec<[LimitStep; 2]>,
    pub margins: Watts,
    pub lasting_margins: Watts,
    pub avoidable_idle: Watts,
}

impl LimitHeadroom {
    fn steps_until(&self, end: Time) -> impl Iterator<Item = &LimitStep> {
        self.steps.iter().take_while(move |step| step.from <= end)
    }

    fn balance(&self, end: Time, reserved: Watts, margins: Margins) -> Option<Balance> {
        let lowest = self.steps_until(end).map(|step| step.left).min()?.minus(reserved);
        Some(lowest.minus(if margins == Margins::Counted { self.margins } else { self.lasting_margins }))
    }
}

/// The step of a limit that cannot cover a demand.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Shortfall {
    pub id: LimitId,
    pub from: Time,
    pub limit: Watts,
    pub left: Watts,
}

/// What every shared limit leaves for new work, over time.
#[derive(Debug, Clone)]
pub(crate) struct Headroom {
    pub(super) now: Time,
    /// By [`LimitId`].
    pub(super) limits: SmallVec<[LimitHeadroom; 1]>,
    /// False where the question is whether something could ever start, since margins shrink to let it.
    pub(super) has_margins: bool,
}

impl Headroom {
    /// With no limit at all.
    pub(crate) fn unlimited(now: Time) -> Self {
        Self { now, limits: SmallVec::new(), has_margins: false }
    }

    /// With these watts left of the budget, and no other limit.
    #[cfg(test)]
    pub(crate) fn of_budget(watts: Watts) -> Self {
        let step = LimitStep { from: Time(0), limit: watts, ceiling: watts, left: Balance::of(watts) };
        let budget = LimitHeadroom { steps: [step].into_iter().collect(), ..LimitHeadroom::default() };
        Self { limits: [budget].into(), ..Self::unlimited(Time(0)) }
    }

    /// As it will be once every attempt is measured.
    pub(crate) fn with_none_held(mut self) -> Self {
        for limit in &mut self.limits {
            (limit.margins, limit.lasting_margins) = (Watts::ZERO, Watts::ZERO);
        }
        self
    }

    /// As it would be with all hosts off that can be. The upkeep of one that is to stay on must then be charged.
    pub(crate) fn with_hosts_off(mut self) -> Self {
        for limit in &mut self.limits {
            let saved = std::mem::take(&mut limit.avoidable_idle);
            for step in &mut limit.steps {
                step.left = step.left.plus(saved);
            }
        }
        self
    }

    /// Keeps at least these `margins` free. Work that starts in turn needs only the largest of its margins.
    pub(crate) fn hold_at_least(&mut self, margins: &Claim) {
        for &(id, watts) in &margins.0 {
            if let Some(limit) = self.limits.get_mut(id.index()) {
                limit.margins = limit.margins.max(watts);
            }
        }
    }

    /// Charges the watts for good if every limit has them for this `duration`, and says whether it did.
    pub(crate) fn take(&mut self, host: HostPower<'_>, duration: Span, watts: Watts) -> bool {
        let is_allowed = self.shortfall(host, duration, watts).is_none();
        if is_allowed {
            self.charge(host, Span::UNLIMITED, watts, Watts::ZERO);
        }
        is_allowed
    }

    pub(crate) fn now(&self) -> Time {
        self.now
    }

    fn limits_of<'s>(&'s self, host: HostPower<'s>) -> impl Iterator<Item = (LimitId, &'s LimitHeadroom)> {
        host.limits.iter().filter_map(|&id| Some((id, self.limits.get(id.index())?)))
    }

    /// The most that a task of this `duration` may add on a host, if it must leave the `reserved` watts free.
    pub(crate) fn available<'c>(
        &self,
        host: HostPower<'_>,
        duration: Span,
        reserved: impl Iterator<Item = &'c Claim> + Clone,
        margins: Margins,
    ) -> Watts {
        let balances = self.limits_of(host).filter_map(|(id, limit)| {
            limit.balance(self.now + duration, reserved.clone().map(|claim| claim.under(id)).sum(), margins)
        });
        balances.min().map_or(Watts::UNLIMITED, Balance::available)
    }

    /// The same for all hosts at once, for a search that tries many placements.
    pub(crate) fn allowance<'c>(
        &self,
        duration: Span,
        reserved: impl Iterator<Item = &'c Claim> + Clone,
        margins: Margins,
    ) -> Allowance {
        let balances = (0..).map(LimitId).zip(&self.limits).map(|(id, limit)| {
            limit.balance(self.now + duration, reserved.clone().map(|claim| claim.under(id)).sum(), margins)
        });
        Allowance(balances.collect())
    }

    pub(crate) fn keeps_margins_on(&self, host: HostPower<'_>) -> bool {
        self.has_margins && host.is_metered
    }

    /// What must be free beyond an instance's watts for it to start. The margin shrinks to what the limits leave when
    /// nothing else runs or is on, or a large task could never start.
    pub(crate) fn margin(&self, host: HostPower<'_>, demand: impl FnOnce() -> Demand) -> Watts {
        if !self.keeps_margins_on(host) {
            return Watts::ZERO;
        }
        let Demand { watts, bounds, margin_part, keeps_promise, gang_size, host_limit, duration } = demand();
        let (mut lowest, mut ceiling) = (host_limit, Watts::UNLIMITED);
        self.steps_on(host, duration)
            .for_each(|step| (lowest, ceiling) = (lowest.min(step.limit), ceiling.min(step.ceiling)));
        let own_part = lowest.scaled(1.0 / f64::from(gang_size));
        let margin = bounds.to_start_under(own_part).saturating_sub(watts).scaled(margin_part);
        let promised = if keeps_promise { bounds.to_start.saturating_sub(watts) } else { Watts::ZERO };
        margin.max(promised).min(ceiling.saturating_sub(host.upkeep + watts))
    }

    /// What the limits would leave on a host for work of this `duration`, if none of our attempts ran and the
    /// other hosts were off.
    pub(crate) fn ceiling(&self, host: HostPower<'_>, duration: Span) -> Watts {
        self.steps_on(host, duration)
            .map(|step| step.ceiling.saturating_sub(host.upkeep))
            .fold(Watts::UNLIMITED, Watts::min)
    }

    fn steps_on<'s>(&'s self, host: HostPower<'s>, duration: Span) -> impl Iterator<Item = &'s LimitStep> {
        self.limits_of(host).flat_map(move |(_, limit)| limit.steps_until(self.now + duration))
    }

    /// What one limit leaves now, once the margins have ended.
    pub(crate) fn left_under(&self, id: LimitId) -> Watts {
        let balance =
            self.limits.get(id.index()).and_then(|limit| limit.balance(self.now, Watts::ZERO, Margins::Released));
        balance.map_or(Watts::UNLIMITED, Balance::available)
    }

    /// When each lower limit that covers a host begins.
    pub(crate) fn falls<'s>(&'s self, host: HostPower<'s>) -> impl Iterator<Item = Time> {
        self.limits_of(host).flat_map(|(_, limit)| &limit.steps).map(|step| step.from).filter(|&from| from > self.now)
    }

    /// The earliest step that cannot cover `watts` on a host for this `duration`, if any cannot.
    pub(crate) fn shortfall(&self, host: HostPower<'_>, duration: Span, watts: Watts) -> Option<Shortfall> {
        let steps = self.limits_of(host).flat_map(|(id, limit)| {
            limit.steps_until(self.now + duration).map(move |step| {
                let left = step.left.minus(limit.margins).available();
                Shortfall { id, from: step.from, limit: step.limit, left }
            })
        });
        steps.filter(|step| step.left < watts).min_by_key(|step| (step.from, step.left))
    }

    /// Enters an instance that is to start.
    pub(crate) fn charge(&mut self, host: HostPower<'_>, duration: Span, watts: Watts, margin: Watts) {
        self.change(host, duration, |left| left.minus(watts), |margins| margins + margin);
    }

    /// Undoes a [`charge`](Self::charge).
    pub(crate) fn refund(&mut self, host: HostPower<'_>, duration: Span, watts: Watts, margin: Watts) {
        self.change(host, duration, |left| left.plus(watts), |margins| margins - margin);
    }

    fn change(
        &mut self,
        host: HostPower<'_>,
        duration: Span,
        left: impl Fn(Balance) -> Balance,
        margins: impl Fn(Watts) -> Watts,
    ) {
        let end = self.now + duration;
        for id in host.limits {
            let Some(limit) = self.limits.get_mut(id.index()) else { continue };
            limit.margins = margins(limit.margins);
            for step in limit.steps.iter_mut().take_while(|step| step.from <= end) {
                step.left = left(step.left);
            }
        }
    }
}

/// What each shared limit leaves for work of one duration. `None` is no limit.
#[derive(Debug, Clone)]
pub(crate) struct Allowance(SmallVec<[Option<Balance>; 2]>);

impl Allowance {
    fn under(&self, limit: LimitId) -> Watts {
        self.0.get(limit.index()).copied().flatten().map_or(Watts::UNLIMITED, Balance::available)
    }

    /// On all hosts together.
    pub(crate) fn total(&self) -> Watts {
        self.under(LimitId::CLUSTER)
    }

    pub(crate) fn allows(&self, host: HostPower<'_>, watts: Watts) -> bool {
        watts <= self.on(host)
    }

    /// Under all the limits that cover a host.
    pub(crate) fn on(&self, host: HostPower<'_>) -> Watts {
        host.limits.iter().map(|&limit| self.under(limit)).fold(Watts::UNLIMITED, Watts::min)
    }

    pub(crate) fn covers(&self, claim: &Claim) -> bool {
        self.first_broken_by(claim).is_none()
    }

    /// A limit that cannot cover a claim, with what the claim needs of it and what it has left.
    pub(crate) fn first_broken_by(&self, claim: &Claim) -> Option<(LimitId, Watts, Watts)> {
        let mut needs = claim.0.iter().map(|&(limit, watts)| (limit, watts, self.under(limit)));
        needs.find(|(_, needed, left)| needed > left)
    }

    /// Takes the watts if every limit allows them, and says whether it did.
    pub(crate) fn take(&mut self, host: HostPower<'_>, watts: Watts) -> bool {
        let is_allowed = self.allows(host, watts);
        if is_allowed {
            self.change(host, |balance| balance.minus(watts));
        }
        is_allowed
    }

    pub(crate) fn give_back(&mut self, host: HostPower<'_>, watts: Watts) {
        self.change(host, |balance| balance.plus(watts));
    }

    fn change(&mut self, host: HostPower<'_>, change: impl Fn(Balance) -> Balance) {
        for limit in host.limits {
            if let Some(Some(balance)) = self.0.get_mut(limit.index()) {
                *balance = change(*balance);
            }
        }
    }
}
