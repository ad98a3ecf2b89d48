//! Makes changes to local directories durable.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use crate::error::{OnPath, Result};

/// Directories whose entries have changed.
#[derive(Default)]
pub struct Unsynced(BTreeSet<PathBuf>);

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
