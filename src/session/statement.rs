//! A statement's life: prepared, described, bound into a portal, and executed.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};

use chrono::Utc;

use super::rows::Rows;
use super::run::Run;
use super::script::{location_at, offset_of, relocate};
use super::{Client, Session, Shape};
use crate::bind::Parameter;
use crate::error::{Error, Result};
use crate::sql::command::{Command, CursorCommand};
use crate::sql::{self, Statement};
use crate::types::{Column, Type, Typed};
use crate::{bail, bind, error};

#[derive(Debug)]
pub struct Prepared {
    /// As the client sent it.
    pub text: Arc<str>,
    /// The text with its variables expanded, if it had any.
    pub(super) expanded: Option<String>,
    /// `None` for a statement that is only blanks and comments.
    pub(super) statement: Option<Statement>,
    /// The type that the client declared for each parameter, if it did.
    pub declared: Vec<Option<postgres_types::Type>>,
    description: OnceLock<Description>,
    /// The OIDs of the result's columns, once the client has been told them.
    pub promised: OnceLock<Vec<u32>>,
}

#[derive(Clone, Debug, Default)]
pub struct Description {
    pub parameters: Vec<Type>,
    /// `None` if the statement returns no rows.
    pub columns: Option<Vec<Column>>,
}

/// A statement with its parameters' values, and how far it has run.
pub struct Portal {
    pub(super) prepared: Arc<Prepared>,
    pub(super) parameters: Vec<Typed>,
    pub(super) formats: Vec<i16>,
    pub(super) stage: Stage,
    pub(super) lifetime: Lifetime,
}

pub(super) enum Stage {
    Ready,
    Reading(Box<Rows>),
    Done,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lifetime {
    Transaction,
    /// WITH HOLD, in the transaction that declared it.
    HeldIfCommitted,
    Held,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Completion {
    /// With the command tag.
    Done(String),
    /// The row limit was reached.
    Suspended,
    Empty,
}

impl Prepared {
    pub(super) fn new(
        text: &str,
        statement: Option<Statement>,
        declared: Vec<Option<postgres_types::Type>>,
    ) -> Self {
        Self {
            text: text.into(),
            expanded: None,
            statement,
            declared,
            description: OnceLock::new(),
            promised: OnceLock::new(),
        }
    }

    fn locate(&self, error: Error) -> Error {
        relocate(error, &self.text, self.expanded.as_deref())
    }
}

impl Portal {
    pub fn new(prepared: Arc<Prepared>, parameters: Vec<Typed>, formats: Vec<i16>) -> Self {
        Self { prepared, parameters, formats, stage: Stage::Ready, lifetime: Lifetime::Transaction }
    }

    pub fn prepared(&self) -> &Arc<Prepared> {
        &self.prepared
    }
}

impl Session {
    /// Parses at most one statement. An error's location is in `text`.
    pub fn prepare(
        &self,
        text: &str,
        mut declared: Vec<Option<postgres_types::Type>>,
    ) -> Result<Arc<Prepared>> {
        let quoting = self.state.settings.quoting();
        let mut expanded = None;
        let parsed = contain(|| {
            let pieces = sql::split(text, quoting)?;
            if pieces.len() > 1 {
                bail!(SyntaxError, "cannot insert multiple commands into a prepared statement");
            }
            let Some(piece) = pieces.first() else { return Ok(None) };
            let statement = self.expand(piece.text)?;
            if statement != text {
                expanded = Some(statement.to_string());
            }
            sql::parse(&statement, quoting).map(Some)
        });
        let parsed = parsed
            .inspect_err(|error| self.log_failure(text, error))
            .map_err(|error| relocate(error, text, expanded.as_deref()))?;
        let statement = parsed.map(|parsed| {
            let is_prepare = matches!(&parsed.statement, Statement::Command(command) if matches!(**command, Command::Cursor(CursorCommand::Prepare { .. })));
            if !is_prepare && declared.len() < parsed.parameter_count {
                declared.resize(parsed.parameter_count, None);
            }
            parsed.statement
        });
        Ok(Arc::new(Prepared { expanded, ..Prepared::new(text, statement, declared) }))
    }

    /// The types of a statement's parameters and result, as they were when first asked for.
    pub fn describe<'a>(
        &mut self,
        prepared: &'a Prepared,
        client: &mut dyn Client,
    ) -> Result<&'a Description> {
        if let Some(description) = prepared.description.get() {
            return Ok(description);
        }
        let description = contain(|| Run::new(self, client, Vec::new()).describe(prepared));
        let description = description.map_err(|error| self.failure_of(prepared, error))?;
        Ok(prepared.description.get_or_init(|| description))
    }

    /// The shape of a portal's rows, if it has any. A query is planned now, and not again.
    pub fn describe_portal(
        &mut self,
        portal: &mut Portal,
        client: &mut dyn Client,
    ) -> Result<Option<Shape>> {
        let prepared = Arc::clone(&portal.prepared);
        let columns = contain(|| {
            let mut run = Run::new(self, client, portal.parameters.clone());
            if let (Stage::Ready, Some(statement @ Statement::Query(_))) =
                (&portal.stage, &prepared.statement)
            {
                run.start(statement, portal)?;
            }
            match (&portal.stage, &prepared.statement) {
                (Stage::Reading(rows), _) => Ok(Some(rows.columns.clone())),
                (_, Some(statement)) => run.columns_of(statement),
                (_, None) => Ok(None),
            }
        });
        let columns = columns.map_err(|error| self.failure_of(&prepared, error))?;
        Ok(columns.map(|columns| self.shape(columns, portal.formats.clone())))
    }

    fn failure_of(&self, prepared: &Prepared, error: Error) -> Error {
        self.log_failure(&prepared.text, &error);
        prepared.locate(error)
    }

    pub fn shape(&self, columns: Vec<Column>, formats: Vec<i16>) -> Shape {
        Shape { columns, settings: Arc::clone(&self.state.settings), formats }
    }

    /// Runs a portal, up to `limit` rows. With `commit` it runs to its end, and so does an
    /// implicit transaction.
    /// After an error the caller must call [`Session::fail`].
    pub fn execute(
        &mut self,
        portal: &mut Portal,
        limit: Option<u64>,
        commit: bool,
        client: &mut dyn Client,
    ) -> Result<Completion> {
        let prepared = Arc::clone(&portal.prepared);
        let Some(statement) = &prepared.statement else { return Ok(Completion::Empty) };
        self.report(Some(&prepared.text));
        let mut run = Run::new(self, client, portal.parameters.clone());
        let completion = contain(|| {
            if commit {
                run.execute_and_commit(statement, portal)
            } else {
                run.execute(statement, portal, limit)
            }
        });
        let completion = run.conclude(&prepared.text, completion);
        if completion.is_err() {
            portal.stage = Stage::Done;
        }
        self.report(None);
        completion.map_err(|error| prepared.locate(error))
    }

    /// Runs one statement that has no parameters.
    pub fn run(&mut self, text: &str, commit: bool, client: &mut dyn Client) -> Result<Completion> {
        let prepared = self.prepare(text, Vec::new())?;
        if !prepared.declared.is_empty() {
            bail!(UndefinedParameter, "there is no parameter ${}", prepared.declared.len());
        }
        self.execute(&mut Portal::new(prepared, Vec::new(), Vec::new()), None, commit, client)
    }

    /// Runs the statements of `text` as one implicit transaction, up to the first error, whose
    /// location is in `text`. `complete` follows each, and is told whether it was the last.
    pub fn run_all<C: Client>(
        &mut self,
        text: &str,
        client: &mut C,
        complete: impl Fn(&mut C, Completion, bool) -> Result<()>,
    ) -> Result<()> {
        let pieces = sql::split(text, self.state.settings.quoting())?;
        if pieces.is_empty() {
            return complete(client, Completion::Empty, true);
        }
        for (index, piece) in pieces.iter().enumerate() {
            let is_last = index + 1 == pieces.len();
            let completion = self.run(piece.text, is_last, client).map_err(|error| {
                let within = offset_of(piece.text, &error);
                error.relocate(within.map(|within| location_at(text, piece.offset + within)))
            })?;
            complete(client, completion, is_last)?;
        }
        Ok(())
    }

    /// Commits the statements since the last call, unless BEGIN has opened a transaction.
    pub fn sync(&mut self, client: &mut dyn Client) -> Result<()> {
        let outcome = contain(|| Run::new(self, client, Vec::new()).commit_implicit());
        self.report(None);
        outcome
    }

    /// Tells other threads what this session is doing.
    pub(super) fn report(&self, running: Option<&Arc<str>>) {
        self.backend.update(|status| {
            status.database.clone_from(&self.state.database);
            self.state
                .settings
                .get("application_name")
                .unwrap_or_default()
                .clone_into(&mut status.application);
            status.transaction = self.transaction_status();
            // Between Execute and Sync there is work that only Sync commits.
            status.is_active = running.is_some() || self.is_implicit();
            status.has_changes = !self.state.changes.is_empty();
            status.job = None;
            if let Some(text) = running {
                status.query = Some((Arc::clone(text), Utc::now()));
            }
        });
    }
}

impl Run<'_> {
    fn describe(&mut self, prepared: &Prepared) -> Result<Description> {
        let declared: Vec<_> =
            prepared.declared.iter().map(|ty| ty.as_ref().map(Type::from_postgres)).collect();
        self.parameters = declared
            .iter()
            .map(|ty| ty.clone().map_or(Parameter::Unknown, Parameter::Declared))
            .collect();
        let Some(statement) = &prepared.statement else { return Ok(Description::default()) };
        self.check_usable(statement)?;
        let (inferred, columns) = self.signature(statement)?;
        let inferred = inferred.into_iter().chain(std::iter::repeat(Type::String));
        let parameters = declared
            .into_iter()
            .zip(inferred)
            .map(|(declared, inferred)| declared.unwrap_or(inferred));
        Ok(Description { parameters: parameters.collect(), columns })
    }

    pub(super) fn columns_of(&mut self, statement: &Statement) -> Result<Option<Vec<Column>>> {
        match statement {
            Statement::Insert(_) | Statement::Modify(_) => Ok(None),
            _ => Ok(self.signature(statement)?.1),
        }
    }

    /// The types of the parameters and of the result, found without changing anything.
    pub(super) fn signature(
        &mut self,
        statement: &Statement,
    ) -> Result<(Vec<Type>, Option<Vec<Column>>)> {
        Ok(match statement {
            Statement::Query(query) => {
                let bound = bind::query_for_display(&self.environment_as_is()?, query)?;
                (bound.parameter_types, Some(bound.columns))
            }
            Statement::Insert(insert) => {
                (bind::insert(&self.environment_as_is()?, insert)?.parameter_types, None)
            }
            Statement::Modify(modify) => {
                (bind::modify(&self.environment_as_is()?, modify)?.parameter_types, None)
            }
            Statement::Explain { statement, .. } => {
                (self.signature(statement)?.0, Some(super::query::explain_columns()))
            }
            Statement::Command(command) => match &**command {
                Command::Show(show) => (Vec::new(), Some(self.show(show)?.columns)),
                Command::Cursor(command) => self.cursor_signature(command)?,
                _ => (Vec::new(), None),
            },
        })
    }
}

/// Turns a panic into the failure of one statement.
fn contain<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let message = panic
            .downcast_ref::<String>()
            .map(String::as_str)
            .or_else(|| panic.downcast_ref::<&str>().copied());
        Err(error!(
            Internal,
            "a bug in skep stopped this statement: {}",
            message.unwrap_or("panic")
        ))
    })
}
