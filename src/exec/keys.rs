//! Values as bytes that compare as the values do.
//!
//! Arrow's row format does the same for every type, but pads strings and gives every integer its
//! full width. These keys are about half as long, and operators hold one for each input row.

use arrow::array::{
    Array, ArrayRef, AsArray, ByteView, MAX_INLINE_VIEW_LEN, RecordBatch, StringViewArray,
};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Date32Type, Decimal128Type, Float32Type, Float64Type};
use arrow::datatypes::{Int32Type, Int64Type, UInt64Type};
use arrow::row::{RowConverter, Rows, SortField};
use datafusion::common::hash_utils::{RandomState, create_hashes};

use crate::error::Result;
use crate::types::{nan, ordered_bits, short};

/// The first byte of an integer is this, plus or minus its length.
const ZERO: u8 = 0x80;

/// One column of a batch, ready to be encoded row by row.
pub struct KeyColumn {
    values: Values,
    nulls: Option<NullBuffer>,
    /// `None` if only equality matters.
    order: Option<SortOptions>,
}

/// An explicit tag is quicker to match on than one hidden in a field.
#[repr(u8)]
enum Values {
    Int(ScalarBuffer<i32>),
    Long(ScalarBuffer<i64>),
    Wide(ScalarBuffer<i128>),
    Text(StringViewArray),
    Other(Rows),
}

impl KeyColumn {
    pub fn new(array: &ArrayRef, order: Option<SortOptions>) -> Result<Self> {
        let values = match array.data_type() {
            DataType::Int32 => Values::Int(array.as_primitive::<Int32Type>().values().clone()),
            DataType::Date32 => Values::Int(array.as_primitive::<Date32Type>().values().clone()),
            DataType::Int64 => Values::Long(array.as_primitive::<Int64Type>().values().clone()),
            // Positions and ranks, which stay below 2^63.
            DataType::UInt64 => {
                Values::Long(array.as_primitive::<UInt64Type>().values().inner().clone().into())
            }
            DataType::Decimal128(..) => {
                Values::Wide(array.as_primitive::<Decimal128Type>().values().clone())
            }
            DataType::Float32 => {
                floats(array.as_primitive::<Float32Type>().values().iter().map(|&x| x.into()))
            }
            DataType::Float64 => {
                floats(array.as_primitive::<Float64Type>().values().iter().copied())
            }
            DataType::Utf8View => Values::Text(array.as_string_view().clone()),
            other => {
                // A descending key is inverted whole, so inner NULLs are first here either way.
                let converter = RowConverter::new(vec![SortField::new(other.clone())])?;
                Values::Other(converter.convert_columns(&[nan::unified(array)?])?)
            }
        };
        Ok(Self {
            values,
            nulls: array.logical_nulls().filter(|nulls| nulls.null_count() > 0),
            order,
        })
    }

    /// Appends the key of `row`. No key is a prefix of another, so several can follow each other.
    #[inline(always)]
    pub fn write(&self, row: usize, out: &mut Vec<u8>) {
        if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            return out.push(if self.order.is_some_and(|order| !order.nulls_first) {
                0xFF
            } else {
                0
            });
        }
        let start = out.len();
        match &self.values {
            Values::Int(values) => write_integer(values[row].into(), out),
            Values::Long(values) => write_integer(values[row], out),
            Values::Wide(values) => match i64::try_from(values[row]) {
                Ok(value) => write_integer(value, out),
                Err(_) => {
                    out.push(if values[row] < 0 { ZERO - 16 } else { ZERO + 16 });
                    out.extend_from_slice(&values[row].to_be_bytes());
                }
            },
            Values::Text(values) if self.order.is_none() => {
                let view = ByteView::from(values.views()[row]);
                let (length, start) = (view.length as usize, view.offset as usize);
                write_length(length + 1, out);
                if view.length <= MAX_INLINE_VIEW_LEN {
                    let end = out.len() + length;
                    out.extend_from_slice(&(view.as_u128() >> 32).to_le_bytes());
                    out.truncate(end);
                } else {
                    short::append(
                        out,
                        &values.data_buffers()[view.buffer_index as usize],
                        start..start + length,
                    );
                }
            }
            // UTF-8 has no byte above F4, so adding 2 leaves room below for the end and for NULL.
            Values::Text(values) => {
                out.extend(values.value(row).bytes().map(|byte| byte.wrapping_add(2)));
                out.push(1);
            }
            Values::Other(rows) => {
                out.push(ZERO);
                out.extend_from_slice(rows.row(row).as_ref());
            }
        }
        if self.order.is_some_and(|order| order.descending) {
            out[start..].iter_mut().for_each(|byte| *byte = !*byte);
        }
    }
}

/// A hash of each row of `keys`, the same in every process. It needs mixing before its bits are used.
pub fn hashes_of(keys: &[ArrayRef]) -> Result<Vec<u64>> {
    let keys = keys.iter().map(nan::comparable).collect::<Result<Vec<_>>>()?;
    let mut hashes = vec![0; keys.first().map_or(0, |key| key.len())];
    create_hashes(&keys, &RandomState::default(), &mut hashes)?;
    Ok(hashes)
}

/// Finds where keys change, from batch to batch.
#[derive(Default)]
pub struct Changes {
    previous: Option<Vec<u8>>,
}

impl Changes {
    /// The rows whose `columns` differ from those of the row before. The very first row is one.
    pub fn find(&mut self, batch: &RecordBatch, columns: &[usize]) -> Result<Vec<usize>> {
        let keys = columns.iter().map(|&column| KeyColumn::new(batch.column(column), None));
        let keys = keys.collect::<Result<Vec<_>>>()?;
        // Keys are read back only once all are written, which the processor prefers.
        let (mut bytes, mut ends) =
            (Vec::with_capacity(1 << 16), Vec::with_capacity(batch.num_rows()));
        for row in 0..batch.num_rows() {
            keys.iter().for_each(|column| column.write(row, &mut bytes));
            ends.push(bytes.len());
        }
        let (mut previous, mut start, mut changes) = (self.previous.as_deref(), 0, Vec::new());
        for (row, end) in ends.into_iter().enumerate() {
            let key = &bytes[std::mem::replace(&mut start, end)..end];
            if !previous.replace(key).is_some_and(|previous| short::is_equal(previous, key)) {
                changes.push(row);
            }
        }
        self.previous = previous.map(Vec::from);
        Ok(changes)
    }
}

fn floats(values: impl Iterator<Item = f64>) -> Values {
    Values::Long(values.map(ordered_bits::for_sorting).collect())
}

#[inline(always)]
fn write_integer(value: i64, out: &mut Vec<u8>) {
    let length = 8 - (value ^ (value >> 63)).leading_zeros() as u8 / 8;
    let tag = if value < 0 { ZERO - 1 - length } else { ZERO + length };
    let digits = value.wrapping_shl(64 - 8 * u32::from(length)).swap_bytes().cast_unsigned();
    let end = out.len() + 1 + usize::from(length);
    out.extend_from_slice(&(u128::from(digits) << 8 | u128::from(tag)).to_le_bytes());
    out.truncate(end);
}

/// The value of the ascending, not negative integer key of `length` bytes that `bytes` end with.
#[inline(always)]
pub fn read_unsigned(bytes: &[u8], length: usize) -> u64 {
    match bytes.last_chunk() {
        Some(last) => u64::from_be_bytes(*last) & !u64::MAX.unbounded_shl(8 * (length as u32 - 1)),
        None => bytes[bytes.len() + 1 - length..]
            .iter()
            .fold(0, |value, &byte| value << 8 | u64::from(byte)),
    }
}

/// Seven bits a byte, low bits first.
#[inline(always)]
pub fn write_length(mut length: usize, out: &mut Vec<u8>) {
    while length >= 0x80 {
        out.push(length as u8 | 0x80);
        length >>= 7;
    }
    out.push(length as u8);
}

#[inline(always)]
pub fn read_length(bytes: &[u8], at: &mut usize) -> usize {
    let (mut length, mut shift) = (0, 0);
    loop {
        let byte = bytes[*at];
        *at += 1;
        length |= usize::from(byte & 0x7F) << shift;
        if byte < 0x80 {
            return length;
        }
        shift += 7;
    }
}
