//! Writing results to stdout.

use std::io::{self, BufWriter, Write};

use comfy_table::{Table, presets};
use serde::Serialize;

use super::failure::Failure;
use crate::power::Load;
use crate::units::Watts;

/// A reader that has had enough, as `head` has, is no failure.
pub fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), Failure> {
    let mut out = BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::unusable(format!("the result cannot be written: {error}")))
        }
        _ => Ok(()),
    }
}

pub fn json(result: &impl Serialize) -> Result<(), Failure> {
    print(|out| {
        serde_json::to_writer(&mut *out, result)?;
        writeln!(out)
    })
}

pub fn table<const N: usize>(head: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(head).add_rows(rows);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

/// Such as "90 W of 100 W".
pub fn draw(watts: Watts, budget: Option<Watts>) -> String {
    budget.map_or_else(|| watts.to_string(), |budget| format!("{watts} of {budget}"))
}

pub fn load(load: Load) -> String {
    format!("{} ({})", draw(load.total(), load.budget), load.parts())
}

/// Where a stored run ran.
pub fn place(cluster: &str) -> &str {
    if cluster.is_empty() { "this machine" } else { cluster }
}

/// A word that a shell reads back as it is.
pub fn shell_word(word: &str) -> String {
    crate::text::printable(&shlex::try_quote(word).unwrap_or_default())
}
