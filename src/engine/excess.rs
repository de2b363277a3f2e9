//! How each limit is kept: telling of an excess as it begins, and storing peaks and the time spent over.

use std::collections::BTreeMap;

use super::context::Context;
use super::state::State;
use super::{Notice, Record};
use crate::power::{LimitKey, LimitRecord, Standing};
use crate::units::{Span, Time, Watts};

/// Records are stored this often, and sooner while a limit is exceeded.
const STORE_INTERVAL: Span = Span::whole(5);
const STORE_INTERVAL_IN_EXCESS: Span = Span::whole(1);
/// A draw that hovers at its limit is told again only after it has kept under for this long.
const QUIET_TIME: Span = Span::whole(60);

#[derive(Debug)]
struct WatchedLimit {
    name: String,
    last_over: Option<Time>,
    /// Since the engine was made.
    over: Span,
}

#[derive(Debug, Default)]
pub(super) struct ExcessLog {
    /// Each draw with its limit, as they have been since `since`.
    current: Vec<(LimitKey, Watts, Watts)>,
    since: Time,
    limits: BTreeMap<LimitKey, WatchedLimit>,
    unstored: BTreeMap<LimitKey, LimitRecord>,
    /// Since when there has been something to store.
    unstored_since: Option<Time>,
}

/// A host is listed only while it is over.
fn draw_and_limit(standing: Standing) -> Option<(LimitKey, Watts, Watts)> {
    let is_listed = standing.is_exceeded() || standing.key.shared().is_ok();
    is_listed.then_some((standing.key, standing.draw, standing.limit?))
}

impl ExcessLog {
    /// With `must_store`, nothing is left for later.
    pub(super) fn review(&mut self, state: &State, must_store: bool, cx: &mut Context) {
        let latest = || state.ledger.standings().filter_map(draw_and_limit);
        if !latest().eq(self.current.iter().copied()) {
            self.count_until(cx.now);
            self.current.clear();
            self.current.extend(latest());
            self.unstored_since.get_or_insert(cx.now);
            self.tell(state, cx);
        }
        let interval = if self.is_any_exceeded() { STORE_INTERVAL_IN_EXCESS } else { STORE_INTERVAL };
        if self.unstored_since.is_some_and(|since| must_store || cx.has_reached(since + interval)) {
            self.store(state, cx);
        }
    }

    fn is_any_exceeded(&self) -> bool {
        self.current.iter().any(|(_, draw, limit)| draw > limit)
    }

    fn tell(&mut self, state: &State, cx: &mut Context) {
        for &(key, draw, limit) in &self.current {
            let new = || WatchedLimit { name: state.limit_name(key), last_over: None, over: Span::ZERO };
            let watched = self.limits.entry(key).or_insert_with(new);
            if draw <= limit || watched.last_over.replace(cx.now).is_some_and(|last| cx.now - last < QUIET_TIME) {
                continue;
            }
            let load = key.shared().ok().map(|id| state.ledger.load_under(id).1);
            cx.notify(Notice::OverLimit { name: watched.name.clone(), draw, limit, load });
        }
    }

    fn count_until(&mut self, now: Time) {
        let span = now - std::mem::replace(&mut self.since, now);
        for &(key, draw, limit) in self.current.iter().filter(|_| span > Span::ZERO) {
            let Some(watched) = self.limits.get_mut(&key) else { continue };
            let record =
                self.unstored.entry(key).or_insert_with(|| LimitRecord::new(watched.name.clone(), draw, limit));
            record.add(draw, limit, span);
            if draw > limit {
                watched.over += span;
                watched.last_over = Some(now);
            }
        }
    }

    /// Ends the time that the next records cover. A run's records are those from its start to its end.
    pub(super) fn store(&mut self, state: &State, cx: &mut Context) {
        self.count_until(cx.now);
        let records = std::mem::take(&mut self.unstored).into_values().filter(|_| state.runs.iter().next().is_some());
        cx.output.records.extend(records.map(|record| Record::Limit(cx.now, record)));
        self.unstored_since = self.is_any_exceeded().then_some(cx.now);
        cx.wake_at(self.unstored_since.map(|since| since + STORE_INTERVAL_IN_EXCESS));
    }

    /// A new run needs a record of every limit, even if no draw changes.
    pub(super) fn begin_run(&mut self, state: &State, cx: &mut Context) {
        self.store(state, cx);
        self.unstored_since = (!self.current.is_empty()).then_some(cx.now);
    }

    /// For how long each limit has been exceeded, by its name.
    pub(super) fn time_over(&self) -> impl Iterator<Item = (&str, Span)> {
        self.limits.values().map(|watched| (watched.name.as_str(), watched.over))
    }
}
