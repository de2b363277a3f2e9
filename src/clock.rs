//! The time, for all that is outside the engine.

use std::time::{Instant, SystemTime, UNIX_EPOCH};

use crate::units::Time;

/// The time of day, read once and then counted on, so that it never jumps.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Clock {
    began: Instant,
    origin: Time,
}

impl Clock {
    pub(crate) fn start() -> Self {
        let since_1970 = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Self { began: Instant::now(), origin: Time::default() + since_1970.into() }
    }

    pub(crate) fn now(&self) -> Time {
        self.origin + self.began.elapsed().into()
    }
}
