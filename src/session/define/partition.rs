//! Naming, adding, dropping and moving partitions.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, StringViewArray, make_comparator};
use arrow::compute::SortOptions;
use chrono_tz::Tz;

use super::{Define, MAX_NAME_BYTES, find_column};
use crate::bind::{self, Environment};
use crate::error::Result;
use crate::sql::Name;
use crate::sql::command::{ColumnDefinition, Comparison, PartitionSpec};
use crate::types::{self, Type};
use crate::warehouse::names::{canonical_value, partition_segment};
use crate::warehouse::{DEFAULT_PARTITION, Disposal, Partition, PartitionValues, Table, TableKind};
use crate::{bail, error};

/// For each key of the table, the value that `spec` gives it, if it does.
pub fn spec_values(
    environment: &Environment,
    table: &Table,
    spec: &PartitionSpec,
) -> Result<Vec<Option<Option<String>>>> {
    let mut values = vec![None; table.partition_keys.len()];
    for (name, value) in spec {
        let at = find_key(table, name)?;
        if values[at].is_some() {
            return Err(
                error!(DuplicateColumn, "partition key {} is given twice", name.name).at(name.span)
            );
        }
        values[at] = value
            .as_ref()
            .map(|value| bind::partition_value(environment, value, &table.partition_keys[at]))
            .transpose()?;
    }
    Ok(values)
}

fn find_key(table: &Table, name: &crate::sql::Ident) -> Result<usize> {
    find_column(&table.partition_keys, name).map_err(|_| {
        let known = table.partition_keys.iter().map(|key| &key.name);
        error!(UndefinedColumn, "{} is not a partition key of {}", name.name, table.name)
            .at(name.span)
            .suggest(&name.name, known)
    })
}

/// The partitions that agree with `spec` on the keys that it gives.
pub fn matching_partitions(
    environment: &Environment,
    table: &Table,
    spec: &PartitionSpec,
) -> Result<Vec<Arc<Partition>>> {
    let wanted = spec_values(environment, table, spec)?;
    let spelled = |value: &Option<String>| {
        vec![value.clone().unwrap_or_else(|| DEFAULT_PARTITION.to_owned())]
    };
    let equal: Vec<_> = wanted.iter().map(|value| value.as_ref().map(spelled)).collect();
    let mut partitions = environment.snapshot.partitions(table, &equal)?;
    partitions.retain(|partition| {
        wanted
            .iter()
            .zip(&partition.values)
            .all(|(wanted, own)| wanted.as_ref().is_none_or(|wanted| wanted == own))
    });
    Ok(partitions)
}

pub fn check_partition_name(table: &Table, values: &[Option<String>]) -> Result<()> {
    for (key, value) in table.partition_keys.iter().zip(values) {
        if partition_segment(&key.name, value.as_deref()).len() > MAX_NAME_BYTES {
            bail!(
                ProgramLimitExceeded,
                "a value of partition key {} makes a directory name of more than {MAX_NAME_BYTES} bytes",
                key.name
            );
        }
    }
    Ok(())
}

fn typed(values: &[Option<&str>], ty: &Type, zone: Tz) -> Result<ArrayRef> {
    let text: ArrayRef = Arc::new(values.iter().collect::<StringViewArray>());
    types::cast(&text, &Type::String, ty, zone)
}

impl Define<'_, '_> {
    /// Like [`matching_partitions`], but a partition that is named in full must exist.
    pub fn existing_partitions(
        &self,
        table: &Table,
        spec: &PartitionSpec,
    ) -> Result<Vec<Arc<Partition>>> {
        let partitions = matching_partitions(&self.environment, table, spec)?;
        if partitions.is_empty()
            && let Ok(values) = self.all_values(table, spec)
        {
            bail!(
                UndefinedObject,
                "table {} has no partition {}",
                table.name,
                table.partition_name(&values)
            );
        }
        Ok(partitions)
    }

    fn all_values(&self, table: &Table, spec: &PartitionSpec) -> Result<PartitionValues> {
        let values = table.partition_keys.iter().zip(spec_values(&self.environment, table, spec)?);
        let values = values.map(|(key, value)| {
            value.ok_or_else(|| {
                error!(InvalidParameterValue, "partition key {} needs a value", key.name)
            })
        });
        let values: PartitionValues = values.collect::<Result<_>>()?;
        check_partition_name(table, &values).map(|()| values)
    }

    fn refuse_taken(&self, table: &Table, values: &[Option<String>]) -> Result<()> {
        match self.editor.partition(table, values)? {
            Some(_) => bail!(
                DuplicateObject,
                "table {} already has partition {}",
                table.name,
                table.partition_name(values)
            ),
            None => Ok(()),
        }
    }

    pub fn add_partitions(
        &mut self,
        table: &Table,
        partitions: &[(PartitionSpec, Option<String>)],
        if_not_exists: bool,
    ) -> Result<()> {
        for (spec, location) in partitions {
            let values = self.all_values(table, spec)?;
            if if_not_exists && location.is_none() {
                self.editor.ensure_partition(table, &values)?;
                continue;
            }
            if if_not_exists && self.editor.partition(table, &values)?.is_some() {
                continue;
            }
            self.refuse_taken(table, &values)?;
            let mut partition = table.new_partition(values);
            if let Some(written) = location {
                self.run.check_write_in(&table.database)?;
                // As in Hive, a relative location starts from the table's.
                let is_relative = !written.starts_with('/') && !written.contains(":/");
                let written =
                    if is_relative { &table.location.join(written).url() } else { written };
                partition.location = self.run.location(&self.editor, written)?;
            }
            self.editor.put_partition(table, partition);
        }
        Ok(())
    }

    pub fn drop_partitions(
        &mut self,
        table: &Table,
        filters: &[Vec<Comparison>],
        if_exists: bool,
        purge: bool,
    ) -> Result<()> {
        for filter in filters {
            let equalities =
                filter.iter().filter(|comparison| comparison.accepts == [Ordering::Equal]);
            let spec: PartitionSpec = equalities
                .map(|comparison| (comparison.key.clone(), Some(comparison.value.clone())))
                .collect();
            let mut partitions = matching_partitions(&self.environment, table, &spec)?;
            for comparison in
                filter.iter().filter(|comparison| comparison.accepts != [Ordering::Equal])
            {
                partitions = self.compare(table, partitions, comparison)?;
            }
            if partitions.is_empty() && !if_exists {
                let message = format!("no partition of {} matches", table.name);
                if self.run.ignores_missing() {
                    self.run.notice(message)?
                } else {
                    bail!(UndefinedObject, "{message}")
                }
            }
            let sharers = self.editor.drop_partitions(
                table,
                &partitions,
                if purge { Disposal::Purge } else { Disposal::Trash },
            )?;
            self.report_kept_files(table, &sharers)?;
        }
        Ok(())
    }

    /// Keeps the partitions whose key compares as asked, in the key's own type.
    fn compare(
        &self,
        table: &Table,
        partitions: Vec<Arc<Partition>>,
        comparison: &Comparison,
    ) -> Result<Vec<Arc<Partition>>> {
        let at = find_key(table, &comparison.key)?;
        let (key, zone) = (&table.partition_keys[at], self.environment.functions.zone);
        let Some(bound) = bind::partition_value(&self.environment, &comparison.value, key)? else {
            if comparison.accepts != [Ordering::Less, Ordering::Greater] {
                bail!(
                    InvalidParameterValue,
                    "{DEFAULT_PARTITION} can be compared only with = and !="
                );
            }
            return Ok(partitions
                .into_iter()
                .filter(|partition| partition.values[at].is_some())
                .collect());
        };
        let values = typed(
            &partitions.iter().map(|partition| partition.values[at].as_deref()).collect::<Vec<_>>(),
            &key.ty,
            zone,
        )?;
        let order = make_comparator(
            &values,
            &typed(&[Some(&bound)], &key.ty, zone)?,
            SortOptions::default(),
        )?;
        let matches =
            |row: usize| values.is_valid(row) && comparison.accepts.contains(&order(row, 0));
        Ok(partitions
            .into_iter()
            .enumerate()
            .filter(|(row, _)| matches(*row))
            .map(|(_, partition)| partition)
            .collect())
    }

    pub fn rename_partition(
        &mut self,
        table: &Table,
        old: &PartitionSpec,
        new: &PartitionSpec,
    ) -> Result<()> {
        self.all_values(table, old)?;
        let values = self.all_values(table, new)?;
        for partition in self.existing_partitions(table, old)? {
            self.move_partition(
                table,
                &partition,
                table,
                values.clone(),
                table.kind == TableKind::Managed,
            )?;
        }
        Ok(())
    }

    pub fn exchange(&mut self, table: &Table, spec: &PartitionSpec, from: &Name) -> Result<()> {
        let source = self.writable_table(from)?;
        if source.columns != table.columns || source.partition_keys != table.partition_keys {
            bail!(
                DatatypeMismatch,
                "EXCHANGE PARTITION needs {} and {} to have the same columns and partition keys",
                table.name,
                source.name
            );
        }
        let partitions = self.existing_partitions(&source, spec)?;
        if partitions.is_empty() {
            bail!(UndefinedObject, "no partition of {} matches", source.name);
        }
        partitions.iter().try_for_each(|partition| {
            self.move_partition(&source, partition, table, partition.values.clone(), true)
        })
    }

    fn move_partition(
        &mut self,
        from: &Table,
        partition: &Partition,
        to: &Table,
        values: PartitionValues,
        with_files: bool,
    ) -> Result<()> {
        self.refuse_taken(to, &values)?;
        let mut moved =
            Partition { layout: Arc::clone(&partition.layout), ..to.new_partition(values) };
        if with_files {
            self.move_files(&partition.location, &moved.location, Some(from))?;
        } else {
            moved.location.clone_from(&partition.location);
        }
        self.editor.move_partition(from, partition, to, moved);
        Ok(())
    }

    pub fn change_partition_key(&mut self, old: &Table, key: &ColumnDefinition) -> Result<()> {
        let at = find_key(old, &key.name)?;
        let mut table = old.clone();
        table.partition_keys[at].ty = key.ty.clone();
        table.comments.extend(key.comment.clone().map(|comment| (key.name.name.clone(), comment)));
        super::column::check_columns(&table)?;
        let table = self.editor.alter_table(old, table)?;
        if !crate::warehouse::has_one_spelling(&key.ty) {
            return Ok(());
        }
        // Partitions are looked up by their spelling, so `07` must become `7`. Their files stay put.
        for partition in self.editor.partitions(&table, &[])? {
            let Some(value) = &partition.values[at] else { continue };
            if let Some(respelled) =
                canonical_value(value, &key.ty)?.filter(|respelled| respelled != value)
            {
                let mut values = partition.values.clone();
                values[at] = Some(respelled);
                self.move_partition(&table, &partition, &table, values, false)?;
            }
        }
        Ok(())
    }
}
