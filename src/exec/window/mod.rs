//! Window functions over whole groups, many groups at a time.
//!
//! Needs the rows of each group together and in order. Keeps the partitions and their order. Only
//! the group in progress is held in memory.
//!
//! ```text
//! group  order     row_number  lag(order)
//! a      3         1           NULL
//! a      7     =>  2           3
//! b      5         1           NULL
//! ```

mod frames;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, UInt32Array, UInt64Array};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{concat, concat_batches, take};
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::logical_expr::EmitTo;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_plan::WindowExpr;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

pub use self::frames::Extent;
use super::keys::Changes;
use super::{Batches, Operator, Ranking, Run, batch_of};
use crate::error::Result;

#[derive(Debug)]
pub struct GroupWindowExec {
    pub groups: Vec<usize>,
    pub order: Vec<usize>,
    pub calls: Vec<WindowCall>,
}

/// DataFusion evaluates a window one group at a time, which is slow for the small groups that
/// sessions and customers make. The common calls have a way that takes all groups at once.
#[derive(Debug)]
pub enum WindowCall {
    Ranking(Ranking),
    /// The value of the row `by` places later, or `default` past the group's end.
    Shift {
        value: Arc<dyn PhysicalExpr>,
        by: i64,
        default: Option<Arc<dyn PhysicalExpr>>,
    },
    /// An aggregate whose frame is the whole group.
    Total(Arc<AggregateFunctionExpr>),
    /// The value of the frame's first or last row.
    End {
        value: Arc<dyn PhysicalExpr>,
        extent: Extent,
        is_last: bool,
    },
    /// An aggregate over other frames, with the plain way for when they are large.
    Moving(Arc<AggregateFunctionExpr>, Extent, Arc<dyn WindowExpr>),
    Other(Arc<dyn WindowExpr>),
}

/// The rows of a group that may go on in the next batch.
struct Unfinished {
    batches: Vec<RecordBatch>,
    changes: Changes,
    memory: MemoryReservation,
}

impl Operator for GroupWindowExec {
    fn holds_rows(&self) -> bool {
        true
    }

    fn execute(self: Arc<Self>, run: Run) -> Result<Batches> {
        let mut unfinished = Unfinished {
            batches: Vec::new(),
            changes: Changes::default(),
            memory: run.reserve("window", false),
        };
        let input = run.read_to_end()?;
        let output = input.map(move |batch| -> Result<_> {
            let chunks = match batch? {
                Some(batch) => unfinished.add(batch, &self.groups)?,
                None => unfinished.end()?.into_iter().collect(),
            };
            let done = chunks.into_iter().map(|(rows, groups)| self.evaluate(&rows, &groups, &run));
            Ok(stream::iter(done.collect_vec()))
        });
        Ok(output.try_flatten().boxed())
    }
}

/// Whole groups, and where each lies.
type Chunk = (RecordBatch, Vec<Range<usize>>);

impl Unfinished {
    fn add(&mut self, batch: RecordBatch, columns: &[usize]) -> Result<Vec<Chunk>> {
        let starts = self.changes.find(&batch, columns)?;
        let mut chunks = Vec::new();
        let (first, last) =
            (starts.first().copied().unwrap_or(0), starts.last().copied().unwrap_or(0));
        if !starts.is_empty() {
            self.batches.extend((first > 0).then(|| batch.slice(0, first)));
            chunks.extend(self.end()?);
        }
        if first < last {
            let groups = starts
                .iter()
                .map(|start| start - first)
                .tuple_windows()
                .map(|(start, end)| start..end);
            chunks.push((batch.slice(first, last - first), groups.collect()));
        }
        // The second half is for the copy that joins the batches.
        self.memory.try_grow(2 * batch.get_array_memory_size())?;
        self.batches.push(batch.slice(last, batch.num_rows() - last));
        Ok(chunks)
    }

    fn end(&mut self) -> Result<Option<Chunk>> {
        let batches = std::mem::take(&mut self.batches);
        self.memory.free();
        let Some(first) = batches.first() else { return Ok(None) };
        let group = concat_batches(first.schema_ref(), &batches)?;
        let rows = 0..group.num_rows();
        Ok((!rows.is_empty()).then(|| (group, vec![rows])))
    }
}

impl GroupWindowExec {
    fn evaluate(
        &self,
        batch: &RecordBatch,
        groups: &[Range<usize>],
        run: &Run,
    ) -> Result<RecordBatch> {
        let rows = batch.num_rows();
        let values = |expr: &Arc<dyn PhysicalExpr>| -> Result<ArrayRef> {
            Ok(expr.evaluate(batch)?.into_array(rows)?)
        };
        let arguments = |function: &AggregateFunctionExpr| -> Result<Vec<_>> {
            function.expressions().iter().map(values).collect()
        };
        let frames_of = |extent: &Extent| -> Result<_> {
            let order = if extent.needs_peers() { self.order.as_slice() } else { &[] };
            Ok(extent.frames(groups, &Changes::default().find(batch, order)?))
        };
        let group_by_group = |function: &dyn WindowExpr| -> Result<_> {
            let group =
                |rows: &Range<usize>| function.evaluate(&batch.slice(rows.start, rows.len()));
            let parts: Vec<_> = groups.iter().map(group).try_collect()?;
            Ok(concat(&parts.iter().map(AsRef::as_ref).collect_vec())?)
        };
        let mut arrays = batch.columns().to_vec();
        for call in &self.calls {
            arrays.push(match call {
                WindowCall::Ranking(ranking) => self.ranks(*ranking, batch, groups)?,
                WindowCall::Shift { value, by, default } => {
                    let source = |group: &Range<usize>, row: usize| {
                        row.checked_add_signed(*by as isize)
                            .filter(|source| group.contains(source))
                            .map(|source| source as u32)
                    };
                    let sources: UInt32Array = groups
                        .iter()
                        .flat_map(|group| group.clone().map(|row| source(group, row)))
                        .collect();
                    let shifted = take(&values(value)?, &sources, None)?;
                    match default {
                        None => shifted,
                        Some(default) => zip(
                            &arrow::compute::is_not_null(&sources)?,
                            &shifted,
                            &values(default)?,
                        )?,
                    }
                }
                WindowCall::Total(function) => {
                    let numbers = groups
                        .iter()
                        .enumerate()
                        .flat_map(|(number, group)| group.clone().map(move |_| number))
                        .collect_vec();
                    let mut totals = function.create_groups_accumulator()?;
                    totals.update_batch(
                        &arguments(function)?,
                        &numbers,
                        None::<&BooleanArray>,
                        groups.len(),
                    )?;
                    take(
                        &totals.evaluate(EmitTo::All)?,
                        &numbers.into_iter().map(|number| number as u32).collect::<UInt32Array>(),
                        None,
                    )?
                }
                WindowCall::End { value, extent, is_last } => {
                    let end =
                        |frame: Range<u32>| if *is_last { frame.end - 1 } else { frame.start };
                    let ends =
                        UInt32Array::from_iter_values(frames_of(extent)?.into_iter().map(end));
                    take(&values(value)?, &ends, None)?
                }
                WindowCall::Moving(function, extent, plain) => match frames_of(extent)? {
                    frames if extent.suits(&frames) => {
                        frames::aggregate(function, &arguments(function)?, &frames)?
                    }
                    _ => group_by_group(&**plain)?,
                },
                WindowCall::Other(function) => group_by_group(&**function)?,
            });
        }
        batch_of(&run.schema, arrays, rows)
    }

    fn ranks(
        &self,
        ranking: Ranking,
        batch: &RecordBatch,
        groups: &[Range<usize>],
    ) -> Result<ArrayRef> {
        let order = if ranking == Ranking::RowNumber { &[] } else { self.order.as_slice() };
        let mut steps = Changes::default().find(batch, order)?.into_iter().peekable();
        let mut ranks = Vec::with_capacity(batch.num_rows());
        for group in groups {
            let mut rank = 0;
            for (before, row) in group.clone().enumerate() {
                let is_peer = steps.next_if_eq(&row).is_none() && before > 0;
                rank = ranking.next(rank, before, || is_peer);
                ranks.push(rank);
            }
        }
        Ok(Arc::new(UInt64Array::from(ranks)))
    }
}
