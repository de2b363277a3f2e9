//! Playing a batch in the simulator. Effort is counted in steps, never by the clock.

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tracing::subscriber::NoSubscriber;

use super::candidate::LayoutCandidate;
use crate::engine::{Attempt, Settings};
use crate::placement::policies::Goal;
use crate::placement::{Batch, Entry, Layout, Outlook, Policy, Round};
use crate::simulation::{Simulation, Trial};
use crate::units::Span;
use crate::workload::{Task, Workload};

/// Polls and events of one rehearsal.
const MAX_STEPS_OF_ONE: usize = 60_000;
/// So many steps of the policy's own searches take about as long as one of those, and one rehearsal may have so many.
const SEARCH_STEPS_PER_STEP: usize = 500;
const MAX_SEARCH_STEPS: usize = 100_000_000;
/// An order is also tried in so many cases in which some tasks overrun, by this factor.
pub(super) const OVERRUN_CASES: usize = 3;
const OVERRUN: f64 = 1.25;

#[derive(Debug, Clone, Copy)]
pub(super) struct Score {
    /// Instances that do not finish, or miss their deadline.
    pub missed: u32,
    /// By the goal.
    pub cost: f64,
    pub makespan: Span,
    /// The sum over all instances that have GPUs, in seconds.
    pub gpu_completion: f64,
}

/// A candidate that counts the steps of its searches, and places nothing more once they have run out.
struct Bounded {
    candidate: LayoutCandidate,
    policy: Box<dyn Policy>,
    search_steps: Arc<AtomicUsize>,
}

impl Bounded {
    fn boxed(candidate: &LayoutCandidate, search_steps: &Arc<AtomicUsize>) -> Box<dyn Policy> {
        Box::new(Self { candidate: candidate.clone(), policy: candidate.build(), search_steps: search_steps.clone() })
    }
}

impl Policy for Bounded {
    fn rank(&self, outlook: &Outlook<'_>) -> Vec<f64> {
        self.policy.rank(outlook)
    }

    fn place(&mut self, round: &mut Round<'_, '_>) {
        if self.search_steps.load(Relaxed) < MAX_SEARCH_STEPS {
            self.policy.place(round);
            self.search_steps.fetch_add(round.take_search_steps(), Relaxed);
        }
    }

    fn lay_out(&self, _: &Batch<'_>) -> Option<Layout> {
        Some(Layout {
            policy: Self::boxed(&self.candidate, &self.search_steps),
            reserves_for: self.candidate.reserves_for,
        })
    }
}

/// The batch as it is expected to be, on hosts that are ours alone.
pub(super) struct BatchModel {
    expected: Workload,
    /// Each task overruns in one of them.
    overruns: Vec<Workload>,
    trial: Trial,
    has_meters: bool,
    pub goal: Goal,
    pub steps: usize,
}

impl BatchModel {
    pub(super) fn new(batch: &Batch<'_>, settings: &Settings, goal: Goal) -> Self {
        let as_expected = |entry: &Entry| {
            Arc::new(Task { runtime: entry.runtime, after_runs: Arc::default(), ..Task::clone(&entry.task) })
        };
        let tasks: Vec<_> = batch.outlook.entries.iter().map(as_expected).collect();
        // The longest tasks matter most, so they go to different cases.
        let mut longest_first: Vec<_> = (0..tasks.len()).collect();
        longest_first.sort_unstable_by_key(|&task| (Reverse(tasks[task].runtime), task));
        let with_overruns = |case| {
            let mut runtimes = vec![None; tasks.len()];
            for &task in longest_first.iter().skip(case).step_by(OVERRUN_CASES) {
                runtimes[task] = tasks[task].runtime.map(|runtime| runtime.scaled(OVERRUN));
            }
            Workload::of(tasks.clone(), batch.shares.clone(), runtimes)
        };
        let overruns = (0..OVERRUN_CASES).map(with_overruns).collect();
        let expected = Workload::of(tasks, batch.shares.clone(), Vec::new());
        let mut trial = Trial::on(batch.outlook.hosts.iter().map(|&host| host.clone()).collect());
        trial.starts_at = batch.starts_at;
        let Settings { figures, shared, unfit_grace, fetch, .. } = trial.settings;
        trial.settings = Settings { budget: batch.budget, figures, shared, unfit_grace, fetch, ..settings.clone() };
        Self { expected, overruns, trial, has_meters: batch.has_meters, goal, steps: 0 }
    }

    /// As expected, or in one `case` of overruns. `None` if it does not come to an end within its steps.
    pub(super) fn play(&mut self, candidate: &LayoutCandidate, case: Option<usize>) -> Option<Score> {
        let workload = case.map_or(&self.expected, |case| &self.overruns[case]);
        let search_steps = Arc::new(AtomicUsize::new(0));
        let policy = Bounded::boxed(candidate, &search_steps);
        // Its launches are not real, and must not be logged as if they were.
        let simulation = tracing::subscriber::with_default(NoSubscriber::new(), || {
            Simulation::run_within(workload, self.trial.clone(), policy, &mut drop, self.has_meters, MAX_STEPS_OF_ONE)
        });
        self.steps += simulation.steps + search_steps.load(Relaxed) / SEARCH_STEPS_PER_STEP;
        let history = simulation.history();
        let (totals, counts) = (history.totals().ok()?, history.counts());
        let late: u32 = history.late_tasks().ok()?.iter().map(|late| late.count).sum();
        let mut gpu_completion = 0.0;
        let mut add = |attempt: &Attempt| {
            let ended = attempt.ended.filter(|_| attempt.need.gpus > 0);
            gpu_completion += ended.map_or(0.0, |ended| (ended - history.started).as_f64());
        };
        history.attempts.each(history.run, &mut add).ok()?;
        let cost = match self.goal {
            Goal::Energy => totals.energy_j,
            Goal::Turnaround => totals.mean_completion.as_f64(),
            _ => totals.makespan.as_f64(),
        };
        Some(Score { missed: counts.total() - counts.finished + late, cost, makespan: totals.makespan, gpu_completion })
    }
}
