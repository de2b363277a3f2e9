//! The operator's commands: `hosts`, `drain`, `forget`, `budget`, `prune` and `wake`.

use reqwest::Method;
use serde_json::json;

use super::exit::Exit;
use super::invocation::{CommonFlags, Invocation};
use super::show;
use super::table::table;
use crate::engine::PowerStatus;
use crate::error::{Result, usage};
use crate::power::{Scope, UNCAPPED, WattsOrNone};
use crate::runtime::{apply_detached, wake_detached};
use crate::service::{HostList, HostView, NewBudget, Pruned, RunList, Steering};
use crate::text::{abridged, abridged_name, printable, quoted};
use crate::units::{Span, Watts};

pub(super) async fn hosts(invocation: &Invocation) -> Result<Exit> {
    let client = invocation.config.client()?;
    let mut all = HostList { hosts: Vec::new(), next_from: Some(0) };
    while let Some(from) = all.next_from {
        let page: HostList = client.get("hosts", &[("from", from), ("limit", 1000)]).await?;
        all.hosts.extend(page.hosts);
        all.next_from = page.next_from;
    }
    let row = |host: &HostView| {
        let cap = (host.cap_percent < UNCAPPED).then(|| format!(", capped to {}%", host.cap_percent));
        let trouble = host.meter_trouble.as_ref().map(|trouble| format!(", no reading: {}", abridged(trouble, 200)));
        [
            abridged_name(&host.host, 40),
            format!("{} of {}", host.used.cpu.as_f64(), host.total.cpu.as_f64()),
            format!("{:.1} of {:.1}", host.used.ram.as_f64() / 1024.0, host.total.ram.as_f64() / 1024.0),
            host.counted_watts.in_whole_watts(),
            host.measured_watts.map_or_else(|| "-".into(), Watts::in_whole_watts),
            [host.describe_state()].into_iter().chain(cap).chain(trouble).collect(),
        ]
    };
    show::result(invocation, &all, |out| {
        let head = ["HOST", "CORES RESERVED", "GiB RESERVED", "COUNTED", "MEASURED", "STATE"];
        writeln!(out, "{}", table(head, all.hosts.iter().map(row)))?;
        match client.has_scheduler() {
            true => Ok(()),
            false => writeln!(out, "No scheduler is running, so these are the last figures that were stored"),
        }
    })
}

/// Through the live scheduler, or standing in for one.
async fn steer_host(invocation: &Invocation, verb: &str, host: &str, steering: Steering) -> Result<PowerStatus> {
    let client = invocation.config.client()?;
    match client.has_scheduler() {
        true => {
            Ok(client.json(client.request(Method::POST, &format!("hosts/{verb}")).query(&[("host", host)])).await?)
        }
        false => apply_detached(&invocation.config, Some(steering)),
    }
}

pub(super) async fn drain(invocation: &Invocation, host: String, is_drained: bool) -> Result<Exit> {
    let (verb, outcome) = match is_drained {
        true => ("drain", "takes no new task until `wattpack undrain`. Those that run there go on"),
        false => ("undrain", "takes tasks again"),
    };
    steer_host(invocation, verb, &host, Steering::Drain { host: host.clone(), is_drained }).await?;
    show::result(invocation, &json!({"host": host, "drained": is_drained}), |out| {
        writeln!(out, "{} {outcome}", quoted(&host))
    })
}

pub(super) async fn forget(invocation: &Invocation, host: String) -> Result<Exit> {
    let power = steer_host(invocation, "forget", &host, Steering::Forget { host: host.clone() }).await?;
    show::result(invocation, &json!({"forgotten": host, "power": power}), |out| {
        writeln!(out, "{} is forgotten. Power: {}", quoted(&host), show::power(&power))
    })
}

#[derive(clap::Args)]
pub(super) struct BudgetFlags {
    /// Such as 1.5kW, or none
    watts: Option<WattsOrNone>,
    /// Change the limit of a group of hosts, such as rack=r1, and not the cluster's
    #[arg(long, value_name = "GROUP", requires = "watts")]
    on: Option<Scope>,
    /// End the change by itself after this time, such as 1h
    #[arg(long = "for", value_name = "TIME", requires = "watts")]
    duration: Option<Span>,
    #[command(flatten)]
    common: CommonFlags,
}

pub(super) async fn budget(BudgetFlags { watts, on, duration, common }: BudgetFlags) -> Result<Exit> {
    let invocation = &Invocation::new(common)?;
    let client = invocation.config.client()?;
    let shed = invocation.config.layers.given.shed == Some(true);
    let new =
        watts.map(|WattsOrNone(watts)| NewBudget { watts, on: on.map(|group| group.to_string()), duration, shed });
    let power: PowerStatus = match (client.has_scheduler(), new) {
        (true, None) => client.get("budget", &()).await?,
        (true, Some(new)) => client.json(client.request(Method::PUT, "budget").json(&new)).await?,
        (false, _)
            if client.get::<RunList>("runs", &[("unfinished", "true"), ("limit", "1")]).await?.runs.is_empty() =>
        {
            return Err(usage!("nothing is running here: for a new run, pass --power-budget"));
        }
        (false, new) => apply_detached(&invocation.config, new.map(Steering::Budget))?,
    };
    show::result(invocation, &power, |out| {
        writeln!(out, "Power: {}", show::power(&power))?;
        show::write_limits(out, &power, "       ")?;
        if power.limits.iter().any(|limit| limit.exceeded) {
            writeln!(
                out,
                "Nothing starts under a limit that is exceeded. On this machine, tasks are paused to keep it."
            )?;
            writeln!(
                out,
                "On Mesos, `preemptible` tasks are stopped and run again later; with --shed, others are too."
            )?;
        }
        Ok(())
    })
}

pub(super) async fn prune(invocation: &Invocation, older_than: Span) -> Result<Exit> {
    let client = invocation.config.client()?;
    // Read first, so that a missing state folder is not created.
    client.get::<RunList>("runs", &[("limit", 1)]).await?;
    let pruned: Pruned =
        client.json(client.request(Method::POST, "prune").query(&[("older_than", older_than)])).await?;
    show::result(invocation, &pruned, |out| writeln!(out, "Runs deleted: {}", pruned.pruned))
}

pub(super) async fn wake(invocation: &Invocation) -> Result<Exit> {
    let woken = wake_detached(&invocation.config).await?;
    show::result(invocation, &serde_json::json!({"woken": woken}), |out| match woken.is_empty() {
        true => writeln!(out, "No host is off"),
        false => writeln!(out, "Switched on: {}", printable(&woken.join(", "))),
    })
}
