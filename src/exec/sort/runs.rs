//! Makes the sorted runs of one input partition.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use bytes::Bytes;
use datafusion::execution::memory_pool::MemoryReservation;

use crate::error::Result;
use crate::exec::Run;
use crate::exec::record::{Layout, Record};
use crate::exec::spill::SpillFile;
use crate::types::short;

/// A run is sorted while its records are still in the last level of cache.
const RUN_BYTES: usize = 16 << 20;
/// Runs are no shorter than this, however short memory is.
const MIN_RUN_BYTES: usize = 256 << 10;
/// A merge holds one block of each spilled run.
pub const BLOCK_BYTES: usize = 32 << 10;

pub struct Runs {
    pub sorted: Vec<SortedRun>,
    /// Records that are in no run yet.
    unsorted: Vec<u8>,
    working_memory: usize,
    memory: MemoryReservation,
    spill: Option<Arc<SpillFile>>,
    run: Run,
}

pub struct SortedRun {
    store: Store,
    pub blocks: Vec<Block>,
}

enum Store {
    Memory(Bytes),
    Disk { file: Arc<SpillFile>, start: u64 },
}

/// Whole records, with the keys of the first.
pub struct Block {
    range: Range<usize>,
    pub sort_key: Box<[u8]>,
    /// How much of `sort_key` is the group's key.
    pub group_bytes: usize,
}

impl SortedRun {
    pub fn read(&self, block: usize) -> Result<Bytes> {
        let range = self.blocks[block].range.clone();
        Ok(match &self.store {
            Store::Memory(bytes) => bytes.slice(range),
            Store::Disk { file, start } => {
                file.read(&(start + range.start as u64..start + range.end as u64))?.into()
            }
        })
    }
}

/// A record as the sort moves it: the start of its key, and where to find the rest.
struct Entry<'a> {
    prefix: u128,
    bytes: &'a [u8],
}

impl Runs {
    pub fn new(run: Run) -> Self {
        Self {
            sorted: Vec::new(),
            unsorted: Vec::new(),
            working_memory: 0,
            memory: run.reserve("sort", true),
            spill: None,
            run,
        }
    }

    pub fn add(&mut self, batch: &RecordBatch, layout: &Layout) -> Result<()> {
        layout.write(batch, &mut self.unsorted)?;
        // Sorting takes about as much again.
        let growth = (2 * self.unsorted.len()).saturating_sub(self.working_memory);
        let fits = growth == 0 || self.memory.try_grow(growth).is_ok();
        self.working_memory += if fits { growth } else { 0 };
        if self.unsorted.len() >= if fits { RUN_BYTES } else { MIN_RUN_BYTES } {
            self.end_run()?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Self> {
        if !self.unsorted.is_empty() {
            self.end_run()?;
        }
        self.memory.shrink(self.working_memory);
        Ok(Self { unsorted: Vec::new(), ..self })
    }

    fn end_run(&mut self) -> Result<()> {
        let entries = sort(&self.unsorted);
        let (mut blocks, mut length): (Vec<Block>, _) = (Vec::new(), 0);
        for entry in &entries {
            match blocks.last_mut().filter(|block| block.range.len() < BLOCK_BYTES) {
                Some(block) => block.range.end += entry.bytes.len(),
                None => blocks.extend(Record::first(entry.bytes).map(|record| Block {
                    range: length..length + entry.bytes.len(),
                    sort_key: record.sort_key().into(),
                    group_bytes: record.key().len(),
                })),
            }
            length += entry.bytes.len();
        }
        let store = if self.memory.try_grow(length).is_ok() {
            let mut bytes = Vec::with_capacity(length);
            in_order(&entries).for_each(|record| bytes.extend_from_slice(record));
            Store::Memory(bytes.into())
        } else {
            let file = match &self.spill {
                Some(file) => file,
                None => self.spill.insert(SpillFile::create(&self.run)?),
            };
            Store::Disk { start: file.append(in_order(&entries))?.start, file: file.clone() }
        };
        self.sorted.push(SortedRun { store, blocks });
        self.unsorted.clear();
        Ok(())
    }
}

/// The records of `entries`, which lie scattered, each fetched a little before it is needed.
fn in_order<'a>(entries: &[Entry<'a>]) -> impl Iterator<Item = &'a [u8]> {
    const AHEAD: usize = 6;
    entries.iter().enumerate().map(|(number, entry)| {
        entries.get(number + AHEAD).inspect(|later| short::prefetch(later.bytes));
        entry.bytes
    })
}

fn sort(records: &[u8]) -> Vec<Entry<'_>> {
    let mut entries: Vec<_> = Record::all(records)
        .map(|record| Entry { prefix: short::head(record.sort_key()), bytes: record.bytes })
        .collect();
    // Comparing numbers alone is much faster, and leaves only short stretches to be settled.
    entries.sort_unstable_by_key(|entry| entry.prefix);
    for ties in entries.chunk_by_mut(|a, b| a.prefix == b.prefix).filter(|ties| ties.len() > 1) {
        ties.sort_unstable_by_key(|entry| {
            (Record::first(entry.bytes).map(|record| record.sort_key()), entry.bytes.as_ptr())
        });
    }
    entries
}
