//! Builds arrays of strings and binaries. Arrow's own builder costs several times more for a short
//! value, and its check for UTF-8 goes value by value.

use std::hint::select_unpredictable;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryViewArray, MAX_INLINE_VIEW_LEN, NullBufferBuilder, StringViewArray,
};
use arrow::buffer::{Buffer, NullBuffer};

use super::raw_bytes::{self, HIGH_BITS};
use crate::bail;
use crate::error::Result;

pub struct ViewBuilder {
    views: Vec<u128>,
    /// The values that are too long for their views.
    data: Vec<u8>,
    nulls: NullBufferBuilder,
    /// The bits of all short values together.
    short_bits: u128,
    /// Whether every value is known to be UTF-8.
    is_checked: bool,
}

/// For each length of a short value, a mask of its bytes.
const MASKS: [u128; 13] = {
    let (mut masks, mut length) = ([0; 13], 0);
    while length <= MAX_INLINE_VIEW_LEN as usize {
        masks[length] = (1 << (8 * length)) - 1;
        length += 1;
    }
    masks
};

/// Up to 16 bytes as a little-endian number. Two loads that overlap spare a call to `memcpy`.
#[inline]
fn load(bytes: &[u8]) -> u128 {
    let shift = |width: usize| 8 * (bytes.len() - width);
    if let (Some(first), Some(last)) = (bytes.first_chunk(), bytes.last_chunk()) {
        u128::from(u64::from_le_bytes(*first)) | u128::from(u64::from_le_bytes(*last)) << shift(8)
    } else if let (Some(first), Some(last)) = (bytes.first_chunk(), bytes.last_chunk()) {
        (u64::from(u32::from_le_bytes(*first)) | u64::from(u32::from_le_bytes(*last)) << shift(4))
            .into()
    } else if let (Some(first), Some(last)) = (bytes.first(), bytes.last()) {
        let middle = bytes.len() / 2;
        (u32::from(*first)
            | u32::from(bytes[middle]) << (8 * middle)
            | u32::from(*last) << shift(1))
        .into()
    } else {
        0
    }
}

/// The views of values that lie `gap` bytes apart in `data`, and whether any starts inside a
/// character.
fn packed_views<const ANY_LONG: bool>(
    data: &[u8],
    lengths: &[u32],
    gap: usize,
) -> (Vec<u128>, bool) {
    let (mut views, mut start, mut inner_bytes) = (vec![0; lengths.len()], 0, 0);
    for (view, &length) in views.iter_mut().zip(lengths) {
        let word = data
            .get(start..start + 16)
            .and_then(<[u8]>::first_chunk)
            .copied()
            .map_or(0, u128::from_le_bytes);
        // Only a byte inside a character has its top bit set and the next one clear.
        inner_bytes |= word as u8 & !((word as u8) << 1);
        let mut body = word & MASKS[length.min(MAX_INLINE_VIEW_LEN) as usize];
        if ANY_LONG {
            // A long value's view has its first bytes, and then its place in the first buffer.
            let place = (start as u128) << 64 | u128::from(word as u32);
            body = select_unpredictable(length > MAX_INLINE_VIEW_LEN, place, body);
        }
        *view = body << 32 | u128::from(length);
        start += length as usize + gap;
    }
    (views, inner_bytes & 0x80 != 0)
}

/// The first `count` values of `bytes`, each after its length in four bytes, and how many bytes they
/// take. The array points into `bytes`. Gives `None` if they are too few.
#[expect(unsafe_code, reason = "Arrow would check each view and each value again")]
pub fn prefixed(bytes: &Buffer, count: usize, is_text: bool) -> Option<(ArrayRef, usize)> {
    let data = bytes.as_slice();
    if count > data.len() / 4 || i32::try_from(data.len()).is_err() {
        return None;
    }
    let (mut end, mut all_lengths) = (0, 0);
    // A length and the first bytes of its value lie just as a view has them.
    let view = |_| {
        let word = match data.get(end..).and_then(<[u8]>::first_chunk) {
            Some(word) => u128::from_le_bytes(*word),
            None => load(data.get(end..).unwrap_or_default()),
        };
        let (length, start) = (word as u32, end + 4);
        (end, all_lengths) = (start + length as usize, all_lengths | length);
        let short = word & (MASKS[length.min(MAX_INLINE_VIEW_LEN) as usize] << 32 | 0xFFFF_FFFF);
        let long = u128::from(word as u64) | (start as u128) << 96;
        select_unpredictable(length > MAX_INLINE_VIEW_LEN, long, short)
    };
    let views: Vec<_> = (0..count).map(view).collect();
    let used = data.get(..end)?;
    let buffers = vec![bytes.slice_with_length(0, end)];
    // SAFETY: each view was made from the bytes that it holds or points to, which end by `end`.
    let values = unsafe { BinaryViewArray::new_unchecked(views.into(), buffers, None) };
    let values: ArrayRef = if !is_text {
        Arc::new(values)
    } else if all_lengths < 0x80 && simdutf8::basic::from_utf8(used).is_ok() {
        // SAFETY: the lengths are ASCII, so no character reaches past a value.
        Arc::new(unsafe { values.to_string_view_unchecked() })
    } else {
        Arc::new(raw_bytes::decode_array(&values))
    };
    Some((values, end))
}

impl ViewBuilder {
    pub fn new(rows: usize) -> Self {
        Self {
            views: Vec::with_capacity(rows),
            data: Vec::new(),
            nulls: NullBufferBuilder::new(rows),
            short_bits: 0,
            is_checked: false,
        }
    }

    /// The values that lie end to end in `bytes`. A NULL has the length 0.
    pub fn packed(bytes: &[u8], lengths: &[u32], nulls: Option<&NullBuffer>) -> Result<Self> {
        Self::spaced(bytes, lengths, 0, nulls)
    }

    /// As [`packed`](Self::packed), with `gap` bytes of ASCII after each value.
    pub fn spaced(
        bytes: &[u8],
        lengths: &[u32],
        gap: usize,
        nulls: Option<&NullBuffer>,
    ) -> Result<Self> {
        let total: u64 = lengths.iter().map(|length| u64::from(*length) + gap as u64).sum();
        if total != bytes.len() as u64 || nulls.is_some_and(|nulls| nulls.len() != lengths.len()) {
            bail!(Internal, "the lengths of packed values do not add up");
        }
        // The padding lets every value be loaded in one piece, and cut to size without a branch.
        let mut data = [bytes, &[0; 16]].concat();
        let longest = lengths.iter().fold(0, |longest, length| u32::max(longest, *length));
        let (views, splits_a_character) = match longest <= MAX_INLINE_VIEW_LEN {
            true => packed_views::<false>(&std::mem::take(&mut data), lengths, gap),
            false => packed_views::<true>(&data, lengths, gap),
        };
        let is_checked = !splits_a_character && simdutf8::basic::from_utf8(bytes).is_ok();
        let mut builder = Self { views, data, short_bits: HIGH_BITS, is_checked, ..Self::new(0) };
        match nulls {
            Some(nulls) => builder.nulls.append_buffer(nulls),
            None => builder.nulls.append_n_non_nulls(lengths.len()),
        }
        Ok(builder)
    }

    pub fn count(&self) -> usize {
        self.views.len()
    }

    #[inline]
    pub fn push(&mut self, value: impl AsRef<[u8]>) {
        let value = value.as_ref();
        self.is_checked = false;
        let view = if value.len() <= MAX_INLINE_VIEW_LEN as usize {
            let bits = load(value) << 32;
            self.short_bits |= bits;
            bits
        } else {
            let offset = self.data.len();
            if offset == 0 {
                self.data.reserve(value.len().min(128) * self.views.capacity());
            }
            self.data.extend_from_slice(value);
            (offset as u128) << 96 | load(&value[..4]) << 32
        };
        self.views.push(view | u128::from(value.len() as u32));
        self.nulls.append_non_null();
    }

    #[inline]
    pub fn push_option(&mut self, value: Option<impl AsRef<[u8]>>) {
        match value {
            Some(value) => self.push(value),
            None => {
                self.views.push(0);
                self.nulls.append_null();
            }
        }
    }

    #[expect(unsafe_code, reason = "Arrow would check each view again")]
    pub fn into_binary(mut self) -> Result<BinaryViewArray> {
        if i32::try_from(self.data.len()).is_err() {
            bail!(ProgramLimitExceeded, "one batch of a column holds more than 2 GB");
        }
        if self.data.len() < self.data.capacity() / 2 {
            self.data.shrink_to_fit();
        }
        let buffers =
            if self.data.is_empty() { Vec::new() } else { vec![Buffer::from_vec(self.data)] };
        // SAFETY: each view was made from the bytes that it holds or points to in `data`, and no
        // length or offset has overflowed.
        Ok(unsafe {
            BinaryViewArray::new_unchecked(self.views.into(), buffers, self.nulls.finish())
        })
    }

    /// The values as text, in which each invalid byte has its stand-in.
    #[expect(unsafe_code, reason = "the whole array is checked at once")]
    pub fn into_text(self) -> Result<StringViewArray> {
        let is_text = self.is_checked || (self.short_bits & HIGH_BITS == 0 && self.data.is_ascii());
        let values = self.into_binary()?;
        // SAFETY: the values were checked, or are ASCII.
        Ok(if is_text {
            unsafe { values.to_string_view_unchecked() }
        } else {
            raw_bytes::decode_array(&values)
        })
    }
}
