//! Each project server's dealings with us: requests, backoffs, and results that it has yet to confirm.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use super::buffer::Buffer;
use super::timers::Timer;
use super::{Closure, Engine, Notice, Record, Run};
use crate::fetch::{Backoff, ByKind, Corrections, Kind, Outcome, Plan, Request, TaskResult, Terms, Verdict, choose};
use crate::placement::TaskKey;
use crate::text::{abridged, quoted};
use crate::units::{Span, Time};
use crate::workload::{Project, Task};

/// Results that end within this time of each other go in one request.
const GATHER_RESULTS: Span = Span::whole(1);
const MOST_RESULTS: usize = 5000;
/// How long a request keeps other servers from being asked to fill the same buffer.
const PATIENCE: Span = Span::whole(2);
/// Tasks and attempts for each millisecond between two reviews. It keeps reviewing to a small part of the time.
const ENTRIES_PER_MILLISECOND: usize = 50;

/// A reply with status 200, once it is stored. It confirms the results of its request.
#[derive(Debug, Clone, Default)]
pub struct Delivery {
    pub run: Option<Box<Run>>,
    pub refused: Vec<TaskResult>,
    pub retry_after: Span,
    /// What was wrong with it.
    pub complaint: Option<String>,
    /// Nothing could be taken from it.
    pub is_unusable: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct FetchStatus {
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
    pub fn lines(&self) -> Vec<String> {
        let unsent = (self.results_unsent > 0).then(|| format!("results to send: {}", self.results_unsent));
        let buffer = format!("buffer: {}", Span::whole(self.buffer_s.ceil() as i64));
        let trouble = self.last_trouble.as_deref().map(|trouble| format!("trouble: {}", abridged(trouble, 300)));
        let asked = self.last_asked.as_ref().map(|asked| format!("last: {asked}"));
        [Some(buffer), Some(format!("now: {}", self.reason)), trouble, asked, unsent].into_iter().flatten().collect()
    }
}

struct Pending {
    sent: Time,
    verdicts: ByKind<Verdict>,
    /// How many of the first results it carries.
    results: usize,
}

#[derive(Default)]
struct Feed {
    results: VecDeque<TaskResult>,
    report_at: Time,
    pending: Option<Pending>,
    empty: ByKind<Backoff>,
    failing: Backoff,
    deferred: Time,
    corrections: Corrections,
    /// Since when it has been asked to fill a buffer that is still low.
    filling_since: Option<Time>,
    /// It has had nothing to run, and nothing to give.
    is_dry: bool,
    buffer: Span,
    reason: String,
    last_asked: Option<(Time, String)>,
    trouble: Option<String>,
}

pub(super) struct Feeds {
    by_project: BTreeMap<Project, Feed>,
    jitter: fastrand::Rng,
    /// The earliest time for the next review.
    rest_until: Time,
    is_due: bool,
}

impl Feeds {
    pub fn new(plan: &Plan) -> Self {
        let by_project = plan.projects.keys().map(|project| (project.clone(), Feed::default())).collect();
        Self { by_project, jitter: fastrand::Rng::with_seed(plan.seed), rest_until: Time::default(), is_due: true }
    }

    pub fn corrections(&self, project: &str) -> Option<&Corrections> {
        self.by_project.get(project).map(|feed| &feed.corrections)
    }

    pub fn observe(&mut self, task: &Task, took: Span) {
        self.by_project.get_mut(&task.project).into_iter().for_each(|feed| feed.corrections.observe(task, took));
    }

    /// The result of a project that has no server now waits in the store.
    pub fn add_result(&mut self, project: &str, result: TaskResult, now: Time) {
        let Some(feed) = self.by_project.get_mut(project) else { return };
        if feed.results.len() == feed.pending.as_ref().map_or(0, |pending| pending.results) {
            feed.report_at = now + GATHER_RESULTS;
        }
        feed.results.push_back(result);
        self.is_due = true;
    }

    pub fn reconsider(&mut self) {
        self.is_due = true;
    }

    pub fn status(&self, project: &str, now: Time) -> Option<FetchStatus> {
        let feed = self.by_project.get(project)?;
        let server = ("server", feed.failing.until.max(feed.deferred));
        let backoffs = Kind::BOTH.map(|kind| (kind.name(), feed.empty[kind].until)).into_iter().chain([server]);
        Some(FetchStatus {
            buffer_s: feed.buffer.as_f64(),
            backoff_s: backoffs
                .filter(|(_, until)| *until > now)
                .map(|(name, until)| (name.into(), (until - now).as_f64()))
                .collect(),
            results_unsent: feed.results.len(),
            reason: feed.reason.clone(),
            last_asked: feed
                .last_asked
                .as_ref()
                .map(|(at, words)| format!("{} ago, {words}", Span::whole((now - *at).thousandths() / 1000))),
            last_trouble: feed.trouble.clone(),
        })
    }
}

impl Feed {
    fn bar(&self, kind: Kind, terms: &Terms, now: Time) -> Option<Verdict> {
        let bars = [
            (!terms.new_work).then_some(Verdict::NoNewWork),
            (kind == Kind::Gpu && !terms.gpus).then_some(Verdict::Barred),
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
    fn fills_until(&self, kind: Kind, patience: Span) -> Option<Time> {
        self.pending
            .as_ref()
            .filter(|pending| pending.verdicts[kind].amount().is_some())
            .map(|pending| pending.sent + patience)
    }
}

impl Engine {
    /// Enters the result of a fetched task, if its last instance has just ended.
    pub(super) fn note_result(&mut self, key: TaskKey) {
        let Some(project) = self.runs.get(&key.run).and_then(|run| run.origin.clone()) else { return };
        let Some(progress) = self.progress(key).filter(|progress| progress.counts.open() == 0) else { return };
        let (state, message) = match &progress.closure {
            _ if progress.is_finished() => (Outcome::Finished, None),
            _ if progress.counts.failed > 0 => (Outcome::Failed, None),
            Some(Closure::Unfit(reason)) => (Outcome::NotRun, Some(reason.clone())),
            Some(Closure::Blocked(_)) => (Outcome::NotRun, Some("a task that it comes after did not finish".into())),
            _ => (Outcome::NotRun, Some("cancelled".into())),
        };
        let result = TaskResult { name: progress.task.name.clone(), state, message };
        self.out.records.push(Record::Result(project.clone(), result.clone()));
        self.feeds.add_result(&project, result, self.now);
    }

    pub(super) fn review_feeds(&mut self) {
        if self.feeds.by_project.is_empty() || !self.feeds.is_due {
            return;
        }
        if self.now < self.feeds.rest_until {
            return self.timers.bring_forward(Timer::Fetch, self.feeds.rest_until);
        }
        let (Buffer { mut candidates, capacity }, plan, now) = (self.buffer(), &self.settings.fetch, self.now);
        let pause = self.pause().or((!self.fleet.is_surveyed()).then_some("the hosts are not known yet"));
        let patience = PATIENCE.min(plan.min_buffer.scaled(0.5));
        let filling = ByKind::new(|kind| {
            self.feeds
                .by_project
                .values()
                .filter_map(|feed| feed.fills_until(kind, patience))
                .filter(|&until| until > now)
                .max()
        });
        for (project, candidate) in &mut candidates {
            candidate.bar = ByKind([Some(Verdict::NoServer); 2]);
            if let Some((feed, terms)) = self.feeds.by_project.get_mut(project).zip(plan.projects.get(project)) {
                let outer = |kind| pause.map(Verdict::Paused).or(filling[kind].map(|_| Verdict::AwaitingOther));
                candidate.bar = ByKind::new(|kind| feed.bar(kind, terms, now).or(outer(kind)));
                candidate.reporting = feed.report_due().is_some_and(|at| at <= now);
                let is_low = Kind::BOTH.into_iter().any(|kind| {
                    (kind == Kind::Cpu || terms.gpus)
                        && candidate.outlook[kind].saturated < plan.min_buffer
                        && !feed.empty[kind].is_raised()
                });
                feed.filling_since = feed.filling_since.filter(|_| is_low);
                let has_had_its_turn = feed.filling_since.is_some_and(|since| now - since >= patience);
                candidate.fell_short = feed.last_asked.as_ref().map(|(at, _)| *at).filter(|_| has_had_its_turn);
                candidate.correction = feed.corrections.factor();
            }
        }

        let (projects, candidates): (Vec<_>, Vec<_>) = candidates.into_iter().unzip();
        let kinds: Vec<_> = Kind::BOTH.into_iter().filter(|&kind| kind == Kind::Cpu || capacity[kind] > 0.0).collect();
        let mut wake = now + plan.min_buffer.scaled(0.25).clamp(Span::from_thousandths(100), Span::whole(60));
        for ((project, candidate), verdicts) in
            projects.iter().zip(&candidates).zip(choose(&candidates, capacity, plan))
        {
            let Some(feed) = self.feeds.by_project.get_mut(project) else { continue };
            let is_needed = verdicts.0.iter().any(|verdict| verdict.is_need());
            feed.filling_since = feed.filling_since.or(is_needed.then_some(now));
            if candidate.reporting || is_needed {
                let results: Vec<_> = feed.results.iter().take(MOST_RESULTS).cloned().collect();
                feed.pending = Some(Pending { sent: now, verdicts, results: results.len() });
                self.out
                    .requests
                    .push((project.clone(), Request { want: ByKind::new(|kind| verdicts[kind].amount()), results }));
            }
            let words = |chosen: fn(Verdict) -> bool| {
                let kinds = kinds.iter().filter(|&&kind| chosen(verdicts[kind]));
                kinds.map(|&kind| format!("{} {}", kind.name(), verdicts[kind])).collect::<Vec<_>>().join(", ")
            };
            feed.last_asked = Some((now, words(|verdict| verdict.amount().is_some())))
                .filter(|(_, words)| !words.is_empty())
                .or(feed.last_asked.take());
            feed.reason = if feed.pending.is_some() { Verdict::AwaitingReply.to_string() } else { words(|_| true) };
            let buffers =
                kinds.iter().filter(|&&kind| capacity[kind] > 0.0).map(|&kind| candidate.queued[kind] / capacity[kind]);
            feed.buffer = Span::nearest(buffers.fold(0.0, f64::max));
            let disappoints =
                feed.failing.is_raised() || feed.deferred > now || feed.empty.0.iter().any(Backoff::is_raised);
            feed.is_dry |= disappoints && candidate.queued == ByKind::default();

            let backoffs =
                [feed.failing.until, feed.deferred, feed.empty[Kind::Cpu].until, feed.empty[Kind::Gpu].until];
            let others = Kind::BOTH.map(|kind| feed.fills_until(kind, patience)).into_iter().chain([feed.report_due()]);
            wake = backoffs.into_iter().chain(others.flatten()).filter(|&at| at > now).fold(wake, Time::min);
        }
        let size = self.queue.entries().len() + self.live.len() + self.fleet.members.len();
        self.feeds.rest_until = now + Span::from_thousandths((size / ENTRIES_PER_MILLISECOND).max(20) as i64);
        self.feeds.is_due = false;
        self.timers.set(Timer::Fetch, wake);
    }

    pub(super) fn on_reply(&mut self, project: Project, reply: Result<Delivery, String>) {
        let (confirms, load) = (reply.is_ok(), self.load());
        let Delivery { run, refused, retry_after, complaint, is_unusable } =
            reply.unwrap_or_else(|cause| Delivery { complaint: Some(cause), is_unusable: true, ..Delivery::default() });
        let tasks = || run.iter().flat_map(|run| &run.tasks).map(|progress| &progress.task);
        let has_work = ByKind::new(|kind| {
            tasks()
                .filter(|task| Kind::of(&task.need) == kind)
                .take(100)
                .any(|task| self.fleet.could_ever_take(task, load).next().is_some())
        });

        let (Feeds { by_project, jitter, is_due, .. }, plan, now) = (&mut self.feeds, &self.settings.fetch, self.now);
        let Some((pending, feed)) = by_project.get_mut(&project).and_then(|feed| Some((feed.pending.take()?, feed)))
        else {
            return;
        };
        *is_due = true;
        if confirms && pending.results > 0 {
            let names = feed.results.drain(..pending.results).map(|result| result.name).collect();
            self.out.records.push(Record::Confirmed(project.clone(), names));
        }
        let trouble = complaint.or(refused.first().map(|TaskResult { name, message, .. }| {
            format!(
                "refused {} of its tasks, such as {}: {}",
                refused.len(),
                quoted(name),
                message.as_deref().unwrap_or_default()
            )
        }));
        let news = trouble.clone().filter(|_| feed.trouble.is_none());
        self.out.notices.extend(news.map(|trouble| Notice::Server { project: project.clone(), trouble }));
        feed.trouble = trouble;
        if is_unusable {
            return feed.failing.raise(plan.retry, 0.5 + jitter.f64() / 2.0, now);
        }
        (feed.failing, feed.deferred) = (Backoff::default(), feed.deferred.max(now + retry_after));
        for kind in Kind::BOTH {
            if has_work[kind] {
                feed.empty[kind] = Backoff::default();
            } else if pending.verdicts[kind].is_need() && retry_after == Span::ZERO {
                feed.empty[kind].raise(plan.backoff, 0.5 + jitter.f64(), now);
            }
        }
        if run.is_some() && std::mem::take(&mut feed.is_dry) {
            self.level_with_others(&project);
        }
        refused.into_iter().for_each(|result| self.feeds.add_result(&project, result, now));
        run.into_iter().for_each(|run| self.admit(*run));
    }
}
