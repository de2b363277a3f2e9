//! Keeping budget and a host for a task that has waited too long, so that small tasks cannot starve it.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::timers::Timer;
use super::{Attempt, Engine, State};
use crate::host::HostId;
use crate::placement::{Earmark, Entry, Site, TaskKey};
use crate::power::{Level, Load};
use crate::resources::Resources;
use crate::units::{Span, Time, Watts};

/// Starved tasks that are looked at in one search, before it is put off.
const CANDIDATES: usize = 32;

/// Draining a host and jumping the queue both cost throughput, and back to back they would serve a long queue by size
/// alone. So while tasks go on starving, each pause between earmarks is this many times the one before...
const PAUSE_GROWTH: i64 = 3;
/// ...up to this many times what the last earmark cost.
const PAUSE_PER_COST: i64 = 50;

#[derive(Debug, Default)]
pub(super) struct Earmarks {
    pub current: Option<Earmark>,
    /// Since when one has been in force without a break, and when it was first due.
    spell: Option<(Time, Time)>,
    pause: Option<Pause>,
}

#[derive(Debug, Clone, Copy)]
struct Pause {
    length: Span,
    until: Time,
    /// A higher priority need not wait.
    priority: i32,
}

impl Engine {
    /// One task has the earmark at a time, so two can never block each other.
    pub(super) fn review_earmark(&mut self) {
        if self.earmarks.current.as_ref().is_some_and(|earmark| self.queue.waiting(earmark.task).is_none()) {
            self.release_earmark();
        }
        if self.earmarks.current.is_some() || self.timers.is_set(&Timer::Earmark) || !self.fleet.is_surveyed() {
            return;
        }
        let patience = self.settings.starvation;
        let Some(earmark) = self.choose_earmark() else { return self.release_earmark() };
        // It is never put off, or tasks that overrun could fill in for ever.
        let (_, due) = *self.earmarks.spell.get_or_insert((self.now, earmark.due));
        self.earmarks.current = Some(Earmark { due: earmark.due.min(due), ..earmark });
        // It is chosen anew now and then, because its host may turn out to be a poor choice.
        self.timers.set(Timer::Earmark, self.now + patience.max(Span::whole(1)));
        self.timers.set(Timer::EarmarkHold, self.now + fraction(patience, 5));
    }

    pub(super) fn drop_earmark(&mut self) {
        if self.earmarks.current.take().is_some() {
            self.offers.reconsider();
        }
    }

    fn release_earmark(&mut self) {
        self.drop_earmark();
        self.earmarks.spell = None;
        self.timers.set(Timer::Earmark, self.now + fraction(self.settings.starvation, 10));
    }

    pub(super) fn note_start(&mut self, task: TaskKey) {
        self.refresh(task);
        self.restart_wait(task);
        let served = self.earmarks.current.as_ref().filter(|earmark| earmark.task == task).and(self.earmarks.spell);
        if let Some(((since, _), position)) = served.zip(self.queue.position(task)) {
            let entry = &self.queue[position];
            let cost = (self.now - since) + entry.runtime.unwrap_or_default();
            let (patience, shortest) = (self.settings.starvation, fraction(self.settings.starvation, 10));
            let last = self.earmarks.pause.filter(|last| since - last.until <= patience.max(last.length));
            let length = last
                .map_or(shortest, |last| last.length.times(PAUSE_GROWTH).min(cost.times(PAUSE_PER_COST)).max(shortest));
            self.earmarks.pause = Some(Pause { length, until: self.now + length, priority: entry.task.priority });
            self.release_earmark();
        }
    }

    /// Once its host has room, an earmark keeps all the watts that it needs.
    pub(super) fn note_room_on(&mut self, host: &HostId) {
        let Some(earmark) = self.earmarks.current.as_mut().filter(|earmark| earmark.host == *host) else { return };
        if self.fleet.members.get(host).is_some_and(|member| earmark.need.fits_in(&member.free())) {
            earmark.watts = earmark.need.watts;
        }
    }

    fn restart_wait(&mut self, task: TaskKey) {
        if let Some(position) = self.queue.position(task) {
            self.queue.update(position, |entry| entry.since = self.now);
        }
    }

    /// Whether to hold offers that are too small for the earmarked task, lest another framework take them.
    pub(super) fn gathers_for_earmark(&self, host: &HostId, offered: Resources) -> bool {
        let too_small =
            |earmark: &Earmark| !earmark.need.fits_in(&self.fleet.members[host].host.room(offered, Watts::ZERO));
        self.settings.shared
            && self.timers.is_set(&Timer::EarmarkHold)
            && self.earmarks.current.as_ref().is_some_and(|earmark| earmark.host == *host && too_small(earmark))
    }

    /// Those that may have the earmark now, the most urgent first.
    fn starved(&self) -> Option<Vec<&Entry>> {
        let floor = self.earmarks.pause.filter(|pause| self.now < pause.until).map(|pause| pause.priority);
        let is_entitled = |entry: &&Entry| Some(entry.task.priority) > floor;
        // The first to wait has the highest priority.
        self.queue.iter_waiting().next().filter(is_entitled)?;
        let has_starved = |entry: &&Entry| entry.waiting > 0 && self.now - entry.since >= self.settings.starvation;
        let mut starved: Vec<_> = self.queue.entries().iter().filter(has_starved).filter(is_entitled).collect();
        if starved.is_empty() {
            return None;
        }
        let Level { capacity, load, .. } = self.level();
        let capacity = capacity.with_watts(capacity.watts.min(load.for_tasks()));
        // The bits of a float that is not negative sort as the float does.
        let size = |entry: &Entry| entry.task.need.shares_of(&capacity).into_iter().fold(0.0, f64::max).to_bits();
        let urgency = |entry: &&Entry| (Reverse(entry.task.priority), Reverse(size(entry)), entry.since, entry.key);
        if starved.len() > CANDIDATES {
            starved.select_nth_unstable_by_key(CANDIDATES, urgency);
            starved.truncate(CANDIDATES);
        }
        starved.sort_by_key(urgency);
        Some(starved)
    }

    fn choose_earmark(&mut self) -> Option<Earmark> {
        let (starved, load) = (self.starved()?, self.load());
        let (stuck, ending): (Vec<_>, Vec<_>) =
            self.live.values().partition(|attempt| attempt.state == State::Unreachable);
        let mut everywhere: Vec<_> = ending.into_iter().map(|attempt| (self.time_to_go(attempt), attempt)).collect();
        everywhere.sort_by_key(|(left, _)| *left);
        let mut on_host: HashMap<&HostId, Vec<_>> = HashMap::default();
        everywhere.iter().for_each(|ending| on_host.entry(&ending.1.host).or_default().push(*ending));
        // Only what our own attempts will free is worth waiting for.
        let headroom = Load { ours: stuck.iter().map(|attempt| attempt.need.watts).sum(), ..load }.headroom();
        let earmark_for = |entry: &Entry| {
            let hosts = self.fleet.members.values().filter(|member| member.is_usable()).filter_map(|member| {
                let (host, now) = (&member.host, member.site(member.free(), self.now));
                let drained = Site { room: host.room(host.total - host.others, Watts::ZERO), ..now };
                let need = drained.admits(entry, headroom)?;
                let (wait, freed) = time_to_fit(need, now.room, on_host.get(&host.id).map_or(&[], Vec::as_slice));
                Some(Earmark {
                    task: entry.key,
                    host: host.id.clone(),
                    need,
                    watts: need.watts - freed,
                    due: self.now + wait,
                })
            });
            let earmark = hosts.min_by_key(|earmark| earmark.due)?;
            let budget_free =
                self.now + time_to_fit(earmark.need, Resources::UNLIMITED.with_watts(load.headroom()), &everywhere).0;
            Some(Earmark { due: earmark.due.max(budget_free), ..earmark })
        };
        let mut hopeless = Vec::new();
        let chosen = starved.into_iter().find_map(|entry| {
            let earmark = earmark_for(entry);
            hopeless.extend(earmark.is_none().then_some(entry.key));
            earmark
        });
        for task in hopeless {
            self.restart_wait(task);
        }
        chosen
    }

    /// With no better figure, an attempt is expected to run as long again as it has.
    fn time_to_go(&self, attempt: &Attempt) -> Span {
        let elapsed = self.now - attempt.launched;
        let runtime = self
            .queue
            .position(attempt.task)
            .and_then(|position| self.queue[position].runtime)
            .filter(|&runtime| runtime > elapsed);
        runtime.map_or(elapsed, |runtime| runtime - elapsed)
    }
}

fn fraction(span: Span, parts: i64) -> Span {
    Span::from_thousandths((span.thousandths() / parts).max(1))
}

/// How long until `need` fits, as attempts end in the order given, and the watts of the last that it waits for.
fn time_to_fit(need: Resources, mut room: Resources, attempts: &[(Span, &Attempt)]) -> (Span, Watts) {
    let mut last = (Span::ZERO, Watts::ZERO);
    for &(left, attempt) in attempts {
        if need.fits_in(&room) {
            break;
        }
        (last, room) = ((left, attempt.need.watts), room + attempt.need);
    }
    last
}
