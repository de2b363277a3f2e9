//! What happened in a run, stored or simulated, and the time, power and energy that it adds up to.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::engine::{Attempt, Counts, Engine, State};
use crate::placement::RunId;
use crate::power::{HostEnergy, Level, Sample};
use crate::store::{Store, StoreError};
use crate::units::{Span, Time, Watts};
use crate::workload::{Basis, Project, Workload};

pub struct History<'a> {
    pub run: RunId,
    pub workload: &'a Workload,
    pub outcomes: Outcomes,
    pub started: Time,
    /// When the run ended or, if it has not, the present.
    pub until: Time,
    pub levels: Vec<Level>,
    pub samples: Vec<Sample>,
    /// In a simulation with meters, what the tasks really drew from each moment on.
    pub truth: Option<&'a [(Time, Watts)]>,
    /// What each host's meter counted meanwhile.
    pub meters: BTreeMap<Arc<str>, HostEnergy>,
    pub attempts: &'a dyn Attempts,
}

/// What only an engine can say of a run.
#[derive(Debug, Clone, Default)]
pub struct Outcomes {
    pub counts: Counts,
    pub not_run: Vec<NotRun>,
}

impl Outcomes {
    pub fn of(engine: &Engine, run: RunId) -> Self {
        let not_run = engine.tasks(run, |_, counts| counts.not_run > 0).flat_map(|status| {
            status.reasons.into_iter().map(move |why| NotRun {
                task: status.task.clone(),
                count: why.count,
                reason: why.reason,
            })
        });
        Self { counts: engine.status(run).map(|status| status.counts).unwrap_or_default(), not_run: not_run.collect() }
    }
}

/// Where a run's attempts are kept. They are visited one at a time, since there may be millions.
pub trait Attempts {
    /// In the order of their launch.
    fn each(&self, run: RunId, visit: &mut dyn FnMut(&Attempt)) -> Result<(), StoreError>;

    /// The attempt that decided each failed instance.
    fn each_failed(&self, run: RunId, visit: &mut dyn FnMut(&Attempt)) -> Result<(), StoreError>;
}

impl Attempts for Store {
    fn each(&self, run: RunId, visit: &mut dyn FnMut(&Attempt)) -> Result<(), StoreError> {
        self.each_attempt(run, |attempt| visit(&attempt))
    }

    fn each_failed(&self, run: RunId, visit: &mut dyn FnMut(&Attempt)) -> Result<(), StoreError> {
        self.each_failure(run, |attempt| visit(&attempt))
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Totals {
    #[serde(rename = "makespan_s")]
    pub makespan: Span,
    /// Of the instances that finished, from the run's start.
    #[serde(rename = "mean_completion_s")]
    pub mean_completion: Span,
    /// With idle draw, and without other frameworks' tasks. So is the peak.
    pub energy_j: f64,
    pub idle_energy_j: f64,
    /// The part of the tasks' energy that meters have counted. The rest is by figures.
    pub metered_energy_j: f64,
    pub peak_watts: Watts,
    /// The highest sample of the whole cluster, whoever drew it.
    pub measured_peak_watts: Option<Watts>,
    /// With other frameworks' tasks.
    pub over_budget_s: Span,
    #[serde(rename = "budget_watts")]
    pub budget: Option<Watts>,
    #[serde(rename = "attempts_by_watts_basis")]
    pub bases: Bases,
}

/// Where a run's joules went.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    /// Above idle, by position in the workload.
    #[serde(skip)]
    pub tasks: Vec<f64>,
    #[serde(rename = "energy_by_project_j")]
    pub projects: BTreeMap<Project, f64>,
    /// Those that have a meter.
    #[serde(rename = "energy_by_host")]
    pub hosts: Vec<HostLedger>,
}

/// `tasks_j` is of this run's attempts. With the other three parts, it adds up to `meter_j`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HostLedger {
    pub host: Arc<str>,
    #[serde(flatten)]
    pub energy: HostEnergy,
    pub other_runs_j: f64,
}

/// Attempts by where their watts come from.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bases {
    pub declared: u64,
    pub assumed: u64,
    pub measured: u64,
    pub actual: u64,
}

impl Bases {
    pub fn add(&mut self, basis: Basis) {
        *match basis {
            Basis::Declared => &mut self.declared,
            Basis::Assumed => &mut self.assumed,
            Basis::Measured => &mut self.measured,
            Basis::Actual => &mut self.actual,
        } += 1;
    }

    /// Words to follow a figure, such as ", by declared watts".
    pub fn describe(self) -> String {
        let Self { declared, assumed, measured, actual } = self;
        let kinds = [
            (declared, "declared watts"),
            (assumed, "an assumed 10 W a core"),
            (measured, "measured watts"),
            (actual, "`actual` watts"),
        ];
        let is_mixed = kinds.iter().filter(|(count, _)| *count > 0).count() > 1;
        let used = kinds.into_iter().filter(|(count, _)| *count > 0);
        let used = used.map(|(count, kind)| {
            if is_mixed {
                format!("{kind} for {count} of {}", declared + assumed + measured + actual)
            } else {
                kind.into()
            }
        });
        used.reduce(|all, next| format!("{all} and {next}")).map(|all| format!(", by {all}")).unwrap_or_default()
    }
}

/// The draw from one moment to the next.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Draw {
    /// From the run's start.
    pub from: Span,
    pub tasks: Watts,
    pub idle: Watts,
    pub others: Watts,
    pub budget: Option<Watts>,
}

/// The instances of one task that failed with one message.
#[derive(Debug, Clone)]
pub struct FailureGroup {
    pub first: Attempt,
    pub count: u32,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct NotRun {
    pub task: String,
    pub count: u32,
    pub reason: String,
}

impl<'a> History<'a> {
    /// In the order of their launch.
    pub fn each_attempt(&self, mut visit: impl FnMut(&Attempt)) -> Result<(), StoreError> {
        self.attempts.each(self.run, &mut visit)
    }

    pub fn task_of(&self, attempt: &Attempt) -> &'a str {
        self.workload.tasks.get(attempt.task.index as usize).map_or("", |task| &task.name)
    }

    /// When an attempt drew power, from the run's start.
    pub fn span_of(&self, attempt: &Attempt) -> (Span, Span) {
        let start = attempt.launched - self.started;
        (start, start + attempt.life(self.until))
    }

    pub fn failures(&self) -> Result<Vec<FailureGroup>, StoreError> {
        let (mut groups, mut positions) = (Vec::new(), HashMap::default());
        let mut add = |attempt: &Attempt| {
            let position = *positions.entry((attempt.task, attempt.message.clone())).or_insert(groups.len());
            match groups.get_mut(position) {
                Some(FailureGroup { count, .. }) => *count += 1,
                None => groups.push(FailureGroup { first: attempt.clone(), count: 1 }),
            }
        };
        self.attempts.each_failed(self.run, &mut add)?;
        Ok(groups)
    }

    /// What meters have shown of an attempt, or else its figure.
    pub fn watts_of(&self, attempt: &Attempt) -> Watts {
        let life = attempt.life(self.until);
        let is_metered = attempt.metered.covered.min(life) > Span::ZERO && self.truth.is_none();
        if is_metered { Watts::nearest(attempt.joules(self.until) / life.as_f64()) } else { attempt.need.watts }
    }

    pub fn ledger(&self) -> Result<Ledger, StoreError> {
        let (mut tasks, mut on_host) = (vec![0.0; self.workload.tasks.len()], HashMap::<_, f64>::default());
        self.each_attempt(|attempt| {
            tasks.get_mut(attempt.task.index as usize).into_iter().for_each(|sum| *sum += attempt.joules(self.until));
            if attempt.metered.covered > Span::ZERO {
                *on_host.entry(attempt.host_name.clone()).or_default() += attempt.metered.joules;
            }
        })?;
        let mut projects = BTreeMap::<_, f64>::new();
        self.workload
            .tasks
            .iter()
            .zip(&tasks)
            .for_each(|(task, joules)| *projects.entry(task.project.clone()).or_default() += joules);
        let hosts = self.meters.iter().map(|(host, all)| {
            let tasks_j = on_host.get(host).copied().unwrap_or(0.0);
            let base_j = (all.idle_j + all.other_j).max(0.0);
            let idle_j = all.idle_j.clamp(0.0, base_j);
            HostLedger {
                host: host.clone(),
                // Corrections can take more from one part of the base load than was put down to it.
                energy: HostEnergy { tasks_j, idle_j, other_j: (base_j - idle_j), ..*all },
                other_runs_j: ((all.tasks_j - tasks_j) * 1000.0).round() / 1000.0 + 0.0,
            }
        });
        Ok(Ledger { tasks, projects, hosts: hosts.collect() })
    }

    pub fn totals(&self) -> Result<Totals, StoreError> {
        self.totals_with(|_| {})
    }

    /// Also visits the draw at each change, up to the end of the last attempt.
    pub fn totals_with(&self, mut visit: impl FnMut(Draw)) -> Result<Totals, StoreError> {
        let (mut totals, mut steps, mut finished) = (Totals::default(), HashMap::<Span, i64>::default(), (0i128, 0));
        self.each_attempt(|attempt| {
            let ((start, end), milliwatts) =
                (self.span_of(attempt), if self.truth.is_some() { 0 } else { self.watts_of(attempt).thousandths() });
            totals.metered_energy_j += attempt.metered.joules;
            *steps.entry(start).or_default() += milliwatts;
            *steps.entry(end).or_default() -= milliwatts;
            totals.makespan = totals.makespan.max(end);
            totals.bases.add(attempt.basis);
            if attempt.state == State::Finished {
                finished = (finished.0 + i128::from(end.thousandths()), finished.1 + 1);
            }
        })?;
        let mut before = 0;
        for (at, watts) in self.truth.into_iter().flatten() {
            *steps.entry(*at - self.started).or_default() +=
                watts.thousandths() - std::mem::replace(&mut before, watts.thousandths());
        }
        totals.measured_peak_watts = self.samples.iter().map(|sample| sample.measured).max();
        totals.mean_completion = Span::from_thousandths((finished.0 / finished.1.max(1)) as i64);
        totals.budget = self.levels.last().and_then(|level| level.load.budget);
        let changes = self.levels.iter().map(|level| level.at - self.started).filter(|at| *at <= totals.makespan);
        changes.chain([Span::ZERO]).for_each(|at| _ = steps.entry(at).or_default());
        let mut steps: Vec<_> = steps.into_iter().collect();
        steps.sort_unstable();

        let (mut draw, mut milliwatts, mut level, mut microjoules) = (Draw::default(), 0, 0, [0i128; 2]);
        for (from, change) in steps {
            for (sum, watts) in microjoules.iter_mut().zip([draw.tasks + draw.idle, draw.idle]) {
                *sum += i128::from(watts.thousandths()) * i128::from((from - draw.from).thousandths());
            }
            if draw.budget.is_some_and(|budget| draw.tasks + draw.idle + draw.others > budget) {
                totals.over_budget_s += from - draw.from;
            }
            milliwatts += change;
            // The first level is taken to hold from the start.
            level += self.levels.iter().skip(level + 1).take_while(|next| next.at - self.started <= from).count();
            let load = self.levels.get(level).map(|level| level.load).unwrap_or_default();
            let tasks = Watts::from_thousandths(milliwatts);
            draw = Draw { from, tasks, idle: load.idle, others: load.others, budget: load.budget };
            totals.peak_watts = totals.peak_watts.max(draw.tasks + draw.idle);
            visit(draw);
        }
        [totals.energy_j, totals.idle_energy_j] = microjoules.map(|sum| (sum / 1000) as f64 / 1000.0);
        Ok(totals)
    }
}
