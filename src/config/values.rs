//! Reading the values of settings.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::error::{Result, usage};
use crate::input::Source;
use crate::web::Tls;

/// A list, which a file may also give as one string.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(from = "OneOrMany")]
pub struct Strings(pub Vec<String>);

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string or a list of strings")]
enum OneOrMany {
    One(String),
    Number(u64),
    Many(Vec<String>),
}

impl From<OneOrMany> for Strings {
    fn from(written: OneOrMany) -> Self {
        match written {
            OneOrMany::One(one) => Self(vec![one]),
            OneOrMany::Number(number) => Self(vec![number.to_string()]),
            OneOrMany::Many(many) => Self(many),
        }
    }
}

/// The content of a PEM file, if one is named.
pub(crate) fn pem(path: &Option<PathBuf>) -> Result<Option<Vec<u8>>> {
    Ok(path.as_deref().map(|path| Source::read(path).map(|file| file.text.into_bytes())).transpose()?)
}

/// From `--tls-cert` and `--tls-key`.
pub(crate) fn tls(chain: Option<PathBuf>, key: Option<PathBuf>) -> Result<Option<Tls>> {
    Ok(both(chain, key, "--tls-cert and --tls-key")?.map(|(chain, key)| Tls { chain, key }))
}

/// Two settings that go together. `flags` names them.
pub(super) fn both<A, B>(first: Option<A>, second: Option<B>, flags: &str) -> Result<Option<(A, B)>> {
    if first.is_some() != second.is_some() {
        return Err(usage!("{flags} go together"));
    }
    Ok(first.zip(second))
}
