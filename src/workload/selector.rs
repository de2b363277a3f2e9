//! Which hosts a task may run on.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::host::Host;

/// Which hosts a task may run on.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Selector {
    /// How the host's name must start.
    pub host_prefix: String,
    /// Attribute, or `hostname`, to the values of which the host must have one.
    pub constraints: BTreeMap<String, Arc<[String]>>,
    /// The same, of which it must have none.
    pub avoid: BTreeMap<String, Arc<[String]>>,
}

impl Selector {
    pub(crate) fn admits_all(&self) -> bool {
        self.host_prefix.is_empty() && self.constraints.is_empty() && self.avoid.is_empty()
    }

    /// Whether the task may run on a host.
    pub fn admits(&self, host: &Host) -> bool {
        let has_any = |(name, values): (&String, &Arc<[String]>)| values.iter().any(|value| host.has(name, value));
        // Comparing with an empty string is slow on some processors, and this runs for every task and host.
        (self.host_prefix.is_empty() || host.name.starts_with(&self.host_prefix))
            && self.constraints.iter().all(has_any)
            && !self.avoid.iter().any(has_any)
    }
}
