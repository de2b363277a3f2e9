//! Splitting one host's readings over what runs there, by a Kalman filter.
//!
//! A reading is a base load, plus a draw for each kind of task times how many of it ran, plus noise. Each start and
//! end tells the parts further apart, and their covariance says how far that has come.

/// The first guess at a meter's noise, and the least that is believed, as parts of the reading.
const NOISE: (f64, f64) = (0.02, 0.001);
/// How far a part may wander in a second, as a part of itself.
const WANDER: f64 = 0.0005;
/// Standard deviations past which a reading shows that something has changed.
const SURPRISE: f64 = 4.0;
/// The weight of the latest reading in the means of the noise and of the error.
const FRESHNESS: f64 = 0.2;
/// The variance that a change adds to the base load, for each unit that it adds to our tasks.
const BASE_BLAME: f64 = 0.25;

/// Part 0 is the base load.
#[derive(Debug)]
pub(super) struct Split {
    means: Vec<f64>,
    covariance: Vec<Vec<f64>>,
    /// Squared, as a part of the reading.
    noise: f64,
    /// The mean error, in standard deviations.
    drift: f64,
    last: Option<(Vec<f64>, f64)>,
}

impl Split {
    pub fn new(base: f64, deviation: f64) -> Self {
        Self {
            means: vec![base],
            covariance: vec![vec![deviation.powi(2)]],
            noise: NOISE.0.powi(2),
            drift: 0.0,
            last: None,
        }
    }

    /// A part's watts, and their standard deviation.
    pub fn estimate(&self, part: usize) -> (f64, f64) {
        (self.means[part].max(0.0), self.covariance[part][part].max(0.0).sqrt())
    }

    /// Of a reading, as a part of it.
    pub fn noise(&self) -> f64 {
        self.noise.sqrt()
    }

    pub fn push(&mut self, watts: f64, deviation: f64) {
        self.covariance.iter_mut().for_each(|row| row.push(0.0));
        self.covariance.push(self.means.iter().map(|_| 0.0).chain([deviation.powi(2)]).collect());
        self.means.push(watts);
    }

    pub fn remove(&mut self, part: usize) {
        self.means.remove(part);
        self.covariance.remove(part);
        self.covariance.iter_mut().for_each(|row| _ = row.remove(part));
        self.last = None;
    }

    /// The base load is known to have changed by about this much.
    pub fn shift_base(&mut self, watts: f64) {
        self.means[0] += watts;
        self.covariance[0][0] += watts.powi(2);
    }

    /// Takes in the mean `watts` of some `seconds`, in which there was `counts[part]` of each part on average.
    /// `doubt` is a variance, for counts that may be off.
    pub fn observe(&mut self, counts: Vec<f64>, watts: f64, seconds: f64, doubt: f64) {
        if let Some((_, before)) = self.last.as_ref().filter(|(same, _)| *same == counts) {
            let jump = (((watts - before) / watts).powi(2) / 2.0).min(SURPRISE.powi(2) * self.noise);
            self.noise = (self.noise + FRESHNESS / 2.0 * (jump - self.noise)).max(NOISE.1.powi(2));
        }
        let present = || counts.iter().enumerate().filter(|(_, count)| **count > 0.0).map(|(part, _)| part);
        present().for_each(|part| self.covariance[part][part] += (WANDER * self.means[part]).powi(2) * seconds);
        let error = watts - dot(&counts, &self.means);
        let noise = self.noise * watts.powi(2) + doubt;

        let (mut gains, mut variance) = self.gains(&counts, noise);
        self.drift += FRESHNESS * (error / variance.sqrt() - self.drift);
        // The mean of so many errors has a third of the deviation of one.
        if error.abs() > SURPRISE * variance.sqrt() || self.drift.abs() > SURPRISE / 3.0 {
            let weight = |part: usize| self.means[part].max(1.0);
            let all = present().skip(1).map(|part| (counts[part] * weight(part)).powi(2)).sum::<f64>();
            for part in present() {
                let blame = if part > 0 {
                    weight(part).powi(2) / all.max(1.0)
                } else if all > 0.0 {
                    BASE_BLAME
                } else {
                    1.0
                };
                self.covariance[part][part] += blame * error.powi(2);
            }
            ((gains, variance), self.drift) = (self.gains(&counts, noise), 0.0);
        }
        for ((mean, row), gain) in self.means.iter_mut().zip(&mut self.covariance).zip(&gains) {
            *mean += gain * error / variance;
            row.iter_mut().zip(&gains).for_each(|(cell, other)| *cell -= gain * other / variance);
        }
        self.last = Some((counts, watts));
    }

    /// Each part's covariance with a reading, and the reading's variance.
    fn gains(&self, counts: &[f64], noise: f64) -> (Vec<f64>, f64) {
        let gains: Vec<_> = self.covariance.iter().map(|row| dot(row, counts)).collect();
        let variance = dot(&gains, counts).max(0.0) + noise.max(1e-9);
        (gains, variance)
    }
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}
