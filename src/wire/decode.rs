//! PostgreSQL's text and binary formats to Arrow arrays, for parameters and COPY.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryViewArray, BooleanArray, ListArray, NullArray, PrimitiveArray, StringViewArray,
    StructArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{
    ArrowPrimitiveType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type,
    Int32Type, Int64Type,
};
use bytes::Buf;
use chrono::NaiveDate;
use chrono_tz::Tz;
use itertools::Itertools;
use postgres_types::Type as Pg;
use serde_json::value::RawValue;

use super::interval::Interval;
use super::{EPOCH_DAYS, EPOCH_NANOS, numeric};
use crate::error::{Error, Result};
use crate::types::calendar::NANOS_PER_DAY;
use crate::types::{Column, Type, Typed, decimal, parse, storage_fields};
use crate::{bail, error};

/// Days since 1970 of 0001-01-01 and of 9999-12-31.
const DAYS: std::ops::RangeInclusive<i128> = -719_162..=2_932_896;

/// A decoded value, before it joins an array.
#[derive(Clone, Debug)]
pub enum Datum<'a> {
    Null,
    Boolean(bool),
    /// Also days, and nanoseconds.
    Integer(i128),
    Float(f64),
    Decimal(i128, u8),
    Interval(Interval),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
    /// An array's elements, a struct's fields, or a map's entries.
    List(Vec<Datum<'a>>),
}

/// A parameter's value as a literal. `ty` is the type that was declared or inferred for it.
pub fn parameter(
    bytes: Option<&[u8]>,
    binary: bool,
    wire_type: &Pg,
    ty: Type,
    zone: Tz,
) -> Result<Typed> {
    // The value must not be cut to fit the column that it is compared with.
    let ty = if ty.postgres() == Pg::JSON || ty == Type::IntervalYearMonth {
        ty
    } else {
        Type::from_postgres(&ty.postgres())
    };
    let datum = match (bytes, wire_type) {
        (None, _) => Datum::Null,
        (Some(bytes), _) if !binary => from_text(utf8(bytes)?, &ty, zone)?,
        (Some(bytes), &Pg::OID) => from_binary(bytes, &Type::OID, zone)?,
        (Some(bytes), &Pg::OID_ARRAY) => from_binary(bytes, &Type::array(Type::OID), zone)?,
        (Some([1, json @ ..]), &Pg::JSONB) => from_binary(json, &ty, zone)?,
        (Some(bytes), &Pg::UUID) if bytes.len() == 16 => Datum::Text(
            [0..4, 4..6, 6..8, 8..10, 10..16]
                .map(|part| hex::encode(&bytes[part]))
                .join("-")
                .into(),
        ),
        (Some(_), _)
            if ty == Type::String
                && ![Pg::TEXT, Pg::VARCHAR, Pg::BPCHAR, Pg::NAME, Pg::CHAR, Pg::JSON]
                    .contains(wire_type) =>
        {
            bail!(FeatureNotSupported, "a binary value of type {wire_type} is not supported")
        }
        (Some(bytes), _) => from_binary(bytes, &ty, zone)?,
    };
    let ty = exact_type(ty, std::slice::from_ref(&datum));
    Typed::literal(build(vec![datum], &ty)?, ty)
}

/// NUMERIC and INTERVAL leave it to the values to say which of Hive's types they have.
fn exact_type(ty: Type, values: &[Datum]) -> Type {
    match (&ty, values) {
        (Type::Array(element), [Datum::List(elements)]) if !element.is_nested() => {
            Type::Array(exact_type(Type::clone(element), elements).into())
        }
        (Type::IntervalDayTime, [Datum::Interval(Interval { months, .. }), ..]) if *months != 0 => {
            Type::IntervalYearMonth
        }
        (Type::Decimal(..), _) => {
            let (mut whole, mut fraction) = (0, 0);
            for value in values {
                if let Datum::Decimal(value, scale) = value {
                    let digits = value.unsigned_abs().checked_ilog10().unwrap_or(0) as u8 + 1;
                    (whole, fraction) =
                        (digits.saturating_sub(*scale).max(whole), fraction.max(*scale));
                }
            }
            Type::Decimal((whole + fraction).clamp(1, 38), fraction.min(38 - whole))
        }
        _ => ty,
    }
}

pub fn utf8(bytes: &[u8]) -> Result<&str> {
    simdutf8::compat::from_utf8(bytes).map_err(|cause| {
        error!(
            CharacterNotInRepertoire,
            "invalid byte sequence for encoding \"UTF8\": 0x{:02x}",
            bytes[cause.valid_up_to()]
        )
    })
}

pub fn from_text<'a>(text: &'a str, ty: &Type, zone: Tz) -> Result<Datum<'a>> {
    let (trimmed, bytes) = (text.trim(), text.trim().as_bytes());
    let is_real_day = || written_day(trimmed).is_some();
    let datum = match ty {
        Type::System(system) => return from_text(text, &system.base(), zone),
        Type::Void => None,
        Type::String | Type::Varchar(_) | Type::Char(_) => Some(Datum::Text(text.into())),
        Type::Boolean => match trimmed.to_lowercase().as_str() {
            "t" | "true" | "y" | "yes" | "on" | "1" => Some(Datum::Boolean(true)),
            "f" | "false" | "n" | "no" | "off" | "0" => Some(Datum::Boolean(false)),
            _ => None,
        },
        Type::TinyInt | Type::SmallInt | Type::Int | Type::BigInt => {
            trimmed.parse().ok().map(Datum::Integer)
        }
        Type::Float => trimmed.parse::<f32>().ok().map(|value| Datum::Float(value.into())),
        Type::Double => trimmed.parse().ok().map(Datum::Float),
        Type::Decimal(..) => written_scale(trimmed).and_then(|scale| parse_decimal(trimmed, scale)),
        Type::Binary => match text.strip_prefix("\\x") {
            Some(digits) => hex::decode(digits).ok().map(|bytes| Datum::Bytes(bytes.into())),
            None => Some(Datum::Bytes(super::copy::unescape(text.as_bytes()))),
        },
        Type::Date => bytes
            .split(|byte| *byte == b' ')
            .next()
            .and_then(parse::date)
            .filter(|_| is_real_day())
            .map(|days| Datum::Integer(days.into())),
        Type::Timestamp => parse::zoned_timestamp(bytes)
            .filter(|_| is_real_day())
            .map(|(nanos, _)| Datum::Integer(nanos)),
        Type::TimestampLocalTz => {
            parse::instant(bytes, zone).filter(|_| is_real_day()).map(Datum::Integer)
        }
        Type::IntervalYearMonth | Type::IntervalDayTime => {
            Interval::parse(trimmed).map(Datum::Interval)
        }
        Type::Array(element) if !element.is_nested() && trimmed.starts_with('{') => {
            match array_elements(trimmed) {
                Some(elements) => {
                    let decode = |text: Option<String>| {
                        text.map_or(Ok(Datum::Null), |text| {
                            from_text(&text, element, zone).map(Datum::into_owned)
                        })
                    };
                    Some(Datum::List(elements.into_iter().map(decode).collect::<Result<_>>()?))
                }
                None => None,
            }
        }
        Type::Array(_) | Type::Map(..) | Type::Struct(_) | Type::Union(_) => {
            return from_json(trimmed, ty, zone);
        }
    };
    datum.ok_or_else(|| invalid(text, ty))
}

/// The day that `text` starts with. Hive's parser would roll February 30 over into March.
fn written_day(text: &str) -> Option<NaiveDate> {
    let mut numbers = text.split(|character: char| !character.is_ascii_digit());
    let mut next = || numbers.next()?.parse::<u16>().ok();
    NaiveDate::from_ymd_opt(next()?.into(), next()?.into(), next()?.into())
}

fn written_scale(text: &str) -> Option<i64> {
    let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    Some(
        digits.split_once('.').map_or(0, |(_, fraction)| fraction.len() as i64)
            - i64::from(exponent.parse::<i32>().ok()?),
    )
}

/// Keeps as many of `scale` digits as fit in 38.
fn parse_decimal(text: &str, scale: i64) -> Option<Datum<'static>> {
    (0..=scale.clamp(0, 38) as u8)
        .rev()
        .find_map(|scale| Some(Datum::Decimal(parse::decimal(text.as_bytes(), 38, scale)?, scale)))
}

/// The elements of `{a,"b c",NULL}`.
fn array_elements(text: &str) -> Option<Vec<Option<String>>> {
    let mut rest = text.strip_prefix('{')?.strip_suffix('}')?.trim();
    let mut elements = Vec::new();
    while !rest.is_empty() {
        if let Some(quoted) = rest.strip_prefix('"') {
            let (mut element, mut characters) = (String::new(), quoted.chars());
            loop {
                match characters.next()? {
                    '"' => break,
                    '\\' => element.push(characters.next()?),
                    character => element.push(character),
                }
            }
            elements.push(Some(element));
            rest = characters.as_str().trim_start();
        } else {
            let (element, after) = rest.split_at(rest.find(',').unwrap_or(rest.len()));
            let element = Some(element.trim()).filter(|element| {
                !element.is_empty() && !element.contains(['{', '}', '"', '\\'])
            })?;
            elements.push((!element.eq_ignore_ascii_case("null")).then(|| element.to_owned()));
            rest = after;
        }
        if !rest.is_empty() {
            rest = Some(rest.strip_prefix(',')?.trim_start()).filter(|rest| !rest.is_empty())?;
        }
    }
    Some(elements)
}

/// Works on raw text, so that no number passes through a double.
fn from_json(json: &str, ty: &Type, zone: Tz) -> Result<Datum<'static>> {
    let part = |json: &RawValue, ty: &Type| from_json(json.get(), ty, zone);
    let object = || -> Result<Vec<(String, &RawValue)>> {
        let members: HashMap<String, &RawValue> =
            serde_json::from_str(json).map_err(|_| invalid(json, ty))?;
        // Each value is a slice of `json`, so its address gives back the order of the text.
        Ok(members.into_iter().sorted_by_key(|(_, value)| value.get().as_ptr()).collect())
    };
    let parts: Result<_> = match ty {
        _ if json == "null" => return Ok(Datum::Null),
        Type::Array(element) => {
            let elements: Vec<&RawValue> =
                serde_json::from_str(json).map_err(|_| invalid(json, ty))?;
            elements.into_iter().map(|json| part(json, element)).collect()
        }
        Type::Map(key, value) => {
            let entry = |(name, json): (String, &RawValue)| {
                Ok(Datum::List(vec![from_text(&name, key, zone)?.into_owned(), part(json, value)?]))
            };
            object()?.into_iter().map(entry).collect()
        }
        Type::Struct(fields) => {
            let mut parts = vec![Datum::Null; fields.len()];
            for (name, value) in object()? {
                let at = fields
                    .iter()
                    .position(|field| field.name.eq_ignore_ascii_case(&name))
                    .ok_or_else(|| invalid(json, ty))?;
                parts[at] = part(value, &fields[at].ty)?;
            }
            Ok(parts)
        }
        Type::Union(members) => {
            let tagged = object()?.pop().and_then(|(tag, value)| {
                Some((tag.parse::<usize>().ok().filter(|tag| *tag < members.len())?, value))
            });
            let (tag, value) = tagged.ok_or_else(|| invalid(json, ty))?;
            let mut parts = vec![Datum::Null; members.len() + 1];
            (parts[0], parts[tag + 1]) = (Datum::Integer(tag as i128), part(value, &members[tag])?);
            Ok(parts)
        }
        _ => {
            let string = serde_json::from_str::<String>(json);
            return from_text(string.as_deref().unwrap_or(json), ty, zone).map(Datum::into_owned);
        }
    };
    parts.map(Datum::List)
}

pub fn from_binary<'a>(mut bytes: &'a [u8], ty: &Type, zone: Tz) -> Result<Datum<'a>> {
    let days = |days: i128| {
        Some(days)
            .filter(|days| DAYS.contains(days))
            .ok_or_else(|| error!(DatetimeFieldOverflow, "a {ty} must be in the years 1 to 9999"))
    };
    Ok(match (ty, bytes.len()) {
        (Type::Boolean, 1) => Datum::Boolean(bytes[0] != 0),
        (Type::TinyInt | Type::SmallInt, 2) | (Type::Int, 4) | (Type::BigInt, 8) => {
            Datum::Integer(bytes.get_int(bytes.len()).into())
        }
        (&Type::OID, 4) => Datum::Integer(bytes.get_u32().into()),
        (Type::Float, 4) => Datum::Float(bytes.get_f32().into()),
        (Type::Double, 8) => Datum::Float(bytes.get_f64()),
        (Type::Decimal(..), _) => numeric::read(bytes)
            .and_then(|(text, scale)| parse_decimal(&text, scale.into()))
            .ok_or_else(|| malformed(ty))?,
        (Type::Binary, _) => Datum::Bytes(bytes.into()),
        (Type::Date, 4) => {
            Datum::Integer(days(i128::from(bytes.get_i32()) + i128::from(EPOCH_DAYS))?)
        }
        (Type::Timestamp | Type::TimestampLocalTz, 8) => {
            let nanos = i128::from(bytes.get_i64()) * 1000 + EPOCH_NANOS;
            days(nanos.div_euclid(NANOS_PER_DAY)).map(|_| Datum::Integer(nanos))?
        }
        (Type::IntervalYearMonth | Type::IntervalDayTime, _) => {
            Datum::Interval(Interval::read_binary(bytes).ok_or_else(|| malformed(ty))?)
        }
        (Type::Array(element), _) if !element.is_nested() => {
            let decode = |bytes: Option<&'a [u8]>| {
                bytes.map_or(Ok(Datum::Null), |bytes| from_binary(bytes, element, zone))
            };
            Datum::List(
                binary_elements(bytes)
                    .ok_or_else(|| malformed(ty))?
                    .into_iter()
                    .map(decode)
                    .collect::<Result<_>>()?,
            )
        }
        _ if ty.is_text() || ty.is_nested() => from_text(utf8(bytes)?, ty, zone)?,
        _ => return Err(malformed(ty)),
    })
}

/// The elements of an array with at most one dimension.
fn binary_elements(mut bytes: &[u8]) -> Option<Vec<Option<&[u8]>>> {
    let (dimensions, _flags_and_type) = (bytes.try_get_i32().ok()?, bytes.try_get_i64().ok()?);
    let count = match dimensions {
        0 => 0,
        1 => (bytes.try_get_i32().ok()?, bytes.try_get_i32().ok()?).0,
        _ => return None,
    };
    let elements = (0..count).map(|_| next_field(&mut bytes)).collect::<Option<_>>()?;
    bytes.is_empty().then_some(elements)
}

/// A value after its length, where -1 is NULL. `None` if the bytes end first.
pub fn next_field<'a>(bytes: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match usize::try_from(bytes.try_get_i32().ok()?) {
        Ok(length) => bytes.split_off(..length).map(Some),
        Err(_) => Some(None),
    }
}

impl Datum<'_> {
    pub fn into_owned(self) -> Datum<'static> {
        match self {
            Self::Null => Datum::Null,
            Self::Boolean(value) => Datum::Boolean(value),
            Self::Integer(value) => Datum::Integer(value),
            Self::Float(value) => Datum::Float(value),
            Self::Decimal(value, scale) => Datum::Decimal(value, scale),
            Self::Interval(value) => Datum::Interval(value),
            Self::Text(text) => Datum::Text(text.into_owned().into()),
            Self::Bytes(bytes) => Datum::Bytes(bytes.into_owned().into()),
            Self::List(items) => Datum::List(items.into_iter().map(Datum::into_owned).collect()),
        }
    }
}

/// Makes an array of values that were decoded as `ty`. One that does not fit is an error.
pub fn build(values: Vec<Datum>, ty: &Type) -> Result<ArrayRef> {
    fn integer<T: TryFrom<i128>>(value: &Datum) -> Option<T> {
        match value {
            Datum::Integer(value) => T::try_from(*value).ok(),
            _ => None,
        }
    }
    let float = |value: &Datum| if let Datum::Float(value) = value { Some(*value) } else { None };
    let interval =
        |value: &Datum| if let Datum::Interval(value) = value { Some(*value) } else { None };
    let nulls =
        || Some(values.iter().map(|value| !matches!(value, Datum::Null)).collect::<NullBuffer>());
    Ok(match ty {
        Type::System(system) => build(values, &system.base())?,
        Type::Void => Arc::new(NullArray::new(values.len())),
        Type::Boolean => Arc::new(BooleanArray::new(
            values.iter().map(|value| matches!(value, Datum::Boolean(true))).collect(),
            nulls(),
        )),
        Type::TinyInt => primitive::<Int8Type>(&values, ty, integer)?,
        Type::SmallInt => primitive::<Int16Type>(&values, ty, integer)?,
        Type::Int => primitive::<Int32Type>(&values, ty, integer)?,
        Type::BigInt => primitive::<Int64Type>(&values, ty, integer)?,
        Type::Date => primitive::<Date32Type>(&values, ty, integer)?,
        Type::Timestamp | Type::TimestampLocalTz => {
            primitive::<Decimal128Type>(&values, ty, integer)?
        }
        Type::Float => primitive::<Float32Type>(&values, ty, |value| Some(float(value)? as f32))?,
        Type::Double => primitive::<Float64Type>(&values, ty, float)?,
        Type::Decimal(precision, to) => {
            primitive::<Decimal128Type>(&values, ty, |value| match value {
                Datum::Decimal(value, from) => {
                    decimal::fit(decimal::rescale(*value, *from, *to)?, *precision)
                }
                _ => None,
            })?
        }
        Type::IntervalYearMonth => primitive::<Int32Type>(&values, ty, |value| {
            Some(interval(value).filter(|each| each.nanos == 0)?.months)
        })?,
        Type::IntervalDayTime => primitive::<Decimal128Type>(&values, ty, |value| {
            Some(interval(value).filter(|each| each.months == 0)?.nanos)
        })?,
        Type::String | Type::Varchar(_) | Type::Char(_) => {
            let texts = values.iter().map(|value| {
                if let Datum::Text(text) = value { fit_text(text, ty).map(Some) } else { Ok(None) }
            });
            Arc::new(texts.collect::<Result<StringViewArray>>()?)
        }
        Type::Binary => Arc::new(
            values
                .iter()
                .map(|value| if let Datum::Bytes(bytes) = value { Some(bytes) } else { None })
                .collect::<BinaryViewArray>(),
        ),
        Type::Array(element) => list(nulls(), values, element)?,
        Type::Map(key, value) => list(nulls(), values, &Type::map_entry(key, value))?,
        Type::Struct(fields) => structure(nulls(), values, fields)?,
        Type::Union(members) => structure(nulls(), values, &Type::union_fields(members))?,
    })
}

fn primitive<T: ArrowPrimitiveType>(
    values: &[Datum],
    ty: &Type,
    convert: impl Fn(&Datum) -> Option<T::Native>,
) -> Result<ArrayRef> {
    let convert = |value: &Datum| match value {
        Datum::Null => Ok(None),
        _ => convert(value)
            .map(Some)
            .ok_or_else(|| error!(NumericValueOutOfRange, "a value is out of range for type {ty}")),
    };
    Ok(Arc::new(
        values
            .iter()
            .map(convert)
            .collect::<Result<PrimitiveArray<T>>>()?
            .with_data_type(ty.storage()),
    ))
}

fn fit_text<'a>(text: &'a str, ty: &Type) -> Result<&'a str> {
    let kept = crate::types::limit_length(text, ty);
    if !text[kept.len()..].trim_start_matches(' ').is_empty() {
        bail!(StringDataRightTruncation, "a value is too long for type {ty}");
    }
    Ok(kept)
}

fn items(value: Datum) -> Vec<Datum> {
    if let Datum::List(items) = value { items } else { Vec::new() }
}

fn list(nulls: Option<NullBuffer>, values: Vec<Datum>, element: &Type) -> Result<ArrayRef> {
    let lists: Vec<_> = values.into_iter().map(items).collect();
    let offsets = OffsetBuffer::from_lengths(lists.iter().map(Vec::len));
    Ok(Arc::new(ListArray::try_new(
        element.item_field(),
        offsets,
        build(lists.into_iter().flatten().collect(), element)?,
        nulls,
    )?))
}

fn structure(nulls: Option<NullBuffer>, values: Vec<Datum>, fields: &[Column]) -> Result<ArrayRef> {
    let mut rows: Vec<_> = values.into_iter().map(|value| items(value).into_iter()).collect();
    let column = |field: &Column| {
        build(rows.iter_mut().map(|row| row.next().unwrap_or(Datum::Null)).collect(), &field.ty)
    };
    let columns = fields.iter().map(column).collect::<Result<_>>()?;
    Ok(Arc::new(StructArray::try_new(storage_fields(fields), columns, nulls)?))
}

fn invalid(text: &str, ty: &Type) -> Error {
    error!(
        InvalidTextRepresentation,
        "invalid input syntax for type {ty}: \"{}\"",
        text.chars().take(100).collect::<String>()
    )
}

fn malformed(ty: &Type) -> Error {
    error!(InvalidBinaryRepresentation, "incorrect binary data for type {ty}")
}
