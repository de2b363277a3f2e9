//! Where each of a meter's joules went.

use super::HostPowerEstimator;
use crate::power::estimate::kalman::FilterUpdate;
use crate::power::{AttemptEnergy, HostEnergy, Reading};
use crate::units::Span;
use crate::workload::RunId;

impl HostPowerEstimator {
    /// The joules of a run's attempts stay as they are from now on.
    pub(crate) fn forget_run(&mut self, run: RunId) {
        self.ended.retain(|tracked| tracked.attempt.task.run != run);
    }

    /// Moves joules of the past between the attempts and the base load. None is left with less than nothing.
    pub(super) fn correct_past_energy(&mut self, reading: &Reading, update: &FilterUpdate) {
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
    pub(super) fn attribute_energy(&mut self, reading: &Reading) {
        let overlaps: &Vec<_> =
            &self.tracked.iter().map(|tracked| tracked.attempt.overlap(reading.from, reading.to)).collect();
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
            if !reading.capped {
                self.filter.add_to(&mut tracked.covariance, tracked.part, overlap.as_f64());
            }
        }
        self.record_energy(reading, meter_j, scale * tasks_j);
    }

    /// Energy that is not attributed to tasks goes to the base load.
    fn record_energy(&mut self, reading: &Reading, meter_j: f64, tasks_j: f64) {
        let base_j = meter_j - tasks_j;
        let idle_j = base_j * (self.idle_as_metered(reading.whole) / self.base().max(1e-9)).min(1.0);
        self.base_joules += base_j;
        self.unreported += HostEnergy { meter_j, tasks_j, idle_j, other_j: base_j - idle_j };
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
