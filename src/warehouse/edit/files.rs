//! How a statement adds files to its transaction's changes, and takes them away.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::OsStr;
use std::sync::Arc;

use super::Editor;
use crate::bail;
use crate::error::Result;
use crate::formats::DataFile;
use crate::storage::Location;
use crate::warehouse::changes::{Arrival, Departure, Premise, under};
use crate::warehouse::listing::Purpose;
use crate::warehouse::names::copy_name;
use crate::warehouse::{Claim, Disposal, Layout, Partition, Search, Staging, Table};

/// The name of a table that reads each of these locations.
type Readers = BTreeMap<Location, String>;

/// Past this many partitions, one search of the whole table is quicker than one for each.
const MAX_SEARCHES: usize = 100;

impl Editor {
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

    /// Retires the data files of a partition, whose directory stays.
    pub fn clear_partition(&mut self, table: &Table, partition: &Partition) -> Result<()> {
        let files = self.files_to_clear(&partition.location)?;
        self.retire_from(table, partition, files);
        Ok(())
    }

    /// The same for a directory of query output.
    pub fn clear_directory(&mut self, directory: &Location) -> Result<()> {
        let files = self.files_to_clear(directory)?;
        self.retire(directory, directory, files, Disposal::Trash);
        Ok(())
    }

    fn files_to_clear(&mut self, directory: &Location) -> Result<Vec<DataFile>> {
        self.assume(Premise::NotOverwritten(directory.to_owned()));
        let files = self.list_one(directory, Purpose::Overwrite)?;
        if files.iter().any(|(path, _)| path.parent() != *directory) {
            let is_inside = |claim: &Claim| {
                claim.location != *directory && claim.location.starts_with(directory)
            };
            if let Some(Claim { table, location, .. }) =
                self.claims(directory, Search::Full)?.into_iter().find(is_inside)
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
        Ok(files.into_iter().map(|(_, file)| file).collect())
    }

    /// Retires files that this snapshot listed in a partition.
    pub fn retire_from(&mut self, table: &Table, partition: &Partition, files: Vec<DataFile>) {
        let directory = &partition.location;
        self.retire(
            directory,
            table.area_for(directory),
            files,
            disposal_for(table, Disposal::Trash),
        );
    }

    /// Retires files that this snapshot listed under `directory`. `area` is that directory or one
    /// above it, in which a bin may be made.
    pub fn retire(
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

    /// Moves every file under `from` to the same place under `to`. If it is a partition of `owner`,
    /// directories left empty go too, up to the table's.
    pub fn move_directory(
        &mut self,
        from: &Location,
        to: &Location,
        owner: Option<&Table>,
    ) -> Result<()> {
        self.assume(Premise::Untouched(from.to_owned()));
        self.assume(Premise::Untouched(to.to_owned()));
        self.changes().moved.insert(from.to_owned());
        let staging = self.warehouse.staging(to)?;
        let files = self.list_one(from, Purpose::Remove)?;
        let area =
            owner.map_or_else(|| area_of_removed(from), |table| table.area_for(from).clone());
        self.retire(from, &area, files.iter().map(|(_, file)| file.clone()), Disposal::Purge);
        self.remove_if_empty(from, owner.map(|table| &table.location));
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
        self.assume(Premise::Untouched(directory.to_owned()));
        let files = self.list_one(directory, Purpose::Remove)?.into_iter().map(|(_, file)| file);
        self.retire(directory, &area_of_removed(directory), files, disposal);
        self.remove_if_empty(directory, None);
        Ok(())
    }

    /// Who reads in or around `directory`. A partitioned table reads its partitions, and not the
    /// rest of its own location, so that of `own` is left out.
    fn readers(&self, directory: &Location, own: &Table) -> Result<Readers> {
        let claims = self
            .claims(directory, Search::Full)?
            .into_iter()
            .filter(|claim| claim.table.id != own.id || claim.partition.is_some());
        Ok(claims.map(|claim| (claim.location, claim.table.qualified_name())).collect())
    }

    /// Removes directories of `table`, each given with the area for its bin, up to `keep`. The files
    /// that another table or partition covers stay, and the names of those tables are returned.
    pub(super) fn vacate(
        &mut self,
        table: &Table,
        directories: &[(&Location, &Location)],
        keep: Option<&Location>,
        disposal: Disposal,
    ) -> Result<BTreeSet<String>> {
        let (mut searched, mut readers, mut sharers) =
            (HashSet::new(), Readers::new(), BTreeSet::new());
        for &(directory, area) in directories {
            self.assume(Premise::Untouched(directory.to_owned()));
            let mut files = self.list_one(directory, Purpose::Remove)?;
            let is_bulk =
                directories.len() > MAX_SEARCHES && directory.starts_with(&table.location);
            let scope = if is_bulk { &table.location } else { directory };
            if !files.is_empty() && searched.insert(scope) {
                readers.extend(self.readers(scope, table)?);
            }
            files.retain(|(path, _)| {
                let reader = path.ancestors().find_map(|location| readers.get(&location));
                sharers.extend(reader.cloned());
                reader.is_none()
            });
            let files = files.into_iter().map(|(_, file)| file);
            self.retire(directory, area, files, disposal_for(table, disposal));
            self.remove_if_empty(directory, keep);
        }
        Ok(sharers)
    }

    /// `keep` is an ancestor that stays; without it, the parent does.
    pub(super) fn remove_if_empty(&mut self, directory: &Location, keep: Option<&Location>) {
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
fn disposal_for(table: &Table, asked: Disposal) -> Disposal {
    if table.temporary || table.flag("auto.purge") { Disposal::Purge } else { asked }
}
