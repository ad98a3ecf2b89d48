//! Cuts the input into chunks of whole groups, or of one group's next rows.

use std::ops::Range;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use datafusion::execution::memory_pool::MemoryReservation;
use itertools::Itertools;

use super::frames::Span;
use crate::error::Result;
use crate::exec::keys::Changes;
use crate::exec::rows::detached;

/// A group of fewer rows than this is never cut.
const SHORTEST_CUT: usize = 64;

pub struct Chunk {
    pub rows: RecordBatch,
    pub groups: Vec<Range<usize>>,
    /// The rows that differ in their order from the one before, if any call asks.
    pub steps: Vec<usize>,
    /// The rows whose results are wanted. The others are there for these to look at.
    pub wanted: Range<usize>,
    /// If the group goes on, the row that the next chunk starts with.
    pub next_start: Option<usize>,
}

pub struct Cutter {
    groups: Vec<usize>,
    order: Vec<usize>,
    /// How far the calls look, unless they need whole groups.
    span: Option<Span>,
    changes: Changes,
    /// The rows of a group that may go on in the next batch.
    held: Vec<RecordBatch>,
    held_rows: usize,
    /// How many of those have had their results already.
    done: usize,
    /// With so many rows held, the next cut is tried.
    next_cut: usize,
    memory: MemoryReservation,
}

impl Cutter {
    pub fn new(
        groups: Vec<usize>,
        order: Vec<usize>,
        span: Option<Span>,
        memory: MemoryReservation,
    ) -> Self {
        let (changes, held, next_cut) = (Changes::default(), Vec::new(), SHORTEST_CUT);
        Self { groups, order, span, changes, held, held_rows: 0, done: 0, next_cut, memory }
    }

    pub fn add(&mut self, batch: &RecordBatch) -> Result<Vec<Chunk>> {
        let starts = self.changes.find(batch, &self.groups)?;
        let mut chunks = Vec::new();
        let (first, last) =
            (starts.first().copied().unwrap_or(0), starts.last().copied().unwrap_or(0));
        if !starts.is_empty() {
            self.held.extend((first > 0).then(|| batch.slice(0, first)));
            chunks.extend(self.end()?);
        }
        if first < last {
            let bounds = starts.iter().map(|start| start - first).tuple_windows();
            let groups = bounds.map(|(start, end)| start..end).collect();
            chunks.push(self.chunk(batch.slice(first, last - first), groups)?);
        }
        self.hold(batch.slice(last, batch.num_rows() - last))?;
        if let Some(span) = self.span.filter(|_| self.held_rows >= self.next_cut) {
            chunks.extend(self.cut(span)?);
        }
        Ok(chunks)
    }

    /// The rest of the group in progress.
    pub fn end(&mut self) -> Result<Option<Chunk>> {
        let Some(chunk) = self.take()? else { return Ok(None) };
        let wanted = std::mem::take(&mut self.done)..chunk.wanted.end;
        self.next_cut = SHORTEST_CUT;
        Ok(Some(Chunk { wanted, ..chunk }))
    }

    /// The rows of the group in progress that need no later ones. What those will look back at stays.
    fn cut(&mut self, span: Span) -> Result<Option<Chunk>> {
        let Some(chunk) = self.take()? else { return Ok(None) };
        let rows = chunk.rows.num_rows();
        let last_step = chunk.steps.last().copied().filter(|_| span.has_later_peers);
        let wanted = self.done..rows.saturating_sub(span.after).min(last_step.unwrap_or(rows));
        // One row always stays, to carry on what was counted up to it.
        let next_start = wanted.end.saturating_sub(span.before.max(1));
        let cut = if wanted.is_empty() {
            self.hold(chunk.rows)?;
            None
        } else {
            self.done = wanted.end - next_start;
            self.hold(detached(&chunk.rows.slice(next_start, rows - next_start))?)?;
            Some(Chunk { wanted, next_start: Some(next_start), ..chunk })
        };
        self.next_cut = SHORTEST_CUT.max(2 * self.held_rows);
        Ok(cut)
    }

    fn hold(&mut self, rows: RecordBatch) -> Result<()> {
        // The second half is for the copy that joins the batches.
        let bytes = 2 * rows.get_array_memory_size();
        match self.held.len() {
            // What stays from a cut and one batch are the least that it can work with.
            0 | 1 if self.held_rows < SHORTEST_CUT => self.memory.grow(bytes),
            _ => self.memory.try_grow(bytes)?,
        }
        self.held_rows += rows.num_rows();
        self.held.push(rows);
        Ok(())
    }

    fn take(&mut self) -> Result<Option<Chunk>> {
        let batches = std::mem::take(&mut self.held);
        self.held_rows = 0;
        self.memory.free();
        let Some(first) = batches.first() else { return Ok(None) };
        let group = concat_batches(first.schema_ref(), &batches)?;
        let rows = 0..group.num_rows();
        (!rows.is_empty()).then(|| self.chunk(group, vec![rows])).transpose()
    }

    fn chunk(&self, rows: RecordBatch, groups: Vec<Range<usize>>) -> Result<Chunk> {
        let steps = match self.order.is_empty() {
            true => vec![0],
            false => Changes::default().find(&rows, &self.order)?,
        };
        Ok(Chunk { wanted: 0..rows.num_rows(), rows, groups, steps, next_start: None })
    }
}
