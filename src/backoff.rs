//! Waits that double with each failure.

use crate::units::Span;

/// How long to wait before trying something again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Backoff {
    /// The wait after the first failure.
    pub first: Span,
    /// No wait is longer, jitter included.
    pub max: Span,
}

impl Backoff {
    /// The wait after `failures` failures in a row, from 1.
    pub(crate) fn delay(self, failures: u32) -> Span {
        self.first.times(1 << failures.saturating_sub(1).min(40)).min(self.max)
    }

    /// The same times a random `jitter`, so that clients which failed together do not try again together.
    pub(crate) fn jittered(self, failures: u32, jitter: f64) -> Span {
        self.delay(failures).scaled(jitter).min(self.max)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn boincs_intervals_double_up_to_a_cap_that_jitter_cannot_pass() {
        let backoff = Backoff { first: Span::whole(600), max: Span::whole(86_400) };
        let delays: Vec<_> = (1..=9).map(|failures| backoff.delay(failures).as_f64() as u32).collect();
        assert_eq!(delays, [600, 1200, 2400, 4800, 9600, 19_200, 38_400, 76_800, 86_400]);
        assert_eq!(backoff.jittered(u32::MAX, 0.5), Span::whole(43_200));
        assert_eq!(backoff.jittered(u32::MAX, 1.49), Span::whole(86_400));
    }
}
