//! What goes to stderr during a run: a bar on a terminal, and plain lines elsewhere.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::LazyLock;

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use tracing_subscriber::EnvFilter;

use super::show;
use crate::clock::Clock;
use crate::engine::{Counts, Engine, Notice, PowerStatus};
use crate::placement::RunId;
use crate::text::printable;
use crate::units::{Span, Time};

/// Notices that are shown one by one in any minute.
const NOTICES_A_MINUTE: u32 = 50;

static SCREEN: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Writes above the bar. A terminal that has gone away is no reason to stop.
struct AboveBar;

impl Write for AboveBar {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let _ = SCREEN.suspend(|| io::stderr().write_all(bytes));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn say(line: impl Display) {
    let _ = AboveBar.write_all(format!("{line}\n").as_bytes());
}

/// Only our own logs are shown, because a library's could hold a secret.
pub fn start_logging() {
    let level = std::env::var("WATTPACK_LOG").ok().and_then(|level| level.parse().ok()).unwrap_or(tracing::Level::INFO);
    let logger = tracing_subscriber::fmt().with_env_filter(EnvFilter::new(format!("wattpack={level}")));
    logger.with_writer(|| AboveBar).with_ansi(false).without_time().with_target(false).init();
}

pub struct Progress {
    clock: Clock,
    started: Time,
    bar: ProgressBar,
    next_look: Time,
    last_line: String,
    crier: Crier,
}

/// Says notices, but only so many a minute of those about single tasks and meters.
#[derive(Default)]
pub struct Crier {
    minute_ends: Time,
    notices: u32,
}

impl Progress {
    pub fn new(clock: Clock, started: Time) -> Self {
        let style =
            ProgressStyle::with_template("[{wide_bar}] {prefix}\n{msg}").map(|style| style.progress_chars("=> "));
        let bar =
            SCREEN.add(ProgressBar::no_length().with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar())));
        let next_look = clock.now() + Span::from_thousandths(200);
        Self { clock, started, bar, next_look, last_line: String::new(), crier: Crier::default() }
    }

    pub fn watch(&mut self, engine: &Engine, run: RunId, notices: &[Notice]) {
        let now = self.clock.now();
        notices.iter().for_each(|notice| self.crier.tell(notice, now));
        if let Some(status) = (now >= self.next_look).then(|| engine.status(run)).flatten() {
            self.show(status.counts, &status.power, status.held_back_by.as_deref());
        }
    }

    pub fn show(&mut self, counts: Counts, power: &PowerStatus, held_back_by: Option<&str>) {
        let now = self.clock.now();
        if now < self.next_look {
            return;
        }
        let held_back = held_back_by.map(|cause| format!("; held back: {}", printable(cause))).unwrap_or_default();
        let measured = power.measured.map(|watts| format!(", {:.0} W measured", watts.as_f64())).unwrap_or_default();
        let (elapsed, line) = (
            now - self.started,
            format!("{counts}; {}{measured}{held_back}", show::draw(power.load.total(), power.load.budget)),
        );
        if !self.bar.is_hidden() {
            self.bar.set_length(counts.total().into());
            self.bar.set_position((counts.total() - counts.open()).into());
            self.bar.set_prefix(elapsed.to_string());
            self.bar.set_message(line);
            self.next_look = now + Span::from_thousandths(200);
            return;
        }
        if line != self.last_line {
            say(format_args!("[{elapsed:>7}] {line}", elapsed = elapsed.to_string()));
            self.last_line = line;
        }
        // A log of days needs no line for each second.
        self.next_look = now + Span::from_thousandths((elapsed.thousandths() / 60).clamp(1000, 60_000));
    }
}

impl Crier {
    pub fn tell(&mut self, notice: &Notice, now: Time) {
        if now >= self.minute_ends {
            (self.minute_ends, self.notices) = (now + Span::whole(60), 0);
        }
        let is_one_of_many = !matches!(
            notice,
            Notice::OverBudget(_) | Notice::CannotStore(_) | Notice::Unreachable { .. } | Notice::Avoiding { .. }
        );
        self.notices += u32::from(is_one_of_many);
        if !is_one_of_many || self.notices <= NOTICES_A_MINUTE {
            say(notice);
        } else if self.notices == NOTICES_A_MINUTE + 1 {
            say("more tasks or meters are in trouble than are shown here: see `wattpack status`");
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
