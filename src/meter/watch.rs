//! Reading one host's meters for as long as anyone listens.

use anyhow::{Result, anyhow};

use super::Meter;
use super::client::Refusal;
use super::rate::{MeanDraw, Rate};
use crate::backoff::Backoff;
use crate::clock::Clock;
use crate::power::Reading;
use crate::units::{Span, Time, Watts};

/// The first reading is a short one, since a run waits for it.
const FIRST_INTERVAL: Span = Span::from_thousandths(250);
/// Intervals without a reading after which the last one is stale.
const STALE_AFTER: i64 = 5;
/// After a refused login. An iDRAC blocks an address after three in a minute.
const REFUSAL_BACKOFF: Backoff = Backoff { first: Span::whole(120), max: Span::whole(900) };
const CLOCK: Clock = Clock::SINCE_BOOT;

/// One of a host's meters.
struct WatchedMeter {
    meter: Box<dyn Meter>,
    rate: Rate,
    latest: Option<Reading>,
    /// How often the value of its gauges has changed.
    gauge_changes: u64,
    min_interval: Span,
}

/// Why a meter gave no reading this time.
enum Miss {
    /// It may just be slow or busy.
    Failed(anyhow::Error),
    /// It is sure that it has none.
    Out(anyhow::Error),
}

impl Miss {
    fn is_refusal(&self) -> bool {
        matches!(self, Self::Out(error) if error.is::<Refusal>())
    }
}

impl WatchedMeter {
    async fn read(&mut self) -> Result<(), Miss> {
        let read = self.meter.read().await;
        let values =
            read.map_err(|error| if error.is::<Refusal>() { Miss::Out(error) } else { Miss::Failed(error) })?;
        let to = CLOCK.now();
        self.min_interval = values.min_interval;
        if let Some(MeanDraw { from, watts, gauge }) = self.rate.next(&values, to).map_err(Miss::Out)? {
            let gauge = gauge.map(Watts::nearest);
            self.gauge_changes += u64::from(self.latest.is_some_and(|latest| latest.gauge != gauge));
            let max = values.max_watts.map(Watts::nearest);
            let watts = Watts::nearest(watts);
            self.latest = Some(Reading { from, to, watts, gauge, whole: values.whole, max, capped: values.capped });
        }
        Ok(())
    }
}

/// Reports the sum of `meters` at each interval, and says once when that stops.
pub(crate) async fn watch(meters: Vec<Box<dyn Meter>>, interval: Span, lag: Span, report: impl Fn(Result<Reading>)) {
    let watched =
        |meter| WatchedMeter { meter, rate: Rate::default(), latest: None, gauge_changes: 0, min_interval: Span::ZERO };
    let mut meters: Vec<_> = meters.into_iter().map(watched).collect();
    let began = CLOCK.now();
    let mut reported_until: Option<Time> = None;
    let mut is_out = false;
    let mut refusals = 0;
    for turn in 0u64.. {
        let mut miss = None;
        for meter in &mut meters {
            // Another meter's failure must not hide a refusal, or the login would be tried again at once.
            miss = meter.read().await.err().filter(|_| !miss.as_ref().is_some_and(Miss::is_refusal)).or(miss);
        }
        let is_refused = miss.as_ref().is_some_and(Miss::is_refusal);
        refusals = if is_refused { refusals + 1 } else { 0 };
        let min_interval = meters.iter().map(|meter| meter.min_interval).max().unwrap_or_default();
        let interval = interval.max(min_interval);
        let stale_after = interval.max(Span::whole(1)).times(STALE_AFTER);

        if let Some(sum) = sum_after(&meters, reported_until).filter(|_| miss.is_none()) {
            // One reading follows on another, so that each joule is counted once.
            let follows = |&until: &Time| !is_out && sum.from - until < interval;
            let from = reported_until.filter(follows).unwrap_or(sum.from);
            reported_until = Some(sum.to);
            is_out = false;
            report(Ok(Reading { from: from - lag, to: sum.to - lag, ..sum }));
        } else if !is_out {
            let is_stale = CLOCK.now() - reported_until.unwrap_or(began) >= stale_after;
            let cause = match miss {
                Some(Miss::Out(error)) => Some(error),
                Some(Miss::Failed(error)) => (is_stale || reported_until.is_none()).then_some(error),
                None => is_stale.then(|| anyhow!("its meter stands still, or shows 0 W")),
            };
            if let Some(cause) = cause {
                is_out = true;
                report(Err(cause));
            }
        }
        let wait = match turn {
            _ if is_refused => REFUSAL_BACKOFF.delay(refusals),
            0 if reported_until.is_none() && !is_out => FIRST_INTERVAL.max(min_interval),
            _ => interval,
        };
        tokio::time::sleep(wait.into()).await;
    }
}

/// The sum of the meters' latest readings, if each has one that ends after `time`.
fn sum_after(meters: &[WatchedMeter], time: Option<Time>) -> Option<Reading> {
    let latest: Option<Vec<_>> =
        meters.iter().map(|meter| meter.latest.filter(|reading| Some(reading.to) > time)).collect();
    let sum = latest?.into_iter().reduce(|a, b| Reading {
        from: a.from.max(b.from),
        to: a.to.max(b.to),
        watts: a.watts + b.watts,
        gauge: None,
        whole: a.whole || b.whole,
        max: a.max.or(b.max),
        capped: a.capped || b.capped,
    })?;
    // The sum is only as fresh as its slowest gauge.
    let gauges = meters.iter().filter_map(|meter| Some((meter.gauge_changes, meter.latest?.gauge?)));
    Some(Reading { gauge: gauges.min_by_key(|(changes, _)| *changes).map(|(_, watts)| watts), ..sum })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::time::Duration;

    use async_trait::async_trait;
    use parking_lot::Mutex;

    use super::*;
    use crate::meter::MeterValues;

    struct Scripted(Box<dyn Fn() -> Result<MeterValues> + Send>);

    #[async_trait]
    impl Meter for Scripted {
        async fn read(&mut self) -> Result<MeterValues> {
            self.0()
        }
    }

    /// The seconds at which a meter that always gives this answer is asked, until `end`.
    async fn asked_at(answer: fn() -> Result<MeterValues>, end: u64) -> Vec<u64> {
        let began = tokio::time::Instant::now();
        let times = Arc::new(Mutex::new(Vec::new()));
        let log = times.clone();
        let meter = Scripted(Box::new(move || {
            log.lock().push(began.elapsed().as_secs());
            answer()
        }));
        let watching = watch(vec![Box::new(meter)], Span::whole(1), Span::ZERO, drop);
        assert!(tokio::time::timeout(Duration::from_secs(end), watching).await.is_err());
        times.lock().clone()
    }

    #[tokio::test(start_paused = true)]
    async fn a_refused_login_is_tried_again_only_after_minutes() {
        assert_eq!(
            asked_at(|| Err(Refusal(reqwest::StatusCode::FORBIDDEN).into()), 2000).await,
            [0, 120, 360, 840, 1740]
        );
    }

    #[tokio::test(start_paused = true)]
    async fn a_meter_that_must_be_left_alone_is() {
        let answer = || Ok(MeterValues { gauges: vec![9.0], min_interval: Span::whole(3), ..MeterValues::default() });
        assert_eq!(asked_at(answer, 10).await, [0, 3, 6, 9]);
    }
}
