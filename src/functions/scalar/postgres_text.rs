//! PostgreSQL's text functions that BI tools generate.

use super::string::{length, split_after};
use crate::bail;
use crate::error::Result;
use crate::functions::call::Call;
use crate::functions::registry::family;
use crate::types::Type::{self, Int};
use crate::types::Typed;
use crate::types::java_regex::{Groups, JavaRegex};

const TEXT: Type = Type::String;

family!("PostgreSQL's text", Scalar {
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
    "to_hex", "to_hex(n)", "The number in lower-case hexadecimal." => |call| {
        let call = call.takes(&[Type::BigInt])?;
        call.apply("lower", [call.apply("hex", [call.arg(0)])?])
    };
    "regexp_substr", "regexp_substr(text, regex)", "The first match; NULL if there is none." => |call| first_match(call, false);
    "substring_matching", "substring(text FROM 'regex')", "The same, or its first group if the regex has one." => |call| first_match(call, true);
});

fn first_match(call: Call, prefers_group: bool) -> Result<Typed> {
    let call = call.takes(&[TEXT, TEXT])?;
    let regex = call.compile(1, JavaRegex::new)?;
    call.kernel(TEXT, move |batch| {
        let mut groups = Groups::default();
        batch.slices(&mut |row| {
            regex.with(row, |regex| {
                let group = usize::from(prefers_group && regex.group_count() > 0);
                let found = regex.capture(row.text(0), 0, &mut groups)?;
                Ok(found.and_then(|_| groups.text(group, row.text(0))))
            })
        })
    })
}

/// The text cut in two, as many characters from its start or end as `count` says without its sign.
fn cut(text: &str, count: i32, from_end: bool) -> (&str, &str) {
    let count = count.unsigned_abs() as usize;
    split_after(text, if from_end { length(text).saturating_sub(count) } else { count })
}
