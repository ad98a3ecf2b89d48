//! Text to tokens, with Hive's numbers, names and escapes.

use std::ops::Range;

use sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan};

use super::quotes::{
    Enclosed, Enclosure, enclosed_at, is_word_byte, undouble, unescape_hive, unescape_postgres,
};
use crate::error::Result;
use crate::{bail, error};

/// One way to read quotes and backslashes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reading {
    Hive,
    Postgres,
    /// `auto`, where `"x"` is a name but a backslash still escapes.
    QuotedNames,
    /// `auto`, where `"x"` is a string unless it also names a column.
    Undecided,
}

impl Reading {
    pub fn quotes_names(self) -> bool {
        matches!(self, Self::Postgres | Self::QuotedNames)
    }
}

/// Longer symbols come before their prefixes.
const SYMBOLS: &[(&str, Token)] = &[
    (",", Token::Comma),
    ("(", Token::LParen),
    (")", Token::RParen),
    (".", Token::Period),
    ("<=>", Token::Spaceship),
    ("<@", Token::ArrowAt),
    ("@>", Token::AtArrow),
    ("&&", Token::Overlap),
    ("->>", Token::LongArrow),
    ("->", Token::Arrow),
    ("#>>", Token::HashLongArrow),
    ("#>", Token::HashArrow),
    ("<=", Token::LtEq),
    ("<>", Token::Neq),
    ("<", Token::Lt),
    (">=", Token::GtEq),
    (">", Token::Gt),
    ("==", Token::Eq),
    ("=", Token::Eq),
    ("!=", Token::Neq),
    ("!~~*", Token::ExclamationMarkDoubleTildeAsterisk),
    ("!~~", Token::ExclamationMarkDoubleTilde),
    ("!~*", Token::ExclamationMarkTildeAsterisk),
    ("!~", Token::ExclamationMarkTilde),
    ("!", Token::ExclamationMark),
    ("~~*", Token::DoubleTildeAsterisk),
    ("~~", Token::DoubleTilde),
    ("~*", Token::TildeAsterisk),
    ("~", Token::Tilde),
    ("||", Token::StringConcat),
    ("|", Token::Pipe),
    ("::", Token::DoubleColon),
    (":", Token::Colon),
    ("+", Token::Plus),
    ("-", Token::Minus),
    ("*", Token::Mul),
    ("/", Token::Div),
    ("%", Token::Mod),
    ("&", Token::Ampersand),
    ("^", Token::Caret),
    ("[", Token::LBracket),
    ("]", Token::RBracket),
    (";", Token::SemiColon),
];

/// The tokens of a statement, and the bytes of the text that each covers.
pub(super) fn tokenize(
    text: &str,
    reading: Reading,
) -> Result<(Vec<TokenWithSpan>, Vec<Range<usize>>)> {
    let (mut tokens, mut ranges) = (Vec::new(), Vec::new());
    let mut location = Location::new(1, 1);
    let mut at = 0;
    while at < text.len() {
        let start = location;
        let (token, end) =
            next_token(text, at, reading).map_err(|e| e.at(Span::new(start, start)))?;
        location = advance(location, &text[at..end]);
        if let Some(token) = token {
            tokens.push(TokenWithSpan::new(token, Span::new(start, location)));
            ranges.push(at..end);
        }
        at = end;
    }
    tokens.push(TokenWithSpan::new(Token::EOF, Span::new(location, location)));
    ranges.push(at..at);
    Ok((tokens, ranges))
}

/// Where `text` ends if it starts at `location`.
pub(super) fn advance(location: Location, text: &str) -> Location {
    text.chars().fold(location, |at, character| match character {
        '\n' => Location::new(at.line + 1, 1),
        _ => Location::new(at.line, at.column + 1),
    })
}

fn next_token(text: &str, at: usize, reading: Reading) -> Result<(Option<Token>, usize)> {
    let rest = &text[at..];
    let blanks = rest.len() - rest.trim_start().len();
    if blanks > 0 {
        return Ok((None, at + blanks));
    }
    let is_name = rest.starts_with('"') && reading.quotes_names();
    if let Some(enclosed) = enclosed_at(text, at, reading != Reading::Postgres && !is_name) {
        return Ok((enclosed_token(&text[at..enclosed.end], enclosed, reading)?, enclosed.end));
    }
    let is_field_dot = rest.starts_with('.')
        && text[..at].bytes().next_back().is_some_and(|b| is_word_byte(b) || b")]`\"".contains(&b));
    let (token, length) = if let Some(length) = number_length(rest).filter(|_| !is_field_dot) {
        (Token::Number(rest[..length].to_owned(), false), length)
    } else if let length @ 1.. = word_length(rest) {
        let word = &rest[..length];
        if let Some(variable) = rest.strip_prefix("${").and_then(|rest| rest.split_once('}')) {
            return Err(error!(SyntaxError, "variable ${{{}}} is not set", variable.0)
                .hint("Set it with SET hivevar:name=value, or with --hivevar."));
        }
        match word.strip_prefix('$').filter(|n| n.starts_with(|c: char| c.is_ascii_digit())) {
            Some(number) => (Token::Placeholder(number.to_owned()), length),
            None => (Token::make_word(word, None), length),
        }
    } else if let Some((symbol, token)) = SYMBOLS.iter().find(|(s, _)| rest.starts_with(s)) {
        (token.clone(), symbol.len())
    } else {
        let character = rest.chars().next().unwrap_or_default();
        (Token::Char(character), character.len_utf8())
    };
    Ok((Some(token), at + length))
}

fn word_length(text: &str) -> usize {
    text.find(|c: char| !(c.is_alphanumeric() || c == '_' || c == '$')).unwrap_or(text.len())
}

/// The length of the number that starts `text`, with its suffix. `1st` is a name in Hive.
fn number_length(text: &str) -> Option<usize> {
    let bytes = text.as_bytes();
    let skip_digits =
        |at: usize| at + bytes[at..].iter().take_while(|b| b.is_ascii_digit()).count();
    let whole = skip_digits(0);
    let mut end = if bytes.get(whole) == Some(&b'.') { skip_digits(whole + 1) } else { whole };
    if whole == 0 && end <= 1 {
        return None;
    }
    end = match &bytes[end..] {
        [b'e' | b'E', b'0'..=b'9', ..] => skip_digits(end + 1),
        [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => skip_digits(end + 2),
        _ => end,
    };
    let suffix = &text[end..end + word_length(&text[end..])];
    let known = ["", "L", "S", "Y", "D", "BD"].iter().any(|s| suffix.eq_ignore_ascii_case(s));
    known.then_some(end + suffix.len())
}

fn enclosed_token(text: &str, enclosed: Enclosed, reading: Reading) -> Result<Option<Token>> {
    if !enclosed.closed {
        let what = if enclosed.kind == Enclosure::Comment { "comment" } else { "quote" };
        bail!(SyntaxError, "syntax error: this {what} is never closed");
    }
    let inside = |open: usize, close: usize| &text[open..text.len() - close];
    Ok(Some(match enclosed.kind {
        Enclosure::Comment => return Ok(None),
        Enclosure::Escaped => Token::SingleQuotedString(unescape_postgres(inside(2, 1))?),
        Enclosure::Dollar(length) => Token::SingleQuotedString(inside(length, length).to_owned()),
        Enclosure::Quote(b'\'') => Token::SingleQuotedString(plain_string(inside(1, 1), reading)?),
        Enclosure::Quote(b'"') if !reading.quotes_names() => {
            Token::DoubleQuotedString(unescape_hive(inside(1, 1), '"'))
        }
        Enclosure::Quote(_) if text.len() == 2 => bail!(SyntaxError, "a quoted name is empty"),
        Enclosure::Quote(quote) => {
            Token::make_word(&undouble(inside(1, 1), quote.into()), Some(quote.into()))
        }
    }))
}

fn plain_string(body: &str, reading: Reading) -> Result<String> {
    if reading == Reading::Postgres {
        return Ok(undouble(body, '\''));
    }
    // A client that knows about escapes doubles its backslashes, and `\%` reads alike both ways.
    let is_lone = |part: &str| part.split('\\').skip(1).any(|after| !after.starts_with(['%', '_']));
    if reading == Reading::QuotedNames && body.split("\\\\").any(is_lone) {
        return Err(error!(
            InvalidEscapeSequence,
            "a backslash in '{body}' is an escape in Hive and itself in PostgreSQL, and this \
             statement quotes names as PostgreSQL does"
        )
        .hint("Write E'...' or double the backslash, or SET skep.quoting=postgres."));
    }
    Ok(unescape_hive(body, '\''))
}
