//! What goes wrong in a history, and how it is put right in the end.

use wattpack::engine::Event;
use wattpack::power::BudgetRequest;
use wattpack::units::{Span, Watts};

use super::{Planted, World};

impl World {
    pub(super) fn inject_fault(&mut self) {
        let now = self.now;
        let agent = self.rng.usize(..self.master.hosts().count());
        let host = self.master.hosts().nth(agent).unwrap().id.clone();
        let all_in_reach = !self.master.hosts().any(|host| self.judge.is_cut_off(&host.id));
        let fault = self.rng.u8(..50);
        self.trace(("fault", fault, &host));
        match fault {
            // A host that is lost before the scheduler ever sees it cannot be counted.
            _ if !self.judge.has_seen_a_launch() => {}
            0..=7 => {
                self.master.cut_off(agent);
                self.judge.on_cut_off(&host, now);
                self.power.is_promise_void = true;
            }
            8..=19 => self.master.mark_unreachable(agent),
            20..=24 => self.bring_back(agent),
            25..=28 => self.master.rescind(agent),
            29..=31 => {
                self.master.fail_over();
                self.break_connection();
            }
            32..=36 => self.set_disk_full(!self.disk_full),
            37 if agent > 0 && all_in_reach => {
                self.master.shut_down(agent);
                self.judge.on_shut_down(&host, now);
            }
            38 if all_in_reach => {
                self.master.remove_framework();
                self.judge.on_updates_lost(None);
                self.break_connection();
            }
            39 => {
                let run = self.rng.u32(1..=self.submitted);
                let task = self.rng.u32(..self.scenario.workload(run).tasks.len() as u32);
                self.tell_if_up(Event::Cancel { run, task: Some(task) });
            }
            40..=43 => {
                let budget = Watts::whole(self.rng.i64(50..400));
                self.change_budget(budget);
            }
            44..=47 if !self.lost_meters.remove(&host) => {
                self.lost_meters.insert(host);
                self.power.is_promise_void = true;
            }
            48..=49 if !self.limits.groups.0.is_empty() => {
                let limit = Watts::whole(self.rng.i64(40..250));
                self.change_rack_limit(limit);
            }
            _ => {}
        }
        self.next_fault = now + Span::from_thousandths(self.rng.i64(1..15_000));
    }

    /// Brings back what can come back, and tells the scheduler of what cannot, as its user would.
    pub(super) fn repair(&mut self) {
        self.network.error_rate = 0;
        self.set_disk_full(false);
        for (agent, host) in self.master.hosts().cloned().enumerate().collect::<Vec<_>>() {
            self.bring_back(agent);
            if self.judge.is_shut_down(&host.id) {
                self.tell_if_up(Event::Forget(host.name.to_string()));
            }
        }
        let original = self.scenario.settings.budget.unwrap();
        if self.limits.budget != original {
            self.change_budget(original);
        }
        if self.limits.groups != self.scenario.settings.group_limits {
            self.change_rack_limit(self.scenario.settings.group_limits.0["rack"]["0"]);
        }
        self.next_fault = self.now + Span::whole(20);
    }

    fn tell_if_up(&mut self, event: Event) {
        if self.is_up() {
            self.handle(event);
        }
    }

    fn change_budget(&mut self, budget: Watts) {
        if self.is_up() {
            self.limits.budget = budget;
        }
        if self.planted != Some(Planted::IgnoreBudgetChange) {
            self.tell_if_up(Event::Budget(BudgetRequest { watts: Some(budget), ..BudgetRequest::default() }));
        }
    }

    fn change_rack_limit(&mut self, limit: Watts) {
        if self.is_up() {
            self.limits.groups.0.get_mut("rack").unwrap().insert("0".into(), limit);
            let scope = "rack=0".parse().unwrap();
            self.handle(Event::Budget(BudgetRequest { scope, watts: Some(limit), ..BudgetRequest::default() }));
        }
    }

    fn set_disk_full(&mut self, is_full: bool) {
        self.disk_full = is_full;
        self.scheduler().store.set_writable(!is_full).unwrap();
    }

    fn bring_back(&mut self, agent: usize) {
        let host = self.master.hosts().nth(agent).unwrap().id.clone();
        if !self.judge.is_shut_down(&host) {
            self.master.bring_back(agent);
            self.judge.on_back(&host);
        }
    }
}
