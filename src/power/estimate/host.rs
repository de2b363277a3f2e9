//! One host under its meter: what each attempt there draws, what that adds to the ledger, and where each joule went.

use std::collections::VecDeque;

use super::kalman::{BASE, EnergyCovariance, FIRST_KIND, FilterUpdate, KalmanFilter};
use super::learned::{PowerEstimate, TOLERANCE, cautious, confirms};
use crate::power::{AttemptEnergy, DeclarationCheck, HostEnergy, MeteredCharge, Reading};
use crate::units::{Span, Time, Watts};
use crate::workload::{Fingerprint, RunId, TaskKey};

/// Kinds that no longer run stay in the filter up to this many, since they may come back.
const MAX_ABSENT_KINDS: usize = 16;
/// How far the times of a start or an end may be off, against a meter's.
const JITTER: Span = Span::from_thousandths(300);
const RECENT_READINGS: usize = 5;
/// The joules of this many attempts that have ended are still corrected.
const MAX_ENDED: usize = 32;

/// An attempt on the host. It is kept until the readings have passed its end.
#[derive(Debug, Clone)]
pub(crate) struct MeteredAttempt {
    pub id: u64,
    pub task: TaskKey,
    pub kind: Fingerprint,
    pub priority: i32,
    /// What its workload says.
    pub declared: Watts,
    /// What it was launched with, which may be a learned figure.
    pub claimed: Watts,
    /// Until it has been measured.
    pub margin: Watts,
    pub started: Option<Time>,
    pub ended: Option<Time>,
    /// Whether it ran to its end, so that all its phases were seen.
    pub has_finished: bool,
}

impl MeteredAttempt {
    /// For how much of a reading's time it ran.
    fn overlap(&self, reading: &Reading) -> Span {
        let end = self.ended.map_or(reading.to, |ended| ended.min(reading.to));
        self.started.map_or(Span::ZERO, |started| end - started.max(reading.from))
    }
}

#[derive(Debug)]
struct TrackedAttempt {
    attempt: MeteredAttempt,
    /// Its kind's place in the filter.
    part: usize,
    /// For how long it has been read without a cap.
    watched: Span,
    peak: f64,
    /// All that has been attributed to it.
    joules: f64,
    unreported: AttemptEnergy,
    covariance: EnergyCovariance,
}

impl TrackedAttempt {
    fn add_joules(&mut self, joules: f64) {
        self.joules += joules;
        self.unreported.joules += joules;
    }
}

/// A kind of task that has a place in the filter.
#[derive(Debug)]
struct TrackedKind {
    fingerprint: Fingerprint,
    /// Summed over its instances.
    seconds_watched: f64,
}

/// What one reading has shown.
#[derive(Debug, Default)]
pub(crate) struct Observations {
    pub estimates: Vec<PowerEstimate>,
    pub check: Option<DeclarationCheck>,
}

/// Splits one host's readings over its base load and our attempts.
#[derive(Debug)]
pub(crate) struct HostPowerEstimator {
    filter: KalmanFilter,
    /// Those of the filter's parts from `FIRST_KIND` on.
    kinds: Vec<TrackedKind>,
    tracked: Vec<TrackedAttempt>,
    /// Attempts whose end the readings have passed, the latest last.
    ended: VecDeque<TrackedAttempt>,
    /// The host's idle draw and other frameworks' tasks, as the cluster lists them.
    idle: Watts,
    others: Watts,
    /// The least that the base load has surely been.
    lowest_base: f64,
    /// All that has been attributed to the base load.
    base_joules: f64,
    /// The latest last. It is empty while the meter is out.
    recent: VecDeque<Reading>,
    /// Of attempts that are no longer corrected.
    unreported_attempts: Vec<(u64, AttemptEnergy)>,
    unreported: HostEnergy,
}

impl HostPowerEstimator {
    pub(crate) fn new(idle: Watts, others: Watts, covers_chassis: bool) -> Self {
        let base = (idle + others).as_f64();
        // It is not known what part of the idle draw a meter of the processors sees.
        let deviation = if covers_chassis { 1.0 + 0.1 * idle.as_f64() + others.as_f64() } else { 100.0 + base };
        Self {
            filter: KalmanFilter::new(base, deviation),
            kinds: Vec::new(),
            tracked: Vec::new(),
            ended: VecDeque::new(),
            idle,
            others,
            lowest_base: idle.as_f64(),
            base_joules: 0.0,
            recent: VecDeque::new(),
            unreported_attempts: Vec::new(),
            unreported: HostEnergy::default(),
        }
    }

    pub(crate) fn set_listed(&mut self, idle: Watts, others: Watts) {
        self.filter.shift_base(others.as_f64() - self.others.as_f64());
        self.idle = idle;
        self.others = others;
    }

    /// `known` is the mean and the deviation of its kind, if other hosts or runs have shown them.
    pub(crate) fn add(&mut self, attempt: MeteredAttempt, known: Option<(f64, f64)>) {
        let place = self.kinds.iter().position(|kind| kind.fingerprint == attempt.kind);
        let part = FIRST_KIND + place.unwrap_or(self.kinds.len());
        if place.is_none() {
            let share = self.filter.push(attempt.claimed.as_f64(), known);
            for tracked in self.tracked.iter_mut().chain(&mut self.ended) {
                tracked.covariance.push(share);
            }
            self.kinds.push(TrackedKind { fingerprint: attempt.kind, seconds_watched: 0.0 });
        }
        self.tracked.push(TrackedAttempt {
            attempt,
            part,
            watched: Span::ZERO,
            peak: 0.0,
            joules: 0.0,
            unreported: AttemptEnergy::default(),
            covariance: EnergyCovariance::default(),
        });
    }

    /// Notes an attempt's start or end.
    pub(crate) fn update(&mut self, id: u64, change: impl FnOnce(&mut MeteredAttempt)) {
        if let Some(tracked) = self.tracked.iter_mut().find(|tracked| tracked.attempt.id == id) {
            change(&mut tracked.attempt);
        }
        if self.recent.is_empty() {
            self.lose_meter();
        }
    }

    /// Those that have not ended.
    pub(crate) fn attempts(&self) -> impl Iterator<Item = &MeteredAttempt> {
        self.live().map(|tracked| &tracked.attempt)
    }

    fn live(&self) -> impl Iterator<Item = &TrackedAttempt> {
        self.tracked.iter().filter(|tracked| tracked.attempt.ended.is_none())
    }

    /// The last few readings, the latest last. There is none while the meter is out.
    pub(crate) fn recent(&self) -> &VecDeque<Reading> {
        &self.recent
    }

    fn mean_of(&self, part: usize) -> f64 {
        self.filter.estimate(part).0
    }

    fn counted(&self, tracked: &TrackedAttempt) -> Watts {
        Watts::nearest(self.mean_of(tracked.part)).max(tracked.attempt.claimed)
    }

    /// What an attempt counts against the limits.
    pub(crate) fn watts_of(&self, id: u64) -> Option<Watts> {
        self.live().find(|tracked| tracked.attempt.id == id).map(|tracked| self.counted(tracked))
    }

    /// What the meter would show without our attempts.
    pub(crate) fn base(&self) -> f64 {
        self.mean_of(BASE)
    }

    /// What the meter would show now without a cap.
    pub(crate) fn demand(&self) -> f64 {
        self.base() + self.live().map(|tracked| self.mean_of(tracked.part)).sum::<f64>()
    }

    /// The deviation of [`demand`](Self::demand). Readings determine this sum more precisely than its parts.
    fn demand_deviation(&self) -> f64 {
        let mut counts = self.base_only();
        for tracked in self.live() {
            counts[tracked.part] += 1.0;
        }
        self.filter.deviation_of(&counts)
    }

    /// A count for each part of the filter, with only the base load present.
    fn base_only(&self) -> Vec<f64> {
        let mut counts = vec![0.0; FIRST_KIND + self.kinds.len()];
        counts[BASE] = 1.0;
        counts
    }

    /// What the meter shows of the idle draw.
    fn idle_as_metered(&self, covers_chassis: bool) -> f64 {
        if covers_chassis { self.idle.as_f64() } else { self.lowest_base }
    }

    /// What the ledger is to add for this host. While the meter is out, only what it has shown of the attempts counts.
    pub(crate) fn charge(&self) -> MeteredCharge {
        let reading = self.recent.back();
        let has_reading = reading.is_some();
        let idle = self.idle_as_metered(reading.is_some_and(|reading| reading.whole));
        let margin = if has_reading { self.attempts().map(|attempt| attempt.margin).sum() } else { Watts::ZERO };
        let declared: Watts = self.attempts().map(|attempt| attempt.declared).sum();
        let demand = self.demand();
        let expected = idle + (self.others + declared).as_f64();
        // Where they agree exactly, as in most simulations, the deviation is not worth its cost.
        let deviation = if (demand - expected).abs() < 1e-3 { 0.0 } else { self.demand_deviation() };
        if confirms(demand, deviation, expected) {
            return MeteredCharge { has_reading, margin, ..MeteredCharge::default() };
        }

        let together = Watts::nearest(cautious(demand - self.base(), 2.0 * deviation, declared.as_f64()));
        let one_by_one = self.live().map(|tracked| self.counted(tracked)).sum();
        let surplus = together.max(one_by_one) - self.attempts().map(|attempt| attempt.claimed).sum();
        let above_idle = if has_reading { Watts::nearest(self.base() - idle) } else { Watts::ZERO };
        MeteredCharge { has_reading, surplus, margin, unlisted: above_idle.saturating_sub(self.others) }
    }

    /// No reading will cover the attempts that have ended.
    pub(crate) fn lose_meter(&mut self) {
        self.recent.clear();
        self.evict_ended(Time(i64::MAX));
    }

    /// The joules of a run's attempts stay as they are from now on.
    pub(crate) fn forget_run(&mut self, run: RunId) {
        self.ended.retain(|tracked| tracked.attempt.task.run != run);
    }

    /// Takes in a reading. One under a cap says nothing of what our tasks would draw without it.
    pub(crate) fn read(&mut self, reading: Reading, warm_up: Span) -> Observations {
        let overlaps: Vec<_> = self.tracked.iter().map(|tracked| tracked.attempt.overlap(&reading)).collect();
        let mut observations = Observations::default();
        if !reading.capped {
            self.update_filter(reading, &overlaps);
            observations = self.observe_attempts(reading, &overlaps, warm_up);
        } else if overlaps.iter().all(|&overlap| overlap == Span::ZERO) {
            // None of our attempts ran, so the reading is used despite the cap. Otherwise a base load that was high
            // when the cap was set would keep tasks off the host until the cap is lifted.
            self.update_filter(reading, &overlaps);
        }
        self.attribute_energy(reading, &overlaps);
        self.evict_ended(reading.to);
        self.recent.push_back(reading);
        if self.recent.len() > RECENT_READINGS {
            self.recent.pop_front();
        }
        observations
    }

    fn update_filter(&mut self, reading: Reading, overlaps: &[Span]) {
        let seconds = (reading.to - reading.from).as_f64().max(0.001);
        let mut counts = self.base_only();
        let mut count_variance = 0.0;
        for (TrackedAttempt { attempt, part, .. }, overlap) in self.tracked.iter().zip(overlaps) {
            counts[*part] += overlap.as_f64() / seconds;
            self.kinds[part - FIRST_KIND].seconds_watched += overlap.as_f64();
            let edges = attempt.started.into_iter().chain(attempt.ended);
            let near_edges = edges.filter(|&at| reading.from < at + JITTER && at < reading.to + JITTER).count();
            count_variance += near_edges as f64 * (self.mean_of(*part) * JITTER.as_f64() / seconds).powi(2);
        }
        let update = self.filter.observe(counts, reading.watts.as_f64(), seconds, count_variance);
        self.correct_past_energy(reading, &update);
        for (tracked, overlap) in self.tracked.iter_mut().zip(overlaps) {
            self.filter.add_to(&mut tracked.covariance, tracked.part, overlap.as_f64());
        }
        let (base, deviation) = self.filter.estimate(BASE);
        self.lowest_base = self.lowest_base.min(base + 2.0 * deviation);
    }

    /// Ends the margins of attempts that have been watched for long enough, and gives what is known of them.
    fn observe_attempts(&mut self, reading: Reading, overlaps: &[Span], warm_up: Span) -> Observations {
        let mut estimates: Vec<PowerEstimate> = Vec::new();
        // The declared and the measured watts of those whose warm-up this reading completes.
        let mut newly_measured = None;
        for (tracked, &overlap) in self.tracked.iter_mut().zip(overlaps) {
            let (mean, deviation) = self.filter.estimate(tracked.part);
            let attempt = &mut tracked.attempt;
            let was_warm = tracked.watched >= warm_up;
            tracked.watched += overlap;
            // Instances too short for the warm-up count as measured by their combined time.
            let has_finished = attempt.has_finished
                && attempt.ended.is_some_and(|ended| ended <= reading.to)
                && self.kinds[tracked.part - FIRST_KIND].seconds_watched >= 1.0;
            if tracked.watched < warm_up && !has_finished {
                continue;
            }
            attempt.margin = Watts::ZERO;
            tracked.peak = tracked.peak.max(mean - deviation);
            if !was_warm {
                let (declared, measured) = newly_measured.get_or_insert((Watts::ZERO, 0.0));
                *declared += attempt.declared;
                *measured += mean;
            }
            if has_finished || estimates.iter().all(|estimate| estimate.kind != attempt.kind) {
                let peak = has_finished.then_some(tracked.peak.max(mean));
                estimates.push(PowerEstimate { kind: attempt.kind, task: attempt.task, mean, deviation, peak });
            }
        }
        let check = newly_measured.map(|(declared, measured)| {
            let noise = 2.0 * self.filter.noise() * reading.watts.as_f64();
            let is_within_noise = measured - TOLERANCE * declared.as_f64() <= noise;
            DeclarationCheck { declared, is_confirmed: is_within_noise && !self.filter.is_common_ratio_over(TOLERANCE) }
        });
        Observations { estimates, check }
    }

    /// Moves joules of the past between the attempts and the base load. None is left with less than nothing.
    fn correct_past_energy(&mut self, reading: Reading, update: &FilterUpdate) {
        let mut corrections = Vec::with_capacity(self.tracked.len() + self.ended.len());
        for tracked in self.tracked.iter_mut().chain(&mut self.ended) {
            corrections.push((tracked.covariance.correct(update).max(-tracked.joules), tracked));
        }
        let gained: f64 = corrections.iter().map(|(joules, _)| joules.max(0.0)).sum();
        let lost: f64 = corrections.iter().map(|(joules, _)| (-joules).max(0.0)).sum();
        let affordable = ((self.base_joules + lost) / gained.max(1e-9)).clamp(0.0, 1.0);
        let mut moved = 0.0;
        for (joules, tracked) in corrections {
            let joules = if joules > 0.0 { joules * affordable } else { joules };
            tracked.add_joules(joules);
            moved += joules;
        }
        self.record_energy(reading, 0.0, moved);
    }

    /// Shares a reading's joules out by the estimates. A cap takes from the tasks, and nothing from the base load.
    fn attribute_energy(&mut self, reading: Reading, overlaps: &[Span]) {
        let seconds = (reading.to - reading.from).as_f64();
        let attempts = self.tracked.iter().zip(overlaps);
        let expected: Vec<_> = attempts.map(|(tracked, ran)| self.mean_of(tracked.part) * ran.as_f64()).collect();
        let meter_j = reading.watts.as_f64() * seconds;
        let base_j = self.base() * seconds;
        let tasks_j: f64 = expected.iter().sum();
        let scale = if reading.capped {
            (meter_j - base_j).max(0.0) / tasks_j.max(1e-9)
        } else {
            meter_j / (base_j + tasks_j).max(1e-9)
        };
        for ((tracked, &overlap), joules) in self.tracked.iter_mut().zip(overlaps).zip(expected) {
            tracked.add_joules(scale * joules);
            tracked.unreported.covered += overlap;
        }
        self.record_energy(reading, meter_j, scale * tasks_j);
    }

    /// Energy that is not attributed to tasks goes to the base load.
    fn record_energy(&mut self, reading: Reading, meter_j: f64, tasks_j: f64) {
        let base_j = meter_j - tasks_j;
        let idle_j = base_j * (self.idle_as_metered(reading.whole) / self.base().max(1e-9)).min(1.0);
        self.base_joules += base_j;
        self.unreported += HostEnergy { meter_j, tasks_j, idle_j, other_j: base_j - idle_j };
    }

    /// Sets aside the attempts that had ended by `time`, and drops the oldest kinds that no longer run here.
    fn evict_ended(&mut self, time: Time) {
        let before = self.ended.len();
        self.ended.extend(self.tracked.extract_if(.., |tracked| tracked.attempt.ended.is_some_and(|at| at <= time)));
        if self.ended.len() == before {
            return;
        }
        let oldest = self.ended.drain(..self.ended.len().saturating_sub(MAX_ENDED));
        self.unreported_attempts.extend(oldest.map(|tracked| (tracked.attempt.id, tracked.unreported)));

        let mut is_absent = vec![true; FIRST_KIND + self.kinds.len()];
        for tracked in &self.tracked {
            is_absent[tracked.part] = false;
        }
        for part in (FIRST_KIND..is_absent.len()).rev().filter(|&part| is_absent[part]).skip(MAX_ABSENT_KINDS) {
            self.kinds.remove(part - FIRST_KIND);
            self.filter.remove(part);
            for tracked in self.tracked.iter_mut().chain(&mut self.ended) {
                tracked.part -= usize::from(tracked.part > part);
                tracked.covariance.remove(part);
            }
        }
    }

    /// The energy since this was last asked: the host's, and each attempt's.
    pub(crate) fn take_energy(&mut self) -> (HostEnergy, Vec<(u64, AttemptEnergy)>) {
        let mut attempts = std::mem::take(&mut self.unreported_attempts);
        for tracked in self.tracked.iter_mut().chain(&mut self.ended) {
            attempts.push((tracked.attempt.id, std::mem::take(&mut tracked.unreported)));
        }
        attempts.retain(|(_, energy)| energy.covered > Span::ZERO || energy.joules.abs() > 1e-6);
        (std::mem::take(&mut self.unreported), attempts)
    }
}
