//! Runs and all that happened in them, in SQLite.

mod open;
mod rows;

use std::fs::File;
use std::path::PathBuf;

use rusqlite::{Connection, ErrorCode, OptionalExtension, params};

pub use open::{Durability, FORMAT_VERSION};

use self::rows::Json;
use crate::cluster::Identity;
use crate::engine::{Attempt, AttemptId, Instance, RecentUse, Record, Run, Runtime, Saved, Standing};
use crate::input::Source;
use crate::placement::RunId;
use crate::power::Level;
use crate::units::Time;
use crate::workload::Workload;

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

#[derive(Debug, Clone, PartialEq)]
pub struct RunInfo {
    pub id: RunId,
    pub file: String,
    /// The master's address without any password, or nothing for this machine.
    pub cluster: String,
    /// The caller's own, for resuming.
    pub settings: String,
    pub retry_of: Option<RunId>,
    pub started: Time,
    pub ended: Option<Time>,
}

#[derive(Debug, Clone, Copy)]
pub struct NewRun<'a> {
    pub source: &'a Source,
    pub cluster: &'a str,
    pub settings: &'a str,
    pub retry_of: Option<RunId>,
    pub started: Time,
    pub carried: &'a [Carried],
}

/// A task whose finished instances in an earlier run count as finished in a new one.
#[derive(Debug, Clone, Copy)]
pub struct Carried {
    pub from_run: RunId,
    pub from_task: u32,
    pub to_task: u32,
    pub instances: u32,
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

    pub fn create_run(&mut self, run: NewRun<'_>) -> Result<RunId> {
        let transaction = self.db.transaction()?;
        let id: RunId = transaction.query_row(
            "INSERT INTO runs (cluster, settings, retry_of, started) VALUES (?, ?, ?, ?) RETURNING id",
            params![run.cluster, run.settings, run.retry_of, run.started],
            |row| row.get(0),
        )?;
        transaction.execute("INSERT INTO workloads VALUES (?, ?, ?)", params![id, run.source.name, run.source.text])?;
        for Carried { from_run, from_task, to_task, instances } in run.carried {
            let copy = "INSERT INTO instances SELECT ?, ?, instance, standing, 0, 0, '[]' FROM instances
                        WHERE run = ? AND task = ? AND instance < ? AND standing = ?";
            let finished = Json(Standing::Finished);
            transaction
                .prepare_cached(copy)?
                .execute(params![id, to_task, from_run, from_task, instances, finished])?;
        }
        // Of earlier hosts, only those matter on which an attempt may still run.
        transaction
            .execute(&format!("DELETE FROM hosts WHERE id NOT IN (SELECT host FROM attempts WHERE {LIVE})"), [id])?;
        transaction.commit()?;
        Ok(id)
    }

    /// Lets the instances of an unfinished run that failed, or were not run, start again.
    pub fn reopen(&mut self, run: RunId) -> Result<()> {
        let transaction = self.db.transaction()?;
        transaction.execute("DELETE FROM closures WHERE run = ?", [run])?;
        transaction.execute(
            "UPDATE instances SET standing = ?, failures = 0, launch_failures = '[]'
             WHERE run = ? AND (standing = ? OR standing ->> 'failed' IS NOT NULL)",
            params![Json(Standing::default()), run, Json(Standing::NotRun)],
        )?;
        Ok(transaction.commit()?)
    }

    pub fn set_settings(&mut self, run: RunId, cluster: &str, settings: &str) -> Result<()> {
        self.db.execute("UPDATE runs SET cluster = ?, settings = ? WHERE id = ?", params![cluster, settings, run])?;
        Ok(())
    }

    /// A framework that was not `torn_down` stays ours, for the next run to take over.
    pub fn end_run(&mut self, run: RunId, at: Time, torn_down: bool) -> Result<()> {
        let transaction = self.db.transaction()?;
        transaction.execute("UPDATE runs SET ended = ? WHERE id = ?", params![at, run])?;
        transaction.execute("DELETE FROM identity WHERE ?", [torn_down])?;
        Ok(transaction.commit()?)
    }

    /// The run with this id or, given none, the latest.
    pub fn run(&self, id: Option<RunId>) -> Result<Option<RunInfo>> {
        let select = "SELECT id, file, cluster, settings, retry_of, started, ended FROM runs JOIN workloads ON run = id
                      WHERE id = coalesce(?, id) ORDER BY id DESC LIMIT 1";
        let info = self.db.query_row(select, [id], |row| {
            let (id, file, cluster, settings, retry_of, started, ended) = row.try_into()?;
            Ok(RunInfo { id, file, cluster, settings, retry_of, started, ended })
        });
        Ok(info.optional()?)
    }

    pub fn source(&self, run: RunId) -> Result<Source> {
        let select = "SELECT file, text FROM workloads WHERE run = ?";
        Ok(self.db.query_row(select, [run], |row| Ok(Source { name: row.get(0)?, text: row.get(1)? }))?)
    }

    pub fn workload(&self, run: RunId) -> Result<Workload> {
        Workload::parse(&self.source(run)?).map_err(|error| StoreError::Damaged(error.to_string()))
    }

    /// All that an engine needs to go on with a run.
    pub fn load(&self, id: RunId, workload: &Workload) -> Result<Saved> {
        let snapshot = self.db.unchecked_transaction()?;
        let mut run = Run::new(
            id,
            workload,
            snapshot.query_row("SELECT started FROM runs WHERE id = ?", [id], |row| row.get(0))?,
        );
        let mut all_belong = true;
        self.each_instance(id, |task, index, instance| all_belong &= run.restore_instance(task, index, instance))?;
        self.each("SELECT task, closure FROM closures WHERE run = ?", [id], |row| {
            all_belong &= run.restore_closure(row.get(0)?, row.get::<_, Json<_>>(1)?.0);
            Ok(())
        })?;
        if !all_belong {
            return Err(StoreError::Damaged("a record does not belong to its run's workload".into()));
        }
        let attempts = self.live_attempts(id)?;
        let hosts = self.all("SELECT host FROM hosts", [], |row| Ok(row.get::<_, Json<_>>(0)?.0))?;
        let last_attempt: Option<i64> = snapshot.query_row("SELECT max(id) FROM attempts", [], |row| row.get(0))?;
        Ok(Saved {
            runs: vec![run],
            attempts,
            hosts,
            runtimes: self.runtimes()?,
            uses: self.all("SELECT * FROM uses", [], |row| {
                Ok(RecentUse { project: row.get(0)?, used: row.get::<_, Json<_>>(1)?.0, at: row.get(2)? })
            })?,
            last_attempt: last_attempt.unwrap_or(0) as AttemptId,
        })
    }

    /// The attempts that may still run on a run's cluster.
    pub fn live_attempts(&self, run: RunId) -> Result<Vec<Attempt>> {
        self.all(&format!("SELECT * FROM attempts WHERE {LIVE}"), [run], rows::attempt)
    }

    /// Visits the instances of a run that have been tried, by task and index.
    pub fn each_instance(&self, run: RunId, mut visit: impl FnMut(u32, u32, Instance)) -> Result<()> {
        self.each("SELECT * FROM instances WHERE run = ? ORDER BY task, instance", [run], |row| {
            visit(row.get(1)?, row.get(2)?, rows::instance(row)?);
            Ok(())
        })
    }

    /// Visits a run's attempts in the order of their launch, one at a time, since there may be millions.
    pub fn each_attempt(&self, run: RunId, mut visit: impl FnMut(Attempt)) -> Result<()> {
        let select = "SELECT * FROM attempts WHERE id BETWEEN (SELECT min(id) FROM attempts WHERE run = ?1)
                      AND (SELECT max(id) FROM attempts WHERE run = ?1) AND +run = ?1 ORDER BY id";
        self.each(select, [run], |row| Ok(rows::attempt(row).map(&mut visit)?))
    }

    pub fn finished_instances(&self, run: RunId, task: u32, among_first: u32) -> Result<u32> {
        let count = "SELECT count(*) FROM instances WHERE run = ? AND task = ? AND instance < ? AND standing = ?";
        Ok(self.db.query_row(count, params![run, task, among_first, Json(Standing::Finished)], |row| row.get(0))?)
    }

    /// A task's attempts, in the order of their launch.
    pub fn attempts_of(&self, run: RunId, task: u32) -> Result<Vec<Attempt>> {
        self.all("SELECT * FROM attempts WHERE run = ? AND task = ? ORDER BY id", [run, task], rows::attempt)
    }

    /// Visits the attempt that decided each failed instance.
    pub fn each_failure(&self, run: RunId, mut visit: impl FnMut(Attempt)) -> Result<()> {
        let select = "SELECT attempts.* FROM instances CROSS JOIN attempts ON id = standing ->> 'failed'
                      WHERE instances.run = ? ORDER BY instances.task, instances.instance";
        self.each(select, [run], |row| Ok(rows::attempt(row).map(&mut visit)?))
    }

    pub fn levels(&self, run: RunId) -> Result<Vec<Level>> {
        self.all("SELECT level FROM levels WHERE run = ? ORDER BY at", [run], |row| Ok(row.get::<_, Json<_>>(0)?.0))
    }

    /// What all runs have learned.
    pub fn runtimes(&self) -> Result<Vec<Runtime>> {
        self.all("SELECT * FROM runtimes", [], rows::runtime)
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

/// Attempts that may still run on the cluster of run `?1`. An unreachable one outlasts its own run.
const LIVE: &str = "attempts.ended IS NULL
    AND run IN (SELECT id FROM runs WHERE id <= ?1 AND cluster = (SELECT cluster FROM runs WHERE id = ?1))";
