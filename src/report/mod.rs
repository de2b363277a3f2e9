//! A run, or several side by side, as one HTML page that needs no network and no script, or as CSV.

mod charts;
mod csv;
mod digest;
mod pages;
mod timeline;

pub use csv::{Table, write_csv};
pub use digest::Digest;
pub use pages::{comparison_page, run_page};

/// How far a figure is above the least of `all`, such as "+12.5%".
pub fn over_best(figure: f64, all: impl Iterator<Item = f64>) -> String {
    let best = all.fold(figure, f64::min);
    match (figure > best, best > 0.0) {
        (true, true) => format!("+{:.1}%", 100.0 * (figure / best - 1.0)),
        (false, true) => "best".into(),
        (_, false) => "-".into(),
    }
}
