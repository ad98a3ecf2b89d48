//! ORDER BY, SORT BY and DISTRIBUTE BY, and the consumers that can observe them.

use arrow::compute::SortOptions;
use datafusion::logical_expr::LogicalPlan;
use itertools::Itertools;

use super::{Lowered, Lowering};
use crate::error::Result;
use crate::exec::Script;
use crate::functions;
use crate::plan::explain;
use crate::plan::nodes::HiveNode;
use crate::plan::tree::{Frame, Key, Name, Op};
use crate::types::{Column, HashVersion, Type};

/// Hive's defaults for `hive.exec.reducers.bytes.per.reducer` and `hive.exec.reducers.max`.
const BYTES_PER_REDUCER: u64 = 256_000_000;
const MAX_REDUCERS: u64 = 1009;

/// How the statement says that rows are arranged. No work has been done for it, unless `is_sorted`.
#[derive(Clone, Debug)]
pub(super) struct Arrangement {
    pub distribute: Vec<Column>,
    pub sort: Vec<Key>,
    pub reducers: u32,
    /// Whether the rows are already one stream in this order.
    pub is_sorted: bool,
    /// Whether rows that tie must keep their positions.
    pub is_stable: bool,
    /// Whether it comes from below a join or a window. Then only functions of order observe it.
    pub is_inherited: bool,
    /// The clause, for EXPLAIN. Empty if no work is left to avoid.
    clause: String,
}

impl Arrangement {
    /// The order that rows keep through a join or a window, if there is any.
    pub fn inherited(sort: Vec<Key>) -> Option<Self> {
        let (distribute, clause) = (Vec::new(), String::new());
        let arrangement = Self {
            distribute,
            sort,
            reducers: 1,
            is_sorted: false,
            is_stable: false,
            is_inherited: true,
            clause,
        };
        Some(arrangement).filter(|arrangement| !arrangement.sort.is_empty())
    }

    /// The order of a union, which `sort` gives, if any of its branches is arranged.
    pub fn of_union(branches: &[&Self], sort: Vec<Key>) -> Option<Self> {
        let pending = branches.iter().filter(|it| !it.is_sorted && !it.clause.is_empty());
        let union = Self {
            is_stable: true,
            is_inherited: branches.iter().all(|it| it.is_inherited || it.sort.is_empty()),
            clause: pending.map(|it| &it.clause).join(" and "),
            ..Self::inherited(sort)?
        };
        (!branches.is_empty()).then_some(union)
    }

    pub fn on_one_reducer(self) -> Self {
        Self { distribute: Vec::new(), reducers: 1, ..self }
    }

    /// Whether rows with equal `keys` are together, so that counting them is `row_number()`.
    fn keeps_together(&self, keys: &[Name]) -> bool {
        let leading = self.sort.iter().map(|key| &key.name).unique().take(keys.len());
        leading.sorted().eq(keys.iter().sorted())
            && (self.reducers == 1
                || self.distribute.iter().all(|column| keys.contains(&column.name)))
    }
}

impl Lowering<'_> {
    pub(super) fn arrange(
        &mut self,
        node: &HiveNode,
        types: &[Type],
        sort: &[SortOptions],
        global: bool,
    ) -> Result<Lowered> {
        let (mut lowered, keys) = self.lower_with(&node.inputs[0], &node.expressions)?;
        self.forget_order(&mut lowered, "the rows are arranged again above");
        let mut names = self.compute(&mut lowered.node, keys).into_iter();
        let distribute = types
            .iter()
            .zip(names.by_ref())
            .map(|(ty, name)| Column::new(name, ty.clone()))
            .collect_vec();
        let sort = names.zip(sort).map(|(name, &options)| Key { name, options }).collect_vec();
        let clauses = [
            ("DISTRIBUTE BY", distribute.iter().map(|column| &column.name).join(", ")),
            (if global { "ORDER BY" } else { "SORT BY" }, explain::keys(&sort)),
        ];
        let clause = clauses
            .iter()
            .filter(|(_, keys)| !keys.is_empty())
            .map(|(words, keys)| format!("{words} {keys}"))
            .join(" ");
        let reducers = if global { 1 } else { self.reducer_count(lowered.node.input_bytes())? };
        lowered.arrangement = Some(Arrangement {
            distribute,
            sort,
            reducers,
            is_sorted: false,
            is_stable: false,
            is_inherited: false,
            clause,
        });
        Ok(lowered)
    }

    /// The number of reducers that the user has asked for.
    pub(super) fn fixed_reducers(&self) -> Result<Option<u32>> {
        let count = self.environment.settings.number::<i32>("mapred.reduce.tasks")?;
        Ok(count.filter(|&count| count > 0).map(i32::cast_unsigned))
    }

    /// As Hive's `Utilities.estimateReducers`.
    fn reducer_count(&self, input_bytes: u64) -> Result<u32> {
        let settings = &self.environment.settings;
        let each =
            settings.number("hive.exec.reducers.bytes.per.reducer")?.unwrap_or(BYTES_PER_REDUCER);
        let most = settings.number("hive.exec.reducers.max")?.unwrap_or(MAX_REDUCERS);
        let estimate = input_bytes.div_ceil(each.max(1)).min(most).max(1);
        Ok(self.fixed_reducers()?.unwrap_or(u32::try_from(estimate).unwrap_or(u32::MAX)))
    }

    /// Drops the arrangement of rows whose consumer cannot observe it.
    pub(super) fn forget_order(&mut self, lowered: &mut Lowered, reason: &str) {
        if let Some(arrangement) = lowered
            .arrangement
            .take()
            .filter(|arrangement| !arrangement.is_sorted && !arrangement.clause.is_empty())
        {
            self.avoided.push(format!("{}: {reason}", arrangement.clause));
        }
    }

    /// Adds a column that says which of `count` reducers or buckets `keys` send a row to.
    pub(super) fn hash_column(
        &mut self,
        lowered: &mut Lowered,
        keys: &[Column],
        version: HashVersion,
        count: u32,
    ) -> Name {
        let number =
            functions::bucket(keys.iter().map(Column::reference).collect(), version, count);
        let name =
            self.name(&format!("hash({}) % {count}", keys.iter().map(|key| &key.name).join(", ")));
        lowered.node.push(Op::Compute(vec![(name.clone(), number.expr)]));
        name
    }

    /// Adds each row's reducer, unless DISTRIBUTE BY leaves no choice.
    pub(super) fn reducer_column(&mut self, lowered: &mut Lowered) -> Option<Name> {
        let Arrangement { distribute, reducers, .. } = lowered.arrangement.clone()?;
        (reducers > 1 && !distribute.is_empty())
            .then(|| self.hash_column(lowered, &distribute, HashVersion::V1, reducers))
    }

    /// The keys that a sort for the arrangement needs within one reducer.
    pub(super) fn pending_sort(&self, lowered: &Lowered) -> Vec<Key> {
        match &lowered.arrangement {
            Some(arrangement)
                if arrangement.is_sorted
                    || arrangement.is_inherited
                    || arrangement.sort.is_empty() =>
            {
                Vec::new()
            }
            Some(arrangement) if arrangement.is_stable => lowered.visible_order(),
            _ => lowered.sort_keys().to_vec(),
        }
    }

    /// Puts the rows in the order that a client sees in Hive: reducer after reducer, each sorted.
    pub(super) fn sort_for_reader(
        &mut self,
        lowered: &mut Lowered,
        limit: Option<usize>,
    ) -> Result<()> {
        if lowered.arrangement.as_ref().is_some_and(|arrangement| arrangement.is_sorted) {
            return Ok(());
        }
        let keys = match self.reducer_column(lowered) {
            Some(reducer) => [vec![Key::ascending(reducer)], lowered.visible_order()].concat(),
            None => self.pending_sort(lowered),
        };
        if !keys.is_empty() {
            lowered.node.push(Op::Sort { keys, limit });
        } else if lowered.node.plain_scan().is_some_and(|scan| scan.conditions.is_empty())
            && !lowered.node.any(&|op| {
                matches!(op, Op::Filter(_)) || (limit.is_none() && matches!(op, Op::Compute(_)))
            })
        {
            // Hive fetches such rows in the order of their files, and one thread outruns any client.
            lowered.node.push(Op::Sequential);
        }
        lowered.arrangement.iter_mut().for_each(|arrangement| arrangement.is_sorted = true);
        Ok(())
    }

    /// `row_number(keys)` sees each reducer's rows in turn.
    pub(super) fn counter(&mut self, node: &HiveNode) -> Result<Lowered> {
        let (mut lowered, keys) = self.lower_with(&node.inputs[0], &node.expressions)?;
        let mut keys = self.compute(&mut lowered.node, keys).into_iter().unique().collect_vec();
        let frame = lowered
            .arrangement
            .as_ref()
            .filter(|arrangement| arrangement.keeps_together(&keys))
            .map(|arrangement| Frame {
                partition: keys.clone(),
                order: arrangement
                    .sort
                    .iter()
                    .filter(|key| !keys.contains(&key.name))
                    .cloned()
                    .collect(),
                ties: lowered.position_keys().collect(),
            });
        let reducer = self.reducer_column(&mut lowered);
        let mut sort = reducer
            .iter()
            .cloned()
            .map(Key::ascending)
            .chain(lowered.visible_order())
            .collect_vec();
        if sort.len() == 1 && lowered.node.plain_scan().is_some() {
            sort.clear();
            lowered.node.push(Op::Sequential);
        }
        keys.extend(reducer);
        let count = self.name("row_number");
        lowered.columns.push(count.clone());
        lowered.node.push(Op::Counter { sort, keys, count, frame });
        lowered.arrangement.iter_mut().for_each(|arrangement| arrangement.is_sorted = true);
        Ok(lowered)
    }

    /// TRANSFORM gets each reducer's rows in a process of their own.
    pub(super) fn transform(&mut self, input: &LogicalPlan, script: &Script) -> Result<Lowered> {
        let mut lowered = self.lower(input)?;
        let reducer = self.reducer_column(&mut lowered);
        let sort = if lowered.arrangement.is_some() { lowered.visible_order() } else { Vec::new() };
        let output = script
            .output
            .iter()
            .map(|column| Column::new(self.name(&column.name), column.ty.clone()))
            .collect_vec();
        let names = output.iter().map(|column| column.name.clone()).collect();
        let script = Script { output, ..script.clone() };
        lowered.node.push(Op::Script { script, columns: lowered.columns, reducer, sort });
        Ok(self.numbered(lowered.node, names))
    }
}
