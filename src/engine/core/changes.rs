//! Passing one component's changes on to the others.

use super::Engine;
use crate::engine::hosts::HostChange;
use crate::engine::runs::RunChange;
use crate::engine::state::State;
use crate::engine::{Notice, Record};
use crate::host::HostKey;
use crate::power::MeteredCharge;
use crate::units::Watts;
use crate::workload::{RunId, TaskKey};

impl Engine {
    pub(super) fn pass_on_changes(&mut self) {
        if self.state.hosts.has_changes() {
            let before = self.state.ledger.load_when_on();
            let is_resized = self.pass_on_host_changes();
            if is_resized || self.state.ledger.load_when_on() != before {
                self.on_new_power_level(is_resized);
            }
        }
        while let Some(change) = self.state.runs.pop_change() {
            match change {
                RunChange::Waiting(task) => self.sync_queue(task),
                RunChange::Stop(attempt, reason) => self.lifecycle().stop(attempt, reason),
                RunChange::TaskEnded(task) => {
                    self.unschedulable.remove(task);
                    self.delays.remove(task);
                    let has_dependents =
                        self.state.runs.progress(task).is_some_and(|progress| !progress.dependents.is_empty());
                    if has_dependents && self.delays.kind.is_some() {
                        self.state.queue.invalidate();
                    }
                    let origin = self.state.runs.get(task.run).and_then(|run| run.origin.as_ref());
                    if let (Some(project), Some(progress)) = (origin, self.state.runs.progress(task)) {
                        self.work_fetch.report(project, progress, &mut self.cx);
                    }
                }
            }
        }
    }

    /// Says whether what the cluster could ever take has changed.
    pub(super) fn pass_on_host_changes(&mut self) -> bool {
        let idle_before = self.state.ledger.load_when_on().idle;
        let mut is_resized = false;
        let mut has_new_availability = false;
        let mut unlisted = Vec::new();
        for change in self.state.hosts.take_changes() {
            self.offers.reconsider();
            self.gang_margins.invalidate();
            match change {
                HostChange::Updated(key) | HostChange::Resized(key) => {
                    is_resized |= change == HostChange::Resized(key);
                    self.enter_host(key);
                }
                HostChange::Availability => {
                    has_new_availability = true;
                }
                // A host that reconnects reports the attempts that it has, but not the ones that it has lost.
                HostChange::Reconnected(key) => self.reconcile_host(key),
                HostChange::Unlisted(key) => {
                    unlisted.extend(self.state.hosts.get(key).map(|known| known.host.id.clone()));
                    self.state.meters.lose_meter(key, self.cx.now);
                    self.lifecycle().charge_meter(key);
                }
                HostChange::Switched(key) => {
                    self.on_switched(key);
                    is_resized |= self.state.is_off_for_good(key);
                }
                HostChange::Forgotten(key) => {
                    is_resized = true;
                    self.state.ledger.remove_host(key);
                    self.state.meters.remove_host(key);
                    self.caps.remove_host(key);
                    self.quick_failures.end_streak(key);
                }
            }
        }
        if has_new_availability {
            self.reservations.invalidate(self.cx.now);
            // The only host that could hold a task's margin may have come or gone.
            if self.state.meters.gives_margins() && self.state.has_unequal_hosts() {
                self.state.queue.invalidate();
            }
        }
        self.reconciler.probe_hosts(unlisted.into_iter(), &mut self.cx);
        is_resized || self.state.ledger.load_when_on().idle != idle_before
    }

    /// Brings the ledger up to date with a host, and names one whose idle draw has to be guessed.
    pub(super) fn enter_host(&mut self, key: HostKey) {
        let Some(known) = self.state.hosts.get(key) else { return };
        let guessed_before = self.state.ledger.guessed_idle(key);
        self.state.ledger.set_host(key, &known.host, self.cx.now);
        let charge = self.sleep.charge_of(key, &self.state, &mut self.cx);
        // That changes what the limits could leave for a large task, and for its margin.
        if charge.is_switchable != self.state.ledger.is_switchable(key) {
            self.reservations.invalidate(self.cx.now);
            if self.state.meters.will_give_margins() {
                self.state.queue.invalidate();
            }
        }
        self.state.ledger.set_sleep(key, charge);
        let watts = self.state.ledger.guessed_idle(key);
        if guessed_before == Watts::ZERO && watts > Watts::ZERO && known.state.is_listed() {
            self.cx.notify(Notice::GuessedIdle { host: known.host.name.clone(), watts });
        }
    }

    /// A host that is not on counts by its figures, and its meter starts afresh when it is back.
    fn on_switched(&mut self, key: HostKey) {
        let State { hosts, meters, ledger, .. } = &mut self.state;
        let Some(known) = hosts.get(key) else { return };
        if !known.is_on() && (meters.estimator(key).is_some() || meters.error(key).is_some()) {
            meters.store_energy(hosts, &mut self.cx);
            meters.remove_host(key);
            meters.expect(key);
            ledger.set_metered(key, MeteredCharge::default());
        }
        self.enter_host(key);
    }

    pub(super) fn on_new_limit(&mut self) {
        self.shedder.note_limit_change(self.cx.now);
        self.sleep.note_limit_change(self.cx.now);
        self.caps.review_soon(&mut self.cx);
        if self.snapshots.has_ever_had_one() {
            self.on_new_power_level(true);
        }
    }

    /// Handles a change in the limits, the hosts or other frameworks' draw. If the cluster `is_resized`, also checks
    /// again which tasks could ever fit.
    pub(super) fn on_new_power_level(&mut self, is_resized: bool) {
        let level = self.state.power_level(self.cx.now);
        self.cx.output.records.extend(self.state.runs.iter().map(|run| Record::PowerLevel(run.id, level)));
        self.offers.reconsider();
        self.work_fetch.reconsider();
        self.gang_margins.invalidate();
        if is_resized && self.snapshots.has_one() {
            self.state.queue.invalidate();
            self.reservations.invalidate(self.cx.now);
            self.review_unschedulable(None);
        }
    }

    fn sync_queue(&mut self, task: TaskKey) {
        let State { runs, queue, .. } = &mut self.state;
        if runs.progress(task).is_some_and(|progress| progress.skipped.is_some()) {
            self.unschedulable.remove(task);
        }
        let schedulable = runs.progress(task).filter(|_| self.unschedulable.reason(task).is_none());
        if queue.sync(task, schedulable, self.cx.now) {
            // A gang that must avoid a host may have less room for its margins.
            if schedulable.is_some_and(|progress| progress.task.gang.is_some()) {
                self.gang_margins.invalidate();
            }

            self.offers.reconsider();
        }
    }

    /// For one run, or for all.
    pub(super) fn review_unschedulable(&mut self, only: Option<RunId>) {
        let runs = &self.state.runs;
        let chosen = only.map_or_else(|| runs.iter().collect(), |run| Vec::from_iter(runs.get(run)));
        for task in self.unschedulable.review(chosen, &self.state, !self.watts.is_empty(), &mut self.cx) {
            self.sync_queue(task);
        }
        if only.is_none() {
            // The other host that an instance was waiting for may be gone.
            for (task, index) in self.state.runs.take_excluding() {
                self.make_ready(task, index);
            }
        }
    }

    pub(super) fn make_ready(&mut self, task: TaskKey, index: u32) {
        if let Some(instance) = self.state.runs.open_instance(task, index) {
            let excluded_hosts = self.state.excluded_hosts(task, instance, self.cx.now);
            self.state.runs.make_ready(task, index, excluded_hosts);
        }
    }
}
