//! Other people's text, made safe to print.

use unicode_normalization::UnicodeNormalization;

/// The text on one line, with control characters escaped so that it cannot steer a terminal.
pub(crate) fn printable(text: &str) -> String {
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
pub(crate) fn abridged(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some((end, _)) => printable(&text[..end]) + "…",
        None => printable(text),
    }
}

/// A name or a value as a message quotes it.
pub(crate) fn quoted(text: &str) -> String {
    format!("\"{}\"", abridged(text, 80))
}

/// A "did you mean" for the known word nearest to a misspelt one, or nothing if none is near.
pub(crate) fn suggestion<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let word: String = word.to_lowercase().chars().take(80).collect();
    known
        .into_iter()
        .map(|candidate| (strsim::jaro_winkler(&word, &candidate.to_lowercase()), candidate))
        .filter(|(likeness, _)| *likeness >= 0.75)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map_or_else(String::new, |(_, nearest)| format!(": did you mean {}?", quoted(nearest)))
}

/// Normalises a name, so that names match if they differ only in case, Unicode form or trailing punctuation.
pub(crate) fn folded(name: &str) -> String {
    name.nfkc().collect::<String>().to_lowercase().trim_end_matches(['.', ',', ';']).to_owned()
}

/// An error that is kept or passed on, with its source.
pub(crate) type SharedError = std::sync::Arc<dyn std::error::Error + Send + Sync>;

pub(crate) fn shared(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> SharedError {
    error.into().into()
}

/// An error with each of its causes.
pub(crate) fn with_causes(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string) {
        // Many errors repeat their source in their own words.
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

/// A word that a shell reads back as it is.
pub(crate) fn shell_word(word: &str) -> String {
    printable(&shlex::try_quote(word).unwrap_or_default())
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
