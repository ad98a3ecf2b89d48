//! The warehouse as one statement sees it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use itertools::Itertools;
use rusqlite::params;

use super::catalog::{Moment, Sieve};
use super::commit::bucket_key;
use super::ledger::exists;
use super::listing::Purpose;
use super::{
    Boundary, Changes, Claim, DEFAULT_PARTITION, Database, Partition, Search, Table, Warehouse,
};
use crate::error::Result;
use crate::formats::DataFile;
use crate::storage::Location;
use crate::types::Type;

/// Past this many combinations of key values, one scan is quicker than a look-up for each.
pub(super) const MAX_LOOKUPS: usize = 1000;

/// The catalog and the files as of one version, with the transaction's changes and temporary
/// tables laid over them. Its files stay readable for as long as it lives.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub(super) warehouse: Arc<Warehouse>,
    pub(super) moment: Arc<Moment>,
    pub(super) changes: Arc<Changes>,
    pub(super) boundary: Arc<Boundary>,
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

    /// Where a new database gets its directory. A metastore's `default` is its warehouse directory.
    pub fn home_of_databases(&self) -> Result<Location> {
        let default = if self.warehouse.has_metastore() {
            self.database(super::DEFAULT_DATABASE)?
        } else {
            None
        };
        Ok(default.map_or_else(|| self.warehouse.root().into(), |default| default.location.clone()))
    }

    pub fn database(&self, name: &str) -> Result<Option<Arc<Database>>> {
        match self.changes.databases.get(name) {
            Some(changed) => Ok(changed.clone()),
            None => self.moment.definitions.database(name),
        }
    }

    /// Sorted by name.
    pub fn databases(&self) -> Result<Vec<Arc<Database>>> {
        let stored = self.moment.definitions.databases()?;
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
            None => self.moment.definitions.table(database, name),
        }
    }

    /// Tables and views, sorted.
    pub fn table_names(&self, database: &str) -> Result<Vec<String>> {
        let mut names = BTreeSet::from_iter(self.moment.definitions.table_names(database)?);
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
        let stored = self.moment.definitions.tables()?;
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
        self.moment.definitions.partition(table, values)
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
        self.sifted_partitions(table, equal, None)
    }

    /// The same, but some or all of those that fail `sieve` are left out.
    pub fn sifted_partitions(
        &self,
        table: &Table,
        equal: &[Option<Vec<String>>],
        sieve: Option<Sieve>,
    ) -> Result<Vec<Arc<Partition>>> {
        if !table.is_partitioned() {
            return Ok(vec![Arc::new(table.new_partition(Vec::new()))]);
        }
        let keys = table.partition_keys.iter().zip(equal);
        let equal: Vec<_> = keys
            .map(|(key, values)| values.as_ref().filter(|_| has_one_spelling(&key.ty)))
            .collect();
        let matches = |partition: &Partition| may_match(&equal, &partition.values);
        let stored = self.moment.definitions.partitions(table, &equal, sieve)?;
        let stored = stored.iter().filter(|(_, partition)| matches(partition));
        let Some(edits) = self.changes.partitions.get(&table.id) else {
            return Ok(stored.map(|(_, partition)| Arc::clone(partition)).collect());
        };
        // Not a map by name: a metastore may hold both `hr=7` and `hr=07`, which skep names alike.
        let kept = stored.filter(|(name, _)| !edits.contains_key(name));
        let edited = edits.iter().filter_map(|(name, edit)| Some((name, edit.partition()?)));
        let all = kept.map(|(name, partition)| (name, partition)).merge_by(
            edited.filter(|(_, partition)| matches(partition)),
            |(left, _), (right, _)| left <= right,
        );
        Ok(all.map(|(_, partition)| Arc::clone(partition)).collect())
    }

    /// Each partition's data files, sorted by path. Subdirectories are read, hidden names are
    /// skipped, and the folders of a Hive ACID table are refused.
    pub fn files(
        &self,
        table: &Table,
        partitions: &[Arc<Partition>],
    ) -> Result<Vec<Vec<DataFile>>> {
        let directories: Vec<_> = partitions.iter().map(|partition| &partition.location).collect();
        let listings = self.list(&directories, Purpose::Read);
        let listings = listings
            .map_err(|error| error.within(format_args!("table {}", table.qualified_name())))?;
        Ok(listings
            .into_iter()
            .map(|files| files.into_iter().map(|(_, file)| file).collect())
            .collect())
    }

    /// The data files under a directory that need not be a table's.
    pub fn files_under(&self, directory: &Location) -> Result<Vec<DataFile>> {
        Ok(self.list_one(directory, Purpose::Read)?.into_iter().map(|(_, file)| file).collect())
    }

    /// Whether each file holds just the bucket that its name says, by the table's present
    /// bucketing: skep wrote it so, or the table has the property `skep.trust.buckets`.
    pub fn trusts_buckets(&self, table: &Table, partition: &Partition, files: &[DataFile]) -> bool {
        let Some(signature) = table.layout().bucket_signature() else { return false };
        if table.flag("skep.trust.buckets") {
            return partition.bucket_signature().is_some_and(|own| own == signature);
        }
        let connection = self.warehouse.ledger.reader();
        let sql = "SELECT 1 FROM bucket_files WHERE identity = ?1 AND size = ?2 AND signature = ?3";
        files.iter().all(|file| {
            exists(&connection, sql, params![bucket_key(file), file.size.cast_signed(), signature])
                .unwrap_or(false)
        })
    }

    /// The tables and partitions whose location may hold `directory` or lie inside it.
    pub fn claims(&self, directory: &Location, search: Search) -> Result<Vec<Claim>> {
        let changes = &self.changes;
        let temporary = changes.temporary.values().map(|(table, _)| table);
        let edited = changes.tables.values().flatten().chain(temporary);
        let edited: HashMap<_, _> = edited.map(|table| (table.id, table)).collect();

        let mut claims = self.moment.definitions.claims(directory, search)?;
        claims.retain(|Claim { table, partition, .. }| match partition {
            _ if changes.dropped_tables.contains(&table.id) => false,
            None => !edited.contains_key(&table.id),
            Some(name) => {
                !changes.partitions.get(&table.id).is_some_and(|edits| edits.contains_key(name))
            }
        });
        for claim in &mut claims {
            claim.table = Arc::clone(edited.get(&claim.table.id).unwrap_or(&&claim.table));
        }
        claims.extend(
            edited.values().filter_map(|table| Claim::on(directory, table, None, &table.location)),
        );
        for (id, edits) in &changes.partitions {
            let Some(table) = edited.get(id).copied().or(changes.owners.get(id)) else { continue };
            claims.extend(edits.iter().filter_map(|(name, edit)| {
                Claim::on(directory, table, Some(name), &edit.partition()?.location)
            }));
        }
        claims.retain(|claim| claim.table.view().is_none());
        Ok(claims)
    }
}

/// Whether each value is among those allowed for its key, where those are known and few.
pub(super) fn may_match(equal: &[Option<&Vec<String>>], values: &[Option<String>]) -> bool {
    equal.iter().zip(values).all(|(allowed, value)| {
        let value = value.as_deref().unwrap_or(DEFAULT_PARTITION);
        allowed.is_none_or(|allowed| {
            allowed.len() > MAX_LOOKUPS || allowed.iter().any(|each| each == value)
        })
    })
}

/// Whether equal partition values of this type are always stored as the same text.
pub fn has_one_spelling(ty: &Type) -> bool {
    ty.is_integer() || matches!(ty, Type::String | Type::Date)
}
