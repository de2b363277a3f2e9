//! `logs`: a task's output, from wherever its attempts ran.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{self, Write};
use std::time::Duration;

use serde::Serialize;

use super::failure::{Exit, Failure};
use super::inspect::{Phase, look, open_run};
use super::options::Context;
use super::progress::say;
use super::show;
use crate::cluster::{Cluster, Stream};
use crate::control::find_task;
use crate::engine::{Attempt, AttemptId, State};
use crate::placement::RunId;
use crate::text::{printable, quoted};

const POLL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Selection {
    /// The task's name
    task: String,
    /// Go on printing until the task is over
    #[arg(short, long)]
    follow: bool,
    /// Only this instance, counted from 0 [default: all]
    #[arg(long, value_name = "N")]
    instance: Option<u32>,
    /// This attempt, counted from 1 [default: the latest of each instance]
    #[arg(long, value_name = "N")]
    attempt: Option<u32>,
}

impl Selection {
    fn pick(&self, attempts: Vec<Attempt>) -> BTreeMap<u32, Attempt> {
        let wanted = attempts.into_iter().filter(|attempt| {
            self.instance.is_none_or(|instance| instance == attempt.instance)
                && self.attempt.map_or(attempt.state != State::Dropped, |number| number == attempt.number)
        });
        wanted.map(|attempt| (attempt.instance, attempt)).collect()
    }
}

/// Output of one attempt, for `--json`.
#[derive(Serialize)]
struct Piece {
    instance: u32,
    attempt: u32,
    host: String,
    state: State,
    stdout: String,
    stderr: String,
}

struct Reader {
    cluster: Box<dyn Cluster>,
    json: bool,
    headings: bool,
    offsets: HashMap<(AttemptId, Stream), u64>,
    last_heading: Option<AttemptId>,
    /// Whoever reads our output has had enough.
    closed: bool,
}

pub async fn logs(context: &Context, number: Option<RunId>, selection: Selection) -> Result<Exit, Failure> {
    let (store, run) = open_run(context, number)?;
    let workload = store.workload(run.id)?;
    let task =
        find_task(workload.tasks.iter().map(|task| task.name.as_str()), &selection.task).map_err(Failure::usage)?;

    let mut reader = Reader {
        cluster: context.layers.resuming(&run)?.cluster(&context.state)?,
        json: context.json,
        headings: selection.instance.is_none() && workload.tasks[task as usize].instances > 1,
        offsets: HashMap::new(),
        last_heading: None,
        closed: false,
    };
    let (mut pieces, mut exit, mut warned) = (Vec::new(), Exit::Success, false);
    let (mut reading, mut done) = (BTreeMap::new(), HashSet::new());
    loop {
        // Asked before reading, so that the last read has all the output.
        let mut more = selection.follow && {
            let (phase, answer) = look(context, &store, &run, Some(selection.task.clone())).await?;
            let runs_on = phase == Phase::Live || phase == Phase::Detached && !run.cluster.is_empty();
            if runs_on && phase == Phase::Detached && !std::mem::replace(&mut warned, true) {
                say("The run has no scheduler, so the task's end will not be noticed: Ctrl-C stops following");
            }
            runs_on && answer.tasks.iter().any(|task| task.counts.open() > 0)
        };
        let attempts = store.attempts_of(run.id, task)?;
        // An attempt that has been retried since the last look still gets its last read.
        let known = attempts
            .iter()
            .filter(|attempt| reading.contains_key(&(attempt.instance, attempt.id)))
            .cloned()
            .collect::<Vec<_>>();
        let picked = selection.pick(attempts);
        more &= selection.instance.is_none() || !picked.values().any(|attempt| attempt.state == State::Finished);
        let unread = known.into_iter().chain(picked.into_values()).filter(|attempt| !done.contains(&attempt.id));
        reading = unread.map(|attempt| ((attempt.instance, attempt.id), attempt)).collect();
        for attempt in reading.values() {
            match reader.read(attempt).await {
                Ok(piece) if !selection.follow => pieces.push(piece),
                Ok(piece) if piece.stdout.is_empty() && piece.stderr.is_empty() => {}
                Ok(piece) => show::json(&piece)?,
                Err(failure) => {
                    exit = failure.report();
                    done.insert(attempt.id);
                }
            }
            done.extend(attempt.ended.map(|_| attempt.id));
            if reader.closed {
                return Ok(exit);
            }
        }
        if !more {
            break;
        }
        tokio::time::sleep(POLL).await;
    }
    if context.json && !selection.follow {
        show::json(&serde_json::json!({"task": selection.task, "attempts": pieces}))?;
    } else if done.is_empty() && reading.is_empty() {
        say(format_args!("{} has no such attempt in run {}", quoted(&selection.task), run.id));
    }
    Ok(exit)
}

impl Reader {
    /// Prints what is new of an attempt's output or, for `--json`, gives it back.
    async fn read(&mut self, attempt: &Attempt) -> Result<Piece, Failure> {
        let place =
            format!("instance {}, attempt {}, on {}", attempt.instance, attempt.number, printable(&attempt.host_name));
        let mut kept = [Vec::new(), Vec::new()];
        for (stream, kept) in Stream::BOTH.into_iter().zip(&mut kept) {
            let (mut offset, mut end) = (self.offsets.get(&(attempt.id, stream)).copied().unwrap_or(0), None);
            // A task may write faster than we read, so stop at the size that it had at first.
            while end.is_none_or(|end| offset < end) && !self.closed {
                let chunk = self.cluster.output(attempt, stream, offset).await;
                let chunk = match chunk.map_err(|error| Failure::unusable(format!("{place}: {error}")))? {
                    None if attempt.started.is_some() && attempt.ended.is_some() => {
                        return Err(Failure::unusable(format!("{place}: the agent no longer has its output")));
                    }
                    Some(chunk) if !chunk.data.is_empty() => chunk,
                    _ => break,
                };
                (offset, end) = (offset + chunk.data.len() as u64, end.or(Some(chunk.size)));
                if self.json {
                    kept.extend(chunk.data);
                    continue;
                }
                if self.headings && self.last_heading.replace(attempt.id) != Some(attempt.id) {
                    say(format_args!("==> {place} <=="));
                }
                self.closed = match stream {
                    Stream::Stdout => io::stdout().write_all(&chunk.data).and_then(|()| io::stdout().flush()),
                    Stream::Stderr => io::stderr().write_all(&chunk.data),
                }
                .is_err();
            }
            self.offsets.insert((attempt.id, stream), offset);
        }
        let [stdout, stderr] = kept.map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let (instance, host, state) = (attempt.instance, attempt.host_name.to_string(), attempt.state);
        Ok(Piece { instance, attempt: attempt.number, host, state, stdout, stderr })
    }
}
