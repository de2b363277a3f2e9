//! Splitting one host's readings over what runs there, by a Kalman filter.
//!
//! A reading is a base load, plus a draw for each task times how many of it ran, plus noise. Each start and
//! end tells the parts further apart, and their covariance says how far that has come. What a reading shows also
//! corrects the joules that were attributed to attempts before it, as in a fixed-point smoother.

/// The first guess at a meter's noise, and the least that is believed, as parts of the reading.
const INITIAL_NOISE: f64 = 0.02;
const MIN_NOISE: f64 = 0.001;
/// How far a part may wander in a second, as a part of itself.
const WANDER: f64 = 0.0002;
/// Standard deviations past which a reading shows that something has changed.
const SURPRISE: f64 = 4.0;
/// The weight of the latest reading in the means of the noise and of the error.
const FRESHNESS: f64 = 0.2;
/// The first guess at the noise holds until this many pairs of readings have shown it.
const PAIRS_FOR_NOISE: f64 = 3.0;

/// Declarations tend to be wrong together. These are deviations of true over declared watts: of the ratio that all
/// have in common, of its change from one task to the next, and of each task around it.
const COMMON_RATIO_DEVIATION: f64 = 0.4;
const RATIO_DRIFT: f64 = 0.03;
const TASK_RATIO_DEVIATION: f64 = 0.3;

/// The parts before the tasks: the base load, and the common ratio, which is never present itself.
pub(super) const BASE: usize = 0;
const COMMON: usize = 1;
pub(super) const FIRST_TASK: usize = 2;

/// What a task is thought to draw before this host has shown it.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Prior {
    /// By its declaration. `scale` is the watts that errors in it are in proportion to.
    Declared { watts: f64, scale: f64 },
    /// As another task that runs the same program does.
    Alike { watts: f64, scale: f64 },
    /// As another host has shown.
    Measured { watts: f64, deviation: f64 },
}

/// What a meter has shown of some time.
pub(super) struct Evidence {
    /// How much of each part there was, on average.
    pub counts: Vec<f64>,
    pub watts: f64,
    /// What is to be allowed for counts that may be off.
    pub variance: f64,
    /// Since the last evidence.
    pub seconds: f64,
    /// How many of the meter's usual readings it is the mean of. That is 1 unless some have been left out.
    pub readings: f64,
    /// If the watts are a surprise, the part of it that each part may be to blame for.
    pub suspects: Vec<f64>,
    /// Whether its difference from the last evidence can only be noise, if the counts are the same.
    pub shows_noise: bool,
}

/// The joules attributed to one attempt, as far as later readings bear on them.
#[derive(Debug, Default)]
pub(super) struct EnergyCovariance {
    /// With each part. It is empty while there is nothing to correct.
    covariance: Vec<f64>,
}

/// How a reading has moved the estimates.
pub(super) struct FilterUpdate {
    counts: Vec<f64>,
    gains: Vec<f64>,
    error: f64,
    variance: f64,
    /// Whether it was too far off for the draw to be what it was.
    pub is_change: bool,
}

impl EnergyCovariance {
    /// The joules to add to what was attributed before the reading.
    pub(super) fn correct(&mut self, FilterUpdate { counts, gains, error, variance, .. }: &FilterUpdate) -> f64 {
        let gain = dot(&self.covariance, counts) / variance;
        add_scaled(&mut self.covariance, gains, -gain);
        gain * error
    }

    /// Follows a [`KalmanFilter::push`].
    pub(super) fn push(&mut self, share_of_common: f64) {
        self.covariance.extend(self.covariance.get(COMMON).map(|common| common * share_of_common));
    }

    /// Follows a [`KalmanFilter::remove`].
    pub(super) fn remove(&mut self, part: usize) {
        if !self.covariance.is_empty() {
            self.covariance.remove(part);
        }
    }
}

#[derive(Debug)]
pub(super) struct KalmanFilter {
    means: Vec<f64>,
    covariance: Vec<Vec<f64>>,
    /// Squared, as a part of the reading, and how many pairs of readings have shown it.
    noise: f64,
    pairs: f64,
    /// The mean error, in standard deviations.
    drift: f64,
    last: Option<(Vec<f64>, f64)>,
}

impl KalmanFilter {
    pub(super) fn new(base: f64, deviation: f64) -> Self {
        Self {
            means: vec![base, 1.0],
            covariance: vec![vec![deviation.powi(2), 0.0], vec![0.0, COMMON_RATIO_DEVIATION.powi(2)]],
            noise: 0.0,
            pairs: 0.0,
            drift: 0.0,
            last: None,
        }
    }

    /// A part's watts, and their standard deviation.
    pub(super) fn estimate(&self, part: usize) -> (f64, f64) {
        (self.means[part].max(0.0), self.covariance[part][part].max(0.0).sqrt())
    }

    /// The variance of a reading, as a part of its square. Few pairs may show too little of it.
    pub(super) fn noise(&self) -> f64 {
        if self.pairs < PAIRS_FOR_NOISE {
            return INITIAL_NOISE.powi(2);
        }
        (self.noise * (1.0 + PAIRS_FOR_NOISE / self.pairs)).max(MIN_NOISE.powi(2))
    }

    /// The deviation of a reading with these `counts`, without its noise.
    pub(super) fn deviation_of(&self, counts: &[f64]) -> f64 {
        let present = self.covariance.iter().zip(counts).filter(|(_, count)| **count > 0.0);
        present.map(|(row, count)| count * dot(row, counts)).sum::<f64>().max(0.0).sqrt()
    }

    /// Adds a task. Gives the watts that follow the common ratio.
    pub(super) fn push(&mut self, prior: Prior) -> f64 {
        self.covariance[COMMON][COMMON] += RATIO_DRIFT.powi(2);
        let ratio = self.means[COMMON].max(0.0);
        let (share, watts, deviation) = match prior {
            Prior::Declared { watts, scale } => {
                (watts, watts * ratio, 2.0 + TASK_RATIO_DEVIATION * scale * ratio.max(1.0))
            }
            Prior::Alike { watts, scale } => (0.0, watts, 2.0 + TASK_RATIO_DEVIATION * scale.max(watts)),
            Prior::Measured { watts, deviation } => (0.0, watts, deviation.max(0.02 * watts)),
        };
        for row in &mut self.covariance {
            row.push(share * row[COMMON]);
        }
        let mut row: Vec<_> = self.covariance[COMMON].iter().map(|cell| share * cell).collect();
        row[self.means.len()] += deviation.powi(2);
        self.covariance.push(row);
        self.means.push(watts);
        self.last = None;
        share
    }

    /// Notes that `seconds` of a part, as it is estimated now, have been attributed to an attempt.
    pub(super) fn add_to(&self, energy: &mut EnergyCovariance, part: usize, seconds: f64) {
        energy.covariance.resize(self.means.len(), 0.0);
        add_scaled(&mut energy.covariance, &self.covariance[part], seconds);
    }

    pub(super) fn remove(&mut self, part: usize) {
        self.means.remove(part);
        self.covariance.remove(part);
        for row in &mut self.covariance {
            row.remove(part);
        }
        self.last = None;
    }

    /// The base load is known to have changed by about this much.
    pub(super) fn shift_base(&mut self, watts: f64) {
        self.means[BASE] += watts;
        self.covariance[BASE][BASE] += watts.powi(2);
    }

    /// Moves a part up to `floor`, if it is below, and the others down as far as the readings then demand.
    ///
    /// Instances in different phases do not fit one figure, and the filter would make up for it with a negative part.
    pub(super) fn keep_above(&mut self, part: usize, floor: f64) {
        let shortfall = floor - self.means[part];
        let variance = self.covariance[part][part];
        if shortfall > 0.0 && variance > 0.0 {
            add_scaled(&mut self.means, &self.covariance[part], shortfall / variance);
        }
    }

    pub(super) fn observe(&mut self, evidence: Evidence) -> FilterUpdate {
        let Evidence { counts, watts, variance: count_variance, seconds, readings, suspects, shows_noise } = evidence;
        if let Some((_, before)) = self.last.as_ref().filter(|(same, _)| shows_noise && *same == counts) {
            let jump = (((watts - before) / watts.max(1e-3)).powi(2) / 2.0).min(SURPRISE.powi(2) * self.noise());
            self.pairs += 1.0;
            self.noise += (jump - self.noise) * (1.0 / self.pairs).max(FRESHNESS / 2.0);
        }
        let present = || counts.iter().enumerate().filter(|(_, count)| **count > 0.0).map(|(part, _)| part);
        for part in present() {
            self.covariance[part][part] += (WANDER * self.means[part]).powi(2) * seconds;
        }
        let error = watts - dot(&counts, &self.means);
        let noise = (self.noise() / readings).max(MIN_NOISE.powi(2)) * watts.powi(2) + count_variance;

        let (mut gains, mut variance) = self.gains(&counts, noise);
        self.drift += FRESHNESS * (error / variance.sqrt() - self.drift);
        // `drift` is a moving mean of errors, and has a third of the deviation of a single error.
        let is_change = error.abs() > SURPRISE * variance.sqrt() || self.drift.abs() > SURPRISE / 3.0;
        if is_change {
            for part in present() {
                self.covariance[part][part] += (suspects[part] * error).powi(2);
            }
            (gains, variance) = self.gains(&counts, noise);
            self.drift = 0.0;
        }
        for ((mean, row), gain) in self.means.iter_mut().zip(&mut self.covariance).zip(&gains) {
            *mean += gain * error / variance;
            add_scaled(row, &gains, -gain / variance);
        }
        self.last = shows_noise.then(|| (counts.clone(), watts));
        FilterUpdate { counts, gains, error, variance, is_change }
    }

    /// Each part's covariance with a reading, and the reading's variance.
    fn gains(&self, counts: &[f64], noise: f64) -> (Vec<f64>, f64) {
        let gains: Vec<_> = self.covariance.iter().map(|row| dot(row, counts)).collect();
        let variance = dot(&gains, counts).max(0.0) + noise.max(1e-9);
        (gains, variance)
    }
}

fn add_scaled(sums: &mut [f64], terms: &[f64], factor: f64) {
    for (sum, term) in sums.iter_mut().zip(terms) {
        *sum += factor * term;
    }
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}
