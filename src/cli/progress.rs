//! What goes to stderr during a run: a bar on a terminal, and plain lines elsewhere.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::LazyLock;

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use tracing_subscriber::EnvFilter;

use super::show;
use crate::driver::Clock;
use crate::engine::{Engine, Notice, RunStatus};
use crate::placement::RunId;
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
    run: RunId,
    clock: Clock,
    started: Time,
    bar: ProgressBar,
    next_look: Time,
    last_line: String,
    minute_ends: Time,
    notices: u32,
}

impl Progress {
    pub fn new(run: RunId, clock: Clock, started: Time) -> Self {
        let style =
            ProgressStyle::with_template("[{wide_bar}] {prefix}\n{msg}").map(|style| style.progress_chars("=> "));
        let bar =
            SCREEN.add(ProgressBar::no_length().with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar())));
        let next_look = clock.now() + Span::from_thousandths(200);
        Self { run, clock, started, bar, next_look, last_line: String::new(), minute_ends: started, notices: 0 }
    }

    pub fn watch(&mut self, engine: &Engine, notices: &[Notice]) {
        let now = self.clock.now();
        notices.iter().for_each(|notice| self.tell(notice, now));
        let Some(status) = (now >= self.next_look).then(|| engine.status(self.run)).flatten() else { return };
        let (elapsed, line) = (now - self.started, describe(&status));
        if !self.bar.is_hidden() {
            self.bar.set_length(status.counts.total().into());
            self.bar.set_position((status.counts.total() - status.counts.open()).into());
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

    fn tell(&mut self, notice: &Notice, now: Time) {
        if now >= self.minute_ends {
            (self.minute_ends, self.notices) = (now + Span::whole(60), 0);
        }
        self.notices += u32::from(matches!(notice, Notice::Setback { .. } | Notice::Unfit { .. }));
        match notice {
            Notice::Setback { .. } | Notice::Unfit { .. } if self.notices > NOTICES_A_MINUTE => {
                if self.notices == NOTICES_A_MINUTE + 1 {
                    say("more tasks are in trouble than are shown here: see `wattpack status`");
                }
            }
            _ => say(notice),
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

fn describe(status: &RunStatus) -> String {
    let held_back = status.held_back_by.as_ref().map(|cause| format!("; held back: {cause}")).unwrap_or_default();
    format!("{}; {}{held_back}", status.counts, show::draw(status.power.total(), status.power.budget))
}
