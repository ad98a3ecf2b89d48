//! The rules of DataFusion's logical optimizer that skep uses.

use std::sync::{Arc, LazyLock};

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::common_subexpr_eliminate::CommonSubexprEliminate;
use datafusion::optimizer::eliminate_cross_join::EliminateCrossJoin;
use datafusion::optimizer::eliminate_filter::EliminateFilter;
use datafusion::optimizer::eliminate_outer_join::EliminateOuterJoin;
use datafusion::optimizer::extract_equijoin_predicate::ExtractEquijoinPredicate;

use datafusion::optimizer::simplify_expressions::SimplifyExpressions;

use datafusion::optimizer::{Optimizer, OptimizerContext};

use super::push_down::PushDown;
use crate::error::Result;

static CONFIG: LazyLock<Arc<ConfigOptions>> = LazyLock::new(Arc::default);

static FILTERS: LazyLock<Optimizer> = LazyLock::new(|| {
    Optimizer::with_rules(vec![
        Arc::new(SimplifyExpressions::new()),
        Arc::new(ExtractEquijoinPredicate::new()),
        Arc::new(EliminateFilter::new()),
        Arc::new(EliminateCrossJoin::new()),
        Arc::new(EliminateOuterJoin::new()),
        Arc::new(PushDown),
    ])
});

/// These put projections in the way of filters, so they come last.
static EXPRESSIONS: LazyLock<Optimizer> = LazyLock::new(|| {
    Optimizer::with_rules(vec![
        Arc::new(SimplifyExpressions::new()),
        Arc::new(ExtractEquijoinPredicate::new()),
        Arc::new(CommonSubexprEliminate::new()),
    ])
});

pub fn optimize(mut plan: LogicalPlan) -> Result<LogicalPlan> {
    let context =
        |passes| OptimizerContext::new_with_config_options(CONFIG.clone()).with_max_passes(passes);
    if plan.exists(|node| Ok(matches!(node, LogicalPlan::Filter(_) | LogicalPlan::Join(_))))? {
        plan = FILTERS.optimize(plan, &context(2), |_, _| {})?;
    } else if !plan.exists(|node| Ok(!node.expressions().iter().all(is_plain)))? {
        return Ok(plan);
    }
    Ok(EXPRESSIONS.optimize(plan, &context(1), |_, _| {})?)
}

/// Whether there is nothing in it to simplify or to share.
fn is_plain(expr: &Expr) -> bool {
    let is_leaf = |expr: &Expr| matches!(expr, Expr::Column(_) | Expr::Literal(..));
    match expr {
        Expr::Alias(alias) => is_plain(&alias.expr),
        Expr::AggregateFunction(call) => {
            call.params.args.iter().all(is_leaf)
                && call.params.filter.is_none()
                && call.params.order_by.is_empty()
        }
        _ => is_leaf(expr),
    }
}
