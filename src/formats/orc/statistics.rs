//! The bounds that a file keeps of each column, for each stripe and in all.

use std::sync::Arc;

use arrow::array::{ArrayRef, Decimal128Array, Float64Array, Int64Array, StringViewArray};
use arrow::compute::cast;
use orc_rust::proto::{
    BinaryStatistics, BucketStatistics, ColumnStatistics, DateStatistics, DecimalStatistics,
    DoubleStatistics, IntegerStatistics, StringStatistics, TimestampStatistics,
};

use super::schema::digits;
use crate::formats::prune::Bounds;
use crate::types::calendar::{NANOS_PER_DAY, midnight};
use crate::types::{NANOS, Type, parse, print, raw_bytes};

/// The version from which writers order text by its bytes (HIVE-8732).
const SOUND_TEXT: u32 = 1;
/// The version from which the bounds of decimals are right (ORC-517).
pub const SOUND_DECIMALS: u32 = 7;
/// The first day on which the Julian flag makes no difference.
const GREGORIAN_DAY: i64 = -141_427;

/// The bounds of a column in several stripes.
pub fn bounds(
    stripes: &[&ColumnStatistics],
    rows: &[u64],
    ty: &Type,
    version: u32,
    is_julian: bool,
) -> Option<Bounds> {
    let side = |is_max: bool| -> Option<ArrayRef> {
        let each = stripes.iter();
        let is_sound = |day: i64| !is_julian || day >= GREGORIAN_DAY;
        let values: ArrayRef = match ty {
            _ if ty.is_integer() => {
                let of = |it: &&ColumnStatistics| {
                    it.int_statistics
                        .as_ref()
                        .and_then(|it| if is_max { it.maximum } else { it.minimum })
                };
                Arc::new(each.map(of).collect::<Int64Array>())
            }
            Type::Date => {
                let of = |it: &&ColumnStatistics| {
                    it.date_statistics
                        .as_ref()
                        .and_then(|it| if is_max { it.maximum } else { it.minimum })
                };
                Arc::new(
                    each.map(|it| of(it).map(i64::from).filter(|day| is_sound(*day)))
                        .collect::<Int64Array>(),
                )
            }
            Type::Float | Type::Double => {
                let of = |it: &&ColumnStatistics| {
                    it.double_statistics
                        .as_ref()
                        .and_then(|it| if is_max { it.maximum } else { it.minimum })
                };
                Arc::new(
                    each.map(|it| of(it).filter(|value| !value.is_nan())).collect::<Float64Array>(),
                )
            }
            Type::String | Type::Varchar(_) if version >= SOUND_TEXT => {
                let of = |it: &StringStatistics| {
                    if is_max { it.maximum.clone() } else { it.minimum.clone() }
                };
                Arc::new(
                    each.map(|it| of(it.string_statistics.as_ref()?)).collect::<StringViewArray>(),
                )
            }
            Type::Decimal(precision, scale) if version >= SOUND_DECIMALS || *precision > 18 => {
                let of = |it: &DecimalStatistics| {
                    parse::decimal(
                        if is_max { it.maximum() } else { it.minimum() }.as_bytes(),
                        *precision,
                        *scale,
                    )
                };
                Arc::new(
                    each.map(|it| of(it.decimal_statistics.as_ref()?))
                        .collect::<Decimal128Array>()
                        .with_data_type(ty.storage()),
                )
            }
            // Writers disagree about the zone of these, so a day of slack is allowed.
            Type::Timestamp | Type::TimestampLocalTz => {
                let of =
                    |it: &TimestampStatistics| if is_max { it.maximum_utc } else { it.minimum_utc };
                let widen = |millis: i64| {
                    i128::from(millis) * 1_000_000
                        + if is_max { NANOS_PER_DAY } else { -NANOS_PER_DAY }
                };
                let nanos = each.map(|it| {
                    of(it.timestamp_statistics.as_ref()?)
                        .map(widen)
                        .filter(|nanos| !is_julian || *nanos >= midnight(GREGORIAN_DAY))
                });
                Arc::new(nanos.collect::<Decimal128Array>().with_data_type(NANOS))
            }
            _ => return None,
        };
        cast(&values, &ty.storage()).ok()
    };
    let nulls =
        stripes.iter().zip(rows).map(|(stripe, rows)| rows.checked_sub(stripe.number_of_values?));
    Some(Bounds {
        min: side(false)?,
        max: side(true)?,
        ty: ty.clone(),
        null_counts: nulls.collect(),
    })
}

/// One end of a column's values.
#[derive(Clone, PartialEq, PartialOrd)]
pub enum Bound {
    Integer(i128),
    Double(f64),
    Bytes(Vec<u8>),
}

/// What a writer has seen of a column.
#[derive(Clone, Default)]
pub struct Summary {
    pub values: u64,
    pub has_null: bool,
    /// The number of true booleans, or of bytes.
    pub sum: u64,
    /// NaN has no place among the numbers, so it makes the bounds unknown.
    pub has_nan: bool,
    range: Option<(Bound, Bound)>,
}

impl Summary {
    pub fn include(&mut self, range: Option<(Bound, Bound)>) {
        self.range = match (self.range.take(), range) {
            (Some((min, max)), Some((low, high))) => {
                Some((if low < min { low } else { min }, if high > max { high } else { max }))
            }
            (old, new) => old.or(new),
        };
    }

    pub fn merge(&mut self, other: Self) {
        self.values += other.values;
        self.sum += other.sum;
        self.has_null |= other.has_null;
        self.has_nan |= other.has_nan;
        self.include(other.range);
    }

    pub fn message(&self, ty: &Type) -> ColumnStatistics {
        let mut message = ColumnStatistics {
            number_of_values: Some(self.values),
            has_null: Some(self.has_null),
            ..Default::default()
        };
        let sum = Some(self.sum.cast_signed());
        match (ty, &self.range) {
            (Type::Boolean, _) => {
                message.bucket_statistics = Some(BucketStatistics { count: vec![self.sum] })
            }
            (Type::Binary, _) => message.binary_statistics = Some(BinaryStatistics { sum }),
            (_, Some((Bound::Bytes(min), Bound::Bytes(max)))) => {
                let [minimum, maximum] =
                    [min, max].map(|bytes| Some(raw_bytes::decode(bytes).into_owned()));
                message.string_statistics =
                    Some(StringStatistics { minimum, maximum, sum, ..Default::default() });
            }
            (_, Some((Bound::Double(min), Bound::Double(max)))) if !self.has_nan => {
                message.double_statistics =
                    Some(DoubleStatistics { minimum: Some(*min), maximum: Some(*max), sum: None });
            }
            (_, Some((Bound::Integer(min), Bound::Integer(max)))) => {
                integer_bounds(&mut message, ty, *min, *max)
            }
            _ => {}
        }
        message
    }
}

fn integer_bounds(message: &mut ColumnStatistics, ty: &Type, min: i128, max: i128) {
    match ty {
        Type::Date => {
            message.date_statistics =
                Some(DateStatistics { minimum: Some(min as i32), maximum: Some(max as i32) })
        }
        Type::Decimal(..) | Type::IntervalDayTime => {
            let [minimum, maximum] = [min, max].map(|value| {
                let mut text = Vec::new();
                print::decimal(value, digits(ty).1, &mut text);
                String::from_utf8(text).ok()
            });
            message.decimal_statistics = Some(DecimalStatistics { minimum, maximum, sum: None });
        }
        Type::Timestamp | Type::TimestampLocalTz => {
            let [minimum_utc, maximum_utc] =
                [min, max + 999_999].map(|nanos| Some(nanos.div_euclid(1_000_000) as i64));
            message.timestamp_statistics =
                Some(TimestampStatistics { minimum_utc, maximum_utc, ..Default::default() });
        }
        _ => {
            message.int_statistics = Some(IntegerStatistics {
                minimum: Some(min as i64),
                maximum: Some(max as i64),
                sum: None,
            })
        }
    }
}
