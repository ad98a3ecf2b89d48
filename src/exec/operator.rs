//! What skep's operators share, so that each is little more than a loop over batches.

use std::fmt::{self, Debug};
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result as EngineResult;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{Distribution, EquivalenceProperties, Partitioning, PhysicalExpr};
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::joins::NestedLoopJoinExec;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::windows::BoundedWindowAggExec;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties,
};
use datafusion::physical_plan::{InputDistributionRequirements, PlanProperties};
use futures::future::{BoxFuture, Shared, try_join_all};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt};
use tokio_util::sync::CancellationToken;

use crate::error;
use crate::error::{Error, Result};

pub type Batches = BoxStream<'static, Result<RecordBatch>>;

/// An operator. A plan runs once, so an operator may keep state.
pub trait Operator: Debug + Send + Sync + 'static {
    /// How the rows of the input must be spread over its partitions.
    fn distribution(&self) -> Distribution {
        Distribution::UnspecifiedDistribution
    }

    /// A second input, which the operator runs itself.
    fn side_input(&self) -> Option<&Arc<dyn ExecutionPlan>> {
        None
    }

    /// Whether its memory grows with its input.
    fn holds_rows(&self) -> bool {
        false
    }

    /// Starts one output partition.
    fn execute(self: Arc<Self>, run: Run) -> Result<Batches>;

    fn plan(
        self,
        input: Option<Arc<dyn ExecutionPlan>>,
        schema: SchemaRef,
        partitions: usize,
    ) -> Arc<dyn ExecutionPlan>
    where
        Self: Sized,
    {
        self.plan_with(input, EquivalenceProperties::new(schema), partitions)
    }

    /// For an operator that promises an order.
    fn plan_with(
        self,
        input: Option<Arc<dyn ExecutionPlan>>,
        promises: EquivalenceProperties,
        partitions: usize,
    ) -> Arc<dyn ExecutionPlan>
    where
        Self: Sized,
    {
        let partitioning = Partitioning::UnknownPartitioning(partitions);
        let properties =
            PlanProperties::new(promises, partitioning, EmissionType::Both, Boundedness::Bounded);
        let metrics = ExecutionPlanMetricsSet::new();
        Arc::new(OperatorExec {
            name: std::any::type_name::<Self>().rsplit("::").next().unwrap_or_default(),
            operator: Arc::new(self),
            input,
            properties: Arc::new(properties),
            metrics,
        })
    }

    /// For an operator that adds a column to each batch of its input.
    fn plan_adding(
        self,
        input: Arc<dyn ExecutionPlan>,
        name: &str,
        data_type: DataType,
    ) -> Arc<dyn ExecutionPlan>
    where
        Self: Sized,
    {
        let added = Arc::new(Field::new(name, data_type, true));
        let fields: Vec<_> = input.schema().fields().iter().cloned().chain([added]).collect();
        let partitions = input.output_partitioning().partition_count();
        self.plan(Some(input), Arc::new(Schema::new(fields)), partitions)
    }
}

/// One partition of a running operator.
#[derive(Clone)]
pub struct Run {
    pub partition: usize,
    /// Of the output.
    pub schema: SchemaRef,
    pub context: Arc<TaskContext>,
    pub metrics: ExecutionPlanMetricsSet,
    pub(super) input: Option<Arc<dyn ExecutionPlan>>,
}

impl Run {
    pub fn input(&self) -> Result<&Arc<dyn ExecutionPlan>> {
        self.input.as_ref().ok_or_else(|| error!(Internal, "an operator lacks its input"))
    }

    /// The input partition of the same number.
    pub fn read(&self) -> Result<Batches> {
        Ok(self.input()?.execute(self.partition, self.context.clone())?.err_into().boxed())
    }

    /// The same, followed by `None`, for an operator that has work to do at the end.
    pub fn read_to_end(&self) -> Result<BoxStream<'static, Result<Option<RecordBatch>>>> {
        Ok(self.read()?.map_ok(Some).chain(futures::stream::iter([Ok(None)])).boxed())
    }

    /// Runs `consume` on every partition of the input at once, each in a task of its own.
    pub async fn consume_all<T, F>(&self, consume: impl Fn(Self, Batches) -> F) -> Result<Vec<T>>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let mut tasks = Vec::new();
        for partition in 0..self.input()?.output_partitioning().partition_count() {
            let run = Self { partition, ..self.clone() };
            let batches = run.read()?;
            tasks.push(joined(SpawnedTask::spawn(consume(run, batches))));
        }
        try_join_all(tasks).await
    }

    pub fn reserve(&self, name: &str, can_spill: bool) -> MemoryReservation {
        MemoryConsumer::new(name).with_can_spill(can_spill).register(self.context.memory_pool())
    }

    /// The size of the pool that all operators share.
    pub fn memory_limit(&self) -> usize {
        match self.context.memory_pool().memory_limit() {
            MemoryLimit::Finite(limit) => limit,
            MemoryLimit::Infinite | MemoryLimit::Unknown => usize::MAX,
        }
    }

    /// Cancelled when the statement's stream is dropped.
    pub fn ending(&self) -> CancellationToken {
        self.context
            .session_config()
            .get_extension::<CancellationToken>()
            .as_deref()
            .cloned()
            .unwrap_or_default()
    }

    /// The same run, over another input.
    pub fn over(&self, input: Arc<dyn ExecutionPlan>) -> Self {
        Self { input: Some(input), ..self.clone() }
    }
}

/// Waits for a task, and passes its panic on.
pub async fn joined<T: 'static>(task: SpawnedTask<Result<T>>) -> Result<T> {
    task.join_unwind().await.map_err(|_| error!(AdminShutdown, "the server is shutting down"))?
}

/// Work that all partitions of an operator wait for, and that is done once.
pub struct Barrier<T>(Arc<OnceLock<Outcome<T>>>);

type Outcome<T> = Shared<BoxFuture<'static, Result<Arc<T>>>>;

impl<T: Send + Sync + 'static> Barrier<T> {
    /// Gives the batches that `then` makes from the outcome of `work`.
    ///
    /// The work holds its operator, and so this barrier. Nothing but `ending` would ever drop it.
    pub fn then(
        &self,
        ending: CancellationToken,
        work: impl Future<Output = Result<T>> + Send + 'static,
        then: impl FnOnce(Arc<T>) -> Batches + Send + 'static,
    ) -> Batches {
        let work = ending.run_until_cancelled_owned(work).map(|outcome| {
            outcome
                .unwrap_or_else(|| Err(error!(QueryCanceled, "the statement has ended")))
                .map(Arc::new)
        });
        let started = Arc::clone(&self.0);
        let outcome = async move {
            started.get_or_init(|| joined(SpawnedTask::spawn(work)).boxed().shared()).clone().await
        };
        outcome.map(|outcome| outcome.map(then)).into_stream().try_flatten().boxed()
    }
}

impl<T> Default for Barrier<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T> Debug for Barrier<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Barrier")
    }
}

/// Streams batches that take real work to make. It gives way before each, so that other queries
/// get their turn and a cancel takes effect.
pub fn politely(batches: impl Iterator<Item = Result<RecordBatch>> + Send + 'static) -> Batches {
    futures::stream::unfold((batches, false), |(mut batches, started)| async move {
        if started {
            tokio::task::yield_now().await;
        }
        Some((batches.next()?, (batches, true)))
    })
    .boxed()
}

/// A batch that may have no columns.
pub fn batch_of(schema: &SchemaRef, arrays: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    Ok(RecordBatch::try_new_with_options(
        schema.clone(),
        arrays,
        &RecordBatchOptions::new().with_row_count(Some(rows)),
    )?)
}

pub fn evaluated(exprs: &[Arc<dyn PhysicalExpr>], batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
    exprs.iter().map(|expr| Ok(expr.evaluate(batch)?.into_array(batch.num_rows())?)).collect()
}

pub fn with_column(
    schema: &SchemaRef,
    batch: &RecordBatch,
    added: ArrayRef,
) -> Result<RecordBatch> {
    batch_of(schema, batch.columns().iter().cloned().chain([added]).collect(), batch.num_rows())
}

pub fn columns_at(batch: &RecordBatch, indices: &[usize]) -> Vec<ArrayRef> {
    indices.iter().map(|&index| batch.column(index).clone()).collect()
}

/// Whether the memory of this one operator, skep's or DataFusion's, grows with its input.
pub fn holds_rows(exec: &Arc<dyn ExecutionPlan>) -> bool {
    exec.downcast_ref().is_some_and(|exec: &OperatorExec| exec.operator.holds_rows())
        || exec.downcast_ref().is_some_and(|exec: &AggregateExec| !exec.group_expr().is_empty())
        || exec.is::<SortExec>()
        || exec.is::<NestedLoopJoinExec>()
        || exec.is::<BoundedWindowAggExec>()
}

#[derive(Clone, Debug)]
struct OperatorExec {
    name: &'static str,
    operator: Arc<dyn Operator>,
    input: Option<Arc<dyn ExecutionPlan>>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl DisplayAs for OperatorExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for OperatorExec {
    fn name(&self) -> &str {
        self.name
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        InputDistributionRequirements::new(
            self.children().iter().map(|_| self.operator.distribution()).collect(),
        )
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.operator.side_input().into_iter().chain(&self.input).collect()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> EngineResult<TreeNodeRecursion>,
    ) -> EngineResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> EngineResult<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self { input: children.pop(), ..Self::clone(&self) }))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> EngineResult<SendableRecordBatchStream> {
        let run = Run {
            partition,
            schema: self.schema(),
            context,
            metrics: self.metrics.clone(),
            input: self.input.clone(),
        };
        let baseline = BaselineMetrics::new(&self.metrics, partition);
        let batches = self
            .operator
            .clone()
            .execute(run)?
            .inspect_ok(move |batch| baseline.record_output(batch.num_rows()));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches.map_err(Error::into))))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}
