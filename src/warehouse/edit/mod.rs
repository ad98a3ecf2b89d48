//! How a statement adds to its transaction's changes. Nothing here touches a table's directory.

mod files;

use std::collections::BTreeSet;
use std::ops::Deref;
use std::sync::Arc;

use super::changes::{PartitionEdit, Premise};
use super::{Changes, Database, Disposal, Partition, Snapshot, Table, TableKind};
use crate::error::Result;
use crate::storage::Location;

/// A snapshot that sees each edit as soon as it is made.
#[derive(Debug)]
pub struct Editor {
    snapshot: Snapshot,
}

impl Deref for Editor {
    type Target = Snapshot;

    fn deref(&self) -> &Snapshot {
        &self.snapshot
    }
}

impl Editor {
    pub fn new(snapshot: &Snapshot) -> Self {
        Self { snapshot: snapshot.clone() }
    }

    pub fn finish(self) -> Arc<Changes> {
        self.snapshot.changes
    }

    fn changes(&mut self) -> &mut Changes {
        Arc::make_mut(&mut self.snapshot.changes)
    }

    fn assume(&mut self, premise: Premise) {
        let moment = Arc::clone(&self.moment);
        self.changes().premises.entry(premise).or_insert(moment);
    }

    /// Makes the commit fail if anything else has been committed since this snapshot.
    pub fn assume_no_other_commit(&mut self) {
        self.assume(Premise::Everything);
    }

    /// Makes the commit fail if the table has been reshaped or dropped since this snapshot.
    pub fn rely_on(&mut self, table: &Table) {
        if !table.temporary {
            self.assume(Premise::Shape(table.key()));
        }
    }

    pub fn put_database(&mut self, database: Database) {
        self.assume(Premise::Database(database.name.clone()));
        self.changes().new_directories.insert(database.location.clone());
        self.changes().databases.insert(database.name.clone(), Some(Arc::new(database)));
    }

    /// The database must have no tables. Files in its directory that no table owned stay.
    pub fn drop_database(&mut self, database: &Database) {
        self.assume(Premise::Database(database.name.clone()));
        self.assume(Premise::TablesOf(database.name.clone()));
        self.changes().databases.insert(database.name.clone(), None);
        self.remove_if_empty(&database.location, None);
    }

    /// Gives the table its id, and a temporary one its location, unless it has one.
    pub fn create_table(&mut self, mut table: Table) -> Result<Arc<Table>> {
        table.id = rand::random_range(1..i64::MAX);
        if !table.temporary {
            self.assume(Premise::Database(table.database.clone()));
            return self.put_table(table);
        }
        let home = self.warehouse.scratch()?;
        if table.location == Location::default() {
            table.location = home.location().clone();
        }
        let table = Arc::new(table);
        self.changes().temporary.insert(table.key(), (Arc::clone(&table), home));
        Ok(table)
    }

    /// Replaces a definition. The name may differ.
    pub fn alter_table(&mut self, old: &Table, new: Table) -> Result<Arc<Table>> {
        if let Some((_, home)) = self.changes().temporary.remove(&old.key()) {
            let new = Arc::new(new);
            self.changes().temporary.insert(new.key(), (Arc::clone(&new), home));
            return Ok(new);
        }
        self.assume(Premise::Table(old.key()));
        self.assume(Premise::Database(new.database.clone()));
        if !new.has_shape_of(old) {
            self.assume(Premise::PartitionsOf(old.id, old.qualified_name()));
        }
        self.changes().tables.insert(old.key(), None);
        self.put_table(new)
    }

    fn put_table(&mut self, mut table: Table) -> Result<Arc<Table>> {
        self.warehouse.catalog.admit(&mut table)?;
        self.assume(Premise::Table(table.key()));
        if table.view().is_none() {
            self.changes().new_directories.insert(table.location.clone());
        }
        let table = Arc::new(table);
        self.changes().tables.insert(table.key(), Some(Arc::clone(&table)));
        Ok(table)
    }

    /// Drops a table, and a managed one's files. Returns the other tables for whose sake files stay.
    pub fn drop_table(&mut self, table: &Table, disposal: Disposal) -> Result<BTreeSet<String>> {
        let partitions = self.partitions(table, &[])?;
        if table.temporary {
            self.changes().temporary.remove(&table.key());
        } else {
            self.assume(Premise::Table(table.key()));
            self.changes().tables.insert(table.key(), None);
            self.changes().dropped_tables.insert(table.id);
        }
        self.changes().partitions.remove(&table.id);
        self.changes().written.remove(&table.id);
        if table.kind != TableKind::Managed {
            return Ok(BTreeSet::new());
        }
        let database = self.database(&table.database)?;
        let locations = partitions.iter().map(|partition| &partition.location);
        let elsewhere = locations.filter(|location| !location.may_start_with(&table.location));
        // A bin inside a remote directory keeps it from being removed.
        let with_area = |location| {
            let home = database.as_ref().map(|database| &database.location);
            (
                location,
                home.filter(|home| home.is_remote() && **home == Location::parent(location))
                    .unwrap_or(location),
            )
        };
        let directories: Vec<_> = elsewhere.chain([&table.location]).map(with_area).collect();
        self.vacate(table, &directories, None, disposal)
    }

    /// Adds a partition, or replaces its definition.
    pub fn put_partition(&mut self, table: &Table, partition: Partition) {
        let name = table.partition_name(&partition.values);
        self.edit_partition(table, name, PartitionEdit::Put(Arc::new(partition)));
    }

    /// Adds a partition, unless another transaction adds the same one first.
    pub fn adopt_partition(&mut self, table: &Table, partition: Partition) {
        let name = table.partition_name(&partition.values);
        let was_edited =
            self.changes.partitions.get(&table.id).is_some_and(|edits| edits.contains_key(&name));
        let edit = if was_edited { PartitionEdit::Put } else { PartitionEdit::Ensure };
        self.edit_partition(table, name, edit(Arc::new(partition)));
    }

    /// Says that a partition's files change.
    pub fn note_write(&mut self, table: &Table, values: &[Option<String>]) {
        self.rely_on(table);
        if !table.temporary {
            self.note_owner(table);
            self.changes()
                .written
                .entry(table.id)
                .or_default()
                .insert(table.partition_name(values));
        }
    }

    fn note_owner(&mut self, table: &Table) {
        self.changes().owners.entry(table.id).or_insert_with(|| Arc::new(table.clone()));
    }

    /// The partition that a write goes to, made now if there is none.
    pub fn ensure_partition(
        &mut self,
        table: &Table,
        values: &[Option<String>],
    ) -> Result<Arc<Partition>> {
        self.rely_on(table);
        let existing = self.partition(table, values)?;
        let partition = existing.unwrap_or_else(|| Arc::new(table.new_partition(values.to_vec())));
        let name = table.partition_name(values);
        let edit = self.changes.partitions.get(&table.id).and_then(|edits| edits.get(&name));
        let ensure = PartitionEdit::Ensure(Arc::clone(&partition));
        match edit {
            None if table.is_partitioned() => self.edit_partition(table, name, ensure),
            Some(PartitionEdit::Drop) => self.put_partition(table, Partition::clone(&partition)),
            _ => {}
        }
        Ok(partition)
    }

    /// Takes a partition out of the catalog, and leaves its files.
    pub fn forget_partition(&mut self, table: &Table, partition: &Partition) {
        let name = table.partition_name(&partition.values);
        self.changes().origins.remove(&(table.id, name.clone()));
        self.edit_partition(table, name, PartitionEdit::Drop);
    }

    /// Makes `old` of one table `new` of the same or another, and leaves its files.
    pub fn move_partition(&mut self, from: &Table, old: &Partition, to: &Table, new: Partition) {
        let old_key = (from.id, from.partition_name(&old.values));
        let origin = self.changes.origins.get(&old_key).cloned().unwrap_or(old_key);
        self.forget_partition(from, old);
        self.changes().origins.insert((to.id, to.partition_name(&new.values)), origin);
        self.put_partition(to, new);
    }

    /// Drops partitions, and a managed table's files. Returns what [`Self::drop_table`] does.
    pub fn drop_partitions(
        &mut self,
        table: &Table,
        partitions: &[Arc<Partition>],
        disposal: Disposal,
    ) -> Result<BTreeSet<String>> {
        partitions.iter().for_each(|partition| self.forget_partition(table, partition));
        let owned = partitions.iter().filter(|_| table.kind == TableKind::Managed);
        let directories: Vec<_> = owned
            .map(|partition| (&partition.location, table.area_for(&partition.location)))
            .collect();
        self.vacate(table, &directories, Some(&table.location), disposal)
    }

    fn edit_partition(&mut self, table: &Table, name: String, edit: PartitionEdit) {
        self.rely_on(table);
        if !table.temporary && !matches!(edit, PartitionEdit::Ensure(_)) {
            self.assume(Premise::Partition(table.id, name.clone()));
        }
        if let Some(partition) = edit.partition().filter(|_| table.view().is_none()) {
            self.changes().new_directories.insert(partition.location.clone());
        }
        self.note_owner(table);
        self.changes().partitions.entry(table.id).or_default().insert(name, edit);
    }
}
