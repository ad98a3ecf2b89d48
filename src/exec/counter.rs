//! Operators that number rows in the order in which they arrive.

use std::sync::Arc;

use arrow::array::UInt64Array;
use datafusion::physical_expr::Distribution;
use futures::StreamExt;

use super::keys::Changes;
use super::scan::PLACE_BITS;
use super::{Batches, Operator, Run, with_column};
use crate::error::Result;

/// `row_number(keys)`: counts from 1, and restarts when the keys differ from the row before.
///
/// Needs one partition, in the order to count in. Promises that order.
///
/// ```text
/// key     b  a  a  b
/// count   1  1  2  1
/// ```
#[derive(Debug)]
pub struct CounterExec {
    pub keys: Vec<usize>,
}

impl Operator for CounterExec {
    fn distribution(&self) -> Distribution {
        Distribution::SinglePartition
    }

    fn execute(self: Arc<Self>, run: Run) -> Result<Batches> {
        let (mut changes, mut count) = (Changes::default(), 0);
        let counted = run.read()?.map(move |batch| {
            let batch = batch?;
            let mut restarts = changes.find(&batch, &self.keys)?.into_iter().peekable();
            let counts = (0..batch.num_rows()).map(|row| {
                count = if restarts.next_if_eq(&row).is_some() { 1 } else { count + 1 };
                count
            });
            with_column(&run.schema, &batch, Arc::new(UInt64Array::from_iter_values(counts)))
        });
        Ok(counted.boxed())
    }
}

/// Gives a position to rows that come from no file: their partition's number, then their own.
///
/// Needs nothing, and keeps the partitions and their order.
#[derive(Debug)]
pub struct NumberExec {
    /// Which of how many workers this is. Their partitions are numbered in turn.
    pub worker: usize,
    pub workers: usize,
}

impl Operator for NumberExec {
    fn execute(self: Arc<Self>, run: Run) -> Result<Batches> {
        let mut numbers = ((run.partition * self.workers + self.worker) as u64) << PLACE_BITS..;
        let numbered = run.read()?.map(move |batch| {
            let batch = batch?;
            let numbers = UInt64Array::from_iter_values(numbers.by_ref().take(batch.num_rows()));
            with_column(&run.schema, &batch, Arc::new(numbers))
        });
        Ok(numbered.boxed())
    }
}
