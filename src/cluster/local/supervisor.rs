//! A small helper process that runs one attempt at a time and keeps its output.
//!
//! It takes instructions on a pipe from wattpack. However wattpack ends, even by SIGKILL, that pipe closes, and the
//! supervisor kills all that the attempt started.

use std::fs::File;
use std::io;
use std::ops::ControlFlow;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, SystemTime};

use rustix::process::{Resource, Rlimit, Signal};
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::net::unix::pipe::Receiver;
use tokio::signal::unix::{self, SignalKind};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::job::{Instruction, Job, JobEvent};
use super::leftovers::MARK_VARIABLE;
use super::lifeline::Lifeline;
use super::measure::Measurements;
use super::output::{self, JobStage};
use super::{docker, processes};
use crate::engine::Ending;

/// Without "wattpack" in it, so that `pkill wattpack` leaves the supervisors to clean up.
pub(super) const PROGRAM_NAME: &str = "task-supervisor";

/// Set to 0, this keeps the allocator off huge pages, which would triple a supervisor's memory.
pub(super) const ARENA_VARIABLE: &str = "MIMALLOC_ARENA_RESERVE";

/// A task that ends sooner has its start and its end told together, which saves wattpack a commit.
const START_REPORT_DELAY: Duration = Duration::from_millis(3);

/// A container cannot be paused until it has started.
const PAUSE_RETRY: Duration = Duration::from_millis(200);

/// If this process was started as a supervisor, acts as one and exits. Call it first in `main`.
pub fn supervise_if_asked() {
    if std::env::args_os().next().is_some_and(|name| name == PROGRAM_NAME) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        std::process::exit(i32::from(runtime.and_then(|runtime| runtime.block_on(serve())).is_err()));
    }
}

/// Its argument is the limit on open files for tasks.
async fn serve() -> io::Result<()> {
    // Out of the terminal's reach: Ctrl-C is for wattpack to handle.
    rustix::process::setsid()?;
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    // The pool's lock file takes the place of stderr, so that it needs no path.
    let lock = File::from(io::stderr().as_fd().try_clone_to_owned()?);
    let current = std::env::args_os().nth(1).and_then(|files| files.to_str()?.parse().ok());
    rustix::process::setrlimit(Resource::Nofile, Rlimit { current, ..rustix::process::getrlimit(Resource::Nofile) })?;
    let mut instructions = Instructions {
        lines: BufReader::new(Receiver::from_owned_fd(io::stdin().as_fd().try_clone_to_owned()?)?).lines(),
        terminate: unix::signal(SignalKind::terminate())?,
    };
    // Under a limit on file sizes, a write is to fail and not kill us.
    let _file_too_large = unix::signal(SignalKind::from_raw(Signal::XFSZ.as_raw()))?;
    let mut child_ended = unix::signal(SignalKind::child())?;
    let lifeline = Lifeline::new()?;
    while let Some(instruction) = instructions.next().await {
        let Instruction::Start(job) = instruction else { continue };
        match spawn(&job) {
            Ok(child) => {
                lifeline.tie(child.id());
                if supervise(&job, child, &mut instructions, &mut child_ended).await.is_break() {
                    break;
                }
            }
            Err(event) => event.send(),
        }
    }
    lock.set_modified(SystemTime::now())
}

struct Instructions {
    lines: Lines<BufReader<Receiver>>,
    terminate: unix::Signal,
}

impl Instructions {
    /// `None` once the supervisor should clean up and exit.
    async fn next(&mut self) -> Option<Instruction> {
        tokio::select! {
            line = self.lines.next_line() => serde_json::from_str(&line.ok()??).ok(),
            _ = self.terminate.recv() => None,
        }
    }
}

fn spawn(job: &Job) -> Result<Child, JobEvent> {
    if let Some(problem) = job.container().and_then(|_| docker::problem_now()) {
        return Err(JobEvent::CannotStart(format!("`image` needs Docker, and {problem}")));
    }
    let mut command = Command::new(&job.argv[0]);
    if let Some(account) = &job.account {
        account.apply_to(&mut command);
    }
    command.args(&job.argv[1..]).env_remove(ARENA_VARIABLE).envs(&job.env).current_dir(&job.directory).process_group(0);
    command.env(MARK_VARIABLE, &job.mark).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command.spawn().map_err(|error| {
        let cannot_run = format!("{} cannot be run: {error}", job.argv[0]);
        // The trailing dot needs the right to search the folder, as entering it does.
        match (error.kind(), job.directory.join(".").metadata()) {
            (_, Err(error)) => JobEvent::CannotStart(format!("{} cannot be entered: {error}", job.directory.display())),
            (io::ErrorKind::ArgumentListTooLong | io::ErrorKind::InvalidInput, _) => {
                JobEvent::ended(Ending::Invalid, cannot_run)
            }
            _ => JobEvent::CannotStart(with_cause(cannot_run, &error)),
        }
    })
}

/// The system's own words for a limit on processes do not name it.
pub(super) fn with_cause(message: String, error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::WouldBlock => {
            format!("{message}: a limit on processes is reached (ulimit -u, or the cgroup's pids.max)")
        }
        _ => message,
    }
}

/// Breaks if the supervisor should exit.
async fn supervise(
    job: &Job,
    mut child: Child,
    instructions: &mut Instructions,
    child_ended: &mut unix::Signal,
) -> ControlFlow<()> {
    let leader = child.id();
    let mut measurements = Measurements::start();
    let mut report_start_at = Some(Instant::now() + START_REPORT_DELAY);
    let (stage, watched) = watch::channel(JobStage::default());
    let pipes = [child.stdout.take().map(OwnedFd::from), child.stderr.take().map(OwnedFd::from)];
    let copy = |(pipe, path): (Option<OwnedFd>, &PathBuf)| {
        Some(tokio::spawn(output::keep(pipe?, path.clone(), watched.clone())))
    };
    let copies: Vec<_> = pipes.into_iter().zip(&job.output).filter_map(copy).collect();

    let mut status = None;
    let mut kill_at = None;
    let mut is_leaving = false;
    let mut is_paused = false;
    let mut wants_pause = false;
    loop {
        let any_left = processes::reap(|reaped| {
            status = status.or((reaped.id == leader).then_some(reaped.status));
            measurements.add_reaped(reaped.cpu, reaped.peak_ram);
        });
        // After SIGTERM, the shell's children get the rest of the grace period too.
        if status.is_some() && (kill_at.is_none() || !any_left) {
            break;
        }
        tokio::select! {
            biased;
            _ = child_ended.recv() => {}
            () = sleep_until(report_start_at.unwrap_or_else(Instant::now)), if report_start_at.is_some() => {
                report_start_at = None;
                JobEvent::Started.send();
            }
            instruction = instructions.next() => match instruction {
                None => {
                    is_leaving = true;
                    break;
                }
                Some(Instruction::Pause) => wants_pause = true,
                Some(Instruction::Resume) => wants_pause = false,
                Some(_) if kill_at.is_none() => {
                    stage.send_modify(|stage| stage.is_stopping = true);
                    processes::signal_all(Signal::TERM);
                    kill_at = Some(Instant::now() + job.kill_grace.into());
                }
                Some(_) => {}
            },
            () = sleep_until(measurements.next_tick), if kill_at.is_none() => measurements.tick(job),
            () = sleep(PAUSE_RETRY), if is_paused != wants_pause => {}
            () = sleep_until(kill_at.unwrap_or_else(Instant::now)), if kill_at.is_some() => break,
        }
        if is_paused != wants_pause && job.container().is_none_or(docker::has_started) {
            if set_paused(job, wants_pause) {
                is_paused = wants_pause;
            } else if wants_pause {
                wants_pause = false;
                set_paused(job, false);
                JobEvent::PauseFailed.send();
            }
        }
    }
    processes::kill_all(|reaped| measurements.add_reaped(reaped.cpu, reaped.peak_ram));
    let status = status.filter(|_| kill_at.is_none() && !is_leaving);
    let (ending, message) = ending_of(job, status);
    let exit_code = status.and_then(|status| status.code().or(status.signal().map(|signal| 128 + signal)));
    let ended = JobEvent::Ended(ending, message, measurements.total(job, exit_code));
    if let Some(name) = job.container() {
        docker::remove(name);
    }

    stage.send_modify(|stage| *stage = JobStage { is_dead: true, is_stopping: stage.is_stopping || is_leaving });
    for mut copy in copies {
        // On a full disk the copy waits for space, until the attempt is told to stop.
        loop {
            tokio::select! {
                _ = &mut copy => break,
                instruction = instructions.next(), if !is_leaving => {
                    is_leaving = instruction.is_none();
                    let stops = matches!(instruction, None | Some(Instruction::Stop));
                    stage.send_modify(|stage| stage.is_stopping |= stops);
                }
            }
        }
    }
    let started = report_start_at.map(|_| JobEvent::Started);
    JobEvent::send_together(started.into_iter().chain((!is_leaving).then_some(ended)));
    if is_leaving { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
}

/// Says whether it worked.
fn set_paused(job: &Job, is_paused: bool) -> bool {
    match job.container() {
        Some(name) => docker::set_paused(name, is_paused),
        None if is_paused => processes::pause_all(),
        None => {
            processes::signal_all(Signal::CONT);
            true
        }
    }
}

/// An attempt that we have stopped has no `status`.
fn ending_of(job: &Job, status: Option<ExitStatus>) -> (Ending, String) {
    let Some(status) = status else { return (Ending::Killed, "stopped".into()) };
    let code = status.code();
    let (ending, subject) = match (code, job.container()) {
        (Some(0), _) => (Ending::Finished, "Command"),
        (_, Some(_)) if docker::problem_now().is_some() => {
            return (Ending::Lost, "Docker has stopped answering".into());
        }
        (Some(docker::OWN_FAILURE), Some(name)) if !docker::has_started(name) => (Ending::LaunchFailed, "Docker"),
        (_, Some(_)) => (Ending::Failed, "Container"),
        (_, None) => (Ending::Failed, "Command"),
    };
    let signal = status.signal().unwrap_or_default();
    let how =
        code.map_or_else(|| format!("terminated with signal {signal}"), |code| format!("exited with status {code}"));
    (ending, format!("{subject} {how}"))
}
