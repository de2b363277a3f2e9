//! The master with its agents and tasks, as time passes.

mod calls;
mod faults;
mod processes;
mod switches;
mod updates;

use std::collections::{BTreeMap, BTreeSet};

use arrayvec::ArrayVec;
use foldhash::HashMap;

use super::agent::{Agent, Contact};
use super::allocator::Allocator;
use super::meter::MeterModel;
use super::power::{PowerModel, TrueDraw};
use crate::engine::{AttemptId, AttemptMap, Ending, Event, Launch, ReportedState, Switch};
use crate::host::{Host, HostId};
use crate::resources::Resources;
use crate::units::{Span, Time, Watts};

/// What a launched attempt does, if nothing interferes.
#[derive(Debug, Clone)]
pub struct Behavior {
    /// How long it takes, uncapped.
    pub runtime: Span,
    /// How it ends.
    pub ending: Ending,
    /// What it draws above idle.
    pub watts: Watts,
    /// What it draws in each later phase, with the time from its start to that phase.
    pub later: Vec<(Span, Watts)>,
}

/// The truth about a process, whatever the master knows of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ProcessEvent {
    /// It has begun to run.
    Started(AttemptId),
    /// It no longer runs.
    Ended(AttemptId, Ending),
}

struct MesosTask {
    agent: usize,
    /// What the master counts as used.
    held: Resources,
    kill_grace: Span,
    /// When and how its process will end, while it has one.
    ends: Option<(Time, Ending)>,
    /// While it is paused, the time that it has left.
    paused_with: Option<Span>,
    /// Its start and its end. The agent sends only the first, until it is acknowledged.
    updates: ArrayVec<(ReportedState, Time), 2>,
    /// The last that the master passed on.
    forwarded: ReportedState,
    /// Its framework was removed, so nobody is told of it.
    orphaned: bool,
}

/// A master with its agents, and one framework.
pub struct Master {
    now: Time,
    agents: Vec<Agent>,
    numbers: HashMap<HostId, usize>,
    allocator: Allocator,
    tasks: AttemptMap<MesosTask>,
    ends: BTreeMap<Time, Vec<AttemptId>>,
    unacknowledged: BTreeSet<AttemptId>,
    next_resend: Time,
    behavior: Box<dyn FnMut(&Launch) -> Behavior>,
    power: Option<PowerModel>,
    /// By agent: when it will have gone off or come up, and what has asked for that.
    switching: BTreeMap<usize, (Time, Switch)>,
    can_deactivate: bool,
    subscribed: bool,
    has_listed_hosts: bool,
    framework: u32,
    events: Vec<Event>,
    process_events: Vec<ProcessEvent>,
}

impl Master {
    /// `behavior` says what each launch really does.
    pub fn new(hosts: Vec<Host>, behavior: impl FnMut(&Launch) -> Behavior + 'static) -> Self {
        let mut master = Self {
            now: Time::default(),
            agents: Vec::new(),
            numbers: HashMap::default(),
            allocator: Allocator::default(),
            tasks: AttemptMap::default(),
            ends: BTreeMap::new(),
            unacknowledged: BTreeSet::new(),
            next_resend: Time::default(),
            behavior: Box::new(behavior),
            power: None,
            switching: BTreeMap::new(),
            can_deactivate: true,
            subscribed: false,
            has_listed_hosts: false,
            framework: 1,
            events: Vec::new(),
            process_events: Vec::new(),
        };
        for host in hosts {
            master.add_agent(host);
        }
        master
    }

    /// Gives each host a meter, and lets it be capped. No agent may be added afterwards.
    pub fn add_meters(&mut self, model: MeterModel) {
        self.power = Some(PowerModel::new(self.hosts(), model));
    }

    /// Has every meter read at the next whole second.
    pub fn wake_meters(&mut self) {
        if let Some(power) = &mut self.power {
            power.meters.wake_all(self.now);
        }
    }

    /// If there are meters, what the scheduler's tasks have really drawn since the last call.
    pub fn take_truth(&mut self) -> Option<Vec<TrueDraw>> {
        self.power.as_mut().map(|power| std::mem::take(&mut power.truth))
    }

    /// A new agent registers.
    pub fn add_agent(&mut self, host: Host) {
        self.numbers.insert(host.id.clone(), self.agents.len());
        self.allocator.add(host.total.saturating_sub(host.others));
        self.agents.push(Agent {
            host,
            contact: Contact::Up,
            is_deactivated: false,
            is_off: false,
            has_broken_switch: false,
        });
    }

    /// The id of the scheduler's framework.
    pub fn framework(&self) -> String {
        format!("framework-{}", self.framework)
    }

    /// The scheduler subscribes. Filters outlast a subscription that is taken over, and offers do not.
    pub fn subscribe(&mut self) {
        self.subscribed = true;
        self.events = vec![Event::Connected { framework: Some(self.framework()) }];
        self.allocator.resubscribe(self.now);
        self.resend();
    }

    /// When something next happens by itself.
    pub fn deadline(&self) -> Option<Time> {
        let end = self.ends.keys().next().copied();
        let resend = (self.subscribed && !self.unacknowledged.is_empty()).then_some(self.next_resend);
        [
            end,
            resend,
            self.switching.values().map(|(at, _)| *at).min(),
            self.power.as_ref().filter(|_| self.has_listed_hosts).and_then(|power| power.meters.deadline()),
            self.power.as_ref().and_then(PowerModel::next_phase),
            self.allocator.deadline(self.now).filter(|_| self.subscribed),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    /// Lets time pass.
    pub fn advance(&mut self, now: Time) {
        self.now = now;
        let due: Vec<_> = self.ends.extract_if(..=now, |_, _| true).collect();
        for (at, id) in due.iter().flat_map(|(at, ids)| ids.iter().map(|id| (*at, *id))) {
            let ending = |task: &mut MesosTask| Some((task.agent, task.ends.take_if(|(end, _)| *end == at)?.1));
            if let Some((agent, ending)) = self.tasks.get_mut(&id).and_then(ending) {
                self.change_power(|power| power.end(agent, now, id));
                self.process_events.push(ProcessEvent::Ended(id, ending));
                self.send_from_agent(id, ReportedState::Ended(ending), at);
            }
        }

        while self.power.as_ref().and_then(PowerModel::next_phase).is_some_and(|at| at <= now) {
            self.change_power(|power| power.begin_phase(now));
        }
        self.finish_switching();
        if now >= self.next_resend {
            self.resend();
        }
        // A scheduler can make nothing of a reading until it knows the hosts.
        self.events.extend(
            self.power.iter_mut().filter(|_| self.has_listed_hosts).flat_map(|power| power.meters.advance(now)),
        );
        if self.subscribed {
            let offers = self.allocator.allocate(now, &self.agents);
            self.events.extend((!offers.is_empty()).then_some(Event::Offers(offers)));
        }
    }

    /// What the scheduler is sent.
    pub fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.events)
    }

    /// What has really started and ended since the last call.
    pub fn take_process_events(&mut self) -> Vec<ProcessEvent> {
        std::mem::take(&mut self.process_events)
    }

    fn known(&self, id: AttemptId) -> Option<&MesosTask> {
        self.tasks.get(&id).filter(|task| self.is_known(task))
    }

    fn is_known(&self, task: &MesosTask) -> bool {
        !task.orphaned && matches!(self.agents[task.agent].contact, Contact::Up | Contact::Silent)
    }
}
