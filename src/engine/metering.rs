//! Readings: what they add to the books, the margin for tasks that they have yet to show, and the energy that they count.

use super::timers::Timer;
use super::{Attempt, Engine, Notice, Record, State};
use crate::host::HostId;
use crate::placement::Margin;
use crate::power::{Check, Excess, Gauge, Load, Reading, Sample, Stay, Strategy, Trust, UNCAPPED};
use crate::units::{Span, Time, Watts};

/// An unmeasured task may draw this much more than it declares, as a part of that, without breaking the budget.
const MARGIN: f64 = 1.0;
/// After readings have belied a declaration, this many must confirm others before lone tasks are believed again.
const CONFIRMATIONS: u32 = 20;
/// Lone tasks are believed once those that have been confirmed add up to this part of what the budget has for tasks.
const EVIDENCE: f64 = 0.4;
/// Energy is stored this often, and less often where many attempts run.
const STORE_EVERY: Span = Span::whole(5);

#[derive(Debug, Default)]
pub(super) struct Metering {
    pub is_on: bool,
    /// Confirmations that are still wanted.
    doubt: u32,
    /// The declarations that have been confirmed since one was belied, or a run came.
    pub confirmed: Watts,
    pub margin: Margin,
    /// Since energy was last stored.
    unstored: bool,
    /// Since the last sample.
    is_news: bool,
    last_sample: Sample,
}

impl Engine {
    pub(super) fn on_reading(&mut self, id: &HostId, reading: Result<Reading, String>) {
        let Some(member) = self.fleet.members.get_mut(id).filter(|member| member.is_listed()) else { return };
        let (host, was_out) =
            (member.host.name.clone(), std::mem::replace(&mut member.meter_trouble, reading.clone().err()));
        match reading {
            Ok(reading) => {
                self.out.notices.extend(was_out.map(|_| Notice::MeterBack { host }));
                self.take_reading(id, reading);
            }
            Err(cause) => {
                member.gauge.iter_mut().for_each(|gauge| gauge.lose_meter());
                self.out.notices.extend(was_out.is_none().then_some(Notice::MeterOut { host, cause }));
            }
        }
        (self.metering.unstored, self.metering.is_news) = (true, true);
        self.recount_host(id);
    }

    /// For a host that has left the cluster.
    pub(super) fn drop_meter(&mut self, id: &HostId) {
        self.fleet.members[id].gauge.iter_mut().for_each(|gauge| gauge.lose_meter());
        self.recount_host(id);
    }

    fn take_reading(&mut self, id: &HostId, mut reading: Reading) {
        if !std::mem::replace(&mut self.metering.is_on, true) {
            self.order.invalidate();
        }
        let member = &mut self.fleet.members[id];
        let (idle, others) = (member.host.idle.unwrap_or_default(), member.host.others_draw);
        if member.gauge.is_none() {
            member.gauge = Some(Box::new(Gauge::new(idle, others, reading.whole)));
            let there: Vec<_> = self.live.values().filter(|attempt| attempt.host == *id).cloned().collect();
            there.iter().for_each(|attempt| self.gauge_launch(attempt, Watts::ZERO));
        }
        let member = &mut self.fleet.members[id];
        let Some(gauge) = &mut member.gauge else { return };
        reading.capped |= member.cap.bears_on(&reading);
        gauge.set_listed(idle, others);
        let (findings, check) = gauge.read(reading, self.settings.warm_up);
        member.cap.calibrate(gauge);
        if let Some(Check { declared, is_confirmed }) = check {
            let (believed, Metering { doubt, confirmed, .. }) = (self.believes_lone_tasks(), &mut self.metering);
            (*doubt, *confirmed) = if is_confirmed {
                (doubt.saturating_sub(1), *confirmed + declared)
            } else {
                (CONFIRMATIONS, Watts::ZERO)
            };
            if !believed && self.believes_lone_tasks() {
                self.offers.reconsider();
            }
        }
        findings.iter().for_each(|finding| self.learn_draw(id, finding, reading.whole));
    }

    fn believes_lone_tasks(&self) -> bool {
        self.metering.doubt == 0 && self.metering.confirmed >= self.load().for_tasks().scaled(EVIDENCE)
    }

    /// Puts an attempt under its host's meter, if that has one.
    pub(super) fn gauge_launch(&mut self, attempt: &Attempt, margin: Watts) {
        let metered = self.metering.is_on.then(|| self.fleet.members.get(&attempt.host)).flatten();
        let (Some(member), Some(task)) = (metered.filter(|member| member.gauge.is_some()), self.task(attempt.task))
        else {
            return;
        };
        let stay = Stay {
            attempt: attempt.id,
            task: attempt.task,
            kind: self.runs[&attempt.task.run].fingerprint(attempt.task.index),
            priority: task.priority,
            declared: task.watts_on(member.host.class()).0,
            claimed: attempt.need.watts,
            margin,
            started: attempt.started,
            ended: None,
        };
        let known = self.draws.get(stay.kind, member.host.class()).map(|draw| (draw.mean, draw.deviation));
        self.fleet.members[&attempt.host].gauge.iter_mut().for_each(|gauge| gauge.enter(stay.clone(), known));
        if self.settings.powercap.is_some_and(|powercap| powercap.strategy == Strategy::Auto) {
            self.timers.bring_forward(Timer::Caps, self.now);
        }
        self.recount_host(&attempt.host);
    }

    pub(super) fn gauge_change(&mut self, host: &HostId, attempt: u64, change: impl FnOnce(&mut Stay)) {
        let member = if self.metering.is_on { self.fleet.members.get_mut(host) } else { None };
        let Some(gauge) = member.and_then(|member| member.gauge.as_mut()) else { return };
        gauge.stay_mut(attempt).map(change);
        if gauge.recent.is_empty() {
            gauge.lose_meter();
        }
        self.recount_host(host);
    }

    pub(super) fn gauge_end(&mut self, attempt: &Attempt, at: Time) {
        self.gauge_change(&attempt.host, attempt.id, |stay| stay.ended = Some((at, attempt.state == State::Finished)));
    }

    fn recount_host(&mut self, id: &HostId) {
        let gauge = self.fleet.members[id].gauge.as_ref().filter(|_| self.settings.trust != Trust::Declared);
        let excess = gauge.map(|gauge| gauge.excess()).unwrap_or_default();
        let before = self.fleet.set_excess(id, excess);
        let sum = |Excess { surplus, margin, unlisted }| surplus + margin + unlisted;
        if sum(excess) < sum(before) {
            self.note_freed_watts(id, true);
        }
    }

    /// What an attempt counts against the budget.
    pub(super) fn draw_of(&self, attempt: &Attempt) -> Watts {
        let is_counted = self.metering.is_on && self.settings.trust != Trust::Declared;
        let member = is_counted.then(|| self.fleet.members.get(&attempt.host)).flatten();
        member.and_then(|member| member.gauge.as_ref()?.draw_of(attempt.id)).unwrap_or(attempt.need.watts)
    }

    pub(super) fn review_meters(&mut self) {
        if !self.metering.is_on {
            return;
        }
        let (load, lone) = (self.load(), if self.believes_lone_tasks() { 0.0 } else { MARGIN });
        let ceiling = Load { ours: Watts::ZERO, margin: Watts::ZERO, ..load }.headroom();
        let applies = load.budget.is_some() && self.settings.trust != Trust::Declared;
        self.metering.margin = if applies { Margin { lone, repeated: MARGIN, ceiling } } else { Margin::default() };
        self.warn_if_over_budget();
        if self.metering.unstored {
            let wait = STORE_EVERY.max(Span::from_thousandths(5 * self.live.len() as i64));
            self.timers.bring_forward(Timer::Energy, self.now + wait);
        }
        if self.held || !self.closing.is_empty() {
            self.store_energy();
        }
        if self.metering.is_news && !self.timers.is_set(&Timer::Sample) {
            self.take_sample();
        }
    }

    pub(super) fn store_energy(&mut self) {
        if !std::mem::take(&mut self.metering.unstored) {
            return;
        }
        for member in self.fleet.members.values_mut() {
            let Some((host, attempts)) = member.gauge.as_mut().map(|gauge| gauge.report()) else { continue };
            self.out.records.extend((host.meter_j > 0.0).then(|| Record::HostEnergy(member.host.name.clone(), host)));
            self.out.records.extend(attempts.into_iter().map(|(id, metered)| Record::Energy(id, metered)));
        }
        self.store_draws();
    }

    /// The latest readings, or `None` where no host has ever had one.
    pub fn sample(&self) -> Option<Sample> {
        let mut sample =
            self.metering.is_on.then_some(Sample { at: self.now, lowest_cap: UNCAPPED, ..Sample::default() })?;
        for member in self.fleet.members.values() {
            let listed = member.host.idle.unwrap_or_default() + member.host.others_draw;
            let declared =
                member.gauge.as_ref().map_or(member.ours.watts, |gauge| gauge.stays().map(|stay| stay.declared).sum());
            sample.declared += listed + declared;
            sample.measured += member.reading().map_or(listed + member.ours.watts, |reading| reading.watts);
            sample.capped_hosts += u32::from(member.cap.percent < UNCAPPED);
            sample.lowest_cap = sample.lowest_cap.min(member.cap.percent);
        }
        Some(sample)
    }

    /// One a second while a run is young, and fewer as it grows too long for a chart to show them.
    fn take_sample(&mut self) {
        let (Some(youngest), Some(sample)) = (self.runs.values().next_back(), self.sample()) else { return };
        self.timers.set(
            Timer::Sample,
            self.now + (self.now - youngest.started).scaled(0.001).clamp(Span::whole(1), Span::whole(30)),
        );
        self.metering.is_news = false;
        if (Sample { at: sample.at, ..self.metering.last_sample }) != sample {
            self.metering.last_sample = sample;
            self.out.records.push(Record::Sample(sample));
        }
    }
}
