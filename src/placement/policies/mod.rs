//! The policies that come with wattpack.

mod elektron;
mod optimize;
mod spreading;
mod switching;

use serde::{Deserialize, Serialize};

pub use elektron::{Elektron, Rule, Sort};
pub use optimize::{Goal, Optimize};
pub use spreading::{LowestUtilization, MostCores};
pub use switching::{Criterion, PolicyTable, Switching, SwitchingPlan};

use super::Policy;

/// A policy that `--policy` can name.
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
pub enum PolicyName {
    /// Decide for all offers together, toward --goal
    #[default]
    Optimize,
    /// One task per offer: the first in the file that fits
    FirstFit,
    /// Fill each offer, lightest tasks first
    BinPacking,
    /// Fill each offer with the heaviest and the lightest task in turn
    MaxMin,
    /// One heaviest task per offer, then as bin-packing
    MaxGreedymins,
    /// Choose among those four as the queue changes
    Switching,
    /// Each task to the host whose dominant share is lowest
    LowestUtilization,
    /// Tasks with most cores first, each to the host with the lowest share of its cores in use
    MostCores,
}

/// The settings of all policies. Each takes those that concern it.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Tuning {
    /// For `optimize`.
    pub goal: Goal,
    /// For Elektron's policies.
    pub sort: Option<Sort>,
    /// For `switching`.
    pub switching: SwitchingPlan,
}

impl PolicyName {
    /// The policy of this name.
    pub fn build(self, tuning: Tuning) -> Box<dyn Policy> {
        let elektron = |rule| Box::new(Elektron(rule, tuning.sort));
        match self {
            Self::Optimize => Box::new(Optimize(tuning.goal)),
            Self::FirstFit => elektron(Rule::FirstFit),
            Self::BinPacking => elektron(Rule::BinPacking),
            Self::MaxMin => elektron(Rule::MaxMin),
            Self::MaxGreedymins => elektron(Rule::MaxGreedymins),
            Self::Switching => Box::new(Switching::new(tuning.switching, tuning.sort)),
            Self::LowestUtilization => Box::new(LowestUtilization),
            Self::MostCores => Box::new(MostCores),
        }
    }

    /// Whether it has light and heavy tasks.
    pub fn takes_sort(self) -> bool {
        !matches!(self, Self::Optimize | Self::LowestUtilization | Self::MostCores)
    }
}
