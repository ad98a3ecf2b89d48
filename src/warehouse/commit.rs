//! Makes a transaction's changes durable and visible, all at once.
//!
//! 1. Take the commit lock, and check that nothing that the transaction relied on has changed.
//! 2. Write the file moves to the journal.
//! 3. Make the moves, and sync the directories.
//! 4. In one SQLite transaction, edit the catalog and raise the version. This is the commit point.
//!
//! After a failure or a crash before step 4, whoever holds the lock next undoes the moves. Undoing
//! rather than finishing them means that a full disk or a read-only directory fails one statement
//! and leaves its old data.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use rusqlite::{Connection, params};

use super::catalog::{execute, exists, parse_json, partition_stamp, rows, to_json};
use super::changes::{PartitionEdit, Premise};
use super::{
    Changes, CommitLock, Database, Partition, Table, TableId, Version, Warehouse, entries,
};
use crate::error;
use crate::error::{Error, Result};
use crate::formats::DataFile;

impl Warehouse {
    /// Commits, and returns what the session keeps: its temporary tables.
    pub fn commit(&self, changes: &Changes) -> Result<Arc<Changes>> {
        if !changes.is_empty() {
            let lock = CommitLock::take(&self.state)?;
            self.recover(&lock)?;
            let version = self.catalog.version()? + 1;
            self.check_premises(&lock, changes)?;
            let swap = self.plan_swap(changes, version)?;
            let outcome = self
                .record_swap(&lock, &swap, version)
                .and_then(|()| self.make_swap(&swap, &changes.new_directories))
                .and_then(|()| self.publish(&lock, changes, version));
            if let Err(error) = outcome {
                if let Err(cause) = self.recover(&lock) {
                    tracing::error!(%cause, "a failed commit is not yet undone; queries see the old data");
                }
                return Err(error);
            }
            self.remove_emptied(changes, version);
        }
        Ok(Arc::new(changes.remainder()))
    }

    fn check_premises(&self, lock: &CommitLock, changes: &Changes) -> Result<()> {
        let latest = self.catalog.version()?;
        let connection = self.catalog.writer(lock)?;
        for (premise, &since) in changes.premises.iter().filter(|(_, since)| **since < latest) {
            if self.is_broken(&connection, premise, since)? {
                return Err(conflict(&self.subject(premise)));
            }
        }
        for (id, edits) in &changes.partitions {
            for (name, edit) in edits {
                let PartitionEdit::Ensure(partition) = edit else { continue };
                let sql = "SELECT 1 FROM partitions WHERE table_id = ?1 AND name = ?2 AND until IS NULL
                    AND (location <> ?3 OR (SELECT definition FROM layouts WHERE id = layout) <> ?4)";
                let location = self.catalog.stored(&partition.location);
                if exists(
                    &connection,
                    sql,
                    params![id, name, location, to_json(&partition.layout)?],
                )? {
                    return Err(conflict(&format!("partition {name}")));
                }
            }
        }
        for (path, departure) in &changes.departures {
            let found = [path.symlink_metadata(), path.metadata()];
            if !found
                .iter()
                .flatten()
                .any(|found| DataFile::identity_of(found) == departure.file.identity)
            {
                return Err(conflict(&self.catalog.relative(path).display().to_string()));
            }
        }
        Ok(())
    }

    fn is_broken(
        &self,
        connection: &Connection,
        premise: &Premise,
        since: Version,
    ) -> Result<bool> {
        macro_rules! changed {
            ($table:literal, $key:literal, $($value:expr),+) => {
                exists(
                    connection,
                    concat!("SELECT 1 FROM ", $table, " WHERE (since > ?1 OR until > ?1) AND ", $key),
                    params![since, $($value),+],
                )
            };
        }
        match premise {
            Premise::Database(name) => changed!("databases", "name = ?2", name),
            Premise::TablesOf(name) => changed!("tables", "database = ?2", name),
            Premise::Table((database, name)) => {
                changed!("tables", "database = ?2 AND name = ?3", database, name)
            }
            Premise::Shape((database, name)) => {
                let at = |version| self.catalog.table(version, database, name);
                Ok(match (at(since)?, at(Version::MAX)?) {
                    (Some(then), Some(now)) => !now.has_shape_of(&then),
                    (then, now) => then.is_some() || now.is_some(),
                })
            }
            Premise::Partition(id, name) => {
                changed!("partitions", "table_id = ?2 AND name = ?3", id, name)
            }
            Premise::PartitionsOf(id, _) => Ok(partition_stamp(connection, *id)? > since),
            Premise::NotOverwritten(directory) => {
                let sql = "SELECT 1 FROM overwrites WHERE version > ?1 AND directory = ?2";
                exists(connection, sql, params![since, self.catalog.stored(directory)])
            }
            Premise::Untouched(directory) => {
                let (low, high) = self.catalog.inside(directory);
                let sql = "SELECT 1 FROM moves WHERE version > ?1 AND path >= ?2 AND path < ?3";
                exists(connection, sql, params![since, low, high])
            }
            Premise::Everything => Ok(true),
        }
    }

    fn subject(&self, premise: &Premise) -> String {
        match premise {
            Premise::Database(name) | Premise::TablesOf(name) => format!("database {name}"),
            Premise::Table((database, name)) | Premise::Shape((database, name)) => {
                format!("table {database}.{name}")
            }
            Premise::PartitionsOf(_, table) => format!("the partitions of {table}"),
            Premise::Partition(_, name) => format!("partition {name}"),
            Premise::NotOverwritten(directory) | Premise::Untouched(directory) => {
                format!("the data in {}", self.catalog.relative(directory).display())
            }
            Premise::Everything => "the warehouse".to_owned(),
        }
    }

    fn publish(&self, lock: &CommitLock, changes: &Changes, version: Version) -> Result<()> {
        (self.checkpoint)()?;
        let mut writer = self.catalog.writer(lock)?;
        let transaction = writer.transaction()?;
        for (name, database) in &changes.databases {
            self.store_database(&transaction, version, name, database.as_deref())?;
        }
        for ((database, name), table) in &changes.tables {
            let sql =
                "UPDATE tables SET until = ?1 WHERE database = ?2 AND name = ?3 AND until IS NULL";
            execute(&transaction, sql, params![version, database, name])?;
            if let Some(table) = table {
                self.store_table(&transaction, version, table)?;
            }
        }
        for id in &changes.dropped_tables {
            let sql = "UPDATE partitions SET until = ?1 WHERE table_id = ?2 AND until IS NULL";
            if execute(&transaction, sql, [version, *id])? > 0 {
                stamp_partitions(&transaction, version, *id)?;
            }
        }
        for (id, edits) in changes.partitions.iter().filter(|(id, _)| !changes.is_temporary(**id)) {
            for (name, edit) in edits {
                self.store_partition(&transaction, version, *id, name, edit)?;
            }
        }
        for premise in changes.premises.keys() {
            if let Premise::NotOverwritten(directory) = premise {
                let row = params![version, self.catalog.stored(directory)];
                execute(&transaction, "INSERT INTO overwrites VALUES (?1, ?2)", row)?;
            }
        }
        store_bucket_files(&transaction, changes)?;
        execute(&transaction, "UPDATE state SET version = ?1", [version])?;
        Ok(transaction.commit()?)
    }

    fn store_database(
        &self,
        connection: &Connection,
        version: Version,
        name: &str,
        database: Option<&Database>,
    ) -> Result<()> {
        let sql = "UPDATE databases SET until = ?1 WHERE name = ?2 AND until IS NULL";
        execute(connection, sql, params![version, name])?;
        if let Some(database) = database {
            let location = self.catalog.relative(&database.location).to_owned();
            let definition = to_json(&Database { location, ..database.clone() })?;
            execute(
                connection,
                "INSERT INTO databases VALUES (?1, ?2, NULL, ?3)",
                params![name, version, definition],
            )?;
        }
        Ok(())
    }

    fn store_table(&self, connection: &Connection, version: Version, table: &Table) -> Result<()> {
        let location = self.catalog.relative(&table.location).to_owned();
        let definition = to_json(&Table { location, ..table.clone() })?;
        // A row that could not be read back would make every listing of tables fail.
        parse_json::<Table>(&definition).map_err(|_| {
            error!(ProgramLimitExceeded, "the types of table {} are nested too deeply", table.name)
        })?;
        let location = table.view().is_none().then(|| self.catalog.stored(&table.location));
        let sql = "INSERT INTO tables VALUES (NULL, ?1, ?2, ?3, ?4, ?5, NULL, ?6)";
        execute(
            connection,
            sql,
            params![table.id, table.database, table.name, location, version, definition],
        )
        .map(drop)
    }

    fn store_partition(
        &self,
        connection: &Connection,
        version: Version,
        table: TableId,
        name: &str,
        edit: &PartitionEdit,
    ) -> Result<()> {
        let live = "SELECT 1 FROM partitions WHERE table_id = ?1 AND name = ?2 AND until IS NULL";
        if matches!(edit, PartitionEdit::Ensure(_))
            && exists(connection, live, params![table, name])?
        {
            return Ok(());
        }
        let sql =
            "UPDATE partitions SET until = ?1 WHERE table_id = ?2 AND name = ?3 AND until IS NULL";
        execute(connection, sql, params![version, table, name])?;
        if let Some(partition) = edit.partition() {
            let (layout, location) =
                (layout_id(connection, partition)?, self.catalog.stored(&partition.location));
            let sql = "INSERT INTO partitions VALUES (?1, ?2, ?3, NULL, ?4, ?5)";
            execute(connection, sql, params![table, name, version, layout, location])?;
        }
        stamp_partitions(connection, version, table)
    }

    /// Removes directories that the commit left empty. One that stays does no harm.
    fn remove_emptied(&self, changes: &Changes, version: Version) {
        let remove = |directory: &Path| {
            let claimed = |claims: Vec<(_, _, std::path::PathBuf)>| {
                claims.iter().any(|(.., path)| path == directory)
            };
            !changes.new_directories.contains(directory)
                && entries(directory).is_ok_and(|entries| entries.is_empty())
                && !self.catalog.overlapping(version, directory).map_or(true, claimed)
                && fs::remove_dir(directory).is_ok()
        };
        for (directory, keep) in changes.emptied.iter().rev() {
            remove_below(directory, &remove);
            let _ = directory.ancestors().take_while(|path| path != keep).all(remove);
        }
    }
}

/// Offers each directory under `directory` to `remove`, deepest first.
fn remove_below(directory: &Path, remove: &impl Fn(&Path) -> bool) {
    for entry in entries(directory).unwrap_or_default() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            remove_below(&entry.path(), remove);
            remove(&entry.path());
        }
    }
}

fn layout_id(connection: &Connection, partition: &Partition) -> Result<i64> {
    let definition = to_json(&partition.layout)?;
    let known =
        rows(connection, "SELECT id FROM layouts WHERE definition = ?1", [&definition], |row| {
            Ok(row.get(0)?)
        })?;
    if let Some(id) = known.first() {
        return Ok(*id);
    }
    execute(connection, "INSERT INTO layouts VALUES (NULL, ?1)", [&definition])?;
    Ok(connection.last_insert_rowid())
}

fn stamp_partitions(connection: &Connection, version: Version, table: TableId) -> Result<()> {
    execute(connection, "INSERT OR REPLACE INTO partition_stamps VALUES (?1, ?2)", [table, version])
        .map(drop)
}

/// A file that only moves, as in a rename, keeps its identity and stays trusted.
fn store_bucket_files(connection: &Connection, changes: &Changes) -> Result<()> {
    let arrivals = || changes.arrivals.values().flatten();
    let arriving: std::collections::HashSet<_> =
        arrivals().map(|arrival| &arrival.file.identity).collect();
    for departure in
        changes.departures.values().filter(|each| !arriving.contains(&each.file.identity))
    {
        execute(
            connection,
            "DELETE FROM bucket_files WHERE identity = ?1",
            [&departure.file.identity],
        )?;
    }
    for arrival in arrivals() {
        if let Some(signature) = &arrival.bucket_signature {
            let row = params![arrival.file.identity, arrival.file.size.cast_signed(), signature];
            execute(connection, "INSERT OR REPLACE INTO bucket_files VALUES (?1, ?2, ?3)", row)?;
        }
    }
    Ok(())
}

fn conflict(subject: &str) -> Error {
    error!(SerializationFailure, "another transaction changed {subject} first")
        .hint("Nothing was written. Run the transaction again.")
}
