//! Which readings say something new, and of what time.
//!
//! A counter's reading is the mean since the last one. A gauge shows one value until it refreshes, and does not say
//! when that is, nor whether its value is of one moment or a mean since the refresh before.

use std::collections::VecDeque;

use crate::power::Reading;
use crate::units::{Span, Time, Watts};

/// A gauge is taken to refresh at least this often. DCGM's, the slowest in common use, does every 30 s.
const MAX_PERIOD: Span = Span::whole(35);
/// The period is judged by this many changes.
const GAPS: usize = 8;

/// What a meter has newly shown.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Measurement {
    pub from: Time,
    pub to: Time,
    pub watts: f64,
    /// The part of its time that no earlier measurement has covered.
    pub new_time: Span,
    pub source: MeasurementSource,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum MeasurementSource {
    /// The watts are the mean of all that time.
    Counter,
    /// They are of some part of it.
    Gauge,
    /// The same, and the value has not changed. The draw is steady, or the gauge is stuck.
    SteadyGauge,
}

#[derive(Debug, Default)]
pub(super) struct Gauge {
    shown: Option<Watts>,
    /// The value last changed after this moment. It is unknown for the first value.
    changed_after: Option<Time>,
    unchanged_since: Time,
    /// The longest that the latest changes may have been apart.
    gaps: VecDeque<Span>,
    measured_until: Time,
    /// What counters have added to the readings since then.
    counted_joules: f64,
    /// The length that two readings of a counter in a row have last had, and that of the latest.
    usual_length: Span,
    last_length: Span,
}

impl Gauge {
    /// At most this long, since changes are a whole number of periods apart.
    fn period(&self) -> Span {
        self.gaps.iter().copied().fold(MAX_PERIOD, Span::min)
    }

    /// How old the value that it shows may be.
    pub(super) fn max_age(&self) -> Span {
        if self.shown.is_some() { self.period() } else { Span::ZERO }
    }

    /// How many of a counter's usual readings would cover this time. A mean over several has less noise.
    pub(super) fn readings_in(&self, time: Span) -> f64 {
        if self.usual_length == Span::ZERO {
            1.0
        } else {
            (time.as_f64() / self.usual_length.as_f64()).round().max(1.0)
        }
    }

    /// No later measurement will cover a time before this.
    pub(super) fn earliest_to_come(&self, now: Time) -> Time {
        if self.shown.is_some() { now - MAX_PERIOD.times(3) } else { now }
    }

    pub(super) fn read(&mut self, reading: &Reading) -> Option<Measurement> {
        let Reading { from, to, .. } = *reading;
        let Some(shown) = reading.gauge else {
            let length = to - from;
            if length.abs_diff(std::mem::replace(&mut self.last_length, length)) < length.scaled(0.25) {
                self.usual_length = length;
            }
            let source = MeasurementSource::Counter;
            return Some(Measurement { from, to, watts: reading.watts.as_f64(), new_time: to - from, source });
        };
        self.counted_joules += reading.watts.saturating_sub(shown).as_f64() * (to - from).as_f64();
        let (mut start, source) = match self.shown.replace(shown) {
            None => {
                self.measured_until = from;
                self.unchanged_since = to;
                (from - MAX_PERIOD.times(2), MeasurementSource::Gauge)
            }
            Some(before) if before != shown => (self.note_change(reading), MeasurementSource::Gauge),
            Some(_) => {
                // It has refreshed within the last period, with a value of the period before at the earliest.
                let period = self.period();
                if to - self.unchanged_since < period.times(2) || to - self.measured_until < period {
                    return None;
                }
                (to - period.times(2), MeasurementSource::SteadyGauge)
            }
        };
        if self.counted_joules > 0.0 {
            start = start.min(self.measured_until);
        }
        let elapsed = to - std::mem::replace(&mut self.measured_until, to);
        let watts = shown.as_f64() + std::mem::take(&mut self.counted_joules) / elapsed.as_f64().max(0.001);
        Some(Measurement { from: start, to, watts, new_time: elapsed.min(to - start), source })
    }

    /// Gives the earliest moment that the new value may cover.
    fn note_change(&mut self, reading: &Reading) -> Time {
        self.unchanged_since = reading.to;
        let Some(before) = self.changed_after.replace(reading.from) else { return reading.from - MAX_PERIOD };
        if self.gaps.len() == GAPS {
            self.gaps.pop_front();
        }
        self.gaps.push_back(reading.to - before);
        before.max(reading.from - self.period())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds that each measurement covers, and its watts, from a minute and a half of readings.
    fn measured(shown: impl Fn(i64) -> i64, counted: i64) -> Vec<(i64, i64, f64)> {
        let mut gauge = Gauge::default();
        let read = |second: i64| {
            let to = Time(1000 * second);
            let watts = Watts::whole(shown(second) + counted * (second % 2));
            gauge.read(&Reading {
                from: to - Span::whole(1),
                to,
                watts,
                gauge: Some(Watts::whole(shown(second))),
                ..Reading::default()
            })
        };
        (0..90).filter_map(read).map(|found| (found.from.0 / 1000, found.to.0 / 1000, found.watts)).collect()
    }

    #[test]
    fn a_gauge_counts_when_it_changes_and_when_it_has_stood_for_two_periods() {
        let found = measured(|second| 100 + second.min(50) / 10, 0);
        assert_eq!(found[4..], [(29, 40, 104.0), (39, 50, 105.0), (50, 72, 105.0), (61, 83, 105.0)]);
    }

    #[test]
    fn a_counter_beside_it_is_averaged_and_does_not_make_it_look_fresh() {
        assert_eq!(measured(|second| 100 + second / 30, 20)[1..], [(-6, 30, 111.0), (29, 60, 112.0)]);
    }
}
