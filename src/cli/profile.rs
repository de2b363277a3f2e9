//! `profile`: what has been learned of a workload's tasks, and the workload with those figures in it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;

use serde::Serialize;

use super::exit::Exit;
use super::invocation::{CommonFlags, Invocation};
use super::report::save;
use super::show;
use super::stderr::say;
use super::table::table;
use crate::engine::Learned;
use crate::error::Result;
use crate::history::TaskUse;
use crate::input::Source;
use crate::power::{LearnedWatts, Trust};
use crate::store::{Store, StoreError};
use crate::text::{abridged, abridged_name};
use crate::units::{Cores, Mib, Span, Watts};
use crate::workload::{Basis, Editable, Fingerprint, Workload};

#[derive(clap::Args)]
pub(super) struct ProfileFlags {
    /// The workload [default: that of the latest run]
    file: Option<PathBuf>,
    /// Write the workload to this file, with the learned watts and runtimes
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Forget what has been learned of its tasks
    #[arg(long, conflicts_with = "output")]
    forget: bool,
    #[command(flatten)]
    common: CommonFlags,
}

/// One task on one class of host.
#[derive(Serialize)]
struct Profile<'a> {
    task: &'a str,
    #[serde(skip)]
    position: usize,
    /// `None` for hosts that have none.
    class: Option<&'a str>,
    declared_watts: Watts,
    watts_basis: Basis,
    measured_watts: Option<Watts>,
    /// One standard deviation.
    doubt_watts: Option<Watts>,
    /// What admission takes it as.
    counted_watts: Watts,
    runtime_s: Option<Span>,
    /// These two are of its last run, on hosts of any class.
    cores_used: Option<Cores>,
    peak_ram_mib: Option<Mib>,
}

/// What is known of one kind of task on one class of host.
#[derive(Default)]
struct Known<'a> {
    /// For each declaration.
    watts: Vec<&'a LearnedWatts>,
    runtime: Option<Span>,
}

fn profiles<'a>(
    workload: &'a Workload,
    learned: &'a Learned,
    uses: &HashMap<Fingerprint, TaskUse>,
    trust: Trust,
) -> Vec<Profile<'a>> {
    let mut known = BTreeMap::<_, BTreeMap<&str, Known<'_>>>::new();
    for watts in &learned.watts {
        known.entry(watts.fingerprint).or_default().entry(&watts.class).or_default().watts.push(watts);
    }
    for runtime in &learned.runtimes {
        known.entry(runtime.fingerprint).or_default().entry(&runtime.class).or_default().runtime = Some(runtime.mean);
    }
    let mut profiles = Vec::new();
    for (position, (task, kind)) in workload.tasks.iter().zip(workload.fingerprints()).enumerate() {
        for (&class_name, Known { watts, runtime }) in known.get(&kind).into_iter().flatten() {
            let class = Some(class_name).filter(|class| !class.is_empty());
            let (declared_watts, watts_basis) = task.watts_on(class);
            let watts = LearnedWatts::find(watts.iter().copied(), class_name, declared_watts);
            let counted_watts = match watts {
                Some(watts) if trust != Trust::Declared => {
                    watts.figure((declared_watts, watts_basis), trust, Watts::UNLIMITED)
                }
                _ => declared_watts,
            };
            profiles.push(Profile {
                task: &task.name,
                position,
                class,
                declared_watts,
                watts_basis,
                measured_watts: watts.map(|watts| Watts::nearest(watts.mean)),
                doubt_watts: watts.map(|watts| Watts::nearest(watts.deviation)),
                counted_watts,
                runtime_s: *runtime,
                cores_used: uses.get(&kind).and_then(TaskUse::cores),
                peak_ram_mib: uses.get(&kind).and_then(|used| used.peak_ram),
            });
        }
    }
    profiles
}

/// What each kind of task used in the last of the recent runs that had it.
fn uses(store: &Store, kinds: &[Fingerprint]) -> Result<HashMap<Fingerprint, TaskUse>> {
    const MAX_RUNS: u32 = 20;
    let mut missing: HashSet<_> = kinds.iter().copied().collect();
    let mut uses = HashMap::new();
    for run in store.runs(None, MAX_RUNS, false)? {
        if missing.is_empty() {
            break;
        }
        let of_run = store.workload(run.id)?.fingerprints();
        store.each_attempt(run.id, |attempt| {
            if let Some(kind) = of_run.get(attempt.task.index as usize).filter(|kind| missing.contains(kind)) {
                uses.entry(*kind).or_insert_with(TaskUse::default).add(&attempt);
            }
        })?;
        missing.retain(|kind| !uses.contains_key(kind));
    }
    Ok(uses)
}

pub(super) fn profile(ProfileFlags { file, output, forget, common }: ProfileFlags) -> Result<Exit> {
    let invocation = Invocation::new(common)?;
    let store = Store::read(&invocation.config.state)?;
    let source = match file {
        Some(file) => Source::read(&file)?,
        None => {
            store.source(store.run(None)?.ok_or_else(|| StoreError::Missing(invocation.config.state.clone()))?.id)?
        }
    };
    let workload = Workload::parse(&source.with_lists()?)?;
    let kinds = workload.fingerprints();
    if forget {
        Store::open(&invocation.config.state)?.forget_learned(&kinds)?;
        say("Forgotten: its tasks count by their declared figures again");
        return Ok(Exit::Success);
    }
    let learned = store.learned(&kinds)?;
    let uses = uses(&store, &kinds)?;
    let measured = workload.tasks.iter().zip(&kinds).filter_map(|(task, kind)| Some((task, uses.get(kind)?)));
    let misdeclared: Vec<_> = measured.flat_map(|(task, used)| used.misdeclared(task)).collect();
    let profiles = profiles(&workload, &learned, &uses, invocation.config.layers.merged().trust.unwrap_or_default());
    if let Some(path) = output {
        let text = with_figures(&source, &workload, &profiles)?;
        save(Some(&path), |out| out.write_all(text.as_bytes()))?;
    }
    let row = |profile: &Profile<'_>| {
        let assumed = if profile.watts_basis == Basis::Assumed { " (assumed)" } else { "" };
        let measured = profile
            .measured_watts
            .zip(profile.doubt_watts)
            .map(|(mean, doubt)| format!("{:.1} ± {:.1} W", mean.as_f64(), doubt.as_f64()));
        let class = abridged(profile.class.unwrap_or("-"), 30);
        let runtime = profile.runtime_s.map(|runtime| runtime.to_string());
        let cores = profile.cores_used.map(|cores| format!("{:.1}", cores.as_f64()));
        let ram = profile.peak_ram_mib.map(|peak| format!("{:.0} MiB", peak.as_f64()));
        let [measured, runtime, cores, ram] =
            [measured, runtime, cores, ram].map(|figure| figure.unwrap_or_else(|| "-".into()));
        [
            abridged_name(profile.task, 40),
            class,
            format!("{}{assumed}", profile.declared_watts),
            measured,
            profile.counted_watts.to_string(),
            runtime,
            cores,
            ram,
        ]
    };
    show::result(&invocation, &serde_json::json!({"tasks": profiles, "misdeclared": misdeclared}), |out| {
        for misdeclared in &misdeclared {
            writeln!(out, "{misdeclared}")?;
        }
        if profiles.is_empty() {
            return writeln!(
                out,
                "Nothing has been learned yet of the tasks of this workload, which is the latest run's unless a file is given"
            );
        }
        writeln!(
            out,
            "{}",
            table(
                ["TASK", "CLASS", "DECLARED", "MEASURED", "COUNTED AS", "RUNTIME", "CORES", "PEAK RAM"],
                profiles.iter().map(row)
            )
        )?;
        let stays = |profile: &Profile<'_>| {
            profile.counted_watts == profile.declared_watts
                && profile.measured_watts.is_some_and(|watts| watts < profile.declared_watts.scaled(0.9))
        };
        if profiles.iter().any(stays) {
            writeln!(
                out,
                "\nA declared figure falls only once an instance has finished, under a meter of the whole chassis or with --trust measured"
            )?;
        }
        Ok(())
    })
}

fn with_figures(source: &Source, workload: &Workload, profiles: &[Profile<'_>]) -> Result<String> {
    let mut file = Editable::read(source)?;
    file.remove_lists();
    for classes in profiles.chunk_by(|a, b| a.position == b.position) {
        let task = &workload.tasks[classes[0].position];
        let keys = &mut file.tasks[classes[0].position];
        let mut by_class = (*task.class_watts).clone();
        for profile in classes.iter().filter(|profile| profile.measured_watts.is_some()) {
            let watts = Watts::nearest((profile.counted_watts.as_f64() * 10.0).ceil() / 10.0);
            match profile.class {
                Some(class) => drop(by_class.insert(class.into(), watts)),
                None => keys.set("watts", watts),
            }
        }
        if !by_class.is_empty() {
            keys.set("class_to_watts", by_class);
        }
        if let Some(runtime) = classes.iter().filter_map(|profile| profile.runtime_s).max() {
            keys.set("runtime", runtime);
        }
    }
    Ok(file.text())
}
