//! Moves a subquery's conditions on the outer row to its top, where a join can take them.
//!
//! ```text
//! EXISTS (SELECT 1 FROM b WHERE b.k = a.k)    a SEMI JOIN b ON b.k = a.k
//! (SELECT max(v) FROM b WHERE b.k = a.k)      a LEFT JOIN (SELECT k, max(v) FROM b GROUP BY k) ...
//! ```

use std::collections::HashMap;

use arrow::datatypes::FieldRef;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{
    Aggregate, BinaryExpr, Expr, FetchType, Join, JoinType, LogicalPlan, Operator, SkipType, ident,
    when,
};
use itertools::Itertools;

use super::Binder;
use super::relation::{aggregate, all_columns, extend, filter, join, limit, project};
use crate::error::Result;
use crate::plan::{self, Runs};
use crate::types::{Column, Type};

/// A plan that no longer reads the outer row, and the conditions that were taken out of it.
type Pulled = (LogicalPlan, Vec<Expr>);

fn reads(expr: &Expr, outer: &DFSchema) -> bool {
    let is_read = |expr: &Expr| {
        Ok(matches!(expr, Expr::OuterReferenceColumn(_, column) if outer.has_column(column)))
    };
    expr.exists(is_read).unwrap_or(true)
}

pub(super) fn is_correlated(plan: &LogicalPlan, outer: &DFSchema) -> bool {
    plan.exists(|node| Ok(node.expressions().iter().any(|expr| reads(expr, outer)))).unwrap_or(true)
}

/// The expression as it reads once it stands beside the outer row.
fn joined(expr: Expr, outer: &DFSchema) -> Result<Expr> {
    let rewritten = expr.transform(|expr| match expr {
        Expr::OuterReferenceColumn(_, column) if outer.has_column(&column) => {
            Ok(Transformed::yes(Expr::Column(column)))
        }
        other => Ok(Transformed::no(other)),
    });
    Ok(rewritten?.data)
}

fn all_joined(exprs: Vec<Expr>, outer: &DFSchema) -> Result<Vec<Expr>> {
    exprs.into_iter().map(|expr| joined(expr, outer)).collect()
}

fn substitute(expr: Expr, definitions: &HashMap<String, Expr>) -> Result<Expr> {
    let rewritten = expr.transform_up(|expr| match &expr {
        Expr::Column(column) if let Some(definition) = definitions.get(&column.name) => {
            Ok(Transformed::yes(definition.clone()))
        }
        _ => Ok(Transformed::no(expr)),
    });
    Ok(rewritten?.data)
}

/// `exprs`, and then the columns that `conditions` need besides.
fn carrying(exprs: &[Expr], conditions: &[Expr]) -> Vec<Expr> {
    let needed = conditions.iter().flat_map(Expr::column_refs).sorted().cloned().map(Expr::Column);
    exprs.iter().cloned().chain(needed).unique().collect()
}

impl Binder<'_> {
    /// The right side and the conditions of a join that tells whether `plan` has a row.
    pub fn decorrelate_existence(
        &mut self,
        plan: &LogicalPlan,
        outer: &DFSchema,
    ) -> Result<Option<Pulled>> {
        if !is_correlated(plan, outer) {
            return Ok(Some((limit(plan.clone(), None, Some(1)), Vec::new())));
        }
        match plan {
            LogicalPlan::Projection(projection) => {
                self.decorrelate_existence(&projection.input, outer)
            }
            LogicalPlan::Limit(limit)
                if matches!(
                    (limit.get_skip_type()?, limit.get_fetch_type()?),
                    (SkipType::Literal(0), FetchType::Literal(Some(1..)))
                ) =>
            {
                self.decorrelate_existence(&limit.input, outer)
            }
            _ => self
                .pull_up(plan, outer, false)?
                .map(|(plan, conditions)| Ok((plan, all_joined(conditions, outer)?)))
                .transpose(),
        }
    }

    /// For a value computed from aggregates: the right side and the conditions of a left join, and
    /// the value as it reads above that join.
    pub fn decorrelate_value(
        &mut self,
        plan: &LogicalPlan,
        outer: &DFSchema,
    ) -> Result<Option<(LogicalPlan, Vec<Expr>, Expr)>> {
        let (mut value, mut plan) = (all_columns(plan).remove(0), plan);
        while let LogicalPlan::Projection(projection) = plan {
            let names = projection.schema.fields().iter().map(|field| field.name().clone());
            value = substitute(
                value,
                &names.zip(projection.expr.iter().map(|expr| expr.clone().unalias())).collect(),
            )?;
            plan = &projection.input;
        }
        let LogicalPlan::Aggregate(whole) = plan else { return Ok(None) };
        let Some((groups, conditions)) = self.pull_through_aggregate(whole, outer, true)? else {
            return Ok(None);
        };

        // An outer row without a group gets what the aggregates give for no rows, such as a count of 0.
        let mut for_no_rows = HashMap::new();
        for (call, field) in whole.aggr_expr.iter().zip(whole.schema.fields()) {
            let Expr::AggregateFunction(call) = call.clone().unalias() else { return Ok(None) };
            let (column, empty) =
                (ident(field.name()), call.func.default_value(field.data_type())?);
            if !empty.is_null() {
                for_no_rows.insert(
                    field.name().clone(),
                    when(column.clone().is_null(), Expr::Literal(empty, None)).otherwise(column)?,
                );
            }
        }
        Ok(Some((
            groups,
            all_joined(conditions, outer)?,
            joined(substitute(value, &for_no_rows)?, outer)?,
        )))
    }

    /// `counted` tells whether it matters how often a row comes.
    #[recursive::recursive]
    fn pull_up(
        &mut self,
        plan: &LogicalPlan,
        outer: &DFSchema,
        counted: bool,
    ) -> Result<Option<Pulled>> {
        if !is_correlated(plan, outer) {
            return Ok(Some((plan.clone(), Vec::new())));
        }
        match plan {
            LogicalPlan::Filter(node) => {
                let Some((input, mut pulled)) = self.pull_up(&node.input, outer, counted)? else {
                    return Ok(None);
                };
                let mut own = split_conjunction_owned(node.predicate.clone());
                pulled.extend(own.extract_if(.., |condition| reads(condition, outer)));
                Ok(Some((filter(input, own)?, pulled)))
            }
            LogicalPlan::Projection(node) if !node.expr.iter().any(|expr| reads(expr, outer)) => {
                let Some((input, pulled)) = self.pull_up(&node.input, outer, counted)? else {
                    return Ok(None);
                };
                Ok(Some((project(input, carrying(&node.expr, &pulled))?, pulled)))
            }
            LogicalPlan::Aggregate(node)
                if matches!(node.group_expr.first(), Some(Expr::Column(_))) =>
            {
                self.pull_through_aggregate(node, outer, counted)
            }
            LogicalPlan::Join(node) if node.on.is_empty() => {
                self.pull_through_join(node, outer, counted)
            }
            _ => Ok(None),
        }
    }

    fn pull_through_aggregate(
        &mut self,
        node: &Aggregate,
        outer: &DFSchema,
        counted: bool,
    ) -> Result<Option<Pulled>> {
        if node.aggr_expr.iter().any(|call| reads(call, outer)) {
            return Ok(None);
        }
        let is_mere_distinct = node.aggr_expr.is_empty() && !counted;
        let Some((input, mut pulled)) = self.pull_up(&node.input, outer, !is_mere_distinct)? else {
            return Ok(None);
        };
        // Each outer row must still meet whole groups, so only equalities can become new keys.
        let mut computed = Vec::new();
        for condition in pulled.iter_mut().filter(|_| !is_mere_distinct) {
            if condition
                .column_refs()
                .into_iter()
                .all(|column| node.group_expr.contains(&Expr::Column(column.clone())))
            {
                continue;
            }
            let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = condition else {
                return Ok(None);
            };
            let inner = match (reads(left, outer), reads(right, outer)) {
                (true, false) if !left.any_column_refs() => right,
                (false, true) if !right.any_column_refs() => left,
                _ => return Ok(None),
            };
            if !matches!(**inner, Expr::Column(_)) {
                let key = self.new_column("key", Type::Void).name;
                computed.push(std::mem::replace(&mut **inner, ident(&key)).alias(key));
            }
        }
        let keys = carrying(&node.group_expr, &pulled);
        Ok(Some((aggregate(extend(input, computed)?, keys, node.aggr_expr.clone())?, pulled)))
    }

    fn pull_through_join(
        &mut self,
        node: &Join,
        outer: &DFSchema,
        counted: bool,
    ) -> Result<Option<Pulled>> {
        let mut own = node.filter.clone().map(split_conjunction_owned).unwrap_or_default();
        let mut pulled = own.extract_if(.., |condition| reads(condition, outer)).collect_vec();
        match node.join_type {
            JoinType::Inner => {}
            JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark
                if pulled.is_empty() && !is_correlated(&node.right, outer) => {}
            _ => return Ok(None),
        }
        let sides =
            (self.pull_up(&node.left, outer, counted)?, self.pull_up(&node.right, outer, counted)?);
        let (Some((left, from_left)), Some((right, from_right))) = sides else { return Ok(None) };
        pulled.extend(from_left.into_iter().chain(from_right));
        Ok(Some((join(left, right, node.join_type, own)?, pulled)))
    }

    /// The general way: runs `subquery` once for each distinct value of the columns that it reads.
    /// What it reads of queries further out is first made a column of `input`.
    pub fn apply(
        &mut self,
        input: LogicalPlan,
        subquery: LogicalPlan,
        rows: &Column,
        runs: Runs,
    ) -> Result<LogicalPlan> {
        let mut passed: HashMap<String, (Expr, FieldRef)> = HashMap::new();
        let is_from_further_out = |column: &datafusion::common::Column| match &runs {
            Runs::UntilEmpty { last, all }
                if column.name == *last || Some(&column.name) == all.as_ref() =>
            {
                false
            }
            _ => !input.schema().has_column(column),
        };
        let mut pass_on = |expr: Expr| match &expr {
            Expr::OuterReferenceColumn(field, column) if is_from_further_out(column) => {
                let (_, copy) = passed.entry(column.name.clone()).or_insert_with(|| {
                    let id = self.new_column(&column.name, Type::Void).name;
                    (expr.clone().alias(&id), field.as_ref().clone().with_name(id).into())
                });
                let column = datafusion::common::Column::new_unqualified(copy.name());
                Ok(Transformed::yes(Expr::OuterReferenceColumn(copy.clone(), column)))
            }
            _ => Ok(Transformed::no(expr)),
        };
        let subquery = subquery
            .transform(|node| node.map_expressions(|expr| expr.transform(&mut pass_on)))?
            .data;
        let input = extend(input, passed.into_values().map(|(copy, _)| copy))?;
        plan::apply(input, subquery, rows.name.clone(), runs)
    }
}
