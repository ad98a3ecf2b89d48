//! Clean-up, away from any statement's reply: old history, the trash, and what dead processes left.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use chrono::Utc;
use rusqlite::params;

use super::catalog::{execute, exists, rows};
use super::lease::Lease;
use super::{CommitLock, Version, Warehouse, entries, if_present};
use crate::error::{OnPath, Result};

/// How often the janitor looks when no commit wakes it.
const ROUND: Duration = Duration::from_secs(5);
/// The least time between two sweeps, so that a burst of commits shares one.
const REST: Duration = Duration::from_millis(200);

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
        execute(&*self.catalog.writer(&CommitLock::take(&self.state)?)?, sql, [seconds, bytes])
            .map(drop)
    }

    /// Removes whatever no live process can still need.
    pub fn sweep(&self) -> Result<()> {
        if self.has_unfinished_commit()? {
            self.recover(&CommitLock::take(&self.state)?)?;
        }
        // Both come before the census: a process that it misses starts at a later version, and
        // has no directory in this list.
        let latest = self.catalog.version()?;
        let work = self.work_directories()?;
        let census = Lease::census(&self.state)?;
        for entry in work.iter().filter(|entry| !census.ids.contains(&entry.file_name())) {
            remove_tree(&entry.path())?;
        }
        let horizon = latest.min(census.oldest_read);
        self.forget_history(horizon)?;
        self.remove_bins(self.spent_bins(horizon)?)
    }

    /// One that cannot be removed stays on the books, and holds up no other.
    fn remove_bins(&self, mut bins: Vec<PathBuf>) -> Result<()> {
        let mut outcome = Ok(());
        bins.retain(|bin| remove_tree(bin).map_err(|error| outcome = Err(error)).is_ok());
        if !bins.is_empty() {
            let lock = CommitLock::take(&self.state)?;
            let mut writer = self.catalog.writer(&lock)?;
            let transaction = writer.transaction()?;
            for bin in &bins {
                execute(
                    &transaction,
                    "DELETE FROM bins WHERE directory = ?1",
                    [self.catalog.stored(bin)],
                )?;
            }
            transaction.commit()?;
        }
        outcome
    }

    fn work_directories(&self) -> Result<Vec<fs::DirEntry>> {
        let sql = "SELECT directory FROM outposts";
        let outposts =
            rows(&self.catalog.reader(), sql, [], |row| Ok(self.catalog.path_at(row, 0)?))?;
        let mut found = entries(&self.state.join("work"))?;
        for outpost in outposts {
            // An outpost's file system may be unmounted, or closed to this user.
            found.extend(entries(&outpost.join("work")).unwrap_or_default());
        }
        Ok(found)
    }

    /// Deletes what only versions before `horizon` could see.
    fn forget_history(&self, horizon: Version) -> Result<()> {
        let sql = "SELECT 1 FROM moves WHERE version <= ?1 UNION ALL SELECT 1 FROM overwrites WHERE version <= ?1
            UNION ALL SELECT 1 FROM tables WHERE until <= ?1 UNION ALL SELECT 1 FROM partitions WHERE until <= ?1";
        if !exists(&self.catalog.reader(), sql, [horizon])? {
            return Ok(());
        }
        let lock = CommitLock::take(&self.state)?;
        let mut writer = self.catalog.writer(&lock)?;
        let transaction = writer.transaction()?;
        let sql = "SELECT identity FROM moves GROUP BY identity HAVING max(version) <= ?1";
        for identity in rows(&transaction, sql, [horizon], |row| Ok(row.get::<_, String>(0)?))? {
            let link = self.retired[0].join(identity);
            if_present(fs::remove_file(&link)).on_path("remove", &link)?;
        }
        execute(&transaction, "DELETE FROM moves WHERE version <= ?1", [horizon])?;
        execute(&transaction, "DELETE FROM overwrites WHERE version <= ?1", [horizon])?;
        execute(&transaction, "DELETE FROM databases WHERE until <= ?1", [horizon])?;
        execute(&transaction, "DELETE FROM partitions WHERE until <= ?1", [horizon])?;
        if execute(&transaction, "DELETE FROM tables WHERE until <= ?1", [horizon])? > 0 {
            execute(
                &transaction,
                "DELETE FROM partition_stamps WHERE table_id NOT IN (SELECT id FROM tables)",
                [],
            )?;
            self.catalog.forget();
        }
        Ok(transaction.commit()?)
    }

    /// The bins that no query reads and that are purged, too old, or over the cap.
    fn spent_bins(&self, horizon: Version) -> Result<Vec<PathBuf>> {
        let sql = "SELECT directory FROM state, (
                SELECT *, sum(iif(purged, 0, bytes)) OVER newest_first AS total,
                    sum(NOT purged) OVER newest_first AS rank
                FROM bins WINDOW newest_first AS (ORDER BY version DESC)
            ) AS bin
            WHERE bin.version <= ?1
                AND (purged OR ?2 - created >= trash_seconds OR (total > trash_bytes AND rank > 1))";
        let parameters = params![horizon, Utc::now().timestamp()];
        rows(&*self.catalog.scanner()?, sql, parameters, |row| Ok(self.catalog.path_at(row, 0)?))
    }
}

fn remove_tree(path: &Path) -> Result<()> {
    if_present(fs::remove_dir_all(path)).on_path("remove", path).map(drop)
}
