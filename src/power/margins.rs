//! The extra watts that are kept free for an unmeasured task, beyond what it declares.

use crate::units::Watts;

/// An unmeasured task may draw this much more than it declares, as a part of that, without breaking a limit.
const MARGIN: f64 = 1.0;
/// After readings have contradicted a declaration, this many must confirm others before declarations are trusted again.
const CONFIRMATIONS: u32 = 20;
/// Declarations are trusted once the confirmed ones add up to this part of what the budget has for tasks.
const EVIDENCE: f64 = 0.4;

/// How well a task's draw is known.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Certainty {
    Measured,
    /// Unmeasured, and no other instance of it has started.
    FirstInstance,
    /// Unmeasured, so that many instances could all be wrong at once.
    LaterInstance,
}

/// What a reading has shown of the attempts whose warm-up it completed.
#[derive(Debug, Clone, Copy)]
pub(crate) struct DeclarationCheck {
    pub declared: Watts,
    pub is_confirmed: bool,
}

/// How far declarations have proved right.
#[derive(Debug, Default)]
pub(super) struct TrackRecord {
    confirmations_wanted: u32,
    /// Since a declaration was contradicted, or a run was submitted.
    confirmed: Watts,
}

impl TrackRecord {
    pub(super) fn record(&mut self, check: DeclarationCheck) {
        if check.is_confirmed {
            self.confirmations_wanted = self.confirmations_wanted.saturating_sub(1);
            self.confirmed += check.declared;
        } else {
            *self = Self { confirmations_wanted: CONFIRMATIONS, confirmed: Watts::ZERO };
        }
    }

    pub(super) fn start_afresh(&mut self) {
        self.confirmed = Watts::ZERO;
    }

    pub(super) fn rule(&self, task_budget: Watts) -> MarginRule {
        let is_trusted = self.confirmations_wanted == 0 && self.confirmed >= task_budget.scaled(EVIDENCE);
        MarginRule { trusts_first_instances: is_trusted }
    }
}

/// The one rule for margins, for tasks and gangs alike.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct MarginRule {
    trusts_first_instances: bool,
}

impl MarginRule {
    /// The margin for an instance of `watts`. `together` is the draw of all that starts with it, itself included, and
    /// `ceiling` is the most that the limits could leave for them. Margins shrink to stay within that, or a large task
    /// could never start.
    pub(super) fn margin(self, watts: Watts, certainty: Certainty, together: Watts, ceiling: Watts) -> Watts {
        let is_trusted = match certainty {
            Certainty::Measured => true,
            Certainty::FirstInstance => self.trusts_first_instances,
            Certainty::LaterInstance => false,
        };
        if is_trusted || watts == Watts::ZERO {
            return Watts::ZERO;
        }
        let spare = i128::from(ceiling.saturating_sub(together).thousandths());
        let own_part = spare * i128::from(watts.thousandths()) / i128::from(together.max(watts).thousandths());
        watts.scaled(MARGIN).min(Watts::from_thousandths(own_part as i64))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn margin(rule: MarginRule, certainty: Certainty, watts: i64, together: i64) -> f64 {
        rule.margin(Watts::whole(watts), certainty, Watts::whole(together), Watts::whole(100)).as_f64()
    }

    #[test]
    fn a_margin_shrinks_so_that_a_task_or_a_gang_can_run_alone() {
        let rule = MarginRule::default();
        assert_eq!(margin(rule, Certainty::FirstInstance, 40, 40), 40.0);
        assert_eq!(margin(rule, Certainty::FirstInstance, 80, 80), 20.0);
        assert_eq!(margin(rule, Certainty::LaterInstance, 20, 80), 5.0);
        assert_eq!(margin(rule, Certainty::Measured, 40, 40), 0.0);
    }

    #[test]
    fn confirmed_declarations_free_only_first_instances_and_one_that_is_wrong_ends_that() {
        let mut record = TrackRecord::default();
        record.record(DeclarationCheck { declared: Watts::whole(40), is_confirmed: true });
        let trusting = record.rule(Watts::whole(100));
        assert_eq!(margin(trusting, Certainty::FirstInstance, 10, 10), 0.0);
        assert_eq!(margin(trusting, Certainty::LaterInstance, 10, 10), 10.0);
        record.record(DeclarationCheck { declared: Watts::whole(1), is_confirmed: false });
        assert_eq!(margin(record.rule(Watts::whole(100)), Certainty::FirstInstance, 10, 10), 10.0);
    }
}
