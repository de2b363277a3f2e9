//! What a kind of task has been measured to draw, and the figure that admission takes from that.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Finding;
use crate::units::Watts;
use crate::workload::{Basis, Fingerprint};

/// How measured figures bear on declared ones.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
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

/// Above idle, by what runs and the class of host.
#[derive(Debug, Clone, PartialEq)]
pub struct Draw {
    pub fingerprint: Fingerprint,
    /// Empty for hosts that have none.
    pub class: Arc<str>,
    pub mean: f64,
    pub deviation: f64,
    /// What instances reach in their hottest phase. `None` until one has finished.
    pub peak: Option<f64>,
    /// Whether the meter covered the whole chassis.
    pub whole: bool,
}

/// Up to this many times its declaration, a task may have kept to it.
pub(super) const TOLERANCE: f64 = 1.05;

/// Whether a mean is no further from what was expected than noise explains. Tasks that fit exactly must go on fitting.
pub(super) fn confirms(mean: f64, deviation: f64, expected: f64) -> bool {
    (mean - expected).abs() <= (3.0 * deviation).min((TOLERANCE - 1.0) * expected).max(1e-3)
}

/// A mean, and as much of its doubt as its distance from `expected`. So a figure that readings confirm stays as it is.
pub(super) fn cautious(mean: f64, doubt: f64, expected: f64) -> f64 {
    mean + doubt.min((mean - expected).abs())
}

impl Draw {
    pub fn first(finding: &Finding, class: &str, whole: bool) -> Self {
        let Finding { kind: fingerprint, mean, deviation, peak, .. } = *finding;
        Self { fingerprint, class: class.into(), mean, deviation, peak, whole }
    }

    /// Of the hosts' estimates, one that is about as sure as the last replaces it, and so does one that is surely higher.
    pub fn absorb(&mut self, finding: &Finding, whole: bool) {
        let is_higher = finding.mean - self.mean > 3.0 * finding.deviation.hypot(self.deviation);
        if finding.deviation <= 1.5 * self.deviation
            || is_higher
            || finding.peak.is_some() && finding.deviation <= 0.05 * finding.mean
        {
            (self.mean, self.deviation, self.whole) = (finding.mean, finding.deviation, whole);
        }
        if let Some(peak) = finding.peak {
            self.peak =
                Some(self.peak.map_or(peak, |known| known + (peak - known) / if peak > known { 2.0 } else { 4.0 }));
        }
    }

    /// What to count for a task that declares `declared`. Only a draw that is sure to be past the `ceiling` goes past
    /// it, because the task can then never run.
    pub fn figure(&self, (declared, basis): (Watts, Basis), trust: Trust, ceiling: Watts) -> Watts {
        let is_level = self.peak.is_none_or(|peak| peak <= TOLERANCE * declared.as_f64());
        if is_level && confirms(self.mean, self.deviation, declared.as_f64()) {
            return declared;
        }
        // Many instances may start on one figure, so a rough one needs more room than its deviation.
        let doubt = self.deviation.max(3.0 * self.deviation - 0.02 * self.mean);
        let hottest = cautious(self.mean, doubt, declared.as_f64()).max(self.peak.unwrap_or(0.0));
        let sure = Watts::nearest(self.mean - 2.0 * self.deviation);
        let figure = Watts::nearest(hottest).min(ceiling.max(declared)).max(sure);
        // A figure falls only once a whole instance has been seen. A guess has no standing against any meter.
        let may_fall = self.peak.is_some() && (self.whole || trust == Trust::Measured || basis == Basis::Assumed);
        if may_fall { figure } else { figure.max(declared) }
    }
}
