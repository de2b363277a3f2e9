//! A supervisor's descendants. It adopts orphans, so it can kill even a daemon that a task starts.

use std::collections::HashMap;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, WaitStatus, kill_process, wait};

/// Collects the children that have ended, and says whether any others are left.
pub(super) fn reap(mut ended: impl FnMut(Pid, WaitStatus)) -> bool {
    loop {
        match wait(WaitOptions::NOHANG) {
            Ok(Some((pid, status))) => ended(pid, status),
            Ok(None) => return true,
            Err(_) => return false,
        }
    }
}

/// How many descendants a signal has reached, and whether any refused it, as one under `sudo` does.
#[derive(Default)]
pub(super) struct Delivery {
    reached: usize,
    is_refused: bool,
}

pub(super) fn signal_all(signal: Signal) -> Delivery {
    let mut children: HashMap<u32, Vec<u32>> = HashMap::new();
    for process in std::fs::read_dir("/proc").into_iter().flatten().flatten() {
        if let Some((pid, parent)) = process.file_name().to_str().and_then(with_parent) {
            children.entry(parent).or_default().push(pid);
        }
    }
    let mut parents = vec![std::process::id()];
    let mut delivery = Delivery::default();
    while let Some(parent) = parents.pop() {
        for child in children.remove(&parent).unwrap_or_default() {
            let sent = Pid::from_raw(child as i32).map(|pid| kill_process(pid, signal));
            delivery.reached += usize::from(sent == Some(Ok(())));
            delivery.is_refused |= sent == Some(Err(Errno::PERM));

            parents.push(child);
        }
    }
    delivery
}

/// A process may fork just before it is stopped, so this goes on until a pass finds no more than the last.
/// Says whether all could be stopped.
pub(super) fn pause_all() -> bool {
    let mut last = Delivery::default();
    while std::mem::replace(&mut last, signal_all(Signal::STOP)).reached < last.reached {}
    !last.is_refused
}

fn with_parent(pid: &str) -> Option<(u32, u32)> {
    let number = pid.parse().ok()?;
    let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The program's name, which can hold anything, ends at the last bracket. The state and the parent follow.
    let parent = String::from_utf8_lossy(&stat).rsplit(')').next()?.split_whitespace().nth(1)?.parse().ok()?;
    Some((number, parent))
}

/// Returns once no descendant is left, except any that now run as another user.
pub(super) fn kill_all() {
    while reap(|_, _| {}) && signal_all(Signal::KILL).reached > 0 {
        std::thread::sleep(Duration::from_millis(2));
    }
}
