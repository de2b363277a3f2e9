//! What several operations take.

use std::sync::Arc;

use axum::extract::{FromRequestParts, Path, State};
use axum::http::request::Parts;
use serde::Deserialize;
use utoipa::IntoParams;

use crate::service::caller::Caller;
use crate::service::{ApiError, ApiResult, ApiState};
use crate::text::quoted;
use crate::workload::RunId;

pub(super) const MAX_PER_PAGE: u32 = 1000;

pub(super) type Api = State<Arc<ApiState>>;

#[derive(IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct RunPath {
    /// A run's number, or `latest`. For a user who is no admin, that is their own latest
    #[param(value_type = String)]
    pub run: Option<RunId>,
}

impl FromRequestParts<Arc<ApiState>> for RunPath {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<ApiState>) -> ApiResult<Self> {
        let Path(word) = Path::<String>::from_request_parts(parts, api).await.map_err(ApiError::bad_request)?;
        let caller = Caller::from_request_parts(parts, api).await?;
        let run = match word.parse() {
            Ok(run) => Some(run),
            Err(_) if word != "latest" => {
                return Err(ApiError::not_found(format!("{} is neither a run's number nor `latest`", quoted(&word))));
            }
            Err(_) if caller.0.admin => None,
            Err(_) => {
                let latest = api.infos(Some(&caller), None, 1, false).await?.pop();
                Some(latest.ok_or_else(|| ApiError::not_found(format!("{caller} has no run yet")))?.id)
            }
        };
        Ok(Self { run })
    }
}

/// A run that the caller may steer.
#[derive(IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct SteeredRun {
    /// A run's number
    #[param(value_type = u32)]
    pub run: RunId,
}

impl FromRequestParts<Arc<ApiState>> for SteeredRun {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<ApiState>) -> ApiResult<Self> {
        let refusal = |_| ApiError::bad_request("give the number of the run, since the latest may be another by now");
        let Path(run) = Path::from_request_parts(parts, api).await.map_err(refusal)?;
        api.own_run(&Caller::from_request_parts(parts, api).await?, Some(run)).await?;
        Ok(Self { run })
    }
}

pub(super) fn page_size(limit: Option<u32>) -> u32 {
    limit.unwrap_or(100).clamp(1, MAX_PER_PAGE)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct TaskQuery {
    /// The task's name
    pub task: String,
    /// Only so many of its latest attempts
    pub attempts: Option<u32>,
}
