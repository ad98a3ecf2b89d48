//! WITH RECURSIVE, as one query that runs again and again:
//!
//! ```text
//! (first part, while there is no last run) UNION ALL (second part, over the rows of the last run)
//! ```

use std::cell::RefCell;

use datafusion::logical_expr::{JoinType, LogicalPlan};

use super::Binder;
use super::lateral::{columns_of, unnest};
use super::relation::{Relation, filter, join};
use super::scope::outer_reference;
use super::set_operation::{compare_rows, distinct, widen};
use crate::bail;
use crate::error::Result;
use crate::plan::Runs;
use crate::sql::ast::{Body, Query, SetOperator};
use crate::types::{Column, Type, Typed};

/// How often the columns' types may widen before they must have settled.
const MAX_WIDENINGS: usize = 40;

impl Binder<'_> {
    /// Binds a query that may read itself. It finds its earlier rows in `previous_rows`.
    pub fn recursive(
        &mut self,
        query: &Query,
        previous_rows: &RefCell<Option<Relation>>,
    ) -> Result<Relation> {
        let Body::SetOperation { operator: SetOperator::Union, all, operands, .. } = &query.body
        else {
            return self.query(query);
        };
        let Some((second, first)) = operands.split_last() else { return self.query(query) };
        self.with(&query.with, |binder| {
            let first = binder.set_operation(SetOperator::Union, true, first)?;
            let mut columns = first.named_columns();
            for _ in 0..MAX_WIDENINGS {
                let row =
                    columns.iter().map(|column| binder.new_column(&column.name, column.ty.clone()));
                let row = Type::Struct(row.collect());
                let last = binder.new_column("last", Type::array(row.clone()));
                previous_rows.replace(Some(binder.rows_in(
                    Relation::one_row().plan,
                    outer_reference(&last),
                    &row,
                    &columns,
                )?));
                let second = binder.query(second)?;
                if previous_rows.take().is_some() {
                    return binder.query(query);
                }
                if second.fields.len() != columns.len() {
                    bail!(
                        SyntaxError,
                        "one side has {} columns and the other {}",
                        columns.len(),
                        second.fields.len()
                    );
                }
                let before = columns.clone();
                for (column, field) in columns.iter_mut().zip(&second.fields) {
                    widen(column, &field.column.ty)?;
                }
                if columns == before {
                    let rows = binder.repeated([first, second], &last, &row, &columns, *all)?;
                    return binder.ordered(rows, query);
                }
            }
            bail!(DatatypeMismatch, "the types of a recursive query's columns do not settle");
        })
    }

    fn repeated(
        &mut self,
        [mut first, second]: [Relation; 2],
        last: &Column,
        row: &Type,
        columns: &[Column],
        all: bool,
    ) -> Result<Relation> {
        let at_start =
            filter(Relation::one_row().plan, vec![outer_reference(last).expr.is_null()])?;
        first.plan = join(at_start, first.plan, JoinType::Inner, Vec::new())?;
        let mut run = self.union_all(vec![first, second], columns)?;
        let seen = (!all).then(|| self.new_column("seen", last.ty.clone()));
        if let Some(seen) = &seen {
            let seen =
                self.rows_in(Relation::one_row().plan, outer_reference(seen), row, columns)?;
            run = compare_rows(distinct(run)?, seen, JoinType::LeftAnti)?;
        }
        let Type::Struct(fields) = row else { bail!(Internal, "a row is not a struct") };
        let values = run
            .values()
            .into_iter()
            .zip(fields)
            .map(|(value, field)| value.expr.alias(&field.name));
        let run = super::relation::project(run.plan, values.collect())?;
        let result = self.new_column("rows", last.ty.clone());
        let runs = Runs::UntilEmpty { last: last.name.clone(), all: seen.map(|seen| seen.name) };
        let plan = self.apply(Relation::one_row().plan, run, &result, runs)?;
        self.rows_in(plan, result.reference(), row, columns)
    }

    /// An array of structs of type `row`, as a relation of `columns`.
    fn rows_in(
        &mut self,
        input: LogicalPlan,
        array: Typed,
        row: &Type,
        columns: &[Column],
    ) -> Result<Relation> {
        let row = self.new_column("row", row.clone());
        let values = columns
            .iter()
            .zip(columns_of(&row, &[])?)
            .map(|(column, (_, value))| (column.name.clone(), value));
        let values = values.collect();
        self.projection(unnest(input, vec![(array, row)], false)?, values)
    }
}
