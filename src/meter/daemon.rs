//! `wattpack meter`: serves one host's readings, and holds a cap for as long as its lease is renewed.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, put};
use axum::{Json, Router};
use serde::{Deserialize, Serialize};

use super::limits::Limits;
use super::{Counter, Nvml, Rapl};
use crate::power::UNCAPPED;
use crate::units::Span;
use crate::web::{Metrics, Token};

/// Counters are read no more often than this. Finer readings can give away what other users compute.
const RESOLUTION: Duration = Duration::from_millis(100);
const LONGEST_LEASE: Span = Span::whole(600);

/// The body of `PUT /cap`.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lease {
    pub percent: f64,
    pub seconds: Span,
}

#[derive(Clone)]
pub struct Daemon {
    token: Option<Token>,
    inner: Arc<Mutex<Inner>>,
}

struct Inner {
    rapl: Option<Rapl>,
    nvml: Option<Nvml>,
    limits: Limits,
    began: Instant,
    read: Option<Instant>,
    /// By zone: the counter as it was last read, and the joules since the start, which do not wrap.
    zones: BTreeMap<String, (Counter, f64)>,
    cap: Option<(f64, Instant)>,
}

type Refusal = (StatusCode, String);

impl Daemon {
    /// Restores any limits that a killed daemon left in `state`. Without a `token` it caps nothing.
    pub fn start(powercap: &Path, state: &Path, token: Option<Token>) -> Result<Self, String> {
        let (rapl, nvml) = (Rapl::find(powercap), Nvml::load());
        let limits = Limits::new(rapl.clone().ok(), state);
        if limits.restore()? {
            tracing::info!("restored the limits that an earlier cap had replaced");
        }
        if let (Err(rapl), Err(nvml)) = (&rapl, &nvml) {
            return Err(format!("there is nothing to measure: {rapl}, and {nvml}"));
        }
        let (rapl, nvml) =
            (rapl.inspect_err(|cause| tracing::warn!("measuring only the GPUs: {cause}")).ok(), nvml.ok());
        let inner = Inner { rapl, nvml, limits, began: Instant::now(), read: None, zones: BTreeMap::new(), cap: None };
        Ok(Self { token, inner: Arc::new(Mutex::new(inner)) })
    }

    fn inner(&self) -> MutexGuard<'_, Inner> {
        self.inner.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn router(&self) -> Router {
        let routes = Router::new().route("/metrics", get(metrics)).route("/cap", put(cap));
        routes
            .layer(from_fn_with_state(self.clone(), guard))
            .layer(DefaultBodyLimit::max(1024))
            .with_state(self.clone())
    }

    /// Call it every second, so that no wrap is missed and no lease outlasts its time.
    pub fn tick(&self) {
        let mut inner = self.inner();
        let _ = inner.read_counters();
        if inner.cap.is_some_and(|(_, until)| until <= Instant::now()) {
            match inner.lift() {
                Ok(()) => tracing::info!("the cap has lapsed, and the earlier limits are back"),
                Err(cause) => tracing::warn!("the earlier limits cannot be restored: {cause}"),
            }
        }
    }

    pub fn lift(&self) -> Result<(), String> {
        self.inner().lift()
    }
}

impl Inner {
    fn lift(&mut self) -> Result<(), String> {
        self.limits.restore().map(|_| self.cap = None)
    }

    fn read_counters(&mut self) -> Result<(), String> {
        if self.read.is_some_and(|at| at.elapsed() < RESOLUTION) {
            return Ok(());
        }
        for (zone, counter) in self.rapl.as_ref().map(Rapl::dials).transpose()?.unwrap_or_default().counters {
            let (last, joules) = self.zones.entry(zone).or_insert((counter, 0.0));
            *joules += counter.since(std::mem::replace(last, counter)).unwrap_or(0.0);
        }
        self.read = Some(Instant::now());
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

async fn metrics(State(daemon): State<Daemon>) -> Result<Metrics, Refusal> {
    let (mut inner, mut metrics, unavailable) =
        (daemon.inner(), Metrics::default(), |cause| (StatusCode::SERVICE_UNAVAILABLE, cause));
    inner.read_counters().map_err(unavailable)?;
    let zones = inner.zones.iter().map(|(zone, (_, joules))| (zone.as_str(), *joules));
    metrics.counters("wattpack_meter_joules", "Energy of each RAPL package and its memory", "zone", zones);
    metrics.gauge(
        "wattpack_meter_gpu_watts",
        "Power of all GPUs",
        inner.nvml.as_ref().map(Nvml::watts).transpose().map_err(unavailable)?,
    );
    metrics.gauge(
        "wattpack_meter_seconds",
        "When the counters were read, from the start",
        inner.read.map(|at| (at - inner.began).as_secs_f64()),
    );
    metrics.gauge("wattpack_meter_most_watts", "What a cap of 100% allows the packages", inner.limits.most_watts());
    metrics.gauge("wattpack_meter_cap_percent", "The cap in force", inner.cap.map_or(UNCAPPED, |(percent, _)| percent));
    Ok(metrics)
}

async fn cap(State(daemon): State<Daemon>, Json(Lease { percent, seconds }): Json<Lease>) -> Result<(), Refusal> {
    if !(1.0..=UNCAPPED).contains(&percent) || seconds > LONGEST_LEASE {
        return Err((StatusCode::BAD_REQUEST, format!("a cap is from 1 to 100 percent, for at most {LONGEST_LEASE}")));
    }
    let mut inner = daemon.inner();
    // If the cap fails, it lapses at once.
    inner.cap = Some((percent, Instant::now()));
    let set = if percent < UNCAPPED { inner.limits.cap(percent) } else { inner.lift() };
    set.map_err(|cause| (StatusCode::INTERNAL_SERVER_ERROR, cause))?;
    inner.cap = inner.cap.map(|(percent, now)| (percent, now + seconds.into()));
    Ok(())
}
