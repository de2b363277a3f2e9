//! The API's OpenAPI document, made from its routes and their types.

use std::sync::{Arc, LazyLock};

use axum::Json;
use serde_json::Value;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, Ref, RefOr, ResponseBuilder};
use utoipa::{OpenApi, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::error::ErrorBody;
use super::{ApiState, routes};

#[derive(OpenApi)]
#[openapi(security(("token" = [])), components(schemas(ErrorBody)))]
struct Outline;

/// Every operation, under its full path.
pub(super) fn documented_routes() -> OpenApiRouter<Arc<ApiState>> {
    OpenApiRouter::with_openapi(Outline::openapi()).nest("/api/v1", routes::operations().routes(routes!(get_openapi)))
}

/// This document
#[utoipa::path(get, path = "/openapi.json", responses((status = OK, body = Object)))]
async fn get_openapi() -> Json<&'static Value> {
    static DOCUMENT: LazyLock<Value> = LazyLock::new(openapi);
    Json(&DOCUMENT)
}

pub(crate) fn openapi() -> Value {
    let mut api = documented_routes().into_openapi();
    let token = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    api.components.get_or_insert_default().add_security_scheme("token", token);

    let error = Content::new(Some(Ref::from_schema_name(ErrorBody::name())));
    let refused = ResponseBuilder::new().description("Refused. With 503, it may work later");
    let refused = RefOr::T(refused.content("application/json", error).build());
    for path in api.paths.paths.values_mut() {
        for operation in [&mut path.get, &mut path.post, &mut path.put, &mut path.delete].into_iter().flatten() {
            for response in operation.responses.responses.values_mut() {
                // OpenAPI 3.1 requires a description.
                if let RefOr::T(response) = response
                    && response.description.is_empty()
                {
                    response.description = "Done".into();
                }
            }
            operation.responses.responses.insert("default".into(), refused.clone());
        }
    }

    // A workload is not read into a type with serde, so it has a JSON Schema of its own.
    let workload = crate::workload::schema().to_string().replace("#/$defs/", "#/components/schemas/Workload/$defs/");
    let mut document: Value = serde_json::from_str(&api.to_json().unwrap_or_default()).unwrap_or_default();
    document["components"]["schemas"]["Workload"] = serde_json::from_str(&workload).unwrap_or_default();
    document
}
