//! What each session is doing, and how another thread stops it.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};
use std::time::Duration;

use chrono::{DateTime, Utc};
use parking_lot::Mutex;

use super::TransactionStatus;
use crate::error;
use crate::error::Result;
use crate::plan::Job;
use crate::sql::command::SessionCommand;

/// The open sessions, by the number that clients know as their process id.
#[derive(Default)]
pub struct Registry {
    backends: Mutex<BTreeMap<i32, Arc<Backend>>>,
    last_pid: AtomicI32,
}

/// One session, as other threads see it.
pub struct Backend {
    pub pid: i32,
    /// A cancel request must give it.
    pub secret: i32,
    pub user: String,
    pub started: DateTime<Utc>,
    /// What `set_config` has asked for in the running statement.
    pub(super) assignments: Mutex<Vec<SessionCommand>>,
    /// What `pg_sleep` has asked for, and the session has not yet waited.
    pub(super) pause: Mutex<Duration>,
    status: Mutex<Status>,
    interrupt: Mutex<Option<Interrupt>>,
    thread: Mutex<Thread>,
    wake_reader: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

#[derive(Clone, Default)]
pub struct Status {
    pub database: String,
    pub application: String,
    pub transaction: TransactionStatus,
    pub is_active: bool,
    /// Whether its transaction has written anything.
    pub has_changes: bool,
    /// The statement that is running, or else the last one.
    pub query: Option<(Arc<str>, DateTime<Utc>)>,
    pub job: Option<Job>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Interrupt {
    /// Ends the running statement.
    Cancel,
    /// Ends the session.
    Terminate,
}

impl Registry {
    pub(super) fn enrol(&self, user: &str) -> Arc<Backend> {
        let backend = Arc::new(Backend {
            pid: self.last_pid.fetch_add(1, Ordering::Relaxed).wrapping_add(1) & i32::MAX,
            secret: rand::random(),
            user: user.to_owned(),
            started: Utc::now(),
            assignments: Mutex::default(),
            pause: Mutex::default(),
            status: Mutex::default(),
            interrupt: Mutex::default(),
            thread: Mutex::new(thread::current()),
            wake_reader: OnceLock::new(),
        });
        self.backends.lock().insert(backend.pid, Arc::clone(&backend));
        backend
    }

    pub(super) fn remove(&self, pid: i32) {
        self.backends.lock().remove(&pid);
    }

    pub fn find(&self, pid: i32) -> Option<Arc<Backend>> {
        self.backends.lock().get(&pid).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Backend>> {
        self.backends.lock().values().cloned().collect()
    }
}

impl Backend {
    pub fn status(&self) -> Status {
        self.status.lock().clone()
    }

    pub(super) fn update(&self, change: impl FnOnce(&mut Status)) {
        change(&mut self.status.lock());
    }

    /// `wake` ends a wait for the client's next message.
    pub fn on_terminate(&self, wake: impl Fn() + Send + Sync + 'static) {
        self.wake_reader.get_or_init(|| Box::new(wake));
    }

    /// Makes an interrupt wake the calling thread.
    pub(super) fn attend(&self) {
        *self.thread.lock() = thread::current();
    }

    pub fn interrupt(&self, interrupt: Interrupt) {
        let mut pending = self.interrupt.lock();
        *pending = (*pending).max(Some(interrupt));
        self.thread.lock().unpark();
        if let (Interrupt::Terminate, Some(wake)) = (interrupt, self.wake_reader.get()) {
            wake();
        }
    }

    /// Whether ending the session would cut no work short.
    pub fn is_at_rest(&self) -> bool {
        let status = self.status.lock();
        !status.is_active && !status.has_changes
    }

    pub fn is_terminated(&self) -> bool {
        *self.interrupt.lock() == Some(Interrupt::Terminate)
    }

    /// Drops a cancel that came while nothing was running.
    pub fn forget_cancel(&self) {
        self.interrupt.lock().take_if(|interrupt| *interrupt == Interrupt::Cancel);
    }

    /// Fails if the session has been interrupted. A cancel is reported once.
    pub fn check(&self) -> Result<()> {
        let mut pending = self.interrupt.lock();
        if pending.take_if(|interrupt| *interrupt == Interrupt::Cancel).is_some() {
            return Err(error!(QueryCanceled, "canceling statement due to user request"));
        }
        match *pending {
            Some(_) => {
                Err(error!(AdminShutdown, "terminating connection due to administrator command"))
            }
            None => Ok(()),
        }
    }
}
