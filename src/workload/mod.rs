//! The workload file: which tasks to run, and what each needs.

mod dependencies;
mod draft;
mod edit;
mod fingerprint;
mod gangs;
mod projects;
mod read;
mod schema;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use draft::default_name;
pub use edit::{Editable, Keys};
pub use fingerprint::Fingerprint;
pub use gangs::{Gang, MAX_GANG_SIZE, Role};
pub use projects::{DEFAULT_PROJECT, Project, Share};
pub use read::{Lone, Vetted, vet};
pub use schema::schema;

use crate::host::Host;
use crate::input::{InputError, Source};
use crate::resources::Resources;
use crate::units::{Cores, Span, Watts};

pub const MAX_TASKS: usize = 10_000_000;
pub const MAX_INSTANCES: u32 = 100_000_000;
pub const MAX_DEPENDENCIES: usize = 20_000_000;
/// Linux starts no program with an argument or a variable past 128 KiB.
pub const MAX_TEXT_BYTES: usize = 120 << 10;
pub const MAX_NAME_BYTES: usize = 1024;

/// The draw taken for work that declares none.
pub fn assumed_watts(cpu: Cores) -> Watts {
    Watts::from_thousandths(cpu.thousandths()).times(10)
}

/// A checked set of tasks, in file order.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Workload {
    pub tasks: Vec<Arc<Task>>,
    /// Of the projects that the file lists.
    pub shares: BTreeMap<Project, Share>,
}

impl Workload {
    pub fn parse(source: &Source) -> Result<Self, InputError> {
        Self::parse_for(source, |_| None)
    }

    /// Also refuses any task that the cluster has an `objection` to.
    pub fn parse_for(source: &Source, objection: impl Fn(&Task) -> Option<String>) -> Result<Self, InputError> {
        read::workload(source, &objection)
    }

    /// What each task's runtimes and watts are learned under.
    pub fn fingerprints(&self) -> Vec<Fingerprint> {
        Fingerprint::of_each(self.tasks.iter().map(|task| &**task))
    }

    pub fn instances(&self) -> u64 {
        self.tasks.iter().map(|task| u64::from(task.instances)).sum()
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Task {
    pub name: String,
    pub instances: u32,
    /// Of one instance. Its watts hold on a host whose class is not in `class_watts`.
    pub need: Resources,
    pub basis: Basis,
    pub class_watts: Arc<BTreeMap<String, Watts>>,
    /// The classes whose watts have been measured, with "" for hosts that have none. A file gives no such thing.
    pub measured: Arc<[Arc<str>]>,
    pub selector: Arc<Selector>,
    pub program: Program,
    pub runtime: Option<Span>,
    pub timeout: Option<Span>,
    pub retries: u32,
    pub at_most_once: bool,
    pub priority: i32,
    /// From the start of its run.
    pub deadline: Option<Span>,
    pub project: Project,
    pub gang: Option<Arc<Gang>>,
    pub role: Role,
    /// Positions in the workload of the tasks that must finish first.
    pub after: Vec<u32>,
    /// Only a simulated cluster reads this. The engine must find it out.
    pub actual: Actual,
}

/// What a task really does, where that is not what it declares.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Actual {
    pub runtime: Option<Span>,
    pub watts: Option<Watts>,
}

/// Where a figure for watts comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Basis {
    Declared,
    Assumed,
    Measured,
    /// In a simulation, the truth.
    Actual,
}

impl Task {
    pub fn watts_on(&self, class: Option<&str>) -> (Watts, Basis) {
        let (watts, basis) = match class.and_then(|class| self.class_watts.get(class)) {
            Some(&watts) => (watts, Basis::Declared),
            None => (self.need.watts, self.basis),
        };
        let is_measured = self.measured.iter().any(|measured| **measured == *class.unwrap_or_default());
        (watts, if is_measured { Basis::Measured } else { basis })
    }

    pub fn need_on(&self, host: &Host) -> Resources {
        if self.class_watts.is_empty() { self.need } else { self.need.with_watts(self.watts_on(host.class()).0) }
    }

    /// The least that an instance needs on any host.
    pub fn least_need(&self) -> Resources {
        self.need.with_watts(self.class_watts.values().copied().fold(self.need.watts, Watts::min))
    }
}

/// Which hosts a task may run on.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Selector {
    pub host_prefix: String,
    /// Attribute, or `hostname`, to the values of which the host must have one.
    pub constraints: BTreeMap<String, Arc<[String]>>,
    /// The same, of which it must have none.
    pub avoid: BTreeMap<String, Arc<[String]>>,
}

impl Selector {
    pub fn admits_all(&self) -> bool {
        self.host_prefix.is_empty() && self.constraints.is_empty() && self.avoid.is_empty()
    }

    pub fn admits(&self, host: &Host) -> bool {
        let has_any = |(name, values): (&String, &Arc<[String]>)| values.iter().any(|value| host.has(name, value));
        // Comparing with an empty string is slow on some processors, and this runs for every task and host.
        (self.host_prefix.is_empty() || host.name.starts_with(&self.host_prefix))
            && self.constraints.iter().all(has_any)
            && !self.avoid.iter().any(has_any)
    }
}

/// What an instance runs. Lists are shared, because `defaults` can give the same to millions of tasks.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Program {
    pub cmd: Option<Arc<str>>,
    pub image: Option<Arc<str>>,
    pub args: Arc<[String]>,
    /// The variables of `defaults`, then the task's own.
    pub env: [Arc<BTreeMap<String, String>>; 2],
    pub volumes: Arc<[Volume]>,
    pub uris: Arc<[String]>,
    pub network: Option<Arc<str>>,
    pub force_pull: bool,
    pub kill_grace: Span,
}

impl Program {
    /// `cmd` with each of `args` added as one word.
    pub fn shell_line(&self) -> Option<String> {
        let cmd = self.cmd.as_deref()?;
        if self.args.is_empty() {
            return Some(cmd.to_owned());
        }
        let words = shlex::Quoter::new().allow_nul(true).join(self.args.iter().map(String::as_str)).ok()?;
        Some(format!("{} {words}", cmd.trim_end()))
    }

    pub fn variables(&self) -> BTreeMap<String, String> {
        self.env.iter().flat_map(|layer| layer.iter()).map(|(name, value)| (name.clone(), value.clone())).collect()
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Volume {
    pub host_path: String,
    pub container_path: String,
    pub read_only: bool,
}
