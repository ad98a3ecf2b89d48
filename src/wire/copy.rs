//! COPY's three formats: text, CSV and binary.

use std::borrow::Cow;
use std::ops::Range;

use arrow::array::RecordBatch;
use bytes::{Buf, Bytes};
use chrono_tz::Tz;

use super::channel::{MAX_MESSAGE_BYTES, with_length};
use super::decode::{Datum, build, from_binary, from_text, next_field, utf8};
use super::encode::{RowEncoder, enquote};
use crate::bail;
use crate::error::Result;
use crate::session::{CopyFormat, CopyStyle, Shape};
use crate::types::{Column, storage_schema};

const SIGNATURE: &[u8] = b"PGCOPY\n\xff\r\n\0";
/// How much input makes a batch.
const BATCH_BYTES: usize = 1 << 20;
/// The letter after a backslash, and the byte that the two stand for.
const ESCAPES: [(u8, u8); 7] = [
    (b'\\', b'\\'),
    (b'n', b'\n'),
    (b'r', b'\r'),
    (b't', b'\t'),
    (b'b', 8),
    (b'f', 12),
    (b'v', 11),
];

pub struct CopyWriter {
    shape: Shape,
    style: CopyStyle,
    /// Whether each row is a CopyData message, as clients expect.
    is_framed: bool,
    /// Whether the style is such that numbers and dates never need quotes or escapes.
    are_numerals_safe: bool,
    /// Binary COPY's header, until the first row or the trailer takes it along, as PostgreSQL's does.
    pending: std::cell::Cell<Vec<u8>>,
}

impl CopyWriter {
    pub fn new(mut shape: Shape, style: CopyStyle, is_framed: bool) -> Self {
        let is_binary = style.format == CopyFormat::Binary;
        shape.formats = vec![is_binary.into()];
        let header = if is_binary { [SIGNATURE, &[0; 8]].concat() } else { Vec::new() };
        let is_in_numerals = |byte: u8| byte.is_ascii_digit() || b"-.".contains(&byte);
        let are_numerals_safe = !style.force_quote
            && ![style.delimiter, style.quote].into_iter().any(is_in_numerals)
            && !style.null.bytes().any(is_in_numerals);
        Self { shape, style, is_framed, are_numerals_safe, pending: header.into() }
    }

    pub fn header(&self, out: &mut Vec<u8>) {
        if self.style.header && self.style.format != CopyFormat::Binary {
            self.line(&self.shape.columns, out, |column, out| {
                let start = out.len();
                out.extend_from_slice(column.name.as_bytes());
                self.protect(out, start);
            });
        }
    }

    pub fn encoder(&self, batch: &RecordBatch) -> Result<RowEncoder> {
        let mut encoder = RowEncoder::new(batch, &self.shape)?;
        encoder.keep_nanoseconds();
        Ok(encoder)
    }

    pub fn rows(&self, encoder: &RowEncoder, rows: Range<usize>, out: &mut Vec<u8>) {
        for row in rows {
            if self.style.format == CopyFormat::Binary {
                self.record(out, |out| encoder.write_row(row, out));
            } else {
                self.line(encoder.columns(), out, |column, out| {
                    if column.is_null(row) {
                        return out.extend_from_slice(self.style.null.as_bytes());
                    }
                    let start = out.len();
                    column.write_text(row, out);
                    if !(self.are_numerals_safe && column.is_numeral()) {
                        self.protect(out, start);
                    }
                });
            }
        }
    }

    pub fn trailer(&self, out: &mut Vec<u8>) {
        if self.style.format == CopyFormat::Binary {
            self.record(out, |out| out.extend_from_slice(&(-1_i16).to_be_bytes()));
        }
    }

    fn record(&self, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
        let body = |out: &mut Vec<u8>| {
            out.append(&mut self.pending.take());
            write(out);
        };
        if self.is_framed {
            out.push(b'd');
            with_length(out, true, body);
        } else {
            body(out);
        }
    }

    fn line<T>(
        &self,
        fields: impl IntoIterator<Item = T>,
        out: &mut Vec<u8>,
        write: impl Fn(T, &mut Vec<u8>),
    ) {
        self.record(out, |out| {
            for (index, field) in fields.into_iter().enumerate() {
                if index > 0 {
                    out.push(self.style.delimiter);
                }
                write(field, out);
            }
            out.push(b'\n');
        });
    }

    /// Quotes or escapes the field that follows `start`, where it could be misread.
    fn protect(&self, out: &mut Vec<u8>, start: usize) {
        let CopyStyle { format, delimiter, ref null, quote, escape, force_quote, .. } = self.style;
        let text = &out[start..];
        if format == CopyFormat::Csv {
            let is_special =
                |byte| (byte == delimiter) | (byte == quote) | (byte == b'\n') | (byte == b'\r');
            if force_quote || text == null.as_bytes() || text == b"\\." || holds(text, is_special) {
                enquote(out, start, quote, escape);
            }
        } else if holds(text, |byte| (byte < b' ') | (byte == b'\\') | (byte == delimiter)) {
            for byte in out.split_off(start) {
                let letter =
                    ESCAPES.iter().find(|(_, meaning)| *meaning == byte).map(|(letter, _)| *letter);
                out.extend((letter.is_some() || byte == delimiter).then_some(b'\\'));
                out.push(letter.unwrap_or(byte));
            }
        }
    }
}

/// Whether `text` has a special byte. It tests whole blocks, the last overlapping, without a branch.
#[inline]
fn holds(text: &[u8], is_special: impl Fn(u8) -> bool) -> bool {
    let any = |bytes: &[u8]| bytes.iter().fold(false, |any, byte| any | is_special(*byte));
    match text.last_chunk::<16>() {
        Some(last) => text.as_chunks::<16>().0.iter().any(|block| any(block)) || any(last),
        None => any(text),
    }
}

pub struct CopyReader {
    columns: Vec<Column>,
    style: CopyStyle,
    zone: Tz,
    /// Input from the start of a row on.
    input: Vec<u8>,
    rows_read: u64,
    is_at_start: bool,
    /// The end marker has been read.
    is_finished: bool,
    is_exhausted: bool,
}

type Fields<'a> = Vec<Option<Cow<'a, [u8]>>>;

enum Record {
    Row,
    End,
    /// More input is needed.
    Partial,
}

impl CopyReader {
    pub fn new(shape: Shape, style: CopyStyle) -> Self {
        let zone = shape.settings.time_zone();
        Self {
            columns: shape.columns,
            style,
            zone,
            input: Vec::new(),
            rows_read: 0,
            is_at_start: true,
            is_finished: false,
            is_exhausted: false,
        }
    }

    /// `receive` gives the input piece by piece, cut anywhere.
    pub fn next_batch(
        &mut self,
        mut receive: impl FnMut() -> Result<Option<Bytes>>,
    ) -> Result<Option<RecordBatch>> {
        while !self.is_exhausted {
            let wanted = BATCH_BYTES.max(2 * self.input.len());
            if self.input.len() > MAX_MESSAGE_BYTES {
                bail!(
                    ProgramLimitExceeded,
                    "row {} of the COPY is longer than {MAX_MESSAGE_BYTES} bytes",
                    self.rows_read + 1
                );
            }
            while !self.is_exhausted && self.input.len() < wanted {
                match receive()? {
                    Some(data) if !self.is_finished => self.input.extend_from_slice(&data),
                    Some(_) => {}
                    None => self.is_exhausted = true,
                }
            }
            let input = std::mem::take(&mut self.input);
            let mut rest = input.as_slice();
            let batch = self.parse(&mut rest)?;
            self.input = if self.is_finished { Vec::new() } else { rest.to_vec() };
            if self.is_exhausted && !self.input.is_empty() {
                bail!(
                    BadCopyFileFormat,
                    "the COPY data ends in the middle of row {}",
                    self.rows_read + 1
                );
            }
            if batch.num_rows() > 0 {
                return Ok(Some(batch));
            }
        }
        Ok(None)
    }

    fn parse(&mut self, input: &mut &[u8]) -> Result<RecordBatch> {
        let mut values: Vec<Vec<Datum>> = vec![Vec::new(); self.columns.len()];
        let mut fields = Vec::new();
        if std::mem::take(&mut self.is_at_start) {
            self.skip_preamble(input)?;
        }
        while !self.is_finished && !input.is_empty() {
            fields.clear();
            let mut rest = *input;
            match self.record(&mut rest, &mut fields) {
                Record::Partial => break,
                Record::End => self.is_finished = true,
                Record::Row if std::mem::take(&mut self.style.header) => {}
                Record::Row => {
                    self.rows_read += 1;
                    self.decode(&mut fields, &mut values).map_err(|error| {
                        error.within(format_args!("COPY row {}", self.rows_read))
                    })?;
                }
            }
            *input = rest;
        }
        let array = |(values, column): (Vec<Datum>, &Column)| {
            build(values, &column.ty)
                .map_err(|error| error.within(format_args!("column {}", column.name)))
        };
        let arrays = values.into_iter().zip(&self.columns).map(array).collect::<Result<_>>()?;
        Ok(RecordBatch::try_new(storage_schema(&self.columns), arrays)?)
    }

    fn skip_preamble(&self, input: &mut &[u8]) -> Result<()> {
        if self.style.format != CopyFormat::Binary {
            *input = input.strip_prefix("\u{feff}".as_bytes()).unwrap_or(input);
            return Ok(());
        }
        let is_signed =
            input.split_off(..SIGNATURE.len()) == Some(SIGNATURE) && input.try_get_u32() == Ok(0);
        if !is_signed || next_field(input).is_none() {
            bail!(BadCopyFileFormat, "the data does not start as binary COPY does");
        }
        Ok(())
    }

    fn decode<'a>(&self, fields: &mut Fields<'a>, values: &mut [Vec<Datum<'a>>]) -> Result<()> {
        if fields.len() != self.columns.len() {
            bail!(
                BadCopyFileFormat,
                "there are {} fields for {} columns",
                fields.len(),
                self.columns.len()
            );
        }
        for ((field, column), values) in fields.drain(..).zip(&self.columns).zip(values) {
            let (ty, zone) = (&column.ty, self.zone);
            let datum = match field {
                None => Ok(Datum::Null),
                Some(Cow::Borrowed(bytes)) if self.style.format == CopyFormat::Binary => {
                    from_binary(bytes, ty, zone)
                }
                Some(Cow::Borrowed(bytes)) => {
                    utf8(bytes).and_then(|text| from_text(text, ty, zone))
                }
                Some(Cow::Owned(bytes)) => {
                    utf8(&bytes).and_then(|text| from_text(text, ty, zone)).map(Datum::into_owned)
                }
            };
            values
                .push(datum.map_err(|error| error.within(format_args!("column {}", column.name)))?);
        }
        Ok(())
    }

    fn record<'a>(&self, input: &mut &'a [u8], fields: &mut Fields<'a>) -> Record {
        if self.style.format == CopyFormat::Binary {
            return binary_record(input, fields).unwrap_or(Record::Partial);
        }
        if input.starts_with(b"\\.\n")
            || input.starts_with(b"\\.\r\n")
            || (self.is_exhausted && *input == b"\\.")
        {
            return Record::End;
        }
        loop {
            let Some(length) = self.field_length(input) else { return Record::Partial };
            let (raw, end) = (&input[..length], input.get(length).copied());
            let is_last = end != Some(self.style.delimiter);
            let raw = if is_last { raw.strip_suffix(b"\r").unwrap_or(raw) } else { raw };
            let value = || {
                if self.style.format == CopyFormat::Csv { self.unquote(raw) } else { unescape(raw) }
            };
            fields.push((raw != self.style.null.as_bytes()).then(value));
            *input = input.get(length + 1..).unwrap_or_default();
            if is_last {
                return Record::Row;
            }
        }
    }

    /// The bytes up to the next delimiter or newline that is neither quoted nor escaped.
    fn field_length(&self, input: &[u8]) -> Option<usize> {
        let CopyStyle { format, delimiter, quote, escape, .. } = self.style;
        let (mut at, mut is_quoted) = (0, false);
        while let Some(&byte) = input.get(at) {
            let escapes = match format {
                CopyFormat::Csv => {
                    is_quoted
                        && byte == escape
                        && input.get(at + 1).is_some_and(|next| [quote, escape].contains(next))
                }
                _ => byte == b'\\',
            };
            if !escapes && !is_quoted && (byte == delimiter || byte == b'\n') {
                return Some(at);
            }
            is_quoted ^= !escapes && byte == quote && format == CopyFormat::Csv;
            at += 1 + usize::from(escapes);
        }
        (self.is_exhausted && !is_quoted).then_some(input.len())
    }

    fn unquote<'a>(&self, raw: &'a [u8]) -> Cow<'a, [u8]> {
        let CopyStyle { quote, escape, .. } = self.style;
        if !raw.contains(&quote) {
            return raw.into();
        }
        let (mut value, mut is_quoted, mut bytes) =
            (Vec::with_capacity(raw.len()), false, raw.iter().copied().peekable());
        while let Some(byte) = bytes.next() {
            match bytes
                .next_if(|next| is_quoted && byte == escape && [quote, escape].contains(next))
            {
                Some(escaped) => value.push(escaped),
                None if byte == quote => is_quoted = !is_quoted,
                None => value.push(byte),
            }
        }
        value.into()
    }
}

fn binary_record<'a>(input: &mut &'a [u8], fields: &mut Fields<'a>) -> Option<Record> {
    let count = input.try_get_i16().ok()?;
    for _ in 0..count {
        fields.push(next_field(input)?.map(Cow::Borrowed));
    }
    Some(if count == -1 { Record::End } else { Record::Row })
}

/// Reads the backslashes of COPY's text format: `\n`, `\101`, `\x41` and the like.
pub fn unescape(raw: &[u8]) -> Cow<'_, [u8]> {
    if !raw.contains(&b'\\') {
        return raw.into();
    }
    let (mut value, mut rest) = (Vec::with_capacity(raw.len()), raw);
    let number = |rest: &mut &[u8], radix: u32, most: usize| {
        let digits: Vec<u32> =
            rest.iter().take(most).map_while(|byte| char::from(*byte).to_digit(radix)).collect();
        rest.advance(digits.len());
        digits.iter().fold(0, |number, digit| number * radix + digit) as u8
    };
    while let Some(&byte) = rest.split_off_first() {
        value.push(match (byte, rest) {
            (b'\\', [b'0'..=b'7', ..]) => number(&mut rest, 8, 3),
            (b'\\', [b'x', digit, ..]) if digit.is_ascii_hexdigit() => {
                rest.advance(1);
                number(&mut rest, 16, 2)
            }
            (b'\\', [letter, ..]) => {
                rest.advance(1);
                ESCAPES
                    .iter()
                    .find(|(known, _)| known == letter)
                    .map_or(*letter, |(_, meaning)| *meaning)
            }
            _ => byte,
        });
    }
    value.into()
}
