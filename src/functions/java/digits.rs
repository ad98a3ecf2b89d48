//! A number as decimal digits, for the formatters that round them.

use crate::types::print;

/// The magnitude `0.digits × 10^point`, without leading or trailing zeros.
#[derive(Clone)]
pub struct Digits {
    pub is_negative: bool,
    digits: Vec<u8>,
    pub point: i64,
}

impl Digits {
    pub fn of_decimal(value: i128, scale: u8) -> Self {
        let mut text = Vec::new();
        print::integer(value.unsigned_abs(), &mut text);
        Self::new(value < 0, &text, text.len() as i64 - i64::from(scale))
    }

    /// The shortest digits that give this finite double back.
    pub fn of_double(value: f64) -> Self {
        Self::of_scientific(value, &format!("{value:e}"))
    }

    /// The digits of the binary value itself, as far as they can decide a rounding.
    pub fn of_exact_double(value: f64) -> Self {
        let shortest = Self::of_double(value);
        if shortest.digits.last() == Some(&5) && shortest.digits.len() < 16 && shortest.point < 16 {
            Self::of_scientific(value, &format!("{value:.40e}"))
        } else {
            shortest
        }
    }

    fn of_scientific(value: f64, text: &str) -> Self {
        let (mantissa, exponent) = text.split_once('e').unwrap_or_default();
        Self::new(value.is_sign_negative(), mantissa.as_bytes(), exponent.parse().unwrap_or(0) + 1)
    }

    fn new(is_negative: bool, text: &[u8], point: i64) -> Self {
        let digits = text.iter().filter(|byte| byte.is_ascii_digit()).map(|byte| byte - b'0');
        Self { is_negative, digits: digits.collect(), point }.trimmed()
    }

    fn trimmed(mut self) -> Self {
        while self.digits.pop_if(|digit| *digit == 0).is_some() {}
        Self { point: if self.digits.is_empty() { 1 } else { self.point }, ..self }
    }

    /// Rounds to `places` after the point. A half goes up, or to the even neighbour.
    pub fn round(mut self, places: i64, half_even: bool) -> Self {
        let kept = self.point + places;
        let is_half = kept + 1 == self.digits.len() as i64 && self.at(kept) == 5;
        let goes_up =
            self.at(kept) >= 5 && !(half_even && is_half && self.at(kept - 1).is_multiple_of(2));
        self.digits.truncate(kept.max(0) as usize);
        if goes_up {
            while self.digits.pop_if(|digit| *digit == 9).is_some() {}
            match self.digits.last_mut() {
                Some(last) => *last += 1,
                None => (self.digits, self.point) = (vec![1], self.point + 1),
            }
        }
        self.trimmed()
    }

    fn at(&self, index: i64) -> u8 {
        usize::try_from(index).ok().and_then(|index| self.digits.get(index)).copied().unwrap_or(0)
    }

    /// The number of digits after the point.
    pub fn places(&self) -> i64 {
        (self.digits.len() as i64 - self.point).max(0)
    }

    /// Writes the magnitude with at least `whole` digits before the point, in groups of `group`
    /// if that is not 0, and exactly `places` after it.
    pub fn write(&self, whole: i64, group: i64, places: i64, out: &mut String) {
        let needed = if self.digits.is_empty() { 0 } else { self.point };
        for power in (-places..whole.max(needed).max(i64::from(places == 0))).rev() {
            out.extend((power == -1).then_some('.'));
            out.push(char::from(b'0' + self.at(self.point - 1 - power)));
            out.extend((power > 0 && group > 0 && power % group == 0).then_some(','));
        }
    }
}
