//! Reading hosts' power, and capping it.

mod caps;
pub mod daemon;
mod limits;
mod nvml;
mod pcp;
mod plan;
mod prometheus;
mod rapl;
mod rate;
mod redfish;
mod watch;

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;

pub use caps::Caps;
pub use nvml::Nvml;
pub use pcp::PcpConfig;
pub use plan::{Plan, Template};
pub use rapl::{POWERCAP_DIR, Rapl};
pub use watch::watch;

use crate::web::{Login, describe, read_body};

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REPLY_BYTES: usize = 16 << 20;

/// A source of one host's power. An error says why it has nothing to tell.
#[async_trait]
pub trait Meter: Send {
    async fn read(&mut self) -> Result<Dials, String>;
}

/// What a meter shows at one moment. No two parts overlap, so the host's power is the sum of them all.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Dials {
    pub counters: BTreeMap<String, Counter>,
    /// Of the parts that show power and not energy.
    pub watts: Option<f64>,
    /// By the meter's own clock, if it has one.
    pub seconds: Option<f64>,
    /// Whether it covers the whole chassis.
    pub whole: bool,
    /// What a cap of 100% allows.
    pub most_watts: Option<f64>,
    pub capped: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Counter {
    pub joules: f64,
    /// Where it wraps, if that is known.
    pub range: Option<f64>,
}

impl Counter {
    /// `None` if it has gone down and its range is unknown.
    fn since(self, earlier: Self) -> Option<f64> {
        if self.joules >= earlier.joules {
            Some(self.joules - earlier.joules)
        } else {
            Some(self.range? - earlier.joules + self.joules)
        }
    }
}

/// How meters on the network are asked.
#[derive(Debug, Clone)]
pub struct Http {
    pub client: reqwest::Client,
    pub login: Login,
}

impl Http {
    async fn send(&self, request: reqwest::RequestBuilder) -> Result<Vec<u8>, String> {
        read_body(self.login.sign(request).timeout(TIMEOUT).send().await.map_err(describe)?, MAX_REPLY_BYTES).await
    }

    async fn json(&self, request: reqwest::RequestBuilder) -> Result<serde_json::Value, String> {
        serde_json::from_slice(&self.send(request).await?).map_err(|_| "its reply is not JSON".into())
    }
}
