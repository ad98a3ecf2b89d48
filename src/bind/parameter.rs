//! `$n`, and the type that it takes from its place.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::Expr;
use itertools::Itertools;

use super::{Binder, Parameter, literal};
use crate::bail;
use crate::error::Result;
use crate::sql::WIDE_DECIMAL;
use crate::sql::ast::{self, ExprKind};
use crate::types::{SystemType, Type, Typed};

impl Binder<'_> {
    pub fn parameter(&mut self, index: usize, expected: &Type) -> Result<Typed> {
        let Some(parameter) = self.parameters.get_mut(index) else {
            bail!(UndefinedParameter, "there is no parameter ${}", index + 1);
        };
        // The value must arrive whole, so the parameter takes no length or scale.
        let inferred = match expected {
            Type::Void | Type::Char(_) | Type::Varchar(_) => Type::String,
            Type::System(SystemType::Reference(_)) => Type::String,
            Type::Decimal(..) => WIDE_DECIMAL,
            other => other.clone(),
        };
        match parameter {
            Parameter::Value(value) => Ok(value.clone()),
            Parameter::Declared(ty) => literal::null(ty),
            Parameter::Unknown => {
                *parameter = Parameter::Declared(inferred.clone());
                literal::null(&inferred)
            }
        }
    }

    pub fn is_untyped(&self, expr: &ast::Expr) -> bool {
        matches!(expr.kind, ExprKind::Parameter(index) if matches!(self.parameters.get(index), Some(Parameter::Unknown)))
    }

    /// Binds operands that should be of one type. The first that is typed lends its type to parameters.
    pub fn alike(&mut self, operands: &[ast::Expr]) -> Result<Vec<Typed>> {
        let Some(model) = operands.iter().position(|operand| !self.is_untyped(operand)) else {
            return self.exprs(operands);
        };
        let value = self.expr(&operands[model])?;
        let others = operands[..model].iter().chain(&operands[model + 1..]);
        let mut values: Vec<_> =
            others.map(|operand| self.expr_like(operand, &value.ty)).try_collect()?;
        values.insert(model, value);
        Ok(values)
    }

    /// Binds a parameter in a place where `function` needs a constant number. Until the parameter
    /// has a value, 1 stands in for it.
    pub fn constant_parameter(
        &mut self,
        function: &str,
        position: usize,
        index: usize,
    ) -> Result<Option<Typed>> {
        let ty = match (function, position) {
            ("lag" | "lead" | "nth_value" | "histogram_numeric", 1) | ("ntile", 0) => Type::Int,
            ("percentile_approx", 2) => Type::Int,
            _ if function.starts_with("percentile") => Type::Double,
            _ => return Ok(None),
        };
        let value = self.parameter(index, &ty)?;
        match self.parameters[index] {
            Parameter::Value(_) => Ok(Some(value)),
            _ => self.convert(literal::int(1), &ty).map(Some),
        }
    }

    /// Binds the arguments of `function`. It is first tried with a string in the place of each
    /// parameter, and what it converts that string to is the parameter's type.
    pub fn with_inferred_parameters(
        &mut self,
        function: impl Fn(&Self, Vec<Typed>) -> Result<Typed>,
        arguments: &[ast::Expr],
    ) -> Result<Vec<Typed>> {
        let mut trial = Vec::new();
        for argument in arguments {
            trial.push(match self.is_untyped(argument) {
                true => self.new_column("parameter", Type::String).reference(),
                false => self.expr(argument)?,
            });
        }
        let call = function(self, trial.clone()).ok();
        let argument = |(argument, tried): (&ast::Expr, Typed)| match argument.kind {
            ExprKind::Parameter(_) => {
                let ty = call.as_ref().and_then(|call| conversion_of(&tried.expr, &call.expr));
                self.expr_like(argument, &ty.unwrap_or(Type::String))
            }
            _ => Ok(tried),
        };
        arguments.iter().zip(trial).map(argument).collect()
    }
}

/// The type that `within` casts `value` to. A cast is a function with the name of its type.
fn conversion_of(value: &Expr, within: &Expr) -> Option<Type> {
    let mut found = None;
    let search = within.apply(|expr| {
        if let Expr::ScalarFunction(call) = expr
            && call.args == std::slice::from_ref(value)
        {
            found = found.take().or_else(|| Type::parse(call.name()).ok());
        }
        Ok(TreeNodeRecursion::Continue)
    });
    search.ok().and(found)
}
