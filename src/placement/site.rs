//! A host as one round sees it.

use std::cmp::Reverse;

use super::Entry;
use crate::host::Host;
use crate::power::{HostMargins, HostPower};
use crate::resources::Resources;
use crate::units::{Span, Time, Watts};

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
    /// Where hosts sleep: until when its tasks keep it on, or did. Work is best put where that is latest.
    pub needed_until: Option<Time>,
    pub(crate) power: HostPower<'a>,
    pub(crate) margins: HostMargins,
}

impl<'a> Site<'a> {
    /// A host on which nothing runs and no maintenance is due.
    pub(crate) fn empty(host: &'a Host, power: HostPower<'a>) -> Self {
        let margins = HostMargins {
            ceiling: host.total.watts,
            held: Watts::ZERO,
            lasting: Watts::ZERO,
            widest: Watts::UNLIMITED,
        };
        Self { host, room: host.total, time_left: Span::UNLIMITED, busy: false, needed_until: None, power, margins }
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
            && !self.shrinks_margin_needlessly(entry)
    }

    /// Whether its limits could hold an instance with the margin that the promise needs.
    pub(super) fn holds_whole_margin(&self, entry: &Entry) -> bool {
        entry.bounds_on(self.host).to_start <= self.margins.widest
    }

    fn shrinks_margin_needlessly(&self, entry: &Entry) -> bool {
        let has_choice = entry.has_whole_margin_somewhere && entry.excluded_hosts.is_empty();
        has_choice && self.power.is_metered && !self.holds_whole_margin(entry)
    }
}

/// Finds the single tasks that are to wait for a host which holds their whole margin, and not start on a smaller one.
pub(crate) fn mark_whole_margins(entries: &mut [Entry], mut sites: Vec<Site<'_>>) {
    sites.sort_by_key(|site| Reverse(site.margins.widest));
    let narrowest = sites.last().map_or(Watts::ZERO, |site| site.margins.widest);
    sites.retain(|site| site.margins.widest > narrowest);
    for entry in entries.iter_mut().filter(|entry| entry.task.gang.is_none()) {
        let least = entry.least_to_start(Watts::UNLIMITED);
        entry.has_whole_margin_somewhere = sites.iter().take_while(|site| least <= site.margins.widest).any(|site| {
            site.holds_whole_margin(entry)
                && entry.task.need_on(site.host).fits_in(&site.host.total)
                && entry.task.selector.admits(site.host)
        });
    }
}
