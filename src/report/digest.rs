//! A run boiled down to what a page can draw. Its size does not grow with the run's.

use indexmap::IndexMap;

use super::axis::TimeAxis;
use super::series::{PowerSeries, ResourceUse, SLICES, Series, SignalSeries};
use super::task_energy::TaskEnergy;
use super::timeline::Timeline;
use crate::history::{
    EnergyBreakdown, FailureGroup, History, HistoryError, LateTask, Misdeclared, Outcomes, PowerStep, Totals,
};
use crate::host::PowerState;
use crate::power::{LimitRecord, UNCAPPED};
use crate::resources::{Resource, Resources};
use crate::units::Span;
use crate::workload::Params;

const MAX_TASKS: usize = 25;
pub(super) const MAX_FAILURES: usize = 100;

/// All that failed with one message.
pub(super) struct FailedTasks {
    pub first_task: String,
    pub tasks: u32,
    /// Of instances.
    pub count: u32,
    pub host: String,
    pub params: Params,
    pub message: String,
}

pub(crate) struct Digest {
    pub totals: Totals,
    pub(super) limits: Vec<LimitRecord>,
    pub(super) breakdown: EnergyBreakdown,
    pub(super) outcomes: Outcomes,
    pub(super) power: PowerSeries,
    pub(super) time: TimeAxis,
    pub(super) signals: SignalSeries,
    pub(super) usage: Vec<ResourceUse>,
    pub(super) timeline: Timeline,
    /// Those that took most, and the rest as one with how many they are.
    pub(super) tasks: Vec<TaskEnergy>,
    pub(super) other_tasks: (usize, TaskEnergy),
    pub(super) failures: Vec<FailedTasks>,
    pub(super) late: Vec<LateTask>,
    pub(super) misdeclared: Vec<Misdeclared>,
}

impl Digest {
    pub(crate) fn of(history: &History<'_>) -> Result<Self, HistoryError> {
        let totals = history.totals()?;
        let series = || Series::new(SLICES, totals.makespan);
        let mut power = PowerSeries::new(totals.makespan);
        for (sample, span) in history.sample_spans() {
            power.measured.add(span, sample.measured.as_f64());
            power.declared.add(span, sample.declared.as_f64());
            power.capped_hosts.raise(span, sample.capped_hosts.into());
            power.deepest_cut.raise(span, UNCAPPED - sample.lowest_cap);
        }
        for span in history.host_states().filter(|span| span.state == PowerState::Off) {
            power.hosts_off.add((span.start_s, span.end_s), 1.0);
        }
        // A simulation has a wall clock only if something in it follows one.
        let has_clock = history.wall_time(Span::ZERO).0 != 0;
        let time = TimeAxis { starts_at: has_clock.then(|| history.wall_time(Span::ZERO)), length: totals.makespan };
        let mut previous = PowerStep::default();
        history.totals_with(|next| power.add(std::mem::replace(&mut previous, next), next.from))?;

        let capacity = history.levels.iter().fold(Resources::default(), |max, level| max.each_max(level.capacity));
        let mut usage: Vec<_> =
            Resource::ALL.into_iter().map(|resource| ResourceUse { resource, used: series(), capacity }).collect();
        let mut tasks = vec![TaskEnergy::default(); history.workload.tasks.len()];
        history.each_attempt(|attempt| {
            let span = history.span_of(attempt);
            for usage in &mut usage {
                usage.used.add(span, attempt.need.thousandths(usage.resource) as f64);
            }
            if let Some(task) = tasks.get_mut(attempt.task.index as usize) {
                let seconds = attempt.running_time(history.until).as_f64();
                task.position = attempt.task.index;
                task.add(&TaskEnergy {
                    attempts: 1,
                    seconds,
                    joules: attempt.joules(history.until),
                    footprint: history.footprint_of(attempt),
                    ..TaskEnergy::default()
                });
            }
        })?;
        usage.retain(|usage| {
            usage.used.max() > 0.0
                && capacity.thousandths(usage.resource) < Resources::UNLIMITED.thousandths(usage.resource) / 2
        });

        tasks.retain(|task| task.attempts > 0);
        tasks.sort_by(|a, b| b.joules.total_cmp(&a.joules));
        let mut other_tasks = (tasks.len().saturating_sub(MAX_TASKS), TaskEnergy::default());
        for task in tasks.drain(tasks.len().min(MAX_TASKS)..) {
            other_tasks.1.add(&task);
        }
        tasks.shrink_to_fit();
        for task in &mut tasks {
            task.name = history.workload.tasks[task.position as usize].name.clone();
        }

        let mut failures = IndexMap::<_, FailedTasks>::new();
        for FailureGroup { first, count } in history.failures()? {
            let tasks = failures.entry(first.message.clone()).or_insert_with(|| FailedTasks {
                first_task: history.task_of(&first).into(),
                tasks: 0,
                count: 0,
                host: first.host_name.to_string(),
                params: history.params_of(&first),
                message: first.message,
            });
            tasks.tasks += 1;
            tasks.count += count;
        }
        let timeline = Timeline::of(history, time, &tasks)?;
        Ok(Self {
            totals,
            limits: history.limits()?,
            breakdown: EnergyBreakdown { tasks: Vec::new(), footprints: Vec::new(), ..history.breakdown()? },
            outcomes: history.outcomes.clone(),
            power,
            time,
            signals: SignalSeries::of(&history.signals, time),
            usage,
            timeline,
            tasks,
            other_tasks,
            failures: failures.into_values().take(MAX_FAILURES).collect(),
            late: history.late_tasks()?,
            misdeclared: history.misdeclared()?.into_iter().take(MAX_TASKS).collect(),
        })
    }
}
