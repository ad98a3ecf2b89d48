//! UPDATE, DELETE and MERGE, as two queries: which files hold a row that changes, and the rows
//! that take the place of those files.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::logical_expr::{Case, Expr, JoinType, LogicalPlan, lit};
use itertools::Itertools;

use super::group_by::call_expr;
use super::insert::supplied;
use super::relation::{Relation, aggregate, extend, filter, project, read, union};
use super::scope::Frame;
use super::{Binder, Environment, literal};
use crate::error::{Code, Result};
use crate::functions;
use crate::functions::require;
use crate::plan::SortKey;
use crate::sql::ast::{Action, Alias, Modify, ModifyClause};
use crate::types::{Column, Type, Typed};
use crate::warehouse::Table;

pub struct BoundModify {
    pub table: Arc<Table>,
    /// A file's name and how many of its rows change. A NULL name stands for the new rows.
    pub changes: LogicalPlan,
    pub parameter_types: Vec<Type>,
}

pub fn modify(environment: &Environment, modify: &Modify) -> Result<BoundModify> {
    Binder::run(environment, |binder| {
        binder.virtual_columns = true;
        binder.with(&modify.with, |binder| {
            let table = binder.writable_table(&modify.table)?;
            let changes = binder.changes(modify, &table)?;
            // A mistake in SET is reported even if no row matches.
            binder.replacement(modify, &table, &BTreeSet::new())?;
            Ok(BoundModify { table, changes, parameter_types: binder.parameter_types() })
        })
    })
}

/// The rows of `files` after the statement, and its new rows: data columns, then partition keys.
pub fn replacement(
    environment: &Environment,
    modify: &Modify,
    files: &BTreeSet<String>,
) -> Result<LogicalPlan> {
    Binder::run(environment, |binder| {
        binder.virtual_columns = true;
        binder.with(&modify.with, |binder| {
            let table = binder.writable_table(&modify.table)?;
            binder.replacement(modify, &table, files)
        })
    })
}

/// The WHEN NOT MATCHED clauses, or else the others.
fn clauses(modify: &Modify, inserts: bool) -> Vec<&ModifyClause> {
    modify
        .clauses
        .iter()
        .filter(|clause| matches!(clause.action, Action::Insert { .. }) == inserts)
        .collect()
}

/// The value of the branch whose position is in `chosen`.
fn choose(chosen: &Column, branches: Vec<(usize, Expr)>, otherwise: Expr) -> Expr {
    if branches.is_empty() {
        return otherwise;
    }
    let branch =
        |(at, value): (usize, Expr)| (Box::new(read(chosen).eq(lit(at as i32))), Box::new(value));
    Expr::Case(Case::new(None, branches.into_iter().map(branch).collect(), Some(otherwise.into())))
}

impl Binder<'_> {
    /// The table under its alias, and the column with each row's file.
    fn target(&mut self, modify: &Modify, table: &Arc<Table>) -> Result<(Relation, Column)> {
        let mut rows = self.scan(table, None)?;
        let file = rows.fields[table.all_columns().count()].column.clone();
        if let Some(name) = &modify.alias {
            rows = rows.aliased(&Alias { name: name.clone(), columns: Vec::new() })?;
        }
        Ok((rows, file))
    }

    fn changes(&mut self, modify: &Modify, table: &Arc<Table>) -> Result<LogicalPlan> {
        let (file_name, row_count) =
            (self.new_column("file", Type::String), self.new_column("rows", Type::BigInt));
        let count =
            call_expr(&functions::aggregate("count", Vec::new(), false, self.context())?, None)
                .alias(&row_count.name);
        let mut counts = Vec::new();
        let matched = clauses(modify, false);
        if !matched.is_empty() {
            let (target, file) = self.target(modify, table)?;
            let rows = match &modify.source {
                None => self.filtered(target, modify.condition.as_ref())?,
                Some(source) => {
                    let source = self.source(source, &[])?;
                    let reads_source = matched.iter().any(|clause| clause.condition.is_some());
                    let kind = if reads_source { JoinType::Inner } else { JoinType::LeftSemi };
                    self.join_on(target, source, kind, modify.condition.as_ref())?
                }
            };
            let (rows, chosen) = self.with_chosen_clause(rows, &matched, lit(true))?;
            let groups = aggregate(
                filter(rows.plan, vec![read(&chosen).is_not_null()])?,
                vec![read(&file)],
                vec![count.clone()],
            )?;
            counts
                .push(project(groups, vec![read(&file).alias(&file_name.name), read(&row_count)])?);
        }
        if let Some(rows) = self.inserted(modify, table)? {
            let no_file = literal::null(&Type::String)?.expr.alias(&file_name.name);
            counts.push(project(
                aggregate(rows.plan, Vec::new(), vec![count])?,
                vec![no_file, read(&row_count)],
            )?);
        }
        union(counts)
    }

    /// Adds a column with the position of the first clause whose condition holds, where `applies`.
    fn with_chosen_clause(
        &mut self,
        rows: Relation,
        clauses: &[&ModifyClause],
        applies: Expr,
    ) -> Result<(Relation, Column)> {
        self.in_frame(Frame::over(rows.fields.clone()), |binder| {
            let mut branches = Vec::new();
            for (at, clause) in clauses.iter().enumerate() {
                let own = clause
                    .condition
                    .as_ref()
                    .map(|condition| binder.condition(condition))
                    .transpose()?;
                branches.push((
                    Box::new(own.into_iter().fold(applies.clone(), Expr::and)),
                    Box::new(lit(at as i32)),
                ));
            }
            let chosen = binder.materialize_one(
                "clause",
                Typed::new(Expr::Case(Case::new(None, branches, None)), Type::Int),
            );
            Ok((Relation { plan: binder.run_steps(rows.plan)?, fields: rows.fields }, chosen))
        })
    }

    fn replacement(
        &mut self,
        modify: &Modify,
        table: &Arc<Table>,
        files: &BTreeSet<String>,
    ) -> Result<LogicalPlan> {
        let parts = self
            .surviving(modify, table, files)?
            .into_iter()
            .chain(self.inserted(modify, table)?)
            .collect();
        let rows = self.union_all(parts, &table.all_columns().cloned().collect_vec())?;
        let values =
            table.all_columns().map(|column| column.name.clone()).zip(rows.values()).collect();
        Ok(self.checked(table, rows.plan, values, Vec::new())?.plan)
    }

    /// The rows of `files` that are not deleted, with their updates.
    fn surviving(
        &mut self,
        modify: &Modify,
        table: &Arc<Table>,
        files: &BTreeSet<String>,
    ) -> Result<Option<Relation>> {
        let matched = clauses(modify, false);
        if matched.is_empty() {
            return Ok(None);
        }
        let (mut target, file) = self.target(modify, table)?;
        let old = target.values();
        let names = files.iter().map(|name| literal::string(name).expr).collect_vec();
        let is_touched =
            if names.is_empty() { lit(false) } else { read(&file).in_list(names, false) };
        target.plan = filter(target.plan, vec![is_touched])?;
        let (rows, chosen) = self.matched(modify, target, &matched)?;

        self.in_frame(Frame::over(rows.fields), |binder| {
            let columns = table.all_columns().cloned().collect_vec();
            let mut branches = vec![Vec::new(); columns.len()];
            let mut survives = Vec::new();
            for (at, clause) in matched.iter().enumerate() {
                let Action::Update(assignments) = &clause.action else {
                    survives.push(read(&chosen).eq(lit(at as i32)).is_not_true());
                    continue;
                };
                let named = assignments.iter().map(|(name, _)| name.clone()).collect_vec();
                for (column, (_, value)) in supplied(&columns, &named)?.iter().zip(assignments) {
                    let value = binder.value_for(table, column, value)?;
                    let position = columns.iter().take_while(|other| *other != column).count();
                    branches[position].push((at, binder.convert(value, &column.ty)?.expr));
                }
            }
            let value = |((column, old), branches): ((Column, Typed), _)| {
                (column.name, Typed::new(choose(&chosen, branches, old.expr), column.ty))
            };
            let values = columns.into_iter().zip(old).zip(branches).map(value).collect();
            let plan = binder.run_steps(filter(rows.plan, survives)?)?;
            binder.projection(plan, values).map(Some)
        })
    }

    /// Each row of `target` once, beside the row of the source that changes it, with the position
    /// of the clause that applies.
    fn matched(
        &mut self,
        modify: &Modify,
        mut target: Relation,
        clauses: &[&ModifyClause],
    ) -> Result<(Relation, Column)> {
        let Some(source) = &modify.source else {
            let only = ModifyClause { condition: modify.condition.clone(), action: Action::Delete };
            return self.with_chosen_clause(target, &[&only], lit(true));
        };
        let mut source = self.source(source, &[])?;
        let present = self.new_column("matched", Type::Boolean);
        source.plan = extend(source.plan, [lit(true).alias(&present.name)])?;
        self.in_frame(Frame::default(), |binder| {
            // A counter without keys numbers all rows, and is a BIGINT.
            let row = binder.new_column("row", Type::BigInt);
            target.plan = crate::plan::counter(target.plan, Vec::new(), row.name.clone())?;
            let pairs =
                binder.join_on(target, source, JoinType::Left, modify.condition.as_ref())?;
            let (pairs, chosen) =
                binder.with_chosen_clause(pairs, clauses, read(&present).is_not_null())?;

            let changes_first =
                SortKey { value: chosen.reference(), ascending: true, nulls_first: false };
            let number = binder.row_number(vec![row.reference()], vec![changes_first])?.expr;
            let mut is_first = Typed::new(number.clone().eq(lit(1)), Type::Boolean);
            if modify.verb != "DELETE" {
                let message = format!(
                    "{} would change a row of {} twice: several rows of its source match that row",
                    modify.verb, modify.table
                );
                is_first = require(
                    number.eq(lit(1)).or(read(&chosen).is_null()),
                    is_first,
                    Code::CardinalityViolation,
                    message,
                );
            }
            let plan = filter(binder.run_steps(pairs.plan)?, vec![is_first.expr])?;
            Ok((Relation { plan, fields: pairs.fields }, chosen))
        })
    }

    /// The rows of WHEN NOT MATCHED.
    fn inserted(&mut self, modify: &Modify, table: &Arc<Table>) -> Result<Option<Relation>> {
        let inserts = clauses(modify, true);
        let Some(source) = modify.source.as_ref().filter(|_| !inserts.is_empty()) else {
            return Ok(None);
        };
        let (source, (target, _)) = (self.source(source, &[])?, self.target(modify, table)?);
        let unmatched =
            self.join_on(source, target, JoinType::LeftAnti, modify.condition.as_ref())?;
        let (rows, chosen) = self.with_chosen_clause(unmatched, &inserts, lit(true))?;
        self.in_frame(Frame::over(rows.fields), |binder| {
            let all = table.all_columns().cloned().collect_vec();
            let mut branches = vec![Vec::new(); all.len()];
            for (at, clause) in inserts.iter().enumerate() {
                let Action::Insert { columns, values } = &clause.action else { continue };
                let given = supplied(&all, columns)?;
                let values = binder.values_for(table, &given, values)?;
                for (branches, (_, value)) in
                    branches.iter_mut().zip(binder.complete(table, &all, &given, values)?)
                {
                    branches.push((at, value.expr));
                }
            }
            let value = |(column, branches): (Column, _)| {
                let value = choose(&chosen, branches, literal::null(&column.ty)?.expr);
                Ok((column.name, Typed::new(value, column.ty)))
            };
            let values = all.into_iter().zip(branches).map(value).collect::<Result<_>>()?;
            let plan = binder.run_steps(filter(rows.plan, vec![read(&chosen).is_not_null()])?)?;
            binder.projection(plan, values).map(Some)
        })
    }
}
