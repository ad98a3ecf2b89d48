//! Plans with several consumers. Each is lowered once, under the OR of its consumers' filters, so
//! that a multi-insert still prunes partitions.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::utils::{conjunction, disjunction, split_conjunction};
use datafusion::logical_expr::{Expr, Filter, LogicalPlan, Projection};
use itertools::Itertools;

use super::{Lowered, Lowering, Scope};
use crate::error;
use crate::error::Result;
use crate::plan::joins::plan_joins;
use crate::plan::nodes::{HiveNode, Kind, Shared};
use crate::plan::shape::Types;
use crate::plan::tree::{Name, Node, Op, Replay, ReplayedColumn};

pub(super) struct SharedPlan {
    plan: Shared,
    pub lowered: Lowered,
    types: Types,
}

impl Lowering<'_> {
    /// Lowers the shared plans that `plan` refers to.
    pub(super) fn lower_shared(&mut self, plan: &LogicalPlan) -> Result<()> {
        let mut uses: Vec<(Shared, Vec<Vec<Expr>>)> = Vec::new();
        plan.apply(|node| {
            let (input, conditions) = match node {
                LogicalPlan::Filter(filter) => {
                    (&*filter.input, split_conjunction(&filter.predicate))
                }
                _ => (node, Vec::new()),
            };
            let Some(shared) = replayed(input) else {
                return Ok(TreeNodeRecursion::Continue);
            };
            let names =
                shared.0.schema().fields().iter().map(|field| field.name().clone()).collect_vec();
            let stable = conditions.into_iter().filter(|condition| !condition.is_volatile());
            let conditions = Scope::new([(input, names.as_slice())]).rewrite_all(stable)?;
            match uses.iter_mut().find(|(other, _)| Arc::ptr_eq(&other.0, &shared.0)) {
                Some((_, filters)) => filters.push(conditions),
                None => uses.push((shared.clone(), vec![conditions])),
            }
            Ok(TreeNodeRecursion::Jump)
        })?;
        for (shared, filters) in uses {
            let source = match conjunction(implied_by_all(&filters)) {
                Some(condition) => {
                    LogicalPlan::Filter(Filter::try_new(condition, shared.0.clone())?)
                }
                None => LogicalPlan::clone(&shared.0),
            };
            let mut lowered = self.statement(source)?;
            plan_joins(&mut lowered.node, self.environment)?;
            self.shared.push(SharedPlan { plan: shared, types: lowered.node.types()?, lowered });
        }
        Ok(())
    }

    pub(super) fn replay(&mut self, shared: &Shared) -> Result<Lowered> {
        // A plan that is shared again inside another was lowered last for the consumer at hand.
        let number = self.shared.iter().rposition(|other| Arc::ptr_eq(&other.plan.0, &shared.0));
        let number = number.ok_or_else(|| error!(Internal, "a shared plan was not lowered"))?;
        let source = &self.shared[number].lowered;
        let (rows, bytes) = (source.node.rows(), source.node.input_bytes());
        let (mut columns, mut position, mut arrangement) =
            (source.columns.clone(), source.position.clone(), source.arrangement.clone());

        let mut renamed: HashMap<Name, Name> = HashMap::new();
        let arranged = arrangement.iter_mut().flat_map(|arrangement| {
            let distribute = arrangement.distribute.iter_mut().map(|column| &mut column.name);
            distribute.chain(arrangement.sort.iter_mut().map(|key| &mut key.name))
        });
        for name in columns.iter_mut().chain(&mut position).chain(arranged) {
            *name = renamed.entry(name.clone()).or_insert_with(|| self.name(name)).clone();
        }
        let SharedPlan { lowered, types, .. } = &self.shared[number];
        let replayed = renamed.into_iter().sorted().map(|(source, name)| {
            Ok(ReplayedColumn { name, data_type: types.of(&source)?, source })
        });
        let is_parallel = lowered.node.is_divided(&|leaf| match leaf {
            Op::Scan(scan) => scan.listing.threads > 1,
            Op::Replay(replay) => replay.is_parallel,
            _ => false,
        });
        let node = Node::leaf(Op::Replay(Replay {
            shared: number,
            columns: replayed.collect::<Result<_>>()?,
            is_parallel,
            is_spread: false,
            rows,
            bytes,
        }));
        Ok(Lowered { node, columns, position, arrangement })
    }
}

/// Puts each shared plan that has only one consumer in its place, where filters can reach into it.
pub(super) fn inline_unshared(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut uses = Vec::new();
    plan.apply(|node| {
        uses.extend(replayed(node).map(|shared| Arc::as_ptr(&shared.0)));
        Ok(TreeNodeRecursion::Continue)
    })?;
    let uses = uses.into_iter().counts();
    if !uses.values().contains(&1) {
        return Ok(plan);
    }
    let inlined = plan.transform_up(|node| {
        let Some(shared) = replayed(&node).filter(|shared| uses[&Arc::as_ptr(&shared.0)] == 1)
        else {
            return Ok(Transformed::no(node));
        };
        let columns = shared.0.schema().columns().into_iter().zip(node.schema().fields());
        let renamed =
            columns.map(|(column, field)| Expr::Column(column).alias(field.name())).collect();
        Ok(Transformed::yes(LogicalPlan::Projection(Projection::try_new(
            renamed,
            shared.0.clone(),
        )?)))
    });
    inline_unshared(inlined?.data)
}

fn replayed(plan: &LogicalPlan) -> Option<&Shared> {
    match &*HiveNode::of(plan)?.kind {
        Kind::Replay(shared) => Some(shared),
        _ => None,
    }
}

/// Conditions that hold wherever any one of `filters` does. There is one for each column that all
/// filters restrict, since a condition on partition keys alone is what prunes.
fn implied_by_all(filters: &[Vec<Expr>]) -> Vec<Expr> {
    let columns = filters.iter().take(1).flatten().flat_map(Expr::column_refs).unique();
    let on_column = |column| {
        let is_on = |condition: &&Expr| condition.column_refs().into_iter().eq([column]);
        let each =
            filters.iter().map(|conditions| conjunction(conditions.iter().filter(is_on).cloned()));
        disjunction(each.collect::<Option<Vec<_>>>()?)
    };
    columns.filter_map(on_column).collect()
}
