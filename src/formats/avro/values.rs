//! Avro's binary encoding of values.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int8Type, Int64Type};

use super::schema::{Encoding, Schema};
use crate::error::Result;
use crate::formats::builder::Builder;
use crate::formats::cursor::{Cursor, big_integer, length, write_varint, zigzag};
use crate::formats::damage::damaged;
use crate::types::{Type, decimal, raw_bytes};
use crate::{bail, error};

#[inline]
pub fn read_bytes<'a>(bytes: &mut Cursor<'a>) -> Result<&'a [u8]> {
    let length = length(bytes.signed_varint()?)?;
    bytes.take(length)
}

#[inline]
pub fn write_long(value: impl Into<i64>, out: &mut Vec<u8>) {
    write_varint(zigzag(value.into()), out);
}

#[inline]
pub fn write_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    write_long(bytes.len() as i64, out);
    out.extend_from_slice(bytes);
}

/// Visits the items of an array or map, which come in counted blocks.
pub fn read_items<'a>(
    bytes: &mut Cursor<'a>,
    mut visit: impl FnMut(&mut Cursor<'a>) -> Result<()>,
) -> Result<()> {
    /// Only items that take no bytes can outnumber the bytes, and not by more than this.
    const EMPTY_ITEMS: u64 = 1 << 16;
    while let Some(count) = Some(bytes.signed_varint()?).filter(|count| *count != 0) {
        if count < 0 {
            let _block_size = bytes.varint()?;
        }
        if count.unsigned_abs() > bytes.0.len() as u64 + EMPTY_ITEMS {
            return Err(damaged("a count is impossible"));
        }
        (0..count.unsigned_abs()).try_for_each(|_| visit(bytes))?;
    }
    Ok(())
}

fn choice<'a, T>(options: &'a [T], bytes: &mut Cursor) -> Result<(usize, &'a T)> {
    let index = length(bytes.signed_varint()?)?;
    Ok((index, options.get(index).ok_or_else(|| damaged("a union or enum has an unknown index"))?))
}

pub fn skip(schema: &Schema, bytes: &mut Cursor) -> Result<()> {
    match &schema.encoding {
        Encoding::Null => Ok(()),
        Encoding::Boolean | Encoding::Integer | Encoding::Enum(_) => bytes.varint().map(drop),
        Encoding::Float => bytes.take(4).map(drop),
        Encoding::Double => bytes.take(8).map(drop),
        Encoding::Fixed(size) => bytes.take(*size).map(drop),
        Encoding::Bytes => read_bytes(bytes).map(drop),
        Encoding::Array(items) => read_items(bytes, |bytes| skip(items, bytes)),
        Encoding::Map(values) => {
            read_items(bytes, |bytes| read_bytes(bytes).and_then(|_| skip(values, bytes)))
        }
        Encoding::Record(fields) => fields.iter().try_for_each(|field| skip(&field.schema, bytes)),
        Encoding::Union(branches) => skip(choice(branches, bytes)?.1, bytes),
    }
}

pub fn read(schema: &Schema, bytes: &mut Cursor, builder: &mut Builder) -> Result<()> {
    let mut append_bytes = |value: &[u8]| match schema.ty {
        Type::Decimal(precision, _) => {
            builder.wide(big_integer(value).and_then(|value| decimal::fit(value, precision)))
        }
        _ => builder.bytes(value),
    };
    match &schema.encoding {
        Encoding::Bytes => append_bytes(read_bytes(bytes)?),
        Encoding::Fixed(size) => append_bytes(bytes.take(*size)?),
        Encoding::Enum(symbols) => append_bytes(choice(symbols, bytes)?.1.as_bytes()),
        Encoding::Null => builder.null(),
        Encoding::Boolean => builder.integer(bytes.byte()?.into()),
        Encoding::Integer if schema.tick > 0 => {
            builder.wide(Some(i128::from(bytes.signed_varint()?) * schema.tick))
        }
        Encoding::Integer => builder.integer(bytes.signed_varint()?),
        Encoding::Float => builder.double(f32::from_le_bytes(bytes.array()?).into()),
        Encoding::Double => builder.double(f64::from_le_bytes(bytes.array()?)),
        Encoding::Array(items) => {
            builder.list(|elements| read_items(bytes, |bytes| read(items, bytes, elements)))?
        }
        Encoding::Map(values) => builder.list(|entries| {
            read_items(bytes, |bytes| {
                entries.record(|sides| {
                    sides[0].bytes(read_bytes(bytes)?);
                    read(values, bytes, &mut sides[1])
                })
            })
        })?,
        Encoding::Record(fields) => {
            builder.record(|children| {
                fields
                    .iter()
                    .zip(children)
                    .try_for_each(|(field, child)| read(&field.schema, bytes, child))
            })?;
        }
        Encoding::Union(branches) => match choice(branches, bytes)? {
            (_, branch) if branch.is_null() => builder.null(),
            (index, branch) if matches!(schema.ty, Type::Union(_)) && branch.ty != schema.ty => {
                let tag = branches[..index].iter().filter(|earlier| !earlier.is_null()).count();
                builder.member(tag, |member| read(branch, bytes, member))?;
            }
            (_, branch) => read(branch, bytes, builder)?,
        },
    }
    Ok(())
}

/// Appends the value of one row.
pub type Encode<'a> = Box<dyn Fn(usize, &mut Vec<u8>) -> Result<()> + 'a>;

/// `array` has the storage of the schema's type.
pub fn encoder<'a>(schema: &'a Schema, array: &ArrayRef) -> Result<Encode<'a>> {
    let encode = match &schema.encoding {
        Encoding::Null => return Ok(Box::new(|_, _| Ok(()))),
        Encoding::Union(branches) => return union_encoder(schema, branches, array),
        _ => value_encoder(schema, array)?,
    };
    let Some(nulls) = array.nulls().cloned() else { return Ok(encode) };
    Ok(Box::new(move |row, out| match nulls.is_null(row) {
        true => bail!(NotNullViolation, "the Avro schema does not allow NULL"),
        false => encode(row, out),
    }))
}

fn union_encoder<'a>(
    schema: &'a Schema,
    branches: &'a [std::sync::Arc<Schema>],
    array: &ArrayRef,
) -> Result<Encode<'a>> {
    let (tags, members) = match schema.ty {
        Type::Union(_) => (
            Some(array.as_struct().column(0).as_primitive::<Int8Type>().clone()),
            &array.as_struct().columns()[1..],
        ),
        _ => (None, std::slice::from_ref(array)),
    };
    let others = (0_i64..).zip(branches).filter(|(_, branch)| !branch.is_null()).zip(members);
    let others = others.map(|((index, branch), member)| {
        Ok((index, member.logical_nulls(), value_encoder(branch, member)?))
    });
    let others = others.collect::<Result<Vec<_>>>()?;
    let (null, nulls) =
        (branches.iter().position(|branch| branch.is_null()), array.logical_nulls());
    Ok(Box::new(move |row, out| {
        let is_valid = |nulls: &Option<arrow::buffer::NullBuffer>| {
            nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))
        };
        let member = others.get(tags.as_ref().map_or(0, |tags| tags.value(row) as usize));
        let Some((index, _, encode)) =
            member.filter(|member| is_valid(&nulls) && is_valid(&member.1))
        else {
            write_long(
                null.ok_or_else(|| error!(NotNullViolation, "the Avro schema does not allow NULL"))?
                    as i64,
                out,
            );
            return Ok(());
        };
        write_long(*index, out);
        encode(row, out)
    }))
}

/// Encodes rows that are not NULL.
fn value_encoder<'a>(schema: &'a Schema, array: &ArrayRef) -> Result<Encode<'a>> {
    fn infallible<'a>(encode: impl Fn(usize, &mut Vec<u8>) + 'a) -> Encode<'a> {
        Box::new(move |row, out| {
            encode(row, out);
            Ok(())
        })
    }
    Ok(match &schema.encoding {
        Encoding::Null | Encoding::Union(_) => encoder(schema, array)?,
        Encoding::Boolean => {
            let values = array.as_boolean().clone();
            infallible(move |row, out| out.push(values.value(row).into()))
        }
        Encoding::Integer if schema.tick > 0 => {
            let values = array.as_primitive::<Decimal128Type>().clone();
            Box::new(move |row, out| {
                let ticks = i64::try_from(values.value(row) / schema.tick)
                    .ok()
                    .filter(|_| values.value(row) % schema.tick == 0);
                let lost = || {
                    error!(DatetimeFieldOverflow, "a timestamp does not fit the Avro schema, which counts in units of {} ns", schema.tick)
                        .hint("Cut it with date_trunc('millisecond', ...), or use timestamp-micros in avro.schema.literal.")
                };
                ticks.map(|ticks| write_long(ticks, out)).ok_or_else(lost)
            })
        }
        Encoding::Integer => {
            let values = cast(array, &DataType::Int64)?.as_primitive::<Int64Type>().clone();
            infallible(move |row, out| write_long(values.value(row), out))
        }
        Encoding::Float | Encoding::Double => {
            let values = cast(array, &DataType::Float64)?.as_primitive::<Float64Type>().clone();
            infallible(move |row, out| match schema.ty {
                Type::Float => out.extend((values.value(row) as f32).to_le_bytes()),
                _ => out.extend(values.value(row).to_le_bytes()),
            })
        }
        Encoding::Bytes | Encoding::Fixed(_) if matches!(schema.ty, Type::Decimal(..)) => {
            let values = array.as_primitive::<Decimal128Type>().clone();
            Box::new(move |row, out| {
                let value = values.value(row);
                let needed = (i128::BITS - (value ^ value >> 127).leading_zeros()) as usize / 8 + 1;
                let size = if let Encoding::Fixed(size) = schema.encoding {
                    size.max(needed)
                } else {
                    needed
                };
                let bytes = [
                    &vec![(value >> 127) as u8; size.saturating_sub(16)],
                    &value.to_be_bytes()[16_usize.saturating_sub(size)..],
                ];
                write_sized(&bytes.concat(), &schema.encoding, out)
            })
        }
        Encoding::Bytes | Encoding::Fixed(_) | Encoding::Enum(_) => {
            let values = array
                .as_string_view_opt()
                .map_or_else(|| array.as_binary_view().clone(), raw_bytes::encode_array);
            Box::new(move |row, out| write_sized(values.value(row), &schema.encoding, out))
        }
        Encoding::Array(items) => {
            list_encoder(array, vec![encoder(items, array.as_list::<i32>().values())?])
        }
        Encoding::Map(values) => {
            let entries = array.as_list::<i32>().values().as_struct();
            let keys = raw_bytes::encode_array(entries.column(0).as_string_view());
            let key: Encode = Box::new(move |row, out| match keys.is_null(row) {
                true => bail!(NotNullViolation, "Avro cannot hold a map whose key is NULL"),
                false => write_sized(keys.value(row), &Encoding::Bytes, out),
            });
            list_encoder(array, vec![key, encoder(values, entries.column(1))?])
        }
        Encoding::Record(fields) => {
            let fields = fields
                .iter()
                .zip(array.as_struct().columns())
                .map(|(field, array)| encoder(&field.schema, array));
            let fields = fields.collect::<Result<Vec<_>>>()?;
            Box::new(move |row, out| fields.iter().try_for_each(|encode| encode(row, out)))
        }
    })
}

fn write_sized(value: &[u8], encoding: &Encoding, out: &mut Vec<u8>) -> Result<()> {
    match encoding {
        Encoding::Fixed(size) if value.len() == *size => out.extend_from_slice(value),
        Encoding::Fixed(size) => {
            bail!(DataException, "the Avro schema needs {size} bytes, not {}", value.len())
        }
        Encoding::Enum(symbols) => {
            match symbols.iter().position(|symbol| symbol.as_bytes() == value) {
                Some(index) => write_long(index as i64, out),
                None => bail!(
                    DataException,
                    "\"{}\" is not in the Avro schema's enum",
                    String::from_utf8_lossy(value)
                ),
            }
        }
        _ => write_bytes(value, out),
    }
    Ok(())
}

/// `parts` encode an element, or the key and value of an entry.
fn list_encoder<'a>(array: &ArrayRef, parts: Vec<Encode<'a>>) -> Encode<'a> {
    let offsets = array.as_list::<i32>().offsets().clone();
    Box::new(move |row, out| {
        let (start, end) = (offsets[row], offsets[row + 1]);
        if start < end {
            write_long(end - start, out);
        }
        (start..end)
            .try_for_each(|item| parts.iter().try_for_each(|encode| encode(item as usize, out)))?;
        write_long(0, out);
        Ok(())
    })
}
