//! A faster test of a text against a constant.
//!
//! Arrow's own branches on each value's length, which costs several nanoseconds a row. The plan
//! keeps DataFusion's `=` for its optimizer and for pruning, and only what runs is replaced.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder, MAX_INLINE_VIEW_LEN, StringViewArray,
};
use arrow::buffer::BooleanBuffer;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};

use super::kernel::{Batch, Kernel};
use crate::error::Result;
use crate::types::{Type, Typed};

/// `expr` with each `text = constant` and `text <> constant` in its fast form.
pub fn with_fast_text_equality(expr: Expr) -> Result<Expr> {
    let replace = |expr| match expr {
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::Eq | Operator::NotEq), right })
            if matches!(right.as_literal(), Some(ScalarValue::Utf8View(Some(_)))) =>
        {
            let body = move |batch: &Batch| -> Result<ArrayRef> {
                let equal =
                    equals(batch.operand(0).as_string_view(), batch.operand(1).as_string_view());
                Ok(Arc::new(BooleanArray::new(
                    if op == Operator::Eq { equal } else { !&equal },
                    batch.nulls.clone(),
                )))
            };
            let sides = [left, right].map(|side| Typed::new(*side, Type::String));
            Ok(Transformed::yes(
                Kernel::new(op.to_string(), Type::Boolean, Arc::new(body)).call(sides.into()).expr,
            ))
        }
        other => Ok(Transformed::no(other)),
    };
    Ok(expr.transform_up(replace)?.data)
}

fn equals(texts: &StringViewArray, constant: &StringViewArray) -> BooleanBuffer {
    let (views, wanted) = (&texts.views()[..], constant.views()[0]);
    if wanted as u32 <= MAX_INLINE_VIEW_LEN {
        return BooleanBuffer::collect_bool(views.len(), |row| views[row] == wanted);
    }
    // A long value's view has its length and first bytes. Values from a dictionary share a view.
    let candidates =
        BooleanBuffer::collect_bool(views.len(), |row| views[row] as u64 == wanted as u64);
    let (mut equal, mut known) = (BooleanBufferBuilder::new(views.len()), 0);
    equal.append_buffer(&candidates);
    for row in candidates.set_indices() {
        if views[row] == known || texts.value(row) == constant.value(0) {
            known = views[row];
        } else {
            equal.set_bit(row, false);
        }
    }
    equal.finish()
}
