//! Laying out a small or medium batch before it starts.
//!
//! The batch is played in the simulator under each built-in policy, and in orders that searches find. The engine then
//! follows whichever has met the goal best. Only declared and learned figures are used.

mod annealing;
mod candidate;
mod model;
mod rehearsal;

use fastrand::Rng;
use strum::VariantArray;

use self::candidate::LayoutCandidate;
use self::rehearsal::{OverrunTest, Rehearsals};
use crate::engine::Settings;
use crate::placement::policies::{Goal, Optimize, PolicyName, Tuning};
use crate::placement::{Batch, Entry, Layout, Outlook, Policy, ReserveFor, Round};
use crate::units::Span;

/// Past these, rehearsals would hold up the start.
const MAX_INSTANCES: u64 = 1000;
const MAX_HOSTS: usize = 32;
/// A shorter batch has too little to gain, and its launches take much of its time.
const MIN_MAKESPAN: Span = Span::whole(60);
/// With more tasks, the few orders that can be rehearsed find nothing.
const MAX_TASKS_TO_MOVE: usize = 32;
/// For each pair of tasks, the moves in a row that may gain nothing.
const FAILED_MOVES_PER_PAIR: usize = 2;
/// The goals that a layout can serve. Under the others, tasks wait for their planned starts.
const GOALS: [Goal; 3] = [Goal::Makespan, Goal::Energy, Goal::Turnaround];

/// A built-in policy as commands use it under these `settings`: `optimize` also lays out batches ahead.
pub fn policy(name: PolicyName, tuning: Tuning, settings: &Settings) -> Box<dyn Policy> {
    if name == PolicyName::Optimize && GOALS.contains(&tuning.goal) {
        return Box::new(Rehearsing { optimize: Optimize(tuning.goal), settings: settings.clone() });
    }
    name.build(tuning)
}

struct Rehearsing {
    optimize: Optimize,
    settings: Settings,
}

impl Policy for Rehearsing {
    fn rank(&self, outlook: &Outlook<'_>) -> Vec<f64> {
        self.optimize.rank(outlook)
    }

    fn place(&mut self, round: &mut Round<'_, '_>) {
        self.optimize.place(round);
    }

    fn lay_out(&self, batch: &Batch<'_>) -> Option<Layout> {
        let (outlook, goal) = (&batch.outlook, self.optimize.0);
        if !is_suited(outlook) {
            return None;
        }
        let own = LayoutCandidate::of(PolicyName::Optimize, goal);
        let begun = Rehearsals::begin(batch, &self.settings, own.clone());
        let Some(mut rehearsals) = begun.filter(|rehearsals| rehearsals.makespan() >= MIN_MAKESPAN) else {
            // With no layout at all, it would be rehearsed again at each sort.
            return Some(own.to_layout());
        };
        let is_pipeline = is_pipeline(outlook.entries);
        if goal != Goal::Turnaround
            && is_pipeline
            && let Some(order) = annealing::improve(outlook, own.order_of(outlook))
        {
            // In a closed batch no task can starve, unless other frameworks take the room.
            let reserves_for = if self.settings.shared { ReserveFor::Starving } else { ReserveFor::Nobody };
            rehearsals.consider(LayoutCandidate { order: Some(order), reserves_for, ..own }, OverrunTest::Never);
        }
        for rival in built_in() {
            rehearsals.consider(rival, OverrunTest::UnlessClearlyBetter);
        }
        if is_pipeline {
            for candidate in [own, rehearsals.best().clone()] {
                let backfilling = LayoutCandidate { reserves_for: ReserveFor::First, ..candidate };
                rehearsals.consider(backfilling, OverrunTest::UnlessClearlyBetter);
            }
        }
        move_tasks(&mut rehearsals, outlook, is_pipeline);
        Some(rehearsals.into_layout())
    }
}

fn is_suited(Outlook { entries, hosts, .. }: &Outlook<'_>) -> bool {
    (2..=MAX_INSTANCES).contains(&entries.iter().map(|entry| u64::from(entry.task.instances)).sum())
        && hosts.len() <= MAX_HOSTS
        && hosts.iter().all(|host| host.maintenance.is_none())
}

/// Whether it has dependencies, and nothing but they and the order decide what starts.
fn is_pipeline(entries: &[Entry]) -> bool {
    let first = &entries[0].task;
    let is_plain = |Entry { task, .. }: &Entry| {
        (task.priority, &task.project) == (first.priority, &first.project)
            && task.gang.is_none()
            && task.deadline.is_none()
            && task.not_before.is_none()
    };
    entries.iter().all(is_plain) && entries.iter().any(|entry| !entry.task.after.is_empty())
}

fn built_in() -> impl Iterator<Item = LayoutCandidate> {
    let others = PolicyName::VARIANTS.iter().filter(|&&name| name != PolicyName::Optimize);
    let goals = GOALS.into_iter().map(|goal| LayoutCandidate::of(PolicyName::Optimize, goal));
    goals.chain(others.map(|&name| LayoutCandidate::of(name, Goal::default())))
}

/// Moves one task at a time in the best order so far, at times with another policy's choice of hosts or, if it
/// `may_backfill`, with room kept for the first in the order.
fn move_tasks(rehearsals: &mut Rehearsals, outlook: &Outlook<'_>, may_backfill: bool) {
    let tasks = outlook.entries.len();
    if !(2..=MAX_TASKS_TO_MOVE).contains(&tasks) {
        return;
    }
    let mut rng = Rng::with_seed(0);
    let rivals: Vec<_> = built_in().collect();
    let mut failed = 0;
    while failed < FAILED_MOVES_PER_PAIR * tasks * tasks && rehearsals.has_steps_left() {
        let mut next = rehearsals.best().clone();
        let mut order = next.order_of(outlook);
        let moved = order.remove(rng.usize(..tasks));
        order.insert(rng.usize(..tasks), moved);
        if let Some(rival) = rng.choice(&rivals).filter(|_| rng.u8(..4) == 0) {
            (next.policy, next.goal) = (rival.policy, rival.goal);
        }
        if may_backfill && rng.bool() {
            next.reserves_for = ReserveFor::First;
        }
        failed = if rehearsals.consider(LayoutCandidate { order: Some(order), ..next }, OverrunTest::Always) {
            0
        } else {
            failed + 1
        };
    }
}
