//! Work fetch in the engine: results on their way out, requests when the buffer calls for them, and replies.

use std::collections::BTreeMap;

use super::buffer::Buffer;
use super::timers::Timer;
use super::{Closure, Engine, Notice, Record, Run};
use crate::fetch::{ByKind, Ending, Feed, Kind, Outcome, Plan, TaskResult, Verdict, choose};
use crate::placement::TaskKey;
use crate::text::quoted;
use crate::units::{Span, Time};
use crate::workload::Project;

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

pub(super) struct Feeds {
    pub by_project: BTreeMap<Project, Feed>,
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

    /// The result of a project that has no server now waits in the store.
    pub fn add_result(&mut self, project: &str, result: TaskResult, now: Time) {
        if let Some(feed) = self.by_project.get_mut(project) {
            feed.add_result(result, now);
            self.is_due = true;
        }
    }

    pub fn reconsider(&mut self) {
        self.is_due = true;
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
        let feeds = &mut self.feeds.by_project;
        let bar = ByKind::new(|kind| {
            let is_being_filled = feeds.values().any(|feed| feed.fills_until(kind, plan) > Some(now));
            pause.map(Verdict::Paused).or(is_being_filled.then_some(Verdict::AwaitingOther))
        });
        for (project, candidate) in &mut candidates {
            match feeds.get_mut(project).zip(plan.projects.get(project)) {
                Some((feed, terms)) => feed.describe(candidate, bar, (plan, terms), now),
                None => candidate.bar = ByKind([Some(Verdict::NoServer); 2]),
            }
        }
        let (projects, candidates): (Vec<_>, Vec<_>) = candidates.into_iter().unzip();
        for ((project, candidate), verdicts) in
            projects.into_iter().zip(&candidates).zip(choose(&candidates, capacity, plan))
        {
            let request = feeds.get_mut(&project).and_then(|feed| feed.act(candidate, verdicts, capacity, now));
            self.out.requests.extend(request.map(|request| (project, request)));
        }

        let at_the_latest = now + plan.min_buffer.scaled(0.25).clamp(Span::from_thousandths(100), Span::whole(60));
        let moments = feeds.values().flat_map(|feed| feed.moments(plan)).filter(|&at| at > now);
        self.timers.set(Timer::Fetch, moments.fold(at_the_latest, Time::min));
        let size = self.queue.entries().len() + self.live.len() + self.fleet.members.len();
        self.feeds.rest_until = now + Span::from_thousandths((size / ENTRIES_PER_MILLISECOND).max(20) as i64);
        self.feeds.is_due = false;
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

        let Some(feed) = self.feeds.by_project.get_mut(&project) else { return };
        let ending = if is_unusable { Ending::Failed { confirms } } else { Ending::Answered { has_work, retry_after } };
        let confirmed = feed.settle(ending, &self.settings.fetch, &mut self.feeds.jitter, self.now);
        self.out.records.extend((!confirmed.is_empty()).then(|| Record::Confirmed(project.clone(), confirmed)));
        self.feeds.is_due = true;

        let trouble = complaint.or(refused.first().map(|TaskResult { name, message, .. }| {
            let cause = message.as_deref().unwrap_or_default();
            format!("refused {} of its tasks, such as {}: {cause}", refused.len(), quoted(name))
        }));
        let news = trouble.clone().filter(|_| feed.trouble.is_none());
        self.out.notices.extend(news.map(|trouble| Notice::Server { project: project.clone(), trouble }));
        feed.trouble = trouble;
        if run.is_some() && std::mem::take(&mut feed.is_dry) {
            self.level_with_others(&project);
        }
        refused.into_iter().for_each(|result| self.feeds.add_result(&project, result, self.now));
        run.into_iter().for_each(|run| self.admit(*run));
    }
}
