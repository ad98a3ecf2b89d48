//! The decoder of STRING, VARCHAR and CHAR.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BinaryViewArray, NullBufferBuilder, StringViewArray, make_view,
};
use arrow::buffer::Buffer;

use super::decode::{Decoder, Fields, unescape};
use crate::bail;
use crate::error::Result;
use crate::types::{Type, limit_length, raw_bytes, short};

/// The longest value that a view holds in itself.
const INLINE: usize = 12;
/// The top bit of each byte that a view holds in itself.
const NOT_ASCII: u128 = u128::from_ne_bytes([0x80; 16]) << 32;

/// Builds Arrow's views by hand, and checks for UTF-8 once per batch.
pub struct Strings {
    ty: Type,
    escape: Option<u8>,
    views: Vec<u128>,
    /// The values that are too long for a view, end to end.
    data: Vec<u8>,
    nulls: NullBufferBuilder,
}

impl Strings {
    pub fn new(ty: &Type, escape: Option<u8>) -> Self {
        Self {
            ty: ty.clone(),
            escape,
            views: Vec::new(),
            data: Vec::new(),
            nulls: NullBufferBuilder::new(0),
        }
    }

    #[inline(always)]
    fn append(&mut self, source: &[u8], range: Range<usize>) {
        let text = &source[range.clone()];
        let view = match text.first_chunk::<4>().filter(|_| text.len() > INLINE) {
            None => make_view(text, 0, 0),
            Some(prefix) => {
                let offset = self.data.len() as u128;
                short::append(&mut self.data, source, range);
                text.len() as u128 | u128::from(u32::from_le_bytes(*prefix)) << 32 | offset << 96
            }
        };
        self.views.push(view);
    }

    /// Long values are checked together: if they are UTF-8 end to end and none starts inside a
    /// character, each is UTF-8.
    fn is_utf8(&self) -> bool {
        let is_sound = |&view: &u128| match view as u32 as usize {
            length @ 0..=INLINE => {
                view & NOT_ASCII == 0 || str::from_utf8(&view.to_le_bytes()[4..4 + length]).is_ok()
            }
            _ => (view >> 32) as u8 & 0xC0 != 0x80,
        };
        let seen = self.views.iter().fold(0, |seen, &view| {
            seen | view & if view as u32 as usize <= INLINE { NOT_ASCII } else { 0x80 << 32 }
        });
        (seen == 0 || self.views.iter().all(is_sound))
            && simdutf8::basic::from_utf8(&self.data).is_ok()
    }
}

impl Decoder for Strings {
    fn push(&mut self, text: Option<&[u8]>) -> bool {
        self.nulls.append(text.is_some());
        let text = unescape(text.unwrap_or_default(), self.escape);
        match self.ty {
            Type::String => self.append(&text, 0..text.len()),
            _ => {
                let text = raw_bytes::decode(&text);
                let text = limit_length(&text, &self.ty);
                self.append(text.as_bytes(), 0..text.len());
            }
        }
        true
    }

    fn extend(&mut self, fields: &Fields<'_>, _: &mut Vec<usize>) {
        // Text of no more bytes than this needs no cutting. A CHAR may need trimming.
        let (fits, trims) = match self.ty {
            Type::Varchar(length) => (length as usize, false),
            Type::Char(length) => (length as usize, true),
            _ => (usize::MAX, false),
        };
        let verbatim =
            self.escape.is_none_or(|escape| memchr::memchr(escape, fields.block).is_none());
        self.views.reserve(fields.rows.len());
        for &row in fields.rows {
            let range = fields.range(row);
            let text = range.clone().map(|range| &fields.block[range]);
            let (Some(range), Some(text)) = (
                range,
                text.filter(|text| {
                    verbatim && text.len() <= fits && !(trims && text.ends_with(b" "))
                }),
            ) else {
                self.push(text);
                continue;
            };
            self.nulls.append_non_null();
            // Masking a whole load is faster than copying an unpredictable number of bytes.
            match fields.block[range.start..].first_chunk::<16>().filter(|_| text.len() <= INLINE) {
                Some(bytes) => {
                    let value = u128::from_le_bytes(*bytes) & ((1 << (8 * text.len())) - 1);
                    self.views.push(value << 32 | text.len() as u128);
                }
                None => self.append(fields.block, range),
            }
        }
    }

    #[expect(
        unsafe_code,
        reason = "Arrow would check each view again, which doubles the cost of a string column"
    )]
    fn finish(&mut self) -> Result<ArrayRef> {
        if u32::try_from(self.data.len()).is_err() {
            bail!(ProgramLimitExceeded, "one batch of a text column holds more than 4 GB");
        }
        let is_utf8 = self.is_utf8();
        let (rows, bytes) = (self.views.len(), self.data.len());
        let views = std::mem::replace(&mut self.views, Vec::with_capacity(rows));
        let data = std::mem::replace(&mut self.data, Vec::with_capacity(bytes + bytes / 16));
        let buffers = if data.is_empty() { Vec::new() } else { vec![Buffer::from_vec(data)] };
        // SAFETY: each view was made from the bytes that it holds or points to in `data`.
        let bytes =
            unsafe { BinaryViewArray::new_unchecked(views.into(), buffers, self.nulls.finish()) };
        if !is_utf8 {
            let values = (0..rows)
                .map(|row| bytes.is_valid(row).then(|| raw_bytes::decode(bytes.value(row))));
            return Ok(Arc::new(values.collect::<StringViewArray>()));
        }
        // SAFETY: `is_utf8` checked every value.
        Ok(Arc::new(unsafe { bytes.to_string_view_unchecked() }))
    }
}
