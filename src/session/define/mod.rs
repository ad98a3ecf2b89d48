//! Statements that change the catalog, a file per kind of object.

mod alter;
mod column;
mod concatenate;
mod database;
mod partition;
mod repair;
mod table;
mod view;

use std::sync::Arc;

pub(super) use self::partition::{check_partition_name, matching_partitions, spec_values};
use super::Session;
use super::run::{Outcome, Run};
use crate::bind::Environment;
use crate::error::Result;
use crate::sql::command::Definition;
use crate::sql::{Ident, Name};
use crate::types::Column;
use crate::warehouse::{Database, Editor, Snapshot, Table};
use crate::{bail, error};

/// The longest name of a directory on most file systems.
const MAX_NAME_BYTES: usize = 255;

/// A statement that changes the catalog, while it runs.
struct Define<'r, 's> {
    run: &'r mut Run<'s>,
    editor: Editor,
    /// Sees the catalog as it was before the statement.
    environment: Environment,
}

impl Run<'_> {
    pub fn define(&mut self, definition: &Definition) -> Result<Outcome> {
        self.seal_buffers()?;
        let environment = self.environment_as_is()?;
        let mut define =
            Define { run: self, editor: Editor::new(&environment.snapshot), environment };
        let tag = define.apply(definition)?;
        self.state.changes = define.editor.finish();
        Ok(Outcome::Done(tag))
    }
}

impl Define<'_, '_> {
    fn apply(&mut self, definition: &Definition) -> Result<String> {
        let (outcome, tag) = match definition {
            Definition::CreateTable(create) => return self.create_table(create),
            Definition::CreateDatabase(create) => (self.create_database(create), "CREATE DATABASE"),
            Definition::AlterDatabase { name, change } => {
                (self.alter_database(name, change), "ALTER DATABASE")
            }
            Definition::DropDatabase { name, if_exists, cascade } => {
                (self.drop_database(name, *if_exists, *cascade), "DROP DATABASE")
            }
            Definition::CreateView(create) => (self.create_view(create), "CREATE VIEW"),
            Definition::Drop { names, is_view, if_exists, purge } => {
                let outcome = names
                    .iter()
                    .try_for_each(|name| self.drop_named(name, *is_view, *if_exists, *purge));
                (outcome, if *is_view { "DROP VIEW" } else { "DROP TABLE" })
            }
            Definition::Truncate { names, partition } => {
                (names.iter().try_for_each(|name| self.truncate(name, partition)), "TRUNCATE TABLE")
            }
            Definition::Alter(alter) => {
                (self.alter(alter), if alter.is_view { "ALTER VIEW" } else { "ALTER TABLE" })
            }
            Definition::Repair { name, add, drop, dry_run } => {
                (self.repair(name, *add, *drop, *dry_run), "MSCK")
            }
            Definition::Analyze { name, partition, columns, no_scan } => {
                (self.analyze(name, partition, columns, *no_scan), "ANALYZE")
            }
            Definition::CreateFunction { name, class } => {
                (self.create_function(name, class), "CREATE FUNCTION")
            }
            Definition::DropFunction { name, if_exists } => {
                (self.drop_function(name, *if_exists), "DROP FUNCTION")
            }
        };
        outcome.map(|()| tag.to_owned())
    }

    /// A table that the statement will change.
    fn writable_table(&self, name: &Name) -> Result<Arc<Table>> {
        let table = find_stored_table(self.run, &self.editor, name)?;
        self.run.check_write(&table).map(|()| table)
    }

    /// The database in which `name` is to be made.
    fn database_for(&self, name: &Name) -> Result<Arc<Database>> {
        let database = self.run.database_of(&self.editor, name)?;
        self.run.user.check_read(database)?;
        find_database(&self.editor, database).map_err(|error| error.at(name.span))
    }
}

impl Session {
    /// PostgreSQL's clients call the default database `public`, unless one has that name.
    fn database_of<'a>(&'a self, snapshot: &Snapshot, name: &'a Name) -> Result<&'a str> {
        Ok(match name.database.as_deref() {
            Some("public") if snapshot.database("public")?.is_none() => {
                crate::warehouse::DEFAULT_DATABASE
            }
            Some("pg_temp") | None => &self.state.database,
            Some(database) => database,
        })
    }
}

pub(super) fn find_database(snapshot: &Snapshot, name: &str) -> Result<Arc<Database>> {
    snapshot
        .database(name)?
        .ok_or_else(|| error!(InvalidSchemaName, "database {name} does not exist"))
}

pub(super) fn look_up(
    session: &Session,
    snapshot: &Snapshot,
    name: &Name,
) -> Result<Option<Arc<Table>>> {
    let database = session.database_of(snapshot, name)?;
    session.user.check_read(database)?;
    snapshot.table(database, &name.name)
}

/// A table or a view.
pub(super) fn find_table(
    session: &Session,
    snapshot: &Snapshot,
    name: &Name,
) -> Result<Arc<Table>> {
    if let Some(table) = look_up(session, snapshot, name)? {
        return Ok(table);
    }
    let known = snapshot.table_names(session.database_of(snapshot, name)?)?;
    Err(error!(UndefinedTable, "table {name} does not exist")
        .at(name.span)
        .suggest(&name.name, known))
}

/// A table, and not a view.
pub(super) fn find_stored_table(
    session: &Session,
    snapshot: &Snapshot,
    name: &Name,
) -> Result<Arc<Table>> {
    let table = find_table(session, snapshot, name)?;
    if table.view().is_some() {
        return Err(error!(WrongObjectType, "{name} is a view, and this statement needs a table")
            .at(name.span));
    }
    Ok(table)
}

pub(super) fn find_column(columns: &[Column], name: &Ident) -> Result<usize> {
    columns.iter().position(|column| column.name == name.name).ok_or_else(|| {
        let known = columns.iter().map(|column| &column.name);
        error!(UndefinedColumn, "column {} does not exist", name.name)
            .at(name.span)
            .suggest(&name.name, known)
    })
}

/// The name becomes that of a directory, which must lie directly in its parent.
fn check_name(kind: &str, name: &str) -> Result<()> {
    if name.contains(['/', '.', '\\']) || name.contains(char::is_control) || name.trim().is_empty()
    {
        bail!(
            InvalidName,
            "\"{name}\" cannot be the name of a {kind}: it is blank, or holds a dot, a slash or a control character"
        );
    }
    if name.len() + ".db".len() > MAX_NAME_BYTES {
        bail!(
            InvalidName,
            "the name of a {kind} cannot be longer than {} bytes",
            MAX_NAME_BYTES - ".db".len()
        );
    }
    Ok(())
}
