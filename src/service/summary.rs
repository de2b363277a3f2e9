//! What a run came to.

use std::time::Duration;

use serde::ser::{Error, SerializeSeq};
use serde::{Deserialize, Serialize, Serializer};

use super::AttemptView;
use crate::cluster::{Cluster, ClusterError, Stream};
use crate::engine::{Attempt, Counts};
use crate::history::{FailureGroup, History, Ledger, NotRun, Totals};
use crate::placement::RunId;
use crate::store::StoreError;
use crate::text::abridged;

/// Kinds of failure whose output is fetched.
pub const MOST_LISTED: usize = 50;
const TAIL_BYTES: u64 = 4096;
const TAIL_LINES: usize = 5;
/// For fetching all output: agents may be out of reach from here.
const OUTPUT_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug, Serialize, Deserialize)]
pub struct Summary {
    /// `None` for a simulation.
    pub run: Option<RunId>,
    #[serde(flatten)]
    pub counts: Counts,
    #[serde(flatten)]
    pub totals: Totals,
    #[serde(flatten)]
    pub ledger: Ledger,
    pub failures: Vec<Failed>,
    pub not_run_tasks: Vec<NotRun>,
}

/// The instances of one task that failed with one message, and the first of them.
#[derive(Debug, Serialize, Deserialize)]
pub struct Failed {
    pub task: String,
    pub count: u32,
    pub instance: u32,
    pub host: String,
    pub message: String,
    pub last_lines: Vec<String>,
}

impl Summary {
    /// Without a `cluster` to fetch failures' output from, the run is a simulated one.
    pub async fn of(history: &History<'_>, cluster: Option<&dyn Cluster>) -> Result<Self, StoreError> {
        let (mut failures, deadline) = (Vec::new(), tokio::time::Instant::now() + OUTPUT_PATIENCE);
        for FailureGroup { first, count } in history.failures()? {
            let last_lines = match cluster.filter(|_| failures.len() < MOST_LISTED) {
                None => Vec::new(),
                Some(cluster) => match tokio::time::timeout_at(deadline, last_lines(cluster, &first)).await {
                    Ok(Ok(lines)) => lines,
                    Ok(Err(error)) => vec![format!("(its output cannot be read: {error})")],
                    Err(_) => vec!["(its output did not come in time)".into()],
                },
            };
            let (task, host) = (history.task_of(&first).into(), first.host_name.to_string());
            failures.push(Failed { task, count, instance: first.instance, host, message: first.message, last_lines });
        }
        let (run, counts, not_run_tasks) =
            (cluster.map(|_| history.run), history.outcomes.counts, history.outcomes.not_run.clone());
        Ok(Self { run, counts, totals: history.totals()?, ledger: history.ledger()?, failures, not_run_tasks })
    }

    /// With every attempt, each written as it is read, since there may be millions.
    pub fn with_attempts<'a>(&'a self, history: &'a History<'a>) -> impl Serialize {
        WithAttempts { summary: self, attempts: AttemptList(history) }
    }
}

#[derive(Serialize)]
struct WithAttempts<'a> {
    #[serde(flatten)]
    summary: &'a Summary,
    attempts: AttemptList<'a>,
}

struct AttemptList<'a>(&'a History<'a>);

impl Serialize for AttemptList<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (history, mut list, mut written) = (self.0, serializer.serialize_seq(None)?, Ok(()));
        let read = history.each_attempt(|attempt| {
            if written.is_ok() {
                written = list.serialize_element(&AttemptView::<&str>::new(
                    attempt,
                    history.task_of(attempt),
                    (history.started, history.until),
                ));
            }
        });
        read.map_err(S::Error::custom).and(written).and_then(|()| list.end())
    }
}

/// About the last `bytes` of a stream, or nothing if the cluster does not have it.
pub(super) async fn tail(
    cluster: &dyn Cluster,
    attempt: &Attempt,
    stream: Stream,
    bytes: u64,
) -> Result<String, ClusterError> {
    let Some(mut chunk) = cluster.output(attempt, stream, 0).await? else { return Ok(String::new()) };
    if chunk.size > chunk.data.len() as u64 {
        chunk = cluster.output(attempt, stream, chunk.size.saturating_sub(bytes)).await?.unwrap_or(chunk);
    }
    Ok(String::from_utf8_lossy(&chunk.data[chunk.data.len().saturating_sub(bytes as usize)..]).into_owned())
}

async fn last_lines(cluster: &dyn Cluster, attempt: &Attempt) -> Result<Vec<String>, ClusterError> {
    let mut lines = Vec::new();
    for stream in Stream::BOTH {
        let text = tail(cluster, attempt, stream, TAIL_BYTES).await?;
        let all: Vec<_> = text.split(['\n', '\r']).filter(|line| !line.trim().is_empty()).collect();
        lines.extend(all[all.len().saturating_sub(TAIL_LINES)..].iter().map(|line| abridged(line, 300)));
    }
    Ok(lines)
}
