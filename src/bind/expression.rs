//! Expressions: operators and constants.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, lit};
use itertools::Itertools;

use super::scope::{Frame, Term, path};
use super::{Binder, literal};
use crate::error::Result;
use crate::sql::ast::{self, ExprKind, Ident};
use crate::types::{Type, Typed};
use crate::{bail, error, functions};

/// Operators whose operands tell the type of a parameter among them.
const LIKE_TYPED: &[&str] = &[
    "=", "<>", "<", "<=", ">", ">=", "<=>", "in", "between", "+", "-", "*", "/", "%", "div", "&",
    "|",
];

impl Binder<'_> {
    #[recursive::recursive]
    pub fn expr(&mut self, expr: &ast::Expr) -> Result<Typed> {
        match self.group_key(expr) {
            Some(key) => Ok(key),
            None => self.node(expr).map_err(|error| error.at(expr.span)),
        }
    }

    /// The key of GROUP BY that `expr` repeats. A bare name may be an alias, so it is resolved.
    fn group_key(&self, expr: &ast::Expr) -> Option<Typed> {
        let grouping = self.frame.grouping.as_ref()?;
        // Functions that need a constant must still see one. Grouping sets may make it NULL.
        let is_literal = matches!(expr.kind, ExprKind::Number(_) | ExprKind::String(_));
        if is_literal || matches!(expr.kind, ExprKind::Name(_)) {
            return None;
        }
        let repeats =
            |term: &Term| matches!(term, Term::Syntax(key) if self.frame.is_same(key, expr));
        grouping.keys.iter().find(|(term, _)| repeats(term)).map(|(_, column)| column.reference())
    }

    fn node(&mut self, expr: &ast::Expr) -> Result<Typed> {
        if let Some(path) = path(expr)
            && let Some(value) = self.resolve(&path)?
        {
            return Ok(value);
        }
        match &expr.kind {
            ExprKind::Null => literal::null(&Type::Void),
            ExprKind::Boolean(value) => Ok(Typed::new(lit(*value), Type::Boolean)),
            ExprKind::Number(text) => literal::number(text),
            ExprKind::String(text) => Ok(literal::string(text)),
            ExprKind::DoubleQuoted(text) => self.double_quoted(text),
            ExprKind::TypedString(ty, text) => self.parsed(literal::string(text), ty),
            ExprKind::Parameter(index) => self.parameter(*index, &Type::String),
            ExprKind::Name(name) => bail!(UndefinedColumn, "column {} does not exist", name.name),
            ExprKind::Field(base, name) => {
                functions::field(self.expr(base)?, &name.name).map_err(|e| e.at(name.span))
            }
            ExprKind::Star(_) => bail!(SyntaxError, "* cannot stand here"),
            ExprKind::Operator(name, operands) => self.operator(name, operands),
            ExprKind::Call(call) => self.call(call),
            ExprKind::Cast(value, target) => self.cast(value, target),
            ExprKind::Interval(value, unit) => self.interval(value, *unit),
            ExprKind::Row(members) => self.operator("struct", members),
            ExprKind::Subquery(query) => self.scalar_subquery(query),
            ExprKind::Exists(query) => self.exists(query),
            ExprKind::ArrayOf(query) => self.array_subquery(query),
            ExprKind::Quantified { left, operator, all, right } => {
                self.quantified(left, operator, *all, right)
            }
        }
    }

    pub fn exprs(&mut self, exprs: &[ast::Expr]) -> Result<Vec<Typed>> {
        exprs.iter().map(|expr| self.expr(expr)).collect()
    }

    /// Binds `expr` where a value of type `expected` would fit, which a parameter takes as its own.
    pub fn expr_like(&mut self, expr: &ast::Expr, expected: &Type) -> Result<Typed> {
        match expr.kind {
            ExprKind::Parameter(index) => {
                self.parameter(index, expected).map_err(|error| error.at(expr.span))
            }
            _ => self.expr(expr),
        }
    }

    pub fn expr_as(&mut self, expr: &ast::Expr, ty: &Type) -> Result<Typed> {
        let value = self.expr_like(expr, ty)?;
        self.convert(value, ty).map_err(|error| error.at(expr.span))
    }

    pub fn condition(&mut self, expr: &ast::Expr) -> Result<Expr> {
        Ok(self.expr_as(expr, &Type::Boolean)?.expr)
    }

    /// Binds an expression that has no plan below it to run a subquery or a window.
    pub fn scalar_in(&mut self, frame: Frame, expr: &ast::Expr) -> Result<Typed> {
        self.expand(0, |binder| {
            binder.frame = frame;
            let value = binder.expr(expr)?;
            if binder.frame.steps.is_empty() {
                return Ok(value);
            }
            Err(error!(FeatureNotSupported, "a subquery or table function is not supported here")
                .at(expr.span))
        })
    }

    pub fn constant(&mut self, expr: &ast::Expr, ty: &Type) -> Result<ScalarValue> {
        let value = self.in_frame(Frame::default(), |binder| binder.expr_as(expr, ty))?;
        let constant = functions::constant(&value).map_err(|error| error.at(expr.span))?;
        constant.ok_or_else(|| {
            error!(InvalidColumnReference, "a constant is needed here").at(expr.span)
        })
    }

    fn operator(&mut self, name: &str, operands: &[ast::Expr]) -> Result<Typed> {
        let values = match (name, operands) {
            ("and" | "or" | "not", _) => {
                let values: Vec<_> =
                    operands.iter().map(|e| self.expr_like(e, &Type::Boolean)).try_collect()?;
                return if name == "not" {
                    self.function(name, values)
                } else {
                    self.chain(name, values)
                };
            }
            ("index", [collection, index]) => {
                let collection = self.expr(collection)?;
                let mut index = match &collection.ty {
                    Type::Map(key, _) => self.expr_like(index, key)?,
                    _ => self.expr_like(index, &Type::Int)?,
                };
                if self.reads_catalog && matches!(collection.ty, Type::Array(_)) {
                    index = self.function("-", vec![index, literal::int(1)])?;
                }
                vec![collection, index]
            }
            // Hive rejects an IN of booleans and strings.
            _ if LIKE_TYPED.contains(&name) && (self.reads_catalog || name == "in") => {
                let values = self.alike(operands)?;
                if name == "/" && values.iter().all(|value| value.ty.plain().is_integer()) {
                    return self.function("div", values);
                }
                self.with_typed_literals(values)?
            }
            ("array_contains_all" | "arrays_overlap", _) => {
                let arrays = self.alike(operands)?;
                self.with_typed_literals(arrays)?
            }
            _ if LIKE_TYPED.contains(&name) => self.alike(operands)?,
            _ if operands.iter().any(|operand| self.is_untyped(operand)) => self
                .with_inferred_parameters(
                    |binder, values| binder.function(name, values),
                    operands,
                )?,
            _ => self.exprs(operands)?,
        };
        self.function(name, values)
    }

    /// AND or OR of any number of values, as a balanced tree.
    pub fn chain(&self, name: &str, values: Vec<Typed>) -> Result<Typed> {
        let chain =
            values.into_iter().map(Ok).tree_reduce(|a, b| self.function(name, vec![a?, b?]));
        chain.unwrap_or_else(|| Ok(Typed::new(lit(name == "and"), Type::Boolean)))
    }

    fn double_quoted(&self, text: &str) -> Result<Typed> {
        if !self.frames().any(|frame| frame.knows(&[&Ident::of(text)])) {
            return Ok(literal::string(text));
        }
        Err(error!(AmbiguousColumn, "\"{text}\" is a string in Hive and a column in PostgreSQL, and this statement could be either")
            .hint(format!("Write '{text}' for the string or `{text}` for the column, or SET skep.quoting to hive or postgres.")))
    }
}
