//! The charges on one host, and their sums under a shared limit.

use std::ops::{AddAssign, SubAssign};

use smallvec::SmallVec;

use crate::host::LimitSource;
use crate::power::headroom::LimitId;
use crate::power::{Load, MeteredCharge};
use crate::units::Watts;

/// What some hosts add up to.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Charges {
    /// What admission counts. Its `budget` is not set.
    pub load: Load,
    /// The part of its idle draw that is a guess. No task is given up or shed for it.
    pub guessed_idle: Watts,
    /// Its idle draw if every host were on, and if all that may sleep were off.
    pub idle_when_on: Watts,
    pub least_idle: Watts,
    /// What it would save now to switch off all that can be.
    pub avoidable_idle: Watts,
    /// The part of its margins that may last for minutes.
    pub lasting_margin: Watts,
    /// What they would draw without caps, and what they do draw: by their meters, or else by the figures.
    pub demand: Watts,
    pub draw: Watts,
}

impl Charges {
    /// Of other frameworks' tasks.
    pub(super) fn of_others(watts: Watts) -> Self {
        Self { load: Load { others: watts, ..Load::default() }, demand: watts, draw: watts, ..Self::default() }
    }

    /// What admission counts, without margins and guesses.
    pub(super) fn counted(&self) -> Watts {
        self.load.drawn() - self.guessed_idle
    }
}

impl AddAssign for Charges {
    fn add_assign(&mut self, other: Self) {
        self.load += other.load;
        self.guessed_idle += other.guessed_idle;
        self.idle_when_on += other.idle_when_on;
        self.least_idle += other.least_idle;
        self.avoidable_idle += other.avoidable_idle;
        self.lasting_margin += other.lasting_margin;
        self.demand += other.demand;
        self.draw += other.draw;
    }
}

impl SubAssign for Charges {
    fn sub_assign(&mut self, other: Self) {
        self.load -= other.load;
        self.guessed_idle -= other.guessed_idle;
        self.idle_when_on -= other.idle_when_on;
        self.least_idle -= other.least_idle;
        self.avoidable_idle -= other.avoidable_idle;
        self.lasting_margin -= other.lasting_margin;
        self.demand -= other.demand;
        self.draw -= other.draw;
    }
}

#[derive(Debug)]
pub(super) struct HostAccount {
    /// The budget comes first.
    pub shared: SmallVec<[LimitId; 4]>,
    pub source: LimitSource,
    /// The most that its tasks may draw above idle.
    pub limit: Watts,
    /// What does not count against that: idle draw and, where the cluster keeps the limit, tasks that claim no watts.
    pub exempt: Watts,
    pub idle: Watts,
    /// In place of an idle draw that is unknown.
    pub guessed_idle: Watts,
    pub others: Watts,
    /// The watts that our attempts were launched with.
    pub claimed: Watts,
    pub metered: MeteredCharge,
    pub sleep: SleepCharge,
}

/// What sleep changes in a host's charges.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct SleepCharge {
    /// What it draws when off, if it may be switched off.
    pub off: Option<Watts>,
    /// What it draws in place of its idle draw, while it is off or booting.
    pub instead_of_idle: Option<Watts>,
    /// Whether it is ours to switch now: no other framework uses it, and no switch has just failed there.
    pub is_switchable: bool,
}

impl HostAccount {
    pub(super) fn charges(&self) -> Charges {
        let MeteredCharge { surplus, margin, lasting_margin, unlisted, demand, draw, .. } = self.metered;
        let guess = self.idle_guess();
        // A host that is off draws far less than any guess.
        let guessed_idle =
            if self.sleep.instead_of_idle == self.sleep.off && self.sleep.off.is_some() { Watts::ZERO } else { guess };
        let base = self.sleep.instead_of_idle.unwrap_or(self.idle);
        let ours = self.claimed + surplus;
        let load = Load { budget: None, idle: base + guessed_idle, others: self.others, ours, unlisted, margin };
        let by_figures = base + self.others + ours;
        Charges {
            load,
            guessed_idle,
            idle_when_on: self.idle + guess,
            least_idle: self.sleep.off.unwrap_or(self.idle),
            avoidable_idle: self.avoidable_part_of(load.idle),
            lasting_margin,
            demand: demand.unwrap_or(by_figures),
            draw: draw.unwrap_or(by_figures),
        }
    }

    /// What it draws for being on, if it could be off.
    pub(super) fn avoidable_upkeep(&self) -> Watts {
        self.avoidable_part_of(self.idle + self.idle_guess())
    }

    /// A meter shows an unknown idle draw as other load, and only the rest is guessed.
    fn idle_guess(&self) -> Watts {
        self.guessed_idle.saturating_sub(self.metered.unlisted)
    }

    fn avoidable_part_of(&self, idle: Watts) -> Watts {
        self.sleep.off.filter(|_| self.sleep.is_switchable).map_or(Watts::ZERO, |off| idle.saturating_sub(off))
    }

    /// Whether it is over its own limit, or would be without a cap.
    pub(super) fn may_exceed_limit(&self, charges: &Charges) -> bool {
        self.source != LimitSource::None
            && self.sleep.instead_of_idle.is_none()
            && charges.demand.max(charges.draw) > self.limit + self.exempt
    }
}
