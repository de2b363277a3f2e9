//! Making, locking and checking the state folder.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags};

use super::{Result, Store, StoreError};

pub const FORMAT_VERSION: i32 = 1;
const APPLICATION_ID: i32 = i32::from_be_bytes(*b"watt");
const DATABASE: &str = "state.db";

/// What a commit must survive.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    /// Enough where the tasks go down with this machine.
    KilledProcess,
    PowerLoss,
}

impl Store {
    /// Opens a state folder as its one writer, and makes it if there is none.
    pub fn open(folder: &Path) -> Result<Self> {
        let unavailable = |error: io::Error| StoreError::Unavailable(format!("{}: {error}", folder.display()));
        DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(unavailable)?;
        let lock = private_file(&folder.join("lock")).map_err(unavailable)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => StoreError::InUse(folder.into()),
            TryLockError::Error(error) => unavailable(error),
        })?;
        let path = folder.join(DATABASE);
        if !path.exists() {
            create(&path).map_err(unavailable)?;
        }
        let db = connect(&path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        let verdict: String = db.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
        if verdict != "ok" {
            return Err(StoreError::Damaged(verdict.replace('\n', " ")));
        }
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
        db.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON")?;
        Ok(Self { db, _lock: Some(lock) })
    }

    /// Opens a state folder for reading, beside its writer if it has one.
    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(DATABASE);
        match path.try_exists() {
            Ok(false) => Err(StoreError::Missing(folder.into())),
            _ => Ok(Self { db: connect(&path, OpenFlags::SQLITE_OPEN_READ_ONLY)?, _lock: None }),
        }
    }

    pub fn in_memory() -> Result<Self> {
        Ok(Self { db: blank()?, _lock: None })
    }

    pub fn set_durability(&self, durability: Durability) -> Result<()> {
        let level = if durability == Durability::PowerLoss { "FULL" } else { "NORMAL" };
        Ok(self.db.pragma_update(None, "synchronous", level)?)
    }

    /// Makes every write fail, or work again, as a disk that fills and is cleared does. For fault tests.
    #[doc(hidden)]
    pub fn set_writable(&self, writable: bool) -> Result<()> {
        Ok(self.db.pragma_update(None, "query_only", !writable)?)
    }
}

fn private_file(path: &Path) -> io::Result<File> {
    File::options().write(true).create(true).truncate(false).mode(0o600).open(path)
}

fn blank() -> rusqlite::Result<Connection> {
    let db = Connection::open_in_memory()?;
    db.execute_batch(include_str!("schema.sql"))?;
    db.pragma_update(None, "application_id", APPLICATION_ID)?;
    db.pragma_update(None, "user_version", FORMAT_VERSION)?;
    Ok(db)
}

/// The file appears whole or not at all, so one that is empty or cut short is known to be damaged.
fn create(path: &Path) -> io::Result<()> {
    let draft = path.with_extension("new");
    let file = private_file(&draft)?;
    file.set_len(0)?;
    let mut db = blank().map_err(io::Error::other)?;
    io::Write::write_all(&mut &file, &db.serialize(rusqlite::MAIN_DB).map_err(io::Error::other)?)?;
    file.sync_all()?;
    fs::rename(&draft, path)?;
    path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
}

fn connect(path: &Path, access: OpenFlags) -> Result<Connection> {
    // SQLite would take an empty file for a new database, and delete the log beside it.
    if fs::metadata(path).is_ok_and(|file| file.len() == 0) {
        return Err(StoreError::Damaged(format!("{} is empty", path.display())));
    }
    let db = Connection::open_with_flags(path, access | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    // Closing would otherwise write to a file that we refuse.
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    let number = |name| db.pragma_query_value(None, name, |row| row.get::<_, i32>(0));
    match (number("application_id")?, number("user_version")?) {
        (APPLICATION_ID, FORMAT_VERSION) => Ok(db),
        (APPLICATION_ID, version) if version > FORMAT_VERSION => Err(StoreError::Newer(version)),
        _ => Err(StoreError::Damaged(format!("{} is not a wattpack database", path.display()))),
    }
}
