//! The watts that meters have shown for each task, and putting them in place of the declared ones.
//!
//! What is learned of a program gives the figure for any task that runs it. But only a task's own instances can end
//! its margin, or lower its figure where other tasks run that program too, since they may run it on very different data.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::Record;
use super::context::Context;
use super::hosts::Hosts;
use super::runs::Runs;
use crate::placement::Entry;
use crate::power::{DrawBounds, LearnedWatts, Ledger, Margins, PowerEstimate, Prior, Trust};
use crate::units::{Span, Time, Watts};
use crate::workload::{Basis, Fingerprint, RunId, Task, TaskKey};

/// A figure moves in steps, so that not every reading sorts the queue again. A step is the larger of these fractions of
/// the figure and of its deviation.
const STEP_OF_FIGURE: f64 = 0.001;
const STEP_OF_DEVIATION: f64 = 0.25;
/// The same for a margin, and for the figure of tasks that have only their program's, as a part of the figure.
const ROUGH_STEP: f64 = 0.05;

#[derive(Debug)]
pub(super) struct WattsEstimates {
    trust: Trust,
    /// For each program, one for each class of host and each declaration. These are stored.
    by_kind: HashMap<Fingerprint, Vec<LearnedWatts>>,
    unstored: BTreeSet<Fingerprint>,
    /// For each task that has been measured itself, one for each class.
    by_task: HashMap<TaskKey, Vec<LearnedWatts>>,
    /// The programs that several tasks run, each with what was known of it at the last revision.
    shared_kinds: HashMap<Fingerprint, Vec<LearnedWatts>>,
    /// By class: the most that one task could ever be given.
    ceilings: BTreeMap<String, Watts>,
    /// The same for all members of a gang together.
    gang_ceiling: Watts,
}

/// What an entry is to count on one class.
struct Revision {
    watts: Watts,
    bounds: DrawBounds,
}

fn declared_on(task: &Task, class: &str) -> (Watts, Basis) {
    task.watts_on(Some(class).filter(|class| !class.is_empty()))
}

/// `alike` gives what a new record starts from.
fn absorb(
    all: &mut Vec<LearnedWatts>,
    estimate: &PowerEstimate,
    class: &str,
    whole: bool,
    alike: Option<&LearnedWatts>,
) {
    let place = all.iter().position(|learned| *learned.class == *class && learned.declared == Some(estimate.declared));
    if place.is_none() {
        all.push(LearnedWatts::first(estimate, class, whole, alike));
    }
    let place = place.unwrap_or(all.len() - 1);
    all[place].absorb(estimate, whole);
}

impl WattsEstimates {
    pub(super) fn new(trust: Trust) -> Self {
        Self {
            trust,
            by_kind: HashMap::default(),
            unstored: BTreeSet::new(),
            by_task: HashMap::default(),
            shared_kinds: HashMap::default(),
            ceilings: BTreeMap::new(),
            gang_ceiling: Watts::ZERO,
        }
    }

    /// Keeps any figure that is already in memory, since it is newer than the stored one.
    pub(super) fn restore(&mut self, stored: Vec<LearnedWatts>) {
        for learned in stored {
            let known = self.by_kind.entry(learned.fingerprint).or_default();
            if known.iter().all(|known| (&known.class, known.declared) != (&learned.class, learned.declared)) {
                known.push(learned);
            }
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_kind.is_empty()
    }

    /// Drops the programs that are not `in_use`, which the store keeps for later runs, and the tasks of past runs.
    pub(super) fn retain(&mut self, in_use: &HashSet<Fingerprint>, is_held: impl Fn(RunId) -> bool) {
        self.by_kind.retain(|kind, _| in_use.contains(kind) || self.unstored.contains(kind));
        self.by_task.retain(|task, _| is_held(task.run));
    }

    /// What a task's own instances have shown.
    pub(super) fn of_task(&self, task: TaskKey, class: &str) -> Option<&LearnedWatts> {
        self.by_task.get(&task)?.iter().find(|learned| *learned.class == *class)
    }

    fn of_kind(&self, kind: Fingerprint, class: &str, declared: Watts) -> Option<&LearnedWatts> {
        LearnedWatts::find(self.by_kind.get(&kind)?, class, declared)
    }

    /// Whether a task's program has been measured to its end, with the same declaration.
    pub(super) fn knows_peak(&self, kind: Fingerprint, task: &Task) -> bool {
        let mut known = self.by_kind.get(&kind).into_iter().flatten();
        known.any(|learned| learned.has_finished && learned.declared == Some(declared_on(task, &learned.class).0))
    }

    /// What a task that has not been measured takes over from its program.
    fn inherited(&self, kind: Fingerprint, class: &str, declared: Watts) -> Option<LearnedWatts> {
        let learned = self.of_kind(kind, class, declared)?;
        let has_finished = learned.has_finished && !self.shared_kinds.contains_key(&kind);
        Some(LearnedWatts { has_finished, ..learned.clone() })
    }

    /// What a host's filter is to expect of a task.
    pub(super) fn prior(&self, key: TaskKey, kind: Fingerprint, task: &Task, class: &str) -> Prior {
        let (declared, _) = declared_on(task, class);
        let scale = DrawBounds::unmeasured(declared, task.need.cpu).to_start.as_f64() / 2.0;
        match (self.of_task(key, class), self.of_kind(kind, class, declared)) {
            (Some(own), _) => Prior::Measured { watts: own.mean, deviation: own.deviation },
            (None, Some(alike)) => Prior::Alike { watts: alike.mean, scale },
            (None, None) => Prior::Declared { watts: declared.as_f64(), scale },
        }
    }

    pub(super) fn learn(&mut self, estimate: &PowerEstimate, class: &str, covers_chassis: bool) {
        let inherited = self.inherited(estimate.kind, class, estimate.declared);
        let of_kind = self.by_kind.entry(estimate.kind).or_default();

        let alike = LearnedWatts::find(&*of_kind, class, estimate.declared).cloned();
        absorb(of_kind, estimate, class, covers_chassis, alike.as_ref());
        self.unstored.insert(estimate.kind);
        if estimate.is_settled || self.of_task(estimate.task, class).is_some() {
            absorb(self.by_task.entry(estimate.task).or_default(), estimate, class, covers_chassis, inherited.as_ref());
        }
    }

    /// Whether what has just been learned of an entry would change how any instance is admitted.
    pub(super) fn outdates(&self, entry: &Entry, declared: &Task, estimate: &PowerEstimate, class: &str) -> bool {
        if self.trust == Trust::Declared {
            return false;
        }
        let declaration = declared_on(declared, class);
        let figure =
            |learned: &LearnedWatts| learned.figure(declaration, self.trust, Watts::UNLIMITED).max(declaration.0);

        let outdates_others = self.shared_kinds.get(&estimate.kind).is_some_and(|revised| {
            let then = LearnedWatts::find(revised, class, estimate.declared).map(figure);
            let now = self.of_kind(estimate.kind, class, estimate.declared).map(figure);
            then.zip(now).is_none_or(|(then, now)| then.abs_diff(now) > then.scaled(ROUGH_STEP))
        });
        outdates_others || (entry.unstarted > 0 && self.revision(entry, declared, estimate.kind, class).is_some())
    }

    pub(super) fn store(&mut self, cx: &mut Context) {
        for kind in std::mem::take(&mut self.unstored) {
            cx.output.records.extend(self.by_kind.get(&kind).into_iter().flatten().cloned().map(Record::Watts));
        }
    }

    /// Gives the entries their measured figures, and says whether any has changed.
    pub(super) fn revise(
        &mut self,
        entries: &mut [Entry],
        runs: &Runs,
        hosts: &Hosts,
        ledger: &Ledger,
        now: Time,
    ) -> bool {
        if self.trust == Trust::Declared {
            return false;
        }
        self.find_ceilings(hosts, ledger, now);
        self.find_shared_kinds(entries, runs);

        let mut has_changed = false;
        for entry in entries {
            let (Some(kind), Some(declared)) = (runs.fingerprint(entry.key), runs.task(entry.key)) else { continue };
            let is_known = self.by_kind.contains_key(&kind);
            for class in self.ceilings.keys().filter(|_| is_known) {
                if let Some(revision) = self.revision(entry, declared, kind, class) {
                    self.apply(revision, entry, declared, class);
                    has_changed = true;
                }
            }
        }
        has_changed
    }

    fn find_shared_kinds(&mut self, entries: &[Entry], runs: &Runs) {
        self.shared_kinds.clear();
        let mut seen = HashSet::default();
        for kind in entries.iter().filter_map(|entry| runs.fingerprint(entry.key)).filter(|&kind| !seen.insert(kind)) {
            self.shared_kinds.entry(kind).or_insert_with(|| self.by_kind.get(&kind).cloned().unwrap_or_default());
        }
    }

    fn find_ceilings(&mut self, hosts: &Hosts, ledger: &Ledger, now: Time) {
        let best = ledger.best_headroom(now, Span::ZERO);
        self.gang_ceiling = best.allowance(Span::ZERO, [].into_iter(), Margins::Released).total();
        self.ceilings.clear();
        for (key, host) in hosts.expected() {
            let ceiling = self.ceilings.entry(host.class().unwrap_or_default().into()).or_default();
            *ceiling = host.total.watts.min(ledger.most_for_tasks_on(key)).max(*ceiling);
        }
    }

    /// What is to be counted on a class, if that is not what the entry has.
    fn revision(&self, entry: &Entry, declared: &Task, kind: Fingerprint, class: &str) -> Option<Revision> {
        let (declared_watts, _) = declared_on(declared, class);
        let own = self.of_task(entry.key, class);
        let learned = own.cloned().or_else(|| self.inherited(kind, class, declared_watts))?;
        let new_watts = self.new_figure(&learned, declared, &entry.task);
        let watts = new_watts.unwrap_or(declared_on(&entry.task, class).0);
        let promised = DrawBounds::unmeasured(declared_watts, declared.need.cpu);
        let bounds = own.map_or(promised.at_least(watts), |own| own.bounds(watts, promised.to_start));
        let is_near = |current: &DrawBounds| match bounds.to_start == watts {
            true => *current == bounds,
            false => current.to_start.abs_diff(bounds.to_start) <= watts.scaled(ROUGH_STEP),
        };
        let has_bounds = entry.measured_bounds.as_ref().and_then(|current| current.get(class)).is_some_and(is_near);
        (new_watts.is_some() || !has_bounds).then_some(Revision { watts, bounds })
    }

    fn new_figure(&self, learned: &LearnedWatts, declared: &Task, current: &Task) -> Option<Watts> {
        let mut ceiling = *self.ceilings.get(&*learned.class)?;
        if let Some(gang) = &declared.gang {
            ceiling = ceiling.min(Watts::from_thousandths(self.gang_ceiling.thousandths() / i64::from(gang.size)));
        }
        let (counted, basis) = declared_on(current, &learned.class);
        let declared = declared_on(declared, &learned.class);
        let figure = learned.figure(declared, self.trust, ceiling);
        let is_as_declared = figure == declared.0;
        let step = figure.scaled(STEP_OF_FIGURE).max(Watts::nearest(STEP_OF_DEVIATION * learned.deviation));
        let slack = if is_as_declared { Watts::ZERO } else { step.times(2) };
        // A figure over the ceiling has its task given up, so it must not stay there for the sake of slack.
        if basis == Basis::Measured && figure <= counted && counted <= (figure + slack).min(ceiling.max(figure)) {
            return None;
        }
        // A rising figure goes a step further, so that the next small rise needs no revision.
        Some(if figure > counted && !is_as_declared { (figure + step).min(ceiling).max(figure) } else { figure })
    }

    fn apply(&self, Revision { watts, bounds }: Revision, entry: &mut Entry, declared: &Task, class: &str) {
        tracing::debug!(task = ?entry.key, class, %watts, bound = %bounds.to_start, "revised a task's watts");
        Arc::make_mut(entry.measured_bounds.get_or_insert_default()).insert(class.into(), bounds);
        let task = Arc::make_mut(&mut entry.task);
        if class.is_empty() {
            // The other classes keep the figure that they had.
            for other in self.ceilings.keys().filter(|other| !other.is_empty()) {
                Arc::make_mut(&mut task.class_watts).entry(other.clone()).or_insert(declared.need.watts);
            }
            task.need.watts = watts;
        } else {
            Arc::make_mut(&mut task.class_watts).insert(class.into(), watts);
        }
        if !task.measured.iter().any(|measured| **measured == *class) {
            task.measured = task.measured.iter().cloned().chain([class.into()]).collect();
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::engine::fixtures::{Fixture, key};

    /// Each task's figure and bound on the classes A and B, once the first has been measured on A.
    fn counted(tasks: Value, mean: f64, deviation: f64) -> Vec<[(f64, f64); 2]> {
        let hosts = ["A", "B"].map(|class| json!({"cpu": 1, "watts": 100, "attributes": {"class": class}}));
        let Fixture { mut state, .. } = Fixture::new(tasks, json!(hosts));
        let kind = state.runs.fingerprint(key(0)).unwrap();
        let declared = Watts::whole(40);
        let estimate = PowerEstimate {
            kind,
            task: key(0),
            declared,
            mean,
            deviation,
            peak: mean,
            warm_up_peak: mean,
            is_settled: true,
            is_seen_whole: false,
            finished: None,
        };
        let mut estimates = WattsEstimates::new(Trust::Higher);
        estimates.learn(&estimate, "A", true);
        assert!(estimates.revise(state.queue.entries_mut(), &state.runs, &state.hosts, &state.ledger, Time(0)));
        assert!(!estimates.revise(state.queue.entries_mut(), &state.runs, &state.hosts, &state.ledger, Time(0)));
        let hosts: Vec<_> = state.hosts.expected().map(|(_, host)| host).collect();
        let on = |entry: &Entry, host| {
            (entry.task.need_on(host).watts.as_f64().round(), entry.bounds_on(host).to_start.as_f64().round())
        };
        state.queue.entries().iter().map(|entry| [on(entry, hosts[0]), on(entry, hosts[1])]).collect()
    }

    #[test]
    fn a_figure_rises_on_its_own_class_and_does_not_fall_before_an_instance_has_finished() {
        assert_eq!(counted(json!([{"watts": 40}]), 60.0, 0.0), [[(60.0, 60.0), (40.0, 80.0)]]);
        assert_eq!(counted(json!([{"watts": 40}]), 20.0, 0.0)[0][0], (40.0, 40.0));
    }

    #[test]
    fn another_task_of_the_same_program_takes_the_figure_and_keeps_its_margin_unless_it_declares_another() {
        let found = counted(json!([40, 40, 10].map(|watts| json!({"cmd": "same", "watts": watts}))), 60.0, 0.0);
        assert_eq!([found[1][0], found[2][0]], [(60.0, 80.0), (10.0, 20.0)]);
    }

    #[test]
    fn a_rough_estimate_keeps_a_margin_and_only_a_sure_one_goes_past_what_a_host_could_give() {
        let on_a = |mean, deviation| counted(json!([{"watts": 40}]), mean, deviation)[0][0];
        assert_eq!(
            [on_a(40.0, 5.0), on_a(95.0, 10.0), on_a(120.0, 0.0)],
            [(40.0, 60.0), (100.0, 135.0), (120.0, 120.0)]
        );
    }
}
