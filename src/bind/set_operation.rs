//! UNION, INTERSECT and EXCEPT.

use datafusion::common::NullEquality;
use datafusion::logical_expr::{Join, JoinConstraint, JoinType, LogicalPlan};
use itertools::Itertools;

use super::Binder;
use super::relation::{Field, Relation, aggregate, all_columns, project, union};
use super::scope::Frame;
use crate::error::Result;
use crate::sql::ast::{Query, SetOperator};
use crate::types::{Column, Type, common_type};
use crate::{bail, error};

impl Binder<'_> {
    pub fn set_operation(
        &mut self,
        operator: SetOperator,
        all: bool,
        operands: &[Query],
    ) -> Result<Relation> {
        let mut operands: Vec<Relation> =
            operands.iter().map(|operand| self.query(operand)).try_collect()?;
        let columns = common_columns(&operands)?;
        let kind = match operator {
            SetOperator::Intersect => JoinType::LeftSemi,
            SetOperator::Except => JoinType::LeftAnti,
            SetOperator::Union => {
                let united = self.union_all(operands, &columns)?;
                return if all { Ok(united) } else { distinct(united) };
            }
        };
        let right = self.union_all(operands.split_off(1), &columns)?;
        let left = self.union_all(operands, &columns)?;
        // With ALL, the nth copy of a row meets only the nth copy on the other side.
        let (left, right) = if all {
            (self.numbered(left)?, self.numbered(right)?)
        } else {
            (distinct(left)?, right)
        };
        compare_rows(left, right, kind)
    }

    /// The rows of all `operands`, under the names and types of `columns`.
    pub fn union_all(&mut self, operands: Vec<Relation>, columns: &[Column]) -> Result<Relation> {
        let fields = columns
            .iter()
            .map(|c| Field::new(&c.name, self.new_column(&c.name, c.ty.clone())))
            .collect_vec();
        let mut plans = Vec::new();
        for operand in operands {
            let converted =
                operand.values().into_iter().zip(&fields).map(|(value, Field { column, .. })| {
                    self.convert(value, &column.ty).map(|value| value.expr.alias(&column.name))
                });
            plans.push(project(operand.plan, converted.try_collect()?)?);
        }
        Ok(Relation { plan: union(plans)?, fields })
    }

    /// Adds a column that numbers the copies of each row.
    fn numbered(&mut self, input: Relation) -> Result<Relation> {
        self.in_frame(Frame::default(), |binder| {
            binder.row_number(input.values(), Vec::new())?;
            Ok(Relation { plan: binder.run_steps(input.plan)?, fields: input.fields })
        })
    }
}

/// The rows of `left` that `right` has too, or else those that it lacks. NULL equals NULL.
pub(super) fn compare_rows(left: Relation, right: Relation, kind: JoinType) -> Result<Relation> {
    let keys = all_columns(&left.plan).into_iter().zip(all_columns(&right.plan)).collect();
    let (on, nulls) = (JoinConstraint::On, NullEquality::NullEqualsNull);
    let join =
        Join::try_new(left.plan.into(), right.plan.into(), keys, None, kind, on, nulls, false)?;
    Relation { plan: LogicalPlan::Join(join), fields: left.fields }.trimmed()
}

pub(super) fn distinct(input: Relation) -> Result<Relation> {
    let keys = all_columns(&input.plan);
    Ok(Relation { plan: aggregate(input.plan, keys, Vec::new())?, fields: input.fields })
}

/// The first operand's names, with types that hold the values of all.
fn common_columns(operands: &[Relation]) -> Result<Vec<Column>> {
    let mut columns = operands[0].named_columns();
    for operand in &operands[1..] {
        if operand.fields.len() != columns.len() {
            bail!(
                SyntaxError,
                "one side has {} columns and the other {}",
                columns.len(),
                operand.fields.len()
            );
        }
        for (column, field) in columns.iter_mut().zip(&operand.fields) {
            widen(column, &field.column.ty)?;
        }
    }
    Ok(columns)
}

/// Makes room in `column` for values of type `other`.
pub(super) fn widen(column: &mut Column, other: &Type) -> Result<()> {
    let mismatch = || {
        error!(
            DatatypeMismatch,
            "column {} cannot hold both {} and {other}", column.name, column.ty
        )
    };
    column.ty = common_type(&column.ty, other).ok_or_else(mismatch)?;
    Ok(())
}
