//! A new remote file, sent in parts while it is being written.

use std::io::{self, Read, Seek, Write};
use std::sync::atomic::Ordering;

use bytes::Bytes;
use tempfile::SpooledTempFile;
use tokio::sync::{Semaphore, SemaphorePermit, mpsc};

use super::Location;
use super::store::{TRAFFIC, Task, block_on, store_of};
use crate::error;
use crate::error::{Error, Result};

const PART_BYTES: u64 = 8 << 20;
/// S3 takes 10,000 parts, so after each this many they grow by [`PART_BYTES`].
const PARTS_OF_ONE_SIZE: u64 = 1000;
/// The rest of an unsent part waits in a temporary file: an insert may have thousands open.
const HELD_BYTES: usize = 256 << 10;

/// Bounds the memory of the parts that all uploads have under way.
static SLOTS: Semaphore = Semaphore::const_new(12);

pub struct Part {
    pub bytes: Bytes,
    pub is_last: bool,
    _slot: SemaphorePermit<'static>,
}

/// The parts of one file, as its store receives them.
pub struct Parts(mpsc::Receiver<Part>);

impl Parts {
    pub async fn next(&mut self) -> Result<Part> {
        let part = self.0.recv().await.ok_or_else(|| error!(IoError, "the file was abandoned"))?;
        TRAFFIC.bytes_written.fetch_add(part.bytes.len() as u64, Ordering::Relaxed);
        Ok(part)
    }
}

/// If it is dropped unfinished, the store gives up what it has been sent.
pub struct Upload {
    location: Location,
    part: SpooledTempFile,
    part_length: u64,
    parts_sent: u64,
    /// Gone once the last part is sent.
    sender: Option<mpsc::Sender<Part>>,
    task: Option<Task<()>>,
}

impl Upload {
    pub fn start(location: Location) -> Result<Self> {
        let (sender, receiver) = mpsc::channel(1);
        let (store, file) = (store_of(&location)?, location.clone());
        let task = Task::start(async move { store.write(&file, Parts(receiver)).await })?;
        Ok(Self {
            location,
            part: SpooledTempFile::new(HELD_BYTES),
            part_length: 0,
            parts_sent: 0,
            sender: Some(sender),
            task: Some(task),
        })
    }

    fn part_limit(&self) -> u64 {
        PART_BYTES * (1 + self.parts_sent / PARTS_OF_ONE_SIZE)
    }

    fn send(&mut self, is_last: bool) -> Result<()> {
        let Some(sender) = &self.sender else { return Ok(()) };
        let slot = block_on(SLOTS.acquire()).map_err(|cause| error!(Internal, "{cause}"))?;
        let mut bytes = Vec::with_capacity(std::mem::take(&mut self.part_length) as usize);
        let mut part = std::mem::replace(&mut self.part, SpooledTempFile::new(HELD_BYTES));
        part.rewind().and_then(|()| part.read_to_end(&mut bytes))?;
        self.parts_sent += 1;
        match block_on(sender.send(Part { bytes: bytes.into(), is_last, _slot: slot })) {
            Ok(()) => Ok(()),
            Err(_) => self.wait(),
        }
    }

    fn wait(&mut self) -> Result<()> {
        let outcome = self.task.take().ok_or_else(|| error!(IoError, "an earlier write failed"));
        outcome.and_then(|mut task| task.wait()).map_err(|error| self.failure(error))
    }

    fn failure(&self, error: Error) -> Error {
        error.within(format_args!("cannot write {}", self.location))
    }

    /// Sends what is left, and does not wait for it to arrive.
    pub fn close(&mut self) -> Result<()> {
        self.send(true)?;
        self.sender = None;
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        self.close()?;
        self.wait()
    }
}

impl Write for Upload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.part_length == self.part_limit() {
            self.send(false).map_err(io::Error::other)?;
        }
        let room = (self.part_limit() - self.part_length) as usize;
        let length = self.part.write(&bytes[..bytes.len().min(room)]).map_err(|cause| {
            io::Error::other(self.failure(Error::from(cause).within("in the temporary directory")))
        })?;
        self.part_length += length as u64;
        Ok(length)
    }

    /// A store takes only whole parts.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        self.task.take().into_iter().for_each(Task::detach);
    }
}
