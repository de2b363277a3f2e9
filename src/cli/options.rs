//! Settings from flags, variables and the config file, and what is built from them.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::failure::Failure;
use crate::cluster::Cluster;
use crate::cluster::local::Local;
use crate::cluster::mesos::{self, Address, Containerizer, Credentials, Mesos, Security};
use crate::engine::{Runtime, Settings};
use crate::host::{Host, parse_cluster};
use crate::input::Source;
use crate::placement::Policy;
use crate::placement::policies::{Criterion, Goal, PolicyName, PolicyTable, Rule, Sort, SwitchingPlan, Tuning};
use crate::power::{Figures, HostFigures};
use crate::store::{RunInfo, Store, StoreError};
use crate::text::abridged;
use crate::units::{Span, Watts};
use crate::workload::{Project, Share};

const CONFIG_FILE: &str = "wattpack.toml";
pub const STATE_FOLDER: &str = ".wattpack";
const SCHEDULING: &str = "Scheduling";
const SWITCHING: &str = "Switching, which any of these selects";
const MESOS: &str = "Mesos";
const SECURITY: &str = "Security on Mesos";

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

/// Each is a flag, a variable, and a key of the config file.
#[derive(Clone, Default, clap::Args, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    /// The folder for runs and their output [default: .wattpack]
    #[arg(long, env = "WATTPACK_STATE", value_name = "DIR")]
    state: Option<PathBuf>,

    /// The most that the cluster may draw, idle power included, such as 400W or 1.5kW
    #[arg(long, env = "WATTPACK_POWER_BUDGET", value_name = "WATTS", help_heading = SCHEDULING)]
    pub power_budget: Option<Watts>,
    /// The idle draw of each host that gives no figure of its own
    #[arg(long, env = "WATTPACK_IDLE_WATTS", value_name = "WATTS", help_heading = SCHEDULING)]
    idle_watts: Option<Watts>,
    /// How tasks are chosen for hosts [default: optimize]
    #[arg(long, env = "WATTPACK_POLICY", ignore_case = true, help_heading = SCHEDULING)]
    policy: Option<PolicyName>,
    /// What `optimize` aims for [default: makespan]
    #[arg(long, env = "WATTPACK_GOAL", ignore_case = true, help_heading = SCHEDULING)]
    goal: Option<Goal>,
    /// What makes a task light or heavy to Elektron's policies. Alone, it selects bin-packing [default: watts]
    #[arg(long, env = "WATTPACK_SORT", ignore_case = true, help_heading = SCHEDULING)]
    pub sort: Option<Sort>,
    /// How long a task waits before budget and a host are kept for it [default: 5m]
    #[arg(long, env = "WATTPACK_EARMARK_AFTER", value_name = "TIME", help_heading = SCHEDULING)]
    earmark_after: Option<Span>,
    /// How fast a project's past use is forgotten [default: 1d]
    #[arg(long, env = "WATTPACK_HALF_LIFE", value_name = "TIME", help_heading = SCHEDULING)]
    half_life: Option<Span>,
    /// A cluster file: the hosts to plan for or simulate, or to assume if the master will not list its agents
    #[arg(long, env = "WATTPACK_CLUSTER", value_name = "FILE", help_heading = SCHEDULING)]
    pub cluster: Option<PathBuf>,

    /// How the next policy is chosen [default: task-dist]
    #[arg(long, env = "WATTPACK_SWITCH_BY", ignore_case = true, value_name = "CRITERION", help_heading = SWITCHING)]
    switch_by: Option<Criterion>,
    /// Elektron's table of policies and their taskDist [default: the one that it ships]
    #[arg(long, env = "WATTPACK_POLICY_TABLE", value_name = "FILE", help_heading = SWITCHING)]
    policy_table: Option<PathBuf>,
    /// The policy for the first window
    #[arg(long, env = "WATTPACK_FIRST_POLICY", ignore_case = true, value_name = "POLICY", help_heading = SWITCHING)]
    first_policy: Option<Rule>,
    /// Instances in each window [default: as many as fit what is on offer]
    #[arg(long, env = "WATTPACK_WINDOW", value_name = "N", help_heading = SWITCHING)]
    window: Option<NonZeroU32>,

    /// host:port, a URL, a list of those with commas, or zk://host:2181/path. Without it, this machine is used
    #[arg(long, env = "WATTPACK_MASTER", hide_env_values = true, help_heading = MESOS)]
    pub master: Option<String>,
    /// The framework's name [default: wattpack]
    #[arg(long, env = "WATTPACK_NAME", help_heading = MESOS)]
    name: Option<String>,
    /// The role whose resources are used [default: *]
    #[arg(long, env = "WATTPACK_ROLE", help_heading = MESOS)]
    role: Option<String>,
    /// The Unix user that tasks run as [default: your login name]
    #[arg(long, env = "WATTPACK_USER", help_heading = MESOS)]
    user: Option<String>,
    /// What runs a task that has an image [default: docker]
    #[arg(long, env = "WATTPACK_CONTAINERIZER", ignore_case = true, help_heading = MESOS)]
    containerizer: Option<Containerizer>,
    /// How long a task that fits no agent waits for one to join [default: 1m]
    #[arg(long, env = "WATTPACK_UNFIT_GRACE", value_name = "TIME", help_heading = MESOS)]
    unfit_grace: Option<Span>,
    /// How long a task on an unreachable agent is waited for before it is replaced [default: 15m]
    #[arg(long, env = "WATTPACK_UNREACHABLE_GRACE", value_name = "TIME", help_heading = MESOS)]
    unreachable_grace: Option<Span>,

    /// Who to authenticate as to the master
    #[arg(long, env = "WATTPACK_PRINCIPAL", help_heading = SECURITY)]
    principal: Option<String>,
    /// A file that holds the principal's secret
    #[arg(long, env = "WATTPACK_SECRET_FILE", value_name = "FILE", help_heading = SECURITY)]
    secret_file: Option<PathBuf>,
    /// Who to authenticate as to agents, for tasks' output
    #[arg(long, env = "WATTPACK_AGENT_PRINCIPAL", help_heading = SECURITY)]
    agent_principal: Option<String>,
    /// A file that holds the agent principal's secret
    #[arg(long, env = "WATTPACK_AGENT_SECRET_FILE", value_name = "FILE", help_heading = SECURITY)]
    agent_secret_file: Option<PathBuf>,
    /// The authorities to trust, in PEM. Switches TLS on
    #[arg(long, env = "WATTPACK_CA_FILE", value_name = "FILE", help_heading = SECURITY)]
    ca_file: Option<PathBuf>,
    /// A client certificate, in PEM. Switches TLS on
    #[arg(long, env = "WATTPACK_CERT_FILE", value_name = "FILE", help_heading = SECURITY)]
    cert_file: Option<PathBuf>,
    /// The client certificate's key, in PEM
    #[arg(long, env = "WATTPACK_KEY_FILE", value_name = "FILE", help_heading = SECURITY)]
    key_file: Option<PathBuf>,

    #[arg(skip)]
    hosts: Option<BTreeMap<String, Figures>>,
    #[arg(skip)]
    classes: Option<BTreeMap<String, Figures>>,
    #[arg(skip)]
    projects: Option<BTreeMap<Project, ProjectOptions>>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ProjectOptions {
    share: Share,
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

    /// What earlier runs in the state folder have learned.
    pub fn runtimes(&self) -> Result<Vec<Runtime>, Failure> {
        match Store::read(&self.state) {
            Err(StoreError::Missing(_)) => Ok(Vec::new()),
            store => Ok(store?.runtimes()?),
        }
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

    pub fn cluster(&self, state: &Path) -> Result<Box<dyn Cluster>, Failure> {
        let options = self.merged()?;
        Ok(match options.address()? {
            Some(address) => Box::new(Mesos::new(options.mesos(address)?)?),
            None => Box::new(Local::new(self.directory.clone(), state.join("logs"))),
        })
    }
}

impl Options {
    fn anchored(mut self, folder: &Path) -> Self {
        let paths = [
            &mut self.state,
            &mut self.cluster,
            &mut self.policy_table,
            &mut self.secret_file,
            &mut self.agent_secret_file,
            &mut self.ca_file,
            &mut self.cert_file,
            &mut self.key_file,
        ];
        paths.into_iter().flatten().for_each(|path| *path = folder.join(&path));
        self
    }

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

    /// `None` for this machine, which an empty `--master` also selects.
    pub fn address(&self) -> Result<Option<Address>, Failure> {
        let master = self.master.as_ref().filter(|master| !master.trim().is_empty());
        Ok(master
            .map(|master| Address::parse(master, self.ca_file.is_some() || self.cert_file.is_some()))
            .transpose()?)
    }

    /// For Mesos if `shared`, and otherwise for hosts that are all known from the start.
    pub fn settings(&self, shared: bool) -> Settings {
        let usual = if shared { Settings::default() } else { Settings::for_known_hosts() };
        Settings {
            budget: self.power_budget,
            figures: HostFigures {
                by_host: self.hosts.clone().unwrap_or_default(),
                by_class: self.classes.clone().unwrap_or_default(),
                idle: self.idle_watts.or(usual.figures.idle),
            },
            shared,
            unfit_grace: self.unfit_grace.filter(|_| shared).unwrap_or(usual.unfit_grace),
            unreachable_grace: self.unreachable_grace.unwrap_or(usual.unreachable_grace),
            starvation: self.earmark_after.unwrap_or(usual.starvation),
            shares: self.projects.iter().flatten().map(|(name, project)| (name.clone(), project.share)).collect(),
            half_life: self.half_life.unwrap_or(usual.half_life),
        }
    }

    pub fn tuning(&self) -> Result<Tuning, Failure> {
        let table = self.policy_table.as_deref().map(|path| PolicyTable::parse(&Source::read(path)?)).transpose()?;
        let switching = SwitchingPlan {
            table: table.unwrap_or_default(),
            criterion: self.switch_by.unwrap_or_default(),
            first: self.first_policy,
            window: self.window.map(NonZeroU32::get),
        };
        Ok(Tuning { goal: self.goal.unwrap_or_default(), sort: self.sort, switching })
    }

    pub fn listed_hosts(&self) -> Result<Option<Vec<Host>>, Failure> {
        let Some(path) = &self.cluster else { return Ok(None) };
        let (mut hosts, figures) = (parse_cluster(&Source::read(path)?)?, self.settings(false).figures);
        hosts.iter_mut().try_for_each(|host| figures.complete(host, self.power_budget))?;
        Ok(Some(hosts))
    }

    fn mesos(&self, address: Address) -> Result<mesos::Config, Failure> {
        let pem = |path: &Option<PathBuf>| {
            path.as_deref().map(|path| Source::read(path).map(|file| file.text.into_bytes())).transpose()
        };
        let security = Security {
            master: credentials(&self.principal, &self.secret_file, "--principal and --secret-file")?,
            agent: credentials(
                &self.agent_principal,
                &self.agent_secret_file,
                "--agent-principal and --agent-secret-file",
            )?,
            authorities: pem(&self.ca_file)?,
            certificate_and_key: both(pem(&self.cert_file)?, pem(&self.key_file)?, "--cert-file and --key-file")?,
        };
        let login = || whoami::username().map_err(|_| Failure::usage("your login name is unknown: pass --user"));
        Ok(mesos::Config {
            address,
            name: self.name.clone().unwrap_or_else(|| "wattpack".into()),
            role: self.role.clone().unwrap_or_else(|| "*".into()),
            user: self.user.clone().map_or_else(login, Ok)?,
            containerizer: self.containerizer.unwrap_or_default(),
            security,
            listed_hosts: self.listed_hosts()?,
            patience: Duration::from_secs(10),
        })
    }
}

fn both<A, B>(first: Option<A>, second: Option<B>, flags: &str) -> Result<Option<(A, B)>, Failure> {
    if first.is_some() == second.is_some() {
        Ok(first.zip(second))
    } else {
        Err(Failure::usage(format!("{flags} go together")))
    }
}

fn credentials(
    principal: &Option<String>,
    file: &Option<PathBuf>,
    flags: &str,
) -> Result<Option<Credentials>, Failure> {
    let Some((principal, file)) = both(principal.clone(), file.as_ref(), flags)? else { return Ok(None) };
    match Source::read(file)?.text.trim_end_matches(['\r', '\n']) {
        "" => Err(Failure::usage(format!("{} is empty", file.display()))),
        secret => Ok(Some(Credentials { principal, secret: secret.into() })),
    }
}
