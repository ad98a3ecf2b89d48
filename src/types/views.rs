//! Builds arrays of strings and binaries. Arrow's own builder costs several times more for a short
//! value, and its check for UTF-8 goes value by value.

use std::hint::select_unpredictable;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryViewArray, MAX_INLINE_VIEW_LEN, NullBufferBuilder, StringViewArray,
};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow::datatypes::ToByteSlice;

use super::raw_bytes::{self, HIGH_BITS};
use super::short::{self, load};
use crate::bail;
use crate::error::Result;

pub struct ViewBuilder {
    views: Vec<u128>,
    /// The values that are too long for their views.
    data: Vec<u8>,
    nulls: NullBufferBuilder,
    /// Whether the values are known to be ASCII.
    is_ascii: bool,
}

const LONG: usize = MAX_INLINE_VIEW_LEN as usize + 1;

/// For each length up to [`LONG`], a mask of the value's bytes that its view holds.
const MASKS: [u128; LONG + 1] = {
    let (mut masks, mut length) = ([0xFFFF_FFFF << 32; LONG + 1], 0);
    while length < LONG {
        masks[length] = ((1 << (8 * length)) - 1) << 32;
        length += 1;
    }
    masks
};

/// The view of a value at `start` in the first buffer. `word` has its bytes after four others.
/// Masking a whole load is faster than copying an unpredictable number of bytes.
#[inline(always)]
fn view(word: u128, length: u32, start: usize) -> u128 {
    let place = select_unpredictable(length > MAX_INLINE_VIEW_LEN, start as u32, 0);
    word & MASKS[LONG.min(length as usize)] | u128::from(length) | u128::from(place) << 96
}

/// Up to 16 bytes from `start` on.
#[inline(always)]
fn word_at(data: &[u8], start: usize) -> u128 {
    match data.get(start..start + 16).and_then(<[u8]>::first_chunk) {
        Some(word) => u128::from_le_bytes(*word),
        None => last_word(data, start),
    }
}

#[inline(never)]
fn last_word(data: &[u8], start: usize) -> u128 {
    load(data.get(start..).unwrap_or_default())
}

/// The views of values that start four bytes into `data`, and how many bytes they take.
fn packed_views<const ANY_LONG: bool>(
    data: &[u8],
    lengths: &[i64],
    gap: usize,
) -> (Vec<u128>, usize) {
    let (mut views, mut end) = (vec![0; lengths.len()], 0);
    for (slot, &length) in views.iter_mut().zip(lengths) {
        let length = if ANY_LONG { length as u32 } else { MAX_INLINE_VIEW_LEN.min(length as u32) };
        *slot = view(word_at(data, end), length, end + 4);
        end += length as usize + gap;
    }
    (views, end)
}

/// Gives each slot the view of a value in `source`. Returns whether any may be `null`, and any is long.
#[inline(never)]
fn fill(
    slots: &mut [u128],
    source: &[u8],
    null: u128,
    values: impl Iterator<Item = Option<Range<usize>>>,
) -> (bool, bool) {
    let (mut has_nulls, mut has_long) = (false, false);
    for (slot, range) in slots.iter_mut().zip(values) {
        *slot = match range {
            Some(Range { start, end }) => {
                view(word_at(source, start) << 32, (end - start) as u32, start)
            }
            None => null,
        };
        has_nulls |= *slot as u64 == null as u64;
        has_long |= *slot as u32 > MAX_INLINE_VIEW_LEN;
    }
    (has_nulls, has_long)
}

/// The first `count` values of `bytes`, each after its length in four bytes, and how many bytes they
/// take. The array points into `bytes`. Gives `None` if they are too few.
#[expect(unsafe_code, reason = "Arrow would check each view and each value again")]
pub fn prefixed(bytes: &Buffer, count: usize, is_text: bool) -> Option<(ArrayRef, usize)> {
    let data = bytes.as_slice();
    if count > data.len() / 4 || i32::try_from(data.len()).is_err() {
        return None;
    }
    let (mut views, mut end, mut all_lengths) = (vec![0; count], 0, 0);
    for slot in &mut views {
        let word = word_at(data, end);
        let (length, start) = (word as u32, end + 4);
        (end, all_lengths) = (start + length as usize, all_lengths | length);
        *slot = view(word, length, start);
    }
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
            is_ascii: false,
        }
    }

    /// The values that lie in `bytes`, with `gap` bytes of ASCII after each. A NULL has the length 0.
    pub fn packed(
        bytes: &[u8],
        lengths: &[i64],
        gap: usize,
        nulls: Option<&NullBuffer>,
    ) -> Result<Self> {
        // Zeros before and after let every value be loaded in one piece.
        let mut data = [&[0; 4], bytes, &[0; 16]].concat();
        // A length of 13 or more has a bit above the low four, once 3 is added to it.
        let (views, end) =
            match lengths.iter().fold(0, |bits, length| bits | length.wrapping_add(3)) {
                0..16 => packed_views::<false>(&std::mem::take(&mut data), lengths, gap),
                _ => packed_views::<true>(&data, lengths, gap),
            };
        if end != bytes.len() || nulls.is_some_and(|nulls| nulls.len() != lengths.len()) {
            bail!(Internal, "the lengths of packed values do not add up");
        }
        let mut builder = Self { views, data, is_ascii: bytes.is_ascii(), ..Self::new(0) };
        match nulls {
            Some(nulls) => builder.nulls.append_buffer(nulls),
            None => builder.nulls.append_n_non_nulls(lengths.len()),
        }
        Ok(builder)
    }

    /// An empty builder with room for about as much as this one holds.
    pub fn successor(&self) -> Self {
        let data = Vec::with_capacity(self.data.len() + self.data.len() / 8);
        Self { data, ..Self::new(self.views.len() + self.views.len() / 4) }
    }

    pub fn count(&self) -> usize {
        self.views.len()
    }

    #[inline]
    pub fn push(&mut self, value: impl AsRef<[u8]>) {
        let value = value.as_ref();
        if value.len() >= LONG && self.data.is_empty() {
            self.data.reserve(value.len().min(128) * self.views.capacity());
        }
        self.views.push(view(
            load(&value[..value.len().min(LONG)]) << 32,
            value.len() as u32,
            self.data.len(),
        ));
        if value.len() >= LONG {
            self.data.extend_from_slice(value);
        }
        self.nulls.append_non_null();
        self.is_ascii = false;
    }

    /// Appends many values that lie in `source`, which is shorter than 4 GB. One that has no range
    /// is NULL, and so is one that equals `null`, which must be short enough to lie in a view.
    #[inline(always)]
    pub fn extend(
        &mut self,
        source: &[u8],
        null: &[u8],
        values: impl ExactSizeIterator<Item = Option<Range<usize>>>,
    ) {
        assert!(u32::try_from(source.len()).is_ok() && null.len() < LONG);
        let (null, first) = (view(load(null) << 32, null.len() as u32, 0), self.views.len());
        self.views.resize(first + values.len(), 0);
        let slots = &mut self.views[first..];
        let (has_nulls, has_long) = fill(slots, source, null, values);
        if has_nulls {
            let valid = BooleanBuffer::collect_bool(slots.len(), |row| slots[row] != null);
            self.nulls.append_buffer(&NullBuffer::new(valid));
        } else {
            self.nulls.append_n_non_nulls(slots.len());
        }
        // So far the views of long values point into `source`.
        let mut data = std::mem::take(&mut self.data);
        for slot in if has_long { slots } else { &mut [] } {
            if let (length @ LONG.., start) = (*slot as u32 as usize, (*slot >> 96) as usize) {
                *slot = *slot << 32 >> 32 | (data.len() as u128) << 96;
                short::append(&mut data, source, start..start + length);
            }
        }
        (self.data, self.is_ascii) = (data, false);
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

    /// Long values are checked together: if they are UTF-8 end to end and none starts inside a
    /// character, each is UTF-8. So are short ones, in their views, whose other bytes are ASCII.
    fn is_utf8(&self) -> bool {
        let checked = |&view: &u128| {
            // Only a byte inside a character has its top bit set and the next one clear.
            let first = (view >> 32) as u8;
            let inner = u128::from(first & !(first << 1) & 0x80) << 32;
            select_unpredictable(view as u32 > MAX_INLINE_VIEW_LEN, inner, view)
        };
        let is_valid = |bytes: &[u8]| simdutf8::basic::from_utf8(bytes).is_ok();
        if self.data.is_empty() {
            return is_valid(self.views.to_byte_slice());
        }
        let views = self.views.iter().map(checked);
        (views.clone().fold(0, |seen, view| seen | view) & HIGH_BITS == 0
            || is_valid(views.map(u128::to_le_bytes).collect::<Vec<_>>().as_flattened()))
            && is_valid(&self.data)
    }

    /// The values as text, in which each invalid byte has its stand-in.
    #[expect(unsafe_code, reason = "the whole array is checked at once")]
    pub fn into_text(self) -> Result<StringViewArray> {
        let is_text = self.is_ascii || self.is_utf8();
        let values = self.into_binary()?;
        // SAFETY: the values were checked.
        Ok(if is_text {
            unsafe { values.to_string_view_unchecked() }
        } else {
            raw_bytes::decode_array(&values)
        })
    }
}
