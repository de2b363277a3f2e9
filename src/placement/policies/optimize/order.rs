//! The order of the queue. It is not a timetable, so wrong runtimes make it less efficient but never invalid.

use std::collections::HashMap;
use std::sync::Arc;

use crate::placement::{Entry, Outlook, SweepRole, each_dependency};
use crate::resources::{Resource, Resources};

/// A task is to start this many times its remaining path before the expected end, in case it is misjudged.
const SAFETY: f64 = 2.0;
/// Past this many kinds of constraint, each is not matched against every host.
const MAX_SELECTORS: usize = 1024;

/// The batch, weighed against the cluster.
struct Weights {
    /// Seconds of one instance.
    runtimes: Vec<f64>,
    /// One instance's largest share of the cluster, with each resource discounted by how much of it is to spare.
    sizes: Vec<f64>,
    /// The seconds that the scarcest resource needs for all the work.
    horizon: f64,
    /// Whether that resource is watts.
    is_bound_by_watts: bool,
}

impl Weights {
    /// A missing runtime is taken from the known ones, at this `quantile`.
    fn new(outlook: &Outlook<'_>, quantile: f64) -> Self {
        let seconds = |entry: &Entry| entry.runtime.map(|runtime| runtime.as_f64().max(0.001));
        let mut known: Vec<_> = outlook.entries.iter().filter_map(seconds).collect();
        let place = (known.len() as f64 * quantile) as usize;
        let guess = if known.is_empty() { 1.0 } else { *known.select_nth_unstable_by(place, f64::total_cmp).1 };
        let guessed = |entry: &Entry| entry.task.timeout.map_or(guess, |timeout| guess.min(timeout.as_f64()));
        let runtimes: Vec<_> =
            outlook.entries.iter().map(|entry| seconds(entry).unwrap_or_else(|| guessed(entry))).collect();

        let capacity = outlook.capacity();
        let mut loads = [0.0; Resource::ALL.len()];
        for (entry, runtime) in outlook.entries.iter().zip(&runtimes) {
            for (load, share) in loads.iter_mut().zip(entry.task.need.shares_of(&capacity)) {
                *load += share * runtime * f64::from(entry.unstarted);
            }
        }
        let horizon = loads.into_iter().fold(f64::MIN_POSITIVE, f64::max);
        let size = |entry: &Entry| {
            entry
                .task
                .need
                .shares_of(&capacity)
                .into_iter()
                .zip(loads)
                .map(|(share, load)| share * load / horizon)
                .fold(0.0, f64::max)
        };
        Self {
            runtimes,
            sizes: outlook.entries.iter().map(size).collect(),
            horizon,
            is_bound_by_watts: loads[Resource::Watts as usize] == horizon,
        }
    }
}

/// Ranks by work per finished instance, least first. A task is averaged with its dependents where that lowers its rank.
pub(super) fn for_turnaround(outlook: &Outlook<'_>) -> Vec<f64> {
    let Weights { runtimes, sizes, is_bound_by_watts, .. } = Weights::new(outlook, 0.5);
    let mut ranks: Vec<_> = runtimes.into_iter().zip(sizes).map(|(runtime, size)| runtime * size).collect();
    let mut instances: Vec<_> = outlook.entries.iter().map(|entry| f64::from(entry.unstarted)).collect();
    each_dependency(outlook.entries, |earlier, later| {
        // Each task that it waits for gets an equal part of the credit.
        let unlocked = instances[later] / outlook.entries[later].task.after.len() as f64;
        if ranks[later] < ranks[earlier] && unlocked > 0.0 {
            let work = ranks[earlier] * instances[earlier] + ranks[later] * unlocked;
            instances[earlier] += unlocked;
            ranks[earlier] = work / instances[earlier];
        }
    });
    // Short tasks can run elsewhere, and would take the cores beside idle GPUs. Where watts run out first, cores are to spare.
    if !is_bound_by_watts && outlook.hosts.iter().any(|host| host.total.gpus == 0) {
        let highest = ranks.iter().copied().fold(0.0, f64::max);
        for (rank, _) in ranks.iter_mut().zip(outlook.entries).filter(|(_, entry)| entry.task.need.gpus > 0) {
            *rank -= 2.0 * highest;
        }
    }
    ranks
}

/// By their latest starts, and then by when they are due.
pub(super) fn by_latest_start(outlook: &Outlook<'_>) -> Vec<f64> {
    let turns = || outlook.entries.iter().map(|entry| entry.planned_turn);
    let (first, _) = turns().min().unwrap_or_default();
    turns().map(|(latest, place)| (latest - first).as_f64() + f64::from(place) / 1e9).collect()
}

/// Each rank is the second at which the task should start.
///
/// Tasks that others wait for go first, by the length of their path. The rest go by runtime times size squared, since
/// wide tasks pack worst and small ones can fill any gap later. A task that this would leave too late is moved up,
/// and one that can wait for its sweep's canary goes behind all others.
pub(super) fn for_makespan(outlook: &Outlook<'_>) -> Vec<f64> {
    // A task with no known runtime is assumed to be long, so that it starts early and its runtime is learned sooner.
    let Weights { runtimes, sizes, horizon, .. } = Weights::new(outlook, 0.9);
    let entries = outlook.entries;
    let work: Vec<_> =
        (0..entries.len()).map(|at| runtimes[at] * sizes[at] * f64::from(entries[at].unstarted)).collect();
    let own_path = |at: usize| if entries[at].unstarted == 0 { 0.0 } else { runtimes[at].max(work[at]) };
    // The longest chain of tasks that wait for each.
    let mut behind = vec![0.0; entries.len()];
    each_dependency(entries, |earlier, later| {
        behind[earlier] = f64::max(behind[earlier], behind[later] + own_path(later))
    });

    let urgency = |at: usize| {
        if behind[at] > 0.0 { (true, behind[at] + own_path(at)) } else { (false, runtimes[at] * sizes[at].powi(2)) }
    };
    // The bits of a float that is not negative sort as the float does.
    let mut order: Vec<_> = (0..entries.len())
        .map(|at| (urgency(at), at))
        .map(|((leads, key), at)| (!leads, !key.to_bits(), at as u32))
        .collect();
    order.sort_unstable();

    let backlogs = backlogs(outlook, &runtimes);
    let pace = horizon / work.iter().sum::<f64>().max(f64::MIN_POSITIVE);
    let mut ranks = vec![0.0; entries.len()];
    let mut ahead = 0.0;
    for at in order.into_iter().map(|(_, _, at)| at as usize) {
        let backlog = backlogs.get(&Arc::as_ptr(&entries[at].task.selector).addr()).copied().unwrap_or(0.0);
        let path = runtimes[at].max(backlog) + behind[at];
        let latest_start = horizon - SAFETY * path;
        let waits_for_canary = entries[at].sweep_role == SweepRole::Follower && latest_start > 0.0;
        ranks[at] = f64::min(ahead * pace, latest_start) + if waits_for_canary { horizon } else { 0.0 };
        ahead += work[at];
    }
    ranks
}

/// By the address of a selector that rules some hosts out: the seconds that its tasks need of the rest.
fn backlogs(outlook: &Outlook<'_>, runtimes: &[f64]) -> HashMap<usize, f64> {
    let mut groups = HashMap::new();
    for (entry, runtime) in outlook.entries.iter().zip(runtimes).filter(|(entry, _)| !entry.task.selector.admits_all())
    {
        let selector = &entry.task.selector;
        let is_full = groups.len() == MAX_SELECTORS;
        if is_full && !groups.contains_key(&Arc::as_ptr(selector).addr()) {
            continue;
        }
        let (capacity, loads) = groups.entry(Arc::as_ptr(selector).addr()).or_insert_with(|| {
            let admitted: Vec<_> =
                outlook.hosts.iter().filter(|host| selector.admits(host)).map(|host| host.total).collect();
            (
                (admitted.len() < outlook.hosts.len()).then(|| admitted.into_iter().sum::<Resources>()),
                [0.0; Resource::ALL.len()],
            )
        });
        for (load, share) in
            loads.iter_mut().zip(capacity.iter().flat_map(|&capacity| entry.task.need.shares_of(&capacity)))
        {
            *load += share * runtime * f64::from(entry.unstarted);
        }
    }
    groups.into_iter().map(|(selector, (_, loads))| (selector, loads.into_iter().fold(0.0, f64::max))).collect()
}
