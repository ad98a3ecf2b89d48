//! Arithmetic on numbers, dates and intervals. Integers wrap around, as in Java.

use std::cell::Cell;

use arrow::datatypes::{Decimal128Type, Float64Type, Int32Type, i256};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, Operator, binary_expr};

use crate::bail;
use crate::error::Result;
use crate::functions::call::Call;
use crate::functions::registry::family;
use crate::functions::{cast, constant};
use crate::types::calendar::{Civil, Zone, day_of, midnight};
use crate::types::decimal::{self, MAX_PRECISION};
use crate::types::{Type, Typed, common_type};

family!("Arithmetic", Scalar {
    "+", "a + b", "The sum of two numbers, or a date or timestamp moved by an interval."
        => |call| add(call, Operator::Plus);
    "-", "a - b", "The difference. Two dates or timestamps give a day-time interval."
        => |call| add(call, Operator::Minus);
    "*", "a * b", "The product of two numbers, or of an interval and a number." => multiply;
    "/", "a / b", "The quotient, a DOUBLE unless a side is DECIMAL; NULL if b is 0." => divide;
    "%" | "mod", "a % b", "The remainder, with the sign of a; NULL if b is 0." => |call| remainder(call, false);
    "pmod", "pmod(a, b)", "The remainder, with the sign of b." => |call| remainder(call, true);
    "div", "a DIV b", "The BIGINT part of the quotient; an error if b is 0." => integer_divide;
    "negative", "-a", "The number or interval with its sign changed." => negative;
    "positive", "+a", "The number or interval itself." => |call| Ok(signed(call)?.arg(0));
    "&", "a & b", "Bitwise AND." => |call| bitwise(call, Operator::BitwiseAnd);
    "|", "a | b", "Bitwise OR." => |call| bitwise(call, Operator::BitwiseOr);
    "^", "a ^ b", "Bitwise XOR." => |call| bitwise(call, Operator::BitwiseXor);
    "~", "~a", "Bitwise NOT." => |call| {
        let minus_one = cast(constant::int(-1), call.ty(0), call.context)?;
        bitwise(call.arity(1..=1)?.or_default(1, minus_one), Operator::BitwiseXor)
    };
    "shiftleft", "shiftleft(a, n)", "a shifted left by n bits."
        => |call| shift(call, i32::wrapping_shl, i64::wrapping_shl);
    "shiftright", "shiftright(a, n)", "a shifted right by n bits, keeping its sign."
        => |call| shift(call, i32::wrapping_shr, i64::wrapping_shr);
    "shiftrightunsigned", "shiftrightunsigned(a, n)", "a shifted right by n bits, filled with zeros."
        => |call| shift(
            call,
            |a, n| a.cast_unsigned().wrapping_shr(n).cast_signed(),
            |a, n| a.cast_unsigned().wrapping_shr(n).cast_signed(),
        );
});

/// Makes both arguments numbers and returns the type that they meet in. Text counts as DOUBLE.
fn numbers(call: Call) -> Result<(Call, Type)> {
    let number = |ty: &Type| if ty.is_text() { Type::Double } else { ty.clone() };
    match common_type(&number(call.ty(0)), &number(call.ty(1))).filter(|_| call.args.len() == 2) {
        Some(Type::Void) => Ok((call, Type::Double)),
        Some(ty) if ty.is_numeric() => Ok((call, ty)),
        _ => Err(call.mismatch()),
    }
}

fn native(call: Call, ty: Type, operator: Operator) -> Result<Typed> {
    let mut call = call.convert_from(0, &ty)?;
    let (b, a) = (call.args.remove(1), call.args.remove(0));
    Ok(Typed::new(binary_expr(a.expr, operator, b.expr), ty))
}

/// Precision and scale.
type Digits = (u8, u8);

/// Makes both arguments decimals. A literal has only as many digits as its value needs.
fn decimals(mut call: Call) -> Result<(Call, [Digits; 2])> {
    let mut digits = [(1, 0); 2];
    for (index, digits) in digits.iter_mut().enumerate() {
        let (precision, scale) = call.ty(index).exact_digits().unwrap_or(*digits);
        call = call.convert(index, &Type::Decimal(precision, scale))?;
        if constant::is_literal(&call.args[index]) {
            call.args[index] = constant::narrow_constant(call.arg(index));
        }
        *digits = call.ty(index).exact_digits().unwrap_or(*digits);
    }
    Ok((call, digits))
}

/// Gives up digits of the fraction, down to six, to stay within 38 (`GenericUDFBaseNumeric`).
fn bounded(whole: u8, scale: u8) -> Digits {
    let room = MAX_PRECISION.saturating_sub(whole).max(scale.min(6));
    ((whole + scale).min(MAX_PRECISION), scale.min(room))
}

/// Ends a decimal operation whose exact result has `scale` and may not fit 38 digits. `narrow`
/// computes it unless 128 bits overflow.
fn rounded(
    call: Call,
    (whole, scale): Digits,
    narrow: impl Fn(i128, i128) -> Option<i128> + Send + Sync + 'static,
    wide: impl Fn(i256, i256) -> i256 + Send + Sync + 'static,
) -> Result<Typed> {
    let (precision, kept) = bounded(whole, scale);
    let (dropped, unit) = (scale - kept, decimal::wide_power(scale - kept));
    call.kernel(Type::Decimal(precision, kept), move |batch| {
        // Real values are far below their types' limits, so first try as if nothing can overflow.
        if dropped == 0 {
            let all_fit = Cell::new(true);
            let exact = batch.zip::<Decimal128Type>(|a, b| {
                narrow(a, b).and_then(|exact| decimal::fit(exact, precision)).unwrap_or_else(|| {
                    all_fit.set(false);
                    0
                })
            });
            if all_fit.get() {
                return Ok(exact);
            }
        }
        batch.map::<Decimal128Type>(|row| {
            let (a, b) = (row.wide(0), row.wide(1));
            let value = match narrow(a, b) {
                Some(exact) if dropped <= MAX_PRECISION => {
                    Some(decimal::divide(exact, decimal::power(dropped)))
                }
                _ => decimal::divide_wide(wide(i256::from_i128(a), i256::from_i128(b)), unit),
            };
            Ok(value.and_then(|value| decimal::fit(value, precision)))
        })
    })
}

/// A product that is one machine multiplication when both sides are small.
#[inline]
fn times(a: i128, b: i128) -> Option<i128> {
    match (i64::try_from(a), i64::try_from(b)) {
        (Ok(a), Ok(b)) => Some(i128::from(a) * i128::from(b)),
        _ => a.checked_mul(b),
    }
}

fn add(call: Call, operator: Operator) -> Result<Typed> {
    if call.args.iter().any(|arg| arg.ty.is_time() || arg.ty.is_interval()) {
        return add_time(call.arity(2..=2)?, operator);
    }
    let (call, ty) = numbers(call)?;
    if !matches!(ty, Type::Decimal(..)) {
        return native(call, ty, operator);
    }
    let (call, [(p1, s1), (p2, s2)]) = decimals(call)?;
    let (whole, scale) = ((p1 - s1).max(p2 - s2) + 1, s1.max(s2));
    let sign = if operator == Operator::Minus { -1 } else { 1 };
    let (left, right) = (decimal::power(scale - s1), sign * decimal::power(scale - s2));
    if whole + scale <= MAX_PRECISION {
        let ty = Type::Decimal(whole + scale, scale);
        // A side with the scale of the result needs no cast, since only its type would change.
        let unaligned = [s1, s2].into_iter().enumerate().filter(|(_, own)| *own < scale);
        let call = call.convert_each(unaligned.map(|(side, _)| side), &ty)?;
        return call.kernel(ty, move |batch| {
            Ok(if sign < 0 {
                batch.zip::<Decimal128Type>(i128::wrapping_sub)
            } else {
                batch.zip::<Decimal128Type>(i128::wrapping_add)
            })
        });
    }
    rounded(
        call,
        (whole, scale),
        move |a, b| times(a, left)?.checked_add(times(b, right)?),
        move |a, b| a * i256::from_i128(left) + b * i256::from_i128(right),
    )
}

fn multiply(mut call: Call) -> Result<Typed> {
    if call.ty(1).is_interval() {
        call.args.reverse();
    }
    if call.ty(0).is_interval() {
        return scale_interval(call, false);
    }
    let (call, ty) = numbers(call)?;
    if !matches!(ty, Type::Decimal(..)) {
        return native(call, ty, Operator::Multiply);
    }
    let (call, [(p1, s1), (p2, s2)]) = decimals(call)?;
    let (precision, scale) = (p1 + p2 + 1, s1 + s2);
    if precision <= MAX_PRECISION {
        let ty = Type::Decimal(precision, scale);
        return call.kernel(ty, |batch| Ok(batch.zip::<Decimal128Type>(i128::wrapping_mul)));
    }
    rounded(call, (precision - scale, scale), times, i256::wrapping_mul)
}

fn divide(call: Call) -> Result<Typed> {
    if call.ty(0).is_interval() {
        return scale_interval(call, true);
    }
    let (call, ty) = numbers(call)?;
    let integers_are_exact = call.context.settings.get("hive.compat") == Some("latest");
    if !(matches!(ty, Type::Decimal(..)) || (ty.is_integer() && integers_are_exact)) {
        let call = call.convert_from(0, &Type::Double)?;
        if matches!(call.literal(1), Some(ScalarValue::Float64(Some(b))) if *b != 0.0) {
            return native(call, Type::Double, Operator::Divide);
        }
        return call.double(|row| (row.double(1) != 0.0).then(|| row.double(0) / row.double(1)));
    }
    let (call, [(p1, s1), (p2, s2)]) = decimals(call)?;
    let (precision, scale) = bounded(p1 - s1 + s2, (s1 + p2 + 1).max(6));
    // The quotient's scale is never so small that this is negative.
    let shift = scale + s2 - s1;
    let (factor, wide_factor) =
        (decimal::POWERS.get(usize::from(shift)), decimal::wide_power(shift));
    call.wide(Type::Decimal(precision, scale), move |row| {
        let (a, b) = (row.wide(0), Some(row.wide(1)).filter(|b| *b != 0)?);
        let quotient = match factor.and_then(|factor| times(a, *factor)) {
            Some(a) => decimal::divide(a, b),
            None => decimal::divide_wide(
                i256::from_i128(a).checked_mul(wide_factor)?,
                i256::from_i128(b),
            )?,
        };
        decimal::fit(quotient, precision)
    })
}

fn remainder(call: Call, is_positive: bool) -> Result<Typed> {
    let (call, ty) = numbers(call)?;
    let context = call.context;
    let result = if ty.is_integer() {
        // `GenericUDFPosMod` computes (a % b + b) % b, and lets the sum overflow.
        let is_long = ty == Type::BigInt;
        let wrap = move |sum: i64| if is_long { sum } else { i64::from(sum as i32) };
        call.convert_from(0, &Type::BigInt)?.bigint(move |row| {
            let b = Some(row.bigint(1)).filter(|b| *b != 0)?;
            let rest = row.bigint(0).wrapping_rem(b);
            Some(if is_positive { wrap(rest.wrapping_add(b)).wrapping_rem(b) } else { rest })
        })?
    } else if let Type::Decimal(..) = ty {
        return decimal_remainder(call, is_positive);
    } else {
        call.convert_from(0, &ty)?.convert_from(0, &Type::Double)?.map::<Float64Type, _>(
            Type::Double,
            move |row| {
                let b = Some(row.double(1)).filter(|b| *b != 0.0)?;
                Some(if is_positive { (row.double(0) % b + b) % b } else { row.double(0) % b })
            },
        )?
    };
    cast(result, &ty, context)
}

fn decimal_remainder(call: Call, is_positive: bool) -> Result<Typed> {
    let (call, [(p1, s1), (p2, s2)]) = decimals(call)?;
    let (whole, scale) = (if is_positive { p2 - s2 } else { (p1 - s1).min(p2 - s2) }, s1.max(s2));
    let precision = (whole + scale).clamp(1, MAX_PRECISION);
    let (left, right) = (decimal::wide_power(scale - s1), decimal::wide_power(scale - s2));
    call.wide(Type::Decimal(precision, scale), move |row| {
        let (a, b) = (i256::from_i128(row.wide(0)) * left, i256::from_i128(row.wide(1)) * right);
        let rest = a.checked_rem(b)?;
        decimal::fit(if is_positive { (rest + b) % b } else { rest }.to_i128()?, precision)
    })
}

fn integer_divide(call: Call) -> Result<Typed> {
    let (call, ty) = numbers(call)?;
    if !ty.is_integer() {
        let context = call.context;
        return cast(call.apply("/", [call.arg(0), call.arg(1)])?, &Type::BigInt, context);
    }
    call.convert_from(0, &Type::BigInt)?.bigint(|row| -> Result<Option<i64>> {
        match row.bigint(1) {
            0 => bail!(DivisionByZero, "division by zero in DIV"),
            divisor => Ok(Some(row.bigint(0).wrapping_div(divisor))),
        }
    })
}

/// Requires one number or interval.
fn signed(call: Call) -> Result<Call> {
    let call = call.arity(1..=1)?;
    if call.ty(0).is_numeric() || call.ty(0).is_interval() {
        Ok(call)
    } else {
        call.takes(&[Type::Double])
    }
}

fn negative(call: Call) -> Result<Typed> {
    let mut call = signed(call)?;
    let ty = call.ty(0).clone();
    if ty.is_integer() {
        // DataFusion's negation fails on the smallest value, where Java's wraps.
        call.args.insert(0, constant::int(0));
        return native(call, ty, Operator::Minus);
    }
    Ok(Typed::new(Expr::Negative(Box::new(call.args.remove(0).expr)), ty))
}

fn bitwise(call: Call, operator: Operator) -> Result<Typed> {
    match call.arity(2..=2)?.unify(0..2)? {
        (_, Type::Void) => constant::null(Type::Int),
        (call, ty) if ty.is_integer() => native(call, ty, operator),
        (call, _) => Err(call.mismatch()),
    }
}

fn shift(call: Call, int: fn(i32, u32) -> i32, long: fn(i64, u32) -> i64) -> Result<Typed> {
    if *call.ty(0) == Type::BigInt {
        let call = call.takes(&[Type::BigInt, Type::Int])?;
        return call.bigint(move |row| long(row.bigint(0), row.int(1).cast_unsigned()));
    }
    call.takes(&[Type::Int, Type::Int])?.int(move |row| int(row.int(0), row.int(1).cast_unsigned()))
}

fn scale_interval(call: Call, divides: bool) -> Result<Typed> {
    let ty = call.ty(0).clone();
    let call = call.takes(&[ty.clone(), Type::Decimal(MAX_PRECISION, 18)])?;
    let scaled = move |length: i128, factor: i128| {
        let (factor, one) = (i256::from_i128(factor), decimal::wide_power(18));
        let (top, bottom) = if divides { (one, factor) } else { (factor, one) };
        decimal::fit(decimal::divide_wide(i256::from_i128(length) * top, bottom)?, 25)
    };
    if ty == Type::IntervalDayTime {
        return call.wide(ty, move |row| scaled(row.wide(0), row.wide(1)));
    }
    call.map::<Int32Type, _>(ty, move |row| {
        i32::try_from(scaled(row.int(0).into(), row.wide(1))?).ok()
    })
}

/// `+` and `-` with a date, a timestamp or an interval on some side.
fn add_time(mut call: Call, operator: Operator) -> Result<Typed> {
    use Type::{Date, IntervalDayTime, IntervalYearMonth, Timestamp, TimestampLocalTz, Void};
    if operator == Operator::Plus && call.ty(1).is_time() {
        call.args.reverse();
    }
    let sign: i32 = if operator == Operator::Minus { -1 } else { 1 };
    let moment = if *call.ty(0) == TimestampLocalTz { TimestampLocalTz } else { Timestamp };
    let plus_months = move |days: i64, months: i32| {
        Civil::from_days(days).plus_months(i64::from(sign) * i64::from(months)).days()
    };
    let plus_nanos = move |call: Call, ty| {
        call.wide(ty, move |row| row.wide(0) + i128::from(sign) * row.wide(1))
    };
    match (call.ty(0).clone(), call.ty(1).clone()) {
        (Void, ty) | (ty, Void) => constant::null(ty),
        (IntervalYearMonth, IntervalYearMonth) => native(call, IntervalYearMonth, operator),
        (IntervalDayTime, IntervalDayTime) => plus_nanos(call, IntervalDayTime),
        (Date, IntervalYearMonth) => {
            call.date(move |row| i32::try_from(plus_months(row.int(0).into(), row.int(1))).ok())
        }
        (Date, days) if days.is_integer() => {
            call.apply(if sign < 0 { "date_sub" } else { "date_add" }, [call.arg(0), call.arg(1)])
        }
        (_, IntervalYearMonth) => {
            let zone = if moment == Timestamp { Zone::UTC } else { call.context.zone.into() };
            call.convert(0, &moment)?.wide(moment, move |row| {
                let local = zone.to_local(row.wide(0));
                let day = day_of(local);
                zone.to_instant(local + midnight(plus_months(day, row.int(1)) - day))
            })
        }
        (_, IntervalDayTime) => plus_nanos(call.convert(0, &moment)?, moment),
        _ if sign < 0 => plus_nanos(call.convert_from(0, &moment)?, IntervalDayTime),
        _ => Err(call.mismatch()),
    }
}
