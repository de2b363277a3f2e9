//! From what a meter shows to watts.

use super::MeterValues;
use crate::units::{Span, Time};

/// Over a longer gap a counter may have wrapped twice, or its host have started anew.
const MAX_GAP: Span = Span::whole(60);
/// No host draws this much, so a counter that says so was reset.
const MAX_WATTS: f64 = 1e5;

#[derive(Debug, Default)]
pub(super) struct Rate {
    last: Option<(Time, MeterValues)>,
}

impl Rate {
    /// The mean watts since the last accepted values, and the time of those values. The watts are never 0.
    pub(super) fn next(&mut self, values: MeterValues, now: Time) -> Option<(Time, f64)> {
        // A counter that stands still may just be slow to refresh.
        if self.last.as_ref().is_some_and(|(_, last)| !values.counters.is_empty() && last.counters == values.counters) {
            return None;
        }
        let (then, last) = self.last.replace((now, values.clone())).filter(|(then, _)| now - *then <= MAX_GAP)?;
        let seconds = values.seconds.zip(last.seconds).map_or((now - then).as_f64(), |(now, then)| now - then);
        let joules = values
            .counters
            .iter()
            .map(|(name, counter)| counter.since(*last.counters.get(name)?))
            .sum::<Option<f64>>()?;
        let watts = joules / seconds + values.watts.unwrap_or(0.0);
        (seconds > 0.0 && watts > 0.0 && watts < MAX_WATTS && values.counters.len() == last.counters.len())
            .then_some((then, watts))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::meter::Counter;

    fn watts(range: Option<f64>, readings: &[(i64, f64)]) -> Vec<Option<f64>> {
        let mut rate = Rate::default();
        let values = |joules| MeterValues {
            counters: [("package".into(), Counter { joules, range })].into(),
            ..MeterValues::default()
        };
        readings
            .iter()
            .map(|&(second, joules)| rate.next(values(joules), Time(1000 * second)).map(|(_, watts)| watts.round()))
            .collect()
    }

    #[test]
    fn a_wrap_is_bridged_only_where_the_range_is_known() {
        let readings = [(0, 262_100.0), (1, 56.000_062), (2, 156.0)];
        assert_eq!(watts(Some(262_143.999_938), &readings), [None, Some(100.0), Some(100.0)]);
        assert_eq!(watts(None, &readings), [None, None, Some(100.0)]);
    }

    #[test]
    fn a_counter_that_stands_still_or_a_long_gap_gives_no_reading() {
        assert_eq!(
            watts(None, &[(0, 0.0), (1, 0.0), (2, 80.0), (99, 90.0), (100, 95.0)]),
            [None, None, Some(40.0), None, Some(5.0)]
        );
    }
}
