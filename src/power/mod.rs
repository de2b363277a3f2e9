//! The cluster's power: its budget, the figures that users give for hosts, and what meters show. All of it is pure.

mod capping;
mod draw;
mod gauge;
mod schedule;
mod split;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use capping::{Capper, Powercap, Strategy, Subject, UNCAPPED};
pub use draw::{Draw, Trust};
pub use gauge::{Check, Excess, Finding, Gauge, HostEnergy, Metered, Reading, Stay};
pub use schedule::Schedule;

use crate::host::{Host, Limit};
use crate::resources::Resources;
use crate::text::quoted;
use crate::units::{Time, Watts};

/// Everything that counts against the budget.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Load {
    pub budget: Option<Watts>,
    pub idle: Watts,
    /// Other frameworks' tasks.
    pub others: Watts,
    /// Every attempt of ours that may be running.
    pub ours: Watts,
    /// What meters show beyond all that.
    pub unlisted: Watts,
    /// Kept free for attempts that no meter has measured yet.
    pub margin: Watts,
}

impl Load {
    pub fn total(&self) -> Watts {
        self.idle + self.others + self.ours + self.unlisted + self.margin
    }

    /// Such as "100 W idle, 90 W our tasks".
    pub fn parts(&self) -> String {
        let rest = [(self.others, "other frameworks"), (self.unlisted, "other measured load"), (self.margin, "margin")];
        let rest =
            rest.into_iter().filter(|(watts, _)| *watts > Watts::ZERO).map(|(watts, what)| format!(", {watts} {what}"));
        format!("{} idle, {} our tasks{}", self.idle, self.ours, rest.collect::<String>())
    }

    /// What the budget leaves once idle draw is paid for.
    pub fn for_tasks(&self) -> Watts {
        self.budget.map_or(Watts::UNLIMITED, |budget| budget - self.idle)
    }

    /// What new launches may add.
    pub fn headroom(&self) -> Watts {
        self.budget.map_or(Watts::UNLIMITED, |budget| budget - self.total())
    }
}

/// What a run's tasks have to work within, from a moment until the budget, the hosts or other frameworks' draw change.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Level {
    pub at: Time,
    pub load: Load,
    pub capacity: Resources,
}

/// What the meters showed at a moment, for the whole cluster. A host with no reading counts by its declared figures.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub at: Time,
    pub measured: Watts,
    /// Idle draw, other frameworks' tasks, and ours by what their workloads declare.
    pub declared: Watts,
    pub capped_hosts: u32,
    /// In percent.
    pub lowest_cap: f64,
}

/// Figures for hosts that do not report their own.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct HostFigures {
    pub by_host: BTreeMap<String, Figures>,
    pub by_class: BTreeMap<String, Figures>,
    pub idle: Option<Watts>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Figures {
    pub watts: Option<Watts>,
    pub idle_watts: Option<Watts>,
}

/// A budget cannot be kept without every host's idle draw.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error(
    "the idle draw of {} is unknown, so the power budget cannot be kept: \
     pass --idle-watts, set `idle_watts` in the config file, or give the agent an `idle_watts` attribute",
    quoted(.0)
)]
pub struct UnknownIdle(pub String);

impl HostFigures {
    /// Fills in what the host lacks: by its name, then by its class, then from the figure for all.
    pub fn complete(&self, host: &mut Host, budget: Option<Watts>) -> Result<(), UnknownIdle> {
        let tables = [self.by_host.get(&*host.name), host.class().and_then(|class| self.by_class.get(class))];
        let given = |figure: fn(&Figures) -> Option<Watts>| tables.into_iter().flatten().find_map(figure);
        host.idle = host.idle.or(given(|figures| figures.idle_watts)).or(self.idle);
        if let (Limit::None, Some(watts)) = (host.limit, given(|figures| figures.watts)) {
            host.limit_to(watts, Limit::Configured);
        }
        if budget.is_some() && host.idle.is_none() { Err(UnknownIdle(host.name.to_string())) } else { Ok(()) }
    }

    /// The tables that apply to none of `hosts`, which a misspelling would cause.
    pub fn unused(&self, hosts: &[Host]) -> Vec<String> {
        let by_host = self.by_host.keys().filter(|name| !hosts.iter().any(|host| *host.name == ***name));
        let by_class = self.by_class.keys().filter(|class| !hosts.iter().any(|host| host.class() == Some(class)));
        let by_host = by_host.map(|name| format!("[hosts.{}]", quoted(name)));
        by_host.chain(by_class.map(|class| format!("[classes.{}]", quoted(class)))).collect()
    }
}
