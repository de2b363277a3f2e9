//! What is built from the settings.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use jiff::tz::TimeZone;

use super::Options;
use crate::cli::failure::Failure;
use crate::cluster::mesos::{self, Address, Credentials, Security};
use crate::engine::Settings;
use crate::host::{Host, parse_cluster};
use crate::input::Source;
use crate::meter::{self, Nvml, POWERCAP_DIR, PcpConfig, Rapl, Template};
use crate::placement::policies::{PolicyTable, SwitchingPlan, Tuning};
use crate::power::{HostFigures, Powercap, Schedule, Strategy};
use crate::web::{Login, Token, describe, http_client, plain_client};

const PMPROXY: &str = "pcp://localhost:44322";

impl Options {
    /// `None` for this machine, which an empty `--master` also selects.
    pub fn address(&self) -> Result<Option<Address>, Failure> {
        let master = self.master.as_ref().filter(|master| !master.trim().is_empty());
        Ok(master
            .map(|master| Address::parse(master, self.ca_file.is_some() || self.cert_file.is_some()))
            .transpose()?)
    }

    /// For Mesos if `shared`, and otherwise for hosts that are all known from the start.
    pub fn settings(&self, shared: bool) -> Result<Settings, Failure> {
        let usual = if shared { Settings::default() } else { Settings::for_known_hosts() };
        let schedule = self.budget_schedule.as_ref().map(|steps| Schedule::new(steps, TimeZone::system())).transpose();
        Ok(Settings {
            budget: self.power_budget,
            schedule: schedule
                .map_err(|cause| Failure::usage(format!("[budget_schedule] in the config file: {cause}")))?,
            trust: self.trust.unwrap_or_default(),
            warm_up: self.warm_up.unwrap_or(usual.warm_up),
            powercap: self.powercap()?,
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
            ..usual
        })
    }

    fn powercap(&self) -> Result<Option<Powercap>, Failure> {
        let Some(usual) = self.powercap.map(Powercap::new) else { return Ok(None) };
        let (high, low) = (self.hi_threshold.unwrap_or(usual.high), self.lo_threshold.unwrap_or(usual.low));
        match usual.strategy {
            Strategy::Auto if self.power_budget.is_none() && self.budget_schedule.is_none() => {
                Err(Failure::usage("--powercap auto needs a --power-budget to hold"))
            }
            _ if high < low => Err(Failure::usage(format!("--hi-threshold ({high}) is under --lo-threshold ({low})"))),
            _ => Ok(Some(Powercap { high, low, ..usual })),
        }
    }

    pub fn meters(&self) -> Result<meter::Plan, Failure> {
        let (powercap_dir, on_mesos) =
            (self.powercap_dir.clone().unwrap_or_else(|| POWERCAP_DIR.into()), self.address()?.is_some());
        let texts = self.meter.clone().unwrap_or_else(|| match &self.pcp_config {
            Some(_) => vec![PMPROXY.into()],
            None if on_mesos || Rapl::find(&powercap_dir).is_err() => Vec::new(),
            None => std::iter::once("rapl".into()).chain(Nvml::load().ok().map(|_| "nvml".into())).collect(),
        });
        let texts = texts.iter().filter(|text| !["", "none"].contains(&text.trim().to_lowercase().as_str()));
        let meters: Vec<_> =
            texts.map(|text| Template::parse(text)).collect::<Result<_, _>>().map_err(Failure::usage)?;
        if on_mesos && meters.iter().any(Template::is_local) {
            return Err(Failure::usage(
                "rapl and nvml read this machine. For agents, run `wattpack meter` on each and pass --meter 'http://{host}:9750'",
            ));
        }
        let pcp = match (meters.iter().any(Template::is_pcp), &self.pcp_config) {
            (true, None) => return Err(Failure::usage("a pcp:// meter needs --pcp-config")),
            (true, Some(path)) => Some(PcpConfig::parse(&Source::read(path)?)?),
            _ => None,
        };
        let login = match (&self.meter_user, &self.meter_secret_file) {
            (None, Some(file)) => Token::read(file)?.into(),
            (user, file) => credentials(user, file, "--meter-user and --meter-secret-file")?.map_or(
                Login::None,
                |Credentials { principal, secret }| Login::Basic { user: principal, password: secret },
            ),
        };
        let client = if meters.iter().all(Template::is_local) {
            plain_client().build().map_err(describe)
        } else {
            http_client(pem(&self.meter_ca_file)?.as_deref())
        };
        let (http, lag) =
            (meter::Http { client: client.map_err(Failure::usage)?, login }, self.meter_lag.unwrap_or_default());
        let plan = meter::Plan { meters, http, powercap_dir, pcp, lag, cap_command: self.cap_command.clone() };
        if self.powercap.is_some() && !plan.can_cap() {
            return Err(Failure::usage(
                "--powercap needs a --meter, and either `wattpack meter` behind it or a --cap-command",
            ));
        }
        Ok(plan)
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
        let (mut hosts, figures) = (parse_cluster(&Source::read(path)?)?, self.settings(false)?.figures);
        hosts.iter_mut().try_for_each(|host| figures.complete(host, self.power_budget))?;
        Ok(Some(hosts))
    }

    pub(super) fn mesos(&self, address: Address) -> Result<mesos::Config, Failure> {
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

pub fn pem(path: &Option<PathBuf>) -> Result<Option<Vec<u8>>, Failure> {
    Ok(path.as_deref().map(|path| Source::read(path).map(|file| file.text.into_bytes())).transpose()?)
}

pub fn both<A, B>(first: Option<A>, second: Option<B>, flags: &str) -> Result<Option<(A, B)>, Failure> {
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
