//! Why the state cannot be used.

use std::path::PathBuf;

use rusqlite::ErrorCode;

/// Why the state cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// This folder has another writer.
    #[error("another wattpack is using {}: wait for it, look at it with `wattpack status`, or pass another --state", .0.display())]
    InUse(PathBuf),
    /// This folder has no database.
    #[error("there is no run in {}", .0.display())]
    Missing(PathBuf),
    /// What is stored makes no sense.
    #[error("the state is damaged, and has been left as it is: {0}. Restore it from a copy, or pass another --state")]
    Damaged(#[source] anyhow::Error),
    /// A later release has written it.
    #[error(
        "the state has format {found}, from a newer wattpack, and has been left as it is. This one reads format {known}"
    )]
    Newer {
        /// Its format.
        found: usize,
        /// The latest format that this release knows.
        known: usize,
    },
    /// It may work later, as when a full disk is cleared.
    #[error("the state cannot be read or written: {0}")]
    Unavailable(#[source] anyhow::Error),
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        use ErrorCode::{ConstraintViolation, DatabaseCorrupt, NotADatabase, Unknown};
        match error.sqlite_error_code() {
            None | Some(DatabaseCorrupt | NotADatabase | ConstraintViolation | Unknown) => Self::Damaged(error.into()),
            Some(_) => Self::Unavailable(error.into()),
        }
    }
}

impl From<rusqlite_migration::Error> for StoreError {
    fn from(error: rusqlite_migration::Error) -> Self {
        match error {
            rusqlite_migration::Error::RusqliteError { err, .. } => err.into(),
            other => Self::Damaged(other.into()),
        }
    }
}

pub(super) type Result<T> = std::result::Result<T, StoreError>;
