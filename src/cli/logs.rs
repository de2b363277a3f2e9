//! `logs`: a task's output, from wherever its attempts ran.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use serde_json::json;

use super::exit::Exit;
use super::inspect::run_path;
use super::invocation::Invocation;
use super::output::{Form, OutputReader};
use super::stderr::say;
use crate::engine::{AttemptId, AttemptState, Counts};
use crate::error::{Error, ErrorKind, Result, usage};
use crate::service::{AttemptPage, AttemptView, Client, ListedAttempt, Phase, RunView, TaskList, Why};
use crate::text::quoted;
use crate::workload::RunId;

const POLL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub(super) struct LogFlags {
    /// The task's name [default: the run's only task]
    task: Option<String>,
    /// Every task of the run or, with TASK, every attempt of that
    #[arg(long)]
    all: bool,
    /// Go on printing until it is over
    #[arg(short, long)]
    follow: bool,
    #[command(flatten)]
    attempts: AttemptFlags,
}

#[derive(clap::Args)]
pub(super) struct AttemptFlags {
    /// Only this instance, counted from 0 [default: all]
    #[arg(long, value_name = "N")]
    instance: Option<u32>,
    /// This attempt, counted from 1 [default: the latest of each instance]
    #[arg(long, value_name = "N")]
    attempt: Option<u32>,
}

impl AttemptFlags {
    /// By task and instance. `items` are in the order of their launch. Only the latest of each instance is picked,
    /// unless `with_earlier`.
    pub(super) fn pick<T>(
        &self,
        items: Vec<T>,
        view: fn(&T) -> &AttemptView<'static>,
        position: fn(&T) -> u32,
        with_earlier: bool,
    ) -> Vec<T> {
        let is_wanted = |attempt: &AttemptView<'_>| {
            self.instance.is_none_or(|instance| instance == attempt.instance)
                && self.attempt.map_or(attempt.state != AttemptState::Dropped, |number| number == attempt.attempt)
        };
        let key = |item: &T| (position(item), view(item).instance, with_earlier.then_some(view(item).id));
        let wanted = items.into_iter().filter(|item| is_wanted(view(item)));
        wanted.map(|item| (key(&item), item)).collect::<BTreeMap<_, _>>().into_values().collect()
    }

    pub(super) fn none_found(&self, subject: &str, run: RunId) -> Error {
        let lacks = self.attempt.map_or_else(|| "not started".into(), |number| format!("no attempt {number}"));
        let instance = self.instance.map(|instance| format!(" instance {instance}")).unwrap_or_default();
        usage!("{subject}{instance} has {lacks} in run {run}")
    }
}

/// Where a task or a whole run stands.
struct AttemptListing {
    state: Phase,
    counts: Counts,
    attempts: Vec<ListedAttempt>,
}

/// Of a whole run, only the attempts `from` an id on are listed.
async fn list(client: &Client, run: RunId, task: Option<&str>, from: AttemptId) -> Result<AttemptListing> {
    if let Some(task) = task {
        let Why { state, task, attempts, .. } = client.get(&format!("runs/{run}/why"), &[("task", task)]).await?;
        let attempts = attempts.into_iter().map(|attempt| ListedAttempt { position: task.position, attempt }).collect();
        return Ok(AttemptListing { state, counts: task.counts, attempts });
    }
    let RunView { state, counts, .. } = client.get(&run_path(Some(run)), &()).await?;
    let mut all = AttemptPage { attempts: Vec::new(), next_from: Some(from) };
    while let Some(from) = all.next_from {
        let page: AttemptPage =
            client.get(&format!("runs/{run}/attempts"), &[("from", from), ("limit", 50_000)]).await?;
        all.attempts.extend(page.attempts);
        all.next_from = page.next_from;
    }
    Ok(AttemptListing { state, counts, attempts: all.attempts })
}

/// `None` if the run has several.
pub(super) async fn only_task(client: &Client, run: Option<RunId>) -> Result<Option<String>> {
    let mut list: TaskList = client.get(&format!("{}/tasks", run_path(run)), &[("limit", 1)]).await?;
    Ok(list.tasks.pop().filter(|_| list.next_from.is_none()).map(|task| task.task))
}

pub(super) async fn logs(
    invocation: &Invocation,
    number: Option<RunId>,
    LogFlags { task, all, follow, attempts: choice }: LogFlags,
) -> Result<Exit> {
    let client = invocation.config.client()?;
    let run: RunView = client.get(&run_path(number), &()).await?;
    let with_earlier = all && task.is_some();
    let task = if all || task.is_some() {
        task
    } else {
        let only = only_task(&client, Some(run.run)).await?;
        Some(only.ok_or_else(|| usage!("run {} has several tasks: name one, or pass --all", run.run))?)
    };
    let subject = task.as_deref().map_or_else(|| "each task".into(), quoted);
    let mut reader = OutputReader::new(&client, Form::of(invocation.json, follow), task.is_none());
    let mut unread = Unread::default();
    let mut exit = Exit::Success;
    let mut has_warned = false;
    loop {
        // Asked before reading, so that the last read has all the output.
        let AttemptListing { state, counts, attempts } = list(&client, run.run, task.as_deref(), unread.from).await?;
        if let Some(instance) = choice.instance.filter(|&instance| instance >= counts.total()) {
            return Err(usage!("{subject} has no instance {instance}: its instances are 0 to {}", counts.total() - 1));
        }
        let runs_on = state == Phase::Live || state == Phase::Detached && !run.cluster.is_empty();
        if follow && runs_on && state == Phase::Detached && !std::mem::replace(&mut has_warned, true) {
            say("The run has no scheduler, so the task's end will not be noticed: Ctrl-C stops following");
        }
        let has_finished = unread.update(attempts, &choice, with_earlier);
        let is_instance_over = has_finished && task.is_some() && choice.instance.is_some();
        let may_have_more = follow && runs_on && counts.open() > 0 && !is_instance_over;
        if !may_have_more && unread.attempts.is_empty() && unread.done.is_empty() {
            return Err(choice.none_found(&subject, run.run));
        }
        reader.headings = all || choice.instance.is_none() && counts.total() > 1;
        exit = unread.print(&mut reader, task.as_deref()).await.unwrap_or(exit);
        if reader.closed || !may_have_more {
            return Ok(exit);
        }
        tokio::time::sleep(POLL).await;
    }
}

/// The attempts whose output has not been printed to its end.
#[derive(Default)]
struct Unread {
    attempts: Vec<ListedAttempt>,
    done: HashSet<AttemptId>,
    /// No earlier attempt need be listed again.
    from: AttemptId,
}

impl Unread {
    /// Takes in a new listing, and says whether any attempt that is wanted has finished.
    fn update(&mut self, listed: Vec<ListedAttempt>, choice: &AttemptFlags, with_earlier: bool) -> bool {
        let pick = |listed, with_earlier| {
            choice.pick(listed, |listed: &ListedAttempt| &listed.attempt, |listed| listed.position, with_earlier)
        };
        let first_live = listed.iter().find(|listed| listed.attempt.end_s.is_none()).or(listed.last());
        self.from = first_live.map_or(self.from, |listed| listed.attempt.id);
        // An attempt that has been retried since the last look still gets its last read.
        let begun: HashSet<_> = self.attempts.iter().map(|listed| listed.attempt.id).collect();
        let known: Vec<_> = listed.iter().filter(|listed| begun.contains(&listed.attempt.id)).cloned().collect();
        let wanted = pick(listed, with_earlier);
        let has_finished = wanted.iter().any(|listed| listed.attempt.state == AttemptState::Finished);
        let unread = known.into_iter().chain(wanted).filter(|listed| !self.done.contains(&listed.attempt.id));
        self.attempts = pick(unread.collect(), true);
        has_finished
    }

    /// Prints what is new of each. Gives the exit code for the last that could not be read.
    async fn print(&mut self, reader: &mut OutputReader<'_>, task: Option<&str>) -> Option<Exit> {
        let mut exit = None;
        reader.write_json(format_args!(r#"{{"task":{},"attempts":["#, json!(task)));
        for (position, ListedAttempt { attempt, .. }) in self.attempts.iter().enumerate() {
            reader.write_json(if position > 0 { "," } else { "" });
            if let Err(failure) = reader.read(attempt).await {
                // Every other attempt would be refused too.
                reader.closed |= failure.kind() == ErrorKind::Usage;
                exit = Some(Exit::after(failure));
                self.done.insert(attempt.id);
            }
            self.done.extend(attempt.end_s.map(|_| attempt.id));
            if reader.closed {
                return exit;
            }
        }
        reader.write_json("]}\n");
        exit
    }
}
