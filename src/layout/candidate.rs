//! One way to run a batch.

use crate::placement::policies::{Goal, PolicyName, Tuning};
use crate::placement::{Layout, Outlook, Policy, ReserveFor, Round};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct LayoutCandidate {
    pub policy: PolicyName,
    pub goal: Goal,
    /// The tasks' places in the file, in the order that replaces the policy's own.
    pub order: Option<Vec<usize>>,
    pub reserves_for: ReserveFor,
}

impl LayoutCandidate {
    /// A built-in policy as it is.
    pub(super) fn of(policy: PolicyName, goal: Goal) -> Self {
        Self { policy, goal, order: None, reserves_for: ReserveFor::Starving }
    }

    pub(super) fn build(&self) -> Box<dyn Policy> {
        let policy = self.policy.build(Tuning { goal: self.goal, ..Tuning::default() });
        let Some(order) = &self.order else { return policy };
        let mut ranks = vec![0.0; order.len()];
        for (place, &task) in order.iter().enumerate() {
            ranks[task] = place as f64;
        }
        Box::new(Reordered { policy, ranks })
    }

    pub(super) fn to_layout(&self) -> Layout {
        Layout { policy: self.build(), reserves_for: self.reserves_for }
    }

    /// The order that it starts with.
    pub(super) fn order_of(&self, outlook: &Outlook<'_>) -> Vec<usize> {
        let ranks = self.build().rank(outlook);
        let mut order: Vec<_> = (0..ranks.len()).collect();
        order.sort_by(|&a, &b| ranks[a].total_cmp(&ranks[b]));
        order
    }
}

struct Reordered {
    policy: Box<dyn Policy>,
    ranks: Vec<f64>,
}

impl Policy for Reordered {
    fn rank(&self, _: &Outlook<'_>) -> Vec<f64> {
        self.ranks.clone()
    }

    fn place(&mut self, round: &mut Round<'_, '_>) {
        self.policy.place(round);
    }
}
