//! Every setting.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Deserializer, Serialize};

use super::projects::{FetchOptions, ProjectOptions};
use crate::cluster::mesos::Containerizer;
use crate::placement::policies::{Criterion, Goal, PolicyName, Rule, Sort};
use crate::power::{Figures, Strategy, Trust};
use crate::units::{Span, Watts};
use crate::workload::Project;

pub const SCHEDULING: &str = "Scheduling";
pub const SWITCHING: &str = "Switching, which any of these selects";
pub const POWER: &str = "Measured power";
pub const METERS: &str = "Meters";
pub const MESOS: &str = "Mesos";
pub const SECURITY: &str = "Security on Mesos";
pub const SERVICE: &str = "Service";
pub const CLIENT: &str = "A service elsewhere";

/// Each is a flag, a variable, and a key of the config file.
#[derive(Clone, Default, clap::Args, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    /// The folder for runs and their output [default: .wattpack]
    #[arg(long, env = "WATTPACK_STATE", value_name = "DIR")]
    pub state: Option<PathBuf>,

    /// The most that the cluster may draw, idle power included, such as 400W or 1.5kW
    #[arg(long, env = "WATTPACK_POWER_BUDGET", value_name = "WATTS", help_heading = SCHEDULING)]
    pub power_budget: Option<Watts>,
    /// The idle draw of each host that gives no figure of its own
    #[arg(long, env = "WATTPACK_IDLE_WATTS", value_name = "WATTS", help_heading = SCHEDULING)]
    pub idle_watts: Option<Watts>,
    /// How tasks are chosen for hosts [default: optimize]
    #[arg(long, env = "WATTPACK_POLICY", ignore_case = true, help_heading = SCHEDULING)]
    pub policy: Option<PolicyName>,
    /// What `optimize` aims for [default: makespan]
    #[arg(long, env = "WATTPACK_GOAL", ignore_case = true, help_heading = SCHEDULING)]
    pub goal: Option<Goal>,
    /// What makes a task light or heavy to Elektron's policies. Alone, it selects bin-packing [default: watts]
    #[arg(long, env = "WATTPACK_SORT", ignore_case = true, help_heading = SCHEDULING)]
    pub sort: Option<Sort>,
    /// How long a task waits before budget and a host are kept for it [default: 5m]
    #[arg(long, env = "WATTPACK_EARMARK_AFTER", value_name = "TIME", help_heading = SCHEDULING)]
    pub earmark_after: Option<Span>,
    /// How fast a project's past use is forgotten [default: 1d]
    #[arg(long, env = "WATTPACK_HALF_LIFE", value_name = "TIME", help_heading = SCHEDULING)]
    pub half_life: Option<Span>,
    /// A cluster file: the hosts to plan for or simulate, or to assume if the master will not list its agents
    #[arg(long, env = "WATTPACK_CLUSTER", value_name = "FILE", help_heading = SCHEDULING)]
    pub cluster: Option<PathBuf>,

    /// How the next policy is chosen [default: task-dist]
    #[arg(long, env = "WATTPACK_SWITCH_BY", ignore_case = true, value_name = "CRITERION", help_heading = SWITCHING)]
    pub switch_by: Option<Criterion>,
    /// Elektron's table of policies and their taskDist [default: the one that it ships]
    #[arg(long, env = "WATTPACK_POLICY_TABLE", value_name = "FILE", help_heading = SWITCHING)]
    pub policy_table: Option<PathBuf>,
    /// The policy for the first window
    #[arg(long, env = "WATTPACK_FIRST_POLICY", ignore_case = true, value_name = "POLICY", help_heading = SWITCHING)]
    pub first_policy: Option<Rule>,
    /// Instances in each window [default: as many as fit what is on offer]
    #[arg(long, env = "WATTPACK_WINDOW", value_name = "N", help_heading = SWITCHING)]
    pub window: Option<NonZeroU32>,

    /// How measured watts bear on declared ones [default: higher]
    #[arg(long, env = "WATTPACK_TRUST", ignore_case = true, help_heading = POWER)]
    pub trust: Option<Trust>,
    /// How old a reading is when it is read [default: 0s]
    #[arg(long, env = "WATTPACK_METER_LAG", value_name = "TIME", help_heading = POWER)]
    pub meter_lag: Option<Span>,
    /// Cap hosts, by this strategy
    #[arg(long, env = "WATTPACK_POWERCAP", value_name = "STRATEGY", ignore_case = true, help_heading = POWER)]
    pub powercap: Option<Strategy>,
    /// The cluster's draw at which Elektron's strategies cap [default: 700W]
    #[arg(long, env = "WATTPACK_HI_THRESHOLD", value_name = "WATTS", help_heading = POWER)]
    pub hi_threshold: Option<Watts>,
    /// The draw under which they uncap [default: 400W]
    #[arg(long, env = "WATTPACK_LO_THRESHOLD", value_name = "WATTS", help_heading = POWER)]
    pub lo_threshold: Option<Watts>,

    /// Each host's meter, such as 'http://{host}:9100/metrics', redfish://{host}-bmc, rapl, nvml or none. Several add up [default: on this machine, RAPL if it can be read]
    #[arg(long, env = "WATTPACK_METER", value_name = "URL", hide_env_values = true, help_heading = METERS)]
    #[serde(deserialize_with = "one_or_many")]
    pub meter: Option<Vec<String>>,
    /// A file that holds the meters' token or, with --meter-user, password
    #[arg(long, env = "WATTPACK_METER_SECRET_FILE", value_name = "FILE", help_heading = METERS)]
    pub meter_secret_file: Option<PathBuf>,
    /// Who to log in to the meters as
    #[arg(long, env = "WATTPACK_METER_USER", value_name = "NAME", help_heading = METERS)]
    pub meter_user: Option<String>,
    /// The authorities to trust for meters, in PEM
    #[arg(long, env = "WATTPACK_METER_CA_FILE", value_name = "FILE", help_heading = METERS)]
    pub meter_ca_file: Option<PathBuf>,
    /// Elektron's list of PCP metrics. Alone, it selects --meter pcp://localhost:44322
    #[arg(long, env = "WATTPACK_PCP_CONFIG", value_name = "FILE", help_heading = METERS)]
    pub pcp_config: Option<PathBuf>,
    /// Linux's powercap tree [default: /sys/class/powercap]
    #[arg(long, env = "WATTPACK_POWERCAP_DIR", value_name = "DIR", help_heading = METERS)]
    pub powercap_dir: Option<PathBuf>,
    /// How long an attempt is watched before it counts as measured [default: 10s]
    #[arg(long, env = "WATTPACK_WARM_UP", value_name = "TIME", help_heading = METERS)]
    pub warm_up: Option<Span>,
    /// A shell command that caps {host} to {percent}, in place of `wattpack meter`
    #[arg(long, env = "WATTPACK_CAP_COMMAND", value_name = "COMMAND", hide_env_values = true, help_heading = METERS)]
    pub cap_command: Option<String>,

    /// Where to listen: host:port, or a port on loopback [default: 127.0.0.1:7750]
    #[arg(long, env = "WATTPACK_LISTEN", value_name = "ADDR", help_heading = SERVICE)]
    pub listen: Option<String>,
    /// A certificate chain, in PEM. Switches TLS on
    #[arg(long, env = "WATTPACK_TLS_CERT", value_name = "FILE", help_heading = SERVICE)]
    pub tls_cert: Option<PathBuf>,
    /// The certificate's key, in PEM
    #[arg(long, env = "WATTPACK_TLS_KEY", value_name = "FILE", help_heading = SERVICE)]
    pub tls_key: Option<PathBuf>,
    /// Delete each run this long after its end [default: never]
    #[arg(long, env = "WATTPACK_KEEP_RUNS", value_name = "TIME", help_heading = SERVICE)]
    pub keep_runs: Option<Span>,

    /// The service's URL [default: the one that runs on the state folder]
    #[arg(long, env = "WATTPACK_SERVER", value_name = "URL", help_heading = CLIENT)]
    pub server: Option<String>,
    /// A file that holds its token [default: `token` in the state folder]
    #[arg(long, env = "WATTPACK_TOKEN_FILE", value_name = "FILE", help_heading = CLIENT)]
    pub token_file: Option<PathBuf>,
    /// The authorities to trust for it, in PEM
    #[arg(long, env = "WATTPACK_SERVER_CA_FILE", value_name = "FILE", help_heading = CLIENT)]
    pub server_ca_file: Option<PathBuf>,

    /// host:port, a URL, a list of those with commas, or zk://host:2181/path. Without it, this machine is used
    #[arg(long, env = "WATTPACK_MASTER", hide_env_values = true, help_heading = MESOS)]
    pub master: Option<String>,
    /// The framework's name [default: wattpack]
    #[arg(long, env = "WATTPACK_NAME", help_heading = MESOS)]
    pub name: Option<String>,
    /// The role whose resources are used [default: *]
    #[arg(long, env = "WATTPACK_ROLE", help_heading = MESOS)]
    pub role: Option<String>,
    /// The Unix user that tasks run as [default: your login name]
    #[arg(long, env = "WATTPACK_USER", help_heading = MESOS)]
    pub user: Option<String>,
    /// What runs a task that has an image [default: docker]
    #[arg(long, env = "WATTPACK_CONTAINERIZER", ignore_case = true, help_heading = MESOS)]
    pub containerizer: Option<Containerizer>,
    /// How long a task that fits no agent waits for one to join [default: 1m]
    #[arg(long, env = "WATTPACK_UNFIT_GRACE", value_name = "TIME", help_heading = MESOS)]
    pub unfit_grace: Option<Span>,
    /// How long a task on an unreachable agent is waited for before it is replaced [default: 15m]
    #[arg(long, env = "WATTPACK_UNREACHABLE_GRACE", value_name = "TIME", help_heading = MESOS)]
    pub unreachable_grace: Option<Span>,

    /// Who to authenticate as to the master
    #[arg(long, env = "WATTPACK_PRINCIPAL", help_heading = SECURITY)]
    pub principal: Option<String>,
    /// A file that holds the principal's secret
    #[arg(long, env = "WATTPACK_SECRET_FILE", value_name = "FILE", help_heading = SECURITY)]
    pub secret_file: Option<PathBuf>,
    /// Who to authenticate as to agents, for tasks' output
    #[arg(long, env = "WATTPACK_AGENT_PRINCIPAL", help_heading = SECURITY)]
    pub agent_principal: Option<String>,
    /// A file that holds the agent principal's secret
    #[arg(long, env = "WATTPACK_AGENT_SECRET_FILE", value_name = "FILE", help_heading = SECURITY)]
    pub agent_secret_file: Option<PathBuf>,
    /// The authorities to trust, in PEM. Switches TLS on
    #[arg(long, env = "WATTPACK_CA_FILE", value_name = "FILE", help_heading = SECURITY)]
    pub ca_file: Option<PathBuf>,
    /// A client certificate, in PEM. Switches TLS on
    #[arg(long, env = "WATTPACK_CERT_FILE", value_name = "FILE", help_heading = SECURITY)]
    pub cert_file: Option<PathBuf>,
    /// The client certificate's key, in PEM
    #[arg(long, env = "WATTPACK_KEY_FILE", value_name = "FILE", help_heading = SECURITY)]
    pub key_file: Option<PathBuf>,

    #[arg(skip)]
    pub hosts: Option<BTreeMap<String, Figures>>,
    #[arg(skip)]
    pub classes: Option<BTreeMap<String, Figures>>,
    #[arg(skip)]
    pub budget_schedule: Option<BTreeMap<String, Watts>>,
    #[arg(skip)]
    pub projects: Option<BTreeMap<Project, ProjectOptions>>,
    #[arg(skip)]
    pub fetch: Option<FetchOptions>,
}

pub(super) fn one_or_many<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Vec<String>>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a string or a list of strings")]
    enum Written {
        One(String),
        Many(Option<Vec<String>>),
    }
    Ok(match Written::deserialize(deserializer)? {
        Written::One(one) => Some(vec![one]),
        Written::Many(many) => many,
    })
}

impl Options {
    /// With its paths made absolute.
    pub(super) fn anchored(mut self, folder: &Path) -> Self {
        let paths = [
            &mut self.state,
            &mut self.cluster,
            &mut self.policy_table,
            &mut self.secret_file,
            &mut self.agent_secret_file,
            &mut self.ca_file,
            &mut self.cert_file,
            &mut self.key_file,
            &mut self.meter_secret_file,
            &mut self.meter_ca_file,
            &mut self.pcp_config,
            &mut self.powercap_dir,
            &mut self.tls_cert,
            &mut self.tls_key,
            &mut self.token_file,
            &mut self.server_ca_file,
        ];
        let of_projects = self
            .projects
            .iter_mut()
            .flat_map(BTreeMap::values_mut)
            .flat_map(|project| [&mut project.token_file, &mut project.ca_file]);
        paths.into_iter().chain(of_projects).flatten().for_each(|path| *path = folder.join(&path));
        self
    }
}
