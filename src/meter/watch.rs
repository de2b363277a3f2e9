//! Reading one host's meters for as long as anyone listens.

use anyhow::{Result, anyhow};
use std::time::Duration;

use super::Meter;
use super::rate::Rate;
use crate::clock::Clock;
use crate::power::Reading;
use crate::units::{Span, Time, Watts};

/// The first reading is a short one, since a run waits for it.
const FIRST_INTERVAL: Duration = Duration::from_millis(250);
/// Intervals without a reading after which the last one is stale.
const STALE_AFTER: i64 = 5;

/// One of a host's meters.
struct WatchedMeter {
    meter: Box<dyn Meter>,
    rate: Rate,
    latest: Option<Reading>,
}

impl WatchedMeter {
    async fn read(&mut self, clock: Clock) -> Result<()> {
        let values = self.meter.read().await?;
        let to = clock.now();
        if let Some((from, watts)) = self.rate.next(values.clone(), to) {
            let max = values.max_watts.map(Watts::nearest);
            self.latest = Some(Reading {
                from,
                to,
                watts: Watts::nearest(watts),
                whole: values.whole,
                max,
                capped: values.capped,
            });
        }
        Ok(())
    }
}

/// Reports the sum of `meters` at each interval, and says once when that stops.
pub(crate) async fn watch(meters: Vec<Box<dyn Meter>>, interval: Span, lag: Span, report: impl Fn(Result<Reading>)) {
    let mut meters: Vec<_> =
        meters.into_iter().map(|meter| WatchedMeter { meter, rate: Rate::default(), latest: None }).collect();
    let clock = Clock::start();
    let began = clock.now();
    let stale_after = interval.times(STALE_AFTER);
    let mut reported_until: Option<Time> = None;
    let mut is_out = false;
    for turn in 0u64.. {
        let mut error = None;
        for meter in &mut meters {
            error = meter.read(clock).await.err().or(error);
        }
        let now = clock.now();
        let is_fresh = |reading: &Reading| Some(reading.to) > reported_until && now - reading.to < stale_after;
        let fresh: Option<Vec<_>> = meters.iter().map(|meter| meter.latest.filter(is_fresh)).collect();
        if let Some(sum) = fresh.and_then(|parts| parts.into_iter().reduce(add)) {
            // One reading follows on another, so that each joule is counted once.
            let from = reported_until.filter(|_| !is_out).unwrap_or(sum.from);
            reported_until = Some(sum.to);
            is_out = false;
            report(Ok(Reading {
                from: Time(from.0 - lag.thousandths()),
                to: Time(sum.to.0 - lag.thousandths()),
                ..sum
            }));
        } else {
            let is_stale = now - reported_until.unwrap_or(began) >= stale_after;
            let never_worked = reported_until.is_none() && error.is_some();
            if !is_out && (is_stale || never_worked) {
                is_out = true;
                report(Err(error.unwrap_or_else(|| anyhow!("its meter stands still, or shows 0 W"))));
            }
        }
        tokio::time::sleep(if turn == 0 { FIRST_INTERVAL } else { interval.into() }).await;
    }
}

fn add(a: Reading, b: Reading) -> Reading {
    let from = a.from.max(b.from);
    let to = a.to.max(b.to);
    let watts = a.watts + b.watts;
    Reading { from, to, watts, whole: a.whole || b.whole, max: a.max.or(b.max), capped: a.capped || b.capped }
}
