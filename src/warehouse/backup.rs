//! A copy of a warehouse that is in use.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::sync::Arc;

use super::ledger::execute;
use super::listing::Purpose;
use super::{Boundary, CommitLock, STATE_DIRECTORY, Warehouse, if_present};
use crate::error::{OnPath, Result};
use crate::{bail, error};

/// What the state directory holds besides the catalog, and a copy needs.
const KEPT: &[&str] = &["users.json", "password", "server.crt", "server.key"];

impl Warehouse {
    /// Makes `target` a warehouse with the tables as of one moment, and without the trash. Writers
    /// wait only while the catalog is copied. Returns the number of files and of bytes.
    pub fn back_up(self: &Arc<Self>, target: &Path) -> Result<(usize, u64)> {
        let boundary = Arc::new(Boundary::open(self));
        let target = boundary.resolve_location(target)?;
        if target.starts_with(&self.root) || !super::entries(&target)?.is_empty() {
            bail!(
                DuplicateFile,
                "a backup needs a new or empty directory outside the warehouse, and {} is not one",
                target.display()
            );
        }
        let state = target.join(STATE_DIRECTORY);
        fs::create_dir_all(&state).on_path("create", &state)?;
        // Until it is renamed, a backup that was cut short cannot pass for a whole one.
        let catalog = state.join("catalog.partial");
        let name = catalog
            .to_str()
            .ok_or_else(|| error!(InvalidName, "the path of a backup must be UTF-8"))?;
        let snapshot = {
            let lock = CommitLock::take(&self.state)?;
            self.recover(&lock)?;
            execute(&*self.ledger.writer(&lock)?, "VACUUM INTO ?1", [name])?;
            self.snapshot(Arc::default(), boundary)?
        };
        let forget = "PRAGMA journal_mode = WAL; DELETE FROM moves; DELETE FROM bins; DELETE FROM outposts; DELETE FROM bucket_files";
        rusqlite::Connection::open(&catalog)?.execute_batch(forget)?;

        let files = snapshot.list_one(&self.root.as_path().into(), Purpose::Remove)?;
        let mut unsynced = super::unsynced::Unsynced::default();
        for (path, file) in &files {
            let copy = target.join(self.ledger.relative(path).path());
            unsynced.create(copy.parent().unwrap_or(&target))?;
            unsynced.note_parent(&copy);
            if let Ok(link) = fs::read_link(path.path()) {
                std::os::unix::fs::symlink(link, &copy).on_path("create", &copy)?;
                continue;
            }
            let mut from = io::BufReader::with_capacity(1 << 20, file.open()?.reader(0));
            File::create_new(&copy)
                .and_then(|mut to| io::copy(&mut from, &mut to).and_then(|_| to.sync_all()))
                .on_path("write", &copy)?;
        }
        for name in KEPT {
            let copied = fs::copy(self.state.join(name), state.join(name))
                .and_then(|_| File::open(state.join(name))?.sync_all());
            if_present(copied).on_path("copy", &self.state.join(name))?;
        }
        unsynced.sync()?;
        fs::rename(&catalog, state.join("catalog.db")).on_path("rename", &catalog)?;
        unsynced.note_parent(&catalog);
        unsynced.note_parent(&state);
        unsynced.sync()?;
        Ok((files.len(), files.iter().map(|(_, file)| file.size).sum()))
    }
}
