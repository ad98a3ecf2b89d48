//! Writes rows to files in a staging directory, and returns a row about each file.
//!
//! Needs no partitioning: threads share the files, so DISTRIBUTE BY costs no exchange. Rows reach
//! a file in the order in which they arrive, so sorted input must be one partition.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int32Array, RecordBatch, StringArray, UInt32Array};
use arrow::compute::take_record_batch;
use arrow::datatypes::{DataType, Field, Int32Type, Schema, SchemaRef};
use datafusion::common::runtime::SpawnedTask;
use datafusion::execution::memory_pool::MemoryReservation;
use futures::{FutureExt, StreamExt, TryStreamExt};
use hashbrown::HashMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::keys::KeyColumn;
use super::operator::{columns_at, joined};
use super::{Batches, Operator, Run, batch_of};
use crate::error::Result;
use crate::formats::text::{Lines, line_bytes};
use crate::formats::{FileWriter, Format, LineWriter, Output, WriteRequest};
use crate::storage::Location;
use crate::types::{Printer, Type, storage_schema};
use crate::{bail, error};

/// A finished file, synced and still in staging.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WrittenFile {
    /// Which of the statement's targets it belongs to.
    pub target: usize,
    /// The dynamic partition values, as Hive prints them.
    pub partition: Vec<Option<String>>,
    pub path: Location,
    /// Its reducer or bucket, or else its place among the files of its partition.
    pub number: u32,
    /// The name that Hive would give it, such as `000003_0`.
    pub name: String,
    pub rows: u64,
    pub bytes: u64,
}

impl WrittenFile {
    /// A file travels through the plan as one JSON value.
    pub fn schema() -> SchemaRef {
        Arc::new(Schema::new(vec![Field::new("file", DataType::Utf8, true)]))
    }

    pub fn from_batch(batch: &RecordBatch) -> Result<Vec<Self>> {
        let parse = |json| {
            serde_json::from_str(json)
                .map_err(|cause| error!(Internal, "a writer's report: {cause}"))
        };
        batch.column(0).as_string::<i32>().iter().flatten().map(parse).collect()
    }

    fn to_batch(files: &[Self]) -> Result<RecordBatch> {
        let rows = files.iter().map(serde_json::to_string).collect::<Result<Vec<_>, _>>();
        let rows =
            rows.map_err(|cause| error!(InvalidName, "cannot record a written file: {cause}"))?;
        batch_of(&Self::schema(), vec![Arc::new(StringArray::from(rows))], files.len())
    }
}

/// Where one INSERT's files go, and what they hold.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileTarget {
    pub number: usize,
    pub directory: Location,
    pub format: Format,
    pub request: WriteRequest,
    /// Whether no rows leave an empty file, as Hive's INSERT OVERWRITE does.
    pub keep_empty: bool,
}

/// The input columns that go into the files.
#[derive(Clone, Debug)]
pub enum Rows {
    Columns(Vec<usize>),
    /// Already encoded, for a text table.
    Lines(usize),
}

/// Which of a partition's files a row goes to.
#[derive(Clone, Copy, Debug)]
pub enum Placement {
    /// Any will do.
    Free,
    /// Each in turn, as SORT BY without DISTRIBUTE BY spreads rows over this many reducers.
    Dealt(u32),
    Reducer {
        column: usize,
        count: u32,
    },
    /// Unlike a reducer, a bucket gets its file in every partition, even with no rows.
    Bucket {
        column: usize,
        count: u32,
    },
}

/// How much of a target one operator writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Whole,
    /// The rows of one of so many workers, and no empty files.
    Share {
        worker: u32,
        workers: u32,
    },
    /// The empty files. Its input is what the shares have returned, which it passes on.
    Rest,
}

pub struct WriteExec {
    target: FileTarget,
    rows: Rows,
    dynamic_keys: Vec<(usize, Type)>,
    placement: Placement,
    role: Role,
    files: Mutex<BTreeMap<FileKey, Arc<Mutex<OpenWriter>>>>,
}

/// Dynamic partition values, and a number within that partition.
type FileKey = (Vec<Option<String>>, u32);

struct OpenWriter {
    writer: Option<Writer>,
    rows: u64,
    memory: MemoryReservation,
}

enum Writer {
    Batches(Box<dyn FileWriter>),
    Lines(Box<LineWriter>),
}

impl WriteExec {
    pub fn new(
        target: FileTarget,
        rows: Rows,
        dynamic_keys: Vec<(usize, Type)>,
        placement: Placement,
        role: Role,
    ) -> Self {
        Self { target, rows, dynamic_keys, placement, role, files: Mutex::default() }
    }

    fn file(&self, key: FileKey, run: &Run) -> Result<Arc<Mutex<OpenWriter>>> {
        let mut files = self.files.lock();
        let serial = files.len();
        let entry = match files.entry(key) {
            Entry::Occupied(entry) => return Ok(entry.get().clone()),
            Entry::Vacant(entry) => entry,
        };
        let FileTarget { number, directory, format, request, .. } = &self.target;
        // A transaction reads its own staged files, so their names must show their codec.
        let name = format!(
            "{number}-{serial}-{:016x}{}",
            rand::random::<u64>(),
            format.extension(request)
        );
        let output = Output::create(directory.join(name))?;
        let writer = match format.as_text().filter(|_| matches!(self.rows, Rows::Lines(_))) {
            Some(text) => Writer::Lines(Box::new(text.line_writer(output, request)?)),
            None => Writer::Batches(format.writer(output, request)?),
        };
        let writer =
            OpenWriter { writer: Some(writer), rows: 0, memory: run.reserve("file writer", false) };
        Ok(entry.insert(Arc::new(Mutex::new(writer))).clone())
    }

    async fn write_partition(self: Arc<Self>, run: Run, mut batches: Batches) -> Result<()> {
        let mut router = Router::new(&self, &run);
        while let Some(batch) = batches.try_next().await? {
            if batch.num_rows() > 0 {
                router.write(&batch)?;
            }
        }
        Ok(())
    }

    /// Makes the empty files that Hive would leave, beside this operator's and the `others`.
    fn add_empty_files(&self, others: &[WrittenFile], run: &Run) -> Result<()> {
        let others = others.iter().map(|file| (file.partition.clone(), file.number));
        let present: BTreeSet<FileKey> = self.files.lock().keys().cloned().chain(others).collect();
        let mut partitions: Vec<_> = present.iter().map(|(values, _)| values.clone()).collect();
        partitions.dedup();
        let no_rows = partitions.is_empty();
        if no_rows && self.target.keep_empty && self.dynamic_keys.is_empty() {
            partitions.push(Vec::new());
        }
        let count = match self.placement {
            Placement::Bucket { count, .. } => count,
            Placement::Reducer { count, .. } | Placement::Dealt(count)
                if self.dynamic_keys.is_empty() =>
            {
                count
            }
            _ => u32::from(no_rows),
        };
        for key in itertools::iproduct!(partitions, 0..count).filter(|key| !present.contains(key)) {
            self.file(key, run)?;
        }
        Ok(())
    }

    /// `written` has the files of the shares.
    fn finish(&self, mut written: Vec<WrittenFile>, run: &Run) -> Result<RecordBatch> {
        if !matches!(self.role, Role::Share { .. }) {
            self.add_empty_files(&written, run)?;
        }
        // The disk starts on every file before any is waited for.
        let mut closed = Vec::new();
        for (key, file) in std::mem::take(&mut *self.files.lock()) {
            let mut file = file.lock();
            let mut output = match file.writer.take() {
                Some(Writer::Batches(writer)) => writer.finish()?,
                Some(Writer::Lines(writer)) => writer.finish()?,
                None => bail!(Internal, "a file was finished twice"),
            };
            output.start_sync()?;
            closed.push((key, file.rows, output));
        }
        for ((partition, number), rows, output) in closed {
            let ((path, bytes), target, name) = (output.sync()?, self.target.number, String::new());
            written.push(WrittenFile { target, partition, path, number, name, rows, bytes });
        }
        written.sort_by(|a, b| (&a.partition, a.number).cmp(&(&b.partition, b.number)));
        let extension = self.target.format.extension(&self.target.request);
        for files in written.chunk_by_mut(|one, other| one.partition == other.partition) {
            for (serial, file) in (0..).zip(files) {
                if matches!(self.placement, Placement::Free) {
                    file.number = serial;
                }
                file.name = format!("{:06}_0{extension}", file.number);
            }
        }
        WrittenFile::to_batch(&written)
    }
}

impl std::fmt::Debug for WriteExec {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("WriteExec").field(&self.target).finish()
    }
}

impl Operator for WriteExec {
    fn execute(self: Arc<Self>, run: Run) -> Result<Batches> {
        let written = async move {
            let mut shares = Vec::new();
            if self.role == Role::Rest {
                let reports = run.consume_all(|_, batches| batches.try_collect::<Vec<_>>()).await?;
                for batch in reports.iter().flatten() {
                    shares.extend(WrittenFile::from_batch(batch)?);
                }
            } else {
                run.consume_all(|run, batches| self.clone().write_partition(run, batches)).await?;
            }
            joined(SpawnedTask::spawn_blocking(move || self.finish(shares, &run))).await
        };
        Ok(written.into_stream().boxed())
    }
}

/// Sends the rows of one input partition to their files.
struct Router<'a> {
    exec: &'a WriteExec,
    run: &'a Run,
    schema: SchemaRef,
    /// The place in `routes` of each key that has been seen.
    known: HashMap<Vec<u8>, usize>,
    /// A file, and the rows of the current batch that go to it.
    routes: Vec<(Arc<Mutex<OpenWriter>>, Vec<u32>)>,
    dealt: u64,
    scratch: Vec<u8>,
}

impl<'a> Router<'a> {
    fn new(exec: &'a WriteExec, run: &'a Run) -> Self {
        let schema = storage_schema(&exec.target.request.columns);
        Self {
            exec,
            run,
            schema,
            known: HashMap::new(),
            routes: Vec::new(),
            dealt: 0,
            scratch: Vec::new(),
        }
    }

    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let (exec, rows) = (self.exec, batch.num_rows());
        let numbers: ArrayRef = match exec.placement {
            Placement::Free if exec.dynamic_keys.is_empty() => {
                let file = exec.file((Vec::new(), self.run.partition as u32), self.run)?;
                return self.append(&file, batch, None);
            }
            Placement::Free => Arc::new(Int32Array::from_value(0, rows)),
            Placement::Dealt(count) => {
                let turns = self.dealt..self.dealt + rows as u64;
                self.dealt = turns.end;
                // Each worker has every so manyth file to itself.
                let (first, stride) = match exec.role {
                    Role::Share { worker, workers } => (worker, workers),
                    Role::Whole | Role::Rest => (0, 1),
                };
                let own = u64::from((count - first).div_ceil(stride));
                let file = |turn: u64| (first + (turn % own) as u32 * stride).cast_signed();
                Arc::new(Int32Array::from_iter_values(turns.map(file)))
            }
            Placement::Reducer { column, .. } | Placement::Bucket { column, .. } => {
                batch.column(column).clone()
            }
        };
        for route in self.route(batch, &numbers)? {
            let (file, mut rows) =
                (self.routes[route].0.clone(), std::mem::take(&mut self.routes[route].1));
            self.append(&file, batch, Some(&rows))?;
            rows.clear();
            self.routes[route].1 = rows;
        }
        Ok(())
    }

    /// Adds each row to its route, and returns the routes that got any.
    fn route(&mut self, batch: &RecordBatch, numbers: &ArrayRef) -> Result<Vec<usize>> {
        let dynamic_keys = &self.exec.dynamic_keys;
        let arrays = dynamic_keys.iter().map(|(column, _)| batch.column(*column)).chain([numbers]);
        let columns =
            arrays.map(|array| KeyColumn::new(array, None)).collect::<Result<Vec<_>>>()?;
        let (mut key, mut used) = (Vec::new(), Vec::new());
        for row in 0..batch.num_rows() {
            key.clear();
            columns.iter().for_each(|column| column.write(row, &mut key));
            let route = match self.known.get(&key) {
                Some(&route) => route,
                None => {
                    let values = dynamic_keys
                        .iter()
                        .map(|(column, ty)| self.partition_value(batch.column(*column), ty, row));
                    let number = numbers.as_primitive::<Int32Type>().value(row).cast_unsigned();
                    let file = self.exec.file((values.collect(), number), self.run)?;
                    self.routes.push((file, Vec::new()));
                    *self.known.entry(key.clone()).or_insert(self.routes.len() - 1)
                }
            };
            let rows = &mut self.routes[route].1;
            used.extend(rows.is_empty().then_some(route));
            rows.push(row as u32);
        }
        Ok(used)
    }

    /// NULL and the empty string both go to Hive's default partition.
    fn partition_value(&self, array: &ArrayRef, ty: &Type, row: usize) -> Option<String> {
        let printer = Printer::new(array, ty, self.exec.target.request.settings.time_zone());
        let mut text = Vec::new();
        if !printer.is_null(row) {
            printer.write(row, &mut text);
        }
        Some(String::from_utf8_lossy(&text).into_owned()).filter(|text| !text.is_empty())
    }

    /// Writes the rows of `batch` at `only`, which ascend, or else all of them.
    fn append(
        &mut self,
        file: &Mutex<OpenWriter>,
        batch: &RecordBatch,
        only: Option<&[u32]>,
    ) -> Result<()> {
        let (batch, only) = match only {
            Some(rows @ &[first, .., last]) if (last - first) as usize == rows.len() - 1 => {
                (batch.slice(first as usize, rows.len()), None)
            }
            _ => (batch.clone(), only),
        };
        let count = only.map_or(batch.num_rows(), <[u32]>::len);
        match &self.exec.rows {
            Rows::Lines(column) => {
                let lines: &Lines = batch.column(*column).as_binary();
                self.scratch.clear();
                only.into_iter()
                    .flatten()
                    .for_each(|&row| self.scratch.extend_from_slice(lines.value(row as usize)));
                file.lock().write_lines(
                    if only.is_some() { &self.scratch } else { line_bytes(lines) },
                    count,
                )
            }
            Rows::Columns(columns) => {
                let mut batch =
                    batch_of(&self.schema, columns_at(&batch, columns), batch.num_rows())?;
                if let Some(rows) = only {
                    batch = take_record_batch(&batch, &UInt32Array::from(rows.to_vec()))?;
                }
                file.lock().write_batch(&batch)
            }
        }
    }
}

impl OpenWriter {
    fn write_lines(&mut self, lines: &[u8], count: usize) -> Result<()> {
        let Some(Writer::Lines(writer)) = &mut self.writer else {
            bail!(Internal, "this file takes no lines")
        };
        self.rows += count as u64;
        writer.write(lines)
    }

    fn write_batch(&mut self, batch: &RecordBatch) -> Result<()> {
        let Some(Writer::Batches(writer)) = &mut self.writer else {
            bail!(Internal, "this file takes no batches")
        };
        self.rows += batch.num_rows() as u64;
        writer.write(batch)?;
        if self.memory.try_resize(writer.buffered()).is_err() {
            writer.flush()?;
            self.memory.free();
        }
        Ok(())
    }
}
