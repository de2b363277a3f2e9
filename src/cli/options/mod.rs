//! Settings from flags, variables and the config file, and what is built from them.

mod build;
pub mod keys;
mod projects;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::build::{both, pem};
pub use self::keys::Options;

use super::failure::Failure;
use crate::cluster::Cluster;
use crate::cluster::local::Local;
use crate::cluster::mesos::Mesos;
use crate::cluster::metered::Metered;
use crate::engine::Learned;
use crate::input::Source;
use crate::placement::Policy;
use crate::placement::policies::PolicyName;
use crate::service::{Client, Desk, Outputs, TOKEN_FILE};
use crate::store::{RunInfo, Store, StoreError};
use crate::text::abridged;
use crate::web::Token;
use crate::workload::Fingerprint;

const CONFIG_FILE: &str = "wattpack.toml";
pub const STATE_FOLDER: &str = ".wattpack";

#[derive(clap::Args)]
pub struct Shared {
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    /// A config file [default: wattpack.toml, if there is one]
    #[arg(long, env = "WATTPACK_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    options: Options,
}

/// What a command was given.
pub struct Context {
    pub json: bool,
    pub state: PathBuf,
    pub layers: Layers,
}

/// Settings by where they came from. A run stores them, so that it can be resumed as it was.
#[derive(Clone, Serialize, Deserialize)]
pub struct Layers {
    /// By flag or variable.
    pub given: Options,
    configured: Options,
    /// Where tasks run on this machine.
    directory: PathBuf,
}

impl Context {
    pub fn new(Shared { json, config, options }: Shared) -> Result<Self, Failure> {
        let directory =
            std::env::current_dir().map_err(|error| Failure::usage(format!("the current folder: {error}")))?;
        let configured = match config.or_else(|| Path::new(CONFIG_FILE).exists().then(|| CONFIG_FILE.into())) {
            Some(path) => read_config(&path)?.anchored(directory.join(&path).parent().unwrap_or(&directory)),
            None => Options::default(),
        };
        let given = options.anchored(&directory);
        let state = given.state.clone().or(configured.state.clone()).unwrap_or_else(|| directory.join(STATE_FOLDER));
        Ok(Self { json, state, layers: Layers { given, configured, directory } })
    }

    /// What earlier runs in the state folder have learned of these kinds of task.
    pub fn learned(&self, kinds: &[Fingerprint]) -> Result<Learned, Failure> {
        match Store::read(&self.state) {
            Err(StoreError::Missing(_)) => Ok(Learned::default()),
            store => Ok(store?.learned(kinds)?),
        }
    }

    /// For the service that `--server` names, the state folder's live scheduler, or else its store.
    pub fn client(&self) -> Result<Client, Failure> {
        let options = self.layers.merged()?;
        if let Some(server) = options.server.filter(|server| !server.trim().is_empty()) {
            let token = Token::read(&options.token_file.unwrap_or_else(|| self.state.join(TOKEN_FILE)));
            let token = token.map_err(|error| {
                Failure::usage(error).with_advice("--server needs the service's token: pass --token-file")
            })?;
            return Ok(Client::of_server(&server, token, pem(&options.server_ca_file)?.as_deref())?);
        }
        Ok(Client::of_folder(Desk::new(self.state.clone(), None, None, self.outputs()))?)
    }

    /// A run's output is read from where it ran, with any credentials that are given now.
    pub fn outputs(&self) -> Outputs {
        let (layers, state) = (self.layers.clone(), self.state.clone());
        Box::new(move |run| {
            let given = Options { master: None, ..layers.given.clone() };
            let cluster =
                Layers { given, ..layers.clone() }.resuming(run).and_then(|layers| layers.bare_cluster(&state));
            cluster.map(Arc::from).map_err(|failure| failure.to_string())
        })
    }

    /// The state folder, as the user would type it.
    pub fn state_as_typed(&self) -> &Path {
        self.state.strip_prefix(&self.layers.directory).unwrap_or(&self.state)
    }
}

fn read_config(path: &Path) -> Result<Options, Failure> {
    let source = Source::read(path)?;
    // The parser's own report quotes the line, which may hold a password.
    toml::from_str(&source.text)
        .map_err(|error| source.error_at(error.span().unwrap_or_default().start, abridged(error.message(), 600)).into())
}

impl Layers {
    pub fn of(run: &RunInfo) -> Result<Self, Failure> {
        Ok(serde_json::from_str(&run.settings).map_err(|error| StoreError::Damaged(error.to_string()))?)
    }

    /// A flag of then beats the config file of now, and only a flag can change the master or raise the budget.
    pub fn resuming(&self, run: &RunInfo) -> Result<Self, Failure> {
        let then = Self::of(run)?;
        let power_budget =
            [&self.configured, &then.configured].into_iter().filter_map(|layer| layer.power_budget).min();
        let configured =
            Options { master: then.configured.master.clone(), power_budget, ..self.configured.or(&then.configured)? };
        Ok(Self { given: self.given.or(&then.given)?, configured, ..then })
    }

    pub fn to_stored(&self) -> Result<String, Failure> {
        serde_json::to_string(self).map_err(Failure::usage)
    }

    pub fn merged(&self) -> Result<Options, Failure> {
        self.given.or(&self.configured)
    }

    /// A policy's own flag selects it, whatever policy the config file names. `--sort` selects `bin-packing`.
    pub fn policy(&self) -> Result<Box<dyn Policy>, Failure> {
        let named = |layer: &Options| {
            let switches = layer.switch_by.is_some()
                || layer.policy_table.is_some()
                || layer.first_policy.is_some()
                || layer.window.is_some();
            layer.policy.or(layer.goal.map(|_| PolicyName::Optimize)).or(switches.then_some(PolicyName::Switching))
        };
        let sorting = |layer: &Options| layer.sort.map(|_| PolicyName::BinPacking);
        // Another of Elektron's policies, from the config file, takes `--sort` just as well.
        let configured = named(&self.configured).or(sorting(&self.configured));
        let name =
            named(&self.given).or(configured.filter(|name| name.takes_sort())).or(sorting(&self.given)).or(configured);
        Ok(name.unwrap_or_default().build(self.merged()?.tuning()?))
    }

    /// The cluster as the store names it: the master's address, or nothing for this machine.
    pub fn place(&self) -> Result<String, Failure> {
        Ok(self.merged()?.address()?.map(|address| address.to_string()).unwrap_or_default())
    }

    /// With its meters and caps.
    pub fn cluster(&self, state: &Path) -> Result<Box<dyn Cluster>, Failure> {
        Ok(Box::new(Metered::new(self.bare_cluster(state)?, self.merged()?.meters()?, state)))
    }

    pub fn bare_cluster(&self, state: &Path) -> Result<Box<dyn Cluster>, Failure> {
        let options = self.merged()?;
        Ok(match options.address()? {
            Some(address) => Box::new(Mesos::new(options.mesos(address)?)?),
            None => Box::new(Local::new(self.directory.clone(), state.into())),
        })
    }
}

impl Options {
    /// These options, with those that are absent taken from `fallback`.
    fn or(&self, fallback: &Self) -> Result<Self, Failure> {
        let merge = || {
            let (mut merged, fallback) = (serde_json::to_value(self)?, serde_json::to_value(fallback)?);
            for (key, value) in merged.as_object_mut().into_iter().flatten().filter(|(_, value)| value.is_null()) {
                *value = fallback[key].clone();
            }
            serde_json::from_value(merged)
        };
        merge().map_err(Failure::usage)
    }
}
