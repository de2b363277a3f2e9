//! All that a scheduler needs to go on from where the last one stopped.

use std::collections::BTreeSet;

use anyhow::anyhow;

use super::error::Result;
use super::rows::{self, Json};
use super::write::execute;
use super::{Store, StoreError};
use crate::clock::wall_time;
use crate::cluster::Identity;
use crate::engine::{Learned, Notification, RecentUse, Run, Saved, StoredHost};
use crate::units::{Span, Time};
use crate::workload::{Fingerprint, RunId, Workload};

/// As a JSON array, for SQLite's `json_each`.
fn as_list(kinds: &[Fingerprint]) -> Json<BTreeSet<i64>> {
    Json(kinds.iter().map(|kind| kind.0.cast_signed()).collect())
}

impl Store {
    /// Our identity on the cluster. `fresh_tag` is stored if there is none yet.
    pub fn identity(&mut self, fresh_tag: &str) -> Result<Identity> {
        execute(&self.db, "INSERT OR IGNORE INTO identity (only, tag) VALUES (1, ?)", [fresh_tag])?;
        self.one("SELECT * FROM identity", [], |row| {
            Ok(Identity { tag: row.get("tag")?, framework: row.get("framework")?, must_be_known: false })
        })
    }

    /// For a framework that has been torn down.
    pub(crate) fn drop_identity(&mut self) -> Result<()> {
        Ok(execute(&self.db, "DELETE FROM identity", [])?)
    }

    /// For an engine that has one run. Attempts of later runs are left out.
    pub(crate) fn load_alone(&self, id: RunId, workload: &Workload) -> Result<Saved> {
        let _snapshot = self.db.unchecked_transaction()?;
        let cluster: String = self.one("SELECT cluster FROM runs WHERE id = ?", [id], |row| row.get("cluster"))?;
        let mut saved = self.load(vec![self.load_run(id, workload)?], &cluster)?;
        saved.attempts.retain(|attempt| attempt.task.run <= id);
        Ok(saved)
    }

    /// For an engine that has these runs on a cluster.
    pub fn load(&self, runs: Vec<Run>, cluster: &str) -> Result<Saved> {
        let uses = self.all("SELECT * FROM uses", [], |row| {
            Ok(RecentUse { project: row.get("project")?, used: row.json("used")?, at: row.get("at")? })
        });
        let unconfirmed = "SELECT project, result FROM fetched WHERE NOT confirmed AND result IS NOT NULL";
        let last_attempt = "SELECT seq FROM sqlite_sequence WHERE name = 'attempts'";
        Ok(Saved {
            runs,
            attempts: self.live_attempts(cluster)?,
            hosts: self.hosts()?,
            drained: self.all("SELECT host FROM drained", [], |row| row.get("host"))?,
            uses: uses?,
            results: self.all(unconfirmed, [], |row| Ok((row.get("project")?, row.json("result")?)))?,
            budgets: self.all("SELECT * FROM budgets", [], |row| Ok((row.json("scope")?, row.json("changes")?)))?,
            clock_offset: self.wall_offset()?,
            signals: self.signals(wall_time() - Span::whole(24 * 3600), Time(i64::MAX))?,
            last_attempt: self.optional(last_attempt, [], |row| row.get("seq"))?.map_or(0, i64::cast_unsigned),
        })
    }

    /// A stored run, with what has been learned of its tasks. `workload` must be the one that it was made with.
    pub fn load_run(&self, id: RunId, workload: &Workload) -> Result<Run> {
        let mut run = self.one("SELECT started, origin FROM runs WHERE id = ?", [id], |row| {
            let mut run = Run::new(id, workload.declared(), row.get("started")?);
            run.origin = row.get("origin")?;
            Ok(run)
        })?;
        let mut all_belong = true;
        self.each_instance(id, |task, index, instance| all_belong &= run.restore_instance(task, index, instance))?;
        for (task, reason) in self.skipped_tasks(id)? {
            all_belong &= run.skip(task, reason);
        }
        if !all_belong {
            return Err(StoreError::Damaged(anyhow!("a record does not belong to its run's workload")));
        }
        self.each("SELECT * FROM adjustments WHERE run = ? ORDER BY id", [id], |row| {
            run.adjust(row.get("task")?, row.json("adjustment")?);
            Ok(())
        })?;
        run.learned = self.learned(run.fingerprints())?;
        self.link_to_earlier_runs(&mut run)?;
        Ok(run)
    }

    /// Tells a run which of the runs in its `after` have not finished. Each stands for its last retry. One that is no
    /// longer stored has finished, or its end would have given those tasks up.
    pub(crate) fn link_to_earlier_runs(&self, run: &mut Run) -> Result<()> {
        for (earlier, tasks) in run.earlier_runs() {
            let last = self.last_retry_of(earlier)?;
            if let Some(last) = last.filter(|last| last.counts.is_none_or(|counts| !counts.are_all_finished())) {
                run.await_run(last.id, last.ended.is_some(), tasks);
            }
        }
        Ok(())
    }

    /// Those that have yet to be delivered, the oldest first.
    pub(crate) fn notifications(&self) -> Result<Vec<Notification>> {
        self.all("SELECT * FROM notifications ORDER BY id", [], |row| {
            Ok(Notification { id: row.get("id")?, channel: row.json("channel")?, body: row.json("body")? })
        })
    }

    pub(crate) fn hosts(&self) -> Result<Vec<StoredHost>> {
        self.all("SELECT host FROM hosts", [], |row| row.json("host"))
    }

    /// What all runs have learned of these kinds of task.
    pub(crate) fn learned(&self, kinds: &[Fingerprint]) -> Result<Learned> {
        let kinds = as_list(kinds);
        let select = |table| format!("SELECT * FROM {table} WHERE fingerprint IN (SELECT value FROM json_each(?))");
        Ok(Learned {
            runtimes: self.all(&select("runtimes"), [&kinds], rows::runtime)?,
            watts: self.all(&select("learned_watts"), [&kinds], rows::watts)?,
        })
    }

    pub(crate) fn forget_learned(&mut self, kinds: &[Fingerprint]) -> Result<()> {
        for table in ["runtimes", "learned_watts"] {
            let delete = format!("DELETE FROM {table} WHERE fingerprint IN (SELECT value FROM json_each(?))");
            execute(&self.db, &delete, [as_list(kinds)])?;
        }
        Ok(())
    }
}
