//! How a command ends.

use std::fmt::Display;

use super::progress::say;
use crate::cluster::ClusterError;
use crate::driver::DriveError;
use crate::input::InputError;
use crate::power::UnknownIdle;
use crate::service::Refusal;
use crate::store::StoreError;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Success = 0,
    Incomplete = 1,
    Usage = 2,
    Unusable = 3,
    Interrupted = 130,
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    exit: Exit,
    message: String,
}

impl Failure {
    /// Bad usage or input, found before anything was started.
    pub fn usage(cause: impl Display) -> Self {
        Self { exit: Exit::Usage, message: cause.to_string() }
    }

    /// The cluster or the state could not be used.
    pub fn unusable(cause: impl Display) -> Self {
        Self { exit: Exit::Unusable, message: cause.to_string() }
    }

    pub fn with_advice(self, advice: impl Display) -> Self {
        Self { message: format!("{}\n{advice}", self.message), ..self }
    }

    pub fn report(self) -> Exit {
        say(format_args!("error: {}", self.message));
        self.exit
    }
}

impl From<InputError> for Failure {
    fn from(error: InputError) -> Self {
        Self::usage(error)
    }
}

impl From<UnknownIdle> for Failure {
    fn from(error: UnknownIdle) -> Self {
        Self::usage(error)
    }
}

impl From<ClusterError> for Failure {
    fn from(error: ClusterError) -> Self {
        if matches!(error, ClusterError::Usage(_)) { Self::usage(error) } else { Self::unusable(error) }
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        if [400, 404, 413, 422].contains(&refusal.status.as_u16()) {
            Self::usage(refusal)
        } else {
            Self::unusable(refusal)
        }
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Self::unusable(error)
    }
}

impl From<DriveError> for Failure {
    fn from(error: DriveError) -> Self {
        Self::unusable(error)
    }
}
