//! Listing, moving and removing files, wherever they are.

use std::fs::{self, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use super::store::{Store, Task, store_of};
use super::{Download, Location, Upload, s3};
use crate::error::{OnPath, Result};

/// A file or directory as it was found.
#[derive(Clone, Debug)]
pub struct Entry {
    pub location: Location,
    pub is_directory: bool,
    /// Neither this nor `is_directory` holds for a device or a broken link.
    pub is_file: bool,
    pub size: u64,
    /// Tells this file from any other that has had or will have its location.
    pub identity: String,
    /// Seconds since 1970.
    pub modified: i64,
    pub mode: u32,
    /// The user and the group.
    pub owners: [String; 2],
}

impl Entry {
    fn local(location: Location, metadata: &Metadata) -> Self {
        Self {
            location,
            is_directory: metadata.is_dir(),
            is_file: metadata.is_file(),
            size: metadata.len(),
            identity: local_identity(metadata),
            modified: metadata.mtime(),
            mode: metadata.mode(),
            owners: [metadata.uid(), metadata.gid()].map(|id| id.to_string()),
        }
    }

    fn download(&self) -> Download {
        Download::new(self.location.clone(), self.identity.clone(), self.size)
    }
}

/// A rename keeps all of these; an append by another program changes none.
pub fn local_identity(metadata: &Metadata) -> String {
    let born =
        metadata.created().ok().and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
    format!("{:x}-{:x}", metadata.ino(), born.unwrap_or_default().as_nanos())
}

impl Location {
    /// Runs a call on the remote store. `verb` completes "cannot ...".
    fn ask<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        verb: &str,
        call: impl FnOnce(Arc<dyn Store>, Self) -> F,
    ) -> Result<T> {
        let answer = Task::start(call(store_of(self)?, self.clone()))?.wait();
        answer.map_err(|error| error.within(format_args!("cannot {verb} {self}")))
    }

    /// What is here, behind any symbolic link that leads somewhere.
    pub fn status(&self) -> Result<Option<Entry>> {
        let Some(path) = self.local() else {
            return self.ask("find", |store, at| async move { store.status(&at).await });
        };
        use io::ErrorKind::{InvalidFilename, NotADirectory, NotFound};
        match fs::metadata(path).or_else(|_| fs::symlink_metadata(path)) {
            Err(error) if matches!(error.kind(), NotFound | NotADirectory | InvalidFilename) => {
                Ok(None)
            }
            found => Ok(Some(Entry::local(self.clone(), &found.on_path("open", path)?))),
        }
    }

    /// Like [`Self::status`], for something that must exist.
    pub fn existing(&self) -> Result<Entry> {
        self.status()?.ok_or_else(|| crate::error!(UndefinedFile, "{self} does not exist"))
    }

    pub fn is_symlink(&self) -> bool {
        self.local().is_some_and(|path| path.is_symlink())
    }

    /// What a directory holds, in order of name; nothing if it does not exist.
    pub fn entries(&self) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        match self.local().map(fs::read_dir) {
            None => entries = self.ask("list", |store, at| async move { store.list(&at).await })?,
            Some(Err(error)) if error.kind() == io::ErrorKind::NotFound => {}
            Some(listing) => {
                for entry in listing.on_path("list", self.path())? {
                    entries
                        .extend(Self::from(entry.on_path("list", self.path())?.path()).status()?);
                }
            }
        }
        entries.sort_by(|left, right| left.location.name().cmp(right.location.name()));
        Ok(entries)
    }

    /// Whether a file here can move at once and keep its identity. On S3 it cannot, and a
    /// directory is no more than the files in it.
    pub fn has_rename(&self) -> Result<bool> {
        Ok(!self.is_remote() || store_of(self)?.has_rename())
    }

    pub fn make_directory(&self) -> Result<()> {
        match self.local() {
            Some(path) => fs::create_dir_all(path).on_path("create", path),
            None => self.make_remote_directory(false),
        }
    }

    pub(super) fn make_remote_directory(&self, is_private: bool) -> Result<()> {
        self.ask("create", |store, at| async move { store.make_directory(&at, is_private).await })
    }

    /// Removes a file or an empty directory.
    pub fn remove(&self) -> Result<()> {
        match self.local() {
            Some(path) if path.is_dir() => fs::remove_dir(path).on_path("remove", path),
            Some(path) => fs::remove_file(path).on_path("remove", path),
            None => self.ask("remove", |store, at| async move { store.remove(&at).await }),
        }
    }

    /// Removes a directory, if there is one, with all that it holds.
    pub fn remove_tree(&self) -> Result<()> {
        match self.local().map(fs::remove_dir_all) {
            Some(Err(error)) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            Some(removed) => removed.on_path("remove", self.path()),
            None => self.ask("remove", |store, at| async move { store.remove_tree(&at).await }),
        }
    }

    /// Makes a remote file appear whole at `to`, on the same store. Without a rename, it also
    /// stays here.
    pub fn place_at(&self, to: &Self, size: u64) -> Result<()> {
        if size > s3::MAX_COPY_BYTES && !self.has_rename()? {
            return self.stream_to(to);
        }
        let from = self.clone();
        to.ask(&format!("move {self} to"), |store, to| async move {
            store.place(&from, size, &to).await
        })
    }

    /// Makes a durable copy of a file, on any store.
    pub fn copy_to(&self, to: &Self) -> Result<()> {
        if let (Some(from), Some(to)) = (self.local(), to.local()) {
            let mut source = fs::File::open(from).on_path("open", from)?;
            let mut target = fs::File::create_new(to).on_path("create", to)?;
            let copied = io::copy(&mut source, &mut target).and_then(|_| target.sync_all());
            return copied.on_path("copy", from);
        }
        if self.host() == to.host() && !self.has_rename()? {
            return self.place_at(to, self.existing()?.size);
        }
        self.stream_to(to)
    }

    fn stream_to(&self, to: &Self) -> Result<()> {
        to.create_from(io::BufReader::with_capacity(1 << 20, self.reader()?))
    }

    /// Makes a new, durable file.
    pub fn create_from(&self, mut contents: impl Read) -> Result<()> {
        if let Some(path) = self.local() {
            let mut file = fs::File::create_new(path).on_path("create", path)?;
            return io::copy(&mut contents, &mut file)
                .and_then(|_| file.sync_all())
                .on_path("write", path);
        }
        let mut upload = Upload::start(self.clone())?;
        io::copy(&mut contents, &mut upload)?;
        upload.flush()?;
        upload.finish()
    }

    pub fn reader(&self) -> Result<Box<dyn Read + Send>> {
        Ok(match self.local() {
            Some(path) => Box::new(fs::File::open(path).on_path("open", path)?),
            None => Box::new(self.existing()?.download().reader()),
        })
    }

    /// The whole of a small file.
    pub fn read(&self) -> Result<Vec<u8>> {
        if let Some(path) = self.local() {
            return fs::read(path).on_path("read", path);
        }
        let mut bytes = Vec::new();
        self.reader()?.read_to_end(&mut bytes)?;
        Ok(bytes)
    }
}
