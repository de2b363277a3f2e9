//! When each task should start, so that the whole queue costs or emits least and none of it is late.
//!
//! Time is cut into slots, and the cluster is taken as one pool. A first pass books every task as late as it can start,
//! from the last that is due to the first. A second moves each to its cheapest time that still has room. A task leaves
//! its booking only for a free place, so what fitted in time after the first pass still does.

mod jobs;
mod slots;

pub(crate) use self::jobs::{FlexibleJob, Pools};
pub(crate) use self::slots::SHORTEST_SLOT;
use self::slots::{Bookings, Slots};
use super::ResourceProfile;
use crate::units::{JOULES_PER_KWH, Span, Time};

/// A task is taken to need this many times its runtime to meet a deadline, in case that is misjudged.
const DEADLINE_SAFETY: f64 = 1.25;
/// The same where not all tasks fit at once, so that a wide one must wait for others to make way.
const CROWDED_SAFETY: f64 = 1.75;
/// Hosts are never packed as tightly as a pool.
const PACKING_SAFETY: f64 = 1.05;
/// The instances of a sweep are planned in portions, each of which takes at most this part of a slot.
const PORTION_SHARE: f64 = 0.125;
/// A later start must save this part of the cost.
const LEAST_SAVING: f64 = 0.005;
/// For the cost of a task whose runtime is not known.
const GUESSED_RUNTIME: f64 = 3600.0;

/// What the plan must keep to.
pub(crate) struct Conditions<'a> {
    pub now: Time,
    /// A time at which a slot begins.
    pub origin: Time,
    /// The mean of the signal between two times, if it is known.
    pub signal: &'a dyn Fn(Time, Time) -> Option<f64>,
    pub forecast_ends: Time,
    /// The part of the pools' watts that the limits allow at a time.
    pub power_at: &'a dyn Fn(Time) -> f64,
    pub pools: &'a Pools,
    /// What runs, as one instance each.
    pub running: &'a ResourceProfile<FlexibleJob>,
}

/// Some instances of a job that start together.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct PlannedStart {
    pub at: Time,
    pub count: u32,
    /// In money or grams: what they come to then, and at their earliest start.
    pub cost: f64,
    pub cost_at_once: f64,
}

/// For one job.
#[derive(Debug, Clone, Default)]
pub(crate) struct JobPlan {
    pub latest_start: Time,
    /// In order of time. There are none for a job that waits for others.
    pub starts: Vec<PlannedStart>,
}

struct Portion {
    job: usize,
    count: u32,
    /// The slots in which it may start. It is booked from the last, for this many seconds.
    first: usize,
    last: usize,
    booked: f64,
}

struct StartPlanner<'a> {
    conditions: &'a Conditions<'a>,
    jobs: &'a [FlexibleJob],
    slots: Slots,
    /// By pool. The first is the whole cluster.
    bookings: Vec<Bookings>,
    /// Of the cluster, by what runs or has its final time.
    settled: Bookings,
}

/// A job must come later in `jobs` than those that it is `after`.
pub(crate) fn plan(jobs: &[FlexibleJob], conditions: &Conditions<'_>) -> Vec<JobPlan> {
    let last_due = jobs.iter().map(FlexibleJob::due).max().unwrap_or_default().min(conditions.forecast_ends);
    let longest = jobs.iter().map(|job| job.runtime.unwrap_or_default() + job.tail).max().unwrap_or_default();
    let slots = Slots::new(
        conditions.now,
        conditions.origin,
        last_due,
        longest.max(Span::nearest(GUESSED_RUNTIME)),
        conditions.signal,
    );
    let empty = Bookings::new(&slots, conditions.power_at);
    let bookings = vec![empty.clone(); conditions.pools.len()];
    let mut planner = StartPlanner { conditions, jobs, slots, bookings, settled: empty };
    for (left, job) in conditions.running.releases() {
        planner.book(job, 1, 0, seconds(*left), 1.0);
        planner.settled.add(&planner.slots, job.shares, 0, seconds(*left));
    }

    let mut plans = vec![JobPlan::default(); jobs.len()];
    let mut portions = planner.book_late(&mut plans);
    // What draws most for its room gains most from a cheap slot.
    let density = |portion: &Portion| jobs[portion.job].watts / jobs[portion.job].shares.largest().max(1e-9);
    portions.sort_by(|a, b| density(b).total_cmp(&density(a)).then(a.last.cmp(&b.last)));
    for portion in portions.iter().filter(|portion| jobs[portion.job].ready.is_some()) {
        plans[portion.job].starts.push(planner.move_to_cheapest(portion));
    }
    for plan in &mut plans {
        plan.starts.sort_by_key(|start| start.at);
    }
    plans
}

fn runtime(job: &FlexibleJob) -> f64 {
    job.runtime.map_or(GUESSED_RUNTIME, seconds)
}

fn seconds(span: Span) -> f64 {
    span.as_f64().max(0.001)
}

impl StartPlanner<'_> {
    fn book(&mut self, job: &FlexibleJob, count: u32, slot: usize, seconds: f64, sign: f64) {
        for (pool, shares) in job.in_pools() {
            self.bookings[pool].add(&self.slots, shares.times(sign * f64::from(count)), slot, seconds);
        }
    }

    fn fits(&self, job: &FlexibleJob, count: u32, slot: usize, seconds: f64) -> bool {
        let mut pools = job.in_pools();
        pools.all(|(pool, shares)| self.bookings[pool].has_room(&self.slots, shares.times(count.into()), slot, seconds))
    }

    fn book_late(&mut self, plans: &mut [JobPlan]) -> Vec<Portion> {
        let now = self.conditions.now;
        let mut deadlines: Vec<_> = self.jobs.iter().map(|job| job.deadline).collect();
        let running = self.conditions.running;
        let longest = self.jobs.iter().map(runtime).chain(running.times().map(seconds)).fold(0.0, f64::max);
        let all = self.jobs.iter().chain(running.releases().map(|(_, job)| job));
        let crowded = all.map(|job| job.largest_share() * f64::from(job.count)).sum::<f64>() > 1.0;
        let mut portions = Vec::new();
        for (at, job) in self.jobs.iter().enumerate().rev() {
            let booked = match deadlines[at] {
                Some(_) => runtime(job) * if crowded { CROWDED_SAFETY } else { DEADLINE_SAFETY },
                None => runtime(job) * PACKING_SAFETY,
            };
            // A slot's mean hides that a short, wide task may have to wait for a long one to end.
            let lead =
                if crowded && job.is_wide(self.conditions.pools) { booked.max(longest + runtime(job)) } else { booked };
            // With no runtime, no delay is sure to meet a deadline.
            let for_deadline = deadlines[at].map(|end| job.runtime.map_or(now, |_| end - Span::nearest(lead)));
            let latest = for_deadline.into_iter().chain(job.start_by).min().unwrap_or(now);
            let first = self.slots.containing(job.ready.unwrap_or(now));
            let mut last = self.slots.last_starting_by(latest).max(first);
            let largest = job.largest_share();
            let size = (PORTION_SHARE / largest / (booked / self.slots.length()).min(1.0)).max(1.0) as u32;
            let mut left = job.count;
            while left > 0 {
                let mut count = size.min(left);
                last = (first..=last).rfind(|&slot| self.fits(job, count, slot, booked)).unwrap_or(first);
                if last == first {
                    count = left;
                }
                self.book(job, count, last, booked, 1.0);
                portions.push(Portion { job: at, count, first, last, booked });
                left -= count;
            }
            plans[at].latest_start = self.slots.start(last).min(latest);
            for &earlier in job.after.iter().filter(|_| for_deadline.is_some()) {
                let end = plans[at].latest_start;
                deadlines[earlier] = Some(deadlines[earlier].map_or(end, |own| own.min(end)));
            }
        }
        portions
    }

    fn move_to_cheapest(&mut self, &Portion { job, count, first, last, booked }: &Portion) -> PlannedStart {
        let job = &self.jobs[job];
        self.book(job, count, last, booked, -1.0);
        let shares = job.shares.times(count.into());
        let costs = self.costs_of(job, count, first, last, runtime(job) + job.tail.as_f64());

        // The earliest of the starts with room that are about as cheap as the cheapest.
        let has_room = |slot: usize| slot == last || self.fits(job, count, slot, runtime(job));
        let starts = (first..=last).filter(|&slot| slot == first || self.slots.is_known(slot));
        let cost = |slot: &usize| costs[slot - first];
        let mut by_cost: Vec<_> = starts.clone().collect();
        let least = by_cost.iter().min_by(|a, b| cost(a).total_cmp(&cost(b))).filter(|&&slot| has_room(slot)).map(cost);
        let least = least.or_else(|| {
            by_cost.sort_unstable_by(|a, b| cost(a).total_cmp(&cost(b)));
            by_cost.iter().find(|&&slot| has_room(slot)).map(cost)
        });
        let is_as_good = |slot: &usize| least.is_some_and(|least| cost(slot) <= least + LEAST_SAVING * least.abs());
        let slot = starts.filter(is_as_good).find(|&slot| has_room(slot)).unwrap_or(first);

        let own_cost = |slot| {
            if job.tail == Span::ZERO { cost(&slot) } else { self.costs_of(job, count, slot, slot, runtime(job))[0] }
        };
        let at = self.slots.start(slot).max(job.ready.unwrap_or_default());
        let planned = PlannedStart { at, count, cost: own_cost(slot), cost_at_once: own_cost(first) };
        self.book(job, count, slot, runtime(job), 1.0);
        self.settled.add(&self.slots, shares, slot, runtime(job));
        planned
    }

    /// What a portion would come to over so many seconds from each of some slots, with the hosts that it would keep on.
    fn costs_of(&self, job: &FlexibleJob, count: u32, first: usize, last: usize, seconds: f64) -> Vec<f64> {
        let Pools { hosts, upkeep, .. } = *self.conditions.pools;
        let own_hosts = job.shares.largest_but_watts() * f64::from(count) * hosts;
        self.slots.window_sums(first, last, seconds, |slot| {
            let in_use = self.settled.used(slot).largest_but_watts() * hosts;
            let woken = (in_use + own_hosts - 1e-6).ceil() - (in_use - 1e-6).ceil();
            // Later work may fill the rest of a host, so that counts only in part.
            (job.watts * f64::from(count) + upkeep * (own_hosts + woken) / 2.0) / JOULES_PER_KWH
        })
    }
}
