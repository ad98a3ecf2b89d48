//! Queries: WITH, SELECT and its clauses, VALUES and set operations.

use itertools::Itertools;
use sqlparser::tokenizer::Token;

use super::Parser;
use super::ast::{
    Body, Cte, Expr, ExprKind, GroupBy, Ident, OrderKey, Query, Select, SelectItem, SetOperator,
    Source, Transform,
};
use crate::error;
use crate::error::Result;
use crate::types::Type;

const SET_OPERATORS: &[(&str, SetOperator)] = &[
    ("UNION", SetOperator::Union),
    ("INTERSECT", SetOperator::Intersect),
    ("EXCEPT", SetOperator::Except),
    ("MINUS", SetOperator::Except),
];

/// PostgreSQL's limit too.
const MAX_GROUPING_SETS: usize = 4096;

impl Parser<'_> {
    /// Whether a keyword that starts a query stands `ahead` tokens from here.
    pub fn query_follows(&self, ahead: usize) -> bool {
        self.word_at(ahead).is_some_and(|word| match word.to_lowercase().as_str() {
            "select" | "with" | "from" => true,
            "values" => *self.peek_at(ahead + 1) == Token::LParen,
            _ => false,
        })
    }

    pub fn query(&mut self) -> Result<Query> {
        let with = self.with()?;
        let from = self.after("FROM", Self::from)?;
        self.query_after(with, from)
    }

    /// The rest of a query, once its WITH and its leading FROM are read.
    pub(super) fn query_after(&mut self, with: Vec<Cte>, from: Option<Source>) -> Result<Query> {
        let body = self.nested(|parser| parser.set_operations(from))?;
        let mut query = Query { with, ..body.into() };
        query.order_by = self.order_keys("ORDER BY")?;
        if self.eat("CLUSTER BY") {
            query.distribute_by = self.keys()?;
            let ascending =
                |expr: &Expr| OrderKey { expr: expr.clone(), ascending: true, nulls_first: None };
            query.sort_by = query.distribute_by.iter().map(ascending).collect();
        } else {
            query.distribute_by = self.after("DISTRIBUTE BY", Self::keys)?.unwrap_or_default();
            query.sort_by = self.order_keys("SORT BY")?;
        }
        self.limit(&mut query)?;
        if self.at_any(&["FOR UPDATE", "FOR SHARE", "FOR NO KEY", "FOR KEY"]) {
            return Err(self.unsupported("locking rows"));
        }
        self.eat("FOR READ ONLY");
        Ok(query)
    }

    pub(super) fn with(&mut self) -> Result<Vec<Cte>> {
        if !self.eat("WITH") {
            return Ok(Vec::new());
        }
        let recursive = !self.at("RECURSIVE AS") && self.eat("RECURSIVE");
        self.list(|parser| {
            let alias = parser.alias_with_columns()?;
            parser.expect("AS")?;
            parser.choose(&[("MATERIALIZED", ()), ("NOT MATERIALIZED", ())]);
            Ok(Cte { alias, query: parser.parenthesized(Self::query)?, recursive })
        })
    }

    /// Hive applies UNION, INTERSECT and EXCEPT alike from left to right.
    fn set_operations(&mut self, from: Option<Source>) -> Result<Body> {
        let mut body = self.set_operand(from)?;
        loop {
            let span = self.span();
            let Some(next) = self.choose(SET_OPERATORS) else { return Ok(body) };
            let next_all = self.choose(&[("ALL", true), ("DISTINCT", false)]) == Some(true);
            let from = self.after("FROM", Self::from)?;
            let operand = self.set_operand(from)?.into();
            match &mut body {
                Body::SetOperation { operator: SetOperator::Union, all, operands, .. }
                    if next == SetOperator::Union && *all == next_all =>
                {
                    operands.push(operand)
                }
                _ => {
                    self.deepen()?;
                    let operands = vec![body.into(), operand];
                    body = Body::SetOperation { operator: next, all: next_all, operands, span };
                }
            }
        }
    }

    fn set_operand(&mut self, from: Option<Source>) -> Result<Body> {
        if from.is_none() && self.at(Token::LParen) {
            return Ok(Body::Nested(self.parenthesized(Self::query)?.into()));
        }
        if from.is_none() && self.eat("VALUES") {
            return Ok(Body::Values(self.list(|parser| parser.parenthesized_list(Self::expr))?));
        }
        Ok(Body::Select(self.select(from)?.into()))
    }

    fn select(&mut self, leading_from: Option<Source>) -> Result<Select> {
        let mut select = self.select_list()?;
        if self.at("INTO") {
            return Err(self.unsupported("SELECT INTO").hint("Use CREATE TABLE ... AS SELECT."));
        }
        select.from = match leading_from {
            Some(from) => Some(self.lateral_views(from)?),
            None => self.after("FROM", Self::from)?,
        };
        select.filter = self.after("WHERE", Self::expr)?;
        select.group_by = self.after("GROUP BY", Self::group_by)?;
        select.having = self.after("HAVING", Self::expr)?;
        let named_window = |parser: &mut Self| {
            let name = parser.identifier()?;
            parser.expect("AS")?;
            Ok((name, parser.window()?))
        };
        select.windows =
            self.after("WINDOW", |parser| parser.list(named_window))?.unwrap_or_default();
        select.qualify = self.after("QUALIFY", Self::expr)?;
        Ok(select)
    }

    fn select_list(&mut self) -> Result<Select> {
        let mut select = Select::default();
        let unnamed = |items: Vec<Expr>| {
            items.into_iter().map(|expr| SelectItem { expr, aliases: Vec::new() }).collect()
        };
        if self.eat("MAP") || self.eat("REDUCE") {
            select.items = unnamed(self.list(Self::expr_or_star)?);
            select.transform = Some(self.transform()?);
            return Ok(select);
        }
        self.expect("SELECT")?;
        select.broadcast = self.hint().map(broadcast_tables).unwrap_or_default();
        if *self.peek_at(1) == Token::LParen && self.eat("TRANSFORM") {
            select.items = unnamed(self.parenthesized_list(Self::expr_or_star)?);
            select.transform = Some(self.transform()?);
            return Ok(select);
        }
        match self.after("DISTINCT ON", |parser| parser.parenthesized_list(Self::expr))? {
            Some(keys) => select.distinct_on = keys,
            None => {
                select.distinct = self.choose(&[("DISTINCT", true), ("ALL", false)]) == Some(true)
            }
        }
        select.items = self.list(Self::select_item)?;
        Ok(select)
    }

    fn select_item(&mut self) -> Result<SelectItem> {
        let expr = self.expr_or_star()?;
        let aliases = if matches!(expr.kind, ExprKind::Star(_)) {
            Vec::new()
        } else if self.eat("AS") {
            if self.at(Token::LParen) {
                self.parenthesized_list(Self::identifier)?
            } else {
                vec![self.word()?]
            }
        } else {
            self.at_bare_alias().then(|| self.word()).into_iter().try_collect()?
        };
        Ok(SelectItem { expr, aliases })
    }

    fn transform(&mut self) -> Result<Transform> {
        let input_format = self.row_format()?;
        self.record_class("RECORDWRITER", "org.apache.hadoop.hive.ql.exec.TextRecordWriter")?;
        let span = self.span();
        self.expect("USING")?;
        let command = self.string()?;
        let output = self.after("AS", |parser| match parser.peek() {
            Token::LParen => parser.parenthesized_list(Self::script_column),
            _ => parser.list(Self::script_column),
        })?;
        let output_format = self.row_format()?;
        self.record_class("RECORDREADER", "org.apache.hadoop.hive.ql.exec.TextRecordReader")?;
        Ok(Transform { input_format, command, output, output_format, span })
    }

    fn script_column(&mut self) -> Result<(Ident, Type)> {
        let name = self.identifier()?;
        let is_typed = self.at_bare_alias() || (self.at("MAP") && *self.peek_at(1) == Token::Lt);
        Ok((name, if is_typed { self.data_type()? } else { Type::String }))
    }

    fn record_class(&mut self, keyword: &str, supported: &str) -> Result<()> {
        let span = self.span();
        match self.after(keyword, Self::string)? {
            Some(class) if class != supported => {
                Err(error!(FeatureNotSupported, "{keyword} '{class}' is not supported").at(span))
            }
            _ => Ok(()),
        }
    }

    fn group_by(&mut self) -> Result<GroupBy> {
        let mut keys = Vec::new();
        // The sets of each element, to be combined with those of every other.
        let mut factors = Vec::new();
        let mut has_sets = false;
        self.list(|parser| {
            let is_plain = !parser.at_grouping_sets();
            let sets = parser.grouping_element()?;
            has_sets |= !is_plain;
            keys.extend(sets.iter().flatten().cloned());
            factors.push(sets);
            Ok(())
        })?;
        let singly = || keys.iter().map(|key| vec![key.clone()]).collect_vec();
        let sets = if self.eat("WITH ROLLUP") {
            Some(rollup(&singly()))
        } else if self.eat("WITH CUBE") {
            Some(self.cube(singly())?)
        } else if self.at("GROUPING SETS") {
            Some(self.grouping_element()?)
        } else if has_sets {
            Some(self.product(factors)?)
        } else {
            None
        };
        Ok(GroupBy { keys, sets })
    }

    fn at_grouping_sets(&self) -> bool {
        self.at("GROUPING SETS")
            || (self.at_any(&["ROLLUP", "CUBE"]) && *self.peek_at(1) == Token::LParen)
    }

    /// The sets that one element of GROUP BY stands for.
    fn grouping_element(&mut self) -> Result<Vec<Vec<Expr>>> {
        if !self.at_grouping_sets() {
            return Ok(vec![self.grouping_unit()?]);
        }
        if self.eat("GROUPING SETS") {
            return Ok(self.parenthesized_list(Self::grouping_element)?.concat());
        }
        let is_cube = self.at("CUBE");
        self.advance();
        let units = self.parenthesized_list(Self::grouping_unit)?;
        if is_cube { self.cube(units) } else { Ok(rollup(&units)) }
    }

    /// `()`, `a` or `(a, b)`.
    fn grouping_unit(&mut self) -> Result<Vec<Expr>> {
        if *self.peek_at(1) == Token::RParen && self.eat(Token::LParen) {
            self.advance();
            return Ok(Vec::new());
        }
        Ok(unpack(self.expr()?))
    }

    fn cube(&self, units: Vec<Vec<Expr>>) -> Result<Vec<Vec<Expr>>> {
        self.product(units.into_iter().map(|unit| vec![unit, Vec::new()]).collect())
    }

    fn product(&self, factors: Vec<Vec<Vec<Expr>>>) -> Result<Vec<Vec<Expr>>> {
        if factors.iter().fold(1, |count, sets| sets.len().saturating_mul(count))
            > MAX_GROUPING_SETS
        {
            return Err(error!(StatementTooComplex, "more than {MAX_GROUPING_SETS} grouping sets")
                .at(self.span()));
        }
        Ok(factors.into_iter().multi_cartesian_product().map(|sets| sets.concat()).collect())
    }

    /// The keys of PARTITION, DISTRIBUTE or CLUSTER BY, with or without parentheses.
    pub(super) fn keys(&mut self) -> Result<Vec<Expr>> {
        Ok(self.list(Self::expr)?.into_iter().flat_map(unpack).collect())
    }

    /// The keys after `clause`, if it comes next. Hive allows parentheses around them all.
    pub(super) fn order_keys(&mut self, clause: &str) -> Result<Vec<OrderKey>> {
        if !self.eat(clause) {
            return Ok(Vec::new());
        }
        let start = self.position();
        self.list(Self::order_key).map(|keys| keys.concat()).or_else(|error| {
            self.reread(start)?;
            self.parenthesized_list(Self::order_key).map(|keys| keys.concat()).map_err(|_| error)
        })
    }

    fn order_key(&mut self) -> Result<Vec<OrderKey>> {
        let expr = self.expr()?;
        let ascending = self.choose(&[("ASC", true), ("DESC", false)]).unwrap_or(true);
        let nulls_first = self.choose(&[("NULLS FIRST", true), ("NULLS LAST", false)]);
        Ok(unpack(expr).into_iter().map(|expr| OrderKey { expr, ascending, nulls_first }).collect())
    }

    /// Hive's `LIMIT offset, count`, and LIMIT, OFFSET and FETCH in any order.
    fn limit(&mut self, query: &mut Query) -> Result<()> {
        const ROWS: &[(&str, ())] = &[("ROWS", ()), ("ROW", ())];
        loop {
            if query.limit.is_none() && self.eat("LIMIT") {
                query.limit = if self.eat("ALL") { None } else { Some(self.expr()?) };
                if let Some(count) = self.after(Token::Comma, Self::expr)? {
                    query.offset = query.limit.replace(count);
                }
            } else if query.offset.is_none() && self.eat("OFFSET") {
                query.offset = Some(self.expr()?);
                self.choose(ROWS);
            } else if query.limit.is_none() && (self.eat("FETCH FIRST") || self.eat("FETCH NEXT")) {
                query.limit = Some(match self.at_any(&["ROWS", "ROW"]) {
                    true => self.node(ExprKind::Number("1".to_owned()), self.span())?,
                    false => self.expr()?,
                });
                self.choose(ROWS);
                if self.at("WITH TIES") {
                    return Err(self.unsupported("WITH TIES"));
                }
                self.expect("ONLY")?;
            } else {
                return Ok(());
            }
        }
    }
}

/// The members of `(a, b)`, or else the expression itself.
fn unpack(expr: Expr) -> Vec<Expr> {
    match expr.kind {
        ExprKind::Row(members) => members,
        _ => vec![expr],
    }
}

fn rollup(units: &[Vec<Expr>]) -> Vec<Vec<Expr>> {
    (0..=units.len()).rev().map(|length| units[..length].concat()).collect()
}

/// The names in `MAPJOIN(a, b)`. Other hints only tune Hive's own plans.
fn broadcast_tables(hint: &str) -> Vec<String> {
    let hint = hint.to_lowercase();
    let lists =
        hint.split("mapjoin").skip(1).filter_map(|rest| rest.split_once('(')?.1.split_once(')'));
    let names = lists.flat_map(|(names, _)| names.split(','));
    names.map(|name| name.trim().trim_matches('`').to_owned()).collect()
}
