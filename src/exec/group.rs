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

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::Schema;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::{GroupsAccumulatorAdapter, PhysicalExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::operator::Barrier;
use super::scatter::{Scatter, Scattered};
use super::{Batches, Operator, Run, batch_of};
use crate::error::Result;
use crate::formats::BATCH_ROWS;

/// A table of more groups than this misses the cache.
const CACHED_GROUPS: usize = 100_000;
/// It may still grow while one row in this many finds an old group, as that saves scattering them.
const WORTHWHILE_HITS: usize = 32;

/// The map side. Its aggregate has keys and no grouping sets, says what to compute, and is never run.
#[derive(Debug)]
pub struct MapSideExec {
    pub partial: AggregateExec,
}

/// Finishes the results of a [`MapSideExec`] with the same `partial`.
#[derive(Debug)]
pub struct GroupExec {
    partial: AggregateExec,
    scattered: Barrier<Scattered>,
}

struct Table {
    keys: Box<dyn GroupValues>,
    accumulators: Vec<Box<dyn GroupsAccumulator>>,
    /// The group of each row of the latest batch.
    groups: Vec<usize>,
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

impl MapSideExec {
    fn table(&self) -> Result<Table> {
        let keys =
            Schema::new(&self.partial.schema().fields()[..self.partial.group_expr().expr().len()]);
        let accumulator = |call: &Arc<AggregateFunctionExpr>| {
            if call.groups_accumulator_supported() {
                return call.create_groups_accumulator();
            }
            let call = call.clone();
            Ok(Box::new(GroupsAccumulatorAdapter::new(move || call.create_accumulator())))
        };
        let accumulators = self.partial.aggr_expr().iter().map(accumulator).try_collect()?;
        Ok(Table {
            keys: new_group_values(Arc::new(keys), &GroupOrdering::None)?,
            accumulators,
            groups: Vec::new(),
        })
    }

    /// Adds `batch` to the table. Returns the table's results if it is then spent or too large.
    fn sum_up(
        &self,
        table: &mut Table,
        batch: &RecordBatch,
        memory: &MemoryReservation,
    ) -> Result<Vec<RecordBatch>> {
        let old = table.keys.len();
        self.add(table, batch)?;
        let hits = || table.groups.iter().filter(|&&group| group < old).count();
        let is_spent = old > CACHED_GROUPS && hits() * WORTHWHILE_HITS < batch.num_rows();
        let size =
            table.keys.size() + table.accumulators.iter().map(|sums| sums.size()).sum::<usize>();
        if !is_spent && memory.try_resize(2 * size).is_ok() {
            return Ok(Vec::new());
        }
        let results = self.empty(table)?;
        if !is_spent {
            *table = self.table()?;
        }
        memory.free();
        Ok(results)
    }

    fn add(&self, table: &mut Table, batch: &RecordBatch) -> Result<()> {
        let values = |expr: &Arc<dyn PhysicalExpr>| -> Result<ArrayRef> {
            Ok(expr.evaluate(batch)?.into_array(batch.num_rows())?)
        };
        let keys: Vec<_> =
            self.partial.group_expr().expr().iter().map(|(key, _)| values(key)).try_collect()?;
        table.keys.intern(&keys, &mut table.groups)?;
        let calls = self.partial.aggr_expr().iter().zip(self.partial.filter_expr());
        for (accumulator, (call, filter)) in table.accumulators.iter_mut().zip(calls) {
            let arguments: Vec<_> = call.expressions().iter().map(values).try_collect()?;
            let filter = filter.as_ref().map(values).transpose()?;
            accumulator.update_batch(
                &arguments,
                &table.groups,
                filter.as_ref().map(AsArray::as_boolean),
                table.keys.len(),
            )?;
        }
        Ok(())
    }

    fn empty(&self, table: &mut Table) -> Result<Vec<RecordBatch>> {
        let groups = table.keys.len();
        if groups == 0 {
            return Ok(Vec::new());
        }
        let mut arrays = table.keys.emit(EmitTo::All)?;
        table.keys.clear_shrink(groups.min(2 * CACHED_GROUPS));
        for accumulator in &mut table.accumulators {
            arrays.extend(accumulator.state(EmitTo::All)?);
        }
        let all = batch_of(&self.partial.schema(), arrays, groups)?;
        let starts = (0..groups).step_by(BATCH_ROWS);
        Ok(starts.map(|start| all.slice(start, BATCH_ROWS.min(groups - start))).collect())
    }
}

impl Operator for MapSideExec {
    fn execute(self: Arc<Self>, run: Run) -> Result<Batches> {
        let (mut table, memory) = (self.table()?, run.reserve("group by", true));
        let input = run.read_to_end()?;
        let output = input.map(move |batch| -> Result<_> {
            let results = match batch? {
                Some(batch) => self.sum_up(&mut table, &batch, &memory)?,
                None => self.empty(&mut table)?,
            };
            Ok(stream::iter(results).map(Ok))
        });
        Ok(output.try_flatten().boxed())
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
