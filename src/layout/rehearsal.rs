//! Rehearsing candidates, and keeping the best.

use super::candidate::LayoutCandidate;
use super::model::{BatchModel, OVERRUN_CASES, Score};
use crate::engine::Settings;
use crate::placement::policies::Goal;
use crate::placement::{Batch, Layout};
use crate::units::Span;

/// Of all rehearsals together, before the search for an order stops.
const MAX_STEPS: usize = 150_000;
/// A candidate must gain this part to replace the best. Less would not survive the real run.
const LEAST_GAIN: f64 = 0.0005;
/// For a better turnaround, tasks with GPUs may take at most this many times as long to end as under the policy itself.
const MAX_GPU_DELAY: f64 = 1.05;

/// Where tasks overrun, a candidate may be worse than the best by this part.
const OVERRUN_SLACK: f64 = 0.005;
/// A candidate that gains this part has a clear lead.
const CLEAR_GAIN: f64 = 0.01;

/// Some candidates do well only because their tasks happen to end together. This says when one must also be no worse than
/// the best where tasks overrun.
#[derive(Debug, Clone, Copy)]
pub(super) enum OverrunTest {
    Never,
    UnlessClearlyBetter,
    Always,
}

pub(super) struct Rehearsals {
    model: BatchModel,
    /// Of the policy itself.
    own: Score,
    best: (LayoutCandidate, Score),
    /// What the best costs in each case of overruns, as far as those have been played.
    overrun_costs: Vec<f64>,
    tried: Vec<LayoutCandidate>,
}

impl Rehearsals {
    /// `None` if the policy's `own` way takes too many steps to play.
    pub(super) fn begin(batch: &Batch<'_>, settings: &Settings, own: LayoutCandidate) -> Option<Self> {
        let mut model = BatchModel::new(batch, settings, own.goal);
        let score = model.play(&own, None)?;
        Some(Self { model, own: score, tried: vec![own.clone()], best: (own, score), overrun_costs: Vec::new() })
    }

    pub(super) fn best(&self) -> &LayoutCandidate {
        &self.best.0
    }

    pub(super) fn makespan(&self) -> Span {
        self.best.1.makespan
    }

    pub(super) fn has_steps_left(&self) -> bool {
        self.model.steps < MAX_STEPS
    }

    /// Its score, if it is new and does better than the best.
    fn improvement(&mut self, candidate: &LayoutCandidate) -> Option<Score> {
        if self.tried.contains(candidate) {
            return None;
        }
        self.tried.push(candidate.clone());
        let (score, best) = (self.model.play(candidate, None)?, self.best.1);
        let crowds_gpus =
            self.model.goal == Goal::Turnaround && score.gpu_completion > MAX_GPU_DELAY * self.own.gpu_completion;
        let is_better = (score.missed, score.cost) < (best.missed, (1.0 - LEAST_GAIN) * best.cost);
        (is_better && !crowds_gpus).then_some(score)
    }

    /// Says whether it is the new best.
    pub(super) fn consider(&mut self, candidate: LayoutCandidate, test: OverrunTest) -> bool {
        let Some(score) = self.improvement(&candidate) else { return false };
        let best = self.best.1;
        let is_tested = match test {
            OverrunTest::Never => false,
            OverrunTest::UnlessClearlyBetter => {
                (score.missed, score.cost) >= (best.missed, (1.0 - CLEAR_GAIN) * best.cost)
            }
            OverrunTest::Always => score.missed == best.missed,
        };
        let Some(costs) = (if is_tested { self.costs_if_no_worse(&candidate) } else { Some(Vec::new()) }) else {
            return false;
        };
        (self.best, self.overrun_costs) = ((candidate, score), costs);
        true
    }

    /// What it costs in each case of overruns, if it does about as well as the best in all.
    fn costs_if_no_worse(&mut self, candidate: &LayoutCandidate) -> Option<Vec<f64>> {
        let Self { model, best: (best, _), overrun_costs, .. } = self;
        let mut cost = |one, case| model.play(one, Some(case)).map_or(f64::INFINITY, |score| score.cost);
        let costs = (0..OVERRUN_CASES).map(|case| {
            if case == overrun_costs.len() {
                overrun_costs.push(cost(best, case));
            }
            Some(cost(candidate, case)).filter(|&own| own <= (1.0 + OVERRUN_SLACK) * overrun_costs[case])
        });
        costs.collect()
    }

    pub(super) fn into_layout(self) -> Layout {
        let (best, score) = self.best;
        tracing::debug!(?best, score.cost, own = self.own.cost, tried = self.tried.len(), "laid out a batch");
        best.to_layout()
    }
}
