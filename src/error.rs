//! Why a run, the service or a command could not go on.

use std::fmt::Display;

use crate::cluster::ClusterError;
use crate::history::HistoryError;
use crate::input::InputError;
use crate::power::UnknownIdle;
use crate::store::StoreError;
use crate::text::with_causes;

/// Whether the user's input is at fault, or the cluster or the state.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorKind {
    /// Bad usage or input, found before anything was started.
    Usage,
    /// The cluster or the state could not be used.
    Unusable,
}

/// Why a run or the service could not go on. It displays as a message for the user, with any advice.
#[derive(Debug, thiserror::Error)]
#[error("{}{advice}", with_causes(source.as_ref()))]
pub struct Error {
    kind: ErrorKind,
    source: anyhow::Error,
    advice: String,
}

/// The result of anything that starts, resumes or serves runs.
pub type Result<T> = std::result::Result<T, Error>;

/// An [`ErrorKind::Usage`] with a formatted message.
macro_rules! usage {
    ($($message:tt)+) => { $crate::error::Error::usage(anyhow::anyhow!($($message)+)) };
}
pub(crate) use usage;

/// An [`ErrorKind::Unusable`] with a formatted message.
macro_rules! unusable {
    ($($message:tt)+) => { $crate::error::Error::unusable(anyhow::anyhow!($($message)+)) };
}
pub(crate) use unusable;

impl Error {
    /// Whether the user's input is at fault, or the cluster or the state.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn usage(source: impl Into<anyhow::Error>) -> Self {
        Self { kind: ErrorKind::Usage, source: source.into(), advice: String::new() }
    }

    pub(crate) fn unusable(source: impl Into<anyhow::Error>) -> Self {
        Self { kind: ErrorKind::Unusable, ..Self::usage(source) }
    }

    /// Says what was being done, before the cause.
    pub(crate) fn context(self, context: impl Display) -> Self {
        Self { source: self.source.context(context.to_string()), ..self }
    }

    /// Adds a line on what to do.
    pub(crate) fn with_advice(self, advice: impl Display) -> Self {
        Self { advice: format!("{}\n{advice}", self.advice), ..self }
    }
}

impl From<InputError> for Error {
    fn from(error: InputError) -> Self {
        Self::usage(error)
    }
}

impl From<UnknownIdle> for Error {
    fn from(error: UnknownIdle) -> Self {
        Self::usage(error)
    }
}

impl From<ClusterError> for Error {
    fn from(error: ClusterError) -> Self {
        if matches!(error, ClusterError::Usage(_)) { Self::usage(error) } else { Self::unusable(error) }
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        Self::unusable(error)
    }
}

impl From<HistoryError> for Error {
    fn from(error: HistoryError) -> Self {
        Self::unusable(error)
    }
}
