//! Questions about a run, which change nothing.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize, Serializer};
use serde_json::json;

use super::run::Progress;
use super::why::Explanations;
use super::{Attempt, Closure, Counts, Engine, Run, Standing, State};
use crate::placement::{Reason, RunId, TaskKey};
use crate::power::{Excess, Load, UnknownIdle};
use crate::resources::Resources;
use crate::text::quoted;
use crate::units::{Mib, Watts};
use crate::workload::Project;

#[derive(Debug, Clone, PartialEq)]
pub struct RunStatus {
    pub run: RunId,
    pub counts: Counts,
    pub power: PowerStatus,
    /// In a few words, what the task at the front of the queue waits for.
    pub held_back_by: Option<String>,
    pub unreachable_hosts: BTreeSet<Arc<str>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PowerStatus {
    /// As admission counts it, under the budget in force.
    #[serde(flatten)]
    pub load: Load,
    /// As it was set. The daily schedule may hold the budget lower.
    pub budget_set: Option<Watts>,
    /// By the meters, with declared figures for hosts that have no reading.
    pub measured: Option<Watts>,
    pub hosts_without_reading: u32,
    pub capped_hosts: u32,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct HostStatus {
    pub host: Arc<str>,
    /// `up`, `avoided`, `offline` or `missing`.
    pub state: String,
    #[serde(serialize_with = "with_null_for_no_limit")]
    pub total: Resources,
    /// By our attempts.
    pub used: Resources,
    /// All that it counts against the budget.
    pub counted_watts: Watts,
    pub measured_watts: Option<Watts>,
    /// Why it has no reading, if it should have one.
    pub meter_trouble: Option<String>,
    pub cap_percent: f64,
}

fn with_null_for_no_limit<S: Serializer>(total: &Resources, serializer: S) -> Result<S::Ok, S::Error> {
    let Resources { cpu, ram, disk, watts, gpus, ports } = *total;
    let (disk, watts) = ((disk < Mib::UNLIMITED).then_some(disk), (watts < Watts::UNLIMITED).then_some(watts));
    json!({"cpu": cpu, "ram": ram, "disk": disk, "watts": watts, "gpus": gpus, "ports": ports}).serialize(serializer)
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TaskStatus {
    pub task: String,
    /// In the workload, from 0.
    pub position: u32,
    pub project: Project,
    #[serde(flatten)]
    pub counts: Counts,
    /// Why instances wait, or were not run.
    pub reasons: Vec<Waiting>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Waiting {
    pub count: u32,
    pub reason: String,
}

impl Engine {
    /// Whether every instance of a run has its outcome, and nothing of it that we can reach still runs.
    pub fn is_complete(&self, run: RunId) -> bool {
        self.runs.get(&run).is_some_and(|run| run.counts.open() == 0) && !self.reachable().any(|a| a.task.run == run)
    }

    /// Whether an attempt that we want stopped may still be running where we can reach it.
    pub fn is_stopping(&self) -> bool {
        self.reachable().any(|attempt| attempt.stop.is_some())
    }

    fn reachable(&self) -> impl Iterator<Item = &Attempt> {
        self.live.values().filter(|attempt| attempt.state != State::Unreachable)
    }

    /// The runs that are complete, and wait to be dismissed.
    pub fn completed(&self) -> impl Iterator<Item = RunId> {
        self.closing.iter().copied().filter(|&run| self.is_complete(run))
    }

    /// `None` for a run that the engine does not hold.
    pub fn counts(&self, run: RunId) -> Option<Counts> {
        self.runs.get(&run).map(|run| run.counts)
    }

    /// The tasks of all runs, whatever has become of them.
    pub fn task_count(&self) -> usize {
        self.queue.entries().len()
    }

    /// Since the engine was made.
    pub fn attempts_ended(&self) -> impl Iterator<Item = (State, u64)> {
        self.ended.iter().map(|(&state, &count)| (state, count))
    }

    /// Whether it could start a task.
    pub fn is_ready(&self) -> bool {
        self.pause().is_none()
    }

    /// Each run that the engine holds.
    pub fn runs(&self) -> impl DoubleEndedIterator<Item = (RunId, Counts)> {
        self.runs.values().map(|run| (run.id, run.counts))
    }

    pub fn power(&self) -> PowerStatus {
        let sample = self.sample();
        PowerStatus {
            load: self.load(),
            budget_set: self.budget.set,
            measured: sample.map(|sample| sample.measured),
            hosts_without_reading: self.fleet.members.values().filter(|member| member.meter_trouble.is_some()).count()
                as u32,
            capped_hosts: sample.map_or(0, |sample| sample.capped_hosts),
        }
    }

    /// In the order that they joined.
    pub fn hosts(&self) -> impl ExactSizeIterator<Item = HostStatus> {
        self.fleet.members.values().map(|member| {
            let (host, Excess { surplus, margin, unlisted }) = (&member.host, member.excess);
            let states = [(!member.is_listed(), "missing"), (!host.online, "offline"), (member.avoided, "avoided")];
            HostStatus {
                host: host.name.clone(),
                state: states.into_iter().find(|(holds, _)| *holds).map_or("up", |(_, state)| state).into(),
                total: host.total,
                used: member.ours,
                counted_watts: host.idle.unwrap_or_default()
                    + host.others_draw
                    + member.ours.watts
                    + surplus
                    + margin
                    + unlisted,
                measured_watts: member.reading().map(|reading| reading.watts),
                meter_trouble: member.meter_trouble.clone(),
                cap_percent: member.cap.percent,
            }
        })
    }

    /// A host whose idle draw is unknown, so that no budget could be kept.
    pub fn unknown_idle(&self) -> Option<UnknownIdle> {
        let unknown = self.fleet.members.values().find(|member| member.is_listed() && member.host.idle.is_none());
        unknown.map(|member| UnknownIdle(member.host.name.to_string()))
    }

    pub fn is_connected(&self) -> bool {
        self.link.connected
    }

    pub fn task_names(&self, run: RunId) -> impl Iterator<Item = &str> + Clone {
        self.runs.get(&run).into_iter().flat_map(|run| &run.tasks).map(|progress| progress.task.name.as_str())
    }

    pub fn status(&self, run: RunId) -> Option<RunStatus> {
        let counts = self.runs.get(&run)?.counts;
        let first = self.queue.first_waiting_of(run);
        let unreachable = self.live.values().filter(|attempt| attempt.state == State::Unreachable);
        let missing =
            self.fleet.missing().filter(|host| host.idle.unwrap_or_default() + host.others_draw > Watts::ZERO);
        Some(RunStatus {
            run,
            counts,
            power: self.power(),
            held_back_by: first.map(|entry| Explanations::new(self).why_not_now(entry).headline().to_owned()),
            unreachable_hosts: unreachable
                .map(|attempt| &attempt.host_name)
                .chain(missing.map(|host| &host.name))
                .cloned()
                .collect(),
        })
    }

    /// The tasks of a run that are `chosen` by position and counts, in file order.
    pub fn tasks(&self, run: RunId, chosen: impl Fn(u32, Counts) -> bool) -> impl Iterator<Item = TaskStatus> {
        let mut explainer = Explanations::new(self);
        let tasks = self.runs.get(&run).into_iter().flat_map(|run| (0..).zip(&run.tasks).map(move |task| (run, task)));
        tasks.filter(move |(_, (index, progress))| chosen(*index, progress.counts)).map(
            move |(run, (index, progress))| {
                let reasons = self.reasons(run, TaskKey { run: run.id, index }, progress, &mut explainer);
                let reasons = reasons.into_iter().filter(|(count, _)| *count > 0);
                let reasons = reasons.map(|(count, reason)| Waiting { count, reason }).collect();
                TaskStatus {
                    task: progress.task.name.clone(),
                    position: index,
                    project: progress.task.project.clone(),
                    counts: progress.counts,
                    reasons,
                }
            },
        )
    }

    fn reasons(
        &self,
        run: &Run,
        key: TaskKey,
        progress: &Progress,
        explainer: &mut Explanations<'_>,
    ) -> Vec<(u32, String)> {
        let name = |index: u32| run.tasks[index as usize].task.name.as_str();
        let Counts { waiting, not_run, .. } = progress.counts;
        if let Some(closure) = &progress.closure {
            let reason = match closure {
                Closure::Cancelled => "cancelled".into(),
                Closure::Unfit(reason) => reason.clone(),
                Closure::Blocked(by) => format!("it comes after {}, which did not finish", quoted(name(*by))),
            };
            return vec![(not_run, reason)];
        }
        if let Some(reason) = self.unfit.get(&key) {
            return vec![(waiting, reason.to_string())];
        }
        if let Some(&unmet) = progress.task.after.iter().find(|&&index| !run.tasks[index as usize].is_finished()) {
            let reason = Reason::After { task: name(unmet).into(), others: progress.unmet as usize - 1 };
            return vec![(waiting, reason.to_string())];
        }
        let backoffs = progress.open.values().filter_map(|instance| match instance.standing {
            Standing::Waiting { until } => Some(until - self.now),
            _ => None,
        });
        let backoff = backoffs.max().map(|left| (waiting - progress.ready(), Reason::Backoff { left }));
        let queued = self.queue.waiting(key).map(|entry| (progress.ready(), explainer.why_not_now(entry)));
        queued.into_iter().chain(backoff).map(|(count, reason)| (count, reason.to_string())).collect()
    }
}
