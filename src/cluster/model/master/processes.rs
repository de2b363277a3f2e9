//! The processes of tasks: when they end, and what they draw until then.

use super::{Behavior, Master, ProcessEvent};
use crate::cluster::model::power::{PowerModel, Stretch};
use crate::engine::{AttemptId, Ending, Launch, ReportedState};
use crate::units::{Span, Time};

impl Master {
    pub(super) fn start(&mut self, agent: usize, launch: &Launch) {
        let id = launch.attempt.id;
        let now = self.now;
        let Behavior { runtime, ending, watts, later } = (self.behavior)(launch);
        if ending == Ending::LaunchFailed {
            return self.send_from_agent(id, ReportedState::Ended(ending), self.now);
        }
        self.process_events.push(ProcessEvent::Started(id));
        self.change_power(|power| power.start(agent, now, id, watts, &later));
        self.end_at(
            id,
            now + self.power.as_ref().map_or(runtime, |power| runtime.scaled(1.0 / power.speed(agent))),
            ending,
        );
        self.send_from_agent(id, ReportedState::Running, self.now);
    }

    fn end_at(&mut self, id: AttemptId, at: Time, ending: Ending) {
        if let Some(task) = self.tasks.get_mut(&id) {
            task.ends = Some((at, ending));
            self.ends.entry(at).or_default().push(id);
        }
    }

    /// No real master can do this. It stands in for the one machine that can.
    pub(super) fn set_paused(&mut self, id: AttemptId, is_paused: bool) {
        let now = self.now;
        let Some(task) = self.tasks.get_mut(&id) else { return };
        let Some((end, ending)) = task.ends else { return };
        let agent = task.agent;
        let left = task.paused_with.take().unwrap_or(end - now);
        task.paused_with = is_paused.then_some(left);
        self.end_at(id, now + if is_paused { Span::UNLIMITED } else { left }, ending);
        self.change_power(|power| power.set_paused(agent, now, id, is_paused));
    }

    /// A task here takes all of its grace period to die.
    pub(super) fn terminate(&mut self, id: AttemptId) {
        let Some(task) = self.tasks.get(&id) else { return };
        let dies = self.now + task.kill_grace;
        if task.ends.is_some_and(|(end, _)| dies < end) {
            self.end_at(id, dies, Ending::Killed);
        }
    }

    /// Changes the draw of a host, and moves the ends of the attempts that this slows or speeds.
    pub(super) fn change_power(&mut self, change: impl FnOnce(&mut PowerModel) -> Stretch) {
        let Some((stretch, attempts)) = self.power.as_mut().map(change) else { return };
        for id in attempts {
            if let Some((end, ending)) = self
                .tasks
                .get(&id)
                .filter(|task| task.paused_with.is_none())
                .and_then(|task| task.ends)
                .filter(|(end, _)| *end > self.now)
            {
                self.end_at(id, self.now + (end - self.now).scaled(stretch), ending);
            }
        }
    }
}
