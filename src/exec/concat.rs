//! Joins partitions end to end.
//!
//! Needs partitions that do not wait for each other. Promises one partition, in their order.

use std::sync::Arc;

use datafusion::physical_plan::ExecutionPlanProperties;
use futures::{StreamExt, TryStreamExt, stream};

use super::{Batches, Operator, Run, batch_of};
use crate::error::Result;

#[derive(Debug)]
pub struct ConcatExec;

impl Operator for ConcatExec {
    fn execute(self: Arc<Self>, mut run: Run) -> Result<Batches> {
        let schema = run.schema.clone();
        let partitions = stream::iter(0..run.input()?.output_partitioning().partition_count()).map(
            move |partition| {
                run.partition = partition;
                run.read()
            },
        );
        let batches = partitions.try_flatten();
        Ok(batches
            .map(move |batch| {
                batch
                    .and_then(|batch| batch_of(&schema, batch.columns().to_vec(), batch.num_rows()))
            })
            .boxed())
    }
}
