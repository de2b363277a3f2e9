//! The hosts that share a limit: all of them, or a group such as a rack.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::host::Host;
use crate::text::{printable, quoted};
use crate::units::Watts;

/// In a table of limits, this stands for each value that is not listed.
const OTHER_VALUES: &str = "*";

/// The hosts that share a limit.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    /// All of them. This limit is the budget.
    #[default]
    Cluster,
    /// Those that have one value of an attribute, such as a rack.
    Group {
        /// Such as `rack`.
        attribute: Arc<str>,
        /// Such as `r1`.
        value: Arc<str>,
    },
}

impl Scope {
    fn group(attribute: &str, value: &str) -> Self {
        Self::Group { attribute: attribute.into(), value: value.into() }
    }

    /// Whether a host is one of them.
    pub fn covers(&self, host: &Host) -> bool {
        match self {
            Self::Cluster => true,
            Self::Group { attribute, value } => host.has(attribute, value),
        }
    }

    /// Whether the two are one group, however its value is spelt.
    pub(super) fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Group { attribute: a, value: x }, Self::Group { attribute: b, value: y }) => {
                a == b && Host::is_same_value(x, y)
            }
            _ => self == other,
        }
    }

    /// The name of its limit in lists: `budget`, or such as `rack=r1`.
    pub(crate) fn limit_name(&self) -> String {
        if *self == Self::Cluster { "budget".into() } else { self.to_string() }
    }
}

/// The name of a host's own limit in lists.
pub(crate) fn host_limit_name(host: &Host) -> String {
    format!("host={}", printable(&host.name))
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cluster => f.write_str("the cluster"),
            Self::Group { attribute, value } => write!(f, "{}={}", printable(attribute), printable(value)),
        }
    }
}

/// Reads a group, such as `rack=r1`.
impl FromStr for Scope {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (attribute, value) = text.split_once('=').ok_or("expected an attribute and its value, such as rack=r1")?;
        Ok(Self::group(attribute.trim(), value.trim()))
    }
}

/// Limits for groups of hosts, by attribute and then by value. The value `*` stands for each value that is not listed.
///
/// A group's limit covers what the budget does, idle draw included. Groups may overlap.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupLimits(pub BTreeMap<String, BTreeMap<String, Watts>>);

impl GroupLimits {
    /// Each group that `host` is in, with its limit.
    pub(crate) fn of(&self, host: &Host) -> Vec<(Scope, Watts)> {
        let mut groups = Vec::new();
        for attribute in self.0.keys() {
            groups.extend(host.values_of(attribute).filter_map(|value| self.find(attribute, value)));
        }
        groups
    }

    /// A group as its table spells it, with its limit.
    pub(super) fn find(&self, attribute: &str, value: &str) -> Option<(Scope, Watts)> {
        let limits = self.0.get(attribute)?;
        match limits.iter().find(|(listed, _)| Host::is_same_value(value, listed)) {
            Some((listed, &watts)) => Some((Scope::group(attribute, listed), watts)),
            None => Some((Scope::group(attribute, value), *limits.get(OTHER_VALUES)?)),
        }
    }

    /// For each group, the lower of its two limits.
    pub(crate) fn lowest_with(&self, other: &Self) -> Self {
        let mut lowest = Self::default();
        for (attribute, limits) in self.0.iter().chain(&other.0) {
            for (value, &watts) in limits {
                let in_either = [self, other].into_iter().filter_map(|limits| limits.find(attribute, value));
                let watts = in_either.map(|(_, watts)| watts).fold(watts, Watts::min);
                lowest.0.entry(attribute.clone()).or_default().insert(value.clone(), watts);
            }
        }
        lowest
    }

    /// The tables and entries that apply to none of `hosts`, which a misspelling would cause.
    pub(crate) fn unused(&self, hosts: &[Host]) -> Vec<String> {
        let mut unused = Vec::new();
        for (attribute, limits) in &self.0 {
            let table = format!("[limits.{}]", quoted(attribute));
            if hosts.iter().all(|host| host.values_of(attribute).next().is_none()) {
                unused.push(table);
                continue;
            }
            let is_used = |value: &str| value == OTHER_VALUES || hosts.iter().any(|host| host.has(attribute, value));
            unused.extend(
                limits.keys().filter(|value| !is_used(value)).map(|value| format!("{} under {table}", quoted(value))),
            );
        }
        unused
    }
}
