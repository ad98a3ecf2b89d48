//! Streams as plans, for DataFusion operators that are set up while the query runs.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::{Batches, Operator, Run};
use crate::error;
use crate::error::Result;

/// A plan of one partition that gives `batches`.
pub fn feed(schema: SchemaRef, batches: Batches) -> Arc<dyn ExecutionPlan> {
    FeedExec(Mutex::new(vec![Some(batches)])).plan(None, schema, 1)
}

/// The partitions of the run's input as a plan. They run with the run's memory pool, whatever
/// context the plan itself is given.
pub fn counted(run: &Run) -> Result<Arc<dyn ExecutionPlan>> {
    let input = run.input()?;
    let partitions = input.output_partitioning().partition_count();
    let lazily = |partition| {
        let run = Run { partition, ..run.clone() };
        Some(stream::once(async move { run.read() }).try_flatten().boxed())
    };
    Ok(FeedExec(Mutex::new((0..partitions).map(lazily).collect())).plan(
        None,
        input.schema(),
        partitions,
    ))
}

struct FeedExec(Mutex<Vec<Option<Batches>>>);

impl Operator for FeedExec {
    fn execute(self: Arc<Self>, run: Run) -> Result<Batches> {
        self.0.lock()[run.partition]
            .take()
            .ok_or_else(|| error!(Internal, "a stream was read twice"))
    }
}

impl fmt::Debug for FeedExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("FeedExec")
    }
}
