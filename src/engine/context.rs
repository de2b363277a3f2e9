//! What every component is handed: the time, and a place for what it decides.

use super::{Call, Message, Notice, Record};
use crate::fetch::Request;
use crate::units::Time;
use crate::workload::Project;

/// What the engine has decided since it was last polled.
#[derive(Debug, Default)]
pub struct Output {
    /// To be stored, all or none, before any launch, acknowledgement or request is sent.
    pub records: Vec<Record>,
    /// For the cluster, in order.
    pub calls: Vec<Call>,
    /// For project servers. Each must be answered by an [`Event::Reply`](super::Event::Reply).
    pub requests: Vec<(Project, Request)>,
    /// For the user.
    pub notices: Vec<Message>,
}

#[derive(Debug, Default)]
pub(super) struct Context {
    pub now: Time,
    pub output: Output,
    /// The earliest poll time that any component has asked for. Each poll resets it, so it follows from their state.
    pub wake: Option<Time>,
}

impl Context {
    pub(super) fn at(now: Time) -> Self {
        Self { now, ..Self::default() }
    }

    pub(super) fn record(&mut self, record: Record) {
        // A short task's start and end come together, and the second says it all.
        if let Record::Attempt(attempt) = &record {
            self.output.records.pop_if(|last| matches!(last, Record::Attempt(earlier) if earlier.id == attempt.id));
        }
        self.output.records.push(record);
    }

    pub(super) fn call(&mut self, call: Call) {
        self.output.calls.push(call);
    }

    pub(super) fn notify(&mut self, notice: Notice) {
        self.output.notices.push(Message(notice));
    }

    pub(super) fn wake_at(&mut self, at: impl Into<Option<Time>>) {
        self.wake = self.wake.into_iter().chain(at.into()).min();
    }

    /// Whether `at` has come. If it has not, the engine is polled then.
    pub(super) fn has_reached(&mut self, at: Time) -> bool {
        if self.now < at {
            self.wake_at(at);
        }
        self.now >= at
    }
}
