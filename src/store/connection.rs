//! The database, and the few ways in which it is asked.

use std::fs::File;

use foldhash::HashMap;
use rusqlite::{Connection, Params, Rows};
use tempfile::TempDir;

use super::error::{Result, StoreError};
use super::reserve::Reserve;
use super::rows::NamedRow;
use super::write::write;
use crate::engine::Record;

/// A state folder's database. It has one writer at a time, and any number of readers.
pub struct Store {
    pub(super) db: Connection,
    /// Held by the one writer.
    pub(super) _lock: Option<File>,
    pub(super) reserve: Option<Reserve>,
    /// Where the database has been copied to, if its own folder cannot be written.
    pub(super) _copy: Option<TempDir>,
}

impl Store {
    pub(super) fn of(db: Connection) -> Self {
        Self { db, _lock: None, reserve: None, _copy: None }
    }

    /// Stores all of the records, or none.
    pub fn commit(&mut self, records: &[Record]) -> Result<()> {
        let mut outcome = self.try_commit(records);
        let mut may_have_room = true;
        while may_have_room && matches!(outcome, Err(StoreError::Unavailable(_))) {
            // After a checkpoint the log is written from its start again, and so needs no more space.
            let _ = self.db.execute_batch("PRAGMA wal_checkpoint(PASSIVE)");
            outcome = self.try_commit(records);
            may_have_room = outcome.is_err() && self.reserve.as_ref().is_some_and(Reserve::shrink);
        }
        if let Some(reserve) = self.reserve.as_mut().filter(|reserve| reserve.is_released) {
            reserve.fill();
        }
        outcome
    }

    fn try_commit(&mut self, records: &[Record]) -> Result<()> {
        let transaction = self.db.transaction()?;
        for record in records {
            write(&transaction, record)?;
        }
        Ok(transaction.commit()?)
    }

    /// Lets commits use the space that is kept back, for as long as the disk is nearly full.
    pub(crate) fn release_reserve(&mut self) {
        if let Some(reserve) = &mut self.reserve {
            reserve.is_released = true;
        }
    }

    /// Visits the rows of a query one at a time, since there may be millions.
    pub(super) fn each(
        &self,
        select: &str,
        params: impl Params,
        mut visit: impl FnMut(&NamedRow<'_>) -> rusqlite::Result<()>,
    ) -> Result<()> {
        let mut statement = self.db.prepare_cached(select)?;
        Ok(visit_rows(statement.query(params)?, &mut visit)?)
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

fn visit_rows(
    mut rows: Rows<'_>,
    visit: &mut dyn FnMut(&NamedRow<'_>) -> rusqlite::Result<()>,
) -> rusqlite::Result<()> {
    let names = rows.as_ref().into_iter().flat_map(|statement| statement.column_names());
    let columns: HashMap<_, _> = names.map(String::from).zip(0..).collect();
    while let Some(row) = rows.next()? {
        visit(&NamedRow { row, columns: &columns })?;
    }
    Ok(())
}
