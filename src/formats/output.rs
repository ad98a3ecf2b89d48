//! A new data file, written so that little is left for its final sync.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use crate::error::{OnPath, Result};
use crate::storage::Location;

/// The disk is told to start on the file each time that it has grown by this much.
const WRITE_BEHIND_BYTES: u64 = 8 << 20;

pub struct Output {
    file: BufWriter<File>,
    path: PathBuf,
    written: u64,
    handed_to_disk: u64,
}

impl Output {
    pub fn create(location: Location) -> Result<Self> {
        let path = location.path().to_owned();
        let file = File::create_new(&path).on_path("create", &path)?;
        Ok(Self {
            file: BufWriter::with_capacity(64 << 10, file),
            path,
            written: 0,
            handed_to_disk: 0,
        })
    }

    /// Flushes, and asks the disk to start on what is left.
    pub fn start_sync(&mut self) -> io::Result<()> {
        self.flush()?;
        start_writeback(
            self.file.get_ref(),
            self.handed_to_disk,
            self.written - self.handed_to_disk,
        );
        self.handed_to_disk = self.written;
        Ok(())
    }

    /// Makes the file durable. Returns its path and size.
    pub fn sync(mut self) -> Result<(Location, u64)> {
        self.flush()?;
        self.file.get_ref().sync_data().on_path("sync", &self.path)?;
        Ok((self.path.into(), self.written))
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let length =
            self.file.write(bytes).on_path("write", &self.path).map_err(io::Error::other)?;
        self.written += length as u64;
        if self.written - self.handed_to_disk >= WRITE_BEHIND_BYTES {
            self.start_sync()?;
        }
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush().on_path("write", &self.path).map_err(io::Error::other)
    }
}

/// Linux answers this advice by starting to write dirty pages, without waiting and without
/// dropping them. It is only a hint: the final sync reports any failure.
#[cfg(target_os = "linux")]
fn start_writeback(file: &File, offset: u64, length: u64) {
    if let Some(length) = std::num::NonZeroU64::new(length) {
        let _ = rustix::fs::fadvise(file, offset, Some(length), rustix::fs::Advice::DontNeed);
    }
}

#[cfg(not(target_os = "linux"))]
fn start_writeback(_: &File, _: u64, _: u64) {}
