-- A row of databases, tables or partitions is seen by the versions from `since` up to, but not
-- including, `until`. Paths inside the warehouse are relative to it.

CREATE TABLE state (
    version       INTEGER NOT NULL,
    trash_seconds INTEGER NOT NULL,
    trash_bytes   INTEGER NOT NULL
);

CREATE TABLE databases (
    name       TEXT NOT NULL,
    since      INTEGER NOT NULL,
    until      INTEGER,
    definition TEXT NOT NULL
);

CREATE TABLE tables (
    revision   INTEGER PRIMARY KEY AUTOINCREMENT,
    id         INTEGER NOT NULL,
    database   TEXT NOT NULL,
    name       TEXT NOT NULL,
    location   BLOB,
    since      INTEGER NOT NULL,
    until      INTEGER,
    definition TEXT NOT NULL
);
CREATE INDEX tables_by_name ON tables (database, name);
CREATE INDEX tables_by_id ON tables (id);
CREATE INDEX tables_by_location ON tables (location);
CREATE INDEX old_tables ON tables (until) WHERE until IS NOT NULL;

CREATE TABLE layouts (
    id         INTEGER PRIMARY KEY,
    definition TEXT NOT NULL UNIQUE
);

CREATE TABLE partitions (
    table_id INTEGER NOT NULL,
    name     TEXT NOT NULL,
    since    INTEGER NOT NULL,
    until    INTEGER,
    layout   INTEGER NOT NULL,
    location BLOB NOT NULL,
    PRIMARY KEY (table_id, name, since)
) WITHOUT ROWID;
CREATE INDEX partitions_by_location ON partitions (location);
CREATE INDEX old_partitions ON partitions (until) WHERE until IS NOT NULL;

-- The last version that changed any partition of a table.
CREATE TABLE partition_stamps (
    table_id INTEGER PRIMARY KEY,
    version  INTEGER NOT NULL
);

-- The journal. A file left `path` for `bin`, or, if `bin` is NULL, arrived at `path`.
CREATE TABLE moves (
    version  INTEGER NOT NULL,
    path     BLOB NOT NULL,
    bin      BLOB,
    identity TEXT NOT NULL,
    size     INTEGER NOT NULL
);
CREATE INDEX moves_by_version ON moves (version);

-- Directories that were overwritten. Moves do not show that for one that was empty.
CREATE TABLE overwrites (
    version   INTEGER NOT NULL,
    directory BLOB NOT NULL
);

-- Directories of replaced files. A purged one goes as soon as no query reads it.
CREATE TABLE bins (
    directory BLOB PRIMARY KEY,
    version   INTEGER NOT NULL,
    created   INTEGER NOT NULL,
    bytes     INTEGER NOT NULL,
    purged    INTEGER NOT NULL
);

-- Stand-ins for .skep/ on other file systems.
CREATE TABLE outposts (directory BLOB PRIMARY KEY);

-- Bucket files that skep wrote.
CREATE TABLE bucket_files (
    identity  TEXT PRIMARY KEY,
    size      INTEGER NOT NULL,
    signature TEXT NOT NULL
) WITHOUT ROWID;
