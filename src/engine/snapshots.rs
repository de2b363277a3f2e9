//! When to ask the cluster for its list of hosts, which is the only source for other frameworks' draw.

use super::Call;
use super::context::Context;
use crate::units::{Span, Time};

/// A snapshot stays fresh for 1 ms per host, since a large one costs the master more, and for at least this long.
const MIN_FRESHNESS: Span = Span::from_thousandths(500);
/// While nothing waits on a snapshot, the interval between two is this many times longer.
const IDLE_FACTOR: i64 = 10;

#[derive(Debug, Default)]
pub(super) struct Snapshots {
    /// When the last snapshot came, unless it has been invalidated since.
    received: Option<Time>,
    is_requested: bool,
    has_ever_had_one: bool,
}

fn freshness(hosts: usize) -> Span {
    Span::from_thousandths(hosts as i64).max(MIN_FRESHNESS)
}

impl Snapshots {
    /// Nothing starts, and no task is given up, without one.
    pub(super) fn has_one(&self) -> bool {
        self.received.is_some()
    }

    pub(super) fn has_ever_had_one(&self) -> bool {
        self.has_ever_had_one
    }

    pub(super) fn is_fresh(&self, hosts: usize, now: Time) -> bool {
        self.received.is_some_and(|at| now - at <= freshness(hosts))
    }

    pub(super) fn receive(&mut self, now: Time) {
        *self = Self { received: Some(now), is_requested: false, has_ever_had_one: true };
    }

    pub(super) fn invalidate(&mut self) {
        self.received = None;
    }

    /// Any pending request was lost with the connection.
    pub(super) fn disconnect(&mut self) {
        self.received = None;
        self.is_requested = false;
    }

    pub(super) fn request(&mut self, cx: &mut Context) {
        if !std::mem::replace(&mut self.is_requested, true) {
            cx.call(Call::ListHosts);
        }
    }

    /// Asks for the next one when it is due. `is_awaited` means that a change in the cluster could let a task start.
    pub(super) fn refresh(&mut self, hosts: usize, is_awaited: bool, cx: &mut Context) {
        let Some(last) = self.received.filter(|_| !self.is_requested) else { return };
        if cx.has_reached(last + freshness(hosts).times(if is_awaited { 1 } else { IDLE_FACTOR })) {
            self.request(cx);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_or_quiet_cluster_is_listed_less_often() {
        let next = |hosts, is_awaited| {
            let mut snapshots = Snapshots::default();
            let mut cx = Context::at(Time(0));
            snapshots.receive(cx.now);
            snapshots.refresh(hosts, is_awaited, &mut cx);
            cx.wake.unwrap().0
        };
        assert_eq!([next(3, true), next(3, false), next(2000, true)], [500, 5000, 2000]);
    }

    #[test]
    fn one_request_is_out_at_a_time_until_the_connection_breaks() {
        let mut snapshots = Snapshots::default();
        let mut cx = Context::at(Time(0));
        snapshots.request(&mut cx);
        snapshots.request(&mut cx);
        snapshots.disconnect();
        snapshots.request(&mut cx);
        assert_eq!(cx.output.calls, [Call::ListHosts, Call::ListHosts]);
    }
}
