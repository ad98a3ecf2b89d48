//! Divides rows into parts, with equal keys in the same part. What does not fit in memory goes to
//! disk.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::ExecutionPlan;
use foldhash::quality::FixedState;
use parking_lot::Mutex;

use super::feed::feed;
use super::fixed_rows::FixedRows;
use super::keys::{hashes_of, read_length, write_length};
use super::operator::politely;
use super::rows::RowCodec;
use super::spill::SpillFile;
use super::{Run, batch_of, evaluated};
use crate::error;
use crate::error::Result;
use crate::types::short;

const PARTS: usize = 64;
/// How much of a part is stored, and later read, at a time.
const CHUNK_BYTES: usize = 128 << 10;

/// The rows of one partition.
pub struct Scatter {
    schema: SchemaRef,
    codec: Codec,
    keys: Vec<Arc<dyn PhysicalExpr>>,
    hasher: FixedState,
    /// The chunk of each part that is being filled.
    open: Vec<Vec<u8>>,
    full: Vec<Mutex<Vec<Chunk>>>,
    bytes: usize,
    memory: MemoryReservation,
    /// No chunk stays in memory once the whole pool holds this much.
    ceiling: usize,
    spill: Option<Arc<SpillFile>>,
    run: Run,
}

enum Codec {
    Fixed(FixedRows),
    /// Each row follows its length.
    Varying(RowCodec),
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
        let types = schema.fields().iter().map(|field| field.data_type());
        let codec = match !schema.fields().is_empty() && types.clone().all(DataType::is_primitive) {
            true => Codec::Fixed(FixedRows::new(types)),
            false => Codec::Varying(RowCodec::new(types)?),
        };
        Ok(Self {
            codec,
            schema,
            keys,
            hasher: FixedState::with_seed(seed),
            open: vec![Vec::new(); PARTS],
            full: (0..PARTS).map(|_| Mutex::default()).collect(),
            bytes: 0,
            memory: run.reserve("scattered rows", true),
            ceiling: usize::MAX,
            spill: None,
            run: run.clone(),
        })
    }

    pub fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        let (rows, hashes) = (batch.num_rows(), hashes_of(&evaluated(&self.keys, batch)?)?);
        // Bytes are read back only once the whole batch is written, which the processor prefers.
        match &self.codec {
            Codec::Fixed(layout) => {
                let (width, mut bytes) = (layout.width(), vec![0; rows * layout.width()]);
                layout.pack(batch.columns(), &mut bytes, width);
                for (row, hash) in hashes.into_iter().enumerate() {
                    short::append(
                        self.chunk_for(hash, width)?,
                        &bytes,
                        row * width..(row + 1) * width,
                    );
                }
            }
            Codec::Varying(codec) => {
                let (packer, mut bytes) = (codec.packer(batch.columns())?, Vec::new());
                let end = |row| {
                    packer.write(row, &mut bytes);
                    bytes.len()
                };
                let ends: Vec<_> = std::iter::once(0).chain((0..rows).map(end)).collect();
                for (&[start, end], hash) in ends.array_windows().zip(hashes) {
                    let chunk = self.chunk_for(hash, end - start + size_of::<u64>())?;
                    write_length(end - start, chunk);
                    short::append(chunk, &bytes, start..end);
                }
            }
        }
        Ok(())
    }

    /// The open chunk of a key's part, which is a new one if the last had no room for `bytes`.
    #[inline(always)]
    fn chunk_for(&mut self, hash: u64, bytes: usize) -> Result<&mut Vec<u8>> {
        let part = self.hasher.hash_one(hash) as usize % PARTS;
        if self.open[part].len() + bytes + short::SLACK > CHUNK_BYTES {
            self.store(part, CHUNK_BYTES)?;
        }
        Ok(&mut self.open[part])
    }

    /// Ends the open chunk of `part`, and starts one with `capacity`.
    fn store(&mut self, part: usize, capacity: usize) -> Result<()> {
        let chunk = std::mem::replace(&mut self.open[part], Vec::with_capacity(capacity));
        self.bytes += chunk.len();
        let chunk = if chunk.is_empty() {
            return Ok(());
        } else if self.spill.is_none()
            && self.run.context.memory_pool().reserved() < self.ceiling
            && self.memory.try_grow(chunk.len()).is_ok()
        {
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

    /// Leaves three quarters of the pool to a consumer that needs the memory more.
    #[must_use]
    pub fn sparingly(self) -> Self {
        Self { ceiling: self.run.memory_limit() / 4, ..self }
    }

    fn read(&self, chunk: Chunk) -> Result<RecordBatch> {
        let bytes = match chunk {
            Chunk::Memory(bytes) => {
                self.memory.shrink(bytes.len());
                bytes
            }
            Chunk::Disk(file, range) => file.read(&range)?,
        };
        let codec = match &self.codec {
            Codec::Fixed(layout) => {
                let arrays = layout.unpack(&bytes, layout.width())?;
                return batch_of(&self.schema, arrays, bytes.len() / layout.width());
            }
            Codec::Varying(codec) => codec,
        };
        let (mut unpacker, mut at, mut rows) = (codec.unpacker(0, 0), 0, 0);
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
