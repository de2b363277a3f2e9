//! The work that is queued and the room for it, as work fetch sees them.

use std::collections::BTreeMap;

use foldhash::HashMap;
use indexmap::IndexSet;

use super::Engine;
use crate::fetch::{ByKind, Candidate, Forecast, Job, Kind, Pool};
use crate::host::HostId;
use crate::placement::{Entry, Usage};
use crate::resources::Resources;
use crate::units::{Cores, Span, Watts};
use crate::workload::{Project, Selector, assumed_watts};

/// Tasks with further kinds of constraint are played as if they had none.
const MOST_LANES: usize = 64;

#[derive(Default)]
pub(super) struct Buffer {
    /// Each project that has a server or work. The caller adds what it knows of their servers.
    pub candidates: BTreeMap<Project, Candidate>,
    pub capacity: ByKind<f64>,
}

/// By host, what each attempt holds and for how much longer.
type Running<'a> = HashMap<&'a HostId, Vec<(Resources, Span)>>;

/// The work for one resource.
#[derive(Default)]
struct Work {
    /// The first admits every host.
    lanes: IndexSet<Selector>,
    /// Tasks share their selectors, and one may be slow to hash.
    by_address: HashMap<*const Selector, usize>,
    jobs: Vec<Job>,
    /// Of all unfinished instances, each weighed by its time within the buffer.
    mix: Usage,
}

impl Work {
    fn lane_of(&mut self, selector: &Selector) -> usize {
        *self.by_address.entry(selector).or_insert_with(|| match self.lanes.get_index_of(selector) {
            None if self.lanes.len() < MOST_LANES => self.lanes.insert_full(selector.clone()).0,
            known => known.unwrap_or(0),
        })
    }
}

impl Engine {
    pub(super) fn buffer(&self) -> Buffer {
        let (plan, mut buffer) = (&self.settings.fetch, Buffer::default());
        let mut work = ByKind::new(|_| Work { lanes: [Selector::default()].into(), ..Work::default() });
        // Work that the budget of the moment cannot start keeps nothing busy.
        let (mut lanes, watts) = (BTreeMap::new(), self.load().for_tasks() - self.load().others - self.load().unlisted);
        for (project, terms) in &plan.projects {
            let lane = |kind| work[kind].lanes.insert_full(terms.narrow(Selector::default(), kind)).0;
            lanes.insert(project, ByKind::new(lane));
            buffer.candidates.insert(project.clone(), Candidate::default());
        }
        let mut count = |work: &mut Work, kind: Kind, entry: &Entry, count: u32, runtime: Span, has_started: bool| {
            let (need, count) = (entry.task.least_need(), f64::from(count));
            let (width, candidate) =
                (count * kind.instances(&need), buffer.candidates.entry(entry.task.project.clone()).or_default());
            candidate.needed[kind] += width;
            candidate.queued[kind] += width * runtime.as_f64();
            candidate.unstarted[kind] += if has_started { 0.0 } else { width * runtime.as_f64() };
            let weight = if has_started || need.watts <= watts { count } else { 0.0 };
            work.mix += Usage::of(need) * (weight * runtime.min(plan.max_buffer).as_f64().max(0.001));
        };

        for entry in self.queue.entries().iter().filter(|entry| entry.unstarted > 0) {
            let (kind, runtime) = (Kind::of(&entry.task.need), self.expected_runtime(entry));
            count(&mut work[kind], kind, entry, entry.unstarted, runtime, false);
            if entry.waiting > 0 && entry.task.least_need().watts <= watts {
                let (lane, width) = (work[kind].lane_of(&entry.task.selector), kind.instances(&entry.task.need));
                work[kind].jobs.push(Job { lane, width, runtime, count: entry.waiting });
            }
        }
        let mut running = Running::default();
        for attempt in self.live.values() {
            let Some(entry) = self.queue.position(attempt.task).map(|position| &self.queue[position]) else { continue };
            let (expected, elapsed) = (self.expected_runtime(entry), self.now - attempt.launched);
            // One that has overrun is expected to overrun by as much again.
            let (kind, left) = (Kind::of(&attempt.need), (expected - elapsed).max(elapsed - expected));
            count(&mut work[kind], kind, entry, 1, left, true);
            running.entry(&attempt.host).or_default().push((attempt.need, left));
        }

        let standings = self.recent_standings();
        for (kind, work) in Kind::BOTH.into_iter().zip(work.0) {
            let forecast = Forecast::play(self.pools(kind, &work, &running, watts), work.jobs, plan.max_buffer);
            buffer.capacity[kind] = forecast.outlook(None).instances;
            for (project, candidate) in &mut buffer.candidates {
                let account = standings.account(project);
                (candidate.share, candidate.recent_use) =
                    (account.share, account.used.dominant_share_of(standings.capacity));
                candidate.outlook[kind] = forecast.outlook(lanes.get(project).map(|lanes| lanes[kind]));
            }
        }
        buffer
    }

    /// The hosts by the lanes that may use them, cut down to what `work` can use of them within `watts`.
    fn pools(&self, kind: Kind, work: &Work, running: &Running<'_>, watts: Watts) -> Vec<Pool> {
        let (mut pools, mut room) = (BTreeMap::new(), Resources::default());
        for member in self.fleet.members.values().filter(|member| member.is_listed() && member.is_usable()) {
            let (host, ours) = (&member.host, member.host.total - member.host.others);
            if kind.instances(&ours) > 0.0 {
                let admits: Vec<_> = work.lanes.iter().map(|selector| selector.admits(host)).collect();
                let pool = pools.entry(admits.clone()).or_insert(Pool { instances: 0.0, running: Vec::new(), admits });
                let here = running.get(&host.id).into_iter().flatten();
                pool.running.extend(here.map(|(need, left)| (kind.instances(need), *left)));
                (pool.instances, room) = (pool.instances + kind.instances(&ours), room + ours);
            }
        }
        let part = usable_part(kind, room.with_watts(room.watts.min(watts)), work.mix);
        pools
            .into_values()
            .filter(|_| part > 0.0)
            .map(|pool| Pool { instances: pool.instances * part, ..pool })
            .collect()
    }

    /// A task of which nothing is known is taken to fill the buffer.
    fn expected_runtime(&self, entry: &Entry) -> Span {
        let is_learned = entry.runtime != entry.task.runtime;
        let corrected = || self.feeds.by_project.get(&entry.task.project)?.corrections.expect(&entry.task);
        (!is_learned).then(corrected).flatten().or(entry.runtime).unwrap_or(self.settings.fetch.max_buffer)
    }
}

/// The part of the cores or GPUs in `room` that work like `mix` can use, before it runs out of watts or anything else.
fn usable_part(kind: Kind, room: Resources, mix: Usage) -> f64 {
    let typical = Resources {
        gpus: u32::from(kind == Kind::Gpu),
        cpu: Cores::whole(1),
        watts: assumed_watts(Cores::whole(1)),
        ..Resources::default()
    };
    let mix = if mix == Usage::default() { Usage::of(typical) } else { mix };
    let fits = Usage::of(room).0.into_iter().zip(mix.0).filter(|(_, need)| *need > 0.0).map(|(room, need)| room / need);
    let width = if kind == Kind::Gpu { mix.0[2] } else { mix.0[0] };
    (fits.fold(f64::INFINITY, f64::min) * width / kind.instances(&room).max(f64::MIN_POSITIVE)).min(1.0)
}
