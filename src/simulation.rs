//! A whole run in virtual time: the production engine against the model master.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;

use crate::cluster::model::{Fate, Master, MeterModel};
use crate::engine::{
    Attempt, AttemptId, Ending, Engine, Instance, Launch, Learned, Notice, Record, Run, Saved, Settings, Standing,
    State,
};
use crate::history::{Attempts, History, Outcomes};
use crate::host::{Host, HostId};
use crate::placement::{Policy, RunId, TaskKey};
use crate::power::{HostEnergy, Level, Metered, Sample};
use crate::store::StoreError;
use crate::units::{Span, Time, Watts};
use crate::workload::{Basis, Task, Workload};

const RUN: RunId = 1;

/// Where a simulated run takes place.
#[derive(Debug, Clone)]
pub struct Trial {
    pub hosts: Vec<Host>,
    pub settings: Settings,
    /// What the engine starts out knowing.
    pub learned: Learned,
    pub meters: MeterModel,
}

impl Trial {
    /// With no budget, nothing learned, and exact meters.
    pub fn on(hosts: Vec<Host>) -> Self {
        Self {
            hosts,
            settings: Settings::for_known_hosts(),
            learned: Learned::default(),
            meters: MeterModel::default(),
        }
    }
}

pub struct Simulation<'a> {
    workload: &'a Workload,
    engine: Engine,
    traces: Vec<Trace>,
    messages: BTreeMap<AttemptId, String>,
    /// The attempts that decided a failure.
    failed: BTreeSet<AttemptId>,
    levels: Vec<Level>,
    samples: Vec<Sample>,
    truth: Option<Vec<(Time, Watts)>>,
    metered: HashMap<AttemptId, Metered>,
    meters: BTreeMap<Arc<str>, HostEnergy>,
    ended: Time,
}

/// An attempt that has ended, in a third of the memory.
struct Trace {
    id: AttemptId,
    task: u32,
    instance: u32,
    number: u32,
    slot: u32,
    host: HostId,
    watts: Watts,
    basis: Basis,
    state: State,
    launched: Time,
    ended: Time,
}

fn true_runtime(task: &Task) -> Option<Span> {
    task.actual.runtime.or(task.runtime)
}

/// Why a task cannot be simulated, if it cannot.
pub fn objection(task: &Task) -> Option<String> {
    const ADVICE: &str = "a simulation needs to know how long it takes: add `runtime`, such as \"runtime\": \"10m\", \
        here or in `defaults`, or \"actual\": {\"runtime\": \"10m\"} to keep that from the scheduler";
    true_runtime(task).is_none().then(|| ADVICE.into())
}

impl<'a> Simulation<'a> {
    /// Every task must pass [`objection`].
    pub fn run(workload: &'a Workload, trial: Trial, policy: Box<dyn Policy>, mut tell: impl FnMut(Notice)) -> Self {
        let Trial { hosts, settings, learned, meters } = trial;
        let classes: HashMap<_, _> =
            hosts.iter().filter_map(|host| Some((host.id.clone(), host.class()?.to_owned()))).collect();
        let fate = move |Launch { task, attempt, .. }: &Launch| {
            let class = if task.class_watts.is_empty() { None } else { classes.get(&attempt.host).map(String::as_str) };
            Fate {
                runtime: true_runtime(task).unwrap_or_default(),
                ending: Ending::Finished,
                watts: task.actual.watts.unwrap_or(task.watts_on(class).0),
            }
        };
        let (mut master, mut now) = (Master::new(hosts, fate), Time::default());
        // Otherwise readings could only repeat what is declared, and nothing would turn on them.
        let differs = meters != MeterModel::default()
            || !learned.draws.is_empty()
            || workload.tasks.iter().any(|task| task.actual.watts.is_some());
        if differs || settings.any_budget().is_some() || settings.powercap.is_some() {
            master.add_meters(MeterModel { never_rests: meters.never_rests || settings.powercap.is_some(), ..meters });
        }
        let mut run = Run::new(RUN, workload, now);
        run.learned = learned;
        // A simulated task draws its watts from its first moment.
        let engine = Engine::new(
            Settings { warm_up: Span::whole(1), ..settings },
            policy,
            Saved { runs: vec![run], ..Saved::default() },
            now,
        );
        let traces = Vec::with_capacity(workload.instances().min(1 << 20) as usize);
        let mut simulation = Self {
            workload,
            engine,
            traces,
            messages: BTreeMap::new(),
            failed: BTreeSet::new(),
            levels: Vec::new(),
            samples: Vec::new(),
            truth: None,
            metered: HashMap::default(),
            meters: BTreeMap::new(),
            ended: now,
        };
        master.subscribe();
        let mut ended = None;
        loop {
            master.advance(now);
            master.take_happenings();
            simulation.engine.handle_all(master.take_events(), now);
            let output = simulation.engine.poll(now);
            output.records.into_iter().for_each(|record| simulation.keep(record));
            output.notices.into_iter().for_each(&mut tell);
            if !output.calls.is_empty() {
                output.calls.into_iter().for_each(|call| master.call(call));
                continue;
            }
            if ended.is_none() && simulation.engine.is_complete(RUN) {
                ended = Some(now);
                master.wake_meters();
            }
            // The last readings come after the end.
            let is_wanted = |&next: &Time| ended.is_none_or(|ended| next < ended + meters.lag + Span::whole(1));
            let Some(next) = simulation.engine.deadline().into_iter().chain(master.deadline()).min().filter(is_wanted)
            else {
                break;
            };
            now = now.max(next);
        }
        simulation.traces.sort_unstable_by_key(|trace| trace.id);
        Self { ended: ended.unwrap_or(now), truth: master.take_truth(), ..simulation }
    }

    fn keep(&mut self, record: Record) {
        match record {
            Record::Attempt(attempt @ Attempt { ended: Some(ended), .. }) => {
                let Attempt { id, task, instance, number, host, slot, need, basis, state, launched, message, .. } =
                    attempt;
                let actual = self.workload.tasks[task.index as usize].actual.watts;
                let (watts, basis) = actual.map_or((need.watts, basis), |watts| (watts, Basis::Actual));
                self.messages.extend((!message.is_empty()).then_some((id, message)));
                self.traces.push(Trace {
                    id,
                    task: task.index,
                    instance,
                    number,
                    slot,
                    host,
                    watts,
                    basis,
                    state,
                    launched,
                    ended,
                });
            }
            Record::Instance { instance: Instance { standing: Standing::Failed(id), .. }, .. } => {
                self.failed.insert(id);
            }
            Record::Level(_, level) => self.levels.push(level),
            Record::Sample(sample) => self.samples.push(sample),
            Record::HostEnergy(host, energy) => *self.meters.entry(host).or_default() += energy,
            Record::Energy(id, Metered { joules, covered }) => {
                let sum = self.metered.entry(id).or_default();
                *sum = Metered { joules: sum.joules + joules, covered: sum.covered + covered };
            }
            _ => {}
        }
    }

    /// A simulated host's id is its name, and an attempt runs from the moment of its launch.
    fn attempt(&self, trace: &Trace) -> Attempt {
        let Trace { id, task, instance, number, slot, watts, basis, state, launched, ended, .. } = *trace;
        Attempt {
            id,
            task: TaskKey { run: RUN, index: task },
            instance,
            number,
            host: trace.host.clone(),
            host_name: trace.host.clone(),
            locator: Arc::default(),
            slot,
            need: self.workload.tasks[task as usize].need.with_watts(watts),
            basis,
            state,
            stop: None,
            orphaned: false,
            message: self.messages.get(&id).cloned().unwrap_or_default(),
            launched,
            started: Some(launched),
            unreachable_since: None,
            ended: Some(ended),
            metered: self.metered.get(&id).copied().unwrap_or_default(),
        }
    }

    pub fn history(&self) -> History<'_> {
        History {
            run: RUN,
            workload: self.workload,
            outcomes: Outcomes::of(&self.engine, RUN),
            started: Time::default(),
            until: self.ended,
            levels: self.levels.clone(),
            samples: self.samples.clone(),
            truth: self.truth.as_deref(),
            meters: self.meters.clone(),
            attempts: self,
        }
    }
}

impl Attempts for Simulation<'_> {
    fn each(&self, _: RunId, visit: &mut dyn FnMut(&Attempt)) -> Result<(), StoreError> {
        self.traces.iter().for_each(|trace| visit(&self.attempt(trace)));
        Ok(())
    }

    fn each_failed(&self, _: RunId, visit: &mut dyn FnMut(&Attempt)) -> Result<(), StoreError> {
        self.traces
            .iter()
            .filter(|trace| self.failed.contains(&trace.id))
            .for_each(|trace| visit(&self.attempt(trace)));
        Ok(())
    }
}
