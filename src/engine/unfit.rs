//! Tasks that no host, or no share of the budget, could ever take.

use std::collections::{HashMap, HashSet};
use std::ops::RangeBounds;
use std::sync::Arc;

use super::run::Progress;
use super::timers::Timer;
use super::{Closure, Engine, Notice};
use crate::host::Host;
use crate::placement::{Entry, Explainer, Limits, Reason, RunId, Site, TaskKey, gang};
use crate::resources::Resources;
use crate::units::Span;
use crate::workload::Gang;

impl Engine {
    /// After the hosts or the budget have changed.
    pub(super) fn review_fit(&mut self) {
        self.order.invalidate();
        self.review_fit_of(..);
        // The other host that an instance was waiting for may have gone.
        for key in std::mem::take(&mut self.shunning) {
            let instances = self.progress_mut(key).map(Progress::take_shunning).unwrap_or_default();
            instances.into_iter().for_each(|instance| self.release(key, instance));
        }
    }

    pub(super) fn review_fit_of(&mut self, runs: impl RangeBounds<RunId>) {
        let mut explainer = Explainer::new(self.fleet.expected().map(Site::empty).collect());
        let load = self.best_load_for(Span::UNLIMITED);
        let takes = |need: Resources| {
            need.watts <= load.for_tasks() && self.fleet.expected().any(|host| need.fits_in(&host.total))
        };
        let in_doubt = self
            .runs
            .range(runs)
            .map(|(_, run)| run)
            .filter(|run| !self.unfit.is_empty() || !self.draws.is_empty() || !run.largest.is_some_and(takes));
        let (mut changes, mut gangs) = (Vec::new(), HashMap::new());
        for (run, (index, progress)) in in_doubt.flat_map(|run| (0..).zip(&run.tasks).map(|task| (run.id, task))) {
            let key = TaskKey { run, index };
            let is_open = progress.closure.is_none() && progress.counts.open() > 0;
            let mut reason = is_open.then(|| self.never_fits(key, &mut explainer)).flatten();
            if let Some(gang) = progress.task.gang.as_ref().filter(|_| is_open && reason.is_none()) {
                reason = gangs
                    .entry((run, gang.tasks[0]))
                    .or_insert_with(|| self.gang_never_fits(key, gang, &mut explainer))
                    .clone();
            }
            if reason.as_ref() != self.unfit.get(&key) {
                changes.push((key, progress.task.name.clone(), reason));
            }
        }
        let grace = self.settings.unfit_grace;
        for (key, task, reason) in changes {
            match reason {
                Some(reason) if self.unfit.insert(key, reason.clone()).is_some() => {}
                Some(reason) => {
                    self.timers.set(Timer::UnfitGrace(key), self.now + grace);
                    self.out.notices.push(Notice::Unfit { task, reason, grace });
                }
                None => {
                    self.unfit.remove(&key);
                    self.timers.clear(Timer::UnfitGrace(key));
                }
            }
            self.refresh(key);
        }
    }

    /// By its measured watts, where it has them.
    fn never_fits(&self, key: TaskKey, explainer: &mut Explainer<'_>) -> Option<Reason> {
        let entry = &self.queue[self.queue.position(key)?];
        let (needed, reason) =
            (entry.time_needed(), explainer.never(&entry.task, self.best_load_for(entry.time_needed()))?);
        let is_too_long =
            self.settings.schedule.is_some() && explainer.never(&entry.task, self.best_load_for(Span::ZERO)).is_none();
        Some(if is_too_long { Reason::OutlastsBudget { needed, reason: Box::new(reason) } } else { reason })
    }

    /// Why a task's gang could not start even on an empty cluster.
    fn gang_never_fits(&self, key: TaskKey, gang: &Arc<Gang>, explainer: &mut Explainer<'_>) -> Option<Reason> {
        let tasks =
            || gang.tasks.iter().map(|&index| TaskKey { index, ..key }).filter_map(|key| Some((key, self.task(key)?)));
        let member =
            tasks().find_map(|(key, task)| Some((task.name.clone(), Box::new(self.never_fits(key, explainer)?))));
        let need = tasks().map(|(_, task)| task.least_need().times(task.instances)).sum();
        (member.is_some() || !self.gang_could_fit(key, self.fleet.expected())).then(|| Reason::GangNeverFits {
            gang: gang.clone(),
            need,
            member,
        })
    }

    /// Whether a task's gang would fit if nothing else ran on `hosts`.
    pub(super) fn gang_could_fit<'h>(&self, key: TaskKey, hosts: impl Iterator<Item = &'h Host>) -> bool {
        let members = self.queue.position(key).into_iter().flat_map(|position| self.queue.gang_of(position));
        let members: Vec<_> =
            members.map(|position| Entry { shunned: Vec::new(), ..self.queue[position].clone() }).collect();
        let headroom = self.best_load_for(members.iter().map(Entry::time_needed).max().unwrap_or_default()).for_tasks();
        let (sites, limits): (Vec<_>, _) =
            (hosts.map(Site::empty).collect(), Limits { headroom, ..Limits::none(self.now) });
        gang::fits(&members.iter().collect::<Vec<_>>(), &sites, limits)
    }

    /// A misspelt class or host would otherwise drop a figure in silence.
    pub(super) fn note_unused_figures(&mut self, hosts: &[Host]) {
        self.out.notices.extend(self.settings.figures.unused(hosts).into_iter().map(Notice::UnusedFigures));
        let classes: HashSet<_> = hosts.iter().filter_map(Host::class).collect();
        let tasks = self.runs.values().flat_map(|run| &run.tasks).map(|progress| &progress.task);
        let by_class = tasks.filter(|task| !classes.is_empty() && !task.class_watts.is_empty());
        let unmatched = by_class.filter(|task| !task.class_watts.keys().any(|class| classes.contains(class.as_str())));
        self.out.notices.extend(unmatched.take(10).map(|task| Notice::UnusedClasses { task: task.name.clone() }));
    }

    pub(super) fn give_up(&mut self, key: TaskKey) {
        if !self.fleet.is_surveyed() {
            // An agent may have joined while we were cut off.
            return self.timers.set(Timer::UnfitGrace(key), self.now + self.settings.unfit_grace.max(Span::whole(1)));
        }
        if let Some(reason) = self.unfit.remove(&key) {
            self.close(key, Closure::Unfit(reason.to_string()));
        }
    }
}
