//! Values out of JSON text. The text is scanned in place, and only what is asked for is decoded.

use memchr::memchr2;

use crate::error::Result;
use crate::functions::call::Call;
use crate::functions::registry::family;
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

/// Appends the text that a JSON string, with its quotes, stands for.
fn unescape(string: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let mut rest = &string[1..string.len() - 1];
    let unit = |digits: &[u8]| u16::from_str_radix(str::from_utf8(digits.get(..4)?).ok()?, 16).ok();
    while let Some(at) = memchr::memchr(b'\\', rest) {
        out.extend_from_slice(&rest[..at]);
        let letter = *rest.get(at + 1)?;
        rest = &rest[at + 2..];
        let character = match letter {
            b'b' => '\x08',
            b'f' => '\x0c',
            b'n' => '\n',
            b'r' => '\r',
            b't' => '\t',
            b'u' => {
                let second = rest.get(4..)?.strip_prefix(b"\\u").and_then(unit);
                let character = char::decode_utf16([unit(rest)?].into_iter().chain(second))
                    .next()?
                    .unwrap_or('?');
                rest = &rest[6 * character.len_utf16() - 2..];
                character
            }
            _ => {
                out.push(letter);
                continue;
            }
        };
        out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
    }
    out.extend_from_slice(rest);
    Some(())
}

/// Appends a valid value as Jackson writes it: without spaces, and fractions as Java's doubles.
fn compact(value: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let mut scanner = Scanner::new(value);
    while let Some(byte) = scanner.peek() {
        if b"{}[],:".contains(&byte) {
            out.push(byte);
            scanner.at += 1;
            continue;
        }
        match scanner.value()? {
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

/// Steps over JSON and checks its grammar.
struct Scanner<'a> {
    text: &'a [u8],
    at: usize,
    depth: u32,
}

impl<'a> Scanner<'a> {
    const DEEPEST: u32 = 500;

    fn new(text: &'a [u8]) -> Self {
        Self { text, at: 0, depth: 0 }
    }

    /// The next byte that is not white space.
    #[inline]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.get(self.at)? {
                b' ' | b'\t' | b'\n' | b'\r' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    #[inline]
    fn take(&mut self, byte: u8) -> Option<()> {
        (self.peek()? == byte).then(|| self.at += 1)
    }

    /// The text of the next value.
    #[inline]
    fn value(&mut self) -> Option<&'a [u8]> {
        let first = self.peek()?;
        let start = self.at;
        match first {
            b'"' => self.string()?,
            b'{' => self.members(&mut |_, _| ())?,
            b'[' => self.each_element(&mut |_| ())?,
            b'-' | b'0'..=b'9' => self.number()?,
            _ => {
                let words = [&b"true"[..], b"false", b"null"];
                self.at += words.iter().find(|word| self.text[start..].starts_with(word))?.len();
            }
        }
        Some(&self.text[start..self.at])
    }

    #[inline]
    fn string(&mut self) -> Option<()> {
        self.at += 1;
        loop {
            self.at += memchr2(b'"', b'\\', self.text.get(self.at..)?)? + 1;
            if self.text[self.at - 1] == b'"' {
                return Some(());
            }
            self.at += 1;
        }
    }

    fn number(&mut self) -> Option<()> {
        let mut skip = |allowed: fn(&u8) -> bool, most: usize| {
            let count =
                self.text[self.at..].iter().take(most).take_while(|byte| allowed(byte)).count();
            self.at += count;
            (count > 0).then_some(())
        };
        skip(|byte| *byte == b'-', 1);
        skip(u8::is_ascii_digit, usize::MAX)?;
        if skip(|byte| *byte == b'.', 1).is_some() {
            skip(u8::is_ascii_digit, usize::MAX)?;
        }
        if skip(|byte| matches!(byte, b'e' | b'E'), 1).is_some() {
            skip(|byte| matches!(byte, b'+' | b'-'), 1);
            skip(u8::is_ascii_digit, usize::MAX)?;
        }
        Some(())
    }

    /// Steps over the brackets at hand and the comma-separated items between them.
    #[inline]
    fn items(&mut self, close: u8, mut item: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        self.at += 1;
        self.depth = Some(self.depth + 1).filter(|depth| *depth <= Self::DEEPEST)?;
        if self.take(close).is_none() {
            item(self)?;
            while self.take(b',').is_some() {
                item(self)?;
            }
            self.take(close)?;
        }
        self.depth -= 1;
        Some(())
    }

    fn members(&mut self, visit: &mut dyn FnMut(&'a [u8], &'a [u8])) -> Option<()> {
        self.items(b'}', |scanner| {
            let start = (scanner.peek()? == b'"').then_some(scanner.at)?;
            scanner.string()?;
            let key = &scanner.text[start..scanner.at];
            scanner.take(b':')?;
            scanner.value().map(|value| visit(key, value))
        })
    }

    fn each_element(&mut self, visit: &mut dyn FnMut(&'a [u8])) -> Option<()> {
        self.items(b']', |scanner| scanner.value().map(&mut *visit))
    }

    fn elements(mut self, mut visit: impl FnMut(&'a [u8])) -> Option<()> {
        self.each_element(&mut visit)
    }

    /// The last value that the object gives `name`. The outer `None` is for invalid JSON.
    fn member(mut self, name: &str) -> Option<Option<&'a [u8]>> {
        let (mut found, mut plain) = (None, Vec::new());
        self.members(&mut |key, value| {
            let written = &key[1..key.len() - 1];
            let is_match = written == name.as_bytes()
                || written.len() > name.len() && written.contains(&b'\\') && {
                    plain.clear();
                    unescape(key, &mut plain).is_some() && plain == name.as_bytes()
                };
            if is_match {
                found = Some(value);
            }
        })?;
        Some(found)
    }
}
