//! The secret that a client must show.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use subtle::ConstantTimeEq;

use crate::input::{InputError, Source};

#[derive(Clone)]
pub struct Token(String);

impl Token {
    pub fn read(path: &Path) -> Result<Self, InputError> {
        let Source { name, text } = Source::read(path)?;
        match text.trim() {
            token if !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()) => Ok(Self(token.into())),
            _ => Err(InputError { file: name, line: None, cause: "holds no token, which is one word in ASCII".into() }),
        }
    }

    /// Writes a random one that only its owner can read, unless the file is there.
    pub fn make(path: &Path) -> io::Result<()> {
        if path.exists() {
            return Ok(());
        }
        let (mut secret, draft) = ([0; 32], path.with_extension("new"));
        getrandom::fill(&mut secret).map_err(io::Error::other)?;
        let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        writeln!(file, "{}", secret.map(|byte| format!("{byte:02x}")).concat())?;
        file.sync_all()?;
        fs::rename(draft, path)
    }

    pub fn is_shown_in(&self, headers: &HeaderMap) -> bool {
        let shown = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        shown.is_some_and(|(scheme, token)| {
            scheme.eq_ignore_ascii_case("bearer") && token.trim().as_bytes().ct_eq(self.0.as_bytes()).into()
        })
    }
}

impl From<Token> for super::Login {
    fn from(token: Token) -> Self {
        Self::Bearer(token.0)
    }
}
