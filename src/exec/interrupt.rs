//! Lets a cancel stop DataFusion's joins, and other queries run beside them.
//!
//! A join can make millions of batches from one batch of input, and never give way. With a filter
//! that few pairs pass, it can even work for minutes between two batches. Rows, partitions and
//! order pass through unchanged.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::RecordBatch;
use arrow::datatypes::{FieldRef, Schema};
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::Result as EngineResult;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::PhysicalExpr;
use futures::StreamExt;
use futures::stream::try_unfold;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::operator::{Batches, Operator, Run, joined};
use crate::error;
use crate::error::Result;

/// Stands directly above a join.
#[derive(Debug, Default)]
pub struct InterruptExec {
    /// How many partitions are being read, if the join has a filter that looks.
    readers: Option<Arc<AtomicUsize>>,
}

impl InterruptExec {
    /// Makes the join's filter fail once nobody waits for the join.
    pub fn watch(&mut self, filter: Arc<dyn PhysicalExpr>) -> Arc<dyn PhysicalExpr> {
        Arc::new(Watched { filter, readers: Arc::clone(self.readers.get_or_insert_default()) })
    }
}

impl Operator for InterruptExec {
    fn execute(self: Arc<Self>, run: Run) -> Result<Batches> {
        let Some(readers) = &self.readers else {
            let give_way = |batch| async {
                tokio::task::yield_now().await;
                batch
            };
            return Ok(run.read()?.then(give_way).boxed());
        };
        let step = |(batches, reader)| async move {
            let (batch, batches) = next_on_own_thread(batches).await?;
            Ok(batch.map(|batch| (batch, (batches, reader))))
        };
        Ok(try_unfold((run.read()?, Reader::new(readers)), step).boxed())
    }
}

/// Keeps the workers free, among other things to drop this stream when its query is cancelled.
async fn next_on_own_thread(mut batches: Batches) -> Result<(Option<RecordBatch>, Batches)> {
    let (_waiting, abandoned) = oneshot::channel::<()>();
    let next = async move {
        let batch = tokio::select! {
            batch = batches.next() => batch.transpose()?,
            _ = abandoned => None,
        };
        Ok((batch, batches))
    };
    joined(SpawnedTask::spawn_blocking(move || Handle::current().block_on(next))).await
}

struct Reader(Arc<AtomicUsize>);

impl Reader {
    fn new(readers: &Arc<AtomicUsize>) -> Self {
        readers.fetch_add(1, Ordering::Relaxed);
        Self(Arc::clone(readers))
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

#[derive(Debug)]
struct Watched {
    filter: Arc<dyn PhysicalExpr>,
    readers: Arc<AtomicUsize>,
}

impl PhysicalExpr for Watched {
    fn evaluate(&self, batch: &RecordBatch) -> EngineResult<ColumnarValue> {
        if self.readers.load(Ordering::Relaxed) == 0 {
            return Err(error!(QueryCanceled, "the join was abandoned").into());
        }
        self.filter.evaluate(batch)
    }

    fn return_field(&self, schema: &Schema) -> EngineResult<FieldRef> {
        self.filter.return_field(schema)
    }

    fn children(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        vec![&self.filter]
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn PhysicalExpr>>,
    ) -> EngineResult<Arc<dyn PhysicalExpr>> {
        let filter = children.pop().unwrap_or_else(|| Arc::clone(&self.filter));
        Ok(Arc::new(Self { filter, readers: Arc::clone(&self.readers) }))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.filter.fmt_sql(f)
    }
}

impl fmt::Display for Watched {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.filter.fmt(f)
    }
}

impl PartialEq for Watched {
    fn eq(&self, other: &Self) -> bool {
        *self.filter == *other.filter
    }
}

impl Eq for Watched {}

impl Hash for Watched {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.filter.hash(state);
    }
}
