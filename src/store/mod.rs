//! Runs and all that happened in them, in SQLite.

mod attempts;
mod fetched;
mod load;
mod open;
mod rows;
mod runs;

use std::fs::File;
use std::path::PathBuf;

use rusqlite::{Connection, ErrorCode};

pub use open::{Durability, FORMAT_VERSION};
pub use runs::{Carried, NewRun, RunInfo, Served, place};

use crate::cluster::Identity;
use crate::engine::Record;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("another wattpack is using {}: wait for it, look at it with `wattpack status`, or pass another --state", .0.display())]
    InUse(PathBuf),
    #[error("there is no run in {}", .0.display())]
    Missing(PathBuf),
    #[error("the state is damaged, and has been left as it is: {0}. Restore it from a copy, or pass another --state")]
    Damaged(String),
    #[error(
        "the state has format {0}, from a newer wattpack, and has been left as it is. This one reads format {FORMAT_VERSION}"
    )]
    Newer(i32),
    /// It may work later, as when a full disk is cleared.
    #[error("the state cannot be read or written: {0}")]
    Unavailable(String),
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        use ErrorCode::{ConstraintViolation, DatabaseCorrupt, NotADatabase, Unknown};
        match error.sqlite_error_code() {
            None | Some(DatabaseCorrupt | NotADatabase | ConstraintViolation | Unknown) => {
                Self::Damaged(error.to_string())
            }
            Some(_) => Self::Unavailable(error.to_string()),
        }
    }
}

type Result<T> = std::result::Result<T, StoreError>;

pub struct Store {
    db: Connection,
    /// Held by the one writer.
    _lock: Option<File>,
}

impl Store {
    /// Stores all of the records, or none.
    pub fn commit(&mut self, records: &[Record]) -> Result<()> {
        let transaction = self.db.transaction()?;
        records.iter().try_for_each(|record| rows::write(&transaction, record))?;
        Ok(transaction.commit()?)
    }

    /// Who we are to the cluster. `fresh_tag` is taken if we are nobody yet.
    pub fn identity(&mut self, fresh_tag: &str) -> Result<Identity> {
        self.db.execute("INSERT OR IGNORE INTO identity (only, tag) VALUES (1, ?)", [fresh_tag])?;
        Ok(self.db.query_row("SELECT tag, framework FROM identity", [], |row| {
            Ok(Identity { tag: row.get(0)?, framework: row.get(1)?, must_be_known: false })
        })?)
    }

    /// For a framework that has been torn down.
    pub fn drop_identity(&mut self) -> Result<()> {
        Ok(self.db.execute("DELETE FROM identity", []).map(drop)?)
    }

    fn all<T>(
        &self,
        select: &str,
        params: impl rusqlite::Params,
        read: impl FnMut(&rusqlite::Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        Ok(self.db.prepare_cached(select)?.query_map(params, read)?.collect::<rusqlite::Result<_>>()?)
    }

    fn each(
        &self,
        select: &str,
        params: impl rusqlite::Params,
        mut visit: impl FnMut(&rusqlite::Row<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut statement = self.db.prepare_cached(select)?;
        let mut rows = statement.query(params)?;
        while let Some(row) = rows.next()? {
            visit(row)?;
        }
        Ok(())
    }
}
