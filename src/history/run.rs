//! One run's attempts, and the sums over them.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::totals::EarlierWork;
use super::{AttemptLog, EnergyBreakdown, HistoryError, HostBreakdown, Misdeclared, TaskUse, Totals};
use crate::engine::{Attempt, AttemptState, Counts, HostSpan, Status};
use crate::host::PowerState;
use crate::power::{Footprint, HostEnergy, LimitRecord, PowerLevel, Sample, Scope, Signals};
use crate::store::{RunInfo, Store, StoreError};
use crate::text::quoted;
use crate::units::{ClockOffset, Span, Time, Watts};
use crate::workload::{Moment, Params, RunId, Task, Workload};

/// What happened in a run.
pub struct History<'a> {
    pub(crate) run: RunId,
    pub(crate) workload: &'a Workload,
    pub(crate) outcomes: Outcomes,
    /// Whether it shared the cluster with the service's other runs.
    pub(crate) is_served: bool,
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
    /// Those that overlap the run, by their start.
    pub(crate) host_spans: Vec<HostSpan>,
    /// Of the wall clock, at the run's start.
    pub(crate) offset: ClockOffset,
    pub(crate) signals: Signals,
    /// In a simulation, when each task was submitted.
    pub(crate) arrivals: Vec<Span>,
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

    pub(crate) fn add(&mut self, Self { counts, not_run }: Self) {
        let Counts { waiting, running, finished, failed, not_run: skipped } = &mut self.counts;
        *waiting += counts.waiting;
        *running += counts.running;
        *finished += counts.finished;
        *failed += counts.failed;
        *skipped += counts.not_run;
        self.not_run.extend(not_run);
    }
}

/// Instances of a task that were not run.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub(crate) struct NotRun {
    pub task: String,
    pub count: u32,
    pub reason: String,
}

/// A task that had not finished by its deadline.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub(crate) struct LateTask {
    pub task: String,
    /// Its instances that had not.
    pub count: u32,
    pub deadline_s: Span,
    /// By how much the last of them was late. Null if any has not finished.
    pub late_s: Option<Span>,
}

impl fmt::Display for LateTask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} × {} missed the deadline of {}", self.count, quoted(&self.task), self.deadline_s)?;
        self.late_s.map_or(Ok(()), |late| write!(f, ", by up to {late}"))
    }
}

/// A time in which a host was off or booting, from the run's start.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub(crate) struct HostStateSpan {
    #[schema(value_type = String)]
    pub host: Arc<str>,
    pub state: PowerState,
    pub start_s: Span,
    pub end_s: Span,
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
            is_served: run.served,
            started: run.started,
            until,
            levels: store.levels(run.id)?,
            samples: store.samples(run.started, until)?,
            truth: None,
            limits: store.limits(run.started, until)?,
            meters: store.meters(run.id)?,
            host_spans: if run.is_on_mesos() { store.host_spans(run.started, until)? } else { Vec::new() },
            offset: run.clock_offset(),
            signals: store.signals(run.wall_started, run.clock_offset().to_wall(until))?,
            arrivals: Vec::new(),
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
        self.declaration_of(attempt).map_or("", |task| &task.name)
    }

    pub(crate) fn declaration_of(&self, attempt: &Attempt) -> Option<&'a Task> {
        self.workload.tasks.get(attempt.task.index as usize).map(|task| &**task)
    }

    pub(crate) fn params_of(&self, attempt: &Attempt) -> Params {
        self.declaration_of(attempt).map(|task| task.params(attempt.instance)).unwrap_or_default()
    }

    /// In file order.
    pub(crate) fn misdeclared(&self) -> Result<Vec<Misdeclared>, HistoryError> {
        let mut uses = BTreeMap::<_, TaskUse>::new();
        self.each_attempt(|attempt| {
            if attempt.stats.peak_ram_mib.is_some() {
                uses.entry(attempt.task.index as usize).or_default().add(attempt);
            }
        })?;
        let with_tasks = uses.iter().filter_map(|(&index, used)| Some((used, self.workload.tasks.get(index)?)));
        Ok(with_tasks.flat_map(|(used, task)| used.misdeclared(task)).collect())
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
        (attempt.launched - self.started, attempt.launched + attempt.duration(self.until) - self.started)
    }

    /// The meters' samples, each with when it begins and ends, from the run's start.
    pub(crate) fn sample_spans(&self) -> impl Iterator<Item = (&Sample, (Span, Span))> {
        let ends = self.samples.iter().skip(1).map(|next| next.at).chain([self.until]);
        self.samples
            .iter()
            .zip(ends)
            .map(|(sample, end)| (sample, (sample.at - self.started, end.max(sample.at) - self.started)))
    }

    pub(crate) fn since_start(&self, moment: Moment) -> Span {
        moment.time(self.started, self.offset) - self.started
    }

    pub(crate) fn wall_time(&self, since_start: Span) -> Time {
        self.offset.to_wall(self.started + since_start)
    }

    pub(crate) fn footprint_of(&self, attempt: &Attempt) -> Footprint {
        attempt.footprint(&self.signals, self.offset, self.until)
    }

    pub(crate) fn host_states(&self) -> impl Iterator<Item = HostStateSpan> {
        self.host_spans.iter().map(|span| HostStateSpan {
            host: span.host.clone(),
            state: span.state,
            start_s: span.from - self.started,
            end_s: span.until.unwrap_or(self.until).min(self.until) - self.started,
        })
    }

    pub(crate) fn failures(&self) -> Result<Vec<FailureGroup>, HistoryError> {
        let mut groups: Vec<FailureGroup> = Vec::new();
        let mut positions = HashMap::default();
        self.attempts.each_failed(self.run, &mut |attempt| {
            let position = *positions.entry((attempt.task, attempt.message.clone())).or_insert(groups.len());
            match groups.get_mut(position) {
                Some(group) => group.count += 1,
                None => {
                    let message = match attempt.state {
                        AttemptState::Lost | AttemptState::Unreachable => {
                            format!("lost on attempt {}. {}", attempt.number, attempt.message).trim_end().into()
                        }
                        _ => attempt.message.clone(),
                    };
                    groups.push(FailureGroup { first: Attempt { message, ..attempt.clone() }, count: 1 });
                }
            }
        })?;
        Ok(groups)
    }

    /// In file order.
    pub(crate) fn late_tasks(&self) -> Result<Vec<LateTask>, HistoryError> {
        let tasks = &self.workload.tasks;
        let elapsed = self.until - self.started;
        let due = (0..).zip(tasks).filter_map(|(index, task)| {
            Some((index, task.deadline.map(|due| self.since_start(due)).filter(|&due| due < elapsed)?))
        });
        // By task: its deadline, and when each instance finished.
        let mut finishes: BTreeMap<u32, _> =
            due.map(|(index, deadline)| (index, (deadline, HashMap::default()))).collect();
        if finishes.is_empty() {
            return Ok(Vec::new());
        }
        let mut note = |task, attempt: &Attempt| {
            if let (Some((_, ends)), AttemptState::Finished) = (finishes.get_mut(&task), attempt.state) {
                ends.insert(attempt.instance, self.span_of(attempt).1);
            }
        };
        self.attempts.each_carried(self.run, &mut note)?;
        self.each_attempt(|attempt| note(attempt.task.index, attempt))?;
        let late = finishes.into_iter().map(|(index, (deadline_s, ends))| {
            let task = &tasks[index as usize];
            let on_time = ends.values().filter(|&&end| end <= deadline_s).count() as u32;
            let last = ends.values().max().filter(|_| ends.len() == task.instances as usize);
            let late_s = last.map(|last| last.saturating_sub(deadline_s));
            LateTask { task: task.name.clone(), count: task.instances.saturating_sub(on_time), deadline_s, late_s }
        });
        Ok(late.filter(|late| late.count > 0).collect())
    }

    /// What meters have shown of an attempt, or else its figure.
    pub(crate) fn watts_of(&self, attempt: &Attempt) -> Watts {
        let duration = attempt.running_time(self.until);
        let is_metered = attempt.metered.covered.min(duration) > Span::ZERO && self.truth.is_none();
        if is_metered { Watts::nearest(attempt.joules(self.until) / duration.as_f64()) } else { attempt.need.watts }
    }

    pub(crate) fn breakdown(&self) -> Result<EnergyBreakdown, HistoryError> {
        let mut tasks = vec![0.0; self.workload.tasks.len()];
        let mut footprints = vec![Footprint::default(); if self.signals.is_empty() { 0 } else { tasks.len() }];
        let mut on_host = HashMap::<_, f64>::default();
        self.each_attempt(|attempt| {
            if let Some(sum) = footprints.get_mut(attempt.task.index as usize) {
                *sum += self.footprint_of(attempt);
            }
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
        let mut project_footprints = BTreeMap::<_, Footprint>::new();
        for (task, &footprint) in self.workload.tasks.iter().zip(&footprints) {
            *project_footprints.entry(task.project.clone()).or_default() += footprint;
        }
        let mut earlier = EarlierWork::default();
        let mut instances = HashSet::default();
        self.attempts.each_carried(self.run, &mut |task, attempt| {
            earlier.finished += u32::from(instances.insert((task, attempt.instance)));
            earlier.energy_j += attempt.joules(self.until);
            if let Some(sum) = tasks.get_mut(task as usize) {
                *sum += attempt.joules(self.until);
            }
        })?;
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
        Ok(EnergyBreakdown {
            tasks,
            footprints,
            projects,
            project_footprints,
            hosts: hosts.collect(),
            earlier: (earlier.finished > 0).then_some(earlier),
        })
    }
}
