//! Tables that fit a terminal.

use std::io;

use textwrap::core::display_width;
use textwrap::{Options, WordSplitter};

const DEFAULT_WIDTH: usize = 80;
const GAP: usize = 2;
/// A last column that would have to be narrower than this goes under each row.
const MIN_TEXT_WIDTH: usize = 28;
/// A column is made narrower than its words only if nothing else will do.
const MIN_WIDTH: usize = 8;
const INDENT: &str = "    ";

pub(super) fn table<const N: usize>(head: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let terminal = rustix::termios::tcgetwinsize(io::stdout()).ok();
    let chosen = std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
    let width = chosen.or(terminal.map(|size| size.ws_col.into())).filter(|&width| width >= 40);
    let rows: Vec<_> = std::iter::once(head.map(String::from)).chain(rows).map(Vec::from).collect();
    lay_out(&rows, width.unwrap_or(DEFAULT_WIDTH))
}

fn wrapped(text: &str, width: usize) -> Vec<String> {
    textwrap::wrap(text, Options::new(width.max(1)).word_splitter(WordSplitter::NoHyphenation))
        .into_iter()
        .map(Into::into)
        .collect()
}

/// The first row is the head.
fn lay_out(rows: &[Vec<String>], width: usize) -> String {
    let columns = rows[0].len();
    let widest = |column: usize, at: &[char]| {
        rows.iter().flat_map(|row| row[column].split(at)).map(display_width).max().unwrap_or(0)
    };
    let total = |widths: &[usize]| widths.iter().sum::<usize>() + GAP * (widths.len() - 1);
    let mut widths: Vec<_> = (0..columns).map(|column| widest(column, &['\n'])).collect();
    let is_text = widths[columns - 1] > MIN_TEXT_WIDTH;
    let goes_below = is_text && total(&widths[..columns - 1]) + GAP + MIN_TEXT_WIDTH > width;
    if goes_below {
        widths.pop();
    }
    for floors in [(0..columns).map(|column| widest(column, &['\n', ' '])).collect(), vec![MIN_WIDTH; columns]] {
        while total(&widths) > width
            && let Some(column) = (0..widths.len()).filter(|&at| widths[at] > floors[at]).max_by_key(|&at| widths[at])
        {
            widths[column] -= 1;
        }
    }

    let mut lines = Vec::new();
    for (number, row) in rows.iter().enumerate() {
        let cells: Vec<_> = row.iter().zip(&widths).map(|(text, &width)| wrapped(text, width)).collect();
        for at in 0..cells.iter().map(Vec::len).max().unwrap_or(0) {
            let mut line = String::new();
            for (cell, width) in cells.iter().zip(&widths) {
                let text = cell.get(at).map_or("", String::as_str);
                line += text;
                line += &" ".repeat((width + GAP).saturating_sub(display_width(text)));
            }
            lines.push(line.trim_end().to_owned());
        }
        if goes_below && number > 0 && !row[columns - 1].is_empty() {
            lines.extend(wrapped(&row[columns - 1], width - INDENT.len()).iter().map(|line| format!("{INDENT}{line}")));
        }
    }
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn laid_out(name: &str, width: usize) -> String {
        let why = "power budget: needs 70 W, and 40 W of 100 W is left";
        lay_out(&[["TASK", "WAIT", "WHY"], [name, "2", why]].map(|row| row.map(String::from).into()), width)
    }

    #[test]
    fn text_wraps_at_words_beside_its_row_or_else_under_it() {
        assert_eq!(
            laid_out("模型", 44),
            "TASK  WAIT  WHY\n模型  2     power budget: needs 70 W, and 40\n            W of 100 W is left"
        );
        assert_eq!(
            laid_out("a-task-with-a-long-name", 44),
            "TASK                     WAIT\na-task-with-a-long-name  2\n    power budget: needs 70 W, and 40 W of\n    100 W is left"
        );
        assert!(laid_out(&"x".repeat(99), 44).lines().all(|line| line.len() <= 44));
    }
}
