//! The config file's `[projects]` and `[fetch]`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use reqwest::Url;
use serde::{Deserialize, Serialize};

use super::keys::one_or_many;
use super::{Options, pem};
use crate::cli::failure::Failure;
use crate::fetch::{Barred, Bounds, Plan, Terms};
use crate::service::Server;
use crate::text::quoted;
use crate::units::Span;
use crate::web::{Login, Token, http_client};
use crate::workload::{MAX_NAME_BYTES, Project, Share};

const USUAL_TIMEOUT: Span = Span::whole(30);

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ProjectOptions {
    pub share: Share,
    url: Option<String>,
    pub(super) token_file: Option<PathBuf>,
    pub(super) ca_file: Option<PathBuf>,
    new_work: Option<bool>,
    gpus: Option<bool>,
    avoid: BTreeMap<String, Values>,
    avoid_gpus: BTreeMap<String, Values>,
    host_paths: bool,
    images_only: bool,
    max_priority: i32,
}

#[derive(Clone, Serialize, Deserialize)]
struct Values(#[serde(deserialize_with = "one_or_many")] Option<Vec<String>>);

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct FetchOptions {
    min_buffer: Option<Span>,
    max_buffer: Option<Span>,
    min_backoff: Option<Span>,
    max_backoff: Option<Span>,
    min_retry: Option<Span>,
    max_retry: Option<Span>,
    timeout: Option<Span>,
}

/// A bound that is left out makes way for the one that is given.
fn bounds(name: &str, min: Option<Span>, max: Option<Span>, usual: Bounds) -> Result<Bounds, Failure> {
    let first = min.unwrap_or_else(|| max.map_or(usual.first, |max| usual.first.min(max.scaled(1.0 / 3.0))));
    let most = max.unwrap_or_else(|| usual.most.max(first.times(3)));
    if first == Span::ZERO || most < first {
        return Err(Failure::usage(format!(
            "[fetch] in the config file: min_{name} must be above 0, and no more than max_{name}"
        )));
    }
    Ok(Bounds { first, most })
}

impl ProjectOptions {
    fn server(&self, name: &str, url: &str, timeout: Span) -> Result<Server, Failure> {
        // The URL may hold a password, so it is not quoted.
        let fault = |cause: &str| Failure::usage(format!("[projects.{}] in the config file: {cause}", quoted(name)));
        if name.is_empty() || name != name.trim() || name.len() > MAX_NAME_BYTES {
            return Err(fault("a project's name has 1 to 1024 bytes, and no space at either end"));
        }
        let url = Url::parse(url.trim()).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let barred = |table: &BTreeMap<String, Values>| -> Barred {
            let listed = table.iter().filter_map(|(key, values)| {
                Some((key.clone(), values.0.clone().filter(|values| !values.is_empty())?.into()))
            });
            listed.collect()
        };
        Ok(Server {
            url: url.ok_or_else(|| fault("`url` must start with http:// or https://"))?,
            login: self.token_file.as_deref().map(Token::read).transpose()?.map_or(Login::None, Login::from),
            client: http_client(pem(&self.ca_file)?.as_deref()).map_err(|cause| fault(&cause))?,
            timeout: timeout.into(),
            terms: Terms {
                new_work: self.new_work.unwrap_or(true),
                gpus: self.gpus.unwrap_or(true),
                avoid: barred(&self.avoid),
                avoid_gpus: barred(&self.avoid_gpus),
                host_paths: self.host_paths,
                images_only: self.images_only,
                max_priority: self.max_priority,
            },
        })
    }
}

impl Options {
    pub fn work_fetch(&self) -> Result<(Plan, BTreeMap<Project, Arc<Server>>), Failure> {
        let (given, usual, mut servers) = (self.fetch.clone().unwrap_or_default(), Plan::default(), BTreeMap::new());
        for (name, project) in self.projects.iter().flatten() {
            if let Some(url) = &project.url {
                servers
                    .insert(name.clone(), Arc::new(project.server(name, url, given.timeout.unwrap_or(USUAL_TIMEOUT))?));
            }
        }
        let (min, max) = (given.min_buffer, given.max_buffer.or(given.min_buffer.map(|min| min.times(3))));
        let buffer = bounds("buffer", min, max, Bounds { first: usual.min_buffer, most: usual.max_buffer })?;
        let plan = Plan {
            min_buffer: buffer.first,
            max_buffer: buffer.most,
            backoff: bounds("backoff", given.min_backoff, given.max_backoff, usual.backoff)?,
            retry: bounds("retry", given.min_retry, given.max_retry, usual.retry)?,
            projects: servers.iter().map(|(name, server)| (name.clone(), server.terms.clone())).collect(),
            seed: fastrand::u64(..),
        };
        Ok((plan, servers))
    }
}
