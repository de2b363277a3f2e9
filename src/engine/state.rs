//! The components that hold facts, and the questions that take more than one of them to answer.

use super::attempts::{Attempts, LiveAttempt};
use super::fair_share::{Commitment, FairShare};
use super::hosts::{Hosts, KnownHost};
use super::meters::Meters;
use super::queue::TaskQueue;
use super::runs::Runs;
use super::{Attempt, Instance, InstanceState};
use crate::host::{Host, HostId, HostKey, LimitSource};
use crate::placement::{self, Admission, Entry, FairShareUsage, Placement, Reservations, ResourceProfile, Site, gang};
use crate::power::{ExpectedCharge, Headroom, Ledger, LimitKey, PowerLevel, Signals, host_limit_name};
use crate::prefetch::prefetch;
use crate::resources::Resources;
use crate::units::{Span, Time, Watts};
use crate::workload::{Task, TaskKey};

/// What is known. The components that decide, such as offers and reservations, only read it.
pub(super) struct State {
    pub runs: Runs,
    pub queue: TaskQueue,
    pub attempts: Attempts,
    pub hosts: Hosts,
    pub ledger: Ledger,
    pub meters: Meters,
    pub fair_share: FairShare,
    pub signals: Signals,
}

pub(super) fn site<'a>(hosts: &'a Hosts, ledger: &'a Ledger, key: HostKey, offered: Resources, now: Time) -> Site<'a> {
    let known = &hosts[key];
    let room = ledger.room_on(key, offered);
    Site {
        host: &known.host,
        room,
        margins: ledger.host_margins(key, room.watts),
        time_left: known.host.time_left(now),
        busy: known.is_busy(),
        needed_until: ledger.may_sleep(key).then_some(known.needed_until),
        power: ledger.host_power(key),
    }
}

/// The hosts that are up or could be woken, as they will be once their meters have answered and our attempts have ended.
pub(super) fn empty_sites_to_come<'a>(
    hosts: &'a Hosts,
    ledger: &'a Ledger,
    meters: &Meters,
    now: Time,
) -> Vec<Site<'a>> {
    let can_be_woken = |key, host| ledger.is_switchable(key) && ledger.can_pay_for_waking(key, host);
    let usable = hosts.iter().filter(|&(key, known)| known.is_up() || !known.is_on() && can_be_woken(key, &known.host));
    let emptied = usable.map(|(key, known)| {
        let mut site = site(hosts, ledger, key, known.free(), now);
        site.room = site.host.unused_by_others().with_watts(site.margins.ceiling);
        site.margins = site.margins.with_none_held();
        site.power.is_metered |= meters.will_give_margins_on(key);
        site
    });
    emptied.collect()
}

impl State {
    /// A host as placement sees it when `offered` is on offer.
    pub(super) fn site(&self, host: HostKey, offered: Resources, now: Time) -> Site<'_> {
        site(&self.hosts, &self.ledger, host, offered, now)
    }

    /// The hosts that are up, with all that is free by our own count, whether or not it is on offer.
    pub(super) fn free_sites(&self, now: Time) -> Vec<Site<'_>> {
        let usable = self.hosts.up().filter(|&(key, _)| self.takes_tasks(key));
        usable.map(|(key, known)| self.site(key, known.free(), now)).collect()
    }

    /// A host waits for its meter's first reading, which shows its base load and gives tasks there their margins. Only
    /// a limit makes it wait on after a failure.
    pub(super) fn takes_tasks(&self, host: HostKey) -> bool {
        let known = &self.hosts[host];
        let is_limited = || known.host.limit != LimitSource::None || self.ledger.has_shared_limit();
        known.is_up() && !(self.meters.is_awaited(host) && (self.meters.error(host).is_none() || is_limited()))
    }

    /// Such as `budget`, `rack=r1` or `host=n1`.
    pub(super) fn limit_name(&self, key: LimitKey) -> String {
        match key.shared() {
            Ok(id) => self.ledger.load_under(id).0.limit_name(),
            Err(host) => host_limit_name(&self.hosts[host].host),
        }
    }

    /// The hosts that are there or may come back, as if nothing ran on them.
    pub(super) fn empty_sites(&self) -> impl Iterator<Item = Site<'_>> {
        self.hosts.expected().map(|(key, host)| {
            let mut site = Site::empty(host, self.ledger.host_power(key));
            if self.ledger.may_sleep(key) {
                site.room.watts = site.room.watts.min(self.ledger.most_for_tasks_on(key));
            }
            if self.is_off_for_good(key) {
                site.room = Resources::default();
            }
            site
        })
    }

    /// Whether a host is off, and no limit in sight has room for its boot.
    pub(super) fn is_off_for_good(&self, key: HostKey) -> bool {
        let is_stranded = |known: &KnownHost| !known.is_on() && !self.ledger.can_pay_for_waking(key, &known.host);
        self.ledger.may_sleep(key) && self.hosts.get(key).is_some_and(is_stranded)
    }

    /// Whether the limits leave some hosts more watts than others.
    pub(super) fn has_unequal_hosts(&self) -> bool {
        let mut limits = self.hosts.iter().map(|(_, known)| known.host.total.watts);
        self.ledger.has_group_limit() || limits.next().is_some_and(|first| limits.any(|other| other != first))
    }

    /// Of the hosts that may be off when a task is to start.
    pub(super) fn longest_boot(&self) -> Span {
        let sleepers = self.hosts.iter().filter(|&(key, _)| self.ledger.may_sleep(key));
        sleepers.map(|(_, known)| known.boot_time()).max().unwrap_or_default()
    }

    /// All hosts' resources, with no more watts than the budget leaves for tasks.
    pub(super) fn capacity(&self) -> Resources {
        placement::capacity(self.hosts.expected().map(|(_, host)| host), self.ledger.task_budget())
    }

    pub(super) fn power_level(&self, now: Time) -> PowerLevel {
        let capacity: Resources = self.hosts.expected().map(|(_, host)| host.total).sum();
        PowerLevel { at: now, load: self.ledger.load_when_on(), capacity: capacity.each_min(Resources::UNLIMITED) }
    }

    /// What an attempt counts against the limits.
    pub(super) fn watts_of(&self, live: &LiveAttempt) -> Watts {
        if live.attempt.is_paused() {
            return Watts::ZERO;
        }
        self.meters.watts_of(live.host, live.attempt.id).unwrap_or(live.attempt.need.watts)
    }

    /// What a paused attempt will count. The pause itself may have shown that part of its draw was another program's.
    pub(super) fn watts_on_resuming(&self, live: &LiveAttempt) -> Watts {
        let estimator = self.meters.estimator(live.host).filter(|_| self.meters.gives_margins());
        let measured = estimator.and_then(|estimator| estimator.task_watts(live.attempt.task));
        let at_pause = self.attempts.paused().get(&live.attempt.id).copied();
        measured.or(at_pause).unwrap_or_default().max(live.attempt.need.watts)
    }

    /// What an attempt has left by the progress that it reports, if it does.
    pub(super) fn time_left_by_progress(&self, attempt: &Attempt, now: Time) -> Option<Span> {
        let part = self.attempts.get(attempt.id)?.part_done?;
        let elapsed = (now - attempt.started?).saturating_sub(attempt.paused_for(now));
        Some(part.total_time(elapsed, self.queue.get(attempt.task)?.runtime).saturating_sub(elapsed))
    }

    /// What an attempt has left by that or by its estimate, if it has either and has not overrun it.
    pub(super) fn runtime_left(&self, attempt: &Attempt, now: Time) -> Option<Span> {
        let by_estimate =
            || Some(attempt.launched + self.queue.get(attempt.task)?.runtime? + attempt.paused_for(now) - now);
        self.time_left_by_progress(attempt, now).or_else(by_estimate).filter(|&left| left > Span::ZERO)
    }

    /// With no better figure, an attempt is expected to run as long again as it has.
    pub(super) fn expected_time_left(&self, attempt: &Attempt, now: Time) -> Span {
        self.runtime_left(attempt, now).unwrap_or(now - attempt.launched)
    }

    /// What our attempts on a host hold, each for its `time_left`. One that has none is not expected to end.
    pub(super) fn profile_of(
        &self,
        host: HostKey,
        mut time_left: impl FnMut(&LiveAttempt) -> Option<Span>,
    ) -> ResourceProfile {
        let live = self.hosts[host].attempts().filter_map(|id| self.attempts.get(id));
        live.filter_map(|live| Some((time_left(live)?, live.attempt.need.with_watts(self.watts_of(live))))).collect()
    }

    /// An attempt's watts count until the later of its expected end and the end of the time that it was allowed.
    fn counts_until(&self, attempt: &Attempt, now: Time) -> Time {
        let allowed = self.queue.get(attempt.task).map_or(Span::UNLIMITED, Entry::time_needed);
        (attempt.launched + allowed).max(now + self.expected_time_left(attempt, now))
    }

    pub(super) fn expected_charge(&self, live: &LiveAttempt, now: Time) -> ExpectedCharge {
        ExpectedCharge { host: live.host, watts: self.watts_of(live), until: self.counts_until(&live.attempt, now) }
    }

    pub(super) fn headroom(&self, now: Time) -> Headroom {
        self.ledger.headroom(now, |fall| {
            let lasting = |live: &LiveAttempt| {
                let until = Some(self.counts_until(&live.attempt, now)).filter(|&until| until >= fall)?;
                Some(ExpectedCharge { host: live.host, watts: self.watts_of(live), until })
            };
            self.attempts.iter().filter_map(lasting).collect()
        })
    }

    /// Each project's recent use, and what its live attempts have still to do.
    pub(super) fn count_usage(&self, now: Time) -> FairShareUsage {
        let live = self.attempts.iter().filter_map(|LiveAttempt { attempt, .. }| {
            let project = &self.runs.task(attempt.task)?.project;
            Some(Commitment { project, need: attempt.need, time_left: self.runtime_left(attempt, now) })
        });
        self.fair_share.count(self.capacity(), live, now)
    }

    /// Runs one round on what is `offered`. Each placement's site is a position there.
    pub(super) fn place(
        &mut self,
        offered: &[(HostKey, Resources)],
        reservations: &Reservations,
        now: Time,
    ) -> Vec<Placement> {
        let headroom = self.headroom(now);
        let sites: Vec<_> =
            offered.iter().map(|&(key, room)| site(&self.hosts, &self.ledger, key, room, now)).collect();
        self.queue.decide(&sites, headroom, reservations, self.fair_share.usage())
    }

    pub(super) fn prefetch_for_launch(&self, placement: &Placement) {
        prefetch(&self.queue[placement.position]);
        self.runs.progress(placement.task).into_iter().for_each(prefetch);
    }

    /// The hosts that could take an instance of `task` within `headroom`, if nothing ran on them.
    pub(super) fn hosts_for<'s>(
        &'s self,
        task: &'s Task,
        headroom: &Headroom,
    ) -> impl Iterator<Item = &'s Host> + use<'s> {
        let allowance = Admission::new(headroom).allowance(Span::ZERO);
        let takes_it = move |site: &Site<'_>| {
            let need = task.need_on(site.host);
            task.selector.admits(site.host) && need.fits_in(&site.room) && allowance.allows(site.power, need.watts)
        };
        self.empty_sites().filter(takes_it).map(|site| site.host)
    }

    /// Whether a task's gang would fit an empty cluster without the `excluded` hosts.
    pub(super) fn gang_could_fit(&self, key: TaskKey, excluded: &[HostId], now: Time) -> bool {
        let mut members: Vec<Entry> = self.queue.gang_entries(key).into_iter().cloned().collect();
        for member in &mut members {
            member.excluded_hosts = excluded.into();
        }
        self.gang_fits_on(&members.iter().collect::<Vec<_>>(), &self.empty_sites().collect::<Vec<_>>(), now)
    }

    /// Whether a gang would fit some sites under the highest limits to come.
    pub(super) fn gang_fits_on(&self, members: &[&Entry], sites: &[Site<'_>], now: Time) -> bool {
        let duration = members.iter().map(|member| member.time_under_limits()).max().unwrap_or_default();
        gang::fits_with_upkeep(members, sites, Admission::new(&self.ledger.best_headroom(now, duration)))
    }

    /// Whether any instance of a task has finished, or runs.
    pub(super) fn has_started(&self, key: TaskKey) -> bool {
        let runs = |instance: &Instance| match instance.state {
            InstanceState::Running(id) => self.attempts.get(id).is_some_and(|live| live.attempt.started.is_some()),
            _ => false,
        };
        self.runs.progress(key).is_some_and(|progress| progress.counts.finished > 0 || progress.open.values().any(runs))
    }

    /// The hosts on which an instance has failed to launch, so long as there is another to try.
    pub(super) fn excluded_hosts(&self, key: TaskKey, instance: &Instance, now: Time) -> Vec<HostId> {
        let Some(entry) = self.queue.get(key).filter(|_| !instance.launch_failures.is_empty()) else {
            return Vec::new();
        };
        let mut tried = instance.launch_failures.clone();
        tried.sort();
        tried.dedup();
        let has_another = if entry.task.gang.is_some() {
            self.gang_could_fit(key, &tried, now)
        } else {
            let headroom = self.ledger.best_headroom(now, entry.time_under_limits());
            self.hosts_for(&entry.task, &headroom)
                .any(|host| !tried.contains(&host.id) && !self.hosts.is_drained(&host.name))
        };
        if has_another { tried } else { Vec::new() }
    }

    /// Checks that the components agree on the live attempts.
    pub(super) fn check_invariants(&self) {
        let on = |host: HostKey| self.attempts.iter().filter(move |live| live.host == host).map(|live| &live.attempt);
        for live in self.attempts.iter() {
            let host = self.hosts.get(live.host).map(|known| &known.host.id);
            assert_eq!(host, Some(&live.attempt.host), "a live attempt is on a known host");
        }
        for (key, known) in self.hosts.iter() {
            assert_eq!(known.used, on(key).map(|attempt| attempt.need).sum(), "a host holds its live attempts");
            assert_eq!(known.attempts().count(), on(key).count());
            let load = self.ledger.host_load(key);
            let idle = known.host.idle.filter(|_| known.is_on()).unwrap_or(load.idle);
            assert_eq!((idle, known.host.others_draw), (load.idle, load.others));
        }
        self.ledger.check_invariants(|key| {
            on(key).filter(|attempt| !attempt.is_paused()).map(|attempt| attempt.need.watts).sum()
        });
        self.runs.check_invariants(|id| self.attempts.get(id).is_some());
        self.fair_share.check_invariants(|project| {
            let is_its = |attempt: &&Attempt| self.runs.task(attempt.task).is_some_and(|task| task.project == *project);
            self.attempts.iter().map(|live| &live.attempt).filter(is_its).map(|attempt| attempt.need).sum()
        });
    }
}
