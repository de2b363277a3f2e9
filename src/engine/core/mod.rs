//! The engine itself: its components, and how it is driven.

mod changes;
mod events;
mod steering;
mod steps;

use super::accounts::Accounts;
use super::attempts::Attempts;
use super::caps::Caps;
use super::context::Context;
use super::delays::Delays;
use super::excess::ExcessLog;
use super::fair_share::FairShare;
use super::gang_margins::GangMargins;
use super::hosts::Hosts;
use super::launch_block::LaunchBlock;
use super::lifecycle::Lifecycle;
use super::meters::Meters;
use super::offers::Offers;
use super::phases::Phases;
use super::queue::TaskQueue;
use super::quick_failures::QuickFailures;
use super::reason::Pause;
use super::reconcile::Reconciler;
use super::reservations::ReservationPlanner;
use super::runs::Runs;
use super::runtimes::RuntimeEstimates;
use super::shedding::Shedder;
use super::sleep::Sleep;
use super::snapshots::Snapshots;
use super::state::State;
use super::status::TimeLeftCache;
use super::unschedulable::Unschedulable;
use super::watts::WattsEstimates;
use super::work_fetch::{FetchedRun, WorkFetch};
use super::{Event, Output, Saved, Settings, Status, StopReason};
use crate::placement::Policy;
use crate::power::{Ledger, Limit};
use crate::units::Time;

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
    phases: Phases,
    caps: Caps,
    shedder: Shedder,
    excess: ExcessLog,
    gang_margins: GangMargins,
    quick_failures: QuickFailures,
    launch_block: LaunchBlock,
    work_fetch: WorkFetch,
    sleep: Sleep,
    delays: Delays,
    accounts: Accounts,
    time_left_cache: TimeLeftCache,
    is_all_paused: bool,
    is_stopping: bool,
    is_store_writable: bool,
}

impl Engine {
    /// An engine that goes on from what is `saved`.
    pub fn new(settings: Settings, policy: Box<dyn Policy>, mut saved: Saved, now: Time) -> Self {
        let budget = Limit::new(settings.budget, settings.schedule.clone(), now);
        let delays = Delays::new(policy.follows(), settings.max_delay);
        let state = State {
            runs: Runs::default(),
            queue: TaskQueue::new(policy),
            attempts: Attempts::after(saved.last_attempt),
            hosts: Hosts::default(),
            ledger: Ledger::new(budget, settings.group_limits.clone()),
            meters: Meters::new(settings.trust),
            fair_share: FairShare::new(&settings.shares, settings.half_life, std::mem::take(&mut saved.uses)),
            signals: std::mem::take(&mut saved.signals),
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
            phases: Phases::default(),
            caps: Caps::new(settings.powercap),
            shedder: Shedder::new(settings.shedding, settings.warm_up),
            excess: ExcessLog::default(),
            gang_margins: GangMargins::default(),
            work_fetch: WorkFetch::new(settings.fetch.clone()),
            quick_failures: QuickFailures::default(),
            launch_block: LaunchBlock::default(),
            sleep: Sleep::new(settings.sleep.clone(), settings.shared),
            delays,
            accounts: Accounts::default(),
            time_left_cache: TimeLeftCache::default(),
            is_all_paused: false,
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
            Event::Rescinded(offer) => {
                self.offers.rescind(&offer);
                self.sleep.rescind(Some(&offer));
            }
            Event::Switched(switch, outcome) => self.sleep.on_answer(&switch, outcome, &mut self.state, &mut self.cx),
            Event::WakeAll => self.sleep.wake_all(&self.state, &mut self.cx),
            Event::Signal(kind, signal) => self.on_signal(kind, signal),
            Event::Update(update) => self.on_update(update),
            Event::Used(id, stats) => self.state.attempts.note_stats(id, stats, &mut self.cx),
            Event::Progressed(id, part) => self.state.attempts.note_progress(id, part),
            Event::LastOutput(id, tails) => self.keep_last_output(id, tails),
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
            Event::Cancel { run, task } => self.cancel(run, task),
            Event::CancelInstance(task, index) => self.state.runs.cancel_instance(task, index, &mut self.cx),
            Event::CancelWaiting(run) => _ = self.state.runs.cancel(run, None, &mut self.cx),
            Event::Adjust { run, task, adjustment } => self.adjust(run, task, adjustment),
            Event::Reopen(run) => self.reopen(*run),
            Event::Drain(name, is_drained) => self.drain(name, is_drained),
            Event::Forget(name) => self.forget(&name),
            Event::Stalled(id, span) => self.state.attempts.extend_timeout(id, span),
            Event::PauseFailed(id) => self.on_failed_pause(id),
            Event::Budget(request) => self.change_limit(&request),
            Event::ClockSet(offset) => self.set_clock(offset),
            Event::Suspended(length) => self.on_suspend(length),
            Event::CannotLaunch(cause) => self.launch_block.begin(cause, &mut self.cx),
            Event::PauseAll => self.pause_all(),
            Event::ResumeAll => self.is_all_paused = false,
            Event::StopLaunching => self.is_stopping = true,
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
        }
        // What the round has left waiting decides which hosts are needed, and what to ask for.
        self.review_sleep();
        if self.snapshots.has_one() {
            self.ask_for_offers();
            self.refresh_snapshot();
        }
        self.accounts.count(&self.state, self.is_ending(), &mut self.cx);
        self.excess.review(&self.state, self.is_ending(), &mut self.cx);
        let pause =
            self.pause().map(Pause::text).or((!self.snapshots.has_one()).then_some("the hosts are not known yet"));
        self.work_fetch.review(&self.state, pause, &mut self.cx);
        std::mem::take(&mut self.cx.output)
    }

    /// Whether it has decided anything to store since the last poll.
    pub(crate) fn has_records(&self) -> bool {
        !self.cx.output.records.is_empty()
    }

    /// When to poll next, if no event comes before.
    pub fn deadline(&self) -> Option<Time> {
        let State { runs, attempts, hosts, ledger, meters, .. } = &self.state;
        let deadlines = [
            self.cx.wake,
            runs.next_timer(),
            attempts.next_timer(),
            hosts.next_avoidance_end(),
            ledger.next_step(),
            meters.next_grace_end(),
            self.delays.next_release(),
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
            delays: &self.delays,
            time_left_cache: &self.time_left_cache,
            consumption: self.accounts.consumption,
            is_waking_all: self.sleep.is_waking_all(),
            pause: self.pause(),
            can_store: self.is_store_writable,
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
            (self.is_all_paused, Pause::Suspended),
            (self.launch_block.is_in_force(), Pause::CannotLaunch),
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
        let Self {
            state,
            reconciler,
            offers,
            reservations,
            caps,
            runtimes,
            watts,
            phases,
            quick_failures,
            work_fetch,
            cx,
            ..
        } = self;
        Lifecycle {
            state,
            reconciler,
            offers,
            reservations,
            caps,
            runtimes,
            watts,
            phases,
            quick_failures,
            work_fetch,
            cx,
        }
    }
}
