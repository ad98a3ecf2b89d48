//! Values in the encoding of Hive's `LazyBinarySerDe`.

use crate::error::Result;
use crate::formats::builder::Builder;
use crate::formats::cursor::{Cursor, big_integer, length};
use crate::types::calendar::NANOS_PER_SECOND;
use crate::types::{Type, decimal};

/// An empty cell is NULL, so an empty string is this byte, which starts no character.
const EMPTY_STRING: &[u8] = b"\xbf";

/// A cell's own length makes that of its value needless.
pub fn append_cell(cell: &[u8], ty: &Type, builder: &mut Builder) -> Result<()> {
    match ty {
        _ if cell.is_empty() => builder.null(),
        Type::String if cell == EMPTY_STRING => builder.bytes(b""),
        Type::String | Type::Varchar(_) | Type::Char(_) | Type::Binary => builder.bytes(cell),
        _ if ty.is_nested() => append_nested(&mut Cursor(cell), ty, builder)?,
        _ => append(&mut Cursor(cell), ty, builder)?,
    }
    Ok(())
}

fn append(bytes: &mut Cursor, ty: &Type, builder: &mut Builder) -> Result<()> {
    match ty {
        Type::Void | Type::System(_) => builder.null(),
        Type::Boolean | Type::TinyInt => builder.integer(bytes.byte()?.cast_signed().into()),
        Type::SmallInt => builder.integer(i16::from_be_bytes(bytes.array()?).into()),
        Type::Int | Type::BigInt | Type::Date | Type::IntervalYearMonth => {
            builder.integer(bytes.vlong()?)
        }
        Type::Float => builder.double(f32::from_be_bytes(bytes.array()?).into()),
        Type::Double => builder.double(f64::from_be_bytes(bytes.array()?)),
        Type::Decimal(precision, scale) => {
            let (stored, digits) = (u8::try_from(bytes.vlong()?).ok(), big_integer(bytes.text()?));
            let stored = stored.filter(|scale| *scale <= decimal::MAX_PRECISION).zip(digits);
            builder.wide(stored.and_then(|(from, value)| {
                decimal::fit(decimal::rescale(value, from, *scale)?, *precision)
            }));
        }
        Type::String | Type::Varchar(_) | Type::Char(_) | Type::Binary => {
            builder.bytes(bytes.text()?)
        }
        Type::Timestamp | Type::TimestampLocalTz => builder.wide(Some(timestamp(bytes)?)),
        Type::IntervalDayTime => builder
            .wide(Some(i128::from(bytes.vlong()?) * NANOS_PER_SECOND + i128::from(bytes.vlong()?))),
        Type::Array(_) | Type::Map(..) | Type::Struct(_) | Type::Union(_) => {
            let size = length(i32::from_be_bytes(bytes.array()?))?;
            append_nested(&mut Cursor(bytes.take(size)?), ty, builder)?;
        }
    }
    Ok(())
}

/// `TimestampWritable`: 31 bits of seconds and a flag. If it is set, the digits of the fraction
/// follow in reverse order, and then, if those are stored negative, the seconds' higher bits.
fn timestamp(bytes: &mut Cursor) -> Result<i128> {
    let first = i32::from_be_bytes(bytes.array()?);
    let fraction = if first < 0 { bytes.vlong()? } else { 0 };
    let high = if fraction < 0 { bytes.vlong()? } else { 0 };
    let reversed = if fraction < 0 { !fraction } else { fraction };
    let nanos = (0..9).fold(0, |nanos, place| nanos * 10 + reversed / 10_i64.pow(place) % 10);
    Ok(i128::from(high << 31 | i64::from(first & i32::MAX)) * NANOS_PER_SECOND + i128::from(nanos))
}

fn append_nested(bytes: &mut Cursor, ty: &Type, builder: &mut Builder) -> Result<()> {
    let optional =
        |bytes: &mut Cursor, present: &[u8], bit: usize, ty: &Type, builder: &mut Builder| {
            if present[bit / 8] >> (bit % 8) & 1 == 0 {
                builder.null();
                return Ok(());
            }
            append(bytes, ty, builder)
        };
    match ty {
        Type::Array(element) => {
            let count = length(bytes.vlong()?)?;
            let present = bytes.take(count.div_ceil(8))?;
            builder.list(|elements| {
                (0..count).try_for_each(|at| optional(bytes, present, at, element, elements))
            })
        }
        Type::Map(key, value) => {
            let count = length(bytes.vlong()?)?;
            let present = bytes.take(count.div_ceil(4))?;
            builder.list(|entries| {
                (0..count).try_for_each(|at| {
                    entries.record(|sides| {
                        optional(bytes, present, 2 * at, key, &mut sides[0])?;
                        optional(bytes, present, 2 * at + 1, value, &mut sides[1])
                    })
                })
            })
        }
        Type::Struct(fields) => builder.record(|children| {
            for (fields, children) in fields.chunks(8).zip(children.chunks_mut(8)) {
                // A struct that was written with fewer fields ends early.
                let present = bytes.array::<1>().unwrap_or([0]);
                for (bit, (field, child)) in fields.iter().zip(children).enumerate() {
                    optional(bytes, &present, bit, &field.ty, child)?;
                }
            }
            Ok(())
        }),
        _ => builder.member(bytes.byte()?.into(), |member| match member.ty().clone() {
            _ if bytes.0.is_empty() => Ok(()),
            ty => append(bytes, &ty, member),
        }),
    }
}
