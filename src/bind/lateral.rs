//! Table functions and what else yields rows for each row: LATERAL VIEW, `SELECT explode(...)`,
//! and PostgreSQL's functions and LATERAL subqueries in FROM.

use datafusion::common::{NullHandling, UnnestOptions};
use datafusion::logical_expr::{LogicalPlan, Unnest};
use itertools::Itertools;

use super::call::{Callee, refuse_modifiers};
use super::relation::{Field, Relation, extend};
use super::scope::Frame;
use super::step::Step;
use super::{Binder, literal};
use crate::error::Result;
use crate::sql::ast::{self, Alias, Call, ExprKind, Ident, Source};
use crate::types::{Column, Type, Typed};
use crate::{bail, error, functions};

/// Whether `source` may read the tables to its left.
pub(super) fn is_lateral(source: &Source) -> bool {
    match source {
        Source::Aliased(inner, _) => is_lateral(inner),
        Source::Subquery { lateral, .. } => *lateral,
        Source::Function { .. } => true,
        _ => false,
    }
}

/// A row for each element of the arrays. With `outer`, a row of NULLs stands in for no elements.
pub(super) fn unnest(
    input: LogicalPlan,
    arrays: Vec<(Typed, Column)>,
    outer: bool,
) -> Result<LogicalPlan> {
    let columns = arrays
        .iter()
        .map(|(_, column)| datafusion::common::Column::new_unqualified(&column.name))
        .collect();
    let input =
        extend(input, arrays.into_iter().map(|(array, column)| array.expr.alias(column.name)))?;
    let nulls = if outer { NullHandling::PreserveAndExpandEmpty } else { NullHandling::Drop };
    Ok(LogicalPlan::Unnest(Unnest::try_new(
        input.into(),
        columns,
        UnnestOptions::new().with_null_handling(nulls),
    )?))
}

/// The fields of a struct, renamed if there are `aliases`.
pub(super) fn columns_of(row: &Column, aliases: &[Ident]) -> Result<Vec<(String, Typed)>> {
    let Type::Struct(fields) = &row.ty else {
        bail!(DatatypeMismatch, "a table function gave {}, not rows", row.ty)
    };
    if let Some(first) = aliases.first().filter(|_| aliases.len() != fields.len()) {
        let (given, named) = (fields.len(), aliases.len());
        return Err(error!(
            InvalidColumnReference,
            "the function gives {given} columns, but {named} are named"
        )
        .at(first.span));
    }
    let column = |(at, field): (usize, &Column)| {
        let name = aliases.get(at).map_or(field.name.as_str(), Ident::label);
        Ok((name.to_owned(), functions::field(row.reference(), &field.name)?))
    };
    fields.iter().enumerate().map(column).collect()
}

impl Binder<'_> {
    /// The rows of a call as an array, and a column for one of them.
    fn table_rows(&mut self, name: &str, call: &Call) -> Result<(Typed, Column)> {
        refuse_modifiers(call)?;
        let arguments = self.arguments(call)?;
        let rows = functions::table(name, self.for_function(name, arguments)?, self.context())?;
        self.with_element(name, rows)
    }

    fn with_element(&mut self, name: &str, array: Typed) -> Result<(Typed, Column)> {
        let Type::Array(element) = &array.ty else {
            bail!(DatatypeMismatch, "{name} gave {}, not rows", array.ty)
        };
        let column = self.new_column(name, (**element).clone());
        Ok((array, column))
    }

    /// Table functions in one select list advance together, as in PostgreSQL.
    fn select_rows(&mut self, name: &str, call: &Call) -> Result<Column> {
        if !self.frame.allows_windows {
            return Err(error!(WrongObjectType, "the table function {name} cannot stand here")
                .hint("Use LATERAL VIEW."));
        }
        let (rows, row) = self.table_rows(name, call)?;
        let is_read = |(_, column): &(Typed, Column)| {
            rows.expr.column_refs().iter().any(|read| read.name == column.name)
        };
        match self.frame.steps.last_mut() {
            Some(Step::Unnest(arrays)) if !arrays.iter().any(is_read) => {
                arrays.push((rows, row.clone()))
            }
            _ => self.frame.steps.push(Step::Unnest(vec![(rows, row.clone())])),
        }
        Ok(row)
    }

    /// A table function that is the whole select list.
    pub fn table_call_as_columns(
        &mut self,
        name: &str,
        call: &Call,
        aliases: &[Ident],
    ) -> Result<Vec<(String, Typed)>> {
        columns_of(&self.select_rows(name, call)?, aliases)
    }

    /// A table function inside an expression: its one column, or else a struct of them.
    pub fn table_call_as_value(&mut self, name: &str, call: &Call) -> Result<Typed> {
        let row = self.select_rows(name, call)?;
        Ok(columns_of(&row, &[])?
            .into_iter()
            .exactly_one()
            .map_or_else(|_| row.reference(), |(_, value)| value))
    }

    pub fn lateral_view(
        &mut self,
        input: Relation,
        call: &Call,
        outer: bool,
        alias: &Alias,
    ) -> Result<Relation> {
        let Callee::Table(name) = self.callee(&call.name)? else {
            return Err(
                error!(WrongObjectType, "{} is not a table function", call.name).at(call.name.span)
            );
        };
        self.in_frame(Frame::over(input.fields.clone()), |binder| {
            let rows = binder.table_rows(name, call).map_err(|error| error.at(call.name.span))?;
            let values = columns_of(&rows.1, &alias.columns)?;
            let plan = unnest(binder.run_steps(input.plan)?, vec![rows], outer)?;
            let added = binder.append(plan, values)?.aliased(alias)?;
            Ok(Relation { plan: added.plan, fields: [input.fields, added.fields].concat() })
        })
    }

    /// Adds `values` to the plan's columns, and gives fields for those alone.
    fn append(&mut self, plan: LogicalPlan, values: Vec<(String, Typed)>) -> Result<Relation> {
        let (names, values): (Vec<_>, Vec<_>) = values.into_iter().unzip();
        let columns = self.materialize(names.iter().map(String::as_str).zip(values).collect());
        let fields =
            names.into_iter().zip(columns).map(|(name, column)| Field::new(name, column)).collect();
        Ok(Relation { plan: self.run_steps(plan)?, fields })
    }

    /// Joins `left` to a source for which [`is_lateral`] holds.
    pub fn lateral(
        &mut self,
        left: Relation,
        source: &Source,
        outer: bool,
        on: Option<&ast::Expr>,
    ) -> Result<Relation> {
        let (source, alias) = match source {
            Source::Aliased(inner, alias) => (&**inner, Some(alias)),
            _ => (source, None),
        };
        let on = on.filter(|on| !matches!(on.kind, ExprKind::Boolean(true)));
        let named = |relation: Relation| match alias {
            Some(alias) => relation.aliased(alias),
            None => Ok(relation),
        };
        self.in_frame(Frame::over(left.fields.clone()), |binder| {
            let right = match source {
                Source::Function { call, ordinality } if !(outer && on.is_some()) => {
                    let right = binder.function_rows(left.plan, call, *ordinality, outer, alias);
                    let right = named(right.map_err(|error| error.at(call.name.span))?)?;
                    let joined =
                        Relation { plan: right.plan, fields: [left.fields, right.fields].concat() };
                    return binder.filtered(joined, on);
                }
                _ => named(binder.source(source, &[])?)?,
            };
            let Relation { plan, fields } = binder.filtered(right, on)?.trimmed()?;
            let rows = binder.rows_of_subquery(plan, &fields);
            let rows = binder.with_element("row", rows)?;
            let value = |field: &Field| {
                Ok((field.name.clone(), functions::field(rows.1.reference(), &field.column.name)?))
            };
            let values = fields.iter().map(value).collect::<Result<_>>()?;
            let plan = unnest(binder.run_steps(left.plan)?, vec![rows], outer)?;
            let right = binder.append(plan, values)?;
            let right_fields = right
                .fields
                .into_iter()
                .zip(fields)
                .map(|(new, old)| Field { column: new.column, ..old });
            Ok(Relation {
                plan: right.plan,
                fields: left.fields.into_iter().chain(right_fields).collect(),
            })
        })
    }

    /// A function in FROM. As in PostgreSQL, a single column takes the name of its table, and a
    /// scalar function gives one row.
    fn function_rows(
        &mut self,
        input: LogicalPlan,
        call: &Call,
        ordinality: bool,
        outer: bool,
        alias: Option<&Alias>,
    ) -> Result<Relation> {
        let (rows, row) = match self.callee(&call.name)? {
            Callee::Table(name) => self.table_rows(name, call)?,
            _ => {
                let value = self.call(call)?;
                let rows = self.function("array", vec![self.function("struct", vec![value])?])?;
                self.with_element(&call.name.name, rows)?
            }
        };
        let mut values = columns_of(&row, &[])?;
        let table = alias.map_or(&call.name.name, |alias| &alias.name.name);
        if let [(name, _)] = values.as_mut_slice() {
            name.clone_from(table);
        }
        let mut arrays = vec![(rows.clone(), row)];
        if ordinality {
            let count = self.convert(self.function("size", vec![rows])?, &Type::BigInt)?;
            let numbers =
                functions::table("generate_series", vec![literal::int(1), count], self.context())?;
            let (numbers, number) = self.with_element("ordinality", numbers)?;
            values.extend(columns_of(&number, &[Ident::of("ordinality")])?);
            arrays.push((numbers, number));
        }
        let plan = unnest(self.run_steps(input)?, arrays, outer)?;
        self.append(plan, values)?.aliased(&Alias { name: Ident::of(table), columns: Vec::new() })
    }
}
