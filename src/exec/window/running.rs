//! Aggregates that one pass over a group answers for frames of any size.
//!
//! Each function takes `seed`, its running value at the chunk's first row if the group began
//! earlier, and leaves there the one for the next chunk.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, ArrowNativeTypeOp, AsArray, Int64Array, PrimitiveArray, UInt32Array,
    make_comparator,
};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::{SortOptions, concat, take};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Decimal256Type, Float64Type, Int64Type, UInt64Type,
};
use datafusion::logical_expr::EmitTo;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use itertools::Itertools;

use super::chunks::Chunk;
use super::frames::Extent;
use crate::bail;
use crate::error::Result;

/// Whether [`aggregate`] can evaluate `function` over these frames.
pub fn suits(function: &AggregateFunctionExpr, extent: Extent) -> bool {
    // A difference of two running sums of doubles is not the sum of the rows between them.
    let is_exact = *function.field().data_type() != DataType::Float64;
    match function.fun().name() {
        "sum" | "count" | "avg" => extent.starts_with_group() || is_exact,
        "min" | "max" => extent.starts_with_group(),
        _ => false,
    }
}

pub fn aggregate(
    function: &AggregateFunctionExpr,
    arguments: &[ArrayRef],
    chunk: &Chunk,
    frames: &[Range<u32>],
    seed: &mut Vec<ArrayRef>,
) -> Result<ArrayRef> {
    let name = function.fun().name();
    if let "min" | "max" = name {
        let values = seeded(arguments.to_vec(), seed)?.remove(0);
        let order = SortOptions { descending: name == "max", nulls_first: false };
        let best = best_so_far(&values, order, &chunk.groups)?;
        seed.extend(chunk.next_start.map(|row| values.slice(best[row] as usize, 1)));
        let last_rows = frames.iter().map(|frame| frame.clone().next_back());
        let rows: UInt32Array = last_rows.map(|row| Some(best[row? as usize])).collect();
        return Ok(take(&values, &rows, None)?);
    }
    // The state of these functions is a few sums, so a frame's state comes from running sums.
    let mut totals = function.create_groups_accumulator()?;
    let mut states = Vec::new();
    for state in seeded(totals.convert_to_state(arguments, None)?, seed)? {
        let (sums, next) = match state.data_type() {
            DataType::Int64 => sums::<Int64Type>(state.as_primitive(), chunk, frames),
            DataType::UInt64 => sums::<UInt64Type>(state.as_primitive(), chunk, frames),
            DataType::Float64 => sums::<Float64Type>(state.as_primitive(), chunk, frames),
            DataType::Decimal256(..) => sums::<Decimal256Type>(state.as_primitive(), chunk, frames),
            other => bail!(Internal, "{name} has a state of type {other}"),
        };
        // A count is 0 for an empty frame, and never NULL.
        states.push(match name {
            "count" => {
                Arc::new(Int64Array::new(sums.as_primitive::<Int64Type>().values().clone(), None))
            }
            _ => sums,
        });
        seed.extend(next);
    }
    totals.merge_batch(&states, &(0..frames.len()).collect_vec(), frames.len())?;
    Ok(totals.evaluate(EmitTo::All)?)
}

/// `columns`, with the first row replaced by the `seed`, which is used up.
fn seeded(mut columns: Vec<ArrayRef>, seed: &mut Vec<ArrayRef>) -> Result<Vec<ArrayRef>> {
    for (column, first) in columns.iter_mut().zip(seed.drain(..)) {
        *column = concat(&[&first, &column.slice(1, column.len() - 1)])?;
    }
    Ok(columns)
}

/// For each row, the first in `order` among it and the earlier rows of its group.
fn best_so_far(values: &ArrayRef, order: SortOptions, groups: &[Range<usize>]) -> Result<Vec<u32>> {
    let (compare, mut rows) = (make_comparator(values, values, order)?, Vec::new());
    for group in groups {
        let mut best = group.start;
        rows.extend(group.clone().map(|row| {
            best = if compare(row, best).is_lt() { row } else { best };
            best as u32
        }));
    }
    Ok(rows)
}

/// The sum of each frame, NULL where it has no values, and the running sum at the next chunk's start.
fn sums<T: ArrowPrimitiveType>(
    values: &PrimitiveArray<T>,
    chunk: &Chunk,
    frames: &[Range<u32>],
) -> (ArrayRef, Option<ArrayRef>) {
    let (mut running, mut of_frames) = (Vec::new(), Vec::with_capacity(frames.len()));
    for group in &chunk.groups {
        // A sum and a count for the rows before each of the group's, and then for all.
        let (mut sum, mut count) = (T::Native::ZERO, 0_u32);
        running.clear();
        running.push((sum, count));
        running.extend(group.clone().map(|row| {
            if values.is_valid(row) {
                (sum, count) = (sum.add_wrapping(values.value(row)), count + 1);
            }
            (sum, count)
        }));
        of_frames.extend(frames[group.clone()].iter().map(|frame| {
            let [start, end] =
                [frame.start, frame.end].map(|at| running[at as usize - group.start]);
            (end.0.sub_wrapping(start.0), end.1 - start.1)
        }));
    }
    let array = |totals: &[(T::Native, u32)]| -> ArrayRef {
        let has_values = BooleanBuffer::collect_bool(totals.len(), |at| totals[at].1 > 0);
        let nulls = Some(NullBuffer::new(has_values)).filter(|nulls| nulls.null_count() > 0);
        let sums = PrimitiveArray::<T>::new(totals.iter().map(|total| total.0).collect(), nulls);
        Arc::new(sums.with_data_type(values.data_type().clone()))
    };
    (array(&of_frames), chunk.next_start.map(|row| array(&running[row + 1..=row + 1])))
}
