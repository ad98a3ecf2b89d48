//! Drops rows that cannot be among the first few in an order, judging by its first key.
//!
//! Needs nothing, and keeps the partitions and their order. A scan below can apply the same test,
//! and then decodes no other column of the rows that fail.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, Scalar};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp::{gt_eq, lt_eq};
use arrow::compute::{
    SortOptions, concat, filter, filter_record_batch, is_not_null, is_null, sort_limit,
};
use arrow::datatypes::DataType;
use futures::StreamExt;
use itertools::Itertools;
use parking_lot::RwLock;

use super::{Batches, Operator, Run};
use crate::error::Result;
use crate::formats::{Bounds, RowTest, true_rows};
use crate::types::nan::comparable;

/// A key that `limit` rows are known to reach. Until there is one, everything passes.
#[derive(Debug)]
pub struct Cutoff {
    order: SortOptions,
    limit: usize,
    key: RwLock<Option<ArrayRef>>,
}

#[derive(Debug)]
pub struct CutoffExec {
    pub column: usize,
    pub cutoff: Arc<Cutoff>,
}

impl Cutoff {
    /// `limit` is at least 1.
    pub fn new(order: SortOptions, limit: usize) -> Self {
        Self { order, limit, key: RwLock::default() }
    }

    /// Whether keys of this type can be cut off.
    pub fn takes(key: &DataType) -> bool {
        !key.is_nested() && !key.is_null()
    }

    /// Which of `keys` do not come after the cutoff.
    fn reaching(&self, keys: &ArrayRef) -> Result<BooleanArray> {
        let (cutoff, nulls_first) = (self.key.read().clone(), self.order.nulls_first);
        let Some(cutoff) = cutoff.filter(|key| nulls_first || key.is_valid(0)) else {
            return Ok(BooleanBuffer::new_set(keys.len()).into());
        };
        let compare = if self.order.descending { gt_eq } else { lt_eq };
        let values = true_rows(compare(keys, &Scalar::new(cutoff))?);
        Ok(match nulls_first && keys.null_count() > 0 {
            true => &values | is_null(keys)?.values(),
            false => values,
        }
        .into())
    }

    /// Keeps the first `limit` of `keys`, and moves the cutoff up to the last of those.
    fn tighten(&self, keys: &[ArrayRef]) -> Result<ArrayRef> {
        let keys = concat(&keys.iter().map(AsRef::as_ref).collect_vec())?;
        let first = compact(sort_limit(&keys, Some(self.order), Some(self.limit))?);
        let last = first.slice(self.limit - 1, 1);
        if self.reaching(&last)?.value(0) {
            *self.key.write() = Some(last);
        }
        Ok(first)
    }
}

impl RowTest for Cutoff {
    fn evaluate(&self, arrays: Vec<ArrayRef>, _: usize) -> Result<BooleanArray> {
        self.reaching(&comparable(&arrays[0])?)
    }

    fn rules_out(&self, bounds: &dyn Fn() -> Option<Bounds>) -> Result<Option<BooleanBuffer>> {
        let Some(Bounds { min, max, null_counts, .. }) = bounds() else { return Ok(None) };
        let best = if self.order.descending { max } else { min };
        let mut too_late = is_not_null(&best)?.values() & &!self.reaching(&best)?.values();
        if self.order.nulls_first {
            too_late &= &true_rows(BooleanArray::from_unary(&null_counts, |count| count == 0));
        }
        Ok(Some(too_late))
    }
}

impl CutoffExec {
    /// `best` has the keys of this partition that may be among its first.
    fn sift(&self, batch: &RecordBatch, best: &mut Vec<ArrayRef>) -> Result<RecordBatch> {
        let keys = comparable(batch.column(self.column))?;
        let mut passes = self.cutoff.reaching(&keys)?;
        let passing = filter(&keys, &passes)?;
        best.extend((!passing.is_empty()).then(|| compact(passing)));
        if best.iter().map(Array::len).sum::<usize>() >= 2 * self.cutoff.limit {
            *best = vec![self.cutoff.tighten(best)?];
            passes = self.cutoff.reaching(&keys)?;
        }
        Ok(filter_record_batch(batch, &passes)?)
    }
}

impl Operator for CutoffExec {
    fn execute(self: Arc<Self>, run: Run) -> Result<Batches> {
        let mut best = Vec::new();
        Ok(run.read()?.map(move |batch| self.sift(&batch?, &mut best)).boxed())
    }
}

/// Lets go of the buffers that a few texts share with many others.
fn compact(keys: ArrayRef) -> ArrayRef {
    match keys.data_type() {
        DataType::Utf8View => Arc::new(keys.as_string_view().gc()),
        DataType::BinaryView => Arc::new(keys.as_binary_view().gc()),
        _ => keys,
    }
}
