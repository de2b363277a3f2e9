//! A gang's members stand or fall together: each is parked as its attempt ends, and the last decides for all.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Engine, Exit, Instance, Launch, Roster, Standing, Stop};
use crate::placement::TaskKey;
use crate::workload::Role;

impl Engine {
    /// Each member of a task's gang that has been tried, in order.
    fn members(&self, key: TaskKey) -> impl Iterator<Item = (TaskKey, u32, &Instance)> {
        let tasks = self.task(key).and_then(|task| task.gang.as_ref()).into_iter().flat_map(|gang| &gang.tasks);
        let tasks =
            tasks.map(move |&index| TaskKey { index, ..key }).filter_map(|key| Some((key, self.progress(key)?)));
        tasks.flat_map(|(key, progress)| {
            (0..progress.task.instances).filter_map(move |index| Some((key, index, progress.open.get(&index)?)))
        })
    }

    /// `instance` must be running.
    pub(super) fn park(&mut self, key: TaskKey, index: u32, mut instance: Instance, exit: Exit) {
        let running = |instance: &Instance| if let Standing::Running(id) = instance.standing { Some(id) } else { None };
        let Some(id) = running(&instance) else { return };
        instance.standing = Standing::Parked(id, exit);
        self.record(key, index, instance);
        if !self.members(key).any(|(.., peer)| running(peer).is_some()) {
            self.conclude(key);
        } else if exit > Exit::Stopped {
            for peer in self.members(key).filter_map(|(.., peer)| running(peer)).collect::<Vec<_>>() {
                self.stop(peer, Stop::GangDown);
            }
        }
    }

    fn conclude(&mut self, key: TaskKey) {
        let members: Vec<_> = self.members(key).map(|(key, index, instance)| (key, index, instance.clone())).collect();
        let parked = |instance: &Instance| {
            if let Standing::Parked(id, exit) = instance.standing { Some((exit, id)) } else { None }
        };
        let Some((worst, culprit)) = members.iter().filter_map(|(.., instance)| parked(instance)).max() else { return };
        // All members keep one count of failures, and shun the same hosts.
        let failures = members[0].2.failures + u32::from(worst == Exit::Failed);
        let lists = members.iter().map(|(.., instance)| &instance.launch_failures);
        let launch_failures = lists.max_by_key(|hosts| hosts.len()).cloned().unwrap_or_default();
        let retries = self.task(key).map_or(0, |task| task.retries);
        for (key, index, instance) in members {
            let blamed = parked(&instance).filter(|(exit, _)| *exit != Exit::Finished).map_or(culprit, |(_, own)| own);
            let standing = worst.standing(blamed, failures, retries, self.now);
            self.settle(
                key,
                index,
                Instance { standing, failures, launch_failures: launch_failures.clone(), ..instance },
            );
        }
    }
}

/// Tells the members among a round's launches, each with its host's address, where the rest of their gang is.
pub(super) fn introduce<'l>(launches: impl Iterator<Item = (&'l mut Launch, &'l str)>) {
    let mut gangs: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (launch, address) in launches {
        if let Some(gang) = &launch.task.gang {
            gangs.entry((launch.attempt.task.run, gang.tasks[0])).or_default().push((launch, address));
        }
    }
    for mut members in gangs.into_values() {
        members.sort_by_key(|(launch, _)| (launch.attempt.task, launch.attempt.instance));
        let addresses = |role| {
            let members = members.iter().filter(|(launch, _)| launch.task.role == role);
            members.map(|(launch, address)| endpoint(launch, address)).collect::<Vec<_>>().join(",")
        };
        let roster = Arc::new(Roster { servers: addresses(Role::Server), workers: addresses(Role::Worker) });
        let mut ranks = [0.., 0..];
        for (launch, _) in members {
            launch.roster = ranks[launch.task.role as usize].next().map(|rank| (roster.clone(), rank));
        }
    }
}

fn endpoint(launch: &Launch, address: &str) -> String {
    let host = if address.is_empty() { &launch.attempt.host_name } else { address };
    let port = launch.ports.first().unwrap_or(&0);
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}
