//! One host under its meter: what each attempt there draws, what that adds to the books, and where each joule went.

use std::collections::VecDeque;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use super::draw::{TOLERANCE, cautious, confirms};
use super::split::{BASE, FIRST_KIND, Shift, Split, Tally};
use crate::placement::{RunId, TaskKey};
use crate::units::{Span, Time, Watts};
use crate::workload::Fingerprint;

/// Kinds that no longer run stay in the filter up to this many, since they may come back.
const MOST_ABSENT: usize = 16;
/// How far the times of a start or an end may be off, against a meter's.
const JITTER: Span = Span::from_thousandths(300);
const RECENT: usize = 5;

/// The joules of this many attempts that have ended are still corrected.
const MOST_DEPARTED: usize = 32;

/// A host's mean draw over some time.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Reading {
    pub from: Time,
    pub to: Time,
    pub watts: Watts,
    /// Whether it covers the whole chassis.
    pub whole: bool,
    /// What a cap of 100% allows, if the meter knows.
    pub most: Option<Watts>,
    /// Whether the meter knows of a cap.
    pub capped: bool,
}

/// The energy that meters have put down to an attempt, and for how long they saw it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Metered {
    pub joules: f64,
    pub covered: Span,
}

/// A meter's total, and its three parts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct HostEnergy {
    pub meter_j: f64,
    pub tasks_j: f64,
    pub idle_j: f64,
    pub other_j: f64,
}

impl AddAssign for HostEnergy {
    fn add_assign(&mut self, other: Self) {
        (self.meter_j, self.tasks_j) = (self.meter_j + other.meter_j, self.tasks_j + other.tasks_j);
        (self.idle_j, self.other_j) = (self.idle_j + other.idle_j, self.other_j + other.other_j);
    }
}

/// An attempt on the host. It stays until the readings have passed its end.
#[derive(Debug, Clone)]
pub struct Stay {
    pub attempt: u64,
    pub task: TaskKey,
    pub kind: Fingerprint,
    pub priority: i32,
    pub declared: Watts,
    pub claimed: Watts,
    /// Until it has been measured.
    pub margin: Watts,
    pub started: Option<Time>,
    /// With whether it finished.
    pub ended: Option<(Time, bool)>,
}

#[derive(Debug)]
struct Resident {
    stay: Stay,
    part: usize,
    /// Without a cap.
    watched: Span,
    peak: f64,
    unreported: Metered,
    /// All that has been put down to it.
    joules: f64,
    tally: Tally,
}

impl Resident {
    fn add(&mut self, joules: f64) {
        (self.joules, self.unreported.joules) = (self.joules + joules, self.unreported.joules + joules);
    }
}

/// What a reading has shown of a kind that has been watched for long enough.
#[derive(Debug, Clone, Copy)]
pub struct Finding {
    pub kind: Fingerprint,
    pub task: TaskKey,
    pub mean: f64,
    pub deviation: f64,
    /// Of an instance that has just finished.
    pub peak: Option<f64>,
}

/// Of the attempts that a reading was the first to cover for their whole warm-up.
#[derive(Debug, Clone, Copy)]
pub struct Check {
    pub declared: Watts,
    pub is_confirmed: bool,
}

/// What a host is to count beyond its idle draw, other frameworks' tasks and what our attempts have claimed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Excess {
    pub surplus: Watts,
    pub margin: Watts,
    pub unlisted: Watts,
}

#[derive(Debug)]
pub struct Gauge {
    split: Split,
    /// Those of the parts from `FIRST_KIND` on, with the instance-seconds for which each has been watched.
    kinds: Vec<(Fingerprint, f64)>,
    residents: Vec<Resident>,
    /// Idle draw, and other frameworks' tasks.
    listed: (Watts, Watts),
    /// The least that the base load has surely been.
    floor: f64,
    /// All that has been put down to the base load.
    base_joules: f64,
    /// The latest last. It is empty while the meter is out.
    pub recent: VecDeque<Reading>,
    /// The latest last.
    departed: VecDeque<Resident>,
    /// Of attempts that are no longer followed.
    settled: Vec<(u64, Metered)>,
    unreported: HostEnergy,
}

impl Gauge {
    pub fn new(idle: Watts, others: Watts, whole: bool) -> Self {
        let base = (idle + others).as_f64();
        // What part of the idle draw a meter of the processors sees is anyone's guess.
        let deviation = if whole { 1.0 + 0.1 * idle.as_f64() + others.as_f64() } else { 100.0 + base };
        let (split, floor, listed) = (Split::new(base, deviation), idle.as_f64(), (idle, others));
        let (kinds, residents, recent, departed, settled, unreported) = Default::default();
        Self { split, kinds, residents, listed, floor, base_joules: 0.0, recent, departed, settled, unreported }
    }

    pub fn set_listed(&mut self, idle: Watts, others: Watts) {
        self.split.shift_base(others.as_f64() - self.listed.1.as_f64());
        self.listed = (idle, others);
    }

    /// `known` is the mean and the deviation of its kind, if other hosts or runs have shown them.
    pub fn enter(&mut self, stay: Stay, known: Option<(f64, f64)>) {
        let part = FIRST_KIND
            + self.kinds.iter().position(|(kind, _)| *kind == stay.kind).unwrap_or_else(|| {
                let share = self.split.push(stay.claimed.as_f64(), known);
                self.residents.iter_mut().chain(&mut self.departed).for_each(|resident| resident.tally.push(share));
                self.kinds.push((stay.kind, 0.0));
                self.kinds.len() - 1
            });
        let (unreported, tally) = Default::default();
        self.residents.push(Resident { stay, part, watched: Span::ZERO, peak: 0.0, unreported, joules: 0.0, tally });
    }

    pub fn stay_mut(&mut self, attempt: u64) -> Option<&mut Stay> {
        self.residents.iter_mut().map(|resident| &mut resident.stay).find(|stay| stay.attempt == attempt)
    }

    /// Those that have not ended.
    pub fn stays(&self) -> impl Iterator<Item = &Stay> {
        self.live().map(|resident| &resident.stay)
    }

    fn live(&self) -> impl Iterator<Item = &Resident> {
        self.residents.iter().filter(|resident| resident.stay.ended.is_none())
    }

    fn counted(&self, resident: &Resident) -> Watts {
        Watts::nearest(self.split.estimate(resident.part).0).max(resident.stay.claimed)
    }

    /// The deviation of [`demand`](Self::demand), which readings know better than its parts.
    fn deviation(&self) -> f64 {
        let mut counts = vec![0.0; FIRST_KIND + self.kinds.len()];
        counts[BASE] = 1.0;
        self.live().for_each(|resident| counts[resident.part] += 1.0);
        self.split.deviation_of(&counts)
    }

    /// What an attempt counts against the budget.
    pub fn draw_of(&self, attempt: u64) -> Option<Watts> {
        self.live().find(|resident| resident.stay.attempt == attempt).map(|resident| self.counted(resident))
    }

    pub fn base(&self) -> f64 {
        self.split.estimate(BASE).0
    }

    /// What the meter would show now without a cap.
    pub fn demand(&self) -> f64 {
        self.base() + self.live().map(|resident| self.split.estimate(resident.part).0).sum::<f64>()
    }

    /// While the meter is out, only what it has taught of the attempts still counts.
    pub fn excess(&self) -> Excess {
        let reading = self.recent.back();
        let at_rest = if reading.is_some_and(|reading| reading.whole) { self.listed.0.as_f64() } else { self.floor };
        let margin = reading.map_or(Watts::ZERO, |_| self.stays().map(|stay| stay.margin).sum());
        let [claimed, declared] = [|stay: &Stay| stay.claimed, |stay: &Stay| stay.declared]
            .map(|figure| self.stays().map(figure).sum::<Watts>());
        let (demand, expected) = (self.demand(), at_rest + (self.listed.1 + declared).as_f64());
        // Where they agree exactly, as in most simulations, the deviation is not worth its cost.
        let deviation = if (demand - expected).abs() < 1e-3 { 0.0 } else { self.deviation() };
        if confirms(demand, deviation, expected) {
            return Excess { margin, ..Excess::default() };
        }
        let together = Watts::nearest(cautious(demand - self.base(), 2.0 * deviation, declared.as_f64()));
        let surplus = together.max(self.live().map(|resident| self.counted(resident)).sum()) - claimed;
        let unlisted = reading.map_or(Watts::ZERO, |_| Watts::nearest(self.base() - at_rest) - self.listed.1);
        Excess { surplus, margin, unlisted }
    }

    /// Nothing will cover the attempts that have ended.
    pub fn lose_meter(&mut self) {
        self.recent.clear();
        self.see_off(Time(i64::MAX));
    }

    /// The joules of a run's attempts stay as they are from now on.
    pub fn close_books(&mut self, run: RunId) {
        self.departed.retain(|resident| resident.stay.task.run != run);
    }

    /// Takes in a reading. Gives what it has shown of kinds, and of declarations.
    pub fn read(&mut self, reading: Reading, warm_up: Span) -> (Vec<Finding>, Option<Check>) {
        let overlap = |stay: &Stay| {
            let end = stay.ended.map_or(reading.to, |(at, _)| at.min(reading.to));
            stay.started.map_or(Span::ZERO, |start| end - start.max(reading.from))
        };
        let overlaps: Vec<_> = self.residents.iter().map(|resident| overlap(&resident.stay)).collect();
        let shown = if reading.capped { Default::default() } else { self.learn(reading, &overlaps, warm_up) };
        self.account(reading, &overlaps);
        self.see_off(reading.to);
        self.recent.push_back(reading);
        self.recent.drain(..self.recent.len().saturating_sub(RECENT));
        shown
    }

    fn learn(&mut self, reading: Reading, overlaps: &[Span], warm_up: Span) -> (Vec<Finding>, Option<Check>) {
        let seconds = (reading.to - reading.from).as_f64().max(0.001);
        let (mut counts, mut doubt) = (vec![0.0; FIRST_KIND + self.kinds.len()], 0.0);
        counts[BASE] = 1.0;
        for (Resident { stay, part, .. }, overlap) in self.residents.iter().zip(overlaps) {
            counts[*part] += overlap.as_f64() / seconds;
            self.kinds[part - FIRST_KIND].1 += overlap.as_f64();
            let edges = stay.started.into_iter().chain(stay.ended.map(|(at, _)| at));
            let near = edges.filter(|&at| reading.from < at + JITTER && at < reading.to + JITTER).count();
            doubt += near as f64 * (self.split.estimate(*part).0 * JITTER.as_f64() / seconds).powi(2);
        }
        let shift = self.split.observe(counts, reading.watts.as_f64(), seconds, doubt);
        self.correct(reading, &shift);
        for (resident, overlap) in self.residents.iter_mut().zip(overlaps) {
            self.split.add_to(&mut resident.tally, resident.part, overlap.as_f64());
        }
        let (base, deviation) = self.split.estimate(BASE);
        self.floor = self.floor.min(base + 2.0 * deviation);

        let (mut findings, mut newly_measured) = (Vec::<Finding>::new(), None);
        for (resident, &overlap) in self.residents.iter_mut().zip(overlaps) {
            let ((mean, deviation), stay) = (self.split.estimate(resident.part), &mut resident.stay);
            let was_warm = resident.watched >= warm_up;
            resident.watched += overlap;
            // Short instances are known by what they have shown together.
            let has_finished = stay.ended.is_some_and(|(at, finished)| finished && at <= reading.to)
                && self.kinds[resident.part - FIRST_KIND].1 >= 1.0;
            if resident.watched < warm_up && !has_finished {
                continue;
            }
            (stay.margin, resident.peak) = (Watts::ZERO, resident.peak.max(mean - deviation));
            if !was_warm {
                let (declared, measured) = newly_measured.get_or_insert((Watts::ZERO, 0.0));
                (*declared, *measured) = (*declared + stay.declared, *measured + mean);
            }
            if has_finished || findings.iter().all(|finding| finding.kind != stay.kind) {
                let peak = has_finished.then_some(resident.peak.max(mean));
                findings.push(Finding { kind: stay.kind, task: stay.task, mean, deviation, peak });
            }
        }
        let is_confirmed = |over: f64| {
            over <= 2.0 * self.split.noise() * reading.watts.as_f64() && !self.split.is_common_ratio_over(TOLERANCE)
        };
        let check = |(declared, measured): (Watts, f64)| Check {
            declared,
            is_confirmed: is_confirmed(measured - TOLERANCE * declared.as_f64()),
        };
        (findings, newly_measured.map(check))
    }

    /// Moves joules of the past between the attempts and the base load. None is left with less than nothing.
    fn correct(&mut self, reading: Reading, shift: &Shift) {
        let followed = self.residents.iter_mut().chain(&mut self.departed);
        let mut corrections: Vec<_> =
            followed.map(|resident| (resident.tally.correct(shift).max(-resident.joules), resident)).collect();
        let sum = |sign: f64| corrections.iter().map(|(joules, _)| (sign * joules).max(0.0)).sum::<f64>();
        let (affordable, mut all) = (((self.base_joules + sum(-1.0)) / sum(1.0).max(1e-9)).clamp(0.0, 1.0), 0.0);
        for (joules, resident) in &mut corrections {
            let joules = if *joules > 0.0 { *joules * affordable } else { *joules };
            resident.add(joules);
            all += joules;
        }
        self.book(reading, 0.0, all);
    }

    /// Shares a reading's joules out by the estimates. A cap takes from the tasks, and nothing from the base load.
    fn account(&mut self, reading: Reading, overlaps: &[Span]) {
        let seconds = (reading.to - reading.from).as_f64();
        let expected =
            |(resident, overlap): (&Resident, &Span)| self.split.estimate(resident.part).0 * overlap.as_f64();
        let expected: Vec<_> = self.residents.iter().zip(overlaps).map(expected).collect();
        let (meter_j, base_j, tasks_j) =
            (reading.watts.as_f64() * seconds, self.base() * seconds, expected.iter().sum::<f64>());
        let scale = if reading.capped {
            (meter_j - base_j).max(0.0) / tasks_j.max(1e-9)
        } else {
            meter_j / (base_j + tasks_j).max(1e-9)
        };
        for ((resident, &overlap), joules) in self.residents.iter_mut().zip(overlaps).zip(expected) {
            resident.add(scale * joules);
            resident.unreported.covered += overlap;
        }
        self.book(reading, meter_j, scale * tasks_j);
    }

    /// What is not the tasks' is the base load's.
    fn book(&mut self, reading: Reading, meter_j: f64, tasks_j: f64) {
        let at_rest = if reading.whole { self.listed.0.as_f64() } else { self.floor };
        let idle_j = (meter_j - tasks_j) * (at_rest / self.base().max(1e-9)).min(1.0);
        self.base_joules += meter_j - tasks_j;
        self.unreported += HostEnergy { meter_j, tasks_j, idle_j, other_j: meter_j - tasks_j - idle_j };
    }

    /// Drops the attempts that had ended by `time`, and the oldest kinds that are no longer here.
    fn see_off(&mut self, time: Time) {
        let gone = self.residents.extract_if(.., |resident| resident.stay.ended.is_some_and(|(at, _)| at <= time));
        let before = self.departed.len();
        self.departed.extend(gone);
        if self.departed.len() == before {
            return;
        }
        let oldest = self.departed.drain(..self.departed.len().saturating_sub(MOST_DEPARTED));
        self.settled.extend(oldest.map(|resident| (resident.stay.attempt, resident.unreported)));
        let mut is_absent = vec![true; FIRST_KIND + self.kinds.len()];
        self.residents.iter().for_each(|resident| is_absent[resident.part] = false);
        for part in (FIRST_KIND..is_absent.len()).rev().filter(|&part| is_absent[part]).skip(MOST_ABSENT) {
            self.kinds.remove(part - FIRST_KIND);
            self.split.remove(part);
            for resident in self.residents.iter_mut().chain(&mut self.departed) {
                resident.part -= usize::from(resident.part > part);
                resident.tally.remove(part);
            }
        }
    }

    /// The energy since this was last asked: the host's, and each attempt's.
    pub fn report(&mut self) -> (HostEnergy, Vec<(u64, Metered)>) {
        let mut attempts = std::mem::take(&mut self.settled);
        attempts.extend(
            self.residents
                .iter_mut()
                .chain(&mut self.departed)
                .map(|resident| (resident.stay.attempt, std::mem::take(&mut resident.unreported))),
        );
        attempts.retain(|(_, metered)| metered.covered > Span::ZERO || metered.joules.abs() > 1e-6);
        (std::mem::take(&mut self.unreported), attempts)
    }
}
