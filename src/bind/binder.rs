//! The state of binding one statement.

use std::collections::BTreeMap;
use std::mem;
use std::rc::Rc;

use foldhash::HashSet;
use sqlparser::tokenizer::Location;

use super::query::CommonTable;
use super::relation::Relation;
use super::scope::Frame;
use super::{Environment, Parameter};
use crate::bail;
use crate::error::Result;
use crate::functions;
use crate::settings::Settings;
use crate::types::{Column, Type, Typed};

/// How deep views, CTEs and macros may refer to one another.
const MAX_EXPANSION_DEPTH: usize = 200;
/// How often they may be expanded in all, as each can double the size of a statement.
const MAX_EXPANSIONS: usize = 20_000;

/// Each clause adds its methods in its own file.
pub(super) struct Binder<'a> {
    pub environment: &'a Environment,
    /// The current database, which a view brings its own of.
    pub database: String,
    /// The names that expressions see.
    pub frame: Frame,
    /// The frames of the enclosing queries, outermost first.
    pub outer: Vec<Frame>,
    pub common_tables: Vec<Rc<CommonTable>>,
    /// The FROM clause that heads a FROM-first INSERT, for the next branch to take.
    pub leading: Option<Relation>,
    pub parameters: Vec<Parameter>,
    /// Scans carry Hive's virtual columns only in a statement that names one.
    pub virtual_columns: bool,
    /// A query on the system catalogs follows PostgreSQL where it and Hive differ.
    pub reads_catalog: bool,
    /// Whether the next SELECT gives each constant decimal the narrowest type that holds it.
    pub narrows_constants: bool,
    /// Every column that [`Binder::new_column`] has made.
    pub columns: HashSet<Column>,
    /// Where the statement names a table without its database, and which database that is.
    pub bare_tables: BTreeMap<Location, String>,
    expansion_depth: usize,
    expansions: usize,
}

impl<'a> Binder<'a> {
    pub fn run<T>(
        environment: &'a Environment,
        bind: impl Fn(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let mut binder = Self::new(environment);
        let bound = bind(&mut binder);
        if bound.is_err() && binder.virtual_columns {
            return bind(&mut Self { virtual_columns: true, ..Self::new(environment) });
        }
        bound
    }

    fn new(environment: &'a Environment) -> Self {
        Self {
            environment,
            database: environment.functions.database.clone(),
            frame: Frame::default(),
            outer: Vec::new(),
            common_tables: Vec::new(),
            leading: None,
            parameters: environment.parameters.clone(),
            virtual_columns: false,
            reads_catalog: false,
            narrows_constants: false,
            columns: HashSet::default(),
            bare_tables: BTreeMap::new(),
            expansion_depth: 0,
            expansions: 0,
        }
    }

    pub fn settings(&self) -> &'a Settings {
        &self.environment.functions.settings
    }

    pub fn context(&self) -> &'a functions::Context {
        &self.environment.functions
    }

    /// A plan column with an id of its own.
    pub fn new_column(&mut self, name: &str, ty: Type) -> Column {
        // DataFusion parses some column names as SQL again, and would split one at a dot.
        let stem = name.rsplit_once('#').map_or(name, |(stem, _)| stem).replace('.', "_");
        let column = Column::new(format!("{stem}#{}", self.columns.len() + 1), ty);
        self.columns.insert(column.clone());
        column
    }

    pub fn function(&self, name: &str, arguments: Vec<Typed>) -> Result<Typed> {
        functions::call(name, self.for_function(name, arguments)?, self.context())
    }

    pub fn convert(&self, value: Typed, ty: &Type) -> Result<Typed> {
        match ty {
            _ if value.ty == *ty => Ok(value),
            Type::System(system) => self.system_cast(value, *system),
            _ if ty.is_text() => functions::cast(self.by_name(value)?, ty, self.context()),
            _ => functions::cast(value, ty, self.context()),
        }
    }

    /// Binds with `frame` as the innermost query.
    pub fn in_frame<T>(
        &mut self,
        frame: Frame,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.outer.push(mem::replace(&mut self.frame, frame));
        let bound = bind(self);
        self.frame = self.outer.pop().unwrap_or_default();
        bound
    }

    /// Binds the definition of a view, CTE or macro, which sees only the outermost `depth` frames.
    pub fn expand<T>(
        &mut self,
        depth: usize,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.expansions += 1;
        if self.expansion_depth >= MAX_EXPANSION_DEPTH || self.expansions > MAX_EXPANSIONS {
            bail!(
                StatementTooComplex,
                "views, CTEs or macros refer to one another too often, or in a circle"
            );
        }
        self.in_frame(Frame::default(), |binder| {
            let hidden = binder.outer.split_off(depth.min(binder.outer.len()));
            binder.expansion_depth += 1;
            let bound = bind(binder);
            binder.expansion_depth -= 1;
            binder.outer.extend(hidden);
            bound
        })
    }

    pub fn parameter_types(&self) -> Vec<Type> {
        let type_of = |parameter: &Parameter| match parameter {
            Parameter::Unknown => Type::String,
            Parameter::Declared(ty) | Parameter::Value(Typed { ty, .. }) => ty.clone(),
        };
        self.parameters.iter().map(type_of).collect()
    }
}
