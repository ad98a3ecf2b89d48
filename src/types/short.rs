//! Copies and comparisons of a few bytes, for loops in which a call to `memcpy` or `memcmp` would
//! cost more than its work.

use std::cmp::Ordering;
use std::ops::Range;

/// Appends `source[range]`. It copies a fixed number of bytes if it can, and cuts off the excess.
#[inline(always)]
pub fn append(out: &mut Vec<u8>, source: &[u8], range: Range<usize>) {
    match source[range.start..].first_chunk::<SLACK>().filter(|_| range.len() <= SLACK) {
        Some(bytes) => {
            let end = out.len() + range.len();
            out.extend_from_slice(bytes);
            out.truncate(end);
        }
        None => out.extend_from_slice(&source[range]),
    }
}

/// How much room [`append`] may need, however few bytes it keeps.
pub const SLACK: usize = 48;

/// The order of two keys, which mostly differ within their first eight bytes.
#[inline(always)]
pub fn compare(one: &[u8], other: &[u8]) -> Ordering {
    match (one.first_chunk(), other.first_chunk()) {
        (Some(mine), Some(theirs)) if mine != theirs => {
            u64::from_be_bytes(*mine).cmp(&u64::from_be_bytes(*theirs))
        }
        _ => one.cmp(other),
    }
}

/// The first 16 bytes of a key, padded with zeros, as a number that orders as they do.
#[inline(always)]
pub fn head(key: &[u8]) -> u128 {
    u128::from_be_bytes(key.first_chunk().copied().unwrap_or_else(|| load(key).to_le_bytes()))
}

/// Up to 16 bytes as a little-endian number. Two loads that overlap spare a call to `memcpy`.
#[inline]
pub fn load(bytes: &[u8]) -> u128 {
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

/// Asks for the first kilobyte of `bytes` to be brought into the cache, and does not wait for it.
#[inline(always)]
#[cfg_attr(target_arch = "x86_64", expect(unsafe_code, reason = "std has no safe prefetch"))]
pub fn prefetch(bytes: &[u8]) {
    #[cfg(target_arch = "x86_64")]
    for line in bytes.chunks(64).take(16) {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: every x86-64 processor has the instruction, and it only gives a hint.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(line.as_ptr().cast()) }
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = bytes;
}

#[inline(always)]
pub fn is_equal(one: &[u8], other: &[u8]) -> bool {
    if one.len() == other.len() && (16..=32).contains(&one.len()) {
        return (one.first_chunk::<16>() == other.first_chunk())
            & (one.last_chunk::<16>() == other.last_chunk());
    }
    // `memcmp` takes a hundred times longer on an empty slice that points nowhere.
    one.len() == other.len() && (one.is_empty() || one == other)
}

/// How many bytes two texts have in common at their start.
#[inline(always)]
pub fn common_start(one: &[u8], other: &[u8]) -> usize {
    let mut same = 0;
    for (mine, theirs) in one.as_chunks().0.iter().zip(other.as_chunks().0) {
        let difference = u64::from_le_bytes(*mine) ^ u64::from_le_bytes(*theirs);
        if difference != 0 {
            return same + difference.trailing_zeros() as usize / 8;
        }
        same += 8;
    }
    same + one[same..].iter().zip(&other[same..]).take_while(|(a, b)| a == b).count()
}

/// A bit for each byte of `word` that equals `byte`.
#[inline(always)]
pub fn matches(word: [u8; 8], byte: u8) -> u64 {
    const LOW_SEVEN: u64 = u64::from_ne_bytes([0x7F; 8]);
    let difference = u64::from_le_bytes(word) ^ u64::from_ne_bytes([byte; 8]);
    let is_zero = !(((difference & LOW_SEVEN) + LOW_SEVEN) | difference | LOW_SEVEN);
    (is_zero >> 7).wrapping_mul(0x0102_0408_1020_4080) >> 56
}

/// How many digits `text` starts with.
#[inline(always)]
pub fn leading_digits(text: &[u8]) -> usize {
    match text.first_chunk().map(|word| others_than_digits(u64::from_le_bytes(*word) ^ ZEROS)) {
        Some(others @ 1..) => others.trailing_zeros() as usize / 8,
        _ => text.iter().take_while(|byte| byte.is_ascii_digit()).count(),
    }
}

const EACH: u64 = u64::from_ne_bytes([1; 8]);
const ZEROS: u64 = EACH * b'0' as u64;

/// Has bits in the first byte of `values` that is above 9, and none before it.
#[inline(always)]
fn others_than_digits(values: u64) -> u64 {
    (values | values.wrapping_add(EACH * 6)) & (EACH * 0xF0)
}

/// The value of eight digits, if that is what they are.
#[inline(always)]
fn eight_digits(text: &[u8; 8]) -> Option<u64> {
    let digits = u64::from_le_bytes(*text) ^ ZEROS;
    if others_than_digits(digits) != 0 {
        return None;
    }
    let pairs = (digits * 10 + (digits >> 8)) & 0x00FF_00FF_00FF_00FF;
    let fours = (pairs.wrapping_mul(100) + (pairs >> 16)) & 0x0000_FFFF_0000_FFFF;
    Some((fours.wrapping_mul(10_000) + (fours >> 32)) & 0xFFFF_FFFF)
}

/// The value of 8 to 16 digits, if that is what they are.
#[inline(always)]
pub fn many_digits(text: &[u8]) -> Option<u64> {
    let (first, last) = (text.first_chunk::<8>()?, text.last_chunk::<8>()?);
    // The two overlap, so the first keeps only what the last lacks, behind leading zeros.
    let overlap = 8 * 16_u32.checked_sub(u32::try_from(text.len()).ok()?)?;
    let high = (u64::from_le_bytes(*first) ^ ZEROS).unbounded_shl(overlap) ^ ZEROS;
    Some(eight_digits(&high.to_le_bytes())? * 100_000_000 + eight_digits(last)?)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn digits_parse_as_they_do_one_by_one(text in "[0-9]{6,14}[0-9/: é]?[0-9]{0,3}") {
            let expected = text.parse().ok().filter(|_| (8..=16).contains(&text.len()));
            prop_assert_eq!(many_digits(text.as_bytes()), expected);
        }
    }
}
