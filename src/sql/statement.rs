//! Which statement this is; and EXPLAIN, INSERT, UPDATE, DELETE and MERGE.

use sqlparser::tokenizer::Token;

use super::ast::{
    Action, Body, Cte, Destination, Expr, Ident, Insert, InsertBranch, Modify, ModifyClause,
    Source, Statement,
};
use super::{Parser, command};
use crate::error::Result;

/// Words that ask Hive or PostgreSQL for more detail. skep has one form of plan.
const EXPLAIN_DETAILS: &[&str] = &[
    "EXTENDED",
    "VERBOSE",
    "LOGICAL",
    "CBO",
    "VECTORIZATION",
    "ONLY",
    "SUMMARY",
    "OPERATOR",
    "EXPRESSION",
    "DETAIL",
    "COSTS",
    "BUFFERS",
    "TIMING",
    "FORMAT TEXT",
];

impl Parser<'_> {
    pub fn statement(&mut self) -> Result<Statement> {
        if self.eat("EXPLAIN") {
            return self.nested(Self::explain);
        }
        if let Some(command) = command::parse(self)? {
            return Ok(Statement::Command(command.into()));
        }
        let with = self.with()?;
        let from = self.after("FROM", Self::from)?;
        let statement = if self.at("INSERT") {
            Statement::Insert(self.insert(with, from)?.into())
        } else if from.is_none() && self.at_any(&["UPDATE", "DELETE", "MERGE"]) {
            Statement::Modify(self.modify(with)?.into())
        } else if self.query_follows(0) || self.at(Token::LParen) || self.at_any(&["MAP", "REDUCE"])
        {
            Statement::Query(self.query_after(with, from)?.into())
        } else {
            return Err(self.expected(if from.is_some() {
                "SELECT or INSERT"
            } else {
                "a statement"
            }));
        };
        match ["RETURNING", "ON CONFLICT"].into_iter().find(|&clause| self.at(clause)) {
            Some(clause) => Err(self.unsupported(clause)),
            None => Ok(statement),
        }
    }

    fn explain(&mut self) -> Result<Statement> {
        let mut analyze = false;
        let mut option = |parser: &mut Self| {
            if parser.at_any(&[
                "FORMATTED",
                "DEPENDENCY",
                "AUTHORIZATION",
                "AST",
                "LOCKS",
                "FORMAT JSON",
                "FORMAT XML",
                "FORMAT YAML",
            ]) {
                return Err(parser.unsupported("this form of EXPLAIN"));
            }
            let is_analyze = parser.eat("ANALYZE") || parser.eat("ANALYSE");
            let known = is_analyze || EXPLAIN_DETAILS.iter().any(|&detail| parser.eat(detail));
            let switches = [("TRUE", true), ("ON", true), ("FALSE", false), ("OFF", false)];
            analyze |= known && parser.choose(&switches).unwrap_or(true) && is_analyze;
            Ok(known)
        };
        if self.at(Token::LParen) && self.word_at(1).is_some() && !self.query_follows(1) {
            self.parenthesized_list(&mut option)?;
        }
        while !self.at("ANALYZE TABLE") && option(self)? {}
        Ok(Statement::Explain { analyze, statement: self.statement()?.into() })
    }

    fn insert(&mut self, with: Vec<Cte>, from: Option<Source>) -> Result<Insert> {
        let mut branches = Vec::new();
        while (from.is_some() || branches.is_empty()) && self.eat("INSERT") {
            let overwrite = self.choose(&[("OVERWRITE", true), ("INTO", false)]);
            let overwrite = overwrite.ok_or_else(|| self.expected("INTO or OVERWRITE"))?;
            let is_directory = overwrite && self.at_any(&["DIRECTORY", "LOCAL DIRECTORY"]);
            let destination =
                if is_directory { self.directory()? } else { self.table_destination()? };
            let query = match from {
                Some(_) => self.query_after(Vec::new(), Some(Source::Leading))?,
                None if self.eat("DEFAULT VALUES") => Body::Values(vec![Vec::new()]).into(),
                None => self.query()?,
            };
            branches.push(InsertBranch { destination, overwrite, query });
        }
        Ok(Insert { with, from, branches })
    }

    fn directory(&mut self) -> Result<Destination> {
        let local = self.eat("LOCAL");
        self.expect("DIRECTORY")?;
        let path = self.string()?;
        Ok(Destination::Directory {
            local,
            path,
            row_format: self.row_format()?,
            file_format: self.file_format()?,
        })
    }

    fn table_destination(&mut self) -> Result<Destination> {
        self.eat("TABLE");
        let name = self.name()?;
        let partition = self.after("PARTITION", Self::partition_values)?.unwrap_or_default();
        let if_not_exists = self.eat("IF NOT EXISTS");
        Ok(Destination::Table { name, partition, if_not_exists, columns: self.target_columns()? })
    }

    /// `(key = value, key, ...)`.
    pub fn partition_values(&mut self) -> Result<Vec<(Ident, Option<Expr>)>> {
        self.parenthesized_list(|parser| Ok((parser.word()?, parser.after(Token::Eq, Self::expr)?)))
    }

    fn target_columns(&mut self) -> Result<Vec<Ident>> {
        let present = self.at(Token::LParen)
            && matches!(self.peek_at(1), Token::Word(_))
            && !self.query_follows(1);
        if present { self.parenthesized_list(Self::identifier) } else { Ok(Vec::new()) }
    }

    fn modify(&mut self, with: Vec<Cte>) -> Result<Modify> {
        let verbs = [("UPDATE", "UPDATE"), ("DELETE FROM", "DELETE"), ("MERGE INTO", "MERGE")];
        let verb = self.choose(&verbs).ok_or_else(|| self.expected("DELETE FROM or MERGE INTO"))?;
        let table = self.name()?;
        let alias =
            (self.eat("AS") || self.at_bare_alias()).then(|| self.identifier()).transpose()?;
        if verb == "MERGE" {
            self.expect("USING")?;
            let source = Some(self.source()?);
            self.expect("ON")?;
            let condition = Some(self.expr()?);
            let mut clauses = vec![self.merge_clause()?];
            while self.at("WHEN") {
                clauses.push(self.merge_clause()?);
            }
            return Ok(Modify { verb, with, table, alias, source, condition, clauses });
        }
        let (action, introduces_source) = if verb == "UPDATE" {
            (self.assignments()?, "FROM")
        } else {
            (Action::Delete, "USING")
        };
        let source = self.after(introduces_source, Self::from)?;
        let condition = self.after("WHERE", Self::expr)?;
        let clauses = vec![ModifyClause { condition: None, action }];
        Ok(Modify { verb, with, table, alias, source, condition, clauses })
    }

    fn merge_clause(&mut self) -> Result<ModifyClause> {
        let matched = self.choose(&[("WHEN MATCHED", true), ("WHEN NOT MATCHED", false)]);
        let matched = matched.ok_or_else(|| self.expected("WHEN MATCHED or WHEN NOT MATCHED"))?;
        if self.at("BY SOURCE") {
            return Err(self.unsupported("WHEN NOT MATCHED BY SOURCE"));
        }
        let condition = self.after("AND", Self::expr)?;
        self.expect("THEN")?;
        let action = if !matched {
            self.expect("INSERT")?;
            let columns = self.target_columns()?;
            self.expect("VALUES")?;
            Action::Insert { columns, values: self.parenthesized_list(Self::expr)? }
        } else if self.eat("DELETE") {
            Action::Delete
        } else {
            self.expect("UPDATE")?;
            self.assignments()?
        };
        Ok(ModifyClause { condition, action })
    }

    fn assignments(&mut self) -> Result<Action> {
        self.expect("SET")?;
        let assignments = self.list(|parser| {
            let column = parser.identifier()?;
            parser.expect(Token::Eq)?;
            Ok((column, parser.expr()?))
        })?;
        Ok(Action::Update(assignments))
    }
}
