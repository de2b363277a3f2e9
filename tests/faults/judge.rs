//! What must hold, judged by what really runs and what is really stored, not by what the engine believes.

use std::collections::{BTreeMap, BTreeSet};

use wattpack::cluster::model::{Happening, Master};
use wattpack::engine::{Attempt, AttemptId, Counts, Ending, Launch, Standing, State};
use wattpack::host::HostId;
use wattpack::resources::Resources;
use wattpack::store::Store;
use wattpack::units::{Time, Watts};

use crate::scenario::Scenario;

pub type Verdict<T = ()> = Result<T, String>;
type InstanceKey = (u32, u32);

#[derive(Default)]
pub struct Judge {
    launched: BTreeMap<AttemptId, Attempt>,
    running: BTreeSet<AttemptId>,
    /// By instance: the attempts that ever started, with how each really ended.
    ran: BTreeMap<InstanceKey, BTreeMap<AttemptId, Option<Ending>>>,
    /// When each attempt's host was first out of reach.
    out_of_reach: BTreeMap<AttemptId, Time>,
    cut_off: BTreeSet<HostId>,
    shut_down: BTreeSet<HostId>,
    /// Attempts whose last update went down with an agent or a framework.
    unreported: BTreeSet<AttemptId>,
    outcomes: BTreeMap<InstanceKey, Standing>,
}

macro_rules! ensure {
    ($holds:expr, $($violation:tt)+) => {
        if !$holds {
            return Err(format!($($violation)+));
        }
    };
}

impl Judge {
    pub fn on_launch(&mut self, Launch { attempt, .. }: &Launch, now: Time) -> Verdict {
        ensure!(
            self.launched.insert(attempt.id, attempt.clone()).is_none(),
            "attempt {} was launched twice",
            attempt.id
        );
        if self.cut_off.contains(&attempt.host) {
            self.out_of_reach.insert(attempt.id, now);
        }
        Ok(())
    }

    pub fn on_cut_off(&mut self, host: &HostId, now: Time) {
        self.cut_off.insert(host.clone());
        for attempt in self.launched.values().filter(|attempt| attempt.host == *host) {
            self.out_of_reach.entry(attempt.id).or_insert(now);
        }
    }

    pub fn on_back(&mut self, host: &HostId) {
        self.cut_off.remove(host);
    }

    /// On one host or, given none, everywhere.
    pub fn on_updates_lost(&mut self, host: Option<&HostId>) {
        let there = self.launched.values().filter(|attempt| host.is_none_or(|host| attempt.host == *host));
        self.unreported.extend(there.map(|attempt| attempt.id));
    }

    pub fn on_happenings(&mut self, master: &mut Master, scenario: &Scenario, now: Time) -> Verdict {
        for happening in master.take_happenings() {
            match happening {
                Happening::Started(id) => self.on_start(id, master, scenario, now)?,
                Happening::Ended(id, ending) => {
                    self.running.remove(&id);
                    self.ran.entry(self.instance_of(id)).or_default().insert(id, Some(ending));
                }
            }
        }
        Ok(())
    }

    fn instance_of(&self, id: AttemptId) -> InstanceKey {
        (self.launched[&id].task.index, self.launched[&id].instance)
    }

    fn on_start(&mut self, id: AttemptId, master: &Master, scenario: &Scenario, now: Time) -> Verdict {
        let instance = self.instance_of(id);
        let task = &scenario.workload.tasks[instance.0 as usize];
        for (earlier, ending) in self.ran.get(&instance).into_iter().flatten() {
            // Two launches can overtake each other, so "earlier" is by start and the grace is the older launch's.
            let since = self.out_of_reach.get(earlier.min(&id));
            let past_grace = since.is_some_and(|&since| now - since >= scenario.settings.unreachable_grace);
            ensure!(ending.is_some() || past_grace, "{instance:?} has two live attempts, {earlier} and {id}");
            // A gang runs again whole, unless all of it had finished. `judge_gangs` sees to that.
            let excused = past_grace || self.unreported.contains(earlier) || task.gang.is_some();
            ensure!(*ending != Some(Ending::Finished) || excused, "{instance:?} started again after it had finished");
            let failed_by_itself =
                *ending == Some(Ending::Failed) || *ending == Some(Ending::Killed) && task.timeout.is_some();
            let fate_is_known = task.gang.is_some() && ending.is_some_and(|ending| ending != Ending::Lost);
            ensure!(
                !task.at_most_once || failed_by_itself || fate_is_known,
                "{instance:?} is at_most_once and started again"
            );
        }
        ensure!(
            self.outcomes.get(&instance) != Some(&Standing::Finished)
                || self.ran[&instance].keys().any(|other| self.out_of_reach.contains_key(other.min(&id))),
            "{instance:?} started again after it was stored as finished"
        );
        for &needed in &task.after {
            let instances = 0..scenario.workload.tasks[needed as usize].instances;
            ensure!(
                instances.into_iter().all(|index| self.has_finished((needed, index))),
                "{instance:?} started too early"
            );
        }
        self.ran.entry(instance).or_default().insert(id, None);
        self.running.insert(id);

        let running = || self.running.iter().map(|id| &self.launched[id]);
        let on = master.hosts().filter(|host| !self.is_shut_down(&host.id));
        let draw: Watts = on.filter_map(|host| host.idle).chain(running().map(|attempt| attempt.need.watts)).sum();
        ensure!(Some(draw) <= scenario.settings.budget, "{draw} is over the budget, as attempt {id} starts");
        let host = master.hosts().find(|host| host.id == self.launched[&id].host).unwrap();
        let used: Resources = running().filter(|attempt| attempt.host == host.id).map(|attempt| attempt.need).sum();
        ensure!(used.fits_in(&host.total), "{} is over its limits, as attempt {id} starts", host.name);
        Ok(())
    }

    fn has_finished(&self, instance: InstanceKey) -> bool {
        self.ran.get(&instance).is_some_and(|ran| ran.values().any(|ending| *ending == Some(Ending::Finished)))
    }

    /// The stored attempts of a gang's members come in whole rounds, and it has finished whole or not at all.
    fn judge_gangs(&self, store: &Store, scenario: &Scenario) -> Verdict {
        for gang in scenario.workload.tasks.iter().filter_map(|task| task.gang.as_ref()) {
            let mut rounds: BTreeMap<u32, Vec<Attempt>> = BTreeMap::new();
            for attempt in gang.tasks.iter().flat_map(|&task| store.attempts_of(1, task).unwrap()) {
                rounds.entry(attempt.number).or_default().push(attempt);
            }
            for round in rounds.values() {
                let is_whole = round.len() == gang.size as usize
                    && round.iter().all(|member| member.launched == round[0].launched);
                ensure!(is_whole, "gang {} was launched in part", gang.name);
            }
            let outcomes = self.outcomes.iter().filter(|((task, _), _)| gang.tasks.contains(task));
            let finished = outcomes.filter(|(_, outcome)| **outcome == Standing::Finished).count();
            let ran_well =
                rounds.values().last().is_some_and(|last| last.iter().all(|member| member.state == State::Finished));
            ensure!(
                finished == 0 || finished == gang.size as usize && ran_well,
                "gang {} has finished in part",
                gang.name
            );
        }
        Ok(())
    }

    pub fn on_commit(&mut self, store: &Store) -> Verdict {
        let mut stored = BTreeMap::new();
        store.each_instance(1, |task, index, instance| _ = stored.insert((task, index), instance.standing)).unwrap();
        stored.retain(|_, standing| {
            !matches!(standing, Standing::Waiting { .. } | Standing::Running(_) | Standing::Parked(..))
        });
        for (instance, outcome) in &self.outcomes {
            ensure!(stored.get(instance) == Some(outcome), "the outcome of {instance:?} is no longer {outcome:?}");
        }
        for (&instance, _) in stored.iter().filter(|(_, outcome)| **outcome == Standing::Finished) {
            ensure!(self.has_finished(instance), "{instance:?} is stored as finished, and never did");
        }
        self.outcomes = stored;
        Ok(())
    }

    /// `counts` are those of an engine that has only the store to go by.
    pub fn at_end(&self, store: &Store, scenario: &Scenario, counts: Counts) -> Verdict {
        self.judge_gangs(store, scenario)?;
        let outcomes = u64::from(counts.finished + counts.failed + counts.not_run);
        ensure!(outcomes == scenario.workload.instances(), "not every instance has one outcome: {counts:?}");
        for (&(task, index), _) in self.outcomes.iter().filter(|(_, outcome)| matches!(outcome, Standing::Failed(_))) {
            let peers =
                scenario.workload.tasks[task as usize].gang.as_ref().map_or(vec![task], |gang| gang.tasks.clone());
            let attempts: Vec<_> = peers.into_iter().flat_map(|task| store.attempts_of(1, task).unwrap()).collect();
            let task = &scenario.workload.tasks[task as usize];
            let own = attempts.iter().filter(|attempt| attempt.instance == index || task.gang.is_some());
            let count = |state| {
                own.clone()
                    .filter(|attempt| attempt.state == state)
                    .map(|attempt| attempt.number)
                    .collect::<BTreeSet<_>>()
                    .len() as u32
            };
            let deserved = count(State::Failed) > task.retries || count(State::LaunchFailed) >= 3 || task.at_most_once;
            ensure!(deserved, "instance {index} of {} has failed with tries left", task.name);
        }
        Ok(())
    }

    pub fn on_shut_down(&mut self, host: &HostId, now: Time) {
        self.on_updates_lost(Some(host));
        self.on_cut_off(host, now);
        self.shut_down.insert(host.clone());
    }

    pub fn has_seen_a_launch(&self) -> bool {
        !self.launched.is_empty()
    }

    pub fn is_shut_down(&self, host: &HostId) -> bool {
        self.shut_down.contains(host)
    }

    pub fn is_cut_off(&self, host: &HostId) -> bool {
        self.cut_off.contains(host)
    }
}
