//! The hashes that place a row in a reducer or a bucket (`ObjectInspectorUtils`).

use arrow::array::{Array, ArrayRef, AsArray, Int32Array};
use arrow::datatypes::{
    ArrowPrimitiveType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type,
    Int32Type, Int64Type,
};
use serde::{Deserialize, Serialize};

use super::calendar::{NANOS_PER_SECOND, split_seconds};
use super::{Type, decimal, raw_bytes};
use crate::error::Result;

/// A table's `bucketing_version`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Hash, Serialize, Deserialize)]
pub enum HashVersion {
    /// Java's hash codes: `hash()`, reducers and old buckets.
    V1,
    /// Murmur3: the buckets of tables that Hive 3 creates.
    V2,
}

/// Hashes each row of `columns`. NULL counts as 0.
pub fn hive_hash(columns: &[ArrayRef], types: &[Type], version: HashVersion) -> Result<Int32Array> {
    let rows = columns.first().map_or(0, |column| column.len());
    Ok(hash_fields(columns.iter().zip(types), rows, version).into())
}

fn combine(hash: i32, next: i32) -> i32 {
    hash.wrapping_mul(31).wrapping_add(next)
}

fn hash_fields<'a>(
    fields: impl Iterator<Item = (&'a ArrayRef, &'a Type)>,
    rows: usize,
    version: HashVersion,
) -> Vec<i32> {
    let mut hashes = vec![0; rows];
    for (column, ty) in fields {
        for (hash, next) in hashes.iter_mut().zip(hash_column(column, ty, version)) {
            *hash = combine(*hash, next);
        }
    }
    hashes
}

fn each<T: ArrowPrimitiveType>(array: &ArrayRef, hash: impl Fn(T::Native) -> i32) -> Vec<i32> {
    array.as_primitive::<T>().values().iter().map(|value| hash(*value)).collect()
}

fn hash_column(array: &ArrayRef, ty: &Type, version: HashVersion) -> Vec<i32> {
    let pick = |java: i32, bytes: &[u8]| match version {
        HashVersion::V1 => java,
        HashVersion::V2 => murmur3(bytes),
    };
    let int = |value: i32| pick(value, &value.to_be_bytes());
    let long = |value: i64| pick(fold_long(value), &value.to_be_bytes());
    // STRING starts from 0, while the other types inherit `Text.hashCode`, which starts from 1.
    let seed = i32::from(*ty != Type::String);
    let bytes = |bytes: &[u8]| match version {
        HashVersion::V1 => bytes.iter().fold(seed, |h, byte| combine(h, byte.cast_signed().into())),
        HashVersion::V2 => murmur3(bytes),
    };
    let per_list = |hashes: &[i32], fold: fn(i32, i32) -> i32| {
        let ends = array.as_list::<i32>().offsets().windows(2);
        ends.map(|at| hashes[at[0] as usize..at[1] as usize].iter().copied().fold(0, fold))
            .collect()
    };
    let mut hashes: Vec<i32> = match ty {
        Type::System(system) => return hash_column(array, &system.base(), version),
        Type::Void => vec![0; array.len()],
        Type::Boolean => array.as_boolean().values().iter().map(i32::from).collect(),
        Type::TinyInt => each::<Int8Type>(array, i32::from),
        Type::SmallInt => {
            each::<Int16Type>(array, |value| pick(value.into(), &value.to_be_bytes()))
        }
        Type::Int | Type::IntervalYearMonth => each::<Int32Type>(array, int),
        Type::Date => each::<Date32Type>(array, int),
        Type::BigInt => each::<Int64Type>(array, long),
        Type::Float => each::<Float32Type>(array, |value| int(value.to_bits().cast_signed())),
        Type::Double => each::<Float64Type>(array, |value| long(value.to_bits().cast_signed())),
        Type::Decimal(_, scale) => {
            each::<Decimal128Type>(array, |value| int(big_decimal_hash(value, *scale)))
        }
        Type::Timestamp | Type::TimestampLocalTz => each::<Decimal128Type>(array, |nanos| {
            let (seconds, fraction) = split_seconds(nanos);
            int(fold_long(seconds << 30 | i64::from(fraction)))
        }),
        Type::IntervalDayTime => each::<Decimal128Type>(array, |nanos| {
            let parts =
                [fold_long((nanos / NANOS_PER_SECOND) as i64), (nanos % NANOS_PER_SECOND) as i32];
            int(parts.iter().fold(17, |hash: i32, part| hash.wrapping_mul(37).wrapping_add(*part)))
        }),
        Type::String | Type::Varchar(_) | Type::Char(_) => {
            let texts = array.as_string_view().iter();
            texts.map(|text| bytes(&raw_bytes::encode(text.unwrap_or_default()))).collect()
        }
        Type::Binary => array.as_binary_view().bytes_iter().map(bytes).collect(),
        Type::Array(element) => {
            per_list(&hash_column(array.as_list::<i32>().values(), element, version), combine)
        }
        Type::Map(key, value) => {
            let entries = array.as_list::<i32>().values().as_struct();
            let keys = hash_column(entries.column(0), key, version);
            let values = hash_column(entries.column(1), value, version);
            let entries: Vec<i32> =
                keys.iter().zip(values).map(|(key, value)| key ^ value).collect();
            per_list(&entries, i32::wrapping_add)
        }
        Type::Struct(fields) => {
            let types = fields.iter().map(|field| &field.ty);
            hash_fields(array.as_struct().columns().iter().zip(types), array.len(), version)
        }
        Type::Union(members) => {
            let columns = array.as_struct().columns();
            let members: Vec<_> = std::iter::zip(&columns[1..], members)
                .map(|(column, ty)| hash_column(column, ty, version))
                .collect();
            let tags = columns[0].as_primitive::<Int8Type>().values().iter().enumerate();
            tags.map(|(row, tag)| members.get(*tag as usize).map_or(0, |member| member[row]))
                .collect()
        }
    };
    if let Some(nulls) = array.nulls() {
        (!nulls.inner()).set_indices().for_each(|row| hashes[row] = 0);
    }
    hashes
}

fn fold_long(value: i64) -> i32 {
    (value >> 32 ^ value) as i32
}

/// `BigDecimal.hashCode` of the value without its trailing zeros.
fn big_decimal_hash(value: i128, scale: u8) -> i32 {
    let (value, scale) = decimal::normalize(value, scale);
    let words = [96, 64, 32, 0].map(|shift| (value.unsigned_abs() >> shift) as i32);
    combine(words.into_iter().fold(0, combine).wrapping_mul(value.signum() as i32), scale.into())
}

/// Murmur3 with Hive's seed. `org.apache.hive.common.util.Murmur3` takes the last bytes as signed.
fn murmur3(bytes: &[u8]) -> i32 {
    let mix = |word: u32| word.wrapping_mul(0xcc9e_2d51).rotate_left(15).wrapping_mul(0x1b87_3593);
    let (words, tail) = bytes.as_chunks::<4>();
    let mut hash = words.iter().fold(104_729_u32, |hash, word| {
        (hash ^ mix(u32::from_le_bytes(*word)))
            .rotate_left(13)
            .wrapping_mul(5)
            .wrapping_add(0xe654_6b64)
    });
    let signed = |(index, byte): (usize, &u8)| i32::from(byte.cast_signed()) << (8 * index);
    hash ^= mix(tail.iter().enumerate().map(signed).fold(0, |a, b| a ^ b).cast_unsigned());
    hash ^= bytes.len() as u32;
    hash = (hash ^ hash >> 16).wrapping_mul(0x85eb_ca6b);
    hash = (hash ^ hash >> 13).wrapping_mul(0xc2b2_ae35);
    (hash ^ hash >> 16).cast_signed()
}
