//! A commit to the embedded catalog: all of it happens at the commit point.

use std::sync::Arc;

use rusqlite::{Connection, params};

use super::{EmbeddedCatalog, partition_stamp};
use crate::error;
use crate::error::Result;
use crate::warehouse::catalog::Pending;
use crate::warehouse::changes::{PartitionEdit, Premise, conflict};
use crate::warehouse::ledger::{execute, exists, parse_json, rows, to_json};
use crate::warehouse::{Changes, Database, Partition, Table, TableId, Version};

pub struct Commit<'a> {
    catalog: Arc<EmbeddedCatalog>,
    changes: &'a Changes,
    version: Version,
}

impl Pending for Commit<'_> {
    fn publish(&self, ledger: &Connection) -> Result<()> {
        let Self { changes, version, .. } = *self;
        for (name, database) in &changes.databases {
            self.store_database(ledger, name, database.as_deref())?;
        }
        for ((database, name), table) in &changes.tables {
            let sql =
                "UPDATE tables SET until = ?1 WHERE database = ?2 AND name = ?3 AND until IS NULL";
            execute(ledger, sql, params![version, database, name])?;
            if let Some(table) = table {
                self.store_table(ledger, table)?;
            }
        }
        for id in &changes.dropped_tables {
            let sql = "UPDATE partitions SET until = ?1 WHERE table_id = ?2 AND until IS NULL";
            if execute(ledger, sql, [version, *id])? > 0 {
                stamp_partitions(ledger, version, *id)?;
            }
        }
        for (id, edits) in changes.partitions.iter().filter(|(id, _)| !changes.is_temporary(**id)) {
            for (name, edit) in edits {
                self.store_partition(ledger, *id, name, edit)?;
            }
        }
        Ok(())
    }
}

impl<'a> Commit<'a> {
    pub fn prepare(
        catalog: Arc<EmbeddedCatalog>,
        changes: &'a Changes,
        version: Version,
    ) -> Result<Self> {
        let commit = Self { catalog, changes, version };
        commit.check_premises().map(|()| commit)
    }

    fn check_premises(&self) -> Result<()> {
        let changes = self.changes;
        let connection = self.catalog.ledger.scanner()?;
        for (premise, since) in changes.premises_before(self.version - 1) {
            if self.is_broken(&connection, premise, since)? {
                return Err(conflict(premise));
            }
        }
        for (id, edits) in &changes.partitions {
            for (name, edit) in edits {
                let PartitionEdit::Ensure(partition) = edit else { continue };
                let sql = "SELECT 1 FROM partitions WHERE table_id = ?1 AND name = ?2 AND until IS NULL
                    AND (location <> ?3 OR (SELECT definition FROM layouts WHERE id = layout) <> ?4)";
                let location = self.catalog.ledger.stored(&partition.location);
                if exists(
                    &connection,
                    sql,
                    params![id, name, location, to_json(&partition.layout)?],
                )? {
                    return Err(conflict(format_args!("partition {name}")));
                }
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
            Premise::NotOverwritten(_) | Premise::Untouched(_) | Premise::Everything => Ok(false),
        }
    }

    fn store_database(
        &self,
        connection: &Connection,
        name: &str,
        database: Option<&Database>,
    ) -> Result<()> {
        let sql = "UPDATE databases SET until = ?1 WHERE name = ?2 AND until IS NULL";
        execute(connection, sql, params![self.version, name])?;
        if let Some(database) = database {
            let location = self.catalog.ledger.relative(&database.location);
            let definition = to_json(&Database { location, ..database.clone() })?;
            execute(
                connection,
                "INSERT INTO databases VALUES (?1, ?2, NULL, ?3)",
                params![name, self.version, definition],
            )?;
        }
        Ok(())
    }

    fn store_table(&self, connection: &Connection, table: &Table) -> Result<()> {
        let location = self.catalog.ledger.relative(&table.location);
        let definition = to_json(&Table { location, ..table.clone() })?;
        // A row that could not be read back would make every listing of tables fail.
        parse_json::<Table>(&definition).map_err(|_| {
            error!(ProgramLimitExceeded, "the types of table {} are nested too deeply", table.name)
        })?;
        let location = table.view().is_none().then(|| self.catalog.ledger.stored(&table.location));
        let sql = "INSERT INTO tables VALUES (NULL, ?1, ?2, ?3, ?4, ?5, NULL, ?6)";
        execute(
            connection,
            sql,
            params![table.id, table.database, table.name, location, self.version, definition],
        )
        .map(drop)
    }

    fn store_partition(
        &self,
        connection: &Connection,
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
        execute(connection, sql, params![self.version, table, name])?;
        if let Some(partition) = edit.partition() {
            let (layout, location) = (
                layout_id(connection, partition)?,
                self.catalog.ledger.stored(&partition.location),
            );
            let sql = "INSERT INTO partitions VALUES (?1, ?2, ?3, NULL, ?4, ?5)";
            execute(connection, sql, params![table, name, self.version, layout, location])?;
        }
        stamp_partitions(connection, self.version, table)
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
