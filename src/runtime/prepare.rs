//! Making a run or finding the one to resume, and joining its cluster.

use std::path::PathBuf;

use super::feeds::Feeds;
use super::{attach, earlier, sleepers};
use crate::clock::Clock;
use crate::cluster::{Cluster, Identity};
use crate::config::{Config, Layers};
use crate::engine::Record;
use crate::error::{Result, unusable, usage};
use crate::history::retry;
use crate::input::Source;
use crate::store::{self, NewRun, RunInfo, Store};
use crate::text::{printable, shell_word};
use crate::workload::{EarlierLists, Files, RunId, Workload, is_commands};

/// What to run.
#[derive(Debug, Clone)]
pub enum RunMode {
    /// A new run of this workload or, if the state folder has an unfinished run of it, the rest of that.
    StartOrResume(Source),
    /// Only the instances of this workload that its last run did not finish, with the lists that it had then.
    RetryFailed(Source),
    /// Whatever of this workload has not finished, whether or not it has run before. Its lists are read again.
    Remaining(Source),
    /// The rest of the unfinished run, with the workload as it was stored.
    AsStarted,
    /// What this run has not finished, with the workload as it was stored.
    Retry(RunId),
}

impl RunMode {
    fn source(&self) -> Option<&Source> {
        match self {
            Self::StartOrResume(source) | Self::RetryFailed(source) | Self::Remaining(source) => Some(source),
            Self::AsStarted | Self::Retry(_) => None,
        }
    }

    fn retries(&self) -> bool {
        !matches!(self, Self::StartOrResume(_) | Self::AsStarted)
    }

    fn lists<'f>(&self, earlier: &'f Files) -> EarlierLists<'f> {
        if matches!(self, Self::Remaining(_)) { EarlierLists::Renewed(earlier) } else { EarlierLists::Kept(earlier) }
    }
}

/// A run's settings and workload, checked against its cluster.
pub(super) struct Prepared {
    pub layers: Layers,
    /// As the store names it.
    cluster_name: String,
    pub cluster: Box<dyn Cluster>,
    /// With its lists.
    source: Source,
    pub workload: Workload,
    pub feeds: Feeds,
}

/// A run that is stored, and whose cluster is joined.
pub(super) struct Opened {
    pub store: Store,
    pub clock: Clock,
    pub info: RunInfo,
    pub prepared: Prepared,
    /// The working folder that it had, if it is resumed.
    pub resumed_from: Option<PathBuf>,
    pub is_outdated: bool,
}

/// Becomes the state folder's writer.
pub(super) async fn open(config: &Config, mode: &RunMode) -> Result<Opened> {
    // A mistake in a first run is found before any state is made.
    let first = match mode.source().filter(|_| !config.state.exists()) {
        Some(source) => Some(Prepared::new(config, config.layers.clone(), source, EarlierLists::None).await?),
        None => None,
    };
    let mut store = Store::open(&config.state)?;
    if let Some(served) = store.unfinished_runs()?.iter().find(|run| run.served) {
        return Err(usage!(
            "run {} of the service is unfinished here: start `wattpack serve{}` again, or pass another --state",
            served.id,
            config.state_flag()
        ));
    }
    let clock = store.start_clock()?;
    if let Some(unfinished) = store.run(None)?.filter(|run| run.ended.is_none()) {
        return resume(config, store, clock, unfinished, mode).await;
    }
    let (source, retried) = match mode {
        RunMode::AsStarted => return Err(usage!("there is no unfinished run for --as-started to resume")),
        RunMode::StartOrResume(source) => (source, None),
        RunMode::RetryFailed(source) => (source, Some(earlier::run_to_retry(config, &store, source)?)),
        RunMode::Remaining(source) => (source, earlier::last_run_of(config, &store, source)?),
        &RunMode::Retry(id) => {
            let last = store.last_retry_of(id)?.ok_or_else(|| usage!("there is no run {id}"))?;
            if last.served {
                return Err(usage!("run {id} is the service's: start `wattpack serve{}` first", config.state_flag()));
            }
            (&store.source(last.id)?, Some(last))
        }
    };
    let prepared = match (first, &retried) {
        (_, Some(last)) => prepare_retry(config, &store, source, last, mode).await?,
        (Some(prepared), None) => prepared,
        (None, None) => Prepared::new(config, config.layers.clone(), source, EarlierLists::None).await?,
    };
    begin(config, store, clock, prepared, retried.as_ref(), mode).await
}

impl Prepared {
    async fn new(config: &Config, layers: Layers, source: &Source, lists: EarlierLists<'_>) -> Result<Self> {
        let cluster_name = layers.cluster_name()?;
        if layers.is_local()? && layers.given.cluster.is_some() {
            return Err(usage!("`run` takes --cluster only with --master; `plan` takes it alone"));
        }
        // These are checked before any run is made.
        let follows = layers.policy(&layers.settings()?)?.follows();
        layers.to_stored()?;
        layers.merged().recipients()?;
        if layers.is_local()? && !layers.directory.is_dir() {
            return Err(usage!(
                "the run's tasks work in {}, which is not there: move it back, or make a link of that name",
                printable(&layers.directory.to_string_lossy())
            ));
        }
        let cluster = layers.cluster(&config.state)?;
        let source = with_files(source, &layers, lists)?;
        let workload = Workload::parse_for(&source, |task| cluster.objection(task))?;
        let feeds = Feeds::read(layers.merged().feeds(follows)?).await?;
        Ok(Self { layers, cluster_name, cluster, source, workload, feeds })
    }

    async fn join(&mut self, identity: Identity, resumes: bool) -> Result<()> {
        attach::join(&mut *self.cluster, &self.layers, identity, resumes).await
    }
}

fn with_files(source: &Source, layers: &Layers, lists: EarlierLists<'_>) -> Result<Source> {
    Ok(source.with_files(lists, layers.is_local()?.then_some(&layers.directory))?)
}

async fn prepare_retry(
    config: &Config,
    store: &Store,
    source: &Source,
    last: &RunInfo,
    mode: &RunMode,
) -> Result<Prepared> {
    earlier::refuse_if_in_doubt(config, store, last)?;
    let lists = Files::of(&store.source(last.id)?)?;
    let prepared = Prepared::new(config, config.layers.resuming(last)?, source, mode.lists(&lists)).await?;
    if matches!(mode, RunMode::RetryFailed(_))
        && with_files(source, &prepared.layers, EarlierLists::Renewed(&lists)).ok().as_ref() != Some(&prepared.source)
    {
        tracing::warn!(
            "the files of `each` have changed since run {}, whose lists are kept: --remaining reads them again",
            last.id
        );
    }
    Ok(prepared)
}

async fn begin(
    config: &Config,
    mut store: Store,
    clock: Clock,
    mut prepared: Prepared,
    retried: Option<&RunInfo>,
    mode: &RunMode,
) -> Result<Opened> {
    let retry_of = retried.map(|last| last.id);
    if let Some(problem) = retry::problem_with_after(&store, &prepared.workload, retry_of)? {
        return Err(usage!("{problem}"));
    }
    let redoes_dependents = matches!(mode, RunMode::Remaining(_));
    let finished =
        retried.map(|last| retry::finished_before(&store, last, &prepared.workload, redoes_dependents)).transpose()?;
    sleepers::check(config, &store, &prepared.layers)?;
    // A stored id may be from another master. If its framework is on this one, its tag finds it.
    prepared.join(Identity { framework: None, ..attach::identity(&mut store)? }, false).await?;
    sleepers::take_over(&mut store, &prepared.layers)?;
    let mut records = attach::forget_idle_hosts(&store, &prepared.cluster_name)?;
    // Only a retry of the last run goes on under the budget that it was given.
    if retried.is_none() || retried != store.run(None)?.as_ref() {
        records.push(Record::BudgetsReset);
    }
    let settings = prepared.layers.to_stored()?;
    let id = store.create_run(NewRun {
        retry_of,
        finished: &finished.unwrap_or_default(),
        records: &records,
        owner: whoami::username().ok().as_deref(),
        label: retried.and_then(|last| last.label.as_deref()),
        ..NewRun::of(&prepared.source, &prepared.cluster_name, &settings, clock.now())
    })?;
    let info = store.run(Some(id))?.ok_or_else(|| unusable!("the run has just been deleted"))?;
    Ok(Opened { store, clock, info, prepared, resumed_from: None, is_outdated: false })
}

async fn resume(config: &Config, mut store: Store, clock: Clock, mut run: RunInfo, mode: &RunMode) -> Result<Opened> {
    if mode.retries() {
        earlier::refuse_if_in_doubt(config, &store, &run)?;
    }
    let stored = store.source(run.id)?;
    let mut prepared = Prepared::new(config, config.layers.resuming(&run)?, &stored, EarlierLists::None).await?;
    let file = shell_word(&run.file);
    let state = config.state_flag();
    let unfinished = format!("run {} of {file} on {} is unfinished", run.id, run.place());
    let otherwise = format!(
        "  To give it up:                        wattpack cancel{state}\n  \
         Then, to run only what is left:       wattpack run FILE --retry-failed{state}\n  \
         To leave it be, pass another --state."
    );
    let refuse = |cause: &str| {
        let file = if is_commands(&run.file) { String::new() } else { format!(" {file}") };
        usage!(
            "{unfinished}, and {cause}\n  To finish it as it was started:       wattpack run{file} --as-started{state}\n{otherwise}"
        )
    };
    let mut is_outdated = false;
    if let Some(source) = mode.source().filter(|source| source.text != stored.text) {
        let given = with_files(source, &prepared.layers, mode.lists(&Files::of(&stored)?))?;
        if given.text != stored.text
            && Workload::parse_for(&given, |task| prepared.cluster.objection(task))? != prepared.workload
        {
            match (earlier::is_of_file(config, &run, source)?, mode) {
                (true, RunMode::Remaining(_)) if store.load_run(run.id, &prepared.workload)?.has_holds() => {
                    return Err(refuse(
                        "the file has changed, and a new run would not keep its holds: `release` them first",
                    ));
                }
                (true, RunMode::Remaining(_)) => is_outdated = true,
                (true, _) => {
                    return Err(refuse("the file has changed since it started. --remaining goes on with the new one"));
                }
                (false, _) => return Err(refuse("this is another workload")),
            }
        }
    }
    if let &RunMode::Retry(id) = mode
        && store.last_retry_of(id)?.is_none_or(|last| last.id != run.id)
    {
        return Err(refuse("this is another run"));
    }
    if prepared.layers.is_local()? == run.is_on_mesos() {
        return Err(usage!("{unfinished}, and cannot move to {}\n{otherwise}", store::place(&prepared.cluster_name)));
    }
    let original = Layers::of(&run)?;
    let is_copy = original.state().canonicalize().ok() != config.state.canonicalize().ok();
    if !run.is_on_mesos()
        && is_copy
        && original.directory == prepared.layers.directory
        && Store::is_in_use(&original.state())
    {
        return Err(usage!(
            "this state is a copy of {}, which another wattpack is using: the same tasks would run twice in one folder",
            printable(&original.state().to_string_lossy())
        ));
    }
    sleepers::check(config, &store, &prepared.layers)?;
    prepared
        .join(Identity { must_be_known: prepared.cluster_name != run.cluster, ..attach::identity(&mut store)? }, true)
        .await?;
    sleepers::take_over(&mut store, &prepared.layers)?;
    run.cluster = prepared.cluster_name.clone();
    run.settings = prepared.layers.to_stored()?;
    store.set_settings(run.id, &run.cluster, &run.settings)?;
    if mode.retries() && !is_outdated {
        retry::reopen(&mut store, run.id)?;
    }
    Ok(Opened { store, clock, info: run, prepared, resumed_from: Some(original.directory), is_outdated })
}
