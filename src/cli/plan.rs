//! `plan`: one round of the real engine, against hosts that offer all that is free.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use serde::Serialize;

use super::failure::{Exit, Failure};
use super::options::Context;
use super::progress::say;
use super::show;
use crate::clock::Clock;
use crate::engine::{Call, Engine, Event, Launch, Notice, Offer, Run, Saved, Settings, Survey};
use crate::history::Bases;
use crate::host::Host;
use crate::input::Source;
use crate::power::Load;
use crate::resources::Resources;
use crate::text::abridged;
use crate::units::{Span, Watts};
use crate::workload::{Basis, Workload};

#[derive(Serialize)]
struct Plan<'a> {
    placements: Vec<Placed<'a>>,
    waiting: Vec<Waits>,
    power: Load,
    decision_s: f64,
}

#[derive(Serialize)]
struct Placed<'a> {
    task: &'a str,
    instance: u32,
    host: &'a str,
    watts: Watts,
    watts_basis: Basis,
}

#[derive(Serialize)]
struct Waits {
    task: String,
    count: u32,
    reason: String,
}

pub async fn plan(context: &Context, file: &Path, learned: bool) -> Result<Exit, Failure> {
    let (options, source) = (context.layers.merged()?, Source::read(file)?);
    // `--cluster` is not overruled by a master in the config file.
    let given = &context.layers.given;
    let on_mesos = options.address()?.is_some() && (given.cluster.is_none() || given.master.is_some());
    let listed_hosts = options.listed_hosts()?.filter(|_| !on_mesos);
    let learned = learned || listed_hosts.is_none();
    let (workload, survey) = match listed_hosts {
        Some(hosts) => (Workload::parse(&source)?, Survey { hosts, ..Survey::default() }),
        None => {
            let mut cluster = context.layers.bare_cluster(&context.state)?;
            (Workload::parse_for(&source, |task| cluster.objection(task))?, cluster.survey().await?)
        }
    };
    // A task that can never fit is to be explained, not given up.
    let settings = Settings { unfit_grace: Span::UNLIMITED, ..options.settings(on_mesos)? };
    let mut hosts = survey.hosts.clone();
    hosts.iter_mut().try_for_each(|host| settings.figures.complete(host, settings.any_budget()))?;

    let now = Clock::start().now();
    let mut run = Run::new(1, &workload, now);
    if learned {
        run.learned = context.learned(run.fingerprints())?;
    }
    let saved = Saved { runs: vec![run], ..Saved::default() };
    let (policy, began) = (context.layers.policy()?, Instant::now());
    let mut engine = Engine::new(settings, policy, saved, now);
    let offers = survey.hosts.iter().filter(|host| host.online).map(Offer::of_all_that_is_free).collect();
    for event in [Event::Connected { framework: None }, Event::Surveyed(survey), Event::Offers(offers)] {
        engine.handle(event, now);
    }
    let output = engine.poll(now);
    let decision_s = began.elapsed().as_secs_f64();

    output.notices.iter().filter(|notice| !matches!(notice, Notice::Unfit { .. })).for_each(say);
    let accepted = output.calls.iter().filter_map(|call| match call {
        Call::Accept { launches, .. } => Some(launches),
        _ => None,
    });
    let mut launches: Vec<_> = accepted.flatten().collect();
    launches.sort_by_key(|launch| launch.attempt.id);
    let waiting = engine.tasks(1, |_, counts| counts.waiting > 0).flat_map(|status| {
        status.reasons.into_iter().map(move |waits| Waits {
            task: status.task.clone(),
            count: waits.count,
            reason: waits.reason,
        })
    });
    let placements = launches.iter().map(|Launch { attempt, task, .. }| Placed {
        task: &task.name,
        instance: attempt.instance,
        host: &attempt.host_name,
        watts: attempt.need.watts,
        watts_basis: attempt.basis,
    });
    let plan = Plan { placements: placements.collect(), waiting: waiting.collect(), power: engine.load(), decision_s };
    if context.json { show::json(&plan) } else { show::print(|out| write_plan(out, &plan, &launches, &hosts)) }?;
    Ok(Exit::Success)
}

fn write_plan(out: &mut dyn Write, plan: &Plan<'_>, launches: &[&Launch], hosts: &[Host]) -> io::Result<()> {
    let mut on_host: HashMap<&Arc<str>, Vec<&Launch>> = HashMap::new();
    launches.iter().for_each(|&launch| on_host.entry(&launch.attempt.host).or_default().push(launch));
    let waiting: u32 = plan.waiting.iter().map(|waits| waits.count).sum();
    writeln!(
        out,
        "{} would start, on {} of {} hosts; {waiting} would wait",
        launches.len(),
        on_host.len(),
        hosts.len()
    )?;
    let mut bases = Bases::default();
    launches.iter().for_each(|launch| bases.add(launch.attempt.basis));
    writeln!(out, "Power: {}{}", show::load(plan.power), bases.describe())?;
    if !launches.is_empty() {
        let rows = hosts.iter().filter_map(|host| Some(host_row(host, on_host.get_mut(&host.id)?)));
        writeln!(out, "\n{}", show::table(["HOST", "CORES", "RAM (MiB)", "WATTS", "STARTS"], rows))?;
    }
    if waiting > 0 {
        let rows =
            plan.waiting.iter().map(|waits| [abridged(&waits.task, 40), waits.count.to_string(), waits.reason.clone()]);
        writeln!(out, "\n{}", show::table(["TASK", "WAIT", "WHY"], rows))?;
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
    let tasks: Vec<_> = tasks.map(|same| format!("{} × {}", same.len(), abridged(&same[0].task.name, 40))).collect();
    [
        abridged(&host.name, 60),
        of(used.cpu.as_f64(), host.total.cpu.as_f64()),
        of(used.ram.as_f64(), host.total.ram.as_f64()),
        of(used.watts.as_f64(), host.total.watts.as_f64()),
        tasks.chunks(6).map(|line| line.join(", ")).collect::<Vec<_>>().join(",\n"),
    ]
}
