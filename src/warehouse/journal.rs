//! File moves: planning them, recording them, and making them.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::OsString;
use std::fs;
use std::io::ErrorKind::AlreadyExists;
use std::path::Path;
use std::sync::Arc;

use chrono::Utc;
use rusqlite::{Connection, params};

use super::changes::{Arrival, Departure};
use super::ledger::{execute, rows};
use super::names::copy_name;
use super::unsynced::Unsynced;
use super::{Changes, Disposal, Version, Warehouse, entries};
use crate::error::{OnPath, Result};
use crate::formats::DataFile;
use crate::storage::bins::{self, Onward};
use crate::storage::{Location, in_parallel};

/// A file leaves `path` for `bin`, or, without a bin, arrives at `path`.
#[derive(Debug)]
pub struct Move {
    pub path: Location,
    pub bin: Option<Location>,
    pub identity: String,
    pub size: u64,
}

/// What one commit will do to the directories.
#[derive(Default)]
pub struct Swap<'a> {
    pub version: Version,
    /// Each file, and its place in a bin.
    departures: Vec<(&'a DataFile, Location)>,
    arrivals: Vec<Placement<'a>>,
    bins: BTreeMap<Location, Bin>,
}

struct Placement<'a> {
    arrival: &'a Arrival,
    /// The staged file or, for a remote file that is only moving, its place in a bin.
    from: Location,
    to: Location,
    /// Whether this takes the file out of a bin, where an undo must put it back.
    empties_bin: bool,
}

#[derive(Default)]
struct Bin {
    is_purged: bool,
    bytes: u64,
    onward: Onward,
}

impl Swap<'_> {
    /// The bucket files that have arrived, as they are now, with their signatures.
    pub fn bucket_files(&self) -> Result<Vec<(DataFile, &str)>> {
        let mut files = Vec::new();
        for Placement { arrival, to, .. } in &self.arrivals {
            if let Some(signature) = &arrival.bucket_signature {
                let file = if to.has_rename()? {
                    DataFile { path: to.clone(), ..arrival.file.clone() }
                } else {
                    to.existing()?.into()
                };
                files.push((file, signature.as_str()));
            }
        }
        Ok(files)
    }
}

impl Warehouse {
    pub(super) fn plan_swap<'a>(&self, changes: &'a Changes, version: Version) -> Result<Swap<'a>> {
        let mut swap = Swap { version, ..Swap::default() };
        let label = format!("{}-{version}", Utc::now().format("%Y%m%dT%H%M%SZ"));
        let mut bins: BTreeMap<(&Location, Disposal), Location> = BTreeMap::new();
        let mut binned_remotely = BTreeMap::new();
        for (path, Departure { file, disposal, area }) in &changes.departures {
            let bin = match bins.entry((area, *disposal)) {
                Entry::Occupied(known) => &*known.into_mut(),
                Entry::Vacant(slot) => slot.insert(self.bin_for(area, *disposal, &label)?),
            };
            let place = if path.is_remote() {
                let place = bins::place_in(bin, path, &file.identity);
                binned_remotely.insert(path, (bin.clone(), place.clone()));
                place
            } else {
                let relative = self.ledger.relative(path);
                bin.join(relative.path().strip_prefix("/").unwrap_or(relative.path()))
            };
            swap.departures.push((file, place));
            let bin = swap.bins.entry(bin.clone()).or_default();
            (bin.is_purged, bin.bytes) = (*disposal == Disposal::Purge, bin.bytes + file.size);
        }
        let directories: Vec<_> = changes.arrivals.iter().collect();
        let (remote, local): (Vec<_>, Vec<_>) =
            directories.into_iter().partition(|(directory, _)| directory.is_remote());
        let name = |(directory, arrivals): &(&Location, &'a Vec<Arrival>)| {
            name_arrivals(changes, directory, arrivals)
        };
        let local = local.iter().map(name).collect::<Result<Vec<_>>>()?;
        for (arrival, to) in local.into_iter().chain(in_parallel(&remote, name)?).flatten() {
            let (mut from, mut empties_bin) = (arrival.file.path.clone(), false);
            if let Some((bin, place)) = binned_remotely.get(&from) {
                (from, empties_bin) = (place.clone(), to.has_rename()?);
                if let Some(bin) = swap.bins.get_mut(bin).filter(|_| empties_bin) {
                    bin.onward.insert(place.clone(), to.clone());
                }
            }
            swap.arrivals.push(Placement { arrival, from, to, empties_bin });
        }
        Ok(swap)
    }

    fn bin_for(&self, area: &Location, disposal: Disposal, label: &str) -> Result<Location> {
        let is_trash = disposal == Disposal::Trash;
        Ok(match area.local() {
            Some(path) => self
                .state_beside(path)?
                .join(if is_trash { "trash" } else { "purged" })
                .join(label)
                .into(),
            // Other warehouses may have bins in the same directory.
            None => {
                let prefix = if is_trash { bins::TRASH } else { bins::PURGED };
                area.join(format!("{prefix}{label}-{}", self.lease.id))
            }
        })
    }

    pub(super) fn record_swap(&self, ledger: &Connection, swap: &Swap) -> Result<()> {
        let record = |path: &Location, bin: Option<&Location>, file: &DataFile| {
            let (path, bin) = (self.ledger.stored(path), bin.map(|bin| self.ledger.stored(bin)));
            let row = params![swap.version, path, bin, file.identity, file.size.cast_signed()];
            execute(ledger, "INSERT INTO moves VALUES (?1, ?2, ?3, ?4, ?5)", row)
        };
        for (file, place) in &swap.departures {
            record(&file.path, Some(place), file)?;
        }
        for Placement { arrival, from, to, empties_bin } in &swap.arrivals {
            if *empties_bin {
                record(from, Some(to), &arrival.file)?;
            }
            record(to, None, &arrival.file)?;
        }
        for (directory, Bin { is_purged, bytes, .. }) in &swap.bins {
            let (directory, now) = (self.ledger.stored(directory), Utc::now().timestamp());
            let row = params![directory, swap.version, now, bytes.cast_signed(), is_purged];
            execute(ledger, "INSERT INTO bins VALUES (?1, ?2, ?3, ?4, ?5)", row)?;
        }
        Ok(())
    }

    /// Takes the old files out, and only then puts the new ones in, so that a program that reads
    /// the directory never finds both.
    pub(super) fn make_swap(
        &self,
        swap: &Swap,
        new_directories: &BTreeSet<Location>,
    ) -> Result<()> {
        let mut unsynced = Unsynced::default();
        for (directory, bin) in swap.bins.iter().filter(|(directory, _)| directory.is_remote()) {
            bins::create(directory, &bin.onward)?;
        }
        let (remote, local): (Vec<_>, Vec<_>) =
            swap.departures.iter().partition(|(_, place)| place.is_remote());
        for (file, place) in local {
            self.move_file(file.path.path(), place.path(), &file.identity, &mut unsynced)?;
            unsynced.note_parent(file.path.path());
        }
        in_parallel(&remote, |(file, place)| {
            (self.checkpoint)()?;
            file.path.place_at(place, file.size)?;
            if place.has_rename()? {
                Ok(())
            } else {
                (self.checkpoint)().map_err(Into::into).and_then(|()| file.path.remove())
            }
        })?;
        (self.checkpoint)()?;
        unsynced.sync()?;

        let (remote, local): (Vec<_>, Vec<_>) =
            new_directories.iter().partition(|each| each.is_remote());
        local.iter().try_for_each(|directory| unsynced.create(directory.path()))?;
        in_parallel(&remote, |directory| directory.make_directory())?;
        let (remote, local): (Vec<_>, Vec<_>) =
            swap.arrivals.iter().partition(|each| each.to.is_remote());
        for Placement { arrival, from, to, .. } in local {
            self.move_file(from.path(), to.path(), &arrival.file.identity, &mut unsynced)?;
        }
        in_parallel(&remote, |Placement { arrival, from, to, .. }| {
            (self.checkpoint)()?;
            from.place_at(to, arrival.file.size)
        })?;
        (self.checkpoint)()?;
        unsynced.sync()
    }

    /// Renames a file, and leaves a link by which queries that listed it can follow it.
    fn move_file(
        &self,
        from: &Path,
        to: &Path,
        identity: &str,
        unsynced: &mut Unsynced,
    ) -> Result<()> {
        (self.checkpoint)()?;
        unsynced.create(to.parent().unwrap_or(to))?;
        let link = self.retired[0].join(identity);
        if link.is_symlink() {
            fs::remove_file(&link).on_path("remove", &link)?;
        }
        match fs::hard_link(from, &link) {
            Err(error) if error.kind() != AlreadyExists => {
                // It is on another file system, or another user's.
                std::os::unix::fs::symlink(to, &link).on_path("create", &link)?;
            }
            _ => {}
        }
        fs::rename(from, to).on_path(&format!("move {} to", from.display()), to)?;
        unsynced.note_parent(to);
        Ok(())
    }

    pub(super) fn moves(&self, after: Version) -> Result<Vec<Move>> {
        let sql = "SELECT path, bin, identity, size FROM moves WHERE version > ?1 ORDER BY version, rowid";
        rows(&self.ledger.reader(), sql, [after], |row| {
            let has_bin = row.get_ref(1)? != rusqlite::types::ValueRef::Null;
            Ok(Move {
                path: self.ledger.location_at(row, 0)?,
                bin: has_bin.then(|| self.ledger.location_at(row, 1)).transpose()?,
                identity: row.get(2)?,
                size: row.get::<_, i64>(3)?.cast_unsigned(),
            })
        })
    }

    /// The first move at each path since a version, which tells what was there at that version.
    pub(super) fn moves_after(&self, version: Version) -> Result<BTreeMap<Location, Move>> {
        Ok(self.moves(version)?.into_iter().rev().map(|each| (each.path.clone(), each)).collect())
    }

    /// The file that a departure took away from `path`.
    pub(super) fn file_before(&self, path: Location, departure: &Move) -> DataFile {
        DataFile {
            path,
            size: departure.size,
            identity: departure.identity.clone(),
            retired_in: Arc::clone(&self.retired),
        }
    }
}

/// Gives each arrival a name that no file which stays in the directory has.
fn name_arrivals<'a>(
    changes: &Changes,
    directory: &Location,
    arrivals: &'a [Arrival],
) -> Result<Vec<(&'a Arrival, Location)>> {
    let present: Vec<OsString> = match directory.local() {
        Some(path) => entries(path)?.iter().map(fs::DirEntry::file_name).collect(),
        None => directory.entries()?.iter().map(|entry| entry.location.name().to_owned()).collect(),
    };
    let stays = |name: &OsString| !changes.departures.contains_key(&directory.join(name));
    let mut taken: HashSet<_> = present.into_iter().filter(stays).collect();
    let mut named = Vec::new();
    for arrival in arrivals {
        let (mut name, mut copy) = (arrival.name.clone(), 0);
        while !taken.insert(name.clone()) {
            copy += 1;
            name = copy_name(&arrival.name.to_string_lossy(), copy).into();
        }
        named.push((arrival, directory.join(name)));
    }
    Ok(named)
}
