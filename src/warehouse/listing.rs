//! The files under a directory, as of a snapshot.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use super::boundary::is_state_directory;
use super::changes::under;
use super::names::is_hidden;
use super::{Snapshot, entries, if_present};
use crate::error;
use crate::error::{OnPath, Result};
use crate::formats::DataFile;
use crate::storage::{Location, in_parallel};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// Data files, through symbolic links.
    Read,
    /// Data files. A link counts as a file, so that nothing behind it is touched.
    Overwrite,
    /// The same, and hidden files too.
    Remove,
}

/// Files by their path, or, if they are staged, by the path that they will ask for.
pub(super) type Listing = Vec<(Location, DataFile)>;

impl Snapshot {
    /// The files under each directory, sorted.
    pub(super) fn list(&self, directories: &[&Location], purpose: Purpose) -> Result<Vec<Listing>> {
        self.boundary.check_links(directories.iter().filter_map(|directory| directory.local()))?;
        let mut listings = Vec::with_capacity(directories.len());
        let remote: Vec<_> = directories.iter().filter(|directory| directory.is_remote()).collect();
        let mut remote = in_parallel(&remote, |directory| {
            let mut files = BTreeMap::new();
            walk_remote(directory, purpose, &mut files).map(|()| files)
        })?
        .into_iter();
        for directory in directories {
            let mut files = BTreeMap::new();
            match directory.local() {
                Some(path) => self.walk(path, path, purpose, &mut files)?,
                None => files = remote.next().unwrap_or_default(),
            }
            listings.push(files);
        }
        // Read after the directories: a commit writes its journal before it moves anything, so
        // every move that the listings may have caught is in it.
        let history = self.warehouse.moves_after(self.moment.pin.version)?;
        let finish = |(directory, mut files): (&&Location, BTreeMap<Location, DataFile>)| {
            let wanted = |path: &Location| {
                let mut names = path.strip_prefix(directory).into_iter().flatten();
                !names.any(|name| is_skipped(name, purpose))
            };
            for (path, first_move) in under(&history, directory).filter(|(path, _)| wanted(path)) {
                if first_move.bin.is_some() {
                    // The journal does not keep the spelling of a URL's scheme.
                    let path = directory.with_path(path.path());
                    files.insert(path.clone(), self.warehouse.file_before(path, first_move));
                } else {
                    files.remove(path);
                }
            }
            for (path, departure) in under(&self.changes.departures, directory) {
                if files.get(path).is_some_and(|file| file.identity == departure.file.identity) {
                    files.remove(path);
                }
            }
            let mut listing: Listing = files.into_iter().collect();
            for (target, arrivals) in under(&self.changes.arrivals, directory) {
                let staged = arrivals
                    .iter()
                    .map(|arrival| (target.join(&arrival.name), arrival.file.clone()));
                listing.extend(staged.filter(|(path, _)| wanted(path)));
            }
            listing.sort_by(|(left, _), (right, _)| left.cmp(right));
            listing
        };
        Ok(directories.iter().zip(listings).map(finish).collect())
    }

    pub(super) fn list_one(&self, directory: &Location, purpose: Purpose) -> Result<Listing> {
        Ok(self.list(&[directory], purpose)?.pop().unwrap_or_default())
    }

    fn walk(
        &self,
        top: &Path,
        directory: &Path,
        purpose: Purpose,
        files: &mut BTreeMap<Location, DataFile>,
    ) -> Result<()> {
        for entry in entries(directory)? {
            let (name, path) = (entry.file_name(), entry.path());
            if is_skipped(&name, purpose) {
                continue;
            }
            let Some(mut metadata) = if_present(entry.metadata()).on_path("open", &path)? else {
                continue;
            };
            if metadata.is_symlink() && purpose == Purpose::Read {
                if !path.canonicalize().on_path("follow", &path)?.starts_with(top) {
                    self.boundary.resolve(&path)?;
                }
                metadata = fs::metadata(&path).on_path("follow", &path)?;
            }
            if metadata.is_dir() {
                refuse_acid(&path.as_path().into(), purpose)?;
                self.walk(top, &path, purpose, files)?;
            } else if metadata.is_file() || purpose != Purpose::Read {
                files.insert(
                    path.as_path().into(),
                    DataFile::new(path, &metadata, Arc::clone(&self.warehouse.retired)),
                );
            } else {
                return Err(error!(WrongObjectType, "{} is not a regular file", path.display()));
            }
        }
        Ok(())
    }
}

fn walk_remote(
    directory: &Location,
    purpose: Purpose,
    files: &mut BTreeMap<Location, DataFile>,
) -> Result<()> {
    for entry in
        directory.entries()?.into_iter().filter(|entry| !is_skipped(entry.location.name(), purpose))
    {
        if entry.is_directory {
            refuse_acid(&entry.location, purpose)?;
            walk_remote(&entry.location, purpose, files)?;
        } else {
            files.insert(entry.location.clone(), entry.into());
        }
    }
    Ok(())
}

fn is_skipped(name: &std::ffi::OsStr, purpose: Purpose) -> bool {
    is_state_directory(name) || (is_hidden(name) && purpose != Purpose::Remove)
}

fn refuse_acid(directory: &Location, purpose: Purpose) -> Result<()> {
    if purpose == Purpose::Remove || !is_acid_directory(&directory.name().to_string_lossy()) {
        return Ok(());
    }
    Err(error!(
        FeatureNotSupported,
        "{directory} belongs to a Hive ACID table, whose base and delta files skep cannot merge"
    )
    .hint("In Hive, copy the table to one that is not transactional."))
}

/// `base_0000005`, `delta_0000006_0000006_0000` or `delete_delta_…`.
fn is_acid_directory(name: &str) -> bool {
    let numbers = |prefix: &str, at_least: usize| {
        name.strip_prefix(prefix).is_some_and(|rest| {
            let numbers = rest.split('_').take_while(|part| part.parse::<u64>().is_ok());
            numbers.count() >= at_least
        })
    };
    numbers("base_", 1) || numbers("delta_", 2) || numbers("delete_delta_", 2)
}
