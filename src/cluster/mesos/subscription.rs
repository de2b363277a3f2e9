//! One subscription: how it is made, the stream of events that it opens, and the calls that go with it.

use anyhow::anyhow;
use std::time::Duration;

use prost::Message;
use reqwest::header::HeaderValue;
use reqwest::{Response, StatusCode};

use super::http::{CALL_TIMEOUT, MesosError, Peer, STREAM_ID};
use super::recordio::Decoder;
use super::wire::call::{Body, Kind};
use super::wire::framework::{Capability, capability};
use super::{MesosSettings, wire};
use crate::cluster::Identity;
use crate::text::{abridged, quoted};

const PATH: &str = "api/v1/scheduler";
const TAG_LABEL: &str = "wattpack_state";
/// How long the master keeps our tasks running while no scheduler is connected.
const FAILOVER_SECONDS: f64 = 30.0 * 24.0 * 3600.0;
const MISSED_HEARTBEATS: f64 = 5.0;

/// Why a subscription has ended, or was never made.
#[derive(Debug)]
pub(super) enum SubscriptionEnd {
    Failed(MesosError),
    /// The framework id is no longer valid.
    FrameworkRemoved,
}

impl From<MesosError> for SubscriptionEnd {
    fn from(failure: MesosError) -> Self {
        Self::Failed(failure)
    }
}

pub(super) struct Subscription {
    pub sender: CallSender,
    pub stream: EventStream,
}

pub(super) struct CallSender {
    pub master: Peer,
    pub framework: String,
    stream_id: HeaderValue,
}

pub(super) struct EventStream {
    master: Peer,
    response: Response,
    decoder: Decoder,
    /// A live master is never silent for this long.
    timeout: Duration,
}

impl Subscription {
    pub(super) async fn open(
        mut master: Peer,
        settings: &MesosSettings,
        identity: &Identity,
    ) -> Result<Self, SubscriptionEnd> {
        let id = identity.framework.as_ref().map(wire::Text::of);
        let body = Body::Subscribe(wire::call::Subscribe { framework: framework_info(settings, identity) });
        let call = wire::Call { framework: id, kind: Some(Kind::Subscribe.into()), body: Some(body) };
        let response = master.post_to_leader(PATH, &call).await?;
        match response.status() {
            StatusCode::OK => {}
            StatusCode::UNAUTHORIZED => return Err(master.unauthorized().into()),
            StatusCode::BAD_REQUEST | StatusCode::FORBIDDEN => {
                return Err(MesosError::fatal(master.error_text(response).await).into());
            }
            _ => return Err(MesosError::Transient(anyhow!(master.error_text(response).await)).into()),
        }
        let stream_id = response.headers().get(STREAM_ID).cloned();
        let mut stream =
            EventStream { master: master.clone(), response, decoder: Decoder::default(), timeout: CALL_TIMEOUT };
        let (wire::event::Body::Subscribed(subscribed), Some(stream_id)) = (stream.next().await?, stream_id) else {
            return Err(
                MesosError::Transient(anyhow!("{} did not confirm the subscription", master.root.authority())).into()
            );
        };
        let heartbeat = subscribed.heartbeat_seconds.filter(|seconds| (0.01..3600.0).contains(seconds)).unwrap_or(15.0);
        stream.timeout = Duration::from_secs_f64(heartbeat * MISSED_HEARTBEATS);
        Ok(Self { sender: CallSender { master, framework: subscribed.framework.value, stream_id }, stream })
    }

    pub(super) async fn tear_down(self) -> Result<(), MesosError> {
        match self.sender.call(Kind::Teardown, None).await? {
            CallOutcome::Accepted => Ok(()),
            CallOutcome::Refused(text) => Err(MesosError::Transient(anyhow!(text))),
        }
    }
}

fn framework_info(settings: &MesosSettings, identity: &Identity) -> wire::Framework {
    use capability::Kind::{GpuResources, MultiRole, PartitionAware, RegionAware, ReservationRefinement};
    let capabilities = [GpuResources, MultiRole, PartitionAware, RegionAware, ReservationRefinement];
    wire::Framework {
        user: settings.user.clone(),
        name: settings.name.clone(),
        id: identity.framework.as_ref().map(wire::Text::of),
        failover_seconds: Some(FAILOVER_SECONDS),
        checkpoint: Some(true),
        principal: settings.security.master.as_ref().map(|credentials| credentials.principal.clone()),
        capabilities: capabilities.map(|kind| Capability { kind: Some(kind.into()) }).into(),
        labels: Some(wire::Labels { pairs: vec![tag_label(identity)] }),
        roles: vec![settings.role.clone()],
    }
}

fn tag_label(identity: &Identity) -> wire::Pair {
    wire::Pair { key: TAG_LABEL.into(), value: Some(identity.tag.clone()) }
}

/// The frameworks on a master that are ours, or have our name.
#[derive(Default)]
pub(super) struct KnownFrameworks {
    pub ours: Option<String>,
    /// The oldest framework that has our name and is not ours.
    pub rival: Option<Rival>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rival {
    pub id: String,
    connected: bool,
}

impl KnownFrameworks {
    pub(super) async fn find(master: &Peer, settings: &MesosSettings, identity: &Identity) -> Result<Self, MesosError> {
        let answer = master.ask(wire::query::Kind::GetFrameworks).await?;
        let mut found = Self::default();
        for known in answer.and_then(|answer| answer.frameworks).unwrap_or_default().known {
            let Some(id) = known.info.id.map(|id| id.value) else { continue };
            let tagged = known.info.labels.is_some_and(|labels| labels.pairs.contains(&tag_label(identity)));
            if identity.framework.as_ref().map_or(tagged, |ours| *ours == id) {
                found.ours = Some(id);
            } else if known.info.name == settings.name {
                found.rival = found.rival.take().into_iter().chain([Rival { id, connected: known.connected }]).min();
            }
        }
        Ok(found)
    }
}

impl Rival {
    pub(super) fn refusal(&self, master: &Peer, settings: &MesosSettings) -> MesosError {
        MesosError::fatal(format!(
            "a framework named {} is already on this master ({}), and a second would double the work and the budget.\n\
             To go on with that run, use `wattpack run` or `wattpack cancel` with the --state that it was started in.\n\
             If that folder is lost, this ends the framework and its tasks: curl -d frameworkId={} {}teardown\n\
             To run beside it, pass another --name.",
            quoted(&settings.name),
            if self.connected { "connected" } else { "disconnected" },
            abridged(&self.id, 100),
            master.root
        ))
    }
}

pub(super) enum CallOutcome {
    Accepted,
    /// The master will never take this call, for the reason in its own words.
    Refused(String),
}

impl CallSender {
    /// An error leaves it in doubt whether the call has arrived.
    pub(super) async fn call(&self, kind: Kind, body: Option<Body>) -> Result<CallOutcome, MesosError> {
        tracing::debug!("sending {}", kind.as_str_name());
        let call = wire::Call { framework: Some(wire::Text::of(&self.framework)), kind: Some(kind.into()), body };
        let response = self.master.post(PATH, &call, Some(&self.stream_id)).await?;
        let status = response.status();
        if status == StatusCode::ACCEPTED {
            return Ok(CallOutcome::Accepted);
        }
        let error_text = self.master.error_text(response).await;
        let stale =
            ["framework cannot be found", "stream id"].iter().any(|sign| error_text.to_lowercase().contains(sign));
        match status {
            StatusCode::UNAUTHORIZED => Err(self.master.unauthorized()),
            StatusCode::BAD_REQUEST if !stale => Ok(CallOutcome::Refused(error_text)),
            _ => Err(MesosError::Transient(anyhow!(error_text))),
        }
    }
}

impl EventStream {
    /// The next event that we have a use for.
    pub(super) async fn next(&mut self) -> Result<wire::event::Body, SubscriptionEnd> {
        let broken = |cause: anyhow::Error| MesosError::Transient(cause.context("the event stream is broken"));
        loop {
            let Some(record) = self.decoder.pop().map_err(|error| broken(error.into()))? else {
                let chunk = self.master.chunk(&mut self.response, self.timeout).await?;
                self.decoder
                    .push(&chunk.ok_or_else(|| MesosError::Transient(anyhow!("the master closed the event stream")))?);
                continue;
            };
            match wire::Event::decode(record).map_err(|error| broken(error.into()))?.body {
                Some(wire::event::Body::Error(error)) => return Err(end_for(&error.value)),
                Some(body) => return Ok(body),
                None => {}
            }
        }
    }
}

/// An ERROR event has no code, only text.
fn end_for(error: &str) -> SubscriptionEnd {
    if error.contains("Framework has been removed") {
        SubscriptionEnd::FrameworkRemoved
    } else if error.contains("Framework failed over") {
        MesosError::fatal("another scheduler has taken over this framework, so this one steps down").into()
    } else {
        MesosError::fatal(format!("the master refused the framework: {}", abridged(error, 500))).into()
    }
}
