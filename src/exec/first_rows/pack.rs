//! Scatters the records of a [`FirstRowsExec`] where the rows are read, and hands each bucket to the
//! worker that owns it. The receiver keeps the blocks as they come, so a record is scattered once.
//!
//! Needs nothing. Each output row is a worker's number, the number of one of its buckets, and a block
//! of that bucket's records. Blocks wait for the end of the input, or of memory, so that records
//! that lose on this worker need not cross the network.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::{AsArray, BinaryViewBuilder, ByteView, Int32Array, RecordBatch};
use arrow::buffer::Buffer;
use arrow::datatypes::{DataType, Field, Int32Type, Schema, SchemaRef};
use futures::channel::oneshot;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use parking_lot::Mutex;

use super::FirstRowsExec;
use super::buckets::{BUCKETS, Bucket, Buckets};
use super::select::Selection;
use crate::error;
use crate::error::{Error, Result};
use crate::exec::operator::politely;
use crate::exec::{Batches, Operator, Run, batch_of};

/// The columns of a packed row.
pub const WORKER_COLUMN: usize = 0;
const BUCKET_COLUMN: usize = 1;
const BLOCK_COLUMN: usize = 2;
/// However many workers there are, each has enough buckets for its threads to share.
const FEWEST_BUCKETS: usize = 128;
/// A batch of blocks ends once it is this large.
const BATCH_BYTES: usize = 512 << 10;
/// So many buckets are weeded before it is judged whether that pays.
const TRIAL_BUCKETS: usize = 8;

#[derive(Debug)]
pub struct PackExec {
    /// Says what the records hold, and which win. It is never run.
    first_rows: FirstRowsExec,
    workers: usize,
    own_worker: usize,
    /// The partitions whose input has ended, and how to wake each.
    ended: Mutex<Vec<(Buckets, oneshot::Sender<Arc<Load>>)>>,
}

/// Buckets that are ready to go. Several partitions can share the work.
#[derive(Debug)]
struct Load {
    scattered: Vec<Buckets>,
    next_bucket: AtomicUsize,
}

/// Drops the records that have lost before they are sent, as long as one in eight has.
struct Weeding {
    selection: Selection,
    buckets: usize,
    bytes: usize,
    kept_bytes: usize,
}

impl PackExec {
    pub fn new(first_rows: FirstRowsExec, workers: usize, own_worker: usize) -> Self {
        Self { first_rows, workers, own_worker, ended: Mutex::default() }
    }

    pub fn schema() -> SchemaRef {
        let columns = [
            ("worker", DataType::Int32),
            ("bucket", DataType::Int32),
            ("records", DataType::BinaryView),
        ];
        Arc::new(Schema::new(columns.map(|(name, ty)| Field::new(name, ty, false)).to_vec()))
    }

    /// Of all workers together, who take them in turn.
    fn bucket_count(&self) -> usize {
        self.workers * (BUCKETS / self.workers).max(FEWEST_BUCKETS)
    }

    /// Scatters `input` until memory is full or it ends. Gives what remains of it too.
    async fn next_load(
        &self,
        run: &Run,
        mut input: Batches,
    ) -> Result<(Arc<Load>, Option<Batches>)> {
        let mut buckets =
            Buckets::new(run.clone(), self.first_rows.selection(), self.bucket_count());
        let mut records = Vec::new();
        while let Some(batch) = input.try_next().await? {
            records.clear();
            self.first_rows.layout.write(&batch, &mut records)?;
            if !buckets.add(&records) {
                return Ok((Load::of(vec![buckets]), Some(input)));
            }
        }
        let partitions = run.input()?.properties().partitioning.partition_count();
        let last = self.join_the_ended(buckets, partitions).await;
        Ok((last.map_err(|_| error!(QueryCanceled, "the statement has ended"))?, None))
    }

    /// The last load is that of all partitions, since a key's records may lie in any of them.
    fn join_the_ended(&self, buckets: Buckets, partitions: usize) -> oneshot::Receiver<Arc<Load>> {
        let (sender, receiver) = oneshot::channel();
        let mut ended = self.ended.lock();
        ended.push((buckets, sender));
        if ended.len() == partitions {
            let (scattered, waiting): (_, Vec<_>) = ended.drain(..).unzip();
            let load = Load::of(scattered);
            // One that no longer waits belongs to a statement that has ended.
            waiting.into_iter().for_each(|partition| drop(partition.send(Arc::clone(&load))));
        }
        receiver
    }

    fn send(self: Arc<Self>, load: Arc<Load>, schema: SchemaRef) -> Batches {
        let (workers, selection) = (self.workers, self.first_rows.selection());
        let mut weeding = Weeding { selection, buckets: 0, bytes: 0, kept_bytes: 0 };
        let buckets = std::iter::from_fn(move || {
            let number = load.next_bucket.fetch_add(1, Ordering::Relaxed);
            (number < self.bucket_count()).then(|| {
                let mut bucket = Buckets::hand_over(&load.scattered, number);
                if number % workers != self.own_worker {
                    weeding.apply(&mut bucket);
                }
                bucket.into_chunks().map(move |block| (number, block))
            })
        });
        politely(buckets.flatten().batching(move |blocks| {
            let mut bytes = 0;
            let has_room = |(_, block): &(usize, Buffer)| {
                bytes += block.len();
                bytes < BATCH_BYTES
            };
            let blocks = blocks.take_while_inclusive(has_room).collect_vec();
            (!blocks.is_empty()).then(|| packed(&schema, workers, blocks))
        }))
    }
}

impl Load {
    fn of(scattered: Vec<Buckets>) -> Arc<Self> {
        Arc::new(Self { scattered, next_bucket: AtomicUsize::new(0) })
    }
}

impl Weeding {
    fn apply(&mut self, bucket: &mut Bucket) {
        if self.buckets < TRIAL_BUCKETS || self.kept_bytes < self.bytes / 8 * 7 {
            self.buckets += 1;
            self.bytes += bucket.bytes();
            bucket.weed(&mut self.selection);
            self.kept_bytes += bucket.bytes();
        }
    }
}

impl Operator for PackExec {
    fn holds_rows(&self) -> bool {
        true
    }

    fn execute(self: Arc<Self>, run: Run) -> Result<Batches> {
        let loads = stream::try_unfold(Some(run.read()?), move |input| {
            let (this, run) = (Arc::clone(&self), run.clone());
            async move {
                let Some(input) = input else { return Ok::<_, Error>(None) };
                let (load, rest) = this.next_load(&run, input).await?;
                Ok(Some((this.send(load, run.schema), rest)))
            }
        });
        Ok(loads.try_flatten().boxed())
    }
}

/// Each block comes with the number of its bucket among those of all `workers`. None is copied.
fn packed(schema: &SchemaRef, workers: usize, blocks: Vec<(usize, Buffer)>) -> Result<RecordBatch> {
    let numbers = Int32Array::from_iter_values(blocks.iter().map(|(number, _)| *number as i32));
    let mut views = BinaryViewBuilder::with_capacity(blocks.len());
    for (_, block) in blocks {
        let length = i32::try_from(block.len())
            .map_err(|_| error!(ProgramLimitExceeded, "a row is too large to send to a worker"))?;
        let buffer = views.append_block(block);
        views.try_append_view(buffer, 0, length.cast_unsigned())?;
    }
    let worker: Int32Array = numbers.unary(|number| number % workers as i32);
    let bucket: Int32Array = numbers.unary(|number| number / workers as i32);
    batch_of(
        schema,
        vec![Arc::new(worker), Arc::new(bucket), Arc::new(views.finish())],
        numbers.len(),
    )
}

/// The blocks of a packed batch, each with the number of its bucket on this worker.
pub(super) fn unpacked(batch: &RecordBatch) -> impl Iterator<Item = (usize, Buffer)> {
    let buckets = batch.column(BUCKET_COLUMN).as_primitive::<Int32Type>().values();
    let blocks = batch.column(BLOCK_COLUMN).as_binary_view();
    buckets.iter().enumerate().map(|(row, &bucket)| {
        let (bytes, view) = (blocks.value(row), ByteView::from(blocks.views()[row]));
        // One that came over the network is copied out of its message, so that it can be freed alone.
        let block = match blocks.data_buffers().get(view.buffer_index as usize) {
            Some(buffer) if std::ptr::eq(buffer.as_slice(), bytes) => buffer.clone(),
            _ => bytes.to_vec().into(),
        };
        (bucket as usize, block)
    })
}
