//! Submitting runs, and looking into them.

use std::sync::Arc;

use axum::Json;
use axum::extract::{DefaultBodyLimit, Query, State};
use axum::http::StatusCode;
use axum::http::header::{self, HeaderMap};
use axum::response::IntoResponse;
use bytes::Bytes;
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::{OpenApiRouter, UtoipaMethodRouterExt};
use utoipa_axum::routes;

use super::parameters::{Api, RunPath, TaskQuery, page_size};
use crate::engine::{AttemptId, Counts};
use crate::input::MAX_FILE_BYTES;
use crate::report::{self, Format, Heading, Table};
use crate::service::caller::Caller;
use crate::service::submission::Submission;
use crate::service::summary::FullSummary;
use crate::service::views::TaskList;
use crate::service::{
    ApiError, ApiResult, ApiState, AttemptPage, RunDetails, RunList, RunView, Submitted, Summary, Why,
};

const MAX_KEY_BYTES: usize = 255;
const MAX_NAME_CHARS: usize = 1024;
const MAX_ATTEMPTS_PER_PAGE: u32 = 50_000;

pub(super) fn operations() -> OpenApiRouter<Arc<ApiState>> {
    OpenApiRouter::new()
        .routes(routes!(submit).layer(DefaultBodyLimit::max(MAX_FILE_BYTES as usize)))
        .routes(routes!(list_runs))
        .routes(routes!(get_run))
        .routes(routes!(get_status))
        .routes(routes!(list_tasks))
        .routes(routes!(why))
        .routes(routes!(list_attempts))
        .routes(routes!(get_summary))
        .routes(routes!(get_report))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct SubmitQuery {
    /// What the run's file is called
    name: Option<String>,
    /// A few words of your own for the run
    label: Option<String>,
}

/// Submit a workload. The answer comes once it is stored
#[utoipa::path(
    post,
    path = "/runs",
    params(SubmitQuery, ("Idempotency-Key" = Option<String>, Header, description = "The same key and workload give the same run")),
    request_body(content = ref("#/components/schemas/Workload"), content_type = "application/json"),
    responses(
        (status = CREATED, body = Submitted, description = "Done"),
        (status = OK, body = Submitted, description = "The key had already made this run"),
    ),
)]
async fn submit(
    State(api): Api,
    caller: Caller,
    Query(query): Query<SubmitQuery>,
    headers: HeaderMap,
    body: Bytes,
) -> ApiResult<impl IntoResponse> {
    let key = match headers.get("idempotency-key").map(|key| key.to_str()) {
        None => None,
        Some(Ok(key)) if (1..=MAX_KEY_BYTES).contains(&key.len()) => Some(key.into()),
        Some(_) => {
            return Err(ApiError::bad_request(format!(
                "an Idempotency-Key is 1 to {MAX_KEY_BYTES} characters of ASCII"
            )));
        }
    };
    let [name, label] =
        [query.name, query.label].map(|text| text.map(|text| text.chars().take(MAX_NAME_CHARS).collect()));
    let submitted =
        api.submit(caller, Submission { name: name.unwrap_or_else(|| "submission".into()), label, key, body }).await?;
    let status = if submitted.created { StatusCode::CREATED } else { StatusCode::OK };
    Ok((status, [(header::LOCATION, format!("/api/v1/runs/{}", submitted.run))], Json(submitted)))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct RunsQuery {
    /// Only runs with a lower number
    before: Option<u32>,
    limit: Option<u32>,
    unfinished: Option<bool>,
    /// Only those that you may steer
    own: Option<bool>,
}

/// List runs, the latest first
#[utoipa::path(get, path = "/runs", params(RunsQuery), responses((status = OK, body = RunList)))]
async fn list_runs(State(api): Api, caller: Caller, Query(query): Query<RunsQuery>) -> ApiResult<Json<RunList>> {
    let limit = page_size(query.limit);
    let infos = api
        .infos((query.own == Some(true)).then_some(&caller), query.before, limit, query.unfinished == Some(true))
        .await?;
    api.runs(infos, limit).await.map(Json)
}

/// A run's counts. This is the one to poll
#[utoipa::path(get, path = "/runs/{run}", params(RunPath), responses((status = OK, body = RunView)))]
async fn get_run(State(api): Api, path: RunPath) -> ApiResult<Json<RunView>> {
    api.run(path.run).await.map(Json)
}

/// A run with every task, and its energy
#[utoipa::path(get, path = "/runs/{run}/status", params(RunPath), responses((status = OK, body = RunDetails)))]
async fn get_status(State(api): Api, path: RunPath) -> ApiResult<Json<RunDetails>> {
    api.details(path.run).await.map(Json)
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum TaskFilter {
    Waiting,
    Running,
    Finished,
    Failed,
    NotRun,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct TasksQuery {
    /// A position in the workload
    from: Option<u32>,
    limit: Option<u32>,
    /// Only tasks that have such an instance
    #[param(inline)]
    with: Option<TaskFilter>,
}

/// A page of a run's tasks
#[utoipa::path(get, path = "/runs/{run}/tasks", params(RunPath, TasksQuery), responses((status = OK, body = TaskList)))]
async fn list_tasks(State(api): Api, path: RunPath, Query(query): Query<TasksQuery>) -> ApiResult<Json<TaskList>> {
    let is_chosen: fn(Counts) -> bool = match query.with {
        None => |_| true,
        Some(TaskFilter::Waiting) => |counts| counts.waiting > 0,
        Some(TaskFilter::Running) => |counts| counts.running > 0,
        Some(TaskFilter::Finished) => |counts| counts.finished > 0,
        Some(TaskFilter::NotRun) => |counts| counts.not_run > 0,
        Some(TaskFilter::Failed) => |counts| counts.failed > 0,
    };
    api.tasks(path.run, query.from.unwrap_or(0), page_size(query.limit) as usize, is_chosen).await.map(Json)
}

/// Why a task waits, and its attempts or the latest few
#[utoipa::path(get, path = "/runs/{run}/why", params(RunPath, TaskQuery), responses((status = OK, body = Why)))]
async fn why(State(api): Api, path: RunPath, Query(query): Query<TaskQuery>) -> ApiResult<Json<Why>> {
    api.why(path.run, query.task, query.attempts).await.map(Json)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct AttemptsQuery {
    /// An attempt's id
    #[param(value_type = Option<u64>)]
    from: Option<AttemptId>,
    limit: Option<u32>,
}

/// A page of a run's attempts, in the order of their launch
#[utoipa::path(get, path = "/runs/{run}/attempts", params(RunPath, AttemptsQuery), responses((status = OK, body = AttemptPage)))]
async fn list_attempts(
    State(api): Api,
    path: RunPath,
    Query(query): Query<AttemptsQuery>,
) -> ApiResult<Json<AttemptPage>> {
    let from = query.from.unwrap_or(0).min(i64::MAX.cast_unsigned());
    api.attempts(path.run, from, query.limit.unwrap_or(100).clamp(1, MAX_ATTEMPTS_PER_PAGE)).await.map(Json)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct SummaryQuery {
    /// `false` leaves the attempts out
    attempts: Option<bool>,
}

/// What `wattpack run --json` prints
#[utoipa::path(get, path = "/runs/{run}/summary", params(RunPath, SummaryQuery), responses((status = OK, body = FullSummary)))]
async fn get_summary(
    State(api): Api,
    path: RunPath,
    caller: Caller,
    Query(query): Query<SummaryQuery>,
) -> ApiResult<impl IntoResponse> {
    let runtime = tokio::runtime::Handle::current();
    let body = api.with_history(path.run, move |info, history, cluster| {
        // It has the last lines of failures.
        let cluster = cluster.filter(|_| caller.may_steer(info));
        let summary = Summary { run: Some(info.id), ..runtime.block_on(Summary::of(history, cluster))? };
        let json = match query.attempts {
            Some(false) => serde_json::to_vec(&summary),
            _ => serde_json::to_vec(&summary.with_attempts(history)),
        };
        json.map_err(ApiError::unavailable)
    });
    Ok(([(header::CONTENT_TYPE, "application/json")], body.await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct ReportQuery {
    #[param(inline)]
    format: Option<Format>,
    /// One table of the CSV
    #[param(inline)]
    only: Option<Table>,
}

/// The report, as a page or CSV
#[utoipa::path(
    get,
    path = "/runs/{run}/report",
    params(RunPath, ReportQuery),
    responses((status = OK, content(("text/html"), ("text/csv")))),
)]
async fn get_report(State(api): Api, path: RunPath, Query(query): Query<ReportQuery>) -> ApiResult<impl IntoResponse> {
    let format = query.format.unwrap_or(if query.only.is_some() { Format::Csv } else { Format::Html });
    let describe = api.settings.describe;
    let body = api.with_history(path.run, move |info, history, _| {
        let label = info.label.as_ref().map(|label| format!(": {label}")).unwrap_or_default();
        let heading = Heading {
            title: format!("Run {} of {} on {}{label}", info.id, info.file, info.place()),
            settings: describe(info),
        };
        let mut body = Vec::new();
        report::write(&mut body, format, query.only, &heading, history).map_err(ApiError::unavailable)?;
        Ok(body)
    });
    let media_type = if format == Format::Csv { "text/csv; charset=utf-8" } else { "text/html; charset=utf-8" };
    Ok(([(header::CONTENT_TYPE, media_type)], body.await?))
}
