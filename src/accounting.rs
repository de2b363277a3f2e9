//! A run's time, peak power and energy, from its attempts and the idle draw under them.

use serde::Serialize;

use crate::engine::{Attempt, State};
use crate::power::Load;
use crate::units::{Span, Time, Watts};
use crate::workload::Basis;

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
pub struct Totals {
    #[serde(rename = "makespan_s")]
    pub makespan: Span,
    /// With idle draw, and without other frameworks' tasks. So is the peak.
    pub energy_j: f64,
    pub idle_energy_j: f64,
    pub peak_watts: Watts,
    #[serde(rename = "budget_watts")]
    pub budget: Option<Watts>,
    pub attempts_with_declared_watts: u64,
    pub attempts_with_assumed_watts: u64,
}

/// Takes a run's attempts in any order.
#[derive(Debug)]
pub struct Ledger {
    start: Time,
    last: Time,
    /// Changes in draw, in milliwatts.
    steps: Vec<(Time, i64)>,
    totals: Totals,
}

impl Ledger {
    pub fn new(start: Time) -> Self {
        Self { start, last: start, steps: Vec::new(), totals: Totals::default() }
    }

    pub fn add(&mut self, attempt: &Attempt) {
        if attempt.state == State::Dropped {
            return;
        }
        let milliwatts = attempt.need.watts.thousandths();
        self.steps.push((attempt.launched, milliwatts));
        self.steps.extend(attempt.ended.map(|ended| (ended, -milliwatts)));
        self.last = self.last.max(attempt.ended.unwrap_or(Time(i64::MAX)));
        match attempt.basis {
            Basis::Declared => self.totals.attempts_with_declared_watts += 1,
            Basis::Assumed => self.totals.attempts_with_assumed_watts += 1,
        }
    }

    /// When the last attempt ended: never, if one has not.
    pub fn last(&self) -> Time {
        self.last
    }

    /// Adds up to `end`. The first of `loads` is taken to hold from the start.
    pub fn close(mut self, loads: &[(Time, Load)], end: Time) -> Totals {
        let mut idle_steps = Vec::new();
        let mut idle = 0;
        for (position, (at, load)) in loads.iter().enumerate() {
            idle_steps.push((if position == 0 { self.start } else { *at }, load.idle.thousandths() - idle));
            idle = load.idle.thousandths();
        }
        self.steps.extend(&idle_steps);
        let (energy_j, peak_watts) = integrate(self.steps, end);
        let (idle_energy_j, budget) = (integrate(idle_steps, end).0, loads.last().and_then(|(_, load)| load.budget));
        Totals { makespan: end - self.start, energy_j, idle_energy_j, peak_watts, budget, ..self.totals }
    }
}

/// Joules and peak. Within one millisecond, falls come before rises.
fn integrate(mut steps: Vec<(Time, i64)>, end: Time) -> (f64, Watts) {
    steps.sort_unstable();
    let (mut microjoules, mut milliwatts, mut peak) = (0i128, 0, 0);
    for (at, change) in steps.into_iter().take_while(|(at, _)| *at <= end) {
        microjoules += i128::from(change) * i128::from((end - at).thousandths());
        milliwatts += change;
        peak = peak.max(milliwatts);
    }
    ((microjoules / 1000) as f64 / 1000.0, Watts::from_thousandths(peak))
}
