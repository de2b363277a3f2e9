//! Attempts' output and files, which only their run's owner or an admin may read.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::HeaderName;
use axum::response::IntoResponse;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::parameters::{Api, MAX_PER_PAGE, RunPath, TaskQuery};
use crate::cluster::Stream;
use crate::engine::AttemptId;
use crate::service::caller::Caller;
use crate::service::views::TaskOutput;
use crate::service::{ApiResult, ApiState, FileList};

pub(crate) const SIZE_HEADER: &str = "wattpack-size";
pub(crate) const OFFSET_HEADER: &str = "wattpack-offset";

pub(super) fn operations() -> OpenApiRouter<Arc<ApiState>> {
    OpenApiRouter::new()
        .routes(routes!(get_logs))
        .routes(routes!(get_output))
        .routes(routes!(list_files))
        .routes(routes!(get_file))
}

/// The last 16 KiB of output of a task's latest 8 attempts
#[utoipa::path(get, path = "/runs/{run}/logs", params(RunPath, TaskQuery), responses((status = OK, body = TaskOutput)))]
async fn get_logs(
    State(api): Api,
    caller: Caller,
    path: RunPath,
    Query(query): Query<TaskQuery>,
) -> ApiResult<Json<TaskOutput>> {
    let why = api.why(path.run, query.task, query.attempts.or(Some(MAX_PER_PAGE))).await?;
    let attempts = api.tails(&caller, &why).await?;
    Ok(Json(TaskOutput { task: why.task.task, attempts }))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct OutputQuery {
    #[param(inline)]
    stream: Option<Stream>,
    /// In bytes
    offset: Option<u64>,
}

/// Some output from an offset on. The Wattpack-Size header has the size of it all, and Wattpack-Offset is higher than
/// was asked for if only the end has outlived the agent
#[utoipa::path(
    get,
    path = "/attempts/{attempt}/output",
    params(("attempt" = u64, Path, description = "An attempt's id"), OutputQuery),
    responses((status = OK, content(("application/octet-stream")))),
)]
async fn get_output(
    State(api): Api,
    Path(attempt): Path<AttemptId>,
    caller: Caller,
    Query(query): Query<OutputQuery>,
) -> ApiResult<impl IntoResponse> {
    let (offset, chunk) =
        api.output(&caller, attempt, query.stream.unwrap_or_default(), query.offset.unwrap_or(0)).await?;
    let headers = [(SIZE_HEADER, chunk.size), (OFFSET_HEADER, offset)];
    Ok((headers.map(|(name, value)| (HeaderName::from_static(name), value)), chunk.data))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct FolderQuery {
    /// From the top of the sandbox
    path: Option<String>,
}

/// What is in a folder of an attempt's sandbox, on Mesos
#[utoipa::path(
    get,
    path = "/attempts/{attempt}/files",
    params(("attempt" = u64, Path, description = "An attempt's id"), FolderQuery),
    responses((status = OK, body = FileList)),
)]
async fn list_files(
    State(api): Api,
    caller: Caller,
    Path(attempt): Path<AttemptId>,
    Query(query): Query<FolderQuery>,
) -> ApiResult<Json<FileList>> {
    Ok(Json(FileList { files: api.list_files(&caller, attempt, &query.path.unwrap_or_default()).await? }))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct FileQuery {
    /// From the top of the sandbox
    path: String,
    /// In bytes
    offset: Option<u64>,
}

/// Some of a file there, from an offset on. The Wattpack-Size header has the size of it all
#[utoipa::path(
    get,
    path = "/attempts/{attempt}/file",
    params(("attempt" = u64, Path, description = "An attempt's id"), FileQuery),
    responses((status = OK, content(("application/octet-stream")))),
)]
async fn get_file(
    State(api): Api,
    caller: Caller,
    Path(attempt): Path<AttemptId>,
    Query(query): Query<FileQuery>,
) -> ApiResult<impl IntoResponse> {
    let chunk = api.read_file(&caller, attempt, &query.path, query.offset.unwrap_or(0)).await?;
    Ok(([(HeaderName::from_static(SIZE_HEADER), chunk.size)], chunk.data))
}
