//! Literals, and expressions that are known before any row is read.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::Schema;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{Expr, lit};
use datafusion::physical_expr::create_physical_expr;

use crate::error::Result;
use crate::types::{Type, Typed, decimal, nan};

pub(super) fn null(ty: Type) -> Result<Typed> {
    Ok(Typed::new(lit(ScalarValue::try_new_null(&ty.storage())?), ty))
}

pub fn text(value: &str) -> Typed {
    Typed::new(lit(ScalarValue::Utf8View(Some(value.to_owned()))), Type::String)
}

pub(super) fn int(value: i32) -> Typed {
    Typed::new(lit(value), Type::Int)
}

pub(super) fn double(value: f64) -> Typed {
    Typed::new(lit(value), Type::Double)
}

/// A timestamp or a day-time interval.
pub(super) fn nanos(value: i128, ty: Type) -> Typed {
    Typed::new(lit(ScalarValue::Decimal128(Some(value), decimal::MAX_PRECISION, 9)), ty)
}

pub(super) fn is_literal(value: &Typed) -> bool {
    value.expr.as_literal().is_some()
}

/// The value of an expression that reads no column and gives the same result every time.
pub fn constant(value: &Typed) -> Result<Option<ScalarValue>> {
    if let Some(value) = value.expr.as_literal() {
        return Ok(Some(value.clone()));
    }
    let varies = value.expr.exists(|expr| {
        Ok(expr.is_volatile_node()
            || matches!(
                expr,
                Expr::Column(_)
                    | Expr::OuterReferenceColumn(..)
                    | Expr::Placeholder(_)
                    | Expr::AggregateFunction(_)
                    | Expr::WindowFunction(_)
            ))
    })?;
    if varies {
        return Ok(None);
    }
    let (properties, context) = (ExecutionProps::new(), PhysicalPlanningContext::default());
    let physical = create_physical_expr(&value.expr, &DFSchema::empty(), &properties, &context)?;
    let options = RecordBatchOptions::new().with_row_count(Some(1));
    let one_row = RecordBatch::try_new_with_options(Arc::new(Schema::empty()), vec![], &options)?;
    let value = nan::unified(&physical.evaluate(&one_row)?.into_array(1)?)?;
    Ok(Some(ScalarValue::try_from_array(&value, 0)?))
}

/// Replaces a constant expression with its value. One that fails is left as it is, because it may
/// stand in a branch that no row takes.
pub(super) fn fold(value: Typed) -> Typed {
    match constant(&value) {
        Ok(Some(folded)) => Typed::new(lit(folded), value.ty),
        _ => value,
    }
}

/// Gives a decimal literal the narrowest type that holds it, which is how Hive prints one and
/// computes with one (`WritableConstantHiveDecimalObjectInspector`).
pub fn narrow_constant(value: Typed) -> Typed {
    if let (Type::Decimal(_, scale), Some(ScalarValue::Decimal128(Some(digits), ..))) =
        (&value.ty, value.expr.as_literal())
        && let (digits, ty @ Type::Decimal(precision, scale)) = decimal::narrowest(*digits, *scale)
    {
        let narrow = ScalarValue::Decimal128(Some(digits), precision, scale.cast_signed());
        return Typed::new(lit(narrow), ty);
    }
    value
}
