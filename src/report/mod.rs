//! A run, or several side by side, as one HTML page that needs no network and no script, or as CSV.

mod charts;
mod csv;
mod digest;
mod pages;
mod timeline;

use std::io::{self, Write};

pub use charts::power_chart;
pub use csv::Table;
pub use digest::Digest;
pub use pages::{comparison_page, run_page};

use crate::history::History;

pub(crate) const STYLE: &str = include_str!("style.css");

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    Html,
    Csv,
}

/// `only` is for CSV, and `title` for a page.
pub fn write(
    out: &mut dyn Write,
    format: Format,
    only: Option<Table>,
    title: &str,
    history: &History<'_>,
) -> io::Result<()> {
    match format {
        Format::Html => out.write_all(run_page(title, &Digest::of(history).map_err(io::Error::other)?).as_bytes()),
        Format::Csv => csv::write_csv(out, history, only),
    }
}

/// How far a figure is above the least of `all`, such as "+12.5%".
pub fn over_best(figure: f64, all: impl Iterator<Item = f64>) -> String {
    let best = all.fold(figure, f64::min);
    match (figure > best, best > 0.0) {
        (true, true) => format!("+{:.1}%", 100.0 * (figure / best - 1.0)),
        (false, true) => "best".into(),
        (_, false) => "-".into(),
    }
}
