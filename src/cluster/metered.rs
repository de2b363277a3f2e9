//! Any cluster, with its hosts' meters and caps added.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::{AbortHandle, JoinSet};

use super::{Chunk, CloseMode, Cluster, ClusterError, Identity, SandboxEntry, Stream};
use crate::engine::{Attempt, Call, ClusterSnapshot, Event};
use crate::host::{Host, HostId};
use crate::meter::{self, CapSetter, MeterSettings};
use crate::text::shared;
use crate::units::Span;
use crate::workload::Task;

/// By default, meters are read each second, and less often past this many hosts.
const HOSTS_A_SECOND: usize = 500;

pub(crate) struct Metered {
    inner: Box<dyn Cluster>,
    settings: Arc<MeterSettings>,
    caps: CapSetter,
    watched: HashMap<HostId, (Host, AbortHandle)>,
    watchers: JoinSet<()>,
    /// For events from meters and caps.
    sender: UnboundedSender<Event>,
    receiver: UnboundedReceiver<Event>,
}

impl Metered {
    pub(crate) fn new(inner: Box<dyn Cluster>, settings: MeterSettings, state: &Path) -> Self {
        let settings = Arc::new(settings);
        let (sender, receiver) = unbounded_channel();
        Self {
            inner,
            caps: CapSetter::new(settings.clone(), state),
            settings,
            watched: HashMap::new(),
            watchers: JoinSet::new(),
            sender,
            receiver,
        }
    }

    /// Gives the hosts that are new to it.
    fn watch(&mut self, hosts: &[Host]) -> Vec<HostId> {
        let mut new = Vec::new();
        let mut earlier = std::mem::take(&mut self.watched);
        let interval = self.settings.interval.unwrap_or(Span::whole(hosts.len().div_ceil(HOSTS_A_SECOND) as i64));
        for host in hosts.iter().filter(|_| !self.settings.meters.is_empty()) {
            let watching = earlier.remove(&host.id).unwrap_or_else(|| {
                new.push(host.id.clone());
                let id = host.id.clone();
                let sender = self.sender.clone();
                let meters = self.settings.meters_of(host);
                let lag = self.settings.lag;
                let report = move |reading: anyhow::Result<_>| {
                    drop(sender.send(Event::Reading(id.clone(), reading.map_err(shared))))
                };
                let watching = self.watchers.spawn(async move {
                    match meters {
                        Ok(meters) => meter::watch(meters, interval, lag, report).await,
                        Err(cause) => report(Err(cause)),
                    }
                });
                (host.clone(), watching)
            });
            self.watched.insert(host.id.clone(), watching);
        }
        for (_, watching) in earlier.into_values() {
            watching.abort();
        }
        while self.watchers.try_join_next().is_some() {}
        new
    }
}

#[async_trait]
impl Cluster for Metered {
    fn objection(&self, task: &Task) -> Option<String> {
        self.inner.objection(task)
    }

    async fn snapshot(&mut self) -> Result<ClusterSnapshot, ClusterError> {
        self.inner.snapshot().await
    }

    async fn open(&mut self, identity: Identity) -> Result<(), ClusterError> {
        self.caps.lift_leftovers().await;

        self.inner.open(identity).await
    }

    fn send(&mut self, call: Call) {
        let Call::Cap { host: id, percent } = call else { return self.inner.send(call) };
        let host = self.watched.get(&id).map(|(host, _)| host);
        let sender = self.sender.clone();
        let report =
            move |outcome: anyhow::Result<_>| drop(sender.send(Event::Capped(id.clone(), outcome.map_err(shared))));
        match host {
            Some(host) => self.caps.set(host, percent, report),
            None => report(Err(anyhow::anyhow!("it has left the cluster"))),
        }
    }

    async fn events(&mut self) -> Result<Vec<Event>, ClusterError> {
        let mut events = Vec::new();
        tokio::select! {
            inner = self.inner.events() => events = inner?,
            _ = self.receiver.recv_many(&mut events, 10_000) => {}
        }
        if let Some(snapshot) = events
            .iter()
            .rev()
            .find_map(|event| if let Event::Snapshot(snapshot) = event { Some(snapshot) } else { None })
        {
            let new = self.watch(&snapshot.hosts);
            events.extend(new.into_iter().map(Event::MeterStarted));
        }
        Ok(events)
    }

    async fn close(&mut self, mode: CloseMode) -> Result<(), ClusterError> {
        self.watch(&[]);
        tokio::join!(self.inner.close(mode), self.caps.lift_all()).0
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
