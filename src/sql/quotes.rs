//! Where quoted text and comments end, and what their escapes stand for.

use crate::error::Result;
use crate::{bail, error};

/// Text inside which `;` and keywords mean nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Enclosure {
    Comment,
    /// `'...'`, `"..."` or `` `...` ``.
    Quote(u8),
    /// `E'...'`.
    Escaped,
    /// `$tag$...$tag$`, with the length of one delimiter.
    Dollar(usize),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Enclosed {
    pub kind: Enclosure,
    /// Just past the closing delimiter, or the end of the text.
    pub end: usize,
    pub closed: bool,
    /// Whether a backslash kept a quote from closing it.
    pub escapes_quote: bool,
}

pub(super) fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || !byte.is_ascii()
}

/// The quoted text or comment that opens at byte `start`, if one does.
pub(super) fn enclosed_at(text: &str, start: usize, backslash_escapes: bool) -> Option<Enclosed> {
    let bytes = text.as_bytes();
    let follows_name = || start > 0 && (is_word_byte(bytes[start - 1]) || bytes[start - 1] == b'.');
    let until = |kind, from: usize, close: &str| {
        let end = text[from..].find(close).map(|at| from + at + close.len());
        Enclosed {
            kind,
            end: end.unwrap_or(text.len()),
            closed: end.is_some(),
            escapes_quote: false,
        }
    };
    match &bytes[start..] {
        [b'-', b'-', ..] => {
            Some(Enclosed { closed: true, ..until(Enclosure::Comment, start, "\n") })
        }
        [b'/', b'*', ..] => Some(until(Enclosure::Comment, start + 2, "*/")),
        [b'`', ..] => Some(quoted(bytes, start, Enclosure::Quote(b'`'), false)),
        [quote @ (b'\'' | b'"'), ..] => {
            Some(quoted(bytes, start, Enclosure::Quote(*quote), backslash_escapes))
        }
        [b'e' | b'E', b'\'', ..] if !follows_name() => {
            Some(quoted(bytes, start + 1, Enclosure::Escaped, true))
        }
        [b'$', rest @ ..] if !follows_name() && !rest.first().is_some_and(u8::is_ascii_digit) => {
            let length = rest.iter().take_while(|&&byte| is_word_byte(byte)).count() + 2;
            let delimiter = text.get(start..start + length).filter(|tag| tag.ends_with('$'))?;
            Some(until(Enclosure::Dollar(length), start + length, delimiter))
        }
        _ => None,
    }
}

fn quoted(bytes: &[u8], open: usize, kind: Enclosure, backslash_escapes: bool) -> Enclosed {
    let quote = bytes[open];
    let mut escapes_quote = false;
    let mut at = open + 1;
    while let Some(&byte) = bytes.get(at) {
        let next_is_quote = bytes.get(at + 1) == Some(&quote);
        if byte == b'\\' && backslash_escapes {
            escapes_quote |= next_is_quote;
            at += 2;
        } else if byte != quote {
            at += 1;
        } else if next_is_quote {
            at += 2;
        } else {
            return Enclosed { kind, end: at + 1, closed: true, escapes_quote };
        }
    }
    Enclosed { kind, end: bytes.len(), closed: false, escapes_quote }
}

/// Walks `text`, giving the offset of each enclosure, and of each byte outside them.
pub(super) fn walk(
    text: &str,
    backslash_escapes: bool,
) -> impl Iterator<Item = (usize, Option<Enclosed>)> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let start = Some(at).filter(|&at| at < text.len())?;
        let enclosed = enclosed_at(text, start, backslash_escapes);
        at = enclosed.map_or(start + 1, |enclosed| enclosed.end);
        Some((start, enclosed))
    })
}

/// Reads a doubled `quote` as one.
pub(super) fn undouble(body: &str, quote: char) -> String {
    body.replace(&String::from_iter([quote, quote]), &quote.to_string())
}

/// The value of exactly `count` digits at the start of `text`.
fn digits(text: &str, count: usize, radix: u32) -> Option<u32> {
    let digits = text.get(..count).filter(|digits| digits.chars().all(|c| c.is_digit(radix)))?;
    u32::from_str_radix(digits, radix).ok()
}

/// The character of the `\uXXXX` whose digits start `text`, and the bytes that it spans.
/// A surrogate takes its other half along.
fn utf16_escape(text: &str) -> Option<(char, usize)> {
    let first = digits(text, 4, 16)?;
    if let Some(whole) = char::from_u32(first) {
        return Some((whole, 4));
    }
    let second = text[4..].strip_prefix("\\u").and_then(|rest| digits(rest, 4, 16));
    let pair = second.and_then(|second| char::decode_utf16([first as u16, second as u16]).next());
    Some(pair.and_then(Result::ok).map_or((char::REPLACEMENT_CHARACTER, 4), |whole| (whole, 10)))
}

/// Hive's escapes (`BaseSemanticAnalyzer.unescapeSQLString`): an unknown one is the character
/// itself, and `\%` and `\_` stay as they are for LIKE.
pub(super) fn unescape_hive(body: &str, quote: char) -> String {
    let mut value = String::with_capacity(body.len());
    let mut rest = body;
    while let Some(at) = rest.find(['\\', quote]) {
        value.push_str(&rest[..at]);
        rest = &rest[at + 1..];
        let Some(next) = rest.chars().next() else { break };
        let octal = digits(rest, 3, 8).filter(|&code| code < 0o200).and_then(char::from_u32);
        let (character, length) = match (next, octal) {
            (_, Some(character)) => (character, 3),
            ('u', _) => utf16_escape(&rest[1..]).map_or(('u', 1), |(c, length)| (c, length + 1)),
            ('0', _) => ('\0', 1),
            ('b', _) => ('\u{8}', 1),
            ('n', _) => ('\n', 1),
            ('r', _) => ('\r', 1),
            ('t', _) => ('\t', 1),
            ('Z', _) => ('\u{1a}', 1),
            ('%' | '_', _) => ('\\', 0),
            _ => (next, next.len_utf8()),
        };
        value.push(character);
        rest = &rest[length..];
    }
    value + rest
}

/// PostgreSQL's escapes, for `E'...'`.
pub(super) fn unescape_postgres(body: &str) -> Result<String> {
    let leading = |text: &str, most: usize, radix| {
        (1..=most).rev().find_map(|count| Some((digits(text, count, radix)? as u8, count)))
    };
    let mut value = Vec::with_capacity(body.len());
    let mut rest = body;
    while let Some(at) = rest.find(['\\', '\'']) {
        value.extend(rest[..at].bytes());
        rest = &rest[at + 1..];
        let Some(next) = rest.chars().next() else { break };
        let hex = || leading(rest.strip_prefix('x')?, 2, 16).map(|(byte, count)| (byte, count + 1));
        if let Some((byte, length)) = leading(rest, 3, 8).or_else(hex) {
            value.push(byte);
            rest = &rest[length..];
            continue;
        }
        let escape = match next {
            'u' => utf16_escape(&rest[1..]).map(|(character, length)| (character, length + 1)),
            'U' => digits(&rest[1..], 8, 16).and_then(char::from_u32).map(|c| (c, 9)),
            'b' => Some(('\u{8}', 1)),
            'f' => Some(('\u{c}', 1)),
            'n' => Some(('\n', 1)),
            'r' => Some(('\r', 1)),
            't' => Some(('\t', 1)),
            _ => Some((next, next.len_utf8())),
        };
        let Some((character, length)) = escape else {
            bail!(InvalidEscapeSequence, "invalid Unicode escape in an E'...' string");
        };
        value.extend(character.encode_utf8(&mut [0; 4]).bytes());
        rest = &rest[length..];
    }
    value.extend(rest.bytes());
    String::from_utf8(value)
        .map_err(|_| error!(CharacterNotInRepertoire, "an E'...' string is not valid UTF-8"))
}
