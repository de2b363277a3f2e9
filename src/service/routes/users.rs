//! Users and their tokens, which are for admins only.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Query, State};
use bytes::Bytes;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::parameters::Api;
use crate::cluster::local::UnixAccount;
use crate::service::caller::Admin;
use crate::service::{ApiError, ApiResult, ApiState, NewToken, UserList};
use crate::store::User;
use crate::text::quoted;
use crate::web::Token;

const MAX_NAME_CHARS: usize = 64;

pub(super) fn operations() -> OpenApiRouter<Arc<ApiState>> {
    OpenApiRouter::new().routes(routes!(list_users, add_user, remove_user))
}

/// List the users
#[utoipa::path(get, path = "/users", responses((status = OK, body = UserList)))]
async fn list_users(State(api): Api, _: Admin) -> ApiResult<Json<UserList>> {
    api.read(|store| Ok(UserList { users: store.users()? })).await.map(Json)
}

fn check_name(name: &str) -> ApiResult<()> {
    let is_plain = name.starts_with(|first: char| first.is_alphanumeric() || first == '_')
        && name.chars().all(|character| character.is_alphanumeric() || "._-@".contains(character));
    match is_plain && name.chars().count() <= MAX_NAME_CHARS {
        true => Ok(()),
        false => Err(ApiError::bad_request(format!(
            "{} is no name: use up to {MAX_NAME_CHARS} letters, digits and any of ._-@",
            quoted(name)
        ))),
    }
}

/// Add a user, and get their token
#[utoipa::path(post, path = "/users", request_body = User, responses((status = OK, body = NewToken)))]
async fn add_user(State(api): Api, Admin(admin): Admin, body: Bytes) -> ApiResult<Json<NewToken>> {
    let user: User = serde_json::from_slice(&body).map_err(ApiError::bad_request)?;
    check_name(&user.name)?;
    if let Some(name) = &user.unix_user {
        check_name(name)?;
        if user.admin || name == "root" {
            return Err(ApiError::bad_request("a Unix user is for somebody who is no admin, and cannot be root"));
        } else if api.service.as_ref().is_some_and(|service| service.cluster_name.is_empty()) {
            UnixAccount::find(name).map_err(ApiError::bad_request)?;
        }
    }
    let token = Token::random().map_err(ApiError::unavailable)?;
    let (hash, name, role) = (token.hash(), quoted(&user.name), if user.admin { "admin" } else { "user" });
    if !api.write(move |store| Ok(store.add_user(&user, &hash)?)).await? {
        return Err(ApiError::bad_request(format!(
            "there is already a user {name}: for a new token, remove and add them"
        )));
    }
    if api.service.is_some() {
        tracing::info!("the {role} {name} is added, by {admin}");
    }
    Ok(Json(NewToken { token: token.into_secret() }))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct UserQuery {
    name: String,
}

/// Remove a user. Their token stops working, and their runs go on
#[utoipa::path(delete, path = "/users", params(UserQuery), responses((status = OK, body = UserList)))]
async fn remove_user(api: Api, admin: Admin, Query(query): Query<UserQuery>) -> ApiResult<Json<UserList>> {
    let name = quoted(&query.name);
    if !api.write(move |store| Ok(store.remove_user(&query.name)?)).await? {
        return Err(ApiError::not_found(format!("there is no user {name}")));
    }
    if api.service.is_some() {
        tracing::info!("the user {name} is removed, by {}", admin.0);
    }
    list_users(api, admin).await
}
