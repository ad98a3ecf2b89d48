//! Adds each row's sort key as bytes, so that DataFusion merges rows just as skep has sorted them.
//!
//! Needs nothing, and keeps the partitions and their order.

use std::sync::Arc;

use arrow::array::LargeBinaryArray;
use arrow::buffer::OffsetBuffer;
use arrow::compute::SortOptions;
use futures::StreamExt;
use itertools::Itertools;

use super::keys::KeyColumn;
use super::{Batches, Operator, Run, with_column};
use crate::error::Result;

#[derive(Debug)]
pub struct SortKeyExec(pub Vec<(usize, SortOptions)>);

impl Operator for SortKeyExec {
    fn execute(self: Arc<Self>, run: Run) -> Result<Batches> {
        let keyed = run.read()?.map(move |batch| {
            let batch = batch?;
            let columns =
                self.0.iter().map(|&(at, order)| KeyColumn::new(batch.column(at), Some(order)));
            let columns: Vec<_> = columns.try_collect()?;
            let (mut bytes, mut ends) = (Vec::new(), vec![0]);
            for row in 0..batch.num_rows() {
                columns.iter().for_each(|column| column.write(row, &mut bytes));
                ends.push(bytes.len() as i64);
            }
            let keys =
                LargeBinaryArray::try_new(OffsetBuffer::new(ends.into()), bytes.into(), None)?;
            with_column(&run.schema, &batch, Arc::new(keys))
        });
        Ok(keyed.boxed())
    }
}
