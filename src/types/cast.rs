//! Hive's CAST over whole arrays. A value that does not convert becomes NULL.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Decimal128Array, Float64Array, Int64Array, ListArray,
    PrimitiveArray, StringViewArray, StructArray, new_null_array,
};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute;
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type,
    Int16Type, Int32Type, Int64Type,
};
use chrono_tz::Tz;

use super::calendar::{Zone, day_of, midnight, split_seconds};
use super::decimal::{self, MAX_PRECISION};
use super::{Column, Printer, Type, ViewBuilder, is_castable, parse, raw_bytes, storage_fields};
use crate::bail;
use crate::error::Result;

/// Converts `array`, which has the storage of `from`. `zone` is the session's.
///
/// Struct fields convert by position; those that `from` lacks are NULL.
pub fn cast(array: &ArrayRef, from: &Type, to: &Type, zone: Tz) -> Result<ArrayRef> {
    if from == to {
        return Ok(array.clone());
    }
    if !is_castable(from, to) {
        bail!(CannotCoerce, "cannot cast {from} to {to}");
    }
    let converted = match (from, to) {
        (Type::Void, _) | (_, Type::Void) => None,
        (Type::Array(from), Type::Array(to)) => Some(cast_list(array, from, to, zone)?),
        (Type::Map(from_key, from), Type::Map(to_key, to)) => {
            let (from, to) = (Type::map_entry(from_key, from), Type::map_entry(to_key, to));
            Some(cast_list(array, &from, &to, zone)?)
        }
        (Type::Struct(from), Type::Struct(to)) => Some(cast_struct(array, from, to, zone)?),
        (Type::Union(from), Type::Union(to)) => {
            Some(cast_struct(array, &Type::union_fields(from), &Type::union_fields(to), zone)?)
        }
        _ if to.is_text() => Some(limit_text(to_text(array, from, zone)?, to)),
        _ if from.is_text() => from_text(array.as_string_view(), to, zone),
        _ if from.is_time() => from_time(array, from, to, zone)?,
        _ if to.is_time() && *to != Type::Timestamp => None,
        (Type::Decimal(_, scale), _) => from_decimal(array.as_primitive(), *scale, to),
        (Type::Float, Type::Decimal(precision, scale)) => {
            let convert = |value: f32| decimal::from_float(value, *precision, *scale);
            Some(wide(array.as_primitive::<Float32Type>().unary_opt(convert), to))
        }
        (Type::Float | Type::Double, _) => {
            from_double(compute::cast(array, &DataType::Float64)?.as_primitive(), to)
        }
        _ => from_integer(compute::cast(array, &DataType::Int64)?.as_primitive(), to),
    };
    Ok(converted.unwrap_or_else(|| new_null_array(&to.storage(), array.len())))
}

fn cast_list(array: &ArrayRef, from: &Type, to: &Type, zone: Tz) -> Result<ArrayRef> {
    let (_, offsets, values, nulls) = array.as_list::<i32>().clone().into_parts();
    let values = cast(&values, from, to, zone)?;
    Ok(Arc::new(ListArray::try_new(to.item_field(), offsets, values, nulls)?))
}

fn cast_struct(array: &ArrayRef, from: &[Column], to: &[Column], zone: Tz) -> Result<ArrayRef> {
    let columns = to.iter().enumerate().map(|(index, to)| match from.get(index) {
        Some(from) => cast(array.as_struct().column(index), &from.ty, &to.ty, zone),
        None => Ok(new_null_array(&to.ty.storage(), array.len())),
    });
    let (columns, nulls) = (columns.collect::<Result<_>>()?, array.nulls().cloned());
    Ok(Arc::new(StructArray::try_new_with_length(storage_fields(to), columns, nulls, array.len())?))
}

/// Labels 128-bit values with the storage of `ty`.
fn wide(values: Decimal128Array, ty: &Type) -> ArrayRef {
    Arc::new(values.with_data_type(ty.storage()))
}

fn to_text(array: &ArrayRef, from: &Type, zone: Tz) -> Result<StringViewArray> {
    if from.is_text() {
        return Ok(array.as_string_view().clone());
    }
    if *from == Type::Binary {
        return Ok(raw_bytes::decode_array(array.as_binary_view()));
    }
    let printer = Printer::new(array, from, zone);
    let (mut builder, mut text) = (ViewBuilder::new(array.len()), Vec::new());
    for row in 0..array.len() {
        text.clear();
        match from {
            _ if printer.is_null(row) => {}
            // Unlike a printed column, this has no trailing zeros.
            Type::Decimal(..) => printer.write_json(row, &mut text),
            _ => printer.write(row, &mut text),
        }
        if *from == Type::Boolean {
            text.make_ascii_uppercase();
        }
        builder.push_option((!printer.is_null(row)).then_some(&text));
    }
    builder.into_text()
}

/// Cuts a value to the length of a VARCHAR or CHAR, and drops a CHAR's trailing spaces.
#[inline]
pub fn limit_length<'a>(text: &'a str, ty: &Type) -> &'a str {
    let cut = |length: u32| match length as usize {
        length if text.len() <= length => text,
        length => text.char_indices().nth(length).map_or(text, |(end, _)| &text[..end]),
    };
    match ty {
        Type::Varchar(length) => cut(*length),
        Type::Char(length) => cut(*length).trim_end_matches(' '),
        _ => text,
    }
}

fn limit_text(texts: StringViewArray, to: &Type) -> ArrayRef {
    let fits = |text: &str| limit_length(text, to).len() == text.len();
    if *to == Type::String || texts.iter().flatten().all(fits) {
        return Arc::new(texts);
    }
    Arc::new(texts.iter().map(|text| Some(limit_length(text?, to))).collect::<StringViewArray>())
}

fn parse_all<T: ArrowPrimitiveType>(
    texts: &StringViewArray,
    parse: impl Fn(&[u8]) -> Option<T::Native>,
) -> PrimitiveArray<T> {
    let mut values = vec![T::Native::default(); texts.len()];
    let valid = BooleanBuffer::collect_bool(texts.len(), |row| {
        texts.is_valid(row)
            && parse(parse::trim(texts.value(row).as_bytes()))
                .map(|value| values[row] = value)
                .is_some()
    });
    let nulls = Some(NullBuffer::new(valid)).filter(|nulls| nulls.null_count() > 0);
    PrimitiveArray::new(values.into(), nulls)
}

fn from_text(texts: &StringViewArray, to: &Type, zone: Tz) -> Option<ArrayRef> {
    let nanos = |parse: &dyn Fn(&[u8]) -> Option<i128>| wide(parse_all(texts, parse), to);
    Some(match to {
        Type::Boolean => {
            let is_false = |text: &str| {
                ["", "false", "off", "no", "0"].iter().any(|word| text.eq_ignore_ascii_case(word))
            };
            Arc::new(BooleanArray::from_unary(texts, |text| !is_false(text)))
        }
        Type::Float => Arc::new(parse_all::<Float32Type>(texts, parse::float)),
        Type::Double => Arc::new(parse_all::<Float64Type>(texts, parse::double)),
        Type::Decimal(precision, scale) => nanos(&|text| parse::decimal(text, *precision, *scale)),
        Type::Binary => Arc::new(raw_bytes::encode_array(texts)),
        Type::Date => Arc::new(parse_all::<Date32Type>(texts, parse::date)),
        // `TimestampUtils.stringToTimestamp` ignores a zone, and settles for the date alone.
        Type::Timestamp => nanos(&|text| {
            let local = parse::zoned_timestamp(text).map(|(local, _)| local);
            local.or_else(|| parse::date(text).map(midnight))
        }),
        Type::TimestampLocalTz => nanos(&|text| parse::instant(text, zone)),
        Type::IntervalYearMonth => {
            Arc::new(parse_all::<Int32Type>(texts, parse::interval_year_month))
        }
        Type::IntervalDayTime => nanos(&parse::interval_day_time),
        _ => return narrow_or_null(parse_all(texts, parse::integer), to),
    })
}

/// To an integer type, with NULL for what is out of its range.
fn narrow_or_null(values: Int64Array, to: &Type) -> Option<ArrayRef> {
    compute::cast(&values, &to.storage()).ok()
}

/// Narrower integers keep the low bits, as in Java.
fn from_integer(values: &Int64Array, to: &Type) -> Option<ArrayRef> {
    Some(match to {
        Type::Boolean => Arc::new(BooleanArray::from_unary(values, |value| value != 0)),
        Type::TinyInt => Arc::new(values.unary::<_, Int8Type>(|value| value as i8)),
        Type::SmallInt => Arc::new(values.unary::<_, Int16Type>(|value| value as i16)),
        Type::Int => Arc::new(values.unary::<_, Int32Type>(|value| value as i32)),
        Type::BigInt => Arc::new(values.clone()),
        Type::Float => Arc::new(values.unary::<_, Float32Type>(|value| value as f32)),
        Type::Double => Arc::new(values.unary::<_, Float64Type>(|value| value as f64)),
        Type::Decimal(..) => return from_decimal(&values.unary(i128::from), 0, to),
        // An integer counts milliseconds, while other numbers count seconds.
        Type::Timestamp => wide(values.unary(|millis| i128::from(millis) * 1_000_000), to),
        _ => return None,
    })
}

fn from_double(values: &Float64Array, to: &Type) -> Option<ArrayRef> {
    let exact = |precision, scale| {
        wide(values.unary_opt(|value| decimal::from_float(value, precision, scale)), to)
    };
    Some(match to {
        Type::Boolean => Arc::new(BooleanArray::from_unary(values, |value| value != 0.0)),
        Type::BigInt => Arc::new(values.unary::<_, Int64Type>(|value| value as i64)),
        Type::Float => Arc::new(values.unary::<_, Float32Type>(|value| value as f32)),
        Type::Double => Arc::new(values.clone()),
        Type::Decimal(precision, scale) => exact(*precision, *scale),
        Type::Timestamp => {
            return from_decimal(exact(MAX_PRECISION, FINE_SCALE).as_primitive(), FINE_SCALE, to);
        }
        // Java saturates to int first.
        _ => return from_integer(&values.unary(|value| i64::from(value as i32)), to),
    })
}

/// Digits of the largest nanosecond count that is taken as a timestamp: 300 million years.
const TIMESTAMP_DIGITS: u8 = 25;
/// Enough to hold a double's fraction, so that it is cut to nanoseconds and not rounded.
const FINE_SCALE: u8 = 22;

/// Whether no value has more than `digits` digits.
fn all_fit(values: &Decimal128Array, digits: u8) -> bool {
    let fits = |value: &i128| decimal::fit(*value, digits).is_some();
    values.precision() <= digits || values.values().iter().all(fits)
}

fn from_decimal(values: &Decimal128Array, scale: u8, to: &Type) -> Option<ArrayRef> {
    Some(match to {
        Type::Boolean => Arc::new(BooleanArray::from_unary(values, |value| value != 0)),
        Type::Float | Type::Double => {
            return from_double(&values.unary(|value| decimal::to_double(value, scale)), to);
        }
        Type::Decimal(precision, to_scale)
            if *to_scale >= scale && all_fit(values, precision - (to_scale - scale)) =>
        {
            let factor = decimal::power(to_scale - scale);
            wide(values.unary(|value| value.wrapping_mul(factor)), to)
        }
        Type::Decimal(precision, to_scale) => wide(
            values.unary_opt(|value| {
                decimal::fit(decimal::rescale(value, scale, *to_scale)?, *precision)
            }),
            to,
        ),
        Type::Timestamp => {
            let (excess, missing) = (
                decimal::power(scale.saturating_sub(9)),
                decimal::power(9_u8.saturating_sub(scale)),
            );
            wide(
                values.unary_opt(|value| {
                    decimal::fit((value / excess).checked_mul(missing)?, TIMESTAMP_DIGITS)
                }),
                to,
            )
        }
        _ => {
            let whole = |value: i128| i64::try_from(value / decimal::power(scale)).ok();
            return narrow_or_null(values.unary_opt(whole), to);
        }
    })
}

fn from_time(array: &ArrayRef, from: &Type, to: &Type, zone: Tz) -> Result<Option<ArrayRef>> {
    let zone = Zone::from(zone);
    let local: Decimal128Array = match from {
        Type::Date if !to.is_time() => return Ok(None),
        Type::Date => array.as_primitive::<Date32Type>().unary(midnight),
        Type::TimestampLocalTz if to.is_time() => {
            array.as_primitive::<Decimal128Type>().unary(|instant| zone.to_local(instant))
        }
        _ => array.as_primitive().clone(),
    };
    Ok(match to {
        Type::Date => Some(Arc::new(local.unary::<_, Date32Type>(|nanos| day_of(nanos) as i32))),
        Type::Timestamp => Some(wide(local, to)),
        Type::TimestampLocalTz => Some(wide(local.unary(|nanos| zone.to_instant(nanos)), to)),
        _ if to.is_integer() => narrow_or_null(local.unary(|nanos| split_seconds(nanos).0), to),
        _ => from_decimal(&local.with_precision_and_scale(MAX_PRECISION, 9)?, 9, to),
    })
}
