//! Directories in which files wait for their commit.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::Mutex;

use super::ledger::{execute, exists};

use super::{CommitLock, STATE_DIRECTORY, Warehouse};
use crate::error::{OnPath, Result};
use crate::storage::Location;

/// The directory, in skep's state, of notes that each name a remote staging directory. A note is
/// called `LEASE.NUMBER` while the directory is in use, and the janitor acts on all others.
pub(super) const NOTES: &str = "remote";

/// A directory that is removed when its last holder lets go, or after its process has died.
#[derive(Debug)]
pub struct Staging {
    location: Location,
    note: Option<PathBuf>,
    /// How many copies have asked for each name.
    names: Mutex<HashMap<OsString, usize>>,
}

impl Staging {
    pub fn location(&self) -> &Location {
        &self.location
    }

    /// Makes a synced copy of a file, under the same name.
    pub fn copy(&self, source: &Location) -> Result<Location> {
        let target = self.place_for(source)?;
        source.copy_to(&target).map(|()| target)
    }

    /// Like [`Self::copy`], but shares the bytes where the file system can.
    pub fn link(&self, source: &Location) -> Result<Location> {
        let target = self.place_for(source)?;
        if let (Some(from), Some(to)) = (source.local(), target.local())
            && fs::hard_link(from.canonicalize().on_path("open", from)?, to).is_ok()
        {
            return Ok(target);
        }
        source.copy_to(&target).map(|()| target)
    }

    fn place_for(&self, source: &Location) -> Result<Location> {
        let mut names = self.names.lock();
        let count = names.entry(source.name().to_owned()).or_default();
        *count += 1;
        if *count == 1 {
            return Ok(self.location.join(source.name()));
        }
        let directory = self.location.join(format!("namesake-{count}"));
        directory.make_directory().map(|()| directory.join(source.name()))
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        // What stays is swept up once this process has ended.
        match &self.note {
            None => drop(self.location.remove_tree()),
            // No statement waits for a store that may be down.
            Some(note) => drop(fs::rename(note, note.with_added_extension("spent"))),
        }
    }
}

impl Warehouse {
    /// An empty directory on this machine.
    pub fn scratch(&self) -> Result<Arc<Staging>> {
        self.staging(&self.root.as_path().into())
    }

    /// An empty directory from which files can be renamed into `target`. A remote one lies in `target`,
    /// and comes into being with its first file.
    pub fn staging(&self, target: &Location) -> Result<Arc<Staging>> {
        let (lease, number) = (&self.lease.id, self.staging_count.fetch_add(1, Ordering::Relaxed));
        let (location, note) = match target.local() {
            Some(target) => {
                let base = self.state_beside(target)?;
                if base != self.state && !self.knows_outpost(&base)? {
                    self.record_outpost(&CommitLock::take(&self.state)?, &base)?;
                }
                let location =
                    Location::from(base.join("work").join(lease).join(number.to_string()));
                location.make_directory()?;
                (location, None)
            }
            None => {
                target.check_scheme()?;
                let location = target.join(format!("{STATE_DIRECTORY}-work-{lease}-{number}"));
                let notes = self.state.join(NOTES);
                let note = notes.join(format!("{lease}.{number}"));
                fs::create_dir_all(&notes)
                    .and_then(|()| fs::write(&note, location.to_bytes()))
                    .on_path("write", &note)?;
                (location, Some(note))
            }
        };
        Ok(Arc::new(Staging { location, note, names: Mutex::default() }))
    }

    /// `.skep/`, or a hidden outpost in `directory` if a rename cannot reach it from there.
    pub(super) fn state_beside(&self, directory: &Path) -> Result<PathBuf> {
        let home = fs::metadata(&self.state).on_path("open", &self.state)?.dev();
        let existing =
            directory.ancestors().find_map(|path| Some((path, fs::metadata(path).ok()?.dev())));
        Ok(match existing {
            Some((path, device)) if device != home => path.join(&self.outpost_name),
            _ => self.state.clone(),
        })
    }

    fn knows_outpost(&self, outpost: &Path) -> Result<bool> {
        let sql = "SELECT 1 FROM outposts WHERE directory = ?1";
        exists(&self.ledger.reader(), sql, [self.ledger.stored(&outpost.into())])
    }

    fn record_outpost(&self, lock: &CommitLock, outpost: &Path) -> Result<()> {
        let sql = "INSERT OR IGNORE INTO outposts VALUES (?1)";
        execute(&*self.ledger.writer(lock)?, sql, [self.ledger.stored(&outpost.into())]).map(drop)
    }
}
