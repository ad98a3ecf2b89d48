//! OpenCSVSerde: quoted fields, a row on each line, and every column a STRING.

use std::sync::Arc;

use arrow::array::RecordBatch;
use csv_core::{ReadRecordResult, Terminator};
use itertools::Itertools;

use super::fields::{FieldReader, Ranges, Splitter};
use super::{RowReader, Serde};
use crate::error::Result;
use crate::formats::text::Delimiters;
use crate::formats::{Properties, ReadRequest, WriteRequest};
use crate::types::{Column, Printer, Type, raw_bytes};
use crate::{bail, error};

#[derive(Debug)]
pub struct Csv {
    separator: u8,
    quote: u8,
    escape: u8,
}

impl Csv {
    pub fn new(properties: &Properties) -> Result<Self> {
        let byte = |name: &str, default: u8| match properties.get(name).map(String::as_bytes) {
            None => Ok(default),
            Some([byte, ..]) if byte.is_ascii() => Ok(*byte),
            Some(_) => Err(error!(InvalidParameterValue, "{name} must be an ASCII character")),
        };
        // `OpenCSVSerde.newReader` takes its default, the double quote, to mean a backslash.
        let escape =
            Some(byte("escapeChar", b'"')?).filter(|escape| *escape != b'"').unwrap_or(b'\\');
        Ok(Self {
            separator: byte("separatorChar", b',')?,
            quote: byte("quoteChar", b'"')?,
            escape,
        })
    }

    fn write_field(&self, text: &[u8], out: &mut Vec<u8>) {
        out.push(self.quote);
        for part in text.split_inclusive(|byte| [self.quote, self.escape].contains(byte)) {
            out.extend_from_slice(part);
            out.extend(part.last().filter(|last| [self.quote, self.escape].contains(last)));
        }
        out.push(self.quote);
    }
}

struct CsvSplitter {
    reader: csv_core::Reader,
    text: Vec<u8>,
    ends: Vec<usize>,
}

impl Splitter for CsvSplitter {
    fn split<'a>(
        &'a mut self,
        row: &'a [u8],
        fields: &mut Ranges,
    ) -> Result<Result<&'a [u8], &'static str>> {
        if row.is_empty() {
            return Ok(Err("the line is blank"));
        }
        self.text.resize(self.text.len().max(row.len() + 1), 0);
        self.ends.resize(self.ends.len().max(row.len() + 2), 0);
        let (_, _, length, count) = self.reader.read_record(row, &mut self.text, &mut self.ends);
        let (state, _, _, last) =
            self.reader.read_record(b"\n", &mut self.text[length..], &mut self.ends[count..]);
        if state != ReadRecordResult::Record {
            bail!(
                BadCopyFileFormat,
                "a quote is not closed; OpenCSVSerde cannot read a field that holds a line break"
            );
        }
        let ends = [0].iter().chain(&self.ends[..count + last]);
        fields.extend(ends.tuple_windows().map(|(start, end)| Some(*start..*end)));
        Ok(Ok(&self.text))
    }
}

impl Serde for Csv {
    fn name(&self) -> &'static str {
        "CSV"
    }

    fn reader(&self, request: &ReadRequest) -> Result<Box<dyn RowReader>> {
        let mut builder = csv_core::ReaderBuilder::new();
        builder
            .delimiter(self.separator)
            .quote(self.quote)
            .escape(Some(self.escape))
            .terminator(Terminator::Any(b'\n'));
        let splitter = CsvSplitter { reader: builder.build(), text: Vec::new(), ends: Vec::new() };
        FieldReader::boxed(splitter, &Arc::new(Delimiters::new(&Properties::new())?), request)
    }

    /// NULL is an empty field, which reads back as empty text.
    fn write(
        &self,
        request: &WriteRequest,
        batch: &RecordBatch,
        _: bool,
        write: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let printer = |(array, column): (_, &Column)| {
            Printer::new(array, &column.ty, request.settings.time_zone())
        };
        let printers = batch.columns().iter().zip(&*request.columns).map(printer).collect_vec();
        let (mut line, mut text) = (Vec::new(), Vec::new());
        for row in 0..batch.num_rows() {
            line.clear();
            for (number, printer) in printers.iter().enumerate() {
                line.extend((number > 0).then_some(self.separator));
                if printer.is_null(row) {
                    continue;
                }
                text.clear();
                printer.write(row, &mut text);
                if memchr::memchr2(b'\n', b'\r', &text).is_some() {
                    let name = &request.columns[number].name;
                    return Err(error!(DataException, "a value of column {name} holds a line break, which OpenCSVSerde cannot read")
                        .hint("Store the table as JSONFILE, ORC or Parquet."));
                }
                self.write_field(&text, &mut line);
            }
            write(&raw_bytes::encode(&raw_bytes::decode(&line)))?;
        }
        Ok(())
    }

    fn title(&self, columns: &[Column]) -> Vec<u8> {
        columns.iter().map(|column| column.name.as_bytes()).collect_vec().join(&self.separator)
    }

    fn stored_type(&self, _: &Type) -> Result<Type> {
        Ok(Type::String)
    }
}
