//! A script before it is parsed: where its statements end, and its `${...}` variables.

use std::borrow::Cow;

use super::quotes::{Enclosure, enclosed_at, is_word_byte, walk};
use super::quoting::refuse_ambiguous_escape;
use crate::bail;
use crate::error::Result;
use crate::settings::Quoting;

/// One statement of a script, without its leading comments and its semicolon.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Piece<'a> {
    pub text: &'a str,
    /// In bytes from the start of the script.
    pub offset: usize,
}

/// Splits a script at its semicolons. Empty statements are left out.
pub fn split(script: &str, quoting: Quoting) -> Result<Vec<Piece<'_>>> {
    if quoting == Quoting::Auto {
        refuse_ambiguous_escape(script)?;
    }
    let escapes = quoting != Quoting::Postgres;
    let mut pieces = Vec::new();
    let mut offset = if script.starts_with('\u{feff}') { '\u{feff}'.len_utf8() } else { 0 };
    loop {
        offset += leading_blanks(&script[offset..]);
        let rest = &script[offset..];
        if rest.is_empty() {
            return Ok(pieces);
        }
        let length =
            if is_raw(rest) { raw_length(rest, escapes) } else { sql_length(rest, escapes) };
        pieces.push(Piece { text: rest[..length].trim_end(), offset });
        offset += length;
    }
}

/// The length of the spaces, comments and semicolons that start `text`.
fn leading_blanks(text: &str) -> usize {
    let start = walk(text, false).find(|&(at, enclosed)| match enclosed {
        Some(enclosed) => enclosed.kind != Enclosure::Comment || !enclosed.closed,
        None => !text.as_bytes()[at].is_ascii_whitespace() && text.as_bytes()[at] != b';',
    });
    start.map_or(text.len(), |(at, _)| at)
}

/// Whether this is a command of Hive's shell, whose arguments are not SQL.
fn is_raw(statement: &str) -> bool {
    let word = &statement[..statement.bytes().take_while(|&byte| is_word_byte(byte)).count()];
    statement.starts_with('!')
        || ["set", "dfs", "add", "source"].iter().any(|raw| word.eq_ignore_ascii_case(raw))
}

fn sql_length(text: &str, escapes: bool) -> usize {
    let end = walk(text, escapes).find(|&(at, _)| text.as_bytes()[at] == b';');
    end.map_or(text.len(), |(at, _)| at)
}

/// Hive's shell reads by lines: `/*` opens no comment, and a quote that is still open at the
/// end of its line hides no semicolon.
fn raw_length(text: &str, escapes: bool) -> usize {
    let mut at = 0;
    while let Some(&byte) = text.as_bytes().get(at) {
        let quote = enclosed_at(text, at, escapes).filter(|enclosed| {
            enclosed.closed
                && enclosed.kind != Enclosure::Comment
                && !text[at..enclosed.end].contains('\n')
        });
        at = match (byte, quote) {
            (_, Some(quote)) => quote.end,
            (b';', _) => return at,
            (b'\\', _) if text[at..].starts_with("\\;") => at + 2,
            _ => at + 1,
        };
    }
    text.len()
}

/// Hive's `hive.variable.substitute.depth`.
const MAX_DEPTH: usize = 40;
/// How much variables may add to a statement.
const MAX_GROWTH: usize = 64 << 20;

/// Expands each `${name}` that `lookup` knows, inside literals too, as Hive does. `E'...'` and
/// `$$...$$` are left alone: that is where drivers put the values of parameters.
pub fn substitute<'a>(
    statement: &'a str,
    quoting: Quoting,
    lookup: impl Fn(&str) -> Option<String>,
) -> Result<Cow<'a, str>> {
    let mut text = Cow::Borrowed(statement);
    for _ in 0..=MAX_DEPTH {
        let mut expanded = String::new();
        let mut copied = 0;
        for (start, name) in references(&text, quoting) {
            let Some(value) = lookup(name) else { continue };
            expanded.extend([&text[copied..start], &value]);
            copied = start + name.len() + "${}".len();
            if expanded.len() > statement.len() + MAX_GROWTH {
                bail!(ProgramLimitExceeded, "variables make the statement too long");
            }
        }
        if copied == 0 {
            return Ok(text);
        }
        text = Cow::Owned(expanded + &text[copied..]);
    }
    bail!(StatementTooComplex, "variables refer to each other more than {MAX_DEPTH} levels deep")
}

/// The offset and name of each innermost `${name}`.
fn references(text: &str, quoting: Quoting) -> Vec<(usize, &str)> {
    if !text.contains("${") {
        return Vec::new();
    }
    let raw = is_raw(text);
    let mut found = Vec::new();
    for (start, enclosed) in walk(text, quoting != Quoting::Postgres) {
        let end = match enclosed.map(|enclosed| (enclosed.kind, enclosed.end)) {
            Some((Enclosure::Escaped | Enclosure::Dollar(_), _)) => continue,
            Some((Enclosure::Comment, _)) if !raw => continue,
            Some((_, end)) => end,
            None => start + 1,
        };
        for at in (start..end).filter(|&at| text.as_bytes()[at..].starts_with(b"${")) {
            let rest = &text[at + 2..];
            match rest.find(['}', '$', ' ']) {
                Some(length) if rest[length..].starts_with('}') => {
                    found.push((at, &rest[..length]))
                }
                _ => {}
            }
        }
    }
    found
}
