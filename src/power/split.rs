//! Splitting one host's readings over what runs there, by a Kalman filter.
//!
//! A reading is a base load, plus a draw for each kind of task times how many of it ran, plus noise. Each start and
//! end tells the parts further apart, and their covariance says how far that has come. What a reading shows also
//! corrects the joules that were put down to attempts before it, as in a fixed-point smoother.

/// The first guess at a meter's noise, and the least that is believed, as parts of the reading.
const NOISE: (f64, f64) = (0.02, 0.001);
/// How far a part may wander in a second, as a part of itself.
const WANDER: f64 = 0.0002;
/// Standard deviations past which a reading shows that something has changed.
const SURPRISE: f64 = 4.0;
/// The weight of the latest reading in the means of the noise and of the error.
const FRESHNESS: f64 = 0.2;
/// The variance that a change adds to the base load, for each unit that it adds to our tasks.
const BASE_BLAME: f64 = 0.25;

/// Declarations tend to be wrong together. These are deviations of true over declared watts: of the ratio that all
/// have in common, of its change from one kind to the next, and of each kind around it.
const RATIO: (f64, f64, f64) = (0.4, 0.03, 0.2);

/// The parts before the kinds: the base load, and the common ratio, which is never present itself.
pub(super) const BASE: usize = 0;
const COMMON: usize = 1;
pub(super) const FIRST_KIND: usize = 2;

/// The joules put down to one attempt, as far as later readings bear on them.
#[derive(Debug, Default)]
pub(super) struct Tally {
    /// With each part. It is empty while there is nothing to correct.
    covariance: Vec<f64>,
}

/// How a reading has moved the estimates.
pub(super) struct Shift {
    counts: Vec<f64>,
    gains: Vec<f64>,
    error: f64,
    variance: f64,
}

impl Tally {
    /// The joules to add to what was put down before the reading.
    pub fn correct(&mut self, Shift { counts, gains, error, variance }: &Shift) -> f64 {
        let gain = dot(&self.covariance, counts) / variance;
        self.covariance.iter_mut().zip(gains).for_each(|(cell, other)| *cell -= gain * other);
        gain * error
    }

    /// Follows a [`Split::push`].
    pub fn push(&mut self, share_of_common: f64) {
        self.covariance.extend(self.covariance.get(COMMON).map(|common| common * share_of_common));
    }

    /// Follows a [`Split::remove`].
    pub fn remove(&mut self, part: usize) {
        if !self.covariance.is_empty() {
            self.covariance.remove(part);
        }
    }
}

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
            means: vec![base, 1.0],
            covariance: vec![vec![deviation.powi(2), 0.0], vec![0.0, RATIO.0.powi(2)]],
            noise: NOISE.0.powi(2),
            drift: 0.0,
            last: None,
        }
    }

    /// A part's watts, and their standard deviation.
    pub fn estimate(&self, part: usize) -> (f64, f64) {
        (self.means[part].max(0.0), self.covariance[part][part].max(0.0).sqrt())
    }

    /// Whether the kinds that were new here have, taken together, drawn clearly more than `ratio` times what they declare.
    pub fn is_common_ratio_over(&self, ratio: f64) -> bool {
        let (mean, deviation) = self.estimate(COMMON);
        mean - deviation > ratio
    }

    /// Of a reading, as a part of it.
    pub fn noise(&self) -> f64 {
        self.noise.sqrt()
    }

    /// The deviation of a reading with these `counts`, without its noise.
    pub fn deviation_of(&self, counts: &[f64]) -> f64 {
        let present = self.covariance.iter().zip(counts).filter(|(_, count)| **count > 0.0);
        present.map(|(row, count)| count * dot(row, counts)).sum::<f64>().max(0.0).sqrt()
    }

    /// Adds a kind, by its mean and deviation if they are `known`. Gives the watts that follow the common ratio.
    pub fn push(&mut self, declared: f64, known: Option<(f64, f64)>) -> f64 {
        self.covariance[COMMON][COMMON] += RATIO.1.powi(2);
        let (share, (watts, deviation)) = match known {
            Some((mean, deviation)) => (0.0, (mean, deviation.max(0.02 * mean))),
            None => (
                declared,
                (declared * self.means[COMMON].max(0.0), 2.0 + RATIO.2 * declared * self.means[COMMON].max(1.0)),
            ),
        };
        self.covariance.iter_mut().for_each(|row| row.push(share * row[COMMON]));
        let mut row: Vec<_> = self.covariance[COMMON].iter().map(|cell| share * cell).collect();
        row[self.means.len()] += deviation.powi(2);
        self.covariance.push(row);
        self.means.push(watts);
        self.last = None;
        share
    }

    /// Notes that `seconds` of a part, as it is estimated now, have been put down to an attempt.
    pub fn add_to(&self, tally: &mut Tally, part: usize, seconds: f64) {
        tally.covariance.resize(self.means.len(), 0.0);
        tally.covariance.iter_mut().zip(&self.covariance[part]).for_each(|(cell, other)| *cell += seconds * other);
    }

    pub fn remove(&mut self, part: usize) {
        self.means.remove(part);
        self.covariance.remove(part);
        self.covariance.iter_mut().for_each(|row| _ = row.remove(part));
        self.last = None;
    }

    /// The base load is known to have changed by about this much.
    pub fn shift_base(&mut self, watts: f64) {
        self.means[BASE] += watts;
        self.covariance[BASE][BASE] += watts.powi(2);
    }

    /// Takes in the mean `watts` of some `seconds`, in which there was `counts[part]` of each part on average.
    /// `doubt` is a variance, for counts that may be off.
    pub fn observe(&mut self, counts: Vec<f64>, watts: f64, seconds: f64, doubt: f64) -> Shift {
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
                let blame = if part != BASE {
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
        self.last = Some((counts.clone(), watts));
        Shift { counts, gains, error, variance }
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
