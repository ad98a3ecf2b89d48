//! Which task each row of a shuffle goes to.
//!
//! The shuffle can only divide rows by the hash of a column, and a row must often reach one given
//! task: the one that reads its split, or writes its bucket. So each row gets a *ticket*, a number
//! that is known to hash to the task that it should reach.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, UInt16Array};
use arrow::compute::{BatchCoalescer, filter_record_batch};
use arrow::datatypes::{Int32Type, UInt16Type, UInt64Type};
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::metrics::Time;
use datafusion::physical_plan::repartition::BatchPartitioner;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use parking_lot::Mutex;

use super::Tasks;
use crate::bail;
use crate::error::Result;
use crate::exec::{Batches, KeySet, Operator, Run, evaluated, hashes_of, split_of, with_column};
use crate::formats::BATCH_ROWS;

pub(super) const TICKET: &str = "ticket";
/// With so many tickets tried for each partition, every task is sure to get one.
const TRIES: usize = 32;
/// Small batches are joined to about this many rows for each task, up to this many tasks.
const MESSAGE_ROWS: usize = BATCH_ROWS / 2;
const MOST_MESSAGES: usize = 16;

#[derive(Debug)]
pub enum Route {
    /// Equal keys go to the same task.
    Keys(Vec<Arc<dyn PhysicalExpr>>),
    /// By the number of a reducer or a bucket, in this column.
    Number(usize),
    /// The same, for rows that are each a block, and whose batches are large enough as they come.
    Block(usize),
    /// To the task that reads the split of the position in this column.
    Split(usize),
    /// Each batch to the next task.
    Any,
    /// Every row to every task.
    All,
}

/// Adds each row's ticket. Needs nothing, and keeps the partitions.
#[derive(Debug)]
pub(super) struct RouteExec {
    route: Route,
    /// For each task, a ticket to each of its partitions.
    tickets: Vec<Vec<u16>>,
}

impl RouteExec {
    pub fn new(route: Route, tasks: usize, partitions: usize) -> Result<Self> {
        let (all, column) = (tasks * partitions, Arc::new(Column::new(TICKET, 0)));
        let tried: UInt16Array = (0..=u16::MAX).take(TRIES * all).collect();
        let tried = RecordBatch::try_from_iter([(TICKET, Arc::new(tried) as ArrayRef)])?;
        let mut partitioner =
            BatchPartitioner::new_hash_partitioner(vec![column], all, Time::new())?;
        let mut tickets = vec![Vec::new(); tasks];
        partitioner.partition(tried, |partition, batch| {
            let found = batch.column(0).as_primitive::<UInt16Type>().values().first();
            tickets[partition / partitions].extend(found);
            Ok(())
        })?;
        if tickets.iter().any(Vec::is_empty) {
            bail!(ProgramLimitExceeded, "rows cannot be shuffled among {tasks} workers");
        }
        Ok(Self { route, tickets })
    }

    /// A batch's rows for one task all go to one partition, and the next `turn` takes the next.
    fn ticketed(&self, batch: &RecordBatch, turn: usize, run: &Run) -> Result<Vec<RecordBatch>> {
        let tickets = self.tickets.iter().map(|own| own[turn % own.len()]).collect_vec();
        let to_one = |ticket: &u16| UInt16Array::from_value(*ticket, batch.num_rows());
        let by_number = |number: usize| tickets[number % tickets.len()];
        let columns = match &self.route {
            Route::Keys(keys) => {
                let tasks = tasks_of(&evaluated(keys, batch)?, tickets.len())?;
                vec![UInt16Array::from_iter_values(tasks.map(|task| tickets[task]))]
            }
            Route::Number(column) | Route::Block(column) => {
                let numbers = batch.column(*column).as_primitive::<Int32Type>();
                vec![numbers.unary(|number| by_number(number as usize))]
            }
            Route::Split(column) => {
                let positions = batch.column(*column).as_primitive::<UInt64Type>();
                vec![positions.unary(|position| by_number(split_of(position)))]
            }
            Route::Any => vec![to_one(&by_number(turn))],
            Route::All => tickets.iter().map(to_one).collect(),
        };
        columns.into_iter().map(|it| with_column(&run.schema, batch, Arc::new(it))).collect()
    }
}

impl Operator for RouteExec {
    fn execute(self: Arc<Self>, run: Run) -> Result<Batches> {
        let batches = match self.route {
            Route::Block(_) => run.read()?,
            _ => coalesced(&run, MESSAGE_ROWS * self.tickets.len().min(MOST_MESSAGES))?,
        };
        let routed = batches.enumerate().map(move |(number, batch)| -> Result<_> {
            Ok(stream::iter(self.ticketed(&batch?, run.partition + number, &run)?).map(Ok))
        });
        Ok(routed.try_flatten().boxed())
    }
}

/// The run's input, with batches of less than half of `rows` joined into larger ones.
fn coalesced(run: &Run, rows: usize) -> Result<Batches> {
    let mut coalescer = BatchCoalescer::new(run.input()?.schema(), rows)
        .with_biggest_coalesce_batch_size(Some(rows / 2));
    let output = run.read_to_end()?.map(move |batch| -> Result<_> {
        match batch? {
            Some(batch) => coalescer.push_batch(batch)?,
            None => coalescer.finish_buffered_batch()?,
        }
        Ok(stream::iter(
            std::iter::from_fn(|| coalescer.next_completed_batch().map(Ok)).collect_vec(),
        ))
    });
    Ok(output.try_flatten().boxed())
}

/// The task of each row of `keys`.
fn tasks_of(keys: &[ArrayRef], tasks: usize) -> Result<impl Iterator<Item = usize> + use<>> {
    Ok(hashes_of(keys)?.into_iter().map(move |hash| worker_of(hash, tasks)))
}

/// Which of so many workers a key belongs to. The hash is mixed again, because hash tables go by
/// some of its bits, and would fill only a part of their slots if this went by the same.
fn worker_of(hash: u64, workers: usize) -> usize {
    let mixed = hash.wrapping_mul(0xD6E8_FEB8_6659_FD93) >> 32;
    ((mixed * workers as u64) >> 32) as usize
}

/// Takes all of a join's held side, and keeps the rows that [`Route::Keys`] would send to this
/// task. The keys of all rows fill the key sets, so that scans skip rows before they are shuffled.
#[derive(Debug)]
pub struct OwnShareExec {
    keys: Vec<Arc<dyn PhysicalExpr>>,
    key_sets: Vec<(usize, Arc<KeySet>)>,
    tasks: Tasks,
    /// Nothing, once the keys have outgrown their memory.
    seen: Mutex<Option<Seen>>,
}

#[derive(Debug, Default)]
struct Seen {
    /// The keys of each batch.
    keys: Vec<Vec<ArrayRef>>,
    memory: Option<MemoryReservation>,
    ended_partitions: usize,
}

impl OwnShareExec {
    pub fn new(
        keys: Vec<Arc<dyn PhysicalExpr>>,
        key_sets: Vec<(usize, Arc<KeySet>)>,
        tasks: Tasks,
    ) -> Self {
        Self { keys, key_sets, tasks, seen: Mutex::new(Some(Seen::default())) }
    }

    fn own_rows(&self, batch: &RecordBatch, run: &Run) -> Result<RecordBatch> {
        let keys = evaluated(&self.keys, batch)?;
        let is_own = tasks_of(&keys, self.tasks.count)?.map(|task| task == self.tasks.own);
        let own = filter_record_batch(batch, &BooleanArray::new(is_own.collect(), None))?;
        let bytes = keys.iter().map(|key| key.to_data().get_slice_memory_size().unwrap_or(0)).sum();
        self.seen.lock().take_if(|seen| {
            seen.keys.push(keys);
            let memory = seen.memory.get_or_insert_with(|| run.reserve("join keys", true));
            memory.try_grow(bytes).is_err()
        });
        Ok(own)
    }

    fn end_partition(&self, partitions: usize) -> Result<()> {
        let all = self.seen.lock().take_if(|seen| {
            seen.ended_partitions += 1;
            seen.ended_partitions == partitions
        });
        let Some(all) = all else { return Ok(()) };
        self.key_sets.iter().try_for_each(|(key, set)| {
            set.fill(&all.keys.iter().map(|keys| Arc::clone(&keys[*key])).collect_vec())
        })
    }
}

impl Operator for OwnShareExec {
    fn execute(self: Arc<Self>, run: Run) -> Result<Batches> {
        let partitions = run.input()?.properties().partitioning.partition_count();
        let input = run.read_to_end()?;
        let output = input.try_filter_map(move |batch| {
            std::future::ready(match batch {
                Some(batch) => self.own_rows(&batch, &run).map(Some),
                None => self.end_partition(partitions).map(|()| None),
            })
        });
        Ok(output.boxed())
    }
}
