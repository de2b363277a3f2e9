//! `run --retry-failed`: which instances need not run again, and which get another chance.

use std::collections::HashMap;

use crate::config::Config;
use crate::engine::{Instance, InstanceState, Record, StopReason};
use crate::error::{Result, usage};
use crate::store::{FinishedInstances, RunInfo, Store};
use crate::text::shell_word;
use crate::workload::{Fingerprint, RunId, TaskKey, Workload, default_name};

/// What identifies a task across edits of the workload file.
#[derive(PartialEq, Eq, Hash)]
enum TaskIdentity {
    Named(String),
    /// A generated name depends on the position, so such a task is identified by its fingerprint and by how many tasks
    /// with that fingerprint come before it.
    Unnamed(Fingerprint, u32),
}

fn positions(workload: &Workload) -> HashMap<TaskIdentity, u32> {
    let mut seen = HashMap::new();
    let identities = workload.tasks.iter().enumerate().map(|(position, task)| {
        if task.name != default_name(position) {
            return TaskIdentity::Named(task.name.clone());
        }
        let fingerprint = task.fingerprint();
        TaskIdentity::Unnamed(fingerprint, *seen.entry(fingerprint).and_modify(|count| *count += 1).or_default())
    });
    identities.zip(0..).collect()
}

/// The instances of `workload` that have finished before. A task that `last` lacks is looked for in the run that
/// `last` retried, and so on back.
pub(super) fn finished_before(store: &Store, last: &RunInfo, workload: &Workload) -> Result<Vec<FinishedInstances>> {
    let mut unmatched = positions(workload);
    let mut finished: Vec<FinishedInstances> = Vec::new();
    let mut earlier = Some(last.clone());
    while let Some(run) = earlier.take().filter(|_| !unmatched.is_empty()) {
        let old_positions = positions(&store.workload(run.id)?).into_iter();
        let matches: HashMap<_, _> =
            old_positions.filter_map(|(task, old)| Some((old, unmatched.remove(&task)?))).collect();
        store.each_instance(run.id, |old, index, instance| {
            let Some(&task) = matches.get(&old) else { return };
            if instance.state != InstanceState::Finished || index >= workload.tasks[task as usize].instances {
                return;
            }
            match finished.last_mut().filter(|last| last.task == task && last.instances.end == index) {
                Some(last) => last.instances.end += 1,
                None => finished.push(FinishedInstances { task, instances: index..index + 1 }),
            }
        })?;
        earlier = run.retry_of.map(|id| store.run(Some(id))).transpose()?.flatten();
    }

    // A gang runs whole, so unless all of it has finished, none of it counts.
    let gang_of = |part: &FinishedInstances| workload.tasks[part.task as usize].gang.as_deref();
    let mut members: HashMap<_, usize> = HashMap::new();
    for (part, gang) in finished.iter().filter_map(|part| Some((part, gang_of(part)?))) {
        *members.entry(&gang.name).or_default() += part.instances.len();
    }
    finished.retain(|part| gang_of(part).is_none_or(|gang| members[&gang.name] == gang.size as usize));
    Ok(finished)
}

/// Lets the instances of an unfinished run that failed, or were not run, start again.
pub(super) fn reopen(store: &mut Store, run: RunId) -> Result<()> {
    let key = |index| TaskKey { run, index };
    let mut records: Vec<_> =
        store.skipped_tasks(run)?.into_iter().map(|(task, _)| Record::Skipped(key(task), None)).collect();
    store.each_instance(run, |task, index, instance| {
        if matches!(instance.state, InstanceState::Failed(_) | InstanceState::NotRun) {
            let instance = Instance { attempts: instance.attempts, ..Instance::default() };
            records.push(Record::Instance { task: key(task), index, instance });
        }
    })?;
    Ok(store.commit(&records)?)
}

/// A cancelled attempt on an unreachable host may run on, and a retry would start a second copy at once.
pub(super) fn refuse_if_in_doubt(config: &Config, store: &Store, last: &RunInfo) -> Result<()> {
    let in_doubt = store.live_attempts(&last.cluster)?.into_iter().find(|attempt| {
        attempt.task.run == last.id
            && attempt.stop == Some(StopReason::Cancelled)
            && attempt.unreachable_since.is_some()
    });
    let Some(host) = in_doubt.map(|attempt| shell_word(&attempt.host_name)) else { return Ok(()) };
    Err(usage!(
        "a cancelled task may still be running on {host}, which was unreachable. Once it is not: wattpack forget {host}{}",
        config.state_flag()
    ))
}
