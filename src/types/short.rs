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

#[inline(always)]
pub fn is_equal(one: &[u8], other: &[u8]) -> bool {
    if one.len() == other.len() && (16..=32).contains(&one.len()) {
        return (one.first_chunk::<16>() == other.first_chunk())
            & (one.last_chunk::<16>() == other.last_chunk());
    }
    one == other
}

/// The value of eight digits, if that is what they are.
#[inline(always)]
fn eight_digits(text: &[u8; 8]) -> Option<u64> {
    const EACH: u64 = u64::from_ne_bytes([1; 8]);
    let digits = u64::from_le_bytes(*text) ^ (EACH * u64::from(b'0'));
    if (digits | digits.wrapping_add(EACH * 6)) & (EACH * 0xF0) != 0 {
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
    let zeros = u64::from_ne_bytes([b'0'; 8]);
    let high = (u64::from_le_bytes(*first) ^ zeros).unbounded_shl(overlap) ^ zeros;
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
