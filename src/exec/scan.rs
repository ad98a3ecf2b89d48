//! Reads a table's files.
//!
//! Needs nothing. Promises no order across partitions: each takes the next split when it is free.
//! A row's *position* is its split's number and its place in the split, so positions ascend in the
//! order of the files, whatever the number of threads.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, UInt64Array, new_null_array};
use arrow::compute::take_record_batch;
use arrow::datatypes::{Int64Type, SchemaRef, UInt64Type};
use chrono_tz::Tz;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{
    FileGroup, FileOpenFuture, FileOpener, FileScanConfig,
};
use datafusion::datasource::physical_plan::{FileScanConfigBuilder, FileSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::error::Result as EngineResult;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::object_store::ObjectStore;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::{FutureExt, StreamExt, TryStreamExt};

use super::batch_of;
use super::operator::politely;
use crate::error;
use crate::error::Result;
use crate::formats::text::{LineRequest, TextExtras, TextReader};
use crate::formats::{Batches, DataFile, Format, ReadReport, ReadRequest};
use crate::settings::Settings;
use crate::types::{Column, Type, cast};

/// The low bits of a position: a byte offset in a text file, or else a row number in the split.
pub(super) const PLACE_BITS: u32 = 40;

#[derive(Debug)]
pub struct Scan {
    pub schema: SchemaRef,
    /// One for each field of `schema`.
    pub outputs: Vec<ScanOutput>,
    /// The table's data columns.
    pub columns: Arc<[Column]>,
    pub splits: Arc<[Split]>,
    /// A condition on `columns` that readers may use to skip rows.
    pub filter: Option<Arc<dyn PhysicalExpr>>,
    pub rows_per_split: Option<usize>,
    /// Columns that an earlier pass over the same rows has read.
    pub reported: Vec<usize>,
    pub zone: Tz,
    pub settings: Arc<Settings>,
    pub tracker: Arc<Tracker>,
}

#[derive(Clone, Debug)]
pub enum ScanOutput {
    Data(usize),
    PartitionKey(usize),
    FileName,
    BlockOffset,
    Position,
    /// The row as a line of a text table.
    Line(LineRequest),
}

/// A range of one file.
#[derive(Clone, Debug)]
pub struct Split {
    pub file: DataFile,
    pub range: Range<u64>,
    pub part: Arc<Part>,
}

/// What the files of one partition have in common.
#[derive(Debug)]
pub struct Part {
    pub format: Format,
    /// The columns as the files have them. They match the table's by position.
    pub columns: Arc<[Column]>,
    pub values: Vec<ScalarValue>,
}

/// What the scans of one statement have done so far.
#[derive(Debug, Default)]
pub struct Tracker {
    pub report: Arc<ReadReport>,
    bytes_read: AtomicU64,
    bytes_total: AtomicU64,
    rows_read: AtomicU64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    pub bytes_read: u64,
    pub bytes_total: u64,
    pub rows_read: u64,
}

impl Tracker {
    pub fn progress(&self) -> Progress {
        let [bytes_read, bytes_total, rows_read] =
            [&self.bytes_read, &self.bytes_total, &self.rows_read]
                .map(|count| count.load(Ordering::Relaxed));
        Progress { bytes_read, bytes_total, rows_read }
    }

    pub(super) fn expect(&self, splits: &[Split]) {
        self.bytes_total.fetch_add(splits.iter().map(Split::bytes).sum(), Ordering::Relaxed);
    }

    pub(super) fn finish(&self, split: &Split) {
        self.bytes_read.fetch_add(split.bytes(), Ordering::Relaxed);
    }
}

impl Split {
    pub fn bytes(&self) -> u64 {
        self.range.end - self.range.start
    }
}

impl Scan {
    pub fn plan(self, partitions: usize) -> Arc<dyn ExecutionPlan> {
        self.tracker.expect(&self.splits);
        let mut groups = vec![FileGroup::default(); partitions];
        for (number, split) in self.splits.iter().enumerate() {
            groups[number % partitions].push(
                PartitionedFile::new(number.to_string(), split.bytes()).with_extension(number),
            );
        }
        let schema = TableSchema::from(self.schema.clone());
        let source =
            Source { scan: Arc::new(self), schema, metrics: ExecutionPlanMetricsSet::new() };
        let config =
            FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), Arc::new(source));
        DataSourceExec::from_data_source(config.with_file_groups(groups).build())
    }

    /// Reads one split, or only the rows at the places in `only`, which ascend.
    pub(super) fn read(self: &Arc<Self>, number: usize, only: Option<Vec<u64>>) -> Result<Batches> {
        let first_pass = only.is_none();
        let mut reader = SplitReader::new(self.clone(), number, only)?;
        let mut left = self.rows_per_split.unwrap_or(usize::MAX);
        Ok(Box::new(std::iter::from_fn(move || {
            let tracker = reader.scan.tracker.clone();
            let Some(batch) = (left > 0).then(|| reader.next_batch().transpose()).flatten() else {
                tracker.finish(&reader.scan.splits[number]);
                return None;
            };
            Some(batch.map(|batch| {
                let rows = batch.num_rows().min(left);
                left -= rows;
                tracker
                    .rows_read
                    .fetch_add(if first_pass { rows as u64 } else { 0 }, Ordering::Relaxed);
                if rows < batch.num_rows() { batch.slice(0, rows) } else { batch }
            }))
        })))
    }
}

/// Turns what a format returns into the scan's outputs.
struct SplitReader {
    scan: Arc<Scan>,
    number: usize,
    batches: Batches,
    /// The file's columns that `batches` hold, in order.
    projection: Vec<usize>,
    /// Whether a column of places follows them. Otherwise rows are counted here.
    has_places: bool,
    /// Whether a column of lines comes last. Otherwise they are encoded here.
    has_lines: bool,
    rows_seen: u64,
    /// The places still wanted, if the format cannot skip rows itself.
    only: Option<std::iter::Peekable<std::vec::IntoIter<u64>>>,
    /// The latest array of each output that is the same in every row.
    constants: Vec<Option<ArrayRef>>,
}

impl SplitReader {
    fn new(scan: Arc<Scan>, number: usize, mut only: Option<Vec<u64>>) -> Result<Self> {
        let Split { file, range, part } = &scan.splits[number];
        let text = part.format.as_text();
        let same_types = part
            .columns
            .iter()
            .map(|column| &column.ty)
            .eq(scan.columns.iter().map(|column| &column.ty));
        let (mut projection, mut extras) = (Vec::new(), TextExtras::default());
        for output in &scan.outputs {
            match output {
                ScanOutput::Data(column) => projection.push(*column),
                ScanOutput::Line(line) if text.is_some() && same_types => {
                    extras.line = Some(line.clone())
                }
                ScanOutput::Line(line) => projection.extend(&line.columns),
                ScanOutput::Position | ScanOutput::BlockOffset => extras.offsets = text.is_some(),
                ScanOutput::PartitionKey(_) | ScanOutput::FileName => {}
            }
        }
        projection.retain(|&column| column < part.columns.len());
        projection.sort_unstable();
        projection.dedup();
        let request = ReadRequest {
            columns: part.columns.clone(),
            projection: projection.clone(),
            range: range.clone(),
            filter: scan.filter.clone().filter(|_| same_types && scan.rows_per_split.is_none()),
            zone: scan.zone,
            settings: scan.settings.clone(),
            report: scan.tracker.report.clone(),
        };
        let (has_places, has_lines) = (extras.offsets, extras.line.is_some());
        let batches: Batches = match text {
            Some(text) => {
                let extras =
                    TextExtras { only: only.take(), reported: scan.reported.clone(), ..extras };
                Box::new(TextReader::new(text, file.open()?, request, extras)?)
            }
            None => part.format.read(file.open()?, request)?,
        };
        let (only, constants) =
            (only.map(|places| places.into_iter().peekable()), vec![None; scan.outputs.len()]);
        Ok(Self {
            scan,
            number,
            batches,
            projection,
            has_places,
            has_lines,
            rows_seen: 0,
            only,
            constants,
        })
    }

    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        if self.only.as_ref().is_some_and(|only| only.len() == 0) {
            return Ok(None);
        }
        let Some(mut batch) = self.batches.next().transpose()? else { return Ok(None) };
        let seen = self.rows_seen..self.rows_seen + batch.num_rows() as u64;
        self.rows_seen = seen.end;
        let mut picked = None;
        if let Some(only) = &mut self.only {
            let places: UInt64Array =
                std::iter::from_fn(|| only.next_if(|place| seen.contains(place))).collect();
            batch = match batch.num_columns() {
                0 => batch.slice(0, places.len()),
                _ => take_record_batch(
                    &batch,
                    &places.unary::<_, UInt64Type>(|place| place - seen.start),
                )?,
            };
            picked = Some(places);
        }
        let places = |batch: &RecordBatch| match (&picked, self.has_places) {
            (_, true) => batch.column(self.projection.len()).as_primitive::<UInt64Type>().clone(),
            (Some(places), _) => places.clone(),
            (None, _) => seen.clone().collect(),
        };
        let (split, rows) = (&self.scan.splits[self.number], batch.num_rows());
        let mut arrays = Vec::with_capacity(self.scan.outputs.len());
        for (output, constant) in self.scan.outputs.iter().zip(&mut self.constants) {
            let data =
                |column: usize| self.scan.convert(&batch, &self.projection, &split.part, column);
            arrays.push(match output {
                ScanOutput::Data(column) => data(*column)?,
                ScanOutput::PartitionKey(key) => {
                    repeat(constant, rows, || split.part.values[*key].clone())?
                }
                ScanOutput::FileName => {
                    repeat(constant, rows, || ScalarValue::Utf8View(Some(split.file.url())))?
                }
                ScanOutput::BlockOffset if self.has_places => {
                    Arc::new(places(&batch).unary::<_, Int64Type>(u64::cast_signed))
                }
                ScanOutput::BlockOffset => {
                    Arc::new(Int64Array::from_value(split.range.start.cast_signed(), rows))
                }
                ScanOutput::Position => {
                    let split = (self.number as u64) << PLACE_BITS;
                    Arc::new(places(&batch).unary::<_, UInt64Type>(|place| split | place))
                }
                ScanOutput::Line(_) if self.has_lines => {
                    batch.column(batch.num_columns() - 1).clone()
                }
                ScanOutput::Line(line) => {
                    let fields = line
                        .columns
                        .iter()
                        .map(|&column| data(column))
                        .collect::<Result<Vec<_>>>()?;
                    Arc::new(line.encoder.encode(&fields, rows)?)
                }
            });
        }
        batch_of(&self.scan.schema, arrays, rows).map(Some)
    }
}

impl Scan {
    /// A column in the table's type, from files that may be older than the column or its type.
    fn convert(
        &self,
        batch: &RecordBatch,
        projection: &[usize],
        part: &Part,
        column: usize,
    ) -> Result<ArrayRef> {
        let ty: &Type = &self.columns[column].ty;
        match projection.binary_search(&column) {
            Ok(at) if part.columns[column].ty == *ty => Ok(batch.column(at).clone()),
            Ok(at) => cast(batch.column(at), &part.columns[column].ty, ty, self.zone),
            Err(_) => Ok(new_null_array(&ty.storage(), batch.num_rows())),
        }
    }
}

fn repeat(
    latest: &mut Option<ArrayRef>,
    rows: usize,
    value: impl Fn() -> ScalarValue,
) -> Result<ArrayRef> {
    let array = match latest.take().filter(|array| array.len() >= rows) {
        Some(array) => array,
        None => value().to_array_of_size(rows)?,
    };
    Ok(latest.insert(array).slice(0, rows))
}

/// The scan as DataFusion's file stream drives it. Each of its "files" is a split's number.
#[derive(Clone)]
struct Source {
    scan: Arc<Scan>,
    schema: TableSchema,
    metrics: ExecutionPlanMetricsSet,
}

impl FileOpener for Source {
    fn open(&self, file: PartitionedFile) -> EngineResult<FileOpenFuture> {
        let number = *file
            .extension::<usize>()
            .ok_or_else(|| error!(Internal, "a split lacks its number"))?;
        let scan = self.scan.clone();
        Ok(async move { Ok(politely(scan.read(number, None)?).err_into().boxed()) }.boxed())
    }
}

impl FileSource for Source {
    fn create_file_opener(
        &self,
        _: Arc<dyn ObjectStore>,
        _: &FileScanConfig,
        _: usize,
    ) -> EngineResult<Arc<dyn FileOpener>> {
        Ok(Arc::new(self.clone()))
    }

    fn table_schema(&self) -> &TableSchema {
        &self.schema
    }

    fn with_batch_size(&self, _: usize) -> Arc<dyn FileSource> {
        Arc::new(self.clone())
    }

    fn metrics(&self) -> &ExecutionPlanMetricsSet {
        &self.metrics
    }

    fn file_type(&self) -> &str {
        "hive"
    }

    fn fmt_extra(
        &self,
        _: datafusion::physical_plan::DisplayFormatType,
        f: &mut fmt::Formatter<'_>,
    ) -> fmt::Result {
        write!(f, ", splits={}", self.scan.splits.len())
    }

    /// The planner has already split the files.
    fn supports_repartitioning(&self) -> bool {
        false
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> EngineResult<TreeNodeRecursion>,
    ) -> EngineResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }
}
