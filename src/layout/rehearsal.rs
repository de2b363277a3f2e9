//! Rehearsing candidates, and keeping the best.

use super::candidate::LayoutCandidate;
use super::model::{BatchModel, Score};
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

pub(super) struct Rehearsals {
    model: BatchModel,
    /// Of the policy itself.
    own: Score,
    best: (LayoutCandidate, Score),
    tried: Vec<LayoutCandidate>,
}

impl Rehearsals {
    /// `None` if the policy's `own` way takes too many steps to play.
    pub(super) fn begin(batch: &Batch<'_>, settings: &Settings, own: LayoutCandidate) -> Option<Self> {
        let mut model = BatchModel::new(batch, settings, own.goal);
        let score = model.play(&own, None)?;
        Some(Self { model, own: score, tried: vec![own.clone()], best: (own, score) })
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

    /// Says whether it is the new best. Some candidates do well only because their tasks happen to end together. So unless
    /// it gains a `clear` part of the cost, it must be no worse with overruns either.
    pub(super) fn consider(&mut self, candidate: LayoutCandidate, clear: f64) -> bool {
        let Some(score) = self.improvement(&candidate) else { return false };
        let (best, best_score) = &self.best;
        let holds_up = (score.missed, score.cost) < (best_score.missed, (1.0 - clear) * best_score.cost)
            || self.model.holds_up(&candidate, best);
        if holds_up {
            self.best = (candidate, score);
        }
        holds_up
    }

    pub(super) fn into_layout(self) -> Layout {
        let (best, score) = self.best;
        tracing::debug!(?best, score.cost, own = self.own.cost, tried = self.tried.len(), "laid out a batch");
        best.to_layout()
    }
}
