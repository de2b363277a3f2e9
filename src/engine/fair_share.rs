//! Each project's account: what it runs, what it has used lately, and what its attempts have still to do.

use std::collections::{BTreeMap, BTreeSet};

use super::context::Context;
use super::{Attempt, RecentUse, Record};
use crate::placement::{Entry, FairShareUsage, ProjectUsage, Queue, Usage};
use crate::resources::Resources;
use crate::units::{Span, Time};
use crate::workload::{Project, Share};

/// How often a project's use is stored. A crash loses at most this much of it.
const STORE_INTERVAL: Span = Span::whole(10);
/// Attempts that end early or overrun make the usage drift. It is counted anew this often, and once one in this many
/// attempts has ended.
const RECOUNT_INTERVAL: Span = Span::whole(60);
const RECOUNT_PART: usize = 16;

#[derive(Debug, Default)]
struct Account {
    share: Share,
    running: Resources,
    /// The decayed mean, as of `at`.
    used: Usage,
    at: Time,
    stored_at: Time,
}

/// What an attempt is still expected to add to its project's use.
pub(super) struct Commitment<'a> {
    pub project: &'a Project,
    pub need: Resources,
    pub time_left: Option<Span>,
}

#[derive(Debug)]
pub(super) struct FairShare {
    half_life: Span,
    /// The projects whose share is in the settings, which no workload changes.
    configured: BTreeSet<Project>,
    accounts: BTreeMap<Project, Account>,
    /// The projects that have tasks in the queue. With one, there is nothing to share.
    contenders: BTreeSet<Project>,
    /// The usage that orders projects in a round: recent use, plus the remaining work of running attempts.
    usage: FairShareUsage,
    counted_at: Option<Time>,
    ended_since_count: usize,
    has_had_backups: bool,
}

impl FairShare {
    pub(super) fn new(shares: &BTreeMap<Project, Share>, half_life: Span, stored: Vec<RecentUse>) -> Self {
        let account =
            |RecentUse { project, used, at }| (project, Account { used, at, stored_at: at, ..Account::default() });
        let mut fair_share = Self {
            half_life,
            configured: BTreeSet::new(),
            accounts: stored.into_iter().map(account).collect(),
            contenders: BTreeSet::new(),
            usage: FairShareUsage::default(),
            counted_at: None,
            ended_since_count: 0,
            has_had_backups: false,
        };
        fair_share.set_shares(shares);
        fair_share.configured = shares.keys().cloned().collect();
        fair_share
    }

    /// Takes in a workload's shares.
    pub(super) fn set_shares(&mut self, shares: &BTreeMap<Project, Share>) {
        for (project, &share) in shares.iter().filter(|(project, _)| !self.configured.contains(*project)) {
            self.accounts.entry(project.clone()).or_default().share = share;
            self.has_had_backups |= share.is_backup();
        }
    }

    pub(super) fn share_of(&self, project: &str) -> Share {
        self.accounts.get(project).map(|account| account.share).unwrap_or_default()
    }

    pub(super) fn usage(&self) -> &FairShareUsage {
        &self.usage
    }

    pub(super) fn is_contested(&self) -> bool {
        self.contenders.len() > 1
    }

    pub(super) fn contenders(&self) -> impl Iterator<Item = &Project> {
        self.contenders.iter()
    }

    /// The projects that have tasks, or a share in the settings. Some may come twice.
    pub(super) fn projects(&self) -> impl Iterator<Item = &Project> {
        self.contenders.iter().chain(&self.configured)
    }

    /// What a project's attempts hold now.
    pub(super) fn running(&self, project: &str) -> Resources {
        self.accounts.get(project).map(|account| account.running).unwrap_or_default()
    }

    pub(super) fn mark_backups(&self, entries: &mut [Entry]) {
        for entry in entries.iter_mut().filter(|_| self.has_had_backups) {
            entry.backup = self.share_of(&entry.task.project).is_backup();
        }
    }

    /// After the queue has been sorted.
    pub(super) fn find_contenders(&mut self, queue: &Queue) {
        self.contenders = queue.lanes().iter().filter_map(|lane| lane.project.clone()).collect();
        self.counted_at = None;
    }

    /// The next task of the project that goes first, leaving deadlines aside.
    pub(super) fn next_in_turn<'q>(&self, queue: &'q Queue) -> Option<&'q Entry> {
        let mut heads = queue.heads().peekable();
        let tier = heads.peek()?.tier();
        // The bits of a float that is not negative sort as the float does.
        let per_share = |entry: &&Entry| self.usage.per_share(&entry.task.project).to_bits();
        heads.take_while(|entry| entry.tier() == tier).min_by_key(per_share)
    }

    /// Enters an attempt, new or restored.
    pub(super) fn start(&mut self, project: &Project, attempt: &Attempt, time_left: Option<Span>, cx: &mut Context) {
        self.change_running(project, attempt.launched, |running| running + attempt.need, cx);
        if self.is_contested() {
            let usage = self.usage.projects.entry(project.clone()).or_default();
            usage.used += Usage::to_come(attempt.need, time_left, self.half_life);
        }
    }

    pub(super) fn end(&mut self, project: &Project, attempt: &Attempt, cx: &mut Context) {
        self.change_running(project, attempt.ended.unwrap_or(cx.now), |running| running - attempt.need, cx);
        self.ended_since_count += 1;
    }

    fn change_running(
        &mut self,
        project: &Project,
        at: Time,
        change: impl FnOnce(Resources) -> Resources,
        cx: &mut Context,
    ) {
        let account = match self.accounts.get_mut(project) {
            Some(account) => account,
            None => self.accounts.entry(project.clone()).or_default(),
        };
        if at > account.at {
            account.used = account.used.after(at - account.at, account.running, self.half_life);
            account.at = at;
        }
        account.running = change(account.running);
        if account.at - account.stored_at >= STORE_INTERVAL || account.running == Resources::default() {
            account.stored_at = account.at;
            cx.record(Record::Use(RecentUse { project: project.clone(), used: account.used, at: account.at }));
        }
    }

    pub(super) fn is_due_for_recount(&self, live_attempts: usize, now: Time) -> bool {
        let is_old = self.counted_at.is_none_or(|at| now - at >= RECOUNT_INTERVAL);
        self.is_contested() && (is_old || self.ended_since_count * RECOUNT_PART > live_attempts)
    }

    /// Recent use and what the live attempts have still to do, for [`set_usage`](Self::set_usage).
    pub(super) fn count<'a>(
        &self,
        capacity: Resources,
        live: impl Iterator<Item = Commitment<'a>>,
        now: Time,
    ) -> FairShareUsage {
        let mut usage = self.recent_usage(capacity, now);
        for Commitment { project, need, time_left } in live {
            if let Some(project) = usage.projects.get_mut(project) {
                project.used += Usage::to_come(need, time_left, self.half_life);
            }
        }
        usage
    }

    pub(super) fn set_usage(&mut self, usage: FairShareUsage, now: Time) {
        self.usage = usage;
        self.counted_at = Some(now);
        self.ended_since_count = 0;
    }

    /// Without what is still to come.
    pub(super) fn recent_usage(&self, capacity: Resources, now: Time) -> FairShareUsage {
        let projects = self.accounts.iter().map(|(project, account)| {
            let used = account.used.after(now - account.at, account.running, self.half_life);
            (project.clone(), ProjectUsage { share: account.share, used })
        });
        FairShareUsage { projects: projects.collect(), capacity: Usage::of(capacity), half_life: self.half_life }
    }

    /// Raises a project's use per share to the others' level. A project earns no credit while it has no work, or it
    /// would shut the others out on its return.
    pub(super) fn catch_up(&mut self, project: &Project, capacity: Resources, now: Time) {
        let usage = self.recent_usage(capacity, now);
        let mut others_used = Usage::default();
        let mut others_shares = 0.0;
        for (other, account) in &self.accounts {
            if other != project && !account.share.is_backup() && account.running != Resources::default() {
                others_used += usage.of(other).used;
                others_shares += account.share.weight();
            }
        }
        let Some(account) = self.accounts.get_mut(project).filter(|_| others_shares > 0.0) else { return };
        let level = ProjectUsage { share: account.share, used: others_used * (account.share.weight() / others_shares) };
        if level.per_share(usage.capacity) > usage.per_share(project) {
            account.used = level.used;
            account.at = now;
            self.counted_at = None;
        }
    }

    /// `running` gives what a project's live attempts hold.
    pub(super) fn check_invariants(&self, running: impl Fn(&Project) -> Resources) {
        for (project, account) in &self.accounts {
            assert_eq!(account.running, running(project), "a project is charged for its live attempts");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::fixtures::attempt;

    const HOUR: Span = Span::whole(3600);

    fn shares(given: &[(&str, f64)]) -> BTreeMap<Project, Share> {
        given.iter().map(|&(project, weight)| (project.into(), weight.try_into().unwrap())).collect()
    }

    fn cores_used(fair_share: &FairShare, project: &str, now: Time) -> f64 {
        fair_share.recent_usage(Resources::default(), now).of(project).used.0[0]
    }

    #[test]
    fn a_share_in_the_settings_overrules_a_workloads() {
        let mut fair_share = FairShare::new(&shares(&[("a", 1.0)]), HOUR, Vec::new());
        fair_share.set_shares(&shares(&[("a", 5.0), ("b", 5.0)]));
        assert_eq!(["a", "b"].map(|project| fair_share.share_of(project).weight()), [1.0, 5.0]);
    }

    #[test]
    fn use_builds_up_and_fades_by_the_half_life() {
        let mut fair_share = FairShare::new(&BTreeMap::new(), HOUR, Vec::new());
        let mut cx = Context::at(Time(0));
        fair_share.start(&"a".into(), &attempt(1, 0), None, &mut cx);
        cx.now = Time(0) + HOUR;
        fair_share.end(&"a".into(), &attempt(1, 0), &mut cx);
        assert_eq!([cx.now, cx.now + HOUR].map(|now| cores_used(&fair_share, "a", now)), [0.5, 0.25]);
    }

    #[test]
    fn a_project_that_had_no_work_returns_level_with_the_others() {
        let mut fair_share = FairShare::new(&shares(&[("busy", 100.0), ("back", 300.0)]), HOUR, Vec::new());
        fair_share.start(&"busy".into(), &attempt(1, 0), None, &mut Context::at(Time(0)));
        fair_share.catch_up(&"back".into(), attempt(1, 0).need, Time(0) + HOUR);
        assert_eq!(cores_used(&fair_share, "back", Time(0) + HOUR), 1.5);
    }
}
