//! The keepers of this process. One that is free is used again, so an attempt costs a single fork.

use std::collections::HashMap;
use std::fs::{File, TryLockError};
use std::io;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, Instant, SystemTime};

use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process_group, setrlimit};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::JoinSet;

use super::keeper::{ARENA_VARIABLE, Job, News, Order, PROGRAM_NAME};
use crate::engine::{AttemptId, Ending};

type Keeper = UnboundedSender<(AttemptId, Order)>;
type NewsSender = UnboundedSender<(AttemptId, News)>;

pub(super) struct Pool {
    /// Every keeper holds a shared lock on this file, and touches it as it goes.
    lock: PathBuf,
    /// The limit on open files that we were started with, which tasks are to have too.
    usual_files: Option<u64>,
    free: Vec<Keeper>,
    busy: HashMap<AttemptId, Keeper>,
    news: (NewsSender, UnboundedReceiver<(AttemptId, News)>),
    relays: JoinSet<()>,
}

impl Pool {
    pub fn new(lock: PathBuf) -> Self {
        // Each keeper takes three. If this fails, attempts past the limit wait their turn.
        let Rlimit { current: usual_files, maximum } = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
        Self {
            lock,
            usual_files,
            free: Vec::new(),
            busy: HashMap::new(),
            news: unbounded_channel(),
            relays: JoinSet::new(),
        }
    }

    /// Waits until nothing of an earlier process runs, and says when that ended.
    pub async fn outwait_earlier_keepers(&self) -> io::Result<SystemTime> {
        let (file, began) = (File::options().append(true).create(true).open(&self.lock)?, Instant::now());
        while let Err(refusal) = file.try_lock() {
            match refusal {
                TryLockError::Error(error) => return Err(error),
                _ if began.elapsed() > Duration::from_secs(60) => {
                    return Err(io::Error::other("the tasks of an earlier run have not stopped"));
                }
                _ => tokio::time::sleep(Duration::from_millis(20)).await,
            }
        }
        file.metadata()?.modified()
    }

    pub fn start(&mut self, attempt: AttemptId, job: Job) -> io::Result<()> {
        let keeper = match std::iter::from_fn(|| self.free.pop()).find(|keeper| !keeper.is_closed()) {
            Some(keeper) => keeper,
            None => self.hire()?,
        };
        keeper.send((attempt, Order::Start(job))).map_err(|_| io::Error::other("its keeper has died"))?;
        self.busy.insert(attempt, keeper);
        Ok(())
    }

    pub fn stop(&self, attempt: AttemptId) {
        // A keeper that has died reports its attempt as lost.
        if let Some(keeper) = self.busy.get(&attempt) {
            let _ = keeper.send((attempt, Order::Stop));
        }
    }

    fn hire(&mut self) -> io::Result<Keeper> {
        // This path works even after the program's file has been replaced.
        let mut command = Command::new("/proc/self/exe");
        command
            .arg0(PROGRAM_NAME)
            .env(ARENA_VARIABLE, "0")
            .arg(&self.lock)
            .args(self.usual_files.map(|files| files.to_string()));
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let (keeper, orders) = unbounded_channel();
        self.relays.spawn(relay(child, orders, self.news.0.clone()));
        Ok(keeper)
    }

    pub fn try_news(&mut self) -> Option<(AttemptId, News)> {
        self.news.1.try_recv().ok().map(|news| self.note(news))
    }

    pub async fn news(&mut self) -> (AttemptId, News) {
        match self.news.1.recv().await {
            Some(news) => self.note(news),
            None => unreachable!("the pool holds a sender"),
        }
    }

    fn note(&mut self, (attempt, news): (AttemptId, News)) -> (AttemptId, News) {
        if matches!(news, News::Ended(..)) {
            self.free.extend(self.busy.remove(&attempt));
        }
        (attempt, news)
    }

    /// Returns once every keeper has killed what it ran, and has gone.
    pub async fn dismiss(&mut self) {
        self.free.clear();
        self.busy.clear();
        while self.relays.join_next().await.is_some() {}
    }
}

async fn relay(mut child: Child, mut orders: UnboundedReceiver<(AttemptId, Order)>, outbox: NewsSender) {
    let (Some(mut input), Some(output)) = (child.stdin.take(), child.stdout.take()) else { return };
    let mut lines = BufReader::new(output).lines();
    let (mut current, mut group) = (None, None);
    loop {
        tokio::select! {
            order = orders.recv() => {
                let Some((attempt, order)) = order else { break };
                if matches!(order, Order::Start(_)) {
                    current = Some(attempt);
                }
                let Ok(line) = serde_json::to_string(&order) else { break };
                if input.write_all(format!("{line}\n").as_bytes()).await.is_err() {
                    break;
                }
            }
            line = lines.next_line() => {
                let news = line.ok().flatten().and_then(|line| serde_json::from_str(&line).ok());
                let (Some(attempt), Some(news)) = (current, news) else { break };
                (current, group) = match news {
                    News::Started { group } => (current, Pid::from_raw(group)),
                    News::Ended(..) => (None, None),
                };
                let _ = outbox.send((attempt, news));
            }
        }
    }
    drop(input);
    orders.close();
    // A keeper that was killed has cleaned up nothing.
    if let (Some(group), false) = (group, child.wait().await.is_ok_and(|status| status.success())) {
        let _ = kill_process_group(group, Signal::KILL);
    }
    let unsent = std::iter::from_fn(|| orders.try_recv().ok()).filter(|(_, order)| matches!(order, Order::Start(_)));
    for attempt in current.into_iter().chain(unsent.map(|(attempt, _)| attempt)) {
        let _ = outbox.send((attempt, News::Ended(Ending::LaunchFailed, "its keeper process has died".into())));
    }
}
