//! PostgreSQL's COPY, with both of its spellings of options.

use itertools::Itertools;
use sqlparser::tokenizer::Token;

use super::{Command, Copy, CopyDirection, CopyOptions, quote_name};
use crate::error;
use crate::error::Result;
use crate::settings::Quoting;
use crate::sql::{Ident, Name, Parser, Query, parse_with};

impl Parser<'_> {
    pub(super) fn copy(&mut self) -> Result<Command> {
        let direction = if self.at(Token::LParen) {
            let query = self.parenthesized(Self::query)?;
            self.expect("TO")?;
            CopyDirection::Out(query.into())
        } else {
            let (table, columns) = (self.name()?, self.optional_list(Self::identifier)?);
            if self.eat("TO") {
                CopyDirection::Out(select_from(&table, &columns)?.into())
            } else {
                self.expect("FROM")?;
                CopyDirection::In { table, columns }
            }
        };
        if self.at("PROGRAM") {
            return Err(self.unsupported("COPY with a PROGRAM"));
        }
        let file = (!self.eat_any(&["STDIN", "STDOUT"])).then(|| self.string()).transpose()?;
        Ok(Command::Copy(Copy { direction, file, options: self.copy_options()? }))
    }

    fn copy_options(&mut self) -> Result<CopyOptions> {
        let mut written = CopyOptions::default();
        self.eat("WITH");
        self.optional_list(|parser| parser.copy_option(&mut written))?;
        while !self.at(Token::EOF) {
            self.copy_option(&mut written)?;
        }
        Ok(written)
    }

    fn copy_option(&mut self, written: &mut CopyOptions) -> Result<()> {
        if self.eat("FORMAT") || self.at_any(&["TEXT", "CSV", "BINARY"]) {
            let span = self.span();
            written.format = Some((self.word_or_string()?, span));
        } else if self.eat("DELIMITER") {
            written.delimiter = Some(self.copy_character()?);
        } else if self.eat("QUOTE") {
            written.quote = Some(self.copy_character()?);
        } else if self.eat("ESCAPE") {
            written.escape = Some(self.copy_character()?);
        } else if self.eat_any(&["NULL AS", "NULL"]) {
            written.null = Some(self.copy_string()?);
        } else if self.eat("HEADER") {
            let has_value = self.at_string()
                || self.at_any(&["TRUE", "FALSE", "ON", "OFF"])
                || matches!(self.peek(), Token::Number(..));
            written.header = !has_value
                || matches!(self.word_or_string()?.to_lowercase().as_str(), "true" | "on" | "1");
        } else if self.eat_any(&["FORCE_QUOTE", "FORCE QUOTE"]) {
            if !self.eat(Token::Mul) {
                return Err(self.unsupported("FORCE_QUOTE for only some columns"));
            }
            written.force_quote = true;
        } else if self.eat("ENCODING") {
            let refusal = self.unsupported("an ENCODING other than UTF8");
            if !self.word_or_string()?.replace('-', "").eq_ignore_ascii_case("utf8") {
                return Err(refusal);
            }
        } else {
            return Err(self.word_at(0).map_or_else(
                || self.expected("an option"),
                |word| self.unsupported(&format!("COPY's {word}")),
            ));
        }
        Ok(())
    }

    fn word_or_string(&mut self) -> Result<String> {
        match self.peek() {
            Token::Word(_) => Ok(self.word()?.name),
            Token::Number(..) => self.number(),
            _ => self.string(),
        }
    }

    /// COPY is PostgreSQL's, where `'\N'` is two characters. Hive's reading would make it `N`.
    fn copy_string(&mut self) -> Result<String> {
        let start = self.position();
        let value = self.string()?;
        Ok(if self.text_since(start) == r"'\N'" { r"\N".to_owned() } else { value })
    }

    fn copy_character(&mut self) -> Result<u8> {
        self.eat("AS");
        let span = self.span();
        match self.string()?.as_bytes() {
            [byte] if !b"\r\n".contains(byte) => Ok(*byte),
            _ => Err(error!(InvalidParameterValue, "COPY needs a single one-byte character here")
                .at(span)),
        }
    }
}

fn select_from(table: &Name, columns: &[Ident]) -> Result<Query> {
    let columns = columns.iter().map(|column| quote_name(&column.name)).join(", ");
    let table = table.database.iter().chain([&table.name]).map(|part| quote_name(part)).join(".");
    let text = format!("SELECT {} FROM {table}", if columns.is_empty() { "*" } else { &columns });
    parse_with(&text, Quoting::Hive, Parser::query)
}
