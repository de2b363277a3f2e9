//! The routes, and who may use them.
//!
//! The token is only ever taken from a header. A browser sends no such header by itself, so no other site can act
//! through it.

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, FromRequestParts, Path, Query, Request, State};
use axum::http::StatusCode;
use axum::http::header::{self, HeaderMap, HeaderName, HeaderValue};
use axum::http::request::Parts;
use axum::middleware::{Next, from_fn_with_state, map_response};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use bytes::Bytes;
use serde::Deserialize;
use serde_json::json;

use super::desk::Answer;
use super::{Command, Desk, Refusal, Summary, metrics, openapi, page, prune_until};
use crate::clock::Clock;
use crate::cluster::Stream;
use crate::engine::{AttemptId, Counts, Engine};
use crate::input::MAX_FILE_BYTES;
use crate::placement::RunId;
use crate::report::{self, Format, Table};
use crate::text::quoted;
use crate::units::{Span, Time, Watts};
use crate::web::Token;

const MOST_PER_PAGE: u32 = 1000;
const MAX_KEY_BYTES: usize = 255;
/// For any body but a workload.
const MAX_SMALL_BODY: usize = 4096;
pub const SIZE_HEADER: &str = "wattpack-size";

type At = State<Arc<Desk>>;

/// With no guard, for a client in the same process.
pub(super) fn routes(desk: Arc<Desk>) -> Router {
    let api = Router::new()
        .route("/runs", get(list).merge(post(submit).layer(DefaultBodyLimit::max(MAX_FILE_BYTES as usize))))
        .route("/runs/{run}", get(async |State(desk): At, run: Run| desk.run(run.0).await.map(Json)))
        .route("/runs/{run}/status", get(async |State(desk): At, run: Run| desk.status(run.0).await.map(Json)))
        .route("/runs/{run}/tasks", get(tasks))
        .route("/runs/{run}/why", get(why))
        .route("/runs/{run}/logs", get(logs))
        .route("/runs/{run}/cancel", post(cancel))
        .route("/runs/{run}/summary", get(summary))
        .route("/runs/{run}/report", get(report))
        .route("/attempts/{attempt}/output", get(output))
        .route("/budget", get(async |State(desk): At| desk.look(Engine::power).await.map(Json)).put(budget))
        .route("/hosts", get(hosts))
        .route("/hosts/forget", post(forget))
        .route("/projects", get(projects))
        .route("/prune", post(prune))
        .route("/openapi.json", get(async || Json(openapi())))
        .fallback(async || Refusal::not_found("there is no such path: see /api/v1/openapi.json"));
    Router::new()
        .nest("/api/v1", api)
        .layer(DefaultBodyLimit::max(MAX_SMALL_BODY))
        .layer(map_response(as_json))
        .with_state(desk)
}

pub fn api_router(desk: Arc<Desk>, token: Token) -> Router {
    routes(desk).layer(from_fn_with_state(token, guard))
}

/// The API, the page, and what a monitor asks for.
pub fn service_router(desk: Arc<Desk>, token: Token) -> Router {
    let ready = async |State(desk): At| match desk.intake.as_ref().is_some_and(|intake| intake.pulse().is_ready) {
        true => (StatusCode::OK, "ready\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "not subscribed, or unable to start tasks\n"),
    };
    let (for_page, for_metrics) = (token.clone(), token.clone());
    Router::new()
        .route("/page", get(page::body).layer(from_fn_with_state(token.clone(), guard)))
        .route("/", get(async move |headers: HeaderMap| page::shell(for_page.is_shown_in(&headers))))
        .route("/page.js", get(page::script))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route(
            "/metrics",
            get(async move |State(desk): At, headers: HeaderMap| {
                metrics::of(&desk, for_metrics.is_shown_in(&headers)).await
            }),
        )
        .with_state(desk.clone())
        .merge(api_router(desk, token))
        .layer(map_response(harden))
}

async fn guard(State(token): State<Token>, request: Request, next: Next) -> Response {
    if !token.is_shown_in(request.headers()) {
        let refusal = Refusal::new(
            StatusCode::UNAUTHORIZED,
            "the token is missing or wrong: it is in the file `token` in the scheduler's state folder",
        );
        return ([(header::WWW_AUTHENTICATE, "Bearer")], refusal).into_response();
    }
    let length =
        request.headers().get(header::CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse::<u64>().ok());
    if length > Some(MAX_FILE_BYTES) {
        return Refusal::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the body is larger than the limit of {} MiB", MAX_FILE_BYTES >> 20),
        )
        .into_response();
    }
    next.run(request).await
}

async fn harden(mut response: Response) -> Response {
    let policy = "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'unsafe-inline'; form-action 'none'; frame-ancestors 'none'";
    let headers = [
        (header::CONTENT_SECURITY_POLICY, policy),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

/// axum refuses a malformed request in plain text.
async fn as_json(response: Response) -> Response {
    let is_json = response.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind == "application/json");
    if !response.status().is_client_error() || is_json {
        return response;
    }
    let (status, text) =
        (response.status(), axum::body::to_bytes(response.into_body(), MAX_SMALL_BODY).await.unwrap_or_default());
    Refusal::new(status, if text.is_empty() { status.to_string() } else { String::from_utf8_lossy(&text).into() })
        .into_response()
}

/// A run's number in a path, or `None` for `latest`.
struct Run(Option<RunId>);

impl<S: Send + Sync> FromRequestParts<S> for Run {
    type Rejection = Refusal;
    async fn from_request_parts(parts: &mut Parts, state: &S) -> Answer<Self> {
        let Path(word) = Path::<String>::from_request_parts(parts, state).await.map_err(Refusal::bad)?;
        let number = (word != "latest").then(|| word.parse()).transpose();
        number
            .map(Self)
            .map_err(|_| Refusal::not_found(format!("{} is neither a run's number nor `latest`", quoted(&word))))
    }
}

fn page_size(limit: Option<u32>) -> u32 {
    limit.unwrap_or(100).clamp(1, MOST_PER_PAGE)
}

macro_rules! query {
    ($name:ident { $($field:ident: $kind:ty),* }) => {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct $name { $($field: $kind),* }
    };
}

query!(Listing { before: Option<RunId>, limit: Option<u32>, unfinished: Option<bool> });

async fn list(State(desk): At, Query(listing): Query<Listing>) -> Answer<impl IntoResponse> {
    desk.runs(listing.before, page_size(listing.limit), listing.unfinished == Some(true)).await.map(Json)
}

query!(Naming { name: Option<String> });

async fn submit(
    State(desk): At,
    Query(Naming { name }): Query<Naming>,
    headers: HeaderMap,
    body: Bytes,
) -> Answer<impl IntoResponse> {
    let key = headers
        .get("idempotency-key")
        .map(|key| key.to_str().ok().filter(|key| (1..=MAX_KEY_BYTES).contains(&key.len())).map(Into::into));
    let key = key
        .map(|key| {
            key.ok_or_else(|| Refusal::bad(format!("an Idempotency-Key is 1 to {MAX_KEY_BYTES} characters of ASCII")))
        })
        .transpose()?;
    let name = name.map_or_else(|| "submission".into(), |name| name.chars().take(1024).collect());
    let (run, is_new) = desk.submit(name, body, key).await?;
    let status = if is_new { StatusCode::CREATED } else { StatusCode::OK };
    Ok((status, [(header::LOCATION, format!("/api/v1/runs/{run}"))], Json(json!({"run": run, "created": is_new}))))
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Having {
    Waiting,
    Running,
    Failed,
}

query!(Paging { from: Option<u32>, limit: Option<u32>, with: Option<Having> });

async fn tasks(State(desk): At, run: Run, Query(paging): Query<Paging>) -> Answer<impl IntoResponse> {
    let chosen: fn(Counts) -> bool = match paging.with {
        None => |_| true,
        Some(Having::Waiting) => |counts| counts.waiting > 0,
        Some(Having::Running) => |counts| counts.running > 0,
        Some(Having::Failed) => |counts| counts.failed > 0,
    };
    desk.tasks(run.0, paging.from.unwrap_or(0), page_size(paging.limit) as usize, chosen).await.map(Json)
}

query!(OneTask { task: String, attempts: Option<u32> });

async fn why(State(desk): At, run: Run, Query(one): Query<OneTask>) -> Answer<impl IntoResponse> {
    desk.why(run.0, one.task, one.attempts).await.map(Json)
}

async fn logs(State(desk): At, run: Run, Query(one): Query<OneTask>) -> Answer<impl IntoResponse> {
    let why = desk.why(run.0, one.task, one.attempts.or(Some(MOST_PER_PAGE))).await?;
    Ok(Json(json!({"task": why.status.task, "attempts": desk.tails(&why).await?})))
}

query!(AnyTask { task: Option<String> });

async fn cancel(State(desk): At, run: Run, Query(AnyTask { task }): Query<AnyTask>) -> Answer<impl IntoResponse> {
    let run = run
        .0
        .ok_or_else(|| Refusal::bad("give the number of the run to cancel, since the latest may be somebody else's"))?;
    if desk.info(Some(run)).await?.ended.is_none() {
        desk.obey(Command::Cancel { run, task }).await?;
    }
    desk.run(Some(run)).await.map(Json)
}

query!(Detail { attempts: Option<bool> });

async fn summary(State(desk): At, run: Run, Query(detail): Query<Detail>) -> Answer<impl IntoResponse> {
    let runtime = tokio::runtime::Handle::current();
    let body = desk.with_history(run.0, move |info, history, cluster| {
        let summary = Summary { run: Some(info.id), ..runtime.block_on(Summary::of(history, cluster))? };
        let json = if detail.attempts == Some(false) {
            serde_json::to_vec(&summary)
        } else {
            serde_json::to_vec(&summary.with_attempts(history))
        };
        json.map_err(Refusal::unavailable)
    });
    Ok(([(header::CONTENT_TYPE, "application/json")], body.await?))
}

query!(Form { format: Option<Format>, only: Option<Table> });

async fn report(State(desk): At, run: Run, Query(Form { format, only }): Query<Form>) -> Answer<impl IntoResponse> {
    let format = format.unwrap_or(if only.is_some() { Format::Csv } else { Format::Html });
    let body = desk.with_history(run.0, move |info, history, _| {
        let (title, mut body) = (format!("Run {} of {} on {}", info.id, info.file, info.place()), Vec::new());
        report::write(&mut body, format, only, &title, history).map(|()| body).map_err(Refusal::unavailable)
    });
    Ok((
        [(
            header::CONTENT_TYPE,
            if format == Format::Csv { "text/csv; charset=utf-8" } else { "text/html; charset=utf-8" },
        )],
        body.await?,
    ))
}

query!(Place { stream: Option<Stream>, offset: Option<u64> });

async fn output(
    State(desk): At,
    Path(attempt): Path<AttemptId>,
    Query(place): Query<Place>,
) -> Answer<impl IntoResponse> {
    let chunk = desk.output(attempt, place.stream.unwrap_or_default(), place.offset.unwrap_or(0)).await?;
    Ok(([(HeaderName::from_static(SIZE_HEADER), chunk.size)], chunk.data))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewBudget {
    /// It must be there, so that an empty body lifts no budget.
    #[serde(deserialize_with = "Option::deserialize")]
    watts: Option<Watts>,
}

async fn budget(State(desk): At, body: Bytes) -> Answer<impl IntoResponse> {
    let NewBudget { watts } = serde_json::from_slice(&body).map_err(Refusal::bad)?;
    desk.obey(Command::Budget(watts)).await?;
    desk.look(Engine::power).await.map(Json)
}

query!(Stretch { from: Option<usize>, limit: Option<u32> });

async fn hosts(State(desk): At, Query(stretch): Query<Stretch>) -> Answer<impl IntoResponse> {
    let (from, limit) = (stretch.from.unwrap_or(0), page_size(stretch.limit) as usize);
    let (hosts, all): (Vec<_>, _) =
        desk.look(move |engine| (engine.hosts().skip(from).take(limit).collect(), engine.hosts().len())).await?;
    Ok(Json(json!({"hosts": hosts, "next_from": Some(from.saturating_add(limit)).filter(|&next| next < all)})))
}

async fn projects(State(desk): At) -> Answer<impl IntoResponse> {
    Ok(Json(json!({"projects": desk.look(Engine::projects).await?})))
}

query!(OneHost { host: String });

async fn forget(State(desk): At, Query(OneHost { host }): Query<OneHost>) -> Answer<impl IntoResponse> {
    desk.obey(Command::Forget { host }).await?;
    desk.look(Engine::power).await.map(Json)
}

query!(Age { older_than: Span });

async fn prune(State(desk): At, Query(Age { older_than }): Query<Age>) -> Answer<impl IntoResponse> {
    let time = Time(Clock::start().now().0 - older_than.thousandths());
    Ok(Json(json!({"pruned": prune_until(&desk.state, desk.line.as_ref(), time).await?})))
}
