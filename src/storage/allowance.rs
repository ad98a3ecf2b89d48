//! How much memory all downloads together may hold in ranges that they fetch ahead.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The allowance is this part of the memory limit.
const PART_OF_LIMIT: usize = 8;

static ALLOWANCE: AtomicU64 = AtomicU64::new(u64::MAX);
static TAKEN: AtomicU64 = AtomicU64::new(0);

/// Sizes the allowance, for the whole process.
pub fn limit_read_ahead(memory_limit: usize) {
    ALLOWANCE.store((memory_limit / PART_OF_LIMIT) as u64, Relaxed);
}

pub fn total() -> u64 {
    ALLOWANCE.load(Relaxed)
}

/// Some bytes of the allowance, which return to it when this is dropped.
#[derive(Debug)]
pub struct Share(u64);

impl Share {
    /// It never waits, since an idle cursor may keep its share for hours.
    pub fn take(bytes: u64) -> Option<Self> {
        let add = |taken: u64| taken.checked_add(bytes).filter(|&sum| sum <= total());
        TAKEN.fetch_update(Relaxed, Relaxed, add).ok().map(|_| Self(bytes))
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        TAKEN.fetch_sub(self.0, Relaxed);
    }
}
