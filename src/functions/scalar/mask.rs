//! Functions that hide the letters and digits of a value.

use std::ops::Range;

use sha2::{Digest, Sha256};

use super::digest::write_hex;
use super::string::length;
use crate::error::Result;
use crate::functions::call::Call;
use crate::functions::registry::family;
use crate::functions::{cast, constant};
use crate::types::calendar::Civil;
use crate::types::{Type, Typed};

family!("Masks", Scalar {
    "mask", "mask(x[, upper, lower, digit, other, number, day, month, year])",
        "Text with capitals as `X`, small letters as `x` and digits as `n`; an integer with each digit as 1; a date as 0001-01-01. Constants choose other replacements, and -1 keeps that kind."
        => |call| mask(call, None);
    "mask_first_n", "mask_first_n(x[, n, ...])", "As `mask`, for the first n (by default 4) characters or digits."
        => |call| mask(call, Some(|n, _| 0..n));
    "mask_last_n", "mask_last_n(x[, n, ...])", "As `mask`, for the last n." => |call| mask(call, Some(|n, total| total.saturating_sub(n)..total));
    "mask_show_first_n", "mask_show_first_n(x[, n, ...])", "As `mask`, for all but the first n." => |call| mask(call, Some(|n, total| n..total));
    "mask_show_last_n", "mask_show_last_n(x[, n, ...])", "As `mask`, for all but the last n."
        => |call| mask(call, Some(|n, total| 0..total.saturating_sub(n)));
    "mask_hash", "mask_hash(text)", "The SHA-256 of a text, in hex; NULL for other types." => |call| match call.ty(0).clone() {
        ty if ty.is_text() => call.arity(1..=1)?.bytes(Type::String, |row, out| write_hex(&Sha256::digest(row.text(0)), out)),
        ty => call.arity(1..=1).and_then(|_| constant::null(ty)),
    };
});

/// Which positions to mask, given the call's count and the value's length.
type Part = fn(usize, usize) -> Range<usize>;

const KEEP: i64 = -1;

fn mask(call: Call, part: Option<Part>) -> Result<Typed> {
    let first = 1 + usize::from(part.is_some());
    let mut call = call.arity(1..=first + 8)?;
    if let Some(index) = (1..call.args.len()).find(|index| call.literal(*index).is_none()) {
        return Err(call.not_constant(index, "character or number"));
    }
    let number = |index: usize, default: i64| {
        call.literal_integer(index)
            .or_else(|| call.literal_text(index)?.parse().ok())
            .unwrap_or(default)
    };
    let character = |index: usize, default: Option<char>| match (
        call.literal_integer(index),
        call.literal_text(index),
    ) {
        (Some(code), _) => u32::try_from(code).ok().and_then(char::from_u32),
        (_, Some(text)) => text.chars().next().or(default),
        _ => default,
    };
    let [upper, lower, digit, other] = [(0, Some('X')), (1, Some('x')), (2, Some('n')), (3, None)]
        .map(|(at, default)| character(first + at, default));
    let within = |value: i64, range: Range<i64>, default| {
        if range.contains(&value) { value } else { default }
    };
    let numeral = within(number(first + 4, 1), 0..10, 1);
    let day = match number(first + 5, 1) {
        KEEP => KEEP,
        day => within(day, 1..32, 1),
    };
    let (month, year) = (within(number(first + 6, 0), KEEP..12, 0), number(first + 7, 0));
    let count = number(1, 4).max(0) as usize;
    let masked = move |total: usize| part.map_or(0..total, |part| part(count, total));
    let (ty, context) = (call.ty(0).clone(), call.context);
    if let Type::Char(length) = ty {
        call.args[0] = call.apply("rpad", [call.arg(0), constant::int(length.cast_signed())])?;
    }
    match ty {
        _ if ty.is_text() => {
            let text = call.text(move |row, out| {
                let masked = masked(length(row.text(0)));
                out.extend(row.text(0).chars().enumerate().map(|(at, character)| {
                    let replacement = match character {
                        _ if !masked.contains(&at) => None,
                        _ if character.is_uppercase() => upper,
                        _ if character.is_lowercase() => lower,
                        _ if character.is_numeric() => digit,
                        _ => other,
                    };
                    replacement.unwrap_or(character)
                }));
            })?;
            // `BaseMaskUDF` forgets the length of a CHAR.
            cast(text, if let Type::Char(_) = ty { &Type::Char(255) } else { &ty }, context)
        }
        _ if ty.is_integer() => {
            let number = call.convert(0, &Type::BigInt)?.bigint(move |row| {
                let digits = row.bigint(0).unsigned_abs().to_string();
                let masked = masked(digits.len());
                let pick = |(at, digit): (usize, u8)| {
                    if masked.contains(&at) { numeral } else { i64::from(digit - b'0') }
                };
                let value = digits
                    .bytes()
                    .enumerate()
                    .map(pick)
                    .fold(0_i64, |all, digit| all.wrapping_mul(10).wrapping_add(digit));
                if row.bigint(0) < 0 { value.wrapping_neg() } else { value }
            })?;
            cast(number, &ty, context)
        }
        Type::Date => call.date(move |row| {
            let date = Civil::from_days(row.int(0).into());
            let or = |chosen: i64, replacement: i64, own: i64| {
                if chosen == KEEP { own } else { replacement }
            };
            let (year, month) =
                (or(year, year.clamp(1, 9999), date.year), or(month, month + 1, date.month));
            Civil { year, month, day: or(day, day, date.day) }.days() as i32
        }),
        _ => constant::null(ty),
    }
}
