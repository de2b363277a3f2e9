//! Which waiting instance starts on which host. Nothing here does I/O or reads a clock.
//!
//! A [`Policy`] chooses, and a [`Round`] refuses whatever would break a limit, a constraint or a reservation.
//! Priorities, deadlines, fair shares and gangs are above the policy: they decide whose turn it is.

mod admission;
mod bound;
mod deadlines;
mod decide;
mod entry;
pub(crate) mod gang;
mod gang_index;
pub mod policies;
mod policy;
mod profile;
mod queue;
mod reservation;
mod round;
mod selector_index;
mod shares;
pub(crate) mod shifting;
mod site;
mod site_lookup;
#[cfg(test)]
mod tests;
mod tree;
pub(crate) mod waking;

pub use entry::Entry;
pub(crate) use entry::GangMargin;
pub use policy::{Batch, Layout, Outlook, Policy, ReserveFor};
pub use round::{Placement, Round};
pub use shares::Usage;
pub(crate) use site::mark_whole_margins;
pub use site::{Site, SiteIndex};
pub use tree::Position;

pub(crate) use admission::Admission;
pub(crate) use deadlines::mark_urgent;
pub(crate) use decide::decide;
pub(crate) use entry::{SweepRole, Tier, each_dependency, least_need_of_gang};
pub(crate) use policy::capacity;
pub(crate) use profile::ResourceProfile;
pub(crate) use queue::Queue;
pub(crate) use reservation::{Purpose, Reservation, Reservations, Room};
pub(crate) use shares::{FairShareUsage, Parts, ProjectUsage};
pub(crate) use site_lookup::SiteLookup;
