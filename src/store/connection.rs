//! The database, and the few ways in which it is asked.

use std::fs::File;

use foldhash::HashMap;
use rusqlite::{Connection, Params};

use super::error::Result;
use super::rows::NamedRow;
use super::write::write;
use crate::engine::Record;

/// A state folder's database. It has one writer at a time, and any number of readers.
pub struct Store {
    pub(super) db: Connection,
    /// Held by the one writer.
    pub(super) _lock: Option<File>,
}

impl Store {
    /// Stores all of the records, or none.
    pub fn commit(&mut self, records: &[Record]) -> Result<()> {
        let transaction = self.db.transaction()?;
        for record in records {
            write(&transaction, record)?;
        }
        Ok(transaction.commit()?)
    }

    /// Visits the rows of a query one at a time, since there may be millions.
    pub(super) fn each(
        &self,
        select: &str,
        params: impl Params,
        mut visit: impl FnMut(&NamedRow<'_>) -> rusqlite::Result<()>,
    ) -> Result<()> {
        let mut statement = self.db.prepare_cached(select)?;
        let columns: HashMap<_, _> = statement.column_names().map(String::from).zip(0..).collect();
        let mut rows = statement.query(params)?;
        while let Some(row) = rows.next()? {
            visit(&NamedRow { row, columns: &columns })?;
        }
        Ok(())
    }

    pub(super) fn all<T>(
        &self,
        select: &str,
        params: impl Params,
        mut read: impl FnMut(&NamedRow<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        let mut all = Vec::new();
        self.each(select, params, |row| read(row).map(|value| all.push(value)))?;
        Ok(all)
    }

    /// For a query that has at most one row.
    pub(super) fn optional<T>(
        &self,
        select: &str,
        params: impl Params,
        read: impl FnMut(&NamedRow<'_>) -> rusqlite::Result<T>,
    ) -> Result<Option<T>> {
        Ok(self.all(select, params, read)?.pop())
    }

    /// For a query that has exactly one row.
    pub(super) fn one<T>(
        &self,
        select: &str,
        params: impl Params,
        read: impl FnMut(&NamedRow<'_>) -> rusqlite::Result<T>,
    ) -> Result<T> {
        Ok(self.optional(select, params, read)?.ok_or(rusqlite::Error::QueryReturnedNoRows)?)
    }
}
