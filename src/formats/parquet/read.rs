//! Reads the row groups that start in a range of a Parquet file.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io::{BufReader, Read};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::take;
use bytes::Bytes;
use itertools::Itertools;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use parquet::file::reader::{ChunkReader, Length};

use super::decode::{Convert, Decoder};
use super::footer::{bounds, evolution};
use super::import::import;
use crate::error;
use crate::error::{Error, Result};
use crate::formats::damage::damaged;
use crate::formats::evolve::{Evolution, find_column};
use crate::formats::prune::may_match;
use crate::formats::{BATCH_ROWS, OpenFile, Properties, ReadRequest, Sieve};

impl Length for OpenFile {
    fn len(&self) -> u64 {
        self.size()
    }
}

impl ChunkReader for OpenFile {
    type T = BufReader<Box<dyn Read + Send>>;

    /// Only page headers are read this way.
    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(BufReader::with_capacity(1 << 10, Box::new(self.reader(start))))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        Ok(self
            .read_at(start, length as u64)
            .map_err(|error| ParquetError::External(Box::new(error)))?
            .into())
    }
}

/// A batch that few rows get into is given up after this many, so that a cancel is soon noticed.
const MOST_ROWS_SIFTED: usize = 32 * BATCH_ROWS;

pub struct Reader {
    source: Source,
    sieve: Sieve,
    /// The columns that `sieve` tests.
    tested: Vec<usize>,
    groups: std::vec::IntoIter<usize>,
    group: usize,
    /// The rows of `group` that are still to be read.
    rows: Range<usize>,
    /// By the number of the table's column. One is opened when a row first needs it.
    columns: HashMap<usize, ColumnReader>,
}

struct Source {
    file: OpenFile,
    footer: ArrowReaderMetadata,
    request: ReadRequest,
    evolution: Evolution,
    by_position: bool,
}

enum ColumnReader {
    /// The file is older than the column.
    Missing,
    Common(Box<Decoder>),
    /// With the number of the row that its next batch starts at.
    Other(ParquetRecordBatchReader, usize, Convert),
}

impl Reader {
    pub fn new(
        file: OpenFile,
        footer: ArrowReaderMetadata,
        mut request: ReadRequest,
        properties: &Properties,
    ) -> Result<Self> {
        let tested =
            request.conditions.iter().flat_map(|condition| &condition.columns).copied().collect();
        let sieve = Sieve::new(request.conditions.clone(), request.only.take());
        let source = Source {
            evolution: evolution(footer.metadata().file_metadata(), request.zone),
            by_position: request.is_set(properties, "parquet.column.index.access"),
            file,
            footer,
            request,
        };
        let groups = source.groups()?.into_iter();
        Ok(Self { source, sieve, tested, groups, group: 0, rows: 0..0, columns: HashMap::new() })
    }

    pub fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let (Source { footer, request, .. }, mut sifted) = (&self.source, 0);
        while !self.sieve.is_spent() {
            if self.rows.is_empty() {
                let Some(group) = self.groups.next() else { break };
                let rows = usize::try_from(footer.metadata().row_group(group).num_rows());
                (self.group, self.rows) = (group, 0..rows.unwrap_or(0));
                self.columns.clear();
                self.source.expect(group, &self.tested);
                continue;
            }
            let rows = self.rows.start..self.rows.end.min(self.rows.start + BATCH_ROWS);
            (self.rows.start, sifted) = (rows.end, sifted + rows.len());
            let read = |column: usize, picked: Option<&UInt32Array>| {
                let reader = match self.columns.entry(column) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(place) => place.insert(self.source.open(self.group, column)?),
                };
                Ok(reader.read(rows.clone(), picked)?.unwrap_or_else(|| {
                    let count = picked.map_or(rows.len(), UInt32Array::len);
                    new_null_array(&request.columns[column].ty.storage(), count)
                }))
            };
            match self.sieve.columns(rows.len(), &request.projection, read)? {
                Some((arrays, rows)) => return request.batch(arrays, rows).map(Some),
                None if sifted < MOST_ROWS_SIFTED => {}
                None => return Ok(Some(request.empty_batch())),
            }
        }
        Ok(None)
    }
}

impl Source {
    /// The file's top-level field for a column of the table.
    fn root_of(&self, column: usize) -> Option<usize> {
        let fields = self.footer.schema().fields();
        match self.by_position {
            true => Some(column).filter(|column| *column < fields.len()),
            false => find_column(
                fields.iter().map(|field| field.name().as_str()),
                &self.request.columns[column].name,
            ),
        }
    }

    /// The row groups that start in the range, and may have a row that passes the filter.
    fn groups(&self) -> Result<Vec<usize>> {
        let is_mine = |group: &RowGroupMetaData| {
            let start = group.columns().first().map_or(0, |column| column.data_page_offset());
            self.request.range.contains(&start.max(0).cast_unsigned().min(self.file.size() - 1))
        };
        let all = self.footer.metadata().row_groups().iter().enumerate();
        let (numbers, groups): (Vec<_>, Vec<_>) = all.filter(|(_, group)| is_mine(group)).unzip();
        let row_counts = groups.iter().map(|group| group.num_rows().cast_unsigned()).collect();
        let bounds = |column| {
            bounds(
                &self.footer,
                &groups,
                self.root_of(column).filter(|_| !self.evolution.is_julian)?,
            )
        };
        let wanted = numbers.into_iter().zip(may_match(&self.request, row_counts, &bounds)?);
        Ok(wanted.filter_map(|(number, may_match)| may_match.then_some(number)).collect_vec())
    }

    /// Has a remote file fetch a row group's chunks of the projected and the `tested` columns.
    fn expect(&self, group: usize, tested: &[usize]) {
        if !self.file.path().is_remote() {
            return;
        }
        let columns = self.request.projection.iter().chain(tested);
        let roots = columns.filter_map(|&column| self.root_of(column)).collect_vec();
        let chunks = self.footer.metadata().row_group(group).columns().iter().enumerate();
        let schema = self.footer.parquet_schema();
        let wanted = chunks.filter(|(leaf, _)| roots.contains(&schema.get_column_root_idx(*leaf)));
        self.file.expect(
            wanted
                .map(|(_, chunk)| chunk.byte_range())
                .map(|(start, length)| start..start + length),
        );
    }

    fn open(&self, group: usize, column: usize) -> Result<ColumnReader> {
        let Some(root) = self.root_of(column) else { return Ok(ColumnReader::Missing) };
        let (field, schema) = (&self.footer.schema().fields()[root], self.footer.parquet_schema());
        let convert: Convert = {
            let (field, evolution) = (field.clone(), self.evolution);
            let column = self.request.columns[column].clone();
            Arc::new(move |array| evolution.column(import(array, &field)?, &column))
        };
        let chunks = self.footer.metadata().row_group(group);
        let leaf = (0..schema.num_columns()).find(|&leaf| schema.get_column_root_idx(leaf) == root);
        let chunk = leaf.and_then(|leaf| chunks.columns().get(leaf));
        match chunk.map(ColumnChunkMetaData::compression) {
            Some(Compression::BROTLI(_)) => return Err(lacks("Brotli")),
            Some(Compression::LZO) => return Err(lacks("LZO")),
            _ => {}
        }
        if let Some(chunk) = chunk
            && let rows = chunks.num_rows() as usize
            && let Some(decoder) = Decoder::new(&self.file, chunk, rows, field, convert.clone())?
        {
            return Ok(ColumnReader::Common(Box::new(decoder)));
        }
        let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(
            self.file.clone(),
            self.footer.clone(),
        )
        .with_projection(ProjectionMask::roots(schema, [root]))
        .with_row_groups(vec![group])
        .with_batch_size(BATCH_ROWS)
        .build()?;
        Ok(ColumnReader::Other(reader, 0, convert))
    }
}

fn lacks(codec: &str) -> Error {
    error!(FeatureNotSupported, "skep cannot read Parquet that is compressed with {codec}")
}

impl ColumnReader {
    /// `rows` are those of a whole batch.
    fn read(
        &mut self,
        rows: Range<usize>,
        picked: Option<&UInt32Array>,
    ) -> Result<Option<ArrayRef>> {
        match self {
            Self::Missing => Ok(None),
            Self::Common(decoder) => decoder.read(rows, picked).map(Some),
            Self::Other(reader, next, convert) => {
                let skipped = (rows.start - std::mem::replace(next, rows.end)) / BATCH_ROWS;
                let batches =
                    reader.take(skipped + 1).try_fold(None, |_, batch| batch.map(Some))?;
                let batch = batches.filter(|batch| batch.num_rows() == rows.len());
                let array = batch.ok_or_else(|| damaged("a column lacks rows"))?.remove_column(0);
                convert(&picked.map_or(Ok(array.clone()), |picked| take(&array, picked, None))?)
                    .map(Some)
            }
        }
    }
}
