//! A Mesos cluster whose hosts can be switched off and on.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::JoinSet;

use super::mesos::Activation;
use super::{Chunk, CloseMode, Cluster, ClusterError, Identity, SandboxEntry, Stream};
use crate::engine::{Attempt, Call, ClusterSnapshot, Event, Switch, SwitchAction, SwitchOutcome};
use crate::meter::PowerSwitch;
use crate::workload::Task;

/// All that it takes to switch a host.
pub(crate) struct HostControl {
    pub activation: Activation,
    pub power: PowerSwitch,
}

pub(crate) struct Switched {
    inner: Box<dyn Cluster>,
    control: Arc<HostControl>,
    /// Calls to the master go in order, so that none overtakes the one that it undoes.
    to_master: UnboundedSender<Switch>,
    tasks: JoinSet<()>,
    sender: UnboundedSender<Event>,
    receiver: UnboundedReceiver<Event>,
}

fn failed(error: &anyhow::Error) -> SwitchOutcome {
    SwitchOutcome::Failed(format!("{error:#}"))
}

impl Switched {
    pub(crate) fn new(inner: Box<dyn Cluster>, control: HostControl) -> Self {
        let control = Arc::new(control);
        let (sender, receiver) = unbounded_channel();
        let (to_master, queue) = unbounded_channel();
        let mut tasks = JoinSet::new();
        tasks.spawn(call_master(control.clone(), queue, sender.clone()));
        Self { inner, control, to_master, tasks, sender, receiver }
    }
}

async fn call_master(control: Arc<HostControl>, mut queue: UnboundedReceiver<Switch>, answers: UnboundedSender<Event>) {
    // Nobody listens once the scheduler has left.
    let answer = |switch: &Switch, outcome| drop(answers.send(Event::Switched(switch.clone(), outcome)));
    let mut calls = Vec::new();
    while queue.recv_many(&mut calls, 10_000).await > 0 {
        for alike in calls.chunk_by(|a, b| a.action == SwitchAction::Close && b.action == SwitchAction::Close) {
            let outcomes = match alike[0].action {
                SwitchAction::Close => {
                    control.activation.close(&alike.iter().map(|call| &*call.host).collect::<Vec<_>>()).await
                }
                _ => control.activation.open(&alike[0].host).await.map(|()| vec![SwitchOutcome::Done]),
            };
            for (call, outcome) in alike.iter().zip(outcomes.unwrap_or_else(|error| vec![failed(&error); alike.len()]))
            {
                answer(call, outcome);
            }
        }
        calls.clear();
    }
}

#[async_trait]
impl Cluster for Switched {
    fn objection(&self, task: &Task) -> Option<String> {
        self.inner.objection(task)
    }

    async fn snapshot(&mut self) -> Result<ClusterSnapshot, ClusterError> {
        self.inner.snapshot().await
    }

    async fn open(&mut self, identity: Identity) -> Result<(), ClusterError> {
        self.inner.open(identity).await
    }

    fn send(&mut self, call: Call) {
        let Call::Switch(switch) = call else { return self.inner.send(call) };
        let (control, sender) = (self.control.clone(), self.sender.clone());
        while self.tasks.try_join_next().is_some() {}
        match (switch.action, control.power.check(&switch.host)) {
            (SwitchAction::Close, Err(error)) => {
                let _ = sender.send(Event::Switched(switch, SwitchOutcome::Protected(format!("{error:#}"))));
            }
            (SwitchAction::Close | SwitchAction::Open, _) => _ = self.to_master.send(switch),
            (action, _) => {
                self.tasks.spawn(async move {
                    let is_off = match action {
                        SwitchAction::PowerOff => control.power.off(&switch.host).await,
                        _ => control.power.on(&switch.host).await.map(|()| false),
                    };
                    let outcome = is_off.map(|is_off| if is_off { SwitchOutcome::IsOff } else { SwitchOutcome::Done });
                    let _ = sender.send(Event::Switched(switch, outcome.unwrap_or_else(|error| failed(&error))));
                });
            }
        }
    }

    async fn events(&mut self) -> Result<Vec<Event>, ClusterError> {
        let mut answers = Vec::new();
        tokio::select! {
            events = self.inner.events() => events,
            _ = self.receiver.recv_many(&mut answers, 10_000) => Ok(answers),
        }
    }

    async fn close(&mut self, mode: CloseMode) -> Result<(), ClusterError> {
        self.inner.close(mode).await
    }

    async fn output(&self, attempt: &Attempt, stream: Stream, offset: u64) -> Result<Option<Chunk>, ClusterError> {
        self.inner.output(attempt, stream, offset).await
    }

    async fn list_files(&self, attempt: &Attempt, path: &str) -> Result<Option<Vec<SandboxEntry>>, ClusterError> {
        self.inner.list_files(attempt, path).await
    }

    async fn read_file(&self, attempt: &Attempt, path: &str, offset: u64) -> Result<Option<Chunk>, ClusterError> {
        self.inner.read_file(attempt, path, offset).await
    }

    fn without_own_log(&self, output: String) -> String {
        self.inner.without_own_log(output)
    }
}
