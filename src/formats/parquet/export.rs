//! Hive's types in a Parquet file: its schema, and the arrays that its encoders take.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, FixedSizeBinaryArray, ListArray, StructArray};
use arrow::datatypes::{Decimal128Type, Field};
use itertools::Itertools;
use parquet::basic::{ConvertedType, LogicalType, Repetition, Type as Physical};
use parquet::schema::types::{Type as Node, TypePtr};

use super::{INT96_BYTES, UNIX_EPOCH_DAY};
use crate::bail;
use crate::error::Result;
use crate::types::calendar::{day_of, midnight};
use crate::types::{Column, Type, decimal, raw_bytes};

fn group(
    name: &str,
    repetition: Repetition,
    meaning: ConvertedType,
    fields: Vec<TypePtr>,
) -> Result<TypePtr> {
    if fields.is_empty() {
        bail!(FeatureNotSupported, "Parquet cannot hold {name}, which has no fields");
    }
    let group =
        Node::group_type_builder(name).with_repetition(repetition).with_converted_type(meaning);
    Ok(Arc::new(group.with_fields(fields).build()?))
}

/// The schema of a file. `timestamp` is the physical type to give timestamps.
pub fn root(columns: &[Column], timestamp: Physical) -> Result<TypePtr> {
    group("hive_schema", Repetition::REQUIRED, ConvertedType::NONE, nodes(columns, timestamp)?)
}

fn nodes(columns: &[Column], timestamp: Physical) -> Result<Vec<TypePtr>> {
    columns
        .iter()
        .map(|column| node(&column.name, &column.ty, Repetition::OPTIONAL, timestamp))
        .collect()
}

/// The fewest bytes that hold a signed number of `precision` digits.
fn decimal_bytes(precision: u8) -> i32 {
    (decimal::power(precision).ilog2() + 2).div_ceil(8).cast_signed()
}

fn node(name: &str, ty: &Type, repetition: Repetition, timestamp: Physical) -> Result<TypePtr> {
    use ConvertedType::{DATE, INT_8, INT_16, LIST, MAP, NONE};
    let child = |name, ty, repetition| node(name, ty, repetition, timestamp);
    let repeated = |meaning, entry, fields| {
        group(name, repetition, meaning, vec![group(entry, Repetition::REPEATED, NONE, fields)?])
    };
    let leaf = |physical| Node::primitive_type_builder(name, physical).with_repetition(repetition);
    let leaf = match ty {
        Type::Boolean => leaf(Physical::BOOLEAN),
        Type::TinyInt => leaf(Physical::INT32).with_converted_type(INT_8),
        Type::SmallInt => leaf(Physical::INT32).with_converted_type(INT_16),
        Type::Void | Type::System(_) | Type::Int | Type::IntervalYearMonth => leaf(Physical::INT32),
        Type::Date => leaf(Physical::INT32).with_converted_type(DATE),
        Type::BigInt => leaf(Physical::INT64),
        Type::Float => leaf(Physical::FLOAT),
        Type::Double => leaf(Physical::DOUBLE),
        Type::Decimal(precision, scale) => leaf(Physical::FIXED_LEN_BYTE_ARRAY)
            .with_length(decimal_bytes(*precision))
            .with_converted_type(ConvertedType::DECIMAL)
            .with_precision((*precision).into())
            .with_scale((*scale).into()),
        Type::String | Type::Varchar(_) | Type::Char(_) => {
            leaf(Physical::BYTE_ARRAY).with_logical_type(Some(LogicalType::String))
        }
        Type::Binary => leaf(Physical::BYTE_ARRAY),
        // Java's reader fails on an INT96 that states a length.
        Type::Timestamp | Type::TimestampLocalTz if timestamp == Physical::INT96 => leaf(timestamp),
        Type::Timestamp | Type::TimestampLocalTz => leaf(timestamp).with_length(INT96_BYTES),
        Type::IntervalDayTime => {
            return child(name, &Type::Decimal(decimal::MAX_PRECISION, 9), repetition);
        }
        Type::Array(element) => {
            return repeated(LIST, "list", vec![child("element", element, Repetition::OPTIONAL)?]);
        }
        Type::Map(key, value) => {
            let sides = vec![
                child("key", key, Repetition::REQUIRED)?,
                child("value", value, Repetition::OPTIONAL)?,
            ];
            return repeated(MAP, "key_value", sides);
        }
        Type::Struct(fields) => return group(name, repetition, NONE, nodes(fields, timestamp)?),
        Type::Union(members) => {
            return group(name, repetition, NONE, nodes(&Type::union_fields(members), timestamp)?);
        }
    };
    Ok(Arc::new(leaf.build()?))
}

fn field(name: &str, array: &ArrayRef, is_nullable: bool) -> Arc<Field> {
    Arc::new(Field::new(name, array.data_type().clone(), is_nullable))
}

/// The array in the form that the encoders of [`node`] take.
pub fn export(array: &ArrayRef, ty: &Type) -> Result<ArrayRef> {
    let nulls = array.nulls().cloned();
    Ok(match ty {
        Type::String | Type::Varchar(_) | Type::Char(_) => {
            Arc::new(raw_bytes::encode_array(array.as_string_view()))
        }
        Type::Timestamp | Type::TimestampLocalTz => {
            let mut bytes = Vec::with_capacity(array.len() * INT96_BYTES as usize);
            for &nanos in array.as_primitive::<Decimal128Type>().values() {
                let day = day_of(nanos);
                bytes.extend_from_slice(&(nanos.wrapping_sub(midnight(day)) as i64).to_le_bytes());
                bytes.extend_from_slice(&((day + UNIX_EPOCH_DAY) as i32).to_le_bytes());
            }
            Arc::new(FixedSizeBinaryArray::try_new(INT96_BYTES, bytes.into(), nulls)?)
        }
        Type::Array(element) => {
            let lists = array.as_list::<i32>();
            let values = export(lists.values(), element)?;
            Arc::new(ListArray::try_new(
                field("element", &values, true),
                lists.offsets().clone(),
                values,
                nulls,
            )?)
        }
        Type::Map(key, value) => {
            // Entries that no row refers to any more must not count as NULL keys.
            let rows = arrow::array::UInt32Array::from_iter_values(0..array.len() as u32);
            let (_, offsets, entries, _) =
                arrow::compute::take(array, &rows, None)?.as_list::<i32>().clone().into_parts();
            let (keys, values) = (
                export(entries.as_struct().column(0), key)?,
                export(entries.as_struct().column(1), value)?,
            );
            if keys.logical_null_count() > 0 {
                bail!(NotNullViolation, "Parquet cannot hold a map whose key is NULL");
            }
            let sides = [field("key", &keys, false), field("value", &values, true)];
            let entries: ArrayRef =
                Arc::new(StructArray::try_new(sides.into(), vec![keys, values], None)?);
            Arc::new(ListArray::try_new(
                field("key_value", &entries, false),
                offsets,
                entries,
                nulls,
            )?)
        }
        Type::Struct(columns) => {
            let arrays: Vec<_> = array
                .as_struct()
                .columns()
                .iter()
                .zip(columns)
                .map(|(array, column)| export(array, &column.ty))
                .try_collect()?;
            let fields =
                columns.iter().zip(&arrays).map(|(column, array)| field(&column.name, array, true));
            Arc::new(StructArray::try_new(fields.collect(), arrays, nulls)?)
        }
        Type::Union(members) => export(array, &Type::Struct(Type::union_fields(members)))?,
        _ => array.clone(),
    })
}
