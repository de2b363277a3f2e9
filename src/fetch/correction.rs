//! How far a project's declared runtimes are from the truth, for tasks that have never run before.

use std::collections::HashMap;
use std::sync::Arc;

use crate::units::{Cores, Span};
use crate::workload::Task;

const MAX_KINDS: usize = 1000;
/// One slow task raises a factor by no more than this.
const MAX_RISE: f64 = 2.0;

/// Tasks that run the same program with the same resources, whatever its arguments.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct TaskKind {
    image: Option<Arc<str>>,
    program: String,
    cpu: Cores,
    gpus: u32,
}

impl TaskKind {
    fn of(task: &Task) -> Self {
        let program = task.program.cmd.as_deref().and_then(|cmd| cmd.split_whitespace().next()).unwrap_or_default();
        Self { image: task.program.image.clone(), program: program.into(), cpu: task.need.cpu, gpus: task.need.gpus }
    }
}

#[derive(Debug, Clone, Copy)]
struct Correction {
    factor: f64,
    /// For tasks that declare no runtime.
    mean: Span,
}

/// Of one project.
#[derive(Debug, Clone, Default)]
pub(crate) struct Corrections {
    kinds: HashMap<TaskKind, Correction>,
    latest: Option<f64>,
}

fn corrected(factor: f64, ratio: f64) -> f64 {
    let factor = match ratio / factor {
        surprise if surprise > 1.1 => ratio.min(factor * MAX_RISE),
        ..0.1 => 0.99 * factor + 0.01 * ratio,
        _ => 0.9 * factor + 0.1 * ratio,
    };
    factor.clamp(0.01, 100.0)
}

impl Corrections {
    pub(crate) fn observe(&mut self, task: &Task, took: Span) {
        if self.kinds.len() >= MAX_KINDS {
            self.kinds.clear();
        }
        let lesson = self.kinds.entry(TaskKind::of(task)).or_insert(Correction { factor: 1.0, mean: took });
        lesson.mean = lesson.mean.scaled(0.9) + took.scaled(0.1);
        if let Some(declared) = task.runtime.filter(|&declared| declared > Span::ZERO) {
            lesson.factor = corrected(lesson.factor, took.as_f64() / declared.as_f64());
            self.latest = Some(lesson.factor);
        }
    }

    pub(crate) fn expect(&self, task: &Task) -> Option<Span> {
        match (task.runtime.filter(|&declared| declared > Span::ZERO), self.kinds.get(&TaskKind::of(task))) {
            (Some(declared), Some(lesson)) => Some(declared.scaled(lesson.factor)),
            (declared, lesson) => declared.or(lesson.map(|lesson| lesson.mean)),
        }
    }

    /// The factor of the kind of task that finished last.
    pub(crate) fn factor(&self) -> f64 {
        self.latest.unwrap_or(1.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn boincs_example() {
        let factors = [2.0, 1.0, 0.05].into_iter().scan(1.0, |factor, ratio| {
            *factor = corrected(*factor, ratio);
            Some(format!("{factor:.4}"))
        });
        assert_eq!(factors.collect::<Vec<_>>(), ["2.0000", "1.9000", "1.8815"]);
    }

    #[test]
    fn one_slow_task_does_not_reset_the_factor() {
        assert_eq!(corrected(1.0, 50.0), 2.0);
    }
}
