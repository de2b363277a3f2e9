//! A budget that follows the time of day.

use std::collections::BTreeMap;

use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan, civil};

use crate::text::quoted;
use crate::units::{Span, Time, Watts};

const DAY: Span = Span::whole(24 * 3600);
/// A task starts a little after its budget does.
const SLACK: Span = Span::whole(10);

/// A budget for each time of day.
#[derive(Debug, Clone, PartialEq)]
pub struct Schedule {
    /// Each budget holds from its time until the next, round the clock. It is never empty.
    steps: Vec<(civil::Time, Watts)>,
    zone: TimeZone,
}

/// Why a schedule cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum ScheduleError {
    /// It has no step.
    #[error("it is empty")]
    Empty,
    /// Two steps begin at this time.
    #[error("{} is given twice", quoted(.0))]
    Repeated(String),
    /// This text is no time of day.
    #[error("{} is not a time of day from \"00:00\" to \"23:59\"", quoted(.0))]
    NotATime(String),
}

impl Schedule {
    /// From times such as "08:00" to the budget that starts then.
    pub fn new(steps: &BTreeMap<String, Watts>, zone: TimeZone) -> Result<Self, ScheduleError> {
        let mut parsed = BTreeMap::new();
        for (text, &budget) in steps {
            if parsed.insert(Self::time_of_day(text)?, budget).is_some() {
                return Err(ScheduleError::Repeated(text.clone()));
            }
        }
        if parsed.is_empty() {
            return Err(ScheduleError::Empty);
        }
        Ok(Self { steps: parsed.into_iter().collect(), zone })
    }

    pub(crate) fn time_of_day(text: &str) -> Result<civil::Time, ScheduleError> {
        let parsed = ["%H:%M", "%H:%M:%S"].into_iter().find_map(|form| civil::Time::strptime(form, text.trim()).ok());
        parsed.ok_or_else(|| ScheduleError::NotATime(text.into()))
    }

    /// The same for a clock whose zero is at `time` of some day, as a simulation's is.
    pub fn starting_at(&self, time: civil::Time) -> Self {
        let shift = time.duration_since(civil::Time::midnight());
        let mut steps: Vec<_> = self.steps.iter().map(|&(at, budget)| (at.wrapping_sub(shift), budget)).collect();
        steps.sort_unstable();
        Self { steps, zone: TimeZone::UTC }
    }

    /// The budget at `now`, and each step of the rest of today and of tomorrow.
    pub(super) fn steps_from(&self, now: Time) -> (Watts, Vec<(Time, Watts)>) {
        let today = self.zone.to_datetime(Timestamp::from_millisecond(now.0).unwrap_or_default()).date();
        let steps =
            (-1..=1).flat_map(|days: i32| self.steps.iter().map(move |step| (today.saturating_add(days.days()), step)));
        let moment =
            |day: civil::Date, at| Some(Time(self.zone.to_timestamp(day.to_datetime(at)).ok()?.as_millisecond()));
        let mut steps: Vec<_> = steps.filter_map(|(day, &(at, budget))| Some((moment(day, at)?, budget))).collect();
        // A step in the hour that the clocks skip comes an hour late.
        steps.sort_by_key(|(at, _)| *at);
        let ahead = steps.split_off(steps.partition_point(|(at, _)| *at <= now));
        (steps.last().map_or(self.steps[0].1, |(_, budget)| *budget), ahead)
    }

    /// The highest budget that ever holds for all of `span`.
    pub fn highest_for(&self, span: Span) -> Watts {
        let lowest_from = |&(start, _): &(civil::Time, Watts)| {
            let begins_in =
                |at: civil::Time| Span::whole(at.duration_since(start).as_secs().rem_euclid(DAY.thousandths() / 1000));
            self.steps.iter().filter(|(at, _)| begins_in(*at) <= span + SLACK).map(|(_, budget)| *budget).min()
        };
        self.steps.iter().filter_map(lowest_from).max().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn schedule(zone: TimeZone) -> Schedule {
        Schedule::new(&[("8:00".into(), Watts::whole(1)), ("20:00".into(), Watts::whole(3))].into(), zone).unwrap()
    }

    #[test]
    fn steps_follow_the_local_clock_through_a_change_to_summer_time() {
        let at = |text: &str| Time(text.parse::<Timestamp>().unwrap().as_millisecond());
        let (now, ahead) =
            schedule(TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap()).steps_from(at("2026-03-28T12:00Z"));
        assert_eq!((now, ahead[0].0, ahead[1].0), (Watts::whole(1), at("2026-03-28T19:00Z"), at("2026-03-29T06:00Z")));
    }

    #[test]
    fn only_a_task_that_fits_in_the_night_can_have_its_budget() {
        assert_eq!(
            [11, 13].map(|hours| schedule(TimeZone::UTC).highest_for(Span::whole(hours * 3600))),
            [3, 1].map(Watts::whole)
        );
    }
}
