//! File moves: planning them, recording them, making them, and undoing them after a failure.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::ErrorKind::{AlreadyExists, InvalidFilename, NotADirectory};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use chrono::Utc;
use rusqlite::params;

use super::catalog::{execute, exists, rows};
use super::changes::Departure;
use super::names::copy_name;
use super::{Changes, CommitLock, Disposal, Version, Warehouse, entries, if_present};
use crate::error::{OnPath, Result};
use crate::formats::DataFile;

/// A file leaves `path` for `bin`, or, without a bin, arrives at `path`.
#[derive(Debug)]
pub struct Move {
    pub path: PathBuf,
    pub bin: Option<PathBuf>,
    pub identity: String,
    pub size: u64,
}

/// What one commit will do to the directories.
#[derive(Default)]
pub struct Swap {
    departures: Vec<Move>,
    /// Each with its staged file.
    arrivals: Vec<(PathBuf, Move)>,
    /// The bytes that go to each bin.
    bins: BTreeMap<(PathBuf, Disposal), u64>,
}

impl Warehouse {
    pub(super) fn plan_swap(&self, changes: &Changes, version: Version) -> Result<Swap> {
        let mut swap = Swap::default();
        let label = format!("{}-{version}", Utc::now().format("%Y%m%dT%H%M%SZ"));
        let mut bases: BTreeMap<&Path, PathBuf> = BTreeMap::new();
        for (path, Departure { file, disposal, area }) in &changes.departures {
            if !bases.contains_key(&**area) {
                bases.insert(area, self.state_beside(area)?);
            }
            let kind = if *disposal == Disposal::Trash { "trash" } else { "purged" };
            let bin = bases[&**area].join(kind).join(&label);
            let relative = self.catalog.relative(path);
            swap.departures.push(Move {
                path: path.clone(),
                bin: Some(bin.join(relative.strip_prefix("/").unwrap_or(relative))),
                identity: file.identity.clone(),
                size: file.size,
            });
            *swap.bins.entry((bin, *disposal)).or_default() += file.size;
        }
        for (directory, arrivals) in &changes.arrivals {
            let staying = entries(directory)?
                .into_iter()
                .filter(|entry| !changes.departures.contains_key(&entry.path()));
            let mut taken: HashSet<OsString> = staying.map(|entry| entry.file_name()).collect();
            for arrival in arrivals {
                let (mut name, mut copy) = (arrival.name.clone(), 0);
                while !taken.insert(name.clone()) {
                    copy += 1;
                    name = copy_name(&arrival.name.to_string_lossy(), copy).into();
                }
                let DataFile { path: staged, identity, size, .. } = arrival.file.clone();
                swap.arrivals
                    .push((staged, Move { path: directory.join(name), bin: None, identity, size }));
            }
        }
        Ok(swap)
    }

    /// Writes the journal, and syncs it.
    pub(super) fn record_swap(
        &self,
        lock: &CommitLock,
        swap: &Swap,
        version: Version,
    ) -> Result<()> {
        if swap.departures.is_empty() && swap.arrivals.is_empty() {
            return Ok(());
        }
        (self.checkpoint)()?;
        let catalog = &self.catalog;
        let mut writer = catalog.writer(lock)?;
        let transaction = writer.transaction()?;
        for each in swap.departures.iter().chain(swap.arrivals.iter().map(|(_, each)| each)) {
            let bin = each.bin.as_deref().map(|bin| catalog.stored(bin));
            let row = params![
                version,
                catalog.stored(&each.path),
                bin,
                each.identity,
                each.size.cast_signed()
            ];
            execute(&transaction, "INSERT INTO moves VALUES (?1, ?2, ?3, ?4, ?5)", row)?;
        }
        for ((bin, disposal), bytes) in &swap.bins {
            let purged = *disposal == Disposal::Purge;
            let row = params![
                catalog.stored(bin),
                version,
                Utc::now().timestamp(),
                bytes.cast_signed(),
                purged
            ];
            execute(&transaction, "INSERT INTO bins VALUES (?1, ?2, ?3, ?4, ?5)", row)?;
        }
        Ok(transaction.commit()?)
    }

    /// Takes the old files out, and only then puts the new ones in, so that a program that reads
    /// the directory never finds both.
    pub(super) fn make_swap(&self, swap: &Swap, new_directories: &BTreeSet<PathBuf>) -> Result<()> {
        let mut unsynced = Unsynced::default();
        for each in &swap.departures {
            if let Some(bin) = &each.bin {
                self.move_file(&each.path, bin, &each.identity, &mut unsynced)?;
                unsynced.note_parent(&each.path);
            }
        }
        (self.checkpoint)()?;
        unsynced.sync()?;
        for directory in new_directories {
            unsynced.create(directory)?;
        }
        for (staged, each) in &swap.arrivals {
            self.move_file(staged, &each.path, &each.identity, &mut unsynced)?;
        }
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

    pub(super) fn has_unfinished_commit(&self) -> Result<bool> {
        let sql = "SELECT 1 FROM moves WHERE version > (SELECT version FROM state)";
        exists(&self.catalog.reader(), sql, [])
    }

    /// Undoes the moves of a commit that did not reach its commit point. It can be cut short and
    /// run again, and it relies on no inode number, so it works in a copy of the warehouse too.
    pub(super) fn recover(&self, lock: &CommitLock) -> Result<()> {
        let version = self.catalog.version()?;
        let moves = self.moves(version)?;
        if moves.is_empty() {
            return Ok(());
        }
        let is_there = |path: &Path| match path.symlink_metadata() {
            // The commit may have failed for the very reason that no file can have this path.
            Err(error) if matches!(error.kind(), InvalidFilename | NotADirectory) => Ok(None),
            found => if_present(found).on_path("open", path),
        };
        let (mut departed, mut stayed) = (Vec::new(), HashSet::new());
        for each in &moves {
            match &each.bin {
                Some(bin) if is_there(bin)?.is_some() => departed.push((bin, &each.path)),
                Some(_) => drop(stayed.insert(&each.path)),
                None => {}
            }
        }
        let mut unsynced = Unsynced::default();
        for arrival in
            moves.iter().filter(|each| each.bin.is_none() && !stayed.contains(&each.path))
        {
            (self.checkpoint)()?;
            if is_there(&arrival.path)?
                .is_some_and(|found| found.is_file() && found.len() == arrival.size)
            {
                fs::remove_file(&arrival.path).on_path("remove", &arrival.path)?;
                unsynced.note_parent(&arrival.path);
            }
        }
        for (bin, path) in departed {
            (self.checkpoint)()?;
            unsynced.create(path.parent().unwrap_or(path))?;
            fs::rename(bin, path).on_path("restore", path)?;
            unsynced.note_parent(path);
        }
        unsynced.sync()?;
        (self.checkpoint)()?;
        // The version is used up, and its moves stay on record: a reader may have listed a
        // directory half way through them.
        let mut writer = self.catalog.writer(lock)?;
        let transaction = writer.transaction()?;
        execute(&transaction, "UPDATE bins SET purged = TRUE WHERE version > ?1", [version])?;
        execute(&transaction, "UPDATE state SET version = version + 1", [])?;
        Ok(transaction.commit()?)
    }

    fn moves(&self, after: Version) -> Result<Vec<Move>> {
        let sql = "SELECT path, bin, identity, size FROM moves WHERE version > ?1 ORDER BY version, rowid";
        rows(&self.catalog.reader(), sql, [after], |row| {
            let has_bin = row.get_ref(1)? != rusqlite::types::ValueRef::Null;
            Ok(Move {
                path: self.catalog.path_at(row, 0)?,
                bin: has_bin.then(|| self.catalog.path_at(row, 1)).transpose()?,
                identity: row.get(2)?,
                size: row.get::<_, i64>(3)?.cast_unsigned(),
            })
        })
    }

    /// The first move at each path since a version, which tells what was there at that version.
    pub(super) fn moves_after(&self, version: Version) -> Result<BTreeMap<PathBuf, Move>> {
        Ok(self.moves(version)?.into_iter().rev().map(|each| (each.path.clone(), each)).collect())
    }

    /// The file that a departure took away.
    pub(super) fn file_before(&self, departure: &Move) -> DataFile {
        DataFile {
            path: departure.path.clone(),
            size: departure.size,
            identity: departure.identity.clone(),
            retired_in: Arc::clone(&self.retired),
        }
    }
}

/// Directories whose entries have changed.
#[derive(Default)]
pub(super) struct Unsynced(BTreeSet<PathBuf>);

impl Unsynced {
    pub fn note_parent(&mut self, path: &Path) {
        self.0.extend(path.parent().map(Path::to_owned));
    }

    pub fn create(&mut self, directory: &Path) -> Result<()> {
        if !self.0.contains(directory) {
            directory
                .ancestors()
                .take_while(|path| !path.exists())
                .for_each(|path| self.note_parent(path));
            fs::create_dir_all(directory).on_path("create", directory)?;
        }
        Ok(())
    }

    pub fn sync(&mut self) -> Result<()> {
        for directory in std::mem::take(&mut self.0) {
            File::open(&directory).and_then(|file| file.sync_all()).on_path("sync", &directory)?;
        }
        Ok(())
    }
}
