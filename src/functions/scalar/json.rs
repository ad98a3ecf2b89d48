//! Values out of JSON text.

use crate::error::Result;
use crate::functions::call::Call;
use crate::functions::registry::family;
use crate::types::json::{Scanner, unescape};
use crate::types::{Type, Typed, parse, print};

family!("JSON", Scalar {
    "get_json_object", "get_json_object(json, path)", "The value at a path of `$`, `.key`, `[n]` and `[*]`, as text; NULL if it is missing or the JSON is invalid."
        => |call| extract(call, |path| Ok(parse_path(path)));
});

/// The value of the top-level key that is the call's second argument.
pub fn member(call: Call) -> Result<Typed> {
    extract(call, |key| Ok(Some(vec![Step::Member(key.to_owned())])))
}

enum Step {
    /// A key of an object.
    Member(String),
    /// A key of an object, or of each object in an array.
    Key(String),
    Index(usize),
    Every,
}

fn parse_path(path: &str) -> Option<Vec<Step>> {
    let mut rest = path.strip_prefix('$')?;
    let mut steps = Vec::new();
    while !rest.is_empty() {
        if let Some(after) = rest.strip_prefix('.') {
            let (key, after) = after.split_at(after.find(['.', '[']).unwrap_or(after.len()));
            // `$.[0]` is an old spelling of `$[0]`.
            if !(key.is_empty() && steps.is_empty() && after.starts_with('[')) {
                steps.push(Step::Key(Some(key).filter(|key| !key.is_empty())?.to_owned()));
            }
            rest = after;
        } else {
            let (index, after) = rest.strip_prefix('[')?.split_once(']')?;
            steps.push(if index == "*" { Step::Every } else { Step::Index(index.parse().ok()?) });
            rest = after;
        }
    }
    Some(steps)
}

fn extract(call: Call, compile: fn(&str) -> Result<Option<Vec<Step>>>) -> Result<Typed> {
    let call = call.takes(&[Type::String, Type::String])?;
    let path = call.compile(1, compile)?;
    call.kernel(Type::String, move |batch| {
        let (mut found, mut spare) = (Vec::new(), Vec::new());
        batch.bytes(&mut |row, out| {
            path.with(row, |path| {
                let json = row.text(0).as_bytes().trim_ascii_start();
                Ok(path.as_ref().and_then(|path| select(json, path, &mut found, &mut spare, out)))
            })
        })
    })
}

/// Follows `path` as `UDFJson` does. `found` holds one value, or the elements of a list that the
/// path has gathered.
fn select<'a>(
    json: &'a [u8],
    path: &[Step],
    found: &mut Vec<&'a [u8]>,
    next: &mut Vec<&'a [u8]>,
    out: &mut Vec<u8>,
) -> Option<()> {
    if !matches!(json.first()?, b'{' | b'[') {
        return None;
    }
    found.clear();
    // Looking for the first key reads, and so checks, the whole document.
    let is_checked =
        json[0] == b'{' && matches!(path.first(), Some(Step::Member(_) | Step::Key(_)));
    found.push(if is_checked { json } else { Scanner::new(json).value()? });
    let (mut is_list, mut in_brackets) = (false, false);
    for step in path {
        next.clear();
        match step {
            Step::Member(key) | Step::Key(key) => {
                if let (Step::Key(_), false, [array @ [b'[', ..]]) =
                    (step, is_list, found.as_slice())
                {
                    Scanner::new(array).elements(|element| next.push(element))?;
                    std::mem::swap(found, next);
                    next.clear();
                    is_list = true;
                }
                for object in found.iter().filter(|value| value.starts_with(b"{")) {
                    match Scanner::new(object).member(key)? {
                        Some(array @ [b'[', ..]) if is_list => {
                            Scanner::new(array).elements(|element| next.push(element))?
                        }
                        Some(b"null") | None => {}
                        Some(value) => next.push(value),
                    }
                }
            }
            Step::Index(index) if is_list && !in_brackets => next.extend(found.get(*index)),
            Step::Every if is_list && !in_brackets => next.append(found),
            Step::Index(_) | Step::Every => {
                for array in found.iter().filter(|value| value.starts_with(b"[")) {
                    let mut place = 0..;
                    let is_wanted = |at| !matches!(step, Step::Index(index) if Some(*index) != at);
                    Scanner::new(array).elements(|element| {
                        next.extend(is_wanted(place.next()).then_some(element))
                    })?;
                }
            }
        }
        in_brackets = matches!(step, Step::Index(_) | Step::Every);
        is_list = if in_brackets { next.len() > 1 } else { is_list };
        std::mem::swap(found, next);
    }
    match (found.as_slice(), is_list) {
        ([] | [b"null"], _) => return None,
        ([text @ [b'"', ..]], false) => unescape(text, out)?,
        ([value], false) => compact(value, out)?,
        (values, _) => {
            for (index, value) in values.iter().enumerate() {
                out.push(if index == 0 { b'[' } else { b',' });
                compact(value, out)?;
            }
            out.push(b']');
        }
    }
    Some(())
}

/// Appends a valid value as Jackson writes it: without spaces, and fractions as Java's doubles.
fn compact(value: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let mut scanner = Scanner::new(value);
    while let Some(token) = scanner.token() {
        match token {
            text @ [b'"', ..] if text.contains(&b'\\') => {
                let mut plain = Vec::new();
                unescape(text, &mut plain)?;
                out.push(b'"');
                print::json_escaped(&plain, out);
                out.push(b'"');
            }
            number @ [b'-' | b'0'..=b'9', ..]
                if number.iter().any(|byte| b".eE".contains(byte)) =>
            {
                print::double(parse::double(number)?, out);
            }
            other => out.extend_from_slice(other),
        }
    }
    Some(())
}
