//! The directory that one worker spills to.

use std::fs::{self, File};
use std::path::Path;

use tempfile::TempDir;

use crate::error::{OnPath, Result};

const PREFIX: &str = "skep-worker-";
/// The file that a worker keeps locked for as long as it lives.
const LOCK: &str = "lock";

/// Removed when it is dropped, or else by the next worker that starts with the same parent.
pub struct SpillDirectory {
    directory: TempDir,
    _lock: File,
}

impl SpillDirectory {
    pub fn create_in(parent: &Path) -> Result<Self> {
        remove_abandoned(parent);
        let create = || {
            let directory = TempDir::with_prefix_in(PREFIX, parent)?;
            // Named only once it is locked, or another worker would take it for a dead one's.
            let lock = tempfile::NamedTempFile::new_in(&directory)?;
            lock.as_file().lock()?;
            let lock = lock.persist(directory.path().join(LOCK))?;
            std::io::Result::Ok(Self { directory, _lock: lock })
        };
        create().on_path("write in", parent)
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }
}

/// What cannot be opened or removed is another user's, and stays.
fn remove_abandoned(parent: &Path) {
    let entries = fs::read_dir(parent).into_iter().flatten().flatten();
    for entry in entries.filter(|it| it.file_name().to_string_lossy().starts_with(PREFIX)) {
        let lock = File::options().read(true).write(true).open(entry.path().join(LOCK));
        if lock.is_ok_and(|lock| lock.try_lock().is_ok()) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}
