//! Divides rows into parts, with equal keys in the same part. What does not fit in memory goes to
//! disk.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::ExecutionPlan;
use foldhash::quality::FixedState;
use parking_lot::Mutex;

use super::feed::feed;
use super::keys::{KeyColumn, read_length, write_length};
use super::operator::politely;
use super::rows::RowCodec;
use super::spill::SpillFile;
use super::{Run, batch_of};
use crate::error;
use crate::error::Result;

const PARTS: usize = 64;
/// How much of a part is stored, and later read, at a time.
const CHUNK_BYTES: usize = 128 << 10;

/// The rows of one partition.
pub struct Scatter {
    schema: SchemaRef,
    codec: RowCodec,
    keys: Vec<Arc<dyn PhysicalExpr>>,
    hasher: FixedState,
    /// The chunk of each part that is being filled: packed rows, each after its length.
    open: Vec<Vec<u8>>,
    full: Vec<Mutex<Vec<Chunk>>>,
    bytes: usize,
    memory: MemoryReservation,
    spill: Option<Arc<SpillFile>>,
    run: Run,
}

enum Chunk {
    Memory(Vec<u8>),
    Disk(Arc<SpillFile>, Range<u64>),
}

impl Scatter {
    /// Each `seed` divides keys differently, so that a part can be scattered again.
    pub fn new(
        run: &Run,
        schema: SchemaRef,
        keys: Vec<Arc<dyn PhysicalExpr>>,
        seed: u64,
    ) -> Result<Self> {
        Ok(Self {
            codec: RowCodec::new(schema.fields().iter().map(|field| field.data_type()))?,
            schema,
            keys,
            hasher: FixedState::with_seed(seed),
            open: vec![Vec::new(); PARTS],
            full: (0..PARTS).map(|_| Mutex::default()).collect(),
            bytes: 0,
            memory: run.reserve("scattered rows", true),
            spill: None,
            run: run.clone(),
        })
    }

    pub fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        let keys = self
            .keys
            .iter()
            .map(|key| KeyColumn::new(&key.evaluate(batch)?.into_array(batch.num_rows())?, None));
        let (keys, packer) =
            (keys.collect::<Result<Vec<_>>>()?, self.codec.packer(batch.columns())?);
        // Bytes are read back only once the whole batch is written, which the processor prefers.
        let (mut bytes, mut ends) = (Vec::new(), Vec::with_capacity(batch.num_rows()));
        for row in 0..batch.num_rows() {
            keys.iter().for_each(|key| key.write(row, &mut bytes));
            let key_end = bytes.len();
            packer.write(row, &mut bytes);
            ends.push((key_end, bytes.len()));
        }
        let mut start = 0;
        for (key_end, end) in ends {
            let part = self.hasher.hash_one(&bytes[start..key_end]) as usize % PARTS;
            if self.open[part].len() + end - key_end + size_of::<u64>() > CHUNK_BYTES {
                self.store(part, CHUNK_BYTES)?;
            }
            write_length(end - key_end, &mut self.open[part]);
            self.open[part].extend_from_slice(&bytes[key_end..end]);
            start = end;
        }
        Ok(())
    }

    /// Ends the open chunk of `part`, and starts one with `capacity`.
    fn store(&mut self, part: usize, capacity: usize) -> Result<()> {
        let chunk = std::mem::replace(&mut self.open[part], Vec::with_capacity(capacity));
        self.bytes += chunk.len();
        let chunk = if chunk.is_empty() {
            return Ok(());
        } else if self.spill.is_none() && self.memory.try_grow(chunk.len()).is_ok() {
            Chunk::Memory(chunk)
        } else {
            let file = match &self.spill {
                Some(file) => file,
                None => self.spill.insert(SpillFile::create(&self.run)?),
            };
            Chunk::Disk(file.clone(), file.append(std::iter::once(chunk.as_slice()))?)
        };
        self.full[part].get_mut().push(chunk);
        Ok(())
    }

    /// Sends all rows to disk, for a consumer that needs the memory more.
    pub fn on_disk(self) -> Result<Self> {
        Ok(Self { spill: Some(SpillFile::create(&self.run)?), ..self })
    }

    fn read(&self, chunk: Chunk) -> Result<RecordBatch> {
        let bytes = match chunk {
            Chunk::Memory(bytes) => {
                self.memory.shrink(bytes.len());
                bytes
            }
            Chunk::Disk(file, range) => file.read(&range)?,
        };
        let (mut unpacker, mut at, mut rows) = (self.codec.unpacker(0, 0), 0, 0);
        while at < bytes.len() {
            let length = read_length(&bytes, &mut at);
            unpacker.push(&bytes[at..at + length]);
            (at, rows) = (at + length, rows + 1);
        }
        batch_of(&self.schema, unpacker.finish()?, rows)
    }
}

/// The rows of all partitions.
pub struct Scattered {
    schema: SchemaRef,
    scatters: Arc<[Scatter]>,
    /// The parts that nobody has asked for yet.
    left: Mutex<Range<usize>>,
    parts_at_a_time: usize,
}

impl Scattered {
    pub fn new(mut scatters: Vec<Scatter>) -> Result<Self> {
        for scatter in &mut scatters {
            (0..PARTS).try_for_each(|part| scatter.store(part, 0))?;
        }
        let schema = scatters
            .first()
            .ok_or_else(|| error!(Internal, "an input has no partitions"))?
            .schema
            .clone();
        let bytes: usize = scatters.iter().map(|scatter| scatter.bytes).sum();
        let parts_at_a_time = (PARTS * CHUNK_BYTES / bytes.max(1)).clamp(1, PARTS);
        Ok(Self { schema, scatters: scatters.into(), left: Mutex::new(0..PARTS), parts_at_a_time })
    }

    /// The next part to work on, or the next few if they are tiny.
    pub fn next_parts(&self) -> Option<Range<usize>> {
        let mut left = self.left.lock();
        let parts = left.start..left.end.min(left.start + self.parts_at_a_time);
        left.start = parts.end;
        (!parts.is_empty()).then_some(parts)
    }

    /// The rows of `parts`, as a plan of one partition.
    pub fn take(&self, parts: Range<usize>) -> Arc<dyn ExecutionPlan> {
        let scatters = self.scatters.clone();
        let batches =
            itertools::iproduct!(0..scatters.len(), parts).flat_map(move |(number, part)| {
                let (scatters, chunks) =
                    (scatters.clone(), std::mem::take(&mut *scatters[number].full[part].lock()));
                chunks.into_iter().map(move |chunk| scatters[number].read(chunk))
            });
        feed(self.schema.clone(), politely(batches))
    }
}
