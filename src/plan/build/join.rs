//! Joins, as `plan::joins` has chosen them.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::{JoinSide, JoinType};
use datafusion::logical_expr::Expr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::NestedLoopJoinExec;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter, build_join_schema};
use itertools::Itertools;

use super::{Builder, Step, only, physical, with};
use crate::error::Result;
use crate::exec::{InterruptExec, JoinExec, JoinMethod, Matcher, Operator};
use crate::plan::explain;
use crate::plan::tree::{Join, Names, Node, Op, referenced};

impl Builder<'_> {
    pub(super) fn join(
        &mut self,
        join: &Join,
        held: &Node,
        streamed: &Node,
        needed: &Names,
    ) -> Result<Step> {
        let method = match join.method {
            _ if join.on.is_empty() => format!("Nested loop join, holding {}", tables(held)),
            JoinMethod::Map => format!("Map join, holding {}", tables(held)),
            JoinMethod::ByBucket => {
                format!("Bucket map join, holding a bucket of {} at a time", tables(held))
            }
            JoinMethod::MergeByBucket => {
                "Sort-merge bucket join, with no shuffle or sort".to_owned()
            }
        };
        let conditions = join.on.iter().flat_map(|(left, right)| [left, right]).chain(&join.filter);
        let below = with(needed, referenced(conditions));
        let (mut held, streamed) = (self.exactly(held, &below)?, self.exactly(streamed, &below)?);

        let mut interrupt = InterruptExec::default();
        let filter = join
            .filter
            .as_ref()
            .map(|filter| join_filter(filter, &held, &streamed, &mut interrupt))
            .transpose()?;
        let (all, sides) = build_join_schema(&held.schema(), &streamed.schema(), &join.kind);
        let kept = (0..sides.len())
            .filter(|&at| needed.contains(all.field(at).name()) || sides[at].side == JoinSide::None)
            .collect_vec();
        let exec: Arc<dyn ExecutionPlan> = if join.on.is_empty() {
            held = held.gathered();
            Arc::new(NestedLoopJoinExec::try_new(
                held.exec.clone(),
                streamed.exec.clone(),
                filter,
                &join.kind,
                Some(kept),
            )?)
        } else {
            let on = join.on.iter().map(|(left, right)| {
                Ok((physical(left, &held.schema())?, physical(right, &streamed.schema())?))
            });
            let schema = Arc::new(all.project(&kept)?);
            let matcher = Matcher {
                kind: join.kind,
                on: on.collect::<Result<_>>()?,
                filter,
                nulls: join.nulls,
                kept,
            };
            let partitions = if join.method == JoinMethod::Map {
                streamed.partitions()
            } else {
                streamed.partitions().min(self.threads)
            };
            JoinExec::new(held.exec.clone(), matcher, join.method, join.key_sets.clone()).plan(
                Some(streamed.exec.clone()),
                schema,
                partitions,
            )
        };
        let last = exec.schema().fields().len().saturating_sub(1);
        let step =
            Step::over(vec![held, streamed], exec).saying(format!("{method}: {}", describe(join)));
        let exec = interrupt.plan(Some(step.exec.clone()), step.schema(), step.partitions());
        let step = step.then(exec);
        match &join.mark {
            Some(mark) => step.with_name_at(last, mark),
            None => Ok(step),
        }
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
        JoinType::Left => "outer, keeping the held rows",
        JoinType::Right => "outer, keeping the streamed rows",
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
