//! DataFusion's filter pushdown, kept from two wrong answers.
//!
//! It moves a condition that reads no column below any aggregation, although one without keys
//! makes a row even from no input.
//!
//! When it merges the conditions on one column, it takes `2 = a AND a = 2` for a contradiction,
//! and `a >= 2 AND 2 < a` for the first of the two. Its simplifier puts literals on the right, but
//! not in a join, nor once the pushdown has replaced a column by the constant that defines it.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, binary_expr};
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

#[derive(Debug)]
pub struct PushDown;

impl OptimizerRule for PushDown {
    fn name(&self) -> &'static str {
        "push_down"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        if filters_a_total(&plan) {
            return Ok(Transformed::no(plan));
        }
        PushDownFilter::new().rewrite(with_literals_last(plan)?, config)
    }
}

fn filters_a_total(mut plan: &LogicalPlan) -> bool {
    while let LogicalPlan::Filter(filter) = plan {
        plan = &filter.input;
    }
    matches!(plan, LogicalPlan::Aggregate(total) if matches!(*total.group_expr, [] | [Expr::GroupingSet(_)]))
}

/// Rewrites the filters at the top of `plan`, which the pushdown merges in one step.
#[recursive::recursive]
fn with_literals_last(plan: LogicalPlan) -> Result<LogicalPlan> {
    let LogicalPlan::Filter(mut filter) = plan else { return Ok(plan) };
    let turned = filter.predicate.transform(|expr| match expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right })
            if let (Expr::Literal(..), Expr::Column(_), Some(mirrored)) =
                (&*left, &*right, op.swap()) =>
        {
            Ok(Transformed::yes(binary_expr(*right, mirrored, *left)))
        }
        other => Ok(Transformed::no(other)),
    });
    filter.predicate = turned?.data;
    if matches!(*filter.input, LogicalPlan::Filter(_)) {
        filter.input = with_literals_last(Arc::unwrap_or_clone(filter.input))?.into();
    }
    Ok(LogicalPlan::Filter(filter))
}
