//! Questions and commands for a run, and the Unix socket over which a live one takes them.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use crate::engine::{Engine, Event, RunStatus, TaskStatus};
use crate::placement::RunId;
use crate::text::{quoted, suggestion};

const SOCKET: &str = "control.sock";
const MAX_REQUEST_BYTES: u64 = 1 << 20;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Request {
    pub run: RunId,
    /// Without one, the request is about the whole run.
    pub task: Option<String>,
    pub action: Action,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    Look,
    Cancel,
    Forget { host: String },
}

impl Request {
    pub fn is_command(&self) -> bool {
        self.action != Action::Look
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Answer {
    pub status: RunStatus,
    pub tasks: Vec<TaskStatus>,
}

/// An error is a fault in the request.
pub type Reply = Result<Answer, String>;

pub struct Errand {
    pub request: Request,
    pub reply: oneshot::Sender<Reply>,
}

/// The position of the task called `name`, among `names`.
pub fn find_task<'a>(names: impl Iterator<Item = &'a str> + Clone, name: &str) -> Result<u32, String> {
    let position = names.clone().position(|task| task == name).map(|position| position as u32);
    position
        .ok_or_else(|| format!("the run has no task named {}{}", quoted(name), suggestion(name, names.take(100_000))))
}

fn task_of(engine: &Engine, request: &Request) -> Result<Option<u32>, String> {
    request.task.as_ref().map(|name| find_task(engine.task_names(request.run), name)).transpose()
}

/// What a request asks the engine to do, if anything.
pub fn event(engine: &Engine, request: &Request) -> Result<Option<Event>, String> {
    match &request.action {
        Action::Look => Ok(None),
        Action::Cancel => Ok(Some(Event::Cancel { run: request.run, task: task_of(engine, request)? })),
        Action::Forget { host } if engine.lost_hosts_named(host).is_empty() => Err(format!(
            "no lost host is named {}: only one that the master cannot reach can be forgotten",
            quoted(host)
        )),
        Action::Forget { host } => Ok(Some(Event::Forget(host.clone()))),
    }
}

pub fn answer(engine: &Engine, request: &Request) -> Reply {
    let status = engine.status(request.run).ok_or_else(|| format!("run {} is not the live one", request.run))?;
    let task = task_of(engine, request)?;
    let tasks = engine.tasks(request.run, |index, _| task.is_none_or(|task| task == index)).collect();
    Ok(Answer { status, tasks })
}

/// Runs `use_path` with a path to the socket. A socket's path is limited to about 100 bytes, and a folder's is not.
async fn at_socket<T>(folder: &Path, use_path: impl AsyncFnOnce(PathBuf) -> io::Result<T>) -> io::Result<T> {
    let folder = File::open(folder)?;
    use_path(format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd()).into()).await
}

/// Takes requests until it is closed.
pub struct Listener {
    path: PathBuf,
    stop: oneshot::Sender<()>,
    serving: tokio::task::JoinHandle<()>,
}

impl Listener {
    /// The caller must be the folder's one writer.
    pub async fn bind(folder: &Path, errands: mpsc::Sender<Errand>) -> io::Result<Self> {
        let path = folder.join(SOCKET);
        // A killed process leaves its socket behind. Any other failure shows in `bind`.
        let _ = fs::remove_file(&path);
        let socket = at_socket(folder, async |path| UnixListener::bind(path)).await?;
        fs::set_permissions(&path, Permissions::from_mode(0o600))?;
        let (stop, mut stopped) = oneshot::channel();
        let serving = tokio::spawn(async move {
            let mut clients = JoinSet::new();
            loop {
                tokio::select! {
                    Ok((client, _)) = socket.accept() => drop(clients.spawn(serve(client, errands.clone()))),
                    Some(_) = clients.join_next() => {}
                    _ = &mut stopped => break,
                }
            }
            let _ = tokio::time::timeout(Duration::from_secs(1), clients.join_all()).await;
        });
        Ok(Self { path, stop, serving })
    }

    /// Lets the last replies go out.
    pub async fn close(self) {
        let _ = fs::remove_file(&self.path);
        drop(self.stop);
        let _ = self.serving.await;
    }
}

async fn serve(mut client: UnixStream, errands: mpsc::Sender<Errand>) -> Option<()> {
    // The socket's mode is set a moment after it is made, so the mode alone is not enough.
    if ![0, rustix::process::geteuid().as_raw()].contains(&client.peer_cred().ok()?.uid()) {
        return None;
    }
    let mut request = Vec::new();
    (&mut client).take(MAX_REQUEST_BYTES).read_to_end(&mut request).await.ok()?;
    let (reply, replied) = oneshot::channel();
    errands.send(Errand { request: serde_json::from_slice(&request).ok()?, reply }).await.ok()?;
    client.write_all(&serde_json::to_vec(&replied.await.ok()?).ok()?).await.ok()
}

/// Puts a request to the live run in a state folder. `None` if there is none, or it ended before it answered.
pub async fn ask(folder: &Path, request: &Request) -> io::Result<Option<Reply>> {
    let exchange = at_socket(folder, async |path| {
        let (mut server, mut reply) = (UnixStream::connect(path).await?, Vec::new());
        server.write_all(&serde_json::to_vec(request)?).await?;
        server.shutdown().await?;
        server.read_to_end(&mut reply).await?;
        Ok(serde_json::from_slice(&reply).ok())
    });
    use io::ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset, NotFound, TimedOut};
    match tokio::time::timeout(Duration::from_secs(30), exchange).await {
        Ok(Err(error)) if [NotFound, ConnectionRefused, ConnectionReset, BrokenPipe].contains(&error.kind()) => {
            Ok(None)
        }
        Ok(exchanged) => exchanged,
        Err(_) => Err(io::Error::new(TimedOut, "it did not answer in 30 s; it may be suspended, or its disk full")),
    }
}
