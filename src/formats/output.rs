//! A new data file, written so that little is left for its final sync.

use std::fs::File;
use std::io::{self, BufWriter, Write};

use crate::error::{OnPath, Result};
use crate::storage::{Location, Upload};

/// The disk is told to start on the file each time that it has grown by this much.
const WRITE_BEHIND_BYTES: u64 = 8 << 20;
const BUFFER_BYTES: usize = 64 << 10;

pub struct Output {
    sink: Sink,
    location: Location,
    written: u64,
}

enum Sink {
    Local { file: BufWriter<File>, handed_to_disk: u64 },
    Remote(Box<BufWriter<Upload>>),
}

impl Output {
    pub fn create(location: Location) -> Result<Self> {
        let sink = match location.local() {
            Some(path) => {
                let file = File::create_new(path).on_path("create", path)?;
                Sink::Local {
                    file: BufWriter::with_capacity(BUFFER_BYTES, file),
                    handed_to_disk: 0,
                }
            }
            None => {
                let upload = Upload::start(location.clone())?;
                Sink::Remote(Box::new(BufWriter::with_capacity(BUFFER_BYTES, upload)))
            }
        };
        Ok(Self { sink, location, written: 0 })
    }

    /// Flushes, and asks the disk or the store to start on what is left. A remote file ends here.
    pub fn start_sync(&mut self) -> io::Result<()> {
        self.flush()?;
        match &mut self.sink {
            Sink::Local { file, handed_to_disk } => {
                start_writeback(file.get_ref(), *handed_to_disk, self.written - *handed_to_disk);
                *handed_to_disk = self.written;
                Ok(())
            }
            Sink::Remote(upload) => upload.get_mut().close().map_err(io::Error::other),
        }
    }

    /// Makes the file durable. Returns its location and size.
    pub fn sync(mut self) -> Result<(Location, u64)> {
        self.flush()?;
        match self.sink {
            Sink::Local { file, .. } => {
                file.get_ref().sync_data().on_path("sync", self.location.path())?
            }
            Sink::Remote(upload) => upload.into_parts().0.finish()?,
        }
        Ok((self.location, self.written))
    }

    fn on_sink<T>(&mut self, call: impl FnOnce(&mut dyn Write) -> io::Result<T>) -> io::Result<T> {
        match &mut self.sink {
            Sink::Local { file, .. } => {
                call(file).on_path("write", self.location.path()).map_err(io::Error::other)
            }
            Sink::Remote(upload) => call(upload),
        }
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let length = self.on_sink(|sink| sink.write(bytes))?;
        self.written += length as u64;
        if let Sink::Local { handed_to_disk, .. } = self.sink
            && self.written - handed_to_disk >= WRITE_BEHIND_BYTES
        {
            self.start_sync()?;
        }
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.on_sink(|sink| sink.flush())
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
