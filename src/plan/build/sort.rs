//! Sorts, and the operators that read sorted rows.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{ExecutionPlan, InputOrderMode};
use datafusion::physical_planner::create_window_expr_with_name;
use itertools::Itertools;

use super::{Boundary, Builder, Compiler, Step, with};
use crate::error::Result;
use crate::exec::{CounterExec, Operator};
use crate::plan::explain;
use crate::plan::tree::{Definition, Frame, Key, Name, Names, Node, referenced};

impl Builder<'_> {
    /// The rows of `node`, with equal `together` next to each other and in the order of `keys`.
    /// With nothing in `together`, that is one partition.
    pub(super) fn sorted(
        &mut self,
        node: &Node,
        needed: &Names,
        together: &[Name],
        keys: &[Key],
        limit: Option<usize>,
    ) -> Result<Step> {
        let keys = together.iter().cloned().map(Key::ascending).chain(keys.iter().cloned());
        let keys = keys.unique_by(|key| key.name.clone()).collect_vec();
        let mut step = self.exactly(node, &with(needed, keys.iter().map(|key| &key.name)))?;
        let order =
            keys.iter().map(|key| Ok(PhysicalSortExpr::new(step.column(&key.name)?, key.options)));
        let Some(order) = LexOrdering::new(order.collect::<Result<Vec<_>>>()?) else {
            return Ok(step.gathered());
        };
        if !together.is_empty() {
            step = step.grouped_by(together, self.threads)?;
        }
        let sort = SortExec::new(order.clone(), step.exec.clone())
            .with_preserve_partitioning(true)
            .with_fetch(limit);
        let kept = limit.map(|limit| format!(", keeping the first {limit}")).unwrap_or_default();
        step = step.then(Arc::new(sort)).saying(format!("Sort by {}{kept}", explain::keys(&keys)));
        if together.is_empty() && step.partitions() > 1 {
            let merge = SortPreservingMergeExec::new(order, step.exec.clone()).with_fetch(limit);
            step = step
                .then(Arc::new(merge))
                .saying("Merge the sorted runs")
                .starting(Boundary::Reducers);
        }
        Ok(step)
    }

    pub(super) fn window(
        &mut self,
        frame: &Frame,
        calls: &[&Definition],
        input: &Node,
        needed: &Names,
    ) -> Result<Step> {
        if calls.is_empty() {
            return self.build(input, needed);
        }
        let needed = with(needed, referenced(calls.iter().map(|(_, call)| call)));
        let keys = [frame.order.as_slice(), &frame.ties].concat();
        let step = self.sorted(input, &needed, &frame.partition, &keys, None)?;
        let Compiler { schema, properties, context } = Compiler::new(&step.schema())?;
        let functions: Vec<_> = calls
            .iter()
            .map(|(name, call)| {
                create_window_expr_with_name(call, name, &schema, &properties, &context)
            })
            .try_collect()?;
        let (input, is_spread) = (step.exec.clone(), step.partitions() > 1);
        let exec: Arc<dyn ExecutionPlan> =
            if functions.iter().all(|function| function.uses_bounded_memory()) {
                Arc::new(BoundedWindowAggExec::try_new(
                    functions,
                    input,
                    InputOrderMode::Sorted,
                    is_spread,
                )?)
            } else {
                Arc::new(WindowAggExec::try_new(functions, input, is_spread)?)
            };
        Ok(step
            .then(exec)
            .saying(format!("Window: {}", calls.iter().map(|(name, _)| name).join(", "))))
    }

    pub(super) fn counter(
        &mut self,
        sort: &[Key],
        keys: &[Name],
        count: &Name,
        input: &Node,
        needed: &Names,
    ) -> Result<Step> {
        let step = self.sorted(input, &with(needed, keys), &[], sort, None)?;
        let exec = CounterExec { keys: step.indices(keys)? }.plan_adding(
            step.exec.clone(),
            count,
            DataType::UInt64,
        );
        Ok(step.then(exec).saying(format!(
            "Count rows, starting again when any of ({}) changes",
            keys.join(", ")
        )))
    }
}
