//! Writes one side of a join to disk in parts, with equal keys in the same part.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::ExecutionPlan;
use foldhash::quality::FixedState;

use super::matcher::feed;
use crate::error;
use crate::error::Result;
use crate::exec::keys::{KeyColumn, read_length, write_length};
use crate::exec::operator::politely;
use crate::exec::rows::RowCodec;
use crate::exec::spill::SpillFile;
use crate::exec::{Run, batch_of};

pub const PARTS: usize = 64;
/// How much of a part is written, and later read, at a time.
const CHUNK_BYTES: usize = 128 << 10;

pub struct Scatter {
    schema: SchemaRef,
    codec: RowCodec,
    keys: Vec<Arc<dyn PhysicalExpr>>,
    hasher: FixedState,
    file: Arc<SpillFile>,
    parts: Vec<Part>,
}

#[derive(Default)]
struct Part {
    /// Packed rows, each after its length.
    unwritten: Vec<u8>,
    written: Vec<Range<u64>>,
}

impl Scatter {
    /// Each `depth` divides keys differently, so that a part can be scattered again.
    pub fn new(run: &Run, keys: Vec<Arc<dyn PhysicalExpr>>, depth: u64) -> Result<Self> {
        let schema = run.input()?.schema();
        let codec = RowCodec::new(schema.fields().iter().map(|field| field.data_type()))?;
        let parts = (0..PARTS).map(|_| Part::default()).collect();
        Ok(Self {
            schema,
            codec,
            keys,
            hasher: FixedState::with_seed(depth),
            file: SpillFile::create(run)?,
            parts,
        })
    }

    pub fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        let keys = self
            .keys
            .iter()
            .map(|key| KeyColumn::new(&key.evaluate(batch)?.into_array(batch.num_rows())?, None));
        let (keys, packer) =
            (keys.collect::<Result<Vec<_>>>()?, self.codec.packer(batch.columns())?);
        let mut bytes = Vec::new();
        for row in 0..batch.num_rows() {
            bytes.clear();
            keys.iter().for_each(|key| key.write(row, &mut bytes));
            let part = &mut self.parts[self.hasher.hash_one(&bytes) as usize % PARTS];
            bytes.clear();
            packer.write(row, &mut bytes);
            write_length(bytes.len(), &mut part.unwritten);
            part.unwritten.extend_from_slice(&bytes);
            if part.unwritten.len() >= CHUNK_BYTES {
                part.write(&self.file)?;
            }
        }
        Ok(())
    }

    fn read(&self, range: &Range<u64>) -> Result<RecordBatch> {
        let bytes = self.file.read(range)?;
        let (mut unpacker, mut at, mut rows) = (self.codec.unpacker(0, 0), 0, 0);
        while at < bytes.len() {
            let length = read_length(&bytes, &mut at);
            unpacker.push(&bytes[at..at + length]);
            (at, rows) = (at + length, rows + 1);
        }
        batch_of(&self.schema, unpacker.finish()?, rows)
    }
}

impl Part {
    fn write(&mut self, file: &SpillFile) -> Result<()> {
        self.written.push(file.append(std::iter::once(self.unwritten.as_slice()))?);
        self.unwritten.clear();
        Ok(())
    }
}

/// All partitions of one side, on disk.
pub struct Scattered {
    schema: SchemaRef,
    scatters: Arc<[Scatter]>,
}

impl Scattered {
    pub fn new(mut scatters: Vec<Scatter>) -> Result<Self> {
        for Scatter { parts, file, .. } in &mut scatters {
            for part in parts.iter_mut().filter(|part| !part.unwritten.is_empty()) {
                part.write(file)?;
            }
            parts.iter_mut().for_each(|part| part.unwritten = Vec::new());
        }
        let schema = scatters
            .first()
            .ok_or_else(|| error!(Internal, "a join's side has no partitions"))?
            .schema
            .clone();
        Ok(Self { schema, scatters: scatters.into() })
    }

    pub fn part(&self, part: usize) -> Arc<dyn ExecutionPlan> {
        let scatters = self.scatters.clone();
        let chunks = scatters.iter().enumerate().flat_map(|(number, scatter)| {
            scatter.parts[part].written.iter().map(move |range| (number, range.clone()))
        });
        let batches = chunks
            .collect::<Vec<_>>()
            .into_iter()
            .map(move |(number, range)| scatters[number].read(&range));
        feed(self.schema.clone(), politely(batches))
    }
}
