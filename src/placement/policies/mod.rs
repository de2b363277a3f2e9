//! The policies that come with wattpack.

mod bin_packing;
mod first_fit;
mod max_greedymins;
mod max_min;

use serde::{Deserialize, Serialize};

pub use bin_packing::BinPacking;
pub use first_fit::FirstFit;
pub use max_greedymins::MaxGreedyMins;
pub use max_min::MaxMin;

use super::Policy;
use crate::workload::Task;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum PolicyName {
    /// One task per offer: the first in the file that fits
    FirstFit,
    /// Fill each offer, lightest tasks first
    #[default]
    BinPacking,
    /// Fill each offer with the heaviest and the lightest task in turn
    MaxMin,
    /// One heaviest task per offer, then as bin-packing
    MaxGreedymins,
}

impl PolicyName {
    pub fn build(self, sort: Option<Sort>) -> Box<dyn Policy> {
        match self {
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
    fn weight(self, task: &Task) -> i64 {
        match self {
            Self::Watts => task.need.watts.thousandths(),
            Self::Cores => task.need.cpu.thousandths(),
        }
    }
}
