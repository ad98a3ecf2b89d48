//! Mathematics. Java takes its arc functions from fdlibm, which `libm` matches to the last bit.

use std::f64::consts;

use parking_lot::Mutex;

use crate::bail;
use crate::error::Result;
use crate::functions::call::Call;
use crate::functions::constant;
use crate::functions::registry::family;
use crate::types::Type::{BigInt, Double, Int};
use crate::types::{Type, Typed};

family!("Mathematics", Scalar {
    "abs", "abs(x)", "The absolute value." => abs;
    "sign", "sign(x)", "-1, 0 or 1: an INT for a decimal, else a DOUBLE." => |call| match call.ty(0) {
        Type::Decimal(..) => call.arity(1..=1)?.int(|row| row.wide(0).signum() as i32),
        _ => real(call, |x| if x == 0.0 || x.is_nan() { 0.0 } else { x.signum() }),
    };
    "sqrt", "sqrt(x)", "The square root; NULL if x is negative."
        => |call| call.takes(&[Double])?.double(|row| (row.double(0) >= 0.0 || row.double(0).is_nan()).then(|| row.double(0).sqrt()));
    "cbrt", "cbrt(x)", "The cube root." => |call| real(call, f64::cbrt);
    "power" | "pow", "power(x, y)", "x to the power y." => |call| call.takes(&[Double, Double])?.double(|row| row.double(0).powf(row.double(1)));
    "exp", "exp(x)", "e to the power x." => |call| real(call, f64::exp);
    "ln", "ln(x)", "The natural logarithm. Logarithms are NULL unless x is positive." => |call| logarithm(call, f64::ln);
    "log10", "log10(x)", "The logarithm to base 10." => |call| logarithm(call, f64::log10);
    "log2", "log2(x)", "The logarithm to base 2." => |call| logarithm(call, |x| x.ln() / consts::LN_2);
    "log", "log([base, ]x)", "The logarithm to a base above 1, or the natural one." => |call| match call.args.len() {
        1 => logarithm(call, f64::ln),
        _ => call.takes(&[Double, Double])?.double(|row| {
            let (base, x) = (row.double(0), row.double(1));
            (base > 1.0 && x > 0.0).then(|| x.ln() / base.ln())
        }),
    };
    "sin", "sin(x)", "The sine of x radians." => |call| real(call, f64::sin);
    "cos", "cos(x)", "The cosine." => |call| real(call, f64::cos);
    "tan", "tan(x)", "The tangent." => |call| real(call, f64::tan);
    "cot", "cot(x)", "The cotangent." => |call| real(call, |x| x.tan().recip());
    "asin", "asin(x)", "The arc sine; NULL unless x is from -1 to 1." => |call| arc(call, libm::asin);
    "acos", "acos(x)", "The arc cosine, likewise." => |call| arc(call, libm::acos);
    "atan", "atan(x)", "The arc tangent." => |call| real(call, libm::atan);
    "atan2", "atan2(y, x)", "The angle of the point (x, y)."
        => |call| call.takes(&[Double, Double])?.double(|row| row.double(0).atan2(row.double(1)));
    "degrees", "degrees(x)", "Radians as degrees." => |call| real(call, |x| x * 180.0 / consts::PI);
    "radians", "radians(x)", "Degrees as radians." => |call| real(call, |x| x / 180.0 * consts::PI);
    "pi", "pi()", "The number π." => |call| call.arity(0..=0).map(|_| constant::double(consts::PI));
    "e", "e()", "Euler's number." => |call| call.arity(0..=0).map(|_| constant::double(consts::E));
    "factorial", "factorial(n)", "n! as a BIGINT; NULL unless n is from 0 to 20."
        => |call| call.takes(&[Int])?.bigint(|row| (0..=20).contains(&row.int(0)).then(|| (1..=i64::from(row.int(0))).product::<i64>()));
    "rand" | "random", "rand([seed])", "A random number from 0 up to 1. A seed gives Java's sequence." => rand;
    "bin", "bin(n)", "The integer in binary digits." => |call| call.takes(&[BigInt])?.text(|row, out| *out += &format!("{:b}", row.bigint(0)));
    "conv", "conv(digits, from_base, to_base)", "The 64-bit number in another base, from 2 to 36; signed if to_base is negative."
        => |call| call.takes(&[Type::String, Int, Int])?.text(|row, out| convert_base(row.text(0), row.int(1), row.int(2), out));
    "width_bucket", "width_bucket(x, low, high, n)", "Which of n equal buckets x falls in: 0 below them and n + 1 above." => width_bucket;
});

fn real(call: Call, function: fn(f64) -> f64) -> Result<Typed> {
    call.takes(&[Double])?.double(move |row| function(row.double(0)))
}

fn arc(call: Call, function: fn(f64) -> f64) -> Result<Typed> {
    call.takes(&[Double])?
        .double(move |row| Some(function(row.double(0))).filter(|angle| !angle.is_nan()))
}

fn logarithm(call: Call, function: fn(f64) -> f64) -> Result<Typed> {
    call.takes(&[Double])?.double(move |row| {
        (row.double(0) > 0.0 || row.double(0).is_nan()).then(|| function(row.double(0)))
    })
}

fn abs(call: Call) -> Result<Typed> {
    match call.ty(0).clone() {
        BigInt => call.takes(&[BigInt])?.bigint(|row| row.bigint(0).wrapping_abs()),
        ty if ty.is_integer() => call.takes(&[Int])?.int(|row| row.int(0).wrapping_abs()),
        ty @ Type::Decimal(..) => call.arity(1..=1)?.wide(ty, |row| row.wide(0).abs()),
        _ => real(call, f64::abs),
    }
}

fn rand(call: Call) -> Result<Typed> {
    if call.args.is_empty() {
        return call.volatile().double(|_| rand::random::<f64>());
    }
    // `java.util.Random`, seeded by the first row.
    const MULTIPLIER: u64 = 0x5_DEEC_E66D;
    let call = call.takes(&[BigInt])?;
    let seed = call.apply("coalesce", [call.arg(0), constant::int(0)])?;
    let state = Mutex::new(None);
    call.step(vec![seed]).stateful().double(move |row| {
        let mut state = state.lock();
        let state = state.get_or_insert(row.bigint(0).cast_unsigned() ^ MULTIPLIER);
        let mut next = |bits: u32| {
            *state = state.wrapping_mul(MULTIPLIER).wrapping_add(11) & ((1 << 48) - 1);
            *state >> (48 - bits)
        };
        ((next(26) << 27) + next(27)) as f64 / (1_u64 << 53) as f64
    })
}

/// `UDFConv`: reads digits up to the first invalid one, and saturates at 64 bits.
fn convert_base(text: &str, from: i32, to: i32, out: &mut String) -> Option<()> {
    let valid = |base: i64| u32::try_from(base).ok().filter(|base| (2..=36).contains(base));
    let (from, radix) = (valid(from.into())?, valid(i64::from(to).abs())?);
    let digits = text.strip_prefix('-');
    let mut is_negative = digits.is_some();
    let digits = digits.unwrap_or(text).chars().map_while(|digit| digit.to_digit(from));
    let mut value = digits
        .fold(0_u64, |value, digit| value.saturating_mul(from.into()).saturating_add(digit.into()));
    if to > 0 && is_negative {
        value = if value.cast_signed() < 0 { u64::MAX } else { value.wrapping_neg() };
    } else if to < 0 && value.cast_signed() < 0 {
        (value, is_negative) = (value.wrapping_neg(), true);
    }
    out.extend((is_negative && to < 0).then_some('-'));
    *out += &num_bigint::BigUint::from(value).to_str_radix(radix).to_uppercase();
    Some(())
}

fn width_bucket(call: Call) -> Result<Typed> {
    let (call, ty) = call.arity(4..=4)?.convert(3, &Int)?.unify(0..3)?;
    // Decimals of one scale count as whole numbers, so that a value on a boundary stays on it.
    let is_decimal = matches!(ty, Type::Decimal(..));
    let call = if is_decimal { call } else { call.convert_each(0..3, &Double)? };
    call.int(move |row| {
        let [x, low, high] =
            [0, 1, 2].map(|arg| if is_decimal { row.wide(arg) as f64 } else { row.double(arg) });
        let count = row.int(3);
        if count < 1 || low == high {
            bail!(
                InvalidParameterValue,
                "width_bucket needs at least one bucket and two different bounds"
            );
        }
        let bucket = (f64::from(count) * (x - low) / (high - low)).floor() + 1.0;
        Ok(Some(bucket.clamp(0.0, f64::from(count) + 1.0) as i32))
    })
}
