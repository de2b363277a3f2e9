//! What project servers have sent, and what they are owed.

use rusqlite::{OptionalExtension, params};

use super::rows::Json;
use super::{NewRun, Result, Store, runs};
use crate::fetch::{Outcome, Seen, TaskResult};
use crate::placement::RunId;
use crate::workload::{Project, Workload};

const NEW_ID: &str = "lower(hex(randomblob(16)))";

impl Store {
    /// The same until a reply is stored, so that a server can tell that its last one was lost.
    pub fn request_id(&mut self, project: &str) -> Result<String> {
        self.db.prepare_cached(&format!("INSERT OR IGNORE INTO requests VALUES (?, {NEW_ID})"))?.execute([project])?;
        Ok(self
            .db
            .prepare_cached("SELECT id FROM requests WHERE project = ?")?
            .query_row([project], |row| row.get(0))?)
    }

    /// Stores all of a reply, or none.
    pub fn take_reply(
        &mut self,
        project: &str,
        work: Option<(NewRun<'_>, &Workload)>,
        refused: &[TaskResult],
    ) -> Result<Option<RunId>> {
        let transaction = self.db.transaction()?;
        let run = work.map(|(run, _)| runs::insert(&transaction, run)).transpose()?;
        let taken = work.iter().flat_map(|(_, workload)| &workload.tasks).map(|task| (&task.name, run, None));
        for (name, run, result) in taken.chain(refused.iter().map(|result| (&result.name, None, Some(Json(result))))) {
            transaction
                .prepare_cached("INSERT INTO fetched VALUES (?, ?, ?, ?, 0)")?
                .execute(params![project, name, run, result])?;
        }
        transaction
            .prepare_cached(&format!("UPDATE requests SET id = {NEW_ID} WHERE project = ?"))?
            .execute([project])?;
        transaction.commit()?;
        Ok(run)
    }

    pub fn seen(&self, project: &str, name: &str) -> Result<Option<Seen>> {
        let mut select = self.db.prepare_cached("SELECT result FROM fetched WHERE project = ? AND name = ?")?;
        let result = select.query_row([project, name], |row| row.get::<_, Option<Json<TaskResult>>>(0)).optional()?;
        Ok(result.map(|result| match result {
            Some(Json(TaskResult { state: Outcome::Finished, .. })) => Seen::Finished,
            _ => Seen::Unfinished,
        }))
    }

    /// How many of a project's fetched tasks have not ended, and the bytes of their runs' workloads.
    pub fn outstanding(&self, project: &str) -> Result<(usize, usize)> {
        let select = "SELECT (SELECT count(*) FROM fetched INDEXED BY unconfirmed WHERE project = ?1 AND NOT confirmed AND result IS NULL),
            (SELECT total(octet_length(text)) FROM runs INDEXED BY unfinished_runs JOIN workloads ON run = id WHERE ended IS NULL AND origin = ?1)";
        let (tasks, bytes): (u32, f64) = self.db.prepare_cached(select)?.query_row([project], |row| row.try_into())?;
        Ok((tasks as usize, bytes as usize))
    }

    pub(super) fn unconfirmed_results(&self) -> Result<Vec<(Project, TaskResult)>> {
        let select = "SELECT project, result FROM fetched WHERE NOT confirmed AND result IS NOT NULL";
        self.all(select, [], |row| Ok((row.get(0)?, row.get::<_, Json<_>>(1)?.0)))
    }
}
