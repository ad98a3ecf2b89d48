//! Doubles as integers of the same order, in which NaN is largest and -0.0 is just below 0.0.

#[inline(always)]
pub fn of(value: f64) -> i64 {
    flip_negative(if value.is_nan() { f64::NAN } else { value }.to_bits().cast_signed())
}

/// The same, but with the two zeros equal, as Hive sorts them.
#[inline(always)]
pub fn for_sorting(value: f64) -> i64 {
    of(value + 0.0)
}

#[inline(always)]
pub fn value(ordered: i64) -> f64 {
    f64::from_bits(flip_negative(ordered).cast_unsigned())
}

#[inline(always)]
fn flip_negative(bits: i64) -> i64 {
    bits ^ ((bits >> 63).cast_unsigned() >> 1).cast_signed()
}
