//! Any cluster, with its hosts' meters and caps added.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::{AbortHandle, JoinSet};

use super::{Chunk, Cluster, ClusterError, Identity, Parting, Stream};
use crate::engine::{Attempt, Call, Event, Survey};
use crate::host::{Host, HostId};
use crate::meter::{self, Caps, Plan};
use crate::units::Span;
use crate::workload::Task;

/// How long the first launches wait for the first readings.
const FIRST_READINGS: Duration = Duration::from_secs(6);
/// Meters are read each second, and less often past this many hosts.
const HOSTS_A_SECOND: usize = 500;

pub struct Metered {
    inner: Box<dyn Cluster>,
    plan: Arc<Plan>,
    caps: Caps,
    watched: HashMap<HostId, (Host, AbortHandle)>,
    watchers: JoinSet<()>,
    news: (UnboundedSender<Event>, UnboundedReceiver<Event>),
    /// Readings from before the engine knows the hosts. They follow its first survey.
    early: Option<Vec<Event>>,
}

impl Metered {
    pub fn new(inner: Box<dyn Cluster>, plan: Plan, state: &Path) -> Self {
        let (plan, watched, watchers) = (Arc::new(plan), HashMap::new(), JoinSet::new());
        Self {
            inner,
            caps: Caps::new(plan.clone(), state),
            plan,
            watched,
            watchers,
            news: unbounded_channel(),
            early: Some(Vec::new()),
        }
    }

    fn watch(&mut self, hosts: &[Host]) {
        let mut earlier = std::mem::take(&mut self.watched);
        let interval = Span::whole(hosts.len().div_ceil(HOSTS_A_SECOND) as i64);
        for host in hosts.iter().filter(|_| !self.plan.meters.is_empty()) {
            let watching = earlier.remove(&host.id).unwrap_or_else(|| {
                let (id, news, meters, lag) =
                    (host.id.clone(), self.news.0.clone(), self.plan.meters_of(host), self.plan.lag);
                let tell = move |reading| drop(news.send(Event::Reading(id.clone(), reading)));
                let watching = self.watchers.spawn(async move {
                    match meters {
                        Ok(meters) => meter::watch(meters, interval, lag, tell).await,
                        Err(cause) => tell(Err(cause)),
                    }
                });
                (host.clone(), watching)
            });
            self.watched.insert(host.id.clone(), watching);
        }
        earlier.into_values().for_each(|(_, watching)| watching.abort());
        while self.watchers.try_join_next().is_some() {}
    }

    /// So that the first tasks start on hosts whose load is known, and with their margin.
    async fn await_first_readings(&mut self) {
        let mut unheard: HashSet<_> = self.watched.keys().cloned().collect();
        let hear_all = async {
            while !unheard.is_empty() {
                let Some(event) = self.news.1.recv().await else { break };
                if let Event::Reading(host, _) = &event {
                    unheard.remove(host);
                }
                self.early.get_or_insert_default().push(event);
            }
        };
        let _ = tokio::time::timeout(FIRST_READINGS, hear_all).await;
    }
}

#[async_trait]
impl Cluster for Metered {
    fn objection(&self, task: &Task) -> Option<String> {
        self.inner.objection(task)
    }

    async fn survey(&mut self) -> Result<Survey, ClusterError> {
        self.inner.survey().await
    }

    async fn open(&mut self, identity: Identity) -> Result<(), ClusterError> {
        self.caps.lift_leftovers().await;
        if !self.plan.meters.is_empty() {
            let survey = self.inner.survey().await?;
            self.watch(&survey.hosts);
            self.await_first_readings().await;
        }
        self.inner.open(identity).await
    }

    fn send(&mut self, call: Call) {
        let Call::Cap { host: id, percent } = call else { return self.inner.send(call) };
        let (host, news) = (self.watched.get(&id).map(|(host, _)| host), self.news.0.clone());
        let tell = move |outcome| drop(news.send(Event::Capped(id.clone(), outcome)));
        match host {
            Some(host) => self.caps.set(host, percent, tell),
            None => tell(Err("it has left the cluster".into())),
        }
    }

    async fn events(&mut self) -> Result<Vec<Event>, ClusterError> {
        let mut events = Vec::new();
        tokio::select! {
            inner = self.inner.events() => events = inner?,
            _ = self.news.1.recv_many(&mut events, 10_000), if self.early.is_none() => {}
        }
        if let Some(survey) =
            events.iter().rev().find_map(|event| if let Event::Surveyed(survey) = event { Some(survey) } else { None })
        {
            self.watch(&survey.hosts);
            events.extend(self.early.take().into_iter().flatten());
        }
        Ok(events)
    }

    async fn close(&mut self, parting: Parting) -> Result<(), ClusterError> {
        self.watch(&[]);
        tokio::join!(self.inner.close(parting), self.caps.lift_all()).0
    }

    async fn output(&self, attempt: &Attempt, stream: Stream, offset: u64) -> Result<Option<Chunk>, ClusterError> {
        self.inner.output(attempt, stream, offset).await
    }
}
