//! Copying an attempt's output to its files.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::buffer::spare_capacity;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;
use tokio::sync::watch;
use tokio::time::sleep;

use super::job::JobEvent;
use crate::units::Span;

const RETRY_ON_FULL_DISK: Span = Span::from_thousandths(200);

/// How far an attempt has come.
#[derive(Clone, Copy, Default)]
pub(super) struct JobStage {
    /// It has been told to stop, which its output must not hold up.
    pub is_stopping: bool,
    /// None of its processes is left.
    pub is_dead: bool,
}

/// Output goes through a pipe, so that a full disk makes a task wait and not fail.
pub(super) async fn keep(pipe: OwnedFd, path: PathBuf, mut stage: watch::Receiver<JobStage>) -> io::Result<()> {
    let mut pipe = Receiver::from_owned_fd(pipe)?;
    let mut file = None;
    let mut has_lost_any = false;
    let mut buffer = Vec::with_capacity(64 << 10);
    loop {
        buffer.clear();
        // A process outside the attempt may hold the pipe open, so its end cannot be waited for.
        let length = tokio::select! {
            length = pipe.read_buf(&mut buffer) => length?,
            _ = stage.wait_for(|stage| stage.is_dead) => rustix::io::read(&pipe, spare_capacity(&mut buffer)).unwrap_or(0),
        };
        if length == 0 {
            return Ok(());
        }
        let mut rest = &buffer[..length];
        while !rest.is_empty() {
            match append(&mut file, &path, rest) {
                Ok(written) => rest = &rest[written..],
                Err(error) if is_full(&error) && !stage.borrow().is_stopping => {
                    JobEvent::Stalled(RETRY_ON_FULL_DISK).send();
                    sleep(RETRY_ON_FULL_DISK.into()).await;
                }
                // Output that cannot be kept is no reason to lose the work.
                Err(error) => {
                    if !std::mem::replace(&mut has_lost_any, true) {
                        JobEvent::OutputLost(format!("{} lacks some output: {error}", path.display())).send();
                    }
                    break;
                }
            }
        }
    }
}

fn append(file: &mut Option<File>, path: &Path, bytes: &[u8]) -> io::Result<usize> {
    match file {
        Some(file) => file.write(bytes),
        None => {
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            file.insert(File::create(path)?).write(bytes)
        }
    }
}

fn is_full(error: &io::Error) -> bool {
    [io::ErrorKind::StorageFull, io::ErrorKind::QuotaExceeded].contains(&error.kind())
}
