//! How a statement adds to its transaction's changes. Nothing here touches a table's directory.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::changes::{Arrival, Departure, PartitionEdit, Premise, under};
use super::listing::Purpose;
use super::{
    Changes, Claim, Database, Disposal, Layout, Partition, Snapshot, Staging, Table, TableKind,
};
use crate::bail;
use crate::error::{OnPath, Result};
use crate::formats::DataFile;

/// The name of a table that reads each of these locations.
type Readers = BTreeMap<PathBuf, String>;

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
        let pin = Arc::clone(&self.pin);
        let changes = self.changes();
        changes.premises.entry(premise).or_insert(pin.version);
        changes.oldest.get_or_insert(pin);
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
            return Ok(self.put_table(table));
        }
        let home = self.warehouse.staging(self.warehouse.root())?;
        if table.location.as_os_str().is_empty() {
            table.location = home.path().to_owned();
        }
        let table = Arc::new(table);
        self.changes().temporary.insert(table.key(), (Arc::clone(&table), home));
        Ok(table)
    }

    /// Replaces a definition. The name may differ.
    pub fn alter_table(&mut self, old: &Table, new: Table) -> Arc<Table> {
        if let Some((_, home)) = self.changes().temporary.remove(&old.key()) {
            let new = Arc::new(new);
            self.changes().temporary.insert(new.key(), (Arc::clone(&new), home));
            return new;
        }
        self.assume(Premise::Table(old.key()));
        self.assume(Premise::Database(new.database.clone()));
        if !new.has_shape_of(old) {
            self.assume(Premise::PartitionsOf(old.id, old.qualified_name()));
        }
        self.changes().tables.insert(old.key(), None);
        self.put_table(new)
    }

    fn put_table(&mut self, table: Table) -> Arc<Table> {
        self.assume(Premise::Table(table.key()));
        if table.view().is_none() {
            self.changes().new_directories.insert(table.location.clone());
        }
        let table = Arc::new(table);
        self.changes().tables.insert(table.key(), Some(Arc::clone(&table)));
        table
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
        let mut sharers = BTreeSet::new();
        if table.kind == TableKind::Managed {
            let locations = partitions.iter().map(|partition| &partition.location);
            let elsewhere = locations.filter(|location| !location.starts_with(&table.location));
            for location in elsewhere.chain([&table.location]) {
                let readers = self.readers(location, table)?;
                sharers.extend(self.vacate(location, &readers, disposal_for(table, disposal))?);
                self.remove_if_empty(location, None);
            }
        }
        Ok(sharers)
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
        self.edit_partition(table, table.partition_name(&partition.values), PartitionEdit::Drop);
    }

    /// Drops partitions, and a managed table's files. Returns what [`Self::drop_table`] does.
    pub fn drop_partitions(
        &mut self,
        table: &Table,
        partitions: &[Arc<Partition>],
        disposal: Disposal,
    ) -> Result<BTreeSet<String>> {
        partitions.iter().for_each(|partition| self.forget_partition(table, partition));
        let mut sharers = BTreeSet::new();
        // One look at the whole table is quicker than one at each of many partitions.
        let is_bulk = partitions.len() > 100;
        let mut readers =
            if is_bulk { self.readers(&table.location, table)? } else { Readers::new() };
        for partition in partitions.iter().filter(|_| table.kind == TableKind::Managed) {
            if !is_bulk || !partition.location.starts_with(&table.location) {
                readers.extend(self.readers(&partition.location, table)?);
            }
            sharers.extend(self.vacate(
                &partition.location,
                &readers,
                disposal_for(table, disposal),
            )?);
            self.remove_if_empty(&partition.location, Some(&table.location));
        }
        Ok(sharers)
    }

    fn edit_partition(&mut self, table: &Table, name: String, edit: PartitionEdit) {
        self.rely_on(table);
        if !table.temporary && !matches!(edit, PartitionEdit::Ensure(_)) {
            self.assume(Premise::Partition(table.id, name.clone()));
        }
        if let Some(partition) = edit.partition().filter(|_| table.view().is_none()) {
            self.changes().new_directories.insert(partition.location.clone());
        }
        self.changes().partitions.entry(table.id).or_default().insert(name, edit);
    }

    /// Adds a synced file in `staging` to `directory`. `written_as` is its layout, if skep wrote it.
    pub fn add_file(
        &mut self,
        directory: &Path,
        name: &OsStr,
        path: &Path,
        staging: &Arc<Staging>,
        written_as: Option<&Layout>,
    ) -> Result<()> {
        self.boundary.check_links([directory])?;
        let metadata = fs::metadata(path).on_path("open", path)?;
        let arrival = Arrival {
            file: DataFile::new(path.to_owned(), &metadata, Arc::clone(&self.warehouse.retired)),
            name: name.to_owned(),
            bucket_signature: written_as.and_then(Layout::bucket_signature),
            _staging: Arc::clone(staging),
        };
        self.changes().arrivals.entry(directory.to_owned()).or_default().push(arrival);
        Ok(())
    }

    /// Takes back files that [`Self::add_file`] added, by their staged paths.
    pub fn withdraw(&mut self, staged: &[PathBuf]) {
        self.changes().arrivals.retain(|_, arrivals| {
            arrivals.retain(|arrival| !staged.contains(&arrival.file.path));
            !arrivals.is_empty()
        });
    }

    /// Retires the data files under a directory, which stays.
    pub fn clear(&mut self, directory: &Path, disposal: Disposal) -> Result<()> {
        self.assume(Premise::NotOverwritten(directory.to_owned()));
        let files = self.list_one(directory, Purpose::Overwrite)?;
        if files.iter().any(|(path, _)| path.parent() != Some(directory)) {
            let is_inside = |claim: &Claim| {
                claim.location != directory && claim.location.starts_with(directory)
            };
            if let Some(Claim { table, location, .. }) =
                self.claims(directory)?.into_iter().find(is_inside)
            {
                let (directory, location, table) =
                    (directory.display(), location.display(), table.qualified_name());
                bail!(
                    ObjectNotInPrerequisiteState,
                    "emptying {directory} would also empty {location}, which is a location of {table}"
                );
            }
            self.changes().emptied.insert(directory.to_owned(), directory.to_owned());
        }
        self.changes().new_directories.insert(directory.to_owned());
        self.retire(directory, files.into_iter().map(|(_, file)| file), disposal);
        Ok(())
    }

    /// Retires files that this snapshot listed under `directory`.
    pub fn retire(
        &mut self,
        directory: &Path,
        files: impl IntoIterator<Item = DataFile>,
        disposal: Disposal,
    ) {
        let mut files: BTreeMap<_, _> =
            files.into_iter().map(|file| (file.path.clone(), file)).collect();
        let targets: Vec<PathBuf> =
            under(&self.changes.arrivals, directory).map(|(path, _)| path.clone()).collect();
        let changes = self.changes();
        for target in targets {
            let Some(mut arrivals) = changes.arrivals.remove(&target) else { continue };
            arrivals.retain(|arrival| files.remove(&arrival.file.path).is_none());
            changes.arrivals.extend((!arrivals.is_empty()).then_some((target, arrivals)));
        }
        let area: Arc<Path> = directory.into();
        for (path, file) in files {
            changes.departures.entry(path).or_insert(Departure {
                file,
                disposal,
                area: Arc::clone(&area),
            });
        }
    }

    /// Moves every file under `from` to the same place under `to`. Directories left empty go, up
    /// to `keep`.
    pub fn move_directory(&mut self, from: &Path, to: &Path, keep: Option<&Path>) -> Result<()> {
        self.assume(Premise::Untouched(from.to_owned()));
        self.assume(Premise::Untouched(to.to_owned()));
        let staging = self.warehouse.staging(to)?;
        let files = self.list_one(from, Purpose::Remove)?;
        self.retire(from, files.iter().map(|(_, file)| file.clone()), Disposal::Purge);
        self.remove_if_empty(from, keep);
        for (path, file) in files {
            let target = to.join(path.strip_prefix(from).unwrap_or(&path));
            let (directory, name) =
                (target.parent().unwrap_or(to), target.file_name().unwrap_or_default());
            if file.path.is_symlink() {
                self.boundary.resolve(&file.path)?;
            }
            self.add_file(directory, name, &staging.link(&file.path)?, &staging, None)?;
        }
        Ok(())
    }

    /// Retires everything under a directory, and the directory too.
    pub fn remove_directory(&mut self, directory: &Path, disposal: Disposal) -> Result<()> {
        self.vacate(directory, &Readers::new(), disposal)?;
        self.remove_if_empty(directory, None);
        Ok(())
    }

    /// Who reads in or around `directory`. A partitioned table reads its partitions, and not the
    /// rest of its own location, so that of `own` is left out.
    fn readers(&self, directory: &Path, own: &Table) -> Result<Readers> {
        let claims = self
            .claims(directory)?
            .into_iter()
            .filter(|claim| claim.table.id != own.id || claim.partition.is_some());
        Ok(claims.map(|claim| (claim.location, claim.table.qualified_name())).collect())
    }

    /// Retires everything under `directory` that none of `readers` covers. Returns their names.
    fn vacate(
        &mut self,
        directory: &Path,
        readers: &Readers,
        disposal: Disposal,
    ) -> Result<BTreeSet<String>> {
        self.assume(Premise::Untouched(directory.to_owned()));
        let mut sharers = BTreeSet::new();
        let mut files = self.list_one(directory, Purpose::Remove)?;
        files.retain(|(path, _)| {
            let reader = path.ancestors().find_map(|location| readers.get(location));
            sharers.extend(reader.cloned());
            reader.is_none()
        });
        self.retire(directory, files.into_iter().map(|(_, file)| file), disposal);
        Ok(sharers)
    }

    /// `keep` is an ancestor that stays; without it, the parent does.
    fn remove_if_empty(&mut self, directory: &Path, keep: Option<&Path>) {
        let keep = keep.filter(|keep| directory.starts_with(keep)).or(directory.parent());
        let changes = self.changes();
        changes.new_directories.retain(|path| !path.starts_with(directory));
        changes.emptied.insert(directory.to_owned(), keep.unwrap_or(directory).to_owned());
    }
}

/// A temporary table, and one with Hive's `auto.purge`, skips the trash.
pub fn disposal_for(table: &Table, asked: Disposal) -> Disposal {
    if table.temporary || table.flag("auto.purge") { Disposal::Purge } else { asked }
}
