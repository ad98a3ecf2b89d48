//! Values out of JSON text.

use std::sync::Arc;

use crate::error::Result;
use crate::functions::call::Call;
use crate::functions::registry::family;
use crate::types::json::{Follower, Scanner, text_of, unescape};
use crate::types::{Type, Typed, ViewBuilder, parse, print};

family!("JSON", Scalar {
    "get_json_object", "get_json_object(json, path)", "The value at a path of `$`, `.key`, `[n]` and `[*]`, as text; NULL if it is missing or the JSON is invalid."
        => |call| extract(call, |path| Ok(parse_path(path)));
});

/// The value of the top-level key that is the call's second argument.
pub fn member(call: Call) -> Result<Typed> {
    extract(call, |key| Ok(Some(Path { steps: Vec::new(), keys: vec![key.to_owned()] })))
}

struct Path {
    /// Empty for a plain key of `json_tuple`, which does not look into an array.
    steps: Vec<Step>,
    /// The keys that the path starts with.
    keys: Vec<String>,
}

enum Step {
    /// A key of an object, or of each object in an array.
    Key(String),
    Index(usize),
    Every,
}

fn parse_path(path: &str) -> Option<Path> {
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
    let keys = steps
        .iter()
        .map_while(|step| if let Step::Key(key) = step { Some(key.clone()) } else { None });
    Some(Path { keys: keys.collect(), steps })
}

fn extract(call: Call, compile: fn(&str) -> Result<Option<Path>>) -> Result<Typed> {
    let call = call.takes(&[Type::String, Type::String])?;
    let (path, is_constant) = (call.compile(1, compile)?, call.literal(1).is_some());
    call.kernel(Type::String, move |batch| {
        let mut values = ViewBuilder::new(batch.rows);
        let (mut follower, mut room) = (Follower::default(), Vec::new());
        for row in batch.iter() {
            let Some(row) = row else {
                values.push_option(None::<&str>);
                continue;
            };
            if !is_constant {
                follower.forget();
            }
            path.with(row, |path| {
                let json = row.text(0).as_bytes();
                let value = path.as_ref().and_then(|at| select(json, at, &mut follower, &mut room));
                values.push_option(value);
                Ok(())
            })?;
        }
        Ok(Arc::new(values.into_text()?))
    })
}

/// `room` holds the result unless it is a part of `json`.
#[inline]
fn select<'a: 'b, 'b>(
    json: &'a [u8],
    path: &Path,
    follower: &mut Follower<'a>,
    room: &'b mut Vec<u8>,
) -> Option<&'b [u8]> {
    let json = json.trim_ascii_start();
    let (value, followed) = match (json.first()?, path.keys.is_empty()) {
        (b'{', false) => follower.follow(json, &path.keys)??,
        (b'{' | b'[', true) => (Scanner::new(json).value()?, 0),
        (b'[', false) if !path.steps.is_empty() => (Scanner::new(json).value()?, 0),
        _ => return None,
    };
    room.clear();
    match (path.steps.get(followed..), value) {
        (Some(rest @ [_, ..]), _) => select_among(value, rest, room)?,
        (_, [b'"', ..]) => return text_of(value, room),
        _ => write(value, room)?,
    }
    Some(room)
}

/// Follows steps through arrays as `UDFJson` does.
fn select_among(value: &[u8], steps: &[Step], out: &mut Vec<u8>) -> Option<()> {
    // One value, or the elements of a list that the path has gathered.
    let (mut found, mut is_list, mut in_brackets) = (vec![value], false, false);
    for step in steps {
        let mut next = Vec::new();
        match step {
            Step::Key(key) => {
                if let (false, [array @ [b'[', ..]]) = (is_list, found.as_slice()) {
                    Scanner::new(array).elements(|element| next.push(element))?;
                    (found, is_list) = (std::mem::take(&mut next), true);
                }
                for object in found.iter().filter(|value| value.starts_with(b"{")) {
                    match Scanner::new(object).follow(std::slice::from_ref(key))? {
                        Some((array @ [b'[', ..], _)) if is_list => {
                            Scanner::new(array).elements(|element| next.push(element))?
                        }
                        Some((b"null", _)) | None => {}
                        Some((value, _)) => next.push(value),
                    }
                }
            }
            Step::Index(index) if is_list && !in_brackets => next.extend(found.get(*index)),
            Step::Every if is_list && !in_brackets => next = found,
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
        in_brackets = !matches!(step, Step::Key(_));
        is_list = if in_brackets { next.len() > 1 } else { is_list };
        found = next;
    }
    if found.is_empty() || !is_list {
        return write(found.first()?, out);
    }
    for (index, value) in found.iter().enumerate() {
        out.push(if index == 0 { b'[' } else { b',' });
        compact(value, out)?;
    }
    out.push(b']');
    Some(())
}

#[inline]
fn write(value: &[u8], out: &mut Vec<u8>) -> Option<()> {
    match value {
        b"null" => None,
        [b'"', ..] => unescape(value, out),
        _ => compact(value, out),
    }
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
