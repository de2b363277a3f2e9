//! What happened in a run: its instances, its attempts and its power.

use std::collections::BTreeMap;
use std::sync::Arc;

use rusqlite::params;

use super::rows::{self, Json};
use super::{Result, Store};
use crate::engine::{Attempt, AttemptId, Instance, Standing};
use crate::placement::RunId;
use crate::power::{HostEnergy, Level, Sample};
use crate::units::Time;

impl Store {
    /// Visits the instances of a run that have been tried, by task and index.
    pub fn each_instance(&self, run: RunId, mut visit: impl FnMut(u32, u32, Instance)) -> Result<()> {
        self.each("SELECT * FROM instances WHERE run = ? ORDER BY task, instance", [run], |row| {
            visit(row.get(1)?, row.get(2)?, rows::instance(row)?);
            Ok(())
        })
    }

    /// Visits a run's attempts in the order of their launch, one at a time, since there may be millions.
    pub fn each_attempt(&self, run: RunId, mut visit: impl FnMut(Attempt)) -> Result<()> {
        let select = "SELECT * FROM attempts WHERE run = ? ORDER BY id";
        self.each(select, [run], |row| Ok(rows::attempt(row).map(&mut visit)?))
    }

    pub fn finished_instances(&self, run: RunId, task: u32, among_first: u32) -> Result<u32> {
        let count = "SELECT count(*) FROM instances WHERE run = ? AND task = ? AND instance < ? AND standing = ?";
        Ok(self.db.query_row(count, params![run, task, among_first, Json(Standing::Finished)], |row| row.get(0))?)
    }

    /// A task's attempts, in the order of their launch.
    pub fn attempts_of(&self, run: RunId, task: u32) -> Result<Vec<Attempt>> {
        self.latest_attempts_of(run, task, u32::MAX)
    }

    /// The last `most` of those.
    pub fn latest_attempts_of(&self, run: RunId, task: u32, most: u32) -> Result<Vec<Attempt>> {
        let select = "SELECT * FROM attempts WHERE run = ? AND task = ? ORDER BY id DESC LIMIT ?";
        Ok(self.all(select, [run, task, most], rows::attempt)?.into_iter().rev().collect())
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

    pub fn attempt(&self, id: AttemptId) -> Result<Option<Attempt>> {
        Ok(self.all("SELECT * FROM attempts WHERE id = ?", [id.cast_signed()], rows::attempt)?.pop())
    }

    pub fn samples(&self, from: Time, to: Time) -> Result<Vec<Sample>> {
        let select = "SELECT sample FROM samples WHERE at BETWEEN ? AND ? ORDER BY at";
        self.all(select, [from, to], |row| Ok(row.get::<_, Json<_>>(0)?.0))
    }

    /// What each host's meter has counted during a run.
    pub fn meters(&self, run: RunId) -> Result<BTreeMap<Arc<str>, HostEnergy>> {
        let select = "SELECT host, sum(meter), sum(tasks), sum(idle), sum(other) FROM meters
                      WHERE run = ?1 OR run = 0 AND (SELECT ended FROM runs WHERE id = ?1) IS NULL GROUP BY host HAVING sum(meter) > 0";
        let hosts = self.all(select, [run], |row| {
            let (host, meter_j, tasks_j, idle_j, other_j) = row.try_into()?;
            Ok((host, HostEnergy { meter_j, tasks_j, idle_j, other_j }))
        });
        Ok(hosts?.into_iter().collect())
    }
}
