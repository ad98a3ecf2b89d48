//! Whole columns as the Hive CLI prints them.

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, BooleanArray, StringViewArray};
use arrow::buffer::{NullBuffer, OffsetBuffer, ScalarBuffer};
use arrow::datatypes::{
    ArrowPrimitiveType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type,
    Int32Type, Int64Type,
};
use chrono_tz::Tz;

use super::print::enclose;
use super::{Type, decimal, print};

/// Prints the values of one array. Nested values come out in Hive's near-JSON
/// (`SerDeUtils.getJSONString`).
pub struct Printer {
    values: Values,
    nulls: Option<NullBuffer>,
}

enum Values {
    Void,
    Boolean(BooleanArray),
    TinyInt(ScalarBuffer<i8>),
    SmallInt(ScalarBuffer<i16>),
    Int(ScalarBuffer<i32>),
    BigInt(ScalarBuffer<i64>),
    Float(ScalarBuffer<f32>),
    Double(ScalarBuffer<f64>),
    Decimal(ScalarBuffer<i128>, u8),
    Text(StringViewArray),
    Char(StringViewArray, u32),
    Binary(BinaryViewArray),
    Date(ScalarBuffer<i32>),
    Timestamp(ScalarBuffer<i128>),
    Instant(ScalarBuffer<i128>, Tz),
    Months(ScalarBuffer<i32>),
    Duration(ScalarBuffer<i128>),
    Array(OffsetBuffer<i32>, Box<Printer>),
    Map(OffsetBuffer<i32>, Box<[Printer; 2]>),
    Struct(Vec<(String, Printer)>),
    Union(ScalarBuffer<i8>, Vec<Printer>),
}

fn buffer<T: ArrowPrimitiveType>(array: &ArrayRef) -> ScalarBuffer<T::Native> {
    array.as_primitive::<T>().values().clone()
}

impl Printer {
    /// `array` has the storage of `ty`.
    pub fn new(array: &ArrayRef, ty: &Type, zone: Tz) -> Self {
        let child = |array: &ArrayRef, ty: &Type| Self::new(array, ty, zone);
        let values = match ty {
            Type::System(system) => return child(array, &system.base()),
            Type::Void => Values::Void,
            Type::Boolean => Values::Boolean(array.as_boolean().clone()),
            Type::TinyInt => Values::TinyInt(buffer::<Int8Type>(array)),
            Type::SmallInt => Values::SmallInt(buffer::<Int16Type>(array)),
            Type::Int => Values::Int(buffer::<Int32Type>(array)),
            Type::BigInt => Values::BigInt(buffer::<Int64Type>(array)),
            Type::Float => Values::Float(buffer::<Float32Type>(array)),
            Type::Double => Values::Double(buffer::<Float64Type>(array)),
            Type::Decimal(_, scale) => Values::Decimal(buffer::<Decimal128Type>(array), *scale),
            Type::String | Type::Varchar(_) => Values::Text(array.as_string_view().clone()),
            Type::Char(length) => Values::Char(array.as_string_view().clone(), *length),
            Type::Binary => Values::Binary(array.as_binary_view().clone()),
            Type::Date => Values::Date(buffer::<Date32Type>(array)),
            Type::Timestamp => Values::Timestamp(buffer::<Decimal128Type>(array)),
            Type::TimestampLocalTz => Values::Instant(buffer::<Decimal128Type>(array), zone),
            Type::IntervalYearMonth => Values::Months(buffer::<Int32Type>(array)),
            Type::IntervalDayTime => Values::Duration(buffer::<Decimal128Type>(array)),
            Type::Array(element) => {
                let list = array.as_list::<i32>();
                Values::Array(list.offsets().clone(), Box::new(child(list.values(), element)))
            }
            Type::Map(key, value) => {
                let list = array.as_list::<i32>();
                let entries = list.values().as_struct();
                let sides = [child(entries.column(0), key), child(entries.column(1), value)];
                Values::Map(list.offsets().clone(), Box::new(sides))
            }
            Type::Struct(fields) => Values::Struct(
                std::iter::zip(fields, array.as_struct().columns())
                    .map(|(field, column)| (field.name.clone(), child(column, &field.ty)))
                    .collect(),
            ),
            Type::Union(members) => {
                let columns = array.as_struct().columns();
                let members = columns[1..].iter().zip(members).map(|(array, ty)| child(array, ty));
                Values::Union(buffer::<Int8Type>(&columns[0]), members.collect())
            }
        };
        Self { values, nulls: array.logical_nulls() }
    }

    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// Appends the value at `row`, which is not NULL.
    #[inline]
    pub fn write(&self, row: usize, out: &mut Vec<u8>) {
        match &self.values {
            Values::Void => {}
            Values::Boolean(values) => print::boolean(values.value(row), out),
            Values::TinyInt(values) => print::integer(values[row], out),
            Values::SmallInt(values) => print::integer(values[row], out),
            Values::Int(values) => print::integer(values[row], out),
            Values::BigInt(values) => print::integer(values[row], out),
            Values::Float(values) => print::float(values[row], out),
            Values::Double(values) => print::double(values[row], out),
            Values::Decimal(values, scale) => print::decimal(values[row], *scale, out),
            Values::Text(values) => out.extend_from_slice(values.value(row).as_bytes()),
            Values::Char(values, length) => print::fixed_char(values.value(row), *length, out),
            Values::Binary(values) => out.extend_from_slice(values.value(row)),
            Values::Date(values) => print::date(values[row], out),
            Values::Timestamp(values) => print::timestamp(values[row], out),
            Values::Instant(values, zone) => print::instant(values[row], *zone, out),
            Values::Months(values) => print::interval_year_month(values[row], out),
            Values::Duration(values) => print::interval_day_time(values[row], out),
            Values::Array(..) | Values::Map(..) | Values::Struct(_) | Values::Union(..) => {
                self.write_nested(row, false, out);
            }
        }
    }

    /// Appends the value at `row` as valid JSON.
    pub fn write_json(&self, row: usize, out: &mut Vec<u8>) {
        self.write_nested(row, true, out);
    }

    /// Appends a value as it looks inside a nested one. Hive leaves some keys and values unquoted
    /// that must be quoted if it `is_json`.
    fn write_nested(&self, row: usize, is_json: bool, out: &mut Vec<u8>) {
        if self.is_null(row) {
            return out.extend_from_slice(b"null");
        }
        let entries =
            |offsets: &OffsetBuffer<i32>| offsets[row] as usize..offsets[row + 1] as usize;
        match &self.values {
            Values::Array(offsets, elements) => {
                enclose(*b"[]", entries(offsets), out, |at, out| {
                    elements.write_nested(at, is_json, out)
                });
            }
            Values::Map(offsets, sides) => enclose(*b"{}", entries(offsets), out, |at, out| {
                if is_json {
                    sides[0].write_quoted(at, out)
                } else {
                    sides[0].write_nested(at, false, out)
                }
                out.push(b':');
                sides[1].write_nested(at, is_json, out);
            }),
            Values::Struct(fields) => enclose(*b"{}", fields, out, |(name, field), out| {
                quote(name.as_bytes(), out);
                out.push(b':');
                field.write_nested(row, is_json, out);
            }),
            Values::Union(tags, members) => {
                enclose(*b"{}", members.get(tags[row] as usize), out, |member, out| {
                    out.extend(is_json.then_some(b'"'));
                    print::integer(tags[row], out);
                    out.extend_from_slice(if is_json { b"\":" } else { b":" });
                    member.write_nested(row, is_json, out);
                });
            }
            Values::Decimal(values, scale) => {
                let (value, scale) = decimal::normalize(values[row], *scale);
                print::decimal(value, scale, out);
            }
            Values::Text(values) => quote(values.value(row).as_bytes(), out),
            Values::Char(..)
            | Values::Date(_)
            | Values::Timestamp(_)
            | Values::Instant(..)
            | Values::Months(_)
            | Values::Duration(_) => self.write_quoted(row, out),
            Values::Binary(_) if is_json => self.write_quoted(row, out),
            Values::Float(values) if is_json && !values[row].is_finite() => {
                self.write_quoted(row, out)
            }
            Values::Double(values) if is_json && !values[row].is_finite() => {
                self.write_quoted(row, out)
            }
            _ => self.write(row, out),
        }
    }

    fn write_quoted(&self, row: usize, out: &mut Vec<u8>) {
        let mut text = Vec::new();
        self.write(row, &mut text);
        quote(&text, out);
    }
}

fn quote(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    print::json_escaped(text, out);
    out.push(b'"');
}
