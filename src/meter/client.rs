//! Asking meters on the network.

use std::time::Duration;

use anyhow::{Result, anyhow};
use reqwest::{Client, RequestBuilder};

use crate::web::{Login, read_body, without_url};

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REPLY_BYTES: usize = 16 << 20;

#[derive(Debug, Clone)]
pub(crate) struct MeterClient {
    pub client: Client,
    pub login: Login,
}

impl MeterClient {
    pub(super) async fn send(&self, request: RequestBuilder) -> Result<Vec<u8>> {
        let response = self.login.sign(request).timeout(TIMEOUT).send().await.map_err(without_url)?;
        read_body(response, MAX_REPLY_BYTES).await
    }

    pub(super) async fn json(&self, request: RequestBuilder) -> Result<serde_json::Value> {
        serde_json::from_slice(&self.send(request).await?).map_err(|_| anyhow!("its reply is not JSON"))
    }
}
