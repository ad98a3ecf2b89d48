//! Reads a range of a delimited text file, a cache-sized block at a time.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt64Array};
use arrow::datatypes::{Field, Schema};
use serde::{Deserialize, Serialize};

use super::copy::LineCopier;
use super::index::{FieldIndex, Row};
use super::rows::Unparsed;
use super::{Encoder, RowDecoder, TextFormat, diagnose};
use crate::error::Result;
use crate::formats::{BATCH_ROWS, Block, Condition, Example, LineReader, OpenFile, ReadRequest};

/// A batch of wide rows ends early, so that it stays in cache.
const BATCH_BYTES: usize = 1 << 20;
/// So does a batch that few rows get into, so that a cancel is soon noticed.
const BATCH_BLOCKS: usize = 32;

/// What a text file offers beyond other formats. The extra columns follow the projected ones.
#[derive(Default)]
pub struct TextExtras {
    /// Adds a column: where each row's line starts.
    pub offsets: bool,
    /// Adds a column: each row as a line of another table.
    pub line: Option<LineRequest>,
    /// Columns whose faults an earlier pass has reported.
    pub reported: Vec<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LineRequest {
    /// The column that each field of the line comes from.
    pub columns: Vec<usize>,
    pub encoder: Encoder,
}

pub struct TextReader {
    lines: LineReader,
    /// The offsets that were asked for, and how many of them are read.
    only: Option<(Arc<[u64]>, usize)>,
    gathered: Vec<u8>,
    batch: BatchBuilder,
}

impl TextReader {
    pub fn new(
        format: &TextFormat,
        file: OpenFile,
        request: ReadRequest,
        extras: TextExtras,
    ) -> Result<Self> {
        let ReadRequest { columns, projection, zone, settings, .. } = &request;
        let format =
            &TextFormat { delimiters: format.delimiters.under(settings), ..format.clone() };
        let copier =
            extras.line.map(|line| LineCopier::new(columns, &format.delimiters, &line, *zone));
        let test = |condition: &Condition| {
            RowDecoder::new(columns, &condition.columns, &format.delimiters, *zone)
        };
        Ok(Self {
            lines: match &request.only {
                Some(offsets) => LineReader::for_lines_at(file.clone(), offsets),
                None => LineReader::new(file.clone(), &format.lines, request.range.clone())?,
            },
            only: request.only.clone().map(|offsets| (offsets, 0)),
            gathered: Vec::new(),
            batch: BatchBuilder {
                index: FieldIndex::default(),
                decoder: RowDecoder::new(columns, projection, &format.delimiters, *zone)?,
                testers: request.conditions.iter().map(test).collect::<Result<_>>()?,
                copier: copier.transpose()?,
                offsets: extras.offsets.then(Vec::new),
                rows: 0,
                bytes: 0,
                faults: Faults {
                    at_top: request.range.start == 0,
                    format: format.clone(),
                    file,
                    reported: extras.reported,
                    request,
                },
            },
        })
    }

    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let mut blocks = 0;
        while self.batch.rows < BATCH_ROWS
            && self.batch.bytes < BATCH_BYTES
            && blocks < BATCH_BLOCKS
        {
            match &mut self.only {
                None => match self.lines.next_block()? {
                    Some(block) => self.batch.append(&block, None)?,
                    None => break,
                },
                Some((offsets, read)) if *read < offsets.len() => {
                    self.gathered.clear();
                    let count = self.lines.gather(&offsets[*read..], &mut self.gathered)?;
                    self.batch.append(
                        &Block { bytes: &self.gathered, offset: 0 },
                        Some(&offsets[*read..][..count]),
                    )?;
                    *read += count;
                }
                Some(_) => break,
            }
            blocks += 1;
        }
        (blocks > 0).then(|| self.batch.finish()).transpose()
    }
}

impl Iterator for TextReader {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_batch().transpose()
    }
}

struct BatchBuilder {
    index: FieldIndex,
    decoder: RowDecoder,
    /// For the columns of each condition.
    testers: Vec<RowDecoder>,
    copier: Option<LineCopier>,
    offsets: Option<Vec<u64>>,
    rows: usize,
    /// A rough size of the batch so far.
    bytes: usize,
    faults: Faults,
}

impl BatchBuilder {
    /// `origins` says where each line came from, if the block was gathered from all over the file.
    fn append(&mut self, block: &Block<'_>, origins: Option<&[u64]>) -> Result<()> {
        let request = &self.faults.request;
        self.index.build(block.bytes, &self.faults.format.delimiters, request.columns.len());
        let (index, mut unparsed) = (&self.index, Vec::new());
        // Each condition decodes its columns only for the rows that have passed so far.
        let mut rows = Cow::Borrowed(index.rows.as_slice());
        for (condition, tester) in request.conditions.iter().zip(&mut self.testers) {
            tester.decode(block.bytes, index, &rows, &mut unparsed);
            let passing = condition.passing(tester.finish()?, rows.len())?;
            if passing.count_set_bits() < rows.len() {
                rows = passing.set_indices().map(|number| rows[number]).collect();
            }
        }
        let rows = &*rows;
        self.decoder.decode(block.bytes, index, rows, &mut unparsed);
        let bytes = block.bytes.len() * rows.len() / index.rows.len().max(1);
        self.bytes += bytes * request.projection.len() / request.columns.len().max(1);
        if let Some(copier) = &mut self.copier {
            copier.copy(block.bytes, index, rows, &mut unparsed)?;
            self.bytes += bytes;
        }
        let offset_of = |row: Row| {
            let start = index.line(row).start;
            match origins {
                None => block.offset + start as u64,
                Some(origins) => {
                    origins[index.rows.partition_point(|&other| index.line(other).start < start)]
                }
            }
        };
        if let Some(offsets) = &mut self.offsets {
            offsets.extend(rows.iter().map(|&row| offset_of(row)));
        }
        self.rows += rows.len();
        self.faults.report(block.bytes, index, unparsed, origins.is_none(), offset_of);
        Ok(())
    }

    fn finish(&mut self) -> Result<RecordBatch> {
        let mut arrays = self.decoder.finish()?;
        if let Some(offsets) = &mut self.offsets {
            arrays.push(Arc::new(UInt64Array::from(std::mem::take(offsets))));
        }
        if let Some(copier) = &mut self.copier {
            arrays.push(Arc::new(copier.finish()?));
        }
        let field = |array: &ArrayRef| Field::new("", array.data_type().clone(), true);
        let schema = Schema::new(arrays.iter().map(field).collect::<Vec<_>>());
        let options = RecordBatchOptions::new().with_row_count(Some(self.rows));
        (self.rows, self.bytes) = (0, 0);
        Ok(RecordBatch::try_new_with_options(Arc::new(schema), arrays, &options)?)
    }
}

/// Tells the statement's report about fields that did not parse and lines that look wrong.
struct Faults {
    format: TextFormat,
    file: OpenFile,
    request: ReadRequest,
    reported: Vec<usize>,
    /// Whether the next row is the file's first.
    at_top: bool,
}

impl Faults {
    fn report(
        &mut self,
        block: &[u8],
        index: &FieldIndex,
        mut unparsed: Vec<Unparsed>,
        first_pass: bool,
        offset_of: impl Fn(Row) -> u64,
    ) {
        let (columns, separator) = (&self.request.columns, self.format.delimiters.field());
        let line = |row: Row| &block[index.line(row)];
        let start = |row: Row| index.line(row).start;
        let top =
            index.rows.first().copied().filter(|_| std::mem::take(&mut self.at_top) && first_pass);
        let is_top = |row: Row| top.is_some_and(|top| start(top) == start(row));

        unparsed.retain(|field| !self.reported.contains(&field.column));
        unparsed.sort_by_key(|field| (start(field.row), field.column));
        unparsed.dedup_by_key(|field| (start(field.row), field.column));

        // Short rows are normal after ADD COLUMNS, so a row of one field needs a second sign.
        let is_odd = |row: &Row| {
            let is_title = || is_top(*row) && index.rows.get(1).is_some_and(|next| next.fields > 1);
            let text = line(*row);
            text.is_empty()
                || is_title()
                || diagnose::other_separator(text, separator, columns.len()).is_some()
        };
        let mut odd = Vec::new();
        if first_pass && (columns.len() > 1 || columns.iter().any(|column| !column.ty.is_text())) {
            odd.extend(top.filter(|&row| diagnose::is_header(line(row), separator, columns)));
            odd.extend(index.rows.iter().filter(|row| row.fields == 1).copied().filter(is_odd));
        }

        let candidates =
            unparsed.first().map(|field| field.row).into_iter().chain(odd.first().copied());
        let Some(first) = candidates.min_by_key(|&row| start(row)) else { return };
        let offset = offset_of(first);
        self.request.report.add(
            unparsed.len() as u64,
            odd.len() as u64,
            &self.file,
            offset,
            || {
                let field = unparsed.first().filter(|field| start(field.row) == start(first));
                let field = field.and_then(|field| {
                    Some((&columns[field.column], &block[index.field(first, field.column)?]))
                });
                let cause = diagnose::cause(line(first), is_top(first), field, separator, columns);
                Example {
                    file: self.file.clone(),
                    options: self.format.lines.clone(),
                    offset,
                    cause,
                }
            },
        );
    }
}
