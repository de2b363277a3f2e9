//! What a measurement shows of the tasks on a host.

use super::HostPowerEstimator;
use crate::power::Reading;
use crate::power::estimate::gauge::{Measurement, MeasurementSource};
use crate::power::estimate::kalman::{BASE, Evidence, FIRST_TASK};
use crate::power::estimate::learned::PowerEstimate;
use crate::power::estimate::peak::PeakFinder;
use crate::power::estimate::tracked::{MeteredAttempt, Sighting, Stage, TrackedAttempt, TrackedTask};
use crate::units::{Span, Time};

/// A figure falls only after this many fresh values.
const REFRESHES_TO_FALL: u32 = 3;
/// A gauge that refreshes this seldom can miss a whole phase.
const SPARSE_INTERVAL: Span = Span::whole(3);
/// What it has missed of a start may be this many times what it shows later.
const UNSEEN_SPIKE: f64 = 2.0;
/// While attempts warm up, a change in the draw is this much less likely to come from anything else.
const UNLIKELY: f64 = 0.1;
/// A change in the base load is taken to be this large, against one in our tasks.
const BASE_SHARE_OF_CHANGE: f64 = 0.5;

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
        for part in FIRST_TASK..FIRST_TASK + self.tasks.len() {
            self.filter.keep_above(part, 0.0);
        }
        self.filter.keep_above(BASE, self.base_floor);
        self.correct_past_energy(reading, &update);
        let (base, deviation) = self.filter.estimate(BASE);
        self.lowest_base = self.lowest_base.min(base + 2.0 * deviation);
        self.observe_attempts(measurement, shown, update.is_change, warm_up)
    }

    fn evidence(&self, measurement: Measurement) -> Evidence {
        let mut counts = self.base_only();
        let mut watts = measurement.watts;
        let mut by_part = vec![Vec::new(); counts.len()];
        let mut doubts = Vec::new();
        for TrackedAttempt { attempt, part, .. } in &self.tracked {
            by_part[*part].push(attempt);
        }
        let is_counter = measurement.source == MeasurementSource::Counter;
        for (attempt, drew) in self.lingering.iter().filter(|_| !is_counter) {
            let same_task = self.tracked.iter().find(|tracked| tracked.attempt.task == attempt.task);
            if let Some(tracked) = same_task {
                by_part[tracked.part].push(attempt);
            } else {
                watts -= drew * measurement.part_of_time(attempt);
                doubts.push(measurement.doubt_about(&[attempt], *drew));
            }
        }
        for (part, attempts) in by_part.iter().enumerate().filter(|(_, attempts)| !attempts.is_empty()) {
            counts[part] = attempts.iter().map(|attempt| measurement.part_of_time(attempt)).sum();
            doubts.push(measurement.doubt_about(attempts, self.mean_of(part)));
        }
        // A gauge's one sample errs the same way on all that started or ended near it.
        let variance = if is_counter {
            doubts.iter().map(|doubt| doubt.powi(2)).sum()
        } else {
            doubts.iter().sum::<f64>().powi(2)
        };
        let readings = if is_counter { self.gauge.readings_in(measurement.new_time) } else { 1.0 };
        Evidence {
            readings,
            suspects: self.suspects(&counts),
            counts,
            watts,
            variance,
            seconds: measurement.new_time.as_f64(),
            shows_noise: measurement.source != MeasurementSource::SteadyGauge && variance == 0.0 && readings == 1.0,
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
            if tracked.stage == Stage::WarmingUp {
                // A slow gauge shows nothing of the first seconds, in which many programs draw most.
                let unseen = (UNSEEN_SPIKE * watts).max(tracked.attempt.declared.as_f64());
                let highest = if sighting.is_sparse { unseen } else { sighting.unsmoothed };
                task.warm_up_peak = task.warm_up_peak.max(highest);
            }
            tracked.observe(sighting, warm_up, task);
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
        let TrackedTask { ref peak, warm_up_peak, .. } = self.tasks[tracked.part - FIRST_TASK];
        let peak = peak.peak();
        PowerEstimate {
            kind,
            task,
            declared,
            mean,
            deviation,
            peak,
            warm_up_peak,
            is_settled: true,
            is_seen_whole: false,
            finished: None,
        }
    }

    /// What the attempts that have ended by `time` have shown.
    pub(super) fn last_estimates(&mut self, time: Time, warm_up: Span) -> Vec<PowerEstimate> {
        let mut estimates = Vec::new();
        let has_ended = |tracked: &&TrackedAttempt| tracked.attempt.ended.is_some_and(|at| at <= time);
        for tracked in self.tracked.iter().filter(has_ended).filter(|tracked| tracked.attempt.started.is_some()) {
            let mut estimate = self.estimate_of(tracked);
            let task = &mut self.tasks[tracked.part - FIRST_TASK];
            // Instances too short for the warm-up count as measured by their time together.
            let was_shown = tracked.watched > Span::ZERO && !tracked.attempt.has_gap;
            let is_seen_whole = tracked.attempt.has_finished && was_shown && task.watched >= warm_up;
            estimate.is_seen_whole = is_seen_whole;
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
