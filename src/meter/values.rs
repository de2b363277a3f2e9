//! What any meter shows.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use async_trait::async_trait;

use crate::text::quoted;
use crate::units::Span;

/// No RAPL zone draws this much. Its counter has been reset, as by a suspend, and has not just wrapped.
const MAX_ZONE_WATTS: f64 = 1000.0;
/// Two views of one counter are this close, in joules and as a part of their value, though read a moment apart.
const SAME_COUNTER_JOULES: f64 = 50.0;
const SAME_COUNTER_PART: f64 = 0.05;

/// A source of one host's power. An error says why it has nothing to report.
#[async_trait]
pub(crate) trait Meter: Send {
    async fn read(&mut self) -> Result<MeterValues>;
}

/// What a meter shows at one moment. The host's power is the sum of its parts.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct MeterValues {
    pub counters: BTreeMap<String, Counter>,
    /// The watts of each part that shows power and not energy.
    pub gauges: Vec<f64>,
    /// By the meter's own clock, if it has one that can be trusted.
    pub seconds: Option<f64>,
    /// Whether it covers the whole chassis.
    pub whole: bool,
    /// What a cap of 100% allows.
    pub max_watts: Option<f64>,
    pub capped: bool,
    /// It must be left alone for this long after each request.
    pub min_interval: Span,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Counter {
    pub joules: f64,
    /// Where it wraps, if that is known.
    pub range: Option<f64>,
    /// If it is one of RAPL's.
    pub zone: Option<ZoneKind>,
}

/// The RAPL zones that make up a host's draw. Every other one overlaps these.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ZoneKind {
    Package,
    /// One of several in the package of this number.
    Die(u32),
    Dram,
}

impl ZoneKind {
    /// From a name such as `package-0`, `package_0_die_1` or `0-dram`.
    pub(super) fn of(name: &str) -> Option<Self> {
        let words: Vec<_> = name.trim().split(['-', '_']).skip_while(|word| word.parse::<u32>().is_ok()).collect();
        match words[..] {
            ["package", package, "die", ..] => package.parse().ok().map(Self::Die),
            ["package", ..] => Some(Self::Package),
            ["dram", ..] => Some(Self::Dram),
            _ => None,
        }
    }
}

impl MeterValues {
    pub(super) fn parts(&self) -> usize {
        self.counters.len() + self.gauges.len()
    }

    /// The joules that each counter has added in the `seconds` since `earlier`. It is `None` if one has gone down and
    /// its range is unknown, as happens each time that it wraps.
    pub(super) fn joules_since(&self, earlier: &Self, seconds: f64) -> Result<Option<BTreeMap<&str, f64>>> {
        let mut added = BTreeMap::new();
        for (name, counter) in self.counters.iter().filter(|(name, _)| !self.repeats_another(name)) {
            let Some(before) = earlier.counters.get(name) else { return Ok(None) };
            let joules = match counter.range {
                _ if counter.joules >= before.joules => counter.joules - before.joules,
                Some(range) => range - before.joules + counter.joules,
                None => return Ok(None),
            };
            if counter.zone.is_some() && !(0.0..=MAX_ZONE_WATTS * seconds.max(1.0)).contains(&joules) {
                bail!("the counter {} was reset, or has jumped", quoted(name));
            }
            added.insert(name.as_str(), joules);
        }
        Ok(Some(added))
    }

    /// Intel's dies each have a counter. AMD's, which have no DRAM zone, each show that of their whole package.
    fn repeats_another(&self, name: &str) -> bool {
        let counter = self.counters[name];
        let is_same = |other: &Counter| {
            let apart = (other.joules - counter.joules).abs();
            other.zone == counter.zone && apart <= SAME_COUNTER_JOULES.min(SAME_COUNTER_PART * counter.joules)
        };
        matches!(counter.zone, Some(ZoneKind::Die(_)))
            && self.counters.values().all(|other| other.zone != Some(ZoneKind::Dram))
            && self.counters.iter().take_while(|(other, _)| *other != name).any(|(_, other)| is_same(other))
    }
}
