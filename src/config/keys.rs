//! Every setting, listed once.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::Strings;
use super::projects::{FetchOptions, ProjectOptions};
use crate::cluster::mesos::Containerizer;
use crate::placement::policies::{Criterion, Goal, PolicyName, Rule, Sort};
use crate::power::{Figures, GroupLimits, Strategy, Trust, WattsOrNone};
use crate::units::{Span, Watts};
use crate::workload::Project;

/// Hands the settings to a macro, by section, each as `key: Type = "NAME OF ITS VALUE"` under its help text.
///
/// [`Options`] is made from this list, and so are the command line's flags and variables.
macro_rules! with_settings {
    ($callback:ident) => {
        $callback! {
            General {
                /// The folder for runs and their output [default: .wattpack]
                state: PathBuf = "DIR",
            }
            Scheduling {
                /// The most that the cluster may draw, idle power included, such as 400W or 1.5kW
                power_budget: Watts = "WATTS",
                /// The idle draw of each host that gives no figure of its own
                idle_watts: Watts = "WATTS",
                /// How tasks are chosen for hosts [default: optimize]
                policy: PolicyName = "POLICY",
                /// What `optimize` aims for [default: makespan]
                goal: Goal = "GOAL",
                /// What makes a task light or heavy to Elektron's policies. Alone, it selects bin-packing [default: watts]
                sort: Sort = "SORT",
                /// How long a task waits before budget and a host are kept for it [default: 5m]
                earmark_after: Span = "TIME",
                /// How fast a project's past use is forgotten [default: 1d]
                half_life: Span = "TIME",
                /// A cluster file: the hosts to plan for or simulate, or to assume if the master will not list its agents
                cluster: PathBuf = "FILE",
            }
            Switching {
                /// How the next policy is chosen [default: task-dist]
                switch_by: Criterion = "CRITERION",
                /// Elektron's table of policies and their taskDist [default: the one that it ships]
                policy_table: PathBuf = "FILE",
                /// The policy for the first window
                first_policy: Rule = "POLICY",
                /// Instances in each window [default: as many as fit what is on offer]
                window: NonZeroU32 = "N",
            }
            Power {
                /// How measured watts bear on declared ones [default: higher]
                trust: Trust = "TRUST",
                /// How old a reading is when it is read [default: 0s]
                meter_lag: Span = "TIME",
                /// How long an attempt is watched before it counts as measured [default: 10s]
                warm_up: Span = "TIME",
                /// Cap hosts, by this strategy
                powercap: Strategy = "STRATEGY",
                /// The cluster's draw at which Elektron's strategies cap [default: 700W]
                hi_threshold: Watts = "WATTS",
                /// The draw under which they uncap [default: 400W]
                lo_threshold: Watts = "WATTS",
            }
            Prices {
                /// Electricity prices: a CSV file or a URL. FILE#TEXT picks the column whose header starts so
                prices: String = "SOURCE",
                /// Carbon intensity, in the same forms
                carbon: String = "SOURCE",
                /// A file that holds the token for the URL of --carbon, as Electricity Maps needs
                carbon_secret_file: PathBuf = "FILE",
                /// Under --goal cost or carbon, how long a task with no deadline may wait once it is ready [default: 24h]
                max_delay: Span = "TIME",
            }
            Sleep {
                /// Switch idle hosts off, and wake them for work
                sleep: bool = "BOOL",
                /// How long a host is idle before it goes off [default: twice its break-even time]
                sleep_after: Span = "TIME",
                /// Hosts that stay on, by name, or a number of idle ones [default: none]
                keep_awake: Strings = "HOSTS",
            }
            Switches {
                /// A shell command that shuts {host} down
                sleep_command: String = "COMMAND",
                /// A shell command that switches {host} on
                wake_command: String = "COMMAND",
                /// Each host's controller, such as redfish://{host}-bmc, in place of those two. It takes the meters' login
                power_switch: String = "URL",
            }
            Shedding {
                /// On Mesos, stop and requeue any task but an `at_most_once` one, if that is needed to keep a limit
                shed: bool = "BOOL",
            }
            Meters {
                /// Each host's meter, such as 'http://{host}:9100/metrics', redfish://{host}-bmc, rapl, nvml or none. Several add up [default: on this machine, RAPL if it can be read]
                meter: Strings = "URL",
                /// A file that holds the meters' token or, with --meter-user, password
                meter_secret_file: PathBuf = "FILE",
                /// Who to log in to the meters as
                meter_user: String = "NAME",
                /// The authorities to trust for meters, in PEM
                meter_ca_file: PathBuf = "FILE",
                /// Trust the meters whose certificates have these SHA-256 fingerprints, and no others
                meter_fingerprint: Strings = "SHA256",
                /// The time between two readings of a meter [default: 1s]
                meter_interval: Span = "TIME",
                /// Elektron's list of PCP metrics. Alone, it selects --meter pcp://localhost:44322
                pcp_config: PathBuf = "FILE",
                /// Linux's powercap tree [default: /sys/class/powercap]
                powercap_dir: PathBuf = "DIR",
                /// A shell command that caps {host} to {percent}, in place of `wattpack meter`
                cap_command: String = "COMMAND",
            }
            Notifications {
                /// Post JSON here when a run ends, a limit is exceeded, a deadline is missed or a host does not wake
                notify_url: String = "URL",
                /// A shell command for the same. It gets the JSON on stdin, and $WATTPACK_EVENT and $WATTPACK_MESSAGE
                notify_command: String = "COMMAND",
            }
            Service {
                /// Where to listen: host:port, or a port on loopback [default: 127.0.0.1:7750]
                listen: String = "ADDR",
                /// A certificate chain, in PEM. Switches TLS on
                tls_cert: PathBuf = "FILE",
                /// The certificate's key, in PEM
                tls_key: PathBuf = "FILE",
                /// Delete each run this long after its end [default: never]
                keep_runs: Span = "TIME",
            }
            Client {
                /// The service's URL [default: the one that runs on the state folder]
                server: String = "URL",
                /// A file that holds its token [default: `token` in the state folder]
                token_file: PathBuf = "FILE",
                /// The authorities to trust for it, in PEM
                server_ca_file: PathBuf = "FILE",
            }
            Mesos {
                /// host:port, a URL, a list of those with commas, or zk://host:2181/path. Without it, this machine is used
                master: String = "MASTER",
                /// The framework's name [default: wattpack]
                name: String = "NAME",
                /// The role whose resources are used [default: *]
                role: String = "ROLE",
                /// The Unix user that tasks run as [default: your login name]
                user: String = "USER",
                /// What runs a task that has an image [default: docker]
                containerizer: Containerizer = "CONTAINERIZER",
                /// How long a task that fits no agent waits for one to join [default: 1m]
                unfit_grace: Span = "TIME",
                /// How long a task on an unreachable agent is waited for before it is replaced [default: 15m]
                unreachable_grace: Span = "TIME",
            }
            Security {
                /// Who to authenticate as to the master
                principal: String = "PRINCIPAL",
                /// A file that holds the principal's secret
                secret_file: PathBuf = "FILE",
                /// Who to authenticate as to agents, for tasks' output
                agent_principal: String = "AGENT_PRINCIPAL",
                /// A file that holds the agent principal's secret
                agent_secret_file: PathBuf = "FILE",
                /// The authorities to trust, in PEM. Switches TLS on
                ca_file: PathBuf = "FILE",
                /// A client certificate, in PEM. Switches TLS on
                cert_file: PathBuf = "FILE",
                /// The client certificate's key, in PEM
                key_file: PathBuf = "FILE",
            }
        }
    };
}
pub(crate) use with_settings;

macro_rules! define_options {
    ($($section:ident { $(#[doc = $help:literal] $key:ident: $kind:ty = $value_name:literal,)* })*) => {
        define_options! {
            $($(#[doc = $help] pub $key: $kind,)*)*
            /// Figures for hosts, by name.
            pub hosts: BTreeMap<String, Figures>,
            /// Figures for hosts, by class.
            pub classes: BTreeMap<String, Figures>,
            /// From times of the day or the week to the budget that starts then.
            pub budget_schedule: BTreeMap<String, WattsOrNone>,
            /// From times of the day or the week to the price of a kWh that starts then.
            pub tariff: BTreeMap<String, f64>,
            /// Limits for groups of hosts, by attribute and then by value.
            pub limits: GroupLimits,
            /// Shares and servers, by project.
            pub(super) projects: BTreeMap<Project, ProjectOptions>,
            /// How work is fetched from those servers.
            pub(super) fetch: FetchOptions,
        }
    };
    ($(#[doc = $help:literal] $visibility:vis $key:ident: $kind:ty,)*) => {
        /// Settings, each of which may be absent. Each is a key of the config file, and most are a flag and a variable.
        #[derive(Clone, Default, Serialize)]
        #[non_exhaustive]
        pub struct Options {
            $(#[doc = $help] $visibility $key: Option<$kind>,)*
        }

        #[derive(Deserialize)]
        #[serde(field_identifier)]
        #[expect(non_camel_case_types, reason = "they are spelt as in the file")]
        enum OptionKey {
            $($key,)*
        }

        impl Options {
            /// These options, with those that are absent taken from `fallback`.
            pub(super) fn or(mut self, mut fallback: Self) -> Self {
                $(fill(&mut self.$key, &mut fallback.$key);)*
                self
            }

            fn read<'de, A: MapAccess<'de>>(&mut self, key: OptionKey, map: &mut A) -> Result<(), A::Error> {
                match key {
                    $(OptionKey::$key => map.next_value().map(|value| self.$key = value),)*
                }
            }
        }
    };
}
with_settings!(define_options);

fn fill<T>(option: &mut Option<T>, fallback: &mut Option<T>) {
    if option.is_none() {
        std::mem::swap(option, fallback);
    }
}

/// What serde derives grows with the square of the keys, and takes ten seconds to compile.
impl<'de> Deserialize<'de> for Options {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(OptionsVisitor)
    }
}

struct OptionsVisitor;

impl<'de> Visitor<'de> for OptionsVisitor {
    type Value = Options;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a table of settings")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Options, A::Error> {
        let mut options = Options::default();
        while let Some(key) = map.next_key()? {
            options.read(key, &mut map)?;
        }
        Ok(options)
    }
}

/// Of `--prices` or `--carbon`. An empty one is none.
pub(super) fn is_file(source: &str) -> bool {
    !source.trim().is_empty() && !source.contains("://")
}

impl Options {
    /// With its relative paths taken from `folder`.
    pub(super) fn relative_to(mut self, folder: &Path) -> Self {
        for path in self.paths() {
            *path = folder.join(&path);
        }
        for source in [&mut self.prices, &mut self.carbon].into_iter().flatten().filter(|source| is_file(source)) {
            *source = folder.join(&source).to_string_lossy().into();
        }
        self
    }

    pub(super) fn paths(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let mut paths = vec![
            &mut self.state,
            &mut self.cluster,
            &mut self.policy_table,
            &mut self.meter_secret_file,
            &mut self.meter_ca_file,
            &mut self.carbon_secret_file,
            &mut self.pcp_config,
            &mut self.powercap_dir,
            &mut self.tls_cert,
            &mut self.tls_key,
            &mut self.token_file,
            &mut self.server_ca_file,
            &mut self.secret_file,
            &mut self.agent_secret_file,
            &mut self.ca_file,
            &mut self.cert_file,
            &mut self.key_file,
        ];
        for project in self.projects.iter_mut().flat_map(BTreeMap::values_mut) {
            paths.extend([&mut project.token_file, &mut project.ca_file]);
        }
        paths.into_iter().flatten()
    }
}
