//! Keeps the first rows of each key, without sorting.
//!
//! Needs no partitioning and no order: it exchanges its own records. Promises only that a
//! key's rows come together and in order. Ties go to the row with the lower position, so the result
//! is the same on any number of threads.
//!
//! ```text
//! key  order  position            position  rank
//! a    7      0
//! b    5      1          =>       1         1
//! a    3      2                   2         1
//! a    3      3
//! ```
//!
//! Each input partition turns rows into short records and scatters them by hash into buckets. Then
//! each output partition takes whole buckets, which are small enough to group in cache.

mod buckets;
mod pack;
mod select;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::{RecordBatch, UInt64Array};
use arrow::compute::SortOptions;
use arrow::datatypes::Schema;
use futures::TryStreamExt;

use self::buckets::{BUCKETS, Buckets};
use self::pack::unpacked;
pub use self::pack::{PackExec, WORKER_COLUMN};
pub use self::select::Ranking;
use self::select::Selection;
use super::keys::read_unsigned;
use super::operator::{Barrier, politely};
use super::record::{Layout, Record};
use super::{Batches, Operator, Run, batch_of};
use crate::error::Result;
use crate::formats::BATCH_ROWS;

/// Which rows to keep. Columns are positions in the input.
#[derive(Debug)]
pub struct Kept {
    pub keys: Vec<usize>,
    pub order: Vec<(usize, SortOptions)>,
    /// What tells apart rows that are equal in `order`.
    pub ties: Vec<(usize, SortOptions)>,
    pub ranking: Ranking,
    pub limit: u64,
}

#[derive(Debug)]
pub struct FirstRowsExec {
    layout: Layout,
    ranking: Ranking,
    limit: u64,
    gives_positions: bool,
    /// Whether its input is that of a [`PackExec`], and not the rows.
    takes_blocks: bool,
    scattered: Barrier<Vec<Buckets>>,
    next_bucket: AtomicUsize,
}

impl FirstRowsExec {
    /// Gives each winner's position and rank. `kept.ties` must be the position alone.
    pub fn positions(kept: &Kept, input: &Schema) -> Result<Self> {
        Ok(Self { gives_positions: true, ..Self::carrying(kept, input, Vec::new())? })
    }

    /// Gives each winner's `columns` and rank, for input that cannot be read again.
    pub fn carrying(kept: &Kept, input: &Schema, columns: Vec<usize>) -> Result<Self> {
        let ordered = |keys: &[(usize, SortOptions)]| {
            keys.iter().map(|&(column, order)| (column, Some(order))).collect()
        };
        let keys = kept.keys.iter().map(|&column| (column, None)).collect();
        Ok(Self {
            layout: Layout::new([keys, ordered(&kept.order), ordered(&kept.ties)], columns, input)?,
            ranking: kept.ranking,
            limit: kept.limit,
            gives_positions: false,
            takes_blocks: false,
            scattered: Barrier::default(),
            next_bucket: AtomicUsize::new(0),
        })
    }

    #[must_use]
    pub fn taking_blocks(self) -> Self {
        Self { takes_blocks: true, ..self }
    }

    fn selection(&self) -> Selection {
        Selection::new(self.ranking, self.limit)
    }

    async fn scatter(self: Arc<Self>, run: Run, mut batches: Batches) -> Result<Buckets> {
        let mut buckets = Buckets::new(run, self.selection(), BUCKETS);
        let mut records = Vec::new();
        while let Some(batch) = batches.try_next().await? {
            let fits = if self.takes_blocks {
                buckets.adopt(unpacked(&batch))
            } else {
                records.clear();
                self.layout.write(&batch, &mut records)?;
                buckets.add(&records)
            };
            if !fits {
                buckets.spill()?;
            }
        }
        Ok(buckets)
    }

    /// The winners of the next few buckets, about a batch's worth.
    fn emit(
        &self,
        scattered: &[Buckets],
        selection: &mut Selection,
        run: &Run,
    ) -> Result<Option<RecordBatch>> {
        let (mut positions, mut ranks, mut rows) =
            (Vec::new(), Vec::new(), self.layout.codec.unpacker(0, 0));
        while ranks.len() < BATCH_ROWS {
            let bucket = self.next_bucket.fetch_add(1, Ordering::Relaxed);
            if bucket >= BUCKETS {
                break;
            }
            Buckets::drain(scattered, bucket, selection, |winner: Record<'_>, rank| {
                match self.gives_positions {
                    true => positions.push(read_unsigned(winner.bytes, winner.tie().len())),
                    false => rows.push(winner.payload()),
                }
                ranks.push(rank);
            })?;
        }
        let (count, mut arrays) = (ranks.len(), rows.finish()?);
        if self.gives_positions {
            arrays.push(Arc::new(UInt64Array::from(positions)));
        }
        arrays.push(Arc::new(UInt64Array::from(ranks)));
        (count > 0).then(|| batch_of(&run.schema, arrays, count)).transpose()
    }
}

impl Operator for FirstRowsExec {
    fn holds_rows(&self) -> bool {
        true
    }

    fn execute(self: Arc<Self>, run: Run) -> Result<Batches> {
        let (scatterer, emitter, input) = (self.clone(), self.clone(), run.clone());
        let work = async move {
            input.consume_all(|run, batches| scatterer.clone().scatter(run, batches)).await
        };
        Ok(self.scattered.then(run.ending(), work, move |scattered| {
            let mut selection = emitter.selection();
            politely(std::iter::from_fn(move || {
                emitter.emit(&scattered, &mut selection, &run).transpose()
            }))
        }))
    }
}
