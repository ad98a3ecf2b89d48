//! Rounding. A double is rounded by its decimal digits, as Hive does through `BigDecimal`.

use crate::error::Result;
use crate::functions::call::Call;
use crate::functions::registry::family;
use crate::functions::{cast, constant};
use crate::types::decimal::{self, MAX_PRECISION};
use crate::types::{Type, Typed};

family!("Rounding", Scalar {
    "round", "round(x[, digits])", "x rounded half up to a number of digits after the point, or before it if negative."
        => |call| round(call, Mode::HalfUp);
    "bround", "bround(x[, digits])", "As `round`, but a half goes to the even neighbour." => |call| round(call, Mode::HalfEven);
    "floor", "floor(x)", "The nearest integer at or below x: a BIGINT unless x is a decimal." => |call| whole(call, Mode::Floor);
    "ceil" | "ceiling", "ceil(x)", "The nearest integer at or above x." => |call| whole(call, Mode::Ceiling);
    "trunc", "trunc(x[, digits]), trunc(date, unit)", "x cut after a number of digits, or the first day of the date's `MM`, `Q` or `YY`, as text."
        => |call| if call.ty(0).is_numeric() { round(call, Mode::Down) } else { super::date::truncate(call) };
});

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    HalfUp,
    HalfEven,
    Down,
    Floor,
    Ceiling,
}

impl Mode {
    /// `value` without its last `dropped` digits.
    #[inline]
    fn shorten(self, value: i128, dropped: u32) -> i128 {
        let unit = decimal::POWERS.get(dropped as usize).copied().unwrap_or(i128::MAX);
        let size =
            decimal::divide_unsigned(value.unsigned_abs(), unit.unsigned_abs()).cast_signed();
        let quotient = if value < 0 { -size } else { size };
        let rest = value - quotient * unit;
        let half = (rest.unsigned_abs() * 2).cmp(&unit.unsigned_abs());
        let goes_out = match self {
            Self::HalfUp => half.is_ge() && dropped <= MAX_PRECISION.into(),
            Self::HalfEven => {
                (half.is_gt() || half.is_eq() && quotient % 2 != 0)
                    && dropped <= MAX_PRECISION.into()
            }
            Self::Down => false,
            Self::Floor => rest < 0,
            Self::Ceiling => rest > 0,
        };
        quotient + if goes_out { value.signum() } else { 0 }
    }

    /// Rounds a value of scale `from` at `digits`, and gives it the scale `to`.
    #[inline]
    fn round(self, value: i128, from: u8, digits: i32, to: u8) -> Option<i128> {
        let digits = digits.clamp(-100, from.into());
        match self.shorten(value, i32::from(from).abs_diff(digits)) {
            0 => Some(0),
            kept => {
                kept.checked_mul(*decimal::POWERS.get(i32::from(to).abs_diff(digits) as usize)?)
            }
        }
    }

    fn round_double(self, value: f64, digits: i32) -> f64 {
        // Away from a boundary, the binary value and its digits round alike.
        if let Ok(digits @ 0..=15) = u8::try_from(digits) {
            let unit = decimal::power(digits) as f64;
            let scaled = value * unit;
            if self != Self::Down
                && scaled.abs() < 1e12
                && (scaled.fract().abs() - 0.5).abs() > 1e-3
            {
                return scaled.round() / unit + 0.0;
            }
        }
        let Some((significand, scale)) = shortest_digits(value) else { return value };
        let digits = digits.clamp(-400, scale);
        format!("{}e{}", self.shorten(significand, scale.abs_diff(digits)), -digits)
            .parse()
            .unwrap_or(value)
    }
}

/// The shortest digits of a finite double, and how many of them follow the point.
fn shortest_digits(value: f64) -> Option<(i128, i32)> {
    let text = format!("{value:e}");
    let (mantissa, exponent) = text.split_once('e')?;
    let fraction = mantissa.split_once('.').map_or(0, |(_, fraction)| fraction.len());
    Some((mantissa.replace('.', "").parse().ok()?, fraction as i32 - exponent.parse::<i32>().ok()?))
}

fn round(call: Call, mode: Mode) -> Result<Typed> {
    let mut call = call.or_default(1, constant::int(0)).arity(2..=2)?.convert(1, &Type::Int)?;
    if mode == Mode::Down {
        // `GenericUDFTrunc` takes NULL digits for none.
        call.args[1] = call.apply("coalesce", [call.arg(1), constant::int(0)])?;
    }
    let (ty, context) = (call.ty(0).clone(), call.context);
    match ty {
        Type::Decimal(precision, from) => {
            // The scale is the number of digits asked for, if that is known.
            let asked = call
                .literal_integer(1)
                .map_or(from, |digits| digits.clamp(0, MAX_PRECISION.into()) as u8);
            let to = if mode == Mode::Down {
                asked.min(from)
            } else {
                asked.min(MAX_PRECISION - (precision - from))
            };
            let carries = call.literal_integer(1).is_none_or(|digits| digits < from.into());
            let precision = (precision - from + u8::from(carries) + to).clamp(1, MAX_PRECISION);
            call.wide(Type::Decimal(precision, to), move |row| {
                decimal::fit(mode.round(row.wide(0), from, row.int(1), to)?, precision)
            })
        }
        _ if ty.is_integer() => {
            let call = call.convert(0, &Type::BigInt)?;
            cast(
                call.bigint(move |row| {
                    Some(mode.round(row.bigint(0).into(), 0, row.int(1), 0)? as i64)
                })?,
                &ty,
                context,
            )
        }
        _ => {
            let rounded = call
                .convert(0, &Type::Double)?
                .double(move |row| mode.round_double(row.double(0), row.int(1)))?;
            if ty == Type::Float { cast(rounded, &ty, context) } else { Ok(rounded) }
        }
    }
}

fn whole(call: Call, mode: Mode) -> Result<Typed> {
    match *call.ty(0) {
        Type::Decimal(precision, scale) => {
            let ty = Type::Decimal((precision - scale + 1).min(MAX_PRECISION), 0);
            call.arity(1..=1)?.wide(ty, move |row| mode.shorten(row.wide(0), scale.into()))
        }
        ref ty if ty.is_integer() => Ok(call.takes(&[Type::BigInt])?.arg(0)),
        _ => {
            let round = if mode == Mode::Floor { f64::floor } else { f64::ceil };
            call.takes(&[Type::Double])?.bigint(move |row| round(row.double(0)) as i64)
        }
    }
}
