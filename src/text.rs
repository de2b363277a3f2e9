//! Other people's text, made safe to print.

use unicode_normalization::UnicodeNormalization;

/// The text on one line, with control characters escaped so that it cannot steer a terminal.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() && character != '\t' {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// [`printable`], cut to `most` characters.
pub fn abridged(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some((end, _)) => printable(&text[..end]) + "…",
        None => printable(text),
    }
}

/// A name or a value as a message quotes it.
pub fn quoted(text: &str) -> String {
    format!("\"{}\"", abridged(text, 80))
}

/// A "did you mean" for the known word nearest to a misspelt one, or nothing if none is near.
pub fn suggestion<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let word: String = word.to_lowercase().chars().take(80).collect();
    known
        .into_iter()
        .map(|candidate| (strsim::jaro_winkler(&word, &candidate.to_lowercase()), candidate))
        .filter(|(likeness, _)| *likeness >= 0.75)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map_or_else(String::new, |(_, nearest)| format!(": did you mean {}?", quoted(nearest)))
}

/// The same for names that differ only as typing does: in case, in Unicode form, or by a stop at the end.
pub fn folded(name: &str) -> String {
    name.nfkc().collect::<String>().to_lowercase().trim_end_matches(['.', ',', ';']).to_owned()
}

/// An error with each of its causes.
pub fn with_causes(error: &dyn std::error::Error) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_sequences_stay_text() {
        assert_eq!(printable("é\u{1b}[2J\n"), "é\\u{1b}[2J\\n");
        assert_eq!(abridged("ééé", 2), "éé…");
    }

    #[test]
    fn only_near_words_are_suggested() {
        assert_eq!(suggestion("Wats", ["ram", "watts"]), ": did you mean \"watts\"?");
        assert_eq!(suggestion("zzz", ["ram", "watts"]), "");
    }
}
