//! A model of a Mesos master and its agents, in virtual time and in the engine's own terms.
//!
//! It keeps to Mesos's rules for offers, filters, acknowledgements and reconciliation. Nothing goes wrong in it
//! unless one of its fault methods is called.

mod allocator;
mod faults;
mod power;

use std::collections::{BTreeMap, BTreeSet};

use std::hint::black_box;

use arrayvec::ArrayVec;
use bytes::Bytes;
use foldhash::HashMap;

pub use self::power::MeterModel;

use self::allocator::Allocator;
use self::power::Power;
use crate::engine::{AttemptId, ById, Call, Ending, Event, Launch, OfferId, Report, Survey, Update};
use crate::host::{Host, HostId};
use crate::resources::Resources;
use crate::units::{Span, Time, Watts};

const RESEND_EVERY: Span = Span::whole(10);

/// What a launch comes to, if nothing interferes.
#[derive(Debug, Clone, Copy)]
pub struct Fate {
    pub runtime: Span,
    pub ending: Ending,
    pub watts: Watts,
}

/// The truth about a process, whatever the master knows of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Happening {
    Started(AttemptId),
    Ended(AttemptId, Ending),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Contact {
    Up,
    /// Cut off, and the master has yet to notice.
    Silent,
    /// Cut off since before this leader took over.
    Recovering,
    Unreachable,
    Removed,
}

struct Agent {
    host: Host,
    contact: Contact,
}

struct Task {
    agent: usize,
    /// What the master counts as used.
    held: Resources,
    kill_grace: Span,
    /// When and how its process will end, while it has one.
    ends: Option<(Time, Ending)>,
    /// Its start and its end. The agent sends only the first, until it is acknowledged.
    updates: ArrayVec<(Report, Time), 2>,
    /// The last that the master passed on.
    forwarded: Report,
    /// Its framework was removed, so nobody is told of it.
    orphaned: bool,
}

pub struct Master {
    now: Time,
    agents: Vec<Agent>,
    numbers: HashMap<HostId, usize>,
    allocator: Allocator,
    tasks: ById<Task>,
    ends: BTreeMap<Time, Vec<AttemptId>>,
    unacknowledged: BTreeSet<AttemptId>,
    next_resend: Time,
    fate: Box<dyn FnMut(&Launch) -> Fate>,
    power: Option<Power>,
    subscribed: bool,
    surveyed: bool,
    framework: u32,
    events: Vec<Event>,
    happenings: Vec<Happening>,
}

impl Master {
    pub fn new(hosts: Vec<Host>, fate: impl FnMut(&Launch) -> Fate + 'static) -> Self {
        let mut master = Self {
            now: Time::default(),
            agents: Vec::new(),
            numbers: HashMap::default(),
            allocator: Allocator::default(),
            tasks: ById::default(),
            ends: BTreeMap::new(),
            unacknowledged: BTreeSet::new(),
            next_resend: Time::default(),
            fate: Box::new(fate),
            power: None,
            subscribed: false,
            surveyed: false,
            framework: 1,
            events: Vec::new(),
            happenings: Vec::new(),
        };
        hosts.into_iter().for_each(|host| master.add_agent(host));
        master
    }

    /// Gives each host a meter, and lets it be capped. No agent may be added afterwards.
    pub fn add_meters(&mut self, model: MeterModel) {
        self.power = Some(Power::new(self.hosts(), model));
    }

    /// Has every meter read at the next whole second.
    pub fn wake_meters(&mut self) {
        self.power.iter_mut().for_each(Power::wake_all);
    }

    /// If there are meters, what the scheduler's tasks have really drawn, from each moment on.
    pub fn take_truth(&mut self) -> Option<Vec<(Time, Watts)>> {
        self.power.as_mut().map(|power| std::mem::take(&mut power.truth))
    }

    /// Changes the draw of a host, and moves the ends of the attempts that this slows or speeds.
    fn change_power(&mut self, change: impl FnOnce(&mut Power) -> (f64, Vec<AttemptId>)) {
        let Some((stretch, attempts)) = self.power.as_mut().map(change) else { return };
        for id in attempts {
            if let Some((end, ending)) =
                self.tasks.get(&id).and_then(|task| task.ends).filter(|(end, _)| *end > self.now)
            {
                self.end_at(id, self.now + (end - self.now).scaled(stretch), ending);
            }
        }
    }

    pub fn add_agent(&mut self, host: Host) {
        self.numbers.insert(host.id.clone(), self.agents.len());
        self.allocator.add(host.total - host.others);
        self.agents.push(Agent { host, contact: Contact::Up });
    }

    /// The id of the scheduler's framework.
    pub fn framework(&self) -> String {
        format!("framework-{}", self.framework)
    }

    /// Filters outlast a subscription that is taken over, and offers do not.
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
            self.power.as_ref().filter(|_| self.surveyed).and_then(Power::deadline),
            self.allocator.deadline(self.now).filter(|_| self.subscribed),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    pub fn advance(&mut self, now: Time) {
        self.now = now;
        let due: Vec<_> = self.ends.extract_if(..=now, |_, _| true).collect();
        // Read side by side first, these come from memory all at once.
        let agents: Vec<_> =
            due.iter().flat_map(|(_, ids)| ids).filter_map(|id| Some(self.tasks.get(id)?.agent)).collect();
        black_box(
            agents
                .iter()
                .map(|&agent| {
                    self.agents[agent].host.id.bytes().filter(u8::is_ascii).count() + self.allocator.prefetch(agent)
                })
                .sum::<usize>(),
        );
        for (at, id) in due.iter().flat_map(|(at, ids)| ids.iter().map(|id| (*at, *id))) {
            let ending = |task: &mut Task| Some((task.agent, task.ends.take_if(|(end, _)| *end == at)?.1));
            if let Some((agent, ending)) = self.tasks.get_mut(&id).and_then(ending) {
                self.change_power(|power| power.end(agent, now, id));
                self.happenings.push(Happening::Ended(id, ending));
                self.report(id, Report::Ended(ending), at);
            }
        }

        if now >= self.next_resend {
            self.resend();
        }
        // A scheduler can make nothing of a reading until it knows the hosts.
        self.events.extend(self.power.iter_mut().filter(|_| self.surveyed).flat_map(|power| power.advance(now)));
        if self.subscribed {
            let offers = self.allocator.allocate(now, &self.agents);
            self.events.extend((!offers.is_empty()).then_some(Event::Offers(offers)));
        }
    }

    /// What the scheduler is sent.
    pub fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.events)
    }

    pub fn take_happenings(&mut self) -> Vec<Happening> {
        std::mem::take(&mut self.happenings)
    }

    /// A call of the current subscription.
    pub fn call(&mut self, call: Call) {
        match call {
            Call::Cap { host, percent } => {
                let (agent, now) = (self.numbers[&host], self.now);
                self.change_power(|power| power.cap(agent, now, percent));
                self.events.push(Event::Capped(host, Ok(percent)));
            }
            _ if !self.subscribed => {}
            Call::Accept { offers, launches, refuse } => self.accept(&offers, &launches, refuse),
            Call::Decline { offers, refuse } => {
                offers.iter().for_each(|offer| self.allocator.decline(offer, refuse, self.now))
            }
            Call::Suppress => self.allocator.suppress(),
            Call::Revive => self.allocator.revive(self.now),
            Call::Acknowledge(receipt) => self.acknowledge(&receipt),
            Call::Kill { attempt, host } => self.kill(attempt, host),
            Call::Reconcile(asked) if asked.is_empty() => {
                let known = self.tasks.ids_where(|task| self.is_on_the_books(task));
                known.into_iter().for_each(|id| self.reconcile(id, None));
            }
            Call::Reconcile(asked) => asked.into_iter().for_each(|(id, host)| self.reconcile(id, Some(host))),
            Call::Survey => {
                self.surveyed = true;
                let listed = self
                    .agents
                    .iter()
                    .filter(|agent| !matches!(agent.contact, Contact::Unreachable | Contact::Removed));
                let hosts =
                    listed.map(|agent| Host { online: agent.contact != Contact::Recovering, ..agent.host.clone() });
                self.events.push(Event::Surveyed(Survey { hosts: hosts.collect(), ..Survey::default() }));
            }
            Call::Resubscribe => self.subscribe(),
        }
    }

    fn accept(&mut self, offers: &[OfferId], launches: &[Launch], refuse: Span) {
        let Some((agent, mut left)) = self.allocator.redeem(offers) else {
            return launches.iter().for_each(|launch| self.tell(launch.attempt.id, Report::Ended(Ending::Dropped)));
        };
        for launch in launches {
            let id = launch.attempt.id;
            if !launch.claim.fits_in(&left) || self.known(id).is_some() {
                self.tell(id, Report::Ended(Ending::Invalid));
                continue;
            }
            left -= launch.claim;
            let (held, kill_grace) = (launch.claim, launch.task.program.kill_grace);
            let (updates, forwarded) = (ArrayVec::new(), Report::Pending);
            self.tasks.insert(id, Task { agent, held, kill_grace, ends: None, updates, forwarded, orphaned: false });
            if self.agents[agent].contact == Contact::Up {
                self.start(agent, launch);
            }
        }
        self.allocator.refuse(agent, left, refuse, self.now);
    }

    fn start(&mut self, agent: usize, launch: &Launch) {
        let (id, now, Fate { runtime, ending, watts }) = (launch.attempt.id, self.now, (self.fate)(launch));
        if ending == Ending::LaunchFailed {
            return self.report(id, Report::Ended(ending), self.now);
        }
        self.happenings.push(Happening::Started(id));
        self.change_power(|power| power.start(agent, now, id, watts));
        self.end_at(
            id,
            now + self.power.as_ref().map_or(runtime, |power| runtime.scaled(1.0 / power.speed(agent))),
            ending,
        );
        self.report(id, Report::Running, self.now);
    }

    fn end_at(&mut self, id: AttemptId, at: Time, ending: Ending) {
        if let Some(task) = self.tasks.get_mut(&id) {
            task.ends = Some((at, ending));
            self.ends.entry(at).or_default().push(id);
        }
    }

    fn known(&self, id: AttemptId) -> Option<&Task> {
        self.tasks.get(&id).filter(|task| self.is_on_the_books(task))
    }

    fn is_on_the_books(&self, task: &Task) -> bool {
        !task.orphaned && matches!(self.agents[task.agent].contact, Contact::Up | Contact::Silent)
    }

    fn kill(&mut self, id: AttemptId, host: Option<HostId>) {
        match self.known(id) {
            Some(task) if self.agents[task.agent].contact == Contact::Up => self.terminate(id),
            Some(_) => {}
            None => self.reconcile(id, host),
        }
    }

    /// A task here takes all of its grace period to die.
    fn terminate(&mut self, id: AttemptId) {
        let Some(task) = self.tasks.get(&id) else { return };
        let dies = self.now + task.kill_grace;
        if task.ends.is_some_and(|(end, _)| dies < end) {
            self.end_at(id, dies, Ending::Killed);
        }
    }

    fn reconcile(&mut self, id: AttemptId, host: Option<HostId>) {
        let contact = host.as_ref().and_then(|host| Some(self.agents[*self.numbers.get(host)?].contact));
        let report = match (self.known(id).map(|task| task.forwarded), contact) {
            (Some(Report::Ended(ending)), _) if ending != Ending::Finished => Report::Pending,
            (Some(forwarded), _) => forwarded,
            (None, Some(Contact::Up | Contact::Silent)) => Report::Absent,
            (None, Some(Contact::Recovering)) => return,
            (None, Some(Contact::Unreachable)) => Report::Unreachable,
            (None, Some(Contact::Removed) | None) => Report::HostUnknown,
        };
        self.events
            .push(Event::Update(Update { host: host.or_else(|| self.host_of(id)), ..Update::new(id, report, "") }));
    }

    fn host_of(&self, id: AttemptId) -> Option<HostId> {
        self.tasks.get(&id).map(|task| self.agents[task.agent].host.id.clone())
    }

    /// An update of the master's own, which is sent once.
    fn tell(&mut self, id: AttemptId, report: Report) {
        if self.subscribed {
            self.events.push(Event::Update(Update { host: self.host_of(id), ..Update::new(id, report, "") }));
        }
    }

    /// An update of an agent's, which is sent until it is acknowledged.
    fn report(&mut self, id: AttemptId, report: Report, at: Time) {
        let Some(task) = self.tasks.get_mut(&id) else { return };
        if task.orphaned {
            return drop(self.tasks.remove(&id));
        }
        task.updates.push((report, at));
        let is_first = task.updates.len() == 1;
        if self.agents[task.agent].contact == Contact::Up && task.ends.is_none() {
            self.allocator.free(task.agent, std::mem::take(&mut task.held));
        }
        if is_first {
            self.forward(id);
        }
    }

    fn forward(&mut self, id: AttemptId) {
        let Some(task) = self.tasks.get_mut(&id) else { return };
        let (Some(&(report, at)), agent) = (task.updates.first(), &self.agents[task.agent]) else { return };
        self.unacknowledged.insert(id);
        if agent.contact == Contact::Up && self.subscribed {
            task.forwarded = report;
            let (host, receipt) = (Some(agent.host.id.clone()), Some(receipt(id, report)));
            self.events.push(Event::Update(Update { host, at: Some(at), receipt, ..Update::new(id, report, "") }));
        }
    }

    fn resend(&mut self) {
        self.next_resend = self.now + RESEND_EVERY;
        std::mem::take(&mut self.unacknowledged).into_iter().for_each(|id| self.forward(id));
    }

    fn acknowledge(&mut self, given: &Bytes) {
        let Some(id) = given.first_chunk().map(|id| AttemptId::from_le_bytes(*id)) else { return };
        let Some(task) = self.tasks.get_mut(&id).filter(|task| self.agents[task.agent].contact == Contact::Up) else {
            return;
        };
        let Some(&(report, _)) = task.updates.first().filter(|(report, _)| given[8..] == [stage(*report)]) else {
            return;
        };
        task.updates.remove(0);
        self.unacknowledged.remove(&id);
        if matches!(report, Report::Ended(_)) {
            self.tasks.remove(&id);
        } else {
            self.forward(id);
        }
    }
}

fn stage(report: Report) -> u8 {
    matches!(report, Report::Ended(_)).into()
}

fn receipt(id: AttemptId, report: Report) -> Bytes {
    id.to_le_bytes().into_iter().chain([stage(report)]).collect()
}
