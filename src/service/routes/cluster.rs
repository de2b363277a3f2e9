//! Limits, hosts, projects and accounts. Any user may read them, and only an admin change them.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Query, State};
use bytes::Bytes;
use jiff::civil::Date;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::parameters::{Api, page_size};
use crate::engine::PowerStatus;
use crate::history::usage::{self, Grouping, Statement};
use crate::service::caller::Admin;
use crate::service::{ApiError, ApiResult, ApiState, HostList, NewBudget, ProjectList, Pruned, Steering};
use crate::units::Span;

pub(super) fn operations() -> OpenApiRouter<Arc<ApiState>> {
    OpenApiRouter::new()
        .routes(routes!(get_budget, set_budget))
        .routes(routes!(list_hosts))
        .routes(routes!(drain_host))
        .routes(routes!(undrain_host))
        .routes(routes!(forget_host))
        .routes(routes!(list_projects))
        .routes(routes!(get_usage))
        .routes(routes!(prune))
}

/// The budget, and what counts against it
#[utoipa::path(get, path = "/budget", responses((status = OK, body = PowerStatus)))]
async fn get_budget(State(api): Api) -> ApiResult<Json<PowerStatus>> {
    api.inspect(|status| status.power()).await.map(Json)
}

/// Set the budget or a group's limit or, with null, lift it
#[utoipa::path(put, path = "/budget", request_body = NewBudget, responses((status = OK, body = PowerStatus)))]
async fn set_budget(api: Api, Admin(admin): Admin, body: Bytes) -> ApiResult<Json<PowerStatus>> {
    let new: NewBudget = serde_json::from_slice(&body).map_err(ApiError::bad_request)?;
    api.steer(&admin, Steering::Budget(new)).await?;
    get_budget(api).await
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct HostsQuery {
    from: Option<usize>,
    limit: Option<u32>,
}

/// A page of the hosts, in natural order
#[utoipa::path(get, path = "/hosts", params(HostsQuery), responses((status = OK, body = HostList)))]
async fn list_hosts(State(api): Api, Query(query): Query<HostsQuery>) -> ApiResult<Json<HostList>> {
    api.hosts(query.from.unwrap_or(0), page_size(query.limit) as usize).await.map(Json)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct HostQuery {
    /// The host's name
    host: String,
}

/// Keep new tasks off a host. Those that run there go on
#[utoipa::path(post, path = "/hosts/drain", params(HostQuery), responses((status = OK, body = PowerStatus)))]
async fn drain_host(api: Api, Admin(admin): Admin, Query(query): Query<HostQuery>) -> ApiResult<Json<PowerStatus>> {
    api.steer(&admin, Steering::Drain { host: query.host, is_drained: true }).await?;
    get_budget(api).await
}

/// Let a drained host take tasks again
#[utoipa::path(post, path = "/hosts/undrain", params(HostQuery), responses((status = OK, body = PowerStatus)))]
async fn undrain_host(api: Api, Admin(admin): Admin, Query(query): Query<HostQuery>) -> ApiResult<Json<PowerStatus>> {
    api.steer(&admin, Steering::Drain { host: query.host, is_drained: false }).await?;
    get_budget(api).await
}

/// Declare that an unreachable host is off
#[utoipa::path(post, path = "/hosts/forget", params(HostQuery), responses((status = OK, body = PowerStatus)))]
async fn forget_host(api: Api, Admin(admin): Admin, Query(query): Query<HostQuery>) -> ApiResult<Json<PowerStatus>> {
    api.steer(&admin, Steering::Forget { host: query.host }).await?;
    get_budget(api).await
}

/// Projects against their shares, and their work fetch
#[utoipa::path(get, path = "/projects", responses((status = OK, body = ProjectList)))]
async fn list_projects(State(api): Api) -> ApiResult<Json<ProjectList>> {
    api.inspect(|status| ProjectList { projects: status.projects() }).await.map(Json)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct UsageQuery {
    /// The first day, such as 2027-01-01, in the scheduler's time zone
    #[param(value_type = Option<String>)]
    from: Option<Date>,
    /// The last day
    #[param(value_type = Option<String>)]
    to: Option<Date>,
    #[param(inline)]
    by: Option<Grouping>,
}

/// Energy, cost and carbon across runs, pruned ones too
#[utoipa::path(get, path = "/usage", params(UsageQuery), responses((status = OK, body = Statement)))]
async fn get_usage(
    State(api): Api,
    Query(UsageQuery { from, to, by }): Query<UsageQuery>,
) -> ApiResult<Json<Statement>> {
    let _permit = api.heavy.acquire().await;
    api.read(move |store| Ok(usage::statement(store, from, to, by.unwrap_or_default())?)).await.map(Json)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct PruneQuery {
    /// Such as 30d
    #[param(value_type = String)]
    older_than: Span,
}

/// Delete the runs that ended longer ago than this
#[utoipa::path(post, path = "/prune", params(PruneQuery), responses((status = OK, body = Pruned)))]
async fn prune(State(api): Api, Admin(admin): Admin, Query(query): Query<PruneQuery>) -> ApiResult<Json<Pruned>> {
    if api.service.is_some() {
        tracing::info!("runs older than {} are to be pruned, by {admin}", query.older_than);
    }
    Ok(Json(Pruned { pruned: api.prune(query.older_than).await? }))
}
