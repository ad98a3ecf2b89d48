//! Decodes the common columns: those of one plain or dictionary-coded value a row.
//!
//! Unlike the crate's reader, it builds values only for the rows that are picked, and converts
//! a dictionary to the table's type once.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, FixedSizeBinaryArray, PrimitiveArray, UInt32Array};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow::compute::{cast, concat, take};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Decimal128Type, Field, Float32Type, Float64Type, Int32Type,
    Int64Type,
};
use itertools::Itertools;
use parquet::basic::Type as Physical;
use parquet::file::metadata::ColumnChunkMetaData;

use super::import::is_text;
use super::pages::{DataPage, Page, Pages, Values, are_simple};
use crate::error::Result;
use crate::formats::OpenFile;
use crate::formats::cursor::Cursor;
use crate::formats::damage::damaged;
use crate::types::views;

/// A larger dictionary of numbers stays as narrow as it is stored, so that it fits in the cache.
const MOST_CONVERTED_NUMBERS: usize = 8192;

/// Turns an array as the crate would give it into one of the table's type.
pub type Convert = Arc<dyn Fn(&ArrayRef) -> Result<ArrayRef> + Send + Sync>;

/// How a plain value is stored.
#[derive(Clone, Copy, PartialEq)]
enum Layout {
    Int,
    Long,
    Float,
    Double,
    /// Big-endian, in so many bytes.
    Decimal(usize),
    Fixed(usize),
    /// After its length.
    Bytes,
    Text,
}

pub struct Decoder {
    pages: Pages,
    page: DataPage,
    /// The number of the next row in the row group.
    row: usize,
    layout: Layout,
    logical: DataType,
    convert: Convert,
    /// With whether it has the table's type already.
    dictionary: Option<(ArrayRef, bool)>,
}

impl Decoder {
    /// Gives `None` for a column that is not common. `field` is the one that the crate would give.
    pub fn new(
        file: &OpenFile,
        chunk: &ColumnChunkMetaData,
        rows: usize,
        field: &Field,
        convert: Convert,
    ) -> Result<Option<Self>> {
        use DataType::*;
        let layout = match (chunk.column_type(), field.data_type()) {
            _ if !are_simple(chunk) => return Ok(None),
            (Physical::INT32, Int8 | Int16 | Int32 | Date32 | Decimal128(..)) => Layout::Int,
            (Physical::INT64, Int64 | Timestamp(..) | Decimal128(..)) => Layout::Long,
            (Physical::FLOAT, Float32) => Layout::Float,
            (Physical::DOUBLE, Float64) => Layout::Double,
            (Physical::FIXED_LEN_BYTE_ARRAY, Decimal128(..))
                if let width @ 1..=16 = chunk.column_descr().type_length() =>
            {
                Layout::Decimal(width as usize)
            }
            (_, FixedSizeBinary(width @ 1..)) => Layout::Fixed(*width as usize),
            (Physical::BYTE_ARRAY, BinaryView) if is_text(field) => Layout::Text,
            (Physical::BYTE_ARRAY, BinaryView) => Layout::Bytes,
            _ => return Ok(None),
        };
        Ok(Some(Self {
            pages: Pages::new(file, chunk, rows)?,
            page: DataPage { rows: 0, levels: None, values: Values::Plain(Buffer::default()) },
            row: 0,
            layout,
            logical: field.data_type().clone(),
            convert,
            dictionary: None,
        }))
    }

    /// The `picked` ones among `rows`, counted from the first of them. Calls must go forward.
    pub fn read(&mut self, rows: Range<usize>, picked: Option<&UInt32Array>) -> Result<ArrayRef> {
        while self.row < rows.start {
            if self.page.rows == 0
                && let Some(skipped) = self.pages.skip(rows.start - self.row)?
            {
                self.row += skipped;
            } else if self.page.rows == 0 {
                self.turn_page()?;
            } else if self.page.rows <= rows.start - self.row {
                self.row += std::mem::take(&mut self.page.rows);
            } else {
                self.stored((rows.start - self.row).min(rows.len()))?;
            }
        }
        let mut parts = Vec::new();
        while self.row < rows.end {
            while self.page.rows == 0 {
                self.turn_page()?;
            }
            let (first, count) = (self.row - rows.start, self.page.rows.min(rows.end - self.row));
            let picked = picked.map(|picked| match count == rows.len() {
                true => picked.clone(),
                false => {
                    let place = |row| picked.values().partition_point(|&at| (at as usize) < row);
                    let part = picked.slice(place(first), place(first + count) - place(first));
                    part.unary(|row| row - first as u32)
                }
            });
            parts.push(self.part(count, picked)?);
        }
        match parts.as_slice() {
            [whole] => Ok(whole.clone()),
            _ => Ok(concat(&parts.iter().map(AsRef::as_ref).collect_vec())?),
        }
    }

    fn turn_page(&mut self) -> Result<()> {
        match self.pages.next()? {
            Page::Data(page) => self.page = page,
            Page::Dictionary { count, mut values } => {
                let values = plain(&mut values, count, self.layout)?;
                let is_number = matches!(self.layout, Layout::Int | Layout::Long);
                self.dictionary = Some(match is_number && count > MOST_CONVERTED_NUMBERS {
                    true => (values, false),
                    false => (self.converted(values)?, true),
                });
            }
        }
        Ok(())
    }

    /// The levels of the page's next rows, if any is NULL, and the keys or values of the others.
    fn stored(&mut self, rows: usize) -> Result<(Option<Vec<u32>>, ArrayRef)> {
        (self.row, self.page.rows) = (self.row + rows, self.page.rows - rows);
        let mut levels = None;
        if let Some(stored) = &mut self.page.levels
            && !stored.skip_run(1, rows)?
        {
            levels = Some(stored.take(rows)?);
        }
        let count = levels.as_ref().map_or(rows, |levels| {
            levels.iter().map(|level| u32::from(*level != 0)).sum::<u32>() as usize
        });
        let values = match &mut self.page.values {
            Values::Keys(keys) => Arc::new(UInt32Array::from(keys.take(count)?)),
            Values::Plain(bytes) => plain(bytes, count, self.layout)?,
        };
        Ok((levels.filter(|_| count < rows), values))
    }

    /// The `picked` ones among the page's next `rows`.
    fn part(&mut self, rows: usize, picked: Option<UInt32Array>) -> Result<ArrayRef> {
        let (levels, stored) = self.stored(rows)?;
        let places = match levels {
            Some(levels) => Some(places(levels, picked.as_ref())),
            None => picked,
        };
        let picked = places.map_or(Ok(stored.clone()), |places| take(&stored, &places, None))?;
        let Values::Keys(_) = self.page.values else { return self.converted(picked) };
        let highest = stored.as_primitive::<arrow::datatypes::UInt32Type>().values().iter();
        let highest = highest.fold(0, |highest, key| u32::max(highest, *key)) as usize;
        match &self.dictionary {
            Some((values, is_converted)) if highest < values.len() || stored.is_empty() => {
                let values = take(values, &picked, None)?;
                if *is_converted { Ok(values) } else { self.converted(values) }
            }
            None if stored.is_empty() => {
                let none = self.converted(plain(&mut Buffer::default(), 0, self.layout)?)?;
                Ok(take(&none, &picked, None)?)
            }
            _ => Err(damaged("a key lies outside its dictionary")),
        }
    }

    fn converted(&self, stored: ArrayRef) -> Result<ArrayRef> {
        let decimals = match (self.layout, &self.logical) {
            (Layout::Int, DataType::Decimal128(..)) => {
                stored.as_primitive::<Int32Type>().unary(i128::from)
            }
            (Layout::Long, DataType::Decimal128(..)) => {
                stored.as_primitive::<Int64Type>().unary(i128::from)
            }
            (Layout::Decimal(_), _) => stored.as_primitive::<Decimal128Type>().clone(),
            (Layout::Text, _) => return (self.convert)(&stored),
            _ => return (self.convert)(&cast(&stored, &self.logical)?),
        };
        (self.convert)(&(Arc::new(decimals.with_data_type(self.logical.clone())) as ArrayRef))
    }
}

/// For each picked row, its place among the values that are not NULL.
fn places(mut levels: Vec<u32>, picked: Option<&UInt32Array>) -> UInt32Array {
    // Each level becomes the number of values before it, with the level itself as the lowest bit.
    let mut before = 0;
    for level in &mut levels {
        let is_valid = u32::from(*level != 0);
        (*level, before) = (before << 1 | is_valid, before + is_valid);
    }
    if let Some(picked) = picked {
        levels = picked.values().iter().map(|&row| levels[row as usize]).collect();
    }
    let valid = BooleanBuffer::collect_bool(levels.len(), |row| levels[row] & 1 == 1);
    levels.iter_mut().for_each(|level| *level >>= 1);
    UInt32Array::new(levels.into(), Some(NullBuffer::new(valid)))
}

/// Takes `count` values off the front of `bytes`.
fn plain(bytes: &mut Buffer, count: usize, layout: Layout) -> Result<ArrayRef> {
    fn numbers<T: ArrowPrimitiveType, const N: usize>(
        rest: &mut Cursor,
        count: usize,
        read: impl Fn([u8; N]) -> T::Native,
    ) -> Result<ArrayRef> {
        let values = rest.take(count * N)?.as_chunks().0.iter().map(|bytes| read(*bytes));
        Ok(Arc::new(PrimitiveArray::<T>::new(values.collect::<Vec<_>>().into(), None)))
    }

    let mut rest = Cursor(bytes);
    let values: ArrayRef = match layout {
        Layout::Int => numbers::<Int32Type, 4>(&mut rest, count, i32::from_le_bytes)?,
        Layout::Long => numbers::<Int64Type, 8>(&mut rest, count, i64::from_le_bytes)?,
        Layout::Float => numbers::<Float32Type, 4>(&mut rest, count, f32::from_le_bytes)?,
        Layout::Double => numbers::<Float64Type, 8>(&mut rest, count, f64::from_le_bytes)?,
        Layout::Decimal(width) => {
            rest.take(count * width)?;
            // A load of 16 bytes has the value at its top, and shifting it down extends the sign.
            let load = |start: usize| match bytes[start..].first_chunk() {
                Some(word) => *word,
                None => std::array::from_fn(|at| bytes.get(start + at).copied().unwrap_or(0)),
            };
            let value = |row| i128::from_be_bytes(load(row * width)) >> (128 - 8 * width);
            let values = (0..count).map(value).collect::<Vec<_>>();
            Arc::new(PrimitiveArray::<Decimal128Type>::new(values.into(), None))
        }
        Layout::Fixed(width) => {
            let values = bytes.slice_with_length(0, rest.take(count * width)?.len());
            Arc::new(FixedSizeBinaryArray::try_new(width as i32, values, None)?)
        }
        Layout::Bytes | Layout::Text => {
            let (values, length) = views::prefixed(bytes, count, layout == Layout::Text)
                .ok_or_else(|| damaged("a value is cut short"))?;
            rest.take(length)?;
            values
        }
    };
    let used = bytes.len() - rest.0.len();
    bytes.advance(used);
    Ok(values)
}
