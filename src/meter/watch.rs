//! Reading one host's meters for as long as anyone listens.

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

/// Gives `tell` the sum of `meters` at each interval, and says once when that stops.
pub async fn watch(meters: Vec<Box<dyn Meter>>, interval: Span, lag: Span, tell: impl Fn(Result<Reading, String>)) {
    let mut meters: Vec<_> = meters.into_iter().map(|meter| (meter, Rate::default(), None)).collect();
    let (clock, mut is_out) = (Clock::start(), false);
    let (began, mut last): (_, Option<Time>) = (clock.now(), None);
    for turn in 0u64.. {
        let mut trouble = None;
        for (meter, rate, latest) in &mut meters {
            match meter.read().await {
                Ok(dials) => {
                    let (whole, most, capped, to) =
                        (dials.whole, dials.most_watts.map(Watts::nearest), dials.capped, clock.now());
                    let reading =
                        |(from, watts)| Reading { from, to, watts: Watts::nearest(watts), whole, most, capped };
                    *latest = rate.next(dials, to).map(reading).or(*latest);
                }
                Err(cause) => trouble = Some(cause),
            }
        }
        let (now, patience) = (clock.now(), interval.times(STALE_AFTER));
        let fresh = meters
            .iter()
            .map(|(.., latest)| latest.filter(|reading| Some(reading.to) > last && now - reading.to < patience));
        if let Some(sum) = fresh.collect::<Option<Vec<_>>>().and_then(|parts| parts.into_iter().reduce(add)) {
            // One reading follows on another, so that each joule is counted once.
            let from = last.filter(|_| !is_out).unwrap_or(sum.from);
            (last, is_out) = (Some(sum.to), false);
            tell(Ok(Reading { from: Time(from.0 - lag.thousandths()), to: Time(sum.to.0 - lag.thousandths()), ..sum }));
        } else if (now - last.unwrap_or(began) >= patience || last.is_none() && trouble.is_some())
            && !std::mem::replace(&mut is_out, true)
        {
            tell(Err(trouble.unwrap_or_else(|| "its meter stands still, or shows 0 W".into())));
        }
        tokio::time::sleep(if turn == 0 { FIRST_INTERVAL } else { interval.into() }).await;
    }
}

fn add(a: Reading, b: Reading) -> Reading {
    let (from, to, watts) = (a.from.max(b.from), a.to.max(b.to), a.watts + b.watts);
    Reading { from, to, watts, whole: a.whole || b.whole, most: a.most.or(b.most), capped: a.capped || b.capped }
}
