//! Keeps the first rows of each key, without sorting.
//!
//! Needs no partitioning and no order: it exchanges its own records. Promises no order. Ties go to
//! the row with the lower position, so the result is the same on any number of threads.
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
mod record;
mod select;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use arrow::compute::SortOptions;
use arrow::datatypes::Schema;
use arrow::row::{RowConverter, SortField};
use futures::TryStreamExt;

use self::buckets::{BUCKETS, Buckets};
use self::record::Record;
pub use self::select::Ranking;
use self::select::Selection;
use super::keys::{KeyColumn, read_unsigned};
use super::operator::{Barrier, columns_at, politely};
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
    kept: Kept,
    /// The columns to carry through. Without them the output is the one column of `ties`.
    carried: Option<(Vec<usize>, RowConverter)>,
    scattered: Barrier<Vec<Buckets>>,
    next_bucket: AtomicUsize,
}

impl FirstRowsExec {
    /// Gives each winner's position and rank. `kept.ties` must be the position alone.
    pub fn positions(kept: Kept) -> Self {
        Self {
            kept,
            carried: None,
            scattered: Barrier::default(),
            next_bucket: AtomicUsize::new(0),
        }
    }

    /// Gives each winner's `columns` and rank, for input that cannot be read again.
    pub fn carrying(kept: Kept, input: &Schema, columns: Vec<usize>) -> Result<Self> {
        let fields =
            columns.iter().map(|&column| SortField::new(input.field(column).data_type().clone()));
        let converter = RowConverter::new(fields.collect())?;
        Ok(Self { carried: Some((columns, converter)), ..Self::positions(kept) })
    }

    fn selection(&self) -> Selection {
        Selection::new(self.kept.ranking, self.kept.limit)
    }

    async fn scatter(self: Arc<Self>, run: Run, mut batches: Batches) -> Result<Buckets> {
        let mut buckets = Buckets::new(run, self.selection());
        let (mut bytes, mut ends) = (Vec::new(), Vec::new());
        while let Some(batch) = batches.try_next().await? {
            self.encode(&batch, &mut bytes, &mut ends)?;
            let payloads = match &self.carried {
                Some((columns, converter)) if !columns.is_empty() => {
                    Some(converter.convert_columns(&columns_at(&batch, columns))?)
                }
                _ => None,
            };
            let mut start = 0;
            for (row, &[key, order, tie]) in ends.iter().enumerate() {
                let payload =
                    payloads.as_ref().map_or(&[][..], |payloads| payloads.row(row).data());
                buckets.push(&bytes[start..tie], key - start, order - key, payload);
                start = tie;
            }
            buckets.make_room()?;
        }
        Ok(buckets)
    }

    /// Writes each row's key, order and tie into `bytes`, and notes where each of the three ends.
    fn encode(
        &self,
        batch: &RecordBatch,
        bytes: &mut Vec<u8>,
        ends: &mut Vec<[usize; 3]>,
    ) -> Result<()> {
        let ordered = |columns: &[(usize, SortOptions)]| -> Result<Vec<_>> {
            columns
                .iter()
                .map(|&(column, order)| KeyColumn::new(batch.column(column), Some(order)))
                .collect()
        };
        let keys = self.kept.keys.iter().map(|&column| KeyColumn::new(batch.column(column), None));
        let sections =
            [keys.collect::<Result<_>>()?, ordered(&self.kept.order)?, ordered(&self.kept.ties)?];
        bytes.clear();
        ends.resize(batch.num_rows(), [0; 3]);
        for (row, ends) in ends.iter_mut().enumerate() {
            for (columns, end) in sections.iter().zip(ends) {
                for column in columns {
                    column.write(row, bytes);
                }
                *end = bytes.len();
            }
        }
        Ok(())
    }

    /// The winners of the next few buckets, about a batch's worth.
    fn emit(
        &self,
        scattered: &[Buckets],
        selection: &mut Selection,
        run: &Run,
    ) -> Result<Option<RecordBatch>> {
        let (mut positions, mut ranks) = (Vec::new(), Vec::new());
        let mut rows = self
            .carried
            .as_ref()
            .map(|(_, converter)| (converter.parser(), converter.empty_rows(0, 0)));
        while ranks.len() < BATCH_ROWS {
            let bucket = self.next_bucket.fetch_add(1, Ordering::Relaxed);
            if bucket >= BUCKETS {
                break;
            }
            Buckets::drain(scattered, bucket, selection, |winner: Record<'_>, rank| {
                match &mut rows {
                    Some((parser, rows)) => rows.push(parser.parse(winner.payload())),
                    None => positions.push(read_unsigned(winner.tie())),
                }
                ranks.push(rank);
            })?;
        }
        let count = ranks.len();
        let mut arrays: Vec<ArrayRef> = match (&self.carried, rows) {
            (Some((columns, _)), _) if columns.is_empty() => Vec::new(),
            (Some((_, converter)), Some((_, rows))) => converter.convert_rows(&rows)?,
            _ => vec![Arc::new(UInt64Array::from(positions))],
        };
        arrays.push(Arc::new(UInt64Array::from(ranks)));
        (count > 0).then(|| batch_of(&run.schema, arrays, count)).transpose()
    }
}

impl Operator for FirstRowsExec {
    fn execute(self: Arc<Self>, run: Run) -> Result<Batches> {
        let (scatterer, emitter, input) = (self.clone(), self.clone(), run.clone());
        let work = async move {
            input.consume_all(|run, batches| scatterer.clone().scatter(run, batches)).await
        };
        Ok(self.scattered.then(work, move |scattered| {
            let mut selection = emitter.selection();
            politely(std::iter::from_fn(move || {
                emitter.emit(&scattered, &mut selection, &run).transpose()
            }))
        }))
    }
}
