//! PREPARE, EXECUTE, DECLARE and FETCH.

use std::sync::Arc;

use super::rows::Rows;
use super::run::{Outcome, Run};
use super::statement::{Lifetime, Stage};
use super::{Description, Portal, Prepared, TransactionStatus};
use crate::bind::{self, Parameter};
use crate::error::{Error, Result};
use crate::sql::command::CursorCommand;
use crate::sql::{Expr, Ident, Query, Statement};
use crate::types::{Column, Type};
use crate::{bail, error};

impl Run<'_> {
    pub fn cursor_command(&mut self, command: &CursorCommand) -> Result<Outcome> {
        match command {
            CursorCommand::Prepare { name, types, statement, parameter_count } => {
                self.prepare_as(name, types, statement, *parameter_count)
            }
            CursorCommand::Execute { name, arguments } => self.execute_prepared(name, arguments),
            CursorCommand::Deallocate(Some(name)) => {
                let known = known_as(name, |name| self.statements.contains_key(name));
                self.statements
                    .remove(known)
                    .map(|_| "DEALLOCATE".into())
                    .ok_or_else(|| no_statement(name))
            }
            CursorCommand::Deallocate(None) => {
                self.statements.retain(|name, _| name.is_empty());
                Ok("DEALLOCATE ALL".into())
            }
            CursorCommand::Declare { name, hold, binary, query } => {
                self.declare(name, *hold, *binary, query)
            }
            CursorCommand::Fetch { name, count, discard } => self.fetch(name, *count, *discard),
            CursorCommand::Close(Some(name)) => {
                let known = self.cursor_name(name);
                self.portals
                    .remove(known)
                    .map(|_| "CLOSE CURSOR".into())
                    .ok_or_else(|| no_cursor(name))
            }
            CursorCommand::Close(None) => {
                self.portals.clear();
                Ok("CLOSE CURSOR ALL".into())
            }
        }
    }

    pub fn cursor_signature(
        &mut self,
        command: &CursorCommand,
    ) -> Result<(Vec<Type>, Option<Vec<Column>>)> {
        Ok(match command {
            CursorCommand::Declare { query, .. } => {
                (bind::query(&self.environment_as_is()?, query)?.parameter_types, None)
            }
            CursorCommand::Execute { name, .. } => {
                (Vec::new(), self.named_statement(name)?.1.columns)
            }
            CursorCommand::Fetch { name, discard: false, .. } => {
                match self.portals.get(self.cursor_name(name)) {
                    Some(Portal { stage: Stage::Reading(rows), .. }) => {
                        (Vec::new(), Some(rows.columns.clone()))
                    }
                    _ => return Err(no_cursor(name)),
                }
            }
            _ => (Vec::new(), None),
        })
    }

    fn prepare_as(
        &mut self,
        name: &Ident,
        types: &[Type],
        statement: &Statement,
        parameter_count: usize,
    ) -> Result<Outcome> {
        if self.statements.contains_key(name.label()) {
            bail!(
                DuplicatePreparedStatement,
                "prepared statement \"{}\" already exists",
                name.label()
            );
        }
        if matches!(statement, Statement::Command(_) | Statement::Explain { .. }) {
            bail!(SyntaxError, "PREPARE takes a query, INSERT, UPDATE, DELETE or MERGE");
        }
        let mut declared: Vec<_> = types.iter().map(|ty| Some(ty.postgres())).collect();
        declared.resize(parameter_count.max(types.len()), None);
        let statement = Some(statement.clone());
        let prepared = Prepared::new("", statement, declared);
        self.session.describe(&prepared, self.client)?;
        self.statements.insert(name.label().to_owned(), Arc::new(prepared));
        Ok("PREPARE".into())
    }

    fn named_statement(&mut self, name: &Ident) -> Result<(Arc<Prepared>, Description)> {
        let known = known_as(name, |name| self.statements.contains_key(name));
        let prepared = self.statements.get(known).cloned().ok_or_else(|| no_statement(name))?;
        if matches!(prepared.statement, Some(Statement::Command(_) | Statement::Explain { .. })) {
            bail!(
                WrongObjectType,
                "EXECUTE takes a prepared query, INSERT, UPDATE, DELETE or MERGE"
            );
        }
        let description = self.session.describe(&prepared, self.client)?.clone();
        Ok((prepared, description))
    }

    fn execute_prepared(&mut self, name: &Ident, arguments: &[Expr]) -> Result<Outcome> {
        let (prepared, Description { parameters, .. }) = self.named_statement(name)?;
        if arguments.len() != parameters.len() {
            let (expected, given) = (parameters.len(), arguments.len());
            bail!(
                SyntaxError,
                "prepared statement \"{}\" takes {expected} parameters, not {given}",
                name.label()
            );
        }
        let environment = self.environment_as_is()?;
        let value =
            |(argument, ty)| bind::constant(&environment, argument, ty).map(Parameter::Value);
        self.parameters = arguments.iter().zip(&parameters).map(value).collect::<Result<_>>()?;
        match &prepared.statement {
            Some(statement) => self.dispatch(statement).map_err(|error| error.relocate(None)),
            None => Ok("EXECUTE".into()),
        }
    }

    fn declare(
        &mut self,
        name: &Ident,
        hold: bool,
        binary: bool,
        query: &Query,
    ) -> Result<Outcome> {
        if !hold && self.transaction_status() == TransactionStatus::Idle {
            bail!(NoActiveSqlTransaction, "DECLARE CURSOR can only be used in transaction blocks");
        }
        if self.portals.contains_key(name.label()) {
            bail!(DuplicateCursor, "cursor \"{}\" already exists", name.label());
        }
        let mut rows = self.query(query)?;
        rows.binary = binary;
        let statement = Some(Statement::Query(query.clone().into()));
        let prepared = Prepared::new("", statement, Vec::new());
        let mut portal = Portal::new(Arc::new(prepared), Vec::new(), Vec::new());
        portal.stage = Stage::Reading(rows.into());
        portal.lifetime = if hold { Lifetime::HeldIfCommitted } else { Lifetime::Transaction };
        self.portals.insert(name.label().to_owned(), portal);
        Ok("DECLARE CURSOR".into())
    }

    fn fetch(&mut self, name: &Ident, count: Option<u64>, discard: bool) -> Result<Outcome> {
        let known = self.cursor_name(name);
        let mut portal = self.portals.remove(known).ok_or_else(|| no_cursor(name))?;
        let Stage::Reading(rows) = &mut portal.stage else { return Err(no_cursor(name)) };
        let outcome = if discard {
            Outcome::Done(format!("MOVE {}", self.drain(rows, count, |_, _| Ok(()))?))
        } else if count.is_none() {
            Outcome::Rows(rows.take_rest())
        } else {
            let mut batches = Vec::new();
            self.drain(rows, count, |_, batch| {
                batches.push(batch);
                Ok(())
            })?;
            Outcome::Rows(rows.fetched(batches))
        };
        self.portals.insert(known.to_owned(), portal);
        Ok(outcome)
    }

    fn cursor_name<'a>(&self, name: &'a Ident) -> &'a str {
        known_as(name, |name| self.portals.contains_key(name))
    }
}

impl Rows {
    /// Rows of a cursor, as the result of a FETCH.
    fn fetched(&self, batches: Vec<arrow::array::RecordBatch>) -> Self {
        let mut rows = Self::of_batches(self.columns.clone(), batches);
        (rows.verb, rows.binary) = ("FETCH", self.binary);
        rows
    }

    /// FETCH ALL, which streams.
    fn take_rest(&mut self) -> Self {
        let mut rest = std::mem::replace(self, self.fetched(Vec::new()));
        rest.verb = "FETCH";
        rest
    }
}

/// Drivers make a name through the protocol, in any case, and then use it in SQL without quotes.
fn known_as(name: &Ident, exists: impl Fn(&str) -> bool) -> &str {
    if exists(name.label()) { name.label() } else { &name.written }
}

fn no_statement(name: &Ident) -> Error {
    error!(InvalidSqlStatementName, "prepared statement \"{}\" does not exist", name.label())
}

fn no_cursor(name: &Ident) -> Error {
    error!(InvalidCursorName, "cursor \"{}\" does not exist", name.label())
}
