//! The meters of the model's hosts: when each is read, and how its readings fall short of the truth.

use std::collections::{BTreeSet, VecDeque};

use fastrand::Rng;

use super::allocator::next_whole_second;
use crate::engine::Event;
use crate::host::HostId;
use crate::power::Reading;
use crate::units::{Span, Time, Watts};

const SECOND: Span = Span::whole(1);

/// After so many readings of an unchanged draw, a meter is read ever less often. Each reading then covers the whole gap,
/// and has the noise of a mean over it.
#[derive(Clone, Copy)]
struct Rest {
    steady_readings: u8,
    /// From one gap to the next.
    growth: i64,
}

/// It is more than a warm-up.
const REST_IF_EXACT: Rest = Rest { steady_readings: 12, growth: 8 };
/// Estimates need longer to settle.
const REST_IF_NOISY: Rest = Rest { steady_readings: 40, growth: 2 };

/// How simulated meters fall short of the truth. The default is exact.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct MeterModel {
    /// How late a reading comes.
    pub lag: Span,
    /// Whether readings are dated as if they had no lag.
    pub hides_lag: bool,
    /// The standard deviation of a second's reading, as a part of it.
    pub noise: f64,
    /// How long each value is shown before the next, as on a management controller. The engine is not told.
    pub refresh: Span,
    /// Read every host each second, even where nothing changes.
    pub never_rests: bool,
}

impl MeterModel {
    fn rest(self) -> Option<Rest> {
        // A gauge has no mean over a gap to show.
        let rests = !self.never_rests && self.refresh == Span::ZERO;
        rests.then_some(if self.noise > 0.0 { REST_IF_NOISY } else { REST_IF_EXACT })
    }
}

struct ModelMeter {
    host: HostId,
    watts: f64,
    /// What a cap of 100% allows.
    max: f64,
    /// Since the last reading, up to the last change.
    joules: f64,
    changed: Time,
    read: Time,
    next_read: Time,
    /// Until it is read less often.
    readings_left: u8,
    /// The value that it shows, and until when.
    shown: (f64, Time),
}

impl ModelMeter {
    fn count_to(&mut self, now: Time) {
        self.joules += self.watts * (now - self.changed).as_f64();
        self.changed = now;
    }
}

pub(super) struct ModelMeters {
    model: MeterModel,
    meters: Vec<ModelMeter>,
    due: BTreeSet<(Time, usize)>,
    in_transit: VecDeque<(Time, Event)>,
    rng: Rng,
}

impl ModelMeters {
    pub(super) fn new(model: MeterModel) -> Self {
        Self { model, meters: Vec::new(), due: BTreeSet::new(), in_transit: VecDeque::new(), rng: Rng::with_seed(0) }
    }

    /// Every host has been read once before the start.
    pub(super) fn add(&mut self, host: HostId, watts: f64, max: f64) {
        let first = Time::default() - self.model.lag;
        let before = first - SECOND;
        // Controllers do not refresh in step.
        let shown = (watts, first + self.model.refresh.scaled(self.rng.f64()));
        let meter = ModelMeter {
            host,
            watts,
            max,
            joules: 0.0,
            changed: before,
            read: before,
            next_read: first,
            readings_left: if self.model.noise > 0.0 { REST_IF_NOISY.steady_readings } else { 0 },
            shown,
        };
        self.meters.push(meter);
        self.read(self.meters.len() - 1, first);
        self.read_at(self.meters.len() - 1, Time::default() + SECOND);
    }

    pub(super) fn deadline(&self) -> Option<Time> {
        self.in_transit.front().map(|(at, _)| *at).into_iter().chain(self.due.first().map(|(at, _)| *at)).min()
    }

    /// The readings that arrive by `now`.
    pub(super) fn advance(&mut self, now: Time) -> impl Iterator<Item = Event> {
        while let Some(&(_, host)) = self.due.first().filter(|(at, _)| *at <= now) {
            let meter = &mut self.meters[host];
            meter.readings_left = meter.readings_left.saturating_sub(1);
            let rest = self.model.rest().filter(|_| meter.readings_left == 0);
            let gap = rest.map_or(SECOND, |rest| (now - meter.read).times(rest.growth));
            self.read(host, now);
            self.read_at(host, next_whole_second(now + gap.max(SECOND)));
        }
        std::iter::from_fn(move || self.in_transit.pop_front_if(|(at, _)| *at <= now)).map(|(_, event)| event)
    }

    fn read_at(&mut self, host: usize, at: Time) {
        self.due.remove(&(std::mem::replace(&mut self.meters[host].next_read, at), host));
        self.due.insert((at, host));
    }

    /// Has every host read at the next whole second, so that all energy up to `now` is counted.
    pub(super) fn wake_all(&mut self, now: Time) {
        for host in 0..self.meters.len() {
            self.read_at(host, next_whole_second(now));
        }
    }

    pub(super) fn set_draw(&mut self, host: usize, now: Time, watts: f64, max: f64) {
        let next_second = next_whole_second(Time(now.0 + 1));
        if self.meters[host].read + SECOND < next_second {
            self.read(host, next_second - SECOND);
        }
        self.read_at(host, next_second);
        let meter = &mut self.meters[host];
        meter.count_to(now);
        meter.watts = watts;
        meter.max = max;
        meter.readings_left = self.model.rest().map_or(0, |rest| rest.steady_readings);
    }

    fn read(&mut self, host: usize, now: Time) {
        let MeterModel { lag, hides_lag, noise, refresh, .. } = self.model;
        let meter = &mut self.meters[host];
        if now <= meter.read {
            return;
        }
        meter.count_to(now);
        let normal = (-2.0 * (1.0 - self.rng.f64()).ln()).sqrt() * (std::f64::consts::TAU * self.rng.f64()).cos();
        let seconds = (now - meter.read).as_f64();
        let mean = std::mem::take(&mut meter.joules) / seconds;
        if now >= meter.shown.1 {
            meter.shown = (mean * (1.0 + noise * normal / seconds.max(1.0).sqrt()), now + refresh);
        }
        let watts = Watts::nearest(meter.shown.0);
        let late = if hides_lag { lag } else { Span::ZERO };
        let reading = Reading {
            from: std::mem::replace(&mut meter.read, now) + late,
            to: now + late,
            watts,
            gauge: (refresh > Span::ZERO).then_some(watts),
            whole: true,
            max: Some(Watts::nearest(meter.max)),
            capped: false,
        };
        let place = self.in_transit.partition_point(|(at, _)| *at <= now + lag);
        self.in_transit.insert(place, (now + lag, Event::Reading(meter.host.clone(), Ok(reading))));
    }
}
