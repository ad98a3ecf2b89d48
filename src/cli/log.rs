//! The server's log. It goes to stderr through a queue, so that a stalled reader stalls no query.

use std::io::{self, Write};
use std::sync::mpsc::{self, SyncSender};
use std::thread;
use std::time::Duration;

use tracing::Level;

use crate::config::LogFormat;
use crate::error::Result;

/// Lines past this many are dropped.
const QUEUE_LINES: usize = 10_000;
/// Lets lines gather, which saves waking the thread for each.
const GATHER: Duration = Duration::from_millis(2);

enum Entry {
    Line(Vec<u8>),
    /// Answered once everything before it is written.
    Mark(SyncSender<()>),
}

/// Dropping it gives the queue a second to empty.
pub struct Log(Queue);

#[derive(Clone)]
struct Queue(SyncSender<Entry>);

impl Log {
    pub fn start(format: LogFormat, level: Level) -> Result<Self> {
        let (sender, receiver) = mpsc::sync_channel(QUEUE_LINES);
        thread::Builder::new().name("log".to_owned()).spawn(move || {
            while let Ok(first) = receiver.recv() {
                let mut out = io::BufWriter::new(io::stderr());
                for entry in std::iter::once(first).chain(receiver.try_iter()) {
                    match entry {
                        Entry::Line(line) => drop(out.write_all(&line)),
                        Entry::Mark(written) => drop((out.flush(), written.send(()))),
                    }
                }
                drop(out);
                thread::sleep(GATHER);
            }
        })?;
        let queue = Queue(sender.clone());
        let builder = tracing_subscriber::fmt()
            .with_max_level(level)
            .with_target(false)
            .with_writer(move || queue.clone());
        match format {
            LogFormat::Text => builder.init(),
            LogFormat::Json => builder.json().flatten_event(true).init(),
        }
        Ok(Self(Queue(sender)))
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        let (written, wait) = mpsc::sync_channel(1);
        if self.0.0.try_send(Entry::Mark(written)).is_ok() {
            let _ = wait.recv_timeout(Duration::from_secs(1));
        }
    }
}

impl Write for Queue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let _ = self.0.try_send(Entry::Line(line.to_vec()));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
