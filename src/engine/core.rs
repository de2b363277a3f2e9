//! The engine itself: which component hears of each event, and the steps of a poll.

use foldhash::HashSet;

use super::AttemptId;
use super::attempts::{AttemptTimer, Attempts};
use super::caps::Caps;
use super::context::Context;
use super::excess::ExcessLog;
use super::fair_share::FairShare;
use super::gang_margins::GangMargins;
use super::hosts::{HostChange, Hosts};
use super::lifecycle::Lifecycle;
use super::meters::Meters;
use super::offers::{Offers, WaitingWork};
use super::queue::TaskQueue;
use super::reason::Pause;
use super::reconcile::{Observation, Reconciler};
use super::reservations::ReservationPlanner;
use super::runs::{RunChange, Runs};
use super::runtimes::RuntimeEstimates;
use super::shedding::Shedder;
use super::snapshots::Snapshots;
use super::state::{State, site};
use super::typos::unused_figures;
use super::unschedulable::Unschedulable;
use super::watts::WattsEstimates;
use super::work_fetch::{FetchedRun, WorkFetch};
use super::{
    Attempt, Call, ClusterSnapshot, Ending, Event, NO_ATTEMPT, Notice, Offer, Output, Record, ReportedState, Run,
    Saved, Settings, SkipReason, Status, StopReason, Update,
};
use crate::host::{HostId, HostKey};
use crate::placement::Policy;
use crate::placement::mark_whole_margins;
use crate::power::{BudgetRequest, Ledger, Limit, Reading};
use crate::text::SharedError;
use crate::units::{ClockOffset, Span, Time, Watts};
use crate::workload::{RunId, TaskKey};

/// Any number of runs on one cluster, under one set of limits.
///
/// Give it events with [`handle`](Self::handle), then [`poll`](Self::poll) it and carry out the output. Poll again
/// after the next events, and at the latest by [`deadline`](Self::deadline). Time must not go back.
pub struct Engine {
    settings: Settings,
    cx: Context,
    state: State,
    snapshots: Snapshots,
    reconciler: Reconciler,
    offers: Offers,
    reservations: ReservationPlanner,
    unschedulable: Unschedulable,
    runtimes: RuntimeEstimates,
    watts: WattsEstimates,
    caps: Caps,
    shedder: Shedder,
    excess: ExcessLog,
    gang_margins: GangMargins,
    work_fetch: WorkFetch,
    is_stopping: bool,
    is_store_writable: bool,
}

impl Engine {
    /// An engine that goes on from what is `saved`.
    pub fn new(settings: Settings, policy: Box<dyn Policy>, mut saved: Saved, now: Time) -> Self {
        let budget = Limit::new(settings.budget, settings.schedule.clone(), now);
        let state = State {
            runs: Runs::default(),
            queue: TaskQueue::new(policy),
            attempts: Attempts::after(saved.last_attempt),
            hosts: Hosts::default(),
            ledger: Ledger::new(budget, settings.group_limits.clone()),
            meters: Meters::new(settings.trust),
            fair_share: FairShare::new(&settings.shares, settings.half_life, std::mem::take(&mut saved.uses)),
        };
        let mut engine = Self {
            cx: Context::at(now),
            state,
            snapshots: Snapshots::default(),
            reconciler: Reconciler::default(),
            offers: Offers::new(settings.shared),
            reservations: ReservationPlanner::new(settings.starvation, settings.shared),
            unschedulable: Unschedulable::new(settings.unfit_grace),
            runtimes: RuntimeEstimates::default(),
            watts: WattsEstimates::new(settings.trust),
            caps: Caps::new(settings.powercap),
            shedder: Shedder::new(settings.shedding, settings.warm_up),
            excess: ExcessLog::default(),
            gang_margins: GangMargins::default(),
            work_fetch: WorkFetch::new(settings.fetch.clone()),
            is_stopping: false,
            is_store_writable: true,

            settings,
        };
        engine.restore(saved);
        engine
    }

    /// Takes in an event. What follows from it comes out of the next poll.
    pub fn handle(&mut self, event: Event, now: Time) {
        self.cx.now = now;
        match event {
            Event::Connected { framework } => self.connect(framework),
            Event::Disconnected => self.disconnect(),
            Event::FrameworkRemoved => self.on_framework_removed(),
            Event::Snapshot(snapshot) => self.on_snapshot(snapshot),
            Event::Offers(offers) => self.on_offers(offers),
            Event::Rescinded(offer) => self.offers.rescind(&offer),
            Event::Update(update) => self.on_update(update),
            Event::HostLost(host) => self.on_host_lost(&host),
            Event::MeterStarted(host) => {
                if let Some(key) = self.state.hosts.key_of(&host) {
                    self.state.meters.expect(key);
                }
            }
            Event::Reading(host, reading) => self.on_reading(&host, reading),
            Event::Capped(host, answer) => {
                if let Some(key) = self.state.hosts.key_of(&host) {
                    self.caps.on_answer(key, &self.state.hosts[key].host, answer, &mut self.cx);
                    self.lifecycle().charge_meter(key);
                }
            }
            Event::Submit(run) => self.add_run(*run),
            Event::Reply(project, reply) => {
                let fetched = self.work_fetch.on_reply(&project, reply, &self.state, &mut self.cx);
                if let Some(FetchedRun { run, ends_dry_spell }) = fetched {
                    if ends_dry_spell {
                        self.state.fair_share.catch_up(&project, self.state.capacity(), now);
                    }
                    self.add_run(run);
                }
            }
            Event::Dismiss(run) => self.dismiss(run),
            Event::Cancel { run, task } => {
                let cancelled = self.state.runs.cancel(run, task, &mut self.cx);
                let is_cancelled = |task: TaskKey| task.run == run && cancelled.binary_search(&task.index).is_ok();
                self.stop_where(StopReason::Cancelled, |attempt| is_cancelled(attempt.task));
            }
            Event::Forget(name) => self.forget(&name),
            Event::PauseFailed(id) => self.on_failed_pause(id),
            Event::Budget(request) => self.change_limit(&request),
            Event::ClockSet(offset) => self.set_clock(offset),
            Event::Suspended(length) => self.on_suspend(length),
            Event::Hold => self.is_stopping = true,
            Event::Interrupt => {
                self.is_stopping = true;
                self.stop_where(StopReason::Interrupted, |_| true);
            }
            Event::Storage { writable } => self.is_store_writable = writable,
        }
        self.pass_on_changes();
    }

    /// Does what is due by `now`, and gives all that has been decided since the last poll.
    pub fn poll(&mut self, now: Time) -> Output {
        self.cx.now = now;
        self.cx.wake = None;
        // Time first: a retry that is due, or a new budget, bears on all that follows.
        self.follow_clock();
        // Meters and caps do not depend on the master.
        self.review_meters();
        // What is paused goes on before anything new starts.
        self.shed_and_resume();
        if self.snapshots.has_one() {
            // The order decides which project is next, both decide the reservations, and a round honours all three.
            self.sort_queue();
            self.give_up_unschedulable();
            self.recount_usage();
            self.fit_gang_margins();
            self.review_reservations();
            self.answer_offers();
            // What the round has left waiting decides what to ask for.
            self.ask_for_offers();
            self.refresh_snapshot();
        }
        self.excess.review(&self.state, self.is_ending(), &mut self.cx);
        let pause =
            self.pause().map(Pause::text).or((!self.snapshots.has_one()).then_some("the hosts are not known yet"));
        self.work_fetch.review(&self.state, pause, &mut self.cx);
        std::mem::take(&mut self.cx.output)
    }

    /// When to poll next, if no event comes before.
    pub fn deadline(&self) -> Option<Time> {
        let State { runs, attempts, hosts, ledger, meters, .. } = &self.state;
        let deadlines = [
            self.cx.wake,
            runs.next_backoff_end(),
            attempts.next_timer(),
            hosts.next_avoidance_end(),
            ledger.next_step(),
            meters.next_grace_end(),
            self.reconciler.deadline(),
            self.unschedulable.next_deadline().filter(|_| self.snapshots.has_one()),
        ];
        deadlines.into_iter().flatten().min()
    }

    /// A view of the runs, the hosts and the power.
    pub fn status(&self) -> Status<'_> {
        Status {
            now: self.cx.now,
            state: &self.state,
            reservations: self.reservations.reservations(),
            unschedulable: &self.unschedulable,
            caps: &self.caps,
            excess: &self.excess,
            work_fetch: &self.work_fetch,
            pause: self.pause(),
        }
    }

    /// Checks that the components agree with each other. It is slow, and meant for tests.
    ///
    /// # Panics
    ///
    /// If they do not, which is a bug.
    pub fn check_invariants(&self) {
        let State { runs, queue, .. } = &self.state;
        self.state.check_invariants();
        self.reservations.reservations().check_invariants(queue);
        for entry in queue.entries() {
            let schedulable = runs.progress(entry.key).filter(|_| self.unschedulable.reason(entry.key).is_none());
            let waiting = schedulable.map_or(0, |progress| progress.next_batch().0);
            assert_eq!(entry.waiting, waiting, "the queue holds the instances that may start");
        }
        assert!(self.reconciler.is_connected() || self.offers.is_empty(), "no offer outlasts its subscription");
    }

    fn pause(&self) -> Option<Pause> {
        let pauses = [
            (!self.reconciler.is_connected(), Pause::Disconnected),
            (self.is_stopping, Pause::Stopping),
            (!self.is_store_writable, Pause::StoreUnwritable),
            (self.reconciler.has_live_orphans(), Pause::OrphansAlive),
            (self.shedder.awaits_room(), Pause::TasksPaused),
        ];
        pauses.into_iter().find_map(|(holds, pause)| holds.then_some(pause))
    }

    /// Whether a run may end with this poll, so that all that has been measured must be stored.
    fn is_ending(&self) -> bool {
        self.is_stopping || !self.state.runs.settled().is_empty()
    }

    fn lifecycle(&mut self) -> Lifecycle<'_> {
        let Self { state, reconciler, offers, reservations, caps, runtimes, watts, work_fetch, cx, .. } = self;
        Lifecycle { state, reconciler, offers, reservations, caps, runtimes, watts, work_fetch, cx }
    }

    // Events

    fn restore(&mut self, saved: Saved) {
        let now = self.cx.now;
        self.state.ledger.set_clock(saved.clock_offset, now);
        for (scope, changes) in saved.budgets {
            if !self.state.ledger.restore_changes(&scope, changes, now) {
                self.cx.record(Record::Budget(scope, Vec::new()));
            }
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
        for (attempt, host) in saved.attempts.into_iter().zip(hosts) {
            if attempt.stop.is_some() && attempt.unreachable_since.is_none() {
                self.reconciler.kill(attempt.id, Some(attempt.host.clone()), &mut self.cx);
            }
            self.lifecycle().track(attempt, host);
        }
        if self.state.attempts.iter().any(|live| live.attempt.orphaned) {
            self.await_orphans();
        }
    }

    fn connect(&mut self, framework: Option<String>) {
        self.disconnect();
        self.cx.record(Record::Framework(framework));
        self.reconciler.connect(&self.state.attempts, &mut self.cx);
        self.request_snapshot();
    }

    fn disconnect(&mut self) {
        self.reconciler.disconnect();
        self.snapshots.disconnect();
        self.offers.clear();
        self.reservations.end_round(&self.state, &mut self.cx);
        // What was decided for the old subscription means nothing to the next, and its launches must not go out.
        self.cx.output.calls.retain(|call| matches!(call, Call::Cap { .. }));
    }

    fn on_framework_removed(&mut self) {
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

    fn request_snapshot(&mut self) {
        if self.reconciler.is_connected() {
            self.snapshots.request(&mut self.cx);
        }
    }

    fn on_snapshot(&mut self, ClusterSnapshot { mut hosts, elsewhere }: ClusterSnapshot) {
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
        }
        self.state.hosts.update(hosts, self.settings.unreachable_grace, &mut self.cx);
        self.offers.decline_unlisted(&self.state.hosts, &mut self.cx);
        for offer in self.offers.latest() {
            self.state.hosts.note_offer(offer);
        }
        let before = self.state.ledger.load();
        self.state.ledger.set_untraced(elsewhere);
        let is_resized = self.pass_on_host_changes() || is_first;
        if is_resized || self.state.ledger.load() != before {
            self.on_new_power_level(is_resized);
        }
    }

    fn on_offers(&mut self, offers: Vec<Offer>) {
        for offer in offers.into_iter().filter(|_| self.reconciler.is_connected()) {
            if !self.state.hosts.note_offer(&offer) {
                self.snapshots.request(&mut self.cx);
            }
            self.offers.hold(offer);
        }
    }

    fn on_update(&mut self, mut update: Update) {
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
            Observation::Ended(ending, at) => self.lifecycle().end(id, ending, update.message, at),
            Observation::InDoubt if self.reconciler.is_connected() => {
                self.disconnect();
                self.cx.call(Call::Resubscribe);
            }
            Observation::InDoubt | Observation::Nothing => {}
        }
    }

    fn on_host_lost(&mut self, host: &HostId) {
        self.request_snapshot();
        if let Some(key) = self.state.hosts.key_of(host) {
            self.reconcile_host(key);
        }
    }

    fn reconcile_host(&mut self, host: HostKey) {
        let attempts = self.state.hosts.get(host).into_iter().flat_map(|known| known.attempts());
        self.reconciler.reconcile(attempts, &self.state.attempts, &mut self.cx);
    }

    fn on_failed_pause(&mut self, id: AttemptId) {
        let live = self.state.attempts.get(id);
        let Some(task) = live.and_then(|live| self.state.runs.task(live.attempt.task)) else { return };
        self.cx.notify(Notice::PauseFailed { task: task.name.to_string() });
        self.shedder.note_failed_pause(id, &self.state);
        self.lifecycle().resume(id);
    }

    fn stop_awaiting_meter(&mut self, host: HostKey) {
        if self.state.meters.stop_awaiting(host) {
            self.offers.reconsider();
            self.gang_margins.invalidate();
        }
    }

    fn on_reading(&mut self, host: &HostId, reading: Result<Reading, SharedError>) {
        let Some(key) = self.state.hosts.listed_key_of(host) else { return };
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

    fn add_run(&mut self, mut run: Run) {
        let id = run.id;
        let learned = std::mem::take(&mut run.learned);
        self.runtimes.restore(learned.runtimes);
        self.watts.restore(learned.watts);
        self.excess.begin_run(&self.state, &mut self.cx);
        self.shedder.note_tasks(run.tasks.iter().map(|progress| &*progress.task));
        self.state.fair_share.set_shares(&run.shares);
        self.state.queue.add_run(&run, self.settings.shedding, self.cx.now);
        self.state.runs.insert(run);
        self.offers.reconsider();
        if self.snapshots.has_one() {
            self.cx.record(Record::PowerLevel(id, self.state.power_level(self.cx.now)));
            self.review_unschedulable(Some(id));
        }
    }

    fn dismiss(&mut self, run: RunId) {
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
        queue.remove_run(run);
        self.cx.record(Record::Ended { run, at: self.cx.now, counts });
    }

    fn stop_where(&mut self, reason: StopReason, is_chosen: impl Fn(&Attempt) -> bool) {
        for id in self.state.attempts.ids_where(is_chosen) {
            self.lifecycle().stop(id, reason);
        }
    }

    fn forget(&mut self, name: &str) {
        let now = self.cx.now;
        for host in self.status().lost_hosts_named(name) {
            for id in self.state.hosts[host].attempts().collect::<Vec<_>>() {
                self.lifecycle().end(id, Ending::Lost, "its host was forgotten".into(), now);
            }
            self.state.hosts.forget(host, &mut self.cx);
        }
    }

    fn change_limit(&mut self, request: &BudgetRequest) {
        let (scope, changes) = self.state.ledger.change_limit(request, self.cx.now);
        self.cx.record(Record::Budget(scope, changes));
        for key in self.state.hosts.iter().map(|(key, _)| key).collect::<Vec<_>>() {
            self.enter_host(key);
            self.lifecycle().charge_meter(key);
        }
        self.on_new_limit();
        // Nothing starts under it until other frameworks' draw is known afresh.
        self.snapshots.invalidate();
        self.request_snapshot();
    }

    fn set_clock(&mut self, offset: ClockOffset) {
        self.state.ledger.set_clock(offset, self.cx.now);
        self.cx.record(Record::Clock(offset));
        self.on_new_limit();
    }

    /// Tasks on the scheduler's own machine were suspended with it.
    fn on_suspend(&mut self, length: Span) {
        let attempts = &mut self.state.attempts;
        for id in attempts.ids_where(|attempt| self.shedder.pauses() && !attempt.is_paused()) {
            attempts.pause(id, self.cx.now - length, Watts::ZERO, &mut self.cx);
            attempts.resume(id, &mut self.cx);
        }
    }

    // Passing changes between components

    fn pass_on_changes(&mut self) {
        if self.state.hosts.has_changes() {
            let before = self.state.ledger.load();
            let is_resized = self.pass_on_host_changes();
            if is_resized || self.state.ledger.load() != before {
                self.on_new_power_level(is_resized);
            }
        }
        while let Some(change) = self.state.runs.pop_change() {
            match change {
                RunChange::Waiting(task) => self.sync_queue(task),
                RunChange::Stop(attempt, reason) => self.lifecycle().stop(attempt, reason),
                RunChange::TaskEnded(task) => {
                    self.unschedulable.remove(task);
                    let origin = self.state.runs.get(task.run).and_then(|run| run.origin.as_ref());
                    if let (Some(project), Some(progress)) = (origin, self.state.runs.progress(task)) {
                        self.work_fetch.report(project, progress, &mut self.cx);
                    }
                }
            }
        }
    }

    /// Says whether what the cluster could ever take has changed.
    fn pass_on_host_changes(&mut self) -> bool {
        let idle_before = self.state.ledger.load().idle;
        let mut is_resized = false;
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
                    self.reservations.invalidate(self.cx.now);
                    // The only host that could hold a task's margin may have come or gone.
                    if self.state.meters.gives_margins() {
                        self.state.queue.invalidate();
                    }
                }
                // A host that reconnects reports the attempts that it has, but not the ones that it has lost.
                HostChange::Reconnected(key) => self.reconcile_host(key),
                HostChange::Unlisted(key) => {
                    unlisted.extend(self.state.hosts.get(key).map(|known| known.host.id.clone()));
                    self.state.meters.lose_meter(key, self.cx.now);
                    self.lifecycle().charge_meter(key);
                }
                HostChange::Forgotten(key) => {
                    is_resized = true;
                    self.state.ledger.remove_host(key);
                    self.state.meters.remove_host(key);
                    self.caps.remove_host(key);
                }
            }
        }
        self.reconciler.probe_hosts(unlisted.into_iter(), &mut self.cx);
        is_resized || self.state.ledger.load().idle != idle_before
    }

    /// Brings the ledger up to date with a host, and names one whose idle draw has to be guessed.
    fn enter_host(&mut self, key: HostKey) {
        let Some(known) = self.state.hosts.get(key) else { return };
        let guessed_before = self.state.ledger.guessed_idle(key);
        self.state.ledger.set_host(key, &known.host, self.cx.now);
        let watts = self.state.ledger.guessed_idle(key);
        if guessed_before == Watts::ZERO && watts > Watts::ZERO && known.state.is_listed() {
            self.cx.notify(Notice::GuessedIdle { host: known.host.name.clone(), watts });
        }
    }

    fn on_new_limit(&mut self) {
        self.shedder.note_limit_change(self.cx.now);
        self.caps.review_soon(&mut self.cx);
        if self.snapshots.has_ever_had_one() {
            self.on_new_power_level(true);
        }
    }

    /// Handles a change in the limits, the hosts or other frameworks' draw. If the cluster `is_resized`, also checks
    /// again which tasks could ever fit.
    fn on_new_power_level(&mut self, is_resized: bool) {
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
    fn review_unschedulable(&mut self, only: Option<RunId>) {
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

    fn make_ready(&mut self, task: TaskKey, index: u32) {
        if let Some(instance) = self.state.runs.open_instance(task, index) {
            let excluded_hosts = self.state.excluded_hosts(task, instance, self.cx.now);
            self.state.runs.make_ready(task, index, excluded_hosts);
        }
    }

    // The steps of a poll

    fn follow_clock(&mut self) {
        let now = self.cx.now;
        if self.state.ledger.advance(now) {
            self.on_new_limit();
        }
        while let Some(host) = self.state.meters.pop_ended_grace(now) {
            self.stop_awaiting_meter(host);

            self.lifecycle().charge_meter(host);
            self.gang_margins.invalidate();
        }
        self.state.hosts.end_avoidances(now);
        while let Some((task, index)) = self.state.runs.pop_due_retry(now) {
            self.make_ready(task, index);
        }
        while let Some(timer) = self.state.attempts.pop_due(now) {
            match timer {
                AttemptTimer::Timeout(id) => self.lifecycle().stop(id, StopReason::TimedOut),
                AttemptTimer::UnreachableGrace(id) => {
                    self.reconciler.reconcile([id], &self.state.attempts, &mut self.cx)
                }
            }
        }
        self.reconciler.poll(&self.state.attempts, &self.state.hosts, self.settings.shared, &mut self.cx);
        self.pass_on_changes();
    }

    fn review_meters(&mut self) {
        if self.is_ending() || self.state.meters.is_due_for_storing(self.state.attempts.len(), &mut self.cx) {
            self.store_measurements();
        }
        if let Some(youngest) = self.state.runs.iter().next_back().map(|run| run.started)
            && self.state.meters.is_due_for_sampling(&mut self.cx)
            && let Some(sample) = self.status().sample()
        {
            self.state.meters.store_sample(sample, self.cx.now - youngest, &mut self.cx);
        }
        if !self.is_stopping {
            self.caps.review(&self.state.hosts, &self.state.meters, &self.state.ledger, &mut self.cx);
        }
    }

    fn shed_and_resume(&mut self) {
        if self.is_stopping || !self.reconciler.is_connected() {
            return;
        }
        while let Some(attempts) = self.shedder.next_to_shed(&self.state, &self.caps, &mut self.cx) {
            for id in attempts {
                if self.shedder.pauses() {
                    self.lifecycle().pause(id)
                } else {
                    self.lifecycle().stop(id, StopReason::Preempted)
                }
            }
        }
        let mut count = 0;
        while let Some(attempts) = self.shedder.next_to_resume(&self.state, &mut self.cx) {
            count += attempts.len();
            for id in attempts {
                self.lifecycle().resume(id);
            }
        }
        if count > 0 {
            self.cx.notify(Notice::Resumed { count });
        }
    }

    fn fit_gang_margins(&mut self) {
        if self.gang_margins.review(&mut self.state, &mut self.cx) {
            self.reservations.invalidate(self.cx.now);
        }
    }

    fn store_measurements(&mut self) {
        self.state.meters.store_energy(&self.state.hosts, &mut self.cx);
        self.watts.store(&mut self.cx);
    }

    fn sort_queue(&mut self) {
        let now = self.cx.now;
        let State { runs, queue, hosts, ledger, meters, fair_share, .. } = &mut self.state;
        if !queue.is_due_for_sorting(&mut self.cx) {
            return;
        }
        if queue.has_removed_runs() {
            let in_use: HashSet<_> = runs.iter().flat_map(Run::fingerprints).copied().collect();
            self.runtimes.retain(&in_use);
            self.watts.retain(&in_use, |run| runs.get(run).is_some());
        }
        let entries = queue.entries_mut();
        let has_new_watts =
            (meters.is_on() || !self.watts.is_empty()) && self.watts.revise(entries, runs, hosts, ledger, now);
        self.runtimes.revise(entries, runs, hosts);
        fair_share.mark_backups(entries);
        if meters.gives_margins() {
            let sites = hosts.up().map(|(key, known)| site(hosts, ledger, key, known.free(), now));
            mark_whole_margins(entries, sites.collect());
        }

        let expected: Vec<_> = hosts.expected().map(|(_, host)| host).collect();
        queue.sort(runs, &expected, ledger.task_budget(), meters.gives_margins(), &mut self.cx);
        fair_share.find_contenders(queue);

        // Under a schedule, a longer estimate may no longer fit the higher budget.
        if has_new_watts || self.settings.schedule.is_some() {
            self.review_unschedulable(None);
            self.pass_on_changes();
        }
        self.reservations.note_sorted(&self.state, now);
        self.gang_margins.invalidate();
        // A shorter estimate may fit before a host's maintenance.
        self.offers.reconsider();
    }

    fn give_up_unschedulable(&mut self) {
        while let Some((task, reason)) = self.unschedulable.pop_expired(self.cx.now) {
            self.state.runs.skip(task, SkipReason::Unschedulable(reason.to_string()), &mut self.cx);
        }
        self.pass_on_changes();
    }

    fn recount_usage(&mut self) {
        let now = self.cx.now;
        if self.state.fair_share.is_due_for_recount(self.state.attempts.len(), now) {
            let usage = self.state.count_usage(now);
            self.state.fair_share.set_usage(usage, now);
        }
    }

    fn review_reservations(&mut self) {
        for task in self.reservations.review(&self.state, &mut self.cx) {
            self.state.queue.restart_wait(task, self.cx.now);
        }
    }

    fn answer_offers(&mut self) {
        let now = self.cx.now;
        let is_paused = self.pause().is_some();
        let awaits_gang = !is_paused && self.reservations.gather_for_gang(&self.state, &mut self.offers, &mut self.cx);
        // An unknown host adds idle draw and others' tasks, so nothing starts anywhere until a snapshot has it.
        if awaits_gang || self.offers.has_any_of_unlisted_hosts(&self.state.hosts) {
            return;
        }
        if self.offers.is_empty() {
            return self.reservations.end_round(&self.state, &mut self.cx);
        }
        // Another framework may have launched since the last snapshot, and only we keep some of the limits.
        let can_go_stale = self.settings.shared && self.state.ledger.has_own_limit();
        if can_go_stale
            && !self.snapshots.is_fresh(self.state.hosts.len(), now)
            && self.offers.may_be_used(&WaitingWork::new(&self.state, self.reservations.reservations(), is_paused, now))
        {
            return self.request_snapshot();
        }

        let mut batch = self.offers.take(&self.state.hosts);
        let is_up = |host: HostKey| !is_paused && self.state.takes_tasks(host);
        let usable: Vec<_> = (0..batch.len()).filter(|&at| is_up(batch[at].host)).collect();
        let offered: Vec<_> = usable.iter().map(|&at| (batch[at].host, batch[at].resources())).collect();
        let placements = self.state.place(&offered, self.reservations.reservations(), now);
        self.cx.output.records.reserve(2 * placements.len());
        for placement in &placements {
            let host = &mut batch[usable[placement.site]];
            host.launches.extend(self.lifecycle().launch(placement, host.host, host.offers[0].access.locator.clone()));
        }
        self.pass_on_changes();
        for placement in &placements {
            self.state.queue.restart_wait(placement.task, now);
            self.reservations.note_start(&self.state.queue[placement.position], &self.state, &mut self.cx);
        }
        self.reservations.end_round(&self.state, &mut self.cx);

        let work = WaitingWork::new(&self.state, self.reservations.reservations(), is_paused, now);
        let is_kept = |host, offered| self.reservations.keeps_offers(host, offered, &self.state, now);
        self.offers.answer(batch, &work, is_kept, &mut self.cx);
    }

    fn ask_for_offers(&mut self) {
        if self.reservations.take_has_changed() {
            self.offers.reconsider();
        }
        let work = WaitingWork::new(&self.state, self.reservations.reservations(), self.pause().is_some(), self.cx.now);
        self.offers.adjust_flow(&work, &mut self.cx);
    }

    fn refresh_snapshot(&mut self) {
        let State { queue, ledger, hosts, .. } = &self.state;
        if self.settings.shared {
            // Nothing tells us when another framework's task ends, or an agent joins while offers are suppressed.
            let awaits_others = ledger.has_own_limit() && ledger.load().others > Watts::ZERO && queue.has_waiting();
            self.snapshots.refresh(hosts.len(), awaits_others || !self.unschedulable.is_empty(), &mut self.cx);
        }
    }
}
