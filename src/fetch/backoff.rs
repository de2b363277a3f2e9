//! Leaving a server alone for longer each time that it disappoints.

use crate::units::{Span, Time};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Bounds {
    pub first: Span,
    /// No wait is longer, jitter included.
    pub most: Span,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Backoff {
    interval: Span,
    pub until: Time,
}

impl Backoff {
    /// Doubles the interval, and waits for it times `jitter`.
    pub fn raise(&mut self, bounds: Bounds, jitter: f64, now: Time) {
        self.interval = self.interval.times(2).max(bounds.first).min(bounds.most);
        self.until = now + self.interval.scaled(jitter).min(bounds.most);
    }

    pub fn left(&self, now: Time) -> Option<Span> {
        (self.until > now).then(|| self.until - now)
    }

    /// Whether the server has disappointed since it last did well.
    pub fn is_raised(&self) -> bool {
        self.interval > Span::ZERO
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn boincs_intervals_double_up_to_a_cap_that_jitter_cannot_pass() {
        let (bounds, now) = (Bounds { first: Span::whole(600), most: Span::whole(86_400) }, Time(0));
        let mut backoff = Backoff::default();
        let mut wait = |jitter| {
            backoff.raise(bounds, jitter, now);
            backoff.until.0 / 1000
        };
        assert_eq!([1.0; 9].map(&mut wait), [600, 1200, 2400, 4800, 9600, 19_200, 38_400, 76_800, 86_400]);
        assert_eq!([0.5, 1.49].map(wait), [43_200, 86_400]);
    }
}
