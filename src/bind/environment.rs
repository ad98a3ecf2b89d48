//! What a statement is bound against.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::error::Result;
use crate::functions;
use crate::pg_catalog::Catalog;
use crate::sql::ast;
use crate::types::{Column, Type, Typed};
use crate::warehouse::Snapshot;

#[derive(Clone)]
pub struct Environment {
    pub snapshot: Arc<Snapshot>,
    /// Holds the current database and the settings too.
    pub functions: functions::Context,
    /// Databases in which to look for a table that the current one lacks.
    pub search_path: Vec<String>,
    pub routines: Arc<Routines>,
    pub parameters: Vec<Parameter>,
    pub catalog: Arc<Catalog>,
    pub host: Arc<dyn Host>,
}

/// What the binder asks of the session.
pub trait Host: Send + Sync {
    /// Fails unless the user may read the tables of `database`.
    fn check_read(&self, database: &str) -> Result<()>;

    /// Fails unless the user may run outside programs.
    fn check_transform(&self) -> Result<()>;
}

/// The functions that users have declared.
#[derive(Clone, Debug, Default)]
pub struct Routines {
    pub macros: BTreeMap<String, Macro>,
    /// The built-in function that each `name` or `database.name` of CREATE FUNCTION stands for.
    pub aliases: BTreeMap<String, String>,
}

#[derive(Clone, Debug)]
pub struct Macro {
    pub parameters: Vec<Column>,
    pub body: ast::Expr,
}

/// What is known of a `$n`. Without a value, the plan is only good for describing the statement.
#[derive(Clone, Debug)]
pub enum Parameter {
    /// Its type is inferred from where it stands.
    Unknown,
    Declared(Type),
    Value(Typed),
}
