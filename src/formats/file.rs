//! A data file as a snapshot listed it, and positioned reads of it.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::error::{OnPath, Result};
use crate::{bail, error};

/// One listed file. An overwrite reuses names, so the file is known by its identity, and
/// [`DataFile::open`] follows it to where a commit has moved it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct DataFile {
    pub path: PathBuf,
    pub size: u64,
    /// Tells this file from any other that has had or will have its path.
    pub identity: String,
    /// Directories in which a commit may have put this file, under its identity as its name.
    pub retired_in: Arc<[PathBuf]>,
}

impl DataFile {
    pub fn new(path: PathBuf, metadata: &Metadata, retired_in: Arc<[PathBuf]>) -> Self {
        Self { path, size: metadata.len(), identity: Self::identity_of(metadata), retired_in }
    }

    /// A rename keeps all of these; an append by another program changes none.
    pub fn identity_of(metadata: &Metadata) -> String {
        let born = metadata
            .created()
            .ok()
            .and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
        format!("{:x}-{:x}", metadata.ino(), born.unwrap_or_default().as_nanos())
    }

    /// The value of `INPUT__FILE__NAME`.
    pub fn url(&self) -> String {
        format!("file://{}", self.path.display())
    }

    pub fn open(&self) -> Result<OpenFile> {
        let retired = self.retired_in.iter().map(|directory| directory.join(&self.identity));
        for candidate in std::iter::once(self.path.clone()).chain(retired) {
            let file = match File::open(&candidate) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                opened => opened.on_path("open", &self.path)?,
            };
            if Self::identity_of(&file.metadata().on_path("open", &self.path)?) == self.identity {
                return Ok(OpenFile {
                    file: Arc::new(file),
                    path: self.path.as_path().into(),
                    size: self.size,
                });
            }
        }
        bail!(
            UndefinedFile,
            "another program removed or replaced {} during the query",
            self.path.display()
        )
    }
}

/// An open data file. Reads are positioned, never mapped: another program may truncate the file.
#[derive(Clone, Debug)]
pub struct OpenFile {
    file: Arc<File>,
    path: Arc<Path>,
    size: u64,
}

impl OpenFile {
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The size at listing. Bytes appended since then are not part of the snapshot.
    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        if offset.saturating_add(buffer.len() as u64) > self.size {
            bail!(
                DataCorrupted,
                "{} is damaged: it refers to bytes past its end",
                self.path.display()
            );
        }
        match self.file.read_exact_at(buffer, offset) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                Err(error!(DataCorrupted, "{} shrank while it was being read", self.path.display()))
            }
            read => read.on_path("read", &self.path),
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
        Sequential { file: self.clone(), offset }
    }
}

struct Sequential {
    file: OpenFile,
    offset: u64,
}

impl io::Read for Sequential {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = (buffer.len() as u64).min(self.file.size.saturating_sub(self.offset)) as usize;
        if length > 0 {
            self.file
                .read_exact_at(&mut buffer[..length], self.offset)
                .map_err(io::Error::other)?;
            self.offset += length as u64;
        }
        Ok(length)
    }
}
