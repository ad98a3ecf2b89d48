//! Reads one split, and turns what its format returns into the scan's outputs.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, Int64Array, RecordBatch, UInt32Array, UInt64Array, new_null_array,
};
use arrow::compute::{take, take_record_batch};
use arrow::datatypes::{Int64Type, UInt64Type};
use datafusion::common::ScalarValue;

use super::{PLACE_BITS, Part, Scan, ScanOutput, Split};
use crate::error::Result;
use crate::exec::batch_of;
use crate::formats::text::{TextExtras, TextReader};
use crate::formats::{Batches, ReadRequest, Sieve};
use crate::types::{Type, cast};

pub struct SplitReader {
    pub scan: Arc<Scan>,
    /// Of the split, in the scan.
    index: usize,
    batches: Batches,
    /// The file's columns that `batches` hold, in order.
    projection: Vec<usize>,
    /// Whether a column of places follows them. Otherwise rows are counted here.
    has_places: bool,
    /// Whether a column of lines comes last. Otherwise they are encoded here.
    has_lines: bool,
    /// For a format that cannot leave out rows itself.
    sieve: Option<Sieve>,
    /// The places of the rows that were asked for, if not all were.
    only: Option<Arc<[u64]>>,
    rows_given: usize,
    /// The latest array of each output that is the same in every row.
    constants: Vec<Option<ArrayRef>>,
}

impl SplitReader {
    pub fn new(scan: Arc<Scan>, index: usize, only: Option<Arc<[u64]>>) -> Result<Self> {
        let Split { file, range, part, .. } = &scan.splits[index];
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
        // The lines that a second pass asks for have passed already.
        let conditions =
            if text.is_some() && only.is_some() { &[] } else { scan.conditions.as_slice() };
        let must_test =
            !(part.format.applies_conditions() && (same_types || conditions.is_empty()));
        let sieve = must_test.then(|| Sieve::new(conditions.to_vec(), only.clone()));
        if must_test {
            projection.extend(conditions.iter().flat_map(|condition| &condition.columns));
        }
        projection.retain(|&column| column < part.columns.len());
        projection.sort_unstable();
        projection.dedup();
        let request = ReadRequest {
            columns: part.columns.clone(),
            projection: projection.clone(),
            range: range.clone(),
            filter: scan.filter.clone().filter(|_| same_types),
            conditions: if must_test { Vec::new() } else { conditions.to_vec() },
            only: only.clone().filter(|_| !must_test),
            zone: scan.zone,
            settings: scan.settings.clone(),
            report: scan.tracker.report.clone(),
        };
        let (has_places, has_lines) = (extras.offsets, extras.line.is_some());
        let batches: Batches = match text {
            Some(text) => {
                let extras = TextExtras { reported: scan.reported.clone(), ..extras };
                Box::new(TextReader::new(text, file.open()?, request, extras)?)
            }
            None => part.format.read(file.open()?, request)?,
        };
        let constants = vec![None; scan.outputs.len()];
        Ok(Self {
            scan,
            index,
            batches,
            projection,
            has_places,
            has_lines,
            sieve,
            only,
            rows_given: 0,
            constants,
        })
    }

    pub fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        if self.sieve.as_ref().is_some_and(Sieve::is_spent) {
            return Ok(None);
        }
        let Some(batch) = self.batches.next().transpose()? else { return Ok(None) };
        let batch = self.sifted(batch)?;
        let given = self.rows_given..self.rows_given + batch.num_rows();
        self.rows_given = given.end;
        let places = |batch: &RecordBatch| match (&self.only, self.has_places) {
            (_, true) => batch.column(self.projection.len()).as_primitive::<UInt64Type>().clone(),
            (Some(only), _) => only[given.clone()].to_vec().into(),
            (None, _) => UInt64Array::from_iter_values(given.start as u64..given.end as u64),
        };
        let (split, rows) = (&self.scan.splits[self.index], batch.num_rows());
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
                    let split = (split.number as u64) << PLACE_BITS;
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

    fn sifted(&mut self, batch: RecordBatch) -> Result<RecordBatch> {
        let Some(sieve) = &mut self.sieve else { return Ok(batch) };
        let part = &self.scan.splits[self.index].part;
        let read = |column, picked: Option<&UInt32Array>| {
            let array = self.scan.convert(&batch, &self.projection, part, column)?;
            Ok(picked.map_or(Ok(array.clone()), |picked| take(&array, picked, None))?)
        };
        Ok(match sieve.sift(batch.num_rows(), &[], read)?.picked {
            None => batch,
            Some(picked) if batch.num_columns() == 0 => batch.slice(0, picked.len()),
            Some(picked) => take_record_batch(&batch, &picked)?,
        })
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
