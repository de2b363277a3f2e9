//! The scheduler's decisions, free of I/O and of clocks, so that tests run the very code that runs in production.
//!
//! The [`Engine`] only routes events to its components, and runs the steps of a poll. Each component owns its state:
//!
//! | Component | Owns |
//! |---|---|
//! | `runs` | Instances, retries, dependencies, gangs, and what the user holds back |
//! | `queue`, `layout` | The order in which waiting tasks are tried; the policy, and any layout that stands in for it |
//! | `attempts` | The attempts that may be running, their timeouts and their progress |
//! | `hosts`, `snapshots` | Each host's state, and when to list them again |
//! | `ledger` (in [`power`](crate::power)) | Every limit, and every charge against it |
//! | `meters`, `caps` | Readings, energy and caps |
//! | `shedding`, `excess` | What is paused or preempted to keep a limit, and how each limit was kept |
//! | `gang_margins` | Which gangs have had their margins fitted to the cluster |
//! | `runtimes`, `watts` | What has been learned of each kind of task |
//! | `phases` | For how long margins last, in sweeps and in runs that have shown a late phase |
//! | `fair_share` | Each project's use |
//! | `reservations` | The room that is kept for a starving task, a project or a gang |
//! | `offers` | Offers that are held or refused, SUPPRESS and REVIVE |
//! | `reconcile` | The subscription, reconciliation and kills |
//! | `quick_failures` | Failures that may be their host's fault |
//! | `launch_block` | The wait while nothing can be launched |
//! | `sleep` | Which hosts go off and come up, and the steps of that |
//! | `delays` | The starts that are planned for a cheaper or cleaner time |
//! | `accounts` | The energy that is no attempt's, and the sums for `/metrics` |
//! | `unschedulable` | Tasks that could never fit |
//! | `work_fetch` | Requests to project servers |

mod accounts;
mod attempt;
mod attempt_map;
mod attempts;
mod best_sites;
mod calls;
mod caps;
mod context;
mod core;
mod delays;
mod diagnosis;
mod events;
mod excess;
mod explain;
mod failure;
mod fair_share;
#[cfg(test)]
mod fixtures;
mod gang_margins;
mod hosts;
mod launch_block;
mod layout;
mod lifecycle;
mod meters;
mod notice;
mod offers;
mod phases;
mod queue;
mod quick_failures;
mod reason;
mod reconcile;
mod records;
mod reservations;
mod runs;
mod runtimes;
mod saved;
mod settings;
mod shedding;
mod sleep;
mod snapshots;
mod state;
mod stats;
mod status;
mod switch;
mod timers;
mod typos;
mod unschedulable;
mod watts;
mod work_fetch;

pub use self::core::Engine;
pub use crate::fetch::{FetchSettings, Request, TaskResult};
pub use attempt::{Attempt, AttemptId, AttemptState, PausedSpan, StopReason};
pub use calls::{Call, Launch};
pub use context::Output;
pub use events::{Access, ClusterSnapshot, Ending, Event, FetchReply, Offer, OfferId, ReportedState, Update};
pub use notice::Message;
pub use records::{HostSpan, Learned, LearnedRuntime, Notification, RecentUse, Record, StoredHost};
pub use runs::{Adjustment, AttemptOutcome, Counts, Instance, InstanceState, Run, SkipReason};
pub use saved::Saved;
pub use settings::{Settings, ShedMode, SleepSettings};
pub use stats::{AttemptStats, OutputTail, PartDone};
pub use status::{Status, TaskStatus, Waiting};
pub use switch::{Switch, SwitchAction, SwitchOutcome};

pub(crate) use accounts::Consumption;
pub(crate) use attempt::NO_ATTEMPT;
pub(crate) use attempt_map::AttemptMap;
pub(crate) use hosts::HostState;
pub(crate) use notice::Notice;
pub(crate) use records::Channel;
pub(crate) use status::{HostStatus, LimitStatus, PowerStatus, ProjectStatus, RunStatus, Stopping};
