//! Making, finding, ending and pruning runs.

use rusqlite::{Connection, OptionalExtension, Row, params};

use super::rows::{self, Json};
use super::{Result, Store, StoreError};
use crate::engine::{Counts, Record, Standing};
use crate::input::Source;
use crate::placement::RunId;
use crate::units::Time;
use crate::workload::{Project, Workload};

#[derive(Debug, Clone, PartialEq)]
pub struct RunInfo {
    pub id: RunId,
    pub file: String,
    /// The master's address without any password, or nothing for this machine.
    pub cluster: String,
    /// The caller's own, for resuming.
    pub settings: String,
    pub retry_of: Option<RunId>,
    pub served: bool,
    /// The project from whose server it was fetched.
    pub origin: Option<Project>,
    pub started: Time,
    pub ended: Option<Time>,
    /// Once it has ended.
    pub counts: Option<Counts>,
}

impl RunInfo {
    /// Where it ran.
    pub fn place(&self) -> &str {
        place(&self.cluster)
    }
}

/// In words, a cluster as the store names it.
pub fn place(cluster: &str) -> &str {
    if cluster.is_empty() { "this machine" } else { cluster }
}

#[derive(Debug, Clone, Copy)]
pub struct NewRun<'a> {
    pub source: &'a Source,
    pub cluster: &'a str,
    pub settings: &'a str,
    pub retry_of: Option<RunId>,
    pub started: Time,
    pub carried: &'a [Carried],
    /// `None` for a run that has the cluster to itself.
    pub served: Option<Served<'a>>,
}

impl<'a> NewRun<'a> {
    /// One that retries no other, and is not the service's.
    pub fn of(source: &'a Source, cluster: &'a str, settings: &'a str, started: Time) -> Self {
        Self { source, cluster, settings, retry_of: None, started, carried: &[], served: None }
    }
}

/// How a run came to the service.
#[derive(Debug, Clone, Copy, Default)]
pub struct Served<'a> {
    /// A client's, by which a submission that comes twice is known.
    pub key: Option<&'a str>,
    pub origin: Option<&'a str>,
}

/// A task whose finished instances in an earlier run count as finished in a new one.
#[derive(Debug, Clone, Copy)]
pub struct Carried {
    pub from_run: RunId,
    pub from_task: u32,
    pub to_task: u32,
    pub instances: u32,
}

const SELECT: &str = "SELECT id, file, cluster, settings, retry_of, served, origin, started, ended, counts
    FROM runs JOIN workloads ON run = id";

fn info(row: &Row<'_>) -> rusqlite::Result<RunInfo> {
    let (id, file, cluster, settings, retry_of, served, origin, started, ended, counts) = row.try_into()?;
    let counts = Option::map(counts, |Json(counts)| counts);
    Ok(RunInfo { id, file, cluster, settings, retry_of, served, origin, started, ended, counts })
}

pub(super) fn insert(db: &Connection, run: NewRun<'_>) -> rusqlite::Result<RunId> {
    let Served { key, origin } = run.served.unwrap_or_default();
    let insert = "INSERT INTO runs (cluster, settings, retry_of, served, key, origin, started) VALUES (?, ?, ?, ?, ?, ?, ?) RETURNING id";
    let values = params![run.cluster, run.settings, run.retry_of, run.served.is_some(), key, origin, run.started];
    let id: RunId = db.prepare_cached(insert)?.query_row(values, |row| row.get(0))?;
    db.prepare_cached("INSERT INTO workloads VALUES (?, ?, ?)")?.execute(params![
        id,
        run.source.name,
        run.source.text
    ])?;
    for Carried { from_run, from_task, to_task, instances } in run.carried {
        let copy = "INSERT INTO instances SELECT ?, ?, instance, standing, 0, 0, '[]' FROM instances
                    WHERE run = ? AND task = ? AND instance < ? AND standing = ?";
        db.prepare_cached(copy)?.execute(params![
            id,
            to_task,
            from_run,
            from_task,
            instances,
            Json(Standing::Finished)
        ])?;
    }
    rows::add_meter_totals(db, id, -1.0)?;
    Ok(id)
}

impl Store {
    pub fn create_run(&mut self, run: NewRun<'_>) -> Result<RunId> {
        if run.served.is_none() {
            self.forget_idle_hosts(run.cluster)?;
        }
        let transaction = self.db.transaction()?;
        let id = insert(&transaction, run)?;
        // A retry goes on under the budget that its run was last given.
        transaction
            .prepare_cached("DELETE FROM budget WHERE ?")?
            .execute([run.served.is_none() && run.retry_of.is_none()])?;
        transaction.commit()?;
        Ok(id)
    }

    /// For a start with no unfinished run. Of earlier hosts, only those matter on which an attempt may still run.
    pub fn forget_idle_hosts(&mut self, cluster: &str) -> Result<()> {
        let delete = "DELETE FROM hosts WHERE id NOT IN
            (SELECT host FROM attempts WHERE ended IS NULL AND (SELECT cluster FROM runs WHERE id = run) = ?)";
        Ok(self.db.execute(delete, [cluster]).map(drop)?)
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

    /// Makes every unfinished run the service's.
    pub fn serve_unfinished(&mut self, cluster: &str, settings: &str) -> Result<()> {
        Ok(self
            .db
            .execute("UPDATE runs SET served = 1, cluster = ?, settings = ? WHERE ended IS NULL", [cluster, settings])
            .map(drop)?)
    }

    pub fn end_run(&mut self, run: RunId, at: Time, counts: Counts) -> Result<()> {
        self.commit(&[Record::Ended { run, at, counts }])
    }

    /// The run with this id or, given none, the latest.
    pub fn run(&self, id: Option<RunId>) -> Result<Option<RunInfo>> {
        let latest = self.runs(id.map(|id| id.saturating_add(1)), 1, false)?.pop();
        Ok(latest.filter(|run| id.is_none_or(|id| id == run.id)))
    }

    /// Up to `most` runs from before one, the latest first.
    pub fn runs(&self, before: Option<RunId>, most: u32, only_unfinished: bool) -> Result<Vec<RunInfo>> {
        let only = if only_unfinished { "AND ended IS NULL" } else { "" };
        self.all(
            &format!("{SELECT} WHERE id < ? {only} ORDER BY id DESC LIMIT ?"),
            [before.unwrap_or(RunId::MAX), most],
            info,
        )
    }

    pub fn run_with_key(&self, key: &str) -> Result<Option<RunId>> {
        Ok(self
            .db
            .prepare_cached("SELECT id FROM runs WHERE key = ?")?
            .query_row([key], |row| row.get(0))
            .optional()?)
    }

    pub fn source(&self, run: RunId) -> Result<Source> {
        let select = "SELECT file, text FROM workloads WHERE run = ?";
        Ok(self.db.query_row(select, [run], |row| Ok(Source { name: row.get(0)?, text: row.get(1)? }))?)
    }

    pub fn workload(&self, run: RunId) -> Result<Workload> {
        Workload::parse(&self.source(run)?).map_err(|error| StoreError::Damaged(error.to_string()))
    }

    /// Deletes up to `most` runs that had ended by `time` and of which nothing may still run, and says which.
    pub fn prune(&mut self, time: Time, most: u32) -> Result<Vec<RunId>> {
        let old = "SELECT id FROM runs WHERE ended <= ? AND id NOT IN (SELECT run FROM attempts WHERE ended IS NULL) ORDER BY id LIMIT ?";
        let runs = self.all(old, params![time, most], |row| row.get(0))?;
        let transaction = self.db.transaction()?;
        for run in &runs {
            for table in ["instances", "closures", "attempts", "levels", "meters", "workloads"] {
                transaction.prepare_cached(&format!("DELETE FROM {table} WHERE run = ?"))?.execute([run])?;
            }
            transaction.prepare_cached("DELETE FROM runs WHERE id = ?")?.execute([run])?;
        }
        transaction.execute(
            "DELETE FROM samples WHERE at < coalesce((SELECT started FROM runs ORDER BY id LIMIT 1), ?)",
            [time],
        )?;
        transaction.commit()?;
        Ok(runs)
    }
}
