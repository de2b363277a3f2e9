//! `wattpack meter`: serves one host's readings, and holds a cap for as long as its lease is renewed.

use anyhow::{Result, bail};
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, put};
use axum::{Json, Router};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::limits::RaplLimits;
use super::{MeterValues, Nvml, Rapl};
use crate::power::UNCAPPED;
use crate::units::Span;
use crate::web::{Metrics, Token};

/// Counters are read no more often than this. Finer readings can give away what other users compute.
const RESOLUTION: Duration = Duration::from_millis(100);
const MAX_LEASE: Span = Span::whole(600);

/// The body of `PUT /cap`.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Lease {
    pub percent: f64,
    pub seconds: Span,
}

#[derive(Clone)]
pub(crate) struct Daemon {
    token: Option<Token>,
    state: Arc<Mutex<DaemonState>>,
}

struct DaemonState {
    rapl: Option<Rapl>,
    nvml: Option<Nvml>,
    limits: RaplLimits,
    began: Instant,
    /// The counters as they were last read, and when.
    read: Option<(Instant, MeterValues)>,
    /// By zone, the joules since the start or the last reset. They do not wrap.
    zones: BTreeMap<String, f64>,
    cap: Option<(f64, Instant)>,
}

type HttpError = (StatusCode, String);

impl Daemon {
    /// Restores any limits that a killed daemon left in `folder`. Without a `token` it caps nothing.
    pub(crate) fn start(powercap: &Path, folder: &Path, token: Option<Token>) -> Result<Self> {
        let rapl = Rapl::find(powercap);
        let nvml = Nvml::load();
        let limits = RaplLimits::new(rapl.as_ref().ok().cloned(), folder);
        if limits.restore()? {
            tracing::info!("restored the limits that an earlier cap had replaced");
        }
        if let (Err(rapl), Err(nvml)) = (&rapl, &nvml) {
            bail!("there is nothing to measure: {rapl:#}, and {nvml:#}");
        }
        let rapl = rapl.inspect_err(|cause| tracing::warn!("measuring only the GPUs: {cause:#}")).ok();
        let nvml = nvml.ok().map(Nvml::warn_of_gaps);
        let state =
            DaemonState { rapl, nvml, limits, began: Instant::now(), read: None, zones: BTreeMap::new(), cap: None };
        Ok(Self { token, state: Arc::new(Mutex::new(state)) })
    }

    pub(crate) fn router(&self) -> Router {
        let routes = Router::new().route("/metrics", get(metrics)).route("/cap", put(cap));
        routes
            .layer(from_fn_with_state(self.clone(), guard))
            .layer(DefaultBodyLimit::max(1024))
            .with_state(self.clone())
    }

    /// Call it every second, so that no wrap is missed and no lease outlasts its time.
    pub(crate) fn tick(&self) {
        let mut state = self.state.lock();
        let _ = state.read_counters();
        if state.cap.is_some_and(|(_, until)| until <= Instant::now()) {
            match state.lift() {
                Ok(()) => tracing::info!("the cap has lapsed, and the earlier limits are back"),
                Err(cause) => tracing::warn!("the earlier limits cannot be restored: {cause:#}"),
            }
        }
    }

    pub(crate) fn lift(&self) -> Result<()> {
        self.state.lock().lift()
    }
}

impl DaemonState {
    fn lift(&mut self) -> Result<()> {
        self.limits.restore().map(|_| self.cap = None)
    }

    fn read_counters(&mut self) -> Result<()> {
        if self.read.as_ref().is_some_and(|(at, _)| at.elapsed() < RESOLUTION) {
            return Ok(());
        }
        let values = self.rapl.as_ref().map(Rapl::values).transpose()?.unwrap_or_default();
        let (then, earlier) =
            self.read.replace((Instant::now(), values.clone())).unwrap_or((Instant::now(), values.clone()));
        match values.joules_since(&earlier, then.elapsed().as_secs_f64()) {
            Ok(added) => {
                for (zone, joules) in added.into_iter().flatten() {
                    *self.zones.entry(zone.into()).or_default() += joules;
                }
            }
            // Counters that go down tell every reader that this interval is unknown.
            Err(cause) => {
                tracing::warn!("{cause}: the counters start again from 0");
                self.zones.values_mut().for_each(|joules| *joules = 0.0);
            }
        }
        Ok(())
    }
}

async fn guard(State(daemon): State<Daemon>, request: Request, next: Next) -> Response {
    match &daemon.token {
        Some(token) if !token.is_shown_in(request.headers()) => {
            (StatusCode::UNAUTHORIZED, "a bearer token is needed").into_response()
        }
        None if request.uri().path() == "/cap" => {
            (StatusCode::CONFLICT, "this meter has no --token-file, and so caps nothing").into_response()
        }
        _ => next.run(request).await,
    }
}

async fn metrics(State(daemon): State<Daemon>) -> Result<Metrics, HttpError> {
    let mut state = daemon.state.lock();
    let mut metrics = Metrics::default();
    let unavailable = |cause| (StatusCode::SERVICE_UNAVAILABLE, format!("{cause:#}"));
    state.read_counters().map_err(unavailable)?;
    let zones = state.zones.iter().map(|(zone, joules)| (zone.as_str(), *joules));
    metrics.counters("wattpack_meter_joules", "Energy of each RAPL package and its memory", "zone", zones);
    metrics.gauge(
        "wattpack_meter_gpu_watts",
        "Power of all GPUs",
        state.nvml.as_ref().map(Nvml::watts).transpose().map_err(unavailable)?,
    );
    metrics.gauge(
        "wattpack_meter_seconds",
        "When the counters were read, from the start",
        state.read.as_ref().map(|(at, _)| (*at - state.began).as_secs_f64()),
    );
    metrics.gauge("wattpack_meter_most_watts", "What a cap of 100% allows the packages", state.limits.max_watts());
    metrics.gauge("wattpack_meter_cap_percent", "The cap in force", state.cap.map_or(UNCAPPED, |(percent, _)| percent));
    Ok(metrics)
}

async fn cap(State(daemon): State<Daemon>, Json(Lease { percent, seconds }): Json<Lease>) -> Result<(), HttpError> {
    if !(1.0..=UNCAPPED).contains(&percent) || seconds > MAX_LEASE {
        return Err((StatusCode::BAD_REQUEST, format!("a cap is from 1 to 100 percent, for at most {MAX_LEASE}")));
    }
    let mut state = daemon.state.lock();
    // If the cap fails, it lapses at once.
    state.cap = Some((percent, Instant::now()));
    let set = if percent < UNCAPPED { state.limits.cap(percent) } else { state.lift() };
    set.map_err(|cause| (StatusCode::INTERNAL_SERVER_ERROR, format!("{cause:#}")))?;
    state.cap = state.cap.map(|(percent, now)| (percent, now + seconds.into()));
    Ok(())
}
