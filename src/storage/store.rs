//! What a remote store offers, and how blocking code waits for one.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};
use std::{env, thread};

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::runtime::{Handle, Runtime, RuntimeFlavor};
use tokio_util::task::AbortOnDropHandle;

use super::hdfs::Hdfs;
use super::s3::S3;
use super::upload::Parts;
use super::{Entry, Location};
use crate::error::{Error, Result};
use crate::{bail, error};

/// How long a service may take over one request.
pub const TIMEOUT: Duration = Duration::from_secs(60);
/// How many listings or moves are under way at once.
const PARALLEL_REQUESTS: usize = 16;

/// What this process has asked of remote stores.
pub static TRAFFIC: Traffic = Traffic {
    requests: AtomicU64::new(0),
    bytes_read: AtomicU64::new(0),
    bytes_written: AtomicU64::new(0),
};

pub struct Traffic {
    pub requests: AtomicU64,
    pub bytes_read: AtomicU64,
    pub bytes_written: AtomicU64,
}

/// Errors leave out the location, which the caller adds.
#[async_trait]
pub trait Store: Send + Sync {
    /// Empty if the directory does not exist.
    async fn list(&self, directory: &Location) -> Result<Vec<Entry>>;

    async fn status(&self, location: &Location) -> Result<Option<Entry>>;

    /// `None` if that very file is no longer there.
    async fn read(
        &self,
        file: &Location,
        identity: &str,
        range: Range<u64>,
    ) -> Result<Option<Bytes>>;

    async fn write(&self, file: &Location, parts: Parts) -> Result<()>;

    /// Whether a file can move at once and keep its identity.
    fn has_rename(&self) -> bool;

    /// Renames a file if the store can, and otherwise has the store copy it.
    async fn place(&self, from: &Location, size: u64, to: &Location) -> Result<()>;

    /// With its parents. A private one is closed to other users.
    async fn make_directory(&self, directory: &Location, is_private: bool) -> Result<()>;

    /// Removes a file or an empty directory.
    async fn remove(&self, location: &Location) -> Result<()>;

    async fn remove_tree(&self, directory: &Location) -> Result<()>;
}

/// Sockets are served apart from queries, so that a busy query never stalls a transfer.
static RUNTIME: LazyLock<Result<Runtime>> = LazyLock::new(|| {
    Ok(tokio::runtime::Builder::new_multi_thread().thread_name("storage").enable_all().build()?)
});

pub fn runtime() -> Result<&'static Handle> {
    RUNTIME.as_ref().map(Runtime::handle).map_err(Error::clone)
}

pub fn store_of(location: &Location) -> Result<Arc<dyn Store>> {
    static STORES: LazyLock<Mutex<HashMap<Location, Arc<dyn Store>>>> =
        LazyLock::new(Mutex::default);
    let Some(host) = location.host() else { bail!(Internal, "{location} is not remote") };
    location.check_scheme()?;
    let (root, mut stores) = (location.with_path("/"), STORES.lock());
    if let Some(store) = stores.get(&root) {
        return Ok(Arc::clone(store));
    }
    let store: Arc<dyn Store> = match host.protocol() {
        "hdfs" => Arc::new(Hdfs::connect(host.name())?),
        _ => Arc::new(S3::connect(&host.authority)?),
    };
    Ok(Arc::clone(stores.entry(root).or_insert(store)))
}

/// Work on the storage runtime, which ends if this is dropped.
#[derive(Debug)]
pub struct Task<T>(AbortOnDropHandle<Result<T>>);

impl<T: Send + 'static> Task<T> {
    pub fn start(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<Self> {
        Ok(Self(AbortOnDropHandle::new(runtime()?.spawn(work))))
    }

    pub fn wait(&mut self) -> Result<T> {
        block_on(&mut self.0).map_err(|cause| error!(IoError, "the transfer stopped: {cause}"))?
    }

    /// Lets the work run to its end, with nobody waiting.
    pub fn detach(self) {
        drop(self.0.detach());
    }
}

/// On a worker thread, the other tasks move to another thread for the time.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    let mut future = std::pin::pin!(tokio::task::unconstrained(future));
    if let Some(ready) = futures::FutureExt::now_or_never(&mut future) {
        return ready;
    }
    match Handle::try_current().map(|handle| handle.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => {
            tokio::task::block_in_place(|| futures::executor::block_on(future))
        }
        _ => futures::executor::block_on(future),
    }
}

/// Counts one request, and gives up on it after `limit`.
pub async fn request<T>(limit: Duration, call: impl Future<Output = T>) -> Result<T> {
    TRAFFIC.requests.fetch_add(1, Ordering::Relaxed);
    let answer = tokio::time::timeout(limit, call).await;
    answer.map_err(|_| error!(IoError, "no answer came in {} seconds", limit.as_secs()))
}

/// The pauses between attempts at something that may fail for a passing reason.
pub struct Backoff {
    until: Instant,
    pause: Duration,
}

impl Backoff {
    pub const FIRST_PAUSE: Duration = Duration::from_millis(100);
    pub const LONGEST_PAUSE: Duration = Duration::from_secs(2);

    /// How long attempts go on.
    pub fn patience() -> Result<Duration> {
        let seconds = env::var("SKEP_RETRY_SECONDS").map_or(Ok(15), |text| text.parse::<u16>());
        seconds.map(|seconds| Duration::from_secs(seconds.into())).map_err(|_| {
            error!(InvalidParameterValue, "SKEP_RETRY_SECONDS must be a whole number of seconds")
        })
    }

    pub fn start() -> Result<Self> {
        Ok(Self { until: Instant::now() + Self::patience()?, pause: Self::FIRST_PAUSE })
    }

    /// `None` once it is time to give up.
    pub fn pause(&mut self) -> Option<Duration> {
        let pause = self.pause;
        self.pause = Self::LONGEST_PAUSE.min(pause * 2);
        (Instant::now() < self.until).then_some(pause)
    }
}

/// Maps `items` with several requests under way at once. After a failure no new one starts, and
/// those under way are waited for.
pub fn in_parallel<T: Sync, R: Send>(
    items: &[T],
    work: impl Fn(&T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let (next, failed) = (AtomicUsize::new(0), AtomicBool::new(false));
    let results = Mutex::new(Vec::with_capacity(items.len()));
    let take_turns = || {
        while !failed.load(Ordering::Relaxed) {
            let number = next.fetch_add(1, Ordering::Relaxed);
            let Some(result) = items.get(number).map(&work) else { return };
            failed.fetch_or(result.is_err(), Ordering::Relaxed);
            results.lock().push((number, result));
        }
    };
    thread::scope(|scope| {
        for _ in 1..items.len().min(PARALLEL_REQUESTS) {
            // With fewer threads it only takes longer.
            let _ = thread::Builder::new().spawn_scoped(scope, take_turns);
        }
        take_turns();
    });
    let mut results = results.into_inner();
    results.sort_by_key(|(number, _)| *number);
    results.into_iter().map(|(_, result)| result).collect()
}

/// The path of a remote file, as text.
pub fn text_of(location: &Location) -> Result<&str> {
    location.path().to_str().ok_or_else(|| error!(InvalidName, "the name is not UTF-8"))
}
