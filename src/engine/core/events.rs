//! What the engine does on each event.

use super::Engine;

use crate::engine::reconcile::Observation;
use crate::engine::state::State;
use crate::engine::typos::unused_figures;
use crate::engine::{
    Attempt, AttemptId, Call, ClusterSnapshot, Ending, NO_ATTEMPT, Notice, Offer, OutputTail, Record, ReportedState,
    Run, Saved, StopReason, Update,
};
use crate::host::{HostId, HostKey};
use crate::power::{Reading, Signal, SignalKind};
use crate::text::SharedError;
use crate::units::{ClockOffset, Span, Time, Watts};
use crate::workload::RunId;

impl Engine {
    pub(super) fn restore(&mut self, saved: Saved) {
        let now = self.cx.now;
        self.state.ledger.set_clock(saved.clock_offset, now);
        self.state.runs.set_clock(saved.clock_offset, now);
        for (scope, changes) in saved.budgets {
            if !self.state.ledger.restore_changes(&scope, changes, now) {
                self.cx.record(Record::Budget(scope, Vec::new()));
            }
        }
        for name in saved.drained {
            self.state.hosts.set_drained(name, true);
        }
        for host in saved.hosts {
            self.state.hosts.restore(host);
        }
        let hosts: Vec<_> = saved.attempts.iter().map(|attempt| self.state.hosts.restore_for(attempt, now)).collect();
        self.pass_on_changes();
        for (project, result) in saved.results {
            self.work_fetch.queue_result(&project, result, now);
        }
        for run in saved.runs {
            self.add_run(run);
        }
        if !saved.attempts.is_empty() {
            self.cx.call(Call::Watch(saved.attempts.clone()));
        }
        for (attempt, host) in saved.attempts.into_iter().zip(hosts) {
            if attempt.stop.is_some() && attempt.unreachable_since.is_none() {
                let grace = self.state.runs.kill_grace(attempt.task);
                self.reconciler.kill(attempt.id, Some(attempt.host.clone()), grace, &mut self.cx);
            }
            self.lifecycle().track(attempt, host);
        }
        if self.state.attempts.iter().any(|live| live.attempt.orphaned) {
            self.await_orphans();
        }
    }

    pub(super) fn connect(&mut self, framework: Option<String>) {
        self.disconnect();
        self.cx.record(Record::Framework(framework));
        self.reconciler.connect(&self.state.attempts, &mut self.cx);
        self.request_snapshot();
    }

    pub(super) fn disconnect(&mut self) {
        self.reconciler.disconnect();
        self.snapshots.disconnect();
        self.offers.clear();
        self.sleep.rescind(None);
        self.reservations.end_round(&self.state, &mut self.cx);
        // What was decided for the old subscription means nothing to the next, and its launches must not go out.
        self.cx.output.calls.retain(|call| matches!(call, Call::Cap { .. } | Call::Switch(_)));
    }

    pub(super) fn on_framework_removed(&mut self) {
        self.disconnect();
        self.cx.record(Record::Framework(None));
        self.state.attempts.mark_all_orphaned(&mut self.cx);
        self.await_orphans();
    }

    fn await_orphans(&mut self) {
        let tasks = self.state.attempts.iter().filter_map(|live| self.state.runs.task(live.attempt.task));
        if let Some(grace) = tasks.map(|task| task.program.kill_grace).max() {
            self.reconciler.await_orphans(grace, self.cx.now);
        }
    }

    pub(super) fn request_snapshot(&mut self) {
        if self.reconciler.is_connected() {
            self.snapshots.request(&mut self.cx);
        }
    }

    pub(super) fn on_snapshot(&mut self, ClusterSnapshot { mut hosts, elsewhere, has_maintenance }: ClusterSnapshot) {
        if !self.reconciler.is_connected() {
            return;
        }
        let is_first = !self.snapshots.has_one();
        if !self.snapshots.has_ever_had_one() {
            for notice in unused_figures(&self.settings, &self.state.runs, &hosts) {
                self.cx.notify(notice);
            }
        }
        self.snapshots.receive(self.cx.now);
        for host in &mut hosts {
            self.settings.figures.complete(host);
            if let Some(key) = self.state.hosts.key_of(&host.id).filter(|_| !has_maintenance) {
                host.maintenance = host.maintenance.or(self.state.hosts[key].host.maintenance);
            }
        }
        self.state.hosts.update(hosts, self.settings.unreachable_grace, &mut self.cx);
        self.offers.decline_unlisted(&self.state.hosts, &mut self.cx);
        for offer in self.offers.latest() {
            self.state.hosts.note_offer(offer);
        }
        let before = self.state.ledger.load_when_on();
        self.state.ledger.set_untraced(elsewhere);
        let is_resized = self.pass_on_host_changes() || is_first;
        if is_resized || self.state.ledger.load_when_on() != before {
            self.on_new_power_level(is_resized);
        }
    }

    pub(super) fn on_offers(&mut self, offers: Vec<Offer>) {
        for offer in offers.into_iter().filter(|_| self.reconciler.is_connected()) {
            let Some(offer) = self.sleep.keep(offer, &self.state) else { continue };
            if !self.state.hosts.note_offer(&offer) {
                self.snapshots.request(&mut self.cx);
            }
            self.offers.hold(offer);
        }
    }

    pub(super) fn on_update(&mut self, mut update: Update) {
        let id = update.attempt;
        let attempt = self.state.attempts.get(id).map(|live| &live.attempt);
        let observation = self.reconciler.observe(&update, attempt, &mut self.cx);
        self.cx.output.calls.extend(update.receipt.take().map(Call::Acknowledge));
        if let (NO_ATTEMPT, Some(host), ReportedState::HostUnknown | ReportedState::Ended(_)) =
            (id, &update.host, update.report)
        {
            self.state.hosts.mark_off(host, &mut self.cx);
        }
        let grace = self.settings.unreachable_grace;
        match observation {
            Observation::Alive { on_host, running_since } => self.lifecycle().mark_alive(id, on_host, running_since),
            Observation::Unreachable => self.lifecycle().mark_unreachable(id, grace),
            Observation::Ended(ending, at) => {
                if ending == Ending::Finished {
                    self.launch_block.lift();
                }
                self.lifecycle().end(id, ending, update.message, at);
            }
            Observation::InDoubt if self.reconciler.is_connected() => {
                self.disconnect();
                self.cx.call(Call::Resubscribe);
            }
            Observation::InDoubt | Observation::Nothing => {}
        }
    }

    /// An attempt that we have stopped has not failed, unless that was for its timeout.
    pub(super) fn keep_last_output(&mut self, id: AttemptId, tails: Box<[OutputTail; 2]>) {
        if self.state.attempts.get(id).is_some_and(|live| live.attempt.is_worth_a_notice()) {
            self.cx.record(Record::LastOutput(id, tails));
        }
    }

    pub(super) fn on_host_lost(&mut self, host: &HostId) {
        self.request_snapshot();
        if let Some(key) = self.state.hosts.key_of(host) {
            self.reconcile_host(key);
        }
    }

    pub(super) fn reconcile_host(&mut self, host: HostKey) {
        let attempts = self.state.hosts.get(host).into_iter().flat_map(|known| known.attempts());
        self.reconciler.reconcile(attempts, &self.state.attempts, &mut self.cx);
    }

    pub(super) fn on_failed_pause(&mut self, id: AttemptId) {
        let live = self.state.attempts.get(id);
        let Some(task) = live.and_then(|live| self.state.runs.task(live.attempt.task)) else { return };
        self.cx.notify(Notice::PauseFailed { task: task.name.to_string() });
        self.shedder.note_failed_pause(id, &self.state);
        self.lifecycle().resume(id);
    }

    pub(super) fn stop_awaiting_meter(&mut self, host: HostKey) {
        if self.state.meters.stop_awaiting(host) {
            self.offers.reconsider();
            self.gang_margins.invalidate();
        }
    }

    pub(super) fn on_reading(&mut self, host: &HostId, reading: Result<Reading, SharedError>) {
        let Some(key) = self.state.hosts.listed_key_of(host) else { return };
        let known = &self.state.hosts[key];
        let is_of_boot = |reading: &Reading| known.power.since > Time::default() && reading.from < known.power.since;
        if !known.is_on() || reading.as_ref().is_ok_and(is_of_boot) {
            return;
        }
        let warm_up = self.settings.warm_up;
        match reading {
            Ok(reading) => {
                self.stop_awaiting_meter(key);

                if !self.state.meters.is_on() {
                    // The next sort indexes margins, and finds the tasks that run one program and so learn from each other.
                    self.state.queue.invalidate();
                }
                self.lifecycle().measure(key, reading, warm_up);
            }
            Err(error) => {
                if self.state.meters.is_awaited(key) {
                    self.offers.reconsider();
                }
                self.state.meters.note_error(key, &self.state.hosts[key].host, error, &mut self.cx);
                self.lifecycle().charge_meter(key);
            }
        }
    }

    pub(super) fn on_signal(&mut self, kind: SignalKind, signal: Signal) {
        self.state.signals[kind] = self.state.signals[kind].followed_by(&signal);
        self.cx.record(Record::Signal { kind, signal, at: self.cx.now });
        if self.delays.kind == Some(kind) {
            self.state.queue.invalidate();
        }
    }

    pub(super) fn add_run(&mut self, mut run: Run) {
        let id = run.id;
        let learned = std::mem::take(&mut run.learned);
        self.runtimes.restore(learned.runtimes);
        self.watts.restore(learned.watts);
        self.excess.begin_run(&self.state, &mut self.cx);
        self.shedder.note_tasks(run.tasks.iter().map(|progress| &*progress.task));
        self.state.fair_share.set_shares(&run.shares);
        self.state.queue.add_run(&run, self.settings.shedding, self.cx.now);
        let never_finished = std::mem::take(&mut run.never_finished);
        self.state.runs.insert(run, self.cx.now);
        self.skip_after(never_finished);
        self.state.runs.drop_verdicts(id, &mut self.cx);
        self.offers.reconsider();
        if self.snapshots.has_one() {
            self.cx.record(Record::PowerLevel(id, self.state.power_level(self.cx.now)));
            self.review_unschedulable(Some(id));
        }
    }

    /// Gives up the tasks that come after these runs.
    pub(super) fn skip_after(&mut self, never_finished: Vec<RunId>) {
        for run in never_finished {
            self.state.runs.note_end_of(run, false, &mut self.cx);
        }
    }

    pub(super) fn dismiss(&mut self, run: RunId) {
        let Some(counts) = self.status().counts(run).filter(|_| self.status().is_complete(run)) else { return };
        self.store_measurements();
        self.excess.store(&self.state, &mut self.cx);
        let State { runs, attempts, fair_share, meters, queue, .. } = &mut self.state;
        meters.forget_run(run);
        // An unreachable attempt outlasts its run. It counts against the limits, but against no project.
        for attempt in attempts.iter().map(|live| &live.attempt).filter(|attempt| attempt.task.run == run) {
            if let Some(task) = runs.task(attempt.task) {
                fair_share.end(&task.project, attempt, &mut self.cx);
            }
        }
        runs.remove(run);
        if runs.note_end_of(run, counts.are_all_finished(), &mut self.cx) {
            // Their starts are planned only now.
            queue.invalidate();
        }
        queue.remove_run(run);
        self.phases.remove_run(run);
        self.cx.record(Record::Ended { run, at: self.cx.now, counts });
    }

    pub(super) fn stop_where(&mut self, reason: StopReason, is_chosen: impl Fn(&Attempt) -> bool) {
        for id in self.state.attempts.ids_where(is_chosen) {
            self.lifecycle().stop(id, reason);
        }
    }

    pub(super) fn set_clock(&mut self, offset: ClockOffset) {
        self.state.ledger.set_clock(offset, self.cx.now);
        self.state.runs.set_clock(offset, self.cx.now);
        self.cx.record(Record::Clock(offset));
        self.on_new_limit();
    }

    /// The shedder lets them go on afterwards, as the limits allow.
    pub(super) fn pause_all(&mut self) {
        self.is_all_paused = true;
        let can_be_paused = |attempt: &Attempt| self.shedder.pauses() && !attempt.is_paused() && attempt.stop.is_none();
        for id in self.state.attempts.ids_where(can_be_paused) {
            self.lifecycle().pause(id);
        }
    }

    /// Tasks on the scheduler's own machine were suspended with it.
    pub(super) fn on_suspend(&mut self, length: Span) {
        self.accounts.skip();
        let attempts = &mut self.state.attempts;
        for id in attempts.ids_where(|attempt| self.shedder.pauses() && !attempt.is_paused()) {
            attempts.pause(id, self.cx.now - length, Watts::ZERO, &mut self.cx);
            attempts.resume(id, &mut self.cx);
        }
    }
}
