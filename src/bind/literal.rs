//! Literals, with the types that Hive's `NumExprProcessor` gives to numbers.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, lit};

use crate::error;
use crate::error::Result;
use crate::types::decimal::{self, MAX_PRECISION};
use crate::types::{Type, Typed, parse};

pub(super) fn of(value: ScalarValue, ty: Type) -> Typed {
    Typed::new(Expr::Literal(value, None), ty)
}

pub(super) fn null(ty: &Type) -> Result<Typed> {
    Ok(of(ScalarValue::try_new_null(&ty.storage())?, ty.clone()))
}

pub(super) fn string(text: &str) -> Typed {
    of(ScalarValue::Utf8View(Some(text.to_owned())), Type::String)
}

pub(super) fn int(value: i32) -> Typed {
    Typed::new(lit(value), Type::Int)
}

pub(super) fn number(text: &str) -> Result<Typed> {
    let text = text.to_uppercase();
    let digits = text.trim_end_matches(['L', 'S', 'Y', 'B', 'D']);
    let double = || digits.parse::<f64>().ok().map(|value| Typed::new(lit(value), Type::Double));
    let bigint = || digits.parse::<i64>().ok().map(|value| Typed::new(lit(value), Type::BigInt));
    let value = match &text[digits.len()..] {
        "Y" => digits.parse::<i8>().ok().map(|value| Typed::new(lit(value), Type::TinyInt)),
        "S" => digits.parse::<i16>().ok().map(|value| Typed::new(lit(value), Type::SmallInt)),
        "L" => bigint(),
        "D" => double(),
        "BD" => exact(digits).or_else(|| {
            Some(Typed::new(lit(ScalarValue::Decimal128(None, 1, 0)), Type::Decimal(1, 0)))
        }),
        _ if digits.contains('E') => double(),
        _ => digits.parse().ok().map(int).or_else(bigint).or_else(|| exact(digits)).or_else(double),
    };
    value.ok_or_else(|| error!(NumericValueOutOfRange, "{text} is out of range for its type"))
}

/// The narrowest DECIMAL that holds the number, rounding only what does not fit in any.
fn exact(digits: &str) -> Option<Typed> {
    let parsed = |scale| Some((parse::decimal(digits.as_bytes(), MAX_PRECISION, scale)?, scale));
    let most = match digits.split_once('.') {
        _ if digits.contains('E') => usize::MAX,
        Some((_, fraction)) => fraction.len(),
        None => 0,
    };
    let (value, scale) = (0..=most.min(MAX_PRECISION.into()) as u8).rev().find_map(parsed)?;
    let (value, ty) = decimal::narrowest(value, scale);
    let (precision, scale) = ty.exact_digits()?;
    Some(of(ScalarValue::Decimal128(Some(value), precision, scale.cast_signed()), ty))
}
