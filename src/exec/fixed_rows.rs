//! Rows whose values all have a fixed width, as bytes and back.
//!
//! Each value has its place in the row, so a column is copied in one tight loop. A bit for each
//! NULL follows the values.

use arrow::array::{Array, ArrayData, ArrayRef, make_array};
use arrow::buffer::{BooleanBuffer, MutableBuffer, NullBuffer};
use arrow::datatypes::DataType;

use crate::error::Result;

#[derive(Debug)]
pub struct FixedRows {
    /// Each column's type, and where its value starts.
    columns: Vec<(DataType, usize)>,
    nulls_start: usize,
}

/// Calls `function` with the width of `ty` as a constant, so that a copy is a single move.
macro_rules! with_width_of {
    ($ty:expr, $function:ident $arguments:tt) => {
        match width_of($ty) {
            1 => $function::<1> $arguments,
            2 => $function::<2> $arguments,
            4 => $function::<4> $arguments,
            8 => $function::<8> $arguments,
            16 => $function::<16> $arguments,
            _ => $function::<32> $arguments,
        }
    };
}

impl FixedRows {
    /// Each type is primitive, or that of texts which are all short enough to lie in their views.
    pub fn new<'a>(types: impl IntoIterator<Item = &'a DataType>) -> Self {
        let mut end = 0;
        let place = |ty: &DataType| {
            end += width_of(ty);
            (ty.clone(), end - width_of(ty))
        };
        Self { columns: types.into_iter().map(place).collect(), nulls_start: end }
    }

    pub fn width(&self) -> usize {
        self.nulls_start + self.columns.len().div_ceil(8)
    }

    /// Writes a row at every `stride` bytes of `rows`, which are all 0.
    pub fn pack(&self, arrays: &[ArrayRef], rows: &mut [u8], stride: usize) {
        for (column, (array, (ty, start))) in arrays.iter().zip(&self.columns).enumerate() {
            let (data, width) = (array.to_data(), width_of(ty));
            let values = &data.buffers()[0][data.offset() * width..];
            with_width_of!(ty, spread(values, rows, stride, *start));
            if let Some(nulls) = array.nulls().filter(|nulls| nulls.null_count() > 0) {
                for row in (!nulls.inner()).set_indices() {
                    rows[row * stride + start..][..width].fill(0);
                    rows[row * stride + self.nulls_start + column / 8] |= 1 << (column % 8);
                }
            }
        }
    }

    pub fn unpack(&self, rows: &[u8], stride: usize) -> Result<Vec<ArrayRef>> {
        let count = rows.len() / stride;
        let null_bits =
            |byte: usize| rows.chunks_exact(stride).map(move |row| row[self.nulls_start + byte]);
        let any_nulls: Vec<u8> = (0..self.width() - self.nulls_start)
            .map(|byte| null_bits(byte).fold(0, |any, bits| any | bits))
            .collect();
        let array = |(column, (ty, start)): (usize, &(DataType, usize))| {
            let mut values = MutableBuffer::from_len_zeroed(count * width_of(ty));
            with_width_of!(ty, gather(&mut values, rows, stride, *start));
            let is_valid = |bits: u8| bits >> (column % 8) & 1 == 0;
            let nulls = (!is_valid(any_nulls[column / 8])).then(|| {
                NullBuffer::new(BooleanBuffer::from_iter(null_bits(column / 8).map(is_valid)))
            });
            let data = ArrayData::builder(ty.clone()).len(count).nulls(nulls);
            Ok(make_array(data.add_buffer(values.into()).build()?))
        };
        self.columns.iter().enumerate().map(array).collect()
    }
}

/// Of a value, or of a text's view.
fn width_of(ty: &DataType) -> usize {
    ty.primitive_width().unwrap_or(size_of::<u128>())
}

fn spread<const WIDTH: usize>(values: &[u8], rows: &mut [u8], stride: usize, start: usize) {
    for (value, row) in values.as_chunks::<WIDTH>().0.iter().zip(rows.chunks_exact_mut(stride)) {
        row[start..start + WIDTH].copy_from_slice(value);
    }
}

fn gather<const WIDTH: usize>(values: &mut [u8], rows: &[u8], stride: usize, start: usize) {
    for (value, row) in values.as_chunks_mut::<WIDTH>().0.iter_mut().zip(rows.chunks_exact(stride))
    {
        value.copy_from_slice(&row[start..start + WIDTH]);
    }
}
