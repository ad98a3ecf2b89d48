//! Makes the records of a [`FirstRowsExec`] where the rows are read, and packs them into a block
//! for each worker. Records are half the size of the columns, and cross the network in one piece.
//!
//! Needs nothing, and keeps the partitions. Each output row is a worker's number and a block. Equal
//! keys go to the same worker.

use std::sync::Arc;

use arrow::array::{BinaryViewBuilder, Int32Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use futures::{StreamExt, TryStreamExt, stream};

use super::FirstRowsExec;
use super::select::Selection;
use crate::error;
use crate::error::Result;
use crate::exec::record::Record;
use crate::exec::{Batches, Operator, Run, batch_of, worker_of};

/// The columns of a packed row.
pub const WORKER_COLUMN: usize = 0;
pub(super) const BLOCK_COLUMN: usize = 1;
/// A partition's blocks share about this much memory, within the limits of a block's size.
const OPEN_BYTES: usize = 4 << 20;
const BLOCK_BYTES: std::ops::RangeInclusive<usize> = 32 << 10..=512 << 10;
/// The most batches that go unweeded between two tries.
const LONGEST_PAUSE: usize = 64;

#[derive(Debug)]
pub struct PackExec {
    /// Says what the records hold, and which win. It is never run.
    pub first_rows: FirstRowsExec,
    pub workers: usize,
}

/// The blocks of one partition.
struct Packing {
    open: Vec<Vec<u8>>,
    full: Vec<(usize, Vec<u8>)>,
    block_bytes: usize,
}

/// Drops the records that lose within their own batch. That pays where keys are few or hot, and
/// elsewhere it is tried ever more rarely.
struct Weeding {
    selection: Selection,
    pause: usize,
    left: usize,
}

impl PackExec {
    pub fn schema() -> SchemaRef {
        let columns = [("worker", DataType::Int32), ("records", DataType::BinaryView)];
        Arc::new(Schema::new(columns.map(|(name, ty)| Field::new(name, ty, false)).to_vec()))
    }
}

impl Packing {
    #[inline(always)]
    fn push(&mut self, record: Record<'_>) {
        let worker = worker_of(record.hash(), self.open.len());
        let block = &mut self.open[worker];
        if block.capacity() - block.len() < record.bytes.len() {
            self.full
                .push((worker, std::mem::replace(block, Vec::with_capacity(self.block_bytes))));
        }
        block.extend_from_slice(record.bytes);
    }
}

impl Weeding {
    fn pass_on(&mut self, mut records: &[u8], rows: usize, packing: &mut Packing) {
        if self.left > 0 {
            self.left -= 1;
            while let Some(record) = Record::first(records) {
                packing.push(record);
                records = &records[record.bytes.len()..];
            }
            return;
        }
        let mut kept = 0;
        let keep = |record: Record<'_>, _| {
            kept += 1;
            packing.push(record);
        };
        self.selection.run(std::iter::once(records), |_| true, keep);
        self.pause = if kept <= rows / 4 * 3 { 0 } else { LONGEST_PAUSE.min(2 * self.pause + 1) };
        self.left = self.pause;
    }
}

impl Operator for PackExec {
    fn execute(self: Arc<Self>, run: Run) -> Result<Batches> {
        let block_bytes =
            (OPEN_BYTES / self.workers).clamp(*BLOCK_BYTES.start(), *BLOCK_BYTES.end());
        let mut packing =
            Packing { open: vec![Vec::new(); self.workers], full: Vec::new(), block_bytes };
        let mut weeding = Weeding { selection: self.first_rows.selection(), pause: 0, left: 0 };
        let (mut records, memory) = (Vec::new(), run.reserve("packed records", false));
        let input = run.read_to_end()?;
        let output = input.map(move |batch| -> Result<_> {
            match batch? {
                Some(batch) => {
                    records.clear();
                    self.first_rows.layout.write(&batch, &mut records)?;
                    weeding.pass_on(&records, batch.num_rows(), &mut packing);
                }
                None => packing.full.extend(packing.open.drain(..).enumerate()),
            }
            memory.resize(packing.open.iter().map(Vec::len).sum());
            let (blocks, schema) = (std::mem::take(&mut packing.full), run.schema.clone());
            let filled = blocks.into_iter().filter(|(_, block)| !block.is_empty());
            Ok(stream::iter(filled.map(move |(worker, block)| packed(&schema, worker, block))))
        });
        Ok(output.try_flatten().boxed())
    }
}

fn packed(schema: &SchemaRef, worker: usize, block: Vec<u8>) -> Result<RecordBatch> {
    let length = i32::try_from(block.len())
        .map_err(|_| error!(ProgramLimitExceeded, "a row is too large to send to a worker"))?;
    let mut blocks = BinaryViewBuilder::with_capacity(1);
    let buffer = blocks.append_block(block.into());
    blocks.try_append_view(buffer, 0, length.cast_unsigned())?;
    batch_of(
        schema,
        vec![Arc::new(Int32Array::from_value(worker as i32, 1)), Arc::new(blocks.finish())],
        1,
    )
}
