//! The steps of a poll.

use std::cmp::Reverse;

use foldhash::HashSet;

use super::Engine;
use crate::engine::attempts::AttemptTimer;
use crate::engine::offers::WaitingWork;
use crate::engine::state::{State, empty_sites_to_come};
use crate::engine::{Notice, Run, SkipReason, StopReason};
use crate::host::HostKey;
use crate::placement::{capacity, mark_whole_margins};
use crate::prefetch::with_lookahead;
use crate::units::Watts;

impl Engine {
    pub(super) fn follow_clock(&mut self) {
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
        self.launch_block.advance(&mut self.cx);
        self.state.runs.release_due(now);
        if self.delays.advance(&mut self.state.runs, &mut self.cx) {
            self.state.queue.invalidate();
        }
        self.lifecycle().judge_quick_failures();
        while let Some((run, late)) = self.state.runs.pop_late(now) {
            self.cx.notify(Notice::MissedDeadline { run, task: late.task.name.clone(), counts: late.counts });
        }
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

    pub(super) fn review_meters(&mut self) {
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

    pub(super) fn shed_and_resume(&mut self) {
        if self.is_stopping || self.is_all_paused || !self.reconciler.is_connected() {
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

    pub(super) fn fit_gang_margins(&mut self) {
        if self.gang_margins.review(&mut self.state, &mut self.cx) {
            self.reservations.invalidate(self.cx.now);
        }
    }

    pub(super) fn store_measurements(&mut self) {
        self.state.meters.store_energy(&self.state.hosts, &mut self.cx);
        self.watts.store(&mut self.cx);
    }

    pub(super) fn sort_queue(&mut self) {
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
            self.phases.mark(
                entries,
                runs,
                &self.watts,
                capacity(hosts.expected().map(|(_, host)| host), ledger.task_budget()),
            );
        }
        if meters.will_give_margins() {
            mark_whole_margins(entries, empty_sites_to_come(hosts, ledger, meters, now));
        }
        self.delays.plan(&mut self.state, &mut self.cx);
        let State { runs, queue, hosts, ledger, meters, .. } = &mut self.state;
        let expected: Vec<_> = hosts.expected().map(|(_, host)| host).collect();
        queue.sort(runs, &expected, ledger, meters, &mut self.cx);
        self.pass_on_changes();
        self.state.fair_share.find_contenders(&self.state.queue);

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

    pub(super) fn give_up_unschedulable(&mut self) {
        while let Some((task, reason)) = self.unschedulable.pop_expired(self.cx.now) {
            self.state.runs.skip(task, SkipReason::Unschedulable(reason.to_string()), &mut self.cx);
        }
        self.pass_on_changes();
    }

    pub(super) fn recount_usage(&mut self) {
        let now = self.cx.now;
        if self.state.fair_share.is_due_for_recount(self.state.attempts.len(), now) {
            let usage = self.state.count_usage(now);
            self.state.fair_share.set_usage(usage, now);
        }
    }

    pub(super) fn review_reservations(&mut self) {
        for task in self.reservations.review(&self.state, &mut self.cx) {
            self.state.queue.restart_wait(task, self.cx.now);
        }
    }

    pub(super) fn answer_offers(&mut self) {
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
        if self.settings.sleep.is_some() {
            // Work goes to the hosts that stay on anyway, so that the others come to sleep.
            batch.sort_by_key(|offers| Reverse(self.state.hosts[offers.host].needed_until));
        }
        let is_up = |host: HostKey| !is_paused && self.state.takes_tasks(host);
        let usable: Vec<_> = (0..batch.len()).filter(|&at| is_up(batch[at].host)).collect();
        let offered: Vec<_> = usable.iter().map(|&at| (batch[at].host, batch[at].resources())).collect();
        let placements = self.state.place(&offered, self.reservations.reservations(), now);
        self.cx.output.records.reserve(2 * placements.len());
        for (placement, ahead) in with_lookahead(&placements) {
            self.state.prefetch_for_launch(ahead);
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

    pub(super) fn review_sleep(&mut self) {
        if !self.sleep.advance(&mut self.state, &mut self.cx) {
            return;
        }
        self.pass_on_changes();
        for key in self.sleep.outdated_charges(&self.state, &mut self.cx) {
            self.enter_host(key);
            self.cx.wake_at(self.cx.now);
        }
        let may_choose = self.snapshots.has_one() && self.pause().is_none();
        self.sleep.choose(&mut self.state, self.reservations.reservations(), may_choose, &mut self.cx);
        self.pass_on_changes();
        if self.sleep.awaits_offers() && self.snapshots.has_one() {
            self.offers.ask_for_all(&self.state.hosts, &mut self.cx);
        }
    }

    pub(super) fn ask_for_offers(&mut self) {
        if self.reservations.take_has_changed() {
            self.offers.reconsider();
        }
        let work = WaitingWork::new(&self.state, self.reservations.reservations(), self.pause().is_some(), self.cx.now);
        if !self.sleep.awaits_offers() {
            self.offers.adjust_flow(&work, &mut self.cx);
        }
    }

    pub(super) fn refresh_snapshot(&mut self) {
        let State { queue, ledger, hosts, .. } = &self.state;
        if self.settings.shared || self.sleep.awaits_snapshot() {
            // Nothing tells us when another framework's task ends, or an agent joins while offers are suppressed.
            let awaits_others = ledger.has_own_limit() && ledger.load().others > Watts::ZERO && queue.has_waiting();
            let is_awaited = awaits_others || !self.unschedulable.is_empty() || self.sleep.awaits_snapshot();
            self.snapshots.refresh(hosts.len(), is_awaited, &mut self.cx);
        }
    }
}
