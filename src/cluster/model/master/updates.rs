//! The updates that the master passes on, sends again until they are acknowledged, or makes itself.

use bytes::Bytes;

use super::{Contact, Master};
use crate::engine::{AttemptId, Ending, Event, ReportedState, Update};
use crate::host::HostId;
use crate::units::{Span, Time};

const RESEND_INTERVAL: Span = Span::whole(10);

impl Master {
    pub(super) fn reconcile(&mut self, id: AttemptId, host: Option<HostId>) {
        let contact = host.as_ref().and_then(|host| Some(self.agents[*self.numbers.get(host)?].contact));
        let state = match (self.known(id).map(|task| task.forwarded), contact) {
            (Some(ReportedState::Ended(ending)), _) if ending != Ending::Finished => ReportedState::Pending,
            (Some(forwarded), _) => forwarded,
            (None, Some(Contact::Up | Contact::Silent)) => ReportedState::Absent,
            (None, Some(Contact::Recovering)) => return,
            (None, Some(Contact::Unreachable)) => ReportedState::Unreachable,
            (None, Some(Contact::Removed) | None) => ReportedState::HostUnknown,
        };
        self.events
            .push(Event::Update(Update { host: host.or_else(|| self.host_of(id)), ..Update::new(id, state, "") }));
    }

    fn host_of(&self, id: AttemptId) -> Option<HostId> {
        self.tasks.get(&id).map(|task| self.agents[task.agent].host.id.clone())
    }

    /// An update of the master's own, which is sent once.
    pub(super) fn send_from_master(&mut self, id: AttemptId, state: ReportedState) {
        if self.subscribed {
            self.events.push(Event::Update(Update { host: self.host_of(id), ..Update::new(id, state, "") }));
        }
    }

    /// An update of an agent's, which is sent until it is acknowledged.
    pub(super) fn send_from_agent(&mut self, id: AttemptId, state: ReportedState, at: Time) {
        let Some(task) = self.tasks.get_mut(&id) else { return };
        if task.orphaned {
            return drop(self.tasks.remove(&id));
        }
        task.updates.push((state, at));
        let is_first = task.updates.len() == 1;
        if self.agents[task.agent].contact == Contact::Up && task.ends.is_none() {
            self.allocator.free(task.agent, std::mem::take(&mut task.held));
        }
        if is_first {
            self.forward(id);
        }
    }

    pub(super) fn forward(&mut self, id: AttemptId) {
        let Some(task) = self.tasks.get_mut(&id) else { return };
        let (Some(&(state, at)), agent) = (task.updates.first(), &self.agents[task.agent]) else { return };
        self.unacknowledged.insert(id);
        if agent.contact == Contact::Up && self.subscribed {
            task.forwarded = state;
            let host = Some(agent.host.id.clone());
            let receipt = Some(receipt(id, state));
            self.events.push(Event::Update(Update { host, at: Some(at), receipt, ..Update::new(id, state, "") }));
        }
    }

    pub(super) fn resend(&mut self) {
        self.next_resend = self.now + RESEND_INTERVAL;
        for id in std::mem::take(&mut self.unacknowledged) {
            self.forward(id);
        }
    }

    pub(super) fn acknowledge(&mut self, given: &Bytes) {
        let Some(id) = given.first_chunk().map(|id| AttemptId::from_le_bytes(*id)) else { return };
        let Some(task) = self.tasks.get_mut(&id).filter(|task| self.agents[task.agent].contact == Contact::Up) else {
            return;
        };
        let Some(&(state, _)) = task.updates.first().filter(|(state, _)| given[8..] == [stage(*state)]) else {
            return;
        };
        task.updates.remove(0);
        self.unacknowledged.remove(&id);
        if matches!(state, ReportedState::Ended(_)) {
            self.tasks.remove(&id);
        } else {
            self.forward(id);
        }
    }
}

fn stage(state: ReportedState) -> u8 {
    matches!(state, ReportedState::Ended(_)).into()
}

fn receipt(id: AttemptId, state: ReportedState) -> Bytes {
    id.to_le_bytes().into_iter().chain([stage(state)]).collect()
}
