//! The hosts that the engine knows, what they draw, and how it keeps that knowledge fresh.

use std::collections::BTreeSet;

use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use super::caps::Cap;
use super::timers::Timer;
use super::{Attempt, ByHost, Call, Engine, Notice, Record, Survey};
use crate::host::{Host, HostId, Limit};
use crate::placement::{Site, TaskKey};
use crate::power::{Excess, Gauge, Level, Load, Reading};
use crate::resources::Resources;
use crate::units::{Span, Time, Watts};
use crate::workload::Task;

/// Launch failures in a row after which a host is avoided.
const STRIKES: u32 = 3;
const AVOID_FOR: Span = Span::whole(120);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct KnownHost {
    pub host: Host,
    /// Since when the master has not listed it. It counts against the budget until it is known to be gone.
    pub missing_since: Option<Time>,
}

#[derive(Debug)]
pub(super) struct Member {
    pub host: Host,
    missing_since: Option<Time>,
    /// It has been missing for so long that no task should wait for it.
    written_off: bool,
    pub ours: Resources,
    /// Those of our live attempts, in order.
    slots: Vec<(TaskKey, u32)>,
    /// The most that our filters may be hiding.
    pub refused: Option<Resources>,
    strikes: u32,
    pub avoided: bool,
    unreachable: bool,
    /// From its first reading on.
    pub gauge: Option<Box<Gauge>>,
    pub meter_trouble: Option<String>,
    pub excess: Excess,
    pub cap: Box<Cap>,
}

impl Member {
    fn new(KnownHost { host, missing_since }: KnownHost) -> Self {
        let ours = Resources::default();
        Self {
            host,
            missing_since,
            written_off: false,
            ours,
            slots: Vec::new(),
            refused: None,
            strikes: 0,
            avoided: false,
            unreachable: false,
            gauge: None,
            meter_trouble: None,
            excess: Excess::default(),
            cap: Box::default(),
        }
    }

    fn known(&self) -> KnownHost {
        KnownHost { host: self.host.clone(), missing_since: self.missing_since }
    }

    fn count_as_off(&mut self) {
        (self.host.idle, self.host.others_draw) = (Some(Watts::ZERO), Watts::ZERO);
    }

    fn draws_nothing(&self) -> bool {
        self.slots.is_empty() && self.host.idle.unwrap_or_default() + self.host.others_draw == Watts::ZERO
    }

    pub fn reading(&self) -> Option<&Reading> {
        self.gauge.as_ref()?.recent.back()
    }

    pub fn is_listed(&self) -> bool {
        self.missing_since.is_none()
    }

    pub fn is_usable(&self) -> bool {
        self.host.online && !self.avoided
    }

    /// The lowest that no live attempt of `task` has here.
    pub fn free_slot(&self, task: TaskKey) -> u32 {
        let taken = &self.slots[self.slots.partition_point(|(of, _)| *of < task)..];
        (0..).zip(taken).take_while(|(slot, taken)| **taken == (task, *slot)).count() as u32
    }

    /// What is free by our books, whether or not it is on offer.
    pub fn free(&self) -> Resources {
        self.host.total - self.host.others - self.ours
    }
}

#[derive(Debug, Default)]
pub(super) struct Fleet {
    /// In the order that they joined.
    pub members: ByHost<Member>,
    /// Without the budget.
    pub load: Load,
    elsewhere: Watts,
    has_configured_limits: bool,
    surveyed: Option<Time>,
    ever_surveyed: bool,
    surveying: bool,
    over_budget: bool,
}

impl Fleet {
    pub fn restore(&mut self, hosts: Vec<KnownHost>) {
        self.members = hosts.into_iter().map(|known| (known.host.id.clone(), Member::new(known))).collect();
        self.add_up();
    }

    fn add_up(&mut self) {
        let hosts = || self.members.values().map(|member| &member.host);
        self.load.idle = hosts().filter_map(|host| host.idle).sum();
        self.load.others = hosts().map(|host| host.others_draw).sum::<Watts>() + self.elsewhere;
        self.has_configured_limits = hosts().any(|host| host.limit == Limit::Configured);
    }

    pub fn add(&mut self, attempt: &Attempt) {
        self.load.ours += attempt.need.watts;
        if let Some(member) = self.members.get_mut(&attempt.host) {
            member.ours += attempt.need;
            let slot = (attempt.task, attempt.slot);
            member.slots.insert(member.slots.partition_point(|taken| *taken < slot), slot);
        }
    }

    pub fn remove(&mut self, attempt: &Attempt) {
        self.load.ours -= attempt.need.watts;
        if let Some(member) = self.members.get_mut(&attempt.host) {
            member.ours -= attempt.need;
            if let Ok(position) = member.slots.binary_search(&(attempt.task, attempt.slot)) {
                member.slots.remove(position);
            }
        }
    }

    /// Gives what it was before.
    pub fn set_excess(&mut self, id: &HostId, excess: Excess) -> Excess {
        let Some(member) = self.members.get_mut(id) else { return excess };
        let (before, load) = (std::mem::replace(&mut member.excess, excess), &mut self.load);
        load.ours = load.ours + excess.surplus - before.surplus;
        load.margin = load.margin + excess.margin - before.margin;
        load.unlisted = load.unlisted + excess.unlisted - before.unlisted;
        before
    }

    /// Says whether this is news.
    pub fn note_unreachable(&mut self, host: &HostId) -> bool {
        self.members.get_mut(host).is_some_and(|member| !std::mem::replace(&mut member.unreachable, true))
    }

    pub fn note_reachable(&mut self, host: &HostId) {
        if let Some(member) = self.members.get_mut(host) {
            member.unreachable = false;
        }
    }

    pub fn is_surveyed(&self) -> bool {
        self.surveyed.is_some()
    }

    pub fn doubt_survey(&mut self) {
        (self.surveyed, self.surveying) = (None, false);
    }

    pub fn missing(&self) -> impl Iterator<Item = &Host> {
        self.members.values().filter(|member| !member.is_listed()).map(|member| &member.host)
    }

    /// The hosts that are there, or may yet come back.
    pub fn expected(&self) -> impl Iterator<Item = &Host> {
        self.members.values().filter(|member| !member.written_off).map(|member| &member.host)
    }

    pub fn could_ever_take(&self, task: &Task, load: Load) -> impl Iterator<Item = &Host> {
        let headroom = load.for_tasks();
        self.expected().filter(move |host| {
            let need = task.need_on(host);
            task.selector.admits(host) && need.fits_in(&host.total) && need.watts <= headroom
        })
    }
}

impl Engine {
    /// A host as placement sees it when `offered` is on offer.
    pub(super) fn site<'a>(&'a self, member: &'a Member, offered: Resources) -> Site<'a> {
        let (host, busy) = (&member.host, member.ours + member.host.others != Resources::default());
        let room = host.room(offered, member.ours.watts, member.excess.surplus + member.excess.unlisted);
        Site {
            host,
            room,
            time_left: host.time_left(self.now),
            busy,
            margin: member.reading().map(|_| &self.metering.margin),
        }
    }

    /// Whether there is a limit on power that the cluster knows nothing of.
    pub(super) fn power_is_ours_to_keep(&self) -> bool {
        self.budget.current.is_some() || self.fleet.has_configured_limits
    }

    /// A survey of a large cluster costs its master more, so it is made less often.
    fn survey_step(&self) -> Span {
        Span::from_thousandths(self.fleet.members.len().max(500) as i64)
    }

    /// Whether we know enough of other frameworks' draw to launch.
    pub(super) fn survey_is_fresh(&self) -> bool {
        let can_go_stale = self.settings.shared && self.power_is_ours_to_keep();
        self.fleet.surveyed.is_some_and(|at| !can_go_stale || self.now - at <= self.survey_step())
    }

    pub(super) fn request_survey(&mut self) {
        if self.link.connected && !std::mem::replace(&mut self.fleet.surveying, true) {
            self.timers.clear(Timer::Survey);
            self.out.calls.push(Call::Survey);
        }
    }

    pub(super) fn schedule_survey(&mut self) {
        let Some(last) = self.fleet.surveyed.filter(|_| self.settings.shared && !self.fleet.surveying) else { return };
        // Nothing tells us when another framework's task ends, so look often while that could let one of ours start.
        let waiting = self.queue.first_waiting(self.queue.all()).is_some();
        let eager = waiting && self.power_is_ours_to_keep() && self.fleet.load.others > Watts::ZERO;
        let steps = if eager || !self.unfit.is_empty() { 1 } else { 10 };
        self.timers.set(Timer::Survey, last + self.survey_step().times(steps));
    }

    pub(super) fn on_survey(&mut self, Survey { mut hosts, elsewhere }: Survey) {
        let first = !self.fleet.is_surveyed();
        (self.fleet.surveyed, self.fleet.surveying, self.fleet.elsewhere) = (Some(self.now), false, elsewhere);
        if !std::mem::replace(&mut self.fleet.ever_surveyed, true) {
            self.note_unused_figures(&hosts);
        }
        for host in &mut hosts {
            if let Err(fault) = self.settings.figures.complete(host, self.budget.current) {
                self.fault = Some(fault);
            }
        }
        let mut reshaped = self.mark_missing(&hosts);
        for host in hosts {
            reshaped |= self.take_in(host);
        }
        self.recount(first, reshaped);
        self.decline_strangers();
    }

    /// Says whether the host is new, or has changed in what it could ever take.
    fn take_in(&mut self, mut host: Host) -> bool {
        let Some(member) = self.fleet.members.get_mut(&host.id) else {
            let known = KnownHost { host, missing_since: None };
            self.out.records.push(Record::Host(known.host.id.clone(), Some(known.clone())));
            self.fleet.members.insert(known.host.id.clone(), Member::new(known));
            return true;
        };
        let old = &member.host;
        host.maintenance = host.maintenance.or(old.maintenance);
        if !host.online {
            // A new leader knows nothing yet of what runs there.
            host.others_draw = host.others_draw.max(old.others_draw);
        }
        if host == *old && member.is_listed() {
            return false;
        }
        let reshaped = (old.total, old.idle, &old.attributes) != (host.total, host.idle, &host.attributes);
        let (is_back, was_written_off) = (host.online && !old.online, std::mem::take(&mut member.written_off));
        (member.host, member.missing_since) = (host, None);
        self.out.records.push(Record::Host(member.host.id.clone(), Some(member.known())));
        self.offers.reconsider();
        if is_back {
            // It reports the attempts that it has, and is silent on those that it has not.
            let id = member.host.id.clone();
            self.ask_after_host(&id);
        }
        reshaped || was_written_off
    }

    /// Says whether any host is no longer to be waited for.
    fn mark_missing(&mut self, listed: &[Host]) -> bool {
        let ids: HashSet<_> = listed.iter().map(|host| &host.id).collect();
        let names: HashSet<_> = listed.iter().map(|host| &host.name).collect();
        let (mut any_written_off, mut newly_missing) = (false, Vec::new());
        for member in self.fleet.members.values_mut().filter(|member| !ids.contains(&member.host.id)) {
            let before = member.known();
            newly_missing.extend(member.is_listed().then(|| member.host.id.clone()));
            let since = *member.missing_since.get_or_insert(self.now);
            member.host.online = false;
            // The same machine is back under a new id, and is counted there.
            let replaced = names.contains(&member.host.name);
            if replaced {
                member.count_as_off();
            }
            if replaced || self.now - since >= self.settings.unreachable_grace {
                any_written_off |= !std::mem::replace(&mut member.written_off, true);
            }
            if member.known() != before {
                self.out.records.push(Record::Host(member.host.id.clone(), Some(member.known())));
            }
        }
        newly_missing.iter().for_each(|id| self.drop_meter(id));
        let gone = |_: &HostId, member: &mut Member| member.written_off && member.draws_nothing();
        self.out.records.extend(self.fleet.members.extract_if(.., gone).map(|(id, _)| Record::Host(id, None)));
        self.ask_if_gone(newly_missing);
        any_written_off
    }

    pub(super) fn on_host_gone(&mut self, id: &HostId) {
        if let Some(member) = self.fleet.members.get_mut(id).filter(|member| !member.is_listed()) {
            member.count_as_off();
            self.out.records.push(Record::Host(id.clone(), Some(member.known())));
            self.recount(false, false);
        }
    }

    pub(super) fn drop_hosts(&mut self, hosts: &BTreeSet<HostId>) {
        hosts.iter().for_each(|id| _ = self.fleet.set_excess(id, Excess::default()));
        self.fleet.members.retain(|id, _| !hosts.contains(id));
        self.out.records.extend(hosts.iter().map(|id| Record::Host(id.clone(), None)));
        self.recount(false, true);
    }

    pub(super) fn resurvey(&mut self) {
        self.fleet.surveyed = None;
        self.request_survey();
    }

    pub(super) fn level(&self) -> Level {
        let capacity = self.fleet.expected().map(|host| host.total).sum::<Resources>().each_min(Resources::UNLIMITED);
        Level { at: self.now, load: self.load(), capacity }
    }

    pub(super) fn recount(&mut self, afresh: bool, reshaped: bool) {
        self.feeds.reconsider();
        let before = self.load();
        self.fleet.add_up();
        let load = self.load();
        if afresh || reshaped || load != before {
            let level = self.level();
            self.out.records.extend(self.runs.keys().map(|&run| Record::Level(run, level)));
            self.offers.reconsider();
        }
        self.warn_if_over_budget();
        if self.fleet.is_surveyed() && (afresh || reshaped || load.idle != before.idle) {
            self.review_fit();
        }
    }

    /// Readings near the budget would otherwise have it said again and again.
    pub(super) fn warn_if_over_budget(&mut self) {
        let load = self.load();
        let is_over = |budget: Watts| load.total() - load.margin > budget && load.idle <= budget;
        let over = load
            .budget
            .is_some_and(|budget| is_over(if self.fleet.over_budget { budget.scaled(0.95) } else { budget }));
        self.out.notices.extend((over && !self.fleet.over_budget).then_some(Notice::OverBudget(load)));
        self.fleet.over_budget = over;
    }

    /// Counts a failed launch against a host. The last host in good standing is never avoided.
    pub(super) fn blame(&mut self, id: &HostId) {
        let is_better = |other: &Member| other.host.id != *id && other.is_usable() && other.strikes < STRIKES;
        let has_better = self.fleet.members.values().any(is_better);
        let Some(member) = self.fleet.members.get_mut(id) else { return };
        member.strikes += 1;
        if member.strikes >= STRIKES && has_better && !std::mem::replace(&mut member.avoided, true) {
            self.timers.set(Timer::Avoidance(id.clone()), self.now + AVOID_FOR);
            self.out.notices.push(Notice::Avoiding { host: member.host.name.clone(), span: AVOID_FOR });
        }
    }

    pub(super) fn pardon(&mut self, id: &HostId) {
        let Some(member) = self.fleet.members.get_mut(id) else { return };
        member.strikes = 0;
        if std::mem::take(&mut member.avoided) {
            self.timers.clear(Timer::Avoidance(id.clone()));
            self.offers.reconsider();
        }
    }
}
