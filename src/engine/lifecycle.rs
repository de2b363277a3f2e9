//! The life of an attempt, from its launch to its end, as each component must hear of it.

use std::sync::Arc;

use super::attempts::LiveAttempt;
use super::caps::Caps;
use super::context::Context;
use super::failure::{AttemptFailure, LAUNCH_TRIES, outcome_of_loss};
use super::notice::HostFault;
use super::offers::Offers;
use super::phases::Phases;
use super::quick_failures::{FailureVerdict, QuickFailures};
use super::reconcile::Reconciler;
use super::reservations::ReservationPlanner;
use super::runtimes::RuntimeEstimates;
use super::state::State;
use super::watts::WattsEstimates;
use super::work_fetch::WorkFetch;
use super::{
    Attempt, AttemptId, AttemptOutcome, AttemptState, AttemptStats, Call, Ending, Instance, InstanceState, Launch,
    Notice, Record, StopReason,
};
use crate::host::HostKey;
use crate::placement::Placement;
use crate::power::{AttemptEnergy, MeteredAttempt, Reading};
use crate::units::{Span, Time, Watts};

/// The components that follow attempts, borrowed from the engine. It keeps no state of its own.
pub(super) struct Lifecycle<'e> {
    pub state: &'e mut State,
    pub reconciler: &'e mut Reconciler,
    pub offers: &'e mut Offers,
    pub reservations: &'e mut ReservationPlanner,
    pub caps: &'e mut Caps,
    pub runtimes: &'e mut RuntimeEstimates,
    pub watts: &'e mut WattsEstimates,
    pub phases: &'e mut Phases,
    pub quick_failures: &'e mut QuickFailures,
    pub work_fetch: &'e mut WorkFetch,
    pub cx: &'e mut Context,
}

impl Lifecycle<'_> {
    /// Makes the attempt that a round has placed. `locator` is where the cluster will keep its output.
    pub(super) fn launch(&mut self, placement: &Placement, key: HostKey, locator: Arc<str>) -> Option<Launch> {
        let State { runs, attempts, hosts, queue, .. } = &mut *self.state;
        let id = attempts.next_id();
        let task = runs.task(placement.task)?.clone();
        let (instance, number) = runs.start(placement.task, id, self.cx)?;
        if self.phases.note_start(placement.task) {
            queue.note_canary();
        }
        let known = &hosts[key];
        let attempt = Attempt {
            id,
            task: placement.task,
            instance,
            number,
            host: known.host.id.clone(),
            host_name: known.host.name.clone(),
            locator,
            slot: known.free_slot(placement.task),
            need: placement.need,
            basis: queue[placement.position].task.watts_on(known.host.class()).1,
            state: AttemptState::Staging,
            stop: None,
            orphaned: false,
            message: String::new(),
            launched: self.cx.now,
            started: None,
            unreachable_since: None,
            ended: None,
            pauses: Vec::new(),
            metered: AttemptEnergy::default(),
            stats: AttemptStats::default(),
        };
        let claim = if known.host.advertises_watts() { attempt.need } else { attempt.need.with_watts(Watts::ZERO) };
        tracing::debug!(
            attempt = id, task = task.name, instance, host = &*attempt.host_name,
            watts = %attempt.need.watts, margin = %placement.margin, "launching"
        );
        self.cx.record(Record::Attempt(attempt.clone()));
        self.reconciler.expect_update(id, self.cx.now);
        self.track(attempt.clone(), key);
        Some(Launch { attempt, task, claim, ports: Vec::new(), membership: None })
    }

    /// Counts an attempt, new or restored, as one that may be running.
    pub(super) fn track(&mut self, attempt: Attempt, host: HostKey) {
        let time_left = self.state.runtime_left(&attempt, self.cx.now);
        let State { runs, hosts, fair_share, .. } = &mut *self.state;
        let task = runs.task(attempt.task);
        let timeout = task.and_then(|task| task.timeout);
        hosts.add_attempt(host, &attempt);

        if let Some(task) = task {
            fair_share.start(&task.project, &attempt, time_left, self.cx);
        }
        let running = (!attempt.is_paused()).then_some((attempt.id, attempt.need.watts));
        self.state.attempts.insert(LiveAttempt { attempt, host, timeout, part_done: None });
        if let Some((id, watts)) = running {
            self.charge(id, host, watts);
        }
    }

    /// Counts the watts of an attempt that starts or goes on.
    fn charge(&mut self, id: AttemptId, host: HostKey, watts: Watts) {
        self.state.ledger.charge(host, watts);
        if self.state.meters.estimator(host).is_some() {
            self.start_metering(id);
            self.charge_meter(host);
            self.caps.review_soon(self.cx);
        }
    }

    /// The reverse, for one that ends or is paused.
    fn release(&mut self, id: AttemptId, host: HostKey, watts: Watts, at: Time, has_finished: bool) {
        self.state.ledger.release(host, watts);
        self.state.meters.update_attempt(host, id, |metered| {
            metered.ended = Some(at);
            metered.has_finished = has_finished;
        });
        self.charge_meter(host);
    }

    pub(super) fn pause(&mut self, id: AttemptId) {
        let Some(live) = self.state.attempts.get(id) else { return };
        let host = live.host;
        let claimed = live.attempt.need.watts;
        let counted = self.state.watts_of(live);
        tracing::debug!(attempt = id, watts = %counted, "pausing");
        self.state.attempts.pause(id, self.cx.now, counted, self.cx);
        self.release(id, host, claimed, self.cx.now, false);
        self.cx.call(Call::Pause(id));
    }

    /// It does nothing to an attempt that is not paused.
    pub(super) fn resume(&mut self, id: AttemptId) {
        let Some(live) = self.state.attempts.get(id).filter(|live| live.attempt.is_paused()) else { return };
        let host = live.host;
        let claimed = live.attempt.need.watts;
        self.state.attempts.resume(id, self.cx);
        self.charge(id, host, claimed);
        self.cx.call(Call::Resume(id));
    }

    /// The cluster knows the attempt. See [`Attempts::mark_alive`](super::attempts::Attempts::mark_alive).
    pub(super) fn mark_alive(&mut self, id: AttemptId, on_host: bool, running_since: Option<Time>) {
        let State { attempts, hosts, meters, runs, .. } = &mut *self.state;
        let is_back = attempts.get(id).is_some_and(|live| !live.is_reachable());
        attempts.mark_alive(id, on_host, running_since, self.cx);
        let Some(&LiveAttempt { ref attempt, host, .. }) = attempts.get(id) else { return };
        if is_back {
            hosts.set_reported(host, false);
            match attempt.stop {
                Some(_) => self.reconciler.kill(id, Some(attempt.host.clone()), runs.kill_grace(attempt.task), self.cx),
                None => runs.readopt(attempt, self.cx),
            }
        }
        if running_since.is_some() {
            hosts.clear_launch_failures(host);
            meters.update_attempt(host, id, |metered| metered.started = attempt.started);
            self.charge_meter(host);
        }
    }

    /// An attempt is replaced only after a fresh unreachable update, since its host may have come back while we were
    /// disconnected.
    pub(super) fn mark_unreachable(&mut self, id: AttemptId, grace: Span) {
        let now = self.cx.now;
        let State { attempts, hosts, runs, .. } = &mut *self.state;
        let grace_ends = attempts.mark_unreachable(id, grace, self.cx);
        let Some(LiveAttempt { attempt, host, .. }) = attempts.get(id) else { return };
        self.reconciler.cancel_kill(id);
        if !hosts.set_reported(*host, true) {
            self.cx.notify(Notice::Unreachable { host: attempt.host_name.clone(), grace: grace_ends - now });
        }
        let may_be_replaced = runs.task(attempt.task).is_some_and(|task| !task.at_most_once) && grace_ends <= now;
        if attempt.stop == Some(StopReason::Cancelled) || may_be_replaced {
            self.give_up_on(id);
        }
    }

    /// Moves an unreachable attempt's instance on. The attempt stays counted until it is known to have ended.
    fn give_up_on(&mut self, id: AttemptId) {
        let State { attempts, runs, .. } = &mut *self.state;
        let Some(LiveAttempt { attempt, .. }) = attempts.get(id) else { return };
        let Some(mut instance) = runs.instance_run_by(attempt).cloned() else { return };
        instance.losses += 1;
        let outcome = match attempt.stop {
            Some(StopReason::Cancelled) => AttemptOutcome::Cancelled,
            _ => outcome_of_loss(attempt, instance.losses, self.cx.now),
        };
        runs.conclude_attempt(attempt, instance, outcome, self.cx);
    }

    /// An unreachable attempt is killed if it comes back.
    pub(super) fn stop(&mut self, id: AttemptId, reason: StopReason) {
        if !self.state.attempts.request_stop(id, reason, self.cx) {
            return;
        }
        // It must run to act on its SIGTERM.
        self.resume(id);
        match self.state.attempts.get(id).filter(|live| live.is_reachable()) {
            Some(LiveAttempt { attempt, .. }) => {
                let grace = self.state.runs.kill_grace(attempt.task);
                self.reconciler.kill(id, Some(attempt.host.clone()), grace, self.cx);
            }
            None if reason == StopReason::Cancelled => self.give_up_on(id),
            None => {}
        }
    }

    pub(super) fn end(&mut self, id: AttemptId, ending: Ending, message: String, at: Time) {
        let State { attempts, hosts, runs, fair_share, .. } = &mut *self.state;
        let Some(LiveAttempt { attempt, host, .. }) = attempts.end(id, ending, message, at, self.cx) else { return };
        hosts.remove_attempt(host, &attempt);

        if let Some(task) = runs.task(attempt.task) {
            fair_share.end(&task.project, &attempt, self.cx);
        }
        if !attempt.is_paused() {
            self.release(id, host, attempt.need.watts, at, ending == Ending::Finished);
        }
        if attempt.state == AttemptState::Preempted {
            self.state.queue.note_preempted(attempt.task, attempt.running_time(at));
        }
        self.phases.note_end(attempt.task);
        self.quick_failures.note_end(&attempt, host, self.state, self.cx.now);
        self.reconciler.cancel_kill(id);
        self.offers.note_attempt_ended(host, &self.state.hosts);
        self.reservations.note_attempt_ended(host, self.state);

        if ending == Ending::Finished {
            self.learn_runtime(&attempt, host);
            self.state.runs.finish(&attempt, self.cx);
        } else {
            self.handle_failure(&attempt, ending, host);
        }
    }

    fn learn_runtime(&mut self, attempt: &Attempt, host: HostKey) {
        let State { runs, hosts, queue, .. } = &mut *self.state;
        let (Some(task), Some(kind)) = (runs.task(attempt.task), runs.fingerprint(attempt.task)) else { return };
        let (Some(started), Some(ended)) = (attempt.started, attempt.ended) else { return };
        let took = (ended - started).saturating_sub(attempt.paused_for(ended));
        self.work_fetch.observe_runtime(task, took);
        let learned = self.runtimes.observe(kind, hosts[host].host.class().unwrap_or_default(), took);
        let expected = queue.get(attempt.task).and_then(|entry| entry.runtime);
        let is_as_expected = expected.is_some_and(|expected| expected.abs_diff(learned.mean).times(10) <= expected);
        queue.note_finish(!is_as_expected);
        self.cx.record(Record::Runtime(learned));
    }

    fn handle_failure(&mut self, attempt: &Attempt, ending: Ending, host: HostKey) {
        let now = self.cx.now;
        let Some(mut instance) = self.state.runs.instance_run_by(attempt).cloned() else { return };
        let Some(task) = self.state.runs.task(attempt.task).cloned() else { return };
        let is_loss = ending == Ending::Lost && !attempt.orphaned && !self.state.attempts.is_restored(attempt.id);
        instance.losses += u32::from(is_loss);
        let has_started_elsewhere = ending == Ending::LaunchFailed
            && instance.launch_failures.len() + 1 >= LAUNCH_TRIES
            && attempt.started.is_none()
            && self.state.has_started(attempt.task);
        let failure = AttemptFailure { attempt, ending, task: &task, is_loss, has_started_elsewhere };
        let mut hosts_tried = 0;
        if failure.is_launch_failure() {
            instance.launch_failures.push(attempt.host.clone());
            hosts_tried = self.state.excluded_hosts(attempt.task, &instance, now).len();
        }
        let outcome = failure.outcome(&instance, hosts_tried, now);

        let hosts = &mut self.state.hosts;
        if failure.is_launch_failure() && outcome != AttemptOutcome::Fatal {
            hosts.record_launch_failure(host, self.cx);
        } else if failure.is_launch_failure() {
            // It has failed everywhere, so the fault is the task's and not the hosts'.
            for id in &instance.launch_failures {
                if let Some(key) = hosts.key_of(id) {
                    hosts.clear_launch_failures(key);
                }
            }
        }
        if outcome == AttemptOutcome::Failed && self.quick_failures.hold(attempt, host, &instance, self.state) {
            self.state.runs.await_verdict(attempt, instance, self.cx);
        } else {
            self.conclude_failure(attempt, instance, outcome);
        }
    }

    fn conclude_failure(&mut self, attempt: &Attempt, instance: Instance, outcome: AttemptOutcome) {
        let runs_again = self.state.runs.conclude_attempt(attempt, instance, outcome, self.cx);
        if let Some(task) = self.state.runs.task(attempt.task).filter(|_| attempt.is_worth_a_notice()) {
            let (params, attempt) = (task.params(attempt.instance), Box::new(attempt.clone()));
            self.cx.notify(Notice::AttemptFailed { task: task.name.clone(), params, attempt, runs_again });
        }
    }

    pub(super) fn judge_quick_failures(&mut self) {
        for verdict in self.quick_failures.review(self.state, self.cx) {
            let awaiting = |attempt: &Attempt| {
                let instance = self.state.runs.open_instance(attempt.task, attempt.instance).cloned();
                instance.filter(|instance| instance.state == InstanceState::AwaitingVerdict(attempt.id))
            };
            match verdict {
                FailureVerdict::Avoid(host, span) => self.state.hosts.avoid(host, HostFault::Tasks, span, self.cx),
                FailureVerdict::StopAvoiding(host) => self.state.hosts.stop_avoiding(host),
                FailureVerdict::Stands(attempt) => {
                    let Some(instance) = awaiting(&attempt) else { continue };
                    self.conclude_failure(&attempt, instance, AttemptOutcome::Failed);
                }
                FailureVerdict::RunElsewhere(attempt) => {
                    let Some(mut instance) = awaiting(&attempt) else { continue };
                    instance.launch_failures.push(attempt.host.clone());
                    self.conclude_failure(&attempt, instance, AttemptOutcome::Requeued(self.cx.now));
                }
            }
        }
    }

    /// Splits a reading over the attempts on its host, and learns from it.
    pub(super) fn measure(&mut self, key: HostKey, mut reading: Reading, warm_up: Span) {
        let known = &self.state.hosts[key];
        if self.state.meters.note_reading(key, &known.host, &reading, self.cx) {
            for id in known.attempts().collect::<Vec<_>>() {
                self.start_metering(id);
            }
        }
        let State { meters, hosts, queue, runs, .. } = &mut *self.state;
        let Some(estimator) = meters.estimator_mut(key) else { return };
        reading.capped |= self.caps.affects(key, &reading);
        let estimates = estimator.read(reading, warm_up);
        self.caps.note_reading(key, estimator);
        let class = hosts[key].host.class().unwrap_or_default();
        for estimate in &estimates {
            let (Some(entry), Some(declared)) = (queue.get(estimate.task), runs.task(estimate.task)) else { continue };
            self.watts.learn(estimate, class, reading.whole);
            if self.watts.outdates(entry, declared, estimate, class) {
                queue.invalidate();
            }
            if estimate.is_seen_whole && self.phases.note_seen_whole(estimate.task) {
                queue.note_canary();
            }
        }
        for (task, age) in estimator.late_rises() {
            self.phases.note_rise(task.run, age);
        }
        estimator.note_learned(|task| (self.watts.of_task(task, class), self.phases.time_to_watch(task, warm_up)));
        self.charge_meter(key);
    }

    fn start_metering(&mut self, id: AttemptId) {
        let State { attempts, runs, hosts, meters, queue, .. } = &mut *self.state;
        let Some(LiveAttempt { attempt, host, .. }) = attempts.get(id).filter(|live| !live.attempt.is_paused()) else {
            return;
        };
        let (Some(task), Some(kind)) = (runs.task(attempt.task), runs.fingerprint(attempt.task)) else { return };
        let (Some(entry), Some(estimator)) = (queue.get(attempt.task), meters.estimator_mut(*host)) else { return };
        let host = &hosts[*host].host;
        let (declared, basis) = task.watts_on(host.class());
        let resumed = attempt.pauses.last().and_then(|pause| pause.until);
        let metered = MeteredAttempt {
            id,
            task: attempt.task,
            kind,
            priority: task.priority,
            instances: task.instances,
            cpu: task.need.cpu,

            declared,
            basis,
            claimed: attempt.need.watts,
            bounds: entry.bounds_on(host),
            added: self.cx.now,
            started: attempt.started.max(resumed),
            ended: None,
            has_gap: attempt.started.is_some(),
            has_finished: false,
        };
        estimator.add(metered, self.watts.prior(attempt.task, kind, task, host.class().unwrap_or_default()));
    }

    /// Brings the ledger up to date with a host's meter.
    pub(super) fn charge_meter(&mut self, host: HostKey) {
        let State { meters, ledger, hosts, .. } = &mut *self.state;
        let under_cap = meters.estimator(host).and_then(|estimator| self.caps.allowed(host, estimator));
        if meters.charge(host, under_cap).is_some_and(|charge| ledger.set_metered(host, charge)) {
            self.offers.note_lower_reading(host, hosts);
        }
    }
}
