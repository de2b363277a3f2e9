//! BOINC's work fetch: when to ask which project's server for how much. Like placement, it is pure.

mod choice;
mod correction;
mod forecast;
mod protocol;
mod reply;
mod server;
mod settings;
#[cfg(test)]
mod tests;

pub(crate) use choice::{Candidate, Verdict, choose};
pub(crate) use correction::Corrections;
pub(crate) use forecast::{Forecast, HostPool, QueuedJob, Saturation};
pub(crate) use protocol::{Amount, ByKind, ResourceKind, ResultState};
pub(crate) use reply::{MAX_REPLY_BYTES, Reply, Seen};
pub(crate) use server::{FetchStatus, RequestOutcome, ServerState};

pub use protocol::{Request, TaskResult};
pub use settings::FetchSettings;
pub(crate) use settings::{Barred, ProjectPolicy};
