//! The warehouse as one statement sees it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;
use rusqlite::params;

use super::catalog::exists;
use super::lease::Pin;
use super::listing::Purpose;
use super::names::partition_segment;
use super::{Boundary, Changes, DEFAULT_PARTITION, Database, Partition, Table, Warehouse};
use crate::error::Result;
use crate::formats::DataFile;
use crate::types::Type;

/// Past this many combinations of key values, one scan is quicker than a look-up for each.
const MAX_LOOKUPS: usize = 1000;

/// The catalog and the files as of one version, with the transaction's changes and temporary
/// tables laid over them. Its files stay readable for as long as it lives.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub(super) warehouse: Arc<Warehouse>,
    pub(super) pin: Arc<Pin>,
    pub(super) changes: Arc<Changes>,
    pub(super) boundary: Arc<Boundary>,
}

/// A directory that a table reads.
#[derive(Debug)]
pub struct Claim {
    pub table: Arc<Table>,
    /// The partition's name, unless this is the table's own location.
    pub partition: Option<String>,
    pub location: PathBuf,
}

impl Snapshot {
    /// The same version under other changes.
    #[must_use]
    pub fn with_changes(&self, changes: Arc<Changes>) -> Self {
        Self { changes, ..self.clone() }
    }

    /// What another session would see after this transaction.
    #[must_use]
    pub fn without_temporary_tables(&self) -> Self {
        self.with_changes(Arc::new(Changes {
            temporary: BTreeMap::new(),
            ..Changes::clone(&self.changes)
        }))
    }

    pub fn warehouse(&self) -> &Arc<Warehouse> {
        &self.warehouse
    }

    pub fn database(&self, name: &str) -> Result<Option<Arc<Database>>> {
        match self.changes.databases.get(name) {
            Some(changed) => Ok(changed.clone()),
            None => self.warehouse.catalog.database(self.pin.version, name),
        }
    }

    /// Sorted by name.
    pub fn databases(&self) -> Result<Vec<Arc<Database>>> {
        let stored = self.warehouse.catalog.databases(self.pin.version)?;
        let mut all: BTreeMap<_, _> =
            stored.into_iter().map(|each| (each.name.clone(), Some(each))).collect();
        all.extend(self.changes.databases.clone());
        Ok(all.into_values().flatten().collect())
    }

    /// A temporary table hides a permanent one of the same name.
    pub fn table(&self, database: &str, name: &str) -> Result<Option<Arc<Table>>> {
        match self.changes.temporary.get(&(database.to_owned(), name.to_owned())) {
            Some((table, _)) => Ok(Some(Arc::clone(table))),
            None => self.permanent_table(database, name),
        }
    }

    pub fn permanent_table(&self, database: &str, name: &str) -> Result<Option<Arc<Table>>> {
        match self.changes.tables.get(&(database.to_owned(), name.to_owned())) {
            Some(changed) => Ok(changed.clone()),
            None => self.warehouse.catalog.table(self.pin.version, database, name),
        }
    }

    /// Tables and views, sorted.
    pub fn table_names(&self, database: &str) -> Result<Vec<String>> {
        let mut names =
            BTreeSet::from_iter(self.warehouse.catalog.table_names(self.pin.version, database)?);
        for ((_, name), table) in self.changes.tables.iter().filter(|(key, _)| key.0 == database) {
            match table {
                Some(_) => names.insert(name.clone()),
                None => names.remove(name),
            };
        }
        let temporary = self.changes.temporary.keys().filter(|key| key.0 == database);
        names.extend(temporary.map(|(_, name)| name.clone()));
        Ok(names.into_iter().collect())
    }

    /// The tables and views of every database, sorted by database and name.
    pub fn tables(&self) -> Result<Vec<Arc<Table>>> {
        let stored = self.warehouse.catalog.tables(self.pin.version)?;
        let mut all: BTreeMap<_, _> =
            stored.into_iter().map(|table| (table.key(), Some(table))).collect();
        all.extend(self.changes.tables.clone());
        let temporary = self.changes.temporary.iter();
        all.extend(temporary.map(|(key, (table, _))| (key.clone(), Some(Arc::clone(table)))));
        Ok(all.into_values().flatten().collect())
    }

    pub fn temporary_tables(&self) -> Vec<Arc<Table>> {
        self.changes.temporary.values().map(|(table, _)| Arc::clone(table)).collect()
    }

    /// The partition that has exactly these values.
    pub fn partition(
        &self,
        table: &Table,
        values: &[Option<String>],
    ) -> Result<Option<Arc<Partition>>> {
        if !table.is_partitioned() {
            return Ok(Some(Arc::new(table.new_partition(Vec::new()))));
        }
        let name = table.partition_name(values);
        if let Some(edit) =
            self.changes.partitions.get(&table.id).and_then(|edits| edits.get(&name))
        {
            return Ok(edit.partition().cloned());
        }
        let mut found =
            self.warehouse.catalog.partitions_named(self.pin.version, table.id, &name, true)?;
        Ok(found.pop().map(|(_, partition)| partition))
    }

    /// Partitions in order of name; for a table without keys, one that stands for all of it.
    ///
    /// `equal` holds, for each key, the values that it may have, if they are known. More
    /// partitions than those may come back.
    pub fn partitions(
        &self,
        table: &Table,
        equal: &[Option<Vec<String>>],
    ) -> Result<Vec<Arc<Partition>>> {
        if !table.is_partitioned() {
            return Ok(vec![Arc::new(table.new_partition(Vec::new()))]);
        }
        let keys = table.partition_keys.iter().zip(equal);
        let equal: Vec<_> = keys
            .map(|(key, values)| values.as_ref().filter(|_| has_one_spelling(&key.ty)))
            .collect();
        let matches = |partition: &Partition| {
            equal.iter().zip(&partition.values).all(|(allowed, value)| {
                let value = value.as_deref().unwrap_or(DEFAULT_PARTITION);
                allowed.is_none_or(|allowed| {
                    allowed.len() > MAX_LOOKUPS || allowed.iter().any(|each| each == value)
                })
            })
        };
        let stored = self.stored_partitions(table, &equal)?;
        let stored = stored.iter().filter(|(_, partition)| matches(partition));
        let Some(edits) = self.changes.partitions.get(&table.id) else {
            return Ok(stored.map(|(_, partition)| Arc::clone(partition)).collect());
        };
        let mut all: BTreeMap<_, _> =
            stored.map(|(name, partition)| (name, Some(partition))).collect();
        all.extend(edits.iter().map(|(name, edit)| (name, edit.partition())));
        Ok(all.into_values().flatten().filter(|partition| matches(partition)).cloned().collect())
    }

    /// Looks partitions up by as many leading keys as have known values.
    fn stored_partitions(
        &self,
        table: &Table,
        equal: &[Option<&Vec<String>>],
    ) -> Result<Arc<super::catalog::NamedPartitions>> {
        let (catalog, version) = (&self.warehouse.catalog, self.pin.version);
        let mut lookups = 1_usize;
        let leading = equal.iter().map_while(|values| {
            lookups = lookups.saturating_mul((*values)?.len());
            values.filter(|_| lookups <= MAX_LOOKUPS)
        });
        let segments: Vec<Vec<String>> = (table.partition_keys.iter().zip(leading))
            .map(|(key, values)| {
                values.iter().map(|value| partition_segment(&key.name, Some(value))).collect()
            })
            .collect();
        if segments.is_empty() {
            return catalog.all_partitions(version, table.id);
        }
        let whole = segments.len() == table.partition_keys.len();
        let mut found = BTreeMap::new();
        for name in segments.iter().multi_cartesian_product() {
            found.extend(catalog.partitions_named(
                version,
                table.id,
                &name.iter().join("/"),
                whole,
            )?);
        }
        Ok(Arc::new(found.into_iter().collect()))
    }

    /// Each partition's data files, sorted by path. Subdirectories are read, hidden names are
    /// skipped, and the folders of a Hive ACID table are refused.
    pub fn files(
        &self,
        table: &Table,
        partitions: &[Arc<Partition>],
    ) -> Result<Vec<Vec<DataFile>>> {
        let directories: Vec<&Path> =
            partitions.iter().map(|partition| partition.location.as_path()).collect();
        let listings = self.list(&directories, Purpose::Read);
        let listings = listings
            .map_err(|error| error.within(format_args!("table {}", table.qualified_name())))?;
        Ok(listings
            .into_iter()
            .map(|files| files.into_iter().map(|(_, file)| file).collect())
            .collect())
    }

    /// The data files under a directory that need not be a table's.
    pub fn files_under(&self, directory: &Path) -> Result<Vec<DataFile>> {
        Ok(self.list_one(directory, Purpose::Read)?.into_iter().map(|(_, file)| file).collect())
    }

    /// Whether each file holds just the bucket that its name says, by the table's present
    /// bucketing: skep wrote it so, or the table has the property `skep.trust.buckets`.
    pub fn trusts_buckets(&self, table: &Table, partition: &Partition, files: &[DataFile]) -> bool {
        let Some(signature) = table.layout().bucket_signature() else { return false };
        if table.flag("skep.trust.buckets") {
            return partition.bucket_signature().is_some_and(|own| own == signature);
        }
        let connection = self.warehouse.catalog.reader();
        let sql = "SELECT 1 FROM bucket_files WHERE identity = ?1 AND size = ?2 AND signature = ?3";
        files.iter().all(|file| {
            exists(&connection, sql, params![file.identity, file.size.cast_signed(), signature])
                .unwrap_or(false)
        })
    }

    /// The tables and partitions whose location holds `directory` or lies inside it.
    pub fn claims(&self, directory: &Path) -> Result<Vec<Claim>> {
        let (catalog, changes) = (&self.warehouse.catalog, &self.changes);
        let overlaps = |path: &Path| path.starts_with(directory) || directory.starts_with(path);
        let temporary = changes.temporary.values().map(|(table, _)| table);
        let edited = changes.tables.values().flatten().chain(temporary);
        let mut tables: HashMap<_, _> = edited.map(|table| (table.id, Arc::clone(table))).collect();

        let mut found = catalog.overlapping(self.pin.version, directory)?;
        found.retain(|(id, partition, _)| match partition {
            _ if changes.dropped_tables.contains(id) => false,
            None => !tables.contains_key(id),
            Some(name) => !changes.partitions.get(id).is_some_and(|edits| edits.contains_key(name)),
        });
        for table in
            tables.values().filter(|table| table.view().is_none() && overlaps(&table.location))
        {
            found.push((table.id, None, table.location.clone()));
        }
        for (id, edits) in &changes.partitions {
            let live =
                edits.iter().filter_map(|(name, edit)| Some((name, &edit.partition()?.location)));
            let live = live.filter(|(_, location)| overlaps(location));
            found.extend(live.map(|(name, location)| (*id, Some(name.clone()), location.clone())));
        }

        let mut claims = Vec::new();
        for (id, partition, location) in found {
            if !tables.contains_key(&id) {
                tables.extend(catalog.table_by_id(self.pin.version, id)?.map(|table| (id, table)));
            }
            if let Some(table) = tables.get(&id).filter(|table| table.view().is_none()) {
                claims.push(Claim { table: Arc::clone(table), partition, location });
            }
        }
        Ok(claims)
    }
}

/// Whether equal partition values of this type are always stored as the same text.
pub fn has_one_spelling(ty: &Type) -> bool {
    ty.is_integer() || matches!(ty, Type::String | Type::Date)
}
