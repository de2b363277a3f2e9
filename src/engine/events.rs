//! What goes into the engine.

use std::ops::RangeInclusive;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Adjustment, AttemptId, AttemptStats, OutputTail, PartDone, Run, Switch, SwitchOutcome};
use crate::fetch::TaskResult;
use crate::host::{Host, HostId, MaintenanceWindow};
use crate::power::{BudgetRequest, Reading, Signal, SignalKind};
use crate::resources::Resources;
use crate::text::SharedError;
use crate::units::{ClockOffset, Span, Time, Watts};
use crate::workload::{Project, RunId, TaskKey};

/// The cluster's name for an offer.
pub type OfferId = Arc<str>;

/// Something that has happened in the cluster, or that the user has asked for.
#[derive(Debug, Clone)]
pub enum Event {
    /// A new subscription. It voids all earlier offers, and any launch that had not yet arrived.
    Connected {
        /// Our framework's id, on a cluster that has such a thing.
        framework: Option<String>,
    },
    /// Any call since the last `Connected` may have been lost.
    Disconnected,
    /// The master has dropped our framework, and is killing its tasks.
    FrameworkRemoved,
    /// The answer to [`Call::ListHosts`](super::Call::ListHosts).
    Snapshot(ClusterSnapshot),
    /// Resources that we may launch on.
    Offers(Vec<Offer>),
    /// An offer is no longer valid.
    Rescinded(OfferId),
    /// A status update for an attempt.
    Update(Update),
    /// What an attempt has used so far or, just before the update that ends it, in all.
    Used(AttemptId, AttemptStats),
    /// How far an attempt says that it has come.
    Progressed(AttemptId, PartDone),
    /// The end of an attempt's stdout and stderr, just before the update that says it has not finished.
    LastOutput(AttemptId, Box<[OutputTail; 2]>),
    /// The master has lost contact with a host.
    HostLost(HostId),
    /// A host has a meter that has yet to answer. It takes no task until then.
    MeterStarted(HostId),
    /// A host's draw, or why its meter gives none.
    Reading(HostId, Result<Reading, SharedError>),
    /// The cap that a host now has, in percent, or why the one that was asked for could not be set.
    Capped(HostId, Result<f64, SharedError>),
    /// The answer to a [`Call::Switch`](super::Call::Switch).
    Switched(Switch, SwitchOutcome),
    /// The scheduler is about to leave, so the hosts that it has switched off are to come back.
    WakeAll,
    /// Prices or carbon intensity, in place of all that was known from their start on.
    Signal(SignalKind, Signal),
    /// An attempt has gone on running after a [`Call::Pause`](super::Call::Pause).
    PauseFailed(AttemptId),
    /// The attempt has been held up for this long through no fault of its own, which its `timeout` must not count.
    Stalled(AttemptId, Span),
    /// No task can be launched for now, for this cause, which is no task's fault.
    CannotLaunch(String),
    /// A new run, which is already stored.
    Submit(Box<Run>),
    /// The end of a request to a project's server.
    Reply(Project, FetchReply),
    /// Ends a run that is complete, and frees all that was kept for it.
    Dismiss(RunId),
    /// Gives up a whole run, or one task of it.
    Cancel {
        /// The run.
        run: RunId,
        /// The task's position in its workload.
        task: Option<u32>,
    },
    /// Gives up one instance of a task that is in no gang.
    CancelInstance(TaskKey, u32),
    /// Gives up all of a run that has not started. What runs goes on.
    CancelWaiting(RunId),
    /// Holds, releases or reorders a whole run, or one task of it.
    Adjust {
        /// The run.
        run: RunId,
        /// The task's position in its workload.
        task: Option<u32>,
        /// What is to change.
        adjustment: Adjustment,
    },
    /// A run that the engine holds, loaded again after some of its instances were given another chance.
    Reopen(Box<Run>),
    /// Whether new tasks are kept off the hosts of this name.
    Drain(Arc<str>, bool),
    /// The user declares that nothing runs on the lost hosts of this name.
    Forget(String),
    /// A new limit for the cluster or a group, or none.
    Budget(BudgetRequest),
    /// The wall clock has been set, and schedules are to follow it.
    ClockSet(ClockOffset),
    /// The scheduler's machine has just woken from a suspend of this length.
    Suspended(Span),
    /// The scheduler's process is about to be stopped. Tasks that can be paused are, and none starts.
    PauseAll,
    /// It runs again.
    ResumeAll,
    /// Start nothing more, and leave what runs.
    StopLaunching,
    /// Start nothing more, and stop what runs so that it can run again later.
    Interrupt,
    /// The store has failed, or works again.
    Storage {
        /// Nothing starts while this is false.
        writable: bool,
    },
}

/// Every host of the cluster.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ClusterSnapshot {
    /// Those that the master lists.
    pub hosts: Vec<Host>,
    /// Other frameworks' draw that cannot be traced to a host.
    pub elsewhere: Watts,
    /// Whether the hosts have their maintenance windows. If not, those that offers have shown are kept.
    pub has_maintenance: bool,
}

/// Free resources of one host.
#[derive(Debug, Clone, PartialEq)]
pub struct Offer {
    /// Its id.
    pub id: OfferId,
    /// Its host.
    pub host: HostId,
    /// What is offered.
    pub resources: Resources,
    /// When the host will be down.
    pub maintenance: Option<MaintenanceWindow>,
    /// How a task there is reached.
    pub access: Arc<Access>,
}

/// How a task that is launched on an offer is reached.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Access {
    /// In the cluster's own terms, where its output will be.
    pub locator: Arc<str>,
    /// The host's address, which other gang members use. If it is empty, the host's name is used.
    pub address: String,
    /// The numbers of the ports on offer. A simulated cluster has none.
    pub ports: Vec<RangeInclusive<u32>>,
}

impl Offer {
    /// What a host would offer while no task of ours runs on it.
    pub fn of_all_that_is_free(host: &Host) -> Self {
        Self {
            id: host.id.clone(),
            host: host.id.clone(),
            resources: host.unused_by_others(),
            maintenance: host.maintenance,
            access: Arc::default(),
        }
    }
}

/// A status update.
#[derive(Debug, Clone, PartialEq)]
pub struct Update {
    /// The attempt that it is about.
    pub attempt: AttemptId,
    /// That attempt's host, if the cluster says.
    pub host: Option<HostId>,
    /// What the cluster says of it.
    pub report: ReportedState,
    /// The cluster's own words.
    pub message: String,
    /// When it happened, by the cluster's clock.
    pub at: Option<Time>,
    /// To be handed back once the update is stored. Only an update from the host itself has one.
    pub receipt: Option<Bytes>,
}

impl Update {
    /// With no host, time or receipt.
    pub fn new(attempt: AttemptId, report: ReportedState, message: impl Into<String>) -> Self {
        Self { attempt, host: None, report, message: message.into(), at: None, receipt: None }
    }
}

/// What a cluster can say of an attempt.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReportedState {
    /// The cluster knows the attempt, and has more to tell later.
    Pending,
    /// Its process runs.
    Running,
    /// It may or may not be running.
    Unreachable,
    /// The cluster no longer has its host. It too may be running.
    HostUnknown,
    /// Its host is reachable and does not have it. A launch that is still in transit is reported the same way.
    Absent,
    /// It has ended as its runtime does when it cannot start a task. If it was seen to run, that status is its own.
    RuntimeFailed,
    /// It no longer runs.
    Ended(Ending),
}

/// How an attempt has ended, as the cluster sees it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    /// It succeeded.
    Finished,
    /// By the task's own fault.
    Failed,
    /// The cluster refuses the task as it is written.
    Invalid,
    /// The host could not start it, or could not keep it going.
    LaunchFailed,
    /// It never reached a host.
    Dropped,
    /// By us or by somebody else.
    Killed,
    /// It went with its host.
    Lost,
}

/// How a request to a project's server has ended. Any reply with status 200 confirms the results that it carried.
#[derive(Debug, Clone)]
pub enum FetchReply {
    /// There was no reply with status 200.
    Failed(SharedError),
    /// Nothing could be taken from the reply.
    Unusable(SharedError),
    /// The reply is stored.
    Stored {
        /// Its new tasks, if it had any.
        run: Option<Box<Run>>,
        /// Its tasks that cannot be run.
        refused: Vec<TaskResult>,
        /// How long the server wants to be left alone.
        retry_after: Span,
        /// What else was wrong with it.
        warning: Option<String>,
    },
}
