//! Functions that exist only with OVER.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::functions_window::{cume_dist, lead_lag, nth_value, ntile, rank, row_number};
use datafusion::logical_expr::{Expr, WindowUDF, lit};

use super::aggregate::Finish;
use super::call::Call;
use super::constant;
use super::registry::family;
use super::scalar::collection::{field_at, structure};
use crate::bail;
use crate::error::Result;
use crate::types::{Type, Typed, common_type};

/// A call of a window function, for the binder to place in a window.
#[derive(Clone, Debug)]
pub struct Window {
    pub function: Arc<WindowUDF>,
    pub args: Vec<Expr>,
    pub ignore_nulls: bool,
    pub ty: Type,
    finish: Finish,
}

family!("Window functions", Window {
    "row_number", "row_number() OVER (...)", "The row's number in its partition, from 1. Without OVER, `row_number(keys)` numbers each run of equal keys."
        => |_| Ok(numbering(row_number::row_number_udwf(), Vec::new()));
    "rank", "rank() OVER (...)", "One more than the number of rows that sort before this one."
        => |_| Ok(numbering(rank::rank_udwf(), Vec::new()));
    "dense_rank", "dense_rank() OVER (...)", "The rank, without gaps after ties."
        => |_| Ok(numbering(rank::dense_rank_udwf(), Vec::new()));
    "percent_rank", "percent_rank() OVER (...)", "(rank - 1) / (rows - 1)."
        => |_| Ok(Window::new(rank::percent_rank_udwf(), Vec::new(), Type::Double));
    "cume_dist", "cume_dist() OVER (...)", "The share of rows that sort before this one or tie with it."
        => |_| Ok(Window::new(cume_dist::cume_dist_udwf(), Vec::new(), Type::Double));
    "ntile", "ntile(n) OVER (...)", "The row's group, from 1, when the partition is cut into n groups of equal size."
        => |call| Ok(numbering(ntile::ntile_udwf(), vec![count(&call.arity(1..=1)?, 0, 1)?]));
    "lag", "lag(x[, n[, default]]) OVER (...)", "x of the row n (by default 1) before this one."
        => |call| shifted(call, lead_lag::lag_udwf());
    "lead", "lead(x[, n[, default]]) OVER (...)", "x of the row n (by default 1) after this one."
        => |call| shifted(call, lead_lag::lead_udwf());
    "first_value", "first_value(x[, skip_nulls]) OVER (...)", "x of the frame's first row."
        => |call| end_value(call, nth_value::first_value_udwf());
    "last_value", "last_value(x[, skip_nulls]) OVER (...)", "x of the frame's last row."
        => |call| end_value(call, nth_value::last_value_udwf());
    "nth_value", "nth_value(x, n) OVER (...)", "x of the frame's n-th row." => |call| {
        let call = call.arity(2..=2)?;
        Ok(Window::new(nth_value::nth_value_udwf(), vec![call.arg(0).expr, count(&call, 1, 1)?], call.arg(0).ty))
    };
});

impl Window {
    /// The result of the call, given the column that holds the output of `function`.
    pub fn result(&self, output: Expr) -> Result<Typed> {
        Ok(Typed::new(self.finish.apply(output)?, self.ty.clone()))
    }

    fn new(function: Arc<WindowUDF>, args: Vec<Expr>, ty: Type) -> Self {
        Self { function, args, ignore_nulls: false, ty, finish: Finish::default() }
    }
}

/// DataFusion numbers rows with unsigned longs, and Hive with ints.
fn numbering(function: Arc<WindowUDF>, args: Vec<Expr>) -> Window {
    let number = datafusion::logical_expr::cast(Finish::output(Type::Int).expr, DataType::Int32);
    Window { finish: Finish::new(number), ..Window::new(function, args, Type::Int) }
}

fn count(call: &Call, index: usize, least: i64) -> Result<Expr> {
    match call.constant_integer(index)? {
        count if count >= least => Ok(lit(count)),
        count => bail!(
            InvalidParameterValue,
            "{} needs a number of at least {least}, not {count}",
            call.function.name
        ),
    }
}

fn shifted(call: Call, function: Arc<WindowUDF>) -> Result<Window> {
    let call = call
        .or_default(1, constant::int(1))
        .or_default(2, constant::null(Type::Void)?)
        .arity(3..=3)?;
    // `GenericUDAFLeadLag` converts the default to the value's type.
    let ty = match call.ty(0) {
        Type::Void => common_type(call.ty(0), call.ty(2)).unwrap_or(Type::Void),
        ty => ty.clone(),
    };
    let call = call.convert_each([0, 2], &ty)?;
    let (value, offset, default) = (call.arg(0), count(&call, 1, 0)?, call.arg(2));
    if constant::is_literal(&default) {
        return Ok(Window::new(function, vec![value.expr, offset, default.expr], ty));
    }
    // DataFusion takes only a constant default. A struct tells a missing row from a NULL value.
    let Typed { expr: boxed, ty: box_type } = structure(["value"], vec![value]);
    let found = Finish::output(box_type);
    let result =
        call.apply("if", [call.apply("isnull", [found.clone()])?, default, field_at(found, 0)?])?;
    Ok(Window {
        finish: Finish::new(result.expr),
        ..Window::new(function, vec![boxed, offset], ty)
    })
}

fn end_value(call: Call, function: Arc<WindowUDF>) -> Result<Window> {
    let call = call.arity(1..=2)?;
    let ignore_nulls = match call.literal(1) {
        Some(ScalarValue::Boolean(Some(flag))) => *flag,
        _ if call.args.len() == 1 => false,
        _ => return Err(call.not_constant(1, "boolean")),
    };
    let Typed { expr, ty } = call.arg(0);
    Ok(Window { ignore_nulls, ..Window::new(function, vec![expr], ty) })
}
