//! Undoes a commit that did not reach its commit point.

use std::collections::HashSet;
use std::fs;
use std::io::ErrorKind::{InvalidFilename, NotADirectory};
use std::io::{BufRead, BufReader};
use std::path::Path;

use super::boundary::is_state_directory;
use super::journal::Move;
use super::ledger::{execute, exists};
use super::names::copy_name;
use super::unsynced::Unsynced;
use super::{CommitLock, Warehouse, if_present};
use crate::error::{Code, OnPath, Result};
use crate::storage::{Entry, Location, in_parallel};

impl Warehouse {
    pub(super) fn has_unfinished_commit(&self) -> Result<bool> {
        let version = self.ledger.version()?;
        let has_moves =
            exists(&self.ledger.reader(), "SELECT 1 FROM moves WHERE version > ?1", [version])?;
        Ok(has_moves || self.catalog.is_ahead_of(version)?)
    }

    /// It can be cut short and run again.
    pub(super) fn recover(&self, lock: &CommitLock) -> Result<()> {
        if !self.has_unfinished_commit()? {
            return Ok(());
        }
        let version = self.ledger.version()?;
        let (remote, local): (Vec<_>, Vec<_>) =
            self.moves(version)?.into_iter().partition(|each| each.path.is_remote());
        self.undo_local(&local)
            .and_then(|()| self.undo_remote(&remote))
            .and_then(|()| self.catalog.return_to(version, &self.checkpoint))
            .map_err(|error| error.within("an earlier commit failed, and is not yet undone"))?;
        (self.checkpoint)()?;
        // The version is used up, and its moves stay on record: a reader may have listed a
        // directory half way through them.
        let mut writer = self.ledger.writer(lock)?;
        let transaction = writer.transaction()?;
        execute(&transaction, "UPDATE bins SET purged = TRUE WHERE version > ?1", [version])?;
        execute(&transaction, "UPDATE state SET version = version + 1", [])?;
        Ok(transaction.commit()?)
    }

    /// It relies on no inode number, so it works in a copy of the warehouse too.
    fn undo_local(&self, moves: &[Move]) -> Result<()> {
        let is_there = |path: &Path| match path.symlink_metadata() {
            // The commit may have failed for the very reason that no file can have this path.
            Err(error) if matches!(error.kind(), InvalidFilename | NotADirectory) => Ok(None),
            found => if_present(found).on_path("open", path),
        };
        let (mut departed, mut stayed) = (Vec::new(), HashSet::new());
        for each in moves {
            match &each.bin {
                Some(bin) if is_there(bin.path())?.is_some() => {
                    departed.push((bin.path(), &each.path))
                }
                Some(_) => drop(stayed.insert(&each.path)),
                None => {}
            }
        }
        let mut unsynced = Unsynced::default();
        for arrival in
            moves.iter().filter(|each| each.bin.is_none() && !stayed.contains(&each.path))
        {
            (self.checkpoint)()?;
            let path = arrival.path.path();
            if is_there(path)?.is_some_and(|found| found.is_file() && found.len() == arrival.size) {
                fs::remove_file(path).on_path("remove", path)?;
                unsynced.note_parent(path);
            }
        }
        for (bin, origin) in departed {
            (self.checkpoint)()?;
            let home = first_home(origin, |home| Ok(is_there(home.path())?.is_none()))?;
            let path = home.path();
            unsynced.create(path.parent().unwrap_or(path))?;
            fs::rename(bin, path).on_path("restore", path)?;
            unsynced.note_parent(path);
        }
        unsynced.sync()
    }

    /// Retraces the moves backwards: files that passed through a bin return to it, new files go,
    /// and the bins are emptied. Without a rename they keep their copies, for running queries.
    fn undo_remote(&self, moves: &[Move]) -> Result<()> {
        let (departures, arrivals): (Vec<_>, Vec<_>) =
            moves.iter().partition(|each| each.bin.is_some());
        let (onward, departures): (Vec<_>, Vec<_>) = departures
            .into_iter()
            .partition(|each| each.path.path().iter().any(is_state_directory));
        in_parallel(&onward, |each| self.move_back(each))?;

        let is_binned = in_parallel(&departures, |each| Ok(in_bin(each)?.is_some()))?;
        let stayed = departures.iter().zip(is_binned).filter(|(_, is_binned)| !is_binned);
        let stayed: HashSet<_> = stayed.map(|(each, _)| &each.path).collect();
        in_parallel(&arrivals, |arrival| {
            (self.checkpoint)()?;
            let is_new =
                !stayed.contains(&arrival.path) && moved_to(arrival, &arrival.path)?.is_some();
            if is_new { arrival.path.remove() } else { Ok(()) }
        })?;
        in_parallel(&departures, |each| self.move_back(each)).map(drop)
    }

    fn move_back(&self, departure: &Move) -> Result<()> {
        (self.checkpoint)()?;
        let Some(binned) = in_bin(departure)? else { return Ok(()) };
        // Without a rename, the file may never have left, or an earlier undo may have copied it back.
        let is_same = |found: &Entry| -> Result<bool> {
            Ok(!found.location.has_rename()?
                && found.is_file
                && found.size == binned.size
                && ([&departure.identity, &binned.identity].contains(&&found.identity)
                    || checksum(&found.location)? == checksum(&binned.location)?))
        };
        let home =
            first_home(&departure.path, |home| home.status()?.as_ref().map_or(Ok(true), is_same))?;
        match home.status()? {
            None => binned.location.place_at(&home, binned.size),
            Some(_) => Ok(()),
        }
    }
}

/// Where a file returns to: its own name or, if another program's file has taken that, a copy's.
/// Each attempt at an undo tries the same names, and they are too high for anyone else to choose.
fn first_home(origin: &Location, suits: impl Fn(&Location) -> Result<bool>) -> Result<Location> {
    let name = origin.name().to_string_lossy();
    let (mut home, mut copy) = (origin.clone(), crc32fast::hash(name.as_bytes()) as usize / 8);
    while !suits(&home)? {
        copy += 1;
        home = origin.parent().join(copy_name(&name, 1_000_000_000 + copy));
    }
    Ok(home)
}

fn checksum(file: &Location) -> Result<u32> {
    let (mut reader, mut sum) = (BufReader::new(file.reader()?), crc32fast::Hasher::new());
    while let bytes @ [_, ..] = reader.fill_buf()? {
        sum.update(bytes);
        let length = bytes.len();
        reader.consume(length);
    }
    Ok(sum.finalize())
}

fn in_bin(departure: &Move) -> Result<Option<Entry>> {
    departure.bin.as_ref().map_or(Ok(None), |bin| moved_to(departure, bin))
}

/// The file that a move concerns, or its copy, if that is at `location`.
fn moved_to(each: &Move, location: &Location) -> Result<Option<Entry>> {
    let keeps_identity = location.has_rename()?;
    let found = match location.status() {
        // The commit may have failed for the very reason that no file can have this name.
        Err(error) if error.code() == Code::InvalidName => None,
        found => found?,
    };
    Ok(found.filter(|found| {
        found.is_file
            && found.size == each.size
            && (!keeps_identity || found.identity == each.identity)
    }))
}
