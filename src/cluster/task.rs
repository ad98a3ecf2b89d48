//! A stage as `datafusion-distributed` sees it: one node over its network inputs.

use std::collections::HashMap;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Weak};

use datafusion::common::runtime::SpawnedTask;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result as EngineResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, Partitioning, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties,
};
use datafusion_distributed::{
    self as distributed, NetworkBoundary, NetworkCoalesceExec, NetworkShuffleExec,
};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use futures::{FutureExt, StreamExt, stream};
use itertools::Itertools;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use uuid::Uuid;

use super::exchange::Delivery;
use super::protocol::seal;
use super::{Stage, Work};
use crate::error::{Code, Error, Result};
use crate::exec::{Batches, Operator, Run};
use crate::{bail, error};

/// The statements that a worker is running, by the ids of their attempts.
pub type Running = Arc<Mutex<HashMap<Uuid, Arc<Work>>>>;

/// The network input that gives the rows of stage `number`, with all that lies below it.
#[recursive::recursive]
pub fn boundary(id: Uuid, stages: &[Stage], number: usize) -> Result<Arc<dyn ExecutionPlan>> {
    let Stage { output, inputs } = &stages[number];
    let inputs = inputs.iter().map(|&input| boundary(id, stages, input)).try_collect()?;
    let properties = Arc::new(PlanProperties::new(
        EquivalenceProperties::new(output.sender.schema()),
        Partitioning::UnknownPartitioning(output.sender.output_partitioning().partition_count()),
        EmissionType::Both,
        Boundedness::Bounded,
    ));
    let stage = Arc::new(StageExec { id, number, inputs, properties });
    let boundary: Arc<dyn NetworkBoundary> = match output.delivery {
        Delivery::Gather => Arc::new(NetworkCoalesceExec::try_new(stage, output.senders, 1)?),
        Delivery::Shuffle { partitions, .. } => {
            let divided = RepartitionExec::try_new(stage, output.by_ticket(partitions))?;
            Arc::new(NetworkShuffleExec::try_new(Arc::new(divided), output.senders)?)
        }
    };
    let mut named = boundary.input_stage().clone();
    if let distributed::Stage::Local(stage) = &mut named {
        (stage.query_id, stage.num) = (id, number);
    }
    Ok(boundary.with_input_stage(named)?)
}

/// Names a stage. It is only ever encoded, and arrives as a [`TaskExec`].
#[derive(Clone, Debug)]
struct StageExec {
    id: Uuid,
    number: usize,
    inputs: Vec<Arc<dyn ExecutionPlan>>,
    properties: Arc<PlanProperties>,
}

impl DisplayAs for StageExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for StageExec {
    fn name(&self) -> &'static str {
        "StageExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.inputs.iter().collect()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> EngineResult<TreeNodeRecursion>,
    ) -> EngineResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        inputs: Vec<Arc<dyn ExecutionPlan>>,
    ) -> EngineResult<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self { inputs, ..Self::clone(&self) }))
    }

    fn execute(&self, _: usize, _: Arc<TaskContext>) -> EngineResult<SendableRecordBatchStream> {
        bail!(Internal, "a stage runs only on a worker")
    }
}

/// On the coordinator, nothing is running.
#[derive(Default)]
pub struct TaskCodec(pub Running);

impl fmt::Debug for TaskCodec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("TaskCodec")
    }
}

impl PhysicalExtensionCodec for TaskCodec {
    fn try_encode(
        &self,
        node: Arc<dyn ExecutionPlan>,
        bytes: &mut Vec<u8>,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> EngineResult<()> {
        let Some(StageExec { id, number, .. }) = node.downcast_ref() else {
            bail!(Internal, "{} is not a stage", node.name())
        };
        Ok(serde_json::to_writer(bytes, &(id.as_u128(), number)).map_err(std::io::Error::from)?)
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        inlets: &[Arc<dyn ExecutionPlan>],
        context: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> EngineResult<Arc<dyn ExecutionPlan>> {
        let (id, number) = serde_json::from_slice(bytes).map_err(std::io::Error::from)?;
        let work = self.0.lock().get(&Uuid::from_u128(id)).cloned().ok_or_else(ended)?;
        let stage: Option<&Stage> = work.stages.get::<usize>(number);
        let Some(stage) = stage.filter(|stage| stage.inputs.len() == inlets.len()) else {
            bail!(Internal, "a worker's stages differ from the coordinator's")
        };
        let context = TaskContext::default()
            .with_session_config(context.session_config().clone())
            .with_runtime(work.context.runtime_env());
        let context = Arc::new(context);
        for (&input, inlet) in stage.inputs.iter().zip(inlets) {
            work.stages[input].output.plug_in(Arc::clone(inlet), Arc::clone(&context));
        }
        let (sender, task) =
            (&stage.output.sender, TaskExec { work: Arc::downgrade(&work), number });
        Ok(task.plan(None, sender.schema(), sender.output_partitioning().partition_count()))
    }
}

/// Runs a stage of a statement. The library may keep a task long after its statement has ended,
/// so this holds none of the statement's memory.
#[derive(Debug)]
struct TaskExec {
    work: Weak<Work>,
    number: usize,
}

impl Operator for TaskExec {
    fn execute(self: Arc<Self>, run: Run) -> Result<Batches> {
        let work = self.work.upgrade().ok_or_else(ended)?;
        let (plan, context) =
            (work.stages[self.number].output.sender.clone(), work.context.clone());
        let (sender, receiver) = mpsc::channel(1);
        let pump = async move {
            let mut batches = plan.execute(run.partition, context)?;
            while let Some(batch) = batches.next().await {
                sender.send(batch?).await.map_err(|_| ended())?;
            }
            Ok(())
        };
        let pump =
            work.ending.clone().run_until_cancelled_owned(AssertUnwindSafe(pump).catch_unwind());
        // The rows may end only when the pump has: a stream that just stopped would look whole.
        let next = |(mut receiver, pump): (mpsc::Receiver<_>, SpawnedTask<_>)| async move {
            if let Some(batch) = receiver.recv().await {
                return Ok(Some((batch, (receiver, pump))));
            }
            match pump.join().await {
                Ok(Some(Ok(outcome))) => Result::map(outcome, |()| None),
                Ok(Some(Err(_))) => bail!(Internal, "a worker has met a bug; its log says which"),
                Ok(None) | Err(_) => Err(ended()),
            }
        };
        let batches = stream::try_unfold((receiver, SpawnedTask::spawn(pump)), next);
        Ok(batches.map(|batch| batch.map_err(|error| seal(&advised(error)))).boxed())
    }
}

fn ended() -> Error {
    error!(SystemError, "a worker has given up the statement")
}

fn advised(error: Error) -> Error {
    if error.code() == Code::UndefinedFile && error.remedy().is_none() {
        return error
            .hint("Every worker must see the server's files at the same paths. SET skep.distribute=never uses none.");
    }
    error
}
