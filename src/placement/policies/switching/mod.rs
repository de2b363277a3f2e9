//! Elektron's choice among its four rules, made anew for each window of the queue.

mod table;

use serde::{Deserialize, Serialize};

pub use table::PolicyTable;

use super::elektron::{Rule, Sort, TaskSource};
use crate::placement::{Outlook, Policy, Position, Round, SiteIndex};
use crate::resources::Resources;

/// How [`Switching`] chooses its next rule.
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
pub enum Criterion {
    /// The policy whose `taskDist` is nearest to the window's light instances for each heavy one
    #[default]
    #[strum(to_string = "task-dist", serialize = "taskDist")]
    #[serde(alias = "taskDist")]
    TaskDist,
    /// Each in turn, by rising `taskDist`
    RoundRobin,
    /// Each in turn, by falling `taskDist`
    RevRoundRobin,
}

/// The settings of [`Switching`].
#[derive(Debug, Clone, Default, PartialEq)]
pub struct SwitchingPlan {
    /// The rules to choose from.
    pub table: PolicyTable,
    /// How to choose.
    pub criterion: Criterion,
    /// For the first window.
    pub first: Option<Rule>,
    /// Instances in a window. Without it, as many as fit what is on offer when the window opens.
    pub window: Option<u32>,
}

/// Chooses among Elektron's four rules, anew for each window of the queue.
pub struct Switching {
    plan: SwitchingPlan,
    sort: Option<Sort>,
    rule: Option<Rule>,
    /// Instances that the rule is still to start.
    left: u32,
}

impl Switching {
    /// Each rule orders its window by `sort`.
    pub fn new(plan: SwitchingPlan, sort: Option<Sort>) -> Self {
        Self { plan, sort, rule: None, left: 0 }
    }

    fn choose(&self, round: &Round<'_, '_>, window: &QueueWindow) -> Rule {
        let table = &self.plan.table;
        match (self.plan.first.filter(|_| self.rule.is_none()), self.plan.criterion) {
            (Some(first), _) => first,
            (_, Criterion::RoundRobin) => table.step(self.rule, false),
            (_, Criterion::RevRoundRobin) => table.step(self.rule, true),
            (_, Criterion::TaskDist) => {
                table.nearest(window.entries.iter().map(|&(position, count)| (&*round.entry(position).task, count)))
            }
        }
    }
}

impl Policy for Switching {
    fn rank(&self, outlook: &Outlook<'_>) -> Vec<f64> {
        vec![0.0; outlook.entries.len()]
    }

    fn place(&mut self, round: &mut Round<'_, '_>) {
        // A window starts at a task that fits, so that one that does not cannot block the queue.
        let Some(start) = round.sites().filter_map(|site| round.first_fit(site)).min() else { return };
        let size = Some(self.left).filter(|&left| left > 0).or(self.plan.window);
        let mut window = QueueWindow::open(round, start, size);
        let rule = self.rule.filter(|_| self.left > 0).unwrap_or_else(|| {
            let rule = self.choose(round, &window);
            self.left = window.entries.iter().map(|(_, count)| count).sum();
            tracing::debug!("a window of {} instances goes to {rule:?}", self.left);
            rule
        });
        self.rule = Some(rule);
        let weight = |&(position, _): &(Position, u32)| rule.weight(self.sort, round.entry(position));
        window.entries.sort_by(|a, b| weight(a).total_cmp(&weight(b)));
        for site in round.sites() {
            window.entries.retain(|&(_, count)| count > 0);
            window.untried = 0..window.entries.len();
            rule.fill(&mut window, round, site);
        }
        self.left = self.left.saturating_sub(round.placed().len() as u32);
    }
}

struct QueueWindow {
    /// Each entry, with how many of its instances are in the window.
    entries: Vec<(Position, u32)>,
    /// Those that may yet fit the site at hand.
    untried: std::ops::Range<usize>,
}

impl QueueWindow {
    /// The next `size` instances or, given none, as many as stay within the cores and RAM on offer.
    fn open(round: &Round<'_, '_>, start: Position, size: Option<u32>) -> Self {
        let offered: Resources = round.sites().map(|site| round.site(site).room).sum();
        let mut free = Resources { cpu: offered.cpu, ram: offered.ram, ..Resources::UNLIMITED };
        let mut left = size;
        let mut entries = Vec::new();
        for position in round.waiting_from(start) {
            let entry = round.entry(position);
            let count = entry.waiting.min(left.unwrap_or_else(|| entry.task.need.count_in(&free)));
            entries.extend((count > 0).then_some((position, count)));
            if count < entry.waiting {
                break;
            }
            left = left.map(|left| left - count);
            free = free.saturating_sub(entry.task.need.times(count));
        }
        Self { entries, untried: 0..0 }
    }

    fn take(&mut self, at: usize, round: &mut Round<'_, '_>, site: SiteIndex) -> bool {
        let (position, count) = &mut self.entries[at];
        let placed = *count > 0 && round.place(*position, site);
        *count -= u32::from(placed);
        placed
    }
}

impl TaskSource for QueueWindow {
    fn take_lightest(&mut self, round: &mut Round<'_, '_>, site: SiteIndex) -> bool {
        let taken = self.untried.clone().find(|&at| self.take(at, round, site));
        self.untried.start = taken.unwrap_or(self.untried.end);
        taken.is_some()
    }

    fn take_heaviest(&mut self, round: &mut Round<'_, '_>, site: SiteIndex) -> bool {
        let taken = self.untried.clone().rfind(|&at| self.take(at, round, site));
        self.untried.end = taken.map_or(self.untried.start, |at| at + 1);
        taken.is_some()
    }
}
