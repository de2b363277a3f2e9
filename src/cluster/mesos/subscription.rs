//! One subscription: how it is made, the stream of events that it opens, and the calls that go with it.

use std::time::Duration;

use prost::Message;
use reqwest::header::HeaderValue;
use reqwest::{Response, StatusCode};

use super::http::{CALL_TIMEOUT, Failure, STREAM_ID, Server};
use super::recordio::Decoder;
use super::wire::call::{Body, Kind};
use super::wire::framework::{Capability, capability};
use super::{Config, wire};
use crate::cluster::Identity;
use crate::text::{abridged, quoted};

const PATH: &str = "api/v1/scheduler";
const TAG_LABEL: &str = "wattpack_state";
/// How long the master keeps our tasks running while no scheduler is connected.
const FAILOVER_SECONDS: f64 = 30.0 * 24.0 * 3600.0;
const MISSED_HEARTBEATS: f64 = 5.0;

/// Why a subscription has ended, or was never made.
#[derive(Debug)]
pub(super) enum Break {
    Failed(Failure),
    /// The framework id is no longer valid.
    Retired,
}

impl From<Failure> for Break {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

pub(super) struct Subscription {
    pub caller: Caller,
    pub stream: EventStream,
}

pub(super) struct Caller {
    pub master: Server,
    pub framework: String,
    stream_id: HeaderValue,
}

pub(super) struct EventStream {
    master: Server,
    response: Response,
    decoder: Decoder,
    /// The longest silence that a live master keeps.
    patience: Duration,
}

impl Subscription {
    pub async fn open(mut master: Server, config: &Config, identity: &Identity) -> Result<Self, Break> {
        let id = identity.framework.as_ref().map(wire::Text::of);
        let body = Body::Subscribe(wire::call::Subscribe { framework: framework_info(config, identity) });
        let call = wire::Call { framework: id, kind: Some(Kind::Subscribe.into()), body: Some(body) };
        let response = master.post_to_leader(PATH, &call).await?;
        match response.status() {
            StatusCode::OK => {}
            StatusCode::UNAUTHORIZED => return Err(master.unauthorized().into()),
            StatusCode::BAD_REQUEST | StatusCode::FORBIDDEN => {
                return Err(Failure::fatal(master.complaint(response).await).into());
            }
            _ => return Err(Failure::Passing(master.complaint(response).await).into()),
        }
        let stream_id = response.headers().get(STREAM_ID).cloned();
        let mut stream =
            EventStream { master: master.clone(), response, decoder: Decoder::default(), patience: CALL_TIMEOUT };
        let (wire::event::Body::Subscribed(subscribed), Some(stream_id)) = (stream.next().await?, stream_id) else {
            return Err(
                Failure::Passing(format!("{} did not confirm the subscription", master.root.authority())).into()
            );
        };
        let heartbeat = subscribed.heartbeat_seconds.filter(|seconds| (0.01..3600.0).contains(seconds)).unwrap_or(15.0);
        stream.patience = Duration::from_secs_f64(heartbeat * MISSED_HEARTBEATS);
        Ok(Self { caller: Caller { master, framework: subscribed.framework.value, stream_id }, stream })
    }

    pub async fn tear_down(self) -> Result<(), Failure> {
        self.caller.call(Kind::Teardown, None).await?.map_err(Failure::Passing)
    }
}

fn framework_info(config: &Config, identity: &Identity) -> wire::Framework {
    use capability::Kind::{GpuResources, MultiRole, PartitionAware, RegionAware, ReservationRefinement};
    let capabilities = [GpuResources, MultiRole, PartitionAware, RegionAware, ReservationRefinement];
    wire::Framework {
        user: config.user.clone(),
        name: config.name.clone(),
        id: identity.framework.as_ref().map(wire::Text::of),
        failover_seconds: Some(FAILOVER_SECONDS),
        checkpoint: Some(true),
        principal: config.security.master.as_ref().map(|credentials| credentials.principal.clone()),
        capabilities: capabilities.map(|kind| Capability { kind: Some(kind.into()) }).into(),
        labels: Some(wire::Labels { pairs: vec![tag_label(identity)] }),
        roles: vec![config.role.clone()],
    }
}

fn tag_label(identity: &Identity) -> wire::Pair {
    wire::Pair { key: TAG_LABEL.into(), value: Some(identity.tag.clone()) }
}

/// The frameworks on a master that are ours, or have our name.
#[derive(Default)]
pub(super) struct Namesakes {
    pub ours: Option<String>,
    /// The oldest of the others.
    pub twin: Option<Twin>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Twin {
    pub id: String,
    connected: bool,
}

impl Namesakes {
    pub async fn find(master: &Server, config: &Config, identity: &Identity) -> Result<Self, Failure> {
        let answer = master.ask(wire::query::Kind::GetFrameworks).await?;
        let mut found = Self::default();
        for known in answer.and_then(|answer| answer.frameworks).unwrap_or_default().known {
            let Some(id) = known.info.id.map(|id| id.value) else { continue };
            let tagged = known.info.labels.is_some_and(|labels| labels.pairs.contains(&tag_label(identity)));
            if identity.framework.as_ref().map_or(tagged, |ours| *ours == id) {
                found.ours = Some(id);
            } else if known.info.name == config.name {
                found.twin = found.twin.take().into_iter().chain([Twin { id, connected: known.connected }]).min();
            }
        }
        Ok(found)
    }
}

impl Twin {
    pub fn refusal(&self, master: &Server, config: &Config) -> Failure {
        Failure::fatal(format!(
            "a framework named {} is already on this master ({}), and a second would double the work and the budget.\n\
             To go on with that run, use `wattpack run` or `wattpack cancel` with the --state that it was started in.\n\
             If that folder is lost, this ends the framework and its tasks: curl -d frameworkId={} {}teardown\n\
             To run beside it, pass another --name.",
            quoted(&config.name),
            if self.connected { "connected" } else { "disconnected" },
            abridged(&self.id, 100),
            master.root
        ))
    }
}

impl Caller {
    /// The inner error is the master's word that it will never take this call. Any other failure leaves it in doubt.
    pub async fn call(&self, kind: Kind, body: Option<Body>) -> Result<Result<(), String>, Failure> {
        tracing::debug!("sending {}", kind.as_str_name());
        let call = wire::Call { framework: Some(wire::Text::of(&self.framework)), kind: Some(kind.into()), body };
        let response = self.master.post(PATH, &call, Some(&self.stream_id)).await?;
        let status = response.status();
        if status == StatusCode::ACCEPTED {
            return Ok(Ok(()));
        }
        let complaint = self.master.complaint(response).await;
        let stale =
            ["framework cannot be found", "stream id"].iter().any(|sign| complaint.to_lowercase().contains(sign));
        match status {
            StatusCode::UNAUTHORIZED => Err(self.master.unauthorized()),
            StatusCode::BAD_REQUEST if !stale => Ok(Err(complaint)),
            _ => Err(Failure::Passing(complaint)),
        }
    }
}

impl EventStream {
    /// The next event that we have a use for.
    pub async fn next(&mut self) -> Result<wire::event::Body, Break> {
        let broken = |cause: String| Failure::Passing(format!("the event stream is broken: {cause}"));
        loop {
            let Some(record) = self.decoder.pop().map_err(|error| broken(error.to_string()))? else {
                let chunk = self.master.chunk(&mut self.response, self.patience).await?;
                self.decoder.push(&chunk.ok_or_else(|| Failure::Passing("the master closed the event stream".into()))?);
                continue;
            };
            match wire::Event::decode(record).map_err(|error| broken(error.to_string()))?.body {
                Some(wire::event::Body::Error(error)) => return Err(meaning_of(&error.value)),
                Some(body) => return Ok(body),
                None => {}
            }
        }
    }
}

/// An ERROR event has no code, only text.
fn meaning_of(error: &str) -> Break {
    if error.contains("Framework has been removed") {
        Break::Retired
    } else if error.contains("Framework failed over") {
        Failure::fatal("another scheduler has taken over this framework, so this one steps down").into()
    } else {
        Failure::fatal(format!("the master refused the framework: {}", abridged(error, 500))).into()
    }
}
