//! Lines of one text table to lines of another, without building arrays.
//!
//! A field is copied only if parsing and printing it would give the same bytes. A row with any
//! other field (`01`, `+1`, `x` in an INT) goes through the real decoder and encoder.

use arrow::buffer::OffsetBuffer;
use chrono_tz::Tz;

use super::decode::is_null;
use super::index::{FieldIndex, Row};
use super::rows::Unparsed;
use super::{Delimiters, Encoder, LineRequest, Lines, RowDecoder};
use crate::error::Result;
use crate::types::{Column, Type, parse, print, short};

pub struct LineCopier {
    fields: Vec<usize>,
    /// The fields whose text must be looked at.
    typed: Vec<(usize, Type)>,
    /// Whether every string that the source can hold is written the same way in the target.
    compatible: bool,
    same_separator: bool,
    /// Whether the fields are the first ones of the line, in order.
    is_prefix: bool,
    decoder: RowDecoder,
    encoder: Encoder,
    out: Vec<u8>,
    offsets: Vec<i64>,
}

impl LineCopier {
    pub fn new(
        columns: &[Column],
        source: &std::sync::Arc<Delimiters>,
        request: &LineRequest,
        zone: Tz,
    ) -> Result<Self> {
        let target = &request.encoder.delimiters;
        let fields = request.columns.clone();
        let typed = fields.iter().map(|&field| (field, columns[field].ty.clone()));
        Ok(Self {
            typed: typed.filter(|(_, ty)| *ty != Type::String).collect(),
            compatible: source.escape.is_none()
                && target.escape.is_none()
                && source.null == target.null
                && !source.last_column_takes_rest
                && source.timestamp_formats.is_empty()
                && !fields.is_empty(),
            same_separator: source.field() == target.field(),
            is_prefix: fields.iter().copied().eq(0..fields.len()),
            decoder: RowDecoder::new(columns, &fields, source, zone)?,
            encoder: request.encoder.clone(),
            fields,
            out: Vec::new(),
            offsets: vec![0],
        })
    }

    pub fn copy(
        &mut self,
        block: &[u8],
        index: &FieldIndex,
        rows: &[Row],
        unparsed: &mut Vec<Unparsed>,
    ) -> Result<()> {
        let separator = self.encoder.delimiters.field();
        let possible =
            self.compatible && (self.same_separator || memchr::memchr(separator, block).is_none());
        let mut copyable = vec![possible; rows.len()];
        if possible {
            self.check_fields(block, index, rows, &mut copyable);
        }
        let others: Vec<_> = rows
            .iter()
            .zip(&copyable)
            .filter(|(_, copyable)| !**copyable)
            .map(|(row, _)| *row)
            .collect();
        let mut rewritten = Lines::new_null(0);
        if !others.is_empty() {
            self.decoder.decode(block, index, &others, unparsed);
            rewritten = self.encoder.encode(&self.decoder.finish()?, others.len())?;
        }
        let mut rewritten = rewritten.iter().flatten();
        for (&row, copyable) in rows.iter().zip(copyable) {
            if copyable {
                self.copy_row(block, index, row);
            } else {
                self.out.extend_from_slice(rewritten.next().unwrap_or_default());
            }
            self.offsets.push(self.out.len() as i64);
        }
        Ok(())
    }

    /// Takes the lines so far.
    pub fn finish(&mut self) -> Result<Lines> {
        let capacity = self.out.len() + self.out.len() / 8;
        let out = std::mem::replace(&mut self.out, Vec::with_capacity(capacity));
        let offsets = std::mem::replace(&mut self.offsets, vec![0]);
        Ok(Lines::try_new(OffsetBuffer::new(offsets.into()), out.into(), None)?)
    }

    fn check_fields(&self, block: &[u8], index: &FieldIndex, rows: &[Row], copyable: &mut [bool]) {
        let null = &self.encoder.delimiters.null;
        let mut scratch = Vec::new();
        for (field, ty) in &self.typed {
            for (&row, copyable) in rows.iter().zip(&mut *copyable) {
                if let Some(text) = index.field(row, *field).map(|range| &block[range]) {
                    *copyable &= prints_as_it_is(text, ty, &mut scratch) || is_null(text, null);
                }
            }
        }
    }

    #[inline]
    fn copy_row(&mut self, block: &[u8], index: &FieldIndex, row: Row) {
        let target = &self.encoder.delimiters;
        match index
            .field(row, self.fields.len() - 1)
            .filter(|_| self.is_prefix && self.same_separator)
        {
            Some(last) => short::append(&mut self.out, block, index.line(row).start..last.end),
            None => {
                for &field in &self.fields {
                    self.out.extend_from_slice(
                        index.field(row, field).map_or(&target.null, |range| &block[range]),
                    );
                    self.out.push(target.field());
                }
                self.out.pop();
            }
        }
        self.out.push(b'\n');
    }
}

#[inline(always)]
fn prints_as_it_is(text: &[u8], ty: &Type, scratch: &mut Vec<u8>) -> bool {
    // An integer with no more digits than this is in range.
    let safe_digits = match ty {
        Type::TinyInt => 2,
        Type::SmallInt => 4,
        Type::Int => 9,
        Type::BigInt => 18,
        _ => 0,
    };
    if (1..=safe_digits).contains(&text.len())
        && (text[0] != b'0' || text.len() == 1)
        && (short::many_digits(text).is_some() || text.iter().all(u8::is_ascii_digit))
    {
        return true;
    }
    survives_parsing(text, ty, scratch)
}

fn survives_parsing(text: &[u8], ty: &Type, printed: &mut Vec<u8>) -> bool {
    printed.clear();
    let mut integer = |bits: u32| {
        parse::integer(text)
            .filter(|value| matches!(value >> (bits - 1), 0 | -1))
            .map(|value| print::integer(value, printed))
    };
    let parsed = match *ty {
        Type::TinyInt => integer(8),
        Type::SmallInt => integer(16),
        Type::Int => integer(32),
        Type::BigInt => integer(64),
        Type::Varchar(length) => return text.len() <= length as usize,
        Type::Boolean => return matches!(text, b"true" | b"false"),
        Type::Float => parse::float(text).map(|value| print::float(value, printed)),
        Type::Double => parse::double(text).map(|value| print::double(value, printed)),
        Type::Decimal(precision, scale) => parse::decimal(text, precision, scale)
            .map(|value| print::decimal(value, scale, printed)),
        Type::Date => parse::date(text).map(|value| print::date(value, printed)),
        Type::Timestamp => parse::timestamp(text).map(|value| print::timestamp(value, printed)),
        _ => None,
    };
    parsed.is_some() && printed == text
}
