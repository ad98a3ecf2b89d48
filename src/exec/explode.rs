//! A row for each element of an array.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::compute::{filter_record_batch, is_not_null, take};
use arrow::datatypes::SchemaRef;
use futures::{StreamExt, TryStreamExt, stream};

use super::{Batches, Operator, Run};
use crate::error::{Error, Result};

/// Replaces a column of arrays with their elements, which it passes on without a copy.
///
/// Needs nothing, and keeps the partitions and their order.
///
/// ```text
/// key     a       b   c             a  a  c
/// array   [1, 2]  []  [3]    ->     1  2  3
/// ```
#[derive(Debug)]
pub struct ExplodeExec {
    pub column: usize,
}

impl Operator for ExplodeExec {
    fn execute(self: Arc<Self>, run: Run) -> Result<Batches> {
        let (column, most) = (self.column, run.context.session_config().batch_size());
        let exploded = run.read()?.map(move |batch| {
            let batch = batch?;
            // A NULL may hide elements.
            let batch = filter_record_batch(&batch, &is_not_null(batch.column(column))?)?;
            let offsets = batch.column(column).as_list::<i32>().offsets();
            let (first, end) = (offsets[0] as usize, offsets[batch.num_rows()] as usize);
            let schema = run.schema.clone();
            let piece = move |start| rows_of(&batch, column, start..end.min(start + most), &schema);
            Ok::<_, Error>(stream::iter((first..end).step_by(most).map(piece)))
        });
        Ok(exploded.try_flatten().boxed())
    }
}

/// The rows for some of the elements of a column's arrays.
fn rows_of(
    batch: &RecordBatch,
    column: usize,
    elements: Range<usize>,
    schema: &SchemaRef,
) -> Result<RecordBatch> {
    let lists = batch.column(column).as_list::<i32>();
    let mut columns: Vec<ArrayRef> = batch.columns().to_vec();
    columns.remove(column);
    if !columns.is_empty() {
        let owners = owners(lists.value_offsets(), &elements);
        for other in &mut columns {
            *other = take(other, &owners, None)?;
        }
    }
    columns.insert(column, lists.values().slice(elements.start, elements.len()));
    Ok(RecordBatch::try_new(schema.clone(), columns)?)
}

/// The row of each element.
fn owners(offsets: &[i32], elements: &Range<usize>) -> UInt32Array {
    let mut row = offsets.partition_point(|offset| *offset as usize <= elements.start);
    let mut owners = Vec::with_capacity(elements.len());
    while owners.len() < elements.len() {
        owners.resize(elements.end.min(offsets[row] as usize) - elements.start, row as u32 - 1);
        row += 1;
    }
    owners.into()
}
