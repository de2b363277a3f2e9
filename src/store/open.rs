//! Making, locking, checking and migrating the state folder.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io;
use std::ops::RangeInclusive;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use anyhow::anyhow;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags};
use rusqlite_migration::{M, Migrations};
use rustix::fs::Access;

use super::error::Result;
use super::migrations::MIGRATIONS;
use super::reserve::Reserve;
use super::{Store, StoreError};
use crate::{atomic_file, disk};

const APPLICATION_ID: i32 = i32::from_be_bytes(*b"watt");
const DATABASE: &str = "state.db";
const LOCK: &str = "lock";
const LOG: &str = "state.db-wal";
/// A launch changes a few bytes on each of seven pages, and the log takes each page whole.
const PAGE_BYTES: u32 = 1024;
/// The write-ahead log is emptied at the upper size, or sooner on a small disk.
const LOG_BYTES: RangeInclusive<u64> = 64 << 10..=4 << 20;

/// What a commit must survive.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Durability {
    /// Enough where the tasks go down with this machine.
    KilledProcess,
    PowerLoss,
}

impl Store {
    /// Opens a state folder as its one writer. It is made if there is none, and migrated if it has an earlier format.
    pub fn open(folder: &Path) -> Result<Self> {
        open_for_writing(folder, MIGRATIONS).map_err(|error| match error {
            StoreError::Unavailable(_) if disk::is_full(folder) => StoreError::Unavailable(anyhow!(disk::full(folder))),
            error => error,
        })
    }

    /// The same, but a folder that has no database is an error.
    pub(crate) fn open_existing(folder: &Path) -> Result<Self> {
        Self::read(folder).map(drop).and_then(|()| Self::open(folder))
    }

    /// Opens a state folder for reading, beside its writer if it has one.
    pub fn read(folder: &Path) -> Result<Self> {
        match open_for_reading(folder, MIGRATIONS) {
            Err(StoreError::Unavailable(_)) if disk::is_full(folder) => open_copy(folder, MIGRATIONS),
            opened => opened,
        }
    }

    /// Whether a state folder has a writer.
    pub(crate) fn is_in_use(folder: &Path) -> bool {
        File::open(folder.join(LOCK)).is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// An empty store that is kept nowhere.
    pub fn in_memory() -> Result<Self> {
        Ok(Self::of(blank(MIGRATIONS)?))
    }

    pub(crate) fn set_durability(&self, durability: Durability) -> Result<()> {
        let level = if durability == Durability::PowerLoss { "FULL" } else { "NORMAL" };
        Ok(self.db.pragma_update(None, "synchronous", level)?)
    }

    /// Makes every write fail, or work again, as a disk that fills and is cleared does. For fault tests.
    pub fn set_writable(&self, writable: bool) -> Result<()> {
        Ok(self.db.pragma_update(None, "query_only", !writable)?)
    }
}

fn open_for_writing(folder: &Path, migrations: &[M<'_>]) -> Result<Store> {
    let unavailable = |error: io::Error| StoreError::Unavailable(anyhow!("{}: {error}", folder.display()));
    DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(unavailable)?;
    let lock = File::options().write(true).create(true).truncate(false).mode(0o600).open(folder.join(LOCK));
    let lock = lock.map_err(unavailable)?;
    lock.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => StoreError::InUse(folder.into()),
        TryLockError::Error(error) => unavailable(error),
    })?;

    let path = folder.join(DATABASE);
    if !path.exists() {
        // The file appears whole or not at all, so one that is empty or cut short is known to be damaged.
        atomic_file::write(&path, &blank(migrations)?.serialize(rusqlite::MAIN_DB)?).map_err(unavailable)?;
    }
    if disk::is_full(folder) {
        Reserve::make_room_to_open(folder);
    }
    let (mut db, _) = connect(&path, OpenFlags::SQLITE_OPEN_READ_WRITE, migrations)?;
    let verdict: String = db.query_row("PRAGMA quick_check(1)", [], |row| row.get("quick_check"))?;
    if verdict != "ok" {
        return Err(StoreError::Damaged(anyhow!(verdict.replace('\n', " "))));
    }
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
    db.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")?;
    Migrations::from_slice(migrations).to_latest(&mut db)?;
    db.pragma_update(None, "foreign_keys", true)?;
    let reserve = Reserve::open(folder).map_err(unavailable)?;
    let log_bytes = reserve.spare().clamp(*LOG_BYTES.start(), *LOG_BYTES.end()).cast_signed();
    // A database keeps the size of page with which it was made.
    let page_bytes: i64 = db.pragma_query_value(None, "page_size", |row| row.get("page_size"))?;
    db.pragma_update(None, "wal_autocheckpoint", log_bytes / page_bytes)?;
    db.pragma_update(None, "journal_size_limit", 2 * log_bytes)?;
    Ok(Store { _lock: Some(lock), reserve: Some(reserve), ..Store::of(db) })
}

fn open_for_reading(folder: &Path, migrations: &[M<'_>]) -> Result<Store> {
    let path = folder.join(DATABASE);
    if matches!(path.try_exists(), Ok(false)) {
        return Err(StoreError::Missing(folder.into()));
    }
    if rustix::fs::access(folder, Access::WRITE_OK).is_err() {
        return open_copy(folder, migrations);
    }
    let (db, format) = connect(&path, OpenFlags::SQLITE_OPEN_READ_ONLY, migrations)?;
    if format < migrations.len() {
        // Only a writer can migrate it. This connection sees the new format from its next query on.
        open_for_writing(folder, migrations)?;
    }
    Ok(Store::of(db))
}

/// For an archive or a full disk. Even a reader writes beside the database, and an earlier format must be migrated.
fn open_copy(folder: &Path, migrations: &[M<'_>]) -> Result<Store> {
    let copy_files = || {
        let copy = tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir()?;
        for name in [DATABASE, LOG].into_iter().filter(|name| folder.join(name).exists()) {
            io::copy(&mut File::open(folder.join(name))?, &mut File::create(copy.path().join(name))?)?;
        }
        io::Result::Ok(copy)
    };
    let copy = copy_files().map_err(|error| StoreError::Unavailable(anyhow!("{}: {error}", folder.display())))?;
    let store = open_for_reading(copy.path(), migrations)?;
    Ok(Store { _copy: Some(copy), ..store })
}

fn blank(migrations: &[M<'_>]) -> Result<Connection> {
    let mut db = Connection::open_in_memory()?;
    db.pragma_update(None, "page_size", PAGE_BYTES)?;
    db.pragma_update(None, "application_id", APPLICATION_ID)?;
    Migrations::from_slice(migrations).to_latest(&mut db)?;
    Ok(db)
}

/// Gives the database with its format.
fn connect(path: &Path, access: OpenFlags, migrations: &[M<'_>]) -> Result<(Connection, usize)> {
    // SQLite would take an empty file for a new database, and delete the log beside it.
    if fs::metadata(path).is_ok_and(|file| file.len() == 0) {
        return Err(StoreError::Damaged(anyhow!("{} is empty", path.display())));
    }
    let db = Connection::open_with_flags(path, access | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    // Closing would otherwise write to a file that we refuse.
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    let number = |name| db.pragma_query_value(None, name, |row| row.get::<_, i32>(name));
    match (number("application_id")?, usize::try_from(number("user_version")?)) {
        (APPLICATION_ID, Ok(found)) if found > migrations.len() => {
            Err(StoreError::Newer { found, known: migrations.len() })
        }
        (APPLICATION_ID, Ok(format @ 1..)) => Ok((db, format)),
        _ => Err(StoreError::Damaged(anyhow!("{} is not a wattpack database", path.display()))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::input::Source;
    use crate::store::NewRun;
    use crate::units::Time;

    fn folder_with_a_run() -> tempfile::TempDir {
        let folder = tempfile::tempdir().unwrap();
        let source = Source { name: "w.json".into(), text: "[]".into() };
        Store::open(folder.path()).unwrap().create_run(NewRun::of(&source, "", "", Time(7))).unwrap();
        folder
    }

    fn followed_by(sql: &'static str) -> Vec<M<'static>> {
        [MIGRATIONS, &[M::up(sql)]].concat()
    }

    #[test]
    fn a_reader_migrates_an_earlier_format_which_an_older_release_then_refuses() {
        let folder = folder_with_a_run();
        let store = open_for_reading(folder.path(), &followed_by("ALTER TABLE runs ADD COLUMN later TEXT DEFAULT 'x'"))
            .unwrap();
        assert_eq!(store.run(None).unwrap().unwrap().started, Time(7));
        assert_eq!(store.one("SELECT * FROM runs", [], |row| row.get::<String>("later")).unwrap(), "x");
        assert!(matches!(Store::read(folder.path()), Err(StoreError::Newer { .. })));
    }

    #[test]
    fn a_migration_that_fails_leaves_the_state_as_it_was() {
        let folder = folder_with_a_run();
        assert!(open_for_writing(folder.path(), &followed_by("DELETE FROM workloads; DROP TABLE missing")).is_err());
        assert_eq!(Store::open(folder.path()).unwrap().source(1).unwrap().name, "w.json");
    }
}
