//! The watts that meters have shown for each kind of task, and putting them in place of the declared ones.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::Record;
use super::context::Context;
use super::hosts::Hosts;
use super::runs::Runs;
use crate::placement::Entry;
use crate::power::{LearnedWatts, Ledger, Margins, PowerEstimate, Trust};
use crate::units::{Span, Time, Watts};
use crate::workload::{Basis, Fingerprint, Task};

/// A figure moves in steps, so that not every reading sorts the queue again. A step is the larger of these fractions of
/// the figure and of its deviation.
const STEP_OF_FIGURE: f64 = 0.001;
const STEP_OF_DEVIATION: f64 = 0.25;

#[derive(Debug)]
pub(super) struct WattsEstimates {
    trust: Trust,
    /// For each kind of task, one for each class of host.
    learned: HashMap<Fingerprint, Vec<LearnedWatts>>,
    unstored: BTreeSet<Fingerprint>,
    /// By class: the most that one task could ever be given.
    ceilings: BTreeMap<String, Watts>,
    /// The same for all members of a gang together.
    gang_ceiling: Watts,
}

impl WattsEstimates {
    pub(super) fn new(trust: Trust) -> Self {
        Self {
            trust,
            learned: HashMap::default(),
            unstored: BTreeSet::new(),
            ceilings: BTreeMap::new(),
            gang_ceiling: Watts::ZERO,
        }
    }

    /// Keeps any figure that is already in memory, since it is newer than the stored one.
    pub(super) fn restore(&mut self, stored: Vec<LearnedWatts>) {
        for learned in stored {
            if self.get(learned.fingerprint, &learned.class).is_none() {
                self.learned.entry(learned.fingerprint).or_default().push(learned);
            }
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.learned.is_empty()
    }

    /// Drops the kinds that are not `in_use`. The store keeps them for later runs.
    pub(super) fn retain(&mut self, in_use: &HashSet<Fingerprint>) {
        self.learned.retain(|kind, _| in_use.contains(kind) || self.unstored.contains(kind));
    }

    pub(super) fn get(&self, kind: Fingerprint, class: &str) -> Option<&LearnedWatts> {
        self.learned.get(&kind)?.iter().find(|learned| *learned.class == *class)
    }

    pub(super) fn learn(&mut self, estimate: &PowerEstimate, class: &str, covers_chassis: bool) {
        let by_class = self.learned.entry(estimate.kind).or_default();
        match by_class.iter_mut().find(|learned| *learned.class == *class) {
            Some(learned) => learned.absorb(estimate, covers_chassis),
            None => by_class.push(LearnedWatts::first(estimate, class, covers_chassis)),
        }
        self.unstored.insert(estimate.kind);
    }

    /// Whether what has been learned of an entry's kind on a class would change how any instance is admitted.
    pub(super) fn outdates(&self, entry: &Entry, declared: &Task, kind: Fingerprint, class: &str) -> bool {
        let may_matter = self.trust != Trust::Declared && (entry.repeats || entry.unstarted > 0);
        may_matter
            && self.get(kind, class).is_some_and(|learned| self.revision(learned, declared, &entry.task).is_some())
    }

    pub(super) fn store(&mut self, cx: &mut Context) {
        for kind in std::mem::take(&mut self.unstored) {
            cx.output.records.extend(self.learned.get(&kind).into_iter().flatten().cloned().map(Record::Watts));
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
        let mut instances = HashMap::<_, u64>::default();
        for entry in &*entries {
            *instances.entry(runs.fingerprint(entry.key)).or_default() += u64::from(entry.task.instances);
        }
        let mut has_changed = false;
        for entry in entries {
            let (Some(kind), Some(declared)) = (runs.fingerprint(entry.key), runs.task(entry.key)) else { continue };
            entry.repeats = instances[&Some(kind)] > 1;
            if let Some(revised) = self.revised(kind, declared, &entry.task) {
                tracing::debug!(task = ?entry.key, watts = %revised.greatest_need().watts, "revised a task's watts");
                entry.task = Arc::new(revised);
                has_changed = true;
            }
        }
        has_changed
    }

    fn find_ceilings(&mut self, hosts: &Hosts, ledger: &Ledger, now: Time) {
        let best = ledger.best_headroom(now, Span::ZERO);
        self.gang_ceiling = best.allowance(Span::ZERO, [].into_iter(), Margins::Released).total();
        self.ceilings.clear();
        for (key, host) in hosts.expected() {
            let shared = best.available(ledger.host_power(key), Span::ZERO, [].into_iter(), Margins::Released);
            let ceiling = self.ceilings.entry(host.class().unwrap_or_default().into()).or_default();
            *ceiling = host.total.watts.min(shared).max(*ceiling);
        }
    }

    /// What is to be counted on a class, if that is not what `current` has.
    fn revision(&self, learned: &LearnedWatts, declared: &Task, current: &Task) -> Option<Watts> {
        let class = Some(&*learned.class).filter(|class| !class.is_empty());
        let mut ceiling = *self.ceilings.get(&*learned.class)?;
        if let Some(gang) = &declared.gang {
            ceiling = ceiling.min(Watts::from_thousandths(self.gang_ceiling.thousandths() / i64::from(gang.size)));
        }
        let (counted, basis) = current.watts_on(class);
        let figure = learned.figure(declared.watts_on(class), self.trust, ceiling);
        let is_as_declared = figure == declared.watts_on(class).0;
        let step = figure.scaled(STEP_OF_FIGURE).max(Watts::nearest(STEP_OF_DEVIATION * learned.deviation));
        let slack = if is_as_declared { Watts::ZERO } else { step.times(2) };
        if basis == Basis::Measured && figure <= counted && counted - figure <= slack {
            return None;
        }
        // A rising figure goes a step further, so that the next small rise needs no revision.
        Some(if figure > counted && !is_as_declared { (figure + step).min(ceiling).max(figure) } else { figure })
    }

    /// `current` with the measured figures, if it does not have them.
    fn revised(&self, kind: Fingerprint, declared: &Task, current: &Task) -> Option<Task> {
        let mut revised: Option<Task> = None;
        for learned in self.learned.get(&kind)? {
            let Some(watts) = self.revision(learned, declared, current) else { continue };
            let task = revised.get_or_insert_with(|| current.clone());
            if learned.class.is_empty() {
                // The other classes keep the figure that they had.
                for class in self.ceilings.keys().filter(|class| !class.is_empty()) {
                    Arc::make_mut(&mut task.class_watts).entry(class.clone()).or_insert(declared.need.watts);
                }
                task.need.watts = watts;
            } else {
                Arc::make_mut(&mut task.class_watts).insert(learned.class.to_string(), watts);
            }
            if !task.measured.contains(&learned.class) {
                task.measured = task.measured.iter().chain([&learned.class]).cloned().collect();
            }
        }
        revised
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::engine::fixtures::{Fixture, key};

    /// What a task that declares 40 W counts on the classes A and B, once it has been measured on A.
    fn counted(mean: f64, deviation: f64) -> [(f64, Basis); 2] {
        let hosts = ["A", "B"].map(|class| json!({"cpu": 1, "watts": 100, "attributes": {"class": class}}));
        let Fixture { mut state, .. } = Fixture::new(json!([{"watts": 40}]), json!(hosts));
        let kind = state.runs.fingerprint(key(0)).unwrap();
        let mut estimates = WattsEstimates::new(Trust::Higher);
        estimates.learn(&PowerEstimate { kind, task: key(0), mean, deviation, peak: None }, "A", true);
        assert!(estimates.revise(state.queue.entries_mut(), &state.runs, &state.hosts, &state.ledger, Time(0)));
        assert!(!estimates.revise(state.queue.entries_mut(), &state.runs, &state.hosts, &state.ledger, Time(0)));
        let task = &state.queue.entries()[0].task;
        ["A", "B"].map(|class| task.watts_on(Some(class))).map(|(watts, basis)| (watts.as_f64().round(), basis))
    }

    #[test]
    fn a_figure_rises_on_its_own_class_and_does_not_fall_before_an_instance_has_finished() {
        assert_eq!(counted(60.0, 0.0), [(60.0, Basis::Measured), (40.0, Basis::Declared)]);
        assert_eq!(counted(20.0, 0.0)[0], (40.0, Basis::Measured));
    }

    #[test]
    fn only_a_sure_figure_goes_past_what_a_host_could_give() {
        assert_eq!([counted(95.0, 10.0)[0].0, counted(120.0, 0.0)[0].0], [100.0, 120.0]);
    }
}
