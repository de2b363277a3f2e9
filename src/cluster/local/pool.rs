//! The supervisors of this process. One that is free is used again, so an attempt costs a single new process.

use std::collections::HashMap;
use std::fs::{File, Metadata, TryLockError};
use std::io;
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::JoinSet;

use super::job::{Instruction, Job, JobEvent};
use super::leftovers;
use super::supervisor::{ARENA_VARIABLE, PROGRAM_NAME};
use crate::engine::{AttemptId, Ending};

type Supervisor = UnboundedSender<(AttemptId, Instruction)>;
type EventSender = UnboundedSender<(AttemptId, JobEvent)>;

pub(super) struct SupervisorPool {
    /// Every supervisor shares this locked file with us, and updates its modification time on exit.
    lock: Option<File>,
    /// The limit on open files that we were started with, which tasks are to have too.
    original_file_limit: Option<u64>,
    free: Vec<Supervisor>,
    busy: HashMap<AttemptId, Supervisor>,
    sender: EventSender,
    receiver: UnboundedReceiver<(AttemptId, JobEvent)>,
    relays: JoinSet<()>,
}

impl SupervisorPool {
    pub(super) fn new() -> Self {
        // Each supervisor takes three file descriptors. If raising the limit fails, attempts past it have to wait.
        let Rlimit { current: original_file_limit, maximum } = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
        let (sender, receiver) = unbounded_channel();
        Self {
            lock: None,
            original_file_limit,
            free: Vec::new(),
            busy: HashMap::new(),
            sender,
            receiver,
            relays: JoinSet::new(),
        }
    }

    /// Waits until no supervisor of an earlier process is left. Gives the lock file's metadata, with when the last ended.
    pub(super) async fn lock(&mut self, path: &Path) -> io::Result<Metadata> {
        let file = File::options().append(true).create(true).open(path)?;
        let began = Instant::now();
        let mut has_told = false;
        while let Err(refusal) = file.try_lock() {
            match refusal {
                TryLockError::Error(error) => return Err(error),
                _ if began.elapsed() > Duration::from_secs(60) => {
                    return Err(io::Error::other("the tasks of an earlier run have not stopped"));
                }
                _ => tokio::time::sleep(Duration::from_millis(20)).await,
            }
            if began.elapsed() > Duration::from_secs(1) && !std::mem::replace(&mut has_told, true) {
                tracing::info!("waiting for the tasks of an earlier wattpack to stop");
            }
        }
        self.lock.insert(file).metadata()
    }

    pub(super) fn start(&mut self, attempt: AttemptId, job: Job) -> io::Result<()> {
        let supervisor = match std::iter::from_fn(|| self.free.pop()).find(|supervisor| !supervisor.is_closed()) {
            Some(supervisor) => supervisor,
            None => self.spawn()?,
        };
        supervisor
            .send((attempt, Instruction::Start(Box::new(job))))
            .map_err(|_| io::Error::other("its supervisor has died"))?;
        self.busy.insert(attempt, supervisor);
        Ok(())
    }

    pub(super) fn instruct(&self, attempt: AttemptId, instruction: Instruction) {
        // A supervisor that has died reports its attempt as lost.
        if let Some(supervisor) = self.busy.get(&attempt) {
            let _ = supervisor.send((attempt, instruction));
        }
    }

    fn spawn(&mut self) -> io::Result<Supervisor> {
        // This path works even after the program's file has been replaced.
        let mut command = Command::new("/proc/self/exe");
        command
            .arg0(PROGRAM_NAME)
            .env(ARENA_VARIABLE, "0")
            .args(self.original_file_limit.map(|files| files.to_string()));
        let lock = self.lock.as_ref().ok_or(io::ErrorKind::NotConnected)?.try_clone()?;
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(lock).spawn()?;
        let (supervisor, instructions) = unbounded_channel();
        self.relays.spawn(relay(child, instructions, self.sender.clone()));
        Ok(supervisor)
    }

    pub(super) fn try_next_event(&mut self) -> Option<(AttemptId, JobEvent)> {
        self.receiver.try_recv().ok().map(|event| self.free_if_ended(event))
    }

    pub(super) async fn next_event(&mut self) -> (AttemptId, JobEvent) {
        match self.receiver.recv().await {
            Some(event) => self.free_if_ended(event),
            None => unreachable!("the pool holds a sender"),
        }
    }

    fn free_if_ended(&mut self, (attempt, event): (AttemptId, JobEvent)) -> (AttemptId, JobEvent) {
        if matches!(event, JobEvent::Ended(..) | JobEvent::CannotStart(_)) {
            self.free.extend(self.busy.remove(&attempt));
        }
        (attempt, event)
    }

    /// Returns once every supervisor has killed what it ran, and has gone.
    pub(super) async fn shut_down(&mut self) {
        self.free.clear();
        self.busy.clear();
        while self.relays.join_next().await.is_some() {}
        self.lock = None;
    }
}

/// The attempt that a supervisor has been given.
struct Assignment {
    attempt: AttemptId,
    mark: String,
    is_container: bool,
    has_started: bool,
}

async fn relay(mut child: Child, mut instructions: UnboundedReceiver<(AttemptId, Instruction)>, events: EventSender) {
    let (Some(mut input), Some(output)) = (child.stdin.take(), child.stdout.take()) else { return };
    let session = child.id().map(u32::cast_signed);
    let mut lines = BufReader::new(output).lines();
    let mut current = None;
    loop {
        tokio::select! {
            instruction = instructions.recv() => {
                let Some((attempt, instruction)) = instruction else { break };
                let line = serde_json::to_string(&instruction);
                if let Instruction::Start(job) = instruction {
                    current = Some(Assignment { attempt, mark: job.mark, is_container: job.is_container, has_started: false });
                }
                let Ok(line) = line else { break };
                if input.write_all(format!("{line}\n").as_bytes()).await.is_err() {
                    break;
                }
            }
            line = lines.next_line() => {
                let event = line.ok().flatten().and_then(|line| serde_json::from_str(&line).ok());
                let (Some(&mut Assignment { attempt, ref mut has_started, .. }), Some(event)) = (current.as_mut(), event) else { break };
                *has_started |= matches!(event, JobEvent::Started);
                current.take_if(|_| matches!(event, JobEvent::Ended(..) | JobEvent::CannotStart(_)));
                let _ = events.send((attempt, event));
            }
        }
    }
    drop(input);
    instructions.close();
    let status = child.wait().await.ok();
    if let Some(Assignment { attempt, mark, is_container, has_started }) = current {
        // A supervisor that was killed has cleaned up nothing. One that cannot set itself up exits with a failure.
        let code = status.and_then(|status| status.code());
        if code != Some(0) {
            let clean_up = move || leftovers::kill(|found| found == mark, session, is_container);
            let _ = tokio::task::spawn_blocking(clean_up).await;
        }
        let event = match code {
            Some(1 | 127) if !has_started => JobEvent::CannotStart("a supervisor process cannot set itself up".into()),
            _ => JobEvent::ended(Ending::Lost, "its supervisor process has died"),
        };
        let _ = events.send((attempt, event));
    }
    while let Ok((attempt, instruction)) = instructions.try_recv() {
        if matches!(instruction, Instruction::Start(_)) {
            let _ = events.send((attempt, JobEvent::ended(Ending::Dropped, "its supervisor process has died")));
        }
    }
}
