//! Closing an agent to every framework before its host goes off, and opening it again. It is never drained.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, bail};
use reqwest::StatusCode;

use super::http::{MesosClient, Peer, is_denial, query};
use super::resources::is_for;
use super::wire::query::{Kind, OnAgent};
use super::{MesosSettings, leader, wire};
use crate::cluster::ClusterError;
use crate::engine::SwitchOutcome;
use crate::host::Host;
use crate::hostname::{self, is_same_machine, short_name};

/// The first release that can deactivate an agent.
const CAN_DEACTIVATE: (u32, u32) = (1, 9);

pub(crate) struct Activation {
    settings: MesosSettings,
    http: MesosClient,
}

/// The leading master, and what it can do.
struct Operator {
    master: Peer,
    can_deactivate: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("the master refuses {0} to this --principal")]
struct Denied(&'static str);

impl Activation {
    pub(crate) fn new(settings: MesosSettings) -> Result<Self, ClusterError> {
        Ok(Self { http: MesosClient::new(&settings.security)?, settings })
    }

    async fn operator(&self) -> Result<Operator> {
        let master = leader::find(&self.http, &self.settings.address).await?;
        let version = ask(&master, Kind::GetVersion).await?.version.unwrap_or_default().release.value;
        let mut numbers = version.split('.').map(|number| number.parse().ok());
        let release = numbers.next().flatten().zip(numbers.next().flatten()).context("the master gives no version")?;
        Ok(Operator { master, can_deactivate: release >= CAN_DEACTIVATE })
    }

    /// Gives an outcome for each host. They are taken together, since the master's lists are long.
    pub(crate) async fn close(&self, hosts: &[&Host]) -> Result<Vec<SwitchOutcome>> {
        let Operator { master, can_deactivate } = self.operator().await?;
        let protected = self.protected_names(&master).await?;
        let mut outcomes = Vec::new();
        for host in hosts {
            outcomes.push(match protected.iter().find(|(name, _)| is_same_machine(name, &host.name)) {
                Some((_, whose)) => SwitchOutcome::Protected(format!("it has the name of {whose}")),
                None if !can_deactivate => SwitchOutcome::NeedsOffer,
                None => {
                    let call = wire::Query { deactivate: on_agent(host), ..query(Kind::DeactivateAgent) };
                    match change(&master, &call, &[]).await {
                        Ok(()) => SwitchOutcome::Done,
                        Err(error) if error.is::<Denied>() => SwitchOutcome::Protected(error.to_string()),
                        Err(error) => SwitchOutcome::Failed(format!("{error:#}")),
                    }
                }
            });
        }

        // In this order, a task that is sent to its agent between the two answers is in one of them.
        let pending = ask(&master, Kind::GetTasks).await?.tasks.unwrap_or_default().pending;
        let agents = ask(&master, Kind::GetAgents).await?.agents.unwrap_or_default().registered;
        let awaited: HashSet<_> = pending.iter().map(|task| &*task.agent.value).collect();
        let by_id: HashMap<_, _> =
            agents.iter().filter_map(|agent| Some((&*agent.info.id.as_ref()?.value, agent))).collect();
        let mut by_short_name = HashMap::<_, Vec<_>>::new();
        for name in agents.iter().map(|agent| &agent.info.hostname) {
            by_short_name.entry(short_name(name).to_lowercase()).or_default().push(name);
        }
        for (host, outcome) in hosts.iter().zip(&mut outcomes) {
            let agent = by_id.get(&*host.id).copied();
            let alike = by_short_name.get(&short_name(&host.name).to_lowercase()).into_iter().flatten();
            let shares_machine = alike.filter(|other| is_same_machine(other, &host.name)).count() > 1;
            let is_free = |agent: &&wire::answer::Agent| agent.allocated.is_empty() && !awaited.contains(&*host.id);
            match (agent.filter(is_free), &*outcome) {
                (_, SwitchOutcome::Protected(_) | SwitchOutcome::Failed(_)) => {}
                (None, _) => *outcome = SwitchOutcome::InUse,
                _ if shares_machine => *outcome = SwitchOutcome::Failed("another agent has the same host name".into()),
                (Some(agent), SwitchOutcome::NeedsOffer)
                    if !agent.total.iter().all(|entry| is_for(entry, &self.settings.role)) =>
                {
                    *outcome = SwitchOutcome::Protected(
                        "it has resources of another role, and this master cannot deactivate it".into(),
                    );
                }
                _ => {}
            }
        }
        Ok(outcomes)
    }

    pub(crate) async fn open(&self, host: &Host) -> Result<()> {
        let Operator { master, can_deactivate } = self.operator().await?;
        let call = wire::Query { reactivate: on_agent(host), ..query(Kind::ReactivateAgent) };
        // The first is for an agent that is active or forgotten. With the second, one that is away will come back active.
        if can_deactivate {
            change(&master, &call, &[StatusCode::BAD_REQUEST, StatusCode::CONFLICT]).await
        } else {
            Ok(())
        }
    }

    pub(crate) async fn is_listed(&self, host: &Host) -> Result<bool> {
        let agents = ask(&self.operator().await?.master, Kind::GetAgents).await?.agents.unwrap_or_default();
        Ok(agents.registered.iter().any(|agent| *agent.info.hostname == *host.name))
    }

    /// Each with whose it is.
    async fn protected_names(&self, master: &Peer) -> Result<Vec<(String, &'static str)>> {
        let urls = leader::masters(&self.settings.address, usize::MAX).await?;
        let by_url = urls.iter().chain([&master.root]).filter_map(|url| url.host_str()).map(String::from);
        let leader = ask(master, Kind::GetMaster).await?.leader.and_then(|leader| leader.info?.hostname);
        let own = hostname::own_names().into_iter().map(|name| (name, "the machine that wattpack runs on"));
        Ok(by_url.chain(leader).map(|name| (name, "a master")).chain(own).collect())
    }
}

fn on_agent(host: &Host) -> Option<OnAgent> {
    Some(OnAgent { agent: wire::Text::of(&host.id) })
}

async fn ask(master: &Peer, kind: Kind) -> Result<wire::Answer> {
    master.ask(kind).await?.with_context(|| format!("the master refuses {}", kind.as_str_name()))
}

async fn change(master: &Peer, call: &wire::Query, harmless: &[StatusCode]) -> Result<()> {
    let response = master.post("api/v1", call, None).await?;
    if is_denial(&response) {
        bail!(Denied(call.kind().as_str_name()));
    } else if !response.status().is_success() && !harmless.contains(&response.status()) {
        bail!(master.error_text(response).await);
    }
    Ok(())
}
