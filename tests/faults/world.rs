//! One seeded history: a scheduler, a master, the network between them, and the mishaps that befall them.

use fastrand::Rng;
use wattpack::cluster::model::Master;
use wattpack::engine::{Attempt, Call, Ending, Engine, Event, Report};
use wattpack::placement::policies::Tuning;
use wattpack::scheduler::Scheduler;
use wattpack::store::{NewRun, Store};
use wattpack::units::{Span, Time};

use crate::judge::{Judge, Verdict};
use crate::network::{Message, Network};
use crate::scenario::{self, Scenario};

/// After this nothing more goes wrong, and the run must come to its end.
const CALM: Time = Time(300_000);
const TOO_LATE: Time = Time(3 * 3_600_000);

/// A bug that is put in on purpose, between the scheduler and the network, to show that the judge finds it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Planted {
    AcknowledgeBeforeStoring,
    LaunchBeforeStoring,
    SkipReconciliation,
    BelieveAbsence,
    WriteOffUnreachable,
    ReopenOnRestart,
}

pub struct World {
    dice: Rng,
    planted: Option<Planted>,
    scenario: Scenario,
    now: Time,
    master: Master,
    network: Network,
    judge: Judge,
    /// While the process is down, this holds the store and an engine that is never used.
    scheduler: Option<Scheduler>,
    down_until: Option<Time>,
    /// The master's current subscription, and the one that the scheduler is listening to.
    subscription: u32,
    listening: Option<u32>,
    reconnect_at: Option<Time>,
    /// The framework id that the process holds.
    framework: Option<String>,
    next_mishap: Time,
    disk_full: bool,
    /// Of a thousand steps, how many end in a crash.
    crashes: u32,
    traced: bool,
}

impl World {
    pub fn new(seed: u64, planted: Option<Planted>) -> Self {
        let mut dice = Rng::with_seed(seed);
        let (scenario, master) = scenario::generate(&mut dice);
        let mut store = Store::in_memory().unwrap();
        store.create_run(NewRun::of(&scenario.source, "model", "", Time(0))).unwrap();
        let scheduler = Scheduler::new(restore(&store, &scenario, Time(0)), store);
        Self {
            network: Network::new(dice.fork(), dice.u32(..80)),
            crashes: dice.u32(..30),
            dice,
            planted,
            scenario,
            now: Time(0),
            master,
            judge: Judge::default(),
            scheduler: Some(scheduler),
            down_until: Some(Time(0)),
            subscription: 0,
            listening: None,
            reconnect_at: None,
            framework: None,
            next_mishap: Time(0),
            disk_full: false,
            traced: crate::seeds().count() == 1,
        }
    }

    fn trace(&self, what: impl std::fmt::Debug) {
        if self.traced {
            println!("{:>9} {:.200}", self.now.0, format!("{what:?}"));
        }
    }

    fn scheduler(&mut self) -> &mut Scheduler {
        self.scheduler.as_mut().unwrap()
    }

    /// Gives every attempt that was stored.
    pub fn run(mut self) -> Verdict<Vec<Attempt>> {
        while self.down_until.is_some() || !self.scheduler().is_saved() || !self.scheduler().engine.is_complete(1) {
            let scheduler = self.scheduler().deadline().filter(|_| self.down_until.is_none());
            let deadlines =
                [scheduler, self.master.deadline(), self.network.deadline(), self.down_until, self.reconnect_at];
            self.now = deadlines.into_iter().flatten().fold(self.next_mishap, Time::min).max(self.now);
            if self.now > TOO_LATE {
                let waiting: Vec<_> = self.scheduler().engine.tasks(1, |_, counts| counts.open() > 0).collect();
                return Err(format!("the run never ends: {waiting:?}"));
            }
            self.step()?;
        }
        let store = self.scheduler.take().unwrap().store;
        self.judge.at_end(
            &store,
            &self.scenario,
            restore(&store, &self.scenario, self.now).status(1).unwrap().counts,
        )?;
        let mut attempts = Vec::new();
        store.each_attempt(1, |attempt| attempts.push(attempt)).unwrap();
        Ok(attempts)
    }

    fn step(&mut self) -> Verdict {
        let now = self.now;
        self.master.advance(now);
        if now >= self.next_mishap {
            if now < CALM { self.mishap() } else { self.mend() }
        }
        if self.down_until.take_if(|until| *until <= now).is_some() {
            self.restart();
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
        self.judge.on_happenings(&mut self.master, &self.scenario, now)?;
        if self.down_until.is_none() { self.step_scheduler() } else { Ok(()) }
    }

    fn forward_events(&mut self) {
        for event in self.master.take_events() {
            self.network.send(self.subscription, Message::Event(event), self.now);
        }
    }

    fn deliver(&mut self, mut event: Event) {
        if let Event::Update(update) = &mut event {
            match (self.planted, update.report) {
                (Some(Planted::AcknowledgeBeforeStoring), _) => {
                    update.receipt.take().into_iter().for_each(|receipt| self.master.call(Call::Acknowledge(receipt)));
                }
                (Some(Planted::BelieveAbsence), Report::Absent) => update.report = Report::Ended(Ending::Dropped),
                (Some(Planted::WriteOffUnreachable), Report::Unreachable) => {
                    update.report = Report::Ended(Ending::Lost)
                }
                _ => {}
            }
        }
        self.handle(event);
    }

    fn handle(&mut self, event: Event) {
        let now = self.now;
        self.trace(&event);
        self.scheduler().engine.handle(event, now);
    }

    /// The process may die before it stores, after it stores, or between any two calls.
    fn step_scheduler(&mut self) -> Verdict {
        let now = self.now;
        let crashes = now < CALM && self.dice.u32(..1000) < self.crashes;
        let calls = match (crashes && self.dice.bool(), self.planted) {
            (true, Some(Planted::LaunchBeforeStoring)) => self.scheduler().engine.poll(now).calls,
            (true, _) => Vec::new(),
            (false, _) => self.scheduler().step(now).unwrap().calls,
        };
        self.judge.on_commit(&self.scheduler.as_ref().unwrap().store)?;
        let sent = if crashes { self.dice.usize(..=calls.len()) } else { calls.len() };
        for call in calls.into_iter().take(sent) {
            self.send(call)?;
        }
        if crashes {
            self.trace("crash");
            self.hang_up();
            (self.down_until, self.reconnect_at) = (Some(now + self.pause()), None);
        }
        Ok(())
    }

    fn send(&mut self, call: Call) -> Verdict {
        self.trace(&call);
        let Some(subscription) = self.listening else { return Ok(()) };
        if let Call::Accept { launches, .. } = &call {
            launches.iter().try_for_each(|launch| self.judge.on_launch(launch, self.now))?;
        }
        match call {
            Call::Reconcile(_) if self.planted == Some(Planted::SkipReconciliation) => {}
            Call::Resubscribe => self.break_connection(),
            _ if self.network.send(subscription, Message::Call(call), self.now) => self.break_connection(),
            _ => {}
        }
        Ok(())
    }

    fn pause(&mut self) -> Span {
        let longest = self.dice.choice([100, 3000, 60_000]).unwrap();
        Span::from_thousandths(self.dice.i64(1..longest))
    }

    /// The master does not always notice.
    fn hang_up(&mut self) {
        if self.listening.take().is_some() && self.dice.bool() {
            self.master.disconnect();
        }
    }

    fn break_connection(&mut self) {
        self.hang_up();
        if self.down_until.is_none() {
            self.handle(Event::Disconnected);
            self.reconnect_at = Some(self.now + self.pause());
        }
    }

    fn restart(&mut self) {
        let mut store = self.scheduler.take().unwrap().store;
        self.disk_full = false;
        store.set_writable(true).unwrap();
        if self.planted == Some(Planted::ReopenOnRestart) {
            store.reopen(1).unwrap();
        }
        self.framework = store.identity("tag").unwrap().framework;
        self.scheduler = Some(Scheduler::new(restore(&store, &self.scenario, self.now), store));
        self.connect();
    }

    fn connect(&mut self) {
        if self.framework.replace(self.master.framework()).is_some_and(|held| held != self.master.framework()) {
            self.handle(Event::Retired);
        }
        self.subscription += 1;
        self.listening = Some(self.subscription);
        self.master.subscribe();
    }

    fn mishap(&mut self) {
        let (now, agent) = (self.now, self.dice.usize(..self.master.hosts().count()));
        let host = self.master.hosts().nth(agent).unwrap().id.clone();
        let all_in_reach = !self.master.hosts().any(|host| self.judge.is_cut_off(&host.id));
        let mishap = self.dice.u8(..40);
        self.trace(("mishap", mishap, &host));
        match mishap {
            // A host that is lost before the scheduler ever sees it cannot be counted.
            _ if !self.judge.has_seen_a_launch() => {}
            0..=7 => {
                self.master.cut_off(agent);
                self.judge.on_cut_off(&host, now);
            }
            8..=19 => self.master.mark_unreachable(agent),
            20..=24 => self.bring_back(agent),
            25..=28 => self.master.rescind(agent),
            29..=31 => {
                self.master.fail_over();
                self.break_connection();
            }
            32..=36 => {
                self.disk_full = !self.disk_full;
                self.scheduler.as_ref().unwrap().store.set_writable(!self.disk_full).unwrap();
            }
            37 if agent > 0 && all_in_reach => {
                self.master.shut_down(agent);
                self.judge.on_shut_down(&host, now);
            }
            38 if all_in_reach => {
                self.master.remove_framework();
                self.judge.on_updates_lost(None);
                self.break_connection();
            }
            39 if self.down_until.is_none() => {
                let task = self.dice.u32(..self.scenario.workload.tasks.len() as u32);
                self.handle(Event::Cancel { run: 1, task: Some(task) });
            }
            _ => {}
        }
        self.next_mishap = now + Span::from_thousandths(self.dice.i64(1..15_000));
    }

    fn bring_back(&mut self, agent: usize) {
        let host = self.master.hosts().nth(agent).unwrap().id.clone();
        if !self.judge.is_shut_down(&host) {
            self.master.bring_back(agent);
            self.judge.on_back(&host);
        }
    }

    /// Brings back what can come back, and tells the scheduler of what cannot, as its user would.
    fn mend(&mut self) {
        self.network.trouble = 0;
        self.scheduler().store.set_writable(true).unwrap();
        for (agent, host) in self.master.hosts().cloned().enumerate().collect::<Vec<_>>() {
            self.bring_back(agent);
            if self.judge.is_shut_down(&host.id) && self.down_until.is_none() {
                self.handle(Event::Forget(host.name.to_string()));
            }
        }
        self.next_mishap = self.now + Span::whole(120);
    }
}

fn restore(store: &Store, scenario: &Scenario, now: Time) -> Engine {
    Engine::new(
        scenario.settings.clone(),
        scenario.policy.build(Tuning { goal: scenario.goal, ..Tuning::default() }),
        store.load(1, &scenario.workload).unwrap(),
        now,
    )
}
