-- From this format on, times are by the state folder's own clock, which is never set. It began as the wall clock.

CREATE TABLE clock (
    only INTEGER PRIMARY KEY CHECK (only = 1),
    -- During this boot of the machine, the time is `origin` plus the time since booting.
    boot TEXT NOT NULL,
    origin INTEGER NOT NULL,
    -- How far the wall clock was ahead when a scheduler last looked.
    wall_offset INTEGER NOT NULL
) STRICT;

-- The same at the run's start and at its end.
ALTER TABLE runs ADD COLUMN started_offset INTEGER NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN ended_offset INTEGER NOT NULL DEFAULT 0;

ALTER TABLE attempts ADD COLUMN pauses TEXT NOT NULL DEFAULT '[]';

-- What `wattpack budget` has set, for the cluster and for each group.
CREATE TABLE budgets (
    scope TEXT PRIMARY KEY,
    changes TEXT NOT NULL
) STRICT;
INSERT INTO budgets SELECT '"cluster"', '[' || change || ']' FROM budget;
DROP TABLE budget;

-- How a limit was kept, from its last row up to `at`.
CREATE TABLE limits (
    at INTEGER NOT NULL,
    name TEXT NOT NULL,
    limit_watts INTEGER NOT NULL,
    peak_watts INTEGER NOT NULL,
    time_over INTEGER NOT NULL
) STRICT;
CREATE INDEX limits_by_time ON limits (at);

-- What meters have shown of tasks' watts: by what they ran, on which class of host, and by what they declared.
CREATE TABLE learned_watts (
    fingerprint INTEGER NOT NULL,
    class TEXT NOT NULL,
    -- JSON, which is null where format 1 did not keep it.
    declared TEXT NOT NULL,
    mean REAL NOT NULL,
    deviation REAL NOT NULL,
    peak REAL NOT NULL,
    finished INTEGER NOT NULL,
    whole INTEGER NOT NULL,
    PRIMARY KEY (fingerprint, class, declared)
) STRICT, WITHOUT ROWID;
INSERT INTO learned_watts
SELECT fingerprint, class, 'null', mean, deviation, coalesce(peak, 0), peak IS NOT NULL, whole FROM draws;
DROP TABLE draws;
