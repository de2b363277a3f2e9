//! `profile`: what has been learned of a workload's tasks, and the workload with those figures in it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Serialize;

use super::failure::{Exit, Failure};
use super::options::{Context, Shared};
use super::progress::say;
use super::report::save;
use super::show;
use crate::engine::Learned;
use crate::input::Source;
use crate::power::Trust;
use crate::store::{Store, StoreError};
use crate::text::abridged;
use crate::units::{Span, Watts};
use crate::workload::{Basis, Editable, Workload};

#[derive(clap::Args)]
pub struct Arguments {
    /// The workload [default: that of the latest run]
    file: Option<PathBuf>,
    /// Write the workload to this file, with the learned watts and runtimes
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Forget what has been learned of its tasks
    #[arg(long, conflicts_with = "output")]
    forget: bool,
    #[command(flatten)]
    shared: Shared,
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
}

fn profiles<'a>(workload: &'a Workload, learned: &'a Learned, trust: Trust) -> Vec<Profile<'a>> {
    let mut known = BTreeMap::<_, BTreeMap<&str, (Option<_>, Option<_>)>>::new();
    learned
        .draws
        .iter()
        .for_each(|draw| known.entry(draw.fingerprint).or_default().entry(&draw.class).or_default().0 = Some(draw));
    learned.runtimes.iter().for_each(|time| {
        known.entry(time.fingerprint).or_default().entry(&time.class).or_default().1 = Some(time.mean)
    });
    let tasks = workload.tasks.iter().zip(workload.fingerprints()).enumerate();
    let classes = tasks.flat_map(|(position, (task, kind))| {
        known.get(&kind).into_iter().flatten().map(move |class| (position, task, class))
    });
    let profile = classes.map(|(position, task, (&class, &(draw, runtime_s)))| {
        let class = Some(class).filter(|class| !class.is_empty());
        let (declared_watts, watts_basis) = task.watts_on(class);
        let counted = draw
            .filter(|_| trust != Trust::Declared)
            .map(|draw| draw.figure((declared_watts, watts_basis), trust, Watts::UNLIMITED));
        let [measured_watts, doubt_watts] =
            [draw.map(|draw| draw.mean), draw.map(|draw| draw.deviation)].map(|watts| watts.map(Watts::nearest));
        Profile {
            task: &task.name,
            position,
            class,
            declared_watts,
            watts_basis,
            measured_watts,
            doubt_watts,
            counted_watts: counted.unwrap_or(declared_watts),
            runtime_s,
        }
    });
    profile.collect()
}

pub fn profile(Arguments { file, output, forget, shared }: Arguments) -> Result<Exit, Failure> {
    let context = Context::new(shared)?;
    let store = Store::read(&context.state)?;
    let source = match file {
        Some(file) => Source::read(&file)?,
        None => store.source(store.run(None)?.ok_or_else(|| StoreError::Missing(context.state.clone()))?.id)?,
    };
    let workload = Workload::parse(&source)?;
    if forget {
        Store::open(&context.state)?.forget_learned(&workload.fingerprints())?;
        say("Forgotten: its tasks count by their declared figures again");
        return Ok(Exit::Success);
    }
    let learned = store.learned(&workload.fingerprints())?;
    let profiles = profiles(&workload, &learned, context.layers.merged()?.trust.unwrap_or_default());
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
        let (class, runtime) =
            (abridged(profile.class.unwrap_or("-"), 30), profile.runtime_s.map(|runtime| runtime.to_string()));
        let [measured, runtime] = [measured, runtime].map(|figure| figure.unwrap_or_else(|| "-".into()));
        [
            abridged(profile.task, 40),
            class,
            format!("{}{assumed}", profile.declared_watts),
            measured,
            profile.counted_watts.to_string(),
            runtime,
        ]
    };
    show::result(&context, &serde_json::json!({"tasks": profiles}), |out| {
        if profiles.is_empty() {
            return writeln!(
                out,
                "Nothing has been learned yet of the tasks of this workload, which is the latest run's unless a file is given"
            );
        }
        writeln!(
            out,
            "{}",
            show::table(["TASK", "CLASS", "DECLARED", "MEASURED", "COUNTED AS", "RUNTIME"], profiles.iter().map(row))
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

fn with_figures(source: &Source, workload: &Workload, profiles: &[Profile<'_>]) -> Result<String, Failure> {
    let mut file = Editable::read(source)?;
    for classes in profiles.chunk_by(|a, b| a.position == b.position) {
        let (task, keys) = (&workload.tasks[classes[0].position], &mut file.tasks[classes[0].position]);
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
        classes
            .iter()
            .filter_map(|profile| profile.runtime_s)
            .max()
            .into_iter()
            .for_each(|runtime| keys.set("runtime", runtime));
    }
    Ok(file.text())
}
