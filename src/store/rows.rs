//! Records as rows, and back.

use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ValueRef};
use rusqlite::{Connection, Result, Row, ToSql, params};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::engine::{Attempt, Instance, RecentUse, Record, Runtime};
use crate::placement::{RunId, TaskKey};
use crate::power::{Draw, HostEnergy, Metered};
use crate::resources::Resources;
use crate::units::{Cores, Mib, Span, Time, Watts};
use crate::workload::Fingerprint;

/// A column that holds JSON.
pub(super) struct Json<T>(pub T);

impl<T: Serialize> ToSql for Json<T> {
    fn to_sql(&self, column: Assign<'_>) -> Result<()> {
        serde_json::to_string(&self.0)
            .map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))?
            .to_sql(column)
    }
}

impl<T: DeserializeOwned> FromSql for Json<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        serde_json::from_str(value.as_str()?).map(Self).map_err(FromSqlError::other)
    }
}

impl ToSql for Time {
    fn to_sql(&self, column: Assign<'_>) -> Result<()> {
        self.0.to_sql(column)
    }
}

impl FromSql for Time {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        value.as_i64().map(Self)
    }
}

const ADD_JOULES: &str = "ON CONFLICT DO UPDATE SET meter = meter + excluded.meter, tasks = tasks + excluded.tasks,
    idle = idle + excluded.idle, other = other + excluded.other";

/// Adds what each meter has counted so far, times `sign`, to a run's figures.
pub(super) fn add_meter_totals(db: &Connection, run: RunId, sign: f64) -> Result<()> {
    let add = format!(
        "INSERT INTO meters SELECT ?1, host, ?2 * meter, ?2 * tasks, ?2 * idle, ?2 * other FROM meters WHERE run = 0 {ADD_JOULES}"
    );
    db.prepare_cached(&add)?.execute(params![run, sign]).map(drop)
}

pub(super) fn write(db: &Connection, record: &Record) -> Result<()> {
    let execute = |sql: &str, params: &[&dyn ToSql]| db.prepare_cached(sql)?.execute(params).map(drop);
    match record {
        Record::Framework(id) => execute("UPDATE identity SET framework = ?", params![id]),
        Record::Attempt(attempt) => execute(
            "INSERT INTO attempts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 0, 0)
             ON CONFLICT DO UPDATE SET state = excluded.state, stop = excluded.stop, message = excluded.message,
                started = excluded.started, unreachable_since = excluded.unreachable_since, ended = excluded.ended,
                orphaned = excluded.orphaned",
            params![
                attempt.id as i64,
                attempt.task.run,
                attempt.task.index,
                attempt.instance,
                attempt.number,
                attempt.host,
                attempt.host_name,
                attempt.locator,
                attempt.slot,
                attempt.need.cpu.thousandths(),
                attempt.need.ram.thousandths(),
                attempt.need.disk.thousandths(),
                attempt.need.watts.thousandths(),
                attempt.need.gpus,
                attempt.need.ports,
                Json(attempt.basis),
                Json(attempt.state),
                Json(attempt.stop),
                attempt.message,
                attempt.launched,
                attempt.started,
                attempt.unreachable_since,
                attempt.ended,
                attempt.orphaned,
            ],
        ),
        Record::Instance { task, index, instance: Instance { standing, attempts, failures, launch_failures } } => {
            execute(
                "INSERT OR REPLACE INTO instances VALUES (?, ?, ?, ?, ?, ?, ?)",
                params![task.run, task.index, index, Json(standing), attempts, failures, Json(launch_failures)],
            )
        }
        Record::Closed { task, closure } => {
            execute("INSERT OR REPLACE INTO closures VALUES (?, ?, ?)", params![task.run, task.index, Json(closure)])
        }
        Record::Host(id, Some(host)) => execute("INSERT OR REPLACE INTO hosts VALUES (?, ?)", params![id, Json(host)]),
        Record::Host(id, None) => execute("DELETE FROM hosts WHERE id = ?", params![id]),
        Record::Level(run, level) => {
            execute("INSERT OR REPLACE INTO levels VALUES (?, ?, ?)", params![run, level.at, Json(level)])
        }
        Record::Use(RecentUse { project, used, at }) => {
            execute("INSERT OR REPLACE INTO uses VALUES (?, ?, ?)", params![project, Json(used), at])
        }
        Record::Draw(Draw { fingerprint, class, mean, deviation, peak, whole }) => execute(
            "INSERT OR REPLACE INTO draws VALUES (?, ?, ?, ?, ?, ?)",
            params![fingerprint.0.cast_signed(), class, mean, deviation, peak, whole],
        ),
        Record::Result(project, result) => execute(
            "UPDATE fetched SET result = ? WHERE project = ? AND name = ?",
            params![Json(result), project, result.name],
        ),
        Record::Confirmed(project, names) => execute(
            "UPDATE fetched SET confirmed = 1 WHERE project = ? AND name IN (SELECT value FROM json_each(?))",
            params![project, Json(names)],
        ),
        Record::Budget(change) => execute("INSERT OR REPLACE INTO budget VALUES (1, ?)", params![Json(change)]),
        Record::Sample(sample) => {
            execute("INSERT OR REPLACE INTO samples VALUES (?, ?)", params![sample.at, Json(sample)])
        }
        Record::Energy(id, Metered { joules, covered }) => execute(
            "UPDATE attempts SET joules = joules + ?, covered = covered + ? WHERE id = ?",
            params![joules, covered.thousandths(), *id as i64],
        ),
        Record::HostEnergy(host, HostEnergy { meter_j, tasks_j, idle_j, other_j }) => execute(
            &format!("INSERT INTO meters VALUES (0, ?, ?, ?, ?, ?) {ADD_JOULES}"),
            params![host, meter_j, tasks_j, idle_j, other_j],
        ),
        Record::Ended { run, at, counts } => {
            execute("UPDATE runs SET ended = ?, counts = ? WHERE id = ?", params![at, Json(counts), run])?;
            add_meter_totals(db, *run, 1.0)
        }
        Record::Runtime(Runtime { fingerprint, class, mean, count }) => execute(
            "INSERT OR REPLACE INTO runtimes VALUES (?, ?, ?, ?)",
            params![fingerprint.0.cast_signed(), class, mean.thousandths(), count],
        ),
    }
}

/// From all columns of `attempts`.
pub(super) fn attempt(row: &Row<'_>) -> Result<Attempt> {
    Ok(Attempt {
        id: row.get::<_, i64>(0)? as u64,
        task: TaskKey { run: row.get(1)?, index: row.get(2)? },
        instance: row.get(3)?,
        number: row.get(4)?,
        host: row.get(5)?,
        host_name: row.get(6)?,
        locator: row.get(7)?,
        slot: row.get(8)?,
        need: Resources {
            cpu: Cores::from_thousandths(row.get(9)?),
            ram: Mib::from_thousandths(row.get(10)?),
            disk: Mib::from_thousandths(row.get(11)?),
            watts: Watts::from_thousandths(row.get(12)?),
            gpus: row.get(13)?,
            ports: row.get(14)?,
        },
        basis: row.get::<_, Json<_>>(15)?.0,
        state: row.get::<_, Json<_>>(16)?.0,
        stop: row.get::<_, Json<_>>(17)?.0,
        message: row.get(18)?,
        launched: row.get(19)?,
        started: row.get(20)?,
        unreachable_since: row.get(21)?,
        ended: row.get(22)?,
        orphaned: row.get(23)?,
        metered: Metered { joules: row.get(24)?, covered: Span::from_thousandths(row.get(25)?) },
    })
}

/// From all columns of `instances`.
pub(super) fn instance(row: &Row<'_>) -> Result<Instance> {
    let (standing, launch_failures) = (row.get::<_, Json<_>>(3)?.0, row.get::<_, Json<_>>(6)?.0);
    Ok(Instance { standing, attempts: row.get(4)?, failures: row.get(5)?, launch_failures })
}

/// From all columns of `runtimes`.
pub(super) fn runtime(row: &Row<'_>) -> Result<Runtime> {
    let (fingerprint, mean) = (Fingerprint(row.get::<_, i64>(0)?.cast_unsigned()), Span::from_thousandths(row.get(2)?));
    Ok(Runtime { fingerprint, class: row.get(1)?, mean, count: row.get(3)? })
}

/// From all columns of `draws`.
pub(super) fn draw(row: &Row<'_>) -> Result<Draw> {
    let (fingerprint, class, mean, deviation, peak, whole): (i64, _, _, _, _, _) = row.try_into()?;
    Ok(Draw { fingerprint: Fingerprint(fingerprint.cast_unsigned()), class, mean, deviation, peak, whole })
}
