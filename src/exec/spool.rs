//! Runs a plan once for several consumers, as a multi-insert needs.
//!
//! The rows are held in memory while they fit and on disk after that. Each replay has the plan's
//! partitions, in their order.

use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use datafusion::execution::SpillFile;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_plan::metrics::SpillMetrics;
use datafusion::physical_plan::spill::get_record_batch_memory_size;
use datafusion::physical_plan::{ExecutionPlan, SpillManager};
use futures::{StreamExt, TryStreamExt, stream};

use super::operator::{Barrier, politely};
use super::{Batches, Operator, Run, batch_of, columns_at};
use crate::error;
use crate::error::Result;

#[derive(Debug, Default)]
pub struct Spool {
    /// Set once all consumers have said which columns they need.
    pub source: OnceLock<Arc<dyn ExecutionPlan>>,
    held: Barrier<Vec<Held>>,
}

/// One partition of the source.
struct Held {
    batches: Vec<RecordBatch>,
    rest: Option<Arc<dyn SpillFile>>,
    spills: SpillManager,
    _memory: MemoryReservation,
}

#[derive(Debug)]
pub struct ReplayExec {
    pub spool: Arc<Spool>,
    /// The source's name for each output column.
    pub columns: Vec<String>,
    pub partitions: usize,
}

impl Operator for ReplayExec {
    fn holds_rows(&self) -> bool {
        true
    }

    fn execute(self: Arc<Self>, run: Run) -> Result<Batches> {
        let source = self
            .spool
            .source
            .get()
            .ok_or_else(|| error!(Internal, "a shared plan was never built"))?;
        let columns = self
            .columns
            .iter()
            .map(|name| source.schema().index_of(name))
            .collect::<Result<Vec<_>, _>>()?;
        let (filler, partitions) = (run.over(source.clone()), self.partitions);
        Ok(self.spool.held.then(
            run.ending(),
            async move { filler.consume_all(hold).await },
            move |held| {
                let mine = (run.partition..held.len()).step_by(partitions);
                let batches =
                    stream::iter(mine).map(move |partition| held[partition].replay()).try_flatten();
                let pick = move |batch: RecordBatch| {
                    batch_of(&run.schema, columns_at(&batch, &columns), batch.num_rows())
                };
                batches.map(move |batch| batch.and_then(&pick)).boxed()
            },
        ))
    }
}

async fn hold(run: Run, mut input: Batches) -> Result<Held> {
    let memory = run.reserve("shared rows", true);
    let metrics = SpillMetrics::new(&run.metrics, run.partition);
    let spills = SpillManager::new(run.context.runtime_env(), metrics, run.input()?.schema());
    let (mut batches, mut rest) = (Vec::new(), None);
    while let Some(batch) = input.try_next().await? {
        // Half of the share is left for the consumers, which cannot make this operator spill.
        let size = get_record_batch_memory_size(&batch);
        if rest.is_none() && memory.try_grow(memory.size() + 2 * size).is_ok() {
            memory.resize(memory.size() / 2);
            batches.push(batch);
            continue;
        }
        let file = match &mut rest {
            Some(file) => file,
            None => rest.insert(spills.create_in_progress_file("shared rows")?),
        };
        file.append_batch(&batch)?;
    }
    let rest = rest.map(|mut file| file.finish()).transpose()?.flatten();
    Ok(Held { batches, rest, spills, _memory: memory })
}

impl Held {
    fn replay(&self) -> Result<Batches> {
        let rest = self
            .rest
            .clone()
            .map(|file| self.spills.read_spill_as_stream(file, None))
            .transpose()?;
        Ok(politely(self.batches.clone().into_iter().map(Ok))
            .chain(stream::iter(rest).flatten().err_into())
            .boxed())
    }
}
