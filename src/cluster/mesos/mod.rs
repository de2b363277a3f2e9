//! Apache Mesos 1.7 to 1.11, over its v1 HTTP API in protobuf.

mod address;
mod http;
mod leader;
mod offers;
pub mod recordio;
mod resources;
mod sandbox;
mod session;
mod status;
mod subscription;
mod survey;
mod task_info;

/// The messages of `protos/`. They are public for tests that play a master.
#[doc(hidden)]
pub mod wire {
    include!(concat!(env!("OUT_DIR"), "/wire.rs"));
}

use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

pub use address::Address;
pub use http::{Credentials, Security};

use self::http::{Failure, Http};
use self::session::{Lanes, Session};
use self::subscription::Subscription;
use self::survey::Surveyor;
use super::{Chunk, Cluster, ClusterError, Identity, Parting, Stream};
use crate::engine::{Attempt, Call, Event, Survey};
use crate::host::Host;
use crate::workload::Task;

/// What runs a task that has an image.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Containerizer {
    #[default]
    Docker,
    Mesos,
}

#[derive(Debug, Clone)]
pub struct Config {
    pub address: Address,
    pub name: String,
    pub role: String,
    pub user: String,
    pub containerizer: Containerizer,
    pub security: Security,
    /// The hosts to assume if the master refuses to list its agents.
    pub listed_hosts: Option<Vec<Host>>,
    /// How long to wait for a master at first contact, and for the teardown. A run in between waits for ever.
    pub patience: Duration,
}

pub struct Mesos {
    config: Config,
    http: Http,
    joined: Option<Joined>,
}

struct Joined {
    lanes: Lanes<mpsc::UnboundedSender<(u64, Call)>>,
    events: mpsc::UnboundedReceiver<Event>,
    session: JoinHandle<Result<Subscription, ClusterError>>,
    /// How many subscriptions the engine has been told of. A call made for an earlier one is not sent.
    subscription: u64,
}

impl Mesos {
    pub fn new(config: Config) -> Result<Self, ClusterError> {
        Ok(Self { http: Http::new(&config.security)?, config, joined: None })
    }
}

#[async_trait]
impl Cluster for Mesos {
    fn objection(&self, task: &Task) -> Option<String> {
        task_info::objection(task, self.config.containerizer).map(str::to_owned)
    }

    async fn survey(&mut self) -> Result<Survey, ClusterError> {
        let once = || async {
            let master = leader::find(&self.http, &self.config.address).await?;
            let mut survey = Surveyor::new(&self.config).survey(&master, None, &offers::Book::default()).await?;
            survey::add_maintenance(&master, &mut survey.hosts).await?;
            Ok(survey)
        };
        leader::first_contact(&self.config, once).await
    }

    async fn open(&mut self, identity: Identity) -> Result<(), ClusterError> {
        let (ordered, acknowledgements) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let (outbox, events) = mpsc::unbounded_channel();
        let session = Session::new(self.config.clone(), self.http.clone(), identity, outbox);
        let first = session.join().await?;
        let lanes = Lanes { ordered: ordered.1, acknowledgements: acknowledgements.1 };
        let session = tokio::spawn(session.run(first, lanes));
        let lanes = Lanes { ordered: ordered.0, acknowledgements: acknowledgements.0 };
        self.joined = Some(Joined { lanes, events, session, subscription: 0 });
        Ok(())
    }

    fn send(&mut self, call: Call) {
        if let Some(Joined { lanes, subscription, .. }) = &self.joined {
            let lane = if matches!(call, Call::Acknowledge(_)) { &lanes.acknowledgements } else { &lanes.ordered };
            // If the session has ended, `events` is about to say why.
            let _ = lane.send((*subscription, call));
        }
    }

    async fn events(&mut self) -> Result<Vec<Event>, ClusterError> {
        let ended = || ClusterError::Unusable("the connection to Mesos has ended".into());
        let joined = self.joined.as_mut().ok_or_else(ended)?;
        let mut events = Vec::new();
        if joined.events.recv_many(&mut events, 10_000).await == 0 {
            let result = (&mut joined.session).await;
            self.joined = None;
            return Err(result.ok().and_then(Result::err).unwrap_or_else(ended));
        }
        joined.subscription += events.iter().filter(|event| matches!(event, Event::Connected { .. })).count() as u64;
        Ok(events)
    }

    async fn close(&mut self, parting: Parting) -> Result<(), ClusterError> {
        let Some(Joined { lanes, mut session, .. }) = self.joined.take() else { return Ok(()) };
        drop(lanes);
        let patience = if parting == Parting::Leave { Duration::from_secs(2) } else { self.config.patience };
        let drained = tokio::time::timeout(patience, &mut session).await;
        session.abort();
        match (parting, drained) {
            (Parting::Leave, _) => Ok(()),
            (Parting::TearDown, Ok(Ok(subscription))) => Ok(subscription?.tear_down().await?),
            (Parting::TearDown, _) => Err(ClusterError::Unusable("no master could be reached".into())),
        }
    }

    async fn output(&self, attempt: &Attempt, stream: Stream, offset: u64) -> Result<Option<Chunk>, ClusterError> {
        Ok(sandbox::read(&self.http, &self.config, attempt, stream, offset).await?)
    }
}

impl From<Failure> for ClusterError {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Fatal(error) => error,
            other => Self::Unusable(other.to_string()),
        }
    }
}

impl wire::Text {
    pub fn of(value: impl ToString) -> Self {
        Self { value: value.to_string() }
    }
}
