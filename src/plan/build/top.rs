//! ORDER BY with a small LIMIT.

use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::JoinType;
use itertools::Itertools;

use super::sort::unique;
use super::{Boundary, Builder, Step, with};
use crate::error::Result;
use crate::exec::{Cutoff, CutoffExec, FirstRowsExec, Kept, NumberExec, Operator, Ranking};
use crate::plan::explain;
use crate::plan::tree::{Key, Names, Node, Op};

/// The first rows are put in order on one thread and in memory, so a larger LIMIT takes a whole sort.
pub(super) const MOST_TOP_ROWS: usize = 50_000;

impl Builder<'_> {
    /// The first `limit` rows of `input` in the order of `keys`, as one partition.
    pub(super) fn top(
        &mut self,
        keys: &[Key],
        limit: usize,
        input: &Node,
        needed: &Names,
    ) -> Result<Step> {
        let keys = unique(keys.iter().cloned());
        let (first, with_keys) = (&keys[0], with(needed, keys.iter().map(|key| &key.name)));
        let cutoff = Arc::new(Cutoff::new(first.options, limit));
        let rules_are_on = self.environment.rules_are_on();
        if rules_are_on && can_drop_in_scan(input, &first.name) {
            self.cutoffs.insert(first.name.clone(), Arc::clone(&cutoff));
        }
        let mut step = self.exactly(input, &with_keys)?;
        let column = step.index(&first.name)?;
        if rules_are_on && Cutoff::takes(step.schema().field(column).data_type()) {
            let exec = CutoffExec { column, cutoff };
            let exec = exec.plan(Some(step.exec.clone()), step.schema(), step.partitions());
            step = step.then(exec);
        }
        if step.is_spread() {
            step = self.collected(first_rows(step, &keys, limit, &with_keys)?);
        }
        first_rows(step, &keys, limit, needed)
    }
}

/// The first rows of all partitions on one worker. Within a partition, the earlier row wins a tie.
fn first_rows(step: Step, keys: &[Key], limit: usize, needed: &Names) -> Result<Step> {
    let (carried, number) = (step.indices_among(needed), step.schema().fields().len());
    let numberer = NumberExec { worker: 0, workers: 1 };
    let numbered = numberer.plan_adding(step.exec.clone(), "number", DataType::UInt64);
    let kept = Kept {
        keys: Vec::new(),
        order: step.sort_columns(keys)?,
        ties: vec![(number, SortOptions::default())],
        ranking: Ranking::RowNumber,
        limit: limit as u64,
    };
    let fields = carried.iter().map(|&column| step.schema().field(column).clone());
    let fields =
        fields.chain([Field::new("place among the first", DataType::UInt64, false)]).collect_vec();
    let operator = FirstRowsExec::carrying(&kept, &numbered.schema(), carried)?;
    let exec = operator.plan(Some(numbered), Arc::new(Schema::new(fields)), 1);
    let text = format!("Sort by {}, keeping the first {limit}", explain::keys(keys));
    step.then(exec).saying(text).starting(Boundary::Reducers).extended(needed, &[])
}

/// Whether `name` is a column of a scan that can drop rows by it, and so remove from `node` only
/// the rows that have those values.
#[recursive::recursive]
fn can_drop_in_scan(node: &Node, name: &str) -> bool {
    let below = |input: usize| can_drop_in_scan(&node.inputs[input], name);
    match &node.op {
        Op::Scan(scan) => {
            let takes = |column: usize| Cutoff::takes(&scan.listing.columns[column].ty.storage());
            scan.listing.rows_per_split.is_none() && scan.data_column(name).is_some_and(takes)
        }
        op if op.is_volatile() => false,
        Op::Compute(_) | Op::Filter(_) => below(0),
        Op::Join(join) => {
            use JoinType::{Inner, Right, RightAnti, RightMark, RightSemi};
            matches!(join.kind, Inner | Right | RightSemi | RightAnti | RightMark) && below(1)
        }
        _ => false,
    }
}
