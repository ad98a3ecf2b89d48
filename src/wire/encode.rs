//! Arrow arrays to PostgreSQL's text and binary formats.

use std::io::Write;
use std::ops::Range;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryViewArray, BooleanArray, MAX_INLINE_VIEW_LEN, RecordBatch,
    StringViewArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer, ScalarBuffer};
use arrow::datatypes::{
    ArrowPrimitiveType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type,
    Int32Type, Int64Type,
};
use bytes::BufMut;
use chrono_tz::Tz;

use super::channel::with_length;
use super::interval::Interval;
use super::{EPOCH_DAYS, EPOCH_NANOS, numeric};
use crate::bail;
use crate::error::Result;
use crate::session::Shape;
use crate::settings::Settings;
use crate::types::calendar::{Zone, split_seconds};
use crate::types::print::enclose;
use crate::types::{Printer, SystemType, Type, print, raw_bytes};

/// The type that a column is said to have. Hive's text is valid PostgreSQL text only for some.
pub fn wire_type<'a>(ty: &'a Type, settings: &Settings) -> &'a Type {
    if settings.prints_as_hive() && !ty.is_numeric() && !ty.is_text() { &Type::String } else { ty }
}

pub fn type_oids(shape: &Shape) -> Vec<u32> {
    shape
        .columns
        .iter()
        .map(|column| wire_type(&column.ty, &shape.settings).postgres().oid())
        .collect()
}

/// Reads a list of format codes, which has none, one for all values, or one for each.
pub fn is_binary(codes: &[i16], index: usize, count: usize) -> Result<bool> {
    match codes {
        [] => Ok(false),
        _ if codes.len() > 1 && codes.len() != count => {
            bail!(ProtocolViolation, "there are {} format codes for {count} values", codes.len())
        }
        _ => match codes[index.min(codes.len() - 1)] {
            code @ (0 | 1) => Ok(code == 1),
            code => bail!(InvalidParameterValue, "unsupported format code: {code}"),
        },
    }
}

/// The columns of one batch, each with whether it is sent in binary.
pub struct RowEncoder(Vec<(Encoder, bool)>);

impl RowEncoder {
    pub fn new(batch: &RecordBatch, shape: &Shape) -> Result<Self> {
        let style = Style::of(&shape.settings);
        let column = |(index, (array, column)): (usize, (&ArrayRef, &crate::types::Column))| {
            let binary = is_binary(&shape.formats, index, shape.columns.len())?;
            let as_hive = shape.settings.prints_as_hive() && !(binary && column.ty.is_numeric());
            Ok((
                if as_hive {
                    Encoder::as_hive(array, &column.ty, style)
                } else {
                    Encoder::new(array, &column.ty, style)
                },
                binary,
            ))
        };
        batch
            .columns()
            .iter()
            .zip(&shape.columns)
            .enumerate()
            .map(column)
            .collect::<Result<_>>()
            .map(Self)
    }

    /// For COPY, whose text is read by no driver and so can keep every digit.
    pub fn keep_nanoseconds(&mut self) {
        self.0.iter_mut().for_each(|(encoder, _)| encoder.keep_nanoseconds());
    }

    pub fn cuts_nanoseconds(&self) -> bool {
        self.0.iter().any(|(encoder, _)| encoder.cuts_nanoseconds())
    }

    pub fn columns(&self) -> impl Iterator<Item = &Encoder> {
        self.0.iter().map(|(encoder, _)| encoder)
    }

    /// The body of a DataRow, which is also a row of binary COPY.
    #[inline]
    pub fn write_row(&self, row: usize, out: &mut Vec<u8>) {
        out.extend_from_slice(&(self.0.len() as u16).to_be_bytes());
        for (encoder, binary) in &self.0 {
            encoder.write_field(row, *binary, out);
        }
    }
}

#[derive(Clone, Copy)]
struct Style {
    zone: Tz,
    iso_intervals: bool,
    /// The finest step of time that is printed, in nanoseconds.
    resolution: i128,
}

impl Style {
    fn of(settings: &Settings) -> Self {
        Self {
            zone: settings.time_zone(),
            iso_intervals: settings.get("intervalstyle") == Some("iso_8601"),
            resolution: 1000,
        }
    }

    fn floor(self, nanos: i128) -> i128 {
        nanos - i128::from(split_seconds(nanos).1 % self.resolution as u32)
    }
}

pub struct Encoder {
    values: Values,
    nulls: Option<NullBuffer>,
    style: Style,
}

enum Values {
    /// As Hive prints it, in either format.
    Printed(Printer),
    Boolean(BooleanArray),
    TinyInt(ScalarBuffer<i8>),
    SmallInt(ScalarBuffer<i16>),
    Int(ScalarBuffer<i32>),
    BigInt(ScalarBuffer<i64>),
    Oid(ScalarBuffer<i64>),
    Letter(StringViewArray),
    Float(ScalarBuffer<f32>),
    Double(ScalarBuffer<f64>),
    Decimal(ScalarBuffer<i128>, u8),
    Text(StringViewArray),
    Binary(BinaryViewArray),
    Date(ScalarBuffer<i32>),
    Timestamp(ScalarBuffer<i128>),
    Instant(ScalarBuffer<i128>),
    Months(ScalarBuffer<i32>),
    Duration(ScalarBuffer<i128>),
    /// With the OID of the elements, unless they are nested and the array is json.
    Array(OffsetBuffer<i32>, Box<Encoder>, Option<u32>),
    Map(OffsetBuffer<i32>, Box<[Encoder; 2]>),
    Struct(Vec<(String, Encoder)>),
    Union(ScalarBuffer<i8>, Vec<Encoder>),
}

fn buffer<T: ArrowPrimitiveType>(array: &ArrayRef) -> ScalarBuffer<T::Native> {
    array.as_primitive::<T>().values().clone()
}

impl Encoder {
    fn as_hive(array: &ArrayRef, ty: &Type, style: Style) -> Self {
        Self {
            values: Values::Printed(Printer::new(array, ty, style.zone)),
            nulls: array.logical_nulls(),
            style,
        }
    }

    fn new(array: &ArrayRef, ty: &Type, style: Style) -> Self {
        let in_json =
            |array: &ArrayRef, ty: &Type| Self::new(array, ty, Style { resolution: 1, ..style });
        let values = match ty {
            Type::Void | Type::Char(_) => return Self::as_hive(array, ty, style),
            Type::Boolean => Values::Boolean(array.as_boolean().clone()),
            Type::TinyInt => Values::TinyInt(buffer::<Int8Type>(array)),
            Type::SmallInt => Values::SmallInt(buffer::<Int16Type>(array)),
            Type::Int => Values::Int(buffer::<Int32Type>(array)),
            Type::BigInt => Values::BigInt(buffer::<Int64Type>(array)),
            Type::System(SystemType::Name) => Values::Text(array.as_string_view().clone()),
            Type::System(SystemType::Letter) => Values::Letter(array.as_string_view().clone()),
            Type::System(_) => Values::Oid(buffer::<Int64Type>(array)),
            Type::Float => Values::Float(buffer::<Float32Type>(array)),
            Type::Double => Values::Double(buffer::<Float64Type>(array)),
            Type::Decimal(_, scale) => Values::Decimal(buffer::<Decimal128Type>(array), *scale),
            Type::String | Type::Varchar(_) => Values::Text(array.as_string_view().clone()),
            Type::Binary => Values::Binary(array.as_binary_view().clone()),
            Type::Date => Values::Date(buffer::<Date32Type>(array)),
            Type::Timestamp => Values::Timestamp(buffer::<Decimal128Type>(array)),
            Type::TimestampLocalTz => Values::Instant(buffer::<Decimal128Type>(array)),
            Type::IntervalYearMonth => Values::Months(buffer::<Int32Type>(array)),
            Type::IntervalDayTime => Values::Duration(buffer::<Decimal128Type>(array)),
            Type::Array(element) => {
                let list = array.as_list::<i32>();
                let oid = (!element.is_nested()).then(|| element.postgres().oid());
                Values::Array(
                    list.offsets().clone(),
                    Self::new(list.values(), element, style).into(),
                    oid,
                )
            }
            Type::Map(key, value) => {
                let list = array.as_list::<i32>();
                let entries = list.values().as_struct();
                Values::Map(
                    list.offsets().clone(),
                    [in_json(entries.column(0), key), in_json(entries.column(1), value)].into(),
                )
            }
            Type::Struct(fields) => {
                let fields = fields.iter().zip(array.as_struct().columns());
                Values::Struct(
                    fields
                        .map(|(field, array)| (field.name.clone(), in_json(array, &field.ty)))
                        .collect(),
                )
            }
            Type::Union(members) => {
                let columns = array.as_struct().columns();
                let members =
                    members.iter().zip(&columns[1..]).map(|(ty, array)| in_json(array, ty));
                Values::Union(buffer::<Int8Type>(&columns[0]), members.collect())
            }
        };
        Self { values, nulls: array.logical_nulls(), style }
    }

    fn keep_nanoseconds(&mut self) {
        self.style.resolution = 1;
        if let Values::Array(_, elements, _) = &mut self.values {
            elements.keep_nanoseconds();
        }
    }

    fn cuts_nanoseconds(&self) -> bool {
        match &self.values {
            Values::Timestamp(values) | Values::Instant(values) | Values::Duration(values) => {
                values
                    .iter()
                    .enumerate()
                    .any(|(row, nanos)| !self.is_null(row) && self.style.floor(*nanos) != *nanos)
            }
            Values::Array(_, elements, _) => elements.cuts_nanoseconds(),
            _ => false,
        }
    }

    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// Whether its text has only digits, minus signs and points.
    #[inline]
    pub fn is_numeral(&self) -> bool {
        use Values::{BigInt, Date, Decimal, Int, SmallInt, TinyInt};
        matches!(self.values, TinyInt(_) | SmallInt(_) | Int(_) | BigInt(_) | Decimal(..) | Date(_))
    }

    #[inline]
    fn write_field(&self, row: usize, binary: bool, out: &mut Vec<u8>) {
        if self.is_null(row) {
            return out.extend_from_slice(&(-1_i32).to_be_bytes());
        }
        with_length(out, false, |out| {
            if binary { self.write_binary(row, out) } else { self.write_text(row, out) }
        });
    }

    /// Appends the value at `row`, which is not NULL.
    #[inline]
    pub fn write_text(&self, row: usize, out: &mut Vec<u8>) {
        let start = out.len();
        match &self.values {
            Values::Printed(printer) => {
                printer.write(row, out);
                make_valid(out, start);
            }
            Values::Text(values) | Values::Letter(values) => {
                // A view that holds its own ASCII goes out in one store, and the excess is cut off.
                let view = values.views()[row];
                if view as u32 <= MAX_INLINE_VIEW_LEN && view & raw_bytes::HIGH_BITS == 0 {
                    out.extend_from_slice(&(view >> 32).to_le_bytes());
                    return out.truncate(start + view as u32 as usize);
                }
                let text = values.value(row).as_bytes();
                out.extend_from_slice(text);
                if !text.is_ascii() {
                    make_valid(out, start);
                }
            }
            Values::Boolean(values) => out.push(if values.value(row) { b't' } else { b'f' }),
            Values::TinyInt(values) => print::integer(values[row], out),
            Values::SmallInt(values) => print::integer(values[row], out),
            Values::Int(values) => print::integer(values[row], out),
            Values::BigInt(values) | Values::Oid(values) => print::integer(values[row], out),
            Values::Float(values) => write_float(values[row], 1e6, out),
            Values::Double(values) => write_float(values[row], 1e15, out),
            Values::Decimal(values, scale) => print::decimal(values[row], *scale, out),
            Values::Binary(values) => {
                out.extend_from_slice(b"\\x");
                out.extend_from_slice(hex::encode(values.value(row)).as_bytes());
            }
            Values::Date(values) => print::date(values[row], out),
            Values::Timestamp(values) => print::timestamp(self.style.floor(values[row]), out),
            Values::Instant(values) => {
                write_instant(self.style.floor(values[row]), self.style.zone.into(), out)
            }
            Values::Months(values) => {
                self.write_interval(Interval { months: values[row], nanos: 0 }, out)
            }
            Values::Duration(values) => self
                .write_interval(Interval { months: 0, nanos: self.style.floor(values[row]) }, out),
            Values::Array(offsets, elements, Some(_)) => {
                enclose(*b"{}", entries(offsets, row), out, |at, out| {
                    elements.write_element(at, out)
                })
            }
            Values::Array(..) | Values::Map(..) | Values::Struct(_) | Values::Union(..) => {
                self.write_json(row, out)
            }
        }
    }

    fn write_interval(&self, interval: Interval, out: &mut Vec<u8>) {
        if self.style.iso_intervals { interval.write_iso(out) } else { interval.write_text(out) }
    }

    /// An element of an array's text, in quotes where it could be misread.
    fn write_element(&self, row: usize, out: &mut Vec<u8>) {
        if self.is_null(row) {
            return out.extend_from_slice(b"NULL");
        }
        let start = out.len();
        self.write_text(row, out);
        let text = &out[start..];
        let is_special = |byte: &u8| byte.is_ascii_whitespace() || b"{},\"\\\x0b".contains(byte);
        if text.is_empty() || text.eq_ignore_ascii_case(b"null") || text.iter().any(is_special) {
            enquote(out, start, b'"', b'\\');
        }
    }

    fn write_json(&self, row: usize, out: &mut Vec<u8>) {
        match &self.values {
            _ if self.is_null(row) => out.extend_from_slice(b"null"),
            Values::Boolean(values) => print::boolean(values.value(row), out),
            Values::TinyInt(_)
            | Values::SmallInt(_)
            | Values::Int(_)
            | Values::BigInt(_)
            | Values::Decimal(..) => self.write_text(row, out),
            Values::Float(values) if values[row].is_finite() => self.write_text(row, out),
            Values::Double(values) if values[row].is_finite() => self.write_text(row, out),
            Values::Array(offsets, elements, _) => {
                enclose(*b"[]", entries(offsets, row), out, |at, out| elements.write_json(at, out))
            }
            Values::Map(offsets, sides) => {
                enclose(*b"{}", entries(offsets, row), out, |at, out| {
                    sides[0].write_json_string(at, out);
                    out.push(b':');
                    sides[1].write_json(at, out);
                })
            }
            Values::Struct(fields) => enclose(*b"{}", fields, out, |(name, field), out| {
                json_string(name.as_bytes(), out);
                out.push(b':');
                field.write_json(row, out);
            }),
            Values::Union(tags, members) => {
                enclose(*b"{}", members.get(tags[row] as usize), out, |member, out| {
                    let _ = write!(out, "\"{}\":", tags[row]);
                    member.write_json(row, out);
                })
            }
            _ => self.write_json_string(row, out),
        }
    }

    fn write_json_string(&self, row: usize, out: &mut Vec<u8>) {
        let mut text = Vec::new();
        match &self.values {
            _ if self.is_null(row) => text.extend_from_slice(b"null"),
            Values::Boolean(values) => print::boolean(values.value(row), &mut text),
            _ => self.write_text(row, &mut text),
        }
        json_string(&text, out);
    }

    #[inline]
    fn write_binary(&self, row: usize, out: &mut Vec<u8>) {
        match &self.values {
            Values::Boolean(values) => out.push(values.value(row).into()),
            Values::TinyInt(values) => out.put_i16(values[row].into()),
            Values::SmallInt(values) => out.put_i16(values[row]),
            Values::Int(values) => out.put_i32(values[row]),
            Values::BigInt(values) => out.put_i64(values[row]),
            Values::Oid(values) => out.put_u32(values[row] as u32),
            Values::Letter(values) => out.push(values.value(row).bytes().next().unwrap_or(0)),
            Values::Float(values) => out.put_f32(values[row]),
            Values::Double(values) => out.put_f64(values[row]),
            Values::Decimal(values, scale) => numeric::write(values[row], *scale, out),
            Values::Binary(values) => out.extend_from_slice(values.value(row)),
            Values::Date(values) => out.put_i32(values[row].saturating_sub(EPOCH_DAYS)),
            Values::Timestamp(values) | Values::Instant(values) => {
                let (seconds, nanos) = split_seconds(values[row] - EPOCH_NANOS);
                out.put_i64(
                    seconds.saturating_mul(1_000_000).saturating_add((nanos / 1000).into()),
                );
            }
            Values::Months(values) => Interval { months: values[row], nanos: 0 }.write_binary(out),
            Values::Duration(values) => {
                Interval { months: 0, nanos: values[row] }.write_binary(out)
            }
            Values::Array(offsets, elements, Some(oid)) => {
                let rows = entries(offsets, row);
                out.put_i32((!rows.is_empty()).into());
                out.put_i32(rows.clone().any(|at| elements.is_null(at)).into());
                out.put_u32(*oid);
                if !rows.is_empty() {
                    out.put_i32(rows.len() as i32);
                    out.put_i32(1);
                }
                rows.for_each(|at| elements.write_field(at, true, out));
            }
            _ => self.write_text(row, out),
        }
    }
}

fn entries(offsets: &OffsetBuffer<i32>, row: usize) -> Range<usize> {
    offsets[row] as usize..offsets[row + 1] as usize
}

/// Puts what follows `start` in quotes.
pub fn enquote(out: &mut Vec<u8>, start: usize, quote: u8, escape: u8) {
    let text = out.split_off(start);
    out.push(quote);
    for byte in text {
        out.extend((byte == quote || byte == escape).then_some(escape));
        out.push(byte);
    }
    out.push(quote);
}

fn json_string(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    print::json_escaped(text, out);
    out.push(b'"');
}

/// Gives the client U+FFFD for each byte after `start` that is not UTF-8.
fn make_valid(out: &mut Vec<u8>, start: usize) {
    let text = &out[start..];
    if text.is_ascii()
        || (!text.contains(&raw_bytes::LEAD_BYTE) && simdutf8::basic::from_utf8(text).is_ok())
    {
        return;
    }
    let valid =
        String::from_utf8_lossy(&raw_bytes::encode(&String::from_utf8_lossy(text))).into_owned();
    out.truncate(start);
    out.extend_from_slice(valid.as_bytes());
}

/// The shortest digits that read back as `value`, with an exponent from `large` on.
fn write_float<F: ryu::Float + Into<f64> + std::fmt::LowerExp>(
    value: F,
    large: f64,
    out: &mut Vec<u8>,
) {
    let wide: f64 = value.into();
    if wide == 0.0 || (1e-4..large).contains(&wide.abs()) {
        let mut buffer = ryu::Buffer::new();
        let text = buffer.format_finite(value);
        out.extend_from_slice(text.strip_suffix(".0").unwrap_or(text).as_bytes());
    } else if let Some((digits, exponent)) = format!("{value:e}").split_once('e') {
        let (sign, exponent) =
            exponent.strip_prefix('-').map_or(('+', exponent), |exponent| ('-', exponent));
        let _ = write!(out, "{digits}e{sign}{exponent:0>2}");
    } else {
        print::double(wide, out);
    }
}

/// `2020-01-05 10:00:00+05:30`.
fn write_instant(nanos: i128, zone: Zone, out: &mut Vec<u8>) {
    let offset = zone.offset_at(split_seconds(nanos).0);
    print::timestamp(zone.to_local(nanos), out);
    out.push(if offset < 0 { b'-' } else { b'+' });
    let seconds = i64::from(offset.abs());
    print::padded(seconds / 3600, 2, out);
    for (rest, part) in [(seconds % 3600, seconds / 60 % 60), (seconds % 60, seconds % 60)] {
        if rest != 0 {
            out.push(b':');
            print::padded(part, 2, out);
        }
    }
}
