//! Bytes that are not UTF-8 inside a STRING.
//!
//! Hive's strings hold any bytes and Arrow's do not, so such a byte travels as the private-use
//! character U+10FF00 plus its value.

use std::borrow::Cow;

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
