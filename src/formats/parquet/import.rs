//! The arrays that the Parquet reader gives, as Hive's types.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, ListArray, StructArray};
use arrow::buffer::OffsetBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Field, Int64Type, TimeUnit};

use super::{INT96_BYTES, UNIX_EPOCH_DAY};
use crate::bail;
use crate::error::Result;
use crate::types::calendar::midnight;
use crate::types::decimal::MAX_PRECISION;
use crate::types::nested::record;
use crate::types::{Column, NANOS, Type, raw_bytes, storage_fields};

/// The field id that marks a fixed array as an INT96, under its key in an Arrow field's metadata.
pub const INT96_ID: i32 = -96;
/// Likewise for text, which is read as bytes because it need not be UTF-8.
pub const TEXT_ID: i32 = -8;

fn field_id(field: &Field) -> Option<i32> {
    field.metadata().get(parquet::arrow::PARQUET_FIELD_ID_META_KEY)?.parse().ok()
}

pub fn is_text(field: &Field) -> bool {
    field_id(field) == Some(TEXT_ID)
}

pub fn import(array: &ArrayRef, field: &Field) -> Result<(ArrayRef, Type)> {
    let ty = match array.data_type() {
        DataType::Null => Type::Void,
        DataType::Boolean => Type::Boolean,
        DataType::Int8 => Type::TinyInt,
        DataType::Int16 | DataType::UInt8 => Type::SmallInt,
        DataType::Int32 | DataType::UInt16 | DataType::Time32(_) => Type::Int,
        DataType::Int64 | DataType::UInt32 | DataType::Time64(_) => Type::BigInt,
        DataType::UInt64 => Type::Decimal(20, 0),
        DataType::Float16 | DataType::Float32 => Type::Float,
        DataType::Float64 => Type::Double,
        DataType::Decimal128(precision, scale @ 0..)
        | DataType::Decimal256(precision, scale @ 0..) => {
            Type::Decimal(MAX_PRECISION.min(*precision), MAX_PRECISION.min(scale.cast_unsigned()))
        }
        DataType::Utf8View => Type::String,
        DataType::Date32 => Type::Date,
        DataType::Timestamp(unit, zone) => return timestamps(array, *unit, zone.is_some()),
        DataType::FixedSizeBinary(INT96_BYTES) if field_id(field) == Some(INT96_ID) => {
            return Ok(int96(array));
        }
        DataType::BinaryView if is_text(field) => {
            return Ok((Arc::new(raw_bytes::decode_array(array.as_binary_view())), Type::String));
        }
        DataType::FixedSizeBinary(_) | DataType::Binary | DataType::BinaryView => Type::Binary,
        DataType::List(element) => {
            let lists = array.as_list::<i32>();
            return list(array, lists.offsets(), import(lists.values(), element)?);
        }
        DataType::Map(..) => {
            let maps = array.as_map();
            let side = |at| import(maps.entries().column(at), &maps.entries().fields()[at]);
            let ((keys, key), (values, value)) = (side(0)?, side(1)?);
            let entry = Type::map_entry(&key, &value);
            let entries = record(&entry, vec![keys, values], maps.entries().len(), None)?;
            return Ok((list(array, maps.offsets(), (entries, entry))?.0, Type::map(key, value)));
        }
        DataType::Struct(fields) => {
            let (mut arrays, mut columns) = (Vec::new(), Vec::new());
            for (field, array) in fields.iter().zip(array.as_struct().columns()) {
                let (array, ty) = import(array, field)?;
                arrays.push(array);
                columns.push(Column::new(field.name(), ty));
            }
            let fields =
                StructArray::try_new(storage_fields(&columns), arrays, array.nulls().cloned())?;
            return Ok((Arc::new(fields), Type::Struct(columns)));
        }
        other => bail!(
            FeatureNotSupported,
            "Hive has no type for the Parquet column {} of {other}",
            field.name()
        ),
    };
    Ok((cast(array, &ty.storage())?, ty))
}

fn list(
    array: &ArrayRef,
    offsets: &OffsetBuffer<i32>,
    (values, element): (ArrayRef, Type),
) -> Result<(ArrayRef, Type)> {
    let lists =
        ListArray::try_new(element.item_field(), offsets.clone(), values, array.nulls().cloned())?;
    Ok((Arc::new(lists), Type::array(element)))
}

fn timestamps(array: &ArrayRef, unit: TimeUnit, is_instant: bool) -> Result<(ArrayRef, Type)> {
    let length = match unit {
        TimeUnit::Second => 1_000_000_000,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1000,
        TimeUnit::Nanosecond => 1,
    };
    let counts = cast(array, &DataType::Int64)?;
    let nanos = counts
        .as_primitive::<Int64Type>()
        .unary::<_, Decimal128Type>(|count| i128::from(count) * length);
    Ok((
        Arc::new(nanos.with_data_type(NANOS)),
        if is_instant { Type::TimestampLocalTz } else { Type::Timestamp },
    ))
}

/// Nanoseconds of the day, then the Julian day.
fn int96(array: &ArrayRef) -> (ArrayRef, Type) {
    let nanos = Decimal128Array::from_unary(array.as_fixed_size_binary(), |bytes| {
        let nanos = bytes.first_chunk().copied().map_or(0, i64::from_le_bytes);
        let day = bytes.last_chunk().copied().map_or(0, i32::from_le_bytes);
        midnight(i64::from(day) - UNIX_EPOCH_DAY) + i128::from(nanos)
    });
    (Arc::new(nanos.with_data_type(NANOS)), Type::TimestampLocalTz)
}
