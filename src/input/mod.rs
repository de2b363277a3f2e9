//! Reading the files that users write, with errors that point at a line.

mod json;

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

pub(crate) use json::{Document, Fault, Node};

use crate::text::printable;

pub(crate) const MAX_FILE_BYTES: u64 = 256 << 20;
pub(crate) const MAX_NESTING: usize = 32;

/// A fault in a file, and where it is.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub struct InputError {
    /// The file's name.
    pub file: String,
    /// From 1, if the fault has one.
    pub line: Option<usize>,
    /// What is wrong, and what to do.
    pub cause: String,
}

impl fmt::Display for InputError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}, line {line}: {}", printable(&self.file), self.cause),
            None => write!(f, "{}: {}", printable(&self.file), self.cause),
        }
    }
}

/// The text of a file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Source {
    /// What messages call it.
    pub name: String,
    /// Without any byte-order mark.
    pub text: String,
}

impl Source {
    /// Reads a file of up to 256 MiB, as [`decode`](Self::decode) does.
    pub fn read(path: &Path) -> Result<Self, InputError> {
        Self::read_from(path.display().to_string(), File::open(path))
    }

    pub(crate) fn read_from(name: String, opened: io::Result<impl Read>) -> Result<Self, InputError> {
        let mut bytes = Vec::new();
        match opened.and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)) {
            Ok(_) => Self::decode(name, &bytes),
            Err(error) => Err(InputError { file: name, line: None, cause: format!("cannot be read: {error}") }),
        }
    }

    /// Takes UTF-8, or UTF-16 with a byte-order mark.
    pub fn decode(name: String, bytes: &[u8]) -> Result<Self, InputError> {
        if bytes.len() as u64 > MAX_FILE_BYTES {
            let cause = format!("is larger than the limit of {} MiB", MAX_FILE_BYTES >> 20);
            return Err(InputError { file: name, line: None, cause });
        }
        let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
        let source = Self { name, text: text.into_owned() };
        match source.text.find(|character| character == '\0' || malformed && character == '\u{fffd}') {
            Some(offset) => Err(source.error_at(offset, "this is not UTF-8 text: save the file as UTF-8")),
            None => Ok(source),
        }
    }

    /// Its lines that are not blank, without the spaces around them.
    pub(crate) fn filled_lines(&self) -> impl Iterator<Item = &str> {
        self.text.split(['\r', '\n']).map(str::trim).filter(|line| !line.is_empty())
    }

    pub(crate) fn error_at(&self, offset: usize, cause: impl Into<String>) -> InputError {
        let line = 1 + self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
        InputError { file: self.name.clone(), line: Some(line), cause: cause.into() }
    }
}

/// Whether a path stands for a pipe or a terminal, as `/dev/stdin` and a shell's `<(...)` do.
pub(crate) fn is_stream(path: &Path) -> bool {
    path.starts_with("/dev") && !path.starts_with("/dev/shm") || path.starts_with("/proc")
}
