//! When running tasks give way to a limit that is exceeded or about to fall, and when paused ones go on.

mod victims;

use std::collections::BTreeMap;
use std::iter::empty;

use self::victims::Victim;
use super::caps::Caps;
use super::context::Context;
use super::state::State;
use super::{AttemptId, Notice, ShedMode};
use crate::power::{LimitKey, Margins, Standing};
use crate::units::{Span, Time, Watts};
use crate::workload::Task;

const REVIEW_INTERVAL: Span = Span::whole(1);
/// An excess that no lower limit has caused may be a burst, so it must last this long before a task is paused. Before
/// one is stopped it must outlast a warm-up too, so that the task does not start again by a wrong figure.
const PERSISTENCE: Span = Span::whole(2);
/// Caps go first. They have this long to act, or the longer time while one has been asked for and not answered.
const CAP_TIME: Span = Span::whole(2);
const SLOW_CAP_TIME: Span = Span::whole(10);
/// Tasks are shed this long before a known fall of a limit, beyond their `kill_grace`.
const LEAD: Span = Span::whole(2);
/// No task goes on sooner than this after a pause, so that the meters can show what the pause has changed.
const MIN_PAUSE: Span = Span::whole(3);

#[derive(Debug)]
pub(super) struct Shedder {
    mode: ShedMode,
    warm_up: Span,
    /// Each limit that is exceeded: since when, and from when tasks may be shed for it.
    excesses: BTreeMap<LimitKey, (Time, Time)>,
    /// When the user or a schedule last changed a limit.
    limit_changed: Option<Time>,
    /// The longest of any task that has been seen.
    longest_grace: Span,
    next_resume: Time,
    /// Whether a paused task waits for watts that the limits can give. It goes before all new ones.
    awaits_room: bool,
}

impl Shedder {
    pub(super) fn new(mode: ShedMode, warm_up: Span) -> Self {
        Self {
            mode,
            warm_up,
            excesses: BTreeMap::new(),
            limit_changed: None,
            longest_grace: Span::ZERO,
            next_resume: Time::default(),
            awaits_room: false,
        }
    }

    pub(super) fn pauses(&self) -> bool {
        self.mode == ShedMode::Pause
    }

    pub(super) fn awaits_room(&self) -> bool {
        self.awaits_room
    }

    pub(super) fn note_tasks<'t>(&mut self, tasks: impl Iterator<Item = &'t Task>) {
        if !self.pauses() {
            let graces = tasks.filter(|task| self.mode.allows(task)).map(|task| task.program.kill_grace);
            self.longest_grace = graces.fold(self.longest_grace, Span::max);
        }
    }

    pub(super) fn note_limit_change(&mut self, now: Time) {
        self.limit_changed = Some(now);
        self.excesses.clear();
    }

    /// The attempts to pause or stop for one limit. Ask again once that is done, since there may be another.
    pub(super) fn next_to_shed(&mut self, state: &State, caps: &Caps, cx: &mut Context) -> Option<Vec<AttemptId>> {
        let now = cx.now;
        let mut exceeded = Vec::new();
        for standing in state.ledger.standings() {
            exceeded.extend(self.target(&standing, caps, cx).map(|target| (standing, target)));
        }
        self.excesses.retain(|key, _| exceeded.binary_search_by_key(key, |(standing, _)| standing.key).is_ok());
        for (standing, (limit, time_left)) in exceeded {
            let is_foreseen =
                time_left > Span::ZERO || self.limit_changed.is_some_and(|at| now - at <= REVIEW_INTERVAL);
            let persistence = PERSISTENCE + if self.pauses() { Span::ZERO } else { self.warm_up };
            let cap_time = if caps.holds_limits() { CAP_TIME } else { Span::ZERO };
            let wait = cap_time + if is_foreseen { Span::ZERO } else { persistence };
            let (since, due) = self.excesses.entry(standing.key).or_insert((now, now + wait));
            if !cx.has_reached(*due) {
                continue;
            }
            *due = now + REVIEW_INTERVAL;
            cx.wake_at(*due);
            if caps.holds_limits() && caps.awaits_answer() && now - *since < wait + SLOW_CAP_TIME {
                continue;
            }
            let mode = if standing.sheds_all && self.mode != ShedMode::Pause { ShedMode::All } else { self.mode };
            let chosen = victims::choose(state, &standing, limit, time_left, mode, now);
            if !chosen.is_empty() {
                // What is still over afterwards has to prove itself anew, since the meters take time to follow.
                *due = now + persistence + cap_time;
                self.next_resume = now + MIN_PAUSE;
                cx.notify(Notice::Shed {
                    name: state.limit_name(standing.key),
                    count: chosen.len(),
                    pauses: self.pauses(),
                });
                return Some(chosen);
            }
        }
        None
    }

    /// The limit that the draw is over, and the time until that begins.
    fn target(&self, standing: &Standing, caps: &Caps, cx: &mut Context) -> Option<(Watts, Span)> {
        let watts = standing.draw.min(standing.counted);
        // Caps act at the fall itself, and may leave nothing to shed.
        let fall = standing.next_fall.filter(|&(_, lower)| watts > lower && !caps.holds_limits());
        match fall.filter(|&(at, _)| cx.has_reached(at - (self.longest_grace + LEAD))) {
            Some((at, lower)) => Some((lower, at - cx.now)),
            None => standing.limit.filter(|&limit| watts > limit).map(|limit| (limit, Span::ZERO)),
        }
    }

    /// The paused attempt or gang that is to go on next. Ask again once it has.
    pub(super) fn next_to_resume(&mut self, state: &State, cx: &mut Context) -> Option<Vec<AttemptId>> {
        let paused = state.attempts.paused();
        self.awaits_room = !paused.is_empty();
        if paused.is_empty() || !cx.has_reached(self.next_resume) {
            return None;
        }
        self.awaits_room = false;
        let attempts = paused.keys().filter_map(|&id| state.attempts.get(id));
        for victim in victims::in_order(state, attempts, cx.now).iter().rev() {
            match room_for(victim, state, cx.now) {
                Prospect::Now => return Some(victim.ids().collect()),
                Prospect::Later => self.awaits_room = true,
                Prospect::NotUnderThisLimit => {}
            }
        }
        None
    }
}

/// When there is room for a paused task.
enum Prospect {
    Now,
    Later,
    NotUnderThisLimit,
}

/// Tasks are paused on one machine, so a gang's members share a host.
fn room_for(victim: &Victim<'_>, state: &State, now: Time) -> Prospect {
    let host = victim.attempts[0].host;
    let site = state.site(host, state.hosts[host].free(), now);
    let mut watts = Watts::ZERO;
    let mut with_margins = Watts::ZERO;
    for live in &victim.attempts {
        let own = state.watts_on_resuming(live);
        let entry = state.queue.get(live.attempt.task).filter(|_| state.meters.gives_margins());
        watts += own;
        with_margins += entry.map_or(own, |entry| entry.bounds_on(site.host).to_start.max(own));
    }
    let headroom = state.headroom(now);
    let duration = LEAD.times(2);
    let ceiling = headroom.ceiling(site.power, duration).min(site.margins.ceiling);
    let shared = headroom.available(site.power, duration, empty(), Margins::Counted);
    let free = shared.min(site.room.watts.saturating_sub(site.margins.held));
    if watts > ceiling {
        Prospect::NotUnderThisLimit
    } else if with_margins.min(ceiling) <= free {
        Prospect::Now
    } else {
        Prospect::Later
    }
}
