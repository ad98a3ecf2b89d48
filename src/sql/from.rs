//! The FROM clause: tables, samples, joins and lateral views.

use sqlparser::tokenizer::Token;

use super::Parser;
use super::ast::{Alias, Join, JoinCondition, JoinKind, Sample, Source};
use crate::error;
use crate::error::{Code, Result};

const JOINS: &[(&str, JoinKind)] = &[
    ("JOIN", JoinKind::Inner),
    ("INNER JOIN", JoinKind::Inner),
    ("CROSS JOIN", JoinKind::Inner),
    ("LEFT JOIN", JoinKind::Left),
    ("LEFT OUTER JOIN", JoinKind::Left),
    ("RIGHT JOIN", JoinKind::Right),
    ("RIGHT OUTER JOIN", JoinKind::Right),
    ("FULL JOIN", JoinKind::Full),
    ("FULL OUTER JOIN", JoinKind::Full),
    ("LEFT SEMI JOIN", JoinKind::Semi),
    ("LEFT ANTI JOIN", JoinKind::Anti),
];

impl Parser<'_> {
    /// In Hive a comma is a join like any other: it binds no looser, and may have an ON.
    pub(super) fn from(&mut self) -> Result<Source> {
        if self.at("UNIQUEJOIN") {
            return Err(self.unsupported("UNIQUEJOIN").hint("Use FULL OUTER JOIN."));
        }
        self.nested(|parser| {
            let mut left = parser.source()?;
            loop {
                let natural = parser.eat("NATURAL");
                let comma = parser.eat(Token::Comma).then_some(JoinKind::Inner);
                let Some(kind) = comma.or_else(|| parser.choose(JOINS)) else {
                    return if natural { Err(parser.expected("JOIN")) } else { Ok(left) };
                };
                parser.deepen()?;
                let right = parser.source()?;
                let condition = if natural {
                    JoinCondition::Natural
                } else if parser.eat("ON") {
                    JoinCondition::On(parser.expr()?)
                } else if parser.eat("USING") {
                    JoinCondition::Using(parser.parenthesized_list(Self::identifier)?)
                } else {
                    JoinCondition::None
                };
                left = parser
                    .lateral_views(Source::Join(Join { left, right, kind, condition }.into()))?;
            }
        })
    }

    /// One table, subquery or parenthesized join, with its alias and lateral views.
    pub(super) fn source(&mut self) -> Result<Source> {
        let lateral = self.eat("LATERAL");
        if *self.peek_at(1) == Token::LParen {
            self.eat("TABLE");
        }
        let mut source = if self.at(Token::LParen) {
            self.parenthesized_source(lateral)?
        } else {
            self.named_source()?
        };
        let alias = (self.eat("AS") || self.at_bare_alias())
            .then(|| self.alias_with_columns())
            .transpose()?;
        if let Source::Table { sample: sample @ None, .. } = &mut source {
            *sample = self.after("TABLESAMPLE", Self::sample)?;
        }
        if let Some(alias) = alias {
            source = Source::Aliased(source.into(), alias);
        }
        self.lateral_views(source)
    }

    fn parenthesized_source(&mut self, lateral: bool) -> Result<Source> {
        let start = self.position();
        if !self.query_follows(1) {
            // `((SELECT ...) UNION ...)` starts like `((SELECT ...) a JOIN ...)`.
            let may_be_query = *self.peek_at(1) == Token::LParen;
            let error = match self.parenthesized(Self::from) {
                Err(error) if may_be_query && error.code() == Code::SyntaxError => error,
                joined => return joined,
            };
            self.reread(start)?;
            let reach = |error: &error::Error| error.location().map(|at| (at.line, at.column));
            let query = self.parenthesized(Self::query);
            let query =
                query.map_err(|other| if reach(&other) > reach(&error) { other } else { error })?;
            return Ok(Source::Subquery { query: query.into(), lateral });
        }
        Ok(Source::Subquery { query: self.parenthesized(Self::query)?.into(), lateral })
    }

    fn named_source(&mut self) -> Result<Source> {
        let start = self.position();
        let name = self.name()?;
        let has_properties = self.at(Token::LParen) && *self.peek_at(2) == Token::Eq;
        if self.at(Token::LParen) && !has_properties {
            if self.word_at(1).is_some_and(|word| word.eq_ignore_ascii_case("ON")) {
                return Err(self.unsupported(&format!("the partitioned table function {name}")));
            }
            self.rewind(start);
            return Ok(Source::Function {
                call: self.call()?.into(),
                ordinality: self.eat("WITH ORDINALITY"),
            });
        }
        let properties = if has_properties { self.properties()? } else { Default::default() };
        Ok(Source::Table { name, properties, sample: self.after("TABLESAMPLE", Self::sample)? })
    }

    pub(super) fn alias_with_columns(&mut self) -> Result<Alias> {
        let name = self.identifier()?;
        let columns =
            if self.at(Token::LParen) { self.parenthesized_list(Self::word)? } else { Vec::new() };
        Ok(Alias { name, columns })
    }

    fn sample(&mut self) -> Result<Sample> {
        let span = self.span();
        let invalid =
            |problem: &str| error!(InvalidParameterValue, "TABLESAMPLE: {problem}").at(span);
        self.parenthesized(|parser| {
            if let Some(number) = parser.after("BUCKET", Self::number)? {
                parser.expect("OUT OF")?;
                let out_of = parser.number()?;
                if !(1..=out_of).contains(&number) {
                    return Err(invalid(&format!("there is no bucket {number} out of {out_of}")));
                }
                let on = parser.after("ON", |parser| parser.list(Self::expr))?.unwrap_or_default();
                return Ok(Sample::Bucket { number, out_of, on });
            }
            if let Some(bytes) = parser.word_at(0).and_then(byte_count) {
                parser.advance();
                return Ok(Sample::Bytes(bytes));
            }
            if parser.word_at(1).is_some_and(|word| word.eq_ignore_ascii_case("PERCENT")) {
                let percent = parser.number()?;
                parser.advance();
                return if percent <= 100.0 {
                    Ok(Sample::Percent(percent))
                } else {
                    Err(invalid("more than 100 percent"))
                };
            }
            let rows = parser.number()?;
            parser.expect("ROWS")?;
            Ok(Sample::Rows(rows))
        })
    }

    pub(super) fn lateral_views(&mut self, mut source: Source) -> Result<Source> {
        while self.eat("LATERAL VIEW") {
            self.deepen()?;
            let outer = self.eat("OUTER");
            let call = self.call()?.into();
            let name = self.identifier()?;
            let mut columns = Vec::from_iter(self.after("AS", Self::identifier)?);
            while !columns.is_empty() && self.eat(Token::Comma) {
                columns.push(self.identifier()?);
            }
            source = Source::LateralView {
                input: source.into(),
                outer,
                call,
                alias: Alias { name, columns },
            };
        }
        Ok(source)
    }
}

/// `100M` and the like.
fn byte_count(word: &str) -> Option<u64> {
    let (digits, unit) = word.split_at_checked(word.len().checked_sub(1)?)?;
    let power = "bkmg".find(&unit.to_lowercase())?;
    digits.parse::<u64>().ok()?.checked_mul(1 << (10 * power))
}
