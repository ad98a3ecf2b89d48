//! The cursor over a statement's tokens, and the small rules that every other rule uses.

use std::collections::BTreeMap;
use std::ops::Range;
use std::str::FromStr;

use sqlparser::dialect::HiveDialect;
use sqlparser::tokenizer::{Span, Token};

use super::ast::{Ident, Name};
use super::lexer::{Reading, tokenize};
use crate::error;
use crate::error::{Error, Result};
use crate::settings::Quoting;

/// How deep expressions, joins and subqueries may nest.
pub(super) const MAX_DEPTH: usize = 500;

/// Words that are a name only in quotes. Hive reserves many more, which scripts written for
/// older versions use as names.
const RESERVED: &[&str] = &[
    "ALL",
    "AND",
    "AS",
    "BETWEEN",
    "BY",
    "CASE",
    "CROSS",
    "DISTINCT",
    "ELSE",
    "END",
    "EXCEPT",
    "FROM",
    "GROUP",
    "HAVING",
    "IN",
    "INSERT",
    "INTERSECT",
    "INTO",
    "IS",
    "JOIN",
    "LATERAL",
    "NOT",
    "NULL",
    "ON",
    "OR",
    "ORDER",
    "SELECT",
    "THEN",
    "UNION",
    "USING",
    "WHEN",
    "WHERE",
    "WITH",
];

/// Words that start the next clause, and so are no alias without AS.
const CLAUSES: &[&str] = &[
    "CLUSTER BY",
    "DISTRIBUTE BY",
    "FETCH",
    "FOR",
    "FULL",
    "INNER",
    "LEFT",
    "LIMIT",
    "MAP",
    "MINUS",
    "NATURAL",
    "QUALIFY",
    "RECORDWRITER",
    "REDUCE",
    "RETURNING",
    "RIGHT",
    "ROW FORMAT",
    "SET",
    "SORT BY",
    "TABLESAMPLE",
    "WINDOW",
];

/// What the parser can look for: a [`Token`], or unquoted words such as `"IF NOT EXISTS"`.
pub trait Pattern {
    /// How many tokens it covers, if it comes next.
    fn length(&self, parser: &Parser) -> Option<usize>;
    fn describe(&self) -> String;
}

impl Pattern for &str {
    fn length(&self, parser: &Parser) -> Option<usize> {
        // Most phrases that are tried fail at their first letter.
        let letter = |word: &str| word.bytes().next().map(|byte| byte.to_ascii_lowercase());
        parser.word_at(0).filter(|word| letter(word) == letter(self))?;
        self.split(' ').try_fold(0, |ahead, word| {
            parser.word_at(ahead)?.eq_ignore_ascii_case(word).then_some(ahead + 1)
        })
    }

    fn describe(&self) -> String {
        (*self).to_owned()
    }
}

impl Pattern for Token {
    fn length(&self, parser: &Parser) -> Option<usize> {
        (parser.peek() == self).then_some(1)
    }

    fn describe(&self) -> String {
        if *self == Self::EOF {
            "the end of the statement".to_owned()
        } else {
            format!("\"{self}\"")
        }
    }
}

/// Each rule of the grammar is a method, in the file of its clause.
pub struct Parser<'a> {
    cursor: sqlparser::parser::Parser<'static>,
    text: &'a str,
    /// The bytes of `text` that each token covers.
    ranges: Vec<Range<usize>>,
    depth: usize,
    tokens_reread: usize,
    pub(super) reading: Reading,
    pub(super) parameter_count: usize,
    /// The height of the tallest expression so far, which a subquery passes on to its parent.
    pub(super) tallest: usize,
}

impl<'a> Parser<'a> {
    pub(super) fn new(text: &'a str, reading: Reading) -> Result<Self> {
        let (tokens, ranges) = tokenize(text, reading)?;
        let cursor =
            sqlparser::parser::Parser::new(&HiveDialect {}).with_tokens_with_locations(tokens);
        Ok(Self {
            cursor,
            text,
            ranges,
            depth: 0,
            tokens_reread: 0,
            reading,
            parameter_count: 0,
            tallest: 0,
        })
    }

    pub fn peek(&self) -> &Token {
        self.peek_at(0)
    }

    pub fn peek_at(&self, ahead: usize) -> &Token {
        &self.cursor.peek_nth_token_ref(ahead).token
    }

    /// The unquoted word `ahead` tokens from here, as written.
    pub fn word_at(&self, ahead: usize) -> Option<&str> {
        match self.peek_at(ahead) {
            Token::Word(word) if word.quote_style.is_none() => Some(&word.value),
            _ => None,
        }
    }

    /// The span of the next token.
    pub fn span(&self) -> Span {
        self.cursor.peek_token_ref().span
    }

    pub fn advance(&mut self) {
        if *self.peek() != Token::EOF {
            self.cursor.advance_token();
        }
    }

    pub fn at(&self, pattern: impl Pattern) -> bool {
        pattern.length(self).is_some()
    }

    pub fn at_any(&self, phrases: &[&str]) -> bool {
        phrases.iter().any(|&phrase| self.at(phrase))
    }

    /// Moves past `pattern` if all of it comes next.
    pub fn eat(&mut self, pattern: impl Pattern) -> bool {
        let length = pattern.length(self);
        (0..length.unwrap_or(0)).for_each(|_| self.advance());
        length.is_some()
    }

    /// Moves past the first of `choices` that comes next, and gives its value.
    pub fn choose<T: Clone>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        choices.iter().find(|(phrase, _)| self.eat(*phrase)).map(|(_, value)| value.clone())
    }

    pub fn expect(&mut self, pattern: impl Pattern) -> Result<()> {
        let length = pattern.length(self).ok_or_else(|| self.expected(&pattern.describe()))?;
        (0..length).for_each(|_| self.advance());
        Ok(())
    }

    /// A syntax error at the next token.
    pub fn expected(&self, what: &str) -> Error {
        let error = match &self.text[self.ranges[self.position()].clone()] {
            "" => error!(SyntaxError, "syntax error at end of input: expected {what}"),
            found => error!(SyntaxError, "syntax error at or near \"{found}\": expected {what}"),
        };
        error.at(self.span())
    }

    /// Refuses the construct that starts at the next token.
    pub fn unsupported(&self, what: &str) -> Error {
        error!(FeatureNotSupported, "{what} is not supported").at(self.span())
    }

    /// A mark for [`Self::rewind`] and [`Self::text_since`].
    pub fn position(&self) -> usize {
        self.cursor.index()
    }

    pub fn rewind(&mut self, position: usize) {
        while self.position() > position {
            self.cursor.prev_token();
        }
    }

    /// Goes back to read a parenthesis as something else. That can happen at every level of a
    /// nest, so the total is bounded.
    pub(super) fn reread(&mut self, position: usize) -> Result<()> {
        self.tokens_reread += self.position() - position;
        self.rewind(position);
        if self.tokens_reread > MAX_DEPTH * self.ranges.len() {
            Err(self.too_deep())
        } else {
            Ok(())
        }
    }

    /// The text of the tokens read since `position`.
    pub fn text_since(&self, position: usize) -> &'a str {
        let read = self.ranges.get(position..self.position()).unwrap_or_default();
        read.first().zip(read.last()).map_or("", |(first, last)| &self.text[first.start..last.end])
    }

    /// The mode in which a part of this statement, such as a view's query, reads the same again.
    /// Text with quoted names under `auto` holds no backslash that matters to its structure.
    pub fn quoting(&self) -> Quoting {
        match self.reading {
            Reading::Hive => Quoting::Hive,
            Reading::Postgres => Quoting::Postgres,
            Reading::QuotedNames if !self.text.contains('\\') => Quoting::Postgres,
            Reading::QuotedNames | Reading::Undecided => Quoting::Auto,
        }
    }

    /// One or more of `rule`, with commas between.
    pub fn list<T>(&mut self, mut rule: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![rule(self)?];
        while self.eat(Token::Comma) {
            items.push(rule(self)?);
        }
        Ok(items)
    }

    pub fn parenthesized<T>(&mut self, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.expect(Token::LParen)?;
        let value = self.nested(rule)?;
        self.expect(Token::RParen)?;
        Ok(value)
    }

    pub fn parenthesized_list<T>(
        &mut self,
        rule: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.parenthesized(|parser| parser.list(rule))
    }

    /// `rule`, if `pattern` introduces it.
    pub fn after<T>(
        &mut self,
        pattern: impl Pattern,
        rule: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<Option<T>> {
        self.eat(pattern).then(|| rule(self)).transpose()
    }

    /// Runs a rule that may come back to itself, within the limit on depth.
    #[recursive::recursive]
    pub fn nested<T>(&mut self, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let depth = self.depth;
        let value = self.deepen().and_then(|()| rule(self));
        self.depth = depth;
        value
    }

    /// Counts one more level until the enclosing [`Self::nested`] returns.
    pub(super) fn deepen(&mut self) -> Result<()> {
        self.depth += 1;
        if self.depth > MAX_DEPTH { Err(self.too_deep()) } else { Ok(()) }
    }

    pub(super) fn too_deep(&self) -> Error {
        error!(StatementTooComplex, "the statement nests more than {MAX_DEPTH} levels deep")
            .at(self.span())
    }

    /// Any word, reserved or not.
    pub fn word(&mut self) -> Result<Ident> {
        let Token::Word(word) = self.peek() else { return Err(self.expected("a name")) };
        let ident = Ident {
            name: word.value.to_lowercase(),
            written: word.value.clone(),
            quote: word.quote_style,
            span: self.span(),
        };
        self.advance();
        Ok(ident)
    }

    pub fn at_identifier(&self) -> bool {
        matches!(self.peek(), Token::Word(_)) && !self.at_any(RESERVED)
    }

    pub fn identifier(&mut self) -> Result<Ident> {
        if self.at_identifier() { self.word() } else { Err(self.expected("a name")) }
    }

    /// Whether an alias without AS comes next.
    pub(super) fn at_bare_alias(&self) -> bool {
        let is_offset = self.at("OFFSET")
            && matches!(self.peek_at(1), Token::Number(..) | Token::Placeholder(_) | Token::LParen);
        self.at_identifier() && !self.at_any(CLAUSES) && !is_offset
    }

    /// `[database.]name`. PostgreSQL's clients may put the connection's database in front, which
    /// says nothing: a connection sees the whole warehouse.
    pub fn name(&mut self) -> Result<Name> {
        let first = self.identifier()?;
        let mut name = Name { database: None, name: first.name, span: first.span };
        for _ in 0..2 {
            if *self.peek() == Token::Period && matches!(self.peek_at(1), Token::Word(_)) {
                self.advance();
                name.database = Some(std::mem::replace(&mut name.name, self.word()?.name));
            }
        }
        // Hive takes `db.t`, in one pair of backticks, as two names.
        if let (None, Some('`'), Some((database, table))) =
            (&name.database, first.quote, name.name.split_once('.'))
        {
            return Ok(Name {
                database: Some(database.into()),
                name: table.into(),
                span: name.span,
            });
        }
        Ok(name)
    }

    pub fn at_string(&self) -> bool {
        matches!(self.peek(), Token::SingleQuotedString(_) | Token::DoubleQuotedString(_))
    }

    pub fn string(&mut self) -> Result<String> {
        let (Token::SingleQuotedString(value) | Token::DoubleQuotedString(value)) = self.peek()
        else {
            return Err(self.expected("a string"));
        };
        let value = value.clone();
        self.advance();
        Ok(value)
    }

    /// A number without a sign.
    pub fn number<T: FromStr>(&mut self) -> Result<T> {
        let Token::Number(digits, _) = self.peek() else { return Err(self.expected("a number")) };
        let value = digits.parse().map_err(|_| self.expected("a whole number within range"))?;
        self.advance();
        Ok(value)
    }

    /// `('key'='value', ...)`.
    pub fn properties(&mut self) -> Result<BTreeMap<String, String>> {
        let pairs = self.parenthesized_list(|parser| {
            let key = parser.string()?;
            parser.expect(Token::Eq)?;
            Ok((key, parser.string()?))
        })?;
        Ok(pairs.into_iter().collect())
    }

    /// The text of a `/*+ ... */` right after the last token.
    pub(super) fn hint(&self) -> Option<&str> {
        let last = self.ranges.get(self.position().checked_sub(1)?)?;
        Some(self.text[last.end..].trim_start().strip_prefix("/*+")?.split_once("*/")?.0)
    }

    pub(super) fn has_double_quotes(&mut self) -> bool {
        self.anywhere(|parser| matches!(parser.peek(), Token::DoubleQuotedString(_)))
    }

    /// Whether `test` holds at any token from here on.
    pub(super) fn anywhere(&mut self, test: impl Fn(&Parser) -> bool) -> bool {
        let start = self.position();
        while !self.at(Token::EOF) && !test(self) {
            self.advance();
        }
        let found = !self.at(Token::EOF);
        self.rewind(start);
        found
    }
}
