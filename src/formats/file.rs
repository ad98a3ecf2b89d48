//! A data file as a snapshot listed it, and positioned reads of it.

use std::fs::{File, Metadata};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use crate::error::{OnPath, Result};
use crate::storage::{Access, Download, Entry, Location, Sequential, local_identity};
use crate::{bail, error};

/// One listed file. An overwrite reuses names, so the file is known by its identity, and
/// [`DataFile::open`] follows it to where a commit has moved it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct DataFile {
    pub path: Location,
    pub size: u64,
    /// Tells this file from any other that has had or will have its path.
    pub identity: String,
    /// Directories in which a commit may have put a local file, under its identity as its name.
    pub retired_in: Arc<[PathBuf]>,
}

impl DataFile {
    pub fn new(path: PathBuf, metadata: &Metadata, retired_in: Arc<[PathBuf]>) -> Self {
        Self {
            path: path.into(),
            size: metadata.len(),
            identity: local_identity(metadata),
            retired_in,
        }
    }

    /// The value of `INPUT__FILE__NAME`.
    pub fn url(&self) -> String {
        self.path.url()
    }

    pub fn open(&self) -> Result<OpenFile> {
        let source = if self.path.is_remote() {
            let download = Download::new(self.path.clone(), self.identity.clone(), self.size);
            Source::Remote(Arc::new(download))
        } else {
            Source::Local(Arc::new(self.open_local()?))
        };
        Ok(OpenFile { source, path: Arc::new(self.path.clone()), size: self.size })
    }

    fn open_local(&self) -> Result<File> {
        let path = self.path.path();
        let retired = self.retired_in.iter().map(|directory| directory.join(&self.identity));
        for candidate in std::iter::once(path.to_owned()).chain(retired) {
            let file = match File::open(&candidate) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                opened => opened.on_path("open", path)?,
            };
            if local_identity(&file.metadata().on_path("open", path)?) == self.identity {
                return Ok(file);
            }
        }
        bail!(UndefinedFile, "another program removed or replaced {} during the query", self.path)
    }
}

impl From<Entry> for DataFile {
    fn from(Entry { location, size, identity, .. }: Entry) -> Self {
        Self { path: location, size, identity, retired_in: Arc::default() }
    }
}

/// An open data file. Reads are positioned, never mapped: another program may truncate the file.
#[derive(Clone, Debug)]
pub struct OpenFile {
    source: Source,
    path: Arc<Location>,
    size: u64,
}

#[derive(Clone, Debug)]
enum Source {
    Local(Arc<File>),
    Remote(Arc<Download>),
}

impl OpenFile {
    pub fn path(&self) -> &Location {
        &self.path
    }

    /// The size at listing. Bytes appended since then are not part of the snapshot.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Says that these ranges are read next, side by side. A remote file then fetches them in a few
    /// parallel requests, and keeps them until the next call. Otherwise each read is a request.
    pub fn expect(&self, ranges: impl IntoIterator<Item = Range<u64>>) {
        if let Source::Remote(download) = &self.source {
            download.expect(ranges, Access::AnyOrder);
        }
    }

    /// The same for ranges that are read from first to last, of which little is kept at a time.
    pub fn expect_in_order(&self, ranges: impl IntoIterator<Item = Range<u64>>) {
        if let Source::Remote(download) = &self.source {
            download.expect(ranges, Access::InOrder);
        }
    }

    pub fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        if offset.saturating_add(buffer.len() as u64) > self.size {
            bail!(DataCorrupted, "{} is damaged: it refers to bytes past its end", self.path);
        }
        let file = match &self.source {
            Source::Local(file) => file,
            Source::Remote(download) => return download.read_exact_at(buffer, offset),
        };
        match file.read_exact_at(buffer, offset) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                Err(error!(DataCorrupted, "{} shrank while it was being read", self.path))
            }
            read => read.on_path("read", self.path.path()),
        }
    }

    /// Allocates no more than the file holds, whatever `length` a damaged file states.
    pub fn read_at(&self, offset: u64, length: u64) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length.min(self.size + 1) as usize];
        self.read_exact_at(&mut bytes, offset)?;
        Ok(bytes)
    }

    /// Reads on from `offset` to the end of the file.
    pub fn reader(&self, offset: u64) -> impl io::Read + Send + use<> {
        let file = self.clone();
        Sequential::new(offset..self.size, move |buffer, offset| file.read_exact_at(buffer, offset))
    }
}
