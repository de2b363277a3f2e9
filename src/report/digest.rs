//! A run boiled down to what a page can draw. Its size does not grow with the run's.

use super::timeline::Timeline;
use crate::history::{Draw, History, Ledger, Outcomes, Totals};
use crate::power::UNCAPPED;
use crate::resources::{Resource, Resources};
use crate::store::StoreError;
use crate::units::Span;

/// Slices of time in a chart.
const SLICES: usize = 480;
const MOST_TASKS: usize = 25;
pub(super) const MOST_FAILURES: usize = 100;

/// A quantity's mean in each of equal slices of a run.
#[derive(Debug, Clone)]
pub(super) struct Series {
    pub values: Vec<f64>,
    slice: f64,
}

impl Series {
    pub fn new(slices: usize, length: Span) -> Self {
        Self { values: vec![0.0; slices], slice: length.as_f64().max(0.001) / slices as f64 }
    }

    /// The slices that a span touches, with the part of each that it covers.
    fn touched(&mut self, (start, end): (Span, Span)) -> impl Iterator<Item = (&mut f64, f64)> {
        let (start, end) = (start.as_f64() / self.slice, end.as_f64() / self.slice);
        let slices = self.values.iter_mut().enumerate().take(end.ceil() as usize).skip(start as usize);
        slices.map(move |(slice, value)| (value, end.min(slice as f64 + 1.0) - start.max(slice as f64)))
    }

    pub fn add(&mut self, span: (Span, Span), amount: f64) {
        if amount > 0.0 {
            self.touched(span).for_each(|(value, part)| *value += amount * part);
        }
    }

    /// For a series of maxima, in place of means.
    fn raise(&mut self, span: (Span, Span), amount: f64) {
        self.touched(span).filter(|(_, part)| *part > 1e-9).for_each(|(value, _)| *value = value.max(amount));
    }

    pub fn most(&self) -> f64 {
        self.values.iter().copied().fold(0.0, f64::max)
    }
}

/// Each of the first three includes those before it, so that they stack.
pub(super) struct Power {
    pub idle: Series,
    pub ours: Series,
    pub with_others: Series,
    pub peak: Series,
    pub budget: Series,
    /// All 0 where there is no meter.
    pub measured: Series,
    pub declared: Series,
    pub capped_hosts: Series,
    /// In percent.
    pub deepest_cut: Series,
}

pub(super) struct Usage {
    pub resource: Resource,
    pub used: Series,
    pub capacity: Resources,
}

#[derive(Clone, Default)]
pub(super) struct TaskEnergy {
    pub position: u32,
    pub name: String,
    pub attempts: u64,
    pub seconds: f64,
    pub joules: f64,
}

pub(super) struct Failed {
    pub task: String,
    pub count: u32,
    pub host: String,
    pub message: String,
}

pub struct Digest {
    pub totals: Totals,
    pub(super) ledger: Ledger,
    pub(super) outcomes: Outcomes,
    pub(super) power: Power,
    pub(super) usage: Vec<Usage>,
    pub(super) timeline: Timeline,
    /// Those that took most, and the rest as one with how many they are.
    pub(super) tasks: Vec<TaskEnergy>,
    pub(super) other_tasks: (usize, TaskEnergy),
    pub(super) failures: Vec<Failed>,
}

impl Digest {
    pub fn of(history: &History<'_>) -> Result<Self, StoreError> {
        let totals = history.totals()?;
        let series = || Series::new(SLICES, totals.makespan);
        let mut power = Power::new(totals.makespan);
        let ends = history.samples.iter().skip(1).map(|next| next.at).chain([history.until]);
        for (sample, end) in history.samples.iter().zip(ends) {
            let span = (sample.at - history.started, end - history.started);
            power.measured.add(span, sample.measured.as_f64());
            power.declared.add(span, sample.declared.as_f64());
            power.capped_hosts.raise(span, sample.capped_hosts.into());
            power.deepest_cut.raise(span, UNCAPPED - sample.lowest_cap);
        }
        let mut previous = Draw::default();
        history.totals_with(|next| power.add(std::mem::replace(&mut previous, next), next.from))?;

        let capacity = history.levels.iter().fold(Resources::default(), |most, level| most.each_max(level.capacity));
        let mut usage: Vec<_> =
            Resource::ALL.into_iter().map(|resource| Usage { resource, used: series(), capacity }).collect();
        let mut tasks = vec![TaskEnergy::default(); history.workload.tasks.len()];
        history.each_attempt(|attempt| {
            let span = history.span_of(attempt);
            usage.iter_mut().for_each(|usage| usage.used.add(span, attempt.need.thousandths(usage.resource) as f64));
            if let Some(task) = tasks.get_mut(attempt.task.index as usize) {
                let seconds = (span.1 - span.0).as_f64();
                task.position = attempt.task.index;
                task.absorb(&TaskEnergy {
                    attempts: 1,
                    seconds,
                    joules: attempt.joules(history.until),
                    ..TaskEnergy::default()
                });
            }
        })?;
        usage.retain(|usage| {
            usage.used.most() > 0.0
                && capacity.thousandths(usage.resource) < Resources::UNLIMITED.thousandths(usage.resource) / 2
        });

        tasks.retain(|task| task.attempts > 0);
        tasks.sort_by(|a, b| b.joules.total_cmp(&a.joules));
        let mut other_tasks = (tasks.len().saturating_sub(MOST_TASKS), TaskEnergy::default());
        tasks.drain(tasks.len().min(MOST_TASKS)..).for_each(|task| other_tasks.1.absorb(&task));
        tasks.shrink_to_fit();
        tasks.iter_mut().for_each(|task| task.name = history.workload.tasks[task.position as usize].name.clone());

        let failures = history.failures()?.into_iter().take(MOST_FAILURES).map(|group| Failed {
            task: history.task_of(&group.first).into(),
            count: group.count,
            host: group.first.host_name.to_string(),
            message: group.first.message,
        });
        let timeline = Timeline::of(history, &totals, &tasks)?;
        Ok(Self {
            totals,
            ledger: Ledger { tasks: Vec::new(), ..history.ledger()? },
            outcomes: history.outcomes.clone(),
            power,
            usage,
            timeline,
            tasks,
            other_tasks,
            failures: failures.collect(),
        })
    }
}

impl Power {
    pub fn new(length: Span) -> Self {
        let [idle, ours, with_others, peak, budget, measured, declared, capped_hosts, deepest_cut] =
            std::array::from_fn(|_| Series::new(SLICES, length));
        Self { idle, ours, with_others, peak, budget, measured, declared, capped_hosts, deepest_cut }
    }

    pub fn add(&mut self, Draw { from, tasks, idle, others, budget }: Draw, until: Span) {
        let span = (from, until);
        self.idle.add(span, idle.as_f64());
        self.ours.add(span, (idle + tasks).as_f64());
        self.with_others.add(span, (idle + tasks + others).as_f64());
        self.peak.raise(span, (idle + tasks + others).as_f64());
        self.budget.raise(span, budget.unwrap_or_default().as_f64());
    }
}

impl TaskEnergy {
    fn absorb(&mut self, other: &Self) {
        self.attempts += other.attempts;
        self.seconds += other.seconds;
        self.joules += other.joules;
    }
}
