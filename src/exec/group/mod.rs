//! GROUP BY over several partitions, with hash tables that stay in cache.
//!
//! Needs no partitioning, and promises no order. On the map side, each partition sums up its rows
//! in a small table, and passes that on whenever it has filled. The results are scattered by key,
//! and each part is finished by DataFusion's aggregate on its own.
//!
//! ```text
//! partition 0   a a b  =>  a:2 b:1       part 0   a:2 a:1  =>  a:3
//! partition 1   b a    =>  b:1 a:1       part 1   b:1 b:1  =>  b:2
//! ```

mod map_side;
mod short_keys;
mod table;

use std::sync::Arc;

use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use futures::{StreamExt, TryStreamExt, stream};

pub use self::map_side::MapSideExec;
use super::operator::Barrier;
use super::scatter::{Scatter, Scattered};
use super::{Batches, Operator, Run};
use crate::error::Result;

/// Finishes the results of a [`MapSideExec`] with the same `partial`.
#[derive(Debug)]
pub struct GroupExec {
    partial: AggregateExec,
    scattered: Barrier<Scattered>,
}

impl GroupExec {
    pub fn new(partial: AggregateExec) -> Self {
        Self { partial, scattered: Barrier::default() }
    }

    /// The aggregate that finishes the map-side results in `input`.
    fn finishing(&self, input: Arc<dyn ExecutionPlan>) -> Result<AggregateExec> {
        let (groups, calls) =
            (self.partial.group_expr().as_final(), self.partial.aggr_expr().to_vec());
        let filters = vec![None; calls.len()];
        Ok(AggregateExec::try_new(
            AggregateMode::Final,
            groups,
            calls,
            filters,
            input,
            self.partial.input_schema(),
        )?)
    }

    async fn scatter(self: Arc<Self>, run: Run, mut batches: Batches) -> Result<Scatter> {
        let mut scatter =
            Scatter::new(&run, self.partial.schema(), self.partial.group_expr().output_exprs(), 0)?;
        while let Some(batch) = batches.try_next().await? {
            scatter.add(&batch)?;
        }
        Ok(scatter)
    }
}

impl Operator for GroupExec {
    fn holds_rows(&self) -> bool {
        true
    }

    fn execute(self: Arc<Self>, run: Run) -> Result<Batches> {
        let (scatterer, finisher, input) = (self.clone(), self.clone(), run.clone());
        let work = async move {
            Scattered::new(
                input.consume_all(|run, batches| scatterer.clone().scatter(run, batches)).await?,
            )
        };
        Ok(self.scattered.then(run.ending(), work, move |scattered| {
            let parts = std::iter::from_fn(move || {
                let part = finisher.finishing(scattered.take(scattered.next_parts()?));
                Some(part.and_then(|part| Run { partition: 0, ..run.over(Arc::new(part)) }.read()))
            });
            stream::iter(parts).try_flatten().boxed()
        }))
    }
}
