//! The highest draw that a task keeps or comes back to, which one burst of another program cannot set.

use crate::units::Span;

const WINDOW: Span = Span::whole(10);
/// A draw counts once it has been reached in this many windows. A burst of one window's length touches two.
const WINDOWS_NEEDED: usize = 3;

#[derive(Debug, Default)]
pub(super) struct PeakFinder {
    /// The highest draws of the hottest windows so far, the highest first.
    highest: Vec<f64>,
    in_window: f64,
    window_age: Span,
}

impl PeakFinder {
    /// Takes in a draw that was measured over `span`.
    pub(super) fn add(&mut self, watts: f64, span: Span) {
        self.in_window = self.in_window.max(watts);
        self.window_age += span;
        if self.window_age >= WINDOW {
            self.highest.insert(self.highest.partition_point(|&other| other >= self.in_window), self.in_window);
            self.highest.truncate(WINDOWS_NEEDED);
            self.in_window = 0.0;
            self.window_age = Span::ZERO;
        }
    }

    /// It is 0 until enough windows have been seen.
    pub(super) fn peak(&self) -> f64 {
        self.highest.get(WINDOWS_NEEDED - 1).copied().unwrap_or(0.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn peak(is_hot: impl Fn(i64) -> bool) -> f64 {
        let mut finder = PeakFinder::default();
        for second in 0..200 {
            finder.add(if is_hot(second) { 90.0 } else { 20.0 }, Span::whole(1));
        }
        finder.peak()
    }

    #[test]
    fn a_phase_or_a_spike_that_recurs_is_the_peak_and_one_burst_is_not() {
        assert_eq!(peak(|second| (50..80).contains(&second)), 90.0);
        assert_eq!(peak(|second| second % 60 == 0), 90.0);
        assert_eq!(peak(|second| (45..55).contains(&second)), 20.0);
    }
}
