//! VALUES.

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::concat;
use datafusion::common::ScalarValue;
use itertools::Itertools;

use super::Binder;
use super::relation::{Field, Relation};
use super::scope::Frame;
use super::set_operation::widen;
use super::step::Step;
use crate::error::Result;
use crate::sql::ast;
use crate::types::{self, Column, Type, Typed, storage_schema};
use crate::{error, functions, plan};

/// The values of a row, and the steps that they need.
pub(super) type Row = (Vec<Typed>, Vec<Step>);

impl Binder<'_> {
    pub fn values(&mut self, rows: &[Vec<ast::Expr>]) -> Result<Relation> {
        let mut columns = (1..=rows[0].len())
            .map(|n| Column::new(format!("column{n}"), Type::Void))
            .collect_vec();
        let mut bound = Vec::new();
        for row in rows {
            if row.len() != columns.len() {
                return Err(
                    error!(SyntaxError, "the rows of VALUES differ in length").at(row[0].span)
                );
            }
            bound.push(self.row(|binder| {
                let cell = |(cell, column): (&ast::Expr, &mut Column)| {
                    let value = binder.expr_like(cell, &column.ty)?;
                    widen(column, &value.ty).map_err(|error| error.at(cell.span))?;
                    Ok(value)
                };
                row.iter().zip(&mut columns).map(cell).collect()
            })?);
        }
        self.rows(bound, &columns)
    }

    pub fn row(&mut self, bind: impl FnOnce(&mut Self) -> Result<Vec<Typed>>) -> Result<Row> {
        self.in_frame(Frame::default(), |binder| {
            Ok((bind(binder)?, std::mem::take(&mut binder.frame.steps)))
        })
    }

    /// Rows as a relation of `columns`. Constants become one batch, however many they are.
    pub fn rows(&mut self, rows: Vec<Row>, columns: &[Column]) -> Result<Relation> {
        let arrays = (0..columns.len()).map(|at| self.constant_column(&rows, at, &columns[at].ty));
        if let Some(arrays) = arrays.collect::<Result<Option<Vec<_>>>>()? {
            let ids = columns
                .iter()
                .map(|column| self.new_column(&column.name, column.ty.clone()))
                .collect_vec();
            let plan = plan::rows(RecordBatch::try_new(storage_schema(&ids), arrays)?)?;
            let fields = columns.iter().zip(ids).map(|(column, id)| Field::new(&column.name, id));
            return Ok(Relation { plan, fields: fields.collect() });
        }
        let mut operands = Vec::new();
        for (values, steps) in rows {
            let input = self.run_these(Relation::one_row().plan, steps)?;
            let names = columns.iter().map(|column| column.name.clone());
            operands.push(self.projection(input, names.zip(values).collect())?);
        }
        self.union_all(operands, columns)
    }

    fn constant_column(&self, rows: &[Row], at: usize, ty: &Type) -> Result<Option<ArrayRef>> {
        let mut runs = Vec::new();
        for (from, run) in &rows.iter().map(|(values, _)| &values[at]).chunk_by(|value| &value.ty) {
            let Some(run) = run.map(functions::constant).collect::<Result<Option<Vec<_>>>>()?
            else {
                return Ok(None);
            };
            runs.push(types::cast(
                &ScalarValue::iter_to_array(run)?,
                from,
                ty,
                self.context().zone,
            )?);
        }
        Ok(Some(concat(&runs.iter().map(AsRef::as_ref).collect_vec())?))
    }
}
