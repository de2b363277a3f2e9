//! One run's attempts, and the sums over them.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{AttemptLog, EnergyBreakdown, HistoryError, HostBreakdown, PowerStep, Totals};
use crate::engine::{Attempt, AttemptState, Counts, Status};
use crate::power::{HostEnergy, LimitRecord, PowerLevel, Sample, Scope};
use crate::store::{RunInfo, Store, StoreError};
use crate::units::{Span, Time, Watts};
use crate::workload::{RunId, Workload};

/// What happened in a run.
pub struct History<'a> {
    pub(crate) run: RunId,
    pub(crate) workload: &'a Workload,
    pub(crate) outcomes: Outcomes,
    pub(crate) started: Time,
    /// When the run ended or, if it has not, the present.
    pub(crate) until: Time,
    pub(crate) levels: Vec<PowerLevel>,
    pub(crate) samples: Vec<Sample>,
    /// In a simulation with meters, what the tasks really drew from each moment on.
    pub(crate) truth: Option<&'a [(Time, Watts)]>,
    /// How each limit was kept, as far as that was recorded.
    pub(crate) limits: Vec<LimitRecord>,
    /// What each host's meter counted meanwhile.
    pub(crate) meters: BTreeMap<Arc<str>, HostEnergy>,
    pub(crate) attempts: &'a dyn AttemptLog,
}

/// What only an engine can say of a run.
#[derive(Debug, Clone, Default)]
pub(crate) struct Outcomes {
    pub counts: Counts,
    pub not_run: Vec<NotRun>,
}

impl Outcomes {
    pub(crate) fn of(status: Status<'_>, run: RunId) -> Self {
        let mut not_run = Vec::new();
        for task in status.tasks(run, |_, counts| counts.not_run > 0) {
            for why in task.reasons {
                not_run.push(NotRun { task: task.task.clone(), count: why.count, reason: why.to_string() });
            }
        }
        Self { counts: status.counts(run).unwrap_or_default(), not_run }
    }
}

/// Instances of a task that were not run.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub(crate) struct NotRun {
    pub task: String,
    pub count: u32,
    pub reason: String,
}

/// The instances of one task that failed with one message.
#[derive(Debug, Clone)]
pub(crate) struct FailureGroup {
    pub first: Attempt,
    pub count: u32,
}

impl<'a> History<'a> {
    pub(crate) fn stored(
        store: &'a Store,
        run: &RunInfo,
        workload: &'a Workload,
        outcomes: Outcomes,
        now: Time,
    ) -> Result<Self, StoreError> {
        let until = run.ended.unwrap_or(now);
        Ok(Self {
            run: run.id,
            workload,
            outcomes,
            started: run.started,
            until,
            levels: store.levels(run.id)?,
            samples: store.samples(run.started, until)?,
            truth: None,
            limits: store.limits(run.started, until)?,
            meters: store.meters(run.id)?,
            attempts: store,
        })
    }

    /// Where its instances stand.
    pub fn counts(&self) -> Counts {
        self.outcomes.counts
    }

    /// Visits its attempts, in the order of their launch.
    pub fn each_attempt(&self, mut visit: impl FnMut(&Attempt)) -> Result<(), HistoryError> {
        self.attempts.each(self.run, &mut visit)
    }

    /// The name of an attempt's task.
    pub fn task_of(&self, attempt: &Attempt) -> &'a str {
        self.workload.tasks.get(attempt.task.index as usize).map_or("", |task| &task.name)
    }

    /// Its time, power and energy.
    pub fn totals(&self) -> Result<Totals, HistoryError> {
        self.totals_with(|_| {})
    }

    /// How the budget and each group's limit were kept, and that of each host which was over it.
    pub fn limits(&self) -> Result<Vec<LimitRecord>, HistoryError> {
        let mut limits = self.limits.clone();
        let budget = Scope::Cluster.limit_name();
        // Where there is no record of the budget, the attempts tell how it was kept.
        if self.levels.iter().any(|level| level.load.budget.is_some())
            && limits.iter().all(|record| record.name != budget)
        {
            limits.extend(self.sweep(|_| {})?.1);
        }
        limits.sort_by_cached_key(|record| (record.name != budget, record.name.clone()));
        Ok(limits)
    }

    /// When an attempt was on its host, from the run's start.
    pub(crate) fn span_of(&self, attempt: &Attempt) -> (Span, Span) {
        let start = attempt.launched - self.started;
        (start, start + attempt.duration(self.until))
    }

    pub(crate) fn failures(&self) -> Result<Vec<FailureGroup>, HistoryError> {
        let mut groups: Vec<FailureGroup> = Vec::new();
        let mut positions = HashMap::default();
        self.attempts.each_failed(self.run, &mut |attempt| {
            let position = *positions.entry((attempt.task, attempt.message.clone())).or_insert(groups.len());
            match groups.get_mut(position) {
                Some(group) => group.count += 1,
                None => groups.push(FailureGroup { first: attempt.clone(), count: 1 }),
            }
        })?;
        Ok(groups)
    }

    /// What meters have shown of an attempt, or else its figure.
    pub(crate) fn watts_of(&self, attempt: &Attempt) -> Watts {
        let duration = attempt.running_time(self.until);
        let is_metered = attempt.metered.covered.min(duration) > Span::ZERO && self.truth.is_none();
        if is_metered { Watts::nearest(attempt.joules(self.until) / duration.as_f64()) } else { attempt.need.watts }
    }

    pub(crate) fn breakdown(&self) -> Result<EnergyBreakdown, HistoryError> {
        let mut tasks = vec![0.0; self.workload.tasks.len()];
        let mut on_host = HashMap::<_, f64>::default();
        self.each_attempt(|attempt| {
            if let Some(sum) = tasks.get_mut(attempt.task.index as usize) {
                *sum += attempt.joules(self.until);
            }
            if attempt.metered.covered > Span::ZERO {
                *on_host.entry(attempt.host_name.clone()).or_default() += attempt.metered.joules;
            }
        })?;
        let mut projects = BTreeMap::<_, f64>::new();
        for (task, joules) in self.workload.tasks.iter().zip(&tasks) {
            *projects.entry(task.project.clone()).or_default() += joules;
        }
        let hosts = self.meters.iter().map(|(host, all)| {
            let tasks_j = on_host.get(host).copied().unwrap_or(0.0);
            // Corrections can take more from one part of the base load than was attributed to it.
            let base_j = (all.idle_j + all.other_j).max(0.0);
            let idle_j = all.idle_j.clamp(0.0, base_j);
            HostBreakdown {
                host: host.clone(),
                energy: HostEnergy { tasks_j, idle_j, other_j: base_j - idle_j, ..*all },
                // Adding 0 turns -0 into 0.
                other_runs_j: ((all.tasks_j - tasks_j) * 1000.0).round() / 1000.0 + 0.0,
            }
        });
        Ok(EnergyBreakdown { tasks, projects, hosts: hosts.collect() })
    }

    /// Also visits the draw at each change, up to the end of the last attempt.
    pub(crate) fn totals_with(&self, visit: impl FnMut(PowerStep)) -> Result<Totals, HistoryError> {
        let (mut totals, by_attempts) = self.sweep(visit)?;
        let recorded = self.limits.iter().find(|record| record.name == Scope::Cluster.limit_name());
        totals.over_budget_s = recorded.or(by_attempts.as_ref()).map_or(Span::ZERO, |record| record.over_s);
        Ok(totals)
    }

    /// The totals, and how the budget was kept by this run's attempts with idle draw and other frameworks' tasks.
    fn sweep(&self, mut visit: impl FnMut(PowerStep)) -> Result<(Totals, Option<LimitRecord>), HistoryError> {
        let mut record = None;
        let mut totals = Totals {
            measured_peak_watts: self.samples.iter().map(|sample| sample.measured).max(),
            budget: self.levels.last().and_then(|level| level.load.budget),
            ..Totals::default()
        };
        let changes = self.sum_attempts(&mut totals)?;

        let mut step = PowerStep::default();
        let mut milliwatts = 0;
        let mut level = 0;
        let mut microjoules = 0;
        let mut idle_microjoules = 0;
        for (from, change) in changes {
            let length = from - step.from;
            let energy = |watts: Watts| i128::from(watts.thousandths()) * i128::from(length.thousandths());
            microjoules += energy(step.tasks + step.idle);
            idle_microjoules += energy(step.idle);
            if let Some(budget) = step.budget {
                let draw = step.tasks + step.idle + step.others;
                record
                    .get_or_insert_with(|| LimitRecord::new(Scope::Cluster.limit_name(), draw, budget))
                    .add(draw, budget, length);
            }

            milliwatts += change;
            // The first level is taken to hold from the start.
            level += self.levels.iter().skip(level + 1).take_while(|next| next.at - self.started <= from).count();
            let load = self.levels.get(level).map(|level| level.load).unwrap_or_default();
            let tasks = Watts::from_thousandths(milliwatts);
            step = PowerStep { from, tasks, idle: load.idle, others: load.others, budget: load.budget };
            if step.tasks + step.idle > totals.peak_watts || from == Span::ZERO {
                totals.peak_watts = step.tasks + step.idle;
                totals.budget_at_peak = step.budget;
            }
            visit(step);
        }
        totals.energy_j = (microjoules / 1000) as f64 / 1000.0;
        totals.idle_energy_j = (idle_microjoules / 1000) as f64 / 1000.0;
        Ok((totals, record))
    }

    /// Fills in the totals that are sums over attempts. Gives each moment at which the draw or the level changes, with
    /// the change in the tasks' milliwatts.
    fn sum_attempts(&self, totals: &mut Totals) -> Result<Vec<(Span, i64)>, HistoryError> {
        let mut changes = HashMap::<Span, i64>::default();
        let mut finished = 0;
        let mut sum_of_ends = 0;
        self.each_attempt(|attempt| {
            let (start, end) = self.span_of(attempt);
            let milliwatts = if self.truth.is_some() { 0 } else { self.watts_of(attempt).thousandths() };
            *changes.entry(start).or_default() += milliwatts;
            *changes.entry(end).or_default() -= milliwatts;
            for (from, until) in attempt.paused_spans(self.until) {
                *changes.entry(from - self.started).or_default() -= milliwatts;
                *changes.entry(until - self.started).or_default() += milliwatts;
            }
            totals.metered_energy_j += attempt.metered.joules;
            totals.makespan = totals.makespan.max(end);
            totals.bases.add(attempt.basis);
            if attempt.state == AttemptState::Finished {
                finished += 1;
                sum_of_ends += i128::from(end.thousandths());
            }
        })?;
        totals.mean_completion = Span::from_thousandths((sum_of_ends / i128::max(finished, 1)) as i64);

        let mut before = 0;
        for (at, watts) in self.truth.into_iter().flatten() {
            *changes.entry(*at - self.started).or_default() += watts.thousandths() - before;
            before = watts.thousandths();
        }
        let levels = self.levels.iter().map(|level| level.at - self.started).filter(|at| *at <= totals.makespan);
        for at in levels.chain([Span::ZERO]) {
            changes.entry(at).or_default();
        }
        let mut changes: Vec<_> = changes.into_iter().collect();
        changes.sort_unstable();
        Ok(changes)
    }
}
