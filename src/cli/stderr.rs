//! Lines and logs on stderr, above any progress bar.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::LazyLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use indicatif::MultiProgress;
use jiff::ZonedDateTime;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::engine::{Message, Notice};

/// The rate limit for messages about single tasks and meters.
const MESSAGES_A_MINUTE: u32 = 50;

pub(super) static SCREEN: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

static SHOWS_TIMES: AtomicBool = AtomicBool::new(false);

/// From now on each line starts with the time, as a log that is read later needs.
pub(super) fn show_times() {
    SHOWS_TIMES.store(true, Relaxed);
}

/// Writes above the bar. A terminal that has gone away is no reason to stop.
struct AboveBar;

impl Write for AboveBar {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let time = SHOWS_TIMES.load(Relaxed).then(|| ZonedDateTime::now().strftime("%FT%T%:z ").to_string());
        let line = [time.unwrap_or_default().as_bytes(), bytes].concat();
        let _ = SCREEN.suspend(|| io::stderr().write_all(&line));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(super) fn say(line: impl Display) {
    let _ = AboveBar.write_all(format!("{line}\n").as_bytes());
}

/// Only our own logs are shown, because a library's could hold a secret.
pub(super) fn start_logging() {
    let level = std::env::var("WATTPACK_LOG").ok().and_then(|level| level.parse().ok()).unwrap_or(tracing::Level::INFO);
    let lines = tracing_subscriber::fmt::layer().with_writer(|| AboveBar).without_time().with_target(false);
    tracing_subscriber::registry().with(lines).with(Targets::new().with_target("wattpack", level)).init();
}

/// Shows the engine's messages, but only so many a minute of those about single tasks and meters.
#[derive(Default)]
pub(super) struct RateLimitedLog {
    minute_began: Option<Instant>,
    count: u32,
}

impl RateLimitedLog {
    pub(super) fn show(&mut self, messages: &[Message]) {
        for message in messages {
            if self.minute_began.is_none_or(|began| began.elapsed() >= Duration::from_secs(60)) {
                *self = Self { minute_began: Some(Instant::now()), count: 0 };
            }
            let is_always_shown = matches!(
                message.0,
                Notice::OverLimit { .. }
                    | Notice::Shed { .. }
                    | Notice::CannotStore(_)
                    | Notice::Unreachable { .. }
                    | Notice::CannotLaunch(_)
                    | Notice::Avoiding { .. }
                    | Notice::Stopping
                    | Notice::WakingAll(_)
                    | Notice::NotTornDown(_)
            );
            self.count += u32::from(!is_always_shown);
            if is_always_shown || self.count <= MESSAGES_A_MINUTE {
                say(message);
            } else if self.count == MESSAGES_A_MINUTE + 1 {
                say("more tasks or meters are in trouble than are shown here: see `wattpack status`");
            }
        }
    }
}
