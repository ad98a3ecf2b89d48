//! Sets up DataFusion's joins while the query runs, once it is known what they will be given.

use std::collections::HashMap;

use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::SortOptions;
use arrow::datatypes::SchemaRef;
use datafusion::common::{JoinType, NullEquality};
use datafusion::execution::TaskContext;
use datafusion::execution::config::SessionConfig;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::physical_expr::{Partitioning, PhysicalExpr};
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::joins::{HashJoinExec, JoinOn, PartitionMode, SortMergeJoinExec};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::{StreamExt, stream};

use crate::error::Result;
use crate::exec::feed::feed;
use crate::exec::{Batches, Run, batch_of, columns_at};

/// One thread builds a hash table while the others wait. Past these sizes, it pays to shuffle both
/// sides so that each thread builds its own.
const SHUFFLE_THREADS: usize = 8;
const SHUFFLE_ROWS: usize = 2_000_000;

/// The held side is already counted in the real pool, so the hash join gets one with no limit.
static UNCOUNTED: LazyLock<Arc<TaskContext>> = LazyLock::new(|| {
    let runtime = Arc::new(RuntimeEnv::default());
    let none = (HashMap::new(), HashMap::new(), HashMap::new(), HashMap::new());
    Arc::new(TaskContext::new(
        None,
        String::new(),
        SessionConfig::new(),
        none.0,
        none.1,
        none.2,
        none.3,
        runtime,
    ))
});

/// What a join matches and returns. Its left side is the held one.
#[derive(Debug)]
pub struct Matcher {
    pub kind: JoinType,
    pub on: JoinOn,
    pub filter: Option<JoinFilter>,
    pub nulls: NullEquality,
    /// The columns of the joined row to return.
    pub kept: Vec<usize>,
}

impl Matcher {
    pub(super) fn held_keys(&self) -> Vec<Arc<dyn PhysicalExpr>> {
        self.on.iter().map(|(held, _)| held.clone()).collect()
    }

    pub(super) fn streamed_keys(&self) -> Vec<Arc<dyn PhysicalExpr>> {
        self.on.iter().map(|(_, streamed)| streamed.clone()).collect()
    }

    pub(super) fn held_key_values(
        &self,
        key: usize,
        batches: &[RecordBatch],
    ) -> Result<Vec<ArrayRef>> {
        batches
            .iter()
            .map(|batch| Ok(self.on[key].0.evaluate(batch)?.into_array(batch.num_rows())?))
            .collect()
    }

    /// A join with a partition for each of `streamed`.
    pub(super) fn hash(
        &self,
        schema: SchemaRef,
        held: Vec<RecordBatch>,
        mut streamed: Arc<dyn ExecutionPlan>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (threads, rows) = (
            streamed.output_partitioning().partition_count(),
            held.iter().map(RecordBatch::num_rows).sum::<usize>(),
        );
        let (mut held, mut mode) =
            (feed(schema, stream::iter(held).map(Ok).boxed()), PartitionMode::CollectLeft);
        if threads >= SHUFFLE_THREADS && rows >= SHUFFLE_ROWS {
            held = Arc::new(RepartitionExec::try_new(
                held,
                Partitioning::Hash(self.held_keys(), threads),
            )?);
            streamed = Arc::new(RepartitionExec::try_new(
                streamed,
                Partitioning::Hash(self.streamed_keys(), threads),
            )?);
            mode = PartitionMode::Partitioned;
        }
        let (on, filter, kept) = (self.on.clone(), self.filter.clone(), Some(self.kept.clone()));
        Ok(Arc::new(HashJoinExec::try_new(
            held, streamed, on, filter, &self.kind, kept, mode, self.nulls, false,
        )?))
    }

    /// Joins two partitions that ascend by the keys.
    pub(super) fn merge(
        &self,
        held: Arc<dyn ExecutionPlan>,
        streamed: Arc<dyn ExecutionPlan>,
        run: &Run,
    ) -> Result<Batches> {
        let order = vec![SortOptions::default(); self.on.len()];
        let join = SortMergeJoinExec::try_new(
            held,
            streamed,
            self.on.clone(),
            self.filter.clone(),
            self.kind,
            order,
            self.nulls,
        )?;
        let (schema, kept) = (run.schema.clone(), self.kept.clone());
        let keep = move |batch: RecordBatch| {
            batch_of(&schema, columns_at(&batch, &kept), batch.num_rows())
        };
        Ok(join.execute(0, run.context.clone())?.map(move |batch| keep(batch?)).boxed())
    }
}

/// One partition of a hash join, under the names of the join's result.
pub(super) fn read(join: &Arc<dyn ExecutionPlan>, partition: usize, run: &Run) -> Result<Batches> {
    let schema = run.schema.clone();
    let rename =
        move |batch: RecordBatch| batch_of(&schema, batch.columns().to_vec(), batch.num_rows());
    Ok(join.execute(partition, UNCOUNTED.clone())?.map(move |batch| rename(batch?)).boxed())
}
