//! Window functions, for many groups at a time.
//!
//! Needs the rows of each group together and in order. Keeps the partitions and their order. Only
//! the group in progress is held in memory, and of that only a few rows if no call looks further.
//!
//! ```text
//! group  order     row_number  lag(order)
//! a      3         1           NULL
//! a      7     =>  2           3
//! b      5         1           NULL
//! ```

mod chunks;
mod frames;
mod running;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, UInt32Array, UInt64Array};
use arrow::buffer::NullBuffer;
use arrow::compute::kernels::zip::zip;
use arrow::compute::{concat, is_not_null, take};
use datafusion::logical_expr::EmitTo;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_plan::WindowExpr;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use self::chunks::{Chunk, Cutter};
pub use self::frames::Extent;
use self::frames::Span;
use super::{Batches, Operator, Ranking, Run, batch_of, evaluated};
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
        skips_nulls: bool,
    },
    /// An aggregate over other frames, with the plain way for when they are large.
    Moving(Arc<AggregateFunctionExpr>, Extent, Arc<dyn WindowExpr>),
    Other(Arc<dyn WindowExpr>),
}

/// What a call has counted up to the first row of a chunk whose group began earlier.
#[derive(Clone, Default)]
struct Seed {
    rows_before: usize,
    rank: u64,
    running: Vec<ArrayRef>,
}

impl GroupWindowExec {
    /// Whether it holds only a few rows, however large a group is.
    pub fn streams(&self) -> bool {
        self.span().is_some()
    }

    fn span(&self) -> Option<Span> {
        self.calls.iter().try_fold(Span::default(), |all, call| Some(all.with(call.span()?)))
    }

    fn evaluate(&self, chunk: &Chunk, seeds: &mut [Seed], run: &Run) -> Result<RecordBatch> {
        let mut arrays = chunk.rows.columns().to_vec();
        for (call, seed) in self.calls.iter().zip(seeds) {
            arrays.push(call.evaluate(chunk, seed)?);
        }
        let all = batch_of(&run.schema, arrays, chunk.rows.num_rows())?;
        Ok(all.slice(chunk.wanted.start, chunk.wanted.len()))
    }
}

impl Operator for GroupWindowExec {
    fn holds_rows(&self) -> bool {
        !self.streams()
    }

    fn execute(self: Arc<Self>, run: Run) -> Result<Batches> {
        let needs_peers = self.calls.iter().any(WindowCall::needs_peers);
        let order = if needs_peers { self.order.clone() } else { Vec::new() };
        let mut cutter =
            Cutter::new(self.groups.clone(), order, self.span(), run.reserve("window", false));
        let mut seeds = vec![Seed::default(); self.calls.len()];
        let input = run.read_to_end()?;
        let output = input.map(move |batch| -> Result<_> {
            let chunks = match batch? {
                Some(batch) => cutter.add(&batch)?,
                None => cutter.end()?.into_iter().collect(),
            };
            let done = chunks.iter().map(|chunk| self.evaluate(chunk, &mut seeds, &run));
            Ok(stream::iter(done.collect_vec()))
        });
        Ok(output.try_flatten().boxed())
    }
}

impl WindowCall {
    /// How far it looks from a row, unless it needs the whole group.
    fn span(&self) -> Option<Span> {
        match self {
            Self::Ranking(_) => Some(Span::default()),
            Self::Shift { by, .. } => Some(Span::to(*by as isize)),
            Self::End { extent, is_last, skips_nulls, .. }
                if !extent.starts_with_group() || *is_last && !skips_nulls =>
            {
                extent.span()
            }
            Self::Moving(function, extent, _)
                if running::suits(function, *extent) || extent.is_small() =>
            {
                extent.span()
            }
            Self::End { .. } | Self::Moving(..) | Self::Total(_) | Self::Other(_) => None,
        }
    }

    fn needs_peers(&self) -> bool {
        match self {
            Self::Ranking(ranking) => *ranking != Ranking::RowNumber,
            Self::End { extent, .. } | Self::Moving(_, extent, _) => extent.needs_peers(),
            Self::Shift { .. } | Self::Total(_) | Self::Other(_) => false,
        }
    }

    fn evaluate(&self, chunk: &Chunk, seed: &mut Seed) -> Result<ArrayRef> {
        let Chunk { rows: batch, groups, steps, .. } = chunk;
        let values = |expr: &Arc<dyn PhysicalExpr>| -> Result<ArrayRef> {
            Ok(expr.evaluate(batch)?.into_array(batch.num_rows())?)
        };
        let arguments =
            |function: &AggregateFunctionExpr| evaluated(&function.expressions(), batch);
        let group_by_group = |function: &dyn WindowExpr| -> Result<_> {
            let group =
                |rows: &Range<usize>| function.evaluate(&batch.slice(rows.start, rows.len()));
            let parts: Vec<_> = groups.iter().map(group).try_collect()?;
            Ok(concat(&parts.iter().map(AsRef::as_ref).collect_vec())?)
        };
        match self {
            Self::Ranking(ranking) => Ok(ranks(*ranking, chunk, seed)),
            Self::Shift { value, by, default } => {
                shifted(&values(value)?, *by, default.as_ref().map(values).transpose()?, groups)
            }
            Self::Total(function) => totals(function, &arguments(function)?, groups),
            Self::End { value, extent, is_last, skips_nulls } => {
                let values = values(value)?;
                let nulls = values.logical_nulls().filter(|_| *skips_nulls);
                let rows = ends(&extent.frames(groups, steps), *is_last, nulls.as_ref());
                Ok(take(&values, &rows, None)?)
            }
            Self::Moving(function, extent, plain) => match extent.frames(groups, steps) {
                frames if running::suits(function, *extent) => {
                    let arguments = arguments(function)?;
                    let results =
                        running::aggregate(function, &arguments, chunk, &frames, &mut seed.running);
                    // A frame that slides finds all its rows in the next chunk.
                    seed.running.retain(|_| extent.starts_with_group());
                    results
                }
                frames if extent.suits(&frames) => {
                    frames::aggregate(function, &arguments(function)?, &frames)
                }
                _ => group_by_group(&**plain),
            },
            Self::Other(function) => group_by_group(&**function),
        }
    }
}

fn ranks(ranking: Ranking, chunk: &Chunk, seed: &mut Seed) -> ArrayRef {
    let Seed { rows_before, rank: first_rank, .. } = std::mem::take(seed);
    let mut steps = chunk.steps.iter().copied().peekable();
    let mut ranks = Vec::with_capacity(chunk.rows.num_rows());
    for group in &chunk.groups {
        let mut rank = first_rank.max(1);
        steps.next_if_eq(&group.start);
        ranks.push(rank);
        for (before, row) in (rows_before..).zip(group.clone()).skip(1) {
            let is_peer = steps.next_if_eq(&row).is_none();
            rank = ranking.next(rank, before, || is_peer);
            ranks.push(rank);
        }
    }
    if let Some(row) = chunk.next_start {
        (seed.rows_before, seed.rank) = (rows_before + row, ranks[row]);
    }
    Arc::new(UInt64Array::from(ranks))
}

/// Each frame's first or last row that is not among the `skipped`.
fn ends(frames: &[Range<u32>], is_last: bool, skipped: Option<&NullBuffer>) -> UInt32Array {
    let end = |mut frame: Range<u32>| if is_last { frame.next_back() } else { frame.next() };
    let Some(skipped) = skipped else { return frames.iter().cloned().map(end).collect() };
    let kept = skipped.valid_indices().map(|row| row as u32).collect_vec();
    // Frames only move on, so the places of their bounds among the kept rows do too.
    let mut places = [0, 0];
    let among_kept = |frame: &Range<u32>| {
        for (place, bound) in places.iter_mut().zip([frame.start, frame.end]) {
            *place += kept[*place..].iter().take_while(|&&row| row < bound).count();
        }
        end(places[0] as u32..places[1] as u32).map(|place| kept[place as usize])
    };
    frames.iter().map(among_kept).collect()
}

fn shifted(
    values: &ArrayRef,
    by: i64,
    default: Option<ArrayRef>,
    groups: &[Range<usize>],
) -> Result<ArrayRef> {
    let source = |group: &Range<usize>, row: usize| {
        let source = row.checked_add_signed(by as isize).filter(|source| group.contains(source));
        source.map(|source| source as u32)
    };
    let sources: UInt32Array =
        groups.iter().flat_map(|group| group.clone().map(|row| source(group, row))).collect();
    let shifted = take(values, &sources, None)?;
    Ok(match default {
        None => shifted,
        Some(default) => zip(&is_not_null(&sources)?, &shifted, &default)?,
    })
}

/// For each row, the aggregate of its whole group.
fn totals(
    function: &AggregateFunctionExpr,
    arguments: &[ArrayRef],
    groups: &[Range<usize>],
) -> Result<ArrayRef> {
    let numbers = groups.iter().enumerate();
    let numbers = numbers.flat_map(|(number, group)| group.clone().map(move |_| number));
    let (numbers, mut totals) = (numbers.collect_vec(), function.create_groups_accumulator()?);
    totals.update_batch(arguments, &numbers, None::<&BooleanArray>, groups.len())?;
    let numbers = UInt32Array::from_iter_values(numbers.into_iter().map(|number| number as u32));
    Ok(take(&totals.evaluate(EmitTo::All)?, &numbers, None)?)
}
