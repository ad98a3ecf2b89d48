//! Drops rows that lose to others of their own batch, so that they need not cross the network.
//!
//! Needs nothing, and keeps the partitions and their order. It pays where keys are few or hot, and
//! otherwise looks at ever fewer batches.

use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::Schema;
use futures::StreamExt;
use itertools::Itertools;

use super::{FirstRowsExec, Kept};
use crate::error::Result;
use crate::exec::record::Record;
use crate::exec::{Batches, Operator, Run};

/// The most batches that pass unseen between two tries.
const LONGEST_PAUSE: usize = 64;

#[derive(Debug)]
pub struct WeedExec(FirstRowsExec);

impl WeedExec {
    pub fn new(kept: &Kept, input: &Schema) -> Result<Self> {
        FirstRowsExec::carrying(kept, input, Vec::new()).map(Self)
    }

    fn weeded(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let mut records = Vec::new();
        self.0.layout.write(batch, &mut records)?;
        let starts = Record::all(&records).map(|record| record.bytes.as_ptr()).collect_vec();
        let mut wins = vec![false; batch.num_rows()];
        let win = |record: Record<'_>, _| {
            wins[starts.partition_point(|&start| start < record.bytes.as_ptr())] = true;
        };
        self.0.selection().run(std::iter::once(records.as_slice()), |_| true, win);
        Ok(filter_record_batch(batch, &BooleanArray::from(wins))?)
    }
}

impl Operator for WeedExec {
    fn execute(self: Arc<Self>, run: Run) -> Result<Batches> {
        let (mut pause, mut left) = (0, 0);
        let weeded = run.read()?.map(move |batch| {
            let batch = batch?;
            if left > 0 {
                left -= 1;
                return Ok(batch);
            }
            let weeded = self.weeded(&batch)?;
            let has_paid = weeded.num_rows() <= batch.num_rows() / 4 * 3;
            pause = if has_paid { 0 } else { LONGEST_PAUSE.min(2 * pause + 1) };
            left = pause;
            Ok(weeded)
        });
        Ok(weeded.boxed())
    }
}
