//! Keeping tasks off a host on which they keep failing.

use super::{HostState, Hosts};
use crate::engine::Notice;
use crate::engine::context::Context;
use crate::engine::notice::HostFault;
use crate::host::HostKey;
use crate::units::{Span, Time};

/// Launch failures in a row after which a host is avoided, and for how long.
const MAX_LAUNCH_FAILURES: u32 = 3;
pub(in crate::engine) const AVOID_FOR: Span = Span::whole(120);

impl Hosts {
    /// The last host that launches well is never avoided.
    pub(in crate::engine) fn record_launch_failure(&mut self, key: HostKey, cx: &mut Context) {
        self.hosts[key].consecutive_failures += 1;
        let known = &self.hosts[key];
        let is_failing = known.consecutive_failures >= MAX_LAUNCH_FAILURES;
        if is_failing && self.up().any(|(_, other)| other.consecutive_failures < MAX_LAUNCH_FAILURES) {
            self.avoid(key, HostFault::Launches, AVOID_FOR, cx);
        }
    }

    pub(in crate::engine) fn clear_launch_failures(&mut self, key: HostKey) {
        if std::mem::take(&mut self.hosts[key].consecutive_failures) >= MAX_LAUNCH_FAILURES {
            self.stop_avoiding(key);
        }
    }

    /// It does nothing to the last host that is up.
    pub(in crate::engine) fn avoid(&mut self, key: HostKey, fault: HostFault, span: Span, cx: &mut Context) {
        let Some(known) = self.get(key).filter(|known| known.state == HostState::Up) else { return };
        if self.up().any(|(other, _)| other != key) {
            cx.notify(Notice::Avoiding { host: known.host.name.clone(), fault, span });
            self.avoidances.set(key, cx.now + span);
            self.transition(key, HostState::Avoided);
        }
    }

    pub(in crate::engine) fn stop_avoiding(&mut self, key: HostKey) {
        self.avoidances.clear(key);
        if self.get(key).is_some_and(|known| known.state == HostState::Avoided) {
            self.transition(key, HostState::Up);
        }
    }

    /// Gives hosts that have been avoided for long enough another chance.
    pub(in crate::engine) fn end_avoidances(&mut self, now: Time) {
        while let Some(key) = self.avoidances.pop_due(now) {
            self.hosts[key].consecutive_failures = 0;
            self.stop_avoiding(key);
        }
    }

    pub(in crate::engine) fn next_avoidance_end(&self) -> Option<Time> {
        self.avoidances.earliest()
    }
}
