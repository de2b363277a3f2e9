//! Which earlier run a file's work goes on from, for `--retry-failed` and `--remaining`.

use std::path::PathBuf;

use serde_json::Value;

use crate::config::{Config, Layers};
use crate::error::{Result, usage};
use crate::history::retry;
use crate::input::{Source, is_stream};
use crate::store::{RunInfo, Store};
use crate::text::shell_word;
use crate::workload::{COMMANDS_PREFIX, EarlierLists, Files, RunId, Workload, defaults_of};

/// `None` for a pipe.
fn path_in(layers: &Layers, file: &str) -> Option<PathBuf> {
    let file = file.strip_prefix(COMMANDS_PREFIX).unwrap_or(file);
    let path = layers.directory.join(file);
    (file != "-" && !is_stream(&path)).then(|| path.canonicalize().unwrap_or(path))
}

pub(super) fn is_of_file(config: &Config, run: &RunInfo, source: &Source) -> Result<bool> {
    let path = path_in(&config.layers, &source.name);
    Ok(path.is_some() && path_in(&config.layers.resuming(run)?, &run.file) == path)
}

/// The latest first. What a server or another user has sent is no earlier run of our file.
fn own_runs(store: &Store) -> Result<Vec<RunInfo>> {
    let mut runs = store.runs(None, u32::MAX, false)?;
    runs.retain(|run| run.origin.is_none() && run.confinement.is_none());
    Ok(runs)
}

fn is_from_here(config: &Config, run: &RunInfo) -> Result<bool> {
    Ok(config.layers.resuming(run)?.directory == config.layers.directory)
}

/// Whether a run was of this very text, with the lists that it had or, if they are `renewed`, that it has now.
fn has_text(config: &Config, store: &Store, run: &RunInfo, source: &Source, renewed: bool) -> Result<bool> {
    let stored = store.source(run.id)?;
    if stored.text.len() <= source.text.len() {
        return Ok(stored.text == source.text);
    }
    let lists = Files::of(&stored)?;
    let lists = if renewed { EarlierLists::Renewed(&lists) } else { EarlierLists::Kept(&lists) };
    let directory = config.layers.resuming(run)?.directory;
    Ok(source
        .with_files(lists, (!run.is_on_mesos()).then_some(&directory))
        .is_ok_and(|given| given.text == stored.text))
}

/// The `defaults` with which some commands last ran, by their name as a run has it.
pub(crate) fn earlier_defaults(config: &Config, name: &str) -> Option<Value> {
    let store = Store::read(&config.state).ok()?;
    let last = last_run_of(config, &store, &Source { name: name.into(), text: String::new() }).ok()??;
    defaults_of(&store.source(last.id).ok()?)
}

/// The run that has finished all of a file as it is now, so that `--remaining` need not make another.
pub(crate) fn finished_run_of(config: &Config, source: &Source) -> Result<Option<RunId>> {
    let Ok(store) = Store::read(&config.state) else { return Ok(None) };
    let is_whole = |run: &RunInfo| run.counts.is_some_and(|counts| counts.are_all_finished());
    let Some(last) = last_run_of(config, &store, source)?.filter(is_whole) else { return Ok(None) };
    Ok(has_text(config, &store, &last, source, true)?.then_some(last.id))
}

/// The last run of this file by its path, or else the last in this working folder with its text. A retry of that may
/// have been given the file under another name, or from another folder.
pub(super) fn last_run_of(config: &Config, store: &Store, source: &Source) -> Result<Option<RunInfo>> {
    let mut same_text = None;
    for run in own_runs(store)? {
        if is_of_file(config, &run, source)? {
            return Ok(store.last_retry_of(run.id)?);
        }
        if same_text.is_none() && is_from_here(config, &run)? && has_text(config, store, &run, source, false)? {
            same_text = store.last_retry_of(run.id)?;
        }
    }
    Ok(same_text)
}

/// Under a name that no run has, the file is taken for a mended copy of the last run's here, if nothing that has
/// finished there has changed.
pub(super) fn run_to_retry(config: &Config, store: &Store, source: &Source) -> Result<RunInfo> {
    let name = shell_word(&source.name);
    let mut last = last_run_of(config, store, source)?;
    let runs = own_runs(store)?;
    for run in &runs {
        if last.is_none() && is_from_here(config, run)? {
            last = store.last_retry_of(run.id)?;
        }
    }
    let last = match last {
        Some(last) if is_of_file(config, &last, source)? => return Ok(last),
        Some(last) => last,
        None if runs.is_empty() => return Err(usage!("there is no earlier run for --retry-failed")),
        None => {
            return Err(usage!(
                "{name} has not been run here, and the earlier runs were in other folders: leave out --retry-failed to run it all"
            ));
        }
    };
    let base = (!last.is_on_mesos()).then_some(&*config.layers.directory);
    let with_lists = source.with_files(EarlierLists::Kept(&Files::of(&store.source(last.id)?)?), base)?;
    let has_this_name = runs.iter().any(|run| is_of_file(config, run, source).unwrap_or(false));
    if has_this_name || retry::goes_on_from(store, &last, &Workload::parse(&with_lists)?)? {
        tracing::info!("--retry-failed goes by run {}, of {}", last.id, shell_word(&last.file));
        return Ok(last);
    }
    Err(usage!(
        "{name} has not been run here, and the last run was of other work, in {}: leave out --retry-failed to run it all",
        shell_word(&last.file)
    ))
}

pub(super) fn refuse_if_in_doubt(config: &Config, store: &Store, last: &RunInfo) -> Result<()> {
    let Some(host) = retry::host_in_doubt(store, last)?.map(|host| shell_word(&host)) else { return Ok(()) };
    Err(usage!(
        "a cancelled task may still be running on {host}, which was unreachable. Once it is not: wattpack forget {host}{}",
        config.state_flag()
    ))
}
