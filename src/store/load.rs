//! All that an engine needs to go on from where the last one stopped.

use std::collections::BTreeSet;
use std::sync::Arc;

use rusqlite::OptionalExtension;

use super::rows::{self, Json};
use super::{Result, Store, StoreError};
use crate::engine::{Attempt, AttemptId, BudgetChange, Learned, RecentUse, Run, Saved};
use crate::placement::RunId;
use crate::workload::{Fingerprint, Workload};

impl Store {
    /// For an engine that has one run.
    pub fn load(&self, id: RunId, workload: &Workload) -> Result<Saved> {
        let _snapshot = self.db.unchecked_transaction()?;
        let cluster: String = self.db.query_row("SELECT cluster FROM runs WHERE id = ?", [id], |row| row.get(0))?;
        let mut saved = self.load_with(vec![self.load_run(id, workload)?], &cluster)?;
        saved.attempts.retain(|attempt| attempt.task.run <= id);
        Ok(saved)
    }

    /// For an engine that has these runs on a cluster.
    pub fn load_with(&self, runs: Vec<Run>, cluster: &str) -> Result<Saved> {
        let last_attempt = "SELECT seq FROM sqlite_sequence WHERE name = 'attempts'";
        let recent_use = |row: &rusqlite::Row<'_>| {
            Ok(RecentUse { project: row.get(0)?, used: row.get::<_, Json<_>>(1)?.0, at: row.get(2)? })
        };
        Ok(Saved {
            runs,
            attempts: self.live_attempts(cluster)?,
            hosts: self.all("SELECT host FROM hosts", [], |row| Ok(row.get::<_, Json<_>>(0)?.0))?,
            uses: self.all("SELECT * FROM uses", [], recent_use)?,
            results: self.unconfirmed_results()?,
            budget: self.budget_change()?,
            last_attempt: self.db.query_row(last_attempt, [], |row| row.get::<_, i64>(0)).optional()?.unwrap_or(0)
                as AttemptId,
        })
    }

    pub fn load_run(&self, id: RunId, workload: &Workload) -> Result<Run> {
        let (started, origin) =
            self.db.query_row("SELECT started, origin FROM runs WHERE id = ?", [id], |row| row.try_into())?;
        let mut run = Run::new(id, workload, started);
        run.origin = origin;
        let mut all_belong = true;
        self.each_instance(id, |task, index, instance| all_belong &= run.restore_instance(task, index, instance))?;
        self.each("SELECT task, closure FROM closures WHERE run = ?", [id], |row| {
            all_belong &= run.restore_closure(row.get(0)?, row.get::<_, Json<_>>(1)?.0);
            Ok(())
        })?;
        if !all_belong {
            return Err(StoreError::Damaged("a record does not belong to its run's workload".into()));
        }
        run.learned = self.learned(run.fingerprints())?;
        Ok(run)
    }

    /// The attempts that may still run on a cluster. An unreachable one outlasts its own run.
    pub fn live_attempts(&self, cluster: &str) -> Result<Vec<Attempt>> {
        let select =
            "SELECT * FROM attempts WHERE ended IS NULL AND (SELECT cluster FROM runs WHERE id = run) = ? ORDER BY id";
        self.all(select, [cluster], rows::attempt)
    }

    /// Where attempts of a run may still run.
    pub fn hosts_in_use(&self, run: RunId) -> Result<BTreeSet<Arc<str>>> {
        let select = "SELECT DISTINCT host_name FROM attempts INDEXED BY live_attempts WHERE ended IS NULL AND run = ?";
        Ok(self.all(select, [run], |row| row.get(0))?.into_iter().collect())
    }

    pub fn budget_change(&self) -> Result<Option<BudgetChange>> {
        Ok(self.all("SELECT change FROM budget", [], |row| Ok(row.get::<_, Json<_>>(0)?.0))?.pop())
    }

    /// What all runs have learned of these kinds of task.
    pub fn learned(&self, kinds: &[Fingerprint]) -> Result<Learned> {
        let kinds = Json(kinds.iter().map(|kind| kind.0.cast_signed()).collect::<BTreeSet<_>>());
        let select = |table| format!("SELECT * FROM {table} WHERE fingerprint IN (SELECT value FROM json_each(?))");
        Ok(Learned {
            runtimes: self.all(&select("runtimes"), [&kinds], rows::runtime)?,
            draws: self.all(&select("draws"), [&kinds], rows::draw)?,
        })
    }

    pub fn forget_learned(&mut self, kinds: &[Fingerprint]) -> Result<()> {
        let kinds = Json(kinds.iter().map(|kind| kind.0.cast_signed()).collect::<Vec<_>>());
        for table in ["runtimes", "draws"] {
            self.db.execute(
                &format!("DELETE FROM {table} WHERE fingerprint IN (SELECT value FROM json_each(?))"),
                [&kinds],
            )?;
        }
        Ok(())
    }
}
