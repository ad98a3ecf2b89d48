//! Reads one partition of a join's held side: into memory while it fits, and otherwise into parts.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::BatchCoalescer;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::spill::get_record_batch_memory_size;
use futures::TryStreamExt;

use crate::error;
use crate::error::Result;
use crate::exec::scatter::Scatter;
use crate::exec::{Batches, Run};
use crate::formats::BATCH_ROWS;

/// What the hash table takes for each row.
const TABLE_BYTES_PER_ROW: usize = 32;
/// A side this small is held whatever the pool says, since scattering it would take more.
const ALWAYS_HELD_BYTES: usize = 1 << 20;
/// Rows that are still together after this many scatterings have one key.
const MAX_DEPTH: u64 = 3;

pub struct Held {
    batches: Vec<RecordBatch>,
    memory: MemoryReservation,
    scatter: Option<Scatter>,
    keys: Vec<Arc<dyn PhysicalExpr>>,
    depth: u64,
    /// How many rows all partitions are known to bring, roughly.
    expected_rows: usize,
    run: Run,
}

pub async fn hold(
    run: Run,
    mut input: Batches,
    keys: Vec<Arc<dyn PhysicalExpr>>,
    depth: u64,
    expected_rows: usize,
) -> Result<Held> {
    // Coalescing also lets go of the buffers that filtered strings still point into.
    let mut coalescer = BatchCoalescer::new(run.input()?.schema(), BATCH_ROWS);
    let mut held = Held {
        batches: Vec::new(),
        memory: run.reserve("join", false),
        scatter: None,
        keys,
        depth,
        expected_rows,
        run,
    };
    let mut has_ended = false;
    while !has_ended {
        match input.try_next().await? {
            Some(batch) => coalescer.push_batch(batch)?,
            None => has_ended = coalescer.finish_buffered_batch().map(|()| true)?,
        }
        while let Some(batch) = coalescer.next_completed_batch() {
            held.add(batch)?;
        }
    }
    Ok(held)
}

impl Held {
    pub fn is_in_memory(&self) -> bool {
        self.scatter.is_none()
    }

    pub fn batches(&self) -> &[RecordBatch] {
        &self.batches
    }

    pub fn into_scatter(mut self) -> Result<Scatter> {
        self.spill()
    }

    fn add(&mut self, batch: RecordBatch) -> Result<()> {
        // The join copies the batches into one, and this memory cannot be given back until it ends.
        // So a third of the pool is left for the operators that can spill.
        let needed =
            2 * get_record_batch_memory_size(&batch) + batch.num_rows() * TABLE_BYTES_PER_ROW;
        let pool = self.run.context.memory_pool();
        // Memory that would be filled only to be scattered is better not touched at all.
        let rows = self.batches.len() * BATCH_ROWS + batch.num_rows();
        let foreseen = ((self.memory.size() + needed) / rows).saturating_mul(self.expected_rows);
        let has_room = foreseen.max(pool.reserved() + needed) <= self.run.memory_limit() / 3 * 2;
        self.batches.push(batch);
        if self.is_in_memory() && (has_room || self.memory.size() + needed <= ALWAYS_HELD_BYTES) {
            self.memory.grow(needed);
        } else if self.depth < MAX_DEPTH {
            self.scatter = Some(self.spill()?);
        } else if self.memory.try_grow(needed).is_err() {
            let cause = error!(OutOfMemory, "out of memory: the rows of one join key do not fit");
            return Err(cause.hint("Raise --memory-limit."));
        }
        Ok(())
    }

    fn spill(&mut self) -> Result<Scatter> {
        let mut scatter = match self.scatter.take() {
            Some(scatter) => scatter,
            None => {
                Scatter::new(&self.run, self.run.input()?.schema(), self.keys.clone(), self.depth)?
                    .sparingly()
            }
        };
        self.batches.drain(..).try_for_each(|batch| scatter.add(&batch))?;
        self.memory.free();
        Ok(scatter)
    }
}
