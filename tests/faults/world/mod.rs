//! One seeded history: a scheduler, a master, meters, and the network between them.

mod faults;

use std::collections::BTreeSet;
use std::sync::Arc;

use fastrand::Rng;
use wattpack::cluster::model::Master;
use wattpack::engine::{Attempt, Call, Ending, Engine, Event, Instance, Record, ReportedState, Run};
use wattpack::host::HostId;
use wattpack::placement::policies::Tuning;
use wattpack::power::{Trust, UNCAPPED};
use wattpack::scheduler::Scheduler;
use wattpack::store::{NewRun, Store};
use wattpack::units::{Span, Time};
use wattpack::workload::{RunId, TaskKey};

use crate::judge::{Judge, Limits, Verdict, ensure};
use crate::network::{Message, Network};
use crate::power::{Moment, PowerJudge};
use crate::progress::ProgressJudge;
use crate::scenario::{self, Scenario};

const CLUSTER: &str = "model";
const TOO_LATE: Time = Time(20 * 3_600_000 * 24);
/// More steps than this at one moment are a busy loop.
const MAX_STEPS_AT_ONCE: u32 = 1000;

/// A bug that is put in on purpose, between the scheduler and the network, to show that a judge finds it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Planted {
    AcknowledgeBeforeStoring,
    LaunchBeforeStoring,
    SkipReconciliation,
    BelieveAbsence,
    WriteOffUnreachable,
    ReopenOnRestart,
    IgnoreBudgetChange,
    SkipRevive,
    TrustDeclarations,
    SkipPreemption,
}

pub struct World {
    rng: Rng,
    planted: Option<Planted>,
    scenario: Scenario,
    now: Time,
    master: Master,
    network: Network,
    judge: Judge,
    progress: ProgressJudge,
    power: PowerJudge,
    /// While the process is down, this holds the store and an engine that is never used.
    scheduler: Option<Scheduler>,
    down_until: Option<Time>,
    /// How many of the scenario's runs have been stored.
    submitted: RunId,
    /// The limits that the process has been given, and those that would outlast a crash.
    limits: Limits,
    stored_limits: Limits,
    /// The master's current subscription, and the one that the scheduler is listening to.
    subscription: u32,
    listening: Option<u32>,
    reconnect_at: Option<Time>,
    /// The framework id that the process holds.
    framework: Option<String>,
    next_fault: Time,
    disk_full: bool,
    /// The hosts whose meters this process has begun to read, and those whose meters do not answer.
    started_meters: BTreeSet<HostId>,
    lost_meters: BTreeSet<HostId>,
    /// Of a thousand steps, how many end in a crash.
    crashes: u32,
    /// Whether the step has had any event but a reading. A reading changes no instance.
    is_eventful: bool,
    traced: bool,
}

impl World {
    pub fn new(seed: u64, planted: Option<Planted>) -> Self {
        let mut rng = Rng::with_seed(seed);
        let (mut scenario, master) = scenario::generate(&mut rng);
        if planted == Some(Planted::TrustDeclarations) {
            scenario.settings.trust = Trust::Declared;
        }
        let store = Store::in_memory().unwrap();
        let scheduler = Scheduler::new(restore(&store, &scenario, &[], Time(0)), store);
        let limits =
            Limits { budget: scenario.settings.budget.unwrap(), groups: scenario.settings.group_limits.clone() };
        Self {
            network: Network::new(rng.fork(), rng.u32(..80)),
            crashes: rng.u32(..30),
            rng,
            planted,
            scenario,
            now: Time(0),
            master,
            judge: Judge::default(),
            progress: ProgressJudge::default(),
            power: PowerJudge::default(),
            scheduler: Some(scheduler),
            down_until: Some(Time(0)),
            submitted: 0,
            stored_limits: limits.clone(),
            limits,
            subscription: 0,
            listening: None,
            reconnect_at: None,
            framework: None,
            next_fault: Time(0),
            disk_full: false,
            started_meters: BTreeSet::new(),
            lost_meters: BTreeSet::new(),
            is_eventful: false,
            traced: crate::seeds().count() == 1,
        }
    }

    fn trace(&self, what: impl std::fmt::Debug) {
        if self.traced {
            println!("{:>9} {:.600}", self.now.0, format!("{what:?}"));
        }
    }

    fn scheduler(&mut self) -> &mut Scheduler {
        self.scheduler.as_mut().unwrap()
    }

    fn is_up(&self) -> bool {
        self.down_until.is_none()
    }

    fn is_calm(&self) -> bool {
        self.now >= self.scenario.calm_from
    }

    /// Gives every attempt that was stored.
    pub fn run(mut self) -> Verdict<Vec<Attempt>> {
        let mut steps_at_once = 0;
        while !self.is_done() {
            let next = self.next_moment();
            steps_at_once = if next == self.now { steps_at_once + 1 } else { 0 };
            ensure!(steps_at_once < MAX_STEPS_AT_ONCE, "the scheduler spins at {:?}", self.now);
            ensure!(next < TOO_LATE, "the run never ends");
            self.now = next;
            self.step()?;
        }

        let store = self.scheduler.take().unwrap().store;
        let mut attempts = Vec::new();
        for run in 1..=self.submitted {
            let counts = restore(&store, &self.scenario, &[run], self.now).status().counts(run).unwrap();
            self.judge.at_end(&store, &self.scenario, run, counts)?;
            store.each_attempt(run, |attempt| attempts.push(attempt)).unwrap();
        }
        Ok(attempts)
    }

    fn is_done(&self) -> bool {
        let scheduler = self.scheduler.as_ref().unwrap();
        let is_all_submitted = self.submitted as usize == self.scenario.submissions.len();
        self.is_up() && is_all_submitted && scheduler.is_saved() && scheduler.engine.status().runs().next().is_none()
    }

    fn next_moment(&mut self) -> Time {
        let submission = self.scenario.submissions.get(self.submitted as usize).map(|submission| submission.at);
        let deadlines = [
            self.scheduler().deadline().filter(|_| self.is_up()),
            submission.filter(|&at| at > self.now),
            self.master.deadline(),
            self.network.deadline(),
            self.down_until,
            self.reconnect_at,
        ];
        deadlines.into_iter().flatten().fold(self.next_fault, Time::min).max(self.now)
    }

    fn step(&mut self) -> Verdict {
        let now = self.now;
        self.master.advance(now);
        if self.down_until.take_if(|until| *until <= now).is_some() {
            self.restart()?;
        }
        if now >= self.next_fault {
            if self.is_calm() { self.repair() } else { self.inject_fault() }
        }
        if self.reconnect_at.take_if(|at| *at <= now).is_some() {
            self.connect();
        }
        self.forward_events();
        while let Some((subscription, message)) = self.network.receive(now) {
            match message {
                Message::Call(call) if subscription == self.subscription => self.master.call(call),
                Message::Event(event) if Some(subscription) == self.listening => self.deliver(event),
                _ => {}
            }
        }
        self.forward_events();
        self.judge_processes()?;
        if self.is_up() {
            self.submit_and_dismiss();
            self.step_scheduler()?;
        }
        if self.is_up() && now >= self.scenario.progress_due_from() {
            self.progress.check(&self.scheduler.as_ref().unwrap().engine, self.judge.is_idle(), now)?;
        }
        Ok(())
    }

    fn limits_in_force(&self) -> Limits {
        Limits { budget: self.scenario.budget_at(self.now, self.limits.budget), ..self.limits.clone() }
    }

    fn judge_processes(&mut self) -> Verdict {
        let started = self.judge.on_process_events(&mut self.master, &self.scenario, self.now)?;
        let limits = self.limits_in_force();
        let hosts = self.master.hosts().filter(|host| !self.judge.is_shut_down(&host.id)).collect();
        let moment =
            Moment { scenario: &self.scenario, limits: &limits, hosts, running: self.judge.running(), now: self.now };
        for (attempt, _) in started.iter().filter(|(_, launched_under)| *launched_under == limits) {
            self.power.check_promise(&moment, attempt)?;
        }
        if self.is_calm() && self.lost_meters.is_empty() { self.power.check_shedding(&moment) } else { Ok(()) }
    }

    /// Meters and caps have connections of their own, which do not pass through the master.
    fn forward_events(&mut self) {
        for event in self.master.take_events() {
            match event {
                Event::Reading(..) | Event::Capped(..) if !self.is_up() => {}
                Event::Reading(host, _) if self.lost_meters.contains(&host) => {
                    self.handle(Event::Reading(host, Err(error("the meter is lost"))));
                }
                Event::Reading(..) | Event::Capped(..) => self.handle(event),
                _ => _ = self.network.send(self.subscription, Message::Event(event), self.now),
            }
        }
    }

    fn deliver(&mut self, mut event: Event) {
        if let Event::Update(update) = &mut event {
            match (self.planted, update.report) {
                (Some(Planted::AcknowledgeBeforeStoring), _) => {
                    if let Some(receipt) = update.receipt.take() {
                        self.master.call(Call::Acknowledge(receipt));
                    }
                }
                (Some(Planted::BelieveAbsence), ReportedState::Absent) => {
                    update.report = ReportedState::Ended(Ending::Dropped)
                }
                (Some(Planted::WriteOffUnreachable), ReportedState::Unreachable) => {
                    update.report = ReportedState::Ended(Ending::Lost);
                }
                _ => {}
            }
        }
        let listed = if let Event::Snapshot(snapshot) = &event { snapshot.hosts.clone() } else { Vec::new() };
        self.handle(event);
        for host in listed {
            if self.scenario.allowed_overshoot.is_some() && self.started_meters.insert(host.id.clone()) {
                self.handle(Event::MeterStarted(host.id));
            }
        }
    }

    fn handle(&mut self, event: Event) {
        let now = self.now;
        self.trace(&event);
        self.is_eventful |= !matches!(event, Event::Reading(..));
        self.scheduler().engine.handle(event, now);
    }

    /// Does what the service does with runs that come and runs that are complete.
    fn submit_and_dismiss(&mut self) {
        let completed: Vec<_> = self.scheduler().engine.status().completed().collect();
        for run in completed {
            self.handle(Event::Dismiss(run));
        }
        let Some(submission) = self.scenario.submissions.get(self.submitted as usize) else { return };
        if submission.at > self.now || self.disk_full {
            return;
        }
        let new = NewRun::of(&submission.source, CLUSTER, "", self.now);
        let store = &mut self.scheduler.as_mut().unwrap().store;
        self.submitted = store.create_run(new).unwrap();
        let run = store.load_run(self.submitted, &submission.workload).unwrap();
        self.handle(Event::Submit(Box::new(run)));
    }

    /// The process may die before it stores, after it stores, or between any two calls.
    fn step_scheduler(&mut self) -> Verdict {
        let now = self.now;
        let is_eventful = std::mem::take(&mut self.is_eventful);
        // Readings bring many more steps, which must not bring as many more crashes.
        let crashes = !self.is_calm() && self.rng.u32(..if is_eventful { 1000 } else { 10_000 }) < self.crashes;
        let calls = match (crashes && self.rng.bool(), self.planted) {
            (true, Some(Planted::LaunchBeforeStoring)) => self.scheduler().engine.poll(now).calls,
            (true, _) => Vec::new(),
            (false, _) => {
                let calls = self.scheduler().step(now).unwrap().calls;
                self.scheduler().engine.check_invariants();
                if self.scheduler().is_saved() {
                    self.stored_limits.clone_from(&self.limits);
                }
                calls
            }
        };
        if is_eventful || crashes || !calls.is_empty() {
            self.judge.on_commit(&self.scheduler.as_ref().unwrap().store, self.submitted)?;
        }
        let sent = if crashes { self.rng.usize(..=calls.len()) } else { calls.len() };
        for call in calls.into_iter().take(sent) {
            self.send(call)?;
        }
        if crashes {
            self.trace("crash");
            self.hang_up();
            self.down_until = Some(now + self.outage());
            self.reconnect_at = None;
        }
        Ok(())
    }

    fn send(&mut self, call: Call) -> Verdict {
        self.trace(&call);
        if let Call::Cap { host, .. } = &call {
            match self.rng.u8(..20) {
                0 => {}
                1 => self.handle(Event::Capped(host.clone(), Err(error("the host refuses")))),
                _ => self.master.call(call),
            }
            return Ok(());
        }
        let Some(subscription) = self.listening else { return Ok(()) };
        if let Call::Accept { launches, .. } = &call {
            self.progress.on_launch();

            for launch in launches {
                self.judge.on_launch(launch, self.limits_in_force(), self.now)?;
            }
        }
        match call {
            Call::Reconcile(_) if self.planted == Some(Planted::SkipReconciliation) => {}
            Call::Kill { .. } if self.planted == Some(Planted::SkipPreemption) => {}
            Call::Revive if self.planted == Some(Planted::SkipRevive) => {}
            Call::Resubscribe => self.break_connection(),
            _ if self.network.send(subscription, Message::Call(call), self.now) => self.break_connection(),
            _ => {}
        }
        Ok(())
    }

    fn outage(&mut self) -> Span {
        let longest = self.rng.choice([100, 3000, 60_000]).unwrap();
        Span::from_thousandths(self.rng.i64(1..longest))
    }

    /// Drops the scheduler's connection. The master does not always notice.
    fn hang_up(&mut self) {
        if self.listening.take().is_some() && self.rng.bool() {
            self.master.disconnect();
        }
    }

    fn break_connection(&mut self) {
        self.hang_up();
        if self.is_up() {
            self.handle(Event::Disconnected);
            self.reconnect_at = Some(self.now + self.outage());
        }
    }

    fn restart(&mut self) -> Verdict {
        let mut store = self.scheduler.take().unwrap().store;
        self.disk_full = false;
        self.started_meters.clear();
        store.set_writable(true).unwrap();
        let unfinished: Vec<_> = store.unfinished_runs().unwrap().iter().rev().map(|run| run.id).collect();
        if self.planted == Some(Planted::ReopenOnRestart) {
            for &run in &unfinished {
                forget_outcomes(&mut store, run);
            }
            // The engine would refuse some such stores.
            self.judge.on_commit(&store, self.submitted)?;
        }
        self.framework = store.identity("tag").unwrap().framework;
        self.limits.clone_from(&self.stored_limits);
        self.scheduler = Some(Scheduler::new(restore(&store, &self.scenario, &unfinished, self.now), store));
        // A new process lifts the caps that the last one left.
        for host in self.master.hosts().map(|host| host.id.clone()).collect::<Vec<_>>() {
            self.master.call(Call::Cap { host, percent: UNCAPPED });
        }
        self.connect();
        Ok(())
    }

    fn connect(&mut self) {
        if self.framework.replace(self.master.framework()).is_some_and(|held| held != self.master.framework()) {
            self.handle(Event::FrameworkRemoved);
        }
        self.subscription += 1;
        self.listening = Some(self.subscription);
        self.master.subscribe();
    }
}

fn error(text: &str) -> Arc<std::io::Error> {
    Arc::new(std::io::Error::other(text))
}

fn forget_outcomes(store: &mut Store, run: RunId) {
    let mut records = Vec::new();
    let reset = |task, index, _| {
        records.push(Record::Instance { task: TaskKey { run, index: task }, index, instance: Instance::default() })
    };
    store.each_instance(run, reset).unwrap();
    store.commit(&records).unwrap();
}

fn restore(store: &Store, scenario: &Scenario, runs: &[RunId], now: Time) -> Engine {
    let runs: Vec<Run> = runs.iter().map(|&run| store.load_run(run, scenario.workload(run)).unwrap()).collect();
    let policy = scenario.policy.build(Tuning { goal: scenario.goal, ..Tuning::default() });
    Engine::new(scenario.settings.clone(), policy, store.load(runs, CLUSTER).unwrap(), now)
}
