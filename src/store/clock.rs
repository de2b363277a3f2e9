//! The state folder's own clock, which all its times are by. Setting the wall clock does not move it.

use rusqlite::params;

use super::Store;
use super::error::Result;
use super::write::execute;
use crate::clock::{Clock, boot_id, wall_time};
use crate::units::{ClockOffset, Span, Time};

/// The latest time that is stored. Only the last attempts are looked at, since there may be millions.
const LATEST: &str = "SELECT coalesce(max(time), 0) AS time FROM (
    SELECT max(coalesce(ended, started)) AS time FROM runs
    UNION ALL SELECT max(at) FROM limits
    UNION ALL SELECT max(at) FROM samples
    UNION ALL SELECT max(coalesce(ended, launched)) FROM (SELECT * FROM attempts ORDER BY id DESC LIMIT 10000))";

impl Store {
    /// Within one boot it counts on. After another, only the wall clock can say how much time has passed, and it is
    /// not believed if it says less than none.
    pub(crate) fn clock(&self) -> Result<Clock> {
        let stored =
            self.optional("SELECT * FROM clock", [], |row| Ok((row.get::<String>("boot")?, row.get("origin")?)))?;
        if let Some((_, origin)) = stored.filter(|(boot, _)| Some(boot) == boot_id().as_ref()) {
            return Ok(Clock { origin });
        }
        let latest: Time = self.one(LATEST, [], |row| row.get("time"))?;
        Ok(Clock::showing(self.wall_offset()?.from_wall(wall_time()).max(latest + Span::from_thousandths(1))))
    }

    /// The same for the folder's writer, which stores how it stands to this boot and to the wall clock.
    pub(crate) fn start_clock(&mut self) -> Result<Clock> {
        let clock = self.clock()?;
        let known = self.wall_offset()?;
        let values =
            params![boot_id().unwrap_or_default(), clock.origin, clock.new_wall_offset(known).unwrap_or(known)];
        execute(
            &self.db,
            "INSERT OR REPLACE INTO clock (only, boot, origin, wall_offset) VALUES (1, ?, ?, ?)",
            values,
        )?;
        Ok(clock)
    }

    pub(crate) fn wall_offset(&self) -> Result<ClockOffset> {
        Ok(self.optional("SELECT wall_offset FROM clock", [], |row| row.get("wall_offset"))?.unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::input::Source;
    use crate::store::NewRun;

    const DAY: Span = Span::whole(24 * 3600);

    #[test]
    fn after_a_boot_with_the_wall_clock_set_back_time_goes_on_from_the_last_that_was_stored() {
        let mut store = Store::in_memory().unwrap();
        let tomorrow = wall_time() + DAY;
        store.create_run(NewRun::of(&Source { name: "w.json".into(), text: "[]".into() }, "", "", tomorrow)).unwrap();
        let clock = store.start_clock().unwrap();
        assert!(clock.now() > tomorrow);
        assert!(store.wall_offset().unwrap().to_wall(clock.now()) < tomorrow - DAY.scaled(0.9));
        assert_eq!(store.clock().unwrap(), clock);
    }
}
