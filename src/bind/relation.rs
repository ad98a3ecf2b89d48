//! A plan with the names of its columns, and the plain steps that plans are built from.

use std::sync::Arc;

use crate::plan::Shared;
use datafusion::common::{DFSchema, NullEquality};
use datafusion::logical_expr::{
    Aggregate, EmptyRelation, Expr, Filter, Join, JoinConstraint, JoinType, Limit, LogicalPlan,
    Projection, Union, lit,
};
use indexmap::IndexMap;
use itertools::Itertools;

use super::Binder;
use crate::error;
use crate::error::Result;
use crate::sql::ast::{Alias, Ident};
use crate::types::{Column, Typed};

#[derive(Clone)]
pub(super) struct Relation {
    /// May have columns that no field names.
    pub plan: LogicalPlan,
    pub fields: Vec<Field>,
}

/// A name under which a query can read a plan's column.
#[derive(Clone, Debug)]
pub(super) struct Field {
    pub database: Option<String>,
    pub table: Option<String>,
    pub name: String,
    pub column: Column,
    pub visibility: Visibility,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Visibility {
    Plain,
    /// Left out of `*`.
    Virtual,
    /// One side of a USING column: reached only through its table.
    Qualified,
}

impl Field {
    pub fn new(name: impl Into<String>, column: Column) -> Self {
        Self {
            database: None,
            table: None,
            name: name.into(),
            column,
            visibility: Visibility::Plain,
        }
    }

    /// Whether it can be reached after `qualifier`, which is nothing, `table.` or `database.table.`.
    /// PostgreSQL's clients may put the connection's database in front of that.
    pub fn is_under(&self, qualifier: &[&Ident]) -> bool {
        let is = |own: &Option<String>, ident: &Ident| own.as_ref() == Some(&ident.name);
        match qualifier {
            [] => self.visibility != Visibility::Qualified,
            [table] => is(&self.table, table),
            [database, table] | [_, database, table] => {
                is(&self.database, database) && is(&self.table, table)
            }
            _ => false,
        }
    }

    pub fn is_named(&self, ident: &Ident) -> bool {
        is_named(&self.name, ident)
    }
}

pub(super) fn is_named(name: &str, ident: &Ident) -> bool {
    name.eq_ignore_ascii_case(&ident.name) || name == ident.written
}

impl Relation {
    /// What a SELECT without FROM reads.
    pub fn one_row() -> Self {
        let empty = EmptyRelation { produce_one_row: true, schema: Arc::new(DFSchema::empty()) };
        Self { plan: LogicalPlan::EmptyRelation(empty), fields: Vec::new() }
    }

    pub fn named_columns(&self) -> Vec<Column> {
        self.fields.iter().map(|field| Column::new(&field.name, field.column.ty.clone())).collect()
    }

    pub fn values(&self) -> Vec<Typed> {
        self.fields.iter().map(|field| field.column.reference()).collect()
    }

    /// Drops the plan's columns that no field names.
    pub fn trimmed(self) -> Result<Self> {
        let columns = self.fields.iter().map(|field| &field.column).unique();
        Ok(Self { plan: project(self.plan, columns.map(read).collect())?, fields: self.fields })
    }

    pub fn aliased(mut self, alias: &Alias) -> Result<Self> {
        self.fields.retain(|field| field.visibility != Visibility::Qualified);
        let count =
            self.fields.iter().filter(|field| field.visibility == Visibility::Plain).count();
        if let Some(extra) = alias.columns.get(count) {
            let (table, named) = (&alias.name.name, alias.columns.len());
            return Err(error!(
                InvalidColumnReference,
                "{table} has {count} columns, but {named} are named"
            )
            .at(extra.span));
        }
        for field in &mut self.fields {
            (field.database, field.table) = (None, Some(alias.name.name.clone()));
        }
        for (field, name) in self.fields.iter_mut().zip(&alias.columns) {
            field.name = name.label().to_owned();
        }
        Ok(self)
    }
}

impl Binder<'_> {
    /// A relation whose plan has exactly one new column for each named value.
    pub fn projection(
        &mut self,
        input: LogicalPlan,
        values: Vec<(String, Typed)>,
    ) -> Result<Relation> {
        let (mut fields, mut exprs) = (Vec::new(), Vec::new());
        for (name, value) in values {
            let column = self.new_column(&name, value.ty);
            exprs.push(value.expr.alias(&column.name));
            fields.push(Field::new(name, column));
        }
        Ok(Relation { plan: project(input, exprs)?, fields })
    }

    /// Makes the plan's columns match the fields one to one, which `SELECT a, a` does not.
    pub fn with_distinct_ids(&mut self, relation: Relation) -> Result<Relation> {
        if relation.fields.iter().map(|field| &field.column.name).all_unique() {
            return relation.trimmed();
        }
        let values =
            relation.fields.into_iter().map(|field| (field.name, field.column.reference()));
        self.projection(relation.plan, values.collect())
    }
}

/// A relation that runs once, however often it is read.
#[derive(Clone)]
pub(super) struct SharedRelation {
    plan: Shared,
    fields: Vec<Field>,
}

impl SharedRelation {
    pub fn new(relation: Relation) -> Result<Self> {
        relation.trimmed().map(|Relation { plan, fields }| Self { plan: Shared::new(plan), fields })
    }
}

impl Binder<'_> {
    /// The shared rows, under ids of their own.
    pub fn reference(&mut self, shared: &SharedRelation) -> Result<Relation> {
        let columns = shared.fields.iter().map(|field| &field.column).unique();
        let copies: IndexMap<_, _> =
            columns.map(|c| (c, self.new_column(&c.name, c.ty.clone()))).collect();
        let fields = shared
            .fields
            .iter()
            .map(|field| Field { column: copies[&field.column].clone(), ..field.clone() });
        let plan =
            shared.plan.reference(copies.values().map(|copy| copy.name.clone()).collect())?;
        Ok(Relation { plan, fields: fields.collect() })
    }
}

pub(super) fn read(column: &Column) -> Expr {
    column.reference().expr
}

pub(super) fn all_columns(plan: &LogicalPlan) -> Vec<Expr> {
    plan.schema().columns().into_iter().map(Expr::Column).collect()
}

pub(super) fn project(input: LogicalPlan, exprs: Vec<Expr>) -> Result<LogicalPlan> {
    if exprs == all_columns(&input) {
        return Ok(input);
    }
    Ok(LogicalPlan::Projection(Projection::try_new(exprs, input.into())?))
}

/// Keeps the input's columns, and adds each of `aliased`.
pub(super) fn extend(
    input: LogicalPlan,
    aliased: impl IntoIterator<Item = Expr>,
) -> Result<LogicalPlan> {
    let exprs = all_columns(&input).into_iter().chain(aliased).collect();
    project(input, exprs)
}

pub(super) fn filter(input: LogicalPlan, conditions: Vec<Expr>) -> Result<LogicalPlan> {
    Ok(match all_of(conditions) {
        Some(condition) => LogicalPlan::Filter(Filter::try_new(condition, input.into())?),
        None => input,
    })
}

/// A balanced AND, which stays shallow however many conditions there are.
pub(super) fn all_of(conditions: Vec<Expr>) -> Option<Expr> {
    conditions.into_iter().tree_reduce(Expr::and)
}

/// The optimizer finds the keys among the conditions.
pub(super) fn join(
    left: LogicalPlan,
    right: LogicalPlan,
    kind: JoinType,
    conditions: Vec<Expr>,
) -> Result<LogicalPlan> {
    let condition = all_of(conditions).or_else(|| (kind != JoinType::Inner).then(|| lit(true)));
    let (on, nulls) = (JoinConstraint::On, NullEquality::NullEqualsNothing);
    Ok(LogicalPlan::Join(Join::try_new(
        left.into(),
        right.into(),
        Vec::new(),
        condition,
        kind,
        on,
        nulls,
        false,
    )?))
}

pub(super) fn aggregate(
    input: LogicalPlan,
    keys: Vec<Expr>,
    aggregates: Vec<Expr>,
) -> Result<LogicalPlan> {
    if keys.is_empty() && aggregates.is_empty() {
        return Ok(Relation::one_row().plan);
    }
    Ok(LogicalPlan::Aggregate(Aggregate::try_new(input.into(), keys, aggregates)?))
}

pub(super) fn limit(input: LogicalPlan, skip: Option<i64>, fetch: Option<i64>) -> LogicalPlan {
    let count = |count: i64| Box::new(lit(count));
    LogicalPlan::Limit(Limit {
        skip: skip.map(count),
        fetch: fetch.map(count),
        input: input.into(),
    })
}

/// UNION ALL of plans that have the same columns.
pub(super) fn union(mut inputs: Vec<LogicalPlan>) -> Result<LogicalPlan> {
    if inputs.len() == 1 {
        return Ok(inputs.remove(0));
    }
    Ok(LogicalPlan::Union(Union::try_new(inputs.into_iter().map(Arc::new).collect())?))
}
