//! This machine as a cluster of one host. Each attempt runs under a supervisor process, which outlasts it.

mod account;
mod backend;
mod cgroup;
mod docker;
mod gpus;
mod job;
mod leftovers;
mod lifeline;
mod machine;
mod measure;
mod output;
mod pool;
mod processes;
mod progress;
mod supervisor;

pub use backend::Local;
pub use supervisor::supervise_if_asked;

pub(crate) use account::UnixAccount;
pub(crate) use backend::output_folder;
pub(crate) use processes::ProcessInfo;
