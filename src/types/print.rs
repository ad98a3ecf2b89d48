//! Scalars as Hive prints them, appended to a buffer.

use chrono_tz::Tz;
use num_bigint::BigUint;

use super::calendar::{Civil, SECONDS_PER_DAY, Zone, split_seconds};

const EIGHT_ZEROS: u64 = u64::from_ne_bytes([b'0'; 8]);
const NINE_DIGITS: u32 = 100_000_000;

/// The digits of a number below 10^8, one in each byte and the first in the lowest.
#[inline(always)]
fn eight_digits(value: u32) -> u64 {
    let fours = u64::from(value / 10_000) | u64::from(value % 10_000) << 32;
    let hundreds = ((fours * 10_486) >> 20) & 0x7F_0000_007F;
    let pairs = hundreds | (fours - hundreds * 100) << 16;
    let tens = ((pairs * 103) >> 10) & 0x000F_000F_000F_000F;
    tens | (pairs - tens * 10) << 8
}

/// Appends the last `count` of eight digits in one store, and cuts off the excess.
#[inline(always)]
fn last_digits(digits: u64, count: usize, out: &mut Vec<u8>) {
    let end = out.len() + count;
    out.extend_from_slice(&((digits | EIGHT_ZEROS) >> (64 - 8 * count)).to_le_bytes());
    out.truncate(end);
}

#[inline]
pub fn integer(value: impl itoa::Integer + TryInto<u32>, out: &mut Vec<u8>) {
    if let Ok(small @ ..NINE_DIGITS) = value.try_into() {
        let digits = eight_digits(small);
        last_digits(digits, 8 - (digits | 1 << 56).trailing_zeros() as usize / 8, out);
    } else {
        out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
    }
}

#[inline]
pub fn boolean(value: bool, out: &mut Vec<u8>) {
    out.extend_from_slice(if value { b"true" } else { b"false" });
}

/// An integer with zeros in front, up to `width` digits.
#[inline(always)]
pub fn padded(value: i64, width: usize, out: &mut Vec<u8>) {
    match (width, value) {
        (2, 0..100) => out.extend_from_slice(&two_digits(value as u32)),
        (4, 0..10_000) => out.extend_from_slice(
            [value as u32 / 100, value as u32 % 100].map(two_digits).as_flattened(),
        ),
        _ => padded_to_any_width(value, width, out),
    }
}

fn padded_to_any_width(value: i64, width: usize, out: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value.unsigned_abs());
    out.extend((value < 0).then_some(b'-'));
    out.resize(out.len() + width.saturating_sub(digits.len()), b'0');
    out.extend_from_slice(digits.as_bytes());
}

/// For a value below 100.
#[inline]
pub fn two_digits(value: u32) -> [u8; 2] {
    const PAIRS: [[u8; 2]; 128] = {
        let (mut pairs, mut value) = ([[0; 2]; 128], 0);
        while value < 100 {
            pairs[value as usize] = [b'0' + value / 10, b'0' + value % 10];
            value += 1;
        }
        pairs
    };
    PAIRS[value as usize % PAIRS.len()]
}

/// Java 8's `Double.toString`.
#[inline]
pub fn double(value: f64, out: &mut Vec<u8>) {
    java_float(value, f64::MANTISSA_DIGITS, ryu::Buffer::new().format(value), out);
}

/// Java 8's `Float.toString`.
#[inline]
pub fn float(value: f32, out: &mut Vec<u8>) {
    java_float(value.into(), f32::MANTISSA_DIGITS, ryu::Buffer::new().format(value), out);
}

#[inline]
fn java_float(value: f64, bits: u32, shortest: &str, out: &mut Vec<u8>) {
    if (1e-3..1e7).contains(&value.abs()) || value == 0.0 || value.is_nan() {
        out.extend_from_slice(shortest.as_bytes());
    } else {
        out.extend((value < 0.0).then_some(b'-'));
        scientific(value.abs(), bits, shortest.trim_start_matches('-'), out);
    }
}

fn scientific(value: f64, bits: u32, shortest: &str, out: &mut Vec<u8>) {
    if value.is_infinite() {
        return out.extend_from_slice(b"Infinity");
    }
    let start = out.len();
    let exponent = if value >= (1_u64 << bits) as f64 {
        large_digits(value, bits, out)
    } else {
        // Java prints two digits at least, which shows among the smallest numbers: 4.9E-324.
        let two = (value < 1e-40 && !shortest.contains('.')).then(|| format!("{value:.1e}"));
        let shortest = two.as_deref().unwrap_or(shortest);
        let (mantissa, exponent) = shortest.split_once('e').unwrap_or((shortest, "0"));
        let digits = mantissa.bytes().filter(u8::is_ascii_digit);
        let zeros = digits.clone().take_while(|digit| *digit == b'0').count();
        out.extend(digits.skip(zeros));
        let point = mantissa.find('.').unwrap_or(mantissa.len());
        exponent.parse().unwrap_or(0) + point as i32 - zeros as i32 - 1
    };
    while out.len() > start + 1 && out.ends_with(b"0") {
        out.pop();
    }
    out.extend((out.len() == start + 1).then_some(b'0'));
    out.insert(start + 1, b'.');
    out.push(b'E');
    integer(exponent, out);
}

/// Appends the digits of a whole number wider than its mantissa and returns its decimal exponent.
/// Java 8's `FloatingDecimal` prints more of them than are needed: 2^31 as a float is 2.14748365E9.
fn large_digits(value: f64, bits: u32, out: &mut Vec<u8>) -> i32 {
    let binary_exponent = (value.to_bits() >> 52) as u32 - 1023;
    let fraction = value.to_bits() & ((1 << 52) - 1);
    let start = out.len();
    if binary_exponent < 63 {
        let noise = (1_u64 << binary_exponent.saturating_sub(bits + 1)).ilog10();
        let unit = 10_u64.pow(noise);
        integer((value as u64 + unit / 2) / unit, out);
        return (out.len() - start) as i32 + noise as i32 - 1;
    }
    // Drop digits while what is left lies strictly within half a unit of the last bit.
    let exact = BigUint::from(fraction | 1 << 52) << (binary_exponent - 52);
    let margin_bits = binary_exponent - bits - u32::from(fraction == 0);
    let margin = BigUint::from(1_u8) << margin_bits;
    let without = |dropped: u32| {
        let unit = BigUint::from(10_u8).pow(dropped);
        let below = &exact % &unit;
        let above = &unit - &below;
        (below < margin || above < margin)
            .then(|| (&exact / &unit + u8::from(above < below), dropped))
    };
    // A unit below the margin always passes, and Java keeps two digits at least.
    let (fewest, most) = (margin_bits * 3 / 10, exact.to_string().len() as u32 - 2);
    let (digits, dropped) = (fewest..=most).map_while(without).last().unwrap_or_default();
    out.extend_from_slice(digits.to_string().as_bytes());
    (out.len() - start) as i32 + dropped as i32 - 1
}

/// A decimal with all `scale` digits of its fraction.
#[inline]
pub fn decimal(value: i128, scale: u8, out: &mut Vec<u8>) {
    let (Ok(small @ ..NINE_DIGITS), scale @ 1..8) = (value.try_into(), usize::from(scale)) else {
        return any_decimal(value, scale, out);
    };
    let digits = eight_digits(small);
    let whole = digits << (8 * scale);
    last_digits(whole, 8 - (whole | 1 << 56).trailing_zeros() as usize / 8, out);
    out.push(b'.');
    last_digits(digits, scale, out);
}

fn any_decimal(value: i128, scale: u8, out: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let digits = match u64::try_from(value.unsigned_abs()) {
        Ok(small) => buffer.format(small),
        Err(_) => buffer.format(value.unsigned_abs()),
    };
    let scale = usize::from(scale);
    let (whole, fraction) = digits.as_bytes().split_at(digits.len().saturating_sub(scale));
    if value < 0 {
        out.push(b'-');
    }
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    if scale > 0 {
        out.push(b'.');
        out.resize(out.len() + scale - fraction.len(), b'0');
        out.extend_from_slice(fraction);
    }
}

#[inline]
pub fn date(days: impl Into<i64>, out: &mut Vec<u8>) {
    let Civil { year, month, day } = Civil::from_days(days.into());
    padded(year, 4, out);
    let ([m0, m1], [d0, d1]) = (two_digits(month as u32), two_digits(day as u32));
    out.extend_from_slice(&[b'-', m0, m1, b'-', d0, d1]);
}

/// A space and the time of day.
#[inline]
fn clock(seconds: i64, out: &mut Vec<u8>) {
    let seconds = seconds.rem_euclid(SECONDS_PER_DAY) as u32;
    let [[h0, h1], [m0, m1], [s0, s1]] =
        [seconds / 3600, seconds / 60 % 60, seconds % 60].map(two_digits);
    out.extend_from_slice(&[b' ', h0, h1, b':', m0, m1, b':', s0, s1]);
}

/// A timestamp, with only as many digits of its fraction as it needs.
#[inline]
pub fn timestamp(nanos: i128, out: &mut Vec<u8>) {
    let (seconds, fraction) = split_seconds(nanos);
    date(seconds.div_euclid(SECONDS_PER_DAY), out);
    clock(seconds, out);
    if fraction > 0 {
        out.push(b'.');
        padded(fraction.into(), 9, out);
        while out.ends_with(b"0") {
            out.pop();
        }
    }
}

/// A TIMESTAMP WITH LOCAL TIME ZONE: `2020-01-05 10:00:00.0 Europe/Oslo`.
pub fn instant(nanos: i128, zone: Tz, out: &mut Vec<u8>) {
    timestamp(Zone::from(zone).to_local(nanos), out);
    out.extend_from_slice(if split_seconds(nanos).1 == 0 { b".0 " } else { b" " });
    out.extend_from_slice(zone.name().as_bytes());
}

pub fn interval_year_month(months: i32, out: &mut Vec<u8>) {
    out.extend((months < 0).then_some(b'-'));
    integer(months.unsigned_abs() / 12, out);
    out.push(b'-');
    integer(months.unsigned_abs() % 12, out);
}

pub fn interval_day_time(nanos: i128, out: &mut Vec<u8>) {
    let (seconds, fraction) = split_seconds(nanos.abs());
    out.extend((nanos < 0).then_some(b'-'));
    integer(seconds / SECONDS_PER_DAY, out);
    clock(seconds, out);
    out.push(b'.');
    padded(fraction.into(), 9, out);
}

/// A CHAR, filled up with spaces to `length` characters.
pub fn fixed_char(text: &str, length: u32, out: &mut Vec<u8>) {
    out.extend_from_slice(text.as_bytes());
    out.resize(out.len() + (length as usize).saturating_sub(text.chars().count()), b' ');
}

/// Text as the inside of a JSON string (`SerDeUtils.escapeString`).
pub fn json_escaped(text: &[u8], out: &mut Vec<u8>) {
    const HEX: &[u8; 16] = b"0123456789abcdef";
    for &byte in text {
        match byte {
            b'"' | b'\\' => out.extend_from_slice(&[b'\\', byte]),
            0x08 => out.extend_from_slice(b"\\b"),
            0x0c => out.extend_from_slice(b"\\f"),
            b'\n' => out.extend_from_slice(b"\\n"),
            b'\r' => out.extend_from_slice(b"\\r"),
            b'\t' => out.extend_from_slice(b"\\t"),
            0..0x20 => {
                out.extend_from_slice(b"\\u00");
                out.extend([byte >> 4, byte & 15].map(|half| HEX[usize::from(half)]));
            }
            _ => out.push(byte),
        }
    }
}

/// `items` between two brackets, with commas between them.
pub fn enclose<T>(
    [open, close]: [u8; 2],
    items: impl IntoIterator<Item = T>,
    out: &mut Vec<u8>,
    write: impl Fn(T, &mut Vec<u8>),
) {
    out.push(open);
    for (index, item) in items.into_iter().enumerate() {
        out.extend((index > 0).then_some(b','));
        write(item, out);
    }
    out.push(close);
}
