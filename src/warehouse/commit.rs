//! Makes a transaction's changes durable and visible, all at once.
//!
//! 1. Take the commit lock, and check that nothing that the transaction relied on has changed.
//! 2. Write the file moves, and any edits to a metastore, to the journal.
//! 3. Make the moves, sync the directories, and edit the metastore.
//! 4. In one SQLite transaction, edit the embedded catalog and raise the version. This is the
//!    commit point.
//!
//! After a failure or a crash before step 4, whoever holds the lock next undoes step 3. Undoing
//! rather than finishing it means that a full disk or a read-only directory fails one statement
//! and leaves its old data.

use std::collections::HashSet;
use std::sync::Arc;

use rusqlite::{Connection, params};

use super::boundary::is_state_directory;
use super::catalog::Pending;
use super::changes::{Premise, conflict};
use super::journal::Swap;
use super::ledger::{execute, exists};
use super::names::is_hidden;
use super::{Changes, CommitLock, Search, Version, Warehouse};
use crate::error::Result;
use crate::formats::DataFile;
use crate::storage::{Entry, Location, in_parallel, local_identity};

impl Warehouse {
    /// Commits, and returns what the session keeps: its temporary tables.
    pub fn commit(&self, changes: &Changes) -> Result<Arc<Changes>> {
        if !changes.is_empty() {
            let lock = CommitLock::take(&self.state)?;
            self.recover(&lock)?;
            let version = self.ledger.version()? + 1;
            let pending = self.catalog.clone().prepare(changes, version)?;
            self.check_files(changes, version - 1)?;
            let swap = self.plan_swap(changes, version)?;
            let outcome = self
                .record(&lock, changes, &swap, &*pending)
                .and_then(|()| self.make_swap(&swap, &changes.new_directories))
                .and_then(|()| pending.apply(&self.checkpoint))
                .and_then(|()| self.publish(&lock, changes, &swap, &*pending));
            if let Err(error) = outcome {
                if let Err(cause) = self.recover(&lock) {
                    tracing::error!(%cause, "a failed commit is not yet undone; queries see the old data");
                    return Err(error.hint(NOT_YET_UNDONE));
                }
                return Err(error);
            }
            self.remove_emptied(changes, version);
        }
        Ok(Arc::new(changes.remainder()))
    }

    /// Checks the premises that are not about definitions.
    fn check_files(&self, changes: &Changes, latest: Version) -> Result<()> {
        for (premise, since) in changes.premises_before(latest) {
            let is_broken = match premise {
                Premise::NotOverwritten(directory) => {
                    let sql = "SELECT 1 FROM overwrites WHERE version > ?1 AND directory = ?2";
                    exists(
                        &self.ledger.reader(),
                        sql,
                        params![since, self.ledger.stored(directory)],
                    )?
                }
                Premise::Untouched(directory) => {
                    let (low, high) = self.ledger.inside(directory);
                    let sql = "SELECT 1 FROM moves WHERE version > ?1 AND path >= ?2 AND path < ?3";
                    exists(&*self.ledger.scanner()?, sql, params![since, low, high])?
                }
                _ => *premise == Premise::Everything,
            };
            if is_broken {
                return Err(conflict(premise));
            }
        }
        in_parallel(&Vec::from_iter(&changes.moved), |from| check_none_stays(changes, from))?;
        let files = changes.departures.values().map(|departure| &departure.file);
        let (remote, local): (Vec<_>, Vec<_>) = files.partition(|file| file.path.is_remote());
        let check = |file: &&DataFile| {
            let is_there = match file.path.local() {
                Some(path) => [path.symlink_metadata(), path.metadata()]
                    .iter()
                    .flatten()
                    .any(|found| local_identity(found) == file.identity),
                None => file.path.status()?.is_some_and(|found| found.identity == file.identity),
            };
            if is_there { Ok(()) } else { Err(conflict(&file.path)) }
        };
        local.iter().try_for_each(check)?;
        in_parallel(&remote, check).map(drop)
    }

    /// Writes the journal, and syncs it.
    fn record(
        &self,
        lock: &CommitLock,
        changes: &Changes,
        swap: &Swap,
        pending: &dyn Pending,
    ) -> Result<()> {
        (self.checkpoint)()?;
        if changes.names_a_url() {
            self.ledger.allow_urls(lock)?;
        }
        let mut writer = self.ledger.writer(lock)?;
        let transaction = writer.transaction()?;
        self.record_swap(&transaction, swap)?;
        pending.record(&transaction)?;
        Ok(transaction.commit()?)
    }

    fn publish(
        &self,
        lock: &CommitLock,
        changes: &Changes,
        swap: &Swap,
        pending: &dyn Pending,
    ) -> Result<()> {
        (self.checkpoint)()?;
        let bucket_files = swap.bucket_files()?;
        let mut writer = self.ledger.writer(lock)?;
        let transaction = writer.transaction()?;
        pending.publish(&transaction)?;
        for premise in changes.premises.keys() {
            if let Premise::NotOverwritten(directory) = premise {
                let row = params![swap.version, self.ledger.stored(directory)];
                execute(&transaction, "INSERT INTO overwrites VALUES (?1, ?2)", row)?;
            }
        }
        store_bucket_files(&transaction, changes, &bucket_files)?;
        execute(&transaction, "UPDATE state SET version = ?1", [swap.version])?;
        Ok(transaction.commit()?)
    }

    /// Removes directories that the commit left empty. One that stays does no harm.
    fn remove_emptied(&self, changes: &Changes, version: Version) {
        let definitions = self.catalog.clone().at(version);
        let remove = |directory: &Location| {
            let is_unclaimed = || {
                let claims = definitions.claims(directory, Search::Quick);
                claims.is_ok_and(|claims| claims.iter().all(|claim| claim.location != *directory))
            };
            !changes.new_directories.contains(directory)
                && directory.entries().is_ok_and(|entries| entries.is_empty())
                && is_unclaimed()
                && directory.remove().is_ok()
        };
        let has_directories =
            |(directory, _): &(&Location, _)| directory.has_rename().unwrap_or(false);
        for (directory, keep) in changes.emptied.iter().rev().filter(has_directories) {
            remove_below(directory, &remove);
            let _ = directory.ancestors().take_while(|each| each != keep).all(|each| remove(&each));
        }
    }
}

const NOT_YET_UNDONE: &str = "Nothing was committed, and skep's queries see the old data. Other programs may see \
    part of the change until skep can undo it.";

/// A file that another program has added to a directory that moves would be left in no table.
fn check_none_stays(changes: &Changes, directory: &Location) -> Result<()> {
    for Entry { location, is_directory, .. } in directory.entries()? {
        if is_hidden(location.name()) || changes.departures.contains_key(&location) {
            continue;
        }
        if !is_directory {
            return Err(conflict(format_args!("the data in {directory}")));
        }
        check_none_stays(changes, &location)?;
    }
    Ok(())
}

/// Offers each directory under `directory` to `remove`, deepest first.
fn remove_below(directory: &Location, remove: &impl Fn(&Location) -> bool) {
    for entry in directory.entries().unwrap_or_default() {
        let is_remote_state =
            entry.location.is_remote() && is_state_directory(entry.location.name());
        if entry.is_directory && !entry.location.is_symlink() && !is_remote_state {
            remove_below(&entry.location, remove);
            remove(&entry.location);
        }
    }
}

/// What a bucket file is known by. A remote identity is unique only at its own location.
pub(super) fn bucket_key(file: &DataFile) -> String {
    if file.path.is_remote() {
        format!("{} {}", String::from_utf8_lossy(&file.path.to_bytes()), file.identity)
    } else {
        file.identity.clone()
    }
}

/// A local file that only moves, as in a rename, keeps its identity and stays trusted.
fn store_bucket_files(
    connection: &Connection,
    changes: &Changes,
    written: &[(DataFile, &str)],
) -> Result<()> {
    let arrivals = changes.arrivals.values().flatten().map(|arrival| &arrival.file);
    let arriving: HashSet<_> =
        arrivals.filter(|file| !file.path.is_remote()).map(bucket_key).collect();
    for key in changes.departures.values().map(|departure| bucket_key(&departure.file)) {
        if !arriving.contains(&key) {
            execute(connection, "DELETE FROM bucket_files WHERE identity = ?1", [key])?;
        }
    }
    for (file, signature) in written {
        let row = params![bucket_key(file), file.size.cast_signed(), signature];
        execute(connection, "INSERT OR REPLACE INTO bucket_files VALUES (?1, ?2, ?3)", row)?;
    }
    Ok(())
}
