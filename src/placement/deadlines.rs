//! Which tasks must go ahead of the rest, or miss their deadlines.

use super::{Entry, RunId, each_dependency};
use crate::resources::Resources;
use crate::units::{Span, Time};

/// Runtimes and backlogs are allowed this many times what is expected.
const SAFETY: f64 = 1.5;
/// Tasks whose time comes within this part of the way to their deadline go with those whose time has come.
const EARLINESS: f64 = 0.1;

/// Sets each entry's `urgent`, and gives when that may next change.
///
/// A task is left to the policy for as long as it could still make it by going first: after the longest attempt that
/// might be in its way, and behind all the work that is due sooner. What it comes `after` shares its deadline.
pub fn mark_urgent(
    entries: &mut [Entry],
    started: impl Fn(RunId) -> Time,
    capacity: Resources,
    now: Time,
) -> Option<Time> {
    let runtime = |entry: &Entry| entry.time_needed().as_f64();
    let work = |entry: &Entry| {
        SAFETY * entry.task.need.dominant_share_of(&capacity).min(1.0) * runtime(entry) * f64::from(entry.unstarted)
    };
    let seconds = |entry: &Entry| {
        let deadline =
            entry.task.deadline.filter(|_| entry.unstarted > 0).map(|deadline| started(entry.key.run) + deadline);
        // One that has passed is no reason to make others miss theirs.
        deadline.filter(|&deadline| deadline > now).map_or(f64::INFINITY, |deadline| (deadline - now).as_f64())
    };
    let longest = entries.iter().map(runtime).fold(0.0, f64::max);
    let mut due: Vec<_> = entries.iter().map(seconds).collect();
    each_dependency(entries, |earlier, later| {
        let takes = work(&entries[later]).max(SAFETY * runtime(&entries[later])) + longest;
        due[earlier] = due[earlier].min(due[later] - takes);
    });
    for (at, entry) in entries.iter().enumerate() {
        let first = at - entry.key.index as usize;
        if let Some(gang) = entry.task.gang.as_ref().filter(|gang| gang.tasks[0] == entry.key.index) {
            let members = || gang.tasks.iter().map(|&index| first + index as usize);
            let earliest = members().map(|member| due[member]).fold(f64::INFINITY, f64::min);
            members().for_each(|member| due[member] = earliest);
        }
    }

    let mut order: Vec<_> = (0..entries.len()).filter(|&at| due[at].is_finite() && entries[at].unstarted > 0).collect();
    order.sort_by(|&a, &b| due[b].total_cmp(&due[a]));
    // From the last deadline to the first: the latest start that leaves time for this task and all behind it.
    let (mut start, mut next, mut urgent_to) = (f64::INFINITY, None, f64::NEG_INFINITY);
    for at in order {
        start = start.min(due[at] - SAFETY * runtime(&entries[at])) - work(&entries[at]);
        if start - longest <= EARLINESS * due[at].max(0.0) {
            urgent_to = due[at];
            break;
        }
        next = Some(now + Span::nearest(start - longest).max(Span::whole(1)));
    }
    let lapses = entries.iter().map(seconds).filter(|due| due.is_finite()).reduce(f64::min);
    for (entry, due) in entries.iter_mut().zip(due) {
        entry.urgent = (due <= urgent_to).then(|| Time(now.0 + (due * 1000.0) as i64));
    }
    next.into_iter().chain(lapses.map(|due| now + Span::nearest(due.max(1.0)))).min()
}
