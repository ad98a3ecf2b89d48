//! `count(DISTINCT v)` as a GROUP BY on `v` too, and then a plain count. That runs on every core and
//! can spill, which one set of values for each group cannot.
//!
//! Each such value has a grouping set of its own, and the other calls share one more.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::functions_aggregate::expr_fn::{max, sum};
use datafusion::logical_expr::{self as logical, Expr, ExprFunctionExt, lit};
use itertools::Itertools;

use super::Lowering;
use crate::error::Result;
use crate::functions::ignores_repeats;
use crate::plan::explain;
use crate::plan::nodes::column;
use crate::plan::tree::{Aggregate, Name, Node, Op};

/// A grouping set's number has a bit for each key.
const MOST_KEYS: usize = u64::BITS as usize;

impl Lowering<'_> {
    /// Puts the first grouping on `node`, and leaves the second in `keys` and `calls`, whose
    /// results have `types`.
    pub(super) fn group_distinct_values(
        &mut self,
        node: &mut Node,
        keys: &mut Vec<Name>,
        calls: &mut [Expr],
        types: &[&DataType],
    ) -> Result<()> {
        let is_distinct =
            |call: &&Expr| matches!(call, Expr::AggregateFunction(call) if call.params.distinct);
        let counted = calls.iter().filter(is_distinct).filter_map(value_of);
        let values = counted.unique().cloned().collect_vec();
        let value_at = |call: &Expr| {
            let value = value_of(call).filter(|_| ignores_repeats(call))?;
            values.iter().position(|other| other == value)
        };
        let passes_on =
            |(call, ty): (&Expr, &&DataType)| value_at(call).is_some() || !ty.is_nested();
        let key_count = keys.len() + values.len();
        if values.is_empty() || key_count > MOST_KEYS || !calls.iter().zip(types).all(passes_on) {
            return Ok(());
        }

        let inputs = keys.iter().map(|key| column(key)).chain(values.iter().cloned());
        let groups = inputs.map(|it| (self.name(&explain::abridged(&it)), it)).collect_vec();
        let id = self.name("grouping set");
        let without_values = ScalarValue::from(u64::MAX >> (MOST_KEYS - values.len()))
            .cast_to(&logical::Aggregate::grouping_id_type(key_count, 0))?;
        let mut others = Vec::new();
        for (call, ty) in calls.iter_mut().zip(types) {
            match (value_at(call), &mut *call) {
                // The value is NULL in every other set.
                (Some(at), Expr::AggregateFunction(call)) => {
                    call.params.args = vec![column(&groups[keys.len() + at].0)];
                    call.params.distinct = false;
                }
                _ => {
                    let name = self.name(&explain::abridged(call));
                    // Each group has one such result. DataFusion's `max` would miss an infinity.
                    let only =
                        if ty.is_floating() { sum(column(&name)) } else { max(column(&name)) };
                    let only = only.filter(column(&id).eq(lit(without_values.clone()))).build()?;
                    others.push((name, std::mem::replace(call, only)));
                }
            }
        }
        let left_out = |kept| (0..key_count).map(|at| at >= keys.len() && at != kept).collect();
        let last = key_count + usize::from(!others.is_empty());
        let sets = (keys.len()..last).map(left_out).collect_vec();
        *keys = groups[..keys.len()].iter().map(|(name, _)| name.clone()).collect();
        let sets = (sets.len() > 1).then_some((sets, id));
        node.push(Op::Aggregate(Aggregate { groups, sets, calls: others }));
        Ok(())
    }
}

/// The one argument of a call that has no FILTER, unless it is a constant.
fn value_of(call: &Expr) -> Option<&Expr> {
    let Expr::AggregateFunction(call) = call else { return None };
    let [value] = call.params.args.as_slice() else { return None };
    (call.params.filter.is_none() && value.as_literal().is_none()).then_some(value)
}
