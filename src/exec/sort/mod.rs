//! Sorts on every core, in any amount of memory.
//!
//! Needs no partitioning. Each input partition makes sorted runs of about the size of a cache,
//! and spills those that do not fit. The keys are then cut into ranges, and the runs' parts of
//! each range are merged apart from the others, so the merge is parallel too.
//!
//! ```text
//! run 0   a c | f | k m            range 0   a b c
//! run 1   b   | e g h | z    =>    range 1   e f g h
//!                                  range 2   k m z
//! ```
//!
//! With one output partition, it promises all rows in order. With more, each partition is in order
//! and has all the rows of the groups that it has. Rows of one input partition that tie keep
//! their order.

mod merge;
mod runs;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::RecordBatch;
use arrow::compute::SortOptions;
use arrow::datatypes::Schema;
use datafusion::common::runtime::SpawnedTask;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use self::merge::{Merge, Sorted};
use self::runs::Runs;
use super::operator::{Barrier, joined, politely};
use super::record::Layout;
use super::{Batches, Operator, Run, batch_of};
use crate::error::Result;
use crate::formats::BATCH_ROWS;

/// A batch of wide rows ends early.
const BATCH_BYTES: usize = 1 << 20;

#[derive(Debug)]
pub struct RangeSortExec {
    layout: Layout,
    is_grouped: bool,
    threads: usize,
    sorted: Barrier<Sorted>,
    next_range: AtomicUsize,
}

impl RangeSortExec {
    /// Gives the `carried` columns in the order of `keys`, of which the first `groups` make a group.
    pub fn new(
        keys: &[(usize, SortOptions)],
        groups: usize,
        carried: Vec<usize>,
        input: &Schema,
        threads: usize,
    ) -> Result<Self> {
        let section = |keys: &[(usize, SortOptions)]| {
            keys.iter().map(|&(column, order)| (column, Some(order))).collect()
        };
        let layout = Layout::new(
            [section(&keys[..groups]), section(&keys[groups..]), Vec::new()],
            carried,
            input,
        )?;
        Ok(Self {
            layout,
            is_grouped: groups > 0,
            threads,
            sorted: Barrier::default(),
            next_range: AtomicUsize::new(0),
        })
    }

    async fn make_runs(self: Arc<Self>, run: Run, mut batches: Batches) -> Result<Runs> {
        let mut runs = Runs::new(run);
        while let Some(batch) = batches.try_next().await? {
            runs.add(&batch, &self.layout)?;
        }
        runs.finish()
    }

    fn merged(
        self: Arc<Self>,
        mut merge: Merge,
        run: Run,
    ) -> impl Iterator<Item = Result<RecordBatch>> + Send {
        std::iter::from_fn(move || self.next_batch(&mut merge, &run).transpose())
    }

    fn next_batch(&self, merge: &mut Merge, run: &Run) -> Result<Option<RecordBatch>> {
        let Some(first) = merge.peek() else { return Ok(None) };
        let expected = (BATCH_BYTES / first.bytes.len()).clamp(1, BATCH_ROWS);
        let mut unpacker = self.layout.codec.unpacker(expected, expected * first.bytes.len());
        let (mut rows, mut bytes) = (0, 0);
        while let Some(record) = merge.peek().filter(|_| rows < BATCH_ROWS && bytes < BATCH_BYTES) {
            unpacker.push(record.payload());
            (rows, bytes) = (rows + 1, bytes + record.bytes.len());
            merge.advance()?;
        }
        batch_of(&run.schema, unpacker.finish()?, rows).map(Some)
    }

    /// Each partition merges whichever range is next.
    fn groups(self: Arc<Self>, sorted: Arc<Sorted>, run: Run) -> Batches {
        let ranges = std::iter::from_fn(move || {
            let range = self.next_range.fetch_add(1, Ordering::Relaxed);
            (range < sorted.ranges())
                .then(|| Ok(self.clone().merged(sorted.merge(range)?, run.clone())))
        });
        politely(ranges.flatten_ok().map(Result::flatten))
    }

    /// Tasks merge a few ranges ahead of the consumer.
    fn in_order(self: Arc<Self>, sorted: Arc<Sorted>, run: Run) -> Batches {
        let ahead = self.threads + 1;
        let tasks = stream::iter(0..sorted.ranges()).map(move |range| {
            let (this, sorted, run) = (self.clone(), sorted.clone(), run.clone());
            joined(SpawnedTask::spawn(async move {
                politely(this.merged(sorted.merge(range)?, run)).try_collect::<Vec<_>>().await
            }))
        });
        tasks.buffered(ahead).map_ok(|batches| stream::iter(batches).map(Ok)).try_flatten().boxed()
    }
}

impl Operator for RangeSortExec {
    fn holds_rows(&self) -> bool {
        true
    }

    fn execute(self: Arc<Self>, run: Run) -> Result<Batches> {
        let (sorter, merger, input) = (self.clone(), self.clone(), run.clone());
        let work = async move {
            let runs =
                input.consume_all(|run, batches| sorter.clone().make_runs(run, batches)).await?;
            Ok(Sorted::new(runs, sorter.is_grouped))
        };
        Ok(self.sorted.then(run.ending(), work, move |sorted| match merger.is_grouped {
            true => merger.groups(sorted, run),
            false => merger.in_order(sorted, run),
        }))
    }
}
