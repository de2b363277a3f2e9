//! Tasks that no host, or no share of the budget, could ever take.

use std::collections::HashSet;

use super::timers::Timer;
use super::{Closure, Engine, Notice};
use crate::host::Host;
use crate::placement::{Explainer, Site, TaskKey};
use crate::units::Span;

impl Engine {
    /// After the hosts, the budget or the tasks have changed.
    pub(super) fn review_fit(&mut self) {
        self.estimates.invalidate_order();
        let mut explainer = Explainer::new(self.fleet.expected().map(Site::empty).collect());
        let load = self.load();
        let (mut changes, mut shunning) = (Vec::new(), Vec::new());
        for run in self.runs.values_mut() {
            for (index, progress) in (0..).zip(&mut run.tasks) {
                let key = TaskKey { run: run.id, index };
                if progress.closure.is_some() || progress.counts.open() == 0 {
                    continue;
                }
                shunning.extend(progress.take_shunning().into_iter().map(|instance| (key, instance)));
                let reason = explainer.never(&progress.task, load);
                if reason.as_ref() != self.unfit.get(&key) {
                    changes.push((key, progress.task.name.clone(), reason));
                }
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
        // The other host that an instance was waiting for may have gone.
        for (key, instance) in shunning {
            self.release(key, instance);
        }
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
