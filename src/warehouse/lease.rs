//! How processes tell each other that they are alive, and which versions they still read.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Version, entries, if_present, names};
use crate::error::{OnPath, Result};

/// A file that this process keeps locked. It holds the oldest version that the process reads.
#[derive(Debug)]
pub struct Lease {
    pub id: String,
    path: PathBuf,
    file: File,
    /// How many snapshots read each version.
    readers: Mutex<BTreeMap<Version, usize>>,
}

/// Keeps clean-up away from one version's catalog rows and files.
#[derive(Debug)]
pub struct Pin {
    pub version: Version,
    lease: Arc<Lease>,
}

/// The processes that are alive.
pub struct Census {
    pub ids: BTreeSet<OsString>,
    pub oldest_read: Version,
}

impl Lease {
    pub fn take(state: &Path) -> Result<Self> {
        let directory = state.join("leases");
        fs::create_dir_all(&directory).on_path("create", &directory)?;
        let id = format!("{}-{:08x}", std::process::id(), rand::random::<u32>());
        // Hidden until it is locked, or another process would take it for a dead one's.
        let (hidden, path) = (directory.join(format!(".{id}")), directory.join(&id));
        let file = File::create_new(&hidden).on_path("create", &hidden)?;
        file.lock().on_path("lock", &hidden)?;
        let lease = Self { id, path, file, readers: Mutex::default() };
        lease.publish(Version::MAX)?;
        fs::rename(&hidden, &lease.path).on_path("create", &lease.path)?;
        Ok(lease)
    }

    pub fn pin(self: &Arc<Self>, current: impl FnOnce() -> Result<Version>) -> Result<Pin> {
        let mut readers = self.readers.lock();
        let idle = readers.is_empty();
        if idle {
            // Claim everything first: a version could be cleaned up between reading and claiming it.
            self.publish(0)?;
        }
        let version = current()?;
        if idle {
            self.publish(version)?;
        }
        *readers.entry(version).or_default() += 1;
        Ok(Pin { version, lease: Arc::clone(self) })
    }

    fn publish(&self, oldest: Version) -> Result<()> {
        self.file.write_all_at(&oldest.to_le_bytes(), 0).on_path("write", &self.path)
    }

    /// Reads every lease, and removes those of dead processes.
    pub fn census(state: &Path) -> Result<Census> {
        let mut census = Census { ids: BTreeSet::new(), oldest_read: Version::MAX };
        for entry in entries(&state.join("leases"))? {
            let path = entry.path();
            if names::is_hidden(&entry.file_name()) {
                continue;
            }
            let Some(file) = if_present(File::open(&path)).on_path("open", &path)? else {
                continue;
            };
            match file.try_lock_shared() {
                Ok(()) => drop(if_present(fs::remove_file(&path)).on_path("remove", &path)?),
                Err(TryLockError::WouldBlock) => {
                    let mut oldest = [0; 8];
                    file.read_exact_at(&mut oldest, 0).on_path("read", &path)?;
                    census.oldest_read = census.oldest_read.min(Version::from_le_bytes(oldest));
                    census.ids.insert(entry.file_name());
                }
                Err(TryLockError::Error(error)) => return Err(error).on_path("lock", &path),
            }
        }
        Ok(census)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        // If this fails, the next census removes the file.
        let _ = fs::remove_file(&self.path);
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        let mut readers = self.lease.readers.lock();
        let Some(count) = readers.get_mut(&self.version) else { return };
        *count -= 1;
        if *count == 0 {
            readers.remove(&self.version);
            // If this fails, clean-up waits for the next snapshot.
            let _ = self.lease.publish(readers.keys().next().copied().unwrap_or(Version::MAX));
        }
    }
}
