//! GROUP BY. With nothing but `group_first`, it is the first row of each key.

use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::utils::{enumerate_grouping_sets, grouping_set_to_exprlist};
use datafusion::logical_expr::{self as logical, Expr, GroupingSet};
use itertools::Itertools;

use super::{Lowered, Lowering};
use crate::error::Result;
use crate::exec::Ranking;
use crate::functions;
use crate::plan::explain;
use crate::plan::nodes::column;
use crate::plan::tree::{Aggregate, FirstRows, Frame, Key, Name, Op};

impl Lowering<'_> {
    pub(super) fn aggregate(&mut self, aggregate: &logical::Aggregate) -> Result<Lowered> {
        let group_expr = enumerate_grouping_sets(aggregate.group_expr.clone())?;
        let groups = grouping_set_to_exprlist(&group_expr)?;
        let (mut lowered, mut exprs) =
            self.lower_with(&aggregate.input, groups.iter().copied().chain(&aggregate.aggr_expr))?;
        let mut calls = exprs.split_off(groups.len());
        let mut keys = self.compute(&mut lowered.node, exprs);
        let left_out = match group_expr.as_slice() {
            [Expr::GroupingSet(GroupingSet::GroupingSets(sets))] => Some(
                sets.iter()
                    .map(|set| groups.iter().map(|group| !set.contains(group)).collect())
                    .collect_vec(),
            ),
            _ => None,
        };

        let firsts: Option<Vec<_>> = calls.iter().map(first_value).collect();
        if let Some(values) = firsts.filter(|values| !values.is_empty() && !keys.is_empty())
            && left_out.is_none()
            && self.environment.rules_are_on()
        {
            return Ok(self.first_row_of_groups(lowered, keys, values));
        }

        let calls_any = |test: &dyn Fn(&str) -> bool| {
            calls
                .iter()
                .any(|call| matches!(call, Expr::AggregateFunction(call) if test(call.func.name())))
        };
        if calls_any(&|name| name == "group_first")
            || (calls_any(&functions::depends_on_order) && !lowered.sort_keys().is_empty())
        {
            // With each group's rows together, the aggregate streams and so never spills out of order.
            let together = keys.iter().filter(|_| left_out.is_none()).cloned().map(Key::ascending);
            let keys = together.chain(lowered.visible_order()).collect();
            lowered.node.push(Op::Sort { keys, limit: None });
        } else {
            self.forget_order(&mut lowered, "no aggregate depends on it");
            if left_out.is_none() && self.environment.rules_are_on() {
                let results = aggregate.schema.fields().iter().tail(calls.len());
                let types = results.map(|result| result.data_type()).collect_vec();
                self.group_distinct_values(&mut lowered.node, &mut keys, &mut calls, &types)?;
            }
        }

        let groups = keys.iter().map(|key| (self.name(key), column(key))).collect_vec();
        let sets = left_out.map(|sets| (sets, self.name("grouping set")));
        let calls = calls
            .into_iter()
            .map(|call| (self.name(&explain::abridged(&call)), call))
            .collect_vec();
        let position = groups
            .iter()
            .map(|(name, _)| name)
            .chain(sets.iter().map(|(_, id)| id))
            .cloned()
            .collect_vec();
        let columns = position.iter().chain(calls.iter().map(|(name, _)| name)).cloned().collect();
        lowered.node.push(Op::Aggregate(Aggregate { groups, sets, calls }));
        Ok(Lowered { node: lowered.node, columns, position, arrangement: None })
    }

    fn first_row_of_groups(
        &mut self,
        mut lowered: Lowered,
        keys: Vec<Name>,
        values: Vec<Expr>,
    ) -> Lowered {
        let columns = [keys.clone(), self.compute(&mut lowered.node, values)].concat();
        let order =
            lowered.sort_keys().iter().filter(|key| !keys.contains(&key.name)).cloned().collect();
        let frame =
            Frame { partition: keys.clone(), order, ties: lowered.position_keys().collect() };
        self.forget_order(
            &mut lowered,
            "group_first needs only each key's first row, which is found by hashing",
        );
        lowered.node.push(Op::FirstRows(FirstRows {
            frame,
            ranking: Ranking::RowNumber,
            limit: 1,
            rank: self.name("rank"),
        }));
        Lowered { node: lowered.node, columns, position: keys, arrangement: None }
    }
}

/// The argument of a plain call of `group_first`.
fn first_value(call: &Expr) -> Option<Expr> {
    match call {
        Expr::AggregateFunction(AggregateFunction { func, params })
            if func.name() == "group_first" && params.filter.is_none() =>
        {
            params.args.first().cloned()
        }
        _ => None,
    }
}
