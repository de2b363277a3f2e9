//! The time, for all that is outside the engine.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::time::{ClockId, clock_gettime};

use crate::units::{ClockOffset, Span, Time};

/// Two clocks cannot be read at one instant, so a difference smaller than this is no change.
const TOLERANCE: Span = Span::from_thousandths(500);

/// A clock that counts on from the machine's boot, through any suspend, and is never set.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Clock {
    /// What it would have shown at the boot.
    pub origin: Time,
}

fn read(clock: ClockId) -> Span {
    Duration::try_from(clock_gettime(clock)).unwrap_or_default().into()
}

pub(crate) fn wall_time() -> Time {
    Time::default() + SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().into()
}

/// The same for as long as the machine stays up.
pub(crate) fn boot_id() -> Option<String> {
    std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()
}

impl Clock {
    /// Meters date their readings by this one.
    pub(crate) const SINCE_BOOT: Self = Self { origin: Time(0) };

    /// One that shows the wall clock's time now.
    pub(crate) fn start() -> Self {
        Self::showing(wall_time())
    }

    pub(crate) fn showing(now: Time) -> Self {
        Self { origin: now - read(ClockId::Boottime) }
    }

    pub(crate) fn now(&self) -> Time {
        self.origin + read(ClockId::Boottime)
    }

    pub(crate) fn wall_offset(&self) -> ClockOffset {
        ClockOffset(wall_time().0 - self.now().0)
    }

    /// The offset, if the wall clock has been set since it was `known`.
    pub(crate) fn new_wall_offset(&self, known: ClockOffset) -> Option<ClockOffset> {
        let is_new = |offset: &ClockOffset| (offset.0 - known.0).abs() > TOLERANCE.thousandths();
        // The process may have been held up between the two clocks, so it looks twice.
        Some(self.wall_offset()).filter(is_new).map(|_| self.wall_offset()).filter(is_new)
    }
}

/// Notices that the machine has been suspended.
#[derive(Debug)]
pub(crate) struct SuspendWatch {
    /// Since the boot.
    suspended: Span,
}

impl SuspendWatch {
    pub(crate) fn start() -> Self {
        Self { suspended: Self::time_suspended() }
    }

    /// Read in this order, a delay between the two can only make it too small.
    fn time_suspended() -> Span {
        read(ClockId::Boottime).saturating_sub(read(ClockId::Monotonic))
    }

    /// The length of any suspend since it was last asked.
    pub(crate) fn take(&mut self) -> Option<Span> {
        let length =
            Some(Self::time_suspended().saturating_sub(self.suspended)).filter(|&length| length > TOLERANCE)?;
        self.suspended += length;
        Some(length)
    }
}
