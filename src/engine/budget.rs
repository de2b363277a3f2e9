//! The budget in force: the setting, or the user's later word, and no more than the daily schedule allows.

use serde::{Deserialize, Serialize};

use super::timers::Timer;
use super::{Engine, Record};
use crate::placement::Cut;
use crate::power::Load;
use crate::units::{Span, Time, Watts};

#[derive(Debug, Default)]
pub(super) struct Budget {
    /// Before the schedule.
    pub set: Option<Watts>,
    pub current: Option<Watts>,
    /// Each is lower than all before it.
    pub cuts: Vec<Cut>,
}

/// A budget that was given during a run. It outlasts a restart, unless a new setting replaces it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct BudgetChange {
    pub from: Option<Watts>,
    pub to: Option<Watts>,
    pub at: Time,
}

impl BudgetChange {
    /// The budget that holds where `setting` is given.
    pub fn apply(change: Option<Self>, setting: Option<Watts>) -> Option<Watts> {
        change.filter(|change| change.from == setting || setting.is_none()).map_or(setting, |change| change.to)
    }
}

fn least(a: Option<Watts>, b: Option<Watts>) -> Option<Watts> {
    a.into_iter().chain(b).min()
}

impl Engine {
    pub(super) fn on_budget(&mut self, budget: Option<Watts>) {
        self.budget.set = budget;
        self.out.records.push(Record::Budget(BudgetChange { from: self.settings.budget, to: budget, at: self.now }));
        self.follow_schedule();
        // The next survey checks idle figures and every task's fit against it, before anything starts.
        self.resurvey();
    }

    pub(super) fn follow_schedule(&mut self) {
        let (scheduled, ahead) = self.settings.schedule.as_ref().map(|schedule| schedule.from(self.now)).unzip();
        let (current, ahead) = (least(self.budget.set, scheduled), ahead.unwrap_or_default());
        ahead.first().into_iter().for_each(|(at, _)| self.timers.set(Timer::Schedule, *at));
        let mut lowest = current;
        let lower = ahead.into_iter().filter(|&(_, budget)| Some(budget) < lowest && lowest.replace(budget).is_some());
        self.budget.cuts = lower.map(|(at, budget)| Cut { at, budget, headroom: Watts::ZERO }).collect();
        self.budget.current = current;
        self.review_cuts();
    }

    /// Works out what each lower budget leaves beside the attempts that are expected to run into it.
    pub(super) fn review_cuts(&mut self) {
        let Some(first) = self.budget.cuts.first().map(|cut| cut.at) else { return };
        let ends = self.live.values().map(|attempt| {
            let allowed = self
                .queue
                .position(attempt.task)
                .map_or(Span::UNLIMITED, |position| self.queue[position].time_needed());
            ((attempt.launched + allowed).max(self.now + self.time_to_go(attempt)), attempt)
        });
        let crossing: Vec<(Time, Watts)> =
            ends.filter(|(end, _)| *end >= first).map(|(end, attempt)| (end, self.draw_of(attempt))).collect();
        let load = self.load();
        for cut in &mut self.budget.cuts {
            let ours = crossing.iter().filter(|(end, _)| *end >= cut.at).map(|(_, watts)| *watts).sum();
            cut.headroom = Load { budget: Some(cut.budget), ours, ..load }.headroom();
        }
    }

    /// With the most that a task which is allowed `span` can hope for. A budget that the user has lowered may be
    /// raised again, so no task is given up for it.
    pub(super) fn best_load_for(&self, span: Span) -> Load {
        let set = self.settings.budget.zip(self.budget.set).map(|(first, now)| first.max(now));
        Load {
            budget: least(set, self.settings.schedule.as_ref().map(|schedule| schedule.most_for(span))),
            ..self.load()
        }
    }
}
