//! Sums up the rows of each partition, in a table for each grouping set.
//!
//! Where one set has all the keys, as in CUBE and ROLLUP, only its table sees the rows. The others
//! sum up its results, which are mostly far fewer.

use std::collections::VecDeque;
use std::future::ready;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, new_null_array};
use datafusion::common::ScalarValue;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::table::{Table, Values};
use crate::error::{Error, Result};
use crate::exec::{Batches, Operator, Run, batch_of, evaluated};
use crate::formats::BATCH_ROWS;

/// After a table has proved futile, so many batches go past it before it is tried again.
const PAUSE: usize = 128;

/// The aggregate has keys, says what to compute, and is never run.
#[derive(Debug)]
pub struct MapSideExec {
    pub partial: AggregateExec,
}

/// One partition at work.
struct Summing {
    exec: Arc<MapSideExec>,
    input: Option<Batches>,
    sets: Vec<Set>,
    /// The set whose results the others sum up.
    finest: Option<usize>,
    /// Each is for the set of that number: rows to add, or nothing if its table is to be emptied.
    chores: VecDeque<(usize, Option<Arc<Rows>>)>,
    memory: MemoryReservation,
}

struct Set {
    /// The numbers of its keys. With none, its table has the `id` as its one key.
    keys: Vec<usize>,
    /// A bit for each key that it leaves out, if the statement has grouping sets. No two are equal.
    id: Option<ScalarValue>,
    /// Made for the first rows that come.
    table: Option<Table>,
    reserved: usize,
    /// How many more batches are to go past the table.
    pause: usize,
}

struct Rows {
    keys: Vec<ArrayRef>,
    values: Values,
    count: usize,
}

impl MapSideExec {
    fn key_count(&self) -> usize {
        self.partial.group_expr().expr().len()
    }

    fn sets(&self) -> Result<Vec<Set>> {
        let (grouping, schema) = (self.partial.group_expr(), self.partial.schema());
        let mut sets = Vec::new();
        for left_out in grouping.groups() {
            let id = left_out.iter().fold(0, |id, &is_out| id << 1 | u64::from(is_out));
            let typed = || ScalarValue::from(id).cast_to(schema.field(left_out.len()).data_type());
            let keys = left_out.iter().positions(|is_out| !is_out).collect_vec();
            let id = grouping.has_grouping_set().then(typed).transpose()?;
            sets.push(Set { keys, id, table: None, reserved: 0, pause: 0 });
        }
        Ok(sets)
    }

    fn rows(&self, batch: &RecordBatch) -> Result<Rows> {
        let count = batch.num_rows();
        let values = |expr: &Arc<dyn PhysicalExpr>| -> Result<ArrayRef> {
            Ok(expr.evaluate(batch)?.into_array(count)?)
        };
        let keys = self.partial.group_expr().expr().iter().map(|(key, _)| values(key));
        let mut calls = Vec::new();
        for (call, filter) in self.partial.aggr_expr().iter().zip(self.partial.filter_expr()) {
            let arguments = evaluated(&call.expressions(), batch)?;
            calls.push((arguments, filter.as_ref().map(values).transpose()?));
        }
        Ok(Rows { keys: keys.try_collect()?, values: Values::Arguments(calls), count })
    }

    /// A row that every call's filter drops. With no rows at all, a sum would start as 0, not NULL.
    fn dropped_row(&self) -> Result<Rows> {
        let (input, mut calls) = (self.partial.input_schema(), Vec::new());
        for call in self.partial.aggr_expr() {
            let types = call.expressions().into_iter().map(|argument| argument.data_type(&input));
            let nulls = types.map_ok(|ty| new_null_array(&ty, 1)).try_collect()?;
            calls.push((nulls, Some(ScalarValue::from(false).to_array()?)));
        }
        Ok(Rows { keys: Vec::new(), values: Values::Arguments(calls), count: 1 })
    }
}

impl Set {
    fn ids(&self, rows: usize) -> Result<Vec<ArrayRef>> {
        Ok(self.id.iter().map(|id| id.to_array_of_size(rows)).try_collect()?)
    }
}

impl Summing {
    /// Does the next chore. Gives the results that it has, or nothing after the last.
    async fn advance(&mut self) -> Result<Option<Vec<RecordBatch>>> {
        if self.chores.is_empty() {
            self.read().await?;
        }
        // One batch can make thousands of chores.
        tokio::task::coop::consume_budget().await;
        match self.chores.pop_front() {
            Some((set, Some(rows))) => self.add(set, &rows).map(Some),
            Some((set, None)) => self.discard(set).map(Some),
            None => Ok(None),
        }
    }

    async fn read(&mut self) -> Result<()> {
        let Some(input) = &mut self.input else { return Ok(()) };
        let all = 0..self.sets.len();
        if let Some(batch) =
            input.try_filter(|batch| ready(batch.num_rows() > 0)).try_next().await?
        {
            let rows = Arc::new(self.exec.rows(&batch)?);
            let takers = self.finest.map_or(all, |finest| finest..finest + 1);
            self.chores.extend(takers.map(|set| (set, Some(Arc::clone(&rows)))));
            return Ok(());
        }
        self.input = None;
        self.chores.extend(self.finest.into_iter().chain(all).map(|set| (set, None)));
        // The grand total has its row even if there is no other.
        for set in self.sets.iter().positions(|set| set.keys.is_empty()) {
            self.chores.push_front((set, Some(Arc::new(self.exec.dropped_row()?))));
        }
        Ok(())
    }

    /// Returns the table's results if it cannot take these rows, or is then spent or too large.
    fn add(&mut self, number: usize, rows: &Rows) -> Result<Vec<RecordBatch>> {
        let set = &self.sets[number];
        let keys = match set.keys.is_empty() {
            true => set.ids(rows.count)?,
            false => set.keys.iter().map(|&key| Arc::clone(&rows.keys[key])).collect(),
        };
        let mut results = match &set.table {
            Some(table) if !table.takes(&keys) => self.discard(number)?,
            _ => Vec::new(),
        };
        let set = &mut self.sets[number];
        let table = match &mut set.table {
            Some(table) => table,
            None => set.table.insert(Table::new(&keys, self.exec.partial.aggr_expr())?),
        };
        if set.pause > 0 {
            set.pause -= 1;
            let states = table.states_apart(&rows.values, rows.count)?;
            results.extend(self.pass_on(number, &keys, &states)?);
            return Ok(results);
        }
        table.add(&keys, &rows.values)?;
        // The second half is for its results.
        let needed = 2 * table.bytes();
        if table.is_spent() {
            set.pause = if table.is_futile() { PAUSE } else { 0 };
            results.extend(self.empty(number)?);
        } else if self.memory.try_resize(self.memory.size() - set.reserved + needed).is_ok() {
            set.reserved = needed;
        } else {
            results.extend(self.discard(number)?);
        }
        Ok(results)
    }

    /// Empties a table, and frees it too.
    fn discard(&mut self, number: usize) -> Result<Vec<RecordBatch>> {
        self.empty(number).inspect(|_| self.sets[number].table = None)
    }

    fn empty(&mut self, number: usize) -> Result<Vec<RecordBatch>> {
        let set = &mut self.sets[number];
        self.memory.shrink(std::mem::take(&mut set.reserved));
        let Some(table) = set.table.as_mut().filter(|table| !table.is_empty()) else {
            return Ok(Vec::new());
        };
        let (keys, states) = table.drain()?;
        self.pass_on(number, &keys, &states)
    }

    /// Makes results of a set's groups. Those of the finest also go to the other sets.
    fn pass_on(
        &mut self,
        number: usize,
        keys: &[ArrayRef],
        states: &[Vec<ArrayRef>],
    ) -> Result<Vec<RecordBatch>> {
        let (others, set) = (0..self.sets.len(), &self.sets[number]);
        let (schema, groups, mut results) = (self.exec.partial.schema(), keys[0].len(), Vec::new());
        for start in (0..groups).step_by(BATCH_ROWS) {
            let count = BATCH_ROWS.min(groups - start);
            let part = |arrays: &[ArrayRef]| {
                arrays.iter().map(|array| array.slice(start, count)).collect_vec()
            };
            let (keys, states) = (part(keys), states.iter().map(|call| part(call)).collect_vec());
            let key = |key| match set.keys.binary_search(&key) {
                Ok(at) => Arc::clone(&keys[at]),
                Err(_) => new_null_array(schema.field(key).data_type(), count),
            };
            let arrays = (0..self.exec.key_count()).map(key).chain(set.ids(count)?);
            results.push(batch_of(&schema, arrays.chain(states.concat()).collect(), count)?);
            if self.finest == Some(number) {
                let rows = Arc::new(Rows { keys, values: Values::States(states), count });
                for other in others.clone().filter(|&other| other != number) {
                    self.chores.push_front((other, Some(Arc::clone(&rows))));
                }
            }
        }
        Ok(results)
    }
}

impl Operator for MapSideExec {
    fn execute(self: Arc<Self>, run: Run) -> Result<Batches> {
        let sets = self.sets()?;
        let summing = Summing {
            input: Some(run.read()?),
            finest: sets.iter().position(|set| set.keys.len() == self.key_count()),
            sets,
            chores: VecDeque::new(),
            memory: run.reserve("group by", true),
            exec: self,
        };
        let results = stream::try_unfold(summing, async |mut summing| {
            let results = summing.advance().await?;
            Ok::<_, Error>(results.map(|results| (stream::iter(results).map(Ok), summing)))
        });
        Ok(results.try_flatten().boxed())
    }
}
