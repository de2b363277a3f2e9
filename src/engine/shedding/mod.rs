//! When running tasks give way to a limit that is exceeded or about to fall, and when paused ones go on.

mod victims;

use std::collections::{BTreeMap, BTreeSet};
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
    excesses: BTreeMap<TargetKey, (Time, Time)>,
    /// When the user or a schedule last changed a limit.
    limit_changed: Option<Time>,
    /// The longest of any task that has been seen.
    longest_grace: Span,
    next_resume: Time,
    /// Whether a paused task waits for watts that the limits can give. It goes before all new ones.
    awaits_room: bool,
    /// The paused attempts that they cannot, of which the user has been told.
    too_large: BTreeSet<AttemptId>,
    unpausable: BTreeSet<AttemptId>,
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
            too_large: BTreeSet::new(),
            unpausable: BTreeSet::new(),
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

    /// A paused attempt has gone on running.
    pub(super) fn note_failed_pause(&mut self, id: AttemptId, state: &State) {
        self.unpausable.retain(|&id| state.attempts.get(id).is_some());
        self.unpausable.insert(id);
    }

    /// The attempts to pause or stop for one limit. Ask again once that is done, since there may be another.
    pub(super) fn next_to_shed(&mut self, state: &State, caps: &Caps, cx: &mut Context) -> Option<Vec<AttemptId>> {
        let now = cx.now;
        let targets = self.targets(state, caps, cx);
        self.excesses.retain(|key, _| targets.binary_search_by_key(key, Target::key).is_ok());
        for target in targets {
            let key = target.standing.key;
            let is_foreseen = target.from.is_some() || self.limit_changed.is_some_and(|at| now - at <= REVIEW_INTERVAL);
            let persistence = PERSISTENCE + if self.pauses() { Span::ZERO } else { self.warm_up };
            let cap_time = if caps.holds_limits() { CAP_TIME } else { Span::ZERO };
            let wait = cap_time + if is_foreseen { Span::ZERO } else { persistence };
            let (since, due) = *self.excesses.entry(target.key()).or_insert((now, now + wait));
            if !cx.has_reached(due) {
                continue;
            }
            // A slow cap is worth waiting for only where shedding loses work.
            let awaits_cap = caps.holds_limits()
                && !self.pauses()
                && now - since < wait + SLOW_CAP_TIME
                && caps.unanswered().any(|host| state.ledger.is_under(key, host));
            let chosen = if awaits_cap { Vec::new() } else { self.choose(&target, state, now) };
            // What is still over afterwards has to prove itself anew, since the meters take time to follow.
            let has_changed_draw = !chosen.is_empty() && target.from.is_none();
            let due = now + if has_changed_draw { persistence + cap_time } else { REVIEW_INTERVAL };
            self.excesses.insert(target.key(), (since, due));
            cx.wake_at(due);
            if !chosen.is_empty() {
                self.next_resume = now + MIN_PAUSE;
                cx.notify(Notice::Shed { name: state.limit_name(key), count: chosen.len(), pauses: self.pauses() });
                return Some(chosen);
            }
        }
        None
    }

    /// In the order of their keys.
    fn targets(&self, state: &State, caps: &Caps, cx: &mut Context) -> Vec<Target> {
        let mut targets = Vec::new();
        for standing in state.ledger.standings() {
            let watts = standing.draw.min(standing.counted);
            let present = standing.limit.filter(|&limit| watts > limit);
            targets.extend(present.map(|limit| Target { standing, limit, from: None }));
            // Caps act at the fall itself, and may leave nothing to shed.
            for &(at, limit) in state.ledger.falls(standing.key).iter().filter(|_| !caps.holds_limits()) {
                if watts > limit && cx.has_reached(at - (self.longest_grace + LEAD)) {
                    targets.push(Target { standing, limit, from: Some(at) });
                }
            }
        }
        targets
    }

    /// The attempts that must give way now. Before a fall, each runs for as long as its own `kill_grace` allows.
    fn choose(&self, target: &Target, state: &State, now: Time) -> Vec<AttemptId> {
        let mode = if target.standing.sheds_all && !self.pauses() { ShedMode::All } else { self.mode };
        // A gang runs again whole, with the members that have finished.
        let may_be_shed = |victim: &Victim<'_>| {
            let task = victim.attempts[0].attempt.task;
            let mut tasks = state.queue.gang_entries(task).into_iter().chain(state.queue.get(task));
            tasks.all(|entry| mode.allows(&entry.task)) && victim.ids().all(|id| !self.unpausable.contains(&id))
        };
        let time_left = target.from.map_or(Span::ZERO, |at| at - now);
        let victims = victims::choose(state, &target.standing, target.limit, time_left, may_be_shed, now);
        victims.iter().filter(|victim| time_left <= victim.kill_grace(state) + LEAD).flat_map(Victim::ids).collect()
    }

    /// The paused attempt or gang that is to go on next. Ask again once it has.
    pub(super) fn next_to_resume(&mut self, state: &State, cx: &mut Context) -> Option<Vec<AttemptId>> {
        let paused = state.attempts.paused();
        self.too_large.retain(|id| paused.contains_key(id));
        self.awaits_room = !paused.is_empty();
        if paused.is_empty() || !cx.has_reached(self.next_resume) {
            return None;
        }
        let attempts = paused.keys().filter_map(|&id| state.attempts.get(id));
        let mut waiting_tier = None;
        for victim in victims::in_order(state, attempts, cx.now).iter().rev() {
            if waiting_tier.is_some() && victim.tier(state) > waiting_tier {
                break;
            }
            match room_for(victim, state, cx.now) {
                Prospect::Now => return Some(victim.ids().collect()),
                Prospect::Later => waiting_tier = victim.tier(state),
                Prospect::NotUnderThisLimit { watts, ceiling } => {
                    let attempt = &victim.attempts[0].attempt;
                    if let Some(task) = state.runs.task(attempt.task).filter(|_| self.too_large.insert(attempt.id)) {
                        cx.notify(Notice::StaysPaused { task: task.name.to_string(), watts, ceiling });
                    }
                }
            }
        }
        self.awaits_room = waiting_tier.is_some();
        None
    }
}

/// A limit that the draw is over.
struct Target {
    standing: Standing,
    limit: Watts,
    /// When it begins, if it has yet to.
    from: Option<Time>,
}

type TargetKey = (LimitKey, Option<Time>);

impl Target {
    fn key(&self) -> TargetKey {
        (self.standing.key, self.from)
    }
}

/// When there is room for a paused task.
enum Prospect {
    Now,
    Later,
    NotUnderThisLimit { watts: Watts, ceiling: Watts },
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
    // What one excess has shown may have been another program's burst, so the task gets a second try, alone.
    let claimed: Watts = victim.attempts.iter().map(|live| live.attempt.need.watts).sum();
    let is_first_pause = victim.attempts.iter().all(|live| live.attempt.pauses.len() == 1);
    if (if is_first_pause { claimed } else { watts }) > ceiling {
        Prospect::NotUnderThisLimit { watts, ceiling }
    } else if with_margins.min(ceiling) <= free {
        Prospect::Now
    } else {
        Prospect::Later
    }
}
