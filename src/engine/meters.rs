//! The hosts' meters: their readings, the energy that they count, and samples of the whole cluster.

use slotmap::SecondaryMap;

use super::context::Context;
use super::hosts::Hosts;
use super::timers::Timers;
use super::{AttemptId, Notice, Record};
use crate::host::{Host, HostKey};
use crate::power::{HostPowerEstimator, Ledger, MeteredAttempt, MeteredCharge, Reading, Sample, Trust};
use crate::text::SharedError;
use crate::units::{Span, Time, Watts};
use crate::workload::RunId;

/// Energy is stored this often, and less often where many attempts run.
const STORE_INTERVAL: Span = Span::whole(5);
const STORE_INTERVAL_PER_ATTEMPT: Span = Span::from_thousandths(5);

/// Margins outlast a meter by this much, so that a brief outage lets no unmeasured tasks start without them.
const OUTAGE_GRACE: Span = Span::whole(60);

/// A meter that fails at first is waited for this much longer, since it may only be busy.
const FIRST_GRACE: Span = Span::whole(3);

#[derive(Debug)]
pub(super) struct Meters {
    trust: Trust,
    /// For each host, from its first reading on.
    estimators: SecondaryMap<HostKey, Box<HostPowerEstimator>>,
    /// Why a host that should have a reading has none.
    errors: SecondaryMap<HostKey, SharedError>,
    /// Hosts whose meter has yet to answer.
    awaited: SecondaryMap<HostKey, ()>,
    /// For each host whose meter has just gone out: when its margins end, or the wait for its first reading.
    graces: Timers<HostKey>,
    /// When the first reading came whose energy is not stored.
    unstored_since: Option<Time>,
    /// Whether there has been a reading since the last sample.
    is_sample_stale: bool,
    next_sample: Time,
    last_sample: Sample,
}

impl Meters {
    pub(super) fn new(trust: Trust) -> Self {
        Self {
            trust,
            estimators: SecondaryMap::new(),
            errors: SecondaryMap::new(),
            awaited: SecondaryMap::new(),
            graces: Timers::default(),
            unstored_since: None,
            is_sample_stale: false,
            next_sample: Time::default(),
            last_sample: Sample::default(),
        }
    }

    /// Whether any host has had a reading.
    pub(super) fn is_on(&self) -> bool {
        !self.estimators.is_empty()
    }

    /// Whether any host has had a reading, or is about to.
    pub(super) fn is_expected(&self) -> bool {
        self.is_on() || !self.awaited.is_empty()
    }

    /// Whether readings bear on admission.
    pub(super) fn gives_margins(&self) -> bool {
        self.is_on() && self.trust != Trust::Declared
    }

    /// The same, once the meters that are awaited have answered.
    pub(super) fn will_give_margins(&self) -> bool {
        self.is_expected() && self.trust != Trust::Declared
    }

    /// Whether a host has no reading yet, as when it is off, and is taken to have margins once it has.
    pub(super) fn will_give_margins_on(&self, host: HostKey) -> bool {
        self.is_awaited(host) && self.will_give_margins()
    }

    pub(super) fn expect(&mut self, host: HostKey) {
        self.awaited.insert(host, ());
    }

    pub(super) fn is_awaited(&self, host: HostKey) -> bool {
        self.awaited.contains_key(host)
    }

    /// Says whether the host's meter was waited for.
    pub(super) fn stop_awaiting(&mut self, host: HostKey) -> bool {
        self.awaited.remove(host).is_some()
    }

    pub(super) fn next_grace_end(&self) -> Option<Time> {
        self.graces.earliest()
    }

    /// A host whose meter has been out for so long that its margins end.
    pub(super) fn pop_ended_grace(&mut self, now: Time) -> Option<HostKey> {
        self.graces.pop_due(now)
    }

    pub(super) fn estimator(&self, host: HostKey) -> Option<&HostPowerEstimator> {
        self.estimators.get(host).map(Box::as_ref)
    }

    pub(super) fn estimator_mut(&mut self, host: HostKey) -> Option<&mut HostPowerEstimator> {
        self.estimators.get_mut(host).map(Box::as_mut)
    }

    /// The latest, unless the meter is out.
    pub(super) fn reading(&self, host: HostKey) -> Option<&Reading> {
        self.estimator(host)?.recent().back()
    }

    pub(super) fn error(&self, host: HostKey) -> Option<&SharedError> {
        self.errors.get(host)
    }

    pub(super) fn error_count(&self) -> usize {
        self.errors.len()
    }

    /// What a host's meter adds to the ledger. Under `--trust declared` that is nothing that admission counts.
    pub(super) fn charge(&self, host: HostKey, under_cap: Option<f64>) -> Option<MeteredCharge> {
        let charge = self.estimator(host)?.charge(under_cap);
        Some(if self.trust == Trust::Declared {
            MeteredCharge { demand: charge.demand, draw: charge.draw, ..MeteredCharge::default() }
        } else if self.reading(host).is_none() && !self.graces.has(host) {
            MeteredCharge { keeps_margins: false, ..charge.without_margins() }
        } else {
            charge
        })
    }

    /// What an attempt counts against the limits, if a meter determines that.
    pub(super) fn watts_of(&self, host: HostKey, attempt: AttemptId) -> Option<Watts> {
        self.estimator(host).filter(|_| self.trust != Trust::Declared)?.watts_of(attempt)
    }

    /// Notes that a host has a reading, and says whether it is its first. Its attempts must then be added.
    pub(super) fn note_reading(&mut self, key: HostKey, host: &Host, reading: &Reading, cx: &mut Context) -> bool {
        self.note_news(cx.now);
        self.graces.clear(key);
        if self.errors.remove(key).is_some() {
            cx.notify(Notice::MeterBack { host: host.name.clone() });
        }
        let idle = host.idle.unwrap_or_default();
        if let Some(estimator) = self.estimator_mut(key) {
            estimator.set_listed(idle, host.others_draw);
            return false;
        }
        self.estimators.insert(key, Box::new(HostPowerEstimator::new(idle, host.others_draw, reading.whole)));
        true
    }

    pub(super) fn note_error(&mut self, key: HostKey, host: &Host, error: SharedError, cx: &mut Context) {
        self.note_news(cx.now);
        self.lose_meter(key, cx.now);
        if self.is_awaited(key) && !self.graces.has(key) {
            self.graces.set(key, cx.now + FIRST_GRACE);
        }

        if self.errors.insert(key, error.clone()).is_none() {
            cx.notify(Notice::MeterOut { host: host.name.clone(), error });
        }
    }

    fn note_news(&mut self, now: Time) {
        self.unstored_since.get_or_insert(now);
        self.is_sample_stale = true;
    }

    pub(super) fn lose_meter(&mut self, host: HostKey, now: Time) {
        if self.reading(host).is_some() {
            self.graces.set(host, now + OUTAGE_GRACE);
        }
        if let Some(estimator) = self.estimator_mut(host) {
            estimator.lose_meter();
        }
    }

    pub(super) fn remove_host(&mut self, host: HostKey) {
        self.estimators.remove(host);
        self.errors.remove(host);
        self.awaited.remove(host);
        self.graces.clear(host);
    }

    /// Notes an attempt's start or end, if its host has a meter.
    pub(super) fn update_attempt(&mut self, host: HostKey, id: AttemptId, change: impl FnOnce(&mut MeteredAttempt)) {
        if let Some(estimator) = self.estimator_mut(host) {
            estimator.update(id, change);
        }
    }

    /// The joules of a run's attempts stay as they are from now on.
    pub(super) fn forget_run(&mut self, run: RunId) {
        for estimator in self.estimators.values_mut() {
            estimator.forget_run(run);
        }
    }

    pub(super) fn is_due_for_storing(&self, live_attempts: usize, cx: &mut Context) -> bool {
        let interval = STORE_INTERVAL.max(STORE_INTERVAL_PER_ATTEMPT.times(live_attempts as i64));
        self.unstored_since.is_some_and(|since| cx.has_reached(since + interval))
    }

    pub(super) fn store_energy(&mut self, hosts: &Hosts, cx: &mut Context) {
        if self.unstored_since.take().is_none() {
            return;
        }
        for (key, estimator) in &mut self.estimators {
            let (host, attempts) = estimator.take_energy();
            if host.meter_j > 0.0 {
                cx.record(Record::HostEnergy(hosts[key].host.name.clone(), host));
            }
            cx.output.records.extend(attempts.into_iter().map(|(id, energy)| Record::Energy(id, energy)));
        }
    }

    /// The latest readings, or `None` where no host has ever had one. `caps` is the cap of each capped host.
    pub(super) fn sample(&self, hosts: &Hosts, ledger: &Ledger, caps: &[f64], now: Time) -> Option<Sample> {
        let lowest_cap = caps.iter().copied().fold(crate::power::UNCAPPED, f64::min);
        let mut sample = Sample { at: now, capped_hosts: caps.len() as u32, lowest_cap, ..Sample::default() };
        for (key, _) in hosts.iter().filter(|_| self.is_on()) {
            let unmetered = ledger.unmetered_draw(key);
            let load = ledger.host_load(key);
            sample.measured += self.reading(key).map_or(unmetered, |reading| reading.watts);
            sample.declared += self.estimator(key).map_or(unmetered, |estimator| {
                load.idle + load.others + estimator.attempts().map(|attempt| attempt.declared).sum()
            });
        }
        self.is_on().then_some(sample)
    }

    pub(super) fn is_due_for_sampling(&self, cx: &mut Context) -> bool {
        self.is_on() && self.is_sample_stale && cx.has_reached(self.next_sample)
    }

    /// Stores one sample a second while the newest run is young, and fewer as its age `old` grows, since a chart could
    /// not show them all.
    pub(super) fn store_sample(&mut self, sample: Sample, old: Span, cx: &mut Context) {
        self.next_sample = cx.now + old.scaled(0.001).clamp(Span::whole(1), Span::whole(30));
        self.is_sample_stale = false;
        if (Sample { at: sample.at, ..self.last_sample }) != sample {
            self.last_sample = sample;
            cx.record(Record::Sample(sample));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;

    use super::*;
    use crate::engine::fixtures::Fixture;

    #[test]
    fn a_lost_meter_is_reported_once_and_its_host_then_counts_by_its_figures() {
        let Fixture { state, mut cx, .. } = Fixture::new(json!([{}]), json!([{"cpu": 1, "idle_watts": 50}]));
        let (key, known) = state.hosts.iter().next().unwrap();
        let reading = Reading { to: Time(1000), watts: Watts::whole(80), whole: true, ..Reading::default() };
        let mut meters = Meters::new(Trust::Higher);
        let measured = |meters: &Meters| meters.sample(&state.hosts, &state.ledger, &[], Time(0)).map(|at| at.measured);
        assert_eq!(measured(&meters), None);

        assert!(meters.note_reading(key, &known.host, &reading, &mut cx));
        meters.estimator_mut(key).unwrap().read(reading, Span::ZERO);
        assert_eq!(measured(&meters), Some(Watts::whole(80)));

        for _ in 0..2 {
            meters.note_error(key, &known.host, Arc::new(std::fmt::Error), &mut cx);
        }
        assert_eq!((measured(&meters), cx.output.notices.len()), (Some(Watts::whole(50)), 1));
        assert!(meters.charge(key, None).unwrap().keeps_margins);
        assert_eq!(meters.pop_ended_grace(cx.now + OUTAGE_GRACE), Some(key));
        assert!(!meters.charge(key, None).unwrap().keeps_margins);
    }
}
