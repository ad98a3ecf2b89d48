//! PostgreSQL's text and array functions that BI tools generate.

use arrow::array::{Array, AsArray};
use arrow::datatypes::Int32Type;

use super::string::{length, split_after};
use crate::bail;
use crate::functions::constant;
use crate::functions::registry::family;
use crate::types::Type::{self, Int};

const TEXT: Type = Type::String;

family!("PostgreSQL's text and arrays", Scalar {
    "left", "left(text, n)", "The first n characters, or all but the last -n."
        => |call| call.takes(&[TEXT, Int])?.slice(|row| Some(cut(row.text(0), row.int(1), row.int(1) < 0).0));
    "right", "right(text, n)", "The last n characters, or all but the first -n."
        => |call| call.takes(&[TEXT, Int])?.slice(|row| Some(cut(row.text(0), row.int(1), row.int(1) >= 0).1));
    "split_part", "split_part(text, separator, n)", "The n-th part, from the end if n is negative; empty if there is none."
        => |call| call.takes(&[TEXT, TEXT, Int])?.kernel(TEXT, |batch| batch.slices(&mut |row| {
            let (text, separator, place) = (row.text(0), row.text(1), row.int(2));
            let part = match (place.unsigned_abs() as usize).checked_sub(1) {
                None => bail!(InvalidParameterValue, "the parts of split_part count from 1"),
                Some(skipped) if separator.is_empty() => (skipped == 0).then_some(text),
                Some(skipped) if place < 0 => text.rsplit(separator).nth(skipped),
                Some(skipped) => text.split(separator).nth(skipped),
            };
            Ok(part.or(Some("")))
        }));
    "starts_with", "starts_with(text, start)", "Whether the text begins with start."
        => |call| call.takes(&[TEXT, TEXT])?.boolean(|row| row.text(0).starts_with(row.text(1)));
    "overlay", "overlay(text, new, start[, length])", "The text with length characters from start replaced by new." => |call| {
        let call = call.arity(3..=4)?;
        let replaced = call.apply("character_length", [call.arg(1)])?;
        call.or_default(3, replaced).takes(&[TEXT, TEXT, Int, Int])?.text(|row, out| {
            let (before, rest) = split_after(row.text(0), row.int(2).max(1) as usize - 1);
            out.extend([before, row.text(1), split_after(rest, row.int(3).max(0) as usize).1]);
        })
    };
    "string_to_array", "string_to_array(text, separator)", "The parts between plain separators, as an array."
        => |call| call.takes(&[TEXT, TEXT])?.kernel(Type::array(TEXT), |batch| batch.text_lists(&mut |row, parts| {
            match (row.text(0), row.text(1)) {
                ("", _) => {}
                (text, "") => parts.push(text),
                (text, separator) => text.split(separator).for_each(|part| parts.push(part)),
            }
            Ok(Some(()))
        }));
    "array_to_string", "array_to_string(array, separator)", "The elements that are not NULL, joined."
        => |call| call.takes(&[Type::array(TEXT), TEXT])?.kernel(TEXT, |batch| batch.texts(&mut |row, out| {
            let texts = batch.entries(0).as_string_view();
            let present = row.list(0).filter(|at| texts.is_valid(*at)).map(|at| texts.value(at));
            out.extend(present.flat_map(|text| [row.text(1), text]).skip(1));
            Ok(Some(()))
        }));
    "array_length" | "array_upper", "array_length(array, 1)", "The number of elements; NULL if there are none." => |call| {
        let call = call.arity(2..=2)?.require(|call| matches!(call.ty(0), Type::Array(_)) && call.literal_integer(1) == Some(1))?;
        call.int(|row| Some(row.list(0).len() as i32).filter(|length| *length > 0))
    };
    "array_lower", "array_lower(array, 1)", "1, where PostgreSQL's arrays start; NULL if there are no elements."
        => |call| call.apply("least", [crate::functions::call("array_length", call.args.clone(), call.context)?, constant::int(1)]);
    "array_position", "array_position(array, x)", "Where x first is, from 1; NULL if it is nowhere."
        => |call| call.takes(&[Type::array(TEXT), TEXT])?.kernel(Int, |batch| batch.map::<Int32Type>(&mut |row| {
            let texts = batch.entries(0).as_string_view();
            Ok(row.list(0).position(|at| texts.is_valid(at) && texts.value(at) == row.text(1)).map(|at| at as i32 + 1))
        }));
});

/// The text cut in two, as many characters from its start or end as `count` says without its sign.
fn cut(text: &str, count: i32, from_end: bool) -> (&str, &str) {
    let count = count.unsigned_abs() as usize;
    split_after(text, if from_end { length(text).saturating_sub(count) } else { count })
}
