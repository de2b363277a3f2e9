//! From what a meter shows to watts. A partial or impossible reading is no reading.

use anyhow::{Result, ensure};

use super::MeterValues;
use super::values::ZoneKind;
use crate::units::{Span, Time};

/// Over a longer gap a counter may have wrapped twice, or its host have started anew.
const MAX_GAP: Span = Span::whole(120);
/// No host draws this much.
const MAX_WATTS: f64 = 5e4;

/// A meter's draw since a moment.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct MeanDraw {
    pub from: Time,
    pub watts: f64,
    /// The part of that which gauges show.
    pub gauge: Option<f64>,
}

#[derive(Debug, Default)]
pub(super) struct Rate {
    last: Option<(Time, MeterValues)>,
    /// The most counters and gauges that the meter has shown.
    parts: usize,
}

impl Rate {
    /// `None` where there is nothing to say yet. The watts are never 0.
    pub(super) fn next(&mut self, values: &MeterValues, now: Time) -> Result<Option<MeanDraw>> {
        self.parts = self.parts.max(values.parts());
        ensure!(values.parts() == self.parts, "its meter shows only {} of its {} parts", values.parts(), self.parts);
        let zones = || values.counters.values().filter_map(|counter| counter.zone);
        let lacks_package = zones().next().is_some() && zones().all(|zone| zone == ZoneKind::Dram);
        ensure!(!lacks_package, "its meter shows DRAM and no package");
        if self.last.as_ref().is_some_and(|(_, last)| stands_still(values, last)) {
            return Ok(None);
        }
        let last = self.last.replace((now, values.clone())).filter(|(then, _)| now - *then <= MAX_GAP);
        let gauge = values.gauges.iter().copied().reduce(|sum, watts| sum + watts);
        let (from, counted) = match last {
            Some((then, last)) => {
                let seconds = values.seconds.zip(last.seconds).map_or((now - then).as_f64(), |(now, then)| now - then);
                let Some(joules) = values.joules_since(&last, seconds)?.filter(|_| seconds > 0.0) else {
                    return Ok(None);
                };
                (then, joules.values().sum::<f64>() / seconds)
            }
            None if values.counters.is_empty() => (now, 0.0),
            None => return Ok(None),
        };
        let watts = counted + gauge.unwrap_or(0.0);
        ensure!((0.0..MAX_WATTS).contains(&watts), "its meter shows {watts:.0} W, which no host draws");
        Ok((watts > 0.0).then_some(MeanDraw { from, watts, gauge }))
    }
}

/// The counters may just be slow to refresh. No package draws nothing, so one that stands still spoils the rest too.
fn stands_still(values: &MeterValues, last: &MeterValues) -> bool {
    let unchanged = || values.counters.iter().filter(|&(name, counter)| last.counters.get(name) == Some(counter));
    let has_package = unchanged().any(|(_, counter)| counter.zone.is_some_and(|zone| zone != ZoneKind::Dram));
    has_package || (!values.counters.is_empty() && unchanged().count() == values.counters.len())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::meter::Counter;

    const RANGE: f64 = 262_143.999_938;

    /// Each reading is a second, and the joules of as many of the `zones`. Gives watts, `-` for none, or `!` for an error.
    fn watts(zones: &[&str], range: Option<f64>, readings: &[(i64, &[f64])]) -> String {
        let mut rate = Rate::default();
        let read = |&(second, joules): &(i64, &[f64])| {
            let counter =
                |(name, &joules): (&&str, _)| (name.to_string(), Counter { joules, range, zone: ZoneKind::of(name) });
            let values =
                MeterValues { counters: zones.iter().zip(joules).map(counter).collect(), ..MeterValues::default() };
            match rate.next(&values, Time(1000 * second)) {
                Ok(draw) => draw.map_or("-".into(), |draw| format!("{:.0}", draw.watts)),
                Err(_) => "!".to_owned(),
            }
        };
        readings.iter().map(read).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_wrap_is_bridged_only_where_the_range_is_known_and_a_reset_is_no_reading() {
        let wrap: [(_, &[_]); 3] = [(0, &[262_100.0]), (1, &[56.000_062]), (2, &[156.0])];
        assert_eq!(watts(&["package-0"], Some(RANGE), &wrap), "- 100 100");
        assert_eq!(watts(&["package-0"], None, &wrap), "- - 100");
        assert_eq!(watts(&["package-0"], Some(RANGE), &[(0, &[220_000.0]), (1, &[25.0]), (2, &[75.0])]), "- ! 50");
    }

    #[test]
    fn a_counter_that_stands_still_or_a_long_gap_gives_no_reading() {
        let readings: [(_, &[_]); 5] = [(0, &[0.0]), (1, &[0.0]), (2, &[80.0]), (199, &[90.0]), (200, &[95.0])];
        assert_eq!(watts(&["any"], None, &readings), "- - 40 - 5");
    }

    #[test]
    fn intels_dies_add_up_and_amds_are_one_socket() {
        let dies = ["package-0-die-0", "package-0-die-1", "package-1-die-0"];
        assert_eq!(watts(&dies, None, &[(0, &[7e3, 5e3, 9e3]), (1, &[7100.0, 5080.0, 9050.0])]), "- 230");
        assert_eq!(watts(&dies, None, &[(0, &[7e3, 7000.2, 7e3]), (1, &[7100.0, 7100.3, 7100.0])]), "- 200");
    }

    #[test]
    fn a_part_that_is_missing_or_stuck_spoils_the_reading() {
        let zones = ["package-0", "package-1"];
        assert_eq!(
            watts(&zones, None, &[(0, &[0.0, 0.0]), (1, &[50.0]), (2, &[99.0, 0.0]), (3, &[150.0, 90.0])]),
            "- ! - 80"
        );
        assert_eq!(watts(&["dram"], None, &[(0, &[0.0]), (1, &[9.0])]), "! !");
    }
}
