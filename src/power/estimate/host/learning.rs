//! What a measurement shows of the tasks on a host.

use super::HostPowerEstimator;
use crate::power::Reading;
use crate::power::estimate::gauge::{Measurement, MeasurementSource};
use crate::power::estimate::kalman::{BASE, Evidence, FIRST_TASK};
use crate::power::estimate::learned::PowerEstimate;
use crate::power::estimate::peak::PeakFinder;
use crate::power::estimate::tracked::{MeteredAttempt, Sighting, Stage, TrackedAttempt};
use crate::units::{Span, Time};

/// How far the times of a start or an end may be off, against a meter's.
const JITTER: Span = Span::from_thousandths(300);
/// A figure falls only after this many fresh values.
const REFRESHES_TO_FALL: u32 = 3;
/// A gauge that refreshes this seldom can miss a whole phase.
const SPARSE_INTERVAL: Span = Span::whole(3);
/// While attempts warm up, a change in the draw is this much less likely to come from anything else.
const UNLIKELY: f64 = 0.1;
/// A change in the base load is taken to be this large, against one in our tasks.
const BASE_SHARE_OF_CHANGE: f64 = 0.5;

impl Measurement {
    fn part_of_time(&self, attempt: &MeteredAttempt) -> f64 {
        attempt.overlap(self.from, self.to).as_f64() / (self.to - self.from).as_f64().max(0.001)
    }

    /// How far off the watts may be that it is taken to show of an attempt which draws about `watts`.
    fn doubt_about(&self, attempt: &MeteredAttempt, watts: f64) -> f64 {
        let edges = attempt.started.into_iter().chain(attempt.ended);
        let near_edges = edges.filter(|&at| self.from < at + JITTER && at < self.to + JITTER).count() as f64;
        if self.source == MeasurementSource::Counter {
            return near_edges.sqrt() * watts * JITTER.as_f64() / (self.to - self.from).as_f64().max(0.001);
        }
        // A gauge may have caught all of it, or none.
        let part = self.part_of_time(attempt);
        near_edges.min(1.0) * part.max(1.0 - part) * watts.max(attempt.bounds.to_start.as_f64())
    }

    /// For how long it has surely shown an attempt.
    fn time_shown(&self, attempt: &MeteredAttempt) -> Span {
        match self.source {
            MeasurementSource::Counter => attempt.overlap(self.from, self.to),
            _ if attempt.overlap(self.from, self.to) == self.to - self.from => self.new_time,
            _ => Span::ZERO,
        }
    }
}

impl HostPowerEstimator {
    pub(super) fn learn(&mut self, reading: &Reading, measurement: Measurement, warm_up: Span) -> Vec<PowerEstimate> {
        // Under a cap it says nothing of what our tasks would draw without one. With none of them there it is used,
        // or a base load that was high when the cap was set would keep tasks off the host.
        let is_capped = self.capped_until.is_some_and(|until| measurement.from < until);
        let is_there = |tracked: &TrackedAttempt| measurement.part_of_time(&tracked.attempt) > 0.0;
        if is_capped && self.tracked.iter().any(is_there) {
            for tracked in &mut self.tracked {
                tracked.attempt.has_gap |= is_there(tracked);
            }

            return Vec::new();
        }
        let evidence = self.evidence(measurement);
        let shown = (evidence.variance == 0.0).then_some(measurement.watts);
        // At the first measurement too, since attempts of an earlier process may be there already.
        if self.tracked.is_empty() || self.recent.is_empty() {
            let ours: f64 = self.live().map(|tracked| tracked.attempt.bounds.to_start.as_f64()).sum();
            self.base_floor = self.base_floor.min(measurement.watts - ours).max(0.0);
        }
        let update = self.filter.observe(evidence);
        self.filter.keep_base_above(self.base_floor);
        self.correct_past_energy(reading, &update);
        let (base, deviation) = self.filter.estimate(BASE);
        self.lowest_base = self.lowest_base.min(base + 2.0 * deviation);
        self.observe_attempts(measurement, shown, update.is_change, warm_up)
    }

    fn evidence(&self, measurement: Measurement) -> Evidence {
        let is_counter = measurement.source == MeasurementSource::Counter;
        let mut counts = self.base_only();
        let mut watts = measurement.watts;
        let mut doubts = Vec::new();
        for TrackedAttempt { attempt, part, .. } in &self.tracked {
            counts[*part] += measurement.part_of_time(attempt);
            doubts.push(measurement.doubt_about(attempt, self.mean_of(*part)));
        }
        for (attempt, drew) in self.lingering.iter().filter(|_| !is_counter) {
            watts -= drew * measurement.part_of_time(attempt);
            doubts.push(measurement.doubt_about(attempt, *drew));
        }
        // A gauge's one sample errs the same way on all that started or ended near it.
        let variance = if is_counter {
            doubts.iter().map(|doubt| doubt.powi(2)).sum()
        } else {
            doubts.iter().sum::<f64>().powi(2)
        };
        Evidence {
            suspects: self.suspects(&counts),
            counts,
            watts,
            variance,
            seconds: measurement.new_time.as_f64(),
            shows_noise: measurement.source != MeasurementSource::SteadyGauge && variance == 0.0,
        }
    }

    /// For each part, how large a change in it would be, against one in the others.
    fn suspects(&self, counts: &[f64]) -> Vec<f64> {
        let present = || self.tracked.iter().filter(|tracked| counts[tracked.part] > 0.0);
        let is_new = |tracked: &TrackedAttempt| tracked.stage != Stage::Measured;
        let likelihood = if present().any(is_new) { UNLIKELY } else { 1.0 };
        let mut sizes = vec![0.0_f64; counts.len()];
        for tracked in present() {
            let mean = self.mean_of(tracked.part).max(1.0);
            let size =
                if is_new(tracked) { mean.max(tracked.attempt.bounds.to_start.as_f64()) } else { likelihood * mean };
            sizes[tracked.part] = sizes[tracked.part].max(size);
        }
        let all = sizes.iter().zip(counts).map(|(size, count)| (size * count).powi(2)).sum::<f64>().sqrt();
        sizes[BASE] = if all > 0.0 { BASE_SHARE_OF_CHANGE * likelihood * all } else { 1.0 };
        sizes.iter().map(|size| size / all.max(1.0)).collect()
    }

    /// Moves each attempt on in its warm-up, and gives an estimate for each task that has one behind it.
    /// `shown` is the measurement's watts, if no start or end has blurred them.
    fn observe_attempts(
        &mut self,
        measurement: Measurement,
        shown: Option<f64>,
        is_change: bool,
        warm_up: Span,
    ) -> Vec<PowerEstimate> {
        let base = self.base() - self.others.as_f64();
        let all: f64 = self
            .tracked
            .iter()
            .map(|tracked| self.mean_of(tracked.part) * measurement.part_of_time(&tracked.attempt))
            .sum();
        let unexplained = shown.map_or(0.0, |watts| watts - self.base() - all);
        // By task: its longest sighting, and an attempt that has been measured.
        let mut seen: Vec<(Option<Sighting>, Option<usize>)> = vec![(None, None); self.tasks.len()];
        for (place, tracked) in self.tracked.iter_mut().enumerate() {
            let span = measurement.time_shown(&tracked.attempt);
            if span == Span::ZERO {
                continue;
            }
            let task = &mut self.tasks[tracked.part - FIRST_TASK];
            let (mean, deviation) = self.filter.estimate(tracked.part);
            task.least_deviation = task.least_deviation.min(deviation);
            // The filter puts part of each change down to the base load. For a peak, it is safer to give it to the tasks.
            let share = mean / all.max(mean).max(1.0);
            let watts = (mean + share * (base - task.base_before)).max(0.0);
            let sighting = Sighting {
                span,
                watts,
                unsmoothed: watts + share * unexplained,
                doubt: 2.0 * task.least_deviation,
                is_change,
                is_sparse: measurement.source != MeasurementSource::Counter && span >= SPARSE_INTERVAL,
            };
            tracked.observe(sighting, warm_up, task.has_finished);
            let (longest, measured) = &mut seen[tracked.part - FIRST_TASK];
            *longest = longest.filter(|longest| longest.span >= span).or(Some(sighting));
            *measured = measured.or((tracked.stage == Stage::Measured).then_some(place));
        }
        for (task, (longest, _)) in self.tasks.iter_mut().zip(&seen) {
            if let Some(Sighting { span, watts, doubt, .. }) = *longest {
                task.watched += span;
                task.refreshes += u32::from(measurement.source != MeasurementSource::SteadyGauge);
                task.peak.add(watts - doubt, span);
            }
        }
        seen.iter().filter_map(|(_, measured)| Some(self.estimate_of(&self.tracked[(*measured)?]))).collect()
    }

    fn estimate_of(&self, tracked: &TrackedAttempt) -> PowerEstimate {
        let (mean, deviation) = self.filter.estimate(tracked.part);
        let MeteredAttempt { kind, task, declared, .. } = tracked.attempt;
        let peak = self.tasks[tracked.part - FIRST_TASK].peak.peak();
        PowerEstimate { kind, task, declared, mean, deviation, peak, is_settled: true, finished: None }
    }

    /// What the attempts that have ended by `time` have shown.
    pub(super) fn last_estimates(&mut self, time: Time, warm_up: Span) -> Vec<PowerEstimate> {
        let mut estimates = Vec::new();
        let has_ended = |tracked: &&TrackedAttempt| tracked.attempt.ended.is_some_and(|at| at <= time);
        for tracked in self.tracked.iter().filter(has_ended).filter(|tracked| tracked.watched > Span::ZERO) {
            let mut estimate = self.estimate_of(tracked);
            let task = &mut self.tasks[tracked.part - FIRST_TASK];
            // Instances too short for the warm-up count as measured by their time together.
            let is_seen_whole = tracked.attempt.has_finished && !tracked.attempt.has_gap && task.watched >= warm_up;
            estimate.is_settled = is_seen_whole || tracked.stage == Stage::Measured;
            estimate.finished = (is_seen_whole && task.refreshes >= REFRESHES_TO_FALL).then(|| tracked.finished_draw());
            if estimate.finished.is_some_and(|finished| finished.disproves(estimate.peak)) {
                task.peak = PeakFinder::default();
            }
            // However briefly it ran, one that drew too much must not start again by its old figure.
            if estimate.is_settled
                || estimate.mean - 2.0 * estimate.deviation > tracked.attempt.bounds.to_start.as_f64()
            {
                estimates.push(estimate);
            }
        }
        estimates
    }
}
