-- Times are milliseconds since 1970. Amounts are thousandths of a core, a MiB or a watt.
CREATE TABLE identity (
    only INTEGER PRIMARY KEY CHECK (only = 1),
    tag TEXT NOT NULL,
    framework TEXT
) STRICT;

-- Ids are never used again, even after pruning.
CREATE TABLE runs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    -- The master's address without any password, or '' for this machine.
    cluster TEXT NOT NULL,
    settings TEXT NOT NULL,
    -- The run whose unfinished instances this one runs.
    retry_of INTEGER,
    -- Whether `serve` took it in, and under which key or from which project's server.
    served INTEGER NOT NULL,
    key TEXT UNIQUE,
    origin TEXT,
    started INTEGER NOT NULL,
    ended INTEGER,
    -- Its instances by their outcomes, once it has ended.
    counts TEXT
) STRICT;

CREATE INDEX unfinished_runs ON runs (id) WHERE ended IS NULL;

CREATE TABLE workloads (
    run INTEGER PRIMARY KEY REFERENCES runs,
    file TEXT NOT NULL,
    text TEXT NOT NULL
) STRICT;

-- Only those that have been tried. `task` is a position in the workload.
CREATE TABLE instances (
    run INTEGER NOT NULL REFERENCES runs,
    task INTEGER NOT NULL,
    instance INTEGER NOT NULL,
    standing TEXT NOT NULL,
    attempts INTEGER NOT NULL,
    failures INTEGER NOT NULL,
    launch_failures TEXT NOT NULL,
    PRIMARY KEY (run, task, instance)
) STRICT, WITHOUT ROWID;

CREATE TABLE closures (
    run INTEGER NOT NULL REFERENCES runs,
    task INTEGER NOT NULL,
    closure TEXT NOT NULL,
    PRIMARY KEY (run, task)
) STRICT, WITHOUT ROWID;

CREATE TABLE attempts (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    run INTEGER NOT NULL,
    task INTEGER NOT NULL,
    instance INTEGER NOT NULL,
    number INTEGER NOT NULL,
    host TEXT NOT NULL,
    host_name TEXT NOT NULL,
    locator TEXT NOT NULL,
    slot INTEGER NOT NULL,
    cpu INTEGER NOT NULL,
    ram INTEGER NOT NULL,
    disk INTEGER NOT NULL,
    watts INTEGER NOT NULL,
    gpus INTEGER NOT NULL,
    ports INTEGER NOT NULL,
    basis TEXT NOT NULL,
    state TEXT NOT NULL,
    stop TEXT NOT NULL,
    message TEXT NOT NULL,
    launched INTEGER NOT NULL,
    started INTEGER,
    unreachable_since INTEGER,
    ended INTEGER,
    orphaned INTEGER NOT NULL,
    -- What meters have put down to it, and for how long they saw it.
    joules REAL NOT NULL,
    covered INTEGER NOT NULL
) STRICT;

CREATE INDEX attempts_by_run ON attempts (run);
CREATE INDEX attempts_by_task ON attempts (run, task);
CREATE INDEX live_attempts ON attempts (id) WHERE ended IS NULL;

CREATE TABLE hosts (
    id TEXT PRIMARY KEY,
    host TEXT NOT NULL
) STRICT;

CREATE TABLE levels (
    run INTEGER NOT NULL REFERENCES runs,
    at INTEGER NOT NULL,
    level TEXT NOT NULL,
    PRIMARY KEY (run, at)
) STRICT, WITHOUT ROWID;

-- What instances have taken, by what they ran and on which class of host.
CREATE TABLE runtimes (
    fingerprint INTEGER NOT NULL,
    class TEXT NOT NULL,
    mean INTEGER NOT NULL,
    count INTEGER NOT NULL,
    PRIMARY KEY (fingerprint, class)
) STRICT, WITHOUT ROWID;

-- What each project has used lately: cores, MiB, GPUs and watts, as decayed means.
CREATE TABLE uses (
    project TEXT PRIMARY KEY,
    used TEXT NOT NULL,
    at INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- What meters have shown of tasks' watts, by what they ran and on which class of host.
CREATE TABLE draws (
    fingerprint INTEGER NOT NULL,
    class TEXT NOT NULL,
    mean REAL NOT NULL,
    deviation REAL NOT NULL,
    peak REAL,
    whole INTEGER NOT NULL,
    PRIMARY KEY (fingerprint, class)
) STRICT, WITHOUT ROWID;

-- What `wattpack budget` has set.
CREATE TABLE budget (
    only INTEGER PRIMARY KEY CHECK (only = 1),
    change TEXT NOT NULL
) STRICT;

CREATE TABLE samples (
    at INTEGER PRIMARY KEY,
    sample TEXT NOT NULL
) STRICT;

-- Joules by the host's name. Run 0 has all that each meter has counted. Another run has minus that figure at its
-- start, plus that at its end once it has ended.
CREATE TABLE meters (
    run INTEGER NOT NULL,
    host TEXT NOT NULL,
    meter REAL NOT NULL,
    tasks REAL NOT NULL,
    idle REAL NOT NULL,
    other REAL NOT NULL,
    PRIMARY KEY (run, host)
) STRICT, WITHOUT ROWID;

-- Every task that a project's server has sent. A row outlasts its run, so that a name runs only once.
CREATE TABLE fetched (
    project TEXT NOT NULL,
    name TEXT NOT NULL,
    -- None for a task that was refused.
    run INTEGER,
    result TEXT,
    confirmed INTEGER NOT NULL,
    PRIMARY KEY (project, name)
) STRICT, WITHOUT ROWID;

CREATE INDEX unconfirmed ON fetched (project) WHERE NOT confirmed;

-- The id of each project's next request. It changes when a reply is stored.
CREATE TABLE requests (
    project TEXT PRIMARY KEY,
    id TEXT NOT NULL
) STRICT, WITHOUT ROWID;
