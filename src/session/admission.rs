//! Large queries wait their turn, so that those that run have memory enough.

use std::future::Future;
use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::plan::Job;

/// The share of the memory limit that lets one more large query run.
const BYTES_PER_TURN: usize = 512 << 20;
/// This many queries that are just too small to wait would read as much as the memory limit.
const SMALL_QUERIES: usize = 256;

pub(super) struct Admission {
    turns: Arc<Semaphore>,
    /// A query that sorts, joins or groups more than this is large.
    small_bytes: u64,
}

impl Admission {
    pub fn new(memory_limit: usize, threads: usize) -> Self {
        let turns = Semaphore::new((memory_limit / BYTES_PER_TURN).clamp(1, 2 * threads));
        Self { turns: Arc::new(turns), small_bytes: (memory_limit / SMALL_QUERIES) as u64 }
    }

    /// The wait for a turn, if the job needs one. Turns go in order of arrival.
    pub fn queue(
        &self,
        job: &Job,
    ) -> Option<impl Future<Output = Option<OwnedSemaphorePermit>> + use<>> {
        let turns = Arc::clone(&self.turns);
        let is_large = job.progress().bytes_total > self.small_bytes && job.holds_rows();
        is_large.then_some(async move { turns.acquire_owned().await.ok() })
    }
}
