//! Carrying out a strategy for capping. A cap counts as set only once the cluster says that it is.

use std::collections::BTreeMap;
use std::ops::Range;

use slotmap::SecondaryMap;

use super::context::Context;
use super::hosts::Hosts;
use super::meters::Meters;
use super::{Call, Notice};
use crate::host::{Host, HostKey};
use crate::power::{
    CappableHost, Capper, ClusterDraw, HostPowerEstimator, Ledger, Overload, Powercap, Reading, Standing, Strategy,
    UNCAPPED,
};
use crate::text::{SharedError, shared};
use crate::units::{Span, Time, Watts};

const REVIEW_INTERVAL: Span = Span::whole(1);
/// How long an answer is waited for, and how long a host that could not be capped is left out.
const TIMEOUT: Span = Span::whole(30);
/// A host that has not answered in this time is planned without, so that it holds up no other.
const PATIENCE: Span = Span::whole(2);
/// A cap takes this long to take hold, or to wear off.
const EFFECT: Span = Span::whole(1);
const NEVER: Time = Time(i64::MIN);

#[derive(Debug, Clone)]
struct Cap {
    percent: f64,
    changed: Time,
    /// From the first call until the cap is lifted.
    period: Range<Time>,
    /// While a call is unanswered.
    requested: Option<Time>,
    left_out_until: Time,
    /// The watts that 100% has turned out to stand for.
    full: Option<f64>,
}

const NO_CAP: Cap =
    Cap { percent: UNCAPPED, changed: NEVER, period: NEVER..NEVER, requested: None, left_out_until: NEVER, full: None };

#[derive(Debug)]
pub(super) struct Caps {
    /// `None` where nothing may be capped.
    capper: Option<Capper>,
    /// Whether the strategy is `auto`.
    holds_limits: bool,
    /// Only for hosts on which a cap has been requested.
    caps: SecondaryMap<HostKey, Cap>,
    next_review: Time,
    /// Whether there has been a reading, or a change in what is allowed or expected, since the last review.
    has_news: bool,
}

impl Caps {
    pub(super) fn new(powercap: Option<Powercap>) -> Self {
        Self {
            capper: powercap.map(Capper::new),
            holds_limits: powercap.is_some_and(|powercap| powercap.strategy == Strategy::Auto),
            caps: SecondaryMap::new(),
            next_review: Time::default(),
            has_news: true,
        }
    }

    pub(super) fn percent(&self, host: HostKey) -> f64 {
        self.caps.get(host).map_or(UNCAPPED, |cap| cap.percent)
    }

    pub(super) fn holds_limits(&self) -> bool {
        self.holds_limits
    }

    /// The hosts that have yet to answer a request.
    pub(super) fn unanswered(&self) -> impl Iterator<Item = HostKey> {
        self.caps.iter().filter(|(_, cap)| cap.requested.is_some()).map(|(host, _)| host)
    }

    /// The most that a capped host's meter would show: by its readings or, until they have followed, by its cap.
    pub(super) fn allowed(&self, host: HostKey, estimator: &HostPowerEstimator) -> Option<f64> {
        let Some(cap) = self.caps.get(host).filter(|cap| cap.percent < UNCAPPED) else {
            return estimator.recent().back().filter(|reading| reading.capped).map(|reading| reading.watts.as_f64());
        };
        let lowest =
            estimator.recent_after(cap.changed + EFFECT).map(|reading| reading.watts.as_f64()).reduce(f64::min);
        lowest.or(cap.full.map(|full| estimator.base().max(full * cap.percent / UNCAPPED)))
    }

    /// The cap of each host that has one.
    pub(super) fn in_force(&self) -> Vec<f64> {
        self.caps.values().map(|cap| cap.percent).filter(|&percent| percent < UNCAPPED).collect()
    }

    pub(super) fn remove_host(&mut self, host: HostKey) {
        self.caps.remove(host);
    }

    /// Whether a cap of ours may have lowered a reading.
    pub(super) fn affects(&self, host: HostKey, reading: &Reading) -> bool {
        self.caps.get(host).is_some_and(|cap| cap.period.start < reading.to && reading.from < cap.period.end)
    }

    /// Raises the estimate of the watts at 100% if a host stays above what its cap should allow.
    pub(super) fn note_reading(&mut self, host: HostKey, estimator: &HostPowerEstimator) {
        self.has_news = true;
        let Some(Cap { percent, changed, full: Some(full), .. }) = self.caps.get_mut(host) else { return };
        let settled = || estimator.recent_after(*changed + EFFECT);
        if *percent <= 5.0 || *percent >= UNCAPPED || settled().count() < 3 {
            return;
        }
        let lowest = settled().map(|reading| reading.watts.as_f64()).fold(f64::MAX, f64::min);
        let implied = lowest * UNCAPPED / *percent;
        if implied > 1.02 * *full {
            *full = implied.min(1.5 * *full);
        }
    }

    /// `auto` acts on a new limit, or on what a new task is expected to draw, without waiting for a reading.
    pub(super) fn review_soon(&mut self, cx: &mut Context) {
        if self.holds_limits {
            self.has_news = true;
            self.next_review = cx.now;
            cx.wake_at(cx.now);
        }
    }

    pub(super) fn review(&mut self, hosts: &Hosts, meters: &Meters, ledger: &Ledger, cx: &mut Context) {
        let now = cx.now;
        let is_unsettled = |cap: &Cap| cap.requested.is_some() || cap.percent < UNCAPPED || cap.left_out_until > now;
        let is_worth_it = || self.has_news || self.caps.values().any(is_unsettled);
        if self.capper.is_none() || !meters.is_on() || !is_worth_it() || !cx.has_reached(self.next_review) {
            return;
        }
        self.has_news = false;
        let is_exceeded = |standing: Standing| standing.limit.is_some_and(|limit| standing.demand > limit);
        if self.holds_limits && !self.caps.values().any(is_unsettled) && !ledger.standings().any(is_exceeded) {
            return;
        }
        let is_unanswered = |cap: &Cap| cap.requested.is_some_and(|at| now - at >= TIMEOUT);
        for key in self.caps.iter().filter(|(_, cap)| is_unanswered(cap)).map(|(key, _)| key).collect::<Vec<_>>() {
            self.on_answer(key, &hosts[key].host, Err(shared("there was no answer")), cx);
        }
        self.next_review = now + REVIEW_INTERVAL;
        cx.wake_at(self.next_review);
        // Elektron's strategies take one step at a time, and give each a moment to be answered.
        let is_step_open = self.caps.values().any(|cap| cap.requested.is_some_and(|at| now - at < PATIENCE));
        let Some(capper) = self.capper.as_ref().filter(|_| self.holds_limits || !is_step_open) else { return };
        let (keys, cappable): (Vec<_>, Vec<_>) =
            hosts.iter().filter_map(|(key, _)| Some((key, self.cappable(key, meters, now)?))).unzip();
        for (at, percent) in capper.decide(&cappable, &cluster_draw(hosts, meters, ledger, &keys), now) {
            if self.caps.get(keys[at]).is_some_and(|cap| cap.requested.is_some()) {
                continue;
            }
            let mut cap = self.caps.remove(keys[at]).unwrap_or(NO_CAP);
            let since = if cap.period.end > now { cap.period.start } else { now };
            cap.period = since..Time(i64::MAX);
            cap.requested = Some(now);
            cap.full = Some(cappable[at].full);
            self.caps.insert(keys[at], cap);
            let host = &hosts[keys[at]].host;
            tracing::debug!(host = &*host.name, percent, "asked for a cap");
            cx.call(Call::Cap { host: host.id.clone(), percent });
        }
    }

    fn cappable(&self, host: HostKey, meters: &Meters, now: Time) -> Option<CappableHost> {
        let is_responsive =
            |cap: &&Cap| cap.left_out_until <= now && cap.requested.is_none_or(|at| now - at < PATIENCE);
        let cap = Some(self.caps.get(host).unwrap_or(&NO_CAP)).filter(is_responsive)?;
        let estimator = meters.estimator(host)?;
        let rated = meters.reading(host)?.max.map(Watts::as_f64);
        let full = cap.full.into_iter().chain(rated).reduce(f64::max).unwrap_or(estimator.demand());
        Some(CappableHost {
            cap: cap.percent,
            capped_at: cap.changed,
            mean: recent_mean(estimator),
            demand: estimator.demand(),
            base: estimator.base(),
            full: full.max(1.0),
            priority: estimator.attempts().map(|attempt| attempt.priority).max().unwrap_or(i32::MIN),
        })
    }

    /// `answer` is the cap that the host now has, or why it could not be given one.
    pub(super) fn on_answer(&mut self, key: HostKey, host: &Host, answer: Result<f64, SharedError>, cx: &mut Context) {
        let Some(cap) = self.caps.get_mut(key) else { return };
        cap.requested = None;
        match answer {
            Ok(percent) => {
                if (percent < UNCAPPED) != (cap.percent < UNCAPPED) {
                    cx.notify(Notice::Capped { host: host.name.clone(), percent });
                }
                cap.percent = percent;
                cap.changed = cx.now;
                if let Some(capper) = &mut self.capper {
                    capper.note_change(cx.now);
                }
            }
            Err(error) => {
                cap.left_out_until = cx.now + TIMEOUT;
                self.next_review = cx.now;
                cx.notify(Notice::CannotCap { host: host.name.clone(), error });
            }
        }
        if cap.percent >= UNCAPPED {
            cap.period.end = cap.period.end.min(cx.now + EFFECT);
        }
    }
}

fn recent_mean(estimator: &HostPowerEstimator) -> f64 {
    estimator.recent().iter().map(|reading| reading.watts.as_f64()).sum::<f64>() / estimator.recent().len() as f64
}

/// `cappable` is the hosts that the strategy is given.
fn cluster_draw(hosts: &Hosts, meters: &Meters, ledger: &Ledger, cappable: &[HostKey]) -> ClusterDraw {
    let mut mean = 0.0;
    let mut has_all_readings = true;
    for (key, _) in hosts.iter() {
        let estimator = meters.estimator(key).filter(|_| meters.reading(key).is_some());
        mean += estimator.map_or_else(|| ledger.unmetered_draw(key).as_f64(), recent_mean);
        has_all_readings &= estimator.is_some() || meters.estimator(key).is_none();
    }
    let mut overloads = BTreeMap::new();
    for standing in ledger.standings() {
        if let Some(limit) = standing.limit.filter(|&limit| standing.demand > limit) {
            let overload = Overload { demand: standing.demand.as_f64(), limit: limit.as_f64(), hosts: Vec::new() };
            overloads.insert(standing.key, overload);
        }
    }
    for (place, &host) in cappable.iter().enumerate() {
        for key in ledger.limits_on(host) {
            overloads.entry(key).and_modify(|overload| overload.hosts.push(place));
        }
    }
    ClusterDraw { mean: Watts::nearest(mean), has_all_readings, overloads: overloads.into_values().collect() }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;

    use super::*;
    use crate::engine::fixtures::Fixture;

    #[test]
    fn a_host_that_is_slow_to_answer_holds_up_no_other_and_one_that_refuses_is_passed_over() {
        let Fixture { mut state, mut cx, .. } = Fixture::new(json!([{}]), json!([{"cpu": 1}, {"cpu": 1}]));
        for ((key, known), watts) in state.hosts.iter().zip([500, 400]) {
            let reading = Reading { to: Time(1), watts: Watts::whole(watts), whole: true, ..Reading::default() };
            state.meters.note_reading(key, &known.host, &reading, &mut cx);
            state.meters.estimator_mut(key).unwrap().read(reading, Span::ZERO);
        }
        let mut caps = Caps::new(Some(Powercap::new(Strategy::Extrema)));
        for second in 0..3 {
            cx.now = Time(1000 * second);
            caps.review(&state.hosts, &state.meters, &state.ledger, &mut cx);
        }
        assert_eq!(cx.output.calls.len(), 2);
        let (hottest, known) = state.hosts.iter().next().unwrap();
        caps.on_answer(hottest, &known.host, Err(Arc::new(std::fmt::Error)), &mut cx);
        caps.review(&state.hosts, &state.meters, &state.ledger, &mut cx);

        assert_eq!(cx.output.calls, ["n1", "n2"].map(|host| Call::Cap { host: host.into(), percent: 50.0 }));
        assert_eq!(caps.in_force(), [0.0; 0]);
    }
}
