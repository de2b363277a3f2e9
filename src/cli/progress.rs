//! A run's progress on stderr: a bar on a terminal, and plain lines elsewhere.

use indicatif::{ProgressBar, ProgressStyle};

use super::show;
use super::stderr::{RateLimitedLog, SCREEN, say};
use crate::clock::Clock;
use crate::engine::{Counts, Message, PowerStatus, Status};
use crate::text::printable;
use crate::units::{Span, Time};
use crate::workload::RunId;

const BAR_INTERVAL: Span = Span::from_thousandths(200);

pub(super) struct Progress {
    clock: Clock,
    started: Time,
    bar: ProgressBar,
    next_update: Time,
    last_line: String,
    log: RateLimitedLog,
}

impl Progress {
    pub(super) fn new(started: Time) -> Self {
        let clock = Clock::start();
        let style =
            ProgressStyle::with_template("[{wide_bar}] {prefix}\n{msg}").map(|style| style.progress_chars("=> "));
        let bar =
            SCREEN.add(ProgressBar::no_length().with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar())));
        Self {
            clock,
            started,
            bar,
            next_update: clock.now() + BAR_INTERVAL,
            last_line: String::new(),
            log: RateLimitedLog::default(),
        }
    }

    pub(super) fn watch(&mut self, status: Status<'_>, run: RunId, messages: &[Message]) {
        self.log.show(messages);
        if self.clock.now() >= self.next_update
            && let Some(run) = status.run(run)
        {
            self.show(run.counts, &run.power, run.held_back_by.map(|reason| reason.headline()), run.time_left);
        }
    }

    pub(super) fn show(
        &mut self,
        counts: Counts,
        power: &PowerStatus,
        held_back_by: Option<&str>,
        time_left: Option<Span>,
    ) {
        let now = self.clock.now();
        if now < self.next_update {
            return;
        }
        let held_back = held_back_by.map(|cause| format!("; held back: {}", printable(cause))).unwrap_or_default();
        let measured = power.measured.map(|watts| format!(", {} measured", watts.in_whole_watts())).unwrap_or_default();
        let elapsed = now - self.started;
        let exceeded =
            power.limits.iter().find(|limit| limit.exceeded).map(|limit| format!("; over a limit: {}", limit.name));
        let paused = (power.paused > 0).then(|| format!("; {} paused", power.paused));
        let notes: String = exceeded.into_iter().chain(paused).collect();
        let line =
            format!("{counts}; {}{measured}{notes}{held_back}", show::draw(power.load.total(), power.load.budget));
        let left = time_left.map(|left| format!("; {} left", left.roughly())).unwrap_or_default();
        if !self.bar.is_hidden() {
            self.bar.set_length(counts.total().into());
            self.bar.set_position((counts.total() - counts.open()).into());
            self.bar.set_prefix(format!("{elapsed}{left}"));
            self.bar.set_message(line);
            self.next_update = now + BAR_INTERVAL;
            return;
        }
        if line != self.last_line {
            say(format_args!("[{elapsed:>7}] {line}{left}", elapsed = elapsed.to_string()));
            self.last_line = line;
        }
        // Lines become less frequent as the run goes on, so that a run of days does not print one each second.
        self.next_update = now + Span::from_thousandths((elapsed.thousandths() / 60).clamp(1000, 60_000));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
