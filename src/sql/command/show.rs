//! SHOW and DESCRIBE.

use sqlparser::tokenizer::Token;

use super::{Detail, Show};
use crate::error::Result;
use crate::sql::{Ident, Parser};

/// Settings that PostgreSQL's SHOW spells in several words.
const SPELLED_OUT: &[(&str, &str)] = &[
    ("TRANSACTION ISOLATION LEVEL", "transaction_isolation"),
    ("TIME ZONE", "timezone"),
    ("SESSION AUTHORIZATION", "session_authorization"),
];

impl Parser<'_> {
    pub(super) fn show(&mut self) -> Result<Show> {
        Ok(if self.eat_any(&["DATABASES", "SCHEMAS"]) {
            Show::Databases { pattern: self.name_pattern()? }
        } else if let Some(views_only) = self.choose(&[("TABLES", false), ("VIEWS", true)]) {
            Show::Tables {
                database: self.in_database()?,
                pattern: self.name_pattern()?,
                views_only,
            }
        } else if self.eat("PARTITIONS") {
            Show::Partitions { table: self.name()?, partition: self.partition_spec()? }
        } else if self.eat_any(&["COLUMNS FROM", "COLUMNS IN"]) {
            let mut table = self.name()?;
            table.database = self.in_database()?.map(|database| database.name).or(table.database);
            Show::Columns { table, pattern: self.name_pattern()? }
        } else if self.eat("TBLPROPERTIES") {
            Show::Properties { table: self.name()?, name: self.optional_list(Self::string)?.pop() }
        } else if self.eat_any(&["CREATE TABLE", "CREATE VIEW"]) {
            Show::CreateTable(self.name()?)
        } else if self.eat_any(&["CREATE DATABASE", "CREATE SCHEMA"]) {
            Show::CreateDatabase(self.word()?)
        } else if self.eat("FUNCTIONS") {
            Show::Functions { pattern: self.name_pattern()? }
        } else if self.eat("CONF") {
            Show::Setting(Some(self.string()?))
        } else if self.eat("ALL") {
            Show::Setting(None)
        } else if let Some(name) = self.choose(SPELLED_OUT) {
            Show::Setting(Some(name.to_owned()))
        } else {
            let parts: Vec<String> =
                self.dotted_words()?.into_iter().map(|part| part.name).collect();
            Show::Setting(Some(parts.join(".")))
        })
    }

    fn in_database(&mut self) -> Result<Option<Ident>> {
        self.eat_any(&["FROM", "IN"]).then(|| self.word()).transpose()
    }

    fn name_pattern(&mut self) -> Result<Option<String>> {
        let is_required = self.eat("LIKE");
        match self.peek() {
            Token::Word(_) => Ok(Some(self.word()?.name)),
            _ => (is_required || self.at_string()).then(|| self.string()).transpose(),
        }
    }

    fn dotted_words(&mut self) -> Result<Vec<Ident>> {
        let mut parts = vec![self.word()?];
        while self.eat(Token::Period) {
            parts.push(self.word()?);
        }
        Ok(parts)
    }

    pub(super) fn describe(&mut self) -> Result<Show> {
        if self.eat_any(&["DATABASE", "SCHEMA"]) {
            return Ok(Show::Database { extended: self.eat("EXTENDED"), name: self.word()? });
        }
        if self.eat("FUNCTION") {
            let extended = self.eat("EXTENDED");
            let name = match self.peek() {
                Token::Word(_) => self.word()?.name,
                Token::EOF => return Err(self.expected("a function")),
                _ if self.at_string() => self.string()?.to_lowercase(),
                _ => {
                    let start = self.position();
                    self.advance();
                    self.text_since(start).to_owned()
                }
            };
            return Ok(Show::Function { name, extended });
        }
        let detail =
            self.choose(&[("EXTENDED", Detail::Extended), ("FORMATTED", Detail::Formatted)]);
        let (name, partition) = (self.name()?, self.partition_spec()?);
        let column = if self.at(Token::EOF) { Vec::new() } else { self.dotted_words()? };
        Ok(Show::Table { name, detail: detail.unwrap_or(Detail::Brief), partition, column })
    }
}
