//! How a command ends.

use super::stderr::say;
use crate::engine::Counts;
use crate::error::{Error, ErrorKind};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Exit {
    Success = 0,
    Incomplete = 1,
    Usage = 2,
    Unusable = 3,
    /// As timeout(1) has it.
    TimedOut = 124,
    Interrupted = 130,
}

impl Exit {
    pub(super) fn of(counts: Counts) -> Self {
        if counts.are_all_finished() { Self::Success } else { Self::Incomplete }
    }

    /// Prints the error.
    pub(super) fn after(error: Error) -> Self {
        say(format_args!("error: {error}"));
        match error.kind() {
            ErrorKind::Usage => Self::Usage,
            ErrorKind::Unusable => Self::Unusable,
        }
    }
}
