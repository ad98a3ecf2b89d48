//! Comparisons and logic. They become DataFusion's own expressions, so that its optimizer finds
//! join keys and prunes with them.

use datafusion::logical_expr::{Expr, Operator, binary_expr, lit};
use itertools::Itertools;

use crate::error;
use crate::error::Result;
use crate::functions::call::Call;
use crate::functions::registry::family;
use crate::functions::{cast, constant};
use crate::types::{Type, Typed, common_type, comparison_type};

family!("Comparisons and logic", Scalar {
    "=" | "==", "a = b", "Whether a equals b. Text and a number compare as DOUBLE." => |call| compare(call, Operator::Eq);
    "<>" | "!=", "a <> b", "Whether a differs from b." => |call| compare(call, Operator::NotEq);
    "<=>", "a <=> b", "As `=`, but never NULL: two NULLs are equal." => |call| compare(call, Operator::IsNotDistinctFrom);
    "<", "a < b", "Whether a is less than b." => |call| compare(call, Operator::Lt);
    "<=", "a <= b", "Whether a is at most b." => |call| compare(call, Operator::LtEq);
    ">", "a > b", "Whether a is greater than b." => |call| compare(call, Operator::Gt);
    ">=", "a >= b", "Whether a is at least b." => |call| compare(call, Operator::GtEq);
    "between", "a BETWEEN low AND high", "Whether a is at least low and at most high." => between;
    "in", "a IN (b, ...)", "Whether a is in the list. Text and numbers compare as text." => in_list;
    "and", "a AND b", "False if a side is false, else NULL if a side is NULL, else true." => |call| connect(call, Operator::And);
    "or", "a OR b", "True if a side is true, else NULL if a side is NULL, else false." => |call| connect(call, Operator::Or);
    "not" | "!", "NOT a", "The opposite of a." => |call| test(conditions(call)?, Expr::Not);
    "isnull", "a IS NULL", "Whether a is NULL." => |call| test(call, Expr::IsNull);
    "isnotnull", "a IS NOT NULL", "Whether a has a value." => |call| test(call, Expr::IsNotNull);
    "istrue", "a IS TRUE", "Whether a is true; never NULL." => |call| test(conditions(call)?, Expr::IsTrue);
    "isnottrue", "a IS NOT TRUE", "Whether a is false or NULL." => |call| test(conditions(call)?, Expr::IsNotTrue);
    "isfalse", "a IS FALSE", "Whether a is false; never NULL." => |call| test(conditions(call)?, Expr::IsFalse);
    "isnotfalse", "a IS NOT FALSE", "Whether a is true or NULL." => |call| test(conditions(call)?, Expr::IsNotFalse);
});

fn condition(expr: Expr) -> Result<Typed> {
    Ok(Typed::new(expr, Type::Boolean))
}

/// Casts each argument to BOOLEAN, as Hive 3 does for AND, OR and NOT.
fn conditions(mut call: Call) -> Result<Call> {
    let convert = |arg| cast(arg, &Type::Boolean, call.context);
    call.args = std::mem::take(&mut call.args).into_iter().map(convert).collect::<Result<_>>()?;
    Ok(call)
}

fn test(call: Call, test: fn(Box<Expr>) -> Expr) -> Result<Typed> {
    condition(test(Box::new(call.arity(1..=1)?.args.remove(0).expr)))
}

fn connect(call: Call, operator: Operator) -> Result<Typed> {
    let terms = conditions(call.arity(1..)?)?.args.into_iter().map(|arg| arg.expr);
    condition(join(terms, operator))
}

/// A balanced tree, so that a long list does not make a deep one.
fn join(terms: impl Iterator<Item = Expr>, operator: Operator) -> Expr {
    terms.tree_reduce(|a, b| binary_expr(a, operator, b)).unwrap_or(lit(operator == Operator::And))
}

fn incomparable(a: &Type, b: &Type) -> error::Error {
    error!(DatatypeMismatch, "cannot compare {a} with {b}").hint("Cast one to the other's type.")
}

/// `literal` as a value of the type `column`, if comparing in that type gives the answer that
/// comparing in `common` does. The column then needs no cast, and can prune.
fn as_column_type(call: &Call, literal: &Typed, column: &Type, common: &Type) -> Option<Typed> {
    let convert = |value: &Typed, to| cast(value.clone(), to, call.context).ok();
    let keeps_order = match (column, common) {
        _ if !constant::is_literal(literal) => false,
        // `TypeCheckProcFactory` reads a constant in the column's type when that is FLOAT.
        (Type::Float, Type::Double) => return convert(literal, column),
        (Type::BigInt, Type::Double) => literal.ty.is_text(),
        (Type::Date, Type::Timestamp) => true,
        (_, Type::Double) => column.is_integer(),
        _ => column.exact_digits().is_some() && common.exact_digits().is_some(),
    };
    let narrow = keeps_order.then(|| convert(literal, column))??;
    (convert(&narrow, common)? == convert(literal, common)?).then_some(narrow)
}

fn compare(call: Call, operator: Operator) -> Result<Typed> {
    let mut call = call.arity(2..=2)?;
    let (b, a) = (call.args.remove(1), call.args.remove(0));
    let common = match comparison_type(&a.ty, &b.ty).ok_or_else(|| incomparable(&a.ty, &b.ty))? {
        Type::Void => Type::Boolean,
        Type::Char(_) | Type::Varchar(_) => Type::String,
        common => common,
    };
    // A constant beside a CHAR is read as one, so its trailing spaces do not count.
    let trim =
        |value: Typed, other: &Type| match value.expr.as_literal().and_then(|v| v.try_as_str()) {
            Some(Some(text)) if matches!(other, Type::Char(_)) => {
                constant::text(text.trim_end_matches(' '))
            }
            _ => value,
        };
    let (a_type, b_type) = (a.ty.clone(), b.ty.clone());
    let (a, b) = (trim(a, &b_type), trim(b, &a_type));
    let (a, b) = if let Some(b) = as_column_type(&call, &b, &a.ty, &common) {
        (a, b)
    } else if let Some(a) = as_column_type(&call, &a, &b.ty, &common) {
        (a, b)
    } else {
        (cast(a, &common, call.context)?, cast(b, &common, call.context)?)
    };
    condition(binary_expr(a.expr, operator, b.expr))
}

fn between(call: Call) -> Result<Typed> {
    let call = call.arity(3..=3)?;
    let low = call.apply(">=", [call.arg(0), call.arg(1)])?;
    condition(low.expr.and(call.apply("<=", [call.arg(0), call.arg(2)])?.expr))
}

fn in_list(call: Call) -> Result<Typed> {
    let mut call = call.arity(2..)?;
    let value = call.args.remove(0);
    let mut common = value.ty.clone();
    for item in &call.args {
        // `GenericUDFIn` compares text with numbers as text, but with a date as a date.
        let by_value = [&common, &item.ty].iter().any(|ty| ty.is_time());
        common = (if by_value { None } else { common_type(&common, &item.ty) })
            .or_else(|| comparison_type(&common, &item.ty))
            .ok_or_else(|| incomparable(&common, &item.ty))?;
    }
    if common.is_nested() || common == Type::Void || matches!(value.ty, Type::Char(_) | Type::Float)
    {
        let tests =
            call.args.iter().map(|item| Ok(equals(&call, value.clone(), item.clone())?.expr));
        return condition(join(tests.collect::<Result<Vec<_>>>()?.into_iter(), Operator::Or));
    }
    let narrow = call.args.iter().map(|item| as_column_type(&call, item, &value.ty, &common));
    let (value, items) = match narrow.collect::<Option<Vec<_>>>() {
        Some(items) => (value, items),
        None => {
            let items = call.args.into_iter().map(|item| cast(item, &common, call.context));
            (cast(value, &common, call.context)?, items.collect::<Result<_>>()?)
        }
    };
    condition(value.expr.in_list(items.into_iter().map(|item| item.expr).collect(), false))
}

/// Equality for IN, where a struct stands for a row and is compared field by field.
fn equals(call: &Call, a: Typed, b: Typed) -> Result<Typed> {
    let (Type::Struct(left), Type::Struct(right)) = (&a.ty, &b.ty) else {
        return call.apply("=", [a, b]);
    };
    if left.len() != right.len() {
        return Err(incomparable(&a.ty, &b.ty));
    }
    let field = |value: &Typed, index| super::collection::field_at(value.clone(), index);
    let tests =
        (0..left.len()).map(|index| Ok(equals(call, field(&a, index)?, field(&b, index)?)?.expr));
    condition(join(tests.collect::<Result<Vec<_>>>()?.into_iter(), Operator::And))
}
