//! The patterns of LIKE.

use memchr::memmem::Finder;

use crate::types::java_regex::LINE_ENDS;
use crate::types::short;

/// As in `UDFLike`, only the simple forms let a wildcard match a line break.
pub enum Like {
    Equals(String),
    StartsWith(String),
    EndsWith(String),
    Contains(Box<Finder<'static>>),
    /// The literal at the start, and what follows it.
    General(String, Vec<Piece>),
}

/// A wildcard, and the literal after it.
pub struct Piece {
    /// `%`, and not `_`.
    is_run: bool,
    literal: Finder<'static>,
}

impl Like {
    pub fn new(pattern: &str) -> Self {
        let (mut literals, mut wildcards) = (vec![String::new()], String::new());
        let mut characters = pattern.chars().peekable();
        while let Some(character) = characters.next() {
            let escaped = characters.next_if(|next| character == '\\' && matches!(next, '%' | '_'));
            if matches!(character, '%' | '_') {
                wildcards.push(character);
                literals.push(String::new());
            } else if let Some(literal) = literals.last_mut() {
                literal.push(escaped.unwrap_or(character));
            }
        }
        let finder = |part: &str| Finder::new(part).into_owned();
        let parts: Vec<&str> = literals.iter().map(String::as_str).collect();
        match (wildcards.as_str(), parts.as_slice()) {
            ("", [all]) => Self::Equals((*all).to_owned()),
            ("%", [start, ""]) => Self::StartsWith((*start).to_owned()),
            ("%", ["", end]) => Self::EndsWith((*end).to_owned()),
            ("%%", ["", middle, ""]) => Self::Contains(finder(middle).into()),
            _ => {
                let piece = |(wildcard, literal): (char, &&str)| Piece {
                    is_run: wildcard == '%',
                    literal: finder(literal),
                };
                let pieces = wildcards.chars().zip(&parts[1..]).map(piece);
                Self::General(parts[0].to_owned(), pieces.collect())
            }
        }
    }

    #[inline]
    pub fn matches(&self, text: &str) -> bool {
        match self {
            Self::Equals(all) => short::is_equal(text.as_bytes(), all.as_bytes()),
            Self::StartsWith(start) => after(text, start.as_bytes()).is_some(),
            Self::EndsWith(end) => before(text, end.as_bytes()).is_some(),
            Self::Contains(part) => part.find(text.as_bytes()).is_some(),
            Self::General(start, pieces) => {
                after(text, start.as_bytes()).and_then(|rest| cover(pieces, rest)).is_some()
            }
        }
    }
}

/// Matches `pieces` to all of `text`. Each `%` takes as little as it can, and only the latest ever
/// needs to take more.
fn cover<'a>(mut pieces: &'a [Piece], mut text: &'a str) -> Option<()> {
    let mut retry: Option<(&[Piece], &str)> = None;
    loop {
        let rest = match pieces {
            [] if text.is_empty() => return Some(()),
            [] => None,
            [Piece { is_run: false, literal }, ..] => {
                after_one(text).and_then(|rest| after(rest, literal.needle()))
            }
            [Piece { literal, .. }] => {
                return is_one_line(before(text, literal.needle())?).then_some(());
            }
            [Piece { literal, .. }, ..] => {
                let (run, rest) = text.split_at(literal.find(text.as_bytes())?);
                retry = is_one_line(run).then_some(Some((pieces, rest)))?;
                Some(&rest[literal.needle().len()..])
            }
        };
        (pieces, text) = match rest {
            Some(rest) => (&pieces[1..], rest),
            None => retry.take().and_then(|(pieces, text)| Some((pieces, after_one(text)?)))?,
        };
    }
}

/// What follows `start`, if the text starts with it.
fn after<'a>(text: &'a str, start: &[u8]) -> Option<&'a str> {
    let (first, rest) = text.split_at_checked(start.len())?;
    short::is_equal(first.as_bytes(), start).then_some(rest)
}

fn before<'a>(text: &'a str, end: &[u8]) -> Option<&'a str> {
    let (rest, last) = text.split_at_checked(text.len().checked_sub(end.len())?)?;
    short::is_equal(last.as_bytes(), end).then_some(rest)
}

/// What follows the first character, if a wildcard can match that.
fn after_one(text: &str) -> Option<&str> {
    text.strip_prefix(|first| !LINE_ENDS.contains(&first))
}

fn is_one_line(text: &str) -> bool {
    let is_printable = text.bytes().fold(true, |all, byte| all & (byte.cast_signed() >= 0x20));
    is_printable || !text.contains(LINE_ENDS)
}
