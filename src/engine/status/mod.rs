//! Questions about the runs, the hosts and the power, which change nothing.

mod tasks;
mod time_left;
mod views;

use std::collections::BTreeSet;
use std::sync::Arc;

pub(super) use self::time_left::TimeLeftCache;
pub(crate) use self::views::{HostStatus, LimitStatus, PowerStatus, ProjectStatus, RunStatus, Stopping};
pub use self::views::{TaskStatus, Waiting};
use super::accounts::Consumption;
use super::caps::Caps;
use super::delays::Delays;
use super::excess::ExcessLog;
use super::reason::Pause;
use super::state::State;
use super::unschedulable::Unschedulable;
use super::work_fetch::WorkFetch;
use super::{AttemptState, Counts};
use crate::host::HostKey;
use crate::placement::{Reservations, Usage};
use crate::power::{Load, PowerLevel, Sample, Scope, Signals, UnknownIdle};
use crate::units::{ClockOffset, Span, Time};
use crate::workload::{Project, RunId, Share, Task, TaskKey};

/// A view of an engine.
#[derive(Clone, Copy)]
pub struct Status<'e> {
    pub(super) now: Time,
    pub(super) state: &'e State,
    pub(super) reservations: &'e Reservations,
    pub(super) unschedulable: &'e Unschedulable,
    pub(super) caps: &'e Caps,
    pub(super) excess: &'e ExcessLog,
    pub(super) work_fetch: &'e WorkFetch,
    pub(super) delays: &'e Delays,
    pub(super) time_left_cache: &'e TimeLeftCache,
    pub(crate) consumption: Consumption,
    /// Whether hosts are still being woken before the scheduler leaves.
    pub(crate) is_waking_all: bool,
    pub(super) pause: Option<Pause>,
    pub(super) can_store: bool,
}

impl<'e> Status<'e> {
    /// Each run that the engine holds, the oldest first.
    pub fn runs(self) -> impl DoubleEndedIterator<Item = (RunId, Counts)> {
        self.state.runs.iter().map(|run| (run.id, run.counts))
    }

    /// `None` for a run that the engine does not hold.
    pub fn counts(self, run: RunId) -> Option<Counts> {
        self.state.runs.get(run).map(|run| run.counts)
    }

    /// Whether every instance of a run has its outcome, and nothing of it that we can reach still runs.
    pub fn is_complete(self, run: RunId) -> bool {
        let is_running = || self.state.attempts.iter().any(|live| live.is_reachable() && live.attempt.task.run == run);
        self.state.runs.settled().contains(&run) && !is_running()
    }

    /// The runs that are complete, and wait to be dismissed.
    pub fn completed(self) -> impl Iterator<Item = RunId> {
        self.state.runs.settled().iter().copied().filter(move |&run| self.is_complete(run))
    }

    /// The budget in force, and all that counts against it.
    pub fn load(self) -> Load {
        self.state.ledger.load()
    }

    /// The next time at which a task that is held back on purpose may start.
    pub(crate) fn next_planned_start(self) -> Option<Time> {
        self.delays.next_release().into_iter().chain(self.state.runs.next_earliest_start()).min()
    }

    pub(crate) fn clock_offset(self) -> ClockOffset {
        self.state.runs.clock_offset()
    }

    pub(crate) fn signals(self) -> &'e Signals {
        &self.state.signals
    }

    pub(crate) fn wall_time(self) -> Time {
        self.clock_offset().to_wall(self.now)
    }

    pub(crate) fn power_level(self) -> PowerLevel {
        self.state.power_level(self.now)
    }

    pub(crate) fn sleeping_hosts(self) -> u32 {
        self.state.hosts.iter().filter(|(_, known)| !known.is_on()).count() as u32
    }

    pub(crate) fn stopping(self, run: RunId) -> Option<Stopping> {
        let reachable = self.state.attempts.iter().filter(|live| live.is_reachable()).map(|live| &live.attempt);
        let told = reachable.filter(|attempt| attempt.stop.is_some() && attempt.task.run == run);
        let graces: Vec<_> = told.map(|attempt| self.state.runs.kill_grace(attempt.task)).collect();
        let kill_grace_s = *graces.iter().max()?;
        Some(Stopping { attempts: graces.len() as u32, kill_grace_s, connected: self.is_connected() })
    }

    /// Whether what is decided can be stored.
    pub(crate) fn can_store(self) -> bool {
        self.can_store
    }

    pub(crate) fn task_names(self, run: RunId) -> impl Iterator<Item = &'e str> + Clone {
        self.state.runs.get(run).into_iter().flat_map(|run| &run.tasks).map(|progress| progress.task.name.as_str())
    }

    pub(crate) fn task(self, key: TaskKey) -> Option<&'e Arc<Task>> {
        self.state.runs.task(key)
    }

    pub(crate) fn share_of(self, project: &str) -> Share {
        self.state.fair_share.share_of(project)
    }

    /// By name. Some may have left the cluster.
    pub(crate) fn drained_hosts(self) -> &'e BTreeSet<Arc<str>> {
        self.state.hosts.drained()
    }

    /// The tasks of all runs, whatever has become of them.
    pub(crate) fn task_count(self) -> usize {
        self.state.queue.entries().len()
    }

    pub(crate) fn live_attempts(self) -> usize {
        self.state.attempts.len()
    }

    /// Whether an attempt that we want stopped may still be running where we can reach it.
    pub(crate) fn is_stopping(self) -> bool {
        self.state.attempts.iter().any(|live| live.is_reachable() && live.attempt.stop.is_some())
    }

    /// Since the engine was made.
    pub(crate) fn attempts_ended(self) -> impl Iterator<Item = (AttemptState, u64)> {
        self.state.attempts.ended().iter().map(|(&state, &count)| (state, count))
    }

    pub(crate) fn is_connected(self) -> bool {
        self.pause != Some(Pause::Disconnected)
    }

    /// Whether it could start a task, given the watts.
    pub(crate) fn is_ready(self) -> bool {
        matches!(self.pause, None | Some(Pause::TasksPaused))
    }

    /// The latest readings, or `None` where no host has ever had one.
    pub(crate) fn sample(self) -> Option<Sample> {
        self.state.meters.sample(&self.state.hosts, &self.state.ledger, &self.caps.in_force(), self.now)
    }

    pub(crate) fn power(self) -> PowerStatus {
        let sample = self.sample();
        let listed =
            self.state.ledger.standings().filter(|standing| standing.key.shared().is_ok() || standing.is_exceeded());
        let limits = listed.map(|standing| LimitStatus {
            name: self.state.limit_name(standing.key),
            limit_watts: standing.limit,
            draw_watts: standing.draw,
            exceeded: standing.is_exceeded(),
            ends_in_s: standing.until.map(|until| until - self.now),
        });
        PowerStatus {
            load: self.load(),
            budget_set: self.state.ledger.budget_as_set(),
            measured: sample.map(|sample| sample.measured),
            hosts_without_reading: self.state.meters.error_count() as u32,
            capped_hosts: sample.map_or(0, |sample| sample.capped_hosts),
            sleeping_hosts: self.sleeping_hosts(),
            paused: self.state.attempts.paused().len() as u32,
            limits: limits.collect(),
        }
    }

    /// For how long each limit has been exceeded since the engine was made, by its name.
    pub(crate) fn time_over_limits(self) -> impl Iterator<Item = (&'e str, Span)> {
        self.excess.time_over()
    }

    /// Whether any host is in this group.
    pub(crate) fn has_host_in(self, scope: &Scope) -> bool {
        self.state.hosts.iter().any(|(_, known)| scope.covers(&known.host))
    }

    pub(crate) fn hosts(self) -> impl ExactSizeIterator<Item = HostStatus> {
        let State { hosts, ledger, meters, .. } = self.state;
        hosts.iter().map(move |(key, known)| HostStatus {
            name: known.host.name.clone(),
            state: known.state,
            power: known.power.state,
            is_in_maintenance: known.host.time_left(self.now) == Span::ZERO,
            is_drained: known.is_drained,
            total: known.host.total,
            used: known.used,
            counted_watts: ledger.host_load(key).total(),
            measured_watts: meters.reading(key).map(|reading| reading.watts),
            meter_error: meters.error(key).cloned(),
            cap_percent: self.caps.percent(key),
        })
    }

    /// A host whose idle draw is unknown, where there is no shared limit yet. None can be set then.
    pub(crate) fn unknown_idle(self) -> Option<UnknownIdle> {
        let mut listed = self.state.hosts.iter().map(|(_, known)| known).filter(|known| known.state.is_listed());
        listed
            .find(|known| known.host.idle.is_none())
            .filter(|_| !self.state.ledger.has_shared_limit())
            .map(|known| UnknownIdle(known.host.name.to_string()))
    }

    /// The hosts of this name that the master has lost.
    pub(crate) fn lost_hosts_named(self, name: &str) -> Vec<HostKey> {
        let is_unreachable = |id| self.state.attempts.get(id).is_some_and(|live| !live.is_reachable());
        let named = self.state.hosts.iter().filter(|(_, known)| *known.host.name == *name);
        let lost = named.filter(|(_, known)| !known.state.is_listed() || known.attempts().any(is_unreachable));
        lost.map(|(key, _)| key).collect()
    }

    /// The projects that have tasks, or a share in the settings.
    pub(crate) fn projects(self) -> Vec<ProjectStatus> {
        let fair_share = &self.state.fair_share;
        let usage = fair_share.recent_usage(self.state.capacity(), self.now);
        let parts = usage.parts(fair_share.projects());
        let running = |project: &Project| Usage::of(fair_share.running(project)).dominant_share_of(usage.capacity);
        let all_running = parts.keys().map(running).sum::<f64>().max(f64::MIN_POSITIVE);
        let statuses = parts.iter().map(|(project, parts)| ProjectStatus {
            project: project.clone(),
            share: fair_share.share_of(project),
            share_part: parts.share,
            recent_part: parts.used,
            running_part: running(project) / all_running,
            fetch: self.work_fetch.status(project, self.now),
        });
        statuses.collect()
    }
}
