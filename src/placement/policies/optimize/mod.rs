//! wattpack's own policy: an order that looks at the whole batch, a greedy fill of all offers together, and a search
//! for a tighter packing where that frees a host or starts the last tasks.

mod fill;
mod groups;
mod order;
mod packer;
mod repack;

use serde::{Deserialize, Serialize};

use crate::placement::{Outlook, Policy, Round};
use crate::power::SignalKind;

/// What [`Optimize`] aims for.
#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::Display,
    strum::VariantArray,
    strum::EnumMessage,
)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum Goal {
    /// Finish the whole batch soonest
    #[default]
    Makespan,
    /// Prefer the cheapest class and the fewest hosts, without delaying any task
    Energy,
    /// Finish the average task soonest
    Turnaround,
    /// Run each task when power is cheapest, within its deadline or --max-delay
    Cost,
    /// Run each task when power is cleanest, within its deadline or --max-delay
    Carbon,
}

impl Goal {
    pub(crate) fn signal(self) -> Option<SignalKind> {
        match self {
            Self::Cost => Some(SignalKind::Prices),
            Self::Carbon => Some(SignalKind::Carbon),
            Self::Makespan | Self::Energy | Self::Turnaround => None,
        }
    }

    fn saves_energy(self) -> bool {
        self == Self::Energy || self.signal().is_some()
    }
}

/// wattpack's own policy, which decides for all offers together.
pub struct Optimize(pub Goal);

impl Policy for Optimize {
    fn rank(&self, outlook: &Outlook<'_>) -> Vec<f64> {
        match self.0 {
            // Idle energy grows with the makespan.
            Goal::Makespan | Goal::Energy => order::for_makespan(outlook),
            Goal::Turnaround => order::for_turnaround(outlook),
            Goal::Cost | Goal::Carbon => order::by_latest_start(outlook),
        }
    }

    fn follows(&self) -> Option<SignalKind> {
        self.0.signal()
    }

    fn place(&mut self, round: &mut Round<'_, '_>) {
        let classes = fill::sites_by_class(round, self.0);
        if self.0 != Goal::Turnaround {
            round.start_only_canaries_of_sweeps();
        }
        fill::fill(round, &classes);
        if round.allow_followers() {
            fill::fill(round, &classes);
        }
        if self.0.saves_energy() && classes.len() > 1 {
            repack::trade_classes(round);
        }
        for sites in &classes {
            repack::fit_in_the_rest(round, sites);
            if self.0.saves_energy() {
                repack::free_hosts(round, sites);
            }
        }
    }
}
