//! A whole run in virtual time: the production engine against the model master.

use crate::cluster::model::{Fate, Master};
use crate::engine::{Attempt, Ending, Engine, Launch, Notice, Record, Run, Runtime, Saved, Settings, Standing};
use crate::history::{Attempts, History, Outcomes};
use crate::host::Host;
use crate::placement::{Policy, RunId};
use crate::power::Level;
use crate::units::{Span, Time};
use crate::workload::{Basis, Task, Workload};

const RUN: RunId = 1;

pub struct Simulation<'a> {
    workload: &'a Workload,
    engine: Engine,
    /// By id, from 1.
    attempts: Vec<Attempt>,
    failed: Vec<usize>,
    levels: Vec<Level>,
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
    /// Every task must pass [`objection`]. `runtimes` are what the engine starts out knowing.
    pub fn run(
        workload: &'a Workload,
        hosts: Vec<Host>,
        settings: Settings,
        policy: Box<dyn Policy>,
        runtimes: Vec<Runtime>,
        mut tell: impl FnMut(Notice),
    ) -> Self {
        let fate = |launch: &Launch| Fate {
            runtime: true_runtime(&launch.task).unwrap_or_default(),
            ending: Ending::Finished,
        };
        let (mut master, mut now) = (Master::new(hosts, fate), Time::default());
        let saved = Saved { runs: vec![Run::new(RUN, workload)], runtimes, ..Saved::default() };
        let engine = Engine::new(settings, policy, saved, now);
        let attempts = Vec::with_capacity(workload.instances().min(1 << 20) as usize);
        let mut simulation = Self { workload, engine, attempts, failed: Vec::new(), levels: Vec::new(), ended: now };
        master.subscribe();
        loop {
            master.advance(now);
            master.take_happenings();
            master.take_events().into_iter().for_each(|event| simulation.engine.handle(event, now));
            let output = simulation.engine.poll(now);
            output.records.into_iter().for_each(|record| simulation.keep(record));
            output.notices.into_iter().for_each(&mut tell);
            if !output.calls.is_empty() {
                output.calls.into_iter().for_each(|call| master.call(call));
                continue;
            }
            match simulation.engine.deadline().into_iter().chain(master.deadline()).min() {
                Some(next) if !simulation.engine.is_complete(RUN) => now = now.max(next),
                _ => return Self { ended: now, ..simulation },
            }
        }
    }

    fn keep(&mut self, record: Record) {
        match record {
            Record::Attempt(mut attempt) => {
                if let Some(watts) = self.workload.tasks[attempt.task.index as usize].actual.watts {
                    (attempt.need.watts, attempt.basis) = (watts, Basis::Actual);
                }
                match self.attempts.get_mut(attempt.id as usize - 1) {
                    Some(kept) => *kept = attempt,
                    None => self.attempts.push(attempt),
                }
            }
            Record::Instance { instance, .. } => {
                if let Standing::Failed(id) = instance.standing {
                    self.failed.push(id as usize - 1);
                }
            }
            Record::Level(_, level) => self.levels.push(level),
            _ => {}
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
            attempts: Attempts::Kept(&self.attempts, &self.failed),
        }
    }
}
