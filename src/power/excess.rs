//! How a limit was kept: the peak under it, and for how long it was exceeded.

use std::cmp::Reverse;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::units::{Span, Watts};

/// How one limit was kept over some time.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct LimitRecord {
    /// `budget`, a group such as `rack=r1`, or a host such as `host=n1`.
    pub name: String,
    /// The limit at the moment of the peak.
    pub limit_watts: Watts,
    /// The draw that was furthest over the limit or, if none was over, the highest. A host's is above idle.
    pub peak_watts: Watts,
    /// For how long the draw was over the limit of that moment.
    pub over_s: Span,
}

impl LimitRecord {
    pub(crate) fn new(name: String, draw: Watts, limit: Watts) -> Self {
        Self { name, limit_watts: limit, peak_watts: draw, over_s: Span::ZERO }
    }

    /// Takes in a draw that lasted for `span`.
    pub(crate) fn add(&mut self, draw: Watts, limit: Watts, span: Span) {
        let rank = |draw: Watts, limit| (draw.saturating_sub(limit), draw, Reverse(limit));
        if rank(draw, limit) > rank(self.peak_watts, self.limit_watts) {
            self.peak_watts = draw;
            self.limit_watts = limit;
        }
        if draw > limit {
            self.over_s += span;
        }
    }

    /// Takes in the record of another time.
    pub(crate) fn merge(&mut self, other: &Self) {
        self.add(other.peak_watts, other.limit_watts, other.over_s);
    }

    pub(crate) fn was_exceeded(&self) -> bool {
        self.peak_watts > self.limit_watts
    }
}

/// Such as "rack=r1 for 12.0 s, at up to 3400 W of 3000 W".
impl fmt::Display for LimitRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} for {}, at up to {} of {}", self.name, self.over_s, self.peak_watts, self.limit_watts)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_draw_is_held_against_the_limit_of_its_own_moment() {
        let mut record = LimitRecord::new("budget".into(), Watts::ZERO, Watts::whole(6000));
        let mut add = |draw, limit| {
            record.add(Watts::whole(draw), Watts::whole(limit), Span::whole(10));
            record.to_string()
        };
        add(5990, 6000);
        assert_eq!(add(1990, 2000), "budget for 0.0 s, at up to 5990 W of 6000 W");
        assert_eq!(add(2100, 2000), "budget for 10.0 s, at up to 2100 W of 2000 W");
    }
}
