//! What a kind of task has been measured to draw, and the figure that admission takes from that.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::units::Watts;
use crate::workload::{Basis, Fingerprint, TaskKey};

/// How measured figures bear on declared ones.
#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::Display,
    strum::VariantArray,
    strum::EnumMessage,
)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum Trust {
    /// A figure rises to the measured one, and falls to it only under a meter of the whole chassis
    #[default]
    Higher,
    /// It also falls under a meter that leaves out part of the host, as RAPL does
    Measured,
    /// Tasks start by their declared figures, as in Elektron. Meters only account and cap
    Declared,
}

/// What one host's readings have shown of a kind of task that has been watched for long enough.
#[derive(Debug, Clone, Copy)]
pub(crate) struct PowerEstimate {
    pub(crate) kind: Fingerprint,
    /// A task of that kind.
    pub(crate) task: TaskKey,
    pub(crate) mean: f64,
    pub(crate) deviation: f64,
    /// Of an instance that has just finished.
    pub(crate) peak: Option<f64>,
}

/// What a kind of task draws above idle, on one class of host.
#[derive(Debug, Clone, PartialEq)]
pub struct LearnedWatts {
    pub(crate) fingerprint: Fingerprint,
    /// Empty for hosts that have none.
    pub(crate) class: Arc<str>,
    pub(crate) mean: f64,
    pub(crate) deviation: f64,
    /// What instances reach in their hottest phase. `None` until one has finished.
    pub(crate) peak: Option<f64>,
    /// Whether the meter covered the whole chassis.
    pub(crate) whole: bool,
}

/// Up to this many times its declaration, a task may have kept to it.
pub(super) const TOLERANCE: f64 = 1.05;

/// Whether a mean is no further from what was expected than noise explains. Tasks that fit exactly must go on fitting.
pub(super) fn confirms(mean: f64, deviation: f64, expected: f64) -> bool {
    (mean - expected).abs() <= (3.0 * deviation).min((TOLERANCE - 1.0) * expected).max(1e-3)
}

/// The mean plus its uncertainty, which is capped at the mean's distance from `expected`. So a figure that readings
/// confirm stays as it is.
pub(super) fn cautious(mean: f64, uncertainty: f64, expected: f64) -> f64 {
    mean + uncertainty.min((mean - expected).abs())
}

impl LearnedWatts {
    pub(crate) fn first(estimate: &PowerEstimate, class: &str, whole: bool) -> Self {
        let PowerEstimate { kind: fingerprint, mean, deviation, peak, .. } = *estimate;
        Self { fingerprint, class: class.into(), mean, deviation, peak, whole }
    }

    /// Takes in one host's estimate. It replaces the last one if it is about as precise, or clearly higher.
    pub(crate) fn absorb(&mut self, estimate: &PowerEstimate, whole: bool) {
        let is_higher = estimate.mean - self.mean > 3.0 * estimate.deviation.hypot(self.deviation);
        if estimate.deviation <= 1.5 * self.deviation
            || is_higher
            || estimate.peak.is_some() && estimate.deviation <= 0.05 * estimate.mean
        {
            self.mean = estimate.mean;
            self.deviation = estimate.deviation;
            self.whole = whole;
        }
        if let Some(peak) = estimate.peak {
            self.peak =
                Some(self.peak.map_or(peak, |known| known + (peak - known) / if peak > known { 2.0 } else { 4.0 }));
        }
    }

    /// What to count for a task that declares `declared`. The result exceeds `ceiling` only if the draw certainly does,
    /// because the task can then never run.
    pub(crate) fn figure(&self, (declared, basis): (Watts, Basis), trust: Trust, ceiling: Watts) -> Watts {
        let is_level = self.peak.is_none_or(|peak| peak <= TOLERANCE * declared.as_f64());
        if is_level && confirms(self.mean, self.deviation, declared.as_f64()) {
            return declared;
        }
        // Many instances may start on one figure, so a rough one needs more room than its deviation.
        let uncertainty = self.deviation.max(3.0 * self.deviation - 0.02 * self.mean);
        let hottest = cautious(self.mean, uncertainty, declared.as_f64()).max(self.peak.unwrap_or(0.0));
        let sure = Watts::nearest(self.mean - 2.0 * self.deviation);
        let figure = Watts::nearest(hottest).min(ceiling.max(declared)).max(sure);
        // A figure falls only once a whole instance has been seen. Any meter may lower an assumed figure.
        let may_fall = self.peak.is_some() && (self.whole || trust == Trust::Measured || basis == Basis::Assumed);
        if may_fall { figure } else { figure.max(declared) }
    }
}
