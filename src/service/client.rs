//! The other end of the API.

use std::fs::File;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::{HeaderMap, Request, StatusCode};
use bytes::Bytes;
use reqwest::{Method, RequestBuilder, Url};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tower::ServiceExt;

use super::desk::Answer;
use super::{Desk, Refusal, TOKEN_FILE, api, socket};
use crate::text::{abridged, printable};
use crate::web::{Login, Token, describe, http_client, plain_client};

/// For any part of an answer. Reading a run of millions can take a while.
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Client {
    http: reqwest::Client,
    /// It ends in a slash.
    root: String,
    login: Login,
    way: Way,
}

enum Way {
    Network,
    /// A state folder: its scheduler's socket, to which the path leads through the open folder, and its store. A
    /// scheduler may go at any moment, as it does when its run ends, and the store then answers what it can.
    Folder {
        socket: Option<File>,
        store: Router,
    },
}

impl Client {
    /// `server` is a URL, or `host:port` for plain HTTP.
    pub fn of_server(server: &str, token: Token, authorities: Option<&[u8]>) -> Answer<Self> {
        let scheme = if server.contains("://") {
            ""
        } else if authorities.is_some() {
            "https://"
        } else {
            "http://"
        };
        let url = Url::parse(&format!("{scheme}{}", server.trim()))
            .ok()
            .filter(|url| url.scheme().starts_with("http") && url.password().is_none());
        let url =
            url.ok_or_else(|| Refusal::bad("--server takes a URL such as https://host:7750, with no password in it"))?;
        let root = format!("{}/api/v1/", url.as_str().trim_end_matches('/'));
        Ok(Self { http: http_client(authorities).map_err(Refusal::bad)?, root, login: token.into(), way: Way::Network })
    }

    /// `desk` has no scheduler. It answers where the state folder has none either.
    pub fn of_folder(desk: Arc<Desk>) -> Answer<Self> {
        let socket = File::open(&desk.state).ok().filter(|folder| UnixStream::connect(socket::path_in(folder)).is_ok());
        let (http, login) = match &socket {
            Some(folder) => (
                plain_client().unix_socket(socket::path_in(folder)),
                Token::read(&desk.state.join(TOKEN_FILE)).map_err(Refusal::unavailable)?.into(),
            ),
            None => (plain_client(), Login::None),
        };
        let (http, root) = (http.build().map_err(Refusal::unavailable)?, "http://wattpack/api/v1/".into());
        Ok(Self { http, root, login, way: Way::Folder { socket, store: api::routes(desk) } })
    }

    pub fn has_scheduler(&self) -> bool {
        !matches!(self.way, Way::Folder { socket: None, .. })
    }

    /// `path` is below `/api/v1/`.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.login.sign(self.http.request(method, format!("{}{path}", self.root)))
    }

    pub async fn send(&self, request: RequestBuilder) -> Answer<(HeaderMap, Bytes)> {
        let spare = request.try_clone();
        let (status, headers, body) = match (&self.way, spare) {
            (Way::Folder { socket: None, store }, _) => in_process(store, request).await?,
            (Way::Folder { store, .. }, Some(spare)) => match over_http(request).await? {
                Ok(answer) => answer,
                Err(_) => in_process(store, spare).await?,
            },
            _ => over_http(request).await?.map_err(unreachable)?,
        };
        if status.is_success() {
            return Ok((headers, body));
        }
        let said = serde_json::from_slice::<serde_json::Value>(&body)
            .ok()
            .and_then(|json| Some(printable(json["error"].as_str()?)));
        Err(Refusal::new(
            status,
            said.unwrap_or_else(|| {
                format!("the server answered {status} {}", abridged(&String::from_utf8_lossy(&body), 200))
            }),
        ))
    }

    pub async fn json<T: DeserializeOwned>(&self, request: RequestBuilder) -> Answer<T> {
        serde_json::from_slice(&self.send(request).await?.1)
            .map_err(|error| Refusal::unavailable(format!("the answer is not wattpack's: {error}")))
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str, query: &impl Serialize) -> Answer<T> {
        self.json(self.request(Method::GET, path).query(query)).await
    }
}

type Exchange = (StatusCode, HeaderMap, Bytes);

fn unreachable(error: reqwest::Error) -> Refusal {
    Refusal::unavailable(format!("the scheduler cannot be reached: {}", describe(error)))
}

/// The outer error is silence, and the inner one a broken connection.
async fn over_http(request: RequestBuilder) -> Answer<reqwest::Result<Exchange>> {
    let silence =
        |_| Refusal::unavailable("the scheduler did not answer in two minutes; it may be suspended, or its disk full");
    let response = tokio::time::timeout(PATIENCE, request.send()).await.map_err(silence)?;
    Ok(async {
        let response = response?;
        Ok((response.status(), response.headers().clone(), response.bytes().await?))
    }
    .await)
}

async fn in_process(router: &Router, request: RequestBuilder) -> Answer<Exchange> {
    let request = request.build().and_then(Request::try_from).map_err(unreachable)?;
    let Ok((head, body)) = router.clone().oneshot(request).await.map(|response| response.into_parts());
    Ok((head.status, head.headers, axum::body::to_bytes(body, usize::MAX).await.map_err(Refusal::unavailable)?))
}
