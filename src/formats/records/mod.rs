//! Formats that pair a SerDe, which reads one row from its bytes, with a container of rows: the
//! lines of a text file or the values of a SequenceFile.

mod csv;
mod delimited;
mod fields;
pub mod json;
mod regex;

use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};

use super::damage::guarded;
use super::sequence::{self, SequenceReader, SequenceWriter};
use super::{
    BATCH_ROWS, Batches, Codec, DataFile, Example, FileFormat, FileWriter, LineOptions, LineReader,
    LineWriter, OpenFile, Output, Properties, ReadRequest, WriteRequest,
};
use crate::error::Result;
use crate::types::{Column, Type};

trait Serde: Debug + Send + Sync {
    fn name(&self) -> &'static str;

    fn reader(&self, request: &ReadRequest) -> Result<Box<dyn RowReader>>;

    /// Encodes each row and hands it to `write`. A row that `is_line` cannot hold a line break.
    fn write(
        &self,
        request: &WriteRequest,
        batch: &RecordBatch,
        is_line: bool,
        write: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<()>;

    /// The line that names the columns, for a table that skips one.
    fn title(&self, _columns: &[Column]) -> Vec<u8> {
        Vec::new()
    }

    fn stored_type(&self, ty: &Type) -> Result<Type> {
        Ok(ty.in_lower_case())
    }
}

trait RowReader: Send {
    fn push(&mut self, row: &[u8]) -> Result<()>;

    /// Takes the projected columns so far, and what was wrong in them.
    fn finish(&mut self) -> Result<(Vec<ArrayRef>, Faults)>;
}

/// What read as NULL in a batch.
#[derive(Default)]
struct Faults {
    fields: u64,
    rows: u64,
    /// The number of the first row at fault, and the cause.
    first: Option<(usize, String)>,
}

impl Faults {
    fn note(&mut self, row: usize, cause: impl FnOnce() -> String) {
        if self.first.as_ref().is_none_or(|(first, _)| row < *first) {
            self.first = Some((row, cause()));
        }
    }

    fn field(&mut self, row: usize, column: &Column, text: &[u8]) {
        self.fields += 1;
        self.note(row, || {
            format!(
                "column {} is {}, and \"{}\" is not",
                column.name,
                column.ty,
                String::from_utf8_lossy(text)
            )
        });
    }
}

#[derive(Debug)]
pub struct Records {
    serde: Arc<dyn Serde>,
    /// `None` for a SequenceFile.
    lines: Option<LineOptions>,
}

impl Records {
    /// The format, if skep has both classes.
    pub fn new(serde: &str, input_format: &str, properties: &Properties) -> Result<Option<Self>> {
        let lines = match input_format {
            "TextInputFormat" => Some(LineOptions::new(properties)?),
            "SequenceFileInputFormat" => None,
            _ => return Ok(None),
        };
        let serde: Arc<dyn Serde> = match serde {
            "LazySimpleSerDe" | "MetadataTypedColumnsetSerDe" => {
                Arc::new(delimited::Delimited::simple(properties)?)
            }
            "MultiDelimitSerDe" => Arc::new(delimited::Delimited::multiple(properties)?),
            "OpenCSVSerde" => Arc::new(csv::Csv::new(properties)?),
            "JsonSerDe" => Arc::new(json::Json::new(properties)),
            "RegexSerDe" => Arc::new(regex::Regex::new(properties)?),
            _ => return Ok(None),
        };
        Ok(Some(Self { serde, lines }))
    }
}

impl FileFormat for Records {
    fn name(&self) -> &'static str {
        if self.lines.is_some() { self.serde.name() } else { "SequenceFile" }
    }

    fn is_splittable(&self, file: &DataFile) -> bool {
        self.lines.as_ref().is_none_or(|lines| lines.is_splittable(file))
    }

    fn read(&self, file: OpenFile, request: ReadRequest) -> Result<Batches> {
        let mut reader = self.serde.reader(&request)?;
        guarded(file, |file| {
            let mut source = match &self.lines {
                Some(lines) => Source::Lines(
                    LineReader::new(file.clone(), lines, request.range.clone())?,
                    lines.clone(),
                ),
                None => Source::Sequence(SequenceReader::new(file.clone(), &request.range)?),
            };
            Ok(move || source.next_batch(reader.as_mut(), &file, &request))
        })
    }

    fn writer(&self, output: Output, request: &WriteRequest) -> Result<Box<dyn FileWriter>> {
        let sink = match &self.lines {
            Some(lines) => Sink::Lines(LineWriter::new(
                output,
                lines,
                request.codec,
                &self.serde.title(&request.columns),
            )?),
            None => Sink::Sequence(SequenceWriter::new(output, request.codec)?),
        };
        Ok(Box::new(Writer { serde: self.serde.clone(), request: request.clone(), sink }))
    }

    fn extension(&self, request: &WriteRequest) -> &'static str {
        request.codec.filter(|_| self.lines.is_some()).map_or("", Codec::extension)
    }

    fn check(&self, file: &DataFile) -> Result<()> {
        let file = file.open()?;
        self.lines.as_ref().map_or_else(|| sequence::check(&file), |lines| lines.check(&file))
    }

    fn stored_type(&self, ty: &Type) -> Result<Type> {
        self.serde.stored_type(ty)
    }
}

enum Source {
    Lines(LineReader, LineOptions),
    Sequence(SequenceReader),
}

impl Source {
    fn next_batch(
        &mut self,
        reader: &mut dyn RowReader,
        file: &OpenFile,
        request: &ReadRequest,
    ) -> Result<Option<RecordBatch>> {
        /// A batch of long rows ends early.
        const BATCH_BYTES: usize = 4 << 20;
        // Where each row starts, if it is a line.
        let (mut offsets, mut bytes, mut has_more) = (Vec::new(), 0, true);
        while has_more && offsets.len() < BATCH_ROWS && bytes < BATCH_BYTES {
            let mut push = |offset: Option<u64>, row: &[u8]| {
                offsets.push(offset);
                bytes += row.len();
                reader.push(row).map_err(|error| match offset {
                    Some(offset) => error.within(format_args!("the line at byte {offset}")),
                    None => error,
                })
            };
            has_more = match self {
                Self::Sequence(records) => records.read(|row| push(None, row))?,
                Self::Lines(lines, _) => {
                    let block = lines.next_block()?;
                    block
                        .iter()
                        .flat_map(|block| block.lines())
                        .try_for_each(|(offset, line)| push(Some(offset), line))?;
                    block.is_some()
                }
            };
        }
        let (arrays, faults) = reader.finish()?;
        if let Some((row, cause)) = faults.first {
            let (offset, options) = (offsets[row].unwrap_or(request.range.start), self.options());
            request.report.add(faults.fields, faults.rows, file, offset, || Example {
                file: file.clone(),
                options,
                offset,
                cause,
            });
        }
        (!offsets.is_empty()).then(|| request.batch(arrays, offsets.len())).transpose()
    }

    fn options(&self) -> LineOptions {
        if let Self::Lines(_, options) = self { options.clone() } else { LineOptions::default() }
    }
}

enum Sink {
    Lines(LineWriter),
    Sequence(SequenceWriter),
}

struct Writer {
    serde: Arc<dyn Serde>,
    request: WriteRequest,
    sink: Sink,
}

impl FileWriter for Writer {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        match &mut self.sink {
            Sink::Sequence(records) => {
                self.serde.write(&self.request, batch, false, &mut |row| records.write(row))
            }
            Sink::Lines(writer) => {
                let mut lines = Vec::new();
                self.serde.write(&self.request, batch, true, &mut |row| {
                    lines.extend_from_slice(row);
                    lines.push(b'\n');
                    Ok(())
                })?;
                writer.write(&lines)
            }
        }
    }

    fn finish(self: Box<Self>) -> Result<Output> {
        match self.sink {
            Sink::Lines(writer) => writer.finish(),
            Sink::Sequence(writer) => writer.finish(),
        }
    }
}
