//! Columns, and the parts of a definition that name them: constraints, buckets and skew.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::{Define, find_column, find_table};
use crate::error::Result;
use crate::formats::Bucketing;
use crate::formats::Format;
use crate::sql::Ident;
use crate::sql::command::{self, Buckets, ColumnChange, ColumnDefinition, Place, Rule};
use crate::types::{Column, HashVersion, Type};
use crate::warehouse::{Constraint, ConstraintKind, Layout, Skew, Table};
use crate::{bail, bind, error};

/// Each bucket is a file of every write.
const MAX_BUCKETS: u32 = 100_000;

pub(super) fn declare(
    definitions: &[ColumnDefinition],
    comments: &mut BTreeMap<String, String>,
) -> Vec<Column> {
    let declare = |ColumnDefinition { name, ty, comment }: &ColumnDefinition| {
        comments.extend(comment.clone().map(|comment| (name.name.clone(), comment)));
        Column::new(&name.name, ty.clone())
    };
    definitions.iter().map(declare).collect()
}

pub(super) fn check_columns(table: &Table) -> Result<()> {
    if table.columns.is_empty() {
        bail!(
            InvalidTableDefinition,
            "{} needs at least one column besides its partition keys",
            table.name
        );
    }
    if let Some(name) = table.all_columns().map(|column| &column.name).duplicates().next() {
        bail!(DuplicateColumn, "{} would have two columns named {name}", table.name);
    }
    if let Some(key) = table.partition_keys.iter().find(|key| key.ty.is_nested()) {
        bail!(InvalidTableDefinition, "partition key {} cannot have type {}", key.name, key.ty);
    }
    match table.all_columns().find(|column| column.ty == Type::Void) {
        Some(column) if table.view().is_none() => {
            Err(error!(InvalidTableDefinition, "column {} has no type", column.name)
                .hint("Give a bare NULL a type with CAST(NULL AS ...)."))
        }
        _ => Ok(()),
    }
}

/// A new table hashes as Hive 3 does, unless `bucketing_version` is 1.
pub(super) fn hash_version(table: &Table) -> Result<HashVersion> {
    match table.properties.get("bucketing_version").map(String::as_str) {
        Some("1") => Ok(HashVersion::V1),
        Some("2") | None => Ok(HashVersion::V2),
        Some(other) => {
            bail!(InvalidParameterValue, "bucketing_version must be 1 or 2, not \"{other}\"")
        }
    }
}

pub(super) fn check_bucket_count(count: u32) -> Result<u32> {
    if !(1..=MAX_BUCKETS).contains(&count) {
        bail!(InvalidTableDefinition, "the number of buckets must be from 1 to {MAX_BUCKETS}");
    }
    Ok(count)
}

pub(super) fn bucketing(table: &Table, buckets: &Buckets) -> Result<Bucketing> {
    let position = |name| find_column(&table.columns, name);
    Ok(Bucketing {
        columns: buckets.columns.iter().map(position).try_collect()?,
        count: check_bucket_count(buckets.count)?,
        sorted_by: buckets
            .sorted_by
            .iter()
            .map(|(name, ascending)| position(name).map(|at| (at, *ascending)))
            .try_collect()?,
        version: hash_version(table)?,
    })
}

pub(super) fn skew(table: &Table, skew: &command::Skew) -> Result<Skew> {
    if skew.values.iter().any(|values| values.len() != skew.columns.len()) {
        bail!(
            InvalidTableDefinition,
            "each value of SKEWED BY must have as many parts as there are columns"
        );
    }
    let columns = existing_names(&table.columns, &skew.columns)?;
    Ok(Skew {
        columns,
        values: skew.values.clone(),
        stored_as_directories: skew.stored_as_directories,
    })
}

fn existing_names(columns: &[Column], names: &[Ident]) -> Result<Vec<String>> {
    names.iter().map(|name| find_column(columns, name).map(|_| name.name.clone())).collect()
}

impl Define<'_, '_> {
    pub fn add_constraint(
        &mut self,
        table: &mut Table,
        constraint: &command::Constraint,
    ) -> Result<()> {
        let all: Vec<Column> = table.all_columns().cloned().collect();
        let columns = existing_names(&all, &constraint.columns)?;
        let (kind, label) = match &constraint.rule {
            Rule::PrimaryKey => (ConstraintKind::PrimaryKey, "pk"),
            Rule::Unique => (ConstraintKind::Unique, "uk"),
            Rule::NotNull => (ConstraintKind::NotNull, "nn"),
            Rule::Check(text) => {
                self.check_condition(table, text)?;
                (ConstraintKind::Check(text.clone()), "ch")
            }
            Rule::Default(value, text) => {
                for name in &constraint.columns {
                    bind::constant(&self.environment, value, &all[find_column(&all, name)?].ty)?;
                }
                table.constraints.retain(|old| {
                    !(matches!(old.kind, ConstraintKind::Default(_)) && old.columns == columns)
                });
                (ConstraintKind::Default(text.clone()), "dc")
            }
            Rule::ForeignKey { table: parent, columns } => {
                let parent = if parent.name == table.name {
                    table.clone().into()
                } else {
                    find_table(self.run, &self.editor, parent)?
                };
                let columns =
                    existing_names(&parent.all_columns().cloned().collect::<Vec<_>>(), columns)?;
                (ConstraintKind::ForeignKey { table: parent.qualified_name(), columns }, "fk")
            }
        };
        let is_key = matches!(label, "pk" | "uk" | "fk");
        match constraint.enabled {
            Some(true) if is_key => {
                return Err(error!(
                    FeatureNotSupported,
                    "an enforced PRIMARY KEY, UNIQUE or FOREIGN KEY is not supported"
                )
                .hint("Declare it with DISABLE NOVALIDATE, as in Hive."));
            }
            None if is_key => self
                .run
                .warn("PRIMARY KEY, UNIQUE and FOREIGN KEY are recorded, and not enforced")?,
            _ => {}
        }
        let is_taken = |name: &String| table.constraints.iter().any(|old| old.name == *name);
        let generated = || {
            (1..)
                .map(|number| format!("{label}_{}_{number}", table.name))
                .find(|name| !is_taken(name))
        };
        let name = constraint
            .name
            .as_ref()
            .map(|name| name.name.clone())
            .or_else(generated)
            .unwrap_or_default();
        if is_taken(&name) {
            bail!(DuplicateObject, "constraint {name} already exists");
        }
        table.constraints.push(Constraint {
            name,
            columns,
            kind,
            enforced: !is_key && constraint.enabled != Some(false),
        });
        Ok(())
    }

    /// Binds a CHECK against the table's columns, so that a bad one fails now and not at each INSERT.
    fn check_condition(&self, table: &Table, condition: &str) -> Result<()> {
        let columns = table.all_columns().filter(|column| {
            !column.ty.is_nested() || condition.to_lowercase().contains(&column.name)
        });
        let columns = columns.map(|column| {
            format!(
                "CAST(NULL AS {}) AS {}",
                command::type_text(&column.ty),
                command::quote_name(&column.name)
            )
        });
        let text = format!(
            "SELECT 1 FROM (SELECT {}) {} WHERE {condition}",
            columns.format(", "),
            command::quote_name(&table.name)
        );
        let query = crate::sql::parse_with(
            &text,
            crate::settings::Quoting::Hive,
            crate::sql::Parser::query,
        );
        query
            .and_then(|query| bind::query(&self.environment, &query))
            .map(drop)
            .map_err(|error| error.within("CHECK").relocate(None))
    }

    /// Changes the columns of a table, and whatever names them.
    pub fn change_columns(&mut self, table: &mut Table, change: &ColumnChange) -> Result<()> {
        let mut layout = table.layout();
        change_layout(&mut layout, change)?;
        let constraints: &[_] = match change {
            ColumnChange::Add(added) => &added.constraints,
            ColumnChange::Replace(added) => {
                let is_key =
                    |name: &String| table.partition_keys.iter().any(|key| key.name == *name);
                table.comments.retain(|name, _| is_key(name));
                &added.constraints
            }
            ColumnChange::Change { old, new, constraints, .. } => {
                self.rename_column(table, &old.name, &new.name.name)?;
                declare(std::slice::from_ref(new), &mut table.comments);
                constraints
            }
            ColumnChange::Rename { old, new } => {
                self.rename_column(table, &old.name, &new.name)?;
                &[]
            }
        };
        if let ColumnChange::Add(added) | ColumnChange::Replace(added) = change {
            declare(&added.columns, &mut table.comments);
        }
        (table.columns, table.bucketing) = (layout.columns, layout.bucketing);
        check_columns(table)?;
        let names: Vec<String> = table.all_columns().map(|column| column.name.clone()).collect();
        table
            .constraints
            .retain(|constraint| constraint.columns.iter().all(|name| names.contains(name)));
        table.skew.take_if(|skew| !skew.columns.iter().all(|name| names.contains(name)));
        for constraint in &table.constraints {
            if let ConstraintKind::Check(condition) = &constraint.kind {
                self.check_condition(table, condition).map_err(|error| {
                    error.hint(format!("Drop constraint {} first.", constraint.name))
                })?;
            }
        }
        constraints.iter().try_for_each(|constraint| self.add_constraint(table, constraint))
    }

    fn rename_column(&mut self, table: &mut Table, old: &str, new: &str) -> Result<()> {
        rename_references(table, old, new);
        match Format::of(&table.storage, &table.properties) {
            Ok(format) if old != new && format.is_self_describing() => self.run.warn(format!(
                "{} files are read by column name, so those that call the column {old} will give NULL for {new}, unless the table is set to go by position",
                format.name()
            )),
            _ => Ok(()),
        }
    }
}

fn rename_references(table: &mut Table, old: &str, new: &str) {
    if let Some(comment) = table.comments.remove(old) {
        table.comments.insert(new.to_owned(), comment);
    }
    let constrained = table.constraints.iter_mut().flat_map(|constraint| &mut constraint.columns);
    let skewed = table.skew.iter_mut().flat_map(|skew| &mut skew.columns);
    constrained.chain(skewed).filter(|name| *name == old).for_each(|name| new.clone_into(name));
}

/// Changes only the catalog: the files are read by their new description.
pub(super) fn change_layout(layout: &mut Layout, change: &ColumnChange) -> Result<()> {
    let mut before = layout.columns.clone();
    let columns = &mut layout.columns;
    let declared = |definitions| declare(definitions, &mut BTreeMap::new());
    match change {
        ColumnChange::Add(added) => columns.extend(declared(&added.columns)),
        ColumnChange::Replace(added) => *columns = declared(&added.columns),
        ColumnChange::Rename { old, new } => {
            let at = find_column(columns, old)?;
            columns[at].name.clone_from(&new.name);
            before[at].name.clone_from(&new.name);
        }
        ColumnChange::Change { old, new, place, .. } => {
            let at = find_column(columns, old)?;
            columns.remove(at);
            before[at].name.clone_from(&new.name.name);
            let at = match place {
                None => at,
                Some(Place::First) => 0,
                Some(Place::After(other)) => find_column(columns, other)? + 1,
            };
            columns.insert(at, Column::new(&new.name.name, new.ty.clone()));
        }
    }
    if let Some(name) = columns.iter().map(|column| &column.name).duplicates().next() {
        bail!(DuplicateColumn, "there would be two columns named {name}");
    }
    if let Some(bucketing) = &mut layout.bucketing {
        for position in
            bucketing.columns.iter_mut().chain(bucketing.sorted_by.iter_mut().map(|(at, _)| at))
        {
            let name = &before[*position].name;
            *position =
                columns.iter().position(|column| column.name == *name).ok_or_else(|| {
                    error!(InvalidTableDefinition, "column {name} divides or sorts the buckets")
                        .hint("ALTER TABLE ... NOT CLUSTERED first.")
                })?;
        }
    }
    Ok(())
}
