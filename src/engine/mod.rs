//! The scheduler's decisions, free of I/O and of clocks, so that tests run the very code that runs in production.

mod arrears;
mod attempt;
mod budget;
mod buffer;
mod by_id;
mod caps;
mod draws;
mod earmark;
mod estimates;
mod feeds;
mod fleet;
mod gangs;
mod inspect;
mod instances;
mod messages;
mod metering;
mod muster;
mod notice;
mod offers;
mod order;
mod recovery;
mod room;
mod run;
mod shares;
mod timers;
mod unfit;
mod updates;
mod why;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use attempt::{Attempt, AttemptId, NO_ATTEMPT, State, Stop};
pub use budget::BudgetChange;
pub(crate) use by_id::ById;
pub use estimates::{Learned, Runtime};
pub use feeds::Delivery;
pub use fleet::KnownHost;
pub use inspect::{HostStatus, PowerStatus, RunStatus, TaskStatus, Waiting};
pub use messages::{Access, Call, Ending, Event, Launch, Offer, OfferId, Record, Report, Roster, Survey, Update};
pub use notice::Notice;
pub use recovery::Saved;
pub use run::{Closure, Counts, Exit, Instance, Run, Standing};
pub use shares::{ProjectStatus, RecentUse};

use self::run::Progress;
use self::timers::{Timer, Timers};
use crate::fetch;
use crate::placement::{Arrears, Keep, Limits, Policy, Queue, Reason, RunId, TaskKey};
use crate::power::{Capper, HostFigures, Load, Powercap, Schedule, Trust, UnknownIdle};
use crate::units::{Span, Time, Watts};
use crate::workload::{Project, Share, Task};

/// Keeps the order of insertion, so that no decision depends on a hash.
type ByHost<T> = indexmap::IndexMap<crate::host::HostId, T, foldhash::fast::FixedState>;

#[derive(Debug, Clone, PartialEq)]
pub struct Settings {
    pub budget: Option<Watts>,
    /// Where both are given, the lower budget holds.
    pub schedule: Option<Schedule>,
    pub figures: HostFigures,
    pub trust: Trust,
    /// How long meters must have watched an attempt for it to count as measured.
    pub warm_up: Span,
    pub powercap: Option<Powercap>,
    /// Whether other frameworks use the cluster, hosts come and go, and messages can be lost, as on Mesos.
    pub shared: bool,
    /// How long a task that fits no host waits for one to join.
    pub unfit_grace: Span,
    /// How long an attempt may be unreachable before it is replaced.
    pub unreachable_grace: Span,
    /// How long a task waits before it earmarks budget and a host.
    pub starvation: Span,
    /// They overrule those of any workload.
    pub shares: BTreeMap<Project, Share>,
    /// Of a project's recent use.
    pub half_life: Span,
    pub fetch: fetch::Plan,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            budget: None,
            schedule: None,
            trust: Trust::default(),
            warm_up: Span::whole(10),
            powercap: None,
            figures: HostFigures::default(),
            shared: true,
            unfit_grace: Span::whole(60),
            unreachable_grace: Span::whole(15 * 60),
            starvation: Span::whole(5 * 60),
            shares: BTreeMap::new(),
            half_life: Span::whole(24 * 3600),
            fetch: fetch::Plan::default(),
        }
    }
}

impl Settings {
    /// Any budget at all, for which every host's idle draw must be known.
    pub fn any_budget(&self) -> Option<Watts> {
        self.budget.or(self.schedule.as_ref().map(|schedule| schedule.most_for(Span::ZERO)))
    }

    /// For a cluster that is ours alone and does not change, where a host that gives no idle draw has none.
    pub fn for_known_hosts() -> Self {
        let figures = HostFigures { idle: Some(Watts::ZERO), ..HostFigures::default() };
        Self { figures, shared: false, unfit_grace: Span::ZERO, ..Self::default() }
    }
}

/// What the engine has decided since it was last asked.
#[derive(Debug, Default)]
pub struct Output {
    /// To be stored, all or none, before any launch, acknowledgement or request is sent.
    pub records: Vec<Record>,
    pub calls: Vec<Call>,
    /// For project servers. Each must be answered by an [`Event::Reply`].
    pub requests: Vec<(Project, fetch::Request)>,
    pub notices: Vec<Notice>,
}

/// Any number of runs on one cluster, under one budget.
///
/// Give it events with [`handle`](Self::handle), then [`poll`](Self::poll) it and carry out the output. Poll again
/// after the next events, and at the latest by [`deadline`](Self::deadline). Time must not go back.
pub struct Engine {
    settings: Settings,
    /// It changes in a round, while the limits are borrowed from the rest.
    policy: RefCell<Box<dyn Policy>>,
    now: Time,
    timers: Timers,
    out: Output,

    runs: BTreeMap<RunId, Run>,
    /// Those of which every instance has its outcome.
    closing: BTreeSet<RunId>,
    queue: Queue,
    draws: draws::Draws,
    order: order::Order,
    estimates: estimates::Estimates,
    shares: shares::Shares,
    feeds: feeds::Feeds,
    arrears: Option<Arrears>,
    /// The room on each host that a gang waits to be offered.
    muster: Option<(TaskKey, Keep)>,
    /// Tasks that no known host could ever take. They stay out of the queue.
    unfit: BTreeMap<TaskKey, Reason>,
    /// Tasks that may have instances which avoid a host.
    shunning: BTreeSet<TaskKey>,
    earmarks: earmark::Earmarks,

    /// Every attempt that may be running.
    live: ById<Attempt>,
    next_attempt: AttemptId,
    ended: BTreeMap<State, u64>,

    budget: budget::Budget,
    metering: metering::Metering,
    capper: Option<Capper>,
    fleet: fleet::Fleet,
    offers: offers::Offers,
    link: recovery::Link,
    held: bool,
    store_writable: bool,
    fault: Option<UnknownIdle>,
}

impl Engine {
    pub fn new(settings: Settings, policy: Box<dyn Policy>, saved: Saved, now: Time) -> Self {
        let mut engine = Self {
            capper: settings.powercap.map(Capper::new),
            feeds: feeds::Feeds::new(&settings.fetch),
            settings,
            policy: RefCell::new(policy),
            now,
            timers: Timers::default(),
            out: Output::default(),
            runs: BTreeMap::new(),
            closing: BTreeSet::new(),
            queue: Queue::default(),
            draws: draws::Draws::default(),
            budget: budget::Budget::default(),
            metering: metering::Metering::default(),
            order: order::Order::default(),
            estimates: estimates::Estimates::default(),
            shares: shares::Shares::default(),
            arrears: None,
            muster: None,
            unfit: BTreeMap::new(),
            shunning: BTreeSet::new(),
            earmarks: earmark::Earmarks::default(),
            live: ById::default(),
            next_attempt: saved.last_attempt + 1,
            ended: BTreeMap::new(),
            fleet: fleet::Fleet::default(),
            offers: offers::Offers::default(),
            link: recovery::Link::default(),
            held: false,
            store_writable: true,
            fault: None,
        };
        engine.restore(saved);
        engine
    }

    pub fn handle(&mut self, event: Event, now: Time) {
        self.now = now;
        match event {
            Event::Connected { framework } => self.on_connected(framework),
            Event::Disconnected => self.on_disconnected(),
            Event::Retired => self.on_retired(),
            Event::Surveyed(survey) => self.on_survey(survey),
            Event::Offers(offers) => self.on_offers(offers),
            Event::Rescinded(offer) => self.offers.rescind(&offer),
            Event::Update(update) => self.on_update(update),
            Event::HostLost(host) => self.on_host_lost(&host),
            Event::Reading(host, reading) => self.on_reading(&host, reading),
            Event::Capped(host, outcome) => self.on_capped(&host, outcome),
            Event::Submit(run) => self.admit(*run),
            Event::Reply(project, reply) => self.on_reply(project, reply),
            Event::Dismiss(run) => self.dismiss(run),
            Event::Cancel { run, task } => self.cancel(run, task),
            Event::Forget(name) => self.forget(&name),
            Event::Budget(budget) => self.on_budget(budget),
            Event::Hold => self.held = true,
            Event::Interrupt => {
                self.held = true;
                self.stop_all(Stop::Interrupted, |_| true);
            }
            Event::Storage { writable } => self.store_writable = writable,
        }
    }

    pub fn handle_all(&mut self, events: Vec<Event>, now: Time) {
        self.prefetch(&events);
        events.into_iter().for_each(|event| self.handle(event, now));
    }

    pub fn poll(&mut self, now: Time) -> Output {
        self.now = now;
        while let Some(timer) = self.timers.pop_due(now) {
            self.fire(timer);
        }
        self.review_meters();
        self.review_caps();
        if self.link.connected {
            self.review_order();
            self.review_cuts();
            self.review_shares();
            self.review_arrears();
            self.review_earmark();
            self.review_muster();
            self.answer_offers();
            self.ask_for_offers();
            self.schedule_survey();
        }
        self.review_feeds();
        std::mem::take(&mut self.out)
    }

    pub fn deadline(&self) -> Option<Time> {
        self.timers.earliest()
    }

    /// Why the engine cannot go on, if it cannot.
    pub fn fault(&self) -> Option<&UnknownIdle> {
        self.fault.as_ref()
    }

    pub fn load(&self) -> Load {
        Load { budget: self.budget.current, ..self.fleet.load }
    }

    fn limits(&self) -> Limits<'_> {
        let load = self.load();
        Limits {
            now: self.now,
            headroom: load.headroom(),
            margins: Load { margin: Watts::ZERO, ..load }.headroom() - load.headroom(),
            cuts: &self.budget.cuts,
            earmark: self.earmarks.current.as_ref(),
            arrears: self.arrears.as_ref(),
            standings: Some(&self.shares.standings),
        }
    }

    fn fire(&mut self, timer: Timer) {
        match timer {
            Timer::Backoff(task, index) => self.release(task, index),
            Timer::Timeout(attempt) => self.stop(attempt, Stop::TimedOut),
            Timer::UnreachableGrace(attempt) => self.ask_after([attempt]),
            Timer::KillAgain(attempt) => self.send_kill(attempt),
            Timer::UnfitGrace(task) => self.give_up(task),
            Timer::Avoidance(host) => self.pardon(&host),
            Timer::Reconcile | Timer::Quiet => self.reconcile(),
            Timer::Survey => self.request_survey(),
            Timer::Earmark => self.drop_earmark(),
            Timer::Schedule => {
                self.follow_schedule();
                self.recount(true, false);
            }
            Timer::Fetch => self.feeds.reconsider(),
            Timer::Energy => self.store_energy(),
            Timer::Arrears => self.arrears = None,
            Timer::Deadline => self.order.invalidate(),
            // These only have to wake `poll`.
            Timer::Revive
            | Timer::EarmarkHold
            | Timer::Muster
            | Timer::NextMuster
            | Timer::Order
            | Timer::Sample
            | Timer::Caps => {}
        }
    }

    /// What keeps every task from starting, if anything does.
    fn pause(&self) -> Option<&'static str> {
        let causes = [
            (!self.link.connected, "no scheduler is connected to the cluster"),
            (self.held || self.fault.is_some(), "the scheduler is stopping"),
            (!self.store_writable, "the state cannot be written"),
            (self.timers.is_set(&Timer::Quiet), "the tasks of a removed framework are being killed"),
        ];
        causes.into_iter().find_map(|(holds, cause)| holds.then_some(cause))
    }

    /// `None` for a task of an earlier run, of which only an unreachable attempt is left.
    fn progress(&self, key: TaskKey) -> Option<&Progress> {
        self.runs.get(&key.run)?.tasks.get(key.index as usize)
    }

    fn progress_mut(&mut self, key: TaskKey) -> Option<&mut Progress> {
        self.runs.get_mut(&key.run)?.tasks.get_mut(key.index as usize)
    }

    fn task(&self, key: TaskKey) -> Option<&Arc<Task>> {
        self.progress(key).map(|progress| &progress.task)
    }

    fn open_instance(&self, key: TaskKey, index: u32) -> Option<&Instance> {
        self.progress(key)?.open.get(&index)
    }
}
