//! Moving instances between waiting, running and done, and keeping the queue and dependent tasks in step.

use super::timers::Timer;
use super::{Closure, Engine, Instance, Learned, Record, Run, Standing, Stop};
use crate::host::{Host, HostId};
use crate::placement::{Entry, RunId, TaskKey};
use crate::units::{Span, Watts};
use crate::workload::Task;

impl Engine {
    /// Takes in a run, new or restored.
    pub(super) fn admit(&mut self, mut run: Run) {
        let Learned { runtimes, draws } = std::mem::take(&mut run.learned);
        self.estimates.restore(runtimes);
        self.draws.restore(draws);
        self.metering.confirmed = Watts::ZERO;
        self.closing.extend((run.counts.open() == 0).then_some(run.id));
        let mut entries = Vec::with_capacity(run.tasks.len());
        let mut backoffs = Vec::new();
        for (index, progress) in (0..).zip(&run.tasks) {
            let key = TaskKey { run: run.id, index };
            let (waiting, unstarted) = (progress.next_batch().0, progress.counts.waiting);
            entries.push(Entry { waiting, unstarted, ..Entry::new(key, progress.task.clone(), self.now) });
            backoffs.extend(progress.open.iter().filter_map(|(&index, instance)| match instance.standing {
                Standing::Waiting { until } => Some((Timer::Backoff(key, index), until)),
                _ => None,
            }));
        }
        self.queue.add_run(run.id, entries);
        self.order.invalidate();
        for (timer, until) in backoffs {
            self.timers.set(timer, until);
        }
        self.offers.reconsider();
        let id = run.id;
        self.take_shares_of(&run);
        self.runs.insert(id, run);
        if self.fleet.is_surveyed() {
            self.out.records.push(Record::Level(id, self.level()));
            self.review_fit_of(id..=id);
        }
    }

    pub(super) fn dismiss(&mut self, run: RunId) {
        let Some(counts) = self.runs.get(&run).map(|run| run.counts).filter(|_| self.is_complete(run)) else { return };
        self.store_energy();
        self.fleet.members.values_mut().flat_map(|member| &mut member.gauge).for_each(|gauge| gauge.close_books(run));
        // An unreachable attempt outlasts its run. It counts against the budget, but against no project.
        for attempt in self.live.values().filter(|attempt| attempt.task.run == run).cloned().collect::<Vec<_>>() {
            self.account_for(&attempt, false);
        }
        self.runs.remove(&run);
        self.closing.remove(&run);
        self.shunning.retain(|task| task.run != run);
        self.queue.remove_run(run);
        self.order.note_dismissal(self.queue.is_mostly_removed());
        self.out.records.push(Record::Ended { run, at: self.now, counts });
    }

    /// Stores an instance's new standing, and follows it through. It does not refresh the task's own queue entry.
    pub(super) fn record(&mut self, key: TaskKey, index: u32, instance: Instance) {
        let Some(run) = self.runs.get_mut(&key.run) else { return };
        let standing = instance.standing;
        self.out.records.push(Record::Instance { task: key, index, instance: instance.clone() });
        run.set(key.index, index, instance);
        let progress = &run.tasks[key.index as usize];
        let first_miss = progress.counts.failed + progress.counts.not_run == 1;
        match standing {
            Standing::Waiting { until } => return self.timers.set(Timer::Backoff(key, index), until),
            Standing::Finished if progress.is_finished() => {
                for index in progress.dependents.clone() {
                    self.refresh(TaskKey { index, ..key });
                }
            }
            Standing::Failed(_) | Standing::NotRun if first_miss => self.block_dependents(key),
            _ => {}
        }
        self.timers.clear(Timer::Backoff(key, index));
        self.note_result(key);
    }

    /// [`record`](Self::record), for an instance that is not being launched. A closed task has none waiting.
    pub(super) fn settle(&mut self, key: TaskKey, index: u32, mut instance: Instance) {
        let closed = self.progress(key).is_some_and(|progress| progress.closure.is_some());
        if closed && matches!(instance.standing, Standing::Waiting { .. }) {
            instance.standing = Standing::NotRun;
        }
        self.record(key, index, instance);
        self.refresh(key);
    }

    /// Lets a waiting instance start again.
    pub(super) fn release(&mut self, key: TaskKey, index: u32) {
        let Some(instance) = self.open_instance(key, index) else { return };
        let shunned = self.hosts_to_shun(key, instance);
        self.shunning.extend((!shunned.is_empty()).then_some(key));
        if let Some(progress) = self.progress_mut(key) {
            progress.make_ready(index, shunned);
        }
        self.refresh(key);
    }

    /// The hosts on which an instance failed to launch, so long as there is another to try.
    pub(super) fn hosts_to_shun(&self, key: TaskKey, instance: &Instance) -> Vec<HostId> {
        let mut tried = instance.launch_failures.clone();
        tried.sort();
        tried.dedup();
        let is_untried = |host: &&Host| !tried.contains(&host.id);
        let has_other = |task: &Task| match task.gang {
            Some(_) => self.gang_could_fit(key, self.fleet.expected().filter(is_untried)),
            None => self.fleet.could_ever_take(task, self.best_load_for(Span::UNLIMITED)).any(|host| is_untried(&host)),
        };
        if !tried.is_empty() && self.task(key).is_some_and(|task| has_other(task)) { tried } else { Vec::new() }
    }

    /// Makes a task's queue entry agree with its instances.
    pub(super) fn refresh(&mut self, key: TaskKey) {
        let (Some(run), Some(position)) = (self.runs.get(&key.run), self.queue.position(key)) else { return };
        self.closing.extend((run.counts.open() == 0).then_some(key.run));
        let progress = &run.tasks[key.index as usize];
        let ((waiting, shunned), unstarted) = if self.unfit.contains_key(&key) {
            ((0, &[][..]), 0)
        } else {
            (progress.next_batch(), progress.counts.waiting)
        };
        let (shunned, entry) = (shunned.to_vec(), &self.queue[position]);
        let since = if entry.waiting == 0 { self.now } else { entry.since };
        if waiting > 0 && (entry.waiting == 0 || entry.shunned != shunned) {
            self.offers.reconsider();
        }
        self.queue.update(position, |entry| {
            (entry.waiting, entry.unstarted, entry.shunned, entry.since) = (waiting, unstarted, shunned, since)
        });
    }

    /// A task of a gang takes the gang with it.
    pub(super) fn cancel(&mut self, run: RunId, task: Option<u32>) {
        let gang = task.and_then(|index| self.task(TaskKey { run, index })?.gang.clone());
        let cancelled: Vec<_> = match (gang, task) {
            (Some(gang), _) => gang.tasks.clone(),
            (_, Some(task)) => vec![task],
            _ => (0..self.runs.get(&run).map_or(0, |run| run.tasks.len() as u32)).collect(),
        };
        let keys = cancelled.iter().map(|&index| TaskKey { run, index });
        for key in keys.filter(|&key| self.shut(key, Closure::Cancelled)).collect::<Vec<_>>() {
            self.end_waiting(key);
        }
        self.stop_all(Stop::Cancelled, |attempt| {
            attempt.task.run == run && cancelled.binary_search(&attempt.task.index).is_ok()
        });
    }

    /// Starts no more instances of a task. Those that run go on.
    pub(super) fn close(&mut self, key: TaskKey, closure: Closure) {
        if self.shut(key, closure) {
            self.end_waiting(key);
        }
    }

    /// Gives up a task's untried instances, and says whether it was still open.
    fn shut(&mut self, key: TaskKey, closure: Closure) -> bool {
        let open = self.progress(key).is_some_and(|progress| progress.counts.open() > 0 && progress.closure.is_none());
        if let Some(run) = self.runs.get_mut(&key.run).filter(|_| open) {
            run.close(key.index, closure.clone());
            self.out.records.push(Record::Closed { task: key, closure });
            self.unfit.remove(&key);
            self.timers.clear(Timer::UnfitGrace(key));
            self.note_result(key);
            self.refresh(key);
        }
        open
    }

    /// Gives up the instances of a shut task that wait for another try, and whatever depends on the task.
    fn end_waiting(&mut self, key: TaskKey) {
        let open = self.progress(key).map(|progress| progress.open.clone()).unwrap_or_default();
        for (index, instance) in open {
            if matches!(instance.standing, Standing::Waiting { .. }) {
                self.settle(key, index, instance);
            }
        }
        if self.progress(key).is_some_and(|progress| progress.counts.not_run > 0) {
            self.block_dependents(key);
        }
    }

    /// A dependent task has started nothing, so shutting it is enough.
    fn block_dependents(&mut self, key: TaskKey) {
        let mut missed = vec![key];
        while let Some(cause) = missed.pop() {
            for index in self.progress(cause).map(|progress| progress.dependents.clone()).unwrap_or_default() {
                let dependent = TaskKey { index, ..cause };
                if self.shut(dependent, Closure::Blocked(cause.index)) {
                    missed.push(dependent);
                }
            }
        }
    }
}
