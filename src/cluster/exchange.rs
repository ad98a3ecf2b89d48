//! Where rows pass from the tasks of one stage to those of the next.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use datafusion::execution::TaskContext;
use datafusion::physical_expr::Partitioning;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::{StreamExt, TryFutureExt};
use serde::{Deserialize, Serialize};
use tokio::sync::SetOnce;

use super::Route;
use super::protocol::from_exchange;
use super::route::{RouteExec, TICKET};
use crate::error::Result;
use crate::exec::{Batches, Operator, Run, batch_of};

/// The tasks of a stage that has one on each worker, and which of them this process runs.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Tasks {
    pub count: usize,
    pub own: usize,
}

impl Tasks {
    pub const ALONE: Self = Self { count: 1, own: 0 };
}

/// A stage ends in an exchange, and starts at those of other stages.
#[derive(Clone, Debug)]
pub struct Stage {
    pub output: Arc<Exchange>,
    /// The numbers of the stages that it reads.
    pub inputs: Vec<usize>,
}

pub struct Exchange {
    /// What each sending task runs.
    pub sender: Arc<dyn ExecutionPlan>,
    pub(super) senders: usize,
    pub(super) delivery: Delivery,
    schema: SchemaRef,
    /// The network input of the receiving task, once that has arrived.
    inlet: SetOnce<(Arc<dyn ExecutionPlan>, Arc<TaskContext>)>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Delivery {
    /// To so many tasks, of so many partitions each.
    Shuffle { tasks: usize, partitions: usize },
    /// To one task, with a partition for each sender. Each keeps its order.
    Gather,
}

impl Exchange {
    pub fn shuffle(
        input: Arc<dyn ExecutionPlan>,
        senders: usize,
        route: Route,
        tasks: usize,
        partitions: usize,
    ) -> Result<Arc<Self>> {
        let (schema, router) = (input.schema(), RouteExec::new(route, tasks, partitions)?);
        let sender = router.plan_adding(input, TICKET, DataType::UInt16);
        let delivery = Delivery::Shuffle { tasks, partitions };
        Ok(Arc::new(Self { sender, senders, delivery, schema, inlet: SetOnce::new() }))
    }

    pub fn gather(input: Arc<dyn ExecutionPlan>, senders: usize) -> Arc<Self> {
        let (schema, delivery) = (input.schema(), Delivery::Gather);
        let sender = match input.output_partitioning().partition_count() {
            1 => input,
            _ => Arc::new(CoalescePartitionsExec::new(input)),
        };
        Arc::new(Self { sender, senders, delivery, schema, inlet: SetOnce::new() })
    }

    /// The rows that arrive, as a plan.
    pub fn receiver(self: &Arc<Self>) -> Arc<dyn ExecutionPlan> {
        let partitions = match self.delivery {
            Delivery::Shuffle { partitions, .. } => partitions,
            Delivery::Gather => self.senders,
        };
        ReceiveExec(Arc::clone(self)).plan(None, self.schema.clone(), partitions)
    }

    /// The bytes that have come to this process over the network.
    pub fn bytes_received(&self) -> usize {
        let metrics = self.inlet.get().and_then(|(inlet, _)| inlet.metrics()).unwrap_or_default();
        let values = metrics.iter().map(|metric| metric.value());
        values.filter(|value| value.name() == "bytes_transferred").map(|it| it.as_usize()).sum()
    }

    pub(super) fn plug_in(&self, inlet: Arc<dyn ExecutionPlan>, context: Arc<TaskContext>) {
        // A task is sent once, so nothing is there yet.
        let _ = self.inlet.set((inlet, context));
    }

    /// How a sender's rows are divided into `partitions`.
    pub(super) fn by_ticket(&self, partitions: usize) -> Partitioning {
        let ticket = Column::new(TICKET, self.schema.fields().len());
        Partitioning::Hash(vec![Arc::new(ticket)], partitions)
    }
}

impl fmt::Debug for Exchange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.delivery.fmt(f)
    }
}

/// Gives the rows that an exchange sends to this task, without their tickets.
#[derive(Debug)]
struct ReceiveExec(Arc<Exchange>);

impl Operator for ReceiveExec {
    fn execute(self: Arc<Self>, run: Run) -> Result<Batches> {
        let batches = async move {
            let (inlet, context) = self.0.inlet.wait().await;
            Ok(inlet.execute(run.partition, Arc::clone(context))?.map(move |batch| {
                let batch = batch.map_err(from_exchange)?;
                let columns = batch.columns()[..run.schema.fields().len()].to_vec();
                batch_of(&run.schema, columns, batch.num_rows())
            }))
        };
        Ok(batches.try_flatten_stream().boxed())
    }
}
