//! Where the master is, and who we are to it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Address, Security};
use crate::host::Host;

/// What runs a task that has an image.
#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::Display,
    strum::VariantArray,
    strum::EnumMessage,
)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum Containerizer {
    /// The Docker daemon of each agent
    #[default]
    Docker,
    /// Mesos's own, which needs no daemon and passes GPUs
    Mesos,
}

/// Where the master is, and who we are to it.
#[derive(Debug, Clone)]
pub struct MesosSettings {
    /// The masters, or the ZooKeeper that knows them.
    pub address: Address,
    /// The framework's name.
    pub name: String,
    /// The role whose resources are used.
    pub role: String,
    /// The Unix user that tasks run as.
    pub user: String,
    /// What runs a task that has an image.
    pub containerizer: Containerizer,
    /// Credentials and certificates.
    pub security: Security,
    /// The hosts to assume if the master refuses to list its agents.
    pub listed_hosts: Option<Vec<Host>>,
    /// How long to wait for a master at first contact, and for the teardown. A run in between waits for ever.
    pub connect_timeout: Duration,
}
