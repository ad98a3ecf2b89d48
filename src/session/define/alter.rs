//! ALTER TABLE and ALTER VIEW.

use std::sync::Arc;

use super::column::{
    bucketing, change_layout, check_bucket_count, check_columns, hash_version, skew,
};

use super::{Define, check_name, find_column, find_database, find_table, look_up};
use crate::error::Result;
use crate::formats::Format;
use crate::sql::command::{Alter, StorageChange, TableChange};
use crate::sql::{FileFormat, Name};
use crate::storage::Location;
use crate::warehouse::{Claim, Layout, Partition, Search, Table, TableKind};
use crate::{bail, bind, error};

impl Define<'_, '_> {
    pub fn alter(&mut self, alter: &Alter) -> Result<()> {
        let Alter { name, is_view, if_exists, partition: spec, change } = alter;
        if *if_exists && look_up(self.run, &self.editor, name)?.is_none() {
            return self.run.notice(format!("table {name} does not exist"));
        }
        let table = find_table(self.run, &self.editor, name)?;
        self.run.check_write(&table)?;
        check_kind(&table, *is_view, change).map_err(|error| error.at(name.span))?;
        match change {
            TableChange::Concatenate => self.concatenate(&table, spec),
            TableChange::RenamePartition(new) => self.rename_partition(&table, spec, new),
            _ if !spec.is_empty() => self.alter_partitions(&table, alter),
            TableChange::AddPartitions { if_not_exists, partitions } => {
                self.add_partitions(&table, partitions, *if_not_exists)
            }
            TableChange::DropPartitions { if_exists, filters, purge } => {
                self.drop_partitions(&table, filters, *if_exists, *purge)
            }
            TableChange::Exchange { partition, from } => self.exchange(&table, partition, from),
            TableChange::PartitionKey(key) => self.change_partition_key(&table, key),
            TableChange::Touch(spec) => self.existing_partitions(&table, spec).map(drop),
            TableChange::SetQuery(query) => self.alter_view_query(&table, query),
            TableChange::Rename(new) => self.rename(&table, new),
            _ => self.alter_definition(&table, change),
        }
    }

    fn alter_definition(&mut self, old: &Table, change: &TableChange) -> Result<()> {
        let mut table = old.clone();
        match change {
            TableChange::SetProperties(properties) => table.properties.extend(properties.clone()),
            TableChange::UnsetProperties { names, if_exists } => {
                for name in names {
                    if table.properties.remove(name).is_none()
                        && !if_exists
                        && !self.run.ignores_missing()
                    {
                        bail!(UndefinedObject, "table {} has no property {name}", table.name);
                    }
                }
            }
            TableChange::SetOwner(owner) => table.owner.clone_from(owner),
            TableChange::SetLocation(written) => {
                self.run.check_write_in(&table.database)?;
                table.location = self.run.location(&self.editor, written)?;
            }
            TableChange::Storage(change) => {
                let mut layout = table.layout();
                change_storage(old, &mut layout, change)?;
                (table.storage, table.bucketing) = (layout.storage, layout.bucketing);
            }
            TableChange::Columns { change, .. } => self.change_columns(&mut table, change)?,
            TableChange::CommentOn { column, comment } => {
                let (map, key) = match column {
                    Some(column) => {
                        find_column(&old.all_columns().cloned().collect::<Vec<_>>(), column)?;
                        (&mut table.comments, column.name.as_str())
                    }
                    None => (&mut table.properties, "comment"),
                };
                map.remove(key);
                map.extend(comment.clone().map(|comment| (key.to_owned(), comment)));
            }
            TableChange::SetSkew(written) => {
                table.skew = written.as_ref().map(|written| skew(old, written)).transpose()?
            }
            TableChange::NotStoredAsDirectories => {
                table.skew.iter_mut().for_each(|skew| skew.stored_as_directories = false)
            }
            TableChange::AddConstraint(constraint) => {
                self.add_constraint(&mut table, constraint)?
            }
            TableChange::DropConstraint(name) => {
                table.constraints.retain(|constraint| constraint.name != name.name);
                if table.constraints.len() == old.constraints.len() {
                    bail!(UndefinedObject, "table {} has no constraint {}", table.name, name.name);
                }
            }
            _ => bail!(SyntaxError, "this change does not apply to a table's definition"),
        }
        if table.view().is_none() {
            self.fetch_avro_schema(&mut table)?;
            follow_properties(old, &mut table)?;
        }
        let table = self.editor.alter_table(old, table)?;
        if matches!(change, TableChange::Columns { cascade: true, .. }) && table.is_partitioned() {
            let partitions = self.editor.partitions(&table, &[])?;
            self.change_layouts(&table, &partitions, |layout| {
                layout.columns.clone_from(&table.columns);
                layout.bucketing.take_if(|own| Some(&*own) != old.bucketing.as_ref());
                layout.bucketing = layout.bucketing.take().and(table.bucketing.clone());
                Ok(())
            })?;
        }
        Ok(())
    }

    fn alter_partitions(&mut self, table: &Table, alter: &Alter) -> Result<()> {
        let partitions = self.existing_partitions(table, &alter.partition)?;
        match (&alter.change, partitions.as_slice()) {
            (TableChange::Storage(change), _) => {
                self.change_layouts(table, &partitions, |layout| {
                    change_storage(table, layout, change)
                })
            }
            (TableChange::Columns { change, .. }, _) => {
                self.change_layouts(table, &partitions, |layout| change_layout(layout, change))
            }
            (TableChange::SetLocation(written), [partition]) => {
                self.run.check_write_in(&table.database)?;
                let location = self.run.location(&self.editor, written)?;
                self.editor
                    .put_partition(table, Partition { location, ..Partition::clone(partition) });
                Ok(())
            }
            (TableChange::SetLocation(_), _) => {
                bail!(InvalidParameterValue, "SET LOCATION needs a value for every partition key")
            }
            _ => bail!(SyntaxError, "this change applies to a whole table, and not to a partition"),
        }
    }

    fn change_layouts(
        &mut self,
        table: &Table,
        partitions: &[Arc<Partition>],
        change: impl Fn(&mut Layout) -> Result<()>,
    ) -> Result<()> {
        for partition in partitions {
            let mut layout = Layout::clone(partition);
            change(&mut layout)?;
            self.editor.put_partition(
                table,
                Partition { layout: Arc::new(layout), ..Partition::clone(partition) },
            );
        }
        Ok(())
    }

    /// A managed table that lies where Hive put it moves to where Hive would put its new name.
    fn rename(&mut self, old: &Table, name: &Name) -> Result<()> {
        let database = self.database_for(name)?;
        check_name("table", &name.name)?;
        if !old.temporary {
            self.run.check_write_in(&database.name)?;
        }
        let taken = match old.temporary {
            true => self.editor.table(&database.name, &name.name)?.filter(|table| table.temporary),
            false => self.editor.permanent_table(&database.name, &name.name)?,
        };
        if taken.is_some() {
            return self.refuse_duplicate(name, false);
        }
        let mut table =
            Table { database: database.name.clone(), name: name.name.clone(), ..old.clone() };
        let home = find_database(&self.editor, &old.database)?.location.join(&old.name);
        // Only the table's own partitions follow the files, and only if they are spelled as it is.
        let stays = |claim: &Claim| {
            claim.table.id != old.id || claim.is_alias || !claim.location.starts_with(&home)
        };
        if old.kind != TableKind::Managed
            || old.location != home
            || self.editor.claims(&home, Search::UnlessEmpty)?.iter().any(stays)
        {
            self.editor.alter_table(old, table)?;
            return Ok(());
        }
        table.location = self.run.default_location(&self.editor, &database, &table.name)?;
        self.move_files(&old.location, &table.location, None)?;
        let table = self.editor.alter_table(old, table)?;
        for partition in
            self.editor.partitions(&table, &[])?.iter().filter(|_| table.is_partitioned())
        {
            if let Some(inside) = partition.location.strip_prefix(&old.location) {
                self.editor.put_partition(
                    &table,
                    Partition {
                        location: table.location.join(inside),
                        ..Partition::clone(partition)
                    },
                );
            }
        }
        Ok(())
    }

    pub fn move_files(
        &mut self,
        from: &Location,
        to: &Location,
        owner: Option<&Table>,
    ) -> Result<()> {
        if from == to {
            return Ok(());
        }
        if !self.editor.files_under(to)?.is_empty() {
            bail!(DuplicateFile, "the files cannot move to {}, which already has files", to);
        }
        self.editor.move_directory(from, to, owner)
    }
}

fn check_kind(table: &Table, is_view: bool, change: &TableChange) -> Result<()> {
    use TableChange as Change;
    let suits_view = match change {
        Change::CommentOn { .. } => return Ok(()),
        Change::AddPartitions { partitions, .. } => {
            partitions.iter().all(|(_, location)| location.is_none())
        }
        Change::Rename(_)
        | Change::SetProperties(_)
        | Change::UnsetProperties { .. }
        | Change::SetOwner(_) => true,
        Change::SetQuery(_) | Change::DropPartitions { .. } => true,
        _ => false,
    };
    match (table.view().is_some(), is_view) {
        (false, true) => Err(error!(WrongObjectType, "{} is a table; use ALTER TABLE", table.name)),
        (true, false) => Err(error!(WrongObjectType, "{} is a view; use ALTER VIEW", table.name)),
        (true, true) if !suits_view => {
            Err(error!(WrongObjectType, "this change does not apply to a view"))
        }
        _ => Ok(()),
    }
}

/// Brings into line what properties decide: the kind, the hash, and an Avro table's columns.
fn follow_properties(old: &Table, table: &mut Table) -> Result<()> {
    if table.flag("EXTERNAL") != old.flag("EXTERNAL") {
        table.kind = if table.flag("EXTERNAL") { TableKind::External } else { TableKind::Managed };
    }
    let version = hash_version(table)?;
    table.bucketing.iter_mut().for_each(|bucketing| bucketing.version = version);
    // SET SERDE and SET FILEFORMAT are often two steps, and what lies between them is no format.
    if Format::of(&table.storage, &table.properties).is_ok() {
        table.adopt_declared_columns()?;
    }
    check_columns(table)
}

fn change_storage(table: &Table, layout: &mut Layout, change: &StorageChange) -> Result<()> {
    let storage = &mut layout.storage;
    match change {
        StorageChange::Serde { class, properties } => {
            class.iter().for_each(|class| storage.serde.clone_from(class));
            storage.properties.extend(properties.clone());
        }
        StorageChange::UnsetSerdeProperties(names) => {
            storage.properties.retain(|name, _| !names.contains(name))
        }
        StorageChange::FileFormat { format, serde } => {
            let new = bind::storage(None, Some(format), storage.clone())?;
            (storage.input_format, storage.output_format) = (new.input_format, new.output_format);
            let named = matches!(format, FileFormat::Named(_)).then_some(new.serde);
            serde.clone().or(named).into_iter().for_each(|serde| storage.serde = serde);
        }
        StorageChange::Buckets(buckets) => {
            let described = Table { columns: layout.columns.clone(), ..table.clone() };
            layout.bucketing =
                buckets.as_ref().map(|buckets| bucketing(&described, buckets)).transpose()?;
        }
        StorageChange::BucketCount(count) => match &mut layout.bucketing {
            Some(bucketing) => bucketing.count = check_bucket_count(*count)?,
            None => bail!(InvalidTableDefinition, "{} has no CLUSTERED BY", table.name),
        },
        StorageChange::NotSorted => {
            layout.bucketing.iter_mut().for_each(|bucketing| bucketing.sorted_by.clear())
        }
    }
    Ok(())
}
