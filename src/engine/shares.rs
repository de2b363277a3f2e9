//! Each project's account: what it runs, what it has used lately, and what its attempts have still to do.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Attempt, Engine, Record, Run};
use crate::fetch::FetchStatus;
use crate::placement::{self, Account, Queue, Standings, Usage};
use crate::resources::Resources;
use crate::units::{Span, Time};
use crate::workload::{Project, Share};

/// What a crash can lose of a project's use.
const STORE_EVERY: Span = Span::whole(10);
/// Attempts that end early or overrun make the standings drift. They are counted anew this often, and once this part
/// of the attempts has ended.
const RECOUNT_EVERY: Span = Span::whole(60);
const RECOUNT_PART: usize = 16;

#[derive(Debug, Clone, PartialEq)]
pub struct RecentUse {
    pub project: Project,
    pub used: Usage,
    pub at: Time,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ProjectStatus {
    pub project: Project,
    pub share: Share,
    /// Its parts, from 0 to 1, of the listed projects' shares, of their recent use and of what they run now.
    pub share_part: f64,
    pub recent_part: f64,
    pub running_part: f64,
    /// If it has a server.
    pub fetch: Option<FetchStatus>,
}

#[derive(Debug, Default)]
struct Books {
    share: Share,
    running: Resources,
    used: Usage,
    at: Time,
    stored: Time,
}

#[derive(Debug, Default)]
pub(super) struct Shares {
    books: BTreeMap<Project, Books>,
    /// The projects that have tasks in the queue. With one, there is nothing to share.
    pub contenders: BTreeSet<Project>,
    pub standings: Standings,
    counted: Option<Time>,
    ended: usize,
    pub has_had_backups: bool,
}

impl Shares {
    pub fn restore(&mut self, uses: Vec<RecentUse>) {
        let books = |RecentUse { project, used, at }| (project, Books { used, at, stored: at, ..Books::default() });
        self.books = uses.into_iter().map(books).collect();
    }

    pub fn set_share(&mut self, project: &Project, share: Share) {
        self.books.entry(project.clone()).or_default().share = share;
        self.has_had_backups |= share.is_backup();
    }

    pub fn share_of(&self, project: &str) -> Share {
        self.books.get(project).map(|books| books.share).unwrap_or_default()
    }

    /// The dominant share of the cluster that a project runs now.
    pub fn running(&self, project: &str) -> f64 {
        self.books.get(project).map_or(0.0, |books| Usage::of(books.running).dominant_share_of(self.standings.capacity))
    }

    pub fn note_new_order(&mut self, queue: &Queue) {
        self.contenders = queue.lanes().iter().filter_map(|lane| lane.project.clone()).collect();
        self.counted = None;
    }
}

impl Engine {
    pub(super) fn take_shares_of(&mut self, run: &Run) {
        for (project, &share) in run.shares.iter().filter(|(project, _)| !self.settings.shares.contains_key(*project)) {
            self.shares.set_share(project, share);
        }
    }

    /// Enters an attempt in its project's account, or takes it out. One that has been restored has run for a while.
    pub(super) fn account_for(&mut self, attempt: &Attempt, is_running: bool) {
        let Some(progress) =
            self.runs.get(&attempt.task.run).and_then(|run| run.tasks.get(attempt.task.index as usize))
        else {
            return;
        };
        let (project, half_life) = (&progress.task.project, self.settings.half_life);
        let books = match self.shares.books.get_mut(project) {
            Some(books) => books,
            None => self.shares.books.entry(project.clone()).or_default(),
        };
        let at = if is_running { attempt.launched } else { attempt.ended.unwrap_or(self.now) };
        if at > books.at {
            (books.used, books.at) = (books.used.after(at - books.at, books.running, half_life), at);
        }
        books.running = if is_running { books.running + attempt.need } else { books.running - attempt.need };
        if books.at - books.stored >= STORE_EVERY || books.running == Resources::default() {
            books.stored = books.at;
            self.out.records.push(Record::Use(RecentUse { project: project.clone(), used: books.used, at: books.at }));
        }
        self.shares.ended += usize::from(!is_running);
        if is_running && self.shares.contenders.len() > 1 {
            let to_come = Usage::to_come(attempt.need, self.runtime_left(attempt), half_life);
            self.shares.standings.accounts.entry(project.clone()).or_default().used += to_come;
        }
    }

    pub(super) fn review_shares(&mut self) {
        let Shares { counted, ended, .. } = self.shares;
        let is_stale =
            counted.is_none_or(|at| self.now - at >= RECOUNT_EVERY) || ended * RECOUNT_PART > self.live.len();
        if self.shares.contenders.len() > 1 && is_stale {
            (self.shares.standings, self.shares.counted, self.shares.ended) =
                (self.count_standings(), Some(self.now), 0);
        }
    }

    /// A project that had no work to give is owed nothing for that time, or it would shut the others out on its return.
    pub(super) fn level_with_others(&mut self, project: &Project) {
        let standings = self.recent_standings();
        let is_rival = |(name, books): &(&Project, &Books)| {
            *name != project && !books.share.is_backup() && books.running != Resources::default()
        };
        let rivals = self.shares.books.iter().filter(is_rival).map(|(name, _)| standings.account(name));
        let (used, shares) =
            rivals.fold((Usage::default(), 0.0), |sum, rival| (sum.0 + rival.used, sum.1 + rival.share.weight()));
        let own = standings.account(project);
        let level = Account { used: used * (own.share.weight() / f64::max(shares, f64::MIN_POSITIVE)), ..own };
        if let Some(books) = self
            .shares
            .books
            .get_mut(project)
            .filter(|_| shares > 0.0 && level.standing(standings.capacity) > own.standing(standings.capacity))
        {
            (books.used, books.at, self.shares.counted) = (level.used, self.now, None);
        }
    }

    /// Without what is still to come.
    pub(super) fn recent_standings(&self) -> Standings {
        let half_life = self.settings.half_life;
        let account = |books: &Books| Account {
            share: books.share,
            used: books.used.after(self.now - books.at, books.running, half_life),
        };
        Standings {
            accounts: self.shares.books.iter().map(|(project, books)| (project.clone(), account(books))).collect(),
            capacity: Usage::of(placement::capacity(self.fleet.expected(), self.load().for_tasks())),
            half_life,
        }
    }

    pub(super) fn count_standings(&self) -> Standings {
        let mut standings = self.recent_standings();
        for attempt in self.live.values() {
            if let Some(account) = self.task(attempt.task).and_then(|task| standings.accounts.get_mut(&task.project)) {
                account.used += Usage::to_come(attempt.need, self.runtime_left(attempt), standings.half_life);
            }
        }
        standings
    }

    /// The projects that have tasks, or a share in the settings.
    pub fn projects(&self) -> Vec<ProjectStatus> {
        let standings = self.recent_standings();
        let parts = standings.parts(self.shares.contenders.iter().chain(self.settings.shares.keys()));
        let running = |project: &Project| {
            self.shares
                .books
                .get(project)
                .map_or(0.0, |books| Usage::of(books.running).dominant_share_of(standings.capacity))
        };
        let all_running = parts.keys().map(running).fold(f64::MIN_POSITIVE, |sum, part| sum + part);
        let status = |(project, (recent_part, share_part))| ProjectStatus {
            share: self.shares.share_of(Project::as_ref(&project)),
            running_part: running(&project) / all_running,
            fetch: self.feeds.by_project.get(&project).map(|feed| feed.status(self.now)),
            project,
            share_part,
            recent_part,
        };
        parts.into_iter().map(status).collect()
    }
}
