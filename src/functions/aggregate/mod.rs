//! Aggregate functions. Most are one accumulator and a scalar step that finishes its output.

mod collect;
mod decimal_sum;
mod distinct;
mod extreme;
mod factory;
mod groups;
mod histogram;
mod ngrams;
mod percentile;
mod r_squared;
mod sliding;

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::functions_aggregate::{
    average, bit_and_or_xor, correlation, count, covariance, min_max, regr, stddev, sum, variance,
};
use datafusion::logical_expr::{AggregateUDF, Expr, lit};

use super::call::Call;
use super::registry::family;
use super::{cast, constant};
use crate::error::Result;
use crate::types::{Column, Type, Typed};
use collect::{Keep, collect};
pub(super) use groups::{origin_of, record_origin};
use percentile::Method;
pub use sliding::for_sliding_frame;

/// A call of an aggregate function, for the binder to place in an aggregation or a window.
#[derive(Clone, Debug)]
pub struct Aggregate {
    pub function: Arc<AggregateUDF>,
    pub args: Vec<Expr>,
    pub distinct: bool,
    pub ty: Type,
    finish: Finish,
    arg_types: Vec<Type>,
    /// The type before `finish`.
    output: Type,
}

/// The step from the output of an aggregate or window function to the result of the call.
#[derive(Clone, Debug, Default)]
pub(super) struct Finish(Option<Expr>);

impl Finish {
    const OUTPUT: &str = "#output";

    /// `step` names the function's output as [`Finish::output`].
    pub(super) fn new(step: Expr) -> Self {
        Self(Some(step))
    }

    pub(super) fn output(ty: Type) -> Typed {
        Column::new(Self::OUTPUT, ty).reference()
    }

    /// The result, given the column that holds the function's output.
    pub(super) fn apply(&self, output: Expr) -> Result<Expr> {
        let Some(step) = self.0.clone() else { return Ok(output) };
        let fill = |expr| match expr {
            Expr::Column(column) if column.name == Self::OUTPUT => {
                Ok(Transformed::yes(output.clone()))
            }
            other => Ok(Transformed::no(other)),
        };
        Ok(step.transform_up(fill)?.data)
    }
}

impl Aggregate {
    /// The result of the call, given the column that holds the output of `function`.
    pub fn result(&self, output: Expr) -> Result<Typed> {
        Ok(Typed::new(self.finish.apply(output)?, self.ty.clone()))
    }

    fn new(function: Arc<AggregateUDF>, args: Vec<Typed>, ty: Type) -> Self {
        let (args, arg_types) = args.into_iter().map(|arg| (arg.expr, arg.ty)).unzip();
        Self {
            function,
            args,
            distinct: false,
            output: ty.clone(),
            ty,
            finish: Finish::default(),
            arg_types,
        }
    }

    /// Adds a scalar step after the aggregation.
    fn then(self, step: impl FnOnce(Typed) -> Result<Typed>) -> Result<Self> {
        let Typed { expr, ty } = step(self.result(Finish::output(self.output.clone()).expr)?)?;
        Ok(Self { finish: Finish::new(expr), ty, ..self })
    }
}

/// Whether the aggregate's result depends on the order in which rows reach it.
pub fn depends_on_order(name: &str) -> bool {
    matches!(name, "group_first" | "collect_list" | "collect_set" | "array_agg" | "string_agg")
}

/// Whether an aggregate call gives the same if some of its rows come twice.
pub fn ignores_repeats(call: &Expr) -> bool {
    matches!(call, Expr::AggregateFunction(call) if call.params.distinct || matches!(call.func.name(), "min" | "max"))
}

family!("Aggregates", Aggregate {
    "count", "count(*), count([DISTINCT] a, ...)", "The number of rows, or of rows in which no argument is NULL." => count;
    "sum", "sum(x)", "The sum: BIGINT for integers, DECIMAL with ten more digits, else DOUBLE. Aggregates skip NULL." => sum;
    "avg", "avg(x)", "The mean: DECIMAL with four more digits of scale, else DOUBLE." => avg;
    "min", "min(x)", "The smallest value." => |call| extreme(call, false);
    "max", "max(x)", "The largest value." => |call| extreme(call, true);
    "group_first", "group_first(x)", "x of the group's first row in the subquery's order, NULL included."
        => |call| Ok(collect("group_first", call.arity(1..=1)?.arg(0), Keep::First, true));
    "collect_list", "collect_list(x)", "The values, as an array in the subquery's order."
        => |call| Ok(collect("collect_list", call.arity(1..=1)?.arg(0), Keep::All, false));
    "collect_set", "collect_set(x)", "The distinct values, as an array in the order in which they first appear."
        => |call| Ok(collect("collect_set", call.arity(1..=1)?.arg(0), Keep::Distinct, false));
    "var_pop" | "variance", "var_pop(x)", "The population variance." => |call| statistic(call, 1, variance::var_pop_udaf());
    "var_samp", "var_samp(x)", "The sample variance." => |call| statistic(call, 1, variance::var_samp_udaf());
    "stddev_pop" | "stddev" | "std", "stddev_pop(x)", "The population standard deviation."
        => |call| statistic(call, 1, stddev::stddev_pop_udaf());
    "stddev_samp", "stddev_samp(x)", "The sample standard deviation." => |call| statistic(call, 1, stddev::stddev_udaf());
    "covar_pop", "covar_pop(y, x)", "The population covariance." => |call| statistic(call, 2, covariance::covar_pop_udaf());
    "covar_samp", "covar_samp(y, x)", "The sample covariance." => |call| statistic(call, 2, covariance::covar_samp_udaf());
    "corr", "corr(y, x)", "Pearson's correlation coefficient." => |call| statistic(call, 2, correlation::corr_udaf());
    "regr_slope", "regr_slope(y, x)", "The slope of the least-squares line." => |call| statistic(call, 2, regr::regr_slope_udaf());
    "regr_intercept", "regr_intercept(y, x)", "The least-squares line's y where x is 0."
        => |call| statistic(call, 2, regr::regr_intercept_udaf());
    "regr_r2", "regr_r2(y, x)", "The coefficient of determination." => |call| statistic(call, 2, r_squared::function());
    "regr_count", "regr_count(y, x)", "The number of pairs without NULL." => |call| count(call.arity(2..=2)?);
    "regr_avgx", "regr_avgx(y, x)", "The mean of x over those pairs." => |call| paired_mean(call, 1);
    "regr_avgy", "regr_avgy(y, x)", "The mean of y over those pairs." => |call| paired_mean(call, 0);
    "regr_sxx", "regr_sxx(y, x)", "The sum of squared deviations of x." => |call| statistic(call, 2, regr::regr_sxx_udaf());
    "regr_syy", "regr_syy(y, x)", "The sum of squared deviations of y." => |call| statistic(call, 2, regr::regr_syy_udaf());
    "regr_sxy", "regr_sxy(y, x)", "The sum of products of deviations." => |call| statistic(call, 2, regr::regr_sxy_udaf());
    "percentile" | "percentile_cont", "percentile(x, p | array(p, ...))", "The exact value below which the share p of the values lies, interpolated."
        => |call| percentile::exact(call, Method::Continuous);
    "percentile_disc", "percentile_disc(x, p | array(p, ...))", "The first value at or above the share p."
        => |call| percentile::exact(call, Method::Discrete);
    "median", "median(x)", "`percentile(x, 0.5)`."
        => |call| percentile::exact(call.arity(1..=1)?.or_default(1, constant::double(0.5)), Method::Continuous);
    "percentile_approx", "percentile_approx(x, p | array(p, ...)[, bins])", "A percentile from a histogram of 10,000 bins by default."
        => percentile::approximate;
    "histogram_numeric", "histogram_numeric(x, bins)", "A histogram with bins of uneven width, as an array of `x`, `y` structs."
        => |call| histogram::histogram(&call.arity(2..=2)?, 1);
    "ngrams", "ngrams(sentences, n, k[, precision])", "The k most frequent runs of n words, with exact counts." => ngrams::ngrams;
    "context_ngrams", "context_ngrams(sentences, array(word | NULL, ...), k[, precision])", "The k most frequent words that fill the NULLs of a phrase."
        => ngrams::context_ngrams;
    "array_agg", "array_agg(x)", "The values as an array, NULLs included; NULL for no rows." => |call| {
        let call = call.arity(1..=1)?;
        collect("array_agg", call.arg(0), Keep::All, true).then(|values| unless_empty(&call, values.clone(), values))
    };
    "string_agg" | "listagg", "string_agg(text, separator)", "The texts joined by a constant separator." => |call| {
        let call = call.takes(&[Type::String, Type::String])?;
        let separator = constant::text(if call.literal(1).is_some_and(|it| it.is_null()) { "" } else { call.constant_text(1)? });
        collect("string_agg", call.arg(0), Keep::All, false)
            .then(|texts| unless_empty(&call, texts.clone(), call.apply("concat_ws", [separator, texts])?))
    };
    "json_agg" | "jsonb_agg", "json_agg(x)", "The values as the text of a JSON array; NULL for no rows." => |call| {
        let call = call.arity(1..=1)?;
        collect("array_agg", call.arg(0), Keep::All, true)
            .then(|values| unless_empty(&call, values.clone(), call.apply("to_json", [values])?))
    };
    "any_value", "any_value(x)", "Some value that is not NULL."
        => |call| Ok(collect("any_value", call.arity(1..=1)?.arg(0), Keep::First, false));
    "bool_and" | "every", "bool_and(test)", "Whether all are true." => |call| extreme(call.takes(&[Type::Boolean])?, false);
    "bool_or", "bool_or(test)", "Whether any is true." => |call| extreme(call.takes(&[Type::Boolean])?, true);
    "bit_and", "bit_and(n)", "The bitwise AND." => |call| bits(call, bit_and_or_xor::bit_and_udaf());
    "bit_or", "bit_or(n)", "The bitwise OR." => |call| bits(call, bit_and_or_xor::bit_or_udaf());
});

fn count(mut call: Call) -> Result<Aggregate> {
    if call.args.is_empty() {
        call.args.push(Typed::new(lit(1_i64), Type::BigInt));
    }
    let voids: Vec<_> =
        (0..call.args.len()).filter(|index| *call.ty(*index) == Type::Void).collect();
    Ok(Aggregate::new(
        count::count_udaf(),
        call.convert_each(voids, &Type::Boolean)?.args,
        Type::BigInt,
    ))
}

/// The argument as DOUBLE. Text that is no number adds 0 (`GenericUDAFSum`), and is counted.
fn summand(call: Call) -> Result<Vec<Typed>> {
    let call = call.arity(1..=1)?;
    let number = cast(call.arg(0), &Type::Double, call.context).map_err(|_| call.mismatch())?;
    if matches!(call.ty(0), Type::Date | Type::Boolean) {
        return Err(call.mismatch());
    }
    if !call.ty(0).is_text() {
        return Ok(vec![number]);
    }
    let zero =
        call.apply("when", [call.apply("isnotnull", [call.arg(0)])?, constant::double(0.0)])?;
    Ok(vec![call.apply("coalesce", [number, zero])?])
}

fn sum(call: Call) -> Result<Aggregate> {
    Ok(match call.ty(0) {
        Type::Decimal(..) | Type::IntervalDayTime => decimal_sum::sum(call.arity(1..=1)?.arg(0)),
        ty if ty.is_integer() => {
            Aggregate::new(sum::sum_udaf(), call.takes(&[Type::BigInt])?.args, Type::BigInt)
        }
        _ => Aggregate::new(sum::sum_udaf(), summand(call)?, Type::Double),
    })
}

fn avg(call: Call) -> Result<Aggregate> {
    Ok(match call.ty(0) {
        Type::Decimal(..) | Type::IntervalDayTime => decimal_sum::mean(call.arity(1..=1)?.arg(0)),
        _ => Aggregate::new(average::avg_udaf(), summand(call)?, Type::Double),
    })
}

fn extreme(call: Call, greatest: bool) -> Result<Aggregate> {
    let function = if greatest { min_max::max_udaf() } else { min_max::min_udaf() };
    match call.ty(0) {
        Type::Float | Type::Double => extreme::float(call.arity(1..=1)?, function),
        ty if ty.is_nested() => Ok(extreme::nested(call.arity(1..=1)?.arg(0), greatest)),
        _ => of_own_type(call, function),
    }
}

/// An aggregate whose result has its argument's type.
fn of_own_type(call: Call, function: Arc<AggregateUDF>) -> Result<Aggregate> {
    let ty = if *call.ty(0) == Type::Void { Type::String } else { call.ty(0).clone() };
    Ok(Aggregate::new(function, call.takes(std::slice::from_ref(&ty))?.args, ty))
}

fn bits(call: Call, function: Arc<AggregateUDF>) -> Result<Aggregate> {
    of_own_type(call.require(|call| call.ty(0).is_integer())?, function)
}

fn statistic(call: Call, arity: usize, function: Arc<AggregateUDF>) -> Result<Aggregate> {
    let call = call
        .arity(arity..=arity)?
        .require(|call| call.args.iter().all(|arg| arg.ty != Type::Date))?;
    let args = call.args.into_iter().map(|arg| cast(arg, &Type::Double, call.context));
    Ok(Aggregate::new(function, args.collect::<Result<_>>()?, Type::Double))
}

fn paired_mean(call: Call, side: usize) -> Result<Aggregate> {
    let call = call.arity(2..=2)?;
    let is_paired = call.apply("isnotnull", [call.arg(1 - side)])?;
    avg(call.step(vec![call.apply("when", [is_paired, call.arg(side)])?]))
}

/// `result`, or NULL if the array `values` is empty.
fn unless_empty(call: &Call, values: Typed, result: Typed) -> Result<Typed> {
    call.apply(
        "when",
        [call.apply(">", [call.apply("size", [values])?, constant::int(0)])?, result],
    )
}
