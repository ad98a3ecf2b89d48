//! Delimited text, as Hive's LazySimpleSerDe reads and writes it.

mod copy;
mod decode;
mod diagnose;
mod encode;
mod index;
mod nested;
mod options;
mod reader;
mod rows;
mod strings;

use std::sync::Arc;

use arrow::array::RecordBatch;

pub use self::decode::{Decoder, decoder};
pub use self::encode::{Encoder, Lines, line_bytes};
pub use self::options::Delimiters;
pub use self::reader::{LineRequest, TextExtras, TextReader};
pub use self::rows::RowDecoder;
use super::{Batches, DataFile, FileFormat, FileWriter, LineOptions, LineWriter, OpenFile, Output};
use super::{Codec, Properties, ReadRequest, WriteRequest};
use crate::error::Result;
use crate::types::Column;

#[derive(Clone, Debug)]
pub struct TextFormat {
    pub delimiters: Arc<Delimiters>,
    pub lines: LineOptions,
}

impl TextFormat {
    pub fn new(properties: &Properties) -> Result<Self> {
        Ok(Self {
            delimiters: Arc::new(Delimiters::new(properties)?),
            lines: LineOptions::new(properties)?,
        })
    }

    /// A writer of lines that are already encoded.
    pub fn line_writer(&self, output: Output, request: &WriteRequest) -> Result<LineWriter> {
        let names: Vec<_> =
            request.columns.iter().map(|column: &Column| column.name.as_bytes()).collect();
        LineWriter::new(output, &self.lines, request.codec, &names.join(&self.delimiters.field()))
    }
}

impl FileFormat for TextFormat {
    fn name(&self) -> &'static str {
        "text"
    }

    fn is_splittable(&self, file: &DataFile) -> bool {
        self.lines.is_splittable(file)
    }

    fn applies_conditions(&self) -> bool {
        true
    }

    fn read(&self, file: OpenFile, request: ReadRequest) -> Result<Batches> {
        Ok(Box::new(TextReader::new(self, file, request, TextExtras::default())?))
    }

    fn writer(&self, output: Output, request: &WriteRequest) -> Result<Box<dyn FileWriter>> {
        let encoder = Encoder::new(
            request.columns.clone(),
            self.delimiters.clone(),
            request.settings.time_zone(),
        );
        Ok(Box::new(TextWriter { encoder, lines: self.line_writer(output, request)? }))
    }

    fn extension(&self, request: &WriteRequest) -> &'static str {
        request.codec.map_or("", Codec::extension)
    }

    fn check(&self, file: &DataFile) -> Result<()> {
        self.lines.check(&file.open()?)
    }

    fn as_text(&self) -> Option<&TextFormat> {
        Some(self)
    }
}

struct TextWriter {
    encoder: Encoder,
    lines: LineWriter,
}

impl FileWriter for TextWriter {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.lines.write(line_bytes(&self.encoder.encode(batch.columns(), batch.num_rows())?))
    }

    fn finish(self: Box<Self>) -> Result<Output> {
        self.lines.finish()
    }
}
