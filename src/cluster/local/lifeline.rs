//! Having the kernel kill a task if its supervisor is killed.
//!
//! A parent-death signal must be set between fork and exec, and that fork took a third of a launch. A pipe can be set up
//! from outside: when one of its ends closes, the kernel signals the process group that owns the other.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

/// The same on every architecture that we run on. The `libc` crate does not have it for glibc.
const F_SETSIG: libc::c_int = 10;

/// Both ends stay with the supervisor. Each sends the signal, since either may be closed first.
pub(super) struct Lifeline([OwnedFd; 2]);

impl Lifeline {
    pub(super) fn new() -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        let lifeline = Self([reader.into(), writer.into()]);
        lifeline.set(F_SETSIG, libc::SIGKILL);
        lifeline.set(libc::F_SETFL, libc::O_ASYNC);
        Ok(lifeline)
    }

    /// From now on it kills this process group, and no earlier one.
    pub(super) fn tie(&self, group: u32) {
        self.set(libc::F_SETOWN, -group.cast_signed());
    }

    /// Where a sandbox refuses it, wattpack still finds what is left by its mark.
    fn set(&self, command: libc::c_int, value: libc::c_int) {
        for end in &self.0 {
            // SAFETY: the descriptor is open, and each of these commands takes an integer.
            unsafe { libc::fcntl(end.as_raw_fd(), command, value) };
        }
    }
}
