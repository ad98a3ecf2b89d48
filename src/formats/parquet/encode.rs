//! Encodes a column chunk of one whole number, decimal, timestamp or string a row.

use std::io::Write;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryViewArray, MAX_INLINE_VIEW_LEN, NullBufferBuilder,
};
use arrow::buffer::NullBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Int32Type, Int64Type};
use bytes::Bytes;
use itertools::Itertools;
use parquet::basic::{Compression, Encoding, Type as Physical};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::data_type::{ByteArray, FixedLenByteArray};
use parquet::file::metadata::{ColumnChunkMetaData, PageEncodingStats};
use parquet::file::statistics::Statistics;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

use super::dictionary::{Dictionary, Value};
use super::hybrid;
use crate::bail;
use crate::error::Result;
use crate::formats::BATCH_ROWS;
use crate::formats::sieve::set_bits;
use crate::types::short;

/// A page ends with the batch that brings it to either of these.
const PAGE_ROWS: usize = 20_000;
const PAGE_BYTES: usize = 1 << 20;
/// Longer bounds would bloat the footer, so they are left out.
const LONGEST_BOUND: usize = 256;

pub struct Encoder {
    leaf: ColumnDescPtr,
    compression: Compression,
    dictionary: Dictionary,
    /// Once the dictionary is full, the rest of the chunk is plain.
    uses_keys: bool,
    /// Of the open page.
    nulls: NullBufferBuilder,
    keys: Vec<u16>,
    plain: Vec<u8>,
    pages: Vec<CompressedPage>,
    stored_bytes: usize,
    null_count: u64,
    bounds: Bounds,
}

#[derive(Default)]
struct Bounds {
    numbers: Option<(i128, i128)>,
    strings: Option<(Vec<u8>, Vec<u8>)>,
}

impl Encoder {
    /// Whether a top-level column of arrays of this type can have one.
    pub fn takes(exported: &DataType) -> bool {
        use DataType::*;
        matches!(
            exported,
            Int8 | Int16
                | Int32
                | Date32
                | Int64
                | Decimal128(..)
                | FixedSizeBinary(_)
                | BinaryView
        )
    }

    pub fn new(leaf: ColumnDescPtr, compression: Compression, uses_keys: bool) -> Self {
        Self {
            leaf,
            compression,
            dictionary: Dictionary::new(),
            uses_keys,
            nulls: NullBufferBuilder::new(0),
            keys: Vec::new(),
            plain: Vec::new(),
            pages: Vec::new(),
            stored_bytes: 0,
            null_count: 0,
            bounds: Bounds::default(),
        }
    }

    /// About what the chunk would take in the file.
    pub fn size(&self) -> usize {
        self.stored_bytes + self.dictionary.plain.len() + self.plain.len() + self.keys.len()
    }

    pub fn memory(&self) -> usize {
        self.stored_bytes + self.dictionary.memory() + self.plain.capacity() + 2 * self.keys.len()
    }

    pub fn write(&mut self, array: &ArrayRef) -> Result<()> {
        // Long strings are taken a few at a time, so that neither a page nor the dictionary bloats.
        let bytes = array.as_binary_view_opt().map_or(0, BinaryViewArray::total_buffer_bytes_used);
        let step = (array.len() * PAGE_BYTES / bytes.max(1)).clamp(1, BATCH_ROWS);
        for start in (0..array.len()).step_by(step) {
            let part = array.slice(start, step.min(array.len() - start));
            if self.uses_keys && !self.dictionary.has_room(part.len()) {
                self.end_page()?;
                self.uses_keys = false;
            }
            let nulls = part.nulls().filter(|nulls| nulls.null_count() > 0);
            match nulls {
                Some(nulls) => self.nulls.append_buffer(nulls),
                None => self.nulls.append_n_non_nulls(part.len()),
            }
            self.null_count += part.null_count() as u64;
            self.values(&part, nulls)?;
            if self.nulls.len() >= PAGE_ROWS || self.plain.len() >= PAGE_BYTES {
                self.end_page()?;
            }
        }
        Ok(())
    }

    fn values(&mut self, array: &ArrayRef, nulls: Option<&NullBuffer>) -> Result<()> {
        match array.data_type() {
            DataType::BinaryView => self.strings(array.as_binary_view(), nulls),
            DataType::Int64 => {
                let values = array.as_primitive::<Int64Type>().values();
                self.numbers(values, nulls, |value, out| out.extend(value.to_le_bytes()));
            }
            DataType::Decimal128(..) => {
                let (values, width) =
                    (array.as_primitive::<Decimal128Type>().values(), self.leaf.type_length());
                self.numbers(values, nulls, |value, out| {
                    out.extend((value << (128 - 8 * width)).to_be_bytes());
                    out.truncate(out.len() - (16 - width as usize));
                });
            }
            // An INT96, which has no order.
            DataType::FixedSizeBinary(_) => {
                let word =
                    |bytes: &[u8]| bytes.iter().rfold(0, |all, byte| all << 8 | i128::from(*byte));
                let values = array.as_fixed_size_binary().iter().flatten().map(word).collect_vec();
                self.numbers(&values, None, |value, out| out.extend(&value.to_le_bytes()[..12]));
            }
            _ => {
                let values = cast(array, &DataType::Int32)?;
                let values = values.as_primitive::<Int32Type>().values();
                self.numbers(values, nulls, |value, out| out.extend(value.to_le_bytes()));
            }
        }
        Ok(())
    }

    fn numbers<T: Copy + Ord + Into<i128>>(
        &mut self,
        values: &[T],
        nulls: Option<&NullBuffer>,
        write: impl Fn(T, &mut Vec<u8>),
    ) {
        let valid = without_nulls(values, nulls);
        let values = valid.as_deref().unwrap_or(values);
        let Some(&first) = values.first() else { return };
        let widen = |(low, high): (T, T), value: &T| (low.min(*value), high.max(*value));
        let (low, high) = values.iter().fold((first, first), widen);
        let known = self.bounds.numbers.get_or_insert((low.into(), high.into()));
        *known = (known.0.min(low.into()), known.1.max(high.into()));
        if self.uses_keys {
            self.keys.extend(values.iter().map(|&value| {
                let word = value.into().cast_unsigned();
                self.dictionary.key(Value { word, long: &[] }, |out| write(value, out))
            }));
        } else {
            values.iter().for_each(|&value| write(value, &mut self.plain));
        }
    }

    fn strings(&mut self, array: &BinaryViewArray, nulls: Option<&NullBuffer>) {
        let valid = without_nulls(array.views(), nulls);
        let views = valid.as_deref().unwrap_or(array.views());
        let long = |view: u128| match view as u32 {
            ..=MAX_INLINE_VIEW_LEN => &[],
            length => {
                let buffer = &array.data_buffers()[(view >> 64) as u32 as usize];
                &buffer[(view >> 96) as usize..][..length as usize]
            }
        };
        let bounds = &mut self.bounds;
        let mut write = |view: u128, out: &mut Vec<u8>| {
            let (start, length) = (out.len() + 4, view as u32 as usize);
            // A view starts as a plain value does, with the length and then the bytes.
            out.extend(view.to_le_bytes());
            if let bytes @ [_, ..] = long(view) {
                out.truncate(start);
                out.extend_from_slice(bytes);
            }
            out.truncate(start + length);
            bounds.widen(&out[start..]);
        };
        if self.uses_keys {
            self.keys.extend(views.iter().map(|&view| {
                let long = long(view);
                let word = if long.is_empty() { view } else { u128::from(view as u64) };
                self.dictionary.key(Value { word, long }, |out| write(view, out))
            }));
        } else {
            views.iter().for_each(|&view| write(view, &mut self.plain));
        }
    }

    fn end_page(&mut self) -> Result<()> {
        let rows = self.nulls.len();
        if rows == 0 {
            return Ok(());
        }
        let mut page = vec![0; 4];
        match self.nulls.finish() {
            None => hybrid::repeat(1, rows, 1, &mut page),
            Some(nulls) => {
                hybrid::start_groups(rows.div_ceil(8), &mut page);
                page.extend_from_slice(&nulls.validity()[..rows.div_ceil(8)]);
            }
        }
        let levels = (page.len() - 4) as u32;
        page[..4].copy_from_slice(&levels.to_le_bytes());
        let encoding = if self.keys.is_empty() {
            page.append(&mut self.plain);
            Encoding::PLAIN
        } else {
            let width = (self.dictionary.len() - 1).max(1).ilog2() as usize + 1;
            page.push(width as u8);
            hybrid::encode(&self.keys, width, &mut page);
            self.keys.clear();
            Encoding::RLE_DICTIONARY
        };
        let (length, buf) = (page.len(), compress(page, self.compression)?);
        self.stored_bytes += buf.len();
        let page = Page::DataPage {
            buf,
            num_values: rows as u32,
            encoding,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        };
        self.pages.push(CompressedPage::new(page, length));
        Ok(())
    }

    /// The chunk's bytes, and their description.
    pub fn finish(mut self) -> Result<(Bytes, ColumnCloseResult)> {
        self.end_page()?;
        let rows: u64 = self.pages.iter().map(|page| u64::from(page.num_values())).sum();
        let has_dictionary = self.dictionary.len() > 0;
        if has_dictionary {
            let (num_values, length) = (self.dictionary.len() as u32, self.dictionary.plain.len());
            let buf = compress(self.dictionary.plain, self.compression)?;
            let page = Page::DictionaryPage {
                buf,
                num_values,
                encoding: Encoding::PLAIN,
                is_sorted: false,
            };
            self.pages.insert(0, CompressedPage::new(page, length));
        }
        let kinds = self.pages.iter().map(|page| (page.page_type(), page.encoding()));
        let kinds = kinds.dedup_with_count().map(|(count, (page_type, encoding))| {
            PageEncodingStats { page_type, encoding, count: count as i32 }
        });
        let kinds = kinds.collect_vec();
        let room = self.pages.iter().map(|page| page.compressed_size() + 32).sum();
        let mut bytes = TrackedWrite::new(Vec::with_capacity(room));
        let mut writer = SerializedPageWriter::new(&mut bytes);
        let written: Vec<_> =
            self.pages.into_iter().map(|page| writer.write_page(page)).try_collect()?;
        let bytes = Bytes::from(bytes.into_inner()?);
        let first_data = written.get(usize::from(has_dictionary)).map_or(0, |page| page.offset);
        let metadata = ColumnChunkMetaData::builder(self.leaf.clone())
            .set_compression(self.compression)
            .set_encodings(kinds.iter().map(|kind| kind.encoding).chain([Encoding::RLE]).collect())
            .set_page_encoding_stats(kinds)
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size(
                written.iter().map(|page| page.uncompressed_size as i64).sum(),
            )
            .set_num_values(rows.cast_signed())
            .set_dictionary_page_offset(has_dictionary.then_some(0))
            .set_data_page_offset(first_data.cast_signed())
            .set_statistics(self.bounds.statistics(&self.leaf, self.null_count))
            .build()?;
        let result = ColumnCloseResult {
            bytes_written: bytes.len() as u64,
            rows_written: rows,
            metadata,
            bloom_filter: None,
            column_index: None,
            offset_index: None,
        };
        Ok((bytes, result))
    }
}

/// The values that are not NULL, if any is.
fn without_nulls<T: Copy>(values: &[T], nulls: Option<&NullBuffer>) -> Option<Vec<T>> {
    nulls.map(|nulls| set_bits(nulls.inner()).iter().map(|&row| values[row as usize]).collect())
}

impl Bounds {
    #[inline(always)]
    fn widen(&mut self, value: &[u8]) {
        let (low, high) = self.strings.get_or_insert_with(|| (value.into(), value.into()));
        if short::compare(value, low).is_lt() {
            value.clone_into(low);
        } else if short::compare(value, high).is_gt() {
            value.clone_into(high);
        }
    }

    fn statistics(self, leaf: &ColumnDescPtr, null_count: u64) -> Statistics {
        let ((low, high), nulls) = (self.numbers.unzip(), Some(null_count));
        match leaf.physical_type() {
            Physical::INT32 => {
                let [low, high] = [low, high].map(|bound| bound.map(|bound| bound as i32));
                Statistics::int32(low, high, None, nulls, false)
            }
            Physical::INT64 => {
                let [low, high] = [low, high].map(|bound| bound.map(|bound| bound as i64));
                Statistics::int64(low, high, None, nulls, false)
            }
            Physical::FIXED_LEN_BYTE_ARRAY => {
                let fixed = |bound: i128| -> FixedLenByteArray {
                    bound.to_be_bytes()[16 - leaf.type_length() as usize..].to_vec().into()
                };
                Statistics::fixed_len_byte_array(
                    low.map(fixed),
                    high.map(fixed),
                    None,
                    nulls,
                    false,
                )
            }
            Physical::INT96 => Statistics::int96(None, None, None, nulls, false),
            _ => {
                let is_short =
                    |(low, high): &(Vec<u8>, Vec<u8>)| low.len().max(high.len()) <= LONGEST_BOUND;
                let (low, high) = self.strings.filter(is_short).unzip();
                Statistics::byte_array(
                    low.map(ByteArray::from),
                    high.map(ByteArray::from),
                    None,
                    nulls,
                    false,
                )
            }
        }
    }
}

fn compress(plain: Vec<u8>, compression: Compression) -> Result<Bytes> {
    let mut packed = match compression {
        Compression::UNCOMPRESSED => plain,
        Compression::SNAPPY => {
            snap::raw::Encoder::new().compress_vec(&plain).map_err(std::io::Error::from)?
        }
        Compression::GZIP(level) => {
            let level = flate2::Compression::new(level.compression_level());
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), level);
            encoder.write_all(&plain)?;
            encoder.finish()?
        }
        Compression::ZSTD(level) => zstd::bulk::compress(&plain, level.compression_level())?,
        Compression::LZ4_RAW => lz4_flex::block::compress(&plain),
        Compression::LZ4 => {
            let block = lz4_flex::block::compress(&plain);
            let [whole, part] = [&plain, &block].map(|bytes| (bytes.len() as u32).to_be_bytes());
            [&whole, &part, block.as_slice()].concat()
        }
        other => bail!(FeatureNotSupported, "skep cannot write Parquet with {other}"),
    };
    packed.shrink_to_fit();
    Ok(packed.into())
}
