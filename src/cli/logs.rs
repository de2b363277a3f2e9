//! `logs`: a task's output, from wherever its attempts ran.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{self, Write};
use std::time::Duration;

use reqwest::Method;
use serde::Serialize;

use super::exit::Exit;
use super::inspect::run_path;
use super::invocation::Invocation;
use super::show;
use super::stderr::say;
use crate::cluster::Stream;
use crate::engine::{AttemptId, AttemptState};
use crate::error::{Error, Result};
use crate::service::{AttemptView, Client, Phase, RunView, SIZE_HEADER, Why};
use crate::text::{printable, quoted};
use crate::workload::RunId;

const POLL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub(super) struct LogFlags {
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

impl LogFlags {
    fn pick(&self, attempts: Vec<AttemptView<'static>>) -> BTreeMap<u32, AttemptView<'static>> {
        let wanted = attempts.into_iter().filter(|attempt| {
            self.instance.is_none_or(|instance| instance == attempt.instance)
                && self.attempt.map_or(attempt.state != AttemptState::Dropped, |number| number == attempt.attempt)
        });
        wanted.map(|attempt| (attempt.instance, attempt)).collect()
    }
}

/// Output of one attempt, for `--json`.
#[derive(Serialize)]
struct AttemptOutput {
    instance: u32,
    attempt: u32,
    host: String,
    state: AttemptState,
    stdout: String,
    stderr: String,
}

struct OutputReader {
    client: Client,
    json: bool,
    headings: bool,
    offsets: HashMap<(AttemptId, Stream), u64>,
    last_heading: Option<AttemptId>,
    /// The reader of our output has stopped.
    closed: bool,
}

pub(super) async fn logs(invocation: &Invocation, number: Option<RunId>, selection: LogFlags) -> Result<Exit> {
    let client = invocation.config.client()?;
    let run: RunView = client.get(&run_path(number), &()).await?;
    let mut reader = OutputReader {
        client,
        json: invocation.json,
        headings: false,
        offsets: HashMap::new(),
        last_heading: None,
        closed: false,
    };
    let mut outputs = Vec::new();
    let mut exit = Exit::Success;
    let mut warned = false;
    let mut reading = BTreeMap::new();
    let mut done = HashSet::new();
    loop {
        // Asked before reading, so that the last read has all the output.
        let Why { state, task: status, attempts, .. } =
            reader.client.get(&format!("runs/{}/why", run.run), &[("task", &selection.task)]).await?;
        let runs_on = state == Phase::Live || state == Phase::Detached && !run.cluster.is_empty();
        if selection.follow && runs_on && state == Phase::Detached && !std::mem::replace(&mut warned, true) {
            say("The run has no scheduler, so the task's end will not be noticed: Ctrl-C stops following");
        }
        let mut more = selection.follow && runs_on && status.counts.open() > 0;
        reader.headings = selection.instance.is_none() && status.counts.total() > 1;
        // An attempt that has been retried since the last look still gets its last read.
        let known = attempts
            .iter()
            .filter(|attempt| reading.contains_key(&(attempt.instance, attempt.id)))
            .cloned()
            .collect::<Vec<_>>();
        let picked = selection.pick(attempts);
        more &= selection.instance.is_none() || !picked.values().any(|attempt| attempt.state == AttemptState::Finished);
        let unread = known.into_iter().chain(picked.into_values()).filter(|attempt| !done.contains(&attempt.id));
        reading = unread.map(|attempt| ((attempt.instance, attempt.id), attempt)).collect();
        for attempt in reading.values() {
            match reader.read(attempt).await {
                Ok(output) if !selection.follow => outputs.push(output),
                Ok(output) if output.stdout.is_empty() && output.stderr.is_empty() => {}
                Ok(output) => show::json(&output)?,
                Err(failure) => {
                    exit = Exit::after(failure);
                    done.insert(attempt.id);
                }
            }
            done.extend(attempt.end_s.map(|_| attempt.id));
            if reader.closed {
                return Ok(exit);
            }
        }
        if !more {
            break;
        }
        tokio::time::sleep(POLL).await;
    }
    if invocation.json && !selection.follow {
        show::json(&serde_json::json!({"task": selection.task, "attempts": outputs}))?;
    } else if done.is_empty() && reading.is_empty() {
        say(format_args!("{} has no such attempt in run {}", quoted(&selection.task), run.run));
    }
    Ok(exit)
}

impl OutputReader {
    /// Prints what is new of an attempt's output or, for `--json`, gives it back.
    async fn read(&mut self, attempt: &AttemptView<'static>) -> Result<AttemptOutput> {
        let place =
            format!("instance {}, attempt {}, on {}", attempt.instance, attempt.attempt, printable(&attempt.host));
        let mut kept = [Vec::new(), Vec::new()];
        for (stream, kept) in Stream::BOTH.into_iter().zip(&mut kept) {
            let mut offset = self.offsets.get(&(attempt.id, stream)).copied().unwrap_or(0);
            let mut end = None;
            // A task may write faster than we read, so stop at the size that it had at first.
            while end.is_none_or(|end| offset < end) && !self.closed {
                let path = format!("attempts/{}/output?stream={}&offset={offset}", attempt.id, stream.name());
                let chunk = self.client.send(self.client.request(Method::GET, &path)).await;
                let (headers, data) = chunk.map_err(|error| Error::unusable(error).context(&place))?;
                if data.is_empty() {
                    break;
                }
                let size = headers.get(SIZE_HEADER).and_then(|size| size.to_str().ok()?.parse().ok());
                offset += data.len() as u64;
                end = end.or(size);
                if self.json {
                    kept.extend(data);
                    continue;
                }
                if self.headings && self.last_heading.replace(attempt.id) != Some(attempt.id) {
                    say(format_args!("==> {place} <=="));
                }
                self.closed = match stream {
                    Stream::Stdout => io::stdout().write_all(&data).and_then(|()| io::stdout().flush()),
                    Stream::Stderr => io::stderr().write_all(&data),
                }
                .is_err();
            }
            self.offsets.insert((attempt.id, stream), offset);
        }
        let [stdout, stderr] = kept.map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let instance = attempt.instance;
        let host = attempt.host.to_string();
        let state = attempt.state;
        Ok(AttemptOutput { instance, attempt: attempt.attempt, host, state, stdout, stderr })
    }
}
