//! Decimal values: 128-bit integers whose scale is in their type. Rounding is half up.

use arrow::datatypes::i256;

use super::{Type, parse, print};

pub const MAX_PRECISION: u8 = 38;

/// Powers of ten up to [`MAX_PRECISION`].
pub static POWERS: [i128; 39] = {
    let mut powers = [1; 39];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

#[inline]
pub fn power(exponent: u8) -> i128 {
    POWERS[usize::from(exponent)]
}

/// The value, if it has at most `precision` digits.
#[inline]
pub fn fit(value: i128, precision: u8) -> Option<i128> {
    (value.unsigned_abs() < power(precision).unsigned_abs()).then_some(value)
}

/// `dividend / divisor`, rounded. The divisor is not zero.
#[inline]
pub fn divide(dividend: i128, divisor: i128) -> i128 {
    let (top, bottom) = (dividend.unsigned_abs(), divisor.unsigned_abs());
    let quotient = divide_unsigned(top + bottom / 2, bottom).cast_signed();
    if (dividend < 0) == (divisor < 0) { quotient } else { -quotient }
}

/// Numbers of 64 bits take one instruction, and wider ones a call.
#[inline(always)]
pub fn divide_unsigned(dividend: u128, divisor: u128) -> u128 {
    match (u64::try_from(dividend), u64::try_from(divisor)) {
        (Ok(dividend), Ok(divisor)) => (dividend / divisor).into(),
        _ => dividend / divisor,
    }
}

/// [`divide`] for intermediate results that outgrow 128 bits.
pub fn divide_wide(dividend: i256, divisor: i256) -> Option<i128> {
    let (top, bottom) = (dividend.wrapping_abs(), divisor.wrapping_abs());
    let quotient = top.checked_add(bottom >> 1)?.checked_div(bottom)?.to_i128()?;
    Some(if dividend.is_negative() == divisor.is_negative() { quotient } else { -quotient })
}

/// Ten to a power of up to 76.
pub fn wide_power(exponent: u8) -> i256 {
    let low = exponent.min(MAX_PRECISION);
    i256::from_i128(power(low)).wrapping_mul(i256::from_i128(power(exponent - low)))
}

/// Moves a value from one scale to another.
#[inline]
pub fn rescale(value: i128, from: u8, to: u8) -> Option<i128> {
    if to >= from {
        value.checked_mul(power(to - from))
    } else {
        Some(divide(value, power(from - to)))
    }
}

/// Drops trailing zeros of the fraction, as `HiveDecimal` always does.
pub fn normalize(mut value: i128, mut scale: u8) -> (i128, u8) {
    while scale > 0 && value % 10 == 0 {
        value /= 10;
        scale -= 1;
    }
    (value, scale)
}

/// The value in the narrowest type that holds it.
pub fn narrowest(value: i128, scale: u8) -> (i128, Type) {
    let (value, scale) = normalize(value, scale);
    let digits = value.unsigned_abs().checked_ilog10().unwrap_or(0) as u8 + 1;
    (value, Type::Decimal(digits.max(scale), scale))
}

/// The nearest double.
#[inline]
pub fn to_double(value: i128, scale: u8) -> f64 {
    // A quotient of two exact doubles is correctly rounded.
    if value.unsigned_abs() < 1 << 53 && scale <= 18 {
        return value as i64 as f64 / power(scale) as i64 as f64;
    }
    to_double_by_digits(value, scale)
}

#[cold]
fn to_double_by_digits(value: i128, scale: u8) -> f64 {
    let mut text = Vec::new();
    print::decimal(value, scale, &mut text);
    parse::double(&text).unwrap_or(f64::NAN)
}

/// A float or double read through its shortest digits, so that 0.1 is exactly 0.1.
pub fn from_float(value: impl ryu::Float, precision: u8, scale: u8) -> Option<i128> {
    parse::decimal(ryu::Buffer::new().format(value).as_bytes(), precision, scale)
}
