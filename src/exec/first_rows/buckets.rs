//! The records of one input partition, scattered by the hash of their key.
//!
//! Losers are weeded out along the way when that pays, and whatever still does not fit in memory
//! goes to a spill file.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use arrow::buffer::Buffer;
use datafusion::execution::memory_pool::MemoryReservation;
use parking_lot::Mutex;

use super::select::Selection;
use crate::error::Result;
use crate::exec::Run;
use crate::exec::record::Record;
use crate::exec::spill::SpillFile;
use crate::types::short;

/// How many buckets one process groups.
pub const BUCKETS: usize = 512;
/// Buckets grow a chunk at a time, so nothing is copied and little lies unused.
const CHUNK_BYTES: usize = 32 << 10;
/// Below this much, weeding is not worth a try.
const FIRST_WEEDING: usize = 16 << 20;
/// A bucket this many times the average holds a hot key.
const HOT: usize = 8;

pub struct Buckets {
    buckets: Mutex<Vec<Bucket>>,
    memory: MemoryReservation,
    spill: Option<Arc<SpillFile>>,
    /// The size at which weeding is next tried.
    next_weeding: usize,
    /// The most that has been held at once, and so what can safely be read back at once.
    room: usize,
    selection: Selection,
    run: Run,
}

#[derive(Default)]
pub struct Bucket {
    open: Vec<u8>,
    full: Vec<Buffer>,
    /// The capacity of all chunks.
    held: usize,
    held_after_weeding: usize,
    spilled: Vec<Range<u64>>,
}

impl Bucket {
    #[inline(always)]
    fn push(&mut self, record: Record<'_>) {
        self.push_from(record.bytes, record.bytes.len());
    }

    /// Adds the record that is the first `length` of `bytes`.
    #[inline(always)]
    fn push_from(&mut self, bytes: &[u8], length: usize) {
        let room = length.max(short::SLACK);
        if self.open.capacity() - self.open.len() < room {
            self.start_chunk(room);
        }
        short::append(&mut self.open, bytes, 0..length);
    }

    #[cold]
    fn start_chunk(&mut self, bytes: usize) {
        let chunk = Vec::with_capacity(self.held.clamp(256, CHUNK_BYTES).max(bytes));
        self.held += chunk.capacity();
        let full = std::mem::replace(&mut self.open, chunk);
        self.full.extend((!full.is_empty()).then(|| full.into()));
    }

    fn chunks(&self) -> impl Iterator<Item = &[u8]> {
        self.full.iter().map(Buffer::as_slice).chain([self.open.as_slice()])
    }

    pub fn into_chunks(mut self) -> impl Iterator<Item = Buffer> {
        self.open.shrink_to_fit();
        self.full.into_iter().chain((!self.open.is_empty()).then(|| self.open.into()))
    }

    pub fn bytes(&self) -> usize {
        self.chunks().map(<[u8]>::len).sum()
    }

    /// Leaves an empty bucket that remembers what was spilled.
    fn take(&mut self) -> Self {
        let spilled = std::mem::take(&mut self.spilled);
        std::mem::replace(self, Self { spilled, ..Self::default() })
    }

    /// Drops the records that have already lost.
    pub fn weed(&mut self, selection: &mut Selection) {
        let old = self.take();
        selection.run(old.chunks(), |_| true, |record, _| self.push(record));
        self.held_after_weeding = self.held;
    }
}

impl Buckets {
    pub fn new(run: Run, selection: Selection, count: usize) -> Self {
        Self {
            buckets: Mutex::new((0..count).map(|_| Bucket::default()).collect()),
            memory: run.reserve("first rows per key", true),
            spill: None,
            next_weeding: FIRST_WEEDING,
            room: 0,
            selection,
            run,
        }
    }

    /// Returns whether all still fits in memory.
    #[must_use]
    pub fn add(&mut self, mut records: &[u8]) -> bool {
        let buckets = self.buckets.get_mut();
        while let Some(record) = Record::first(records) {
            let number = ((record.hash() >> 32) * buckets.len() as u64) >> 32;
            buckets[number as usize].push_from(records, record.bytes.len());
            records = &records[record.bytes.len()..];
        }
        self.make_room()
    }

    /// Adds chunks that were scattered elsewhere, each to the bucket of its number. Returns whether
    /// all still fits in memory.
    #[must_use]
    pub fn adopt(&mut self, chunks: impl Iterator<Item = (usize, Buffer)>) -> bool {
        let (buckets, mut bytes) = (self.buckets.get_mut(), 0);
        for (number, chunk) in chunks {
            bytes += chunk.len();
            buckets[number].held += chunk.len();
            buckets[number].full.push(chunk);
        }
        // Their sender has weeded them, so that is done again only to spare a spill.
        self.memory.try_grow(bytes).is_ok() || self.make_room()
    }

    /// Accounts for what was added, weeding as needed. Returns whether it fits.
    fn make_room(&mut self) -> bool {
        let buckets = self.buckets.get_mut();
        let held = |buckets: &[Bucket]| buckets.iter().map(|bucket| bucket.held).sum::<usize>();
        let hot = (HOT * held(buckets) / buckets.len()).max(8 * CHUNK_BYTES);
        for bucket in
            buckets.iter_mut().filter(|bucket| bucket.held > hot.max(2 * bucket.held_after_weeding))
        {
            bucket.weed(&mut self.selection);
        }
        let mut size = held(buckets);
        self.room = self.room.max(size);
        let mut fits = self.memory.try_resize(size).is_ok();
        if size >= self.next_weeding || !fits {
            // One bucket is a fair sample of all, since the hash fills them alike.
            let (sample, rest) = buckets.split_at_mut(1);
            let before = sample[0].bytes();
            sample[0].weed(&mut self.selection);
            if sample[0].bytes() < before / 2 {
                rest.iter_mut().for_each(|bucket| bucket.weed(&mut self.selection));
            }
            // Weeding can also grow a bucket, and `release` counts on all of it being reserved.
            size = held(buckets);
            fits = self.memory.try_resize(size).is_ok();
            self.next_weeding = FIRST_WEEDING.max(2 * size);
        }
        fits
    }

    pub fn spill(&mut self) -> Result<()> {
        let file = match &self.spill {
            Some(file) => file,
            None => self.spill.insert(SpillFile::create(&self.run)?),
        };
        let buckets = self.buckets.get_mut();
        let mut start = file.append(buckets.iter().flat_map(Bucket::chunks))?.start;
        for bucket in buckets {
            let end = start + bucket.take().bytes() as u64;
            bucket.spilled.extend((start < end).then_some(start..end));
            start = end;
        }
        self.memory.free();
        self.next_weeding = FIRST_WEEDING;
        Ok(())
    }

    /// Takes bucket `number` out of all partitions, none of which has spilled.
    pub fn hand_over(all: &[Self], number: usize) -> Bucket {
        let chunks = all.iter().flat_map(|buckets| {
            let bucket = std::mem::take(&mut buckets.buckets.lock()[number]);
            buckets.release(&bucket);
            bucket.into_chunks()
        });
        Bucket { full: chunks.collect(), ..Bucket::default() }
    }

    /// The last records to be added may have been refused their memory.
    fn release(&self, bucket: &Bucket) {
        self.memory.shrink(bucket.held.min(self.memory.size()));
    }

    /// Calls `keep` with the winners of bucket `number` over all partitions, and frees it.
    pub fn drain(
        all: &[Self],
        number: usize,
        selection: &mut Selection,
        mut keep: impl FnMut(Record<'_>, u64),
    ) -> Result<()> {
        let taken: Vec<_> =
            all.iter().map(|buckets| std::mem::take(&mut buckets.buckets.lock()[number])).collect();
        let spills = || {
            let files = all
                .iter()
                .zip(&taken)
                .filter_map(|(buckets, bucket)| Some((buckets.spill.as_ref()?, bucket)));
            files.flat_map(|(file, bucket)| bucket.spilled.iter().map(move |range| (file, range)))
        };
        // A bucket too large to read back at once is read several times, for a share of its keys each.
        let spilled: u64 = spills().map(|(_, range)| range.end - range.start).sum();
        let room = all.iter().map(|buckets| buckets.room).max().unwrap_or(0).max(FIRST_WEEDING);
        let passes = spilled / room as u64 + 1;
        for pass in 0..passes {
            let takes_part = |hash: u64| passes == 1 || (hash >> 32 & 0xF_FFFF) % passes == pass;
            let mut read_back = Bucket::default();
            let mut excess = None;
            for (file, range) in spills() {
                let chunk = file.read(range)?;
                if passes == 1 {
                    read_back.full.push(chunk.into());
                    continue;
                }
                for record in Record::all(&chunk).filter(|record| takes_part(record.hash())) {
                    read_back.push(record);
                }
                // More passes cannot divide the rows of one key, so its winners have to fit.
                if read_back.held > 2 * room.max(read_back.held_after_weeding) {
                    read_back.weed(selection);
                }
                if let Some(bytes) = read_back.held_after_weeding.checked_sub(2 * room) {
                    let excess = excess.get_or_insert_with(|| {
                        all[0].run.reserve("the first rows of one key", false)
                    });
                    excess.try_resize(3 * bytes)?;
                }
            }
            selection.run(
                taken.iter().chain([&read_back]).flat_map(Bucket::chunks),
                takes_part,
                &mut keep,
            );
        }
        all.iter().zip(&taken).for_each(|(buckets, bucket)| buckets.release(bucket));
        Ok(())
    }
}

impl fmt::Debug for Buckets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Buckets")
    }
}
