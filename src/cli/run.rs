//! `run`: starting a run or resuming one, and seeing it to its end.

use std::path::Path;

use super::attach::{self, Attached, Door, Waited, how_to_go_on, state_flag};
use super::failure::{Exit, Failure};
use super::options::{Context, Layers};
use super::progress::{Progress, say};
use super::{retry, show, summary};
use crate::clock::Clock;
use crate::cluster::{Cluster, Identity};
use crate::engine::{Engine, Notice};
use crate::history::Outcomes;
use crate::input::Source;
use crate::scheduler::Scheduler;
use crate::service::stored_history;
use crate::store::{self, NewRun, RunInfo, Store};
use crate::text::printable;
use crate::workload::Workload;

#[derive(Clone, Copy)]
pub struct Mode {
    pub retry_failed: bool,
    pub as_started: bool,
}

/// A run that is about to be scheduled.
struct Prepared {
    layers: Layers,
    /// As the store names it.
    place: String,
    cluster: Box<dyn Cluster>,
    workload: Workload,
}

pub async fn run(context: &Context, file: &Path, mode: Mode) -> Result<Exit, Failure> {
    // A mistake in a first run is found before any state is made.
    let source = (!mode.as_started).then(|| Source::read(file)).transpose()?;
    let early = source.as_ref().filter(|_| !context.state.exists());
    let early = early.map(|source| Prepared::new(context, context.layers.clone(), source)).transpose()?;

    let mut store = Store::open(&context.state)?;
    let latest = store.run(None)?;
    if let Some(served) = store.runs(None, u32::MAX, true)?.iter().find(|run| run.served) {
        let state = state_flag(context);
        return Err(Failure::usage(format!(
            "run {} of the service is unfinished here: start `wattpack serve{state}` again, or pass another --state",
            served.id
        )));
    }
    if let Some(last) = latest.as_ref().filter(|_| mode.retry_failed) {
        retry::refuse_if_in_doubt(context, &store, last)?;
    }
    let (clock, resumes) = (Clock::start(), latest.as_ref().is_some_and(|run| run.ended.is_none()));
    let (run, prepared) = match (latest, &source) {
        (Some(run), _) if run.ended.is_none() => resume(context, &mut store, run, source.as_ref()).await?,
        (_, None) => return Err(Failure::usage("there is no unfinished run for --as-started to resume")),
        (None, _) if mode.retry_failed => return Err(Failure::usage("there is no earlier run for --retry-failed")),
        (last, Some(source)) => {
            let retried = last.as_ref().filter(|_| mode.retry_failed);
            let layers = retried.map_or_else(|| Ok(context.layers.clone()), |last| context.layers.resuming(last))?;
            let prepared = early.map_or_else(|| Prepared::new(context, layers, source), Ok)?;
            begin(&mut store, prepared, source, retried, clock).await?
        }
    };
    if mode.retry_failed {
        store.reopen(run.id)?;
    }
    let Prepared { layers, cluster, workload, .. } = prepared;
    let engine = attach::engine(&layers, store.load(run.id, &workload)?, clock)?;
    let (verb, budget) = (if resumes { "Resuming" } else { "Starting" }, attach::budget_words(&engine, &layers)?);
    say(format_args!("{verb} run {} of {} on {}, {budget}", run.id, printable(&run.file), run.place()));
    let attached = Attached::new(
        Door::open(context, None)?,
        Scheduler::new(engine, store),
        cluster,
        !run.cluster.is_empty(),
        clock,
    )?;
    see_through(context, attached, run, &workload).await
}

impl Prepared {
    fn new(context: &Context, layers: Layers, source: &Source) -> Result<Self, Failure> {
        let place = layers.place()?;
        if place.is_empty() && layers.given.cluster.is_some() {
            return Err(Failure::usage("`run` takes --cluster only with --master; `plan` takes it alone"));
        }
        // These are checked before any run is made.
        layers.policy().and(layers.merged()?.settings(false))?;
        let cluster = layers.cluster(&context.state)?;
        let workload = Workload::parse_for(source, |task| cluster.objection(task))?;
        Ok(Self { layers, place, cluster, workload })
    }

    async fn join(&mut self, identity: Identity) -> Result<(), Failure> {
        attach::join(&mut *self.cluster, &self.layers, identity).await
    }
}

async fn begin(
    store: &mut Store,
    mut prepared: Prepared,
    source: &Source,
    retried: Option<&RunInfo>,
    clock: Clock,
) -> Result<(RunInfo, Prepared), Failure> {
    let carried =
        retried.map(|last| retry::carry_over(store, last, &prepared.workload)).transpose()?.unwrap_or_default();
    // A stored id may be from another master. If its framework is on this one, its tag finds it.
    prepared.join(Identity { framework: None, ..attach::identity(store)? }).await?;
    let (settings, retry_of) = (prepared.layers.to_stored()?, retried.map(|last| last.id));
    let id = store.create_run(NewRun {
        retry_of,
        carried: &carried,
        ..NewRun::of(source, &prepared.place, &settings, clock.now())
    })?;
    Ok((store.run(Some(id))?.ok_or_else(|| Failure::unusable("the run has just been deleted"))?, prepared))
}

async fn resume(
    context: &Context,
    store: &mut Store,
    mut run: RunInfo,
    source: Option<&Source>,
) -> Result<(RunInfo, Prepared), Failure> {
    let stored = store.source(run.id)?;
    let mut prepared = Prepared::new(context, context.layers.resuming(&run)?, &stored)?;
    let (file, state) = (show::shell_word(&run.file), state_flag(context));
    let unfinished = format!("run {} of {file} on {} is unfinished", run.id, run.place());
    let otherwise = format!(
        "  To give it up:                        wattpack cancel{state}\n  \
         Then, to run only what is left:       wattpack run FILE --retry-failed{state}\n  \
         To leave it be, pass another --state."
    );
    if let Some(source) = source.filter(|source| source.text != stored.text)
        && Workload::parse(source)? != prepared.workload
    {
        let changed = if source.name == stored.name {
            "the file has changed since it started"
        } else {
            "this is another workload"
        };
        let as_started = format!("  To finish it as it was started:       wattpack run {file} --as-started{state}");
        return Err(Failure::usage(format!("{unfinished}, and {changed}\n{as_started}\n{otherwise}")));
    }
    if prepared.place.is_empty() != run.cluster.is_empty() {
        let place = store::place(&prepared.place);
        return Err(Failure::usage(format!("{unfinished}, and cannot move to {place}\n{otherwise}")));
    }
    prepared.join(Identity { must_be_known: prepared.place != run.cluster, ..attach::identity(store)? }).await?;
    (run.cluster, run.settings) = (prepared.place.clone(), prepared.layers.to_stored()?);
    store.set_settings(run.id, &run.cluster, &run.settings)?;

    Ok((run, prepared))
}

async fn see_through(
    context: &Context,
    mut attached: Attached,
    run: RunInfo,
    workload: &Workload,
) -> Result<Exit, Failure> {
    let (id, advice) = (run.id, how_to_go_on(context, &run.file, !run.cluster.is_empty()));
    let mut progress = Progress::new(attached.driver.clock, run.started);
    let mut watch = |engine: &Engine, notices: &[Notice]| progress.watch(engine, id, notices);
    let mut waited = attached.wait_until(|engine| engine.is_complete(id), &mut watch).await;
    if matches!(waited, Ok(Waited::Interrupted)) {
        waited = attached.wind_down(&mut watch).await.and(waited);
    }
    drop(progress);
    if matches!(waited, Ok(Waited::Done)) {
        attached.finish().await?;
    } else {
        attached.leave().await;
    }
    let (Scheduler { engine, store, .. }, cluster) = attached.into_parts().await;
    let waited = waited.map_err(|error| Failure::from(error).with_advice(&advice))?;
    let run = store.run(Some(id))?.unwrap_or(run);
    let history = stored_history(&store, &run, workload, Outcomes::of(&engine, id))?;
    summary::print(context, &history, Some(&*cluster)).await?;
    if waited == Waited::Interrupted {
        say(format_args!("Interrupted. {advice}"));
        return Ok(Exit::Interrupted);
    }
    let exit = summary::exit_for(history.outcomes.counts);
    if exit == Exit::Incomplete {
        let (file, state) = (show::shell_word(&run.file), state_flag(context));
        say(format_args!("\nTo run only what did not finish: wattpack run {file} --retry-failed{state}"));
    }
    Ok(exit)
}
