//! What binds all hosts together: the budget now and later, and what is kept for those who have been passed over.

use std::collections::BTreeMap;

use super::{Entry, Queue, Site, Standings, TaskKey};
use crate::host::{Host, HostId};
use crate::resources::Resources;
use crate::units::{Span, Time, Watts};
use crate::workload::{Basis, Project};

#[derive(Debug, Clone, Copy)]
pub struct Limits<'a> {
    pub now: Time,
    /// What is left of the power budget.
    pub headroom: Watts,
    /// What it keeps free as margins, which will go as soon as their attempts are measured.
    pub margins: Watts,
    /// In order of time.
    pub cuts: &'a [Cut],
    pub earmark: Option<&'a Earmark>,
    pub arrears: Option<&'a Arrears>,
    /// Without them, projects take equal turns.
    pub standings: Option<&'a Standings>,
}

/// A lower budget that is to come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Cut {
    pub at: Time,
    pub budget: Watts,
    /// What it leaves beside all that is expected to run then.
    pub headroom: Watts,
}

/// Budget and room that others must leave free.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Keep {
    pub rooms: BTreeMap<HostId, Resources>,
    pub watts: Watts,
}

/// What is kept for a task, or its gang, that has waited too long. It binds no task of higher priority.
#[derive(Debug, Clone, PartialEq)]
pub struct Earmark {
    pub task: TaskKey,
    pub keep: Keep,
    /// When the room and the budget are expected to be free. A task that will have ended by then is not bound.
    pub due: Time,
}

/// What is kept for a project that is behind its share, so that smaller tasks of others cannot take each freed core.
#[derive(Debug, Clone, PartialEq)]
pub struct Arrears {
    pub project: Project,
    /// Its task that is next.
    pub task: TaskKey,
    pub keep: Keep,
}

/// How much more than it declares an unmeasured task may turn out to draw, as a part of what it declares.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Margin {
    /// For a task of which there is one instance, and for the first of several.
    pub lone: f64,
    pub repeated: f64,
    /// All that the budget could leave for our tasks. No margin takes a task past it, or the task could never run.
    pub ceiling: Watts,
}

impl Margin {
    pub(super) fn of(&self, entry: &Entry, host: &Host) -> Watts {
        let is_first = entry.task.instances > 1 && entry.waiting == entry.task.instances && entry.task.gang.is_none();
        match entry.task.watts_on(host.class()) {
            (_, Basis::Measured) => Watts::ZERO,
            (watts, _) => watts
                .scaled(if entry.repeats && !is_first { self.repeated } else { self.lone })
                .min(self.ceiling - watts),
        }
    }
}

/// One way for a task to be allowed: by ending in time, and by leaving what is kept.
#[derive(Debug, Clone, Copy)]
pub(super) struct Way<'a> {
    pub headroom: Watts,
    time_left: Span,
    keeps: [Option<&'a Keep>; 2],
}

impl<'a> Way<'a> {
    fn leaving(mut self, slot: usize, keep: Option<&'a Keep>) -> Self {
        self.keeps[slot] = keep;
        self.headroom -= keep.map_or(Watts::ZERO, |keep| keep.watts);
        self
    }

    /// What there is of a site by this way.
    pub fn view<'s>(&self, mut site: Site<'s>) -> Site<'s> {
        site.time_left = site.time_left.min(self.time_left);
        for kept in self.keeps.iter().flatten().filter_map(|keep| keep.rooms.get(&site.host.id)) {
            site.room -= *kept;
        }
        site
    }
}

impl<'a> Limits<'a> {
    /// No budget, and nothing kept.
    pub fn none(now: Time) -> Self {
        Self {
            now,
            headroom: Watts::UNLIMITED,
            margins: Watts::ZERO,
            cuts: &[],
            earmark: None,
            arrears: None,
            standings: None,
        }
    }

    /// For a task that the earmark and the arrears bind. It may end before any cut, or fit under it. And it may
    /// leave what is earmarked, or end before that is due.
    pub(super) fn ways(self) -> impl Iterator<Item = Way<'a>> {
        let choices = if self.earmark.is_some() { 2 } else { 1 };
        (0..(self.cuts.len() + 1) * choices).map(move |number| {
            let (crossed, ahead) = self.cuts.split_at(number >> (choices - 1));
            let headroom = crossed.iter().map(|cut| cut.headroom).fold(self.headroom, Watts::min);
            let time_left = ahead.first().map_or(Span::UNLIMITED, |cut| cut.at - self.now);
            let way = Way { headroom, time_left, keeps: [None; 2] }.leaving(0, self.arrears.map(|owed| &owed.keep));
            match self.earmark {
                Some(earmark) if number % 2 == 1 => Way { time_left: time_left.min(earmark.due - self.now), ..way },
                earmark => way.leaving(1, earmark.map(|earmark| &earmark.keep)),
            }
        })
    }

    /// With nothing kept for anyone.
    pub fn unkept(self) -> Self {
        Self { earmark: None, arrears: None, ..self }
    }

    /// As they bind `entry`.
    pub fn for_entry(self, entry: &Entry, queue: &Queue) -> Self {
        let binds = |key| queue.waiting(key).filter(|other| other.tier() <= entry.tier());
        let is_other = |other: &Entry| other.key != entry.key && !other.is_in_gang_with(entry);
        let is_rival = |owed: &&Arrears| owed.project != entry.task.project && entry.urgent.is_none();
        Self {
            earmark: self.earmark.filter(|earmark| binds(earmark.task).is_some_and(is_other)),
            arrears: self.arrears.filter(|owed| binds(owed.task).is_some()).filter(is_rival),
            ..self
        }
    }

    /// What an instance of `entry` would take on `site`, if it may start there.
    pub fn admit(self, entry: &Entry, site: &Site<'_>) -> Option<Resources> {
        self.ways().find_map(|way| way.view(*site).admits(entry, way.headroom))
    }

    /// Whether a round would find any waiting task, gangs aside, that fits `site`. Arrears pass too soon to count.
    pub fn allow_any_on(self, queue: &Queue, site: &Site<'_>) -> bool {
        let first = |limits: Self| {
            limits.ways().filter_map(|way| queue.first_fit(queue.all(), &way.view(*site), way.headroom)).min()
        };
        let Some(position) = first(self.unkept()) else { return false };
        let Some(starved) = self.earmark.and_then(|earmark| queue.waiting(earmark.task)) else { return true };
        queue[position].tier() < starved.tier()
            || starved.task.gang.is_none() && self.unkept().admit(starved, site).is_some()
            || first(Self { arrears: None, ..self }).is_some()
    }

    /// False only if the budget leaves nothing for any waiting task, wherever it might run.
    pub fn may_afford_any(&self, queue: &Queue) -> bool {
        let affords = |positions, watts| queue.has_any_within(positions, watts);
        let due = self.earmark.filter(|earmark| earmark.due <= self.now);
        match due.and_then(|earmark| Some((earmark, queue.position(earmark.task)?))) {
            None => affords(queue.all(), self.headroom),
            Some((earmark, starved)) => {
                affords(starved..starved + 1, self.headroom)
                    || affords(0..queue.tier_of(starved)[0].positions.start, self.headroom)
                    || affords(queue.all(), self.headroom - earmark.keep.watts)
            }
        }
    }
}
