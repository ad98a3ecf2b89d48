//! Reads the rows at given positions of a scan, in the order of the files.
//!
//! Needs a column of positions and then one of ranks, in any order and on any partitions. Promises
//! the scan's outputs and then the rank, for just those rows.
//!
//! ```text
//! position    rank         file 0                     output
//! (0, 760)    1            0:   a  x                  a  x  1
//! (0, 0)      1     +      380: a  y          =>      b  z  1
//!                          760: b  z
//! ```

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::{AsArray, UInt64Array};
use arrow::datatypes::UInt64Type;
use datafusion::execution::memory_pool::MemoryReservation;
use futures::TryStreamExt;
use itertools::Itertools;
use parking_lot::Mutex;

use super::operator::{Barrier, politely};
use super::scan::{PLACE_BITS, split_of};
use super::{Batches, Operator, Run, Scan, with_column};
use crate::error::Result;
use crate::formats;

/// A wanted row is its place in the split and its rank, in one word.
const RANK_BITS: u32 = u64::BITS - PLACE_BITS;
pub const MAX_FETCHED_RANK: u64 = (1 << RANK_BITS) - 1;

#[derive(Debug)]
pub struct FetchExec {
    scan: Arc<Scan>,
    wanted: Barrier<Vec<Wanted>>,
    next_split: AtomicUsize,
}

/// The rows that one input partition asked for, by the number of their split.
struct Wanted {
    splits: Mutex<Vec<Vec<u64>>>,
    memory: MemoryReservation,
}

impl FetchExec {
    pub fn new(scan: Scan) -> Self {
        scan.tracker.expect(&scan.splits);
        Self { scan: Arc::new(scan), wanted: Barrier::default(), next_split: AtomicUsize::new(0) }
    }

    fn fetch(&self, split: usize, wanted: &[Wanted], run: &Run) -> Result<formats::Batches> {
        let mut rows = Vec::new();
        for wanted in wanted {
            let part = std::mem::take(&mut wanted.splits.lock()[self.scan.splits[split].number]);
            wanted.memory.shrink(size_of_val(&*part));
            rows.extend(part);
        }
        if rows.is_empty() {
            self.scan.tracker.finish(&self.scan.splits[split]);
            return Ok(Box::new(std::iter::empty()));
        }
        rows.sort_unstable();
        let batches =
            self.scan.read(split, Some(rows.iter().map(|row| row >> RANK_BITS).collect()))?;
        let (mut ranks, schema) =
            (rows.into_iter().map(|row| row & MAX_FETCHED_RANK), run.schema.clone());
        Ok(Box::new(batches.map(move |batch| {
            let batch = batch?;
            let ranks = UInt64Array::from_iter_values(ranks.by_ref().take(batch.num_rows()));
            with_column(&schema, &batch, Arc::new(ranks))
        })))
    }
}

impl Operator for FetchExec {
    fn execute(self: Arc<Self>, run: Run) -> Result<Batches> {
        let (splits, collector, this) = (self.scan.splits.len(), run.clone(), self.clone());
        let numbers = self.scan.splits.last().map_or(0, |split| split.number + 1);
        let work = async move {
            collector.consume_all(|run, batches| collect(run, batches, numbers)).await
        };
        Ok(self.wanted.then(run.ending(), work, move |wanted| {
            let fetches = std::iter::from_fn(move || {
                let split = this.next_split.fetch_add(1, Ordering::Relaxed);
                (split < splits).then(|| this.fetch(split, &wanted, &run))
            });
            politely(fetches.flatten_ok().map(Result::flatten))
        }))
    }
}

async fn collect(run: Run, mut batches: Batches, splits: usize) -> Result<Wanted> {
    let memory = run.reserve("row positions", false);
    let mut splits = vec![Vec::new(); splits];
    while let Some(batch) = batches.try_next().await? {
        // Each position replaces a longer record that the operator below is freeing.
        memory.grow(batch.num_rows() * size_of::<u64>());
        let [positions, ranks] =
            [0, 1].map(|column| batch.column(column).as_primitive::<UInt64Type>().values());
        for (position, rank) in positions.iter().zip(ranks) {
            splits[split_of(*position)].push(position << RANK_BITS | rank);
        }
    }
    Ok(Wanted { splits: Mutex::new(splits), memory })
}
