//! Rows of small INSERTs and of COPY, kept in memory so that a transaction writes one file.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;

use super::TransactionStatus;
use super::rows::Rows;
use super::run::Run;
use super::write::{Destination, TableDestination, Write, layout_for};
use crate::error::Result;
use crate::formats::{Format, Output, WriteRequest};
use crate::plan;
use crate::sql::ast::{self, Body, Insert};
use crate::storage::Location;
use crate::types::{Column, storage_schema};
use crate::warehouse::{Editor, Snapshot};

/// Past this, the rows are written and the buffer starts again.
const MAX_BYTES: usize = 64 << 20;
/// Past this, rows that were written for a query to see are not written again with later ones.
const MAX_REWRITTEN_BYTES: usize = 1 << 20;
/// An INSERT that reads more than this writes files of its own.
const MAX_READ_BYTES: u64 = 1 << 20;
/// This many batches of a row or so are joined into one.
const MAX_SMALL_BATCHES: usize = 128;

#[derive(Clone, Default)]
pub(super) struct Buffers(Vec<Buffer>);

#[derive(Clone)]
struct Buffer {
    destination: TableDestination,
    batches: Vec<RecordBatch>,
    /// How many of `batches` need no more joining.
    joined: usize,
    /// Staged files that hold the earlier rows. The next write replaces them.
    files: Vec<Location>,
    is_written: bool,
}

impl Buffer {
    fn bytes(&self) -> usize {
        self.batches.iter().map(RecordBatch::get_array_memory_size).sum()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Source {
    /// VALUES that read no table.
    Values,
    Query,
}

/// Where the rows come from, if this only appends to one table and asks for no layout of files.
pub(super) fn source_of_append(insert: &Insert) -> Option<Source> {
    fn reads_nothing(expr: &ast::Expr) -> bool {
        use ast::ExprKind::{ArrayOf, Exists, Subquery};
        !matches!(expr.kind, Subquery(_) | Exists(_) | ArrayOf(_))
            && expr.children().into_iter().all(reads_nothing)
    }
    let [branch] = insert.branches.as_slice() else { return None };
    let is_append = !branch.overwrite
        && matches!(branch.destination, ast::Destination::Table { if_not_exists: false, .. });
    let is_plain = branch.query.distribute_by.is_empty() && branch.query.sort_by.is_empty();
    let is_values = matches!(&branch.query.body, Body::Values(rows) if rows.iter().flatten().all(reads_nothing));
    (is_append && is_plain).then_some(if is_values { Source::Values } else { Source::Query })
}

impl Run<'_> {
    /// Whether an INSERT's rows should wait in memory for those of later ones.
    pub fn is_small(&self, source: Option<Source>, writes: &[Write]) -> Result<bool> {
        Ok(match (source, writes) {
            (Some(Source::Values), _) => true,
            (Some(Source::Query), [write])
                if self.transaction_status() == TransactionStatus::Open =>
            {
                self.plan_locally(write.plan.clone())?.progress().bytes_total <= MAX_READ_BYTES
            }
            _ => false,
        })
    }

    /// Runs appends to tables as far as their rows, and keeps those. Returns their number.
    pub fn buffer_writes(&mut self, snapshot: &Arc<Snapshot>, writes: Vec<Write>) -> Result<u64> {
        let mut count = 0;
        for write in writes {
            let Destination::Table(destination) = write.destination else { continue };
            let mut editor = Editor::new(&snapshot.with_changes(Arc::clone(&self.state.changes)));
            editor.rely_on(&destination.table);
            self.state.changes = editor.finish();
            // Rows that are buffered cannot be taken back, so the job could not be run again.
            let job = self.plan_locally(write.plan)?;
            let mut rows = Rows::of_job(Vec::new(), job, Arc::clone(snapshot));
            count += self
                .drain(&mut rows, None, |run, batch| run.buffer(snapshot, &destination, &batch))?;
        }
        Ok(count)
    }

    fn buffer(
        &mut self,
        snapshot: &Snapshot,
        destination: &TableDestination,
        batch: &RecordBatch,
    ) -> Result<()> {
        let columns = destination.table.columns.iter().cloned().chain(destination.dynamic_keys());
        let ids: Vec<_> = columns
            .enumerate()
            .map(|(at, column)| Column::new(format!("{}#{at}", column.name), column.ty))
            .collect();
        let batch = RecordBatch::try_new(storage_schema(&ids), batch.columns().to_vec())?;
        if self.transaction_status() == TransactionStatus::Open {
            self.rehearse(snapshot, destination, &batch)?;
        }
        let buffers = &mut self.state.buffers.0;
        let index = buffers
            .iter()
            .position(|buffer| buffer.destination == *destination)
            .unwrap_or_else(|| {
                buffers.push(Buffer {
                    destination: destination.clone(),
                    batches: Vec::new(),
                    joined: 0,
                    files: Vec::new(),
                    is_written: false,
                });
                buffers.len() - 1
            });
        let buffer = &mut buffers[index];
        let is_large = batch.num_rows() >= MAX_SMALL_BATCHES;
        buffer.batches.push(batch);
        buffer.is_written = false;
        if is_large || buffer.batches.len() - buffer.joined >= MAX_SMALL_BATCHES {
            let small = buffer.batches.split_off(buffer.joined);
            buffer.batches.push(concat_batches(&small[0].schema(), &small)?);
            buffer.joined = buffer.batches.len();
            if buffers.iter().map(Buffer::bytes).sum::<usize>() > MAX_BYTES {
                self.seal_buffers()?;
            }
        }
        Ok(())
    }

    /// Encodes rows and throws the bytes away, so that a value that a text table cannot hold fails
    /// its own statement, where a savepoint can undo it, and not the COMMIT.
    fn rehearse(
        &self,
        snapshot: &Snapshot,
        destination: &TableDestination,
        batch: &RecordBatch,
    ) -> Result<()> {
        let layout = layout_for(snapshot, destination, false)?;
        let format = Format::of(&layout.storage, &destination.table.properties)?;
        if format.is_self_describing() {
            return Ok(());
        }
        let data = batch.project(&(0..layout.columns.len()).collect::<Vec<_>>())?;
        let request = WriteRequest {
            columns: layout.columns.into(),
            codec: None,
            settings: Arc::clone(&self.state.settings),
        };
        let staging = snapshot.warehouse().scratch()?;
        format.writer(Output::create(staging.location().join("rehearsal"))?, &request)?.write(&data)
    }

    /// Stages the buffered rows, so that a query sees them.
    pub fn write_buffers(&mut self) -> Result<()> {
        if self.state.buffers.0.iter().all(|buffer| buffer.is_written) {
            return Ok(());
        }
        let mut buffers = self.state.buffers.0.clone();
        let mut editor = Editor::new(&self.snapshot()?);
        let reported = self.row_count;
        for buffer in buffers.iter_mut().filter(|buffer| !buffer.is_written) {
            editor.withdraw(&buffer.files);
            let plan = plan::rows(concat_batches(&buffer.batches[0].schema(), &buffer.batches)?)?;
            let write = Write {
                destination: Destination::Table(buffer.destination.clone()),
                overwrite: false,
                plan,
            };
            buffer.files =
                self.write(&mut editor, vec![write])?.into_iter().map(|file| file.path).collect();
            buffer.is_written = true;
        }
        buffers.retain(|buffer| buffer.bytes() <= MAX_REWRITTEN_BYTES);
        self.row_count = reported;
        self.state.buffers = Buffers(buffers);
        self.state.changes = editor.finish();
        Ok(())
    }

    /// Stages the buffered rows for good, before a statement that may replace or move their files.
    pub fn seal_buffers(&mut self) -> Result<()> {
        self.write_buffers()?;
        self.state.buffers = Buffers::default();
        Ok(())
    }
}
