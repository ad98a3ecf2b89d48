//! Where frames lie, for many groups at once, and aggregates over small ones.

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

/// Where a frame starts and ends.
#[derive(Clone, Copy, Debug)]
pub struct Extent([Reach; 2]);

#[derive(Clone, Copy, Debug)]
enum Reach {
    /// So many rows after the frame's own, or before it if negative.
    Rows(isize),
    Peers,
    Group,
}

/// The rows around its own that a call must see. Those of a frame that starts with its group do not
/// count, since what they add up to is carried along.
#[derive(Clone, Copy, Default)]
pub struct Span {
    pub before: usize,
    pub after: usize,
    pub has_later_peers: bool,
}

impl Span {
    /// As far as the row so many places later.
    pub fn to(offset: isize) -> Self {
        let [before, after] = [offset.min(0), offset.max(0)].map(isize::unsigned_abs);
        Self { before, after, has_later_peers: false }
    }

    pub fn with(self, other: Self) -> Self {
        Self {
            before: self.before.max(other.before),
            after: self.after.max(other.after),
            has_later_peers: self.has_later_peers || other.has_later_peers,
        }
    }
}

impl Extent {
    /// `None` if the frame goes by a distance between values.
    pub fn of(frame: &WindowFrame) -> Option<Self> {
        let by_rows = frame.units == WindowFrameUnits::Rows;
        let reach = |bound: &WindowFrameBound| {
            let (offset, sign) = match bound {
                WindowFrameBound::Preceding(offset) => (offset, -1),
                WindowFrameBound::Following(offset) => (offset, 1),
                WindowFrameBound::CurrentRow if by_rows => return Some(Reach::Rows(0)),
                WindowFrameBound::CurrentRow => return Some(Reach::Peers),
            };
            match offset {
                _ if offset.is_null() => Some(Reach::Group),
                ScalarValue::UInt64(Some(rows)) if by_rows => {
                    Some(Reach::Rows(sign * isize::try_from(*rows).ok()?))
                }
                _ => None,
            }
        };
        Some(Self([reach(&frame.start_bound)?, reach(&frame.end_bound)?]))
    }

    /// Whether each frame has its own row, so that none is empty.
    fn has_own_row(self) -> bool {
        !matches!(self.0, [Reach::Rows(1..), _] | [_, Reach::Rows(..0)])
    }

    pub fn needs_peers(self) -> bool {
        self.0.iter().any(|reach| matches!(reach, Reach::Peers))
    }

    pub fn starts_with_group(self) -> bool {
        matches!(self.0[0], Reach::Group)
    }

    pub fn is_small(self) -> bool {
        matches!(self.0, [Reach::Rows(start @ ..=0), Reach::Rows(end @ 0..)] if end.abs_diff(start) < SMALL_FRAME)
    }

    pub fn span(self) -> Option<Span> {
        match self.0 {
            [Reach::Peers, _] | [_, Reach::Group] => None,
            reaches => Some(reaches.into_iter().fold(Span::default(), |span, reach| match reach {
                Reach::Rows(offset) => span.with(Span::to(offset)),
                Reach::Peers => Span { has_later_peers: true, ..span },
                Reach::Group => span,
            })),
        }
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
                let moved =
                    |row: usize, by| row.saturating_add_signed(by).clamp(group.start, group.end);
                let start = match self.0[0] {
                    Reach::Rows(offset) => moved(row, offset),
                    Reach::Peers => peers.start,
                    Reach::Group => group.start,
                };
                let end = match self.0[1] {
                    Reach::Rows(offset) => moved(row + 1, offset),
                    Reach::Peers => peers.end,
                    Reach::Group => group.end,
                };
                frames.push(start.min(end) as u32..end as u32);
            }
        }
        frames
    }

    /// Whether [`aggregate`] suits these frames. Sliding a frame rounds doubles differently, so for
    /// those that slide the answer must not depend on which groups share a batch.
    pub fn suits(self, frames: &[Range<u32>]) -> bool {
        let rows = || frames.iter().map(Range::len).sum::<usize>();
        self.is_small()
            || self.starts_with_group()
                && self.has_own_row()
                && rows() <= SMALL_FRAME * frames.len()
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
