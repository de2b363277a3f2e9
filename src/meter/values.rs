//! What any meter shows.

use std::collections::BTreeMap;

use async_trait::async_trait;

/// A source of one host's power. An error says why it has nothing to report.
#[async_trait]
pub(crate) trait Meter: Send {
    async fn read(&mut self) -> anyhow::Result<MeterValues>;
}

/// What a meter shows at one moment. No two parts overlap, so the host's power is the sum of them all.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct MeterValues {
    pub counters: BTreeMap<String, Counter>,
    /// Of the parts that show power and not energy.
    pub watts: Option<f64>,
    /// By the meter's own clock, if it has one.
    pub seconds: Option<f64>,
    /// Whether it covers the whole chassis.
    pub whole: bool,
    /// What a cap of 100% allows.
    pub max_watts: Option<f64>,
    pub capped: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Counter {
    pub joules: f64,
    /// Where it wraps, if that is known.
    pub range: Option<f64>,
}

impl Counter {
    /// `None` if it has gone down and its range is unknown.
    pub(super) fn since(self, earlier: Self) -> Option<f64> {
        if self.joules >= earlier.joules {
            Some(self.joules - earlier.joules)
        } else {
            Some(self.range? - earlier.joules + self.joules)
        }
    }
}
