//! The leaves: tables, and rows in memory.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, new_empty_array, new_null_array};
use arrow::datatypes::{Field, Schema};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{EmptyRelation, Expr, LogicalPlan, Values};

use super::{Lowered, Lowering, Scope};
use crate::error::Result;
use crate::exec::{ScanOutput, batch_of};
use crate::plan::build::physical;
use crate::plan::listing::Listing;
use crate::plan::nodes::{ScanColumn, TableRead};
use crate::plan::tree::{Node, Op, TableScan, referenced};

impl Lowering<'_> {
    /// A table's rows that pass `conditions`.
    pub(super) fn scan(
        &mut self,
        read: &TableRead,
        plan: &LogicalPlan,
        conditions: &[&Expr],
    ) -> Result<Lowered> {
        let columns = self.names_like(plan.schema());
        let data_columns = read.table.columns.len();
        let outputs = read.columns.iter().map(|column| match *column {
            ScanColumn::Table(index) if index < data_columns => ScanOutput::Data(index),
            ScanColumn::Table(index) => ScanOutput::PartitionKey(index - data_columns),
            ScanColumn::FileName => ScanOutput::FileName,
            ScanColumn::BlockOffset => ScanOutput::BlockOffset,
        });
        let position = self.name("position");
        let mut outputs: Vec<_> = columns.iter().cloned().zip(outputs).collect();
        outputs.push((position.clone(), ScanOutput::Position));

        let mut conditions =
            Scope::new([(plan, columns.as_slice())]).rewrite_all(conditions.iter().copied())?;
        let listing = Arc::new(Listing::new(read, &outputs, &mut conditions, self.environment)?);
        let mut scan = TableScan {
            listing,
            columns: outputs,
            conditions: Vec::new(),
            key_sets: Vec::new(),
            by_bucket: false,
            is_spread: false,
            statistics: None,
        };
        // A sample of rows is taken before any is filtered.
        if scan.listing.rows_per_split.is_none() && self.environment.rules_are_on() {
            let is_on_data = |condition: &mut Expr| {
                !condition.is_volatile()
                    && referenced([&*condition]).all(|name| scan.data_column(&name).is_some())
            };
            scan.conditions = conditions.extract_if(.., is_on_data).collect();
        }
        let mut node = Node::leaf(Op::Scan(scan));
        if let Some(condition) = conjunction(conditions) {
            node.push(Op::Filter(condition));
        }
        Ok(Lowered { node, columns, position: vec![position], arrangement: None })
    }

    pub(super) fn rows(
        &mut self,
        schema: &DFSchema,
        arrays: Vec<ArrayRef>,
        rows: usize,
    ) -> Result<Lowered> {
        let columns = self.names_like(schema);
        let fields = columns
            .iter()
            .zip(&arrays)
            .map(|(name, array)| Field::new(name, array.data_type().clone(), true));
        let batch = batch_of(&Arc::new(Schema::new(fields.collect::<Vec<_>>())), arrays, rows)?;
        Ok(self.numbered(Node::leaf(Op::Rows(batch)), columns))
    }

    pub(super) fn values(&mut self, values: &Values) -> Result<Lowered> {
        let nothing: RecordBatch = batch_of(&Arc::new(Schema::empty()), Vec::new(), 1)?;
        let evaluate = |expr: &Expr| match expr.as_literal() {
            Some(value) => Ok(value.clone()),
            None => Ok(ScalarValue::try_from_array(
                &physical(expr, &nothing.schema())?.evaluate(&nothing)?.into_array(1)?,
                0,
            )?),
        };
        let mut arrays = Vec::new();
        for (column, field) in values.schema.fields().iter().enumerate() {
            let cells = values
                .values
                .iter()
                .map(|row| evaluate(&row[column]))
                .collect::<Result<Vec<_>>>()?;
            arrays.push(if cells.is_empty() {
                new_empty_array(field.data_type())
            } else {
                ScalarValue::iter_to_array(cells)?
            });
        }
        self.rows(&values.schema, arrays, values.values.len())
    }

    pub(super) fn empty(&mut self, empty: &EmptyRelation) -> Result<Lowered> {
        let rows = usize::from(empty.produce_one_row);
        let arrays =
            empty.schema.fields().iter().map(|field| new_null_array(field.data_type(), rows));
        self.rows(&empty.schema, arrays.collect(), rows)
    }
}
