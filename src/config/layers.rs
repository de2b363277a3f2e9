//! Settings by where they came from, and which of them win.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Options;
use crate::cluster::Cluster;
use crate::cluster::local::Local;
use crate::cluster::mesos::Mesos;
use crate::cluster::metered::Metered;
use crate::cluster::switched::Switched;
use crate::engine::Settings;
use crate::error::{Error, Result, usage};
use crate::layout;
use crate::placement::Policy;
use crate::placement::policies::PolicyName;
use crate::store::{RunInfo, StoreError};

pub(super) const STATE_FOLDER: &str = ".wattpack";

/// A run stores these, so that it can be resumed as it was.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Layers {
    /// By flag or variable.
    pub given: Options,
    pub(super) configured: Options,
    /// Where tasks run on this machine.
    pub directory: PathBuf,
    /// A flag that was typed, and means nothing without a master.
    #[serde(skip)]
    pub flag_for_mesos: Option<String>,
}

impl Layers {
    pub(crate) fn of(run: &RunInfo) -> Result<Self> {
        Self::from_stored(&run.settings)
    }

    pub(crate) fn from_stored(settings: &str) -> Result<Self> {
        Ok(serde_json::from_str(settings).map_err(|error| StoreError::Damaged(error.into()))?)
    }

    pub(crate) fn to_stored(&self) -> Result<String> {
        if let Some(path) = self.clone().paths().find(|path| path.to_str().is_none()) {
            return Err(usage!("the path {path:?} is not UTF-8, so it cannot be stored with a run: rename it"));
        }
        serde_json::to_string(self).map_err(Error::usage)
    }

    fn paths(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        [&mut self.directory].into_iter().chain(self.given.paths()).chain(self.configured.paths())
    }

    pub(crate) fn state(&self) -> PathBuf {
        let chosen = self.given.state.as_ref().or(self.configured.state.as_ref());
        chosen.cloned().unwrap_or_else(|| self.directory.join(STATE_FOLDER))
    }

    /// For stored settings whose working folder may have been moved or copied, with the state folder in it. That is
    /// taken to be so if the run's `file` has come along.
    fn follow_move(&mut self, now: &Self, file: &Path) {
        let old = self.directory.clone();
        let (old_state, Ok(new_state)) = (self.state(), now.state().canonicalize()) else { return };
        let Some(within) = old_state.strip_prefix(&old).ok().filter(|within| new_state.ends_with(within)) else {
            return;
        };
        let new = new_state.ancestors().nth(within.components().count());
        let file = file.strip_prefix(&old).unwrap_or(file);
        // A file outside the folder shows nothing, and nor does one that has been deleted.
        let is_witness = file.is_relative() && old.join(file).exists();
        let has_moved =
            |new: &&Path| file.is_relative() && new.join(file).exists() || !is_witness && *new == now.directory;
        let Some(new) = new.filter(has_moved) else { return };
        for path in self.paths() {
            if let Ok(within) = path.strip_prefix(&old) {
                *path = new.iter().chain(within).collect();
            }
        }
        let sources = [&mut self.given, &mut self.configured].map(|options| [&mut options.prices, &mut options.carbon]);
        for source in sources.into_iter().flatten().flatten() {
            if let Ok(within) = Path::new(source).strip_prefix(&old) {
                *source = new.join(within).to_string_lossy().into();
            }
        }
    }

    /// Merges these settings over those stored with a run. The run's original flags override the current config file,
    /// and only a flag can change the master or raise the budget. The file can only lower a group's limit.
    pub(crate) fn resuming(&self, run: &RunInfo) -> Result<Self> {
        let mut then = Self::of(run)?;
        then.follow_move(self, Path::new(&run.file));
        Ok(self.over(then))
    }

    /// The same for any settings that were stored.
    pub(crate) fn over(&self, mut then: Self) -> Self {
        then.given.state = None;
        then.configured.state = None;
        let mut configured = self.configured.clone().or(then.configured.clone());
        configured.master = then.configured.master;
        configured.power_budget = self.configured.power_budget.into_iter().chain(then.configured.power_budget).min();
        if let (Some(now), Some(then)) = (&self.configured.limits, &then.configured.limits) {
            configured.limits = Some(now.lowest_with(then));
        }
        let given = self.given.clone().or(then.given);
        Self { given, configured, directory: then.directory, flag_for_mesos: self.flag_for_mesos.clone() }
    }

    pub(crate) fn merged(&self) -> Options {
        self.given.clone().or(self.configured.clone())
    }

    /// For the cluster that they name.
    pub(crate) fn settings(&self) -> Result<Settings> {
        if self.is_local()? { self.merged().local_settings() } else { self.merged().settings(true) }
    }

    /// For an engine with these `settings`.
    pub(crate) fn policy(&self, settings: &Settings) -> Result<Box<dyn Policy>> {
        Ok(layout::policy(self.policy_name(), self.merged().tuning()?, settings))
    }

    /// A policy's own flag selects it, whatever policy the config file names. `--sort` selects `bin-packing`.
    fn policy_name(&self) -> PolicyName {
        let by_sort = |layer: &Options| layer.sort.map(|_| PolicyName::BinPacking);
        let configured = named_policy(&self.configured).or(by_sort(&self.configured));
        // Another of Elektron's policies, from the config file, takes `--sort` just as well.
        let takes_sort = configured.filter(|name| name.takes_sort());
        named_policy(&self.given).or(takes_sort).or(by_sort(&self.given)).or(configured).unwrap_or_default()
    }

    /// For a report: the policy, and then the [rest](Options::describe).
    pub(crate) fn describe(&self) -> Vec<String> {
        let (policy, options) = (self.policy_name(), self.merged());
        let goal = (policy == PolicyName::Optimize).then(|| format!("goal {}", options.goal.unwrap_or_default()));
        [format!("policy {policy}")].into_iter().chain(goal).chain(options.describe()).collect()
    }

    /// The cluster as the store names it: the master's address, or nothing for this machine.
    pub(crate) fn cluster_name(&self) -> Result<String> {
        Ok(self.merged().address()?.map(|address| address.to_string()).unwrap_or_default())
    }

    /// Whether tasks run on this machine, and not on Mesos.
    pub(crate) fn is_local(&self) -> Result<bool> {
        Ok(self.merged().address()?.is_none())
    }

    fn refuse_flag_for_mesos(&self) -> Result<()> {
        match &self.flag_for_mesos {
            Some(flag) if self.is_local()? => Err(usage!("--{flag} means nothing without --master")),
            _ => Ok(()),
        }
    }

    /// With its meters, caps and power switches.
    pub(crate) fn cluster(&self, state: &Path) -> Result<Box<dyn Cluster>> {
        self.refuse_flag_for_mesos()?;
        let metered = Box::new(Metered::new(self.bare_cluster(state)?, self.merged().meters()?, state));
        Ok(match self.merged().host_control()? {
            Some(control) => Box::new(Switched::new(metered, control)),
            None => metered,
        })
    }

    pub(crate) fn bare_cluster(&self, state: &Path) -> Result<Box<dyn Cluster>> {
        let options = self.merged();
        Ok(match options.address()? {
            Some(address) => Box::new(Mesos::new(options.mesos(address)?)?),
            None => Box::new(Local::new(self.directory.clone(), state.into())),
        })
    }
}

fn named_policy(layer: &Options) -> Option<PolicyName> {
    let is_switching = layer.switch_by.is_some()
        || layer.policy_table.is_some()
        || layer.first_policy.is_some()
        || layer.window.is_some();
    layer.policy.or(layer.goal.map(|_| PolicyName::Optimize)).or(is_switching.then_some(PolicyName::Switching))
}
