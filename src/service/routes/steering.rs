//! Steering a run, which only its owner or an admin may do.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Query, State};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::parameters::{Api, SteeredRun};
use crate::engine::Adjustment;
use crate::service::caller::Caller;
use crate::service::{ApiResult, ApiState, RunView, Steering, Submitted};
use crate::workload::RunId;

pub(super) fn operations() -> OpenApiRouter<Arc<ApiState>> {
    OpenApiRouter::new()
        .routes(routes!(cancel))
        .routes(routes!(hold))
        .routes(routes!(release))
        .routes(routes!(set_priority))
        .routes(routes!(retry))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct CancelQuery {
    /// Only the task of this name
    task: Option<String>,
    /// Only this instance of it, from 0
    instance: Option<u32>,
}

/// Stop a run, a task or an instance for good
#[utoipa::path(post, path = "/runs/{run}/cancel", params(SteeredRun, CancelQuery), responses((status = OK, body = RunView)))]
async fn cancel(
    State(api): Api,
    caller: Caller,
    SteeredRun { run }: SteeredRun,
    Query(CancelQuery { task, instance }): Query<CancelQuery>,
) -> ApiResult<Json<RunView>> {
    if api.info(Some(run)).await?.ended.is_none() {
        api.steer(&caller, Steering::Cancel { run, task, instance }).await?;
    }
    api.run(Some(run)).await.map(Json)
}

async fn adjust(
    api: &ApiState,
    caller: &Caller,
    run: RunId,
    task: Option<String>,
    adjustment: Adjustment,
) -> ApiResult<Json<RunView>> {
    api.steer(caller, Steering::Adjust { run, task, adjustment }).await?;
    api.run(Some(run)).await.map(Json)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct HoldQuery {
    /// Only the task of this name
    task: Option<String>,
}

/// Start nothing more of a run or a task. What runs goes on
#[utoipa::path(post, path = "/runs/{run}/hold", params(SteeredRun, HoldQuery), responses((status = OK, body = RunView)))]
async fn hold(
    State(api): Api,
    caller: Caller,
    path: SteeredRun,
    Query(query): Query<HoldQuery>,
) -> ApiResult<Json<RunView>> {
    adjust(&api, &caller, path.run, query.task, Adjustment::Hold).await
}

/// End a hold
#[utoipa::path(post, path = "/runs/{run}/release", params(SteeredRun, HoldQuery), responses((status = OK, body = RunView)))]
async fn release(
    State(api): Api,
    caller: Caller,
    path: SteeredRun,
    Query(query): Query<HoldQuery>,
) -> ApiResult<Json<RunView>> {
    adjust(&api, &caller, path.run, query.task, Adjustment::Release).await
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct PriorityQuery {
    /// A higher one goes first
    priority: i32,
    /// Only the task of this name
    task: Option<String>,
}

/// Set a task's priority, or one for the run that is added to each task's
#[utoipa::path(post, path = "/runs/{run}/priority", params(SteeredRun, PriorityQuery), responses((status = OK, body = RunView)))]
async fn set_priority(
    State(api): Api,
    caller: Caller,
    path: SteeredRun,
    Query(query): Query<PriorityQuery>,
) -> ApiResult<Json<RunView>> {
    adjust(&api, &caller, path.run, query.task, Adjustment::Priority(query.priority)).await
}

/// Run again what has not finished: within the run while it is live, and otherwise as a new run
#[utoipa::path(post, path = "/runs/{run}/retry", params(SteeredRun), responses((status = OK, body = Submitted)))]
async fn retry(State(api): Api, caller: Caller, path: SteeredRun) -> ApiResult<Json<Submitted>> {
    api.retry(caller, path.run).await.map(Json)
}
