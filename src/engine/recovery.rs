//! Getting back in step with the cluster after a restart, a broken connection or a lost host.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use super::timers::{Timer, backoff};
use super::{
    Attempt, AttemptId, BudgetChange, Call, Ending, Engine, KnownHost, NO_ATTEMPT, RecentUse, Record, Run, State,
};
use crate::fetch::TaskResult;
use crate::host::HostId;
use crate::units::{Span, Time, Watts};
use crate::workload::Project;

const FIRST_REPEAT: Span = Span::whole(2);
const LONGEST_REPEAT: Span = Span::whole(60);
const LAUNCH_PATIENCE: Span = Span::whole(30);
const RECONCILE_EVERY: Span = Span::whole(600);
const RECONCILE_BATCH: usize = 1000;

/// What an earlier process stored.
#[derive(Debug, Clone, Default)]
pub struct Saved {
    pub runs: Vec<Run>,
    /// Those that have not ended.
    pub attempts: Vec<Attempt>,
    pub hosts: Vec<KnownHost>,
    pub budget: Option<BudgetChange>,
    pub uses: Vec<RecentUse>,
    /// Those that no server has confirmed.
    pub results: Vec<(Project, TaskResult)>,
    pub last_attempt: AttemptId,
}

#[derive(Debug, Default)]
pub(super) struct Link {
    pub connected: bool,
    /// The first attempt of this subscription. No launch of an earlier one can still be on its way.
    pub first_attempt: AttemptId,
    /// Attempts that we have asked after, and not heard of since.
    pub unconfirmed: BTreeSet<AttemptId>,
    repeats: u32,
    next_full_round: Time,
    /// Kills that are not confirmed, with how often each was sent.
    kills: BTreeMap<AttemptId, (Option<HostId>, u32)>,
}

impl Engine {
    pub(super) fn restore(&mut self, saved: Saved) {
        self.fleet.restore(saved.hosts);
        self.budget.set = BudgetChange::apply(saved.budget, self.settings.budget);
        self.shares.restore(saved.uses);
        self.settings.shares.iter().for_each(|(project, &share)| self.shares.set_share(project, share));
        saved.results.into_iter().for_each(|(project, result)| self.feeds.add_result(&project, result, self.now));
        for run in saved.runs {
            self.admit(run);
        }
        for attempt in saved.attempts {
            if attempt.stop.is_some() && attempt.state != State::Unreachable {
                self.kill(attempt.id, Some(attempt.host.clone()));
            }
            self.track(attempt, Watts::ZERO);
        }
        self.follow_schedule();
        if self.live.values().any(|attempt| attempt.orphaned) {
            self.outwait_retired();
        }
    }

    pub(super) fn on_connected(&mut self, framework: Option<String>) {
        self.on_disconnected();
        self.out.records.push(Record::Framework(framework));
        self.link.connected = true;
        self.link.first_attempt = self.next_attempt;
        self.link.next_full_round = self.now;
        self.request_survey();
        self.reconcile();
        for id in self.link.kills.keys().copied().collect::<Vec<_>>() {
            self.send_kill(id);
        }
    }

    pub(super) fn on_disconnected(&mut self) {
        self.link.connected = false;
        (self.offers, self.muster) = Default::default();
        self.fleet.doubt_survey();
        // What was decided for the old subscription means nothing to the next, and its launches must not go out.
        self.out.calls.retain(|call| matches!(call, Call::Cap { .. }));
    }

    /// Settles every launch in doubt, by voiding its offer.
    pub(super) fn resubscribe(&mut self) {
        if self.link.connected {
            self.on_disconnected();
            self.out.calls.push(Call::Resubscribe);
        }
    }

    pub(super) fn on_retired(&mut self) {
        self.on_disconnected();
        self.out.records.push(Record::Framework(None));
        for id in self.live.ids_where(|_| true) {
            self.amend(id, |attempt| attempt.orphaned = true);
        }
        self.outwait_retired();
    }

    /// The master frees a removed framework's resources at once, while its tasks still have their grace period.
    fn outwait_retired(&mut self) {
        let graces = self.live.values().filter_map(|attempt| Some(self.task(attempt.task)?.program.kill_grace));
        if let Some(longest) = graces.max() {
            self.timers.set(Timer::Quiet, self.now + longest + FIRST_REPEAT);
        }
    }

    pub(super) fn on_host_lost(&mut self, host: &HostId) {
        self.request_survey();
        self.ask_after_host(host);
    }

    pub(super) fn ask_after_host(&mut self, host: &HostId) {
        self.ask_after(self.live.ids_where(|attempt| attempt.host == *host));
    }

    /// Asks after every attempt if that is due, and otherwise again after the silent ones.
    pub(super) fn reconcile(&mut self) {
        if !self.link.connected {
            return;
        }
        if self.now >= self.link.next_full_round {
            // Only Mesos can lose an update while we are connected.
            self.link.next_full_round = self.now + if self.settings.shared { RECONCILE_EVERY } else { Span::UNLIMITED };
            self.link.unconfirmed = self.live.values().map(|attempt| attempt.id).collect();
            self.link.repeats = 0;
            self.out.calls.push(Call::Reconcile(Vec::new()));
            self.ask_if_gone(self.fleet.missing().map(|host| host.id.clone()).collect());
        }
        let silent = std::mem::take(&mut self.link.unconfirmed);
        self.ask_after(silent);
        self.link.repeats += 1;
    }

    pub(super) fn ask_after(&mut self, attempts: impl IntoIterator<Item = AttemptId>) {
        let asked: Vec<_> =
            attempts.into_iter().filter_map(|id| Some((id, self.live.get(&id)?.host.clone()))).collect();
        self.link.unconfirmed.extend(asked.iter().map(|(id, _)| id));
        if !self.link.connected {
            return;
        }
        self.out.calls.extend(asked.chunks(RECONCILE_BATCH).map(|batch| Call::Reconcile(batch.to_vec())));
        let mut next = self.link.next_full_round;
        if !self.link.unconfirmed.is_empty() {
            next = next.min(self.now + backoff(FIRST_REPEAT, self.link.repeats, LONGEST_REPEAT));
        }
        self.timers.set(Timer::Reconcile, next);
    }

    /// A launch of which nothing is heard is asked after.
    pub(super) fn expect_news_of(&mut self, id: AttemptId) {
        self.link.unconfirmed.insert(id);
        self.timers.bring_forward(Timer::Reconcile, self.now + LAUNCH_PATIENCE);
    }

    /// The master lists neither the hosts that it cannot reach nor those that have left. This tells them apart.
    pub(super) fn ask_if_gone(&mut self, hosts: Vec<HostId>) {
        let probe = |hosts: &[HostId]| Call::Reconcile(hosts.iter().map(|host| (NO_ATTEMPT, host.clone())).collect());
        self.out.calls.extend(hosts.chunks(RECONCILE_BATCH).map(probe));
    }

    /// Kills an attempt, again and again until the cluster confirms it.
    pub(super) fn kill(&mut self, id: AttemptId, host: Option<HostId>) {
        if let Entry::Vacant(unasked) = self.link.kills.entry(id) {
            unasked.insert((host, 0));
            self.send_kill(id);
        }
    }

    pub(super) fn send_kill(&mut self, id: AttemptId) {
        if let Some((host, sent)) = self.link.kills.get_mut(&id).filter(|_| self.link.connected) {
            self.out.calls.push(Call::Kill { attempt: id, host: host.clone() });
            self.timers.set(Timer::KillAgain(id), self.now + backoff(FIRST_REPEAT.times(2), *sent, LONGEST_REPEAT));
            *sent += 1;
        }
    }

    pub(super) fn call_off_kill(&mut self, id: AttemptId) {
        if self.link.kills.remove(&id).is_some() {
            self.timers.clear(Timer::KillAgain(id));
        }
    }

    pub(super) fn forget(&mut self, name: &str) {
        let lost = self.lost_hosts_named(name);
        for id in self.live.ids_where(|attempt| lost.contains(&attempt.host)) {
            self.end(id, Ending::Lost, "its host was forgotten".into(), self.now);
        }
        self.drop_hosts(&lost);
    }

    /// The hosts of this name that the master has lost.
    pub fn lost_hosts_named(&self, name: &str) -> BTreeSet<HostId> {
        let unreachable = self.live.values().filter(|a| a.state == State::Unreachable && *a.host_name == *name);
        let missing = self.fleet.missing().filter(|host| *host.name == *name);
        unreachable.map(|attempt| attempt.host.clone()).chain(missing.map(|host| host.id.clone())).collect()
    }
}
