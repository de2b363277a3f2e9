//! What the model's hosts really draw, their meters, and how a cap slows them.

use std::collections::{BTreeMap, VecDeque};

use fastrand::Rng;

use super::allocator::next_whole_second;
use crate::engine::{AttemptId, Event};
use crate::host::{Host, HostId, LimitSource};
use crate::power::{Reading, UNCAPPED};
use crate::units::{Span, Time, Watts};
use crate::workload::assumed_watts;

const SECOND: Span = Span::whole(1);
/// A host's speed is `1 - SLOWDOWN * shed²`, where `shed` is the fraction of its draw that a cap removes. This is the
/// least-squares fit to 603 capped training runs on four models of GPU, from the Zeus project's traces.
const SLOWDOWN: f64 = 1.64;
/// No cap leaves less than this part of the speed, or of the tasks' draw.
const FLOOR: f64 = 0.1;
/// An exact meter pauses after this many readings of an unchanged draw. Its next reading covers the gap.
const STEADY_READINGS: u8 = 8;

/// How simulated meters fall short of the truth. The default is exact.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct MeterModel {
    /// How late a reading comes.
    pub lag: Span,
    /// Whether readings are dated as if they had no lag.
    pub hides_lag: bool,
    /// The standard deviation of a reading, as a part of it.
    pub noise: f64,
    /// How long each value is shown before the next, as on a management controller. The engine is not told.
    pub refresh: Span,
    /// Read every host each second, even where nothing changes.
    pub never_rests: bool,
}

struct HostModel {
    id: HostId,
    /// Idle draw, and other frameworks' tasks.
    base: f64,
    max: f64,
    cap: f64,
    running: Vec<(AttemptId, Watts)>,
    watts: f64,
    /// Since the last reading, up to the last change.
    joules: f64,
    read: Time,
    changed: Time,
    /// The value that the meter shows, and until when.
    shown: (f64, Time),
}

pub(super) struct PowerModel {
    model: MeterModel,
    hosts: Vec<HostModel>,
    /// The hosts that are being read, and for how many more seconds.
    awake: BTreeMap<usize, u8>,
    next_read: Time,
    in_transit: VecDeque<(Time, Event)>,
    rng: Rng,
    /// What all our tasks draw, from each moment on.
    pub truth: Vec<(Time, Watts)>,
}

impl HostModel {
    fn demand(&self) -> f64 {
        self.base + self.running.iter().map(|(_, watts)| *watts).sum::<Watts>().as_f64()
    }

    fn speed(&self) -> f64 {
        let shed = (self.demand() - self.watts) / self.demand().max(1e-9);
        (1.0 - SLOWDOWN * shed.powi(2)).max(FLOOR)
    }

    fn count_to(&mut self, now: Time) {
        self.joules += self.watts * (now - self.changed).as_f64();
        self.changed = now;
    }
}

impl PowerModel {
    pub(super) fn new<'a>(hosts: impl Iterator<Item = &'a Host>, model: MeterModel) -> Self {
        let state = |host: &Host| {
            let base = (host.idle.unwrap_or_default() + host.others_draw).as_f64();
            let max = base
                + if host.limit == LimitSource::None { assumed_watts(host.total.cpu) } else { host.total.watts }
                    .as_f64();
            // Every host has been read once before the start.
            let before = Time::default().0 - (SECOND + model.lag).thousandths();
            let read = Time(before);
            let changed = Time(before);
            HostModel {
                id: host.id.clone(),
                base,
                max,
                cap: UNCAPPED,
                running: Vec::new(),
                watts: base,
                joules: 0.0,
                read,
                changed,
                shown: (base, changed),
            }
        };
        let hosts: Vec<_> = hosts.map(state).collect();
        let awake = (0..hosts.len()).map(|host| (host, 1)).collect();
        let rng = Rng::with_seed(0);
        let mut power = Self {
            model,
            hosts,
            awake,
            next_read: Time::default(),
            in_transit: VecDeque::new(),
            rng,
            truth: Vec::new(),
        };
        for host in 0..power.hosts.len() {
            power.read(host, Time(-model.lag.thousandths()));
        }
        power
    }

    pub(super) fn deadline(&self) -> Option<Time> {
        self.in_transit
            .front()
            .map(|(at, _)| *at)
            .into_iter()
            .chain((!self.awake.is_empty()).then_some(self.next_read))
            .min()
    }

    /// The readings that arrive by `now`.
    pub(super) fn advance(&mut self, now: Time) -> impl Iterator<Item = Event> {
        if now >= self.next_read && now == next_whole_second(now) {
            for host in self.awake.keys().copied().collect::<Vec<_>>() {
                self.read(host, now);
            }
            if !self.model.never_rests && self.model.noise == 0.0 && self.model.refresh == Span::ZERO {
                self.awake.retain(|_, left| {
                    *left -= 1;
                    *left > 0
                });
            }
        }
        self.next_read = next_whole_second(Time(now.0 + 1));
        std::iter::from_fn(move || self.in_transit.pop_front_if(|(at, _)| *at <= now)).map(|(_, event)| event)
    }

    /// Reads every host whose meter is paused, so that all energy up to `now` is counted.
    pub(super) fn wake_all(&mut self) {
        for host in 0..self.hosts.len() {
            self.awake.entry(host).or_insert(1);
        }
    }

    fn read(&mut self, host: usize, now: Time) {
        let state = &mut self.hosts[host];
        if now <= state.read {
            return;
        }
        state.count_to(now);
        let normal = (-2.0 * (1.0 - self.rng.f64()).ln()).sqrt() * (std::f64::consts::TAU * self.rng.f64()).cos();
        let watts = std::mem::take(&mut state.joules) / (now - state.read).as_f64() * (1.0 + self.model.noise * normal);
        if now >= state.shown.1 {
            state.shown = (watts, now + self.model.refresh);
        }
        let watts = state.shown.0;
        let late = if self.model.hides_lag { self.model.lag } else { Span::ZERO };
        let from = std::mem::replace(&mut state.read, now) + late;
        let to = now + late;
        let reading = Reading {
            from,
            to,
            watts: Watts::nearest(watts),
            whole: true,
            max: Some(Watts::nearest(state.max)),
            capped: false,
        };
        let arrives = now + self.model.lag;
        let place = self.in_transit.partition_point(|(at, _)| *at <= arrives);
        self.in_transit.insert(place, (arrives, Event::Reading(state.id.clone(), Ok(reading))));
    }

    /// Changes a host. Returns the factor by which its attempts' time is now scaled and, if that is a change, the
    /// attempts.
    fn change(&mut self, host: usize, now: Time, change: impl FnOnce(&mut HostModel)) -> (f64, Vec<AttemptId>) {
        if self.awake.insert(host, STEADY_READINGS).is_none() {
            self.read(host, Time(now.0 - now.0 % SECOND.thousandths()));
        }
        let state = &mut self.hosts[host];
        let speed = state.speed();
        let ours = Watts::nearest(state.watts - state.base);
        state.count_to(now);
        change(state);
        // No host draws more than its cap of 100% allows.
        state.max = state.max.max(state.demand());
        let demand = state.demand();
        let allowed = if state.cap < UNCAPPED { state.max * state.cap / UNCAPPED } else { f64::MAX };
        state.watts = allowed.max(state.base + FLOOR * (demand - state.base)).min(demand);
        let all =
            self.truth.last().map_or(Watts::ZERO, |(_, all)| *all) + Watts::nearest(state.watts - state.base) - ours;
        self.truth.pop_if(|(at, _)| *at == now);
        self.truth.push((now, all));
        let stretch = speed / state.speed();
        (stretch, state.running.iter().filter(|_| stretch != 1.0).map(|(id, _)| *id).collect())
    }

    pub(super) fn speed(&self, host: usize) -> f64 {
        self.hosts[host].speed()
    }

    pub(super) fn start(&mut self, host: usize, now: Time, attempt: AttemptId, watts: Watts) -> (f64, Vec<AttemptId>) {
        self.change(host, now, |state| state.running.push((attempt, watts)))
    }

    pub(super) fn end(&mut self, host: usize, now: Time, attempt: AttemptId) -> (f64, Vec<AttemptId>) {
        self.change(host, now, |state| state.running.retain(|(id, _)| *id != attempt))
    }

    pub(super) fn cap(&mut self, host: usize, now: Time, percent: f64) -> (f64, Vec<AttemptId>) {
        self.change(host, now, |state| state.cap = percent)
    }
}
