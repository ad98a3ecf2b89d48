//! What a name means: a column of this query or an enclosing one, an alias, or a macro's argument.

use std::mem;

use datafusion::logical_expr::Expr;
use itertools::Itertools;
use sqlparser::tokenizer::Span;

use super::Binder;
use super::from::VIRTUAL_COLUMNS;
use super::group_by::Grouping;
use super::relation::{Field, is_named};
use super::step::Step;
use crate::error;
use crate::error::{Error, Result};
use crate::sql::ast::{self, ExprKind, Ident};
use crate::types::{Column, Typed};

/// Words that are a function call without parentheses, unless a column has that name.
const BARE_FUNCTIONS: &[(&str, &str)] = &[
    ("current_date", "current_date"),
    ("current_timestamp", "current_timestamp"),
    ("localtimestamp", "current_timestamp"),
    ("current_user", "current_user"),
    ("session_user", "current_user"),
    ("current_role", "current_user"),
    ("user", "current_user"),
    ("current_schema", "current_database"),
    ("current_catalog", "current_database"),
];

/// One query's view of names, and the work that its expressions have asked for.
#[derive(Default)]
pub(super) struct Frame {
    pub fields: Vec<Field>,
    /// Set while expressions stand above GROUP BY or DISTINCT.
    pub grouping: Option<Grouping>,
    /// The select list, for the clauses that may name its items.
    pub aliases: Vec<(String, Term)>,
    /// Whether an alias hides a column, as in ORDER BY.
    pub aliases_first: bool,
    pub arguments: Vec<(String, Typed)>,
    pub windows: Vec<(Ident, ast::Window)>,
    /// The window of the call whose arguments are being bound.
    pub enclosing_window: Option<ast::Window>,
    /// Whether window functions may stand here.
    pub allows_windows: bool,
    pub narrows_constants: bool,
    pub steps: Vec<Step>,
}

/// An item of a select list, or a key that stands for one.
#[derive(Clone)]
pub(super) enum Term {
    Syntax(ast::Expr),
    /// One column of a `*`.
    Input(Field, Span),
    /// Already computed.
    Output(Column),
}

/// `a.b.c` as its names.
pub(super) fn path(expr: &ast::Expr) -> Option<Vec<&Ident>> {
    match &expr.kind {
        ExprKind::Name(name) => Some(vec![name]),
        ExprKind::Field(base, name) => {
            let mut path = path(base)?;
            path.push(name);
            Some(path)
        }
        _ => None,
    }
}

pub(super) fn outer_reference(column: &Column) -> Typed {
    let name = datafusion::common::Column::new_unqualified(&column.name);
    Typed::new(Expr::OuterReferenceColumn(column.field().into(), name), column.ty.clone())
}

impl Frame {
    pub fn over(fields: Vec<Field>) -> Self {
        Self { fields, ..Self::default() }
    }

    pub fn with_arguments(arguments: Vec<(String, Typed)>) -> Self {
        Self { arguments, ..Self::default() }
    }

    /// The field that all of `path` names.
    pub fn find(&self, path: &[&Ident]) -> Result<Option<&Field>> {
        let Some((name, qualifier)) = path.split_last() else { return Ok(None) };
        let mut found =
            self.fields.iter().filter(|f| f.is_named(name) && f.is_under(qualifier)).collect_vec();
        if found.iter().any(|field| field.name == name.label()) {
            found.retain(|field| field.name == name.label());
        }
        if found.iter().map(|field| &field.column.name).all_equal() {
            return Ok(found.pop());
        }
        // Above GROUP BY, Hive sees only the keys.
        let is_key = |field: &&&Field| {
            self.grouping.as_ref().is_some_and(|grouping| grouping.key_for(field).is_some())
        };
        if let Ok(key) = found.iter().filter(is_key).exactly_one() {
            return Ok(Some(key));
        }
        let error = error!(AmbiguousColumn, "column {} is ambiguous", name.name).at(name.span);
        let tables = found.iter().filter_map(|field| field.table.as_ref()).unique().collect_vec();
        Err(match tables.len() {
            0 | 1 => error,
            _ => error.hint(format!(
                "Write {}.",
                tables.iter().map(|table| format!("{table}.{}", name.name)).join(" or ")
            )),
        })
    }

    /// Whether `path` is a column here, or a field of one.
    pub fn knows(&self, path: &[&Ident]) -> bool {
        self.alias_or_argument_is(path[0])
            || (1..=path.len()).any(|end| !matches!(self.find(&path[..end]), Ok(None)))
    }

    fn alias_or_argument_is(&self, name: &Ident) -> bool {
        let aliases = self.aliases.iter().map(|(alias, _)| alias);
        aliases
            .chain(self.arguments.iter().map(|(argument, _)| argument))
            .any(|own| is_named(own, name))
    }

    fn alias(&self, name: &Ident) -> Result<Option<Term>> {
        let mut found =
            self.aliases.iter().filter(|(alias, _)| is_named(alias, name)).map(|(_, term)| term);
        let Some(first) = found.next() else { return Ok(None) };
        if found.all(|other| self.is_same_term(first, other)) {
            return Ok(Some(first.clone()));
        }
        Err(error!(AmbiguousColumn, "{} names several items of the select list", name.name)
            .at(name.span))
    }

    /// The column that holds `field` where expressions now stand: above GROUP BY, its key.
    pub fn column_of<'a>(&'a self, field: &'a Field, span: Span) -> Result<&'a Column> {
        let Some(grouping) = &self.grouping else { return Ok(&field.column) };
        grouping.key_for(field).ok_or_else(|| grouping.not_a_key(&field.name).at(span))
    }

    pub fn field_of<'a>(&'a self, term: &'a Term) -> Option<&'a Field> {
        match term {
            Term::Syntax(expr) => self.field_named(expr),
            Term::Input(field, _) => Some(field),
            Term::Output(_) => None,
        }
    }

    fn field_named(&self, expr: &ast::Expr) -> Option<&Field> {
        self.find(&path(expr)?).ok()?
    }

    pub fn is_same_term(&self, a: &Term, b: &Term) -> bool {
        match (a, b) {
            (Term::Syntax(a), Term::Syntax(b)) => self.is_same(a, b),
            (Term::Output(a), Term::Output(b)) => a == b,
            _ => self.field_of(a).zip(self.field_of(b)).is_some_and(|(a, b)| a.column == b.column),
        }
    }

    /// Whether two expressions differ only in how they spell their columns.
    #[recursive::recursive]
    pub fn is_same(&self, a: &ast::Expr, b: &ast::Expr) -> bool {
        use ExprKind::*;
        let is_same_node = match (&a.kind, &b.kind) {
            (Name(x) | Field(_, x), Name(y) | Field(_, y)) if x.name == y.name => {
                match (self.field_named(a), self.field_named(b)) {
                    (Some(a), Some(b)) => return a.column == b.column,
                    (a, b) => a.is_none() && b.is_none(),
                }
            }
            (Null, Null) | (Row(_), Row(_)) => true,
            (Boolean(a), Boolean(b)) => a == b,
            (Number(a), Number(b)) => a.eq_ignore_ascii_case(b),
            (String(a) | DoubleQuoted(a), String(b) | DoubleQuoted(b)) => a == b,
            (Parameter(a), Parameter(b)) => a == b,
            (Star(a), Star(b)) => {
                a.iter().map(|part| &part.name).eq(b.iter().map(|part| &part.name))
            }
            (Operator(a, _), Operator(b, _)) => a == b,
            (Cast(_, a), Cast(_, b)) => a == b,
            (TypedString(a_type, a), TypedString(b_type, b)) => (a_type, a) == (b_type, b),
            (Interval(_, a), Interval(_, b)) => a == b,
            (Call(a), Call(b)) => is_same_call(a, b),
            (Quantified { .. } | Subquery(_) | Exists(_) | ArrayOf(_), _) => {
                a.span == b.span && mem::discriminant(&a.kind) == mem::discriminant(&b.kind)
            }
            _ => false,
        };
        is_same_node && {
            let (a, b) = (a.children(), b.children());
            a.len() == b.len() && a.into_iter().zip(b).all(|(a, b)| self.is_same(a, b))
        }
    }
}

/// Compares all but the expressions inside two calls.
fn is_same_call(a: &ast::Call, b: &ast::Call) -> bool {
    let directions = |keys: &[ast::OrderKey]| {
        keys.iter().map(|key| (key.ascending, key.nulls_first)).collect_vec()
    };
    let shape = |call: &ast::Call| {
        let window = call.over.as_ref().map(|window| {
            let frame = window.frame.as_ref().map(|_| call.name.span);
            (
                window.base.as_ref().map(|base| base.name.clone()),
                directions(&window.order_by),
                frame,
            )
        });
        let keys = (directions(&call.order_by), directions(&call.within_group));
        (call.distinct, call.ignore_nulls, call.args.len(), call.filter.is_some(), keys, window)
    };
    (&a.name.database, &a.name.name) == (&b.name.database, &b.name.name) && shape(a) == shape(b)
}

impl Binder<'_> {
    pub fn term(&mut self, term: &Term) -> Result<Typed> {
        match term {
            Term::Syntax(expr) => self.expr(expr),
            Term::Input(field, span) => Ok(self.frame.column_of(field, *span)?.reference()),
            Term::Output(column) => Ok(column.reference()),
        }
    }

    /// The value that all of `path` names, or None if it is a field of one.
    pub fn resolve(&mut self, path: &[&Ident]) -> Result<Option<Typed>> {
        let span = path[0].span;
        if let [name] = path {
            let is_column = |field| self.frame.column_of(field, span).is_ok();
            let prefers_column = !self.frame.aliases_first
                && self.frame.find(path).ok().flatten().is_some_and(is_column);
            if !prefers_column && let Some(term) = self.frame.alias(name)? {
                let aliases = mem::take(&mut self.frame.aliases);
                let value = self.term(&term);
                self.frame.aliases = aliases;
                return value.map(Some);
            }
            if let Some((_, value)) = self.frame.arguments.iter().find(|(own, _)| *own == name.name)
            {
                return Ok(Some(value.clone()));
            }
        }
        for (level, frame) in self.frames().enumerate() {
            if let Some(field) = frame.find(path)? {
                let column = frame.column_of(field, span)?;
                return Ok(Some(if level == 0 {
                    column.reference()
                } else {
                    outer_reference(column)
                }));
            }
            if path.len() > 1 && frame.knows(path) {
                return Ok(None);
            }
        }
        if let [name @ Ident { quote: None, .. }] = path
            && let Some((_, function)) = BARE_FUNCTIONS.iter().find(|(word, _)| *word == name.name)
        {
            return self.function(function, Vec::new()).map(Some);
        }
        if let [Ident { name, .. }] = path
            && name == "grouping__id"
        {
            return self.grouping_bits(None).map(Some);
        }
        Err(self.unknown_column(path))
    }

    /// Innermost first.
    pub fn frames(&self) -> impl Iterator<Item = &Frame> {
        std::iter::once(&self.frame).chain(self.outer.iter().rev())
    }

    fn unknown_column(&mut self, path: &[&Ident]) -> Error {
        let (name, qualifier) = (&path[path.len() - 1].name, &path[..path.len() - 1]);
        self.virtual_columns |= VIRTUAL_COLUMNS.iter().any(|(own, ..)| own == name);
        let fields = || self.frames().flat_map(|frame| &frame.fields);
        if let Some(table) =
            qualifier.last().filter(|_| !fields().any(|field| field.is_under(qualifier)))
        {
            let error = error!(UndefinedTable, "FROM has no table or column {}", table.name);
            return Error::suggest(
                error.at(path[0].span),
                &table.name,
                fields().filter_map(|f| f.table.as_ref()),
            );
        }
        let written = path.iter().map(|part| &part.name).join(".");
        let columns = fields().map(|field| match &field.table {
            Some(table) if !qualifier.is_empty() => format!("{table}.{}", field.name),
            _ => field.name.clone(),
        });
        let aliases = self.frame.aliases.iter().map(|(alias, _)| alias.clone());
        let error = error!(UndefinedColumn, "column {written} does not exist").at(path[0].span);
        error.suggest(name, columns.chain(aliases))
    }
}
