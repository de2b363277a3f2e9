//! What goes into the engine, and what comes out.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{
    Attempt, AttemptId, BudgetChange, Closure, Counts, Delivery, Instance, KnownHost, RecentUse, Run, Runtime,
};
use crate::fetch::TaskResult;
use crate::host::{Host, HostId, Window};
use crate::placement::{RunId, TaskKey};
use crate::power::{Draw, HostEnergy, Level, Metered, Reading, Sample};
use crate::resources::Resources;
use crate::units::{Span, Time, Watts};
use crate::workload::{Project, Task};

pub type OfferId = Arc<str>;

#[derive(Debug, Clone)]
pub enum Event {
    /// A new subscription. It voids all earlier offers, and any launch that had not yet arrived.
    Connected {
        framework: Option<String>,
    },
    /// Any call since the last `Connected` may have been lost.
    Disconnected,
    /// The master has dropped our framework, and is killing its tasks.
    Retired,
    Surveyed(Survey),
    Offers(Vec<Offer>),
    Rescinded(OfferId),
    Update(Update),
    HostLost(HostId),
    /// Or why there is none. A host has none from then until its next.
    Reading(HostId, Result<Reading, String>),
    /// The cap that a host now has, in percent, or why the one that was asked for could not be set.
    Capped(HostId, Result<f64, String>),

    Submit(Box<Run>),
    /// From a project's server, or why there is none.
    Reply(Project, Result<Delivery, String>),
    /// Ends a run that is complete, and frees all that was kept for it.
    Dismiss(RunId),
    /// Gives up a whole run, or one task of it.
    Cancel {
        run: RunId,
        task: Option<u32>,
    },
    /// The user's word that nothing runs on the lost hosts of this name.
    Forget(String),
    Budget(Option<Watts>),
    /// Start nothing more, and leave what runs.
    Hold,
    /// Start nothing more, and stop what runs so that it can run again later.
    Interrupt,
    Storage {
        writable: bool,
    },
}

/// Every host of the cluster.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Survey {
    pub hosts: Vec<Host>,
    /// Other frameworks' draw that cannot be traced to a host.
    pub elsewhere: Watts,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Offer {
    pub id: OfferId,
    pub host: HostId,
    pub resources: Resources,
    pub maintenance: Option<Window>,
    pub access: Arc<Access>,
}

/// How a task that is launched on an offer is reached.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Access {
    /// In the cluster's own terms, where its output will be.
    pub locator: Arc<str>,
    /// The host's, for its gang. If it is empty, the host's name serves.
    pub address: String,
    /// The numbers of the ports on offer. A simulated cluster has none.
    pub ports: Vec<RangeInclusive<u32>>,
}

impl Offer {
    /// What a host would offer while no task of ours runs on it.
    pub fn of_all_that_is_free(host: &Host) -> Self {
        let (id, resources) = (host.id.clone(), host.total - host.others);
        Self { host: id.clone(), id, resources, maintenance: host.maintenance, access: Arc::default() }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Update {
    pub attempt: AttemptId,
    pub host: Option<HostId>,
    pub report: Report,
    pub message: String,
    /// When it happened, by the cluster's clock.
    pub at: Option<Time>,
    /// To be handed back once the update is stored.
    pub receipt: Option<Bytes>,
}

impl Update {
    pub fn new(attempt: AttemptId, report: Report, message: impl Into<String>) -> Self {
        Self { attempt, host: None, report, message: message.into(), at: None, receipt: None }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Report {
    /// The cluster knows the attempt, and has more to tell later.
    Pending,
    Running,
    /// It may or may not be running.
    Unreachable,
    /// The cluster no longer has its host. It too may be running.
    HostUnknown,
    /// Its host is there and does not have it. A launch still on its way reads the same.
    Absent,
    Ended(Ending),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    Finished,
    /// By the task's own fault.
    Failed,
    /// The cluster refuses the task as it is written.
    Invalid,
    /// The host could not start it, or could not keep it going.
    LaunchFailed,
    /// It never reached a host.
    Dropped,
    Killed,
    Lost,
}

/// A request to the cluster. Calls must reach it in order.
#[derive(Debug, Clone, PartialEq)]
pub enum Call {
    /// Uses offers of one host. What is left is not wanted for `refuse`, unless more comes free.
    Accept {
        offers: Vec<OfferId>,
        launches: Vec<Launch>,
        refuse: Span,
    },
    Decline {
        offers: Vec<OfferId>,
        refuse: Span,
    },
    Suppress,
    Revive,
    Acknowledge(Bytes),
    Kill {
        attempt: AttemptId,
        host: Option<HostId>,
    },
    /// Asks after these attempts or, given none, after all that the cluster knows.
    Reconcile(Vec<(AttemptId, HostId)>),
    Survey,
    Resubscribe,
    /// In percent. 100 lifts the cap.
    Cap {
        host: HostId,
        percent: f64,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub struct Launch {
    pub attempt: Attempt,
    pub task: Arc<Task>,
    /// What to take from the offers. It has watts only where the host advertises them.
    pub claim: Resources,
    pub ports: Vec<u32>,
    /// For a member of a gang, with its place among those of its role.
    pub roster: Option<(Arc<Roster>, u32)>,
}

/// The `host:port` of each member of a gang, with commas between them.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Roster {
    pub servers: String,
    pub workers: String,
}

impl Launch {
    /// The task's own variables, and ours.
    pub fn variables(&self) -> BTreeMap<String, String> {
        let ports: Vec<_> = self.ports.iter().map(u32::to_string).collect();
        let ours = [
            ("WATTPACK_TASK", self.task.name.clone()),
            ("WATTPACK_INSTANCE", self.attempt.instance.to_string()),
            ("WATTPACK_ATTEMPT", self.attempt.number.to_string()),
            ("WATTPACK_HOST", self.attempt.host_name.to_string()),
            ("WATTPACK_SLOT", self.attempt.slot.to_string()),
            ("WATTPACK_PORTS", ports.join(",")),
        ];
        let mut variables = self.task.program.variables();
        let of_gang = self.task.gang.as_ref().zip(self.roster.as_ref()).map(|(gang, (roster, rank))| {
            [
                ("WATTPACK_GANG", gang.name.clone()),
                ("WATTPACK_GANG_ROLE", self.task.role.name().into()),
                ("WATTPACK_GANG_RANK", rank.to_string()),
                ("WATTPACK_GANG_PS", roster.servers.clone()),
                ("WATTPACK_GANG_WORKERS", roster.workers.clone()),
            ]
        });
        variables.extend(
            ours.into_iter().chain(of_gang.into_iter().flatten()).map(|(name, value)| (name.to_owned(), value)),
        );
        variables
    }
}

/// A fact to store. Each replaces any earlier record of the same thing, except that energy adds up.
#[derive(Debug, Clone, PartialEq)]
pub enum Record {
    Framework(Option<String>),
    Attempt(Attempt),
    Instance {
        task: TaskKey,
        index: u32,
        instance: Instance,
    },
    Closed {
        task: TaskKey,
        closure: Closure,
    },
    Host(HostId, Option<KnownHost>),
    Level(RunId, Level),
    Runtime(Runtime),
    Use(RecentUse),
    Draw(Draw),
    Budget(BudgetChange),
    Sample(Sample),
    /// Of a fetched task.
    Result(Project, TaskResult),
    /// The tasks whose results the project's server has taken.
    Confirmed(Project, Vec<String>),
    Energy(AttemptId, Metered),
    /// By the host's name.
    HostEnergy(Arc<str>, HostEnergy),
    Ended {
        run: RunId,
        at: Time,
        counts: Counts,
    },
}
