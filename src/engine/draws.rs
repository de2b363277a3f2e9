//! The watts that meters have shown for each kind of task, and putting them in place of the declared ones.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;

use super::{Engine, Record};
use crate::host::HostId;
use crate::power::{Draw, Finding, Trust};
use crate::units::{Span, Watts};
use crate::workload::{Basis, Fingerprint, Task};

/// So that not every reading has the queue sorted again, a figure moves in steps of this part of itself, or of this
/// part of its deviation if that is more.
const STEP: (f64, f64) = (0.001, 0.25);

#[derive(Debug, Default)]
pub(super) struct Draws {
    learned: HashMap<Fingerprint, Vec<Draw>>,
    unstored: BTreeSet<Fingerprint>,
    /// By class: the most that one task could ever be given.
    ceilings: BTreeMap<String, Watts>,
    /// The same for all members of a gang together.
    budget: Watts,
}

impl Draws {
    /// What is known already is the newer.
    pub fn restore(&mut self, draws: Vec<Draw>) {
        for draw in draws {
            if self.get(draw.fingerprint, Some(&draw.class)).is_none() {
                self.learned.entry(draw.fingerprint).or_default().push(draw);
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.learned.is_empty()
    }

    pub fn retain(&mut self, is_wanted: impl Fn(&Fingerprint) -> bool) {
        self.learned.retain(|kind, _| is_wanted(kind) || self.unstored.contains(kind));
    }

    pub fn get(&self, kind: Fingerprint, class: Option<&str>) -> Option<&Draw> {
        self.learned.get(&kind)?.iter().find(|draw| *draw.class == *class.unwrap_or_default())
    }

    /// What is to be counted on a class, if that is not what `current` has.
    fn revision(&self, draw: &Draw, declared: &Task, current: &Task, trust: Trust) -> Option<Watts> {
        let class = Some(&*draw.class).filter(|class| !class.is_empty());
        let ((watts, basis), ceiling) = (current.watts_on(class), *self.ceilings.get(&*draw.class)?);
        let ceiling =
            declared.gang.as_ref().map_or(ceiling, |gang| ceiling.min(self.budget.scaled(1.0 / f64::from(gang.size))));
        let figure = draw.figure(declared.watts_on(class), trust, ceiling);
        let step = figure.scaled(STEP.0).max(Watts::nearest(STEP.1 * draw.deviation));
        let is_as_declared = figure == declared.watts_on(class).0;
        let near = if is_as_declared { watts } else { watts - step.times(2) };
        let holds = basis == Basis::Measured && (near..=watts).contains(&figure);
        (!holds).then_some(if figure > watts && !is_as_declared {
            (figure + step).min(ceiling).max(figure)
        } else {
            figure
        })
    }

    /// `current` with the measured figures, if it does not have them.
    pub fn revised(&self, kind: Fingerprint, declared: &Task, current: &Task, trust: Trust) -> Option<Task> {
        let mut revised: Option<Task> = None;
        for draw in self.learned.get(&kind)? {
            let Some(watts) = self.revision(draw, declared, current, trust) else { continue };
            let task = revised.get_or_insert_with(|| current.clone());
            if draw.class.is_empty() {
                // The other classes keep the figure that they had.
                for class in self.ceilings.keys().filter(|class| !class.is_empty()) {
                    Arc::make_mut(&mut task.class_watts).entry(class.clone()).or_insert(declared.need.watts);
                }
                task.need.watts = watts;
            } else {
                Arc::make_mut(&mut task.class_watts).insert(draw.class.to_string(), watts);
            }
            if !task.measured.contains(&draw.class) {
                task.measured = task.measured.iter().chain([&draw.class]).cloned().collect();
            }
        }
        revised
    }
}

impl Engine {
    pub(super) fn learn_draw(&mut self, host: &HostId, finding: &Finding, whole: bool) {
        let class = self.fleet.members[host].host.class().unwrap_or_default();
        let by_class = self.draws.learned.entry(finding.kind).or_default();
        match by_class.iter_mut().find(|draw| *draw.class == *class) {
            Some(draw) => draw.absorb(finding, whole),
            None => by_class.push(Draw::first(finding, class, whole)),
        }
        self.draws.unstored.insert(finding.kind);
        let entry = self.queue.position(finding.task).map(|position| &self.queue[position]);
        let entry =
            entry.filter(|entry| (entry.repeats || entry.unstarted > 0) && self.settings.trust != Trust::Declared);
        if let (Some(entry), Some(declared), Some(draw)) =
            (entry, self.task(finding.task), self.draws.get(finding.kind, Some(class)))
            && self.draws.revision(draw, declared, &entry.task, self.settings.trust).is_some()
        {
            self.order.invalidate();
        }
    }

    pub(super) fn store_draws(&mut self) {
        let kinds = std::mem::take(&mut self.draws.unstored);
        self.out
            .records
            .extend(kinds.iter().filter_map(|kind| self.draws.learned.get(kind)).flatten().cloned().map(Record::Draw));
    }

    /// Gives the queue's entries the measured figures, and says whether any has changed. The queue must then be sorted.
    pub(super) fn revise_draws(&mut self) -> bool {
        if !self.metering.is_on && self.draws.is_empty() || self.settings.trust == Trust::Declared {
            return false;
        }
        let budget = self.best_load_for(Span::ZERO).for_tasks();
        self.draws.budget = budget;
        self.draws.ceilings.clear();
        for host in self.fleet.expected() {
            let ceiling = self.draws.ceilings.entry(host.class().unwrap_or_default().into()).or_default();
            *ceiling = host.total.watts.min(budget).max(*ceiling);
        }
        let (entries, mut instances, mut changed) = (self.queue.revise(), HashMap::<_, u64>::default(), false);
        let kinds: Vec<_> =
            entries.iter().map(|entry| self.runs[&entry.key.run].fingerprint(entry.key.index)).collect();
        entries
            .iter()
            .zip(&kinds)
            .for_each(|(entry, kind)| *instances.entry(kind).or_default() += u64::from(entry.task.instances));
        for (entry, kind) in entries.iter_mut().zip(&kinds) {
            entry.repeats = instances[kind] > 1;
            let declared = &self.runs[&entry.key.run].tasks[entry.key.index as usize].task;
            if let Some(revised) = self.draws.revised(*kind, declared, &entry.task, self.settings.trust) {
                (entry.task, changed) = (Arc::new(revised), true);
            }
        }
        changed
    }
}
