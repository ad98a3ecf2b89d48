//! The choice of join. DataFusion's joins hold their left side in memory and stream the right.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::{JoinSide, JoinType};
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter, build_join_schema};
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, PartitionMode};
use itertools::Itertools;

use super::{Builder, Compiler, Step, only, physical, with};
use crate::error::Result;
use crate::exec::{InterruptExec, Operator};
use crate::plan::explain;
use crate::plan::tree::{Join, Names, Node, Op, referenced};

/// A side of no more rows than this is quick to index on one thread.
const BROADCAST_ROWS: f64 = 500_000.0;

impl Builder<'_> {
    pub(super) fn join(
        &mut self,
        join: &Join,
        left: &Node,
        right: &Node,
        needed: &Names,
    ) -> Result<Step> {
        let size = |node: &Node| if is_hinted(node) { -1.0 } else { node.rows() };
        let (mut join, mut held, mut streamed) = (join.clone(), left, right);
        let words = describe(&join);
        if size(right) <= size(left) && !join.null_aware {
            (held, streamed, join.kind) = (right, left, join.kind.swap());
            join.on.iter_mut().for_each(|(left, right)| std::mem::swap(left, right));
        }
        let is_small = size(held) <= BROADCAST_ROWS.max(streamed.rows() / 4.0);
        let conditions = join.on.iter().flat_map(|(left, right)| [left, right]).chain(&join.filter);
        let below = with(needed, referenced(conditions));
        let held_tables = tables(held);
        let (mut held, mut streamed) =
            (self.exactly(held, &below)?, self.exactly(streamed, &below)?);

        let mut interrupt = InterruptExec::default();
        let filter = join
            .filter
            .as_ref()
            .map(|filter| join_filter(filter, &held, &streamed, &mut interrupt))
            .transpose()?;
        let (all, sides) = build_join_schema(&held.schema(), &streamed.schema(), &join.kind);
        let is_kept = |(field, side): (&Arc<arrow::datatypes::Field>, &ColumnIndex)| {
            needed.contains(field.name()) || side.side == JoinSide::None
        };
        let kept = Some(all.fields().iter().zip(&sides).positions(is_kept).collect());
        let keys =
            |step: &Step, side: fn(&(Expr, Expr)) -> &Expr| -> Result<Vec<Arc<dyn PhysicalExpr>>> {
                let compiler = Compiler::new(&step.schema())?;
                join.on.iter().map(|pair| compiler.compile(side(pair))).collect()
            };
        let (held_keys, streamed_keys) =
            (keys(&held, |pair| &pair.0)?, keys(&streamed, |pair| &pair.1)?);
        let on = held_keys.iter().cloned().zip(streamed_keys.iter().cloned()).collect_vec();

        let is_broadcast = is_small
            || on.is_empty()
            || join.null_aware
            || held.partitions().max(streamed.partitions()) == 1;
        let (mode, method) = if is_broadcast {
            held = held.gathered();
            let method = if on.is_empty() { "Nested loop join" } else { "Map join" };
            (PartitionMode::CollectLeft, format!("{method}, holding {held_tables}"))
        } else {
            held = held.shuffled(held_keys, "the join keys", self.threads)?;
            streamed = streamed.shuffled(streamed_keys, "the join keys", self.threads)?;
            (PartitionMode::Partitioned, "Shuffle join".to_owned())
        };
        let (left, right) = (held.exec.clone(), streamed.exec.clone());
        let exec: Arc<dyn ExecutionPlan> = if on.is_empty() {
            Arc::new(NestedLoopJoinExec::try_new(left, right, filter, &join.kind, kept)?)
        } else {
            Arc::new(HashJoinExec::try_new(
                left,
                right,
                on,
                filter,
                &join.kind,
                kept,
                mode,
                join.nulls,
                join.null_aware,
            )?)
        };
        let last = exec.schema().fields().len().saturating_sub(1);
        let step = Step::over(vec![held, streamed], exec).saying(format!("{method}: {words}"));
        let exec = interrupt.plan(Some(step.exec.clone()), step.schema(), step.partitions());
        let step = step.then(exec);
        match &join.mark {
            Some(mark) => step.with_name_at(last, mark),
            None => Ok(step),
        }
    }
}

fn is_hinted(node: &Node) -> bool {
    match node.op {
        Op::Broadcast => true,
        Op::Compute(_) | Op::Filter(_) => is_hinted(&node.inputs[0]),
        _ => false,
    }
}

fn join_filter(
    condition: &Expr,
    left: &Step,
    right: &Step,
    interrupt: &mut InterruptExec,
) -> Result<JoinFilter> {
    let names = only(referenced([condition]));
    let (mut fields, mut columns) = (Vec::new(), Vec::new());
    for (step, side) in [(left, JoinSide::Left), (right, JoinSide::Right)] {
        for index in step.indices_among(&names) {
            fields.push(step.schema().field(index).clone().with_nullable(true));
            columns.push(ColumnIndex { index, side });
        }
    }
    let schema = Arc::new(Schema::new(fields));
    Ok(JoinFilter::new(interrupt.watch(physical(condition, &schema)?), columns, schema))
}

/// The tables that `node` reads, for EXPLAIN.
fn tables(node: &Node) -> String {
    match &node.op {
        Op::Scan(scan) => scan.listing.table.qualified_name(),
        _ if node.inputs.is_empty() => "values".to_owned(),
        _ => node.inputs.iter().map(tables).unique().join(" with "),
    }
}

fn describe(join: &Join) -> String {
    let kind = match join.kind {
        JoinType::Inner => "inner",
        JoinType::Left => "left outer",
        JoinType::Right => "right outer",
        JoinType::Full => "full outer",
        JoinType::LeftSemi | JoinType::RightSemi | JoinType::LeftMark | JoinType::RightMark => {
            "semi"
        }
        JoinType::LeftAnti | JoinType::RightAnti => "anti",
    };
    let equalities = join
        .on
        .iter()
        .map(|(left, right)| format!("{} = {}", explain::abridged(left), explain::abridged(right)));
    match equalities.chain(join.filter.iter().map(explain::abridged)).join(" AND ") {
        condition if condition.is_empty() => format!("{kind}, every pair"),
        condition => format!("{kind}, on {condition}"),
    }
}
