//! Directories in which files wait for their commit.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::catalog::{execute, exists};
use super::{CommitLock, STATE_DIRECTORY, Warehouse};
use crate::error::{OnPath, Result};

/// A directory that is removed when its last holder lets go, or after its process has died.
#[derive(Debug)]
pub struct Staging {
    path: PathBuf,
    count: AtomicU64,
}

impl Staging {
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Makes a synced copy of a file, under the same name.
    pub fn copy(&self, source: &Path) -> Result<PathBuf> {
        let target = self.place_for(source)?;
        Self::copy_to(source, &target)?;
        Ok(target)
    }

    /// Like [`Self::copy`], but shares the bytes where the file system can.
    pub fn link(&self, source: &Path) -> Result<PathBuf> {
        let target = self.place_for(source)?;
        let original = source.canonicalize().on_path("open", source)?;
        if fs::hard_link(&original, &target).is_err() {
            Self::copy_to(source, &target)?;
        }
        Ok(target)
    }

    fn copy_to(source: &Path, target: &Path) -> Result<()> {
        let mut from = File::open(source).on_path("open", source)?;
        let mut to = File::create_new(target).on_path("create", target)?;
        std::io::copy(&mut from, &mut to).and_then(|_| to.sync_all()).on_path("copy", source)
    }

    fn place_for(&self, source: &Path) -> Result<PathBuf> {
        let name = source.file_name().unwrap_or_default();
        let plain = self.path.join(name);
        if !plain.exists() {
            return Ok(plain);
        }
        let directory =
            self.path.join(format!("namesake-{}", self.count.fetch_add(1, Ordering::Relaxed)));
        fs::create_dir(&directory).on_path("create", &directory)?;
        Ok(directory.join(name))
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        // What stays is swept up once this process has ended.
        let _ = fs::remove_dir_all(&self.path);
    }
}

impl Warehouse {
    /// An empty directory from which files can be renamed into `target`.
    pub fn staging(&self, target: &Path) -> Result<Arc<Staging>> {
        let base = self.state_beside(target)?;
        if base != self.state && !self.knows_outpost(&base)? {
            self.record_outpost(&CommitLock::take(&self.state)?, &base)?;
        }
        let number = self.staging_count.fetch_add(1, Ordering::Relaxed);
        let path = base.join("work").join(&self.lease.id).join(number.to_string());
        fs::create_dir_all(&path).on_path("create", &path)?;
        Ok(Arc::new(Staging { path, count: AtomicU64::new(0) }))
    }

    /// `.skep/`, or a hidden outpost in `directory` if a rename cannot reach it from there.
    pub(super) fn state_beside(&self, directory: &Path) -> Result<PathBuf> {
        let home = fs::metadata(&self.state).on_path("open", &self.state)?.dev();
        let existing =
            directory.ancestors().find_map(|path| Some((path, fs::metadata(path).ok()?.dev())));
        Ok(match existing {
            Some((path, device)) if device != home => {
                // Named for this warehouse, because another may have a table in the same place.
                let mark = crc32fast::hash(self.root.as_os_str().as_encoded_bytes());
                path.join(format!("{STATE_DIRECTORY}-{mark:08x}"))
            }
            _ => self.state.clone(),
        })
    }

    fn knows_outpost(&self, outpost: &Path) -> Result<bool> {
        let sql = "SELECT 1 FROM outposts WHERE directory = ?1";
        exists(&self.catalog.reader(), sql, [self.catalog.stored(outpost)])
    }

    fn record_outpost(&self, lock: &CommitLock, outpost: &Path) -> Result<()> {
        let sql = "INSERT OR IGNORE INTO outposts VALUES (?1)";
        execute(&*self.catalog.writer(lock)?, sql, [self.catalog.stored(outpost)]).map(drop)
    }
}
