//! `run --retry-failed`: which instances of a new run have been finished before.

use std::collections::HashMap;

use super::attach::state_flag;
use super::failure::Failure;
use super::options::Context;
use super::show::shell_word;
use crate::engine::Stop;
use crate::store::{Carried, RunInfo, Store};
use crate::workload::{Fingerprint, Workload, default_name};

/// What makes a task the same one in a file that has been mended.
#[derive(PartialEq, Eq, Hash)]
enum Likeness {
    Named(String),
    /// A generated name follows the position, so such a task is known by what it runs, and by how many like it come first.
    Unnamed(Fingerprint, u32),
}

fn positions(workload: &Workload) -> HashMap<Likeness, u32> {
    let mut seen = HashMap::new();
    let likenesses = workload.tasks.iter().enumerate().map(|(position, task)| {
        if task.name != default_name(position) {
            return Likeness::Named(task.name.clone());
        }
        let fingerprint = task.fingerprint();
        Likeness::Unnamed(fingerprint, *seen.entry(fingerprint).and_modify(|count| *count += 1).or_default())
    });
    likenesses.zip(0..).collect()
}

/// A task that `last` lacks is looked for in the run that `last` retried, and so on back.
pub fn carry_over(store: &Store, last: &RunInfo, workload: &Workload) -> Result<Vec<Carried>, Failure> {
    let (mut unmatched, mut carried, mut earlier) = (positions(workload), Vec::new(), Some(last.clone()));
    while let Some(run) = earlier.take().filter(|_| !unmatched.is_empty()) {
        for (likeness, from_task) in positions(&store.workload(run.id)?) {
            carried.extend(unmatched.remove(&likeness).map(|to_task| Carried {
                from_run: run.id,
                from_task,
                to_task,
                instances: workload.tasks[to_task as usize].instances,
            }));
        }
        earlier = run.retry_of.map(|id| store.run(Some(id))).transpose()?.flatten();
    }
    // A gang runs whole, so unless all of it has finished, none of it counts.
    let gang_of = |carried: &Carried| workload.tasks[carried.to_task as usize].gang.as_deref();
    let mut finished: HashMap<_, u32> = HashMap::new();
    for (task, gang) in carried.iter().filter_map(|task| Some((task, gang_of(task)?))) {
        *finished.entry(&gang.name).or_default() +=
            store.finished_instances(task.from_run, task.from_task, task.instances)?;
    }
    carried.retain(|task| gang_of(task).is_none_or(|gang| finished[&gang.name] == gang.size));
    Ok(carried)
}

/// A cancelled attempt on an unreachable host may run on, and a retry would start a second copy at once.
pub fn refuse_if_in_doubt(context: &Context, store: &Store, last: &RunInfo) -> Result<(), Failure> {
    let in_doubt = store.live_attempts(&last.cluster)?.into_iter().find(|attempt| {
        attempt.task.run == last.id && attempt.stop == Some(Stop::Cancelled) && attempt.unreachable_since.is_some()
    });
    let Some(host) = in_doubt.map(|attempt| shell_word(&attempt.host_name)) else { return Ok(()) };
    Err(Failure::usage(format!(
        "a cancelled task may still be running on {host}, which was unreachable. Once it is not: wattpack forget {host}{}",
        state_flag(context)
    )))
}
