//! Clean-up, away from any statement's reply: old history, the trash, and what dead processes left.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use chrono::Utc;
use rusqlite::params;

use super::boundary::is_state_directory;
use super::lease::{Census, Lease};
use super::ledger::{execute, exists, rows};
use super::staging::NOTES;
use super::{CommitLock, Version, Warehouse, entries, if_present};
use crate::error::{Code, OnPath, Result};
use crate::storage::Location;

/// How often the janitor looks when no commit wakes it.
const ROUND: Duration = Duration::from_secs(5);
/// The least time between two sweeps, so that a burst of commits shares one.
const REST: Duration = Duration::from_millis(200);

/// How long clean-up leaves a store alone after failing to reach it, which takes many seconds.
const OUTAGE: Duration = Duration::from_secs(60);
/// How long it goes on trying to remove a staging directory.
const NOTE_LIFE: Duration = Duration::from_secs(72 * 3600);

/// How long, and up to what size, the trash keeps replaced files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TrashPolicy {
    pub retention: Duration,
    /// The oldest files go first. Those of the latest commit stay, however large.
    pub max_bytes: u64,
}

impl Default for TrashPolicy {
    fn default() -> Self {
        Self { retention: Duration::from_secs(72 * 3600), max_bytes: 10 << 30 }
    }
}

impl TrashPolicy {
    pub(super) fn stored(self) -> (i64, i64) {
        let clamp = |number: u64| i64::try_from(number).unwrap_or(i64::MAX);
        (clamp(self.retention.as_secs()), clamp(self.max_bytes))
    }
}

/// A thread that sweeps a warehouse. Dropping it sweeps once more.
#[derive(Debug)]
pub struct Janitor {
    bell: Option<SyncSender<()>>,
    thread: Option<JoinHandle<()>>,
}

impl Janitor {
    pub fn start(warehouse: Arc<Warehouse>) -> Result<Self> {
        let (bell, rung) = mpsc::sync_channel(1);
        let work = move || {
            let mut leaving = false;
            loop {
                if let Err(cause) = warehouse.sweep() {
                    tracing::warn!(%cause, "clean-up failed, and will be tried again");
                }
                if leaving {
                    // Empty by now, unless a session is still open.
                    let _ = fs::remove_dir(warehouse.state.join("work").join(&warehouse.lease.id));
                    return;
                }
                thread::park_timeout(REST);
                leaving = rung.recv_timeout(ROUND) == Err(RecvTimeoutError::Disconnected);
                leaving |= rung.try_recv() == Err(mpsc::TryRecvError::Disconnected);
            }
        };
        let thread = thread::Builder::new().name("janitor".to_owned()).spawn(work)?;
        Ok(Self { bell: Some(bell), thread: Some(thread) })
    }

    /// Asks for a sweep soon.
    pub fn wake(&self) {
        if let Some(bell) = &self.bell {
            // A full channel means that one is already due.
            let _ = bell.try_send(());
        }
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        self.bell = None;
        if let Some(thread) = self.thread.take() {
            thread.thread().unpark();
            let _ = thread.join();
        }
    }
}

impl Warehouse {
    /// The policy is kept in the catalog, so that scripts follow the server's.
    pub fn set_trash_policy(&self, policy: TrashPolicy) -> Result<()> {
        let (seconds, bytes) = policy.stored();
        let sql = "UPDATE state SET trash_seconds = ?1, trash_bytes = ?2 WHERE trash_seconds <> ?1 OR trash_bytes <> ?2";
        execute(&*self.ledger.writer(&CommitLock::take(&self.state)?)?, sql, [seconds, bytes])
            .map(drop)
    }

    /// Removes whatever no live process can still need.
    pub fn sweep(&self) -> Result<()> {
        if self.has_unfinished_commit()? {
            self.recover(&CommitLock::take(&self.state)?)?;
        }
        // These come before the census: a process that it misses starts at a later version, and
        // has nothing in these lists.
        let latest = self.ledger.version()?;
        let work = self.work_directories()?;
        let notes = entries(&self.state.join(NOTES))?;
        let census = Lease::census(&self.state)?;
        for entry in work.iter().filter(|entry| !census.ids.contains(&entry.file_name())) {
            Location::from(entry.path()).remove_tree()?;
        }
        let horizon = latest.min(census.oldest_read);
        self.forget_history(horizon)?;
        let mut outcome = self.remove_bins(self.spent_bins(horizon)?);
        for note in notes.iter().filter(|note| is_spent(note, &census)) {
            outcome = outcome.and(self.remove_remote_staging(note));
        }
        outcome
    }

    /// One that cannot be removed stays on the books, and holds up no other.
    fn remove_bins(&self, mut bins: Vec<Location>) -> Result<()> {
        let mut outcome = Ok(());
        bins.retain(|bin| self.remove(bin).map_err(|error| outcome = Err(error)) == Ok(true));
        if !bins.is_empty() {
            let lock = CommitLock::take(&self.state)?;
            let mut writer = self.ledger.writer(&lock)?;
            let transaction = writer.transaction()?;
            for bin in &bins {
                execute(
                    &transaction,
                    "DELETE FROM bins WHERE directory = ?1",
                    [self.ledger.stored(bin)],
                )?;
            }
            transaction.commit()?;
        }
        outcome
    }

    /// Returns whether it tried.
    fn remove(&self, directory: &Location) -> Result<bool> {
        let store = directory.with_path("/");
        if self.outages.lock().get(&store).is_some_and(|since| since.elapsed() < OUTAGE) {
            return Ok(false);
        }
        directory.remove_tree().map(|()| true).inspect_err(|error| {
            if store.is_remote() && error.code() == Code::IoError {
                self.outages.lock().insert(store, Instant::now());
            }
        })
    }

    fn remove_remote_staging(&self, note: &fs::DirEntry) -> Result<()> {
        let path = note.path();
        let Some(bytes) = if_present(fs::read(&path)).on_path("read", &path)? else {
            return Ok(());
        };
        // A crash may have cut the note short, and then the directory was never made.
        let named = Location::from_bytes(&bytes).ok();
        let named =
            named.filter(|staging| staging.is_remote() && is_state_directory(staging.name()));
        let age = note
            .metadata()
            .and_then(|metadata| metadata.modified())
            .ok()
            .and_then(|time| time.elapsed().ok());
        let is_done = match named.map_or(Ok(true), |staging| self.remove(&staging)) {
            Err(error) if error.code() == Code::UndefinedFile || age > Some(NOTE_LIFE) => true,
            removed => removed?,
        };
        if is_done {
            if_present(fs::remove_file(&path)).on_path("remove", &path)?;
        }
        Ok(())
    }

    fn work_directories(&self) -> Result<Vec<fs::DirEntry>> {
        let sql = "SELECT directory FROM outposts";
        let outposts = rows(&self.ledger.reader(), sql, [], |row| self.ledger.location_at(row, 0))?;
        let mut found = entries(&self.state.join("work"))?;
        for outpost in outposts {
            // An outpost's file system may be unmounted, or closed to this user.
            found.extend(entries(&outpost.path().join("work")).unwrap_or_default());
        }
        Ok(found)
    }

    /// Deletes what only versions before `horizon` could see.
    fn forget_history(&self, horizon: Version) -> Result<()> {
        let sql = "SELECT 1 FROM moves WHERE version <= ?1 UNION ALL SELECT 1 FROM overwrites WHERE version <= ?1";
        let has_moves = exists(&self.ledger.reader(), sql, [horizon])?;
        if !has_moves && !self.catalog.has_history(horizon)? {
            return Ok(());
        }
        let lock = CommitLock::take(&self.state)?;
        let mut writer = self.ledger.writer(&lock)?;
        let transaction = writer.transaction()?;
        let sql = "SELECT identity FROM moves GROUP BY identity HAVING max(version) <= ?1";
        for identity in rows(&transaction, sql, [horizon], |row| Ok(row.get::<_, String>(0)?))? {
            let link = self.retired[0].join(identity);
            if_present(fs::remove_file(&link)).on_path("remove", &link)?;
        }
        execute(&transaction, "DELETE FROM moves WHERE version <= ?1", [horizon])?;
        execute(&transaction, "DELETE FROM overwrites WHERE version <= ?1", [horizon])?;
        self.catalog.forget_history(&transaction, horizon)?;
        Ok(transaction.commit()?)
    }

    /// The bins that no query reads and that are purged, too old, or over the cap.
    fn spent_bins(&self, horizon: Version) -> Result<Vec<Location>> {
        let sql = "SELECT directory FROM state, (
                SELECT *, sum(iif(purged, 0, bytes)) OVER newest_first AS total,
                    sum(NOT purged) OVER newest_first AS rank
                FROM bins WINDOW newest_first AS (ORDER BY version DESC)
            ) AS bin
            WHERE bin.version <= ?1
                AND (purged OR ?2 - created >= trash_seconds OR (total > trash_bytes AND rank > 1))";
        let parameters = params![horizon, Utc::now().timestamp()];
        rows(&*self.ledger.scanner()?, sql, parameters, |row| self.ledger.location_at(row, 0))
    }
}

fn is_spent(note: &fs::DirEntry, census: &Census) -> bool {
    let name = PathBuf::from(note.file_name());
    !name.file_stem().is_some_and(|lease| census.ids.contains(lease))
}
