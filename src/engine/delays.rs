//! Holding tasks back until the start that is planned for them, under `--goal cost` and `--goal carbon`.

use std::collections::BTreeMap;

use super::context::Context;
use super::runs::Runs;
use super::state::State;
use super::timers::Timers;
use crate::placement::shifting::{self, Conditions, FlexibleJob, PlannedStart, Pools, SHORTEST_SLOT};
use crate::placement::{Entry, each_dependency};
use crate::power::SignalKind;
use crate::units::{Span, Time, Watts};
use crate::workload::TaskKey;

/// For an offer to come and a task to be launched.
const LAUNCH_TIME: Span = Span::whole(30);
/// This part of `--max-delay` is left unplanned, for work that arrives in a burst.
const SPARE_PART: f64 = 0.02;
/// So is this part of the time to a deadline, or of `--max-delay` if that is shorter.
const SPARE_BEFORE_DEADLINE: f64 = 0.08;

#[derive(Debug)]
pub(super) struct Delays {
    /// Without it, nothing is delayed.
    pub kind: Option<SignalKind>,
    max_delay: Span,
    /// The starts that lie ahead, in order of time.
    planned: BTreeMap<TaskKey, Vec<PlannedStart>>,
    releases: Timers<TaskKey>,
    /// Tasks may have ended sooner or later than was expected, so the plan is made again in each slot.
    next_plan: Option<Time>,
}

impl Delays {
    pub(super) fn new(kind: Option<SignalKind>, max_delay: Span) -> Self {
        Self { kind, max_delay, planned: BTreeMap::new(), releases: Timers::default(), next_plan: None }
    }

    pub(super) fn starts_of(&self, task: TaskKey) -> &[PlannedStart] {
        self.planned.get(&task).map_or(&[], Vec::as_slice)
    }

    pub(super) fn next_release(&self) -> Option<Time> {
        self.releases.earliest()
    }

    /// Releases what is due, and says whether it is time for a new plan.
    pub(super) fn advance(&mut self, runs: &mut Runs, cx: &mut Context) -> bool {
        while let Some(key) = self.releases.pop_due(cx.now) {
            let starts = self.planned.remove(&key).unwrap_or_default();
            self.hold(key, starts, runs, cx.now);
        }
        self.next_plan.take_if(|at| cx.has_reached(*at)).is_some()
    }

    pub(super) fn remove(&mut self, key: TaskKey) {
        if self.planned.remove(&key).is_some() {
            self.releases.clear(key);
        }
    }

    fn hold(&mut self, key: TaskKey, mut starts: Vec<PlannedStart>, runs: &mut Runs, now: Time) {
        let ready = runs.ready_time(key).unwrap_or(now).max(now);
        starts.retain(|start| start.at > ready);
        runs.delay(key, starts.iter().map(|start| start.count).sum());
        if let Some(first) = starts.first() {
            self.releases.set(key, first.at);
            self.planned.insert(key, starts);
        }
    }

    /// Plans the whole queue anew. It must then be sorted.
    pub(super) fn plan(&mut self, state: &mut State, cx: &mut Context) {
        let Some(kind) = self.kind else { return };
        let now = cx.now;
        let offset = state.runs.clock_offset();
        state.queue.entries_mut();
        let hosts: Vec<_> = state.hosts.expected().map(|(_, host)| host).collect();
        let mut pools = Pools::new(&hosts, state.ledger.most_for_work(), state.ledger.upkeep());
        // A host that is off has no reading, but will have.
        let has_margins = state.meters.will_give_margins() && state.ledger.has_own_limit();
        let mut job_of = |entry: &Entry| {
            let margin = hosts
                .first()
                .filter(|_| has_margins)
                .map(|host| entry.bounds_on(host).to_start.saturating_sub(entry.task.need_on(host).watts));
            pools.job(&entry.task, margin.unwrap_or_default(), &hosts)
        };
        let running = state.attempts.iter().filter_map(|live| {
            Some((state.expected_time_left(&live.attempt, now), job_of(state.queue.get(live.attempt.task)?)))
        });
        let running = running.collect();
        let lead = LAUNCH_TIME + state.longest_boot();
        let (jobs, numbers) = self.jobs(state.queue.entries(), &state.runs, job_of, lead);

        let signal = &state.signals[kind];
        let origin = offset.from_wall(Time::default());
        let conditions = Conditions {
            now,
            origin,
            signal: &|from, to| signal.mean(offset.to_wall(from), offset.to_wall(to)),
            forecast_ends: offset.from_wall(signal.end()),
            power_at: &|at| {
                (state.ledger.budget_for_work(at).max(Watts::whole(1)).as_f64() / pools.watts().as_f64()).min(1.0)
            },
            pools: &pools,
            running: &running,
        };
        let plans = shifting::plan(&jobs, &conditions);

        self.planned.clear();
        self.releases = Timers::default();
        for (entry, number) in state.queue.entries_mut().iter_mut().zip(numbers) {
            let plan = number.map(|number| &plans[number]);
            entry.planned_turn = number.zip(plan).map_or((now, 0), |(number, plan)| (plan.latest_start, number as u32));
            let mut starts = plan.map(|plan| plan.starts.clone()).unwrap_or_default();
            for start in starts.iter_mut().filter(|_| entry.task.gang.is_some()) {
                start.count = entry.unstarted;
            }
            self.hold(entry.key, starts, &mut state.runs, now);
            if state.runs.ready_time(entry.key).is_none() {
                // It gets its start from the plan that follows the end of what it waits for.
                state.runs.delay(entry.key, entry.unstarted);
            }
        }
        let slot = SHORTEST_SLOT.thousandths();
        self.next_plan = (!jobs.is_empty()).then_some(Time(now.0 - (now.0 - origin.0).rem_euclid(slot) + slot));
        cx.wake_at(self.next_plan);
    }

    /// The jobs, those that are due first at the front, and the number of each entry's job.
    fn jobs(
        &self,
        entries: &[Entry],
        runs: &Runs,
        mut job_of: impl FnMut(&Entry) -> FlexibleJob,
        lead: Span,
    ) -> (Vec<FlexibleJob>, Vec<Option<usize>>) {
        let place = |at: usize, index: u32| at - entries[at].key.index as usize + index as usize;
        let leader = |at: usize| place(at, entries[at].leader().index);
        let runtime = |at: usize| entries[at].known_runtime().unwrap_or_default().max(Span::whole(1));
        let own_deadline = |entry: &Entry| {
            let deadline = runs.time_of(entry.key.run, entry.task.deadline?)?;
            let submitted = runs.get(entry.key.run).map(|run| run.submitted.unwrap_or(run.started))?;
            Some(deadline - lead - (deadline - submitted).min(self.max_delay).scaled(SPARE_BEFORE_DEADLINE))
        };
        let mut due: Vec<_> = entries.iter().map(own_deadline).collect();
        let mut tails = vec![Span::ZERO; entries.len()];
        let earliest = |a: Option<Time>, b: Option<Time>| a.into_iter().chain(b).min();
        each_dependency(entries, |earlier, later| {
            if entries[later].unstarted > 0 {
                let end = due[later].map(|end| end - runtime(later));
                for at in [earlier, leader(earlier)] {
                    tails[at] = tails[at].max(tails[later] + runtime(later));
                    due[at] = earliest(due[at], end);
                }
            }
        });

        let max_delay = self.max_delay.scaled(1.0 - SPARE_PART).saturating_sub(lead);
        let start_by = |at: usize| {
            let ready = runs.ready_time(entries[at].key).filter(|_| entries[at].task.deadline.is_none());
            ready.map(|ready| ready + max_delay)
        };
        let is_job = |&at: &usize| leader(at) == at && entries[at].unstarted > 0;
        let order = (0..entries.len())
            .filter(is_job)
            .filter_map(|at| Some((earliest(due[at], start_by(at).map(|start| start + runtime(at)))?, at)));
        let mut order: Vec<_> = order.collect();
        order.sort_unstable();
        let mut numbers = vec![None; entries.len()];
        for (number, &(_, at)) in order.iter().enumerate() {
            numbers[at] = Some(number);
        }

        let jobs = order.iter().map(|&(_, at)| {
            let entry = &entries[at];
            let mut job = job_of(entry);
            (job.count, job.runtime) = (entry.unstarted, entry.known_runtime());
            if let Some(gang) = &entry.task.gang {
                let members = || gang.tasks.iter().map(|&index| &entries[place(at, index)]);
                job = FlexibleJob::default();
                job.count = 1;
                job.runtime = members()
                    .map(Entry::known_runtime)
                    .collect::<Option<Vec<_>>>()
                    .and_then(|all| all.into_iter().max());
                for member in members() {
                    job.add_members(&job_of(member), member.task.instances);
                }
            }
            (job.tail, job.ready) = (tails[at], runs.ready_time(entry.key));
            (job.start_by, job.deadline) = (start_by(at), due[at]);
            job.after = entry.task.after.iter().filter_map(|&index| numbers[leader(place(at, index))]).collect();
            job
        });
        (jobs.collect(), (0..entries.len()).map(|at| numbers[leader(at)]).collect())
    }
}
