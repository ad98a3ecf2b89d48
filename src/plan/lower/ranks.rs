//! Windows, and the filters on a rank that spare them their sort.

use arrow::compute::SortOptions;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{self as logical, BinaryExpr, Expr, Operator};
use itertools::Itertools;

use super::order::Arrangement;
use super::{Lowered, Lowering};
use crate::error::Result;
use crate::exec::Ranking;
use crate::plan::explain;
use crate::plan::nodes::column;
use crate::plan::tree::{FirstRows, Frame, Key, Name, Node, Op};

/// To keep more rows of each key than this is to keep most rows, and sorting does that as well.
const MOST_ROWS_PER_KEY: u64 = 100_000;

impl Lowering<'_> {
    pub(super) fn window(&mut self, window: &logical::Window) -> Result<Lowered> {
        let (mut lowered, calls) = self.lower_with(&window.input, &window.window_expr)?;
        let names = self.with_windows(&mut lowered, calls);
        lowered.columns.extend(names);
        Ok(lowered)
    }

    /// Gives each expression a column. The optimizer moves a window call that comes twice into a
    /// projection, and leaves columns in its place, so either node may hold either kind.
    pub(super) fn with_windows(&mut self, lowered: &mut Lowered, exprs: Vec<Expr>) -> Vec<Name> {
        if !exprs.iter().any(|expr| matches!(expr, Expr::WindowFunction(_))) {
            return self.compute(&mut lowered.node, exprs);
        }
        let (ties, mut sort) = (lowered.visible_order(), lowered.sort_keys().to_vec());
        self.forget_order(
            lowered,
            "the window sorts the rows itself, and it only settles ties there",
        );
        let mut frames: Vec<Vec<(Name, WindowFunction)>> = Vec::new();
        let mut names = Vec::new();
        for expr in exprs {
            let Expr::WindowFunction(call) = expr else {
                names.extend(self.compute(&mut lowered.node, [expr]));
                continue;
            };
            let name = self.name(call.fun.name());
            names.push(name.clone());
            let is_alike = |calls: &&mut Vec<(Name, WindowFunction)>| {
                let (mine, theirs) = (&call.params, &calls[0].1.params);
                mine.partition_by == theirs.partition_by && mine.order_by == theirs.order_by
            };
            match frames.iter_mut().find(is_alike) {
                Some(calls) => calls.push((name, *call)),
                None => frames.push(vec![(name, *call)]),
            }
        }
        for calls in frames {
            let logical::expr::WindowFunctionParams { partition_by, order_by, .. } =
                calls[0].1.params.clone();
            let partition =
                self.compute(&mut lowered.node, partition_by).into_iter().unique().collect_vec();
            let sorted =
                self.compute(&mut lowered.node, order_by.iter().map(|sort| sort.expr.clone()));
            let order_by = order_by
                .iter()
                .zip(&sorted)
                .map(|(sort, name)| sort.with_expr(column(name)))
                .collect_vec();
            let order = sorted.into_iter().zip(&order_by).map(|(name, sort)| Key {
                name,
                options: SortOptions::new(!sort.asc, sort.nulls_first),
            });
            let calls = calls.into_iter().map(|(name, mut call)| {
                call.params.partition_by = partition.iter().map(|name| column(name)).collect();
                call.params.order_by = order_by.clone();
                (name, Expr::from(call))
            });
            let calls = calls.collect();
            let frame = Frame { partition, order: order.collect(), ties: ties.clone() };
            sort.splice(..0, frame.order.iter().cloned());
            lowered.node.push(Op::Window { frame, calls });
        }
        lowered.arrangement = Arrangement::inherited(sort);
        names
    }

    /// If a condition bounds the rank that `lowered` ends with, finds the rows within the bound by
    /// hashing. A condition that says no more than that is taken out.
    pub(super) fn limit_ranks(
        &mut self,
        lowered: &mut Lowered,
        conditions: &mut Vec<Expr>,
    ) -> Result<()> {
        let mut node: &mut Node = &mut lowered.node;
        while matches!(node.op, Op::Compute(_)) {
            node = &mut node.inputs[0];
        }
        let Some((frame, ranking, rank)) =
            ranking_of(&node.op).filter(|_| self.environment.rules_are_on())
        else {
            return Ok(());
        };
        let bounds = conditions
            .iter()
            .enumerate()
            .filter_map(|(at, condition)| Some((upper_bound(condition, &rank)?, at)));
        let Some(((limit, is_exact), at)) =
            bounds.min().filter(|((limit, _), _)| (1..=MOST_ROWS_PER_KEY).contains(limit))
        else {
            return Ok(());
        };
        if is_exact {
            conditions.remove(at);
        }
        let was_counter = matches!(node.op, Op::Counter { .. });
        let sort = frame
            .partition
            .iter()
            .cloned()
            .map(Key::ascending)
            .chain(frame.order.iter().cloned())
            .collect_vec();
        node.op = Op::FirstRows(FirstRows { frame, ranking, limit, rank });
        const REASON: &str = "only each key's first rows are wanted, and they are found by hashing";
        if !was_counter {
            self.avoided.push(format!("the window's sort by {}: {REASON}", explain::keys(&sort)));
            return Ok(());
        }
        if let Some(arrangement) = &mut lowered.arrangement {
            (arrangement.is_sorted, arrangement.is_stable) = (false, true);
        }
        // Whoever fixes the number of reducers cares about the files, so the winners are arranged.
        if self.fixed_reducers()?.is_none() {
            self.forget_order(lowered, REASON);
        }
        Ok(())
    }
}

/// What `op` ranks rows by, how, and in which column, if it does nothing else.
fn ranking_of(op: &Op) -> Option<(Frame, Ranking, Name)> {
    match op {
        Op::Counter { frame, count, .. } => {
            Some((frame.clone()?, Ranking::RowNumber, count.clone()))
        }
        Op::Window { frame, calls } => {
            let [(name, Expr::WindowFunction(call))] = calls.as_slice() else { return None };
            Some((frame.clone(), Ranking::named(call.fun.name())?, name.clone()))
        }
        _ => None,
    }
}

/// The highest rank that can pass `condition`, and whether every lower one does.
fn upper_bound(condition: &Expr, rank: &str) -> Option<(u64, bool)> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else { return None };
    let (op, bound) = match (is_rank(left, rank), is_rank(right, rank)) {
        (true, _) => (*op, right),
        (_, true) => (op.swap()?, left),
        _ => return None,
    };
    let bound = bound.as_literal().filter(|bound| bound.data_type().is_integer())?;
    let ScalarValue::UInt64(Some(bound)) =
        bound.cast_to(&arrow::datatypes::DataType::UInt64).ok()?
    else {
        return None;
    };
    match op {
        Operator::Eq => Some((bound, bound == 1)),
        Operator::LtEq => Some((bound, true)),
        Operator::Lt => Some((bound.checked_sub(1)?, true)),
        _ => None,
    }
}

fn is_rank(expr: &Expr, rank: &str) -> bool {
    match expr {
        Expr::Column(column) => column.name == rank,
        Expr::Cast(cast) => is_rank(&cast.expr, rank),
        _ => false,
    }
}
