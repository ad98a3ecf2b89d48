//! The entry to the parser, and how `skep.quoting=auto` tells which dialect a statement is in.

use sqlparser::tokenizer::{Location, Span, Token};

use super::lexer::{Reading, advance};
use super::quotes::{Enclosure, walk};
use super::{Parser, Statement, command};
use crate::error;
use crate::error::{Error, Result};
use crate::settings::Quoting;

#[derive(Clone, Debug)]
pub struct Parsed {
    pub statement: Statement,
    /// The highest `$n`.
    pub parameter_count: usize,
}

/// Parses one statement, as [`split`](super::split) gives it.
pub fn parse(text: &str, quoting: Quoting) -> Result<Parsed> {
    if let Some(command) = command::parse_raw(text) {
        return Ok(Parsed { statement: Statement::Command(command.into()), parameter_count: 0 });
    }
    parse_with(text, quoting, |parser| {
        Ok(Parsed { statement: parser.statement()?, parameter_count: parser.parameter_count })
    })
}

/// Parses all of `text` by one rule: `parse_with(view_text, quoting, Parser::query)`.
pub fn parse_with<'a, T>(
    text: &'a str,
    quoting: Quoting,
    rule: impl Fn(&mut Parser<'a>) -> Result<T>,
) -> Result<T> {
    let run = |mut parser: Parser<'a>| {
        let value = rule(&mut parser)?;
        parser.expect(Token::EOF)?;
        Ok(value)
    };
    let read = |reading| run(Parser::new(text, reading)?);
    match quoting {
        Quoting::Hive => read(Reading::Hive),
        Quoting::Postgres => read(Reading::Postgres),
        Quoting::Auto => {
            let mut parser = Parser::new(text, Reading::Undecided)?;
            if !parser.has_double_quotes() {
                return run(parser);
            }
            if parser.anywhere(shows_postgres) {
                return read(Reading::QuotedNames);
            }
            if parser.anywhere(shows_hive) {
                parser.reading = Reading::Hive;
            }
            // A quoted name where no string can stand is exactly what fails to parse as a string.
            run(parser).or_else(|as_strings| {
                read(Reading::QuotedNames).map_err(|as_names| likelier(as_strings, as_names))
            })
        }
    }
}

fn shows_postgres(parser: &Parser) -> bool {
    let catalog = parser.word_at(1).is_some_and(|word| word.to_lowercase().starts_with("pg_"));
    (parser.position() == 0 && parser.at_any(&["COPY", "DECLARE"]))
        || (parser.at_any(&["FROM", "JOIN"]) && catalog)
        || parser.at_any(&["FROM INFORMATION_SCHEMA", "JOIN INFORMATION_SCHEMA"])
}

fn shows_hive(parser: &Parser) -> bool {
    const CLAUSES: &[&str] = &[
        "INSERT OVERWRITE",
        "INTO TABLE",
        "LATERAL VIEW",
        "DISTRIBUTE BY",
        "SORT BY",
        "CLUSTER BY",
        "SEMI JOIN",
        "SELECT TRANSFORM",
        "STORED AS",
        "ROW FORMAT",
        "RLIKE",
    ];
    parser.at_any(CLAUSES)
        || matches!(parser.peek(), Token::Word(word) if word.quote_style == Some('`'))
}

/// The error of the reading that made more sense of the statement.
fn likelier(as_strings: Error, as_names: Error) -> Error {
    let reach = |error: &Error| error.location().map(|at| (at.line, at.column));
    let is_lexical = as_names.code() == error::Code::InvalidEscapeSequence;
    let stopped_at_quote = as_strings.message().contains("near \"\"");
    if (is_lexical && stopped_at_quote) || (!is_lexical && reach(&as_names) > reach(&as_strings)) {
        as_names
    } else {
        as_strings
    }
}

/// Refuses `\'` and `\"` in text that is also well-formed when a backslash is just itself. A client
/// that only doubles quotes could have sent that, with a value that would break out of its quotes.
pub(super) fn refuse_ambiguous_escape(text: &str) -> Result<()> {
    if !text.contains('\\') {
        return Ok(());
    }
    let escaped = walk(text, true).find(|(_, enclosed)| {
        enclosed.is_some_and(|quote| quote.escapes_quote && quote.kind != Enclosure::Escaped)
    });
    let Some((offset, _)) = escaped else { return Ok(()) };
    let is_standard = walk(text, false)
        .all(|(at, enclosed)| enclosed.map_or(text.as_bytes()[at] != b'\\', |quote| quote.closed));
    if !is_standard {
        return Ok(());
    }
    let location = advance(Location::new(1, 1), &text[..offset]);
    Err(error!(
        InvalidEscapeSequence,
        "a backslash before a quote escapes it in Hive and not in PostgreSQL, and this statement \
         can be read both ways"
    )
    .hint("Double the quote or write E'...', or SET skep.quoting to hive or postgres.")
    .at(Span::new(location, location)))
}
