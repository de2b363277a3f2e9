//! Tasks that could never fit a host or the power limits. They stay out of the queue, and are given up unless the
//! cluster changes within a grace period.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::context::Context;
use super::diagnosis::Diagnosis;
use super::reason::Reason;
use super::state::State;
use super::timers::Timers;
use super::{Notice, Run};
use crate::host::Host;
use crate::placement::{Admission, Entry, least_need_of_gang};
use crate::units::{Span, Time};
use crate::workload::{Gang, Task, TaskKey};

#[derive(Debug)]
pub(super) struct Unschedulable {
    grace: Span,
    reasons: BTreeMap<TaskKey, Reason>,
    deadlines: Timers<TaskKey>,
}

impl Unschedulable {
    pub(super) fn new(grace: Span) -> Self {
        Self { grace, reasons: BTreeMap::new(), deadlines: Timers::default() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.reasons.is_empty()
    }

    pub(super) fn reason(&self, task: TaskKey) -> Option<&Reason> {
        self.reasons.get(&task)
    }

    pub(super) fn remove(&mut self, task: TaskKey) -> Option<Reason> {
        self.deadlines.clear(task);
        self.reasons.remove(&task)
    }

    pub(super) fn next_deadline(&self) -> Option<Time> {
        self.deadlines.earliest()
    }

    /// A task whose grace period is over.
    pub(super) fn pop_expired(&mut self, now: Time) -> Option<(TaskKey, Reason)> {
        let task = self.deadlines.pop_due(now)?;
        self.reasons.remove_entry(&task)
    }

    /// Looks at the tasks of some runs, and gives those that have become unschedulable or schedulable.
    /// `has_learned_watts` says that the queue's figures may differ from the declared ones.
    pub(super) fn review(
        &mut self,
        mut runs: Vec<&Run>,
        state: &State,
        has_learned_watts: bool,
        cx: &mut Context,
    ) -> Vec<TaskKey> {
        let must_look_at_all = has_learned_watts || !self.is_empty();
        runs.retain(|run| must_look_at_all || !plainly_fits(run, state, cx.now));
        let mut diagnosis = Diagnosis::new(state.empty_sites().collect(), &state.ledger);
        let off_for_good: Vec<_> =
            state.hosts.expected().filter(|&(key, _)| state.is_off_for_good(key)).map(|(_, host)| host).collect();
        let mut gangs = HashMap::new();
        let mut changed = Vec::new();
        for run in runs {
            for (index, progress) in (0..).zip(&run.tasks) {
                let key = TaskKey { run: run.id, index };
                // One that is held is not given up, since the user may be waiting for a higher limit.
                let is_wanted = progress.skipped.is_none() && progress.counts.open() > 0 && !progress.is_held;
                let entry = state.queue.get(key).filter(|_| is_wanted);
                let reason = entry.and_then(|entry| {
                    let reason = diagnosis.why_never(entry, cx.now);
                    reason.map(|reason| cannot_boot(&entry.task, &off_for_good).unwrap_or(reason)).or_else(|| {
                        let gang = entry.task.gang.as_ref()?;
                        let of_gang = || why_gang_never_fits(entry, gang, state, &mut diagnosis, cx.now);
                        gangs.entry(entry.leader()).or_insert_with(of_gang).clone()
                    })
                });
                if self.set(key, &progress.task.name, reason, cx) {
                    changed.push(key);
                }
            }
        }
        changed
    }

    /// Says whether the task has become unschedulable or schedulable.
    fn set(&mut self, key: TaskKey, name: &str, reason: Option<Reason>, cx: &mut Context) -> bool {
        let Some(reason) = reason else { return self.remove(key).is_some() };
        let is_new = self.reasons.insert(key, reason.clone()).is_none();
        if is_new {
            tracing::debug!(task = name, %reason, "a task is unschedulable");
            self.deadlines.set(key, cx.now + self.grace);
            cx.notify(Notice::Unschedulable { task: name.into(), reason, grace: self.grace });
        }
        is_new
    }
}

/// Whether one host could take any task of the run, so that the tasks need not be checked one by one.
fn plainly_fits(run: &Run, state: &State, now: Time) -> bool {
    let Some(need) = run.largest else { return false };
    let headroom = state.ledger.best_headroom(now, Span::UNLIMITED);
    let allowance = Admission::new(&headroom).allowance(Span::ZERO);
    state.empty_sites().any(|site| need.fits_in(&site.room) && allowance.allows(site.power, need.watts))
}

/// Names a host that would take the task if it could be woken.
fn cannot_boot(task: &Task, off_for_good: &[&Host]) -> Option<Reason> {
    let host =
        off_for_good.iter().find(|host| task.selector.admits(host) && task.need_on(host).fits_in(&host.total))?;
    Some(Reason::CannotBoot { host: host.name.clone(), watts: host.boot_watts() })
}

fn why_gang_never_fits(
    entry: &Entry,
    gang: &Arc<Gang>,
    state: &State,
    diagnosis: &mut Diagnosis<'_>,
    now: Time,
) -> Option<Reason> {
    let members = state.queue.gang_entries(entry.key);
    let member = members.iter().find_map(|member| {
        let reason = diagnosis.why_never(member, now)?;
        Some((member.task.name.clone(), Box::new(reason)))
    });
    let never_fits = member.is_some() || !state.gang_fits_on(&members, &diagnosis.sites_for_gang(&members), now);
    never_fits.then(|| Reason::GangNeverFits { gang: gang.clone(), need: least_need_of_gang(&members), member })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::engine::fixtures::{Fixture, key};

    #[test]
    fn a_task_is_given_up_after_its_grace_unless_a_host_that_fits_has_joined() {
        let mut fixture = Fixture::new(json!([{}, {"cpu": 4}, {"cpu": 9}]), json!([{"cpu": 2}]));
        let mut unschedulable = Unschedulable::new(Span::whole(60));
        let mut review =
            |Fixture { state, cx }: &mut Fixture| unschedulable.review(state.runs.iter().collect(), state, false, cx);
        assert_eq!(review(&mut fixture), [key(1), key(2)]);

        fixture.cx.now = Time(30_000);
        fixture.set_hosts(json!([{"cpu": 2}, {"cpu": 4}]));
        assert_eq!(review(&mut fixture), [key(1)]);
        assert_eq!(unschedulable.pop_expired(Time(59_999)), None);
        let (task, reason) = unschedulable.pop_expired(Time(60_000)).unwrap();
        assert_eq!(task, key(2));
        assert_eq!(reason.to_string(), "can never fit a host: needs 9 cores, and the nearest, n2, has 4 cores in all");
    }
}
