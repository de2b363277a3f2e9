//! The policies that come with wattpack.

mod bin_packing;
mod first_fit;
mod max_greedymins;
mod max_min;
mod optimize;

use serde::{Deserialize, Serialize};

pub use bin_packing::BinPacking;
pub use first_fit::FirstFit;
pub use max_greedymins::MaxGreedyMins;
pub use max_min::MaxMin;
pub use optimize::{Goal, Optimize};

use super::{Entry, Outlook, Policy};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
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
}

impl PolicyName {
    /// `optimize` has a goal, and the others have a sort.
    pub fn build(self, sort: Option<Sort>, goal: Goal) -> Box<dyn Policy> {
        match self {
            Self::Optimize => Box::new(Optimize(goal)),
            Self::FirstFit => Box::new(FirstFit(sort)),
            Self::BinPacking => Box::new(BinPacking(sort.unwrap_or_default())),
            Self::MaxMin => Box::new(MaxMin(sort.unwrap_or_default())),
            Self::MaxGreedymins => Box::new(MaxGreedyMins(sort.unwrap_or_default())),
        }
    }
}

/// What makes a task light or heavy.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Sort {
    #[default]
    Watts,
    Cores,
}

impl Sort {
    fn rank(self, outlook: &Outlook<'_>) -> Vec<f64> {
        let weight = |entry: &Entry| match self {
            Self::Watts => entry.task.need.watts.as_f64(),
            Self::Cores => entry.task.need.cpu.as_f64(),
        };
        outlook.entries.iter().map(weight).collect()
    }
}
