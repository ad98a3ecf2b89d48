//! Sorts, and the counter that reads sorted rows.

use std::sync::Arc;

use arrow::datatypes::{DataType, Schema};
use datafusion::physical_expr::expressions::col;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalSortExpr};
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use itertools::Itertools;

use super::{Boundary, Builder, Step, with};
use crate::error::Result;
use crate::exec::{CounterExec, Operator, RangeSortExec, SortKeyExec};
use crate::plan::explain;
use crate::plan::tree::{Key, Name, Names, Node, Op};

impl Builder<'_> {
    /// The rows of `node`, with equal `together` next to each other and in the order of `keys`.
    /// With nothing in `together`, that is one partition.
    pub(super) fn sorted(
        &mut self,
        node: &Node,
        needed: &Names,
        together: &[Name],
        keys: &[Key],
    ) -> Result<Step> {
        let keys = unique(together.iter().cloned().map(Key::ascending).chain(keys.iter().cloned()));
        let with_keys = with(needed, keys.iter().map(|key| &key.name));
        let step = self.exactly(node, &with_keys)?;
        if !together.is_empty() || keys.is_empty() || !step.is_spread() {
            return self.sort(self.keyed(step, together)?, needed, together.len(), &keys);
        }
        let step = self.collected(self.sort(step, &with_keys, 0, &keys)?);
        merged(step, &keys)?.extended(needed, &[])
    }

    /// The rows of `node`, on the workers that `place` sends them to. If `node` is a sort, each
    /// worker sorts only its own.
    pub(super) fn placed(
        &mut self,
        node: &Node,
        needed: &Names,
        place: impl FnOnce(&Self, Step) -> Result<Step>,
    ) -> Result<Step> {
        let Op::Sort { keys, limit: None } = &node.op else {
            let step = self.exactly(node, needed)?;
            return place(self, step);
        };
        let step = self.exactly(&node.inputs[0], &with(needed, keys.iter().map(|it| &it.name)))?;
        self.sort(place(self, step)?, needed, 0, &unique(keys.iter().cloned()))
    }

    /// Sorts the rows on each worker. The first `together` of the `keys` make a group.
    fn sort(&self, step: Step, needed: &Names, together: usize, keys: &[Key]) -> Result<Step> {
        if keys.is_empty() {
            return Ok(step.gathered());
        }
        let text = format!("Sort by {}", explain::keys(keys));
        let columns = step.sort_columns(keys)?;
        let carried = step.indices_among(needed);
        let schema = Arc::new(step.schema().project(&carried)?);
        let threads = if step.partitions() > 1 { self.threads } else { 1 };
        let operator =
            RangeSortExec::new(&columns, together, carried, &step.schema(), self.threads)?;
        let known = keys.iter().map_while(|key| sort_expr(key, &schema).ok()).collect_vec();
        let promises = EquivalenceProperties::new_with_orderings(schema, [known]);
        let exec = operator.plan_with(
            Some(step.exec.clone()),
            promises,
            if together == 0 { 1 } else { threads },
        );
        let text =
            format!("{text}, merging ranges of keys on {}", explain::count(threads, "thread"));
        Ok(step.then(exec).saying(text).starting(Boundary::Reducers))
    }

    pub(super) fn counter(
        &mut self,
        sort: &[Key],
        keys: &[Name],
        count: &Name,
        input: &Node,
        needed: &Names,
    ) -> Result<Step> {
        let step = self.sorted(input, &with(needed, keys), &[], sort)?;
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

pub(super) fn unique(keys: impl Iterator<Item = Key>) -> Vec<Key> {
    keys.unique_by(|key| key.name.clone()).collect()
}

/// One stream from partitions that are each in the order of `keys`.
fn merged(step: Step, keys: &[Key]) -> Result<Step> {
    let key = Key::ascending("sort key".to_owned());
    let keyed = SortKeyExec(step.sort_columns(keys)?).plan_adding(
        step.exec.clone(),
        &key.name,
        DataType::LargeBinary,
    );
    let merge = SortPreservingMergeExec::new([sort_expr(&key, &keyed.schema())?].into(), keyed);
    Ok(step.then(Arc::new(merge)).saying("Merge the sorted rows").starting(Boundary::Reducers))
}

fn sort_expr(key: &Key, schema: &Schema) -> Result<PhysicalSortExpr> {
    Ok(PhysicalSortExpr::new(col(&key.name, schema)?, key.options))
}
