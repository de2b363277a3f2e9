//! Builders for the components' tests.

use serde_json::Value;

use super::attempts::{Attempts, LiveAttempt};
use super::context::Context;
use super::fair_share::FairShare;
use super::hosts::Hosts;
use super::meters::Meters;
use super::queue::TaskQueue;
use super::runs::Runs;
use super::state::State;
use super::{Attempt, AttemptId, AttemptState, AttemptStats, Run};
use crate::fixtures::{hosts, workload};
use crate::placement::policies::LowestUtilization;
use crate::power::{GroupLimits, Ledger, Limit, Trust};
use crate::resources::Resources;
use crate::units::{Cores, Span, Time};
use crate::workload::{Basis, TaskKey};

/// A task of run 1.
pub(super) fn key(index: u32) -> TaskKey {
    TaskKey { run: 1, index }
}

/// A staging attempt of one core, on `n1`.
pub(super) fn attempt(id: AttemptId, task: u32) -> Attempt {
    Attempt {
        id,
        task: key(task),
        instance: 0,
        number: 1,
        host: "n1".into(),
        host_name: "n1".into(),
        locator: "".into(),
        slot: 0,
        need: Resources { cpu: Cores::whole(1), ..Resources::default() },
        basis: Basis::Declared,
        state: AttemptState::Staging,
        stop: None,
        orphaned: false,
        message: String::new(),
        launched: Time(0),
        started: None,
        unreachable_since: None,
        ended: None,
        pauses: Vec::new(),
        metered: Default::default(),
        stats: AttemptStats::default(),
    }
}

/// One run on some hosts, with no budget and its queue sorted in file order.
pub(super) struct Fixture {
    pub state: State,
    pub cx: Context,
}

impl Fixture {
    pub(super) fn new(tasks: Value, hosts: Value) -> Self {
        let run = Run::new(1, workload(tasks).declared(), Time(0));
        let mut state = State {
            runs: Runs::default(),
            queue: TaskQueue::new(Box::new(LowestUtilization)),
            attempts: Attempts::after(0),
            hosts: Hosts::default(),
            ledger: Ledger::new(Limit::new(None, None, Time(0)), GroupLimits::default()),
            meters: Meters::new(Trust::default()),
            fair_share: FairShare::new(&run.shares, Span::whole(3600), Vec::new()),
            signals: Default::default(),
        };
        state.queue.add_run(&run, Default::default(), Time(0));
        state.runs.insert(run, Time(0));
        let mut fixture = Self { state, cx: Context::default() };
        fixture.set_hosts(hosts);
        fixture
    }

    pub(super) fn set_hosts(&mut self, listed: Value) {
        let State { runs, queue, hosts: known, ledger, meters, fair_share, .. } = &mut self.state;
        let mut cx = Context::at(self.cx.now);
        known.update(hosts(listed), Span::ZERO, &mut cx);
        for (key, host) in known.expected() {
            ledger.set_host(key, host, cx.now);
        }
        queue.sort(runs, &known.expected().map(|(_, host)| host).collect::<Vec<_>>(), ledger, meters, &mut cx);
        fair_share.find_contenders(queue);
    }

    /// Starts an instance of a task on a host, at time 0.
    pub(super) fn start(&mut self, task: u32, host: &str) {
        let State { runs, queue, attempts, hosts, ledger, fair_share, .. } = &mut self.state;
        let mut cx = Context::default();
        let id = attempts.next_id();
        let (instance, _) = runs.start(key(task), id, &mut cx).unwrap();
        let declared = runs.task(key(task)).unwrap();
        let attempt = Attempt { instance, host: host.into(), need: declared.need, ..attempt(id, task) };
        let host = hosts.key_of(&attempt.host).unwrap();
        hosts.add_attempt(host, &attempt);
        ledger.charge(host, attempt.need.watts);
        fair_share.start(&declared.project, &attempt, None, &mut cx);
        attempts.insert(LiveAttempt { attempt, host, timeout: None, part_done: None });
        queue.sync(key(task), runs.progress(key(task)), Time(0));
    }
}
