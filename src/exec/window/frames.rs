//! Functions over frames that hold their own row, for many groups at once.

use std::ops::Range;

use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::{concat, take};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{EmitTo, WindowFrame, WindowFrameBound, WindowFrameUnits};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use itertools::Itertools;

use crate::error::Result;

/// Frames up to this size are aggregated each for itself faster than one is slid along.
const SMALL_FRAME: usize = 48;
const FRAMES_AT_A_TIME: usize = 1024;

/// How far a frame goes from its row, before it and after it.
#[derive(Clone, Copy, Debug)]
pub struct Extent([Reach; 2]);

#[derive(Clone, Copy, Debug)]
enum Reach {
    Rows(usize),
    Peers,
    Group,
}

impl Extent {
    /// `None` if the frame may leave out its own row, or goes by a distance between values.
    pub fn of(frame: &WindowFrame) -> Option<Self> {
        use WindowFrameBound::{CurrentRow, Following, Preceding};
        let by_rows = frame.units == WindowFrameUnits::Rows;
        let reach = |offset: Option<&ScalarValue>| match offset {
            None => Some(if by_rows { Reach::Rows(0) } else { Reach::Peers }),
            Some(offset) if offset.is_null() => Some(Reach::Group),
            Some(ScalarValue::UInt64(Some(rows))) if by_rows => Some(Reach::Rows(*rows as usize)),
            Some(_) => None,
        };
        let before = match &frame.start_bound {
            Preceding(offset) => Some(offset),
            CurrentRow => None,
            Following(_) => return None,
        };
        let after = match &frame.end_bound {
            Following(offset) => Some(offset),
            CurrentRow => None,
            Preceding(_) => return None,
        };
        Some(Self([reach(before)?, reach(after)?]))
    }

    pub fn needs_peers(self) -> bool {
        self.0.iter().any(|reach| matches!(reach, Reach::Peers))
    }

    /// Each row's frame. `steps` has the rows that differ in their order from the one before.
    pub fn frames(self, groups: &[Range<usize>], steps: &[usize]) -> Vec<Range<u32>> {
        let mut frames = Vec::with_capacity(groups.last().map_or(0, |last| last.end));
        let (mut steps, mut peers) = (steps.iter().copied().peekable(), 0..0);
        for group in groups {
            for row in group.clone() {
                if row == peers.end {
                    steps.next_if_eq(&row);
                    peers = row..steps.peek().map_or(group.end, |next| group.end.min(*next));
                }
                let start = match self.0[0] {
                    Reach::Rows(rows) => row.saturating_sub(rows).max(group.start),
                    Reach::Peers => peers.start,
                    Reach::Group => group.start,
                };
                let end = match self.0[1] {
                    Reach::Rows(rows) => (row + 1).saturating_add(rows).min(group.end),
                    Reach::Peers => peers.end,
                    Reach::Group => group.end,
                };
                frames.push(start as u32..end as u32);
            }
        }
        frames
    }

    /// Whether [`aggregate`] suits these frames. Sliding a frame rounds doubles differently, so for
    /// those that slide the answer must not depend on which groups share a batch.
    pub fn suits(self, frames: &[Range<u32>]) -> bool {
        match self.0 {
            [Reach::Rows(before), Reach::Rows(after)] => before.saturating_add(after) < SMALL_FRAME,
            [Reach::Group, _] => {
                frames.iter().map(Range::len).sum::<usize>() <= SMALL_FRAME * frames.len()
            }
            _ => false,
        }
    }
}

/// Aggregates each frame as if it were a group.
pub fn aggregate(
    function: &AggregateFunctionExpr,
    arguments: &[ArrayRef],
    frames: &[Range<u32>],
) -> Result<ArrayRef> {
    let (mut results, mut numbers) = (Vec::new(), Vec::new());
    for frames in frames.chunks(FRAMES_AT_A_TIME) {
        let mut rows = Vec::with_capacity(numbers.len());
        numbers.clear();
        for (number, frame) in frames.iter().enumerate() {
            rows.extend(frame.clone());
            numbers.resize(rows.len(), number);
        }
        let rows = UInt32Array::from(rows);
        let members: Vec<_> = arguments.iter().map(|all| take(all, &rows, None)).try_collect()?;
        let mut totals = function.create_groups_accumulator()?;
        totals.update_batch(&members, &numbers, None, frames.len())?;
        results.push(totals.evaluate(EmitTo::All)?);
    }
    Ok(concat(&results.iter().map(AsRef::as_ref).collect_vec())?)
}
