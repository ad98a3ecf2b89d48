//! Arrays to delimited lines. A value that would not read back is an error.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, LargeBinaryArray, StringViewArray};
use arrow::buffer::{NullBuffer, OffsetBuffer, ScalarBuffer};
use arrow::datatypes::Int8Type;
use base64::Engine;
use chrono_tz::Tz;
use serde::{Deserialize, Serialize};

use super::Delimiters;
use crate::error;
use crate::error::{Error, Result};
use crate::types::{Column, Printer, Type, portable, raw_bytes};

/// Encoded rows, each with its LF.
pub type Lines = LargeBinaryArray;

/// All of `lines`, end to end.
pub fn line_bytes(lines: &Lines) -> &[u8] {
    let offsets = lines.value_offsets();
    &lines.value_data()[offsets[0] as usize..offsets[lines.len()] as usize]
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Encoder {
    pub(super) columns: Arc<[Column]>,
    pub(super) delimiters: Arc<Delimiters>,
    #[serde(with = "portable")]
    zone: Tz,
    /// Whether to refuse a value that would not read back. A program that is fed the lines has
    /// its own idea of them.
    strict: bool,
    /// Whether a row must fit on a line.
    is_line: bool,
    /// Neighbouring columns that come as one array of lines, encoded already.
    ready: Range<usize>,
}

/// Why a value cannot be written.
enum Unfit {
    Holds(u8),
    SpellsNull,
}

impl Encoder {
    pub fn new(columns: Arc<[Column]>, delimiters: Arc<Delimiters>, zone: Tz) -> Self {
        Self { columns, delimiters, zone, strict: true, is_line: true, ready: 0..0 }
    }

    /// Writes every value as it is, as Hive does for TRANSFORM.
    #[must_use]
    pub fn unchecked(self) -> Self {
        Self { strict: false, ..self }
    }

    /// Lets values hold line breaks, for a container that knows where each row ends.
    #[must_use]
    pub fn framed(self) -> Self {
        Self { is_line: false, ..self }
    }

    /// An encoder for just `columns`, and one for whole rows that takes its lines in their place.
    pub fn split(self, columns: Range<usize>) -> Option<(Self, Self)> {
        let part = Self { columns: self.columns[columns.clone()].into(), ..self.clone() };
        (!self.delimiters.last_column_takes_rest).then_some((part, Self { ready: columns, ..self }))
    }

    pub fn encode(&self, arrays: &[ArrayRef], rows: usize) -> Result<Lines> {
        let numbers = (0..self.columns.len())
            .filter(|number| *number == self.ready.start || !self.ready.contains(number));
        let mut values = Vec::with_capacity(arrays.len());
        for (number, array) in numbers.zip(arrays) {
            let column = &self.columns[number];
            let takes_rest = self.delimiters.last_column_takes_rest && number + 1 == arrays.len();
            let outer = if takes_rest { &[] } else { &self.delimiters.separators[..1] };
            values.push((
                column,
                match self.ready.contains(&number) {
                    true => Values::ready(array.as_binary()),
                    false => self.values(array, &column.ty, 1, outer)?,
                },
            ));
        }
        // Most batches hold nothing special. Counting delimiters afterwards proves it for far less
        // than looking into each value.
        if self.delimiters.escape.is_none()
            && !self.columns.iter().any(|column| column.ty.is_nested())
        {
            let lines = self.write_rows::<false>(&values, rows)?;
            let bytes = line_bytes(&lines);
            if memchr::memchr_iter(self.delimiters.field(), bytes).count()
                == rows * self.columns.len().saturating_sub(1)
                && memchr::memchr_iter(b'\n', bytes).count() == rows
                && memchr::memchr2(b'\r', raw_bytes::LEAD_BYTE, bytes).is_none()
            {
                return Ok(lines);
            }
        }
        self.write_rows::<true>(&values, rows)
    }

    fn write_rows<const CAREFUL: bool>(
        &self,
        columns: &[(&Column, Values)],
        rows: usize,
    ) -> Result<Lines> {
        let mut out = Vec::new();
        let mut offsets = Vec::with_capacity(rows + 1);
        offsets.push(0);
        for row in 0..rows {
            if row == 64 {
                out.reserve(out.len() * rows / 60);
            }
            for (column, values) in columns {
                self.write::<CAREFUL>(values, row, &mut out)
                    .map_err(|unfit| refusal(column, &unfit))?;
                out.push(self.delimiters.field());
            }
            out.truncate(out.len() - usize::from(!columns.is_empty()));
            out.push(b'\n');
            offsets.push(out.len() as i64);
        }
        Ok(Lines::try_new(OffsetBuffer::new(offsets.into()), out.into(), None)?)
    }

    /// `outer` holds the separators that would end this value.
    fn values(&self, array: &ArrayRef, ty: &Type, level: usize, outer: &[u8]) -> Result<Values> {
        let separator = self.delimiters.at_level(level, ty)?;
        let inner = [outer, &[separator]].concat();
        let fields = |types: &mut dyn Iterator<Item = &Type>, arrays: &[ArrayRef], outer: &[u8]| {
            types
                .zip(arrays)
                .map(|(ty, array)| self.values(array, ty, level + 1, outer))
                .collect::<Result<_>>()
        };
        let kind = match ty {
            Type::String | Type::Varchar(_) => Kind::Text(array.as_string_view().clone()),
            Type::Binary => Kind::Binary(array.as_binary_view().clone()),
            Type::Array(element) => {
                let list = array.as_list::<i32>();
                Kind::List(
                    list.offsets().clone(),
                    Box::new(self.values(list.values(), element, level + 1, &inner)?),
                )
            }
            Type::Map(key, value) => {
                let list = array.as_list::<i32>();
                let sides = list.values().as_struct();
                let separator = self.delimiters.at_level(level + 1, ty)?;
                let sides = vec![
                    self.values(
                        sides.column(0),
                        key,
                        level + 2,
                        &[&inner[..], &[separator]].concat(),
                    )?,
                    self.values(sides.column(1), value, level + 2, &inner)?,
                ];
                let entries =
                    Values { kind: Kind::Record(sides), nulls: None, separator, outer: inner };
                Kind::List(list.offsets().clone(), Box::new(entries))
            }
            Type::Struct(columns) => Kind::Record(fields(
                &mut columns.iter().map(|column| &column.ty),
                array.as_struct().columns(),
                &inner,
            )?),
            Type::Union(members) => {
                let columns = array.as_struct().columns();
                let tags = columns[0].as_primitive::<Int8Type>().values().clone();
                Kind::Union(tags, fields(&mut members.iter(), &columns[1..], outer)?)
            }
            _ => Kind::Printed(Printer::new(array, ty, self.zone)),
        };
        Ok(Values { kind, nulls: array.logical_nulls(), separator, outer: outer.to_vec() })
    }

    #[inline(always)]
    fn write<const CAREFUL: bool>(
        &self,
        values: &Values,
        row: usize,
        out: &mut Vec<u8>,
    ) -> Result<(), Unfit> {
        if values.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            out.extend_from_slice(&self.delimiters.null);
            return Ok(());
        }
        let start = out.len();
        match &values.kind {
            Kind::Text(array) => {
                let view = array.views()[row];
                match view as u32 as usize {
                    // A view's own bytes go out in one store, and the excess is cut off.
                    length @ 0..=12 => {
                        out.extend_from_slice(&(view >> 32).to_le_bytes());
                        out.truncate(start + length);
                    }
                    _ => out.extend_from_slice(array.value(row).as_bytes()),
                }
                // Under a null format of the user's own, text that spells it is meant as NULL.
                if view == SPELLS_NULL
                    && self.strict
                    && self.delimiters.escape != Some(b'\\')
                    && self.delimiters.null == b"\\N"
                {
                    return Err(Unfit::SpellsNull);
                }
            }
            Kind::Printed(printer) => printer.write(row, out),
            Kind::Ready(lines) => {
                out.extend_from_slice(lines.value(row));
                out.pop();
                return Ok(());
            }
            Kind::Binary(array) => {
                out.extend_from_slice(
                    base64::engine::general_purpose::STANDARD.encode(array.value(row)).as_bytes(),
                );
            }
            Kind::List(..) | Kind::Record(_) | Kind::Union(..) => {
                return self.write_nested(values, row, out);
            }
        }
        if CAREFUL { self.protect(start, &values.outer, out) } else { Ok(()) }
    }

    fn write_nested(&self, values: &Values, row: usize, out: &mut Vec<u8>) -> Result<(), Unfit> {
        let mut part = |first: bool, part: &Values, row: usize| {
            out.extend((!first).then_some(values.separator));
            self.write::<true>(part, row, out)
        };
        match &values.kind {
            Kind::List(offsets, items) => {
                let (start, end) = (offsets[row] as usize, offsets[row + 1] as usize);
                (start..end).try_for_each(|item| part(item == start, items, item))
            }
            Kind::Record(fields) => {
                fields.iter().enumerate().try_for_each(|(at, field)| part(at == 0, field, row))
            }
            Kind::Union(tags, members) => {
                crate::types::print::integer(tags[row], out);
                out.push(values.separator);
                members
                    .get(tags[row] as usize)
                    .map_or(Ok(()), |member| self.write::<true>(member, row, out))
            }
            Kind::Text(_) | Kind::Printed(_) | Kind::Binary(_) | Kind::Ready(_) => {
                self.write::<true>(values, row, out)
            }
        }
    }

    /// Escapes or refuses what `out` holds from `start`, and gives stray bytes back.
    fn protect(&self, start: usize, outer: &[u8], out: &mut Vec<u8>) -> Result<(), Unfit> {
        let escape = self.delimiters.escape;
        // Hive escapes the three declared separators at every level.
        let declared = if escape.is_some() { &self.delimiters.separators[..3] } else { &[] };
        let is_special = |byte: &u8| {
            (self.is_line && matches!(byte, b'\n' | b'\r'))
                || Some(*byte) == escape
                || outer.contains(byte)
                || declared.contains(byte)
        };
        if !out[start..].iter().any(|byte| is_special(byte) || *byte == raw_bytes::LEAD_BYTE) {
            return Ok(());
        }
        let text = String::from_utf8_lossy(&out[start..]).into_owned();
        out.truncate(start);
        for &byte in raw_bytes::encode(&text).iter() {
            match (escape, byte) {
                _ if !is_special(&byte) => out.push(byte),
                (None, _) if self.strict => return Err(Unfit::Holds(byte)),
                (None, _) => out.push(byte),
                (Some(escape), b'\n') => out.extend([escape, b'n']),
                (Some(escape), b'\r') => out.extend([escape, b'r']),
                (Some(escape), _) => out.extend([escape, byte]),
            }
        }
        Ok(())
    }
}

/// The view of the string `\N`.
const SPELLS_NULL: u128 = 2 | (b'\\' as u128) << 32 | (b'N' as u128) << 40;

struct Values {
    kind: Kind,
    nulls: Option<NullBuffer>,
    /// What goes between the parts of a nested value.
    separator: u8,
    outer: Vec<u8>,
}

impl Values {
    fn ready(lines: &Lines) -> Self {
        Self { kind: Kind::Ready(lines.clone()), nulls: None, separator: 0, outer: Vec::new() }
    }
}

enum Kind {
    Ready(Lines),
    Text(StringViewArray),
    Binary(BinaryViewArray),
    Printed(Printer),
    List(OffsetBuffer<i32>, Box<Values>),
    Record(Vec<Values>),
    Union(ScalarBuffer<i8>, Vec<Values>),
}

fn refusal(column: &Column, unfit: &Unfit) -> Error {
    let what = match unfit {
        Unfit::Holds(b'\n' | b'\r') => "holds a line break".to_owned(),
        Unfit::Holds(byte) => format!("holds the delimiter '{}'", byte.escape_ascii()),
        Unfit::SpellsNull => "is the text \\N".to_owned(),
    };
    error!(DataException, "a value of column {} {what}, which delimited text with no escape cannot hold", column.name)
        .hint("Declare ROW FORMAT DELIMITED FIELDS TERMINATED BY ... ESCAPED BY '\\\\', or store the table as ORC or Parquet.")
}
