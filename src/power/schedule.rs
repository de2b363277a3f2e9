//! A budget that follows the wall clock, by weekday and time of day.

use std::collections::BTreeMap;
use std::str::FromStr;

use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan, civil};

use crate::text::quoted;
use crate::units::{Span, Time, Watts};

const DAY_SECONDS: i64 = 24 * 3600;
const WEEK_SECONDS: i64 = 7 * DAY_SECONDS;
const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
/// The weekday of `Time(0)`, counted from Monday.
const FIRST_WEEKDAY: i64 = 3;
/// A task starts a little after its budget does.
const SLACK: Span = Span::whole(10);

/// A budget for each time of the week.
#[derive(Debug, Clone, PartialEq)]
pub struct Schedule {
    /// Each budget holds from its time until the next, round the week. `None` is no budget. The list is never empty.
    steps: Vec<(WeekTime, Option<Watts>)>,
    zone: TimeZone,
}

/// A time of the week, such as "Sat 08:00". Read from a time of day alone, it is on Monday.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct WeekTime {
    seconds_from_monday: i64,
}

/// Why a schedule cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum ScheduleError {
    /// It has no step.
    #[error("it is empty")]
    Empty,
    /// This step begins at the same time as another.
    #[error("{} is given twice", quoted(.0))]
    Repeated(String),
    /// This text is no time.
    #[error("{} is not a time such as \"08:00\", \"Sat 00:00\" or \"Mon-Fri 23:59\"", quoted(.0))]
    NotATime(String),
}

impl WeekTime {
    fn new(weekday: i64, time: civil::Time) -> Self {
        Self::wrapping(weekday * DAY_SECONDS + time.duration_since(civil::Time::midnight()).as_secs())
    }

    fn wrapping(seconds: i64) -> Self {
        Self { seconds_from_monday: seconds.rem_euclid(WEEK_SECONDS) }
    }

    fn of(moment: civil::DateTime) -> Self {
        Self::new(moment.weekday().to_monday_zero_offset().into(), moment.time())
    }

    /// From the last time that it was `earlier`.
    fn since(self, earlier: Self) -> Span {
        Span::whole((self.seconds_from_monday - earlier.seconds_from_monday).rem_euclid(WEEK_SECONDS))
    }
}

impl FromStr for WeekTime {
    type Err = ScheduleError;

    fn from_str(text: &str) -> Result<Self, ScheduleError> {
        Ok(times_in(text)?[0])
    }
}

/// Each time of the week that a text such as "Mon-Fri 08:00" stands for.
fn times_in(text: &str) -> Result<Vec<WeekTime>, ScheduleError> {
    let (days, time) = text.trim().rsplit_once(char::is_whitespace).unwrap_or(("mon-sun", text.trim()));
    let time = ["%H:%M", "%H:%M:%S"].into_iter().find_map(|form| civil::Time::strptime(form, time).ok());
    let (days, time) = weekdays_in(days).zip(time).ok_or_else(|| ScheduleError::NotATime(text.into()))?;
    Ok(days.into_iter().map(|day| WeekTime::new(day, time)).collect())
}

/// Such as "Sat", "Mon-Fri" or "Mon, Fri-Sun".
fn weekdays_in(text: &str) -> Option<Vec<i64>> {
    let number = |name: &str| {
        let name = name.trim().to_lowercase();
        (0..).zip(WEEKDAYS).find_map(|(number, day)| (name.len() >= 3 && day.starts_with(&name)).then_some(number))
    };
    let mut days = Vec::new();
    for range in text.split(',') {
        let (first, last) = range.split_once(['-', '–']).unwrap_or((range, range));
        let first: i64 = number(first)?;
        days.extend(first..=first + (number(last)? - first).rem_euclid(7));
    }
    Some(days)
}

impl Schedule {
    /// From times such as "08:00" or "Sat 00:00" to the budget that starts then, or to none.
    ///
    /// Where two begin at once, the one for fewer days holds.
    pub fn new(steps: &BTreeMap<String, Option<Watts>>, zone: TimeZone) -> Result<Self, ScheduleError> {
        let mut by_time = BTreeMap::new();
        for (text, &budget) in steps {
            let times = times_in(text)?;
            for &time in &times {
                if by_time.insert((time, times.len()), budget).is_some() {
                    return Err(ScheduleError::Repeated(text.clone()));
                }
            }
        }
        let mut steps: Vec<_> = by_time.into_iter().map(|((time, _), budget)| (time, budget)).collect();
        steps.dedup_by_key(|(time, _)| *time);
        if steps.is_empty() { Err(ScheduleError::Empty) } else { Ok(Self { steps, zone }) }
    }

    /// The same for a clock whose zero is at `start`, as a simulation's is.
    pub fn starting_at(&self, start: WeekTime) -> Self {
        let shift = FIRST_WEEKDAY * DAY_SECONDS - start.seconds_from_monday;
        let shifted = |&(at, budget): &(WeekTime, _)| (WeekTime::wrapping(at.seconds_from_monday + shift), budget);
        let mut steps: Vec<_> = self.steps.iter().map(shifted).collect();
        steps.sort_unstable();
        Self { steps, zone: TimeZone::UTC }
    }

    /// The budget for what the wall clock shows at a moment.
    pub(super) fn at(&self, wall: Time) -> Option<Watts> {
        let time = WeekTime::of(self.zone.to_datetime(timestamp(wall)));
        let next = self.steps.partition_point(|(at, _)| *at <= time);
        self.steps[next.checked_sub(1).unwrap_or(self.steps.len() - 1)].1
    }

    /// The moments at which the budget may change, for a week after `wall` and in no order.
    pub(super) fn moments_after(&self, wall: Time) -> Vec<Time> {
        let now = timestamp(wall);
        let today = self.zone.to_datetime(now).date();
        let monday = today.saturating_sub(i32::from(today.weekday().to_monday_zero_offset()).days()).at(0, 0, 0, 0);
        let mut moments = Vec::new();
        for week in 0..2 {
            for (at, _) in &self.steps {
                let shown = monday.saturating_add((week * WEEK_SECONDS + at.seconds_from_monday).seconds());
                // When summer time ends, the clock shows some times twice.
                let ambiguous = self.zone.to_ambiguous_timestamp(shown);
                moments.extend([ambiguous.earlier(), ambiguous.later()].into_iter().flatten());
            }
        }
        // When it begins, the clock jumps past some.
        moments.extend(self.zone.following(now).next().map(|transition| transition.timestamp()));
        moments.into_iter().filter(|&at| at > now).map(|at| Time(at.as_millisecond())).collect()
    }

    /// The highest budget that ever holds for all of `span`. `None` is no budget.
    pub fn highest_for(&self, span: Span) -> Option<Watts> {
        let mut highest = Watts::ZERO;
        for (first, &(start, _)) in self.steps.iter().enumerate() {
            let round_the_week = self.steps[first..].iter().chain(&self.steps[..first]);
            let within = round_the_week.take_while(|(at, _)| at.since(start) <= span + SLACK);
            highest = highest.max(within.filter_map(|(_, budget)| *budget).min()?);
        }
        Some(highest)
    }
}

fn timestamp(wall: Time) -> Timestamp {
    Timestamp::from_millisecond(wall.0).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In Central Europe. A budget of 0 stands for none.
    fn schedule(steps: &[(&str, i64)]) -> Result<Schedule, ScheduleError> {
        let steps = steps.iter().map(|&(at, watts)| (at.into(), (watts > 0).then_some(Watts::whole(watts))));
        Schedule::new(&steps.collect(), TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap())
    }

    /// The next changes of the budget, each with its time in UTC.
    fn changes(steps: &[(&str, i64)], from: &str, count: usize) -> Vec<String> {
        let schedule = schedule(steps).unwrap();
        let from = Time(from.parse::<Timestamp>().unwrap().as_millisecond());
        let mut moments = schedule.moments_after(from);
        moments.push(from);
        moments.sort();
        moments.dedup_by_key(|at| schedule.at(*at));
        let watts = |at| schedule.at(at).unwrap_or_default().as_f64();
        moments[1..=count].iter().map(|&at| format!("{} {}", timestamp(at).strftime("%a %H:%M"), watts(at))).collect()
    }

    #[test]
    fn a_step_that_summer_time_skips_begins_at_the_jump_unless_a_later_one_does() {
        assert_eq!(changes(&[("02:30", 5), ("20:00", 1)], "2027-03-27T20:00Z", 2), ["Sun 01:00 5", "Sun 18:00 1"]);
        assert_eq!(changes(&[("02:30", 5), ("03:00", 1)], "2027-03-27T20:00Z", 2), ["Mon 00:30 5", "Mon 01:00 1"]);
    }

    #[test]
    fn a_step_in_the_hour_that_comes_twice_holds_both_times() {
        let expected = ["Sun 00:15 1", "Sun 00:45 5", "Sun 01:15 1", "Sun 01:45 5"];
        assert_eq!(changes(&[("02:15", 1), ("02:45", 5)], "2027-10-30T20:00Z", 4), expected);
    }

    #[test]
    fn weekdays_go_round_the_week_and_the_step_for_fewer_days_wins() {
        let office = [("Mon-Fri 08:00", 1), ("mon - friday 18:00", 3), ("Sat 00:00", 0)];
        assert_eq!(changes(&office, "2027-01-01T12:00Z", 3), ["Fri 17:00 3", "Fri 23:00 0", "Mon 07:00 1"]);
        let weekend = [("08:00", 1), ("Sat,Sun 08:00", 2)];
        assert_eq!(changes(&weekend, "2027-01-01T12:00Z", 2), ["Sat 07:00 2", "Mon 07:00 1"]);
        for bad in [&[("Sa 08:00", 1)][..], &[("Sat", 1)], &[("24:00", 1)], &[("8:00", 1), ("08:00", 2)], &[]] {
            assert!(schedule(bad).is_err(), "{bad:?}");
        }
    }

    #[test]
    fn only_a_task_that_fits_in_the_night_or_the_weekend_can_have_its_budget() {
        let schedule = schedule(&[("08:00", 1), ("20:00", 3), ("Sun 08:00", 2), ("Wed 20:00", 0)]).unwrap();
        let highest = [11, 13, 40].map(|hours| schedule.highest_for(Span::whole(hours * 3600)));
        assert_eq!(highest, [None, Some(Watts::whole(2)), Some(Watts::whole(1))]);
    }
}
