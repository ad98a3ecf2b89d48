//! The pages of one column chunk, decompressed and cut into their levels and values.

use std::sync::Arc;

use arrow::buffer::Buffer;
use bytes::Bytes;
use parquet::basic::{Compression, Encoding};
use parquet::column::page::{Page as Stored, PageReader};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;

use super::hybrid::Hybrid;
use crate::error::Result;
use crate::formats::cursor::Cursor;
use crate::formats::damage::damaged;
use crate::formats::{OpenFile, snappy};

pub struct Pages {
    reader: SerializedPageReader<OpenFile>,
    /// Snappy pages are taken from the crate as they are stored, since skep unpacks them faster.
    is_snappy: bool,
    is_optional: bool,
}

pub enum Page {
    Dictionary { count: usize, values: Buffer },
    Data(DataPage),
}

pub struct DataPage {
    /// How many are still to be read.
    pub rows: usize,
    /// 0 for each NULL and 1 for each value, unless the column is required.
    pub levels: Option<Hybrid>,
    pub values: Values,
}

pub enum Values {
    Keys(Hybrid),
    Plain(Buffer),
}

/// Whether all pages of the chunk are in the encodings that [`Pages`] knows.
pub fn are_simple(chunk: &ColumnChunkMetaData) -> bool {
    let has_runs = chunk.encodings().any(|encoding| encoding == Encoding::RLE);
    chunk.encodings().all(|encoding| match encoding {
        Encoding::PLAIN | Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY | Encoding::RLE => {
            true
        }
        // Java's writer lists it for levels that are always 0, and so are not stored.
        #[expect(deprecated, reason = "files still name it")]
        Encoding::BIT_PACKED => has_runs || chunk.column_descr().max_def_level() == 0,
        _ => false,
    })
}

impl Pages {
    /// For a column that is not nested.
    pub fn new(file: &OpenFile, chunk: &ColumnChunkMetaData, rows: usize) -> Result<Self> {
        let is_snappy = chunk.compression() == Compression::SNAPPY;
        let codec = if is_snappy { Compression::UNCOMPRESSED } else { chunk.compression() };
        let stored = chunk.clone().into_builder().set_compression(codec).build()?;
        Ok(Self {
            reader: SerializedPageReader::new(Arc::new(file.clone()), &stored, rows, None)?,
            is_snappy,
            is_optional: chunk.column_descr().max_def_level() > 0,
        })
    }

    /// Passes over the next page, unread, if it has no more than `most` rows. Returns how many.
    pub fn skip(&mut self, most: usize) -> Result<Option<usize>> {
        let next = self.reader.peek_next_page()?.filter(|page| !page.is_dict);
        let rows = next.and_then(|page| page.num_levels).filter(|rows| *rows <= most);
        if rows.is_some() {
            self.reader.skip_next_page()?;
        }
        Ok(rows)
    }

    pub fn next(&mut self) -> Result<Page> {
        let page = self.reader.get_next_page()?.ok_or_else(|| damaged("a column lacks rows"))?;
        let (rows, encoding) = (page.num_values() as usize, page.encoding());
        let (levels, values) = match page {
            Stored::DictionaryPage { buf, .. } => {
                return Ok(Page::Dictionary { count: rows, values: self.unpacked(buf)? });
            }
            Stored::DataPage { buf, .. } if !self.is_optional => (None, self.unpacked(buf)?),
            Stored::DataPage { buf, def_level_encoding: Encoding::RLE, .. } => {
                let page = self.unpacked(buf)?;
                let mut rest = Cursor(&page);
                let length = u32::from_le_bytes(rest.array()?) as usize;
                rest.take(length)?;
                (Some(page.slice_with_length(4, length)), page.slice(4 + length))
            }
            Stored::DataPage { .. } => return Err(unlisted()),
            Stored::DataPageV2 {
                buf,
                rep_levels_byte_len,
                def_levels_byte_len,
                is_compressed,
                ..
            } => {
                let start = rep_levels_byte_len as usize;
                let end = start + def_levels_byte_len as usize;
                Cursor(&buf).take(end)?;
                let values = buf.slice(end..);
                let values = if is_compressed { self.unpacked(values)? } else { values.into() };
                (self.is_optional.then(|| buf.slice(start..end).into()), values)
            }
        };
        let values = match (encoding, values.first()) {
            (Encoding::PLAIN, _) | (_, None) => Values::Plain(values),
            (Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY, Some(&width)) => {
                Values::Keys(Hybrid::new(values.slice(1), width)?)
            }
            _ => return Err(unlisted()),
        };
        let levels = levels.map(|levels| Hybrid::new(levels, 1)).transpose()?;
        Ok(Page::Data(DataPage { rows, levels, values }))
    }

    fn unpacked(&self, stored: Bytes) -> Result<Buffer> {
        if !self.is_snappy || stored.is_empty() {
            return Ok(stored.into());
        }
        let mut plain = Vec::new();
        snappy::decompress(&stored, &mut plain)
            .ok_or_else(|| damaged("a page does not decompress"))?;
        Ok(Buffer::from_vec(plain))
    }
}

fn unlisted() -> crate::error::Error {
    damaged("a page has an encoding that its column does not list")
}
