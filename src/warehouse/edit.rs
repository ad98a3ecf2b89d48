//! How a statement adds to its transaction's changes. Nothing here touches a table's directory.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::ops::Deref;
use std::sync::Arc;

use super::changes::{Arrival, Departure, PartitionEdit, Premise, under};
use super::listing::Purpose;
use super::names::copy_name;
use super::{
    Changes, Claim, Database, Disposal, Layout, Partition, Snapshot, Staging, Table, TableKind,
};
use crate::bail;
use crate::error::Result;
use crate::formats::DataFile;
use crate::storage::Location;

/// The name of a table that reads each of these locations.
type Readers = BTreeMap<Location, String>;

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
        let mut sharers = BTreeSet::new();
        if table.kind == TableKind::Managed {
            let locations = partitions.iter().map(|partition| &partition.location);
            let elsewhere = locations.filter(|location| !location.starts_with(&table.location));
            for location in elsewhere.chain([&table.location]) {
                let readers = self.readers(location, table)?;
                // A bin inside a remote directory keeps it from being removed.
                let database = self.database(&table.database)?;
                let home = database.filter(|database| {
                    location.is_remote() && database.location == location.parent()
                });
                let area = home.as_ref().map_or(location, |database| &database.location);
                sharers.extend(self.vacate(
                    location,
                    area,
                    &readers,
                    disposal_for(table, disposal),
                )?);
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
        self.note_owner(table);
        self.changes().partitions.entry(table.id).or_default().insert(name, edit);
    }

    /// Adds a synced file in `staging` to `directory`. `written_as` is its layout, if skep wrote it.
    pub fn add_file(
        &mut self,
        directory: &Location,
        name: &OsStr,
        path: &Location,
        staging: &Arc<Staging>,
        written_as: Option<&Layout>,
    ) -> Result<()> {
        let file =
            DataFile { retired_in: Arc::clone(&self.warehouse.retired), ..path.existing()?.into() };
        // Where nothing refuses a name that is taken, another writer must not pick the same one.
        let name = if written_as.is_some() && !directory.has_rename()? {
            copy_name(&name.to_string_lossy(), rand::random_range(100_000_000..1_000_000_000))
                .into()
        } else {
            name.to_owned()
        };
        let bucket_signature = written_as.and_then(Layout::bucket_signature);
        self.arrive(
            directory,
            Arrival { file, name, bucket_signature, staging: Some(Arc::clone(staging)) },
        )
    }

    /// Adds to `directory` a file that [`Self::retire`] takes from its place.
    pub fn add_moved_file(
        &mut self,
        directory: &Location,
        name: &OsStr,
        file: &DataFile,
        staging: &Arc<Staging>,
    ) -> Result<()> {
        if directory.is_remote() && directory.host() == file.path.host() {
            let (file, name) = (file.clone(), name.to_owned());
            return self
                .arrive(directory, Arrival { file, name, bucket_signature: None, staging: None });
        }
        self.add_file(directory, name, &staging.link(&file.path)?, staging, None)
    }

    fn arrive(&mut self, directory: &Location, arrival: Arrival) -> Result<()> {
        self.boundary.check_links(directory.local())?;
        self.changes().arrivals.entry(directory.clone()).or_default().push(arrival);
        Ok(())
    }

    /// Takes back files that [`Self::add_file`] added, by their staged paths.
    pub fn withdraw(&mut self, staged: &[Location]) {
        self.changes().arrivals.retain(|_, arrivals| {
            arrivals.retain(|arrival| !staged.contains(&arrival.file.path));
            !arrivals.is_empty()
        });
    }

    /// Retires the data files under a directory, which stays.
    pub fn clear(&mut self, directory: &Location, disposal: Disposal) -> Result<()> {
        self.assume(Premise::NotOverwritten(directory.to_owned()));
        let files = self.list_one(directory, Purpose::Overwrite)?;
        if files.iter().any(|(path, _)| path.parent() != *directory) {
            let is_inside = |claim: &Claim| {
                claim.location != *directory && claim.location.starts_with(directory)
            };
            if let Some(Claim { table, location, .. }) =
                self.claims(directory)?.into_iter().find(is_inside)
            {
                let table = table.qualified_name();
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
        directory: &Location,
        files: impl IntoIterator<Item = DataFile>,
        disposal: Disposal,
    ) {
        self.retire_to(directory, directory, files, disposal);
    }

    /// `area` is `directory` or one above it, in which a bin may be made.
    fn retire_to(
        &mut self,
        directory: &Location,
        area: &Location,
        files: impl IntoIterator<Item = DataFile>,
        disposal: Disposal,
    ) {
        let mut files: BTreeMap<_, _> =
            files.into_iter().map(|file| (file.path.clone(), file)).collect();
        let targets: Vec<Location> =
            under(&self.changes.arrivals, directory).map(|(path, _)| path.clone()).collect();
        let changes = self.changes();
        for target in targets {
            let Some(mut arrivals) = changes.arrivals.remove(&target) else { continue };
            let retired =
                arrivals.extract_if(.., |arrival| files.remove(&arrival.file.path).is_some());
            changes.held.extend(
                retired.filter_map(|arrival| arrival.staging).filter(|_| target.is_remote()),
            );
            changes.arrivals.extend((!arrivals.is_empty()).then_some((target, arrivals)));
        }
        let area: Arc<Location> = Arc::new(area.clone());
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
    pub fn move_directory(
        &mut self,
        from: &Location,
        to: &Location,
        keep: Option<&Location>,
    ) -> Result<()> {
        self.assume(Premise::Untouched(from.to_owned()));
        self.assume(Premise::Untouched(to.to_owned()));
        self.changes().moved.insert(from.to_owned());
        let staging = self.warehouse.staging(to)?;
        let files = self.list_one(from, Purpose::Remove)?;
        // A partition may lie anywhere, and only what is above a whole table is known to be skep's to write.
        let area = if keep.is_some() { from.clone() } else { area_of_removed(from) };
        self.retire_to(from, &area, files.iter().map(|(_, file)| file.clone()), Disposal::Purge);
        self.remove_if_empty(from, keep);
        for (path, file) in files {
            let target =
                path.strip_prefix(from).map_or_else(|| to.clone(), |inside| to.join(inside));
            if file.path.is_symlink() {
                self.boundary.resolve(file.path.path())?;
            }
            self.add_moved_file(&target.parent(), target.name(), &file, &staging)?;
        }
        Ok(())
    }

    /// Retires everything under a directory, and the directory too.
    pub fn remove_directory(&mut self, directory: &Location, disposal: Disposal) -> Result<()> {
        self.vacate(directory, &area_of_removed(directory), &Readers::new(), disposal)?;
        self.remove_if_empty(directory, None);
        Ok(())
    }

    /// Who reads in or around `directory`. A partitioned table reads its partitions, and not the
    /// rest of its own location, so that of `own` is left out.
    fn readers(&self, directory: &Location, own: &Table) -> Result<Readers> {
        let claims = self
            .claims(directory)?
            .into_iter()
            .filter(|claim| claim.table.id != own.id || claim.partition.is_some());
        Ok(claims.map(|claim| (claim.location, claim.table.qualified_name())).collect())
    }

    /// Retires everything under `directory` that none of `readers` covers. Returns their names.
    fn vacate(
        &mut self,
        directory: &Location,
        area: &Location,
        readers: &Readers,
        disposal: Disposal,
    ) -> Result<BTreeSet<String>> {
        self.assume(Premise::Untouched(directory.to_owned()));
        let mut sharers = BTreeSet::new();
        let mut files = self.list_one(directory, Purpose::Remove)?;
        files.retain(|(path, _)| {
            let reader = path.ancestors().find_map(|location| readers.get(&location));
            sharers.extend(reader.cloned());
            reader.is_none()
        });
        self.retire_to(directory, area, files.into_iter().map(|(_, file)| file), disposal);
        Ok(sharers)
    }

    /// `keep` is an ancestor that stays; without it, the parent does.
    fn remove_if_empty(&mut self, directory: &Location, keep: Option<&Location>) {
        let keep = keep
            .filter(|keep| directory.starts_with(keep))
            .map_or_else(|| directory.parent(), Location::clone);
        let changes = self.changes();
        changes.new_directories.retain(|path| !path.starts_with(directory));
        changes.emptied.insert(directory.to_owned(), keep);
    }
}

/// A bin inside a remote directory would keep it from being removed.
fn area_of_removed(directory: &Location) -> Location {
    if directory.is_remote() { directory.parent() } else { directory.clone() }
}

/// A temporary table, and one with Hive's `auto.purge`, skips the trash.
pub fn disposal_for(table: &Table, asked: Disposal) -> Disposal {
    if table.temporary || table.flag("auto.purge") { Disposal::Purge } else { asked }
}
