//! When a run is expected to end.

use std::cell::RefCell;
use std::collections::BTreeMap;

use super::Status;
use crate::engine::Run;
use crate::placement::{Usage, each_dependency};
use crate::resources::Resources;
use crate::units::{Span, Time};
use crate::workload::{RunId, TaskKey};

/// The estimate looks at every task, and the scheduler does nothing else meanwhile.
const MAX_TASKS: usize = 100_000;
/// An estimate is kept for a millisecond for each so many tasks, so that clients which poll cannot slow the scheduler.
const TASKS_PER_MILLISECOND: usize = 100;

/// By run: its time left, and until when that is kept.
#[derive(Default)]
pub(in crate::engine) struct TimeLeftCache(RefCell<BTreeMap<RunId, (Option<Span>, Time)>>);

impl TimeLeftCache {
    fn get_or_estimate(&self, run: &Run, now: Time, estimate: impl FnOnce() -> Option<Span>) -> Option<Span> {
        let mut kept = self.0.borrow_mut();
        kept.retain(|_, (_, until)| now < *until);
        let until = now + Span::from_thousandths((run.tasks.len() / TASKS_PER_MILLISECOND) as i64);
        kept.entry(run.id).or_insert_with(|| (estimate(), until)).0
    }
}

/// What the live attempts of one task have left.
#[derive(Clone, Copy, Default)]
struct RunningWork {
    count: u32,
    first: Span,
    last: Span,
    sum: Span,
    /// What one takes in all, by the progress that it reports.
    by_progress: Option<Span>,
}

impl Status<'_> {
    /// Until a run is expected to end: the longer of its longest chain of tasks, and of all its work at the pace that it gets now. It is `None` where
    /// no runtime is known, or nothing says when it will get room.
    pub fn time_left(self, id: RunId) -> Option<Span> {
        let run = self.state.runs.get(id)?;
        if run.tasks.len() > MAX_TASKS || !run.awaited.is_empty() || run.counts.open() == 0 {
            return None;
        }
        self.time_left_cache.get_or_estimate(run, self.now, || self.estimate_time_left(run))
    }

    fn estimate_time_left(self, run: &Run) -> Option<Span> {
        let entries = self.state.queue.entries_of(run.id);
        let has_room = self.state.queue.first_waiting_of(run.id).is_none();
        let (running, in_use) = self.running_work(run)?;
        if !has_room && in_use == Resources::default() {
            return None;
        }
        let own_runtime = |at: usize| entries[at].runtime.or(running[at].by_progress);
        // A task of which nothing is known is taken to be like the others.
        let known: Vec<_> = (0..entries.len()).filter_map(own_runtime).collect();
        let usual = (!known.is_empty()).then(|| known.iter().copied().sum::<Span>().scaled(1.0 / known.len() as f64));
        let next_room = running.iter().filter(|work| work.count > 0).map(|work| work.first).min().filter(|_| !has_room);
        let capacity = self.state.capacity();

        let mut work = Usage::default();
        let (mut starts, mut lengths) = (Vec::new(), Vec::new());
        for (at, (progress, entry)) in run.tasks.iter().zip(entries).enumerate() {
            let waiting = progress.counts.waiting;
            let runtime =
                if waiting > 0 { own_runtime(at).or(usual).filter(|_| !progress.is_held)? } else { Span::ZERO };
            let need = entry.task.least_need();
            work += Usage::of(need) * (running[at].sum.as_f64() + f64::from(waiting) * runtime.as_f64());
            let at_once = if has_room || running[at].count == 0 { need.count_in(&capacity) } else { running[at].count };
            let start = self.planned_start(entry.key).max(next_room.unwrap_or_default());
            starts.push(if waiting > 0 { start } else { Span::ZERO });
            let in_waves = runtime.times(waiting.div_ceil(at_once.max(1)).into());
            lengths.push(in_waves.max(running[at].last.saturating_sub(starts[at])));
        }
        let mut chains = lengths.clone();
        each_dependency(entries, |earlier, later| {
            chains[earlier] = chains[earlier].max(lengths[earlier] + chains[later])
        });
        let longest = chains.iter().zip(starts).map(|(&chain, start)| start + chain).max()?;
        let pace = if has_room { capacity } else { Resources { cpu: in_use.cpu, ..capacity } };
        Some(longest.max(Span::nearest(work.dominant_share_of(Usage::of(pace)))))
    }

    /// By task, and what they all hold.
    fn running_work(self, run: &Run) -> Option<(Vec<RunningWork>, Resources)> {
        let mut tasks = vec![RunningWork::default(); run.tasks.len()];
        let mut in_use = Resources::default();
        let mut unknown = Vec::new();
        let usual = self.state.queue.entries_of(run.id).iter().filter_map(|entry| entry.runtime).max();
        for attempt in self.state.attempts.iter().map(|live| &live.attempt).filter(|attempt| attempt.task.run == run.id)
        {
            let work = tasks.get_mut(attempt.task.index as usize)?;
            let elapsed = attempt.running_time(self.now);
            let by_progress = self.state.time_left_by_progress(attempt, self.now);
            work.by_progress = work.by_progress.max(by_progress.map(|left| elapsed + left));
            in_use += attempt.need;
            match by_progress.or(self.state.runtime_left(attempt, self.now)) {
                Some(left) => work.add(left),
                None => unknown.push((attempt.task, elapsed)),
            }
        }
        let usual = usual.or(tasks.iter().filter_map(|work| work.by_progress).max());
        for (task, elapsed) in unknown {
            let work = &mut tasks[task.index as usize];
            // One that has overrun is expected to overrun by as much again.
            work.add(self.state.queue.get(task)?.runtime.or(work.by_progress).or(usual)?.abs_diff(elapsed));
        }
        Some((tasks, in_use))
    }

    /// From now, by its `not_before` and by the plan for cheaper power.
    fn planned_start(self, key: TaskKey) -> Span {
        let not_before = self.state.runs.task(key).and_then(|task| self.state.runs.time_of(key.run, task.not_before?));
        not_before.max(self.delays.starts_of(key).last().map(|start| start.at)).map_or(Span::ZERO, |at| at - self.now)
    }

    /// The mean part done of each task's attempts that report one, by the task's position.
    pub(super) fn parts_done(self, run: RunId) -> BTreeMap<u32, f64> {
        let mut parts = BTreeMap::<_, Vec<_>>::new();
        for live in self.state.attempts.iter().filter(|live| live.attempt.task.run == run) {
            if let Some(part) = live.part_done {
                parts.entry(live.attempt.task.index).or_default().push(part.as_f64());
            }
        }
        parts.into_iter().map(|(task, parts)| (task, parts.iter().sum::<f64>() / parts.len() as f64)).collect()
    }
}

impl RunningWork {
    fn add(&mut self, left: Span) {
        self.first = if self.count == 0 { left } else { self.first.min(left) };
        self.last = self.last.max(left);
        self.sum += left;
        self.count += 1;
    }
}
