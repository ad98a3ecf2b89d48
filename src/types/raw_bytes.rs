//! Bytes that are not UTF-8 inside a STRING.
//!
//! Hive's strings hold any bytes and Arrow's do not, so such a byte travels as the private-use
//! character U+10FF00 plus its value.

use std::borrow::Cow;

use arrow::array::{BinaryViewArray, MAX_INLINE_VIEW_LEN, StringViewArray};
use encoding_rs::Encoding;

/// In a view that holds its value, the bits that only a byte outside ASCII sets.
pub const HIGH_BITS: u128 = u128::from_ne_bytes([0x80; 16]) << 32;

const FIRST: u32 = 0x10_FF00;
/// The first byte of every stand-in, and of no character in common use.
pub const LEAD_BYTE: u8 = 0xF4;

/// Text in which each invalid byte has its stand-in.
#[inline]
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    if let Ok(text) = simdutf8::basic::from_utf8(bytes) {
        return Cow::Borrowed(text);
    }
    let mut text = String::with_capacity(bytes.len() + 8);
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().filter_map(|b| char::from_u32(FIRST + u32::from(*b))));
    }
    Cow::Owned(text)
}

/// The bytes that [`decode`] was given.
#[inline]
pub fn encode(text: &str) -> Cow<'_, [u8]> {
    if memchr::memchr(LEAD_BYTE, text.as_bytes()).is_none() {
        return Cow::Borrowed(text.as_bytes());
    }
    let mut bytes = Vec::with_capacity(text.len());
    for character in text.chars() {
        match u32::from(character).checked_sub(FIRST) {
            Some(byte @ 0x80..) => bytes.push(byte as u8),
            _ => bytes.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes()),
        }
    }
    Cow::Owned(bytes)
}

/// [`decode`] for a whole array, which shares its buffers if every value is valid.
#[expect(unsafe_code, reason = "Arrow's own check costs more than decoding a string column")]
pub fn decode_array(values: &BinaryViewArray) -> StringViewArray {
    let is_valid = |(row, view): (usize, &u128)| {
        (*view as u32 <= MAX_INLINE_VIEW_LEN && view & HIGH_BITS == 0)
            || values.value(row).is_ascii()
            || str::from_utf8(values.value(row)).is_ok()
    };
    if values.views().iter().enumerate().all(is_valid) {
        // SAFETY: every value was just checked.
        return unsafe { values.clone().to_string_view_unchecked() };
    }
    values.iter().map(|bytes| bytes.map(decode)).collect()
}

/// [`encode`] for a whole array.
pub fn encode_array(texts: &StringViewArray) -> BinaryViewArray {
    const ONES: u128 = u128::from_ne_bytes([1; 16]);
    // Sets a high bit if some byte of the view is the lead byte.
    let marks = |view: &u128| {
        let zeroed = view ^ (ONES * u128::from(LEAD_BYTE));
        if *view as u32 <= MAX_INLINE_VIEW_LEN { zeroed.wrapping_sub(ONES) & !zeroed } else { 0 }
    };
    let has_lead = |bytes: &[u8]| memchr::memchr(LEAD_BYTE, bytes).is_some();
    // Searching whole buffers is fastest, unless they mostly hold the values of other arrays.
    let buffers = texts.data_buffers();
    let is_suspect = buffers.iter().map(|buffer| buffer.len()).sum::<usize>()
        > 1024 * texts.views().len()
        || texts.views().iter().fold(0, |all, view| all | marks(view)) & ONES << 7 != 0
        || buffers.iter().any(|buffer| has_lead(buffer));
    if is_suspect && texts.bytes_iter().any(has_lead) {
        return texts.iter().map(|text| text.map(encode)).collect();
    }
    texts.clone().to_binary_view()
}

/// The character set with this name, which may have Java's spelling, such as `ISO8859_1`.
pub fn encoding_named(name: &str) -> Option<&'static Encoding> {
    Encoding::for_label(name.as_bytes())
        .or_else(|| Encoding::for_label(name.replace('_', "-").as_bytes()))
}
