//! Carrying out a strategy for capping. A cap counts as set only once the cluster says that it is.

use super::fleet::Member;
use super::timers::Timer;
use super::{Call, Engine, Notice};
use crate::host::HostId;
use crate::power::{Gauge, Reading, Subject, UNCAPPED};
use crate::units::{Span, Time, Watts};

const REVIEW_EVERY: Span = Span::whole(1);
/// How long an answer is waited for, and how long a host that could not be capped is left out.
const PATIENCE: Span = Span::whole(30);
/// A cap takes this long to take hold, or to wear off.
const EFFECT: Span = Span::whole(1);

#[derive(Debug)]
pub(super) struct Cap {
    pub percent: f64,
    changed: Time,
    /// From the first call until the cap is lifted.
    period: (Time, Time),
    asked: Option<Time>,
    barred_until: Time,
    /// What 100% has turned out to stand for.
    full: Option<f64>,
}

impl Default for Cap {
    fn default() -> Self {
        let never = Time(i64::MIN);
        Self { percent: UNCAPPED, changed: never, period: (never, never), asked: None, barred_until: never, full: None }
    }
}

impl Cap {
    pub fn bears_on(&self, reading: &Reading) -> bool {
        self.period.0 < reading.to && reading.from < self.period.1
    }

    /// A host that stays above what its cap should allow has more to 100% than was thought.
    pub fn calibrate(&mut self, gauge: &Gauge) {
        let settled: Vec<_> = gauge.recent.iter().filter(|reading| reading.from >= self.changed + EFFECT).collect();
        let Some(full) = self.full.as_mut().filter(|_| self.percent < UNCAPPED && settled.len() >= 3) else { return };
        let lowest = settled.iter().map(|reading| reading.watts.as_f64()).fold(f64::MAX, f64::min);
        let implied = lowest * UNCAPPED / self.percent;
        if implied > 1.02 * *full && self.percent > 5.0 {
            *full = implied.min(1.5 * *full);
        }
    }
}

impl Engine {
    pub(super) fn review_caps(&mut self) {
        let Some(capper) = self.capper.as_ref().filter(|_| self.metering.is_on && !self.held) else { return };
        let is_asked = |member: &Member| member.cap.asked.is_some_and(|at| self.now - at < PATIENCE);
        if self.timers.is_set(&Timer::Caps) {
            return;
        }
        self.timers.set(Timer::Caps, self.now + REVIEW_EVERY);
        if self.fleet.members.values().any(is_asked) {
            return;
        }
        let (load, mut subjects, mut ids) = (self.load(), Vec::new(), Vec::new());
        let (mut mean, mut is_complete, mut demand) = (0.0, true, (load.total() - load.margin).as_f64());
        for member in self.fleet.members.values() {
            let booked = (member.host.idle.unwrap_or_default() + member.host.others_draw + member.ours.watts).as_f64();
            let Some((gauge, reading)) = member.gauge.as_ref().zip(member.reading()) else {
                (mean, is_complete) = (mean + booked, is_complete && member.gauge.is_none());
                continue;
            };
            let host_mean =
                gauge.recent.iter().map(|reading| reading.watts.as_f64()).sum::<f64>() / gauge.recent.len() as f64;
            mean += host_mean;
            // A meter of the whole chassis overrules the books. Any other can only add to them.
            let counted = booked + (member.excess.surplus + member.excess.unlisted).as_f64();
            demand += if reading.whole { gauge.demand() - counted } else { (gauge.demand() - counted).max(0.0) };
            if self.now >= member.cap.barred_until {
                ids.push(member.host.id.clone());
                subjects.push(Subject {
                    cap: member.cap.percent,
                    capped_at: member.cap.changed,
                    mean: host_mean,
                    demand: gauge.demand(),
                    base: gauge.base(),
                    full: member
                        .cap
                        .full
                        .into_iter()
                        .chain(reading.most.map(Watts::as_f64))
                        .reduce(f64::max)
                        .unwrap_or(gauge.demand())
                        .max(1.0),
                    priority: gauge.stays().map(|stay| stay.priority).max().unwrap_or(i32::MIN),
                });
            }
        }
        let budget = load.budget.unwrap_or(Watts::UNLIMITED).as_f64();
        for (at, percent) in
            capper.decide(&subjects, (Watts::nearest(mean), is_complete), (demand - budget, budget), self.now)
        {
            let cap = &mut self.fleet.members[&ids[at]].cap;
            let since = if cap.period.1 > self.now { cap.period.0 } else { self.now };
            (cap.asked, cap.full, cap.period) = (Some(self.now), Some(subjects[at].full), (since, Time(i64::MAX)));
            self.out.calls.push(Call::Cap { host: ids[at].clone(), percent });
        }
    }

    /// `outcome` is the cap that the host now has, or why it could not be given one.
    pub(super) fn on_capped(&mut self, id: &HostId, outcome: Result<f64, String>) {
        let Some(member) = self.fleet.members.get_mut(id) else { return };
        let (cap, host) = (&mut member.cap, member.host.name.clone());
        cap.asked = None;
        match outcome {
            Ok(percent) => {
                let is_news = (percent < UNCAPPED) != (cap.percent < UNCAPPED);
                (cap.percent, cap.changed) = (percent, self.now);
                self.capper.iter_mut().for_each(|capper| capper.note_change(self.now));
                self.out.notices.extend(is_news.then_some(Notice::Capped { host, percent }));
            }
            Err(cause) => {
                cap.barred_until = self.now + PATIENCE;
                self.timers.clear(Timer::Caps);
                self.out.notices.push(Notice::CannotCap { host, cause });
            }
        }
        if cap.percent >= UNCAPPED {
            cap.period.1 = cap.period.1.min(self.now + EFFECT);
        }
    }
}
