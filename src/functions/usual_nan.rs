//! Keeps the sign of a NaN from DataFusion, which compares floats by their bits.
//!
//! As with [`super::with_fast_text_equality`], the plan keeps its plain form for the optimizer and for
//! pruning, and only what runs is changed.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result as EngineResult;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, Operator, Volatility, create_udf,
};

use crate::error::Result;
use crate::types::nan;

/// `value`, with the usual NaN for every NaN.
pub fn with_usual_nan(value: Expr, schema: &DFSchema) -> EngineResult<Expr> {
    let ty = value.get_type(schema)?;
    if !nan::can_be_in(&ty) {
        return Ok(value);
    }
    let unified =
        |value: &ScalarValue| ScalarValue::try_from_array(&nan::unified(&value.to_array()?)?, 0);
    if let Expr::Literal(literal, metadata) = value {
        return Ok(Expr::Literal(unified(&literal)?, metadata));
    }
    let body = Arc::new(move |arguments: &[ColumnarValue]| {
        Ok(match &arguments[0] {
            ColumnarValue::Array(values) => nan::unified(values)?.into(),
            ColumnarValue::Scalar(value) => unified(value)?.into(),
        })
    });
    Ok(create_udf("usual_nan", vec![ty.clone()], ty, Volatility::Immutable, body).call(vec![value]))
}

/// `expr`, with each comparison in it made on the usual NaN.
pub fn comparing_usual_nan(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
    let replace = |expr: Expr| {
        let compares = match &expr {
            Expr::BinaryExpr(binary) => matches!(
                binary.op,
                Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom
            ),
            other => matches!(other, Expr::InList(_)),
        };
        match compares {
            true => expr.map_children(|side| with_usual_nan(side, schema).map(Transformed::yes)),
            false => Ok(Transformed::no(expr)),
        }
    };
    Ok(expr.transform_up(replace)?.data)
}
