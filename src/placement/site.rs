//! A host as one round sees it.

use super::Entry;
use crate::host::Host;
use crate::power::{HostMargins, HostPower};
use crate::resources::Resources;
use crate::units::{Span, Watts};

/// A site's place in a round.
pub type SiteIndex = usize;

/// A host with all that is on offer there.
#[derive(Debug, Clone, Copy)]
pub struct Site<'a> {
    /// The host.
    pub host: &'a Host,
    /// What is on offer. Its watts are what the host's own limit leaves.
    pub room: Resources,
    /// Until the host goes down for maintenance.
    pub time_left: Span,
    /// Whether it ran any task before this turn.
    pub busy: bool,
    pub(crate) power: HostPower<'a>,
    pub(crate) margins: HostMargins,
}

impl<'a> Site<'a> {
    /// A host on which nothing runs and no maintenance is due.
    pub(crate) fn empty(host: &'a Host, power: HostPower<'a>) -> Self {
        let margins = HostMargins { ceiling: host.total.watts, held: Watts::ZERO };
        Self { host, room: host.total, time_left: Span::UNLIMITED, busy: false, power, margins }
    }

    /// What an instance needs of the host's own limit. Its margin shrinks to what that limit could ever leave.
    pub(crate) fn with_margin(&self, need: Resources, margin: Watts) -> Resources {
        need.with_watts((need.watts + margin).min(self.margins.ceiling).max(need.watts))
    }

    /// Whether `entry` could start here, given room and power.
    pub fn suits(&self, entry: &Entry) -> bool {
        entry.time_needed() < self.time_left
            && entry.task.selector.admits(self.host)
            && !entry.excluded_hosts.contains(&self.host.id)
    }
}
