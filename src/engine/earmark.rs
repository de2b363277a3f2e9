//! Keeping budget and hosts for a task or gang that has waited too long or is due, so that small tasks cannot starve it.

use std::cmp::Reverse;

use super::Engine;
use super::room::Opening;
use super::timers::Timer;
use crate::host::HostId;
use crate::placement::{self, Earmark, Entry, Keep, TaskKey, Tier};
use crate::resources::Resources;
use crate::units::{Span, Time, Watts};

/// Starved tasks that are looked at in one search, before it is put off.
const CANDIDATES: usize = 32;

/// Draining a host and jumping the queue both cost throughput, and back to back they would serve a long queue by size
/// alone. So while tasks go on starving, each pause between earmarks is this many times the one before...
const PAUSE_GROWTH: i64 = 3;
/// ...up to this many times what the last earmark cost.
const PAUSE_PER_COST: i64 = 50;

/// In place of any other, while a task waits that is about to miss its deadline.
const URGENT_PAUSE: Span = Span::whole(1);

#[derive(Debug, Default)]
pub(super) struct Earmarks {
    pub current: Option<Earmark>,
    /// Since when one has been in force without a break, and when it was first due.
    spell: Option<(Time, Time)>,
    pause: Option<Pause>,
    /// All that the current one needs of the budget.
    watts: Watts,
    has_urgent: bool,
}

#[derive(Debug, Clone, Copy)]
struct Pause {
    length: Span,
    until: Time,
    /// A higher priority need not wait.
    tier: Tier,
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
        let Some((earmark, watts)) = self.choose_earmark() else { return self.release_earmark() };
        // It is never put off, or tasks that overrun could fill in for ever.
        let (_, due) = *self.earmarks.spell.get_or_insert((self.now, earmark.due));
        self.earmarks.watts = watts;
        self.earmarks.current = Some(Earmark { due: earmark.due.min(due), ..earmark });
        // It is chosen anew now and then, because its host may turn out to be a poor choice.
        self.timers.set(Timer::Earmark, self.now + patience.max(Span::whole(1)));
        self.timers.set(Timer::EarmarkHold, self.now + fraction(patience, 5));
    }

    /// After the queue is sorted: a task that is about to miss its deadline does not wait for the next choice.
    pub(super) fn hurry_earmark(&mut self) {
        self.earmarks.has_urgent = self.queue.lanes().iter().any(|lane| lane.project.is_none());
        let current = self.earmarks.current.as_ref().and_then(|earmark| self.queue.waiting(earmark.task));
        if self.earmarks.has_urgent && current.is_none_or(|entry| entry.urgent.is_none()) {
            self.timers.bring_forward(Timer::Earmark, self.now + URGENT_PAUSE);
        }
    }

    pub(super) fn drop_earmark(&mut self) {
        if self.earmarks.current.take().is_some() {
            self.offers.reconsider();
        }
    }

    fn release_earmark(&mut self) {
        self.drop_earmark();
        self.earmarks.spell = None;
        let pause = if self.urgent_waits() { URGENT_PAUSE } else { fraction(self.settings.starvation, 10) };
        self.timers.set(Timer::Earmark, self.now + pause);
    }

    fn urgent_waits(&self) -> bool {
        self.earmarks.has_urgent && self.queue.first_of_lanes().any(|entry| entry.urgent.is_some())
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
            if entry.urgent.is_none() {
                self.earmarks.pause = Some(Pause { length, until: self.now + length, tier: entry.tier() });
            }
            self.release_earmark();
        }
    }

    /// Once its hosts have room, an earmark keeps all the watts that it needs.
    pub(super) fn note_room_on(&mut self, host: &HostId) {
        let Some(Earmark { keep, .. }) = self.earmarks.current.as_mut() else { return };
        let rooms = keep.rooms.get(host).zip(self.fleet.members.get(host));
        if rooms.is_some_and(|(need, member)| need.fits_in(&member.free())) {
            keep.watts = self.earmarks.watts;
        }
    }

    fn restart_wait(&mut self, task: TaskKey) {
        if let Some(position) = self.queue.position(task) {
            self.queue.update(position, |entry| entry.since = self.now);
        }
    }

    /// Whether to hold offers that are not yet enough for the earmarked task or gang, lest another framework take them.
    pub(super) fn gathers_for_earmark(&self, host: &HostId, offered: Resources) -> bool {
        let room = self.fleet.members[host].host.room(offered, Watts::ZERO, Watts::ZERO);
        let lacks = |keep: &Keep| keep.rooms.get(host).is_some_and(|need| keep.rooms.len() > 1 || !need.fits_in(&room));
        self.settings.shared
            && self.timers.is_set(&Timer::EarmarkHold)
            && self.earmarks.current.as_ref().is_some_and(|earmark| lacks(&earmark.keep))
    }

    /// Those that may have the earmark now, the most urgent first.
    fn starved(&self) -> Option<Vec<&Entry>> {
        let floor = self.earmarks.pause.filter(|pause| self.now < pause.until).map(|pause| pause.tier);
        let is_entitled = |entry: &&Entry| floor.is_none_or(|floor| entry.tier() < floor);
        // The first to wait has the highest tier.
        self.queue.iter_waiting().next().filter(|first| is_entitled(first) || self.urgent_waits())?;
        let has_starved = |entry: &&Entry| self.now - entry.since >= self.settings.starvation && is_entitled(entry);
        let waiting = self.queue.entries().iter().filter(|entry| entry.waiting > 0);
        let mut starved: Vec<_> = waiting.filter(|entry| entry.urgent.is_some() || has_starved(entry)).collect();
        if starved.is_empty() {
            return None;
        }
        let capacity = placement::capacity(self.fleet.expected(), self.load().for_tasks());
        let members = |entry: &Entry| entry.task.gang.as_ref().map_or(1, |gang| gang.size);
        // The bits of a float that is not negative sort as the float does.
        let size = |entry: &Entry| entry.task.need.times(members(entry)).dominant_share_of(&capacity).to_bits();
        let urgency = |entry: &&Entry| {
            (entry.tier(), entry.urgent.is_none(), entry.urgent, Reverse(size(entry)), entry.since, entry.key)
        };
        if starved.len() > CANDIDATES {
            starved.select_nth_unstable_by_key(CANDIDATES, urgency);
            starved.truncate(CANDIDATES);
        }
        starved.sort_by_key(urgency);
        Some(starved)
    }

    /// With all the watts that it needs. It keeps none yet that the last attempt in its way will free.
    fn choose_earmark(&mut self) -> Option<(Earmark, Watts)> {
        let starved = self.starved()?;
        let (prospect, mut hopeless) = (self.prospect(|_| true), Vec::new());
        let chosen = starved.into_iter().find_map(|entry| {
            let opening = prospect.opening(entry, 1);
            hopeless.extend(opening.is_none().then_some(entry.key));
            Some((entry.key, opening?))
        });
        for task in hopeless {
            self.restart_wait(task);
        }
        let (task, Opening { keep, wait, freed_last }) = chosen?;
        let watts = keep.watts;
        Some((Earmark { task, keep: Keep { watts: watts - freed_last, ..keep }, due: self.now + wait }, watts))
    }
}

fn fraction(span: Span, parts: i64) -> Span {
    Span::from_thousandths((span.thousandths() / parts).max(1))
}
