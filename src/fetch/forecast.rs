//! Simulating the queued work, to see when and for how long a resource would be idle.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use crate::units::Span;

/// Less of an instance than this is a rounding error.
const CRUMB: f64 = 1e-6;
/// Short instances of a job are played back to back in steps of this part of the horizon.
const STEPS: i64 = 1000;

/// Hosts that the same jobs may use.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct HostPool {
    /// Cores or GPUs.
    pub instances: f64,
    /// What runs there: the instances that each attempt holds, and for how much longer.
    pub running: Vec<(f64, Span)>,
    /// For each lane, whether its jobs may run here.
    pub admits: Vec<bool>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct QueuedJob {
    pub lane: usize,
    /// Cores or GPUs of each.
    pub width: f64,
    pub runtime: Span,
    pub count: u32,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Saturation {
    pub instances: f64,
    /// Those that nothing could use now.
    pub idle: f64,
    /// Until the first gap, or the horizon.
    pub saturated: Span,
    /// Idle instance-seconds before the horizon.
    pub shortfall: f64,
}

/// Of one resource.
#[derive(Debug, Clone, Default)]
pub(crate) struct Forecast {
    pools: Vec<(Vec<bool>, Saturation)>,
}

impl Forecast {
    /// Lanes take turns in order, and each lane's jobs go in the order given. A job starts whenever anything is free,
    /// even if it needs more than that: a gap too small for the queued work is no reason to fetch more.
    pub(crate) fn play(mut pools: Vec<HostPool>, jobs: Vec<QueuedJob>, horizon: Span) -> Self {
        // Fill first the pools that the fewest lanes can use.
        pools.sort_by_key(|pool| pool.admits.iter().filter(|&&admits| admits).count());
        let mut lanes = vec![VecDeque::new(); pools.first().map_or(0, |pool| pool.admits.len())];
        for job in jobs {
            if let Some(lane) = lanes.get_mut(job.lane) {
                lane.push_back(job);
            }
        }
        let step = Span::from_thousandths((horizon.thousandths() / STEPS).max(1));

        let mut ends = BinaryHeap::new();
        let mut free: Vec<_> = pools.iter().map(|pool| pool.instances).collect();
        for (at, pool) in pools.iter().enumerate() {
            for &(width, left) in &pool.running {
                free[at] -= width;
                ends.push(Reverse((left, at, width.to_bits())));
            }
        }
        let blank =
            |pool: &HostPool| Saturation { instances: pool.instances, saturated: horizon, ..Saturation::default() };
        let mut outlooks: Vec<_> = pools.iter().map(blank).collect();
        let mut now = Span::ZERO;
        while now < horizon {
            while let Some(&Reverse((_, at, width))) = ends.peek().filter(|end| end.0.0 <= now) {
                free[at] += f64::from_bits(width);
                ends.pop();
            }
            for (at, pool) in pools.iter().enumerate() {
                for (lane, _) in lanes.iter_mut().zip(&pool.admits).filter(|(_, admits)| **admits) {
                    while let Some(job) = lane.front_mut().filter(|_| free[at] > CRUMB) {
                        let (width, span) = job.start_in(free[at], step);
                        free[at] -= width;
                        ends.push(Reverse((now + span, at, width.to_bits())));
                        lane.pop_front_if(|job| job.count == 0);
                    }
                }
            }
            let next = ends.peek().map_or(horizon, |end| end.0.0.min(horizon));
            for (outlook, &free) in outlooks.iter_mut().zip(&free).filter(|(_, free)| **free > CRUMB) {
                outlook.idle += if now == Span::ZERO { free } else { 0.0 };
                outlook.saturated = outlook.saturated.min(now);
                outlook.shortfall += free * (next - now).as_f64();
            }
            now = next;
        }
        Self { pools: pools.into_iter().map(|pool| pool.admits).zip(outlooks).collect() }
    }

    /// Over the pools that a lane may use or, given none, over all.
    pub(crate) fn outlook(&self, lane: Option<usize>) -> Saturation {
        let pools = self.pools.iter().filter(|(admits, _)| lane.is_none_or(|lane| admits[lane]));
        pools.fold(Saturation { saturated: Span::UNLIMITED, ..Saturation::default() }, |sum, (_, pool)| Saturation {
            instances: sum.instances + pool.instances,
            idle: sum.idle + pool.idle,
            saturated: sum.saturated.min(pool.saturated),
            shortfall: sum.shortfall + pool.shortfall,
        })
    }
}

impl QueuedJob {
    /// Starts as many as it takes to fill `free`, and gives the instances that they hold and for how long.
    fn start_in(&mut self, free: f64, step: Span) -> (f64, Span) {
        let runtime = self.runtime.max(Span::from_thousandths(1));
        let abreast = (((free - CRUMB) / self.width).ceil() as u32).clamp(1, self.count.max(1));
        let in_a_row = (step.thousandths() / runtime.thousandths()).min((self.count / abreast).into()).max(1);
        self.count = self.count.saturating_sub(abreast * in_a_row as u32);
        (self.width * f64::from(abreast), runtime.times(in_a_row))
    }
}
