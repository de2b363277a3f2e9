//! The workload file: which tasks to run, and what each needs.

mod checked;
mod commands;
mod confinement;
mod dependencies;
mod draft;
mod edit;
mod files;
mod fingerprint;
mod gangs;
mod instance;
mod limits;
mod names;
mod placeholders;
mod program;
mod projects;
mod read;
mod schema;
mod selector;
mod sweep;
mod task;

pub use checked::{Declared, Workload};
pub use fingerprint::Fingerprint;
pub use program::{Paths, Program, Volume};
pub use projects::Share;
pub use schema::schema;
pub use selector::Selector;
pub use sweep::{Params, Sweep};
pub use task::{Basis, Gang, Moment, Project, Role, RunId, Task, TaskKey};

pub(crate) use commands::{COMMANDS_PREFIX, defaults_of, is_commands, of_commands};
pub(crate) use confinement::Confinement;
pub(crate) use dependencies::dependents;
pub(crate) use draft::default_name;
pub(crate) use edit::{Editable, Keys};
pub(crate) use files::{EarlierLists, Files};
pub(crate) use limits::{MAX_DEPENDENCIES, MAX_INSTANCES, MAX_NAME_BYTES, MAX_TASKS, MAX_TEXT_BYTES};
pub(crate) use projects::DEFAULT_PROJECT;
pub(crate) use read::{CheckedTask, UnlinkedTask, check_each};
pub(crate) use sweep::InstanceFinder;
pub(crate) use task::{Actual, DrawPhase, assumed_watts, prefetching_tasks};
