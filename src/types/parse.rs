//! Scalars from text, by the rules of `LazySimpleSerDe`. Nothing here allocates.
//!
//! CAST uses the same functions on trimmed text.

use super::calendar::{Civil, NANOS_PER_SECOND, Zone, midnight};
use super::decimal::{fit, power};
use super::short;

#[inline]
fn split_sign(text: &[u8]) -> (bool, &[u8]) {
    match text {
        [b'-', rest @ ..] => (true, rest),
        [b'+', rest @ ..] => (false, rest),
        _ => (false, text),
    }
}

/// Removes what Java's `String.trim` does: spaces and control characters.
#[inline]
pub fn trim(mut text: &[u8]) -> &[u8] {
    while let [0..=b' ', rest @ ..] = text {
        text = rest;
    }
    while let [rest @ .., 0..=b' '] = text {
        text = rest;
    }
    text
}

/// An integer. A fraction is allowed and dropped (`LazyLong`).
#[inline(always)]
pub fn integer(text: &[u8]) -> Option<i64> {
    if let Some(value) = short::many_digits(text) {
        return Some(value.cast_signed());
    }
    let (negative, digits) = split_sign(text);
    if digits.is_empty() || digits.len() > 18 {
        return unusual_integer(negative, digits);
    }
    let mut value = 0_i64;
    for byte in digits {
        let digit = byte.wrapping_sub(b'0');
        if digit > 9 {
            return unusual_integer(negative, digits);
        }
        value = value * 10 + i64::from(digit);
    }
    Some(if negative { -value } else { value })
}

#[cold]
fn unusual_integer(negative: bool, digits: &[u8]) -> Option<i64> {
    let point = digits.iter().position(|byte| *byte == b'.').unwrap_or(digits.len());
    let (whole, fraction) = (&digits[..point], digits.get(point + 1..).unwrap_or_default());
    if whole.len() + fraction.len() == 0 || !whole.iter().chain(fraction).all(u8::is_ascii_digit) {
        return None;
    }
    let below_zero = whole.iter().try_fold(0_i64, |value, digit| {
        value.checked_mul(10)?.checked_sub(i64::from(digit - b'0'))
    })?;
    if negative { Some(below_zero) } else { below_zero.checked_neg() }
}

/// A double, as Java's `Double.parseDouble` reads it.
#[inline]
pub fn double(text: &[u8]) -> Option<f64> {
    java_float(text)
}

#[inline]
pub fn float(text: &[u8]) -> Option<f32> {
    java_float(text)
}

#[inline]
fn java_float<T: lexical_core::FromLexical>(text: &[u8]) -> Option<T> {
    let number = match trim(text) {
        text @ [.., b'0'..=b'9' | b'.'] => text,
        text if matches!(split_sign(text).1, b"NaN" | b"Infinity") => text,
        text @ [.., b'0'..=b'9' | b'.', b'd' | b'D' | b'f' | b'F'] => &text[..text.len() - 1],
        _ => return None,
    };
    lexical_core::parse(number).ok()
}

/// A decimal rounded to `scale`, or nothing if it then has more than `precision` digits.
#[inline]
pub fn decimal(text: &[u8], precision: u8, scale: u8) -> Option<i128> {
    let (negative, digits) = split_sign(text);
    let value = short_decimal(digits, scale).or_else(|| any_decimal(digits, scale))?;
    fit(if negative { -value } else { value }, precision)
}

/// Up to 18 digits that need no rounding.
#[inline]
fn short_decimal(digits: &[u8], scale: u8) -> Option<i128> {
    if digits.len() > 18 || scale > 18 || matches!(digits, [] | [b'.']) {
        return None;
    }
    let (mut value, mut fraction) = (0_i64, None);
    for (index, byte) in digits.iter().enumerate() {
        match byte.wrapping_sub(b'0') {
            digit @ 0..=9 => value = value * 10 + i64::from(digit),
            _ if *byte == b'.' && fraction.is_none() => fraction = Some(digits.len() - index - 1),
            _ => return None,
        }
    }
    let missing = scale.checked_sub(fraction.unwrap_or(0) as u8)?;
    Some(i128::from(value) * i128::from(power(missing) as i64))
}

fn any_decimal(text: &[u8], scale: u8) -> Option<i128> {
    let (mantissa, exponent) = match text.iter().position(|byte| matches!(byte, b'e' | b'E')) {
        Some(at) => (&text[..at], lexical_core::parse::<i16>(&text[at + 1..]).ok()?),
        None => (text, 0),
    };
    let point = mantissa.iter().position(|byte| *byte == b'.').unwrap_or(mantissa.len());
    let digits = mantissa[..point].iter().chain(mantissa.get(point + 1..).unwrap_or_default());
    if matches!(mantissa, [] | [b'.']) || !digits.clone().all(u8::is_ascii_digit) {
        return None;
    }
    let Ok(kept) = usize::try_from(point as i64 + i64::from(exponent) + i64::from(scale)) else {
        return Some(0);
    };
    let mut digits = digits.map(|digit| i128::from(digit - b'0')).chain(std::iter::repeat(0));
    let value = digits
        .by_ref()
        .take(kept)
        .try_fold(0_i128, |value, digit| value.checked_mul(10)?.checked_add(digit))?;
    value.checked_add(i128::from(digits.next() >= Some(5)))
}

/// `true` or `false` in any case.
#[inline]
pub fn boolean(text: &[u8]) -> Option<bool> {
    match text.len() {
        4 if text.eq_ignore_ascii_case(b"true") => Some(true),
        5 if text.eq_ignore_ascii_case(b"false") => Some(false),
        _ => None,
    }
}

/// The unread rest of a date, time or interval.
struct Cursor<'a>(&'a [u8]);

impl Cursor<'_> {
    #[inline]
    fn take(&mut self, byte: u8) -> Option<()> {
        self.0 = self.0.strip_prefix(&[byte])?;
        Some(())
    }

    #[inline]
    fn number(&mut self, most_digits: usize) -> Option<i64> {
        let (mut value, mut length) = (0, 0);
        while length < most_digits
            && let Some(digit @ b'0'..=b'9') = self.0.get(length)
        {
            value = value * 10 + i64::from(digit - b'0');
            length += 1;
        }
        self.0 = &self.0[length..];
        (length > 0).then_some(value)
    }

    #[inline]
    fn after(&mut self, separator: u8, most_digits: usize) -> Option<i64> {
        self.take(separator)?;
        self.number(most_digits)
    }

    #[inline]
    fn date(&mut self) -> Option<i64> {
        let year = self.number(4)?;
        Some(Civil { year, month: self.after(b'-', 2)?, day: self.after(b'-', 2)? }.days())
    }

    /// An optional fraction of a second, in nanoseconds. Finer digits are cut off.
    #[inline]
    fn fraction(&mut self) -> Option<i128> {
        if self.take(b'.').is_none() {
            return Some(0);
        }
        let before = self.0.len();
        let nanos = i128::from(self.number(9)?) * power(9 - (before - self.0.len()) as u8);
        while self.number(1).is_some() {}
        Some(nanos)
    }

    /// A date, then a time if one follows.
    #[inline]
    fn date_time(&mut self) -> Option<i128> {
        let day = midnight(self.date()?);
        let [separator @ (b' ' | b'T'), b'0'..=b'9', ..] = *self.0 else { return Some(day) };
        let minutes = self.after(separator, 2)? * 60 + self.after(b':', 2)?;
        let seconds =
            minutes * 60 + if self.0.starts_with(b":") { self.after(b':', 2)? } else { 0 };
        Some(day + i128::from(seconds) * NANOS_PER_SECOND + self.fraction()?)
    }

    #[inline]
    fn end<T>(&self, value: T) -> Option<T> {
        self.0.is_empty().then_some(value)
    }
}

/// Days since 1970. A time after the date is ignored, and February 30 is March 1 or 2
/// (`org.apache.hadoop.hive.common.type.Date.valueOf`).
#[inline]
pub fn date(text: &[u8]) -> Option<i32> {
    let mut cursor = Cursor(trim(text));
    let days = cursor.date()?;
    matches!(cursor.0, [] | [b' ' | b'T', ..]).then_some(days as i32)
}

/// Nanoseconds since 1970, from a date with an optional time.
#[inline]
pub fn timestamp(text: &[u8]) -> Option<i128> {
    let mut cursor = Cursor(trim(text));
    let nanos = cursor.date_time()?;
    cursor.end(nanos)
}

/// A wall-clock time and the zone that follows it, if any.
pub fn zoned_timestamp(text: &[u8]) -> Option<(i128, Option<Zone>)> {
    let mut cursor = Cursor(trim(text));
    let nanos = cursor.date_time()?;
    match trim(cursor.0) {
        [] => Some((nanos, None)),
        name => Some((nanos, Some(Zone::parse(str::from_utf8(name).ok()?)?))),
    }
}

/// An instant, from a timestamp in the zone that it names or else in `zone`.
pub fn instant(text: &[u8], zone: impl Into<Zone>) -> Option<i128> {
    let (local, named) = zoned_timestamp(text)?;
    Some(named.unwrap_or_else(|| zone.into()).to_instant(local))
}

/// Months, from `[-]years-months`.
pub fn interval_year_month(text: &[u8]) -> Option<i32> {
    let (negative, rest) = split_sign(trim(text));
    let mut cursor = Cursor(rest);
    let months = cursor.number(9)? * 12 + cursor.after(b'-', 2).filter(|months| *months < 12)?;
    cursor.end(if negative { -months } else { months })?.try_into().ok()
}

/// Nanoseconds, from `[-]days hours:minutes:seconds[.fraction]`.
pub fn interval_day_time(text: &[u8]) -> Option<i128> {
    let (negative, rest) = split_sign(trim(text));
    let mut cursor = Cursor(rest);
    let mut seconds = cursor.number(10)?;
    for (separator, limit) in [(b' ', 24), (b':', 60), (b':', 60)] {
        seconds = seconds * limit + cursor.after(separator, 2).filter(|part| *part < limit)?;
    }
    let nanos = i128::from(seconds) * NANOS_PER_SECOND + cursor.fraction()?;
    cursor.end(if negative { -nanos } else { nanos })
}
