//! PostgreSQL's binary NUMERIC: digits in base 10,000 around the decimal point.

use std::fmt::Write;

use bytes::{Buf, BufMut};

const NEGATIVE: u16 = 0x4000;

pub fn write(value: i128, scale: u8, out: &mut Vec<u8>) {
    let mut rest = value.unsigned_abs();
    // Least significant first. The last group of the fraction may need zeros after it.
    let (mut digits, mut count) = ([0_u16; 12], 0);
    let partial = u32::from(scale % 4);
    if partial > 0 {
        digits[0] = (rest % 10_u128.pow(partial)) as u16 * 10_u16.pow(4 - partial);
        (rest, count) = (rest / 10_u128.pow(partial), 1);
    }
    while rest > 0 {
        digits[count] = (rest % 10_000) as u16;
        (rest, count) = (rest / 10_000, count + 1);
    }
    let first = digits[..count].iter().position(|digit| *digit != 0).unwrap_or(count);
    out.put_u16((count - first) as u16);
    out.put_i16(if value == 0 { 0 } else { count as i16 - 1 - i16::from(scale.div_ceil(4)) });
    out.put_u16(if value < 0 { NEGATIVE } else { 0 });
    out.put_u16(scale.into());
    digits[first..count].iter().rev().for_each(|digit| out.put_u16(*digit));
}

/// The number as text, and its declared scale. `None` if it is malformed, NaN or infinite.
pub fn read(mut bytes: &[u8]) -> Option<(String, u16)> {
    let (count, weight) = (bytes.try_get_u16().ok()?, bytes.try_get_i16().ok()?);
    let (sign, scale) = (bytes.try_get_u16().ok()?, bytes.try_get_u16().ok()?);
    if bytes.len() != 2 * usize::from(count) || ![0, NEGATIVE].contains(&sign) {
        return None;
    }
    let mut text = String::from(if sign == NEGATIVE { "-0" } else { "0" });
    while let Ok(digit) = bytes.try_get_u16() {
        write!(text, "{:04}", (digit < 10_000).then_some(digit)?).ok()?;
    }
    write!(text, "e{}", 4 * (i32::from(weight) + 1 - i32::from(count))).ok()?;
    Some((text, scale))
}
