//! The life of an attempt: its launch, the cluster's reports on it, and what its end means for its instance.

use std::hint::black_box;
use std::ops::BitXor;
use std::sync::Arc;

use super::timers::{Timer, backoff};
use super::{
    Attempt, AttemptId, Call, Ending, Engine, Event, Exit, Instance, Launch, NO_ATTEMPT, Notice, Record, Report,
    Standing, State, Stop, Update,
};
use crate::host::{HostId, Limit};
use crate::placement::{Placement, TaskKey};
use crate::power::Metered;
use crate::units::{Span, Time, Watts};

const FIRST_BACKOFF: Span = Span::whole(1);
const LONGEST_BACKOFF: Span = Span::whole(300);
/// An instance has failed once its launch has failed on this many hosts, or this often where fewer could take it.
const LAUNCH_TRIES: usize = 3;

impl Exit {
    /// Where it leaves an instance whose `failures` count this exit too. `attempt` is the one to blame.
    pub(super) fn standing(self, attempt: AttemptId, failures: u32, retries: u32, now: Time) -> Standing {
        match self {
            Self::Finished => Standing::Finished,
            Self::Stopped => Standing::Waiting { until: now },
            Self::Failed if failures <= retries => Standing::Waiting { until: now + retry_delay(failures) },
            Self::Setback(until) => Standing::Waiting { until },
            Self::Failed | Self::Fatal => Standing::Failed(attempt),
            Self::Cancelled => Standing::NotRun,
        }
    }
}

/// The wait after a number of setbacks, from 1.
fn retry_delay(setbacks: u32) -> Span {
    backoff(FIRST_BACKOFF, setbacks - 1, LONGEST_BACKOFF)
}

impl Engine {
    pub(super) fn launch(&mut self, placement: &Placement, host: &HostId, locator: &Arc<str>) -> Option<Launch> {
        let (key, id) = (placement.task, self.next_attempt);
        let progress = self.progress_mut(key)?;
        let (task, (index, mut instance)) = (progress.task.clone(), progress.take_next()?);
        self.next_attempt += 1;
        instance.attempts += 1;
        instance.standing = Standing::Running(id);
        let member = &self.fleet.members[host];
        let (host, claims_watts) = (&member.host, member.host.limit == Limit::Advertised);
        let attempt = Attempt {
            id,
            task: key,
            instance: index,
            number: instance.attempts,
            host: host.id.clone(),
            host_name: host.name.clone(),
            locator: locator.clone(),
            slot: member.free_slot(key),
            need: placement.need,
            basis: self.queue[placement.position].task.watts_on(host.class()).1,
            state: State::Staging,
            stop: None,
            orphaned: false,
            message: String::new(),
            launched: self.now,
            started: None,
            unreachable_since: None,
            ended: None,
            metered: Metered::default(),
        };
        self.out.records.push(Record::Attempt(attempt.clone()));
        self.record(key, index, instance);
        self.track(attempt.clone(), placement.margin);
        self.expect_news_of(id);
        let claim = if claims_watts { attempt.need } else { attempt.need.with_watts(Watts::ZERO) };
        Some(Launch { attempt, task, claim, ports: Vec::new(), roster: None })
    }

    /// Counts an attempt, new or restored, as one that may be running.
    pub(super) fn track(&mut self, attempt: Attempt, margin: Watts) {
        self.fleet.add(&attempt);
        self.account_for(&attempt, true);
        self.gauge_launch(&attempt, margin);
        self.set_timeout(attempt.id, attempt.task, attempt.started);
        self.live.insert(attempt.id, attempt);
    }

    fn untrack(&mut self, id: AttemptId, at: Time) -> Option<Attempt> {
        let attempt = Attempt { ended: Some(at), ..self.live.remove(&id)? };
        self.fleet.remove(&attempt);
        self.account_for(&attempt, false);
        self.timers.clear(Timer::Timeout(id));
        self.timers.clear(Timer::UnreachableGrace(id));
        self.call_off_kill(id);
        self.note_freed_watts(&attempt.host, false);
        self.note_room_on(&attempt.host);
        Some(attempt)
    }

    fn set_timeout(&mut self, id: AttemptId, task: TaskKey, started: Option<Time>) {
        if let (Some(started), Some(timeout)) = (started, self.task(task).and_then(|task| task.timeout)) {
            self.timers.set(Timer::Timeout(id), started + timeout);
        }
    }

    /// Changes the course of a live attempt, and stores it if that made a difference.
    pub(super) fn amend(&mut self, id: AttemptId, change: impl FnOnce(&mut Attempt)) -> Option<&Attempt> {
        let course = |attempt: &Attempt| {
            (attempt.state, attempt.stop, attempt.orphaned, attempt.started, attempt.unreachable_since)
        };
        let attempt = self.live.get_mut(&id)?;
        let before = course(attempt);
        change(attempt);
        if course(attempt) != before {
            self.out.records.push(Record::Attempt(attempt.clone()));
        }
        Some(attempt)
    }

    /// On a large cluster, the books of an attempt that ends are out of cache. Reading those of a whole batch side by
    /// side lets the processor wait for them all at once.
    pub(super) fn prefetch(&self, events: &[Event]) {
        let ending = events.iter().filter_map(|event| match event {
            Event::Update(Update { attempt, report: Report::Ended(_), .. }) => self.live.get(attempt),
            _ => None,
        });
        let ending: Vec<_> = ending.collect();
        let members: Vec<_> = ending.iter().filter_map(|attempt| self.fleet.members.get(&attempt.host)).collect();
        black_box(
            members.iter().map(|member| member.free().ports ^ member.free_slot(ending[0].task)).fold(0, BitXor::bitxor),
        );
        let instances = ending.iter().filter_map(|attempt| self.open_instance(attempt.task, attempt.instance));
        black_box(instances.map(|instance| instance.attempts).fold(0, BitXor::bitxor));
    }

    pub(super) fn on_update(&mut self, update: Update) {
        let Update { attempt: id, host, report, message, at, receipt } = update;
        let from_host = receipt.is_some();
        self.out.calls.extend(receipt.map(Call::Acknowledge));
        self.link.unconfirmed.remove(&id);
        if let (NO_ATTEMPT, Some(host), Report::HostUnknown | Report::Ended(_)) = (id, &host, report) {
            return self.on_host_gone(host);
        }
        let Some(attempt) = self.live.get(&id) else {
            // Not one of ours, or one that we have written off: either way it must not run.
            return if report == Report::Running { self.kill(id, host) } else { self.call_off_kill(id) };
        };
        // Another machine's clock is used only for what may have happened while we were away.
        let predates_link = id < self.link.first_attempt;
        let earliest = attempt.started.unwrap_or(attempt.launched);
        let at = at.filter(|_| predates_link).map_or(self.now, |at| at.min(self.now)).max(earliest);
        match report {
            Report::Pending => self.on_alive(id, from_host, None),
            Report::Running if attempt.state == State::Running && attempt.started.is_some() => {}
            Report::Running => self.on_alive(id, true, Some(at)),
            Report::Unreachable | Report::HostUnknown => self.on_unreachable(id),
            Report::Absent if !predates_link => self.resubscribe(),
            Report::Absent if self.timers.is_set(&Timer::Quiet) => drop(self.link.unconfirmed.insert(id)),
            // Had it reached its host, there would be an update that we had either stored or not acknowledged.
            Report::Absent if attempt.state == State::Staging && !attempt.orphaned => {
                self.end(id, Ending::Dropped, message, at)
            }
            Report::Absent => self.end(id, Ending::Lost, message, at),
            Report::Ended(ending) => self.end(id, ending, message, at),
        }
    }

    fn on_alive(&mut self, id: AttemptId, on_host: bool, running_at: Option<Time>) {
        let was_unreachable = self.live.get(&id).is_some_and(|attempt| attempt.state == State::Unreachable);
        let Some(attempt) = self.amend(id, |attempt| {
            attempt.started = attempt.started.or(running_at);
            attempt.unreachable_since = None;
            if was_unreachable || on_host {
                attempt.state = State::Running;
            }
        }) else {
            return;
        };
        let (task, index, started, stop, host) =
            (attempt.task, attempt.instance, attempt.started, attempt.stop, attempt.host.clone());
        self.set_timeout(id, task, started);
        if running_at.is_some() {
            self.pardon(&host);
            self.gauge_change(&host, id, |stay| stay.started = started);
        }
        if !was_unreachable {
            return;
        }
        self.fleet.note_reachable(&host);
        self.timers.clear(Timer::UnreachableGrace(id));
        match self.open_instance(task, index).cloned() {
            _ if stop.is_some() => self.kill(id, Some(host)),
            Some(instance) if instance.standing == Standing::Running(id) => {}
            // It is back before its replacement has started, so its work need not be thrown away.
            Some(instance @ Instance { standing: Standing::Waiting { .. }, .. }) if !self.is_in_gang(task) => {
                self.settle(task, index, Instance { standing: Standing::Running(id), ..instance });
            }
            _ => self.stop(id, Stop::Superseded),
        }
    }

    /// Only a fresh report replaces an attempt: its host may have come back while we were away.
    fn on_unreachable(&mut self, id: AttemptId) {
        let now = self.now;
        let Some(attempt) = self
            .amend(id, |attempt| {
                attempt.state = State::Unreachable;
                attempt.unreachable_since.get_or_insert(now);
            })
            .cloned()
        else {
            return;
        };
        self.call_off_kill(id);
        let grace = self.settings.unreachable_grace;
        let due = attempt.unreachable_since.unwrap_or(now) + grace;
        if self.fleet.note_unreachable(&attempt.host) {
            self.out.notices.push(Notice::Unreachable { host: attempt.host_name.clone(), grace: due - now });
        }
        let Some(instance) = self.instance_run_by(&attempt) else { return };
        let exit = if attempt.stop == Some(Stop::Cancelled) {
            Exit::Cancelled
        } else if self.task(attempt.task).is_some_and(|task| task.at_most_once) {
            return;
        } else if now < due {
            return self.timers.set(Timer::UnreachableGrace(id), due);
        } else {
            Exit::Setback(now)
        };
        self.leave(&attempt, instance, exit);
    }

    pub(super) fn stop_all(&mut self, why: Stop, chosen: impl Fn(&Attempt) -> bool) {
        for id in self.live.ids_where(chosen) {
            self.stop(id, why);
        }
    }

    pub(super) fn stop(&mut self, id: AttemptId, why: Stop) {
        let overrules = why == Stop::Cancelled;
        if self.live.get(&id).is_some_and(|attempt| attempt.stop.is_some()) && !overrules {
            return;
        }
        match self.amend(id, |attempt| attempt.stop = Some(why)).cloned() {
            Some(attempt) if attempt.state != State::Unreachable => self.kill(id, Some(attempt.host)),
            Some(_) if overrules => self.on_unreachable(id),
            _ => {}
        }
    }

    fn is_in_gang(&self, key: TaskKey) -> bool {
        self.task(key).is_some_and(|task| task.gang.is_some())
    }

    /// Moves an instance on from the attempt that ran it, and says whether it may run again.
    fn leave(&mut self, attempt: &Attempt, mut instance: Instance, exit: Exit) -> bool {
        let retries = self.task(attempt.task).map_or(0, |task| task.retries);
        let may_retry = instance.failures < retries;
        if self.is_in_gang(attempt.task) {
            self.park(attempt.task, attempt.instance, instance, exit);
        } else {
            instance.failures += u32::from(exit == Exit::Failed);
            instance.standing = exit.standing(attempt.id, instance.failures, retries, self.now);
            self.settle(attempt.task, attempt.instance, instance);
        }
        matches!(exit, Exit::Setback(_)) || exit == Exit::Failed && may_retry
    }

    fn instance_run_by(&self, attempt: &Attempt) -> Option<Instance> {
        let instance = self.open_instance(attempt.task, attempt.instance)?;
        (instance.standing == Standing::Running(attempt.id)).then(|| instance.clone())
    }

    pub(super) fn end(&mut self, id: AttemptId, ending: Ending, message: String, at: Time) {
        let Some(mut attempt) = self.untrack(id, at) else { return };
        let timeout = self.task(attempt.task).and_then(|task| task.timeout).unwrap_or_default();
        (attempt.state, attempt.message) = match (ending, attempt.stop) {
            (Ending::Finished, _) => (State::Finished, message),
            (Ending::Killed, Some(Stop::TimedOut)) => (State::Failed, format!("timed out after {timeout}")),
            (Ending::Killed, Some(Stop::Cancelled)) => (State::Killed, "cancelled".into()),
            (Ending::Killed, Some(Stop::Superseded)) => (State::Killed, "replaced by another attempt".into()),
            (Ending::Killed | Ending::Failed, Some(Stop::Interrupted)) => (State::Killed, "interrupted".into()),
            (Ending::Killed | Ending::Failed, Some(Stop::GangDown)) => (State::Killed, "stopped with its gang".into()),
            (Ending::Killed, None) => (State::Killed, message),
            (Ending::Failed | Ending::Invalid, _) => (State::Failed, message),
            (Ending::LaunchFailed, _) => (State::LaunchFailed, message),
            (Ending::Dropped, _) => (State::Dropped, message),
            (Ending::Lost, _) => (State::Lost, message),
        };
        self.gauge_end(&attempt, at);
        *self.ended.entry(attempt.state).or_default() += 1;
        self.out.records.push(Record::Attempt(attempt.clone()));
        if ending == Ending::Finished {
            self.learn_from(&attempt);
            self.finish(&attempt);
        } else if let Some(instance) = self.instance_run_by(&attempt) {
            self.after_setback(attempt, ending, instance);
        }
    }

    /// Whichever attempt finishes first finishes the instance, even one that had been replaced. Not so in a gang.
    fn finish(&mut self, attempt: &Attempt) {
        let Some(instance) = self.open_instance(attempt.task, attempt.instance).cloned() else { return };
        let replacement = match instance.standing {
            Standing::Running(other) if other != attempt.id => Some(other),
            _ => None,
        };
        if instance.standing == Standing::Running(attempt.id) || !self.is_in_gang(attempt.task) {
            self.leave(attempt, instance, Exit::Finished);
            replacement.into_iter().for_each(|replacement| self.stop(replacement, Stop::Superseded));
        }
    }

    fn after_setback(&mut self, attempt: Attempt, ending: Ending, mut instance: Instance) {
        let Some(task) = self.task(attempt.task).cloned() else { return };
        let now = self.now;
        let exit = match attempt.state {
            _ if attempt.stop == Some(Stop::Cancelled) => Exit::Cancelled,
            _ if ending == Ending::Invalid => Exit::Fatal,
            State::Killed if attempt.stop == Some(Stop::GangDown) => Exit::Stopped,
            State::Failed => Exit::Failed,
            // The first drop is most likely a rescinded offer. More of them must not become a busy loop.
            State::Dropped => Exit::Setback(if attempt.number == 1 { now } else { now + FIRST_BACKOFF }),
            State::LaunchFailed if !task.at_most_once || attempt.started.is_none() => {
                instance.launch_failures.push(attempt.host.clone());
                let again = Exit::Setback(now + retry_delay(instance.launch_failures.len() as u32));
                if self.after_launch_failure(&attempt, &instance) { again } else { Exit::Fatal }
            }
            _ if task.at_most_once => Exit::Fatal,
            _ => Exit::Setback(now),
        };
        let again = self.leave(&attempt, instance, exit);
        if attempt.state != State::Dropped && matches!(attempt.stop, None | Some(Stop::TimedOut)) {
            let (task, attempt) = (task.name.clone(), Box::new(attempt));
            self.out.notices.push(Notice::Setback { task, attempt, again });
        }
    }

    /// Lays the blame on the host or on the task, and says whether the instance gets another try.
    fn after_launch_failure(&mut self, attempt: &Attempt, instance: &Instance) -> bool {
        let hosts_tried = self.hosts_to_shun(attempt.task, instance).len();
        let tries_left = instance.launch_failures.len() < LAUNCH_TRIES || (1..LAUNCH_TRIES).contains(&hosts_tried);
        if tries_left {
            self.blame(&attempt.host);
        } else {
            instance.launch_failures.iter().for_each(|host| self.pardon(host));
        }
        tries_left
    }
}
