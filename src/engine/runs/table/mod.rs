//! Moving instances between waiting, running and their outcomes, and applying the effects of each change.

mod gangs;
mod skipping;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use super::{Adjustment, AttemptOutcome, Instance, InstanceState, Run, TaskProgress};
use crate::engine::context::Context;
use crate::engine::timers::Timers;
use crate::engine::{Attempt, AttemptId, Record, StopReason};
use crate::host::HostId;
use crate::units::{ClockOffset, Span, Time};
use crate::workload::{Fingerprint, Moment, RunId, Task, TaskKey};

/// What other components must hear of.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::engine) enum RunChange {
    /// The instances of this task that may start have changed.
    Waiting(TaskKey),
    /// Every instance of this task has its outcome.
    TaskEnded(TaskKey),
    /// This attempt is no longer wanted.
    Stop(AttemptId, StopReason),
}

/// The runs that the engine holds. An attempt may outlast its run, so each lookup can fail.
#[derive(Debug, Default)]
pub(in crate::engine) struct Runs {
    runs: BTreeMap<RunId, Run>,
    /// Those of which every instance has its outcome.
    settled: BTreeSet<RunId>,
    backoffs: Timers<(TaskKey, u32)>,
    /// Of the tasks that have instances without an outcome.
    deadlines: Timers<TaskKey>,
    earliest_starts: Timers<TaskKey>,
    offset: ClockOffset,
    /// Tasks that may have ready instances which avoid a host.
    excluding: BTreeSet<TaskKey>,
    changes: VecDeque<RunChange>,
}

impl Runs {
    pub(crate) fn insert(&mut self, run: Run, now: Time) {
        let id = run.id;
        for (task, index, instance) in run.open_instances() {
            if let InstanceState::Waiting { until } = instance.state {
                self.backoffs.set((task, index), until);
            }
        }
        if run.counts.open() == 0 {
            self.settled.insert(run.id);
        }
        self.runs.insert(id, run);
        self.set_times(id, now, Time(i64::MIN));
    }

    /// Starts the timers of `not_before`, and of the deadlines that lie after `since`.
    fn set_times(&mut self, id: RunId, now: Time, since: Time) {
        let Some(run) = self.runs.get_mut(&id).filter(|run| run.has_deadlines || run.has_earliest_starts) else {
            return;
        };
        for (index, progress) in (0..).zip(&mut run.tasks).filter(|(_, progress)| progress.counts.open() > 0) {
            let key = TaskKey { run: id, index };
            let time = |moment: Moment| moment.time(run.started, self.offset);
            if let Some(deadline) = progress.task.deadline.map(time).filter(|&at| at > since || self.deadlines.has(key))
            {
                self.deadlines.set(key, deadline);
            }
            if let Some(start) = progress.task.not_before.map(time).filter(|&at| at > now || progress.is_early) {
                progress.is_early = true;
                self.earliest_starts.set(key, start);
                self.changes.push_back(RunChange::Waiting(key));
            }
        }
    }

    /// Dates follow the wall clock.
    pub(crate) fn set_clock(&mut self, offset: ClockOffset, now: Time) {
        self.offset = offset;
        for id in self.runs.keys().copied().collect::<Vec<_>>() {
            self.set_times(id, now, now);
        }
    }

    pub(crate) fn clock_offset(&self) -> ClockOffset {
        self.offset
    }

    pub(crate) fn time_of(&self, run: RunId, moment: Moment) -> Option<Time> {
        Some(moment.time(self.get(run)?.started, self.offset))
    }

    /// From when nothing but the scheduler keeps a task from starting. `None` while it is held or waits for others.
    pub(crate) fn ready_time(&self, key: TaskKey) -> Option<Time> {
        let (run, progress) =
            (self.get(key.run)?, self.progress(key).filter(|progress| progress.unmet == 0 && !progress.is_held)?);
        let not_before = progress.task.not_before.map(|moment| moment.time(run.started, self.offset));
        Some(run.started).max(run.submitted).max(progress.unblocked).max(not_before)
    }

    /// Holds back so many of a task's instances, in place of those that were.
    pub(crate) fn delay(&mut self, key: TaskKey, count: u32) {
        if self.progress_mut(key).is_some_and(|progress| std::mem::replace(&mut progress.delayed, count) != count) {
            self.changes.push_back(RunChange::Waiting(key));
        }
    }

    /// Holds, releases or reorders a run, or one task of it with its gang.
    pub(crate) fn adjust(&mut self, id: RunId, task: Option<u32>, adjustment: Adjustment, cx: &mut Context) {
        let Some(run) = self.runs.get_mut(&id) else { return };
        run.adjust(task, adjustment);
        cx.record(Record::Adjusted { run: id, task, adjustment });
        let now = cx.now;
        for index in run.positions(task) {
            if adjustment == Adjustment::Release {
                run.tasks[index as usize].unblocked = Some(now);
            }
            self.changes.push_back(RunChange::Waiting(TaskKey { run: id, index }));
        }
    }

    /// Puts a run, as the store now has it, in place of the one that is held.
    pub(crate) fn replace(&mut self, run: Run, now: Time) {
        self.remove(run.id);
        self.changes
            .extend(run.positions(None).into_iter().map(|index| RunChange::Waiting(TaskKey { run: run.id, index })));
        self.insert(run, now);
    }

    pub(crate) fn remove(&mut self, run: RunId) -> Option<Run> {
        self.settled.remove(&run);
        self.excluding.retain(|task| task.run != run);
        self.runs.remove(&run)
    }

    pub(crate) fn get(&self, run: RunId) -> Option<&Run> {
        self.runs.get(&run)
    }

    /// The oldest first.
    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = &Run> {
        self.runs.values()
    }

    /// The runs of which every instance has its outcome.
    pub(crate) fn settled(&self) -> &BTreeSet<RunId> {
        &self.settled
    }

    pub(crate) fn progress(&self, key: TaskKey) -> Option<&TaskProgress> {
        self.runs.get(&key.run)?.tasks.get(key.index as usize)
    }

    fn progress_mut(&mut self, key: TaskKey) -> Option<&mut TaskProgress> {
        self.runs.get_mut(&key.run)?.tasks.get_mut(key.index as usize)
    }

    /// As its workload declares it.
    pub(crate) fn task(&self, key: TaskKey) -> Option<&Arc<Task>> {
        self.progress(key).map(|progress| &progress.task)
    }

    pub(crate) fn kill_grace(&self, key: TaskKey) -> Span {
        self.task(key).map_or(Span::ZERO, |task| task.program.kill_grace)
    }

    pub(crate) fn fingerprint(&self, key: TaskKey) -> Option<Fingerprint> {
        self.runs.get(&key.run)?.fingerprints().get(key.index as usize).copied()
    }

    pub(crate) fn open_instance(&self, key: TaskKey, index: u32) -> Option<&Instance> {
        self.progress(key)?.open.get(&index)
    }

    /// The instance of an attempt, unless another attempt has taken it over or it has its outcome.
    pub(crate) fn instance_run_by(&self, attempt: &Attempt) -> Option<&Instance> {
        let instance = self.open_instance(attempt.task, attempt.instance);
        instance.filter(|instance| instance.state == InstanceState::Running(attempt.id))
    }

    pub(crate) fn pop_change(&mut self) -> Option<RunChange> {
        self.changes.pop_front()
    }

    // Backoffs and deadlines

    pub(crate) fn next_timer(&self) -> Option<Time> {
        [self.backoffs.earliest(), self.deadlines.earliest(), self.earliest_starts.earliest()]
            .into_iter()
            .flatten()
            .min()
    }

    pub(crate) fn next_earliest_start(&self) -> Option<Time> {
        self.earliest_starts.earliest()
    }

    /// Lets the tasks start whose `not_before` has come.
    pub(crate) fn release_due(&mut self, now: Time) {
        while let Some(key) = self.earliest_starts.pop_due(now) {
            if let Some(progress) = self.progress_mut(key) {
                progress.is_early = false;
                self.changes.push_back(RunChange::Waiting(key));
            }
        }
    }

    /// A task whose deadline has just passed.
    pub(crate) fn pop_late(&mut self, now: Time) -> Option<(RunId, &TaskProgress)> {
        let key = self.deadlines.pop_due(now)?;
        Some((key.run, self.progress(key)?))
    }

    /// An instance whose backoff is over. It waits until it is [made ready](Self::make_ready).
    pub(crate) fn pop_due_retry(&mut self, now: Time) -> Option<(TaskKey, u32)> {
        self.backoffs.pop_due(now)
    }

    pub(crate) fn make_ready(&mut self, key: TaskKey, index: u32, excluded_hosts: Vec<HostId>) {
        if !excluded_hosts.is_empty() {
            self.excluding.insert(key);
        }
        if let Some(progress) = self.progress_mut(key) {
            progress.make_ready(index, excluded_hosts);
            self.changes.push_back(RunChange::Waiting(key));
        }
    }

    /// Takes out the ready instances that avoid some host. Each must be made ready again.
    pub(crate) fn take_excluding(&mut self) -> Vec<(TaskKey, u32)> {
        let mut taken = Vec::new();
        for key in std::mem::take(&mut self.excluding) {
            let indexes = self.progress_mut(key).map(TaskProgress::take_excluding).unwrap_or_default();
            taken.extend(indexes.into_iter().map(|index| (key, index)));
        }
        taken
    }

    // Attempts

    /// Gives a task's next instance to a new attempt. Returns its index, and the attempt's number in it.
    pub(crate) fn start(&mut self, key: TaskKey, attempt: AttemptId, cx: &mut Context) -> Option<(u32, u32)> {
        let (index, mut instance) = self.progress_mut(key)?.take_next()?;
        instance.attempts += 1;
        instance.state = InstanceState::Running(attempt);
        let number = instance.attempts;
        self.set(key, index, instance, cx);
        Some((index, number))
    }

    /// The first attempt to finish completes the instance, even if it had been replaced. This does not apply to gangs.
    pub(crate) fn finish(&mut self, attempt: &Attempt, cx: &mut Context) {
        let Some(instance) = self.open_instance(attempt.task, attempt.instance).cloned() else { return };
        let is_current = instance.state == InstanceState::Running(attempt.id);
        if !is_current && self.is_in_gang(attempt.task) {
            return;
        }
        if let (false, InstanceState::Running(replacement)) = (is_current, instance.state) {
            self.changes.push_back(RunChange::Stop(replacement, StopReason::Superseded));
        }
        self.conclude_attempt(attempt, instance, AttemptOutcome::Finished, cx);
    }

    /// Moves an instance on from the attempt that ran it, and says whether it may run again.
    pub(crate) fn conclude_attempt(
        &mut self,
        attempt: &Attempt,
        mut instance: Instance,
        outcome: AttemptOutcome,
        cx: &mut Context,
    ) -> bool {
        let retries = self.task(attempt.task).map_or(0, |task| task.retries);
        let may_retry = instance.failures < retries;
        if self.is_in_gang(attempt.task) {
            instance.state = InstanceState::AwaitingGang(attempt.id, outcome);
            self.set(attempt.task, attempt.instance, instance, cx);
            self.review_gang(attempt.task, outcome, cx);
        } else {
            instance.failures += u32::from(outcome == AttemptOutcome::Failed);
            instance.state = outcome.next_state(attempt.id, instance.failures, retries, cx.now);
            self.set(attempt.task, attempt.instance, instance, cx);
        }
        matches!(outcome, AttemptOutcome::Requeued(_)) || (outcome == AttemptOutcome::Failed && may_retry)
    }

    pub(crate) fn await_verdict(&mut self, attempt: &Attempt, instance: Instance, cx: &mut Context) {
        let state = InstanceState::AwaitingVerdict(attempt.id);
        self.set(attempt.task, attempt.instance, Instance { state, ..instance }, cx);
    }

    /// For a run that is resumed: what a verdict would have gone by is not stored, so those failures stand.
    pub(crate) fn drop_verdicts(&mut self, run: RunId, cx: &mut Context) {
        let mut judged = Vec::new();
        for (task, index, instance) in self.get(run).into_iter().flat_map(Run::open_instances) {
            if let (InstanceState::AwaitingVerdict(attempt), Some(declared)) = (instance.state, self.task(task)) {
                let failures = instance.failures + 1;
                let state = AttemptOutcome::Failed.next_state(attempt, failures, declared.retries, cx.now);
                judged.push((task, index, Instance { state, failures, ..instance.clone() }));
            }
        }
        for (key, index, instance) in judged {
            self.set(key, index, instance, cx);
        }
    }

    /// For an attempt that was unreachable and is back. It keeps its instance unless a replacement has started.
    pub(crate) fn readopt(&mut self, attempt: &Attempt, cx: &mut Context) {
        let running = InstanceState::Running(attempt.id);
        match self.open_instance(attempt.task, attempt.instance).cloned() {
            Some(instance) if instance.state == running => {}
            Some(instance) if instance.state.is_waiting() && !self.is_in_gang(attempt.task) => {
                self.set(attempt.task, attempt.instance, Instance { state: running, ..instance }, cx);
            }
            _ => self.changes.push_back(RunChange::Stop(attempt.id, StopReason::Superseded)),
        }
    }

    /// Stores an instance's new state, and applies its effects.
    fn set(&mut self, key: TaskKey, index: u32, mut instance: Instance, cx: &mut Context) {
        let Some(run) = self.runs.get_mut(&key.run) else { return };
        if instance.state.is_waiting() && run.tasks[key.index as usize].skipped.is_some() {
            instance.state = InstanceState::NotRun;
        }
        let state = instance.state;
        cx.record(Record::Instance { task: key, index, instance: instance.clone() });
        run.set(key.index, index, instance);

        let progress = &run.tasks[key.index as usize];
        let is_first_miss = progress.counts.failed + progress.counts.not_run == 1;
        if state == InstanceState::Finished && progress.is_finished() {
            for index in progress.dependents.clone() {
                run.tasks[index as usize].unblocked = Some(cx.now);
                self.changes.push_back(RunChange::Waiting(TaskKey { index, ..key }));
            }
        }
        match state {
            InstanceState::Waiting { until } => self.backoffs.set((key, index), until),
            _ => self.backoffs.clear((key, index)),
        }
        self.note_change(key);
        if matches!(state, InstanceState::Failed(_) | InstanceState::NotRun) && is_first_miss {
            self.block_dependents(key, cx);
        }
    }

    fn note_change(&mut self, key: TaskKey) {
        let run = &self.runs[&key.run];
        self.changes.push_back(RunChange::Waiting(key));
        if run.tasks[key.index as usize].counts.open() == 0 {
            self.changes.push_back(RunChange::TaskEnded(key));
            if run.has_deadlines {
                self.deadlines.clear(key);
            }
            if run.tasks[key.index as usize].is_early {
                self.earliest_starts.clear(key);
            }
        }
        if run.counts.open() == 0 {
            self.settled.insert(key.run);
        }
    }

    /// `is_live` says whether an attempt may be running.
    pub(crate) fn check_invariants(&self, is_live: impl Fn(AttemptId) -> bool) {
        assert!(self.changes.is_empty(), "every change has been passed on");
        for run in self.runs.values() {
            run.check_invariants();
            assert_eq!(self.settled.contains(&run.id), run.counts.open() == 0);
            for instance in run.tasks.iter().flat_map(|progress| progress.open.values()) {
                if let InstanceState::Running(attempt) = instance.state {
                    assert!(is_live(attempt), "a running instance has a live attempt");
                }
            }
        }
    }
}
