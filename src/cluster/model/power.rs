//! What the model's hosts really draw, their meters, and how a cap slows them.

use std::collections::{BTreeMap, VecDeque};

use fastrand::Rng;

use super::allocator::on_the_beat;
use crate::engine::{AttemptId, Event};
use crate::host::{Host, HostId, Limit};
use crate::power::{Reading, UNCAPPED};
use crate::units::{Span, Time, Watts};
use crate::workload::assumed_watts;

const SECOND: Span = Span::whole(1);
/// Speed is 1 less this times the square of the part of its draw that a cap takes from a host. It is the least-squares
/// fit to 603 capped training runs on four models of GPU, from the Zeus project's traces.
const SLOWDOWN: f64 = 1.64;
/// No cap leaves less than this part of the speed, or of the tasks' draw.
const FLOOR: f64 = 0.1;
/// Readings of an unchanged draw that an exact meter gives before it rests. Its next one covers the gap.
const STEADY_READINGS: u8 = 8;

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

struct Supply {
    id: HostId,
    /// Idle draw, and other frameworks' tasks.
    base: f64,
    most: f64,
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

pub(super) struct Power {
    model: MeterModel,
    supplies: Vec<Supply>,
    /// The hosts that are being read, and for how many more seconds.
    awake: BTreeMap<usize, u8>,
    next_read: Time,
    on_the_way: VecDeque<(Time, Event)>,
    dice: Rng,
    /// What all our tasks draw, from each moment on.
    pub truth: Vec<(Time, Watts)>,
}

impl Supply {
    fn demand(&self) -> f64 {
        self.base + self.running.iter().map(|(_, watts)| *watts).sum::<Watts>().as_f64()
    }

    fn speed(&self) -> f64 {
        let shed = (self.demand() - self.watts) / self.demand().max(1e-9);
        (1.0 - SLOWDOWN * shed.powi(2)).max(FLOOR)
    }

    fn count_to(&mut self, now: Time) {
        (self.joules, self.changed) = (self.joules + self.watts * (now - self.changed).as_f64(), now);
    }
}

impl Power {
    pub fn new<'a>(hosts: impl Iterator<Item = &'a Host>, model: MeterModel) -> Self {
        let supply = |host: &Host| {
            let base = (host.idle.unwrap_or_default() + host.others_draw).as_f64();
            let most = base
                + if host.limit == Limit::None { assumed_watts(host.total.cpu) } else { host.total.watts }.as_f64();
            // Every host has been read once before the start.
            let before = Time::default().0 - (SECOND + model.lag).thousandths();
            let (read, changed) = (Time(before), Time(before));
            Supply {
                id: host.id.clone(),
                base,
                most,
                cap: UNCAPPED,
                running: Vec::new(),
                watts: base,
                joules: 0.0,
                read,
                changed,
                shown: (base, changed),
            }
        };
        let supplies: Vec<_> = hosts.map(supply).collect();
        let (awake, dice) = ((0..supplies.len()).map(|host| (host, 1)).collect(), Rng::with_seed(0));
        let mut power = Self {
            model,
            supplies,
            awake,
            next_read: Time::default(),
            on_the_way: VecDeque::new(),
            dice,
            truth: Vec::new(),
        };
        (0..power.supplies.len()).for_each(|host| power.read(host, Time(-model.lag.thousandths())));
        power
    }

    pub fn deadline(&self) -> Option<Time> {
        self.on_the_way
            .front()
            .map(|(at, _)| *at)
            .into_iter()
            .chain((!self.awake.is_empty()).then_some(self.next_read))
            .min()
    }

    /// The readings that arrive by `now`.
    pub fn advance(&mut self, now: Time) -> impl Iterator<Item = Event> {
        if now >= self.next_read && now == on_the_beat(now) {
            self.awake.keys().copied().collect::<Vec<_>>().into_iter().for_each(|host| self.read(host, now));
            if !self.model.never_rests && self.model.noise == 0.0 && self.model.refresh == Span::ZERO {
                self.awake.values_mut().for_each(|left| *left -= 1);
                self.awake.retain(|_, left| *left > 0);
            }
        }
        self.next_read = on_the_beat(Time(now.0 + 1));
        std::iter::from_fn(move || self.on_the_way.pop_front_if(|(at, _)| *at <= now)).map(|(_, event)| event)
    }

    /// Reads every host that rests, so that all energy up to `now` is counted.
    pub fn wake_all(&mut self) {
        (0..self.supplies.len()).for_each(|host| _ = self.awake.entry(host).or_insert(1));
    }

    fn read(&mut self, host: usize, now: Time) {
        let supply = &mut self.supplies[host];
        if now <= supply.read {
            return;
        }
        supply.count_to(now);
        let normal = (-2.0 * (1.0 - self.dice.f64()).ln()).sqrt() * (std::f64::consts::TAU * self.dice.f64()).cos();
        let watts =
            std::mem::take(&mut supply.joules) / (now - supply.read).as_f64() * (1.0 + self.model.noise * normal);
        if now >= supply.shown.1 {
            supply.shown = (watts, now + self.model.refresh);
        }
        let watts = supply.shown.0;
        let late = if self.model.hides_lag { self.model.lag } else { Span::ZERO };
        let (from, to) = (std::mem::replace(&mut supply.read, now) + late, now + late);
        let reading = Reading {
            from,
            to,
            watts: Watts::nearest(watts),
            whole: true,
            most: Some(Watts::nearest(supply.most)),
            capped: false,
        };
        let arrives = now + self.model.lag;
        let place = self.on_the_way.partition_point(|(at, _)| *at <= arrives);
        self.on_the_way.insert(place, (arrives, Event::Reading(supply.id.clone(), Ok(reading))));
    }

    /// Changes a host. Gives how many times as long its attempts now take and, if that is news, which they are.
    fn change(&mut self, host: usize, now: Time, change: impl FnOnce(&mut Supply)) -> (f64, Vec<AttemptId>) {
        if self.awake.insert(host, STEADY_READINGS).is_none() {
            self.read(host, Time(now.0 - now.0 % SECOND.thousandths()));
        }
        let supply = &mut self.supplies[host];
        let (speed, ours) = (supply.speed(), Watts::nearest(supply.watts - supply.base));
        supply.count_to(now);
        change(supply);
        // No host draws more than its cap of 100% allows.
        supply.most = supply.most.max(supply.demand());
        let (demand, allowed) =
            (supply.demand(), if supply.cap < UNCAPPED { supply.most * supply.cap / UNCAPPED } else { f64::MAX });
        supply.watts = allowed.max(supply.base + FLOOR * (demand - supply.base)).min(demand);
        let all =
            self.truth.last().map_or(Watts::ZERO, |(_, all)| *all) + Watts::nearest(supply.watts - supply.base) - ours;
        self.truth.pop_if(|(at, _)| *at == now);
        self.truth.push((now, all));
        let stretch = speed / supply.speed();
        (stretch, supply.running.iter().filter(|_| stretch != 1.0).map(|(id, _)| *id).collect())
    }

    pub fn speed(&self, host: usize) -> f64 {
        self.supplies[host].speed()
    }

    pub fn start(&mut self, host: usize, now: Time, attempt: AttemptId, watts: Watts) -> (f64, Vec<AttemptId>) {
        self.change(host, now, |supply| supply.running.push((attempt, watts)))
    }

    pub fn end(&mut self, host: usize, now: Time, attempt: AttemptId) -> (f64, Vec<AttemptId>) {
        self.change(host, now, |supply| supply.running.retain(|(id, _)| *id != attempt))
    }

    pub fn cap(&mut self, host: usize, now: Time, percent: f64) -> (f64, Vec<AttemptId>) {
        self.change(host, now, |supply| supply.cap = percent)
    }
}
