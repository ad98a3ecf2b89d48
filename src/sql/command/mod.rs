//! DDL and utility statements.

mod alter;
mod ast;
mod copy;
mod create;
mod raw;
mod session;
mod show;

use itertools::Itertools;
use sqlparser::tokenizer::Token;

pub use self::ast::*;
pub use self::raw::parse_raw;
use super::Parser;
use crate::error::Result;
use crate::types::Type;

/// Statements of Hive and PostgreSQL that skep lacks. Longer phrases come first.
const UNSUPPORTED: &[&str] = &[
    "ABORT TRANSACTIONS",
    "ALTER INDEX",
    "ALTER MATERIALIZED VIEW",
    "ALTER ROLE",
    "ALTER SYSTEM",
    "ALTER USER",
    "CALL",
    "CREATE EXTENSION",
    "CREATE INDEX",
    "CREATE MATERIALIZED VIEW",
    "CREATE RESOURCE PLAN",
    "CREATE ROLE",
    "CREATE SEQUENCE",
    "CREATE TEMPORARY VIEW",
    "CREATE TRIGGER",
    "CREATE TYPE",
    "CREATE UNIQUE INDEX",
    "CREATE USER",
    "DO",
    "DROP INDEX",
    "DROP MATERIALIZED VIEW",
    "DROP ROLE",
    "DROP USER",
    "EXPORT",
    "GRANT",
    "IMPORT",
    "KILL QUERY",
    "LISTEN",
    "LOCK",
    "NOTIFY",
    "PREPARE TRANSACTION",
    "REPL",
    "REVOKE",
    "SHOW COMPACTIONS",
    "SHOW CURRENT ROLES",
    "SHOW GRANT",
    "SHOW INDEX",
    "SHOW INDEXES",
    "SHOW LOCKS",
    "SHOW MATERIALIZED VIEWS",
    "SHOW ROLE GRANT",
    "SHOW ROLES",
    "SHOW TABLE EXTENDED",
    "SHOW TRANSACTIONS",
    "UNLOCK",
    "VACUUM",
];

type Grammar<'a> = fn(&mut Parser<'a>) -> Result<Command>;

/// Parses the statement, if it is a command.
pub fn parse<'a>(parser: &mut Parser<'a>) -> Result<Option<Command>> {
    if let Some(statement) = UNSUPPORTED.iter().find(|statement| parser.at(**statement)) {
        return Err(parser.unsupported(statement));
    }
    let rules: &[(&str, Grammar<'a>)] = &[
        ("CREATE", Parser::create),
        ("DROP", Parser::drop),
        ("ALTER", Parser::alter),
        ("COMMENT ON", Parser::comment_on),
        ("TRUNCATE", Parser::truncate),
        ("MSCK", Parser::repair),
        ("ANALYZE", Parser::analyze),
        ("LOAD DATA", Parser::load),
        ("COPY", Parser::copy),
        ("SHOW", |parser| parser.show().map(Command::Show)),
        ("DESCRIBE", |parser| parser.describe().map(Command::Show)),
        ("DESC", |parser| parser.describe().map(Command::Show)),
    ];
    if let Some(rule) = parser.choose(rules) {
        return rule(parser).map(Some);
    }
    if let Some(command) = parser.transaction_command()? {
        return Ok(Some(Command::Transaction(command)));
    }
    if let Some(command) = parser.cursor_command()? {
        return Ok(Some(Command::Cursor(command)));
    }
    Ok(parser.session_command()?.map(Command::Session))
}

/// A string literal that Hive's quoting reads as `text`.
pub fn quote_string(text: &str) -> String {
    let mut quoted = String::from('\'');
    for character in text.chars() {
        match character {
            '\'' => quoted.push_str("\\047"),
            '\\' => quoted.push_str("\\\\"),
            '\n' => quoted.push_str("\\n"),
            '\t' => quoted.push_str("\\t"),
            // Escaped, so that `${name}` is not taken for a variable.
            '{' if quoted.ends_with('$') => quoted.push_str("\\173"),
            _ if character.is_ascii_control() => {
                quoted.push_str(&format!("\\{:03o}", u32::from(character)))
            }
            _ => quoted.push(character),
        }
    }
    quoted + "'"
}

pub fn quote_name(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// A type as a statement spells it, with the names of struct fields quoted.
pub fn type_text(ty: &Type) -> String {
    match ty {
        Type::Array(element) => format!("array<{}>", type_text(element)),
        Type::Map(key, value) => format!("map<{},{}>", type_text(key), type_text(value)),
        Type::Union(members) => format!("uniontype<{}>", members.iter().map(type_text).join(",")),
        Type::Struct(fields) => {
            let is_plain = |name: &str| {
                name.starts_with(char::is_alphabetic)
                    && name.chars().all(|each| each.is_alphanumeric() || each == '_')
            };
            let name = |name: &str| if is_plain(name) { name.to_owned() } else { quote_name(name) };
            format!(
                "struct<{}>",
                fields
                    .iter()
                    .map(|field| format!("{}:{}", name(&field.name), type_text(&field.ty)))
                    .join(",")
            )
        }
        _ => ty.to_string(),
    }
}

impl Parser<'_> {
    fn eat_any(&mut self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.eat(*phrase))
    }

    fn partition_spec(&mut self) -> Result<PartitionSpec> {
        Ok(self.after("PARTITION", Self::partition_values)?.unwrap_or_default())
    }

    /// The tokens since `position`, spelled so that Hive's quoting reads them as they were read here.
    fn hive_text_since(&mut self, position: usize) -> String {
        let (end, written) = (self.position(), self.text_since(position));
        if !written.contains(['"', '\\']) {
            return written.to_owned();
        }
        self.rewind(position);
        let mut words = Vec::new();
        while self.position() < end {
            let (start, token) = (self.position(), self.peek().clone());
            self.advance();
            words.push(match token {
                Token::SingleQuotedString(text) | Token::DoubleQuotedString(text) => {
                    quote_string(&text)
                }
                Token::Word(word) if word.quote_style.is_some() => quote_name(&word.value),
                _ => self.text_since(start).to_owned(),
            });
        }
        words.join(" ")
    }
}
