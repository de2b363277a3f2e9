//! What tasks really draw, estimated from the readings of the hosts that they run on.

mod host;
mod kalman;
mod learned;

pub use learned::{LearnedWatts, Trust};

pub(crate) use host::{HostPowerEstimator, MeteredAttempt};
pub(crate) use learned::PowerEstimate;
