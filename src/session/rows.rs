//! A result that is read a batch at a time.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{ArrayRef, RecordBatch, StringViewArray};
use futures::StreamExt;

use super::run::Run;
use crate::error::Result;
use crate::plan::{Batches, Job, read_ahead};
use crate::types::{Column, Type, storage_schema};
use crate::warehouse::Snapshot;

/// After so many batches, a worker makes the next while this thread sends the last. A short result
/// is spared the wait for a worker.
const BATCHES_BEFORE_READ_AHEAD: usize = 4;

pub(super) struct Rows {
    pub columns: Vec<Column>,
    pub verb: &'static str,
    /// DECLARE BINARY CURSOR.
    pub binary: bool,
    ready: VecDeque<RecordBatch>,
    source: Option<Source>,
}

struct Source {
    job: Job,
    /// Started at the first read.
    stream: Option<Batches>,
    batches_read: usize,
    /// Keeps the files that the job has listed.
    _snapshot: Arc<Snapshot>,
}

impl Rows {
    pub fn of_job(columns: Vec<Column>, job: Job, snapshot: Arc<Snapshot>) -> Self {
        Self {
            source: Some(Source { job, stream: None, batches_read: 0, _snapshot: snapshot }),
            ..Self::of_batches(columns, Vec::new())
        }
    }

    pub fn of_batches(columns: Vec<Column>, batches: Vec<RecordBatch>) -> Self {
        Self { columns, verb: "SELECT", binary: false, ready: batches.into(), source: None }
    }

    /// Rows of strings. A short row ends in NULLs.
    pub fn of_text<R: AsRef<[String]>>(
        names: &[&str],
        rows: impl IntoIterator<Item = R>,
    ) -> Result<Self> {
        let rows: Vec<R> = rows.into_iter().collect();
        let columns: Vec<_> = names.iter().map(|name| Column::new(*name, Type::String)).collect();
        let array = |at| {
            Arc::new(rows.iter().map(|row| row.as_ref().get(at)).collect::<StringViewArray>())
                as ArrayRef
        };
        let batch =
            RecordBatch::try_new(storage_schema(&columns), (0..names.len()).map(array).collect())?;
        Ok(Self::of_batches(columns, vec![batch]))
    }

    pub fn of_lines(name: &str, lines: impl IntoIterator<Item = String>) -> Result<Self> {
        Self::of_text(&[name], lines.into_iter().map(|line| [line]))
    }

    pub fn tag(&self, count: u64) -> String {
        if self.verb == "SHOW" { self.verb.to_owned() } else { format!("{} {count}", self.verb) }
    }
}

impl Run<'_> {
    /// Hands up to `limit` rows to `take`, and returns their number.
    pub fn drain(
        &mut self,
        rows: &mut Rows,
        limit: Option<u64>,
        mut take: impl FnMut(&mut Self, RecordBatch) -> Result<()>,
    ) -> Result<u64> {
        if let Some(Source { job, .. }) = &rows.source {
            self.job = Some(job.clone());
            self.backend.update(|status| status.job = Some(job.clone()));
        }
        let (mut count, limit) = (0, limit.unwrap_or(u64::MAX));
        while count < limit {
            let Some(batch) = self.next_batch(rows)? else { break };
            let length = (batch.num_rows() as u64).min(limit - count) as usize;
            if length < batch.num_rows() {
                rows.ready.push_front(batch.slice(length, batch.num_rows() - length));
            }
            count += length as u64;
            take(self, batch.slice(0, length))?;
        }
        self.row_count = Some(count);
        Ok(count)
    }

    fn next_batch(&mut self, rows: &mut Rows) -> Result<Option<RecordBatch>> {
        if let Some(batch) = rows.ready.pop_front() {
            return Ok(Some(batch));
        }
        let Some(source) = &mut rows.source else { return Ok(None) };
        // The turn ends with the first batch, so that a client that reads slowly holds nobody up.
        let mut _turn = None;
        let stream = match &mut source.stream {
            Some(stream) => stream,
            None => {
                if let Some(queue) = self.service.admission.queue(&source.job) {
                    _turn = self.wait(queue)?;
                }
                let _runtime = self.session.service.workers.enter();
                source.stream.insert(source.job.stream()?)
            }
        };
        let batch = self.wait(stream.next())?.transpose()?;
        source.batches_read += 1;
        if source.batches_read == BATCHES_BEFORE_READ_AHEAD && batch.is_some() {
            let _runtime = self.session.service.workers.enter();
            source.stream = source.stream.take().map(read_ahead);
        }
        if let Some(Source { job, .. }) = rows.source.take_if(|_| batch.is_none()) {
            self.service.metrics.bytes_read.fetch_add(job.progress().bytes_read, Relaxed);
            job.warnings().into_iter().try_for_each(|warning| self.warn(warning))?;
        }
        Ok(batch)
    }
}
