//! The tasks that project servers have sent, and the results that are due to them.

use rusqlite::params;

use super::error::Result;
use super::rows::Json;
use super::write::execute;
use super::{NewRun, Store, runs};
use crate::fetch::TaskResult;
use crate::workload::{RunId, Workload};

const NEW_ID: &str = "lower(hex(randomblob(16)))";

/// A project's fetched work that has not ended.
pub(crate) struct Outstanding {
    pub tasks: usize,
    /// Of the workloads of their runs.
    pub bytes: usize,
}

impl Store {
    /// The same until a reply is stored, so that a server can tell that its last one was lost.
    pub(crate) fn request_id(&mut self, project: &str) -> Result<String> {
        execute(&self.db, &format!("INSERT OR IGNORE INTO requests (project, id) VALUES (?, {NEW_ID})"), [project])?;
        self.one("SELECT id FROM requests WHERE project = ?", [project], |row| row.get("id"))
    }

    /// Stores all of a reply, or none.
    pub(crate) fn add_reply(
        &mut self,
        project: &str,
        work: Option<(NewRun<'_>, &Workload)>,
        refused: &[TaskResult],
    ) -> Result<Option<RunId>> {
        let insert = "INSERT INTO fetched (project, name, run, result, confirmed) VALUES (?, ?, ?, ?, 0)";
        let transaction = self.db.transaction()?;
        let run = work.map(|(run, _)| runs::insert(&transaction, run)).transpose()?;
        for task in work.iter().flat_map(|(_, workload)| &workload.tasks) {
            execute(&transaction, insert, params![project, task.name, run, None::<&str>])?;
        }
        for result in refused {
            execute(&transaction, insert, params![project, result.name, None::<RunId>, Json(result)])?;
        }
        execute(&transaction, &format!("UPDATE requests SET id = {NEW_ID} WHERE project = ?"), [project])?;
        transaction.commit()?;
        Ok(run)
    }

    /// Whether a project's server has sent a task of this name and, if so, its result once it has one.
    pub(crate) fn fetched(&self, project: &str, name: &str) -> Result<Option<Option<TaskResult>>> {
        let select = "SELECT result FROM fetched WHERE project = ? AND name = ?";
        self.optional(select, [project, name], |row| row.optional_json("result"))
    }

    pub(crate) fn outstanding(&self, project: &str) -> Result<Outstanding> {
        let select = "SELECT
            (SELECT count(*) FROM fetched INDEXED BY unconfirmed
             WHERE project = ?1 AND NOT confirmed AND result IS NULL) AS tasks,
            (SELECT total(octet_length(text)) FROM runs INDEXED BY unfinished_runs JOIN workloads ON run = id
             WHERE ended IS NULL AND origin = ?1) AS bytes";
        self.one(select, [project], |row| {
            Ok(Outstanding { tasks: row.get::<u32>("tasks")? as usize, bytes: row.get::<f64>("bytes")? as usize })
        })
    }
}
