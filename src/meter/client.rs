//! Asking meters on the network.

use std::time::Duration;

use anyhow::{Result, anyhow};
use reqwest::{Client, RequestBuilder, StatusCode, Url};

use crate::web::{Login, read_body, without_url};

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REPLY_BYTES: usize = 16 << 20;

/// Where a server's link leads. Only its path is used, so that no link can send the password to another server.
pub(super) fn follow(server: &Url, link: &str) -> Url {
    let mut url = server.clone();
    url.set_path(link);
    url
}

/// A meter does not accept our login.
#[derive(Debug, thiserror::Error)]
#[error("it answered {0}")]
pub(super) struct Refusal(pub StatusCode);

/// A meter has no such resource.
#[derive(Debug, thiserror::Error)]
#[error("it answered 404 Not Found")]
pub(super) struct NotFound;

#[derive(Debug, Clone)]
pub(crate) struct MeterClient {
    pub client: Client,
    login: Login,
    timeout: Duration,
}

impl MeterClient {
    pub(crate) fn new(client: Client, login: Login) -> Self {
        Self { client, login, timeout: TIMEOUT }
    }

    pub(super) fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    pub(super) async fn send(&self, request: RequestBuilder) -> Result<Vec<u8>> {
        let response = self.login.sign(request).timeout(self.timeout).send().await.map_err(without_url)?;
        match response.status() {
            status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => Err(Refusal(status).into()),
            StatusCode::NOT_FOUND => Err(NotFound.into()),
            StatusCode::ACCEPTED | StatusCode::NO_CONTENT => Ok(Vec::new()),
            _ => read_body(response, MAX_REPLY_BYTES).await,
        }
    }

    pub(super) async fn json(&self, request: RequestBuilder) -> Result<serde_json::Value> {
        serde_json::from_slice(&self.send(request).await?).map_err(|_| anyhow!("its reply is not JSON"))
    }
}
