//! `plan`: one round of the real engine, against hosts that offer all that is free.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use serde::Serialize;

use super::exit::Exit;
use super::invocation::Invocation;
use super::show;
use super::stderr::say;
use super::table::table;
use crate::clock::Clock;
use crate::engine::{Call, ClusterSnapshot, Engine, Event, Launch, Notice, Offer, Run, Saved, Settings};
use crate::error::Result;
use crate::history::Bases;
use crate::host::Host;
use crate::input::Source;
use crate::power::Load;
use crate::resources::Resources;
use crate::runtime::Feeds;
use crate::text::{abridged, abridged_name};
use crate::units::{Span, Watts};
use crate::workload::{Basis, Workload};

#[derive(Serialize)]
struct Plan<'a> {
    placements: Vec<PlacementRow<'a>>,
    waiting: Vec<WaitingRow>,
    power: Load,
    decision_s: f64,
}

#[derive(Serialize)]
struct PlacementRow<'a> {
    task: &'a str,
    instance: u32,
    host: &'a str,
    watts: Watts,
    watts_basis: Basis,
}

#[derive(Serialize)]
struct WaitingRow {
    task: String,
    count: u32,
    reason: String,
}

pub(super) async fn plan(invocation: &Invocation, file: &Path, learned: bool) -> Result<Exit> {
    let mut options = invocation.config.layers.merged();
    // One round has no time in which a host could go off.
    options.sleep = None;
    let source = Source::read(file)?.with_lists()?;
    // `--cluster` is not overruled by a master in the config file.
    let given = &invocation.config.layers.given;
    let on_mesos = options.address()?.is_some() && (given.cluster.is_none() || given.master.is_some());
    let listed_hosts = options.listed_hosts()?.filter(|_| !on_mesos);
    let learned = learned || listed_hosts.is_none();
    let settings =
        if listed_hosts.is_none() && !on_mesos { options.local_settings() } else { options.settings(on_mesos) }?;
    let (workload, snapshot) = match listed_hosts {
        Some(hosts) => (Workload::parse(&source)?, ClusterSnapshot { hosts, ..ClusterSnapshot::default() }),
        None => {
            let mut cluster = invocation.config.layers.bare_cluster(&invocation.config.state)?;
            (Workload::parse_for(&source, |task| cluster.objection(task))?, cluster.snapshot().await?)
        }
    };
    // `plan` should explain a task that can never fit, not skip it.
    let settings = Settings { unfit_grace: Span::UNLIMITED, ..settings };
    let mut hosts = snapshot.hosts.clone();
    for host in &mut hosts {
        settings.complete(host)?;
    }

    let policy = invocation.config.layers.policy(&settings)?;
    let feeds = Feeds::read(options.feeds(policy.follows())?).await?;
    let now = Clock::start().now();
    let mut run = Run::new(1, workload.declared(), now);
    if learned {
        run.learned = invocation.config.learned(run.fingerprints())?;
    }
    let saved = Saved::with_run(run);
    let began = Instant::now();
    let mut engine = Engine::new(settings, policy, saved, now);
    feeds.give_to(&mut engine, now);
    let offers = snapshot.hosts.iter().filter(|host| host.online).map(Offer::of_all_that_is_free).collect();
    for event in [Event::Connected { framework: None }, Event::Snapshot(snapshot), Event::Offers(offers)] {
        engine.handle(event, now);
    }
    let output = engine.poll(now);
    let decision_s = began.elapsed().as_secs_f64();

    for message in output.notices.iter().filter(|message| !matches!(message.0, Notice::Unschedulable { .. })) {
        say(message);
    }
    let accepted = output.calls.iter().filter_map(|call| match call {
        Call::Accept { launches, .. } => Some(launches),
        _ => None,
    });
    let mut launches: Vec<_> = accepted.flatten().collect();
    launches.sort_by_key(|launch| launch.attempt.id);
    let waiting = engine.status().tasks(1, |_, counts| counts.waiting > 0).flat_map(|status| {
        status.reasons.into_iter().map(move |waits| WaitingRow {
            task: status.task.clone(),
            count: waits.count,
            reason: waits.to_string(),
        })
    });
    let placements = launches.iter().map(|Launch { attempt, task, .. }| PlacementRow {
        task: &task.name,
        instance: attempt.instance,
        host: &attempt.host_name,
        watts: attempt.need.watts,
        watts_basis: attempt.basis,
    });
    let plan = Plan {
        placements: placements.collect(),
        waiting: waiting.collect(),
        power: engine.status().load(),
        decision_s,
    };
    if invocation.json { show::json(&plan) } else { show::print(|out| write_plan(out, &plan, &launches, &hosts)) }?;
    Ok(Exit::Success)
}

fn write_plan(out: &mut dyn Write, plan: &Plan<'_>, launches: &[&Launch], hosts: &[Host]) -> io::Result<()> {
    let mut on_host: HashMap<&Arc<str>, Vec<&Launch>> = HashMap::new();
    for launch in launches {
        on_host.entry(&launch.attempt.host).or_default().push(launch);
    }
    let waiting: u32 = plan.waiting.iter().map(|waits| waits.count).sum();
    writeln!(
        out,
        "{} would start, on {} of {} hosts; {waiting} would wait",
        launches.len(),
        on_host.len(),
        hosts.len()
    )?;
    let mut bases = Bases::default();
    for launch in launches {
        bases.add(launch.attempt.basis);
    }
    writeln!(out, "Power: {}{}", show::load(plan.power), bases.describe())?;
    if !launches.is_empty() {
        let rows = hosts.iter().filter_map(|host| Some(host_row(host, on_host.get_mut(&host.id)?)));
        writeln!(out, "\n{}", table(["HOST", "CORES", "RAM (MiB)", "WATTS", "STARTS"], rows))?;
    }
    if waiting > 0 {
        let rows = plan
            .waiting
            .iter()
            .map(|waits| [abridged_name(&waits.task, 40), waits.count.to_string(), waits.reason.clone()]);
        writeln!(out, "\n{}", table(["TASK", "WAIT", "WHY"], rows))?;
    }
    Ok(())
}

fn host_row(host: &Host, launches: &mut [&Launch]) -> [String; 5] {
    let used: Resources = launches.iter().map(|launch| launch.attempt.need).sum();
    let of = |used: f64, total: f64| {
        if total < Watts::UNLIMITED.as_f64() { format!("{used}/{total}") } else { used.to_string() }
    };
    launches.sort_by_key(|launch| launch.attempt.task);
    let tasks = launches.chunk_by(|a, b| a.attempt.task == b.attempt.task);
    let tasks: Vec<_> =
        tasks.map(|same| format!("{} × {}", same.len(), abridged_name(&same[0].task.name, 40))).collect();
    [
        abridged(&host.name, 60),
        of(used.cpu.as_f64(), host.total.cpu.as_f64()),
        of(used.ram.as_f64(), host.total.ram.as_f64()),
        of(used.watts.as_f64(), host.total.watts.as_f64()),
        tasks.join(", "),
    ]
}
