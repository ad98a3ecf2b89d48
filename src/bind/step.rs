//! Work that expressions ask of the plan below them.
//!
//! A window function or a subquery binds to a new column, and leaves a step in the frame that
//! will compute it. Arguments are bound first, so steps are in the order in which they must run.

use std::mem;

use datafusion::logical_expr::{Expr, LogicalPlan};

use super::Binder;
use super::decorrelate::is_correlated;
use super::relation::{Relation, aggregate, extend, filter, read};
use super::scope::Frame;
use super::subquery::Subquery;
use super::window::WindowCall;
use super::{lateral, window};
use crate::error::Result;
use crate::plan;
use crate::sql::ast::{self, ExprKind};
use crate::types::{Column, Typed};

pub(super) enum Step {
    /// Adds aliased expressions as columns.
    Compute(Vec<Expr>),
    Filter(Vec<Expr>),
    Distinct(Vec<Column>),
    /// Calls over one partitioning and order.
    Window(Vec<WindowCall>),
    /// `row_number(keys)`.
    Counter(Vec<Typed>, Column),
    /// Arrays that are walked side by side, each with the column for its elements.
    Unnest(Vec<(Typed, Column)>),
    Subquery(Box<Subquery>),
}

impl Step {
    /// Whether this step may read a column of `plan`.
    pub fn reads(&self, plan: &LogicalPlan) -> bool {
        match self {
            Self::Compute(exprs) => exprs
                .iter()
                .flat_map(Expr::column_refs)
                .any(|column| plan.schema().has_column(column)),
            Self::Subquery(subquery) => is_correlated(&subquery.plan, plan.schema()),
            _ => true,
        }
    }
}

impl Binder<'_> {
    /// The columns that hold `values`, computing those that are not columns already.
    pub fn materialize(&mut self, values: Vec<(&str, Typed)>) -> Vec<Column> {
        let mut computed = Vec::new();
        let mut columns = Vec::new();
        for (name, Typed { expr, ty }) in values {
            // A cast that changes no bytes leaves a column that its id gives another type.
            let existing = expr.try_as_col().map(|column| Column::new(&column.name, ty.clone()));
            columns.push(match existing.filter(|column| self.columns.contains(column)) {
                Some(column) => column,
                None => {
                    let column = self.new_column(name, ty);
                    computed.push(expr.alias(&column.name));
                    column
                }
            });
        }
        if !computed.is_empty() {
            self.frame.steps.push(Step::Compute(computed));
        }
        columns
    }

    pub fn materialize_one(&mut self, name: &str, value: Typed) -> Column {
        self.materialize(vec![(name, value)]).remove(0)
    }

    /// Runs the frame's steps so far over `plan`.
    pub fn run_steps(&mut self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let steps = mem::take(&mut self.frame.steps);
        self.run_these(plan, steps)
    }

    pub fn run_these(&mut self, plan: LogicalPlan, steps: Vec<Step>) -> Result<LogicalPlan> {
        steps.into_iter().try_fold(plan, |plan, step| match step {
            Step::Compute(exprs) => extend(plan, exprs),
            Step::Filter(conditions) => filter(plan, conditions),
            Step::Distinct(columns) => {
                aggregate(plan, columns.iter().map(read).collect(), Vec::new())
            }
            Step::Window(calls) => window::plan(plan, calls),
            Step::Counter(keys, column) => plan::counter(plan, keys, column.name),
            Step::Unnest(arrays) => lateral::unnest(plan, arrays, false),
            Step::Subquery(subquery) => self.attach(plan, *subquery),
        })
    }

    /// WHERE.
    pub fn filtered(&mut self, input: Relation, condition: Option<&ast::Expr>) -> Result<Relation> {
        let Some(condition) = condition else { return Ok(input) };
        self.in_frame(Frame::over(input.fields.clone()), |binder| {
            binder.restrict(condition)?;
            // Without its condition, a subquery on an empty system table reads no outer row.
            if matches!(&input.plan, LogicalPlan::EmptyRelation(empty) if !empty.produce_one_row) {
                return Ok(input);
            }
            Ok(Relation { plan: binder.run_steps(input.plan)?, fields: input.fields })
        })
    }

    /// Adds the steps that keep the rows where `condition` holds. The parts of it that need no
    /// step come first: they may hold the keys of a join, and leave fewer rows for the rest.
    pub fn restrict(&mut self, condition: &ast::Expr) -> Result<()> {
        let start = self.frame.steps.len();
        let (mut early, mut late) = (Vec::new(), Vec::new());
        for part in conjuncts(condition) {
            let steps = self.frame.steps.len();
            // In QUALIFY, the windows of every part must see all the rows.
            if self.frame.allows_windows || !self.restrict_by_subquery(part)? {
                let part = self.condition(part)?;
                let must_wait = self.frame.allows_windows || self.frame.steps.len() > steps;
                if must_wait { &mut late } else { &mut early }.push(part);
            }
        }
        self.frame.steps.insert(start, Step::Filter(early));
        self.frame.steps.push(Step::Filter(late));
        Ok(())
    }
}

pub(super) fn conjuncts(condition: &ast::Expr) -> Vec<&ast::Expr> {
    match &condition.kind {
        ExprKind::Operator("and", parts) => parts.iter().flat_map(conjuncts).collect(),
        _ => vec![condition],
    }
}
