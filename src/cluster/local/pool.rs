//! The supervisors of this process. One that is free is used again, so an attempt costs a single fork.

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

use super::job::{Instruction, Job, JobEvent};
use super::supervisor::{ARENA_VARIABLE, PROGRAM_NAME};
use crate::engine::{AttemptId, Ending};

type Supervisor = UnboundedSender<(AttemptId, Instruction)>;
type EventSender = UnboundedSender<(AttemptId, JobEvent)>;

pub(super) struct SupervisorPool {
    /// Every supervisor holds a shared lock on this file, and updates its modification time on exit.
    lock: PathBuf,
    /// The limit on open files that we were started with, which tasks are to have too.
    original_file_limit: Option<u64>,
    free: Vec<Supervisor>,
    busy: HashMap<AttemptId, Supervisor>,
    sender: EventSender,
    receiver: UnboundedReceiver<(AttemptId, JobEvent)>,
    relays: JoinSet<()>,
}

impl SupervisorPool {
    pub(super) fn new(lock: PathBuf) -> Self {
        // Each supervisor takes three file descriptors. If raising the limit fails, attempts past it have to wait.
        let Rlimit { current: original_file_limit, maximum } = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
        let (sender, receiver) = unbounded_channel();
        Self {
            lock,
            original_file_limit,
            free: Vec::new(),
            busy: HashMap::new(),
            sender,
            receiver,
            relays: JoinSet::new(),
        }
    }

    /// Waits until nothing of an earlier process runs, and says when that ended.
    pub(super) async fn wait_for_earlier_supervisors(&self) -> io::Result<SystemTime> {
        let file = File::options().append(true).create(true).open(&self.lock)?;
        let began = Instant::now();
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

    pub(super) fn start(&mut self, attempt: AttemptId, job: Job) -> io::Result<()> {
        let supervisor = match std::iter::from_fn(|| self.free.pop()).find(|supervisor| !supervisor.is_closed()) {
            Some(supervisor) => supervisor,
            None => self.spawn()?,
        };
        supervisor.send((attempt, Instruction::Start(job))).map_err(|_| io::Error::other("its supervisor has died"))?;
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
            .arg(&self.lock)
            .args(self.original_file_limit.map(|files| files.to_string()));
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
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
        if matches!(event, JobEvent::Ended(..)) {
            self.free.extend(self.busy.remove(&attempt));
        }
        (attempt, event)
    }

    /// Returns once every supervisor has killed what it ran, and has gone.
    pub(super) async fn shut_down(&mut self) {
        self.free.clear();
        self.busy.clear();
        while self.relays.join_next().await.is_some() {}
    }
}

async fn relay(mut child: Child, mut instructions: UnboundedReceiver<(AttemptId, Instruction)>, events: EventSender) {
    let (Some(mut input), Some(output)) = (child.stdin.take(), child.stdout.take()) else { return };
    let mut lines = BufReader::new(output).lines();
    let mut current = None;
    let mut group = None;
    loop {
        tokio::select! {
            instruction = instructions.recv() => {
                let Some((attempt, instruction)) = instruction else { break };
                if matches!(instruction, Instruction::Start(_)) {
                    current = Some(attempt);
                }
                let Ok(line) = serde_json::to_string(&instruction) else { break };
                if input.write_all(format!("{line}\n").as_bytes()).await.is_err() {
                    break;
                }
            }
            line = lines.next_line() => {
                let event = line.ok().flatten().and_then(|line| serde_json::from_str(&line).ok());
                let (Some(attempt), Some(event)) = (current, event) else { break };
                (current, group) = match event {
                    JobEvent::Started { group } => (current, Pid::from_raw(group)),
                                        JobEvent::PauseFailed => (current, group),
                    JobEvent::Ended(..) => (None, None),
                };
                let _ = events.send((attempt, event));
            }
        }
    }
    drop(input);
    instructions.close();
    // A supervisor that was killed has cleaned up nothing.
    if let (Some(group), false) = (group, child.wait().await.is_ok_and(|status| status.success())) {
        let _ = kill_process_group(group, Signal::KILL);
    }
    let unsent = std::iter::from_fn(|| instructions.try_recv().ok())
        .filter(|(_, instruction)| matches!(instruction, Instruction::Start(_)));
    for attempt in current.into_iter().chain(unsent.map(|(attempt, _)| attempt)) {
        let _ = events.send((attempt, JobEvent::Ended(Ending::LaunchFailed, "its supervisor process has died".into())));
    }
}
