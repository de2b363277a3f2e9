//! What is known of one project's server: its pending request, its backoffs, and results that it has yet to confirm.

use std::collections::{BTreeMap, VecDeque};

use fastrand::Rng;
use serde::{Deserialize, Serialize};

use super::{ByKind, Candidate, Corrections, FetchSettings, ProjectPolicy, Request, ResourceKind, TaskResult, Verdict};
use crate::backoff::Backoff;
use crate::text::abridged;
use crate::units::{Span, Time};

/// Results that end within this time of each other go in one request.
const GATHER_RESULTS: Span = Span::whole(1);
const MAX_RESULTS: usize = 5000;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[schema(as = Fetch)]
pub(crate) struct FetchStatus {
    /// How long the project's unfinished work would keep the cluster busy.
    pub buffer_s: f64,
    /// What is left of each backoff: `cpu`, `gpu` or `server`.
    pub backoff_s: BTreeMap<String, f64>,
    pub results_unsent: usize,
    /// Why it is asked for work, or is not.
    pub reason: String,
    /// When it was last asked for work, for how much and why.
    pub last_asked: Option<String>,
    pub last_trouble: Option<String>,
}

impl FetchStatus {
    /// All of it, in a line for each thing.
    pub(crate) fn lines(&self) -> Vec<String> {
        let unsent = (self.results_unsent > 0).then(|| format!("results to send: {}", self.results_unsent));
        let buffer = format!("buffer: {}", Span::whole(self.buffer_s.ceil() as i64));
        let trouble = self.last_trouble.as_deref().map(|trouble| format!("trouble: {}", abridged(trouble, 300)));
        let asked = self.last_asked.as_ref().map(|asked| format!("last: {asked}"));
        [Some(buffer), Some(format!("now: {}", self.reason)), trouble, asked, unsent].into_iter().flatten().collect()
    }
}

/// Requests in a row that have failed, or brought no work.
#[derive(Debug, Clone, Copy, Default)]
struct Failures {
    count: u32,
    /// The next request waits until then.
    until: Time,
}

impl Failures {
    fn record(&mut self, backoff: Backoff, jitter: f64, now: Time) {
        self.count = self.count.saturating_add(1);
        self.until = now + backoff.jittered(self.count, jitter);
    }

    fn left(&self, now: Time) -> Option<Span> {
        (self.until > now).then(|| self.until - now)
    }

    fn is_any(&self) -> bool {
        self.count > 0
    }
}

struct Pending {
    sent: Time,
    verdicts: ByKind<Verdict>,
    /// How many of the first results it carries.
    results: usize,
}

/// How a request has ended.
#[derive(Debug, Clone, Copy)]
pub(crate) enum RequestOutcome {
    /// It confirms the results if its status was 200.
    Failed {
        confirms: bool,
    },
    Answered {
        has_work: ByKind<bool>,
        retry_after: Span,
    },
}

#[derive(Default)]
pub(crate) struct ServerState {
    pub corrections: Corrections,
    /// The project has run out of work, and its server has had none to send.
    pub is_dry: bool,
    /// What was wrong with its last reply.
    pub last_error: Option<String>,
    results: VecDeque<TaskResult>,
    report_at: Time,
    pending: Option<Pending>,
    empty: ByKind<Failures>,
    failing: Failures,
    deferred: Time,
    /// Since when it has been asked to fill a buffer that is still low.
    filling_since: Option<Time>,
    buffer: Span,
    /// Why it is asked for work or not, for each resource that the cluster has. `None` before the first review.
    verdicts: ByKind<Option<Verdict>>,
    /// When it was last asked for work, and for what.
    last_asked: Option<(Time, ByKind<Option<Verdict>>)>,
}

impl ServerState {
    pub(crate) fn add_result(&mut self, result: TaskResult, now: Time) {
        if self.results.len() == self.pending.as_ref().map_or(0, |pending| pending.results) {
            self.report_at = now + GATHER_RESULTS;
        }
        self.results.push_back(result);
    }

    fn bar(&self, kind: ResourceKind, policy: &ProjectPolicy, now: Time) -> Option<Verdict> {
        let bars = [
            (!policy.new_work).then_some(Verdict::NoNewWork),
            (kind == ResourceKind::Gpu && !policy.gpus).then_some(Verdict::Barred),
            self.pending.as_ref().map(|_| Verdict::AwaitingReply),
            self.failing.left(now).map(Verdict::Failing),
            (self.deferred > now).then(|| Verdict::Deferred(self.deferred - now)),
            self.empty[kind].left(now).map(Verdict::Empty),
        ];
        bars.into_iter().flatten().next()
    }

    /// When its results go out, if it has any to send.
    fn report_due(&self) -> Option<Time> {
        (self.pending.is_none() && !self.results.is_empty()).then(|| self.report_at.max(self.failing.until))
    }

    /// Until when its request is expected to fill the buffer of a resource.
    pub(crate) fn fills_until(&self, kind: ResourceKind, settings: &FetchSettings) -> Option<Time> {
        let pending = self.pending.as_ref().filter(|pending| pending.verdicts[kind].amount().is_some());
        pending.map(|pending| pending.sent + settings.turn_length())
    }

    /// Adds what is known of the server to its project's `candidate`. `bar` is what keeps any server from being asked.
    pub(crate) fn describe(
        &mut self,
        candidate: &mut Candidate,
        bar: ByKind<Option<Verdict>>,
        settings: &FetchSettings,
        policy: &ProjectPolicy,
        now: Time,
    ) {
        let could_give = |kind| (kind == ResourceKind::Cpu || policy.gpus) && !self.empty[kind].is_any();
        let is_low = ResourceKind::BOTH
            .into_iter()
            .any(|kind| could_give(kind) && candidate.outlook[kind].saturated < settings.min_buffer);
        self.filling_since = self.filling_since.filter(|_| is_low);
        let has_had_its_turn = self.filling_since.is_some_and(|since| now - since >= settings.turn_length());
        candidate.fell_short = self.last_asked.as_ref().map(|(at, _)| *at).filter(|_| has_had_its_turn);
        candidate.bar = ByKind::new(|kind| self.bar(kind, policy, now).or(bar[kind]));
        candidate.reporting = self.report_due().is_some_and(|at| at <= now);
        candidate.correction = self.corrections.factor();
    }

    /// Takes in the choice, and gives the request that it calls for.
    pub(crate) fn act(
        &mut self,
        candidate: &Candidate,
        verdicts: ByKind<Verdict>,
        capacity: ByKind<f64>,
        now: Time,
    ) -> Option<Request> {
        let is_needed = verdicts.0.iter().any(|verdict| verdict.is_need());
        let request = (is_needed || candidate.reporting).then(|| Request {
            want: ByKind::new(|kind| verdicts[kind].amount()),
            results: self.results.iter().take(MAX_RESULTS).cloned().collect(),
        });
        if let Some(request) = &request {
            self.pending = Some(Pending { sent: now, verdicts, results: request.results.len() });
        }
        self.filling_since = self.filling_since.or(is_needed.then_some(now));
        let has_failed = self.failing.is_any() || self.deferred > now || self.empty.0.iter().any(Failures::is_any);
        self.is_dry |= has_failed && candidate.queued == ByKind::default();

        if verdicts.0.iter().any(|verdict| verdict.amount().is_some()) {
            self.last_asked = Some((now, ByKind::new(|kind| verdicts[kind].amount().and(Some(verdicts[kind])))));
        }
        self.verdicts =
            ByKind::new(|kind| (kind == ResourceKind::Cpu || capacity[kind] > 0.0).then_some(verdicts[kind]));
        let usable = ResourceKind::BOTH.into_iter().filter(|&kind| capacity[kind] > 0.0);
        self.buffer = Span::nearest(usable.map(|kind| candidate.queued[kind] / capacity[kind]).fold(0.0, f64::max));
        request
    }

    /// The times at which this server's state may change the choice. Some may have passed.
    pub(crate) fn moments(&self, settings: &FetchSettings) -> impl Iterator<Item = Time> {
        let by_kind = ResourceKind::BOTH
            .into_iter()
            .flat_map(|kind| self.fills_until(kind, settings).into_iter().chain([self.empty[kind].until]));
        by_kind.chain([self.failing.until, self.deferred]).chain(self.report_due())
    }

    /// Gives the names of the tasks whose results are now confirmed.
    pub(crate) fn end_request(
        &mut self,
        outcome: RequestOutcome,
        settings: &FetchSettings,
        jitter: &mut Rng,
        now: Time,
    ) -> Vec<String> {
        let Some(pending) = self.pending.take() else { return Vec::new() };
        match outcome {
            RequestOutcome::Failed { .. } => self.failing.record(settings.retry, 0.5 + jitter.f64() / 2.0, now),
            RequestOutcome::Answered { has_work, retry_after } => {
                self.failing = Failures::default();
                self.deferred = self.deferred.max(now + retry_after);
                for kind in ResourceKind::BOTH {
                    if has_work[kind] {
                        self.empty[kind] = Failures::default();
                    } else if pending.verdicts[kind].is_need() && retry_after == Span::ZERO {
                        self.empty[kind].record(settings.backoff, 0.5 + jitter.f64(), now);
                    }
                }
            }
        }
        let confirmed = if matches!(outcome, RequestOutcome::Failed { confirms: false }) { 0 } else { pending.results };
        self.results.drain(..confirmed).map(|result| result.name).collect()
    }

    pub(crate) fn status(&self, now: Time) -> FetchStatus {
        let server = ("server", self.failing.until.max(self.deferred));
        let backoffs = ResourceKind::BOTH.map(|kind| (kind.name(), self.empty[kind].until)).into_iter().chain([server]);
        let ago = |at: Time| Span::whole((now - at).thousandths() / 1000);
        FetchStatus {
            buffer_s: self.buffer.as_f64(),
            backoff_s: backoffs
                .filter(|(_, until)| *until > now)
                .map(|(name, until)| (name.into(), (until - now).as_f64()))
                .collect(),
            results_unsent: self.results.len(),
            reason: if self.pending.is_some() { Verdict::AwaitingReply.to_string() } else { describe(self.verdicts) },
            last_asked: self
                .last_asked
                .as_ref()
                .map(|(at, verdicts)| format!("{} ago, {}", ago(*at), describe(*verdicts))),
            last_trouble: self.last_error.clone(),
        }
    }
}

fn describe(verdicts: ByKind<Option<Verdict>>) -> String {
    let described =
        ResourceKind::BOTH.into_iter().filter_map(|kind| Some(format!("{} {}", kind.name(), verdicts[kind]?)));
    described.collect::<Vec<_>>().join(", ")
}
