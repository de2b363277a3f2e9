//! Which attempts give way to a limit: the lowest priority first, then those that have done least.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::engine::AttemptId;
use crate::engine::attempts::LiveAttempt;
use crate::engine::state::State;
use crate::placement::{Entry, Tier};

use crate::power::{LimitKey, Standing};
use crate::units::{Span, Time, Watts};

/// An attempt, or all those of a gang, which are shed and resumed together.
pub(super) struct Victim<'s> {
    pub attempts: Vec<&'s LiveAttempt>,
}

impl Victim<'_> {
    pub(super) fn ids(&self) -> impl Iterator<Item = AttemptId> {
        self.attempts.iter().map(|live| live.attempt.id)
    }

    pub(super) fn tier(&self, state: &State) -> Option<Tier> {
        self.attempts.iter().filter_map(|live| state.queue.get(live.attempt.task)).map(Entry::tier).min()
    }

    pub(super) fn kill_grace(&self, state: &State) -> Span {
        let tasks = self.attempts.iter().filter_map(|live| state.runs.task(live.attempt.task));
        tasks.map(|task| task.program.kill_grace).max().unwrap_or_default()
    }
}

/// In the order in which they are shed.
pub(super) fn in_order<'s>(
    state: &'s State,
    attempts: impl Iterator<Item = &'s LiveAttempt>,
    now: Time,
) -> Vec<Victim<'s>> {
    let mut by_owner: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for live in attempts {
        let Some(entry) = state.queue.get(live.attempt.task) else { continue };
        let alone = entry.task.gang.is_none().then_some(live.attempt.id);
        by_owner.entry((entry.leader(), alone)).or_default().push(live);
    }
    let mut victims: Vec<_> = by_owner.into_values().map(|attempts| Victim { attempts }).collect();
    victims.sort_by_cached_key(|victim| {
        let work = victim.attempts.iter().map(|live| live.attempt.running_time(now)).max();
        (Reverse(victim.tier(state)), work, Reverse(victim.ids().max()))
    });
    victims
}

/// Watts, as admission counts them and as they are thought to be drawn.
#[derive(Debug, Clone, Copy, Default)]
struct Relief {
    counted: f64,
    drawn: f64,
}

impl Relief {
    fn of<'s>(attempts: impl Iterator<Item = &'s LiveAttempt>, limit: LimitKey, state: &State) -> Self {
        let mut relief = Self::default();
        for live in attempts.filter(|live| state.ledger.is_under(limit, live.host)) {
            let counted = state.watts_of(live);
            let measured =
                state.meters.estimator(live.host).and_then(|estimator| estimator.task_watts(live.attempt.task));
            let is_whole = state.meters.reading(live.host).is_some_and(|reading| reading.whole);
            relief.counted += counted.as_f64();
            relief.drawn +=
                measured.filter(|_| is_whole).unwrap_or(counted).as_f64() * state.ledger.part_left_by_cap(live.host);
        }
        relief
    }

    fn plus(self, other: Self, sign: f64) -> Self {
        Self { counted: self.counted + sign * other.counted, drawn: self.drawn + sign * other.drawn }
    }
}

/// The attempts to shed, so that `standing` is within `limit` in `time_left`. If all are not enough, it is all.
pub(super) fn choose<'s>(
    state: &'s State,
    standing: &Standing,
    limit: Watts,
    time_left: Span,
    may_be_shed: impl Fn(&Victim<'_>) -> bool,
    now: Time,
) -> Vec<Victim<'s>> {
    let ends_anyway = |live: &LiveAttempt| {
        live.attempt.stop.is_some() || state.runtime_left(&live.attempt, now).is_some_and(|left| left <= time_left)
    };
    let running = || state.attempts.iter().filter(|live| live.is_reachable() && !live.attempt.is_paused());
    // A draw that only the figures or only a meter put over the limit is no reason to lose work.
    let is_enough = |relief: Relief| {
        (standing.counted.as_f64() - relief.counted).min(standing.draw.as_f64() - relief.drawn) <= limit.as_f64() + 1e-6
    };

    let mut relief = Relief::of(running().filter(|live| ends_anyway(live)), standing.key, state);
    let mut chosen = Vec::new();
    for victim in in_order(state, running().filter(|live| live.attempt.stop.is_none()), now) {
        if is_enough(relief) {
            break;
        }
        let own = Relief::of(victim.attempts.iter().copied().filter(|live| !ends_anyway(live)), standing.key, state);
        if own.counted > 0.0 && may_be_shed(&victim) {
            relief = relief.plus(own, 1.0);
            chosen.push((victim, own));
        }
    }
    // A large one may have made smaller ones before it needless.
    let mut needed = Vec::new();
    for (victim, own) in chosen.into_iter().rev() {
        if is_enough(relief.plus(own, -1.0)) {
            relief = relief.plus(own, -1.0);
        } else {
            needed.push(victim);
        }
    }
    needed
}
