//! Elektron's four rules, which fill one offer at a time from a queue that runs from light to heavy.

use serde::{Deserialize, Serialize};

use crate::placement::{Entry, Outlook, Policy, Round, SiteIndex};

/// One of Elektron's four policies.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantArray,
    strum::EnumMessage,
)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum Rule {
    /// Fill each offer, lightest tasks first
    BinPacking,
    /// One task per offer: the first that fits
    FirstFit,
    /// One heaviest task per offer, then as bin-packing
    MaxGreedymins,
    /// Fill each offer with the heaviest and the lightest task in turn
    MaxMin,
}

/// What makes a task light or heavy.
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
pub enum Sort {
    /// Fewer watts are lighter
    #[default]
    Watts,
    /// Fewer cores are lighter
    Cores,
}

/// Tasks for a rule to take from. Each method starts one instance on a site, and says whether any fitted.
pub(super) trait TaskSource {
    fn take_lightest(&mut self, round: &mut Round<'_, '_>, site: SiteIndex) -> bool;
    fn take_heaviest(&mut self, round: &mut Round<'_, '_>, site: SiteIndex) -> bool;
}

impl Rule {
    pub(super) fn fill(self, tasks: &mut impl TaskSource, round: &mut Round<'_, '_>, site: SiteIndex) {
        match self {
            Self::FirstFit if tasks.take_lightest(round, site) => round.close(site),
            Self::FirstFit => {}
            Self::MaxMin => while tasks.take_heaviest(round, site) && tasks.take_lightest(round, site) {},
            Self::MaxGreedymins if !tasks.take_heaviest(round, site) => {}
            Self::MaxGreedymins | Self::BinPacking => while tasks.take_lightest(round, site) {},
        }
    }

    /// What a task weighs to this rule. Unless it is given a sort, first-fit keeps file order.
    pub(super) fn weight(self, sort: Option<Sort>, entry: &Entry) -> f64 {
        match sort {
            None if self == Self::FirstFit => 0.0,
            None | Some(Sort::Watts) => entry.task.need.watts.as_f64(),
            Some(Sort::Cores) => entry.task.need.cpu.as_f64(),
        }
    }
}

/// One rule over the whole queue.
pub struct Elektron(pub Rule, pub Option<Sort>);

impl Policy for Elektron {
    fn rank(&self, outlook: &Outlook<'_>) -> Vec<f64> {
        outlook.entries.iter().map(|entry| self.0.weight(self.1, entry)).collect()
    }

    fn place(&mut self, round: &mut Round<'_, '_>) {
        for site in round.sites() {
            self.0.fill(&mut WholeQueue, round, site);
        }
    }
}

struct WholeQueue;

impl TaskSource for WholeQueue {
    fn take_lightest(&mut self, round: &mut Round<'_, '_>, site: SiteIndex) -> bool {
        round.first_fit(site).is_some_and(|position| round.place(position, site))
    }

    fn take_heaviest(&mut self, round: &mut Round<'_, '_>, site: SiteIndex) -> bool {
        round.last_fit(site).is_some_and(|position| round.place(position, site))
    }
}
