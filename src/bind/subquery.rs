//! Subqueries in expressions. Each becomes a join where it can, and otherwise runs once for each
//! distinct value of the columns that it reads.

use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, ident, lit, when};
use itertools::Itertools;

use super::decorrelate::is_correlated;
use super::group_by::call_expr;
use super::relation::{
    Field, Relation, aggregate, all_columns, extend, filter, join, limit, project, read,
};
use super::scope::outer_reference;
use super::step::Step;
use super::{Binder, literal};
use crate::error::{Code, Result};
use crate::functions::require;
use crate::plan::Runs;
use crate::sql::ast::{self, ExprKind, Query};
use crate::types::{Column, Type, Typed, comparison_type};
use crate::{bail, error, functions};

pub(super) struct Subquery {
    pub plan: LogicalPlan,
    purpose: Purpose,
}

enum Purpose {
    /// Keep the rows for which it has a row, or those for which it has none.
    Keep(bool),
    /// Whether it has a row.
    Mark(Column),
    /// It has one row and one column.
    Value(Column),
    /// All its rows, as an array of structs.
    Rows(Column),
}

/// `left operator ANY (subquery)`, as queries that have a row where it is true, or else unknown.
struct Comparison {
    holds: LogicalPlan,
    unknown: LogicalPlan,
}

impl Binder<'_> {
    /// A subquery on the catalogs leaves the query around it under Hive's rules.
    fn inner_query(&mut self, query: &Query) -> Result<Relation> {
        let reads_catalog = self.reads_catalog;
        let relation = self.query(query);
        self.reads_catalog = reads_catalog;
        relation
    }

    fn add_subquery(&mut self, plan: LogicalPlan, purpose: Purpose) {
        self.frame.steps.push(Step::Subquery(Subquery { plan, purpose }.into()));
    }

    fn mark(&mut self, plan: LogicalPlan) -> Typed {
        let column = self.new_column("exists", Type::Boolean);
        self.add_subquery(plan, Purpose::Mark(column.clone()));
        column.reference()
    }

    pub fn exists(&mut self, query: &Query) -> Result<Typed> {
        let plan = self.inner_query(query)?.plan;
        Ok(self.mark(plan))
    }

    pub fn scalar_subquery(&mut self, query: &Query) -> Result<Typed> {
        let relation = self.inner_query(query)?;
        self.single_value(relation)
    }

    fn single_value(&mut self, relation: Relation) -> Result<Typed> {
        let mut value = only_field(&relation)?.column.reference();
        let mut plan = relation.plan;
        if !has_one_row(&plan) {
            let mut calls = Vec::new();
            let mut call = |name, arguments| {
                let function = functions::aggregate(name, arguments, false, self.context())?;
                let column = self.new_column(name, function.ty.clone());
                calls.push(call_expr(&function, None).alias(&column.name));
                function.result(read(&column))
            };
            let (first, count) = (call("group_first", vec![value])?, call("count", Vec::new())?);
            let message = "a subquery that stands for a value gave more than one row".to_owned();
            value =
                require(count.expr.lt_eq(lit(1_i64)), first, Code::CardinalityViolation, message);
            plan = aggregate(plan, Vec::new(), calls)?;
        }
        let column = self.new_column("subquery", value.ty);
        let plan = project(plan, vec![value.expr.alias(&column.name)])?;
        self.add_subquery(plan, Purpose::Value(column.clone()));
        Ok(column.reference())
    }

    pub fn array_subquery(&mut self, query: &Query) -> Result<Typed> {
        let relation = self.inner_query(query)?.trimmed()?;
        let column = only_field(&relation)?.column.clone();
        if !query.order_by.is_empty() {
            let rows = self.rows_of_subquery(relation.plan, &relation.fields);
            return functions::field(rows, &column.name);
        }
        // As an aggregate, it can become a join.
        let (elements, ty) =
            (self.new_column("elements", Type::Void), Type::array(column.ty.clone()));
        let collect =
            functions::aggregate("array_agg", vec![column.reference()], false, self.context())?;
        let call = call_expr(&collect, None).alias(&elements.name);
        let plan = aggregate(relation.plan, Vec::new(), vec![call])?;
        let array = self.projection(plan, vec![(column.name, collect.result(read(&elements))?)])?;
        let (array, none) = (self.single_value(array)?, Typed::empty_array(ty)?);
        self.function("coalesce", vec![array, none])
    }

    /// An array of structs whose fields are named by the ids of `fields`.
    pub fn rows_of_subquery(&mut self, plan: LogicalPlan, fields: &[Field]) -> Typed {
        let row = Type::Struct(fields.iter().map(|field| field.column.clone()).unique().collect());
        let column = self.new_column("rows", Type::array(row));
        self.add_subquery(plan, Purpose::Rows(column.clone()));
        column.reference()
    }

    /// Filters by a semi or anti join, if `condition` is EXISTS, IN or the like.
    pub fn restrict_by_subquery(&mut self, condition: &ast::Expr) -> Result<bool> {
        let (test, wanted) = match &condition.kind {
            ExprKind::Operator("not", operands) => (&operands[0], false),
            _ => (condition, true),
        };
        match &test.kind {
            ExprKind::Exists(query) => {
                let plan = self.inner_query(query)?.plan;
                self.add_subquery(plan, Purpose::Keep(wanted));
            }
            ExprKind::Quantified { left, operator, all, right }
                if let ExprKind::Subquery(query) = &right.kind =>
            {
                let right = self.inner_query(query)?;
                if has_one_row(&right.plan) && right.fields.len() == 1 {
                    let holds = self.compare_with_value(left, operator, right)?.expr;
                    self.frame.steps.push(Step::Filter(vec![if wanted { holds } else { !holds }]));
                    return Ok(true);
                }
                let comparison = self
                    .comparison(left, operator, *all, right)
                    .map_err(|error| error.at(test.span))?;
                self.add_subquery(comparison.holds, Purpose::Keep(wanted != *all));
                if wanted == *all {
                    self.add_subquery(comparison.unknown, Purpose::Keep(false));
                }
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// `left operator ANY (right)`. ALL is true where ANY of the opposite is false.
    pub fn quantified(
        &mut self,
        left: &ast::Expr,
        operator: &str,
        all: bool,
        right: &ast::Expr,
    ) -> Result<Typed> {
        let relation = match &right.kind {
            ExprKind::Subquery(query) => self.inner_query(query)?,
            ExprKind::Row(items) | ExprKind::Operator("array", items) => {
                let (left, items) = (self.expr(left)?, self.exprs(items)?);
                return self.compare_with_each(left, operator, all, items);
            }
            _ => return self.compare_with_array(left, operator, all, right),
        };
        if has_one_row(&relation.plan) && relation.fields.len() == 1 {
            return self.compare_with_value(left, operator, relation);
        }
        let comparison = self.comparison(left, operator, all, relation)?;
        self.verdict(comparison, all)
    }

    fn verdict(&mut self, comparison: Comparison, all: bool) -> Result<Typed> {
        let (holds, unknown) =
            (self.mark(comparison.holds).expr, self.mark(comparison.unknown).expr);
        let null = literal::null(&Type::Boolean)?.expr;
        Ok(Typed::new(
            when(holds, lit(!all)).when(unknown, null).otherwise(lit(all))?,
            Type::Boolean,
        ))
    }

    fn compare_with_value(
        &mut self,
        left: &ast::Expr,
        operator: &str,
        right: Relation,
    ) -> Result<Typed> {
        let right = self.single_value(right)?;
        let left = self.expr_like(left, &right.ty)?;
        self.function(operator, vec![left, right])
    }

    fn compare_with_each(
        &self,
        left: Typed,
        operator: &str,
        all: bool,
        items: Vec<Typed>,
    ) -> Result<Typed> {
        let tests = items.into_iter().map(|item| self.function(operator, vec![left.clone(), item]));
        self.chain(if all { "and" } else { "or" }, tests.try_collect()?)
    }

    fn compare_with_array(
        &mut self,
        left: &ast::Expr,
        operator: &str,
        all: bool,
        right: &ast::Expr,
    ) -> Result<Typed> {
        let left = self.expr(left)?;
        let expected = Type::array(left.ty.clone());
        let mut array = self.expr_like(right, &expected)?;
        if array.ty.is_text() && operator.ends_with("like") {
            return self.function(operator, vec![left, array]);
        } else if array.ty.is_text() || array.ty == Type::Void {
            array = self.postgres_cast(array, &expected)?;
        }
        let Type::Array(element) = array.ty.clone() else {
            bail!(DatatypeMismatch, "ANY and ALL need a subquery or an array, not {}", array.ty);
        };
        if let Some(constant) = functions::constant(&array)? {
            let datafusion::common::ScalarValue::List(list) = &constant else {
                return literal::null(&Type::Boolean);
            };
            if constant.is_null() {
                return literal::null(&Type::Boolean);
            }
            let items = list.value(0);
            let items =
                (0..items.len()).map(|at| Typed::literal(items.slice(at, 1), (*element).clone()));
            return self.compare_with_each(left, operator, all, items.try_collect()?);
        }
        let (left, array) =
            (self.materialize_one("left", left), self.materialize_one("array", array));
        let item = self.new_column("item", *element);
        let items = super::lateral::unnest(
            Relation::one_row().plan,
            vec![(outer_reference(&array), item.clone())],
            false,
        )?;
        let comparison =
            self.compare_columns(&[left], operator, all, items, vec![item.reference()])?;
        let verdict = self.verdict(comparison, all)?;
        Ok(Typed::new(when(read(&array).is_not_null(), verdict.expr).end()?, Type::Boolean))
    }

    fn comparison(
        &mut self,
        left: &ast::Expr,
        operator: &str,
        all: bool,
        right: Relation,
    ) -> Result<Comparison> {
        let members = match &left.kind {
            ExprKind::Row(members)
                if right.fields.len() > 1 && operator == if all { "<>" } else { "=" } =>
            {
                members.as_slice()
            }
            _ => std::slice::from_ref(left),
        };
        if members.len() != right.fields.len() {
            bail!(
                SyntaxError,
                "the subquery gives {} columns where {} are compared",
                right.fields.len(),
                members.len()
            );
        }
        let mut values = Vec::new();
        for (member, field) in members.iter().zip(&right.fields) {
            values.push(("left", self.expr_like(member, &field.column.ty)?));
        }
        let (left, values) = (self.materialize(values), right.values());
        self.compare_columns(&left, operator, all, right.plan, values)
    }

    fn compare_columns(
        &mut self,
        left: &[Column],
        operator: &str,
        all: bool,
        plan: LogicalPlan,
        right: Vec<Typed>,
    ) -> Result<Comparison> {
        let (operator, negated) = match (operator, all) {
            ("<>", true) => ("=", false),
            other => other,
        };
        let (mut tests, mut pairs) = (Vec::new(), Vec::new());
        for (left, right) in left.iter().map(outer_reference).zip(right) {
            let mismatch =
                || error!(DatatypeMismatch, "{} cannot be compared with {}", left.ty, right.ty);
            let ty = comparison_type(&left.ty, &right.ty).ok_or_else(mismatch)?;
            let (left, right) = (self.convert(left, &ty)?, self.convert(right, &ty)?);
            pairs.push((left.expr.clone(), right.expr.clone()));
            let test = self.function(operator, vec![left, right])?.expr;
            tests.push(if negated { !test } else { test });
        }
        let unknown = match pairs.as_slice() {
            // All that matters is whether there are rows, and NULLs among them: two rows at most.
            [(left, right)] if operator != "<=>" => {
                let is_null = self.new_column("is_null", Type::Boolean);
                let flags = extend(plan.clone(), [right.clone().is_null().alias(&is_null.name)])?;
                let flags = aggregate(flags, vec![read(&is_null)], Vec::new())?;
                filter(flags, vec![left.clone().is_null().or(read(&is_null))])?
            }
            _ => filter(
                plan.clone(),
                super::relation::all_of(tests.clone()).map(Expr::is_null).into_iter().collect(),
            )?,
        };
        Ok(Comparison { holds: filter(plan, tests)?, unknown })
    }

    /// Makes a subquery's answer part of `input`.
    pub fn attach(
        &mut self,
        input: LogicalPlan,
        Subquery { plan, purpose }: Subquery,
    ) -> Result<LogicalPlan> {
        match purpose {
            Purpose::Rows(column) => self.apply(input, plan, &column, Runs::Once(None)),
            Purpose::Value(_) if !is_correlated(&plan, input.schema()) => {
                join(input, plan, JoinType::Inner, Vec::new())
            }
            Purpose::Value(column) => {
                if let Some((groups, conditions, value)) =
                    self.decorrelate_value(&plan, input.schema())?
                {
                    let kept = all_columns(&input)
                        .into_iter()
                        .chain([value.alias(&column.name)])
                        .collect();
                    return project(join(input, groups, JoinType::Left, conditions)?, kept);
                }
                let rows = self.new_column("rows", Type::array(Type::Struct(vec![column.clone()])));
                let first = self.function("index", vec![rows.reference(), literal::int(0)])?;
                let value = functions::field(first, &column.name)?.expr.alias(&column.name);
                let kept = all_columns(&input).into_iter().chain([value]).collect();
                project(self.apply(input, plan, &rows, Runs::Once(None))?, kept)
            }
            Purpose::Keep(wanted) => {
                if let Some((plan, conditions)) =
                    self.decorrelate_existence(&plan, input.schema())?
                {
                    return join(
                        input,
                        plan,
                        if wanted { JoinType::LeftSemi } else { JoinType::LeftAnti },
                        conditions,
                    );
                }
                let (kept, mark) = (all_columns(&input), self.new_column("exists", Type::Boolean));
                let condition = if wanted { read(&mark) } else { !read(&mark) };
                let marked = self.attach(input, Subquery { plan, purpose: Purpose::Mark(mark) })?;
                project(filter(marked, vec![condition])?, kept)
            }
            Purpose::Mark(column) => {
                let mut kept = all_columns(&input);
                if let Some((plan, conditions)) =
                    self.decorrelate_existence(&plan, input.schema())?
                {
                    kept.push(ident("mark").alias(&column.name));
                    return project(join(input, plan, JoinType::LeftMark, conditions)?, kept);
                }
                let found = self.new_column("found", Type::Boolean);
                let plan = project(limit(plan, None, Some(1)), vec![lit(true).alias(&found.name)])?;
                let rows = self.new_column("rows", Type::array(Type::Struct(vec![found])));
                kept.push(
                    self.function("size", vec![rows.reference()])?
                        .expr
                        .gt(lit(0))
                        .alias(&column.name),
                );
                project(self.apply(input, plan, &rows, Runs::Once(Some(1)))?, kept)
            }
        }
    }
}

fn only_field(relation: &Relation) -> Result<&Field> {
    let count = relation.fields.len();
    relation
        .fields
        .iter()
        .exactly_one()
        .map_err(|_| error!(SyntaxError, "the subquery must give one column, not {count}"))
}

fn has_one_row(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Projection(projection) => has_one_row(&projection.input),
        LogicalPlan::Aggregate(aggregate) => aggregate.group_expr.is_empty(),
        LogicalPlan::EmptyRelation(empty) => empty.produce_one_row,
        _ => false,
    }
}
