//! A state folder, with the settings that it is used under.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::file::read_config;
use super::layers::STATE_FOLDER;
use super::values::pem;
use super::{Layers, Options};
use crate::engine::Learned;
use crate::error::{Error, Result};
use crate::service::{ApiState, Client, StoredSettings, TOKEN_FILE};
use crate::store::{Store, StoreError};
use crate::text::shell_word;
use crate::web::Token;
use crate::workload::Fingerprint;

const CONFIG_FILE: &str = "wattpack.toml";

/// A state folder, with the settings that it is used under.
pub struct Config {
    pub(crate) state: PathBuf,
    pub(crate) layers: Layers,
}

impl Config {
    /// `options` win over those of the config `file`, which by default is `wattpack.toml` if there is one.
    pub fn load(options: Options, file: Option<PathBuf>) -> Result<Self> {
        let directory = std::env::current_dir().map_err(|error| Error::usage(error).context("the current folder"))?;
        let configured = match file.or_else(|| Path::new(CONFIG_FILE).exists().then(|| CONFIG_FILE.into())) {
            Some(path) => read_config(&path)?.relative_to(directory.join(&path).parent().unwrap_or(&directory)),
            None => Options::default(),
        };
        let layers = Layers { given: options.relative_to(&directory), configured, directory, flag_for_mesos: None };
        Ok(Self { state: layers.state(), layers })
    }

    /// What earlier runs in the state folder have learned of these kinds of task.
    pub(crate) fn learned(&self, kinds: &[Fingerprint]) -> Result<Learned> {
        match Store::read(&self.state) {
            Err(StoreError::Missing(_)) => Ok(Learned::default()),
            store => Ok(store?.learned(kinds)?),
        }
    }

    /// For the service that `--server` names, the state folder's live scheduler, or else its store.
    pub(crate) fn client(&self) -> Result<Client> {
        let options = self.layers.merged();
        let Some(server) = options.server.filter(|server| !server.trim().is_empty()) else {
            let token = options.token_file.as_deref().map(Token::read).transpose()?;
            return self.folder_client(token);
        };
        let token = Token::read(&options.token_file.unwrap_or_else(|| self.state.join(TOKEN_FILE)));
        let advice = "--server needs the service's token: pass --token-file";
        let token = token.map_err(|error| Error::usage(error).with_advice(advice))?;
        Ok(Client::of_server(&server, token, pem(&options.server_ca_file)?.as_deref())?)
    }

    /// Of the state folder itself, whatever server the settings name.
    pub(crate) fn folder_client(&self, token: Option<Token>) -> Result<Client> {
        Ok(Client::of_folder(ApiState::new(self.state.clone(), None, None, self.stored_settings()), token)?)
    }

    /// A run's output is read from where it ran, with any credentials that are given now.
    pub(crate) fn stored_settings(&self) -> StoredSettings {
        let mut layers = self.layers.clone();
        layers.given.master = None;
        let state = self.state.clone();
        StoredSettings {
            cluster_of: Box::new(move |run| layers.resuming(run)?.bare_cluster(&state).map(Arc::from)),
            describe: |run| Layers::of(run).map(|layers| layers.describe()).unwrap_or_default(),
        }
    }

    /// The state folder, as the user would type it.
    pub(crate) fn state_as_typed(&self) -> &Path {
        self.state.strip_prefix(&self.layers.directory).unwrap_or(&self.state)
    }

    /// `--state` as it must be added to a command, if it must.
    pub(crate) fn state_flag(&self) -> String {
        match &*self.state_as_typed().to_string_lossy() {
            STATE_FOLDER => String::new(),
            "" => " --state .".into(),
            other => format!(" --state {}", shell_word(other)),
        }
    }
}
